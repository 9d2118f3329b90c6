"""What a compiled function keeps does not grow with the number of its calls."""

import gc
import weakref

import plait as pl
from plait import _jit


class Note:
    pass


def count_alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


def test_what_old_traces_returned_is_freed(monkeypatch):
    monkeypatch.setattr(_jit, "_TRACE_LIMIT", 3)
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
    monkeypatch.setattr(_jit, "_FORM_LIMIT", 3)
    function = pl.jit(lambda x, note: x + 1)
    notes = []
    for _ in range(10):
        note = Note()
        assert function(pl.ones(1), note).item() == 2
        notes.append(weakref.ref(note))
    assert count_alive(notes) == 3
