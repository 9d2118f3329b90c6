import numpy as np
import pytest

import plait as pl
from tests.support.cases.attention import attend, attend_linearly

pytestmark = pytest.mark.portable(one_in=32)

attention = pl.scaled_dot_product_attention


def drawn(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def gradients(function, *arrays):
    def loss(*operands):
        return pl.sum(pl.sin(function(*operands)))

    return pl.grad(loss, argnums=tuple(range(len(arrays))))(*map(pl.asarray, arrays))


def spelled_out(query, key, value, bias):
    scores = query @ key.mT * query.shape[-1] ** -0.5 + bias
    weights = pl.exp(scores - pl.stop_gradient(pl.max(scores, axis=-1, keepdims=True)))
    return (weights @ value) / pl.sum(weights, axis=-1, keepdims=True)


def causal_bias(queries, keys, dtype=np.float32):
    return pl.asarray(np.where(np.tri(queries, keys), 0, -np.inf).astype(dtype))


def assert_close(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), tolerance, tolerance)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (17, 67), (67, 17)])
def test_causal_attention_and_its_gradients(queries, keys):
    arrays = drawn((2, queries, 9), (2, keys, 9), (2, keys, 20))
    assert_close([attention(*arrays, is_causal=True)], [attend(*arrays, is_causal=True)])
    assert_close(
        gradients(lambda *x: attention(*x, is_causal=True), *arrays),
        gradients(lambda *x: spelled_out(*x, causal_bias(queries, keys)), *arrays),
    )


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_fully_masked_row_gives_zeros_and_passes_no_gradient(device):
    arrays = drawn((3, 4), (17, 4), (17, 5))
    bias = np.zeros((3, 17), np.float32)
    bias[1] = -np.inf
    with pl.use_device(device):
        assert not np.asarray(attention(*arrays, bias == 0))[1].any()
        fused = gradients(lambda *x: attention(*x, bias), *arrays)
        plain = gradients(attention, *arrays, bias)
        assert not np.asarray(fused[0])[1].any()
        assert np.isfinite(np.asarray(plain[3])).all()
        assert_close(fused, plain[:3])


def test_the_lowest_finite_mask_gives_the_mean_of_the_values_and_its_gradient():
    query, key, value = drawn((1, 4), (17, 4), (17, 5))
    bias = np.full((1, 17), np.finfo(np.float32).min)
    assert_close([attention(query, key, value, bias)], [value.mean(0, keepdims=True)])
    found = pl.grad(lambda v: pl.sum(attention(query, key, v, bias)))(pl.asarray(value))
    assert_close([found], [np.full(value.shape, 1 / 17)])


@pytest.mark.parametrize("queries", [1, 37])
@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1e37), (np.float64, 1e307)])
def test_large_values_do_not_overflow_or_change_other_rows(queries, dtype, scale):
    query, key, value = drawn((4, queries, 9), (2, 300, 9), (2, 300, 20), dtype=dtype)
    usual = np.asarray(attention(query, key, value))
    value[1, :, 3] = (np.abs(value[1, :, 3]) + 1) * scale
    result = np.asarray(attention(query, key, value))
    assert_close([result], [attend(*map(np.float64, (query, key, value)))])
    np.testing.assert_array_equal(result[:2], usual[:2])


@pytest.mark.parametrize("queries", [1, 37])
@pytest.mark.parametrize("place", [0, 299])
def test_a_tiny_weight_counts_beside_a_huge_value_and_tiny_values_keep_their_digits(queries, place):
    query, key = np.zeros((queries, 4), np.float32), np.zeros((300, 4), np.float32)
    bias, value = np.full(300, -np.inf, np.float32), np.zeros((300, 3), np.float32)
    bias[place], value[place] = -90, [3e38, np.inf, 0]
    bias[299 - place], value[299 - place] = 0, [0, 0, 2e-38]
    expected = np.broadcast_to([3e38 * np.exp(-90), np.inf, 2e-38], (queries, 3))
    np.testing.assert_allclose(attention(query, key, value, bias), expected, rtol=1e-5)


def test_the_gradients_with_large_values():
    query, key, value = drawn((37, 9), (300, 9), (300, 4))
    value = np.abs(value) * 1e37

    def loss(*operands):
        return pl.sum(attention(*operands)) * 1e-30

    both = pl.grad(loss, argnums=(0, 1))
    exact = both(*(pl.asarray(np.float64(x)) for x in (query, key, value)))
    ours = both(*map(pl.asarray, (query, key, value)))
    assert_close([x * 1e-7 for x in ours], [x * 1e-7 for x in exact])


def test_a_score_can_make_up_for_a_finite_mask():
    query, key = np.ones((200, 1), np.float32), np.zeros((200, 1), np.float32)
    key[-1] = 1e33
    bias = np.where(np.tri(200), 0, -1e32).astype(np.float32)
    assert_close([attention(query, key, np.sign(key), bias)], [np.ones((200, 1))])


def test_second_derivatives():
    arrays = drawn((5, 3), (6, 3), (6, 2), dtype=np.float64)

    def curvature(function):
        def slope(*x):
            return sum(pl.sum(g * g) for g in gradients(function, *x))

        return pl.grad(slope, argnums=(0, 1, 2))(*map(pl.asarray, arrays))

    assert_close(
        curvature(lambda *x: attention(*x, is_causal=True)),
        curvature(lambda *x: spelled_out(*x, causal_bias(5, 6, np.float64))),
        1e-10,
    )


def test_gradients_can_be_mapped_over_a_batch():
    query, key, value = map(pl.asarray, drawn((3, 5, 4), (6, 4), (6, 2)))
    slope = pl.grad(lambda q: pl.sum(pl.sin(attention(q, key, value, is_causal=True))))
    assert_close([pl.vmap(slope)(query)], [slope(query)])


@pytest.mark.generated_kernels
@pytest.mark.parametrize("is_spelled_out", [False, True])
def test_the_backward_stores_no_scores(is_spelled_out):
    def function(query, key, value):
        if is_spelled_out:
            return pl.softmax(query @ key.mT * 0.5, axis=-1) @ value
        return attention(query, key, value, is_causal=True)

    report = pl.explain(*gradients(function, *drawn((2, 301, 8), (2, 307, 8), (2, 307, 8))))
    assert "attention_backward" in report
    assert "301, 307" not in report


def options_for(name, queries, keys):
    sinks, last = np.float32([-1, 0, 2, 5]), np.arange(keys - queries, keys)
    return {
        "cap": {"soft_cap": 1.5, "is_causal": True},
        "window": {"left_window": 20, "right_window": 3},
        "endless window": {"left_window": 2**63 - 1, "right_window": 2**63 - 1},
        "sinks in a window": {"sinks": sinks, "is_causal": True, "left_window": 30},
        "after a cache": {"is_causal": True, "query_positions": last, "sinks": sinks},
        "ragged": {
            "is_causal": True,
            "left_window": 9,
            "query_positions": np.stack([last, last - 50])[:, None],
            "key_lengths": np.array([[keys - 1], [keys // 2]]),
        },
    }[name]


@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (67, 17), (130, 211)])
@pytest.mark.parametrize(
    "name", ["cap", "window", "endless window", "sinks in a window", "after a cache", "ragged"]
)
def test_options_across_blocks_with_grouped_heads(name, queries, keys):
    arrays = drawn((2, 4, queries, 9), (2, 2, keys, 9), (2, 2, keys, 20))
    options = options_for(name, queries, keys)
    assert_close([attention(*arrays, **options)], [attend(*arrays, **options)])


@pytest.mark.parametrize("first", [-40, 100])
def test_a_range_of_positions_is_the_same_as_its_numbers(first):
    arrays = drawn((2, 70, 9), (2, 211, 9), (2, 211, 5))
    options = {"is_causal": True, "left_window": 50, "sinks": np.float32([0, 3])}
    found = attention(*arrays, query_positions=pl.arange(first, first + 70), **options)
    assert_close(
        [found], [attend(*arrays, query_positions=np.arange(first, first + 70), **options)]
    )


@pytest.mark.generated_kernels
def test_the_gradients_of_all_options_store_no_scores():
    arrays = drawn((2, 301, 8), (2, 307, 8), (2, 307, 8), (2,))
    behind = np.arange(301)[:, None] - np.arange(307)
    shows = pl.asarray((behind >= 0) & (behind <= 40))

    def fused(*x):
        return attention(*x[:3], sinks=x[3], soft_cap=2.0, is_causal=True, left_window=40)

    def plain(query, key, value, sinks):
        weights = pl.where(shows, pl.exp(2 * pl.tanh(query @ key.mT * 8**-0.5 / 2)), 0)
        totals = pl.sum(weights, axis=-1, keepdims=True) + pl.exp(sinks)[:, None, None]
        return weights @ value / totals

    found = gradients(fused, *arrays)
    report = pl.explain(*found)
    assert "attention_backward" in report
    assert "301, 30" not in report
    assert_close(found, gradients(plain, *arrays))


def test_sinks_can_be_mapped_over_a_batch():
    query, key, value, sinks = map(pl.asarray, drawn((2, 5, 4), (2, 6, 4), (2, 6, 3), (3, 2)))

    def loss(sink):
        return pl.sum(pl.sin(attention(query, key, value, sinks=sink)))

    each = pl.stack([pl.grad(loss)(sink) for sink in sinks])
    whole = pl.grad(lambda every: pl.sum(pl.vmap(loss)(every)))(sinks)
    assert_close([pl.vmap(pl.grad(loss))(sinks), whole], [each, each])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"soft_cap": 0.0}, "soft cap must be positive"),
        ({"soft_cap": np.nan}, "soft cap must be positive"),
        ({"right_window": -1}, "window cannot be -1"),
        ({"sinks": np.zeros(3, np.float32)}, "sinks .* does not broadcast"),
        ({"bias": np.ones(5, bool)}, "bias .* is not floating-point"),
        ({"query_positions": np.zeros(3, np.float32)}, "query_positions .* must hold integers"),
        ({"key_lengths": np.ones((2, 1), np.int64)}, "key_lengths .* does not broadcast"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause):
    with pytest.raises(pl.ArgumentError, match=cause):
        attention(*drawn((2, 3, 4), (2, 5, 4), (2, 5, 4)), **options)


def test_linear_attention_goes_on_from_its_state():
    *tokens, decay = drawn((2, 2, 7, 5), (2, 1, 7, 5), (2, 4, 7, 3), (2, 4, 7, 5))
    decay = -np.abs(decay)
    early, state = pl.linear_attention(*(x[:, :, :4] for x in tokens), decay=decay[:, :, :4])
    late, state = pl.linear_attention(*(x[:, :, 4:] for x in tokens), state, decay=decay[:, :, 4:])
    assert_close([pl.concat([early, late], axis=2), state], attend_linearly(*tokens, decay=decay))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(2, 3, 4)] * 3, "rank 4"),
        ([(1, 2, 3, 4), (1, 2, 3, 5), (1, 2, 3, 4)], "the key to have the shape"),
        ([(1, 3, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4)], "heads do not fit"),
        ([(1, 2, 3, 4)] * 4, "the state to have the shape"),
    ],
)
def test_linear_attention_refuses_operands_that_do_not_fit(shapes, cause):
    with pytest.raises(pl.ArgumentError, match=f"linear_attention: .*{cause}"):
        pl.linear_attention(*drawn(*shapes))


def test_empty_operands():
    query, key, value = drawn((2, 3, 4), (2, 0, 4), (2, 0, 5))
    assert_close([attention(query, key, value)], [np.zeros((2, 3, 5))])
    assert_close(gradients(attention, query, key, value), [0 * query, key, value])


def test_dropout_zeroes_weights_and_scales_the_rest():
    query, key = drawn((40, 4), (50, 4))
    value = np.eye(50, dtype=np.float32)
    weights = np.asarray(attention(query, key, value, dropout=0.25, random_key=pl.random.key(1)))
    assert 0.2 < (weights == 0).mean() < 0.3
    assert_close([weights], [np.where(weights == 0, 0, attend(query, key, value) / 0.75)])


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(4,), (3, 4), (3, 4)], "at least two axes"),
        ([(2, 4), (3, 5), (3, 4)], "differ in depth"),
        ([(2, 4), (3, 4), (2, 4)], "one value for each key"),
        ([(5, 2, 4), (2, 3, 4), (2, 3, 4)], "do not divide"),
        ([(2, 1, 2, 4), (3, 1, 3, 4), (3, 4)], "do not broadcast"),
        ([(2, 4), (3, 4), (3, 4), (2, 2, 3)], "mask .* does not broadcast"),
    ],
)
def test_operands_that_do_not_fit_are_refused(shapes, cause):
    with pytest.raises(pl.ArgumentError, match=f"scaled_dot_product_attention: .*{cause}"):
        attention(*drawn(*shapes))


def test_one_row_of_a_mask_serves_queries_that_the_data_chose():
    @pl.jit
    def function(x, keep):
        rows = x[keep]
        return attention(rows, rows, rows, (rows @ rows.mT)[-1:])

    (x,), keep = drawn((5, 4)), np.array([True, False, True, True, False])
    rows = pl.asarray(x[keep])
    assert_close([function(x, keep)], [spelled_out(rows, rows, rows, (rows @ rows.mT)[-1:])])


def test_rotary_embedding_needs_whole_pairs():
    with pytest.raises(pl.ArgumentError, match="even number of features"):
        pl.rotary_embedding(*drawn((2, 5), (2,), (2,)))
