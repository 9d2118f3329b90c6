"""Model files that are broken, hostile or merely unusual."""

import os
import random
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from tests.support import EVERYTHING
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import FLOAT, build, declare, load, run

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
ONES = np.ones(3, np.float32)
FEED = padded_batch(2, 5, vocabulary=100)


def model_of(nodes, initializers=(), inputs=None, functions=()):
    inputs = inputs or [declare("x", "f4", [3])]
    graph = helper.make_graph(nodes, "graph", inputs, [declare("y", "f4", None)], initializers)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions)


def with_weight(weight):
    weight.name = "w"
    return model_of([helper.make_node("Add", ["x", "w"], ["y"])], [weight])


def test_unsupported_operators_come_in_one_error():
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["a"], "first"),
        helper.make_node("Frobnicate", ["a"], ["b"], "second"),
        helper.make_node("Twiddle", ["b"], ["y"], "third", domain="local"),
    ]
    with pytest.raises(plait.UnsupportedError) as caught:
        load(model_of(nodes))
    assert '"Frobnicate" (opset 20) at "first", "second"' in str(caught.value)
    assert '"local.Twiddle" (opset 1) at "third"' in str(caught.value)


@pytest.mark.parametrize("opset", [0, 99])
def test_an_opset_with_other_meanings_is_refused(opset):
    model = build(lambda op, x: op("Relu", x), ("x", "f4", [3]))
    model.opset_import[0].version = opset
    with pytest.raises(plait.UnsupportedError, match=f"opset {opset}, outside"):
        load(model)


def test_an_unknown_attribute_is_refused():
    with pytest.raises(plait.UnsupportedError, match=r'"slope" is not supported.*"Relu_0"'):
        load(build(lambda op, x: op("Relu", x, slope=0.5), ("x", "f4", [3])))


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        (lambda op, x: op("Add", x, x, x), "no input 2"),
        (lambda op, x: op("Add", x), "input 1 is missing"),
        (lambda op, x: op("Split", x, [1, 2]), "one size for each output"),
        (lambda op, x: op("Split", x, [-1]), "cannot have the size -1"),
        (lambda op, x: op("SplitToSequence", x, [1, -1]), "cannot have the size -1"),
        (lambda op, x: op("ReduceSum", x, [0], axes=[0]), "given as an input too"),
        (lambda op, x: op("Not", x), "must be bool"),
        (lambda op, x: op("Concat", x, axis="last"), "wrong type"),
    ],
)
def test_a_malformed_node_is_refused(definition, cause):
    with pytest.raises(plait.Error, match=cause):
        load(build(definition, ("x", "i8", [3])))


def test_a_shape_error_names_the_operands_and_the_node():
    model = build(
        lambda op, x: op("MatMul", x, np.ones((512, 384), "f4")), ("x", "f4", ["batch", 384])
    )
    message = r'matmul: inner sizes differ: f32\[batch, 384\] x f32\[512, 384\].*"MatMul_0"'
    with pytest.raises(plait.ArgumentError, match=message):
        load(model)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (b"", "is empty"),
        (b"<html>404</html>", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, contents, cause):
    (tmp_path / "model.onnx").write_bytes(contents)
    for source in (tmp_path / "model.onnx", contents):
        with pytest.raises(plait.FormatError, match=cause):
            plait.load(source)


def test_a_path_that_is_no_file_says_what_it_is(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [
        ("", "is a folder"),
        ("absent", "No such file"),
        ("a\0b", "NUL"),
        ("pipe", "not a regular file"),
    ]:
        with pytest.raises(plait.FormatError, match=cause):
            plait.load(tmp_path / name)


def test_every_truncation_is_reported():
    contents = with_weight(numpy_helper.from_array(ONES)).SerializeToString()
    last_opset = len(helper.make_opsetid("local", 1).SerializeToString()) + 2
    for length in range(1, len(contents) - last_opset):
        with pytest.raises(plait.FormatError, match="truncated"):
            plait.load(contents[:length])


def test_damaged_bytes_never_end_the_process(small_encoder):
    model = onnx.load(small_encoder)
    weights = model.graph.initializer
    large = onnx.ModelProto(
        graph=onnx.GraphProto(initializer=[w for w in weights if len(w.raw_data) > 64])
    )
    graph = model.SerializeToString()
    spans = [(at := graph.index(w.raw_data), at + len(w.raw_data)) for w in large.graph.initializer]
    structure = sorted(set(range(len(graph))).difference(*(range(*span) for span in spans)))
    dice = random.Random(0)
    refused = 0
    for _ in range(3000 if EVERYTHING else 300):
        damaged = bytearray(graph)
        damaged[dice.choice(structure)] = dice.choice([0, 1, 2, 3, 255, dice.randrange(256)])
        try:
            plait.load(damaged)(FEED)
        except plait.Error as error:
            assert "internal error" not in str(error)  # noqa: PT017 - success is fine too
            refused += 1
    assert refused > 100


@pytest.fixture
def external(small_encoder, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        onnx.load(small_encoder),
        path,
        save_as_external_data=True,
        location="weights",
        size_threshold=0,
    )
    return path


def states(model):
    return np.asarray(model(FEED)["last_hidden_state"])


def test_external_data_is_found_through_symbolic_links(small_encoder, external):
    snapshot = external.parent / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(f"../{name}")
    np.testing.assert_array_equal(
        states(plait.load(snapshot / "model.onnx")), states(plait.load(small_encoder))
    )


def test_a_loaded_model_does_not_need_its_files(small_encoder, external):
    plain = shutil.copy(small_encoder, external.parent / "plain.onnx")
    models = [plait.load(plain), plait.load(external)]
    for path in external.parent.iterdir():
        path.write_bytes(b"gone")
    for model in models:
        np.testing.assert_array_equal(states(model), states(plait.load(small_encoder)))


def test_absent_external_data_says_why(external):
    weights = external.parent / "weights"
    with pytest.raises(plait.FormatError, match="must be loaded by its path"):
        plait.load(external.read_bytes())
    os.truncate(weights, 1000)
    with pytest.raises(plait.FormatError, match="past the end"):
        plait.load(external)
    weights.write_bytes(LFS_POINTER)
    with pytest.raises(plait.FormatError, match="Git LFS pointer"):
        plait.load(external)
    weights.unlink()
    with pytest.raises(plait.FormatError, match=r'weights" is missing'):
        plait.load(external)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "{folder}/data"}, "absolute"),
        ({"location": "../{name}/data"}, r'has "\.\."'),
        ({"location": "data", "offset": "4"}, "past the end"),
        ({"location": "data", "offset": str(2**63 - 1)}, "past the end"),
        ({"location": "data", "offset": "-4"}, 'offset "-4"'),
        ({"location": "data", "length": "8"}, "shorter than its shape"),
    ],
)
def test_external_data_may_not_stray(tmp_path, entries, cause):
    (tmp_path / "data").write_bytes(ONES.tobytes())
    weight = TensorProto(dims=[3], data_type=FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        weight.external_data.add(key=key, value=value.format(folder=tmp_path, name=tmp_path.name))
    (tmp_path / "model.onnx").write_bytes(with_weight(weight).SerializeToString())
    with pytest.raises(plait.FormatError, match=cause):
        plait.load(tmp_path / "model.onnx")


def test_unusual_but_valid_graphs_work():
    nodes = [
        helper.make_node("Clip", ["sum", "", "top"], ["y"]),
        helper.make_node("Add", ["x", "w"], ["sum"]),
    ]
    weights = [
        helper.make_tensor("w", FLOAT, [3], [1, 2, 3]),
        helper.make_tensor("top", FLOAT, [], [3]),
    ]
    model = load(
        model_of(nodes, weights, [declare("x", "f4", [-1, None, "?", 3]), declare("w", "f4", [3])])
    )
    assert [(info.name, info.shape) for info in model.inputs] == [("x", (None, None, None, 3))]
    np.testing.assert_array_equal(run(model, x=np.ones((2, 4, 5, 3), "f4"))[1, 3, 4], [2, 3, 3])


@pytest.mark.parametrize(
    ("wiring", "cause"),
    [
        ([("a", "y"), ("b", "a"), ("a", "b")], 'cycle through node "[ab]"'),
        ([("y", "y")], "cycle"),
        ([("absent", "y")], 'nothing produces the value "absent"'),
        ([("x", "z")], 'nothing produces the output "y"'),
        ([("x", "y"), ("x", "y")], '"y" is defined twice'),
    ],
)
def test_bad_wiring_is_refused(wiring, cause):
    with pytest.raises(plait.FormatError, match=cause):
        load(model_of([helper.make_node("Relu", [source], [result]) for source, result in wiring]))


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (TensorProto(dims=[2**40], data_type=FLOAT, raw_data=b"1234"), "shorter than its shape"),
        (TensorProto(dims=[3], data_type=FLOAT, float_data=[1]), "shorter than its shape"),
        (TensorProto(dims=[2**40], data_type=TensorProto.INT8), "shorter than its shape"),
        (TensorProto(dims=[2**40, 2**40], data_type=FLOAT), "overflows"),
        (TensorProto(dims=[-3], data_type=FLOAT), "negative size"),
    ],
)
def test_impossible_weights_are_refused(weight, cause):
    with pytest.raises(plait.FormatError, match=cause):
        load(with_weight(weight))


def test_an_impossible_size_leaves_the_model_usable():
    model = load(
        build(lambda op, x, shape: op("Expand", x, shape), ("x", "f4", [1]), ("shape", "i8", [2]))
    )
    for shape, cause in [
        ([2**40, 2**40], "overflows"),
        ([2**25, 2**25], "out of memory"),
        ([-2, 1], "negative"),
    ]:
        with pytest.raises(plait.Error, match=cause):
            model(x=ONES[:1], shape=shape)
    assert run(model, x=ONES[:1], shape=[2, 3]).shape == (2, 3)


def test_a_failed_allocation_leaves_the_model_usable(small_encoder):
    program = """
import resource, sys, plait
from tests.support import encoders
model = plait.load(sys.argv[1])
small, large = (encoders.padded_batch(rows, 500, 100) for rows in (1, 2000))
model(small)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27, resource.RLIM_INFINITY))
try:
    model(large)
except plait.Error as error:
    print(error, model(small)["last_hidden_state"].shape)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, small_encoder], text=True)
    assert printed.startswith("out of memory")
    assert printed.endswith("(1, 500, 48)\n")
