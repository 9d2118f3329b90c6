"""A write to part of a state costs what it writes, and means what NumPy's would."""

import numpy as np
import pytest

import plait as pl
from tests.support.checks import address


def write_row(state, at, row):
    state[at] = row


def add_to_row(state, at, row):
    state[at] += row


def write_column(state, at, row):
    state[:, at] = row[0]


def write_two_rows(state, at, row):
    state[at] = row
    state[at - 1] = row * 2


def shift_rows(state, at, row):
    state[1:4] = state[0:3] + row


def chain_rows(state, at, row):
    for n in range(1, 4):
        state[n] = state[n - 1] * 2 + row


def read_then_write(state, at, row):
    before = state[at] * 1
    state[at] = row
    return before


def write_then_read(state, at, row):
    state[at] = row
    return state @ row


WRITES = [write_row, add_to_row, write_column, write_two_rows, shift_rows, chain_rows]
WRITES += [read_then_write, write_then_read]


def some_state():
    return np.arange(40 * 67, dtype=np.float32).reshape(40, 67) % 7


@pytest.mark.parametrize("write", WRITES)
def test_a_partial_write_keeps_the_memory_unless_that_is_shared(write):
    expected, row = some_state(), np.ones(67, np.float32)
    state = pl.asarray(expected)
    step = pl.jit(lambda at, row: write(state, at, row))
    place = address(state)
    for at in (3, -1, 0):
        np.testing.assert_array_equal(step(pl.asarray(at), row), write(expected, at, row))
        np.testing.assert_array_equal(state, expected)
        assert address(state) == place
    view, old = np.asarray(state), expected.copy()
    step(pl.asarray(5), row * 9)
    write(expected, 5, row * 9)
    np.testing.assert_array_equal(view, old)
    np.testing.assert_array_equal(state, expected)
    assert "new copy" not in step.explain(pl.asarray(5), row)


def test_repeated_positions_all_read_the_old_value():
    state = pl.asarray(np.float32([1, 2, 3]))
    pl.jit(lambda at: add_to_row(state, at, 10))(pl.asarray([0, 0, 2, 0]))
    assert state.tolist() == [11, 2, 13]


@pytest.mark.parametrize("bad", range(3))
def test_a_call_that_fails_anywhere_writes_nothing(bad):
    keys, values, table = pl.asarray(some_state()), pl.asarray(some_state()), pl.ones((40, 67))

    @pl.jit
    def step(first, second, third):
        keys[first] = -1
        values[second] = pl.sum(keys, axis=0)
        return pl.sum(values, axis=0) + table[third]

    indices = [pl.asarray([2, 40 if n == bad else 3]) for n in range(3)]
    assert "new copy" not in step.explain(*indices)
    with pytest.raises(pl.ArgumentError, match="index 40 is out of range"):
        step(*indices)
    np.testing.assert_array_equal(keys, some_state())
    np.testing.assert_array_equal(values, some_state())


def test_a_lookup_by_the_new_value_may_fail_so_the_state_is_copied():
    state, table = pl.asarray([0, 1]), pl.ones(3)

    @pl.jit
    def step(value):
        state[0] = value
        return table[state]

    assert "since the call could still fail afterwards" in step.explain(pl.asarray(2))
    with pytest.raises(pl.ArgumentError, match="index 3 is out of range"):
        step(pl.asarray(3))
    assert state.tolist() == [0, 1]


@pytest.mark.parametrize("has_size_from_data", [False, True])
def test_rows_filled_in_turn_share_one_buffer(has_size_from_data):
    def fill(library, x):
        rows, early = library.zeros((8, 1000), dtype=x.dtype), 0
        for n in range(8):
            rows[n] = rows[n - 1] + x
            if n == 5:
                early = rows * 1
        return rows + early, x[x > 0] if has_size_from_data else x

    x = np.arange(1000, dtype=np.float32)
    compiled = pl.jit(lambda x: fill(pl, x))
    np.testing.assert_array_equal(compiled(x)[0], fill(np, x)[0])
    assert compiled.explain(x).count("writes  in place") == 6


def test_programs_share_their_working_memory():
    weight, x = pl.asarray(np.eye(64, dtype=np.float32)), pl.asarray(np.ones((9000, 64), "f4"))
    score = pl.jit(lambda x, mode: pl.sum(pl.tanh(x @ weight)[::-1] @ weight) * len(mode))
    pl.release_memory()
    before = pl.memory_in_use()
    for length in range(1, 7):
        score(x, "a" * length)
    assert pl.memory_in_use() - before < 2 * score.peak_memory(x, "a")
