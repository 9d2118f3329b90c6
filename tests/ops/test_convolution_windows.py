"""A value that is huge or not finite changes only the results whose window holds it."""

import itertools

import numpy as np
import pytest

import plait as pl

SPOILERS = (np.nan, np.inf, -np.inf, 1e20, -3e38, 1e6)


def drawn(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def correlate(x, weight):
    """With a padding of 1, in float64."""
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwrs,kcrs->nkhw", windows, np.float64(weight), optimize=True)


def magnitudes(array):
    """Winograd's form mixes neighbours, so one that is small by chance counts as a usual one."""
    return np.where(array == 0, 0, np.maximum(np.abs(array), np.nanmedian(np.abs(array))))


def assert_like_the_direct_form(ours, x, weight):
    """Each error is small beside the terms of its own sum."""
    exact = correlate(x, weight)
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(np.asarray(ours)[~is_finite], exact[~is_finite])
    bound = 2e-5 * correlate(magnitudes(x), magnitudes(weight))[is_finite]
    assert (np.abs(np.asarray(ours)[is_finite] - exact[is_finite]) <= bound).all()


def convolve(x, weight):
    return pl.conv2d(x, weight, padding=1)


@pytest.mark.parametrize(("channels", "side"), [(51, 15), (128, 6)], ids=["4x4", "2x2"])
def test_winograd_keeps_a_value_to_its_window_and_its_sample(channels, side):
    x, weight = drawn((32, channels, side, side - 1), (channels, channels, 3, 3))
    weight /= 24
    function = pl.jit(convolve)
    assert "winograd_transform" in function.explain(x, weight)
    clean = np.asarray(function(x, weight))
    for value, (row, column) in itertools.product(SPOILERS, [(0, 0), (4, 4), (3, 4), (-1, -1)]):
        spoiled = x.copy()
        spoiled[1, 2, row, column] = value
        result = np.asarray(function(spoiled, weight))
        assert_like_the_direct_form(result[1:2], spoiled[1:2], weight)
        np.testing.assert_array_equal(result[0], clean[0])


def test_winograd_with_regions_sparse_weights_and_extreme_scales():
    x, weight = drawn((8, 48, 12, 12), (48, 48, 3, 3))
    weight /= 24
    functions = [pl.jit(convolve, threads=threads) for threads in (1, 3)]
    assert "winograd_transform" in functions[0].explain(x, weight)
    filled, masked = x.copy(), x.copy()
    filled[:, :, 5:, 6:] = 9.97e36
    masked[:, :, :7] = 0
    shift = np.zeros_like(weight)
    shift[range(48), range(48), 0, 2] = 1
    one_channel = 1 + np.abs(x)
    one_channel[:, 5, 4, 4] = one_channel[:, 17, 3, 8] = 1e20
    # Of its tile, only the result at (4, 4) is clear of these, and few channels see them.
    around, pruned = x.copy(), weight.copy()
    around[:, 0, 6, 3:9] = around[:, 0, 3:9, 6] = around[:, 0, 8, 8] = 1e6
    pruned[np.arange(48) % 16 != 0, 0] = 0
    cases = [(filled, weight), (masked, weight), (one_channel, shift), (around, pruned)]
    for operands in [*cases, (x * 3e37, weight), (x * 1e-30, weight), (x / 1e3, weight * 1e38)]:
        alone, shared = (np.asarray(function(*operands)) for function in functions)
        assert_like_the_direct_form(alone, *operands)
        np.testing.assert_array_equal(alone, shared)


def test_the_gradients_of_winograd_keep_a_value_to_their_windows():
    x, cotangent, weight = drawn((8, 48, 13, 13), (8, 48, 13, 13), (48, 48, 3, 3))
    weight /= 24
    gradients = pl.jit(pl.grad(lambda x, w, c: pl.sum(convolve(x, w) * c), argnums=(0, 1)))
    assert gradients.explain(x, weight, cotangent).count("winograd_transform") >= 6

    def check(x, cotangent):
        of_x, of_weight = map(np.asarray, gradients(x, weight, cotangent))
        assert_like_the_direct_form(of_x, cotangent, weight.swapaxes(0, 1)[..., ::-1, ::-1])
        assert_like_the_direct_form(
            of_weight.swapaxes(0, 1), x.swapaxes(0, 1), cotangent.swapaxes(0, 1)
        )

    for value in (np.nan, np.inf, 1e20):
        in_corner, in_cotangent = x.copy(), cotangent.copy()
        in_corner[3, 1, -1, -1] = in_cotangent[3, 1, 4, 0] = value
        check(in_corner, cotangent)
        check(x, in_cotangent)
    # A loss that leaves out what a fill value reaches.
    x[:, :, 4:7, 4:7] = 1e20
    cotangent[:, :, 3:8, 3:8] = 0
    check(x, cotangent)


@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "groups"),
    [
        (3, 2, 1, 1),
        (5, 3, 1, 2),
        (2, 3, 1, 1),
        (3, 2, 2, 1),
        (4, 3, 2, 8),
        (7, 5, 3, 1),
        (4, 6, 4, 1),
    ],
)
def test_a_strided_transposed_convolution_keeps_a_value_to_its_taps(taps, stride, dilation, groups):
    x, weight = drawn((2, 8, 5, 4), (8, 8 // groups, taps, taps))
    x[0, 1, 2, 2], x[1, 6, 0, 3] = np.nan, np.inf
    span = (taps - 1) * dilation + 1
    exact = np.zeros((2, groups, 8 // groups, 4 * stride + span, 3 * stride + span))
    for row, column in np.ndindex(taps, taps):
        places = exact[..., row * dilation :: stride, column * dilation :: stride][..., :5, :4]
        matrices = weight[..., row, column].reshape(groups, 8 // groups, -1)
        places += np.einsum("ngchw,gck->ngkhw", x.reshape(2, groups, -1, 5, 4), matrices)
    exact = exact.reshape(2, 8, *exact.shape[3:])[..., 1:-1, 1:-1]
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": 1}
    np.testing.assert_allclose(pl.conv_transpose2d(x, weight, **options), exact, atol=1e-5)
    gradient = pl.grad(lambda image: pl.sum(pl.conv2d(image, weight, **options) * x))
    np.testing.assert_allclose(gradient(pl.zeros(exact.shape)), exact, atol=1e-5)
