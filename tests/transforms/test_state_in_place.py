"""A write to part of a state or a carried value costs what it writes, and has NumPy's meaning."""

import numpy as np
import pytest

import plait as pl
from tests.support.checks import address, schedules
from tests.support.onnx_graphs import load
from tests.support.onnx_text import compare, parse

pytestmark = [pytest.mark.portable(one_in=8), pytest.mark.generated_kernels]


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
@pytest.mark.cpu_only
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


@pytest.mark.parametrize("write", WRITES)
def test_a_partial_write_on_any_device(write):
    expected, row = some_state(), np.ones(67, np.float32)
    state = pl.asarray(expected)
    step = pl.jit(lambda at, row: write(state, at, row))
    for at in (3, -1, 0, 5):
        write(expected, at, row)
        step(pl.asarray(at), row)
    np.testing.assert_array_equal(state, expected)
    assert "in place over input" in step.explain(pl.asarray(5), row)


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


def test_a_state_is_written_in_place_after_a_size_from_data():
    state = pl.asarray(some_state())

    @pl.jit
    def step(x, at):
        state[at] = pl.sum(x[x > 0])

    expected = some_state()
    for at, x in enumerate(np.float32([[1, -2, 3], [-1, -1, -1], [4, 5, 6]])):
        step(x, pl.asarray(at))
        expected[at] = x[x > 0].sum()
    with pytest.raises(pl.ArgumentError, match="index 40 is out of range"):
        step(x, pl.asarray(40))
    np.testing.assert_array_equal(state, expected)
    assert "in place over input" in step.explain(x, pl.asarray(0))


@pytest.fixture(params=["dispatched", "as the device chooses"])
def is_dispatched(request, monkeypatch):
    """A sort in its condition keeps a small loop from becoming one kernel."""
    if request.param != "dispatched":
        return False
    plain = pl.while_loop

    def with_a_sort(condition, body, initial, **options):
        def sorting(state):
            return pl.sort(pl.stack([condition(state) * 1, pl.asarray(1)]))[0] == 1

        return plain(sorting, body, initial, **options)

    monkeypatch.setattr(pl, "while_loop", with_a_sort)
    return True


def writes_in_place(report):
    """A loop's kernel has one buffer for each table that it carries."""
    return "in place over" in report or "loop" in schedules(report)


def repeat(library, rounds, body, value):
    """Gives `body` the round's number and a copy of the value to write to."""
    if library is np:
        for at in range(rounds):
            value = body(at, value.copy())
        return value

    def step(carried):
        return carried[0] + 1, body(carried[0], pl.asarray(carried[1], copy=True))

    return pl.while_loop(lambda carried: carried[0] < rounds, step, (0, value))[1]


@pytest.mark.parametrize("write", WRITES)
def test_a_loop_writes_in_place_but_not_over_its_initial_value(write, is_dispatched):
    def run(library, rounds, initial, row):
        def body(at, state):
            write(state, at, row)
            return state

        return repeat(library, rounds, body, initial)

    initial, row = pl.asarray(some_state()), np.ones(67, np.float32)
    compiled = pl.jit(lambda *operands: run(pl, *operands))
    for rounds in (0, 1, 2, 5):
        expected = run(np, rounds, some_state(), row)
        np.testing.assert_array_equal(compiled(pl.asarray(rounds), initial, row), expected)
    report = compiled.explain(pl.asarray(1), initial, row)
    assert "in place over input" in report if is_dispatched else writes_in_place(report)
    if write not in (shift_rows, chain_rows):
        with pytest.raises(pl.ArgumentError, match="is out of range"):
            compiled(pl.asarray(70), initial, row)
    np.testing.assert_array_equal(initial, some_state())


def nested_loops(library, table):
    def fill_row(i, table):
        def fill_cell(j, table):
            table[i, j] = (table[i - 1, j] + table[i, j - 1] + 1) % 11
            return table

        table[i, 66] = -1
        return repeat(library, 5, fill_cell, table)

    return repeat(library, 4, fill_row, table)


def dense_inner_loop(library, table):
    def outer(i, table):
        table[i] = 3
        return repeat(library, i, lambda j, table: table[::-1] + 1, table)

    return repeat(library, 4, outer, table)


def choose(library, condition, if_true, value):
    if library is np:
        return if_true(value) if condition else value
    return pl.cond(condition, lambda x: if_true(pl.asarray(x, copy=True)), lambda x: x, value)


def branch_in_a_loop(library, table):
    def body(at, table):
        def write(table):
            table[at] = table[at - 2] + 1
            return table

        return choose(library, at % 2 == 1, write, table)

    return repeat(library, 7, body, table)


def branch_that_cannot_write_in_place(library, table):
    def body(at, table):
        def write(old):
            new = library.asarray(old, copy=True)
            new[at] = 9
            new[0] = library.sum(new * old[::-1], axis=0) % 5
            return new

        return choose(library, at % 3 != 1, write, table)

    return repeat(library, 5, body, table)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (nested_loops, None),
        (branch_in_a_loop, None),
        (dense_inner_loop, "it is not the old value with parts replaced"),
        (branch_that_cannot_write_in_place, "a later step reads the old value"),
    ],
)
def test_loops_and_branches_hand_a_carried_value_on(program, reason, is_dispatched):
    compiled, initial = pl.jit(lambda table: program(pl, table)), pl.asarray(some_state())
    np.testing.assert_array_equal(compiled(initial), program(np, some_state()))
    np.testing.assert_array_equal(initial, some_state())
    report = compiled.explain(initial)
    assert writes_in_place(report)
    if is_dispatched:
        assert "in place over input" in report
        assert f"since {reason}" in report if reason else "new copy" not in report


def test_a_round_reads_the_old_row_before_it_writes_the_new():
    def body(carried):
        at, old, total = carried
        new = pl.asarray(old, copy=True)
        new[at] = -1
        return at + 1, new, total + old[at] * new[at - 1]

    compiled = pl.jit(lambda x: pl.while_loop(lambda c: c[0] < 3, body, (0, x, x[0] * 0))[2])
    x = some_state()
    np.testing.assert_array_equal(compiled(x), x[0] * x[-1] - x[1] - x[2])
    assert compiled.explain(x).count("in place over input") == 1


def test_a_value_that_is_passed_on_unchanged_is_not_copied():
    def body(carried):
        table, at, other, total = carried
        return table, at + 1, other, total + table[at] * other

    @pl.jit
    def run(table, other):
        table, _, other, total = pl.while_loop(lambda c: c[1] < 3, body, (table, 0, other, other))
        return total + table[0] - other

    table, other = np.ones((4000, 67), np.float32), some_state()[0]
    np.testing.assert_array_equal(run(table, other), other * 3 + 1)
    assert run.peak_memory(table, other) < table.nbytes / 10


FILLING = """
    filling (float[n, 4] rows, float[1, 4] row, int64 rounds) => (filled) {
        filled = Loop <body = round (int64 at, bool goes_on, float[n, 4] old) => (again, new) {
            again = Identity (goes_on)
            axes = Constant <value = int64[2] {0, 1}> ()
            place = Unsqueeze (at, axes)
            before = GatherND (old, place)
            sum = Add (before, row)
            new = ScatterND (old, place, sum)
        }> (rounds, "", rows)
    }
"""


def test_an_onnx_loop_writes_in_place():
    feeds = [
        {"rows": some_state()[:, :4].copy(), "row": np.ones((1, 4), "f4"), "rounds": np.array(n)}
        for n in (0, 1, 6)
    ]
    compare(FILLING, *feeds)
    assert writes_in_place(load(parse(FILLING)).explain(feeds[0]))


def test_a_loops_gradient_adds_to_the_rows_that_each_round_read(is_dispatched):
    def loss(rows):
        def body(state):
            n, total = state
            return n + 1, pl.tanh(total * rows[n]) + rows[5 - n]

        start = (pl.asarray(0), pl.ones(3))
        return pl.sum(pl.while_loop(lambda state: state[0] < 6, body, start, max_iterations=6)[1])

    def unrolled(rows):
        total = pl.ones(3)
        for n in range(6):
            total = pl.tanh(total * rows[n]) + rows[5 - n]
        return pl.sum(total)

    rows = pl.asarray(np.linspace(-1, 1, 18, dtype=np.float32).reshape(6, 3))
    gradient = pl.jit(pl.grad(loss))
    np.testing.assert_allclose(gradient(rows), pl.grad(unrolled)(rows), rtol=1e-5, atol=1e-6)
    assert writes_in_place(gradient.explain(rows))


@pytest.mark.cpu_only
def test_a_loops_gradient_sums_each_rounds_repeated_lookups_first():
    def loss(table, rows):
        def body(state):
            return state[0] + 1, state[1] + pl.sum(pl.take(table, rows, axis=0))

        start = (pl.asarray(0), pl.zeros(()))
        return pl.while_loop(lambda state: state[0] < 8192, body, start, max_iterations=8192)[1]

    gradient = pl.jit(pl.grad(loss))(pl.ones(2), np.zeros(4096, np.int64))
    assert gradient.tolist() == [8192 * 4096, 0]


def test_segments_keep_their_values_as_the_arena_grows():
    def spread(library, x):
        early = library.cumulative_sum(x, axis=0)
        first = x[early % 3 == 0]
        table = library.cumulative_sum(first[:, None] + library.arange(300), axis=1)
        second = table[table % 7 < 2]
        return early[::-1] + library.sum(library.cumulative_sum(second, axis=0)), first

    compiled = pl.jit(lambda x: spread(pl, x))
    for factor in (1, 3, 3, 2, 0, 1):
        x = np.arange(1, 500) * factor + (factor == 2)
        pl.release_memory()
        for actual, expected in zip(compiled(x), spread(np, x), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("is_needed_early", [False, True])
def test_a_piece_is_written_into_a_concatenation_once_its_size_is_known(is_needed_early):
    def join(library, x):
        early = x @ x.T
        kept = x[(early if is_needed_early else x)[:, 0] > 1]
        return library.concat([early, kept @ x.T], axis=0)

    compiled = pl.jit(lambda x: join(pl, x))
    for shift in (0, 2, -9):
        x = some_state() + shift
        np.testing.assert_array_equal(compiled(x), join(np, x))
    report = compiled.explain(x)
    assert "concat: concat" in report
    assert report.count("because it is written into a concatenation") == 2 + is_needed_early


@pytest.mark.cpu_only
def test_rows_whose_number_comes_from_data_are_tiled():
    generator = np.random.default_rng(0)
    wide, narrow = (generator.standard_normal(shape, "f4") for shape in [(8, 512), (512, 8)])
    compiled = pl.jit(lambda x: pl.relu(x[x[:, 0] > 0] @ wide) @ narrow)
    rows = generator.standard_normal((30000, 8), "f4")
    for x in (rows, -abs(rows), abs(rows)):
        expected = np.maximum(x[x[:, 0] > 0] @ wide, 0) @ narrow
        np.testing.assert_allclose(compiled(x), expected, rtol=1e-4, atol=1e-3)
    assert "in row tiles" in compiled.explain(x)
    assert sum("contract" in launch.operations for launch in compiled.profile(x)) >= 2


@pytest.mark.cpu_only
def test_programs_share_their_working_memory():
    weight, x = pl.asarray(np.eye(64, dtype=np.float32)), pl.asarray(np.ones((9000, 64), "f4"))
    score = pl.jit(lambda x, mode: pl.sum(pl.tanh(x @ weight)[::-1] @ weight) * len(mode))
    pl.release_memory()
    before = pl.memory_in_use()
    for length in range(1, 7):
        score(x, "a" * length)
    assert pl.memory_in_use() - before < 2 * score.peak_memory(x, "a")
