import numpy as np
import pytest

import plait as pl

PAGE = 64


class Texts:
    """Texts of these lengths in a shuffled pool, in which all else is NaN."""

    def __init__(self, starts, length, heads, key_heads, depth, width, dtype=np.float16):
        rng = np.random.default_rng(0)
        self.starts, texts = np.int64(starts), len(starts)
        pages = -(-(max(starts) + length) // PAGE)
        self.table = rng.permutation(texts * pages).reshape(texts, pages)
        self.query = rng.standard_normal((texts, length, heads, depth), np.float32)
        self.whole, self.fresh, pools = [], [], []
        for size in (depth, width):
            whole = rng.standard_normal((texts, pages * PAGE, key_heads, size)).astype(dtype)
            is_old = np.arange(pages * PAGE) < self.starts[:, None]
            pool = np.empty((texts * pages, PAGE, key_heads, size), dtype)
            pool[self.table.ravel()] = np.where(is_old[..., None, None], whole, np.nan).reshape(
                pool.shape
            )
            fresh = [own[start : start + length] for own, start in zip(whole, starts, strict=True)]
            self.whole.append(whole.astype(np.float64))
            self.fresh.append(np.stack(fresh).astype(np.float32))
            pools.append(pool)
        self.pools = [pools[0].transpose(0, 2, 3, 1), pools[1].transpose(0, 2, 1, 3)]

    def attend(self, texts=slice(None), pages=slice(None), **options):
        operands = [x[texts] for x in (self.query, *self.fresh)]
        return pl.paged_attention(
            *operands, *self.pools, self.table[texts, pages], self.starts[texts], **options
        )

    def expected(self, scale=None, soft_cap=None, left_window=None):
        _, length, heads, depth = self.query.shape
        key, value = (np.repeat(x, heads // x.shape[2], 2) for x in self.whole)
        scores = np.einsum("tlhd,tkhd->thlk", self.query, key) * (scale or depth**-0.5)
        scores = np.tanh(scores / soft_cap) * soft_cap if soft_cap else scores
        places = self.starts[:, None, None, None] + np.arange(length)[:, None]
        distance = places - np.arange(key.shape[1])
        is_seen = (distance >= 0) & (distance <= (np.inf if left_window is None else left_window))
        weights = np.exp(np.where(is_seen, scores, -np.inf) - scores.max())
        return np.einsum("thlk,tkhw->tlhw", weights / weights.sum(-1, keepdims=True), value)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        (([0, 63, 64, 700], 1, 6, 2, 64, 64), {}),
        (([0, 130], 67, 4, 2, 32, 32), {}),
        (([5], 17, 7, 1, 17, 67, np.float32), {"scale": 0.3, "soft_cap": 1.5}),
        (([200, 3], 70, 2, 2, 1, 1), {"left_window": 70}),
        (([900, 3], 1, 1, 1, 8, 24), {"left_window": 0}),
    ],
)
def test_it_is_causal_attention_over_each_texts_own_pages(sizes, options):
    texts = Texts(*sizes)
    np.testing.assert_allclose(texts.attend(**options)[0], texts.expected(**options), atol=3e-6)


def test_the_definition_agrees_and_the_new_tokens_are_written():
    texts = Texts([70, 2], 1, 4, 2, 4, 3)
    with pl.use_device("reference"):
        result, keys, values = map(np.asarray, texts.attend(left_window=30))
    np.testing.assert_allclose(result, texts.expected(left_window=30), atol=3e-6)
    np.testing.assert_array_equal(keys[texts.table[0, 1], :, :, 6], texts.fresh[0][0, 0])
    np.testing.assert_array_equal(values[texts.table[1, 0], :, 2], texts.fresh[1][1, 0])


def test_a_texts_bits_do_not_depend_on_the_others():
    texts = Texts([150, 1000, 7], 1, 6, 2, 32, 32)
    alone = texts.attend(slice(0, 1), slice(0, 3))[0]
    np.testing.assert_array_equal(alone, np.asarray(texts.attend()[0])[:1])


def test_huge_values_do_not_overflow():
    texts = Texts([0], 130, 1, 1, 4, 4, np.float32)
    texts.fresh[1][:] = 2e38
    np.testing.assert_allclose(texts.attend()[0], texts.fresh[1], rtol=1e-5)


@pytest.mark.parametrize(("name", "value"), [("table", 2), ("table", -1), ("starts", 64)])
def test_a_page_or_a_position_out_of_range_is_an_error(name, value):
    texts = Texts([3, 4], 1, 1, 1, 4, 4)
    getattr(texts, name)[1] = value
    with pytest.raises(pl.ArgumentError, match="out of range"):
        np.asarray(texts.attend()[0])
