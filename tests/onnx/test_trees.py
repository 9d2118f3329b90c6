"""Random tree ensembles, with every kind of split, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

import plait
from tests.support.checks import kernels
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node, assert_same

pytestmark = pytest.mark.portable(one_in=16)

MODES = [f"BRANCH_{x}" for x in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Features and thresholds come from one short list, so that many are equal.
THRESHOLDS = [-np.inf, -1.5, -0.0, 0.0, 1e-42, 0.1, 1, 3e38, np.inf]


def grow(random, trees, depth, targets, votes, prefix="target"):
    """Gives the attributes of trees whose leaves each vote for so many targets."""
    nodes, leaves = [], []

    def add(tree, first, levels):
        number = len(nodes) - first
        node = [tree, number, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(node)
        if levels == 0 or random.random() < (0.2 if depth < 9 else 0.4):
            chosen = random.choice(targets, votes, replace=False).tolist()
            leaves.extend([tree, number, x, random.normal()] for x in chosen)
            return number
        node[2:5] = str(random.choice(MODES)), int(random.integers(5)), random.choice(THRESHOLDS)
        node[5:] = (
            int(random.integers(2)),
            add(tree, first, levels - 1),
            add(tree, first, levels - 1),
        )
        return number

    for tree in range(trees):
        add(tree, len(nodes), depth)
    fields = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    names = [f"nodes_{x}" for x in fields.split()]
    names += [f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids", "weights")]
    return dict(
        zip(names, map(list, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]), strict=True)
    )


def rows(random, count, dtype=np.float32):
    return np.float32(random.choice([*THRESHOLDS, np.nan, 0.5, -7], (count, 5))).astype(dtype)


def regressor(x, **attributes):
    return Node("ai.onnx.ml::TreeEnsembleRegressor", x, opset=3, symbolic=True, **attributes)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    ("trees", "depth", "targets", "votes"),
    [(1, 0, 1, 1), (9, 4, 1, 1), (8, 14, 3, 3), (20, 3, 21, 1), (5, 3, 21, 2)],
)
def test_regressors(aggregate, trees, depth, targets, votes):
    random = np.random.default_rng(trees)
    attributes = grow(random, trees, depth, targets, votes)
    attributes |= {"n_targets": targets, "aggregate_function": aggregate}
    # ONNX Runtime leaves the base value out of a target that gets no vote.
    attributes["base_values"] = [0.25 * (votes == targets)] * targets
    nodes = [regressor(rows(random, count), **attributes) for count in (13, 1, 8, 1100)]
    model = load(nodes[0].model)
    for node in nodes:
        assert_same([np.asarray(model(node.feed)["y0"])], node.onnxruntime())
    assert model(x0=rows(random, 0))["y0"].shape == (0, targets)
    assert model.compile_count == 1
    assert_same(nodes[0].plait("reference"), nodes[0].onnxruntime())


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_classifiers(transform):
    random = np.random.default_rng(0)
    attributes = grow(random, 12, 4, 4, 4, "class") | {"classlabels_int64s": [7, 5, 3, 1]}
    node = Node(
        "ai.onnx.ml::TreeEnsembleClassifier",
        rows(random, 50),
        opset=3,
        outputs=2,
        post_transform=transform,
        **attributes,
    )
    assert_same(node.plait(), node.onnxruntime())


def test_float64_features_are_compared_as_float64():
    random = np.random.default_rng(1)
    attributes = grow(random, 10, 5, 1, 1)
    attributes["nodes_values_as_tensor"] = numpy_helper.from_array(
        np.float64(attributes.pop("nodes_values"))
    )
    x = rows(random, 100, np.float64)
    node = regressor(np.concatenate([x, x * (1 + 1e-12)]), n_targets=1, **attributes)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.cpu_only("it is about the CPU's kernel")
def test_one_kernel_walks_all_trees_and_a_row_has_the_same_bits_in_any_batch():
    random = np.random.default_rng(2)
    node = regressor(rows(random, 300), n_targets=2, **grow(random, 50, 6, 2, 2))
    model, x = load(node.model, threads=3), node.feed["x0"]
    assert kernels(model, node.feed).count("tree") == 1
    alone = np.concatenate([model(x0=x[[n]])["y0"] for n in range(len(x))])
    np.testing.assert_array_equal(model(x0=x)["y0"], alone)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "form a cycle"),
        ("nodes_truenodeids", 999, "tree 0 has no node 999"),
        ("nodes_nodeids", 1, "has the node 1 twice"),
        ("nodes_featureids", 5, "5"),
        ("nodes_featureids", -1, "cannot test feature -1"),
        ("nodes_modes", "BRANCH", 'cannot have the mode "BRANCH"'),
        ("target_ids", 1, "numbers below 1"),
    ],
)
def test_damaged_trees_are_refused(name, value, message):
    random = np.random.default_rng(0)
    attributes = grow(random, 2, 3, 1, 1)
    attributes[name][0] = value
    with pytest.raises(plait.Error, match=message):
        regressor(rows(random, 2), n_targets=1, **attributes).plait()
