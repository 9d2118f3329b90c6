"""Compiled functions: when they compile, and what they do with state."""

import collections
import concurrent.futures
import dataclasses
import gc
import math
import weakref

import numpy as np
import pytest

import plait as pl
from tests.support import onnx_graphs
from tests.support.checks import address, relative_error, schedules

pytestmark = pytest.mark.portable(one_in=32)

SCALE = 2.0


def test_arguments_and_results_nest():
    point = collections.namedtuple("point", "x y")

    @pl.jit
    def function(tree, *, mode):
        pair = tree["pair"]
        return {
            "mode": mode,
            "none": None,
            "values": [point(pair.x + pair.y[0], pair.x), tree["array"] * 2],
        }

    for n in range(2):
        result = function(
            {"pair": point(pl.asarray(n), [pl.asarray(2)]), "array": np.arange(2)}, mode="a"
        )
        assert (result["mode"], result["none"], result["values"][1].tolist()) == ("a", None, [0, 2])
        assert (int(result["values"][0].x), int(result["values"][0].y)) == (n + 2, n)
    assert function.compile_count == 1


def test_dataclasses_nest_too():
    @dataclasses.dataclass(frozen=True)
    class Line:
        slope: pl.Tensor
        offset: float

    gradient = pl.jit(pl.grad(lambda line, x: (line.slope * x + line.offset) ** 2))
    for n in (1.0, 2.0):
        result = gradient(Line(pl.asarray(n), n), 3.0)
        assert (float(result.slope), float(result.offset)) == (24 * n, 8 * n)
    assert gradient.compile_count == 1
    with pytest.raises(pl.ArgumentError, match="nothing to differentiate"):
        gradient(object(), 3.0)


def test_a_size_that_becomes_text_is_its_value():
    describe = pl.jit(lambda x: f"{x.shape} {x.shape[0]}")
    assert [describe(pl.ones(n)) for n in (1, 2, 3)] == ["(1,) 1", "(2,) 2", "(3,) 3"]


def test_two_compiles_serve_all_sizes():
    @pl.jit
    def function(x, y):
        rows = x.shape[0]
        assert isinstance(rows, int)
        return pl.sum((x + y).reshape(rows * 2, -1), axis=0) / rows + pl.sum(
            pl.arange(rows)
        ) / math.sqrt(x.shape[1])

    for rows in (3, 5, 1, 67, 17):
        x = np.arange(rows * 4.0).reshape(rows, 4)
        np.testing.assert_allclose(
            function(x, x), (2 * x).reshape(-1, 2).sum(0) / rows + sum(range(rows)) / 2
        )
    assert function.compile_count == 2


def test_a_symbolic_size_may_be_zero_or_broadcast():
    add = pl.jit(lambda x: x + pl.ones((3, 2)))
    total = pl.jit(pl.sum)
    for rows in (3, 1, 3, 1):
        assert add(pl.ones((rows, 2))).tolist() == [[2, 2]] * 3
    with pytest.raises(pl.ArgumentError, match="do not broadcast"):
        add(pl.ones((2, 2)))
    assert [float(total(pl.ones(size))) for size in (2, 0, 1, 5)] == [2, 0, 1, 5]


def test_pythons_use_of_a_size_specialises_on_it():
    loop = pl.jit(lambda x: sum(x[n] * n for n in range(x.shape[0])))
    branch = pl.jit(lambda x: x + 1 if x.shape[0] > 4 else x - 1)
    for size in (2, 3, 5, 7, 3, 4, 9):
        assert float(loop(pl.ones(size))) == sum(range(size))
        assert branch(pl.ones(size)).tolist() == [2 if size > 4 else 0] * size
    assert (loop.compile_count, branch.compile_count) == (6, 3)


def test_new_numbers_compile_nothing_new():
    function = pl.jit(lambda x, rate, step: (x * (1 - rate / 2) + step, step + 1, rate * 2))
    for step in range(6):
        value, following, doubled = function(pl.ones(2, dtype=pl.float16), step / 4, step)
        assert (value.dtype, value.tolist()) == (pl.float16, [1 - step / 8 + step] * 2)
        assert (following, doubled) == (step + 1, step / 2)
    assert function.compile_count == 2


def test_numbers_that_python_needs_are_specialised_on():
    function = pl.jit(
        lambda x, free, needed, axis: (
            pl.sum(x, axis=axis) * free + (math.sqrt(needed) if needed > 1 else 0)
        )
    )
    x = pl.ones((2, 3))
    for free, needed, axis in [
        (1.0, 4.0, 0),
        (2.0, 4.0, 0),
        (3.0, 9.0, 1),
        (4.0, 0.5, -1),
        (5.0, 4.0, 0),
    ]:
        expected = np.ones((2, 3)).sum(axis) * free + (math.sqrt(needed) if needed > 1 else 0)
        assert function(x, free, needed, axis).tolist() == expected.tolist()
    assert function.compile_count == 3


def test_branching_on_a_traced_value_raises():
    with pytest.raises(pl.ArgumentError, match="not known while its function is traced"):
        pl.jit(lambda x: x if x > 0 else -x)(pl.ones(()))


def test_an_escaped_tensor_has_no_value():
    seen = []
    pl.jit(seen.append)(pl.ones(2))
    assert "traced" in repr(seen[0])
    with pytest.raises(pl.ArgumentError, match="escaped"):
        seen[0].tolist()


def test_random_state_advances_on_each_call():
    draw = pl.jit(lambda: pl.random.uniform((4,)))
    pl.random.seed(1)
    compiled = [draw().tolist() for _ in range(3)]
    pl.random.seed(1)
    assert compiled == [pl.random.uniform((4,)).tolist() for _ in range(3)]
    assert (len({tuple(row) for row in compiled}), draw.compile_count) == (3, 1)


def test_captured_tensors_never_go_stale():
    class Holder:
        def __init__(self):
            self.weight = pl.ones(2)
            self.steps = 0

        def apply(self, x):
            return x * self.weight

    direct, named, holder = pl.ones(2), {"w": [pl.ones(2)]}, Holder()
    function = pl.jit(lambda x: holder.apply(x) * direct * named["w"][0])
    x = pl.ones(2)
    assert function(x).tolist() == [1, 1]
    direct += 1
    assert function(x).tolist() == [2, 2]
    direct = pl.full(2, 3.0)
    assert function(x).tolist() == [3, 3]
    named = {"w": [pl.full(2, 2.0)]}
    holder.weight = pl.asarray([1.0, 5.0])
    holder.steps += 1
    assert function(x).tolist() == [6, 30]
    direct, holder.weight = holder.weight, direct
    direct[0] = 0
    assert function(x).tolist() == [0, 30]
    assert function.compile_count == 1
    holder.weight = direct
    assert function(x).tolist() == [0, 50]
    holder.weight = pl.ones((1, 2))
    assert function(x).tolist() == [[0, 10]]


def test_captured_numbers_arrays_and_functions_never_go_stale(monkeypatch):
    array, activation = np.ones(2, np.float32), pl.abs
    function = pl.jit(pl.grad(lambda x: pl.sum(activation(x * array * SCALE))))
    x = pl.ones(2)
    assert function(x).tolist() == [2, 2]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert function(x).tolist() == [3, 3]
    array[0] = 2
    assert function(x).tolist() == [6, 3]
    activation = pl.negative
    assert function(x).tolist() == [-6, -3]
    assert (function(x).tolist(), function.compile_count) == ([-6, -3], 4)


def test_counting_traces_does_not_cause_them():
    calls = [0]

    @pl.jit
    def function(x, mode):
        calls[0] += 1
        return x + 1

    for mode in "ababab":
        function(pl.ones(2), mode)
    assert calls == [2]


def test_rebinding_state_inside_is_refused_and_undone():
    state = {"w": pl.ones(2)}

    def step():
        state["w"] = state["w"] + 1

    with pytest.raises(pl.ArgumentError, match="binds 'w' to a new tensor"):
        pl.jit(step)()
    assert state["w"].tolist() == [1, 1]


def test_state_updates_in_place_unless_it_is_shared():
    state = pl.asarray(np.zeros(1000, np.float32))

    @pl.jit
    def step():
        state[...] = state + 1

    step()
    place = address(state)
    step()
    assert address(state) == place
    view, alias, derived = np.asarray(state), pl.asarray(state), state * 2
    step()
    assert [float(value[0]) for value in (state, view, alias, derived)] == [3, 2, 2, 4]


def test_a_users_memory_is_never_written():
    array = np.zeros(100, np.float32)
    state = pl.asarray(array, copy=False)
    pl.jit(lambda: state.__iadd__(1))()
    assert (array.sum(), float(state[0])) == (0, 1)


@pytest.mark.parametrize("size", [1, 5, 17, 67, 100_000])
def test_an_update_never_reads_what_it_has_written(size):
    values = np.arange(size, dtype=np.float32)
    x, first, second = pl.asarray(values), pl.asarray(values), pl.asarray(-values)

    @pl.jit
    def step():
        x[...] = pl.flip(x)
        first[...], second[...] = first + 2 * second, first - second

    for _ in range(3):
        step()
    assert x.tolist() == values[::-1].tolist()
    assert (first.tolist(), second.tolist()) == ((-3 * values).tolist(), (6 * values).tolist())


def test_arguments_update_in_place_too():
    @pl.jit
    def step(weights, rate):
        for weight in weights:
            weight -= rate

    weights = [pl.ones(2), pl.zeros(3)]
    for rate in (0.5, 0.25):
        step(weights, rate)
    assert [weight.tolist() for weight in weights] == [[0.25] * 2, [-0.75] * 3]


@pytest.mark.parametrize("wrap", [pl.jit, lambda function: function])
def test_a_failed_call_changes_no_state(wrap):
    model = pl.nn.Sequential(pl.nn.Embedding(5, 4), pl.nn.Dropout(0.5), pl.nn.Linear(4, 1))
    optimizer = pl.optim.AdamW(model.parameters(), 0.1)
    step = wrap(lambda tokens: optimizer.step(pl.grad(lambda model: pl.sum(model(tokens)))(model)))

    def everything():
        return [
            tensor.tolist() for tensor in (*model.state().values(), *optimizer.state().values())
        ]

    step(pl.asarray([1, 2]))
    before = everything()
    with pytest.raises(pl.ArgumentError, match="index 5 is out of range"):
        step(pl.asarray([1, 5]))
    assert everything() == before
    step(pl.asarray([1, 2]))
    assert everything() != before


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_sizes_may_depend_on_data(device):
    def function(x):
        kept = x[x > 0]
        return (
            kept * x[x > 0] + pl.arange(kept.shape[0]),
            kept.shape[0],
            pl.grad(lambda x: pl.sum(x[x > 0] ** 2))(x),
        )

    compiled = pl.jit(function, device=device)
    for values in ([1.0, -2, 3], [-1.0, -1, -1], [4.0, 5, 6]):
        x = np.array(values, np.float32)
        result, count, gradient = compiled(x)
        assert (result.tolist(), count) == (
            (x[x > 0] ** 2 + np.arange(count)).tolist(),
            (x > 0).sum(),
        )
        assert gradient.tolist() == (2 * np.maximum(x, 0)).tolist()
    assert compiled.compile_count == 1
    with pytest.raises(pl.ArgumentError, match="depends on data came out as"):
        pl.jit(lambda x: x[x > 0] + x[x < 0], device=device)(np.array([1.0, 1, 1, -1, -1]))
    with pytest.raises(pl.ArgumentError, match="depends on data"):
        pl.jit(lambda x: len(x[x > 0]))(np.ones(2))


def test_print_works_inside(capsys):
    @pl.jit
    def function(x, n):
        pl.print("first", x, n)
        pl.cond(x[0] > 1, lambda: pl.print("large"), lambda: None)
        pl.print("then", pl.grad(lambda y: (pl.print("inside", y), y * y)[1])(x[0]))

    function(pl.asarray([1.0]), 7)
    function(pl.asarray([2.0]), 8)
    lines = [
        "first [1.] 7",
        "inside 1.0",
        "then 2.0",
        "first [2.] 8",
        "large",
        "inside 2.0",
        "then 4.0",
    ]
    assert capsys.readouterr().out.splitlines() == lines


def test_the_first_nan_is_traced_to_its_line():
    def function(x):
        harmless = pl.where(x > 0, pl.log(x), 0)
        spoiled = pl.sqrt(x - 1)
        return pl.sum(harmless + spoiled * 2)

    line = function.__code__.co_firstlineno + 2
    with pl.debug_nans():
        assert float(pl.jit(function)(pl.asarray([1.0]))) == 0
        with pytest.raises(pl.Error, match=f"sqrt made the first NaN at .*test_jit.py:{line}:"):
            float(pl.jit(function)(pl.asarray([-1.0, 2.0])))
        with pytest.raises(pl.Error, match=r"made the first NaN at .*test_jit.py"):
            float(pl.grad(lambda x: pl.sqrt(x) * 0)(pl.asarray(0.0)))
    assert math.isnan(function(pl.asarray([-1.0])))


@pytest.mark.generated_kernels
def test_explain_profile_and_lower():
    function = pl.jit(lambda x, w: pl.softmax(pl.relu(x @ w), axis=-1))
    x, w = np.ones((8, 16), np.float32), np.ones((16, 32), np.float32)
    assert schedules(function.explain(x, w)) == ["contraction", "rows"]
    assert function.profile(x, w)[0].floating_point_operations == 2 * 8 * 16 * 32
    lines = pl.lower(function, x, w).splitlines()
    used = {line.split(" = ")[1].split("{")[0].split("(")[0] for line in lines[:-1]}
    assert {"contract", "exp", "reduce_add"} <= used <= set(pl.primitives())


def test_threads_may_call_at_once():
    function = pl.jit(lambda x, n: pl.sum(x * n))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: float(function(np.ones(n % 7), n)), range(200))
        assert list(totals) == [n % 7 * n for n in range(200)]


def test_an_object_that_holds_its_own_compiled_method_is_freed():
    class Trainer:
        def __init__(self):
            self.weight = pl.ones(2)
            self.step = pl.jit(self.forward)

        def forward(self, x):
            return x * self.weight

        @pl.jit
        def decorated(self, x):
            return x + self.weight

    assert Trainer().decorated(pl.ones(2)).tolist() == [2, 2]
    trainer = Trainer()
    trainer.step(pl.ones(2))
    reference = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert reference() is None


def test_a_loaded_model_is_a_function_of_tensors():
    weights = np.random.default_rng(0).normal(size=(20, 24)).astype(np.float32)
    layer = onnx_graphs.build(
        lambda op, x: op("Tanh", op("MatMul", x, op.constant(weights))),
        ("x", np.float32, ["n", 20]),
    )
    model = onnx_graphs.load(layer)
    gradient = pl.grad(lambda x: pl.sum(model(x=x * 0.1)["y"]))
    compiled = pl.jit(gradient)
    for rows in (2, 3, 9):
        x = np.random.default_rng(rows).normal(size=(rows, 20)).astype(np.float32)
        expected = 0.1 * (1 - np.tanh(0.1 * x @ weights) ** 2) @ weights.T
        for result in (gradient(x), compiled(x)):
            assert relative_error(result, expected) < 1e-5
        assert relative_error(model(x=pl.asarray(x) + 0)["y"], np.tanh(x @ weights)) < 1e-5
    assert compiled.compile_count == 2
    with pytest.raises(pl.ArgumentError, match='input "x": expected'):
        compiled(np.ones((2, 5), np.float32))


def test_an_encoder_differentiates(small_encoder):
    model = pl.load(small_encoder)
    ids = np.arange(12).reshape(2, 6)
    feed = {info.name: np.ones_like(ids) for info in model.inputs} | {"input_ids": ids}
    expected = next(iter(model(feed).values()))
    scaled = pl.jit(
        lambda scale, feed: pl.value_and_grad(
            lambda s: pl.sum(next(iter(model(feed).values())) ** 2 * s)
        )(scale)
    )
    value, gradient = scaled(pl.asarray(2.0), feed)
    assert [float(value) / 2, float(gradient)] == pytest.approx(
        [float(pl.sum(expected**2))] * 2, rel=1e-4
    )


def test_every_way_of_reaching_a_value_is_watched():
    class Settings:
        scale = 1.0

        def __init__(self):
            self.items = [1.0]

        def __iter__(self):
            return iter(self.items)

    settings, flags, queue = Settings(), set(), collections.deque([1.0])
    table = collections.UserDict(w=1.0)

    @pl.jit
    def function(x):
        x = x * settings.scale * getattr(settings, "extra", 1.0) * sum(settings)
        return x * queue[-1] * table["w"] * (2 if "double" in flags else 1)

    changes = [
        lambda: setattr(settings, "scale", 2.0),
        lambda: setattr(settings, "extra", 2.0),
        lambda: setattr(settings, "extra", 4.0),
        lambda: settings.items.append(1.0),
        lambda: flags.add("double"),
        lambda: queue.append(2.0),
        lambda: table.update(w=2.0),
    ]
    for doublings, change in enumerate(changes):
        assert float(function(pl.ones(()))) == 2**doublings
        change()
    assert float(function(pl.ones(()))) == 2 ** len(changes)


def test_a_dataclass_brings_what_it_derived():
    @dataclasses.dataclass
    class Scaled:
        given: float

        def __post_init__(self):
            self.double = 2 * self.given

    function = pl.jit(lambda scaled: pl.ones(()) * scaled.double)
    assert [float(function(Scaled(n))) for n in (1.0, 5.0)] == [2, 10]


def test_a_counter_named_like_a_method_causes_no_compile():
    class Trainer:
        def __init__(self):
            self.weights = {"w": pl.ones(2)}
            self.optimizer = pl.optim.SGD(self.weights, 0.1)
            self.step = 0

        def update(self):
            self.optimizer.step(self.weights)

    trainer = Trainer()
    update = pl.jit(trainer.update)
    for trainer.step in range(4):
        update()
    assert update.compile_count == 1


def test_a_cache_of_traced_tensors_does_not_freeze():
    cache = []

    @pl.jit
    def function(x):
        cache.append(x)
        return sum(cache)

    function(pl.ones(2))
    with pytest.raises(pl.ArgumentError, match="reads cache, which changes each time"):
        function(pl.ones(2))


def test_two_updates_to_one_tensor_are_not_lost_silently():
    def add(first, second):
        first += 1
        second += 10

    tensor = pl.ones(2)
    with pytest.raises(pl.ArgumentError, match="one update would be lost"):
        pl.jit(add)(tensor, tensor)


def test_a_symbolic_integer_must_fit_as_a_plain_one_must():
    add = pl.jit(lambda x, n: x + n)
    assert [int(add(pl.zeros((), dtype=pl.int8), n)) for n in (1, 2, 127)] == [1, 2, 127]
    with pytest.raises(pl.ArgumentError, match="300"):
        add(pl.zeros((), dtype=pl.int8), 300)


def test_a_compiled_function_may_switch_a_mode():
    model = pl.nn.Dropout(0.9)

    @pl.jit
    def validate(x):
        return model.eval()(x)

    for _ in range(2):
        model.train()
        assert (validate(pl.ones(9)).tolist(), model.training) == ([1] * 9, False)
    assert validate.compile_count == 1
