"""Depthwise and grouped convolutions, pools and group norms between layers with channels last."""

import numpy as np
import pytest

import plait as pl
from tests.support.checks import relative_error
from tests.support.onnx_text import compare, floats

# The second size makes them all symbolic. Lines are shorter than a strip, end within one, and fill
# several.
SIZES = [(2, 5, 19), (1, 9, 3), (3, 4, 8)]


def between_layers(channels, middle):
    """The products on both sides keep the channels last."""
    first, last = floats(channels, 2, 1, 1), floats(3, channels, 1, 1)
    return lambda x: pl.conv2d(middle(pl.conv2d(x, first)), last)


def check(function):
    alone, shared = (pl.jit(function, threads=threads) for threads in (1, 3))
    for batch, height, width in SIZES:
        x = pl.asarray(floats(batch, 2, height, width))
        with pl.use_device("reference"):
            expected = np.asarray(function(x))
        assert relative_error(alone(x), expected) < 1e-5
        np.testing.assert_array_equal(alone(x), shared(x))
    return alone.explain(x)


@pytest.mark.parametrize(
    ("channels", "window", "settings"),
    [
        (16, (3, 3), {"padding": 1}),
        (21, (5, 5), {"padding": 2, "stride": 2}),
        (139, (3, 2), {"padding": (2, 3), "dilation": (2, 3)}),
        (8, (9, 9), {"padding": 4}),
        (5, (1, 33), {"padding": (0, 16), "stride": (1, 3)}),
        (24, (2, 3), {}),
    ],
)
def test_a_depthwise_convolution(channels, window, settings):
    weight, bias = floats(channels, 1, *window), floats(channels)

    def middle(x):
        return pl.silu(pl.conv2d(x, weight, bias, groups=channels, **settings))

    check(between_layers(channels, middle))


@pytest.mark.parametrize("pool", [pl.max_pool2d, pl.avg_pool2d])
def test_a_pool(pool):
    check(between_layers(19, lambda x: pool(x - 3, 3, 2, 1)))


@pytest.mark.parametrize(("width", "stride"), [(4, 1), (8, 2), (24, 1)])
def test_groups_share_an_indirection_table_and_get_their_epilogue(width, stride):
    weight, bias = floats(3 * width, width, 3, 3), floats(3 * width)

    def middle(x):
        y = pl.relu(pl.conv2d(x, weight, bias, stride, padding=1, groups=3))
        return y * pl.mean(y, axis=(2, 3), keepdims=True)

    assert "contract, add, relu" in check(between_layers(3 * width, middle))


def test_a_nan_stays_within_its_windows():
    x, weight = np.ones((1, 16, 7, 11), np.float32), np.ones((16, 1, 3, 3), np.float32)
    x = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    x[0, 2, 10, 5] = x[0, 6, 0, 9] = np.nan

    def function(x):
        y = pl.conv2d(pl.moveaxis(x, -1, 1), weight, padding=1, groups=16)
        return pl.moveaxis(y, 1, -1)

    with pl.use_device("reference"):
        expected = np.asarray(function(pl.asarray(x)))
    assert np.isnan(expected).sum() == 10
    np.testing.assert_array_equal(pl.jit(function)(x), expected)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_pad_that_repeats_the_image_is_stored_once(mode):
    weight = floats(8, 8, 3, 3)

    def middle(x):
        return pl.conv2d(pl.pad(x, [(1, 1), (1, 1)], mode), weight)

    assert ": copy" in check(between_layers(8, middle)).split("contraction_")[1]


@pytest.mark.parametrize("groups", [1, 3, 6])
def test_a_group_norm_and_its_gradient(groups):
    gain = floats(12)
    forward = between_layers(12, lambda x: pl.silu(pl.group_norm(x + 5, groups, gain, gain)))
    check(forward)
    check(pl.grad(lambda x: pl.sum(pl.sin(forward(x)))))


def test_a_group_norm_as_it_is_exported_takes_its_sums_for_each_channel():
    graph = """g (float[n, 2, h, w] x, float[12, 2, 1, 1] first, float[3, 12, 1, 1] last,
                  float[4] scale, float[4] bias) => (float[n, 3, h, w] y)
        <int64[3] grouped = {0, 4, -1}> {
          a = Conv(x, first)  shape = Shape(a)  groups = Reshape(a, grouped)
          normed = InstanceNormalization(groups, scale, bias)
          b = Reshape(normed, shape)  y = Conv(b, last) }"""
    weights = {"first": floats(12, 2, 1, 1), "last": floats(3, 12, 1, 1)}
    weights |= {"scale": floats(4), "bias": floats(4) / 2}
    feeds = [{"x": floats(batch, 2, *rest), **weights} for batch, *rest in SIZES]
    assert "f32[n, 1, 1, 12]" in compare(graph, *feeds).explain(feeds[0])
