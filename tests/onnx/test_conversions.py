"""Cast, BitCast, Pack, Unpack and DequantizePacked, beyond ONNX's own cases."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import plait
from tests.ops.test_narrow_types import FLOATS, INTEGERS, bits, boundaries, every_value
from tests.support import EVERYTHING
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node, assert_same

pytestmark = [pytest.mark.portable(one_in=80), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def cast(x, dtype, **attributes):
    return Node("Cast", x, opset=28, to=code_of(dtype), **attributes)


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_initializers_in_both_forms(name):
    values = np.resize(every_value(name), 259)
    node = Node("Identity", values, constants=[0], opset=25)
    assert bits(node.plait()[0]) == bits(values)
    (tensor,) = node.model.graph.initializer
    tensor.int32_data.extend(bits(values) if "float6" in name else tensor.raw_data)
    tensor.ClearField("raw_data")
    assert bits(numpy_helper.to_array(tensor)) == bits(node.plait()[0]) == bits(values)
    tensor.int32_data.append(0)
    with pytest.raises(plait.FormatError, match="its data"):
        node.plait()


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS[:4])
def test_float8_saturation(name, saturate):
    node = cast(boundaries(name, np.float32), getattr(ml_dtypes, name), saturate=saturate)
    assert_same(node.plait(), node.reference(), 0, 0)


@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_rounding_to_powers_of_two(round_mode):
    x = np.append(boundaries("float8_e8m0fnu", np.float32), np.float32([np.nan]))
    node = cast(x[~np.isinf(x)], ml_dtypes.float8_e8m0fnu, round_mode=round_mode)
    assert bits(node.plait()[0]) == bits(node.reference()[0])


def test_a_large_integer_is_rounded_once_to_a_power_of_two():
    x = np.int64([2**60 - 1, 2**60 + 1, 3 * 2**59 - 1, 3 * 2**59 + 1])
    exponents = {"down": [59, 60, 60, 60], "nearest": [60, 60, 60, 61], "up": [60, 61, 61, 61]}
    for mode, expected in exponents.items():
        powers = cast(x, ml_dtypes.float8_e8m0fnu, round_mode=mode).plait()[0]
        assert [code - 127 for code in bits(powers)] == expected
    for device in ("cpu", "reference"):
        with plait.use_device(device):
            powers = np.asarray(plait.astype(plait.asarray(x), ml_dtypes.float8_e8m0fnu))
        assert [code - 127 for code in bits(powers)] == exponents["nearest"]


def test_powers_of_two_out_of_range():
    """The reference differs from the specification's table here."""
    x = np.float32([0, 1e-40, 3e38, np.inf])
    assert bits(cast(x, ml_dtypes.float8_e8m0fnu).plait()[0]) == [0, 0, 254, 254]
    assert bits(cast(x, ml_dtypes.float8_e8m0fnu, saturate=0).plait()[0]) == [255] * 4


@pytest.mark.parametrize(
    ("texts", "dtype"),
    [
        (["3.14", "1E8", "+INF", "inf", "-INF", "NaN", "nan", " 2"], np.float32),
        (["100.5", "-1.5", "+7", "9007199254740993", "-9223372036854775807"], np.int64),
        (["18446744073709551615"], np.uint64),
        (["0", "1", "2"], np.bool_),
    ],
)
def test_text_to_numbers(texts, dtype):
    node = Node("Cast", np.array(texts, object), opset=21, to=code_of(dtype))
    assert_same(node.plait(), node.onnxruntime(), 0, 0)


@pytest.mark.parametrize(
    "x", [np.float32([0.1, -2.5, np.nan, np.inf, -np.inf]), np.int8([-3]), np.array([True, False])]
)
def test_numbers_to_text(x):
    node = Node("Cast", x, opset=21, to=TensorProto.STRING)
    assert node.plait()[0].tolist() == node.onnxruntime()[0].tolist()


def test_text_that_is_no_number():
    with pytest.raises(plait.ArgumentError, match="Hello"):
        cast(np.array(["Hello"], object), np.int32).plait()


@pytest.mark.parametrize("constants", [[], [0]])
@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.arange(2**16, dtype=np.uint16), np.float16),
        (np.arange(2**16, dtype=np.uint16).view(np.float16), ml_dtypes.bfloat16),
        (np.uint32([0x7F800001, 0xFFC12345, 0x80000000]).view(np.float32), np.int32),
        (np.int64([1, -1]), np.complex64),
        (every_value("int4")[:15], ml_dtypes.float4_e2m1fn),
        (every_value("int2"), ml_dtypes.uint2),
    ],
)
def test_bit_cast_keeps_every_bit(x, dtype, constants):
    node = Node("BitCast", x, opset=26, to=code_of(dtype), constants=constants, symbolic=True)
    (y,) = node.plait()
    assert (y.dtype, y.tobytes()) == (dtype, x.tobytes())


@pytest.mark.parametrize("word", [np.uint8, np.uint32])
@pytest.mark.parametrize(
    "packing", [{"bits": 3}, {"radix": 3, "group_size": 7}, {"radix": 5, "group_size": 27}]
)
def test_pack_and_unpack(packing, word):
    radix = packing.get("radix", 8)
    codes = np.random.default_rng(0).integers(0, radix, (67, 3), np.uint8)
    options = {"opset": 29, "axis": 0, "symbolic": True, **packing}
    pack = Node("Pack", codes, output_type=code_of(word), **options)
    model = load(pack.model)
    for pack.feed["x0"] in (codes[:0], codes[:1], codes):
        words = np.asarray(model(pack.feed)["y0"])
        assert_same([words], pack.reference())
    assert model.compile_count == 1
    assert_same(Node("Unpack", words, np.int64(67), **options).plait(), [codes])


CODEBOOK_FORMATS = [name for name in GGUF_FORMATS if name[5:8] in ("iq1", "iq2", "iq3")]


@pytest.mark.parametrize("name", [name for name in GGUF_FORMATS if name not in CODEBOOK_FORMATS])
def test_gguf_formats(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = 1024 if EVERYTHING else 12
    x = np.random.default_rng(0).integers(0, 256, blocks * size, np.uint8)
    node = Node("DequantizePacked", x, opset=29, format=name, shape=[blocks // 2, 2 * elements])
    assert_same(node.plait(), node.reference(), 0, 0)


BYTES = np.zeros(18, np.uint8)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("BitCast", [BYTES], {"to": TensorProto.INT4}, "cannot be read as int4"),
        ("Pack", [BYTES], {"bits": 0}, "from 1 to 8"),
        ("Pack", [BYTES], {"bits": 2, "radix": 3}, "excludes"),
        ("Pack", [BYTES], {"radix": 2, "group_size": 2**62}, "out of range"),
        ("Unpack", [BYTES, np.int64(5)], {"bits": 4}, "words along axis 0.*where size0 = 5"),
        ("Unpack", [BYTES, np.int64(-1)], {"bits": 4}, "negative"),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [64]}, r"u8\[36\]"),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [2, 16]}, "whole blocks"),
        ("DequantizePacked", [BYTES], {"format": "gguf:iq1_s", "shape": [256]}, "not supported"),
    ],
)
def test_bad_nodes(operator, inputs, attributes, message):
    with pytest.raises(plait.Error, match=message):
        Node(operator, *inputs, opset=29, **attributes).plait()
