"""What people who come from JAX or NumPy reach for."""

import copy
import pickle

import numpy as np
import onnx.parser
import pytest

import plait as pl
from plait import nn, optim


@pytest.fixture
def float64():
    pl.set_default_dtype(pl.float64)
    yield
    pl.set_default_dtype(pl.float32)


@pytest.mark.parametrize("jacobian", [pl.jacfwd, pl.jacrev])
def test_jacobians_have_the_forms_of_the_result_and_the_argument(jacobian):
    def function(tree, scale):
        return {"image": scale * tree["w"] @ tree["x"], "sum": pl.sum(tree["x"])}

    w, x = np.arange(6.0).reshape(2, 3), np.array([1.0, 2, 3])
    for wrap in (pl.jit, lambda f: f):
        found = wrap(jacobian(function))({"w": w, "x": x}, 2.0)
        np.testing.assert_array_equal(found["image"]["x"], 2 * w)
        np.testing.assert_array_equal(found["image"]["w"], 2 * np.eye(2)[:, :, None] * x)
        np.testing.assert_array_equal(found["sum"]["w"], np.zeros((2, 3)))


def test_hessian():
    a = np.array([[1.0, 2], [5, 3]])
    np.testing.assert_array_equal(pl.hessian(lambda x: x @ (a @ x))(np.ones(2)), a + a.T)


def test_a_forward_rule_serves_both_modes_and_any_order():
    soft = pl.custom_jvp(
        lambda x: pl.log(1 + pl.exp(x)), lambda args, _, tangents: tangents[0] * pl.sigmoid(args[0])
    )
    x = pl.asarray([0.0, 200.0])
    assert pl.vmap(pl.grad(soft))(x).tolist() == [0.5, 1]
    assert pl.jvp(soft, (x,), (pl.ones(2),))[1].tolist() == [0.5, 1]
    assert float(pl.jit(pl.grad(pl.grad(soft)))(x[0])) == 0.25


def test_eval_shape_changes_nothing():
    count = pl.zeros(())

    def function(x):
        count[...] = count + 1
        return {"y": pl.argmax(x @ x.T, axis=0)}

    assert pl.eval_shape(function, pl.ones((10**6, 3))) == {"y": ((10**6,), pl.int64)}
    assert float(count) == 0


def test_tree_map():
    summed = pl.tree_map(lambda x, y: x + y, {"a": [1, None], "b": 2}, {"b": 20, "a": [10, None]})
    assert summed == {"a": [11, None], "b": 22}
    with pytest.raises(pl.ArgumentError, match="expected a list of 2"):
        pl.tree_map(max, [1, 2], [1])


def test_the_default_type_reaches_compiled_functions_but_no_model():
    half = pl.jit(lambda n: n / 2)
    source = """<ir_version: 10, opset_import: ["": 20]>
        g (float[2] x) => (float[2] y) { y = Sign(x) }"""
    model = pl.load(onnx.parser.parse_model(source).SerializeToString())
    for dtype in (pl.float32, pl.float64, pl.float32):
        pl.set_default_dtype(dtype)
        made = [half(pl.arange(3)), pl.zeros(1), pl.random.normal(), nn.Linear(1, 1).weight]
        assert {x.dtype for x in [*made, pl.asarray([0.5]), pl.mean(pl.arange(2))]} == {dtype}
        assert (pl.ones(1, dtype=pl.float32) * 1j).dtype == pl.complex64
        assert model(x=np.float32([1, 2]))["y"].dtype == pl.float32
    with pytest.raises(pl.ArgumentError, match="float32 or float64"):
        pl.set_default_dtype(pl.float16)


@pytest.mark.usefixtures("float64")
def test_nothing_passes_through_float32():
    assert float(pl.jit(pl.exp)(0.1)) == pytest.approx(np.exp(0.1), rel=1e-15)
    assert float(pl.fori_loop(0, 4, lambda i, t: t + i * 0.1, 0.0)) == 0.1 + 2 * 0.1 + 3 * 0.1
    assert float(pl.grad(pl.square)(0.1)) == 0.2


@pytest.mark.parametrize(
    "name",
    "sum prod mean std var max min any all argmax argmin cumsum cumprod squeeze argsort".split(),  # noqa: SIM905
)
def test_numpy_functions_and_methods(name):
    x = np.array([[[1.0, 4, 2], [5, 3, 6]]])
    for options in ({}, {"axis": 0}):
        expected = getattr(x, name)(**options)
        np.testing.assert_allclose(getattr(pl.asarray(x), name)(**options), expected)
        np.testing.assert_allclose(getattr(np, name)(pl.asarray(x), **options), expected)


def test_other_methods():
    x = np.array([[1.256, -4.5], [2.5, 130.0]])
    for call in (
        *[lambda x: x.flatten(), lambda x: x.ravel(), lambda x: x.swapaxes(0, 1)],
        *[lambda x: x.round(), lambda x: x.round(2), lambda x: x.round(-1), lambda x: x.clip(0, 2)],
        *[lambda x: x.dot(x), lambda x: x.diagonal(1), lambda x: x.copy(), lambda x: x.std(ddof=1)],
        *[lambda x: (x * 1j).conj().imag, lambda x: x.real],
    ):
        np.testing.assert_allclose(call(pl.asarray(x)), call(x))
    with pytest.raises(TypeError, match="no `out`"):
        np.sum(pl.asarray(x), out=np.zeros(()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.sum([1, 2]), "sum: x must be a tensor.*not a list: convert it with asarray"),
        (lambda: pl.sum(pl.ones(2), 0), "sum: too many positional arguments: give axis"),
        (lambda: pl.ones(2).mean(dim=0), "Tensor.mean: got an unexpected keyword argument 'dim'"),
        (lambda: pl.zeros(2.5), "zeros: shape must be a shape, not 2.5"),
        (lambda: pl.linalg.inv(), "inv: missing a required argument: 'x'"),
        (lambda: nn.Linear(2, "3"), "Linear: out_features must be an integer, not '3'"),
    ],
)
def test_a_wrong_argument_gets_one_sentence(call, message):
    with pytest.raises(TypeError, match=f"^{message}") as caught:
        call()
    assert "\n" not in str(caught.value)


def test_errors_have_the_standard_types_too():
    with pytest.raises(IndexError):
        pl.expand_dims(pl.ones(2), axis=5)
    with pytest.raises(ValueError, match="broadcast"):
        pl.broadcast_shapes((3,), (4,))


class Model(nn.Module):
    def __init__(self):
        self.tokens = nn.Embedding(5, 4)
        self.blocks = [nn.Sequential(nn.Linear(4, 4), pl.relu, nn.Dropout(0.3), nn.LayerNorm(4))]
        self.attention = nn.MultiheadAttention(4, 2)
        self.memory = nn.GRU(4, 4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.tokens.weight
        self.register_buffer("scale", pl.full((), 2.0))

    def forward(self, ids):
        x = self.attention(self.blocks[0](self.tokens(ids)))
        return self.head(self.memory(x)[0]) * self.scale


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_module_has_the_same_values_and_ties_in_tensors_of_its_own(duplicate):
    model, ids = Model().eval(), pl.asarray([[0, 3, 1]])
    place = int(pl.random.state())
    twin = duplicate(model)
    assert int(pl.random.state()) == place
    assert (twin.training, list(twin.parameters())) == (False, list(model.parameters()))
    expected = np.asarray(model(ids))
    np.testing.assert_array_equal(twin(ids), expected)
    for tensor in twin.state().values():
        tensor *= 0
    assert not pl.any(twin.head.weight)
    np.testing.assert_array_equal(model(ids), expected)


def test_a_module_prints_its_parts():
    lines = repr(Model()).splitlines()
    assert lines[:2] == [
        "Model(",
        "  tokens: Embedding(num_embeddings=5, embedding_dim=4, padding_idx=None)",
    ]
    assert {"      1: relu", "      2: Dropout(p=0.3)", "  scale: float32[]"} <= set(lines)


def test_adam_adds_its_weight_decay_to_the_gradient():
    first, second, gradient = pl.asarray([1.0, -2]), pl.asarray([1.0, -2]), pl.asarray([0.1, 0.3])
    adam = optim.Adam({"x": first}, 0.1, weight_decay=0.5)
    plain = optim.AdamW({"x": second}, 0.1, weight_decay=0)
    for _ in range(3):
        adam.step({"x": gradient})
        plain.step({"x": gradient + 0.5 * second})
    np.testing.assert_allclose(first, second, rtol=1e-6)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("size", [2, 200])
def test_lbfgs_finds_the_bottom_of_rosenbrocks_valley(size):
    x = pl.full(size, -1.2)

    def loss():
        return pl.sum(100 * (x[1::2] - x[::2] ** 2) ** 2 + (1 - x[::2]) ** 2)

    short = optim.LBFGS({"x": x}, max_iterations=3).minimize(loss)
    assert (int(short.iterations), bool(short.converged)) == (3, False)
    assert float(short.loss) == pytest.approx(float(loss()))
    assert optim.LBFGS({"x": x}, tolerance=1e-9).minimize(loss).converged
    np.testing.assert_allclose(x, 1, rtol=1e-8)


def test_lbfgs_stops_at_a_loss_that_is_nan():
    x = pl.asarray([-1.0])
    assert not optim.LBFGS({"x": x}).minimize(lambda: pl.sum(pl.sqrt(x))).converged


def test_rounding_to_decimals_neither_overflows_nor_loses_digits():
    assert pl.asarray([123456789, 25, -15]).round(-1).tolist() == [123456790, 20, -20]
    assert pl.asarray([100.0], dtype="float16").round(3).tolist() == [100]
    assert pl.asarray([2.0**127]).round(2).tolist() == [2.0**127]
