"""What a compiled function keeps does not grow with the number of its calls."""

import gc
import weakref

import plait as pl
from plait._jit import compiled


class Note:
    pass


def count_alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


def test_what_old_traces_returned_is_freed(monkeypatch):
    monkeypatch.setattr(compiled, "_CAPACITY", 3)
    function = pl.jit(lambda x: (x * len(x), Note()))
    notes = []
    for size in range(1, 11):
        result, note = function(pl.ones(size))
        assert result.tolist() == [size] * size
        notes.append(weakref.ref(note))
    assert function.compile_count == 10
    assert count_alive(notes) <= 3


def test_a_log_is_not_kept_alive_once_it_is_replaced():
    class Log(list):
        pass

    log, logs = Log(), []

    @pl.jit
    def function(x):
        log.append("traced")
        return x + 1

    for _ in range(10):
        log = Log()
        logs.append(weakref.ref(log))
        assert function(pl.ones(1)).item() == 2
    assert (count_alive(logs), function.compile_count) == (1, 1)


def test_the_oldest_form_of_call_is_forgotten(monkeypatch):
    monkeypatch.setattr(compiled, "_CAPACITY", 3)
    function = pl.jit(lambda x, note: x + 1)
    notes = []
    for _ in range(10):
        note = Note()
        assert function(pl.ones(1), note).item() == 2
        notes.append(weakref.ref(note))
    assert count_alive(notes) == 3


def test_what_was_used_last_is_kept(monkeypatch):
    monkeypatch.setattr(compiled, "_CAPACITY", 3)
    function = pl.jit(lambda x, name: x + len(name))
    for length in range(1, 9):
        assert function(pl.ones(1), "").item() == 1
        assert function(pl.ones(1), "x" * length).item() == 1 + length
    assert function.compile_count == 9


def test_an_object_that_holds_its_own_compiled_method_is_freed():
    class Model:
        def __init__(self):
            self.weight = pl.ones(2)
            self.step = pl.jit(lambda x, model: (x * model.weight, model))

    model = Model()
    assert model.step(pl.ones(2), model)[0].tolist() == [1, 1]
    references = [weakref.ref(model)]
    del model
    assert count_alive(references) == 0
