"""The operators of `ai.onnx.ml` for features, and those for texts, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import plait
import plait.onnx
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node
from tests.support.onnx_text import floats, parse

X = floats(4, 3) * np.float32([[1], [0], [-1], [3]])
TEXTS = np.array(["the cat; sat", "", "naïve  café 42", "a;b"], object)


def ml(operator, *inputs, **attributes):
    return Node(f"ai.onnx.ml::{operator}", *inputs, opset=1, symbolic=True, **attributes)


def tokenizer(texts, **attributes):
    usual = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return Node("com.microsoft::Tokenizer", texts, symbolic=True, **usual | attributes)


NODES = [
    *(ml("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2") for x in (X, X[0])),
    ml("Scaler", np.int64(X * 5), offset=[1.0], scale=[0.5]),
    ml(
        "Imputer",
        np.where(X > 0, np.nan, X),
        imputed_value_floats=[1.0, 2, 3],
        replaced_value_float=np.nan,
    ),
    ml("Imputer", np.int64([[1, -1]]), imputed_value_int64s=[9], replaced_value_int64=-1),
    ml("OneHotEncoder", np.int64([[3, 9, 1]]), cats_int64s=[1, 3, 5]),
    ml("OneHotEncoder", np.float32([3, 1.5]), cats_int64s=[1, 3, 5]),
    ml("OneHotEncoder", TEXTS, cats_strings=["a;b", ""]),
    ml(
        "CategoryMapper",
        TEXTS,
        cats_strings=["a;b", ""],
        cats_int64s=[4, 2],
        default_int64=-5,
        default_string="?",
    ),
    ml(
        "CategoryMapper",
        np.int64([2, 3]),
        cats_strings=["a", "b"],
        cats_int64s=[4, 2],
        default_int64=-5,
        default_string="?",
    ),
    ml("FeatureVectorizer", X, X[:, :1], X, inputdimensions=[2, 3, 3]),
    ml(
        "LinearRegressor",
        X,
        coefficients=[1.0, 2, 3, 4, 5, 6],
        targets=2,
        intercepts=[1.0, 0],
        post_transform="SOFTMAX",
    ),
    tokenizer(TEXTS, separators=[" ", ";"]),
    tokenizer(TEXTS.reshape(2, 2), separators=[" "], mark=1, mincharnum=3),
    tokenizer(TEXTS, separators=[""]),
    tokenizer(TEXTS, tokenexp="[a-z]+"),
    tokenizer(TEXTS[1:2], tokenexp="[a-z]+"),
    Node("com.microsoft::MurmurHash3", TEXTS, seed=7),
    Node("com.microsoft::MurmurHash3", np.int32([3, -4]), positive=0),
    Node("com.microsoft::CDist", X, floats(5, 3), metric="euclidean"),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.model.graph.name)
def test_against_onnxruntime(node):
    (expected,) = onnxruntime.InferenceSession(node.model.SerializeToString()).run(None, node.feed)
    (actual,) = plait.onnx.InferenceSession(node.model.SerializeToString()).run(None, node.feed)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(actual, expected)


def test_an_unknown_category_may_be_an_error():
    with pytest.raises(plait.ArgumentError, match="none of the categories"):
        ml("OneHotEncoder", np.int64([2]), cats_int64s=[1, 3], zeros=0).plait()


MAPS = """g (map(int64, float) x) => (seq(map(string, float)) y) {
  row = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 3>(x)
  y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(row)
}"""


def test_maps_are_dicts():
    model = load(parse(MAPS, domains=', "ai.onnx.ml": 1'))
    assert (model.inputs[0].key_dtype, model.outputs[0].is_sequence) == (np.int64, True)
    assert model(x={2: 0.5, 0: 4}) == {"y": [{"a": 4, "b": 0, "c": 0.5}]}
    assert model(x={}) == {"y": [{"a": 0, "b": 0, "c": 0}]}
    assert model.compile_count == 1
    for wrong in (np.float32([1, 2]), [{0: 1.0}, {1: 1.0}], {"a": 1.0}):
        with pytest.raises(plait.ArgumentError, match="input 'x'"):
            model(x=wrong)
