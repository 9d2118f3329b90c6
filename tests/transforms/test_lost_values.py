"""Writes, copies, derivatives and random numbers are right, or the call raises."""

import math
import operator

import numpy as np
import pytest
from scipy import special

import plait as pl
from plait import nn

SLICES = {
    "a row": lambda m: m[0],
    "a slice of a slice": lambda m: m[1:][:, ::2],
    "a row at a tensor": lambda m: m[pl.asarray(1)],
    "an iteration": lambda m: next(iter(m)),
}
VIEWS = {
    "T": lambda m: m.T,
    "mT": lambda m: m.mT,
    "reshape": lambda m: m.reshape(-1),
    "the function reshape": lambda m: pl.reshape(m, (-1,)),
    "unstack": lambda m: pl.unstack(m)[1],
    "split": lambda m: pl.split(m, 2)[0],
    "flip": pl.flip,
    "diagonal": pl.diagonal,
}
WRITES = {
    "an item": lambda x: operator.setitem(x, 0, 5),
    "an operator": lambda x: operator.iadd(x, 1),
    "a compiled function": pl.jit(lambda x: operator.iadd(x, 1)),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", SLICES)
def test_a_write_to_a_slice_reaches_its_base_as_in_numpy(view, write):
    base, expected = pl.zeros((4, 4)), np.zeros((4, 4))
    part, model = SLICES[view](base), SLICES[view](expected)
    getattr(WRITES[write], "__wrapped__", WRITES[write])(model)
    WRITES[write](part)
    assert (base.tolist(), part.tolist()) == (expected.tolist(), model.tolist())


def test_a_write_to_a_slice_starts_from_what_its_base_holds_now():
    base = pl.zeros((2, 3))
    row = base[1:][0]
    base[1, 2] = 7
    row[0] = 1
    assert base.tolist() == [[0, 0, 0], [1, 0, 7]]
    with pytest.raises(pl.ArgumentError, match="is a view of another"):
        base.T[0][0] = 1


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", VIEWS)
def test_a_write_to_a_view_is_refused_while_its_base_exists(view, write):
    base = pl.zeros((4, 4))
    part = VIEWS[view](base)
    with pytest.raises(pl.ArgumentError, match="is a view of another"):
        WRITES[write](part)
    own = pl.asarray(part, copy=True)
    WRITES[write](own)
    assert not pl.any(base)
    del base
    WRITES[write](part)
    assert part.tolist() == own.tolist() != pl.zeros_like(own).tolist()


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
def test_writes_that_reach_their_tensor_go_on_working(wrap):
    def update(m):
        m[0] += 1
        m[1:, 1] -= 2
        chosen, element = m[pl.asarray([0, 1])], m[0, 0]
        chosen *= 3
        element += 4
        return chosen, element

    def chained(m):
        m[0][1] += 1

    m = pl.zeros((2, 2))
    chosen, element = wrap(update)(m)
    assert (m.tolist(), chosen.tolist(), float(element)) == (
        [[1, 1], [0, -2]],
        [[3, 3], [0, -6]],
        5,
    )
    wrap(chained)(m)
    assert m.tolist() == [[1, 2], [0, -2]]


def assigned(shared, wrap):
    state = pl.zeros(4)
    wrap(lambda x: operator.setitem(state, ..., x))(shared)
    return state


def assigned_as_an_argument(shared):
    state = pl.zeros(4)
    pl.jit(lambda state, x: operator.setitem(state, ..., x))(state, shared)
    return state


COPIES = {
    "asarray": lambda x: pl.asarray(x, copy=True),
    "asarray of a result": lambda x: pl.asarray(x * 1, copy=True),
    "asarray in another type": lambda x: pl.asarray(x, dtype=pl.float64, copy=True),
    "astype": lambda x: pl.astype(x, pl.float32),
    "reshape": lambda x: pl.reshape(x, (4,), copy=True),
    "from_dlpack": lambda x: pl.from_dlpack(x, copy=True),
    "state": lambda x: assigned(x, lambda function: function),
    "compiled state": lambda x: assigned(x, pl.jit),
    "an updated argument": assigned_as_an_argument,
    "a sum in place": lambda x: operator.iadd(pl.zeros(4), x),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_or_a_state_does_not_follow_shared_memory(kind):
    buffer = np.ones(4, np.float32)
    copied = COPIES[kind](pl.from_dlpack(buffer))
    buffer[:] = 7
    assert copied.tolist() == [1] * 4


CUTS = {
    "NumPy": np.sin,
    "a list for NumPy": lambda x: np.array([x, x])[0],
    "SciPy": special.erf,
    "math": math.sin,
    "DLPack": np.from_dlpack,
    "a result": lambda x: np.sin(pl.exp(x) + 1),
}
DERIVATIVES = {
    "grad": pl.grad,
    "jvp": lambda f: lambda x: pl.jvp(f, (x,), (1.0,))[1],
    "an outer grad": lambda f: pl.grad(lambda x: pl.grad(lambda y: y * f(x))(1.0)),
    "a grad around vmap": lambda f: pl.grad(
        lambda x: pl.sum(pl.vmap(lambda _, y: f(y), (0, None))(pl.ones(1), x))
    ),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("cut", CUTS)
def test_another_library_cannot_cut_a_derivative(cut, derivative):
    # NumPy reports a failure among the items of a list in its own words.
    with pytest.raises(
        (pl.ArgumentError, ValueError), match=r"being differentiated|with a sequence"
    ):
        DERIVATIVES[derivative](lambda x: x * pl.asarray(CUTS[cut](x)))(pl.asarray(0.5))


def test_values_may_be_read_where_no_derivative_is_cut():
    sine = pl.custom_vjp(lambda x: pl.asarray(np.sin(x)), lambda x, _, slope: slope * np.cos(x[0]))
    seen = []

    def function(x):
        seen.extend([x.item(), float(pl.stop_gradient(x)), np.asarray(x > 0).item(), x * 2])
        return sine(x) if x > 0 else x

    assert float(pl.grad(function)(pl.asarray(0.5))) == pytest.approx(math.cos(0.5))
    assert [float(value) for value in seen] == [0.5, 0.5, 1, 1]


class Scale(nn.Module):
    def __init__(self):
        self.weight, self.shift = pl.asarray([1.0, 2.0]), pl.asarray(1.0)

    def forward(self, x):
        return pl.sum(self.weight**2 * x) + self.shift


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
def test_a_gradient_for_parameters_takes_in_what_their_module_does(wrap):
    model = Scale()
    own = wrap(lambda: pl.grad(lambda _: model(3.0))(model.weight))()
    penalised = wrap(
        lambda: pl.grad(lambda p: model(3.0) + pl.sum(p["weight"]))(model.parameters())
    )()
    fixed = wrap(lambda: pl.grad(lambda a, b: pl.sum(a * b))(model.weight, model.weight))()
    assert (own.tolist(), fixed.tolist()) == ([6, 12], [1, 2])
    assert {name: x.tolist() for name, x in penalised.items()} == {"weight": [7, 13], "shift": 1}


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
@pytest.mark.parametrize("place", ["dict", "nested", "appended", "complex"])
def test_a_parameter_counts_wherever_its_module_keeps_it(wrap, place):
    model, weight = nn.Module(), pl.asarray(3 + 0j if place == "complex" else 3.0)
    model.held = {"dict": {0: weight}, "nested": [([weight],)], "appended": []}.get(place, weight)
    if place == "appended":
        model.held.append(weight)

    def square(held):
        return pl.abs(held) ** 2 if isinstance(held, pl.Tensor) else square(held[0])

    assert wrap(lambda: pl.grad(lambda _: square(model.held))(weight))().item() == 6


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
def test_jvp_uses_a_modules_tangents(wrap):
    model, direction = Scale(), {"weight": pl.asarray([1.0, 10.0]), "shift": 100.0}
    slope = wrap(lambda: pl.jvp(lambda m, x: m(x), (model, 3.0), (direction, 1.0))[1])()
    product = wrap(lambda: pl.jvp(pl.grad(lambda m: m(3.0)), (model,), (direction,))[1])()
    assert (float(slope), product["weight"].tolist()) == (6 + 120 + 100 + 5, [6, 60])
    with pytest.raises(pl.ArgumentError, match="a dict with the keys"):
        pl.jvp(lambda m: m(3.0), (model,), ({"weight": pl.ones(2)},))


def with_slope(slope, x):
    """Only the rule reads `slope`."""
    return pl.custom_vjp(lambda v: v * 1, lambda _, __, cotangent: cotangent * slope)(x)


def in_a_loop(x):
    def body(state):
        return state[0] + 1, with_slope(state[0] + 2, state[1])

    return pl.while_loop(lambda state: state[0] < 3, body, (0.0, x), max_iterations=4)[1]


CAPTURES = {
    "vmap": (lambda x: pl.sum(pl.vmap(with_slope, (0, None))(pl.asarray([2.0, 5.0]), x)), 7),
    "a result in vmap": (
        lambda x: pl.sum(pl.vmap(lambda s: with_slope(s * s, x))(pl.asarray([2.0, 5.0]))),
        29,
    ),
    "a loop": (in_a_loop, 2 * 3 * 4),
    "a branch": (lambda x: pl.cond(x > 0, lambda v: with_slope(v + 2, v), lambda v: v, x), 3),
    "the argument": (lambda x: with_slope(x + 2, x), 3),
}


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
@pytest.mark.parametrize("place", CAPTURES)
def test_a_custom_rule_may_capture_a_traced_tensor(place, wrap):
    function, expected = CAPTURES[place]
    assert float(wrap(pl.grad(function))(pl.asarray(1.0))) == expected


def test_a_custom_rule_may_call_its_own_function():
    exp = pl.custom_vjp(pl.exp, lambda x, _, cotangent: cotangent * exp(x[0]))
    curvature = pl.jit(pl.vmap(pl.grad(pl.grad(exp))))(pl.asarray([0.0, 1.0]))
    assert curvature.tolist() == pytest.approx([1, math.e])


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
def test_each_position_of_vmap_draws_its_own_numbers(wrap):
    def draw(x):
        return pl.stack([pl.random.uniform(()) + x, pl.random.uniform(())])

    nested = wrap(pl.vmap(pl.vmap(draw)))
    pl.random.seed(3)
    draws = np.stack([nested(pl.zeros((4, 5))) for _ in range(2)])
    assert len(np.unique(draws)) == draws.size
    pl.random.seed(3)
    np.testing.assert_array_equal(pl.vmap(pl.vmap(draw))(pl.zeros((4, 5))), draws[0])


def test_vmap_with_a_key_or_without_a_draw_leaves_the_stream_alone():
    before, key = pl.random.state().tolist(), pl.random.key(1)
    rows = pl.vmap(lambda x: x + pl.random.uniform((), key=key))(pl.zeros(3))
    assert (len(set(rows.tolist())), pl.random.state().tolist()) == (1, before)


def test_a_draw_in_a_formula_is_refused():
    with pytest.raises(pl.ArgumentError, match="the same for every element"):
        pl.compute((4,), lambda i: pl.random.uniform(()))


@pytest.mark.parametrize("name", ["normal", "uniform", "bernoulli", "permutation", "categorical"])
def test_a_key_is_not_taken_for_a_shape(name):
    with pytest.raises(pl.ArgumentError, match="pass it as key="):
        getattr(pl.random, name)(pl.random.key(3))


@pytest.mark.parametrize(
    "metric",
    [lambda x: pl.mean(x * 2), lambda x: pl.value_and_grad(lambda w: pl.mean(x * w))(2.0)[0]],
)
def test_unread_scalars_do_not_keep_their_batches(metric):
    batch, before = np.ones(100_000, np.float32), pl.memory_in_use()
    metrics = [metric(pl.asarray(batch)) for _ in range(600)]
    assert pl.memory_in_use() - before < 60e6
    assert {float(value) for value in metrics} == {2}
