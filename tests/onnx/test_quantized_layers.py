"""QDQ layers as a quantiser writes them, against the same arithmetic in NumPy."""

import numpy as np
import pytest

from tests.support.onnx_graphs import build, load, run

f32 = np.float32


def requantized(op, x, scale, zero):
    return op("DequantizeLinear", op("QuantizeLinear", x, f32(scale), zero), f32(scale), zero)


def codes_of(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.round(x / f32(scale)) + f32(zero), limits.min, limits.max)


@pytest.mark.parametrize("zero", [np.uint8(9), np.int8(-100)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_an_activation_between_two_quantisations_is_a_table(dtype, zero):
    def silu(op, codes):
        x = op("DequantizeLinear", codes, f32(0.05), dtype(70))
        gate = requantized(op, op("Sigmoid", x), 1 / 255, np.uint8(0))
        return op("QuantizeLinear", op("Mul", x, gate), f32(0.03), zero)

    model = load(build(silu, ("codes", dtype, ["n"])))
    for length in (1, 256 + 67):
        codes = np.arange(length).astype(dtype)
        x = (codes.astype(f32) - 70) * f32(0.05)
        gate = codes_of(1 / (1 + np.exp(-x)), 1 / 255, np.uint8(0)) * f32(1 / 255)
        np.testing.assert_array_equal(run(model, codes=codes), codes_of(x * gate, 0.03, zero))
    assert "table" in model.explain({"codes": codes})


@pytest.mark.parametrize("channels", [3, 6])
def test_a_convolution_of_few_channels_multiplies_integers(channels):
    random = np.random.default_rng(0)
    weight = random.integers(-127, 128, (5, channels, 3, 3), np.int8)
    scales, zeros = random.uniform(0.01, 0.02, 5).astype(f32), random.integers(-3, 3, 5, np.int8)

    def layer(op, x):
        filters = op("DequantizeLinear", weight, scales, zeros, axis=0)
        return op("Conv", requantized(op, x, 0.02, np.uint8(120)), filters, pads=[1] * 4)

    source = build(layer, ("x", f32, [1, channels, "height", "width"]))
    model, x = load(source), random.standard_normal((1, channels, 9, 7), f32)
    expected = run(load(source, device="reference"), x=x)
    np.testing.assert_allclose(run(model, x=x), expected, atol=1e-4)
    assert "expanded" not in model.explain({"x": x})
