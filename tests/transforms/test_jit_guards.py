"""A compiled function sees each change to what its trace read, or is refused."""

import argparse
import array
import collections
import contextvars
import copy
import cProfile
import dataclasses
import decimal
import enum
import functools
import gc
import io
import itertools
import logging
import operator
import os
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import onnxruntime
import pytest
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import plait as pl


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: object
    steps: int = 0


@dataclasses.dataclass
class Record:
    gain: float


class Foreign:
    """Another library's array, which shows its memory only through DLPack."""

    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


def setting(place, name="gain"):
    return lambda value: setattr(place, name, value)


def storing(place, key):
    return lambda value: operator.setitem(place, key, value)


def scale(x, gain):
    return x * gain


# Each gives a function that multiplies by a gain of 2, and one that changes the gain.


def in_a_slot():
    state = Slotted(pl.asarray(2.0))
    return lambda x: x * state.gain, lambda value: setattr(state, "gain", pl.asarray(value))


def under_a_computed_name():
    heads = Box(gain0=2.0)
    return lambda x: x * getattr(heads, f"gain{x.ndim}"), setting(heads, "gain0")


def under_a_computed_name_of_an_inner_object():
    outer, name = Box(heads=[Box(gain=2.0)]), "".join(["ga", "in"])
    return lambda x: x * getattr(outer.heads[0], name), setting(outer.heads[0])


def spread_from_vars():
    options = argparse.Namespace(gain=2.0)
    return lambda x: scale(x, **vars(options)), setting(options)


def through_asdict():
    record = Record(2.0)
    return lambda x: scale(x, **dataclasses.asdict(record)), setting(record)


def in_a_deep_copy():
    box = Box(inner=Box(gain=2.0))
    return lambda x: x * sum(vars(copy.deepcopy(box).inner).values()), setting(box.inner)


def through_attrgetter():
    box, getter = Box(inner=Box(gain=2.0)), operator.attrgetter("inner.gain")
    return lambda x: x * getter(box), setting(box.inner)


def through_format():
    box = Box(gain=2.0)
    return lambda x: x * float("{0.gain}".format(box)), setting(box)  # noqa: UP030, UP032


def behind_a_cached_getter():
    settings = functools.cache(lambda: types.SimpleNamespace(gain=2.0))
    return lambda x: x * settings().gain, lambda value: setattr(settings(), "gain", value)


def behind_a_property():
    class Scaled(Box):
        gain = property(lambda self: self.hidden)

    box = Scaled(hidden=2.0)
    return lambda x: x * box.gain, setting(box, "hidden")


def on_a_class():
    class Base:
        gain = 2.0

    instance = type("Derived", (Base,), {})()
    return lambda x: x * instance.gain, setting(Base)


def on_a_function():
    def function(x):
        return x * function.gain

    function.gain = 2.0
    return function, setting(function)


def in_a_default():
    gains = [2.0]
    return lambda x, gains=gains: x * gains[0], storing(gains, 0)


def in_a_partial():
    function = functools.partial(scale, gain=2.0)
    return function, storing(function.keywords, "gain")


def in_a_context_variable():
    variable = contextvars.ContextVar("gain", default=2.0)
    return lambda x: x * variable.get(), variable.set


def in_a_thread_local():
    local = threading.local()
    local.gain = 2.0
    return lambda x: x * local.gain, setting(local)


def behind_a_weak_reference():
    box = Box(gain=2.0)
    reference = weakref.ref(box)
    return lambda x: x * reference().gain, setting(box)


def behind_a_weak_proxy():
    box = Box(gain=2.0)
    proxy = weakref.proxy(box)
    return lambda x: x * proxy.gain, setting(box)


def in_a_chain_map():
    table = collections.ChainMap({}, {"gain": 2.0})
    return lambda x: x * table["gain"], storing(table, "gain")


def behind_a_mapping_proxy():
    table = {"gain": 2.0}
    proxy = types.MappingProxyType(table)
    return lambda x: x * proxy["gain"], storing(table, "gain")


def in_the_environment():
    os.environ["PLAIT_TEST_GAIN"] = "2"
    read = os.getenv
    return lambda x: x * float(read("PLAIT_TEST_GAIN")), lambda value: os.environ.update(
        PLAIT_TEST_GAIN=str(value)
    )


def in_a_buffer():
    values = array.array("d", [2.0])
    return lambda x: x * values[0], storing(values, 0)


def in_an_array_of_objects():
    values = np.array([Box(gain=2.0)])
    return lambda x: x * values[0].gain, setting(values[0])


def in_another_librarys_array():
    values = np.float32([2.0])
    foreign = Foreign(values)
    return lambda x: x * pl.asarray(foreign)[0], storing(values, 0)


def in_a_fitted_estimator():
    scaler = StandardScaler().fit([[2.0]])
    return lambda x: x * scaler.mean_[0], lambda value: scaler.fit([[value]])


def in_an_estimators_own_method():
    scaler = StandardScaler().fit([[2.0]])
    return lambda x: x * -scaler.transform([[0.0]])[0, 0], lambda value: scaler.fit([[value]])


def in_a_module_that_it_imports():
    module = sys.modules["plait_test_settings"] = types.ModuleType("plait_test_settings")
    module.gain = 2.0

    def function(x):
        from plait_test_settings import gain

        return x * gain

    return function, setting(module)


def in_a_choice():
    gains = enum.Enum("Gains", {"low": 2.0, "high": 3.0, "highest": 5.0})
    box = Box(gain=gains.low)
    return lambda x: x * box.gain.value, lambda value: setattr(box, "gain", gains(value))


def on_a_branch_that_only_a_loop_takes():
    box = Box(gain=2.0)
    return lambda x: pl.while_loop(lambda y: y < 2, lambda y: y * box.gain, x), setting(box)


WAYS = [
    value
    for name, value in globals().items()
    if name.startswith(("in_", "on_", "under_", "through_", "behind_", "spread_"))
]


@pytest.mark.parametrize("way", WAYS, ids=operator.attrgetter("__name__"))
def test_a_change_is_seen_and_nothing_else_compiles(way):
    function, change = way()
    compiled, x = pl.jit(function), pl.ones(())
    assert [float(compiled(x)) for _ in range(3)] == [2] * 3
    for gain in (3.0, 5.0):
        change(gain)
        assert [float(compiled(x)) for _ in range(3)] == [gain] * 3
    settled = compiled.compile_count
    assert (float(compiled(x)), compiled.compile_count) == (5, settled)


def test_where_a_module_is_installed_makes_no_difference():
    source = "def scale(x):\n    return x * gain"
    for folder in (os.path.dirname(pytest.__file__), "."):
        module = types.ModuleType("fitting")
        exec(compile(source, f"{folder}/fitting.py", "exec"), vars(module))
        compiled = pl.jit(module.scale)
        for module.gain in (2, 3):
            assert float(compiled(pl.ones(()))) == module.gain


def test_what_the_trace_did_not_read_may_change_freely(caplog):
    state, logger = Slotted(2.0), logging.getLogger(__name__)
    box = Box(gain=2.0, steps=0, traces=0, history=[])

    def never_called():
        return box.steps

    @pl.jit
    def function(x):
        box.traces += 1
        box.history.append(x.shape)
        logger.warning("tracing")
        return x * state.gain * getattr(box, "gain", 1) if x.ndim == 0 else never_called()

    for box.steps in range(4):
        state.steps += 1
        logger.warning("calling")
        assert float(function(pl.ones(()))) == 4
    assert (function.compile_count, box.traces, len(caplog.records)) == (1, 1, 5)


def counting_in_an_attribute():
    box = Box(steps=0)

    def function(x):
        box.steps += 1
        return x * box.steps

    return function


def counting_through_a_helper():
    box = Box(steps=0)

    def following():
        return box.steps + 1

    def function(x):
        box.steps = following()
        return x * box.steps

    return function


def counting_for_a_warm_up():
    steps = 0

    def function(x):
        nonlocal steps
        steps += 1
        return x if steps < 1000 else -x

    return function


def counting_in_a_list():
    steps = [0]

    def function(x):
        steps[0] += 1
        return x * steps[0]

    return function


def counting_by_a_length():
    history = []

    def function(x):
        history.append(None)
        return x * len(history)

    return function


def counting_with(source):
    return lambda x: x * next(source)


generator = np.random.default_rng(0)
ADVANCING = {
    "an attribute": counting_in_an_attribute,
    "a helper": counting_through_a_helper,
    "a warm-up": counting_for_a_warm_up,
    "a list": counting_in_a_list,
    "a length": counting_by_a_length,
    "an iterator": lambda: counting_with(itertools.count(1)),
    "a generator": lambda: counting_with(n for n in range(1, 9)),
    "Python's random": lambda: lambda x: x + random.random(),
    "NumPy's random": lambda: lambda x: x + np.random.normal(),
    "NumPy's generator": lambda: lambda x: x + generator.normal(),
    "a clock": lambda: lambda x: x + time.time(),
}


@pytest.mark.parametrize("kind", ADVANCING)
def test_python_state_that_advances_with_each_call_is_refused(kind):
    compiled = pl.jit(ADVANCING[kind]())
    compiled(pl.ones(()))
    for _ in range(2):
        with pytest.raises(pl.ArgumentError, match="changes each time that Python runs it"):
            compiled(pl.ones(()))
    body = ADVANCING[kind]()
    with pytest.raises(pl.ArgumentError, match="changes each time that Python runs it"):
        pl.while_loop(lambda x: x < 0, body, pl.ones(()))


def test_a_first_call_may_differ_from_the_rest():
    box = Box(is_first=True, average=pl.zeros(()))

    @pl.jit
    def smooth(x, rate):
        # Looking at the rate makes the first call trace twice.
        box.average[...] = (
            x if box.is_first and rate > 0 else box.average + rate * (x - box.average)
        )
        box.is_first = False

    smooth.explain(pl.ones(()), 0.5)
    for value in (8.0, 4.0, 2.0):
        smooth(pl.asarray(value), 0.5)
    assert float(box.average) == 4


def test_a_cache_and_scratch_values_settle():
    class Layer:
        def __init__(self):
            self.masks, self.rows, self.note = {}, None, None

        def __call__(self, x):
            self.rows, self.note = x.shape[0], Box(size=len(x))
            if self.note.size not in self.masks:
                self.masks[self.note.size] = np.arange(self.note.size)
            return x * self.masks[self.note.size] * self.rows

    compiled = pl.jit(Layer())
    for _ in range(3):
        settled = compiled.compile_count
        for size in (2, 3, 4, 4, 4):
            assert compiled(pl.ones(size)).tolist() == [n * size for n in range(size)]
    assert compiled.compile_count == settled


def test_functions_that_each_set_a_mode_take_turns_without_compiling():
    box = Box(mode=None)

    def in_mode(mode):
        def function(x):
            box.mode = mode
            return scale_by_mode(x)

        return pl.jit(function)

    def scale_by_mode(x):
        return x * len(box.mode)

    train, evaluate = in_mode("train"), in_mode("evaluate")
    assert [float(step(pl.ones(()))) for step in [train, evaluate] * 4] == [5, 8] * 4
    assert (train.compile_count, evaluate.compile_count) == (1, 1)


def test_what_the_collector_runs_is_no_part_of_a_trace():
    box = Box(seconds=0.0, gain=2)

    def measure(*_):
        box.seconds = max(box.seconds, time.perf_counter())

    def body(x):
        gc.collect(0)
        return x * (lambda: box.gain)()

    gc.callbacks.append(measure)
    try:
        assert float(pl.while_loop(lambda x: x < 5, body, pl.ones(()))) == 8
        compiled = pl.jit(body)
        assert [float(compiled(pl.ones(()))) for _ in range(3)] == [2] * 3
        box.gain = 3
        assert float(compiled(pl.ones(()))) == 3
    finally:
        gc.callbacks.remove(measure)


def test_a_closure_that_is_copied_to_an_attribute_of_its_name_is_watched():
    box, gain = Box(gain=0), 2

    def scaled(x):
        return x * box.gain

    @pl.jit
    def function(x):
        box.gain = gain
        return scaled(x)

    assert float(function(pl.ones(()))) == 2
    gain = 5
    assert float(function(pl.ones(()))) == 5


def test_a_profiler_is_left_running():
    with cProfile.Profile() as profile:
        pl.jit(pl.abs)(pl.ones(2))
        scale(1, 2)
    assert any(getattr(x.code, "co_name", "") == "scale" for x in profile.getstats())


FILE_READERS = {
    "NumPy": (lambda path, gain: np.save(path, np.float32([gain])), np.load),
    "native NumPy": (lambda path, gain: np.float64(gain).tofile(path), np.fromfile),
    "text": (lambda path, gain: path.write_text(str(gain)), lambda path: float(path.read_text())),
    "safetensors": (
        lambda path, gain: pl.save_safetensors(path, {"gain": pl.asarray(gain)}),
        lambda path: pl.load_safetensors(path)[0]["gain"],
    ),
}


@pytest.mark.parametrize("kind", FILE_READERS)
def test_a_file_that_the_trace_read_is_watched(kind, tmp_path):
    (write, read), path = FILE_READERS[kind], tmp_path / "gain.npy"
    compiled = pl.jit(lambda x: pl.sum(x * read(path)))
    for gain in (2.0, 3.0, 4.0):
        write(path, gain)
        assert [float(compiled(pl.ones(()))) for _ in range(3)] == [gain] * 3
    assert compiled.compile_count == 3


def test_an_open_file_is_watched_and_reading_on_in_it_is_refused(tmp_path):
    path = tmp_path / "gains"
    path.write_text("2\n3\n4\n5\n")
    with path.open("rb", buffering=0) as file:

        @pl.jit
        def from_the_start(x):
            file.seek(0)
            return x * int(file.readline())

        assert [float(from_the_start(pl.ones(()))) for _ in range(3)] == [2] * 3
        path.write_text("7\n3\n4\n5\n")
        assert float(from_the_start(pl.ones(()))) == 7
        reading_on = pl.jit(lambda x: x * int(file.readline()))
        assert float(reading_on(pl.ones(()))) == 3
        with pytest.raises(pl.ArgumentError, match="reads file, which changes each time"):
            reading_on(pl.ones(()))


def test_logs_and_scratch_files_cause_no_further_trace(tmp_path):
    log = io.StringIO()

    @pl.jit
    def function(x):
        print("tracing", file=log)
        (tmp_path / "scratch").write_text("2")
        return x * int((tmp_path / "scratch").read_text())

    assert [float(function(pl.ones(()))) for _ in range(3)] == [2] * 3
    assert function.compile_count == 1


def test_the_private_state_of_a_native_object_is_watched():
    context, options = decimal.Context(prec=2), onnxruntime.SessionOptions()
    tree = DecisionTreeRegressor().fit([[0]], [1.0]).tree_
    options.intra_op_num_threads = 3
    origin = np.zeros((1, 1), np.float32)

    @pl.jit
    def function(x):
        return x * context.prec * options.intra_op_num_threads * tree.predict(origin).item()

    assert [float(function(pl.ones(()))) for _ in range(2)] == [6, 6]
    context.prec = 5
    assert float(function(pl.ones(()))) == 15
    options.intra_op_num_threads = 1
    assert float(function(pl.ones(()))) == 5
    tree.value[...] = 4
    assert [float(function(pl.ones(()))) for _ in range(2)] == [20, 20]
    assert function.compile_count == 4
