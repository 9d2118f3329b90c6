"""Custom operators, random numbers, replaceable and sparse weights, checking, and huge models."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import plait
from tests.support import onnx_text
from tests.support.checks import command, kernels, relative_error
from tests.support.onnx_graphs import load
from tests.support.onnx_text import compare, floats, integer, parse

pytestmark = pytest.mark.portable(one_in=32)


@pytest.mark.generated_kernels
def test_a_custom_operator_fuses_like_the_rest():
    @plait.onnx.register_operator("example", "Snake")
    def snake(x, unused, shift, alpha, weights, label="none"):
        assert (unused, weights, label) == (None, [1, 2], "soft")
        return x + plait.sin(alpha * x) ** 2 + shift, x.shape[1]

    graph = """g (float[n, 8] x, float[8, 8] w, float shift) => (y, width) {
      p = MatMul(x, w)
      s, width = example.Snake<alpha = 0.5, weights = [1, 2], label = "soft">(p, "", shift)
      y = Relu(s)
    }"""
    model = load(parse(graph, domains=', "example": 3'))
    for rows in (5, 2):
        feed = {"x": floats(rows, 8), "w": floats(8, 8), "shift": np.float32(1)}
        product = feed["x"] @ feed["w"]
        expected = np.maximum(product + np.sin(product / 2) ** 2 + 1, 0)
        assert relative_error(model(feed)["y"], expected) < 1e-5
    assert model.compile_count == 1
    assert kernels(model, feed).count("contraction") == 1
    assert "sin" in next(
        line for line in model.explain(feed).splitlines() if "contraction_" in line
    )


def test_a_custom_operator_may_read_sizes_and_raise():
    @plait.onnx.register_operator("example", "Halve")
    def halve(x):
        if int(x.shape[0]) % 2:
            raise ValueError("the length is odd")
        return x[: int(x.shape[0]) // 2]

    model = load(parse("g (float[n] x) => (y) { y = example.Halve(x) }", domains=', "example": 1'))
    np.testing.assert_array_equal(model(x=floats(6))["y"], floats(6)[:3])
    with pytest.raises(ValueError, match="the length is odd"):
        model(x=floats(3))


RANDOM = """g (float[n] x, int64 rounds) => (a, b, seeded, each) <bool yes = {1}> {
  a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
  b = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
  seeded = RandomUniformLike<seed = 7.0, low = -1.0>(x)
  each = Loop(rounds, yes) <body = round (int64 i, bool c) => (bool d, r) {
    d = Identity(c)  r = RandomUniform<shape = [2]>() }>
}"""


def test_random_numbers_are_new_for_each_node_round_and_call():
    feed = {"x": floats(20000), "rounds": integer(50)}
    model, again = load(parse(RANDOM)), load(parse(RANDOM))
    first, second, other = (
        {k: np.asarray(v) for k, v in m(feed).items()} for m in (model, model, again)
    )
    assert (first["a"].mean(), first["a"].std()) == pytest.approx((3, 2), abs=0.1)
    for one, two in ((first["a"], first["b"]), (first["a"], second["a"]), (first["a"], other["a"])):
        assert abs(np.corrcoef(one, two)[0, 1]) < 0.05
    assert -1 <= first["seeded"].min() < -0.99 < 0.99 < first["seeded"].max() < 1
    np.testing.assert_array_equal(first["seeded"], other["seeded"])
    assert not np.array_equal(first["seeded"], second["seeded"])
    assert len(np.unique(first["each"])) > 95
    assert model.compile_count == 1


def test_draws_follow_their_distributions():
    model = load(
        parse("""g (float[n] x, float ratio, bool training, float[1, 3] logits) => (y, m, b, c) {
          y, m = Dropout(x, ratio, training)
          b = Bernoulli<dtype = 9>(x)
          c = Multinomial<sample_size = 20000>(logits)
        }""")
    )
    feed = {"x": np.full(20000, 0.3, np.float32), "ratio": np.float32(0.75), "training": True}
    results = model(feed, logits=np.log(np.float32([[0.2, 0.7, 0.1]])))
    y, mask, truths, classes = map(np.asarray, results.values())
    np.testing.assert_allclose(y, mask * 1.2, rtol=1e-6)
    assert (mask.mean(), truths.mean()) == pytest.approx((0.25, 0.3), abs=0.02)
    assert np.bincount(classes[0]) / 20000 == pytest.approx([0.2, 0.7, 0.1], abs=0.02)


def test_a_random_model_draws_anew_inside_jit():
    model = load(parse("g (float[n] x) => (y) { y = RandomNormalLike(x) }"))
    draw = plait.jit(lambda x: model(x=x)["y"])
    assert not np.array_equal(draw(floats(8)), draw(floats(8)))


def test_a_weight_can_be_replaced_for_one_call():
    proto = parse("g (float[n, 40] x, float[40, 40] w) => (float[n, 40] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(floats(40, 40), "w"))
    model = load(proto)
    assert [info.name for info in (*model.inputs, *model.overridable)] == ["x", "w"]
    x, other = floats(3, 40), floats(1600).reshape(40, 40)
    assert relative_error(model(x=x, w=other)["y"], x @ other) < 1e-5
    assert relative_error(model(x=x)["y"], x @ floats(40, 40)) < 1e-5


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    proto = parse("g (float[2, 3] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([4, 5]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(integer(indices)), [2, 3])
    proto.graph.sparse_initializer.append(sparse)
    result = load(proto)(x=np.ones((2, 3), np.float32))["y"]
    np.testing.assert_array_equal(result, [[1, 5, 1], [1, 1, 6]])


def test_weights_serve_inside_and_outside_a_loop():
    weights = ", ".join(map(str, floats(400) / 5))
    compare(
        f"""g (int64 n, float[b, 20] x) => (y, z)
          <bool yes = {{1}}, float[20, 20] w = {{{weights}}}> {{
          y = Loop(n, yes, x) <body = round (int64 i, bool c, a) => (bool d, p) {{
            d = Identity(c)  p = MatMul(a, w) }}>
          z = Add(x, w)
        }}""",
        {"n": integer(3), "x": floats(20, 20)},
        {"n": integer(2), "x": floats(1, 20)},
    )


CHECKED = """g (float[n] x) => (y) {
  [first] a = Relu(x)
  [culprit] b = Log(x)
  [last] y = Add(a, b)
}"""


def test_check_names_the_first_nan(tmp_path):
    onnx.save(parse(CHECKED), tmp_path / "model.onnx")
    for x, code, message in (
        ([1, 2], 0, "every node matches"),
        ([1, -2], 1, 'a NaN first appears at "Log" node "culprit"'),
    ):
        np.save(tmp_path / "x.npy", np.float32(x))
        result = command("run", "--check", tmp_path / "model.onnx", tmp_path / "x.npy")
        assert (result.returncode, message in result.stdout) == (code, True), result.stderr


@pytest.mark.generated_kernels
def test_check_names_the_node_that_leaves_the_reference():
    # The compiled sum adds lanes apart, so the ones in it survive.
    graph = """g (double[n] x) => (y) {
      [first] a = Neg(x)  [culprit] b = ReduceSum(a)  [last] y = Abs(b) }"""
    x = np.ones(64)
    x[0], x[32] = 1e30, -1e30
    assert 'leaves the reference at "ReduceSum" node "culprit"' in load(parse(graph)).check(x=x)


@pytest.mark.generated_kernels
def test_check_names_the_node_whose_fusion_changes_the_result():
    # Fused attention does not round its weights to float16, which would make this small one 0.
    graph = """g (float16[1, n, 8] q, float16[1, 8, n] k, float16[1, n, 8] v) => (y) {
      s = MatMul(q, k)  [culprit] w = Softmax<axis = -1>(s)  y = MatMul(w, v) }"""
    q, k, v = (np.zeros(shape, np.float16) for shape in [(1, 2, 8), (1, 8, 2), (1, 2, 8)])
    q[..., 0], k[0, 0, 1], v[0, 1] = 1, -18, 60000
    assert 'once "Softmax" node "culprit" is fused' in load(parse(graph)).check(q=q, k=k, v=v)


HUGE = """
import re, sys, numpy, plait
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
y = plait.load(sys.argv[1])(x=numpy.ones((1, 4096), numpy.float32))["y"]
print(float(y[0, 0]), peak() - before)
"""


@pytest.mark.slow
def test_a_model_over_two_gigabytes_holds_its_weights_once(tmp_path):
    layers, weight = 36, np.full((4096, 4096), 1 / 4096, np.float32)
    steps = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(layers))
    proto = parse(f"g (float[n, 4096] x) => (y) {{ x0 = Neg(x) {steps} y = Neg(x{layers}) }}")
    with (tmp_path / "weights").open("wb") as file:
        for n in range(layers):
            tensor = proto.graph.initializer.add(name=f"w{n}", data_type=1, dims=weight.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell())):
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    words = [sys.executable, "-c", HUGE, tmp_path / "model.onnx"]
    result, peak = map(float, subprocess.check_output(words).split())
    (tmp_path / "weights").unlink()
    assert result == pytest.approx(1, rel=1e-4)
    assert 2**31 < layers * weight.nbytes < peak < 1.1 * layers * weight.nbytes


def test_an_exported_expand_over_the_positions_of_an_image_compiles_once():
    graph = """g (float[1, 1, h, w] x) => (y) <int64[2] pair = {-1, -1}, int64[2] ones = {1, 1}> {
        pooled = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)
        flat = Flatten <axis = 0> (pooled)
        sizes = Shape (flat)
        is_kept = Equal (sizes, pair)
        wanted = Where (is_kept, ones, sizes)
        y = Expand (flat, wanted)
    }"""
    model = onnx_text.compare(graph, *({"x": onnx_text.floats(1, 1, n, 9)} for n in (1, 4, 7)))
    assert model.compile_count == 1
