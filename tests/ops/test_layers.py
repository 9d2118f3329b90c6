"""Edge cases and errors of the layer operators. cases/layers.py has their ordinary values."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import plait as pl
from tests.support import layer_oracles as oracles

pytestmark = pytest.mark.portable(one_in=32)


@pytest.fixture(params=["cpu", "reference"])
def device(request):
    with pl.use_device(request.param):
        yield


@pytest.fixture(params=[lambda function: function, pl.jit], ids=["eager", "jit"])
def call(request, device):
    return lambda function, *arrays: request.param(function)(*map(pl.asarray, arrays))


def floats(*values):
    return np.array(values, np.float32)


def drawn(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def test_softmax_survives_a_block_of_minus_infinity(call):
    assert_array_equal(call(pl.softmax, floats(*[-inf] * 38, 0, 0)), [0] * 38 + [0.5, 0.5])


def test_variance_does_not_cancel(call):
    x = floats(50000, 50002, 50004, 50006)
    expected = [-1.341639, -0.447213, 0.447213, 1.341639]

    def norms(x):
        batch = pl.batch_norm(x[:, None], None, None, training=True)
        return pl.stack([pl.layer_norm(x, 4), pl.group_norm(x[None], 1)[0], batch[:, 0]])

    assert_allclose(call(norms, x), [expected] * 3, rtol=1e-6)


@pytest.mark.parametrize("length", [1, 17, 67])
def test_a_confident_loss_keeps_its_digits(call, length):
    logits = floats(*[980] * length, 1000)
    loss, gradient = call(pl.value_and_grad(pl.cross_entropy), logits, length)
    assert_allclose(loss, np.log1p(length * np.exp(-20.0)), rtol=1e-5)
    assert_allclose(gradient[:length], np.exp(-20.0), rtol=1e-5)


def test_masked_classes_and_extreme_logits_stay_finite(call):
    loss, gradient = call(pl.value_and_grad(pl.cross_entropy), floats(-inf, 0, 0), 1)
    assert_allclose(loss, np.log(2), rtol=1e-6)
    assert_array_equal(gradient, [0, -0.5, 0.5])

    def binary(x, target):
        return pl.binary_cross_entropy_with_logits(x, target, reduction="sum")

    loss, gradient = call(pl.value_and_grad(binary), floats(200, -200, 0), floats(0, 0, 1))
    assert_allclose(loss, 200 + np.log(2), rtol=1e-6)
    assert_allclose(gradient, [1, 0, -0.5])


@pytest.mark.parametrize("bad", [3, -1, -(2**63)])
def test_a_bad_target_or_index_is_an_error(device, bad):
    x, ids = pl.ones((3, 3)), pl.asarray([0, bad, 1])
    for function in (pl.cross_entropy, pl.grad(pl.cross_entropy), lambda x, i: pl.embedding(i, x)):
        with pytest.raises(pl.ArgumentError, match="out of range"):
            np.asarray(function(x, ids))


def test_the_padding_row_gets_no_gradient(device):
    gradient = pl.grad(lambda w: pl.sum(pl.embedding(pl.asarray([0, 2, 2, 1, 1]), w, -1)))
    assert_array_equal(gradient(pl.ones((3, 1))), [[1], [2], [0]])


def test_max_pool_takes_nan_and_the_first_maximum(call):
    x = floats([3, 3, 1, nan, 9, nan, -inf, -inf])

    def pool(x):
        return pl.max_pool1d(x, 3, ceil_mode=True, return_indices=True)

    values, indices = call(pool, x)
    assert_array_equal(values, [[3, nan, -inf]])
    assert_array_equal(indices, [[0, 5, 6]])
    assert_array_equal(call(pl.grad(lambda x: pl.sum(pool(x)[0])), x), [[1, 0, 0, 0, 0, 1, 1, 0]])


def test_a_window_that_misses_the_input_has_no_gradient(device):
    def pool(x):
        return pl.sum(pl.max_pool1d(x, 2, padding=1, dilation=2))

    value, gradient = pl.value_and_grad(pool)(pl.ones((1, 1)))
    assert (float(value), float(gradient[0, 0])) == (-inf, 0)


def test_ceil_mode_averages_only_what_exists(device):
    x = floats([1, 2, 3, 4, 5])
    assert_array_equal(pl.avg_pool1d(x, 2, ceil_mode=True), [[1.5, 3.5, 5]])
    assert_array_equal(pl.avg_pool1d(x, 2, padding=1, ceil_mode=True), [[0.5, 2.5, 4.5]])


def test_same_padding_puts_the_odd_element_after():
    x, weight = drawn(1, 2, 6, 7), drawn(3, 2, 2, 4)
    for stride, padding in [(1, ((0, 1), (1, 2))), (2, ((0, 0), (1, 2)))]:
        expected = oracles.conv(x, weight, stride=stride, padding=padding)
        assert_allclose(pl.conv2d(x, weight, stride=stride, padding="same"), expected, atol=1e-5)
    assert pl.conv_transpose2d(x, drawn(2, 3, 1, 4), stride=2, padding="same").shape == (
        1,
        3,
        12,
        14,
    )


def test_a_weight_gradient_over_several_slices_of_positions():
    x, weight, cotangent = drawn(3, 16, 20, 18), drawn(2, 16, 3, 3), drawn(3, 2, 18, 16)
    gradient = pl.grad(lambda w: pl.sum(pl.conv2d(x, w) * cotangent))(pl.asarray(weight))
    expected = oracles.conv(x.swapaxes(0, 1), cotangent.swapaxes(0, 1)).swapaxes(0, 1)
    assert_allclose(gradient, expected, atol=1e-3)


def test_empty_operands(device):
    def total(x, weight):
        return pl.sum(
            pl.max_pool2d(pl.batch_norm(pl.conv2d(x, weight), None, None, training=True), 2)
        )

    gradients = pl.grad(total, (0, 1))(pl.ones((0, 2, 5, 5)), pl.ones((3, 2, 2, 2)))
    assert gradients[0].shape == (0, 2, 5, 5)
    assert_array_equal(gradients[1], np.zeros((3, 2, 2, 2)))
    assert_array_equal(pl.conv1d(drawn(1, 0, 2), drawn(2, 0, 2), floats(4, 5)), [[[4], [5]]])
    assert np.isnan(float(pl.cross_entropy(pl.ones((0, 3)), pl.zeros(0, dtype=pl.int64))))


def test_two_compiles_serve_all_image_sizes():
    weight = pl.asarray(drawn(5, 3, 3, 3))

    def loss(x, weight):
        return pl.sum(pl.max_pool2d(pl.conv2d(x, weight, stride=2, padding=1), 2) ** 2)

    compiled = pl.jit(pl.grad(loss, (0, 1)))
    compiles = 0
    for shape in [(2, 3, 8, 8), (3, 3, 9, 12), (4, 3, 14, 7), (2, 3, 6, 37)]:
        x = pl.asarray(drawn(*shape))
        before = pl.compile_count()
        gradients = compiled(x, weight)
        compiles += pl.compile_count() - before
        with pl.use_device("reference"):
            for actual, expected in zip(gradients, pl.grad(loss, (0, 1))(x, weight), strict=True):
                assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)
    assert compiles == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pl.conv1d(x, pl.permute_dims(x, (2, 1, 0))[:4], stride=2, padding=1),
        lambda x: pl.max_pool1d(x, 2),
        lambda x: pl.layer_norm(x, 5),
        pl.softmax,
        pl.log_softmax,
        lambda x: pl.cross_entropy(x[0], pl.asarray([4, 0, 1])),
    ],
)
def test_derivatives_differentiate_again(function):
    gradient = pl.grad(lambda x: pl.sum(pl.sin(function(x))))
    x, direction = drawn(2, 3, 5, dtype=np.float64), drawn(30, dtype=np.float64).reshape(2, 3, 5)
    with pl.use_device("reference"):
        curvature = pl.grad(lambda x: pl.sum(gradient(x) * direction))(pl.asarray(x))
        ahead, behind = (gradient(pl.asarray(x + step * direction)) for step in (1e-6, -1e-6))
        assert_allclose(curvature, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6)


def test_batch_norm_moves_its_running_statistics(device):
    x, mean, variance = drawn(5, 3), pl.zeros(3), pl.ones(3)
    with pytest.raises(pl.ArgumentError, match="weight"):
        pl.batch_norm(x, mean, variance, pl.ones(4), training=True)
    pl.batch_norm(x, mean, variance, training=True, momentum=0.25)
    assert_allclose(mean, 0.25 * x.mean(0), rtol=1e-5)
    assert_allclose(variance, 0.75 + 0.25 * x.var(0, ddof=1), rtol=1e-5)


def test_dropout_draws_afresh_and_keeps_the_mean():
    drop = pl.jit(lambda x: pl.dropout(x, 0.2))
    first, second = (np.asarray(drop(pl.ones(10_000))) for _ in range(2))
    assert set(first) == {0, 1.25}
    assert abs(first.mean() - 1) < 0.03
    assert (first != second).mean() > 0.25
    assert_array_equal(pl.dropout(pl.ones(3), 1.0), [0, 0, 0])
    assert_array_equal(pl.dropout(pl.ones(3), training=False), [1, 1, 1])


IMAGE, FILTERS, ROWS = drawn(1, 4, 5, 5), drawn(6, 4, 3, 3), drawn(2, 3)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pl.conv2d(IMAGE, FILTERS, groups=2), "conv2d: the numbers of channels differ"),
        (lambda: pl.conv2d(IMAGE, FILTERS, groups=0), "groups do not divide"),
        (lambda: pl.conv2d(IMAGE, FILTERS.astype(float)), "element types differ"),
        (lambda: pl.conv2d(IMAGE > 0, FILTERS > 0), "expected numbers"),
        (lambda: pl.conv2d(IMAGE, FILTERS, drawn(5)), r"bias of f32\[6\]"),
        (lambda: pl.conv2d(IMAGE, FILTERS, stride=0), "stride must be from 1"),
        (lambda: pl.conv2d(IMAGE, FILTERS, dilation=2**62), "dilation must be from 1"),
        (lambda: pl.conv2d(IMAGE, FILTERS, dilation=3), "window of 7 does not fit"),
        (lambda: pl.conv2d(IMAGE, FILTERS, padding=(1, 1, 1)), "each of 2 axes"),
        (lambda: pl.conv2d(IMAGE, FILTERS, padding="full"), "'same' or 'valid'"),
        (lambda: pl.conv1d(IMAGE, FILTERS), "conv1d: expected"),
        (lambda: pl.conv_transpose2d(IMAGE, IMAGE[0, :, None], output_padding=1), "output padding"),
        (lambda: pl.conv_transpose2d(IMAGE, IMAGE[0, :, None], padding=5), "leaves nothing"),
        (lambda: pl.max_pool2d(IMAGE, 2, padding=2), "padding must be less"),
        (lambda: pl.avg_pool2d(IMAGE > 0, 2), "avg_pool2d: expected floats"),
        (lambda: pl.adaptive_avg_pool2d(IMAGE, 0), "output size"),
        (lambda: pl.softmax(ROWS, 2), "softmax: axis 2"),
        (lambda: pl.layer_norm(ROWS, 2), "does not end in"),
        (lambda: pl.group_norm(IMAGE, 3), "3 groups do not divide"),
        (lambda: pl.batch_norm(ROWS, None, None), "running statistics"),
        (lambda: pl.batch_norm(ROWS[:1], None, None, training=True), "more than one value"),
        (lambda: pl.linear(ROWS, ROWS.T), "linear: expected"),
        (lambda: pl.embedding(ROWS, ROWS), "expected integers"),
        (lambda: pl.dropout(ROWS, nan), "from 0 to 1"),
        (lambda: pl.cross_entropy(ROWS, np.arange(3)), r"target to have the shape \[2\]"),
        (lambda: pl.mse_loss(ROWS, ROWS[0]), "mse_loss: expected the target"),
        (lambda: pl.mse_loss(ROWS, ROWS, reduction="max"), "'mean', 'sum' or 'none'"),
    ],
)
def test_bad_arguments_are_refused_by_the_line_that_builds(build, cause):
    with pytest.raises(pl.ArgumentError, match=cause):
        build()


def test_hard_activations_have_pytorchs_slopes_at_their_kinks(call):
    def slopes(x):
        return pl.stack(
            [pl.grad(lambda y, f=f: pl.sum(f(y)))(x) for f in (pl.hardsigmoid, pl.hardswish)]
        )

    assert_allclose(call(slopes, floats(-3, 0, 3)), [[0, 1 / 6, 0], [0, 0.5, 1]], atol=1e-7)


def test_sampling_at_whole_coordinates_has_the_slope_towards_the_next_element(call):
    def slopes(x, grid):
        return pl.grad(lambda y: pl.sum(pl.grid_sample(x, y, align_corners=True)))(grid)

    found = call(slopes, floats(1, 4, 9).reshape(1, 1, 3), floats(-1, 0).reshape(1, 2, 1))
    assert_array_equal(np.ravel(found), [3, 5])


def test_frexp_and_ldexp_are_exact_over_the_whole_range(call):
    x = np.array([5e-324, 2.0**-1022, np.nextafter(8, 0), 8, -0.0, 1.7e308, -inf, nan])
    mantissa, exponent = call(pl.frexp, x)
    assert_array_equal([mantissa, exponent], np.frexp(x))
    assert_array_equal(call(pl.ldexp, mantissa, exponent), x)


def test_fmax_and_fmin_pass_over_nan(call):
    for function, middle in (pl.fmax, 5), (pl.fmin, 2):
        assert_array_equal(
            call(function, floats(nan, 2, 1, nan), floats(3, 5, nan, nan)), [3, middle, 1, nan]
        )


def test_each_element_of_a_polynomial_has_its_own_degree(call):
    found = call(pl.special.chebyshev_polynomial_t, floats(2), np.array([-1, 0, 1, 3]))
    assert_array_equal(found, [0, 1, 2, 26])


@pytest.mark.parametrize("length", [1031, 1200])
def test_long_transforms_and_their_gradients(length):
    """A prime length takes Bluestein's method, and the other Cooley and Tukey's."""
    x = drawn(2, length)
    spectrum, pull = pl.vjp(lambda y: pl.fft.fft(y, norm="ortho"), pl.asarray(x))
    assert_allclose(spectrum, np.fft.fft(x, norm="ortho"), atol=2e-5)
    assert_allclose(pull(spectrum)[0], x, atol=2e-5)


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (pl.fft.rfft, (0, 6), (0, 4)),
        (pl.fft.fft, (3, 0), (3, 0)),
        (lambda x: pl.interpolate(x, 5, mode="bicubic"), (0, 2, 3, 3), (0, 2, 5, 5)),
        (lambda x: pl.grid_sample(pl.ones((1, 2, 3, 3)), x), (1, 0, 4, 2), (1, 2, 0, 4)),
        (lambda x: pl.adaptive_max_pool1d(x, 2), (0, 3, 5), (0, 3, 2)),
        (lambda x: pl.special.legendre_polynomial_p(x, 3), (0,), (0,)),
        (lambda x: pl.gru(x, pl.ones((6, 3)), pl.ones((6, 2)))[0], (0, 4, 3), (0, 4, 2)),
        (lambda x: pl.gru(x, pl.ones((6, 3)), pl.ones((6, 2)))[0], (4, 0, 3), (4, 0, 2)),
    ],
)
def test_shared_operators_take_empty_tensors(call, function, shape, expected):
    assert np.asarray(call(function, drawn(*shape))).shape == expected


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (pl.interpolate, "either a size or a scale_factor"),
        (lambda x: pl.interpolate(x, (2, 3)), "one for each spatial axis"),
        (lambda x: pl.interpolate(x, 0), "cannot resize axis 2"),
        (lambda x: pl.interpolate(x, scale_factor=nan), "a scale must be"),
        (lambda x: pl.interpolate(x, 3, mode="bilinear"), "is for 2 spatial axes"),
        (lambda x: pl.interpolate(x, 3, mode="smooth"), 'no mode "smooth"'),
        (lambda x: pl.interpolate(x, 3, align_corners=True), "neither align_corners"),
        (lambda x: pl.grid_sample(x, x), "no grid of points"),
        (lambda x: pl.grid_sample(x, x, padding_mode="wrap"), 'no padding_mode "wrap"'),
        (lambda x: pl.affine_grid(x, (2, 1, 5, 5)), "the matrices to have the shape"),
        (lambda x: pl.pixel_shuffle(x, 2), "4 does not divide axis 0"),
        (lambda x: pl.adaptive_max_pool1d(x, 0), "cannot pool"),
        (lambda x: pl.fft.rfft(pl.complex(x, x)), "rfft: not defined for complex64"),
        (lambda x: pl.fft.irfft(x, n=0), "cannot have 0 points"),
        (lambda x: pl.fft.fft(x, norm="unit"), "norm must be"),
        (lambda x: pl.fft.fftn(x, s=(2, 2), axes=(0,)), "expected 1 sizes"),
        (lambda x: pl.special.polygamma(-1, x), "is negative"),
        (lambda x: pl.special.hermite_polynomial_h(x, 1.5), "hermite_polynomial_h"),
        (lambda x: pl.glu(x, 1), "no two equal halves"),
        (lambda x: pl.prelu(x, x[0, 0]), "the weight to have the shape"),
        (lambda x: pl.lstm(x, x[0], x[0]), "the weight_hh to have the shape"),
        (lambda x: pl.nn.GRU(4, 2)(x, x), "the state to have the shape"),
        (lambda x: pl.nn.RNN(4, 2, nonlinearity="elu")(x), "nonlinearity must be"),
        (lambda x: pl.eval(pl.nn.RNN(4, 2)(x, lengths=pl.asarray([1, 2, 3]))[0]), "out of range"),
    ],
)
def test_shared_operators_name_a_bad_argument(function, message):
    with pytest.raises(pl.ArgumentError, match=message):
        function(pl.ones((2, 3, 4)))
