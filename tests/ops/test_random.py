"""The generator, its state, and the distributions. Every key is fixed, so nothing here is flaky."""

import numpy as np
import pytest
import scipy.stats

import plait as pl
from tests.support.checks import assert_gives, assert_refused
from tests.support.threefry import threefry

pytestmark = pytest.mark.portable(one_in=32)

KEY = np.uint32([5, 9])


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_generator_gives_the_known_answers_of_random123(key, counter, expected):
    assert tuple(np.concatenate(threefry(key, *counter))) == expected
    assert_gives(
        np.stack(threefry(key, 0, range(67)), 1), lambda k: pl.random.split(k, 67), np.uint32(key)
    )


@pytest.mark.generated_kernels
def test_a_counter_has_64_bits():
    start = 7 << 32
    draw = pl.jit(lambda key: pl.random.uniform(2**40, key=key)[start : start + 17] * 2**24)
    late = draw(pl.random.key(5 << 32 | 9))
    np.testing.assert_array_equal(late, threefry(KEY, 7, range(17))[0] >> 8)


def test_the_stream_is_the_same_eagerly_and_under_jit_and_resumes():
    def draw():
        return pl.random.uniform(17) + pl.random.bernoulli(17)

    pl.random.seed(3)
    eager = [np.asarray(draw()) for _ in range(3)]
    assert len({x.tobytes() for x in eager}) == 3
    compiled = pl.jit(draw)
    pl.random.seed(3)
    np.testing.assert_array_equal(compiled(), eager[0])
    saved = np.asarray(pl.random.state())
    np.testing.assert_array_equal([compiled(), draw()], eager[1:])
    pl.random.state()[...] = saved
    np.testing.assert_array_equal(compiled(), eager[1])
    pl.random.seed(4)
    assert not any(np.array_equal(draw(), x) for x in eager)


def test_a_draw_with_a_key_leaves_the_state_alone():
    before = int(pl.random.state())
    np.testing.assert_array_equal(pl.random.normal(5, key=KEY), pl.random.normal(5, key=KEY))
    assert int(pl.random.state()) == before


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "law"), [("uniform", "uniform"), ("normal", "norm")])
def test_floats_follow_their_laws(name, law, dtype):
    x = np.asarray(getattr(pl.random, name)(200_000, dtype=dtype, key=KEY))
    assert x.dtype == dtype
    assert scipy.stats.kstest(x, law).pvalue > 0.001
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_uniform_never_rounds_up_to_its_upper_end(dtype):
    x = np.asarray(pl.random.uniform(20_000, 1, 2, dtype=dtype, key=KEY)).astype(np.float32)
    assert (x.min(), x.max() < 2) == (1, True)


def assert_frequencies(samples, shares):
    counts = np.bincount(np.asarray(samples), minlength=len(shares))
    shares = np.array(shares) / np.sum(shares)
    assert not counts[shares == 0].any()
    assert scipy.stats.chisquare(counts[shares > 0], counts.sum() * shares[shares > 0])[1] > 0.001


def test_integers_follow_their_laws():
    shares = np.float32([0.1, 0.4, 0, 0.3, 0.2])
    rows = pl.broadcast_to(shares, (20_000, 5))
    assert_frequencies(pl.random.randint(20_000, 1, 4, dtype=pl.uint8, key=KEY), [0, 1, 1, 1, 0])
    assert_frequencies(pl.random.bernoulli(20_000, 0.25, key=KEY), [3, 1])
    assert_frequencies(pl.random.categorical(pl.log(rows), key=KEY), shares.astype(float))
    assert_frequencies(pl.random.top_p_sampling(rows, 0.6, key=KEY)[1], [0, 4, 0, 3, 0])
    assert (np.asarray(pl.random.top_p_sampling(rows, 0.0, key=KEY)[1]) == 1).all()
    assert sorted(np.asarray(pl.random.permutation(67, key=KEY))) == list(range(67))


def test_integers_reach_the_ends_of_64_bits():
    assert_gives([2**64 - 2], lambda: pl.random.randint(1, 2**64 - 2, 2**64 - 1, dtype=pl.uint64))
    assert_gives([-(2**63)], lambda: pl.random.randint(1, -(2**63), 1 - 2**63))
    np.testing.assert_array_equal(pl.random.key(2**64 - 1), pl.random.key(-1))


@pytest.mark.generated_kernels
def test_a_draw_fuses_with_its_readers():
    def noisy(x, key):
        return pl.where(
            pl.random.bernoulli(x.shape, key=key), x, pl.random.normal(x.shape, key=key)
        )

    kernels = pl.jit(noisy).profile(pl.ones((8, 1000)), pl.asarray(KEY))
    (large,) = [kernel for kernel in kernels if kernel.bytes > 1000]
    assert large.bytes < 2.1 * 8000 * 4


def test_parameters_have_gradients():
    noise = np.asarray(pl.random.normal(17, key=KEY))
    slope = pl.grad(lambda deviation: pl.sum(pl.random.normal(17, 0, deviation, key=KEY)))
    np.testing.assert_allclose(slope(pl.ones(17)), noise, rtol=1e-6)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        (r"uniform: a key is u32\[2\]", lambda: pl.random.uniform(3, key=pl.zeros(2))),
        ("normal: not defined for int32", lambda: pl.random.normal(3, dtype=pl.int32)),
        ("normal: .* does not broadcast", lambda: pl.random.normal(3, pl.zeros(2))),
        ("randint: there is no integer", lambda: pl.random.randint(3, 2, 2)),
        ("randint: the range does not fit", lambda: pl.random.randint(3, 0, 257, dtype=pl.uint8)),
        ("key: expected integers", lambda: pl.random.key(0.5)),
    ],
)
def test_bad_arguments_are_named(message, function):
    assert_refused(message, function)
