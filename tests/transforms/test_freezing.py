"""Frozen tensors are the constants of a compiled function."""

import numpy as np
import pytest

import plait as pl
from plait import nn, optim

X = np.linspace(-1, 1, 3 * 32, dtype=np.float32).reshape(3, 32)


def test_frozen_weights_are_prepacked_also_by_a_function_that_ran_before():
    model = nn.Sequential(nn.Linear(32, 40), pl.relu, nn.Linear(40, 8))
    compiled = pl.jit(model)
    expected = np.asarray(compiled(X))
    assert "weight0" not in compiled.explain(X)
    assert pl.freeze(model) is model
    np.testing.assert_allclose(compiled(X), expected, atol=1e-6)
    assert "weight0" in compiled.explain(X)
    assert "input1" not in compiled.explain(X)
    assert compiled.compile_count == 2


def test_work_on_frozen_tensors_is_done_once():
    table = pl.freeze({"scale": pl.asarray(X)})["scale"]
    report = pl.jit(lambda x: x * pl.exp(table)).explain(X)
    assert ("multiply" in report, "exp" in report) == (True, False)


def test_every_write_is_refused_and_changes_nothing():
    model = nn.Linear(32, 4)
    bump = pl.jit(lambda: model.weight.__iadd__(1))
    bump()
    before = {name: np.array(tensor) for name, tensor in model.state().items()}
    pl.freeze(model.weight)
    for write in [
        bump,
        lambda: model.weight.__setitem__(0, 1),
        lambda: pl.jit(lambda weight: weight.__iadd__(1))(model.weight),
        lambda: model.load_state({name: value + 1 for name, value in before.items()}),
        lambda: pl.grad(lambda _: pl.sum(model(X)))(model.weight),
    ]:
        with pytest.raises(pl.ArgumentError, match="a frozen tensor is a constant"):
            write()
    for name, tensor in model.state().items():
        np.testing.assert_array_equal(tensor, before[name])


def test_a_frozen_tensor_follows_no_borrowed_memory_and_may_be_replaced():
    array = np.full(4, 2, np.float32)
    held = pl.freeze([pl.asarray(array, copy=False)])
    compiled = pl.jit(lambda x: x * held[0])
    array[:] = 3
    assert compiled(pl.ones(4)).tolist() == [2] * 4
    held[0] = pl.asarray(array)
    assert compiled(pl.ones(4)).tolist() == [3] * 4
    held[0] = pl.freeze(pl.asarray(array + 1))
    assert compiled(pl.ones(4)).tolist() == [4] * 4


def test_a_model_with_a_frozen_part_trains_the_rest():
    model = nn.Sequential(nn.Linear(32, 8), pl.freeze(nn.Linear(8, 2)))
    optimizer = optim.SGD(model, 0.05)

    @pl.jit
    def step(x):
        loss, gradients = pl.value_and_grad(lambda m: pl.mean(m(x) ** 2))(model)
        optimizer.step(gradients)
        return loss

    losses = [float(step(X)) for _ in range(20)]
    assert sorted(model.parameters()) == ["0.bias", "0.weight"]
    assert losses[-1] < losses[0] / 2


def test_what_cannot_be_frozen():
    with pytest.raises(pl.ArgumentError, match="a ndarray holds no Tensor"):
        pl.freeze(X)
    with pytest.raises(pl.ArgumentError, match="outside jit"):
        pl.jit(pl.freeze)(X)
