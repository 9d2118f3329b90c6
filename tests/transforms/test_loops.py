"""Loops against plain Python, whether they are one kernel or are dispatched round by round."""

import re
import threading
from functools import partial

import numpy as np
import pytest

import plait as pl
from tests.support.checks import schedules

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape)


def close(actual, expected):
    for ours, theirs in zip(pl.tree_leaves(actual), pl.tree_leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


def unrolled(f, init, xs, reverse=False):
    ys = [None] * xs.shape[0]
    for n in range(xs.shape[0])[:: -1 if reverse else 1]:
        init, ys[n] = f(init, xs[n])
    return init, pl.stack(ys)


def recurrence(scan, reverse=False):
    def run(w, h, xs):
        def step(h, x):
            after = pl.tanh(h @ w + x)
            return after, pl.sum(after * x, axis=-1)

        return scan(step, h, xs, reverse=reverse)

    return run


def total(function):
    return lambda *given: sum(pl.sum(pl.sin(x)) for x in pl.tree_leaves(function(*given)))


def arrays(*shapes):
    return [pl.asarray(noise(*shape) / 2) for shape in shapes]


def kernels_of(function, *arguments):
    return schedules(pl.jit(function).explain(*arguments))


@pytest.mark.portable(one_in=2)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_and_its_gradient_on_any_device(reverse):
    given = noise(3, 3), noise(3), noise(7, 3)
    with pl.use_device("reference"):
        plain = pl.value_and_grad(total(recurrence(unrolled, reverse)), (0, 2))
        expected = pl.tree_map(np.asarray, plain(*map(pl.asarray, given)))
    close(pl.jit(pl.value_and_grad(total(recurrence(pl.scan, reverse)), (0, 2)))(*given), expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("batch", "width"), [((), 1), ((), 3), ((19,), 2), ((5,), 40)])
def test_scan_and_its_derivatives(batch, width, reverse):
    given = arrays((width, width), (*batch, width), (11, *batch, width))
    ours, plain = recurrence(pl.scan, reverse), recurrence(unrolled, reverse)
    for transform in (
        lambda f: f,
        lambda f: pl.grad(total(f), (0, 1, 2)),
        lambda f: lambda *x: pl.jvp(f, x, x),
        lambda f: pl.grad(total(pl.grad(total(f), 1)), (0, 2)),
    ):
        close(pl.jit(transform(ours))(*given), transform(plain)(*given))


@pytest.mark.parametrize("in_axes", [(0, 0, 0), (None, 0, None), (None, None, 0), (0, None, None)])
@pytest.mark.parametrize("size", [1, 3, 8, 21])
def test_scan_under_vmap(in_axes, size):
    shapes = (2, 2), (2,), (150, 2)
    given = arrays(
        *[s if axis is None else (size, *s) for s, axis in zip(shapes, in_axes, strict=True)]
    )
    both = pl.value_and_grad(total(recurrence(pl.scan)), (0, 1, 2))
    one = pl.jit(both)
    each = [
        one(*[x if axis is None else x[n] for x, axis in zip(given, in_axes, strict=True)])
        for n in range(size)
    ]
    close(pl.jit(pl.vmap(both, in_axes))(*given), pl.tree_map(lambda *x: pl.stack(x), *each))


def test_one_program_serves_all_lengths_and_batches():
    both = pl.vmap(pl.value_and_grad(total(recurrence(pl.scan)), (1, 2)), (None, 0, 0))
    compiled = pl.jit(both)
    for size, length in [(3, 5), (4, 6), (17, 9), (8, 30), (9, 2)]:
        given = arrays((2, 2), (size, 2), (size, length, 2))
        with pl.use_device("reference"):
            expected = pl.tree_map(np.asarray, both(*given))
        close(compiled(*given), expected)
    assert compiled.compile_count == 2


def test_the_results_of_an_inner_branch_or_loop_stay_apart():
    def body(i, x):
        first, second = pl.cond(i > 0, lambda: (x * 2, x * 3), lambda: (x, -x * 5))
        third, fourth = pl.fori_loop(0, i, lambda _, s: (s[1], s[0] + 1), (first - second, x))
        return third - fourth

    assert pl.jit(lambda x: pl.fori_loop(0, 3, body, x))(pl.ones(())).item() == -18


def test_a_scan_of_no_rows():
    carry, ys = pl.jit(recurrence(pl.scan))(*arrays((2, 2), (2,), (0, 2)))
    assert (carry.shape, ys.shape) == ((2,), (0,))


def test_small_loops_are_one_kernel_and_a_gradient_two():
    run = recurrence(pl.scan)
    given = arrays((3, 3), (3,), (1000, 3))
    assert kernels_of(run, *given) == ["loop"]
    assert kernels_of(pl.value_and_grad(total(run)), *given).count("loop") == 2
    many = arrays((3, 3), (100, 3), (100, 1000, 3))
    assert kernels_of(pl.vmap(run, (None, 0, 0)), *many).count("loop") == 1


def test_results_do_not_depend_on_the_threads():
    given = arrays((2, 2), (1001, 2), (1001, 50, 2))
    run = pl.vmap(recurrence(pl.scan), (None, 0, 0))
    one, three = (pl.jit(run, threads=threads)(*given)[1] for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_a_plain_number_takes_the_type_that_the_body_gives_it():
    carry, _ = pl.scan(lambda c, x: (c + x, None), 0.1, pl.asarray(np.ones(3)))
    assert (carry.dtype, float(carry)) == (np.float64, 0.1 + 1 + 1 + 1)


@pytest.mark.portable(one_in=2)
def test_fori_loop():
    def add_squares(lower, upper):
        return pl.fori_loop(lower, upper, lambda i, total: total + i * i, 0)

    assert [int(add_squares(*ends)) for ends in [(0, 4), (-2, 20), (5, 2)]] == [14, 2475, 0]
    ends = pl.asarray([0, 4, 20, 3, 1])
    assert pl.jit(pl.vmap(add_squares, (None, 0)))(1, ends).tolist() == [0, 14, 2470, 5, 0]
    assert float(pl.grad(lambda x: pl.fori_loop(2, 5, lambda i, y: y * x * i, x))(1.0)) == 96


@pytest.mark.portable(one_in=2)
def test_switch_clamps_its_index():
    cases = [lambda x: x + 1, lambda x: x * x, pl.negative]
    indices, x = pl.asarray([-3, 0, 1, 2, 9]), pl.asarray(3.0)
    assert [float(pl.switch(n, cases, x)) for n in indices] == [4, 4, 9, -3, -3]
    slopes = pl.vmap(pl.grad(lambda x, n: pl.switch(n, cases, x)), (None, 0))
    assert slopes(x, indices).tolist() == [1, 1, 6, -1, -1]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 7])
def test_associative_scan_keeps_the_order_of_its_operands(length, reverse):
    matrices = noise(3, length, 2, 2)
    expected = np.flip(matrices, 1).copy() if reverse else matrices.copy()
    for n in range(1, length):
        expected[:, n] = expected[:, n - 1] @ expected[:, n]
    found = pl.associative_scan(pl.matmul, matrices, reverse=reverse, axis=1)
    close(found, np.flip(expected, 1) if reverse else expected)


def collatz_path(n):
    def step(state):
        n, i, path = state
        path[i] = n
        return pl.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), i + 1, path

    return pl.while_loop(lambda s: s[0] != 1, step, (n, 0, pl.zeros(200, dtype=pl.int64)))[1:]


def test_positions_of_a_batch_end_their_loops_apart():
    starts = pl.arange(1, 38)
    mapped = pl.jit(pl.vmap(collatz_path))
    steps, paths = mapped(starts)
    for start, number, path in zip(starts.tolist(), steps.tolist(), paths.tolist(), strict=True):
        expected = [start]
        while expected[-1] != 1:
            expected.append(3 * expected[-1] + 1 if expected[-1] % 2 else expected[-1] // 2)
        assert (number, path) == (len(expected) - 1, expected[:-1] + [0] * (200 - number))
    assert schedules(mapped.explain(starts)).count("loop") == 1


def test_a_finished_position_neither_fails_nor_spoils_a_gradient():
    def run(xs, n):
        body = lambda s: (s[0] + 1, s[1] + pl.sqrt(xs[s[0]]))  # noqa: E731
        return pl.while_loop(lambda s: s[0] < n, body, (0, 0.0), max_iterations=9)[1]

    xs = np.tril(np.full((5, 4), 4.0), -1)
    values, slopes = pl.jit(pl.vmap(pl.value_and_grad(run)))(xs, np.arange(5))
    close((values, slopes), (2.0 * np.arange(5), xs / 16))
    close(pl.jit(pl.grad(total(pl.vmap(run))))(xs, np.arange(5)), xs / 16 * np.cos(values)[:, None])


def fibonacci_like(rate, width, length):
    def fill(i, rows):
        rows[i] = rate * rows[i - 1] + pl.sin(rows[i - 2])
        return rows

    return pl.fori_loop(2, length, fill, pl.ones((length, width), dtype=pl.float64))


@pytest.mark.parametrize("width", [2, 300])
def test_a_table_that_is_read_and_written_records_only_its_rows(width):
    rate, step = pl.asarray(np.float64(0.5)), 1e-6
    slope = pl.jit(pl.grad(lambda rate, length: pl.sum(fibonacci_like(rate, width, length))))
    ends = [float(pl.sum(fibonacci_like(rate + shift, width, 100))) for shift in (step, -step)]
    np.testing.assert_allclose(slope(rate, 100), (ends[0] - ends[1]) / (2 * step), rtol=1e-6)
    assert slope.peak_memory(rate, 2000) < 12 * 2000 * width * 8


def smeared(t, i):
    t = t.copy()
    t[i + 1 : i + 4] = pl.tanh(t[i : i + 3])
    return t


def if_odd(i, if_true, if_false):
    return pl.cond(pl.asarray(i % 2 == 1), if_true, if_false)


# Each gives what round `i` takes from `x`. `loop` is `fori_loop`, or its equal in plain Python.
LOOKUPS = {
    "a window": lambda loop, x, i: x[i : i + 3],
    "rows that repeat": lambda loop, x, i: x[i + pl.asarray([0, 2, 0])],
    "a batch of windows": lambda loop, x, i: pl.vmap(lambda k: x[i + k : i + k + 3])(pl.arange(2)),
    "a view": lambda loop, x, i: x.T[:, i],
    "a derived table": lambda loop, x, i: (x * x)[i],
    "a branch": lambda loop, x, i: if_odd(i, lambda: x[i], lambda: x[1:][i] * 2),
    "an inner loop": lambda loop, x, i: loop(0, 9, lambda j, s: s * x[i + j % 2], x[i]),
    "a checkpoint": lambda loop, x, i: pl.checkpoint(lambda: pl.sin(x[i]))(),
}
WRITES = {
    "in the round": lambda loop, i, t: smeared(t, i),
    "in a branch": lambda loop, i, t: if_odd(i, lambda: smeared(t, i), lambda: t),
    "in an inner loop": lambda loop, i, t: loop(0, 9, lambda j, t: smeared(t, i + j % 2), t),
}


def plain_loop(lower, upper, body, state):
    for i in range(lower, upper):
        state = body(i, state)
    return state


def check_cost_of_rounds(run, width):
    """The gradient is right, and no round makes a whole table other than by writing in place."""
    slope, x = pl.jit(pl.grad(lambda x: run(pl.fori_loop, x))), pl.asarray(noise(9, width))
    close(slope(x), pl.jit(pl.grad(lambda x: run(plain_loop, x)))(x))
    large = pl.jit(pl.grad(lambda x: run(pl.fori_loop, x)))
    assert large.peak_memory(noise(1009, width)) < 100 * 1009 * width * 8
    report = large.explain(noise(1009, width))
    inside = "\n".join(line for line in report.splitlines() if "|" in line)
    for step in re.split(r"\| +\d+  ", inside):
        if re.search(r"stores .*\b100[89]\b", step):
            assert re.match("scatter|host|loop", step), report
            assert "new copy" not in step, report


@pytest.mark.parametrize("width", [2, 50])
@pytest.mark.parametrize("name", LOOKUPS)
def test_the_gradient_of_a_lookup_costs_only_its_rows(name, width):
    def run(loop, x):
        def body(i, s):
            return pl.tanh(s / 2 + pl.mean(LOOKUPS[name](loop, x, i)))

        return loop(0, x.shape[0] - 4, body, x[0, 0])

    check_cost_of_rounds(run, width)


@pytest.mark.parametrize("width", [2, 50])
@pytest.mark.parametrize("name", WRITES)
def test_the_gradient_of_a_write_to_a_window_costs_only_its_rows(name, width):
    def run(loop, x):
        return pl.sum(loop(0, x.shape[0] - 4, partial(WRITES[name], loop), x) ** 2)

    check_cost_of_rounds(run, width)


@pytest.mark.portable(one_in=2)
@pytest.mark.parametrize("step", [1, 2, -1])
def test_windows_at_traced_offsets(step):
    x, starts = noise(9, 2), np.array([3, 4, 5, -5])

    def read(x, i):
        return x[i : i + 3 * step if step < 2 else 4 + i : step]

    def write(x, i):
        x = x * 1
        x[i : i + 3 * step if step < 2 else 4 + i : step] *= 2
        return x

    for function in (read, write):
        expected = [function(x, int(i)) for i in starts]
        close(pl.jit(pl.vmap(function, (None, 0)))(x, starts), np.stack(expected))
        slopes = [pl.grad(total(function))(x, int(i)) for i in starts]
        close(pl.jit(pl.vmap(pl.grad(total(function)), (None, 0)))(x, starts), pl.stack(slopes))


@pytest.mark.parametrize("start", [3, -1, -5])
def test_a_window_past_an_end_is_an_error(start):
    with pytest.raises(pl.ArgumentError, match="out of range"):
        pl.jit(lambda x, i: x[i : i + 2])(pl.ones(4), pl.asarray(start))


def test_a_failed_lookup_ends_a_loop_that_would_not_end():
    search = pl.jit(lambda xs: pl.while_loop(lambda i: xs[i] != 7, lambda i: i + 1, 0))
    with pytest.raises(pl.ArgumentError, match="index 5 is out of range"):
        search(pl.zeros(5))
    assert int(search(pl.asarray([0.0, 0, 7, 0, 0]))) == 2


def test_work_moves_out_of_a_loop_only_if_it_cannot_fail_there():
    def run(xs, i, n):
        return pl.while_loop(lambda s: s < n, lambda s: s + pl.exp(xs)[i], 0.0)

    assert float(pl.jit(run)(pl.zeros(1000), pl.asarray(5000), pl.asarray(0))) == 0


def test_an_endless_kernel_can_be_cancelled():
    endless = pl.jit(lambda x: pl.while_loop(lambda y: y > 0, lambda y: y * 0.5 + 1, x))
    assert float(endless(pl.asarray(0.0))) == 0
    cancellation = pl.Cancellation()
    threading.Timer(0.05, cancellation.cancel).start()
    with cancellation.watch(), pytest.raises(pl.CancelledError):
        endless(pl.asarray(1.0))


def test_a_large_loop_hoists_and_prepacks_what_does_not_change():
    def run(w, h):
        return pl.fori_loop(0, 50, lambda _, h: pl.tanh(h @ pl.sin(w).T), h)

    w, h = arrays((64, 64), (8, 64))
    expected = np.asarray(h)
    for _ in range(3):
        expected = np.tanh(expected @ np.sin(w).T)
    close(pl.fori_loop(0, 3, lambda _, h: pl.tanh(h @ pl.sin(w).T), h), expected)
    (loop,) = [row for row in pl.jit(run).profile(w, h) if row.inside]
    assert [(row.operations, row.launches) for row in loop.inside] == [("contract, tanh", 50)]
    assert sum(row.seconds for row in loop.inside) <= loop.seconds


def test_checkpoints_trade_memory_for_time():
    def layer(h, _):
        for _ in range(6):
            h = pl.sin(h)
        return h, None

    def slope(body):
        return pl.jit(pl.grad(lambda h: pl.sum(pl.scan(body, h, length=100)[0])))

    (h,) = arrays((50, 50))
    plain, saving = slope(layer), slope(pl.checkpoint(layer))
    close(saving(h), plain(h))
    assert saving.peak_memory(h) < 120 * h.size * 8 < plain.peak_memory(h) / 3


def test_a_checkpoint_outside_loops_is_not_merged_with_the_first_run():
    def block(h, w):
        return pl.tanh(pl.tanh(pl.tanh(h @ w) @ w) @ w)

    def slope(wrap):
        def loss(w, h):
            for _ in range(8):
                h = wrap(block)(h, w)
            return pl.sum(h)

        return pl.jit(pl.grad(loss))

    w, h = arrays((16, 16), (2000, 16))
    plain, saving = slope(lambda f: f), slope(pl.checkpoint)
    close(saving(w / 4, h), plain(w / 4, h))
    assert saving.peak_memory(w, h) < 0.7 * plain.peak_memory(w, h)


def test_a_print_in_a_differentiated_loop_happens_once_a_round(capfd):
    def step(y, x):
        pl.print("round")
        return y * x, None

    assert float(pl.jit(pl.grad(lambda y: pl.scan(step, y, pl.full(3, 2.0))[0]))(1.0)) == 8
    assert capfd.readouterr().out.count("round") == 3


def test_a_loop_carries_complex_numbers():
    z = noise(4) + 1j * noise(4)
    close(
        pl.jit(lambda z: pl.fori_loop(0, 20, lambda _, y: y * z / abs(z), z))(z),
        z**21 / abs(z) ** 20,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.scan(lambda c, x: (c, x), 0), "rows or a length"),
        (lambda: pl.scan(lambda c, x: (c, x), 0, [pl.ones(2), pl.ones(3)]), "lengths 2 and 3"),
        (lambda: pl.scan(lambda c, _: c, 0, length=2), "must return a pair"),
        (lambda: pl.scan(lambda c, x: (x, c), pl.ones(2), pl.ones((3, 4))), "must be f32.2."),
        (lambda: pl.fori_loop(0.5, 2, lambda _, y: y, 0), "fori_loop"),
        (lambda: pl.switch(0, []), "there must be a case"),
        (lambda: pl.switch(0, [lambda: pl.ones(1), lambda: pl.ones(2)]), "case 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(pl.ArgumentError, match=message):
        call()
