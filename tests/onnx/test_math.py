"""Arithmetic, activations, reductions, matrices, losses and signals, beyond the suite."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from tests.support.checks import relative_error
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node, assert_same

pytestmark = pytest.mark.portable(one_in=80)

INF, NAN = np.inf, np.nan


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def call(model, *arrays):
    return [np.asarray(y) for y in model({f"x{n}": x for n, x in enumerate(arrays)}).values()]


@pytest.mark.parametrize(
    ("name", "function", "shape", "attributes", "aligned"),
    [
        ("Add", np.add, (3, 3), {"axis": 1}, (3, 3, 1)),
        ("Sub", np.subtract, (3,), {"axis": 0}, (3, 1, 1, 1)),
        ("Greater", np.greater, (3,), {"axis": 2}, (3, 1)),
        ("Div", np.divide, (3,), {}, (3,)),
        ("Mul", np.multiply, (1, 1), {"axis": 3}, ()),
    ],
)
def test_broadcast_of_opset_6(name, function, shape, attributes, aligned):
    x, y = normal(3, 3, 3, 3), normal(*shape)
    actual = Node(name, x, y, opset=6, broadcast=1, **attributes).plait()
    assert_same(actual, [function(x, y.reshape(aligned))])


def test_layers_of_opset_6():
    x, slope = normal(2, 3, 3), np.float32([0.1, 0.2, 0.3])
    assert_same(Node("PRelu", x, slope, opset=6).plait(), [np.where(x < 0, x * slope[:, None], x)])
    assert_same(Node("PRelu", x, slope, opset=7).plait(), [np.where(x < 0, x * slope, x)])
    assert_same(Node("Gemm", *x, slope, opset=6, broadcast=1).plait(), [x[0] @ x[1] + slope])


@pytest.mark.parametrize(("opset", "limit"), [(6, np.float32), (13, np.float64)])
def test_clip_defaults_to_the_finite_range(opset, limit):
    largest = float(np.finfo(limit).max)
    actual = Node("Clip", np.float64([INF, -INF, NAN, 1]), opset=opset).plait()
    assert_same(actual, [np.float64([largest, -largest, NAN, 1])])


def test_modulo_of_special_floats():
    x, y = np.meshgrid(*[np.float32([0.0, -0.0, 3, -3, 2, INF, -INF, NAN])] * 2)
    with np.errstate(invalid="ignore"):
        expected = np.mod(x, y)
    (actual,) = Node("Mod", x, y, opset=28).plait()
    assert_same([actual], [expected])
    is_number = ~np.isnan(expected)
    assert (np.signbit(actual) == np.signbit(expected))[is_number].all()


def test_special_values_of_8_bit_floats():
    x = np.float32([1, NAN, -INF]).astype(helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E5M2))
    assert_same(Node("IsNaN", x).plait(), [[False, True, False]])
    assert_same(Node("IsInf", x).plait(), [[False, False, True]])


def test_prelu_of_integers():
    assert_same(Node("PRelu", [-9, 0, 9], [2]).plait(), [[-18, 0, 9]])


def test_half_types_do_not_overflow_inside():
    large = np.float16([60000, -60000])
    assert_same(Node("Mean", large, large).plait(), [large])
    assert_same(Node("Mish", large).plait(), [np.float16([60000, 0])])
    node = Node("ReduceLogSum", np.float16([60000] * 4), keepdims=0)
    assert_same(node.plait(), [np.float16(np.log(240000))])


@pytest.mark.parametrize(
    "name", ["Celu", "Elu", "Selu", "HardSigmoid", "HardSwish", "Mish", "Softsign"]
)
def test_activations_at_the_extremes(name):
    node = Node(name, np.float32([-200, -1e-6, 0, 1e-6, 200, NAN]))
    with np.errstate(over="ignore"):
        expected = Node(name, node.feed["x0"].astype(np.float64), opset=28).reference()
    assert_same(node.plait(), [expected[0].astype(np.float32)], rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    "node",
    [
        Node("Shrink", np.int8([-9, -2, 0, 3, 9]), bias=1.5, lambd=2.0),
        Node("Hardmax", normal(2, 3, 4).round(), opset=11, symbolic=True),
        Node("Hardmax", normal(2, 0), symbolic=True),
        Node("ReduceLogSumExp", np.int32([[1, 200, 200], [3, 2, 1]]), axes=[1], opset=13),
        Node("ReduceMax", np.array([[True, False], [False, False]]), [1]),
        Node("Einsum", normal(2, 3, 4), normal(5, 4), equation="...j,kj", symbolic=True),
    ],
    ids=lambda node: node.model.graph.name,
)
def test_like_onnxruntime(node):
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("stash", [TensorProto.DOUBLE, TensorProto.FLOAT16])
def test_stash_type(stash):
    x, scale = normal(3, 17), normal(17)
    wide = x.astype(np.float64)
    mean, deviation = wide.mean(1, keepdims=True), np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    y, *statistics = Node("LayerNormalization", x, scale, outputs=3, stash_type=stash).plait()
    assert_same([y], [np.float32((wide - mean) / deviation * scale)])
    dtype, tolerance = (np.float64, 1e-12) if stash == TensorProto.DOUBLE else (np.float16, 1e-3)
    assert_same(statistics, [dtype(mean), dtype(1 / deviation)], tolerance, 0)
    expected = np.float32(wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5) * scale)
    assert_same(Node("RMSNormalization", x, scale, stash_type=stash).plait(), [expected])


def test_log_cumulative_sum_exp_of_any_length_and_range():
    model = load(Node("LogCumSumExp", normal(2, 2), axis=1, opset=29, symbolic=True).model)
    special = np.float32([[-INF, -INF, -1000, -1000, 1000, INF, 0, NAN, INF]])
    for x in [special, normal(3, 67) * 300, normal(2, 1), normal(2, 0), normal(1, 1025)]:
        with np.errstate(invalid="ignore"):
            expected = np.logaddexp.accumulate(x.astype(np.float64), 1)
        assert_same(call(model, x), [np.float32(expected)], rtol=1e-6)
    assert model.compile_count == 1


def test_determinants_of_any_size():
    model = load(Node("Det", normal(1, 2, 2), symbolic=True).model)
    singular = np.float32([[[0, 1, 2], [0, 3, 4], [0, 5, 7]], [[0, 1, 0], [1, 0, 0], [0, 0, 1]]])
    wide_range = np.diag(np.float32([1e30, 1e30, 1e-30, 1e-30]))[None]
    for x in [normal(5, 17, 17), normal(2, 1, 1), normal(0, 3, 3), singular, wide_range]:
        assert_same(call(model, x), [np.float32(np.linalg.det(np.float64(x)))], atol=0)
    assert model.compile_count == 1
    assert_same(call(model, normal(2, 0, 0)), [np.float32([1, 1])])


@pytest.mark.parametrize("target", [-1, 3])
def test_a_class_out_of_range_is_an_error(target):
    with pytest.raises(plait.Error, match="out of range"):
        Node("NegativeLogLikelihoodLoss", normal(2, 3), [0, target]).plait()


def test_an_ignored_sample_hides_its_infinity():
    scores = np.float32([[-INF, 0], [1, 2]])
    node = Node("SoftmaxCrossEntropyLoss", scores, [-100, 1], ignore_index=-100, symbolic=True)
    assert_same(node.plait(), [np.float32(np.log1p(np.exp(-1)))])


def as_complex(parts):
    parts = parts.astype(np.float64)
    return parts[..., 0] + (1j * parts[..., 1] if parts.shape[-1] == 2 else 0)


@pytest.mark.parametrize(
    ("length", "parts", "dtype"),
    [
        (1, 2, np.float32),
        (400, 1, np.float32),
        (1024, 1, np.float32),
        (131, 2, np.float64),
        pytest.param(2 * 521, 1, np.float32, marks=pytest.mark.slow),
        pytest.param(48000, 2, np.float32, marks=pytest.mark.slow),
        pytest.param(1 << 20, 1, np.float32, marks=pytest.mark.slow),
    ],
)
def test_dft_by_each_method(length, parts, dtype):
    x = normal(2, length, parts, dtype=dtype)
    for inverse, function in enumerate([np.fft.fft, np.fft.ifft]):
        (y,) = Node("DFT", x, inverse=inverse).plait()
        assert y.dtype == dtype
        assert relative_error(as_complex(y), function(as_complex(x))) < 10 * np.finfo(dtype).eps


@pytest.mark.parametrize("length", [5, 8, 13])
def test_one_sided_dft_crops_and_pads(length):
    x, bins = normal(2, 8, 3, 1), normal(2, 5, 3, 2)
    (y,) = Node("DFT", x, length, opset=17, onesided=1).plait()
    assert relative_error(as_complex(y), np.fft.rfft(x[..., 0], length, 1)) < 1e-6
    (y,) = Node("DFT", bins, length, 1, onesided=1, inverse=1).plait()
    assert relative_error(y[..., 0], np.fft.irfft(as_complex(bins), length, 1)) < 1e-6


def test_dft_of_an_open_length():
    model = load(Node("DFT", normal(1, 4, 1), onesided=1, symbolic=True).model)
    for lengths, compiles in [((1, 17, 512), 1), ((513, 1000), 2)]:
        for length in lengths:
            x = normal(2, length, 1)
            assert relative_error(as_complex(call(model, x)[0]), np.fft.rfft(x[..., 0])) < 1e-6
        assert model.compile_count == compiles


def test_stft_of_any_length():
    def node(signal):
        return Node("STFT", signal, 160, normal(400), constants=[1, 2], symbolic=True)

    model = load(node(normal(1, 400, 1)).model)
    for signal in [normal(2, 1999, 1), normal(1, 400, 1)]:
        assert relative_error(call(model, signal)[0], node(signal).reference()[0]) < 1e-6
    assert call(model, normal(1, 100, 1))[0].shape == (1, 0, 201, 2)
    assert model.compile_count == 1


def test_stft_of_a_plain_signal_has_real_end_bins():
    signal = normal(2, 100)
    (y,) = Node("STFT", signal, 5, normal(20)).plait()
    assert relative_error(y, Node("STFT", signal[..., None], 5, normal(20)).plait()[0]) == 0
    assert not y[:, :, [0, -1], 1].any()


def test_mel_weights_of_a_speech_model():
    node = Node("MelWeightMatrix", 80, 400, 16000, np.float32(20), np.float32(7600))
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Add", normal(2, 3), normal(2, 3), opset=6, broadcast=1, axis=1), "does not fit"),
        (Node("SwiGLU", normal(2, 3), normal(3), opset=28), "second input"),
        (Node("LayerNormalization", normal(3), normal(3), stash_type=7), "stash_type"),
        (Node("Det", normal(2, 3)), "square"),
        (Node("DFT", normal(2, 3)), "a signal must be"),
        (Node("DFT", normal(4, 2), 0), "at least 1"),
        (Node("DFT", normal(4, 2), None, -1), "last axis"),
        (Node("DFT", normal(4, 2), 1 << 40), "limited to"),
        (Node("STFT", normal(1, 9, 1), 0), "at least 1"),
        (Node("STFT", normal(1, 9, 1), 1, normal(3), 4), "window"),
        (Node("HannWindow", -1), "at least 0"),
        (Node("SoftmaxCrossEntropyLoss", normal(2, 3), [0]), "target"),
        (Node("ai.onnx.preview.training::Adam", 0.1, 1, normal(2), opset=1), "for each parameter"),
    ],
    ids=lambda value: value.model.graph.name if isinstance(value, Node) else "",
)
def test_malformed_nodes(node, message):
    with pytest.raises(plait.Error, match=message):
        node.plait()
