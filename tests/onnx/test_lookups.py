"""Searches, sets, strings and trees, beyond the suite."""

from statistics import NormalDist

import numpy as np
import pytest
from onnx import numpy_helper

import plait
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node

pytestmark = pytest.mark.portable(one_in=32)

INF, NAN = np.inf, np.nan


def words(*items):
    return np.array(items, object)


def integers(*shape, below=3):
    return np.random.default_rng(sum(shape)).integers(0, below, shape)


def call(model, *arrays):
    return [np.asarray(y) for y in model({f"x{n}": x for n, x in enumerate(arrays)}).values()]


def assert_equal(actual, expected):
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert ours.shape == theirs.shape
        if theirs.dtype.kind in "OU":
            assert ours.tolist() == theirs.tolist()
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def name_of(value):
    return value.model.graph.name if isinstance(value, Node) else ""


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_the_start_of_a_stable_sort(largest):
    options = {"outputs": 2, "axis": 0, "largest": largest, "constants": [1], "symbolic": True}
    model = load(Node("TopK", np.float32([[0]]), [3], **options).model)
    for length in [3, 33, 1000]:
        x = np.float32(integers(length, 6, below=200))
        x[:, 1], x[:, 2], x[:, 3], x[:, 4] = NAN, -INF, 7, NAN
        x[-2:, 4], x[::31, 5] = INF, NAN
        keys = np.where(np.isnan(x), 1e300, np.float64(x).clip(-1e200, 1e200))
        order = np.argsort(-keys if largest else keys, 0, kind="stable")[:3]
        assert_equal(call(model, x), [np.take_along_axis(x, order, 0), order])
    assert model.compile_count == 1


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float32])
def test_scattered_mean_does_not_overflow(dtype):
    limits = (np.finfo if dtype == np.float32 else np.iinfo)(dtype)
    x = np.array([limits.max, limits.min, limits.min], dtype)
    updates = np.array([limits.max, limits.max - 4, limits.min, 2], dtype)
    node = Node("ScatterElements", x, [0, 0, 1, 1], updates, opset=29, reduction="mean")
    assert_equal(node.plait(), node.reference())


def test_sizes_from_data_take_one_compile():
    model = load(Node("NonZero", integers(1, 1), symbolic=True).model)
    for x in [integers(5, 67), integers(0, 3), integers(1, 1), integers(4, 2, below=1)]:
        assert_equal(call(model, x), [np.array(np.nonzero(x))])
    assert model.compile_count == 1
    model = load(Node("Unique", integers(1, 1), axis=1, outputs=4, symbolic=True).model)
    for x in [integers(3, 67), integers(1, 1), integers(2, 0)]:
        assert_equal(call(model, x), np.unique(x, True, True, True, axis=1))
    assert model.compile_count == 1


def tf_idf(x, **changes):
    pool = {"pool_int64s": [2, 0, 0, 1, 2, 2, 0, 1, 2]}
    if x.dtype == object:
        pool = {"pool_strings": [str(token) for token in pool["pool_int64s"]]}
    attributes = {
        "mode": "TFIDF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 2,
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [4, 2, 0, 1, 3],
        "weights": [1.0, 2.0, 3.0, 4.0, 5.0],
    }
    return Node("TfIdfVectorizer", x, symbolic=True, **(pool | attributes | changes))


def label_encoder(x, opset, **attributes):
    return Node("ai.onnx.ml::LabelEncoder", x, opset=opset, **attributes)


FLAGS = np.array([True, False, True])


@pytest.mark.parametrize(
    "node",
    [
        Node("TopK", integers(2, 700, below=50), [4], outputs=2, largest=0),
        Node("TopK", np.float32(integers(2, 5)), opset=9, k=2, outputs=2),
        Node("Scatter", integers(2, 3), [[1, 0]], [[7, 8]], opset=9),
        Node("ScatterND", words("a", "b"), [[1]], words("c")),
        Node("ScatterElements", FLAGS, [1, 2], FLAGS[:2], reduction="add"),
        Node("ScatterElements", FLAGS, [1, 2], FLAGS[:2], reduction="mul"),
        Node("Compress", words("a", "b", "c", "d"), FLAGS, symbolic=True),
        Node("Unique", words("b", "", "é", "b", "a"), sorted=0, outputs=4),
        Node("Unique", integers(2, 9, 1, below=2), axis=-2, sorted=0, outputs=4),
        Node("OneHot", [[-4, -1, 2, 3]], 3, words("off", "on"), axis=1, symbolic=True),
        Node("EyeLike", integers(3, 5), k=-1, dtype=1, symbolic=True),
        Node("ReverseSequence", integers(4, 3, 2, below=99), [4, 0, 2], symbolic=True),
        Node("Equal", words(["a"], [""]), words("", "a", "b")),
        Node("StringConcat", words(["a"], [""]), words("", "é"), symbolic=True),
        Node("StringSplit", words("a--b---c", "--"), delimiter="--", outputs=2),
        Node("StringSplit", words("  a  b c  ", " ", ""), maxsplit=1, outputs=2),
        Node("RegexFullMatch", words("αβ", "ab", "λ" * 100000), pattern=r"(\p{Greek}|x)*"),
        *(
            Node(
                "RegexFullMatch",
                words("", " ", "\v", "\n", "]", "-", "a\n", "\\s"),
                pattern=pattern,
            )
            for pattern in [r"\s|a$", r"\S", r"[]\s-]", r"[^[:alpha:]\S]", r"\v|\Q\s\E", "a|a.?\n"]
        ),
        tf_idf(integers(3, 17)),
        tf_idf(integers(17).astype(str).astype(object), mode="IDF", min_gram_length=2),
        label_encoder(words("b", "z"), 1, classes_strings=["a", "b"], default_int64=9),
        label_encoder([1, -1, 2], 1, classes_strings=["a", "b"], default_string="none"),
        Node("ai.onnx.ml::ArrayFeatureExtractor", words("a", "b"), [[1], [0]], opset=1),
    ],
    ids=name_of,
)
def test_like_onnxruntime(node):
    assert_equal(node.plait(), node.onnxruntime())


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Node("NonZero", np.float32(2)), np.zeros((0, 1), np.int64)),
        (Node("Unique", np.float32([NAN, 1, NAN])), np.float32([1, NAN])),
        (Node("OneHot", [-1, 1], 2, [0, 1], opset=9), [[0, 0], [0, 1]]),
        (
            Node("ScatterND", [1, 2], np.zeros((2, 0), int), [[1, 2], [3, 4]], reduction="add"),
            [5, 8],
        ),
        (
            label_encoder(np.float32([NAN, 1]), 2, keys_floats=[2.0, NAN], values_int64s=[5, 6]),
            [6, -1],
        ),
        (
            label_encoder(
                words("b", "a", "c"), 4, keys_strings=["b", "a", "b"], values_int64s=[5, 6, 7]
            ),
            [7, 6, -1],
        ),
        (label_encoder([1], 4, keys_int64s=[1, 1], values_strings=["a", "b"]), ["b"]),
        (
            Node(
                "StringNormalizer",
                words("ÜBER", "Straße é", "", "мир"),
                stopwords=["Über"],
                case_change_action="UPPER",
            ),
            ["STRAßE É", "", "МИР"],
        ),
    ],
    ids=name_of,
)
def test_as_specified(node, expected):
    assert_equal(node.plait(), [expected])


def forest(x, **changes):
    """Two trees, with a node of each mode."""
    tensors = {
        "nodes_modes": np.uint8([0, 1, 6, 2, 3, 4, 5, 6]),
        "nodes_splits": np.float32([1, 1, 0, 1, 1, 2, 0, 0]),
        "membership_values": np.float32([2, 1, NAN, 3, NAN]),
        "leaf_weights": np.float32([0.11, 0.23, 0.31, 0.05, 0.42, 0.17, 0.29, 0.37, 0.02, 0.13]),
    }
    attributes = {name: numpy_helper.from_array(values) for name, values in tensors.items()} | {
        "n_targets": 3,
        "tree_roots": [0, 3],
        "nodes_featureids": [0, 1, 2, 1, 0, 2, 2, 0],
        "nodes_truenodeids": [1, 0, 2, 4, 6, 4, 6, 8],
        "nodes_trueleafs": [0, 1, 1, 0, 0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5, 7, 5, 7, 9],
        "nodes_falseleafs": [0, 1, 1, 0, 0, 1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 1, 0, 1, 0, 0, 0],
        "leaf_targetids": [0, 1, 2, 0, 1, 2, 0, 1, 2, 0],
    }
    return Node("ai.onnx.ml::TreeEnsemble", x, opset=5, symbolic=True, **(attributes | changes))


FEATURES = np.float32([0, 1, 2, 3, NAN])[integers(300, 3, below=5)]


@pytest.mark.parametrize(("aggregate", "transform"), [(0, 0), (1, 0), (2, 0), (3, 3)])
def test_tree_ensemble(aggregate, transform):
    node = forest(FEATURES, aggregate_function=aggregate, post_transform=transform)
    np.testing.assert_allclose(node.plait()[0], node.onnxruntime()[0], rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("transform", "function"),
    [
        (1, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (2, lambda x: 1 / (1 + np.exp(-x))),
        (4, np.vectorize(lambda x: NormalDist().inv_cdf(x) if x > 0 else -INF)),
    ],
    ids=["softmax", "logistic", "probit"],
)
def test_transforms_of_tree_scores(transform, function):
    """ONNX Runtime swaps the first two and approximates the third. The reference ignores all."""
    expected = function(forest(FEATURES).onnxruntime()[0])
    actual = forest(FEATURES, post_transform=transform).plait()[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


SAMPLE = np.float32([[0, 1, 2]])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("TopK", SAMPLE, [4]), "cannot take size0.*size0 = 4"),
        (Node("TopK", SAMPLE, [1, 1]), "one element"),
        (Node("ScatterND", SAMPLE, [[1]], SAMPLE), "out of range"),
        (Node("ScatterElements", SAMPLE, [[0, 0]], SAMPLE), "updates"),
        (Node("ScatterND", words("a"), [[0]], words("b"), reduction="add"), "not supported"),
        (Node("Compress", SAMPLE, FLAGS, axis=0), "out of range"),
        (Node("OneHot", [0], -2, [0, 1]), "at least 0"),
        (Node("OneHot", [0], 2, [0]), "values"),
        (Node("ReverseSequence", SAMPLE, [1, 1, 2]), "out of range"),
        (Node("ReverseSequence", SAMPLE, [1, 1, -1]), "out of range"),
        (Node("ReverseSequence", SAMPLE, [1], batch_axis=0), "time_axis"),
        (Node("RegexFullMatch", words("a"), pattern="(a"), "not valid"),
        (Node("RegexFullMatch", words("a" * 60 + "cb"), pattern="(a+)+b"), "limit"),
        (Node("StringNormalizer", words("I"), locale="tr_TR"), "locale"),
        (tf_idf(integers(3), ngram_counts=[0, 3]), "too short"),
        (tf_idf(integers(3), ngram_counts=[0, 99]), "ascending"),
        (label_encoder([1], 2, keys_int64s=[1, 2], values_int64s=[1]), "for each key"),
        (
            label_encoder(
                words("a"), 4, keys_tensor=numpy_helper.from_array(words(["a"])), values_int64s=[1]
            ),
            "must be a vector",
        ),
        (Node("CumSum", SAMPLE, words("a")), "must be a number"),
        (Node("Dropout", SAMPLE, np.float32(0.5), words("a")), "must be a number"),
        (forest(SAMPLE, nodes_truenodeids=[0, 0, 2, 4, 6, 4, 6, 8]), "cycle"),
        (forest(SAMPLE, nodes_truenodeids=[9, 0, 2, 4, 6, 4, 6, 8]), "leads nowhere"),
        (forest(SAMPLE[:, :1]), "out of range"),
    ],
    ids=name_of,
)
def test_malformed_nodes(node, message):
    with pytest.raises(plait.Error, match=message):
        node.plait()
