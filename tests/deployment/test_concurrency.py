"""Threads, forks, handlers and exits lose no update, repeat no draw, and never hang."""

import concurrent.futures
import contextlib
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest

import plait as pl
from tests.support import onnx_graphs


def in_threads(action, times):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: action(), range(times)))


def run(program, tmp_path):
    (script := tmp_path / "program.py").write_text(
        f"import numpy as np\nimport plait as pl\n{program}"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_threads_lose_no_update():
    total, given = pl.zeros(20_000), pl.zeros(20_000)

    def add(x):
        x += 1

    compiled, twice = pl.jit(lambda: add(total)), pl.jit(lambda: (add(total), add(total)))
    on_an_argument = pl.jit(add)
    in_threads(lambda: (compiled(), twice(), add(total), on_an_argument(given)), 100)
    assert (set(total.tolist()), set(given.tolist())) == ({400}, {100})


def test_threads_all_see_a_tensor_that_was_replaced_before_they_called():
    held = {"weight": pl.zeros(())}
    read = pl.jit(lambda: held["weight"] + 0)
    read()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for value in range(300):
            held["weight"] = pl.asarray(np.float32(value))
            assert in_threads(lambda: read().item(), 4) == [value] * 4
    finally:
        sys.setswitchinterval(interval)


def test_threads_repeat_no_draw():
    def draw():
        return pl.random.uniform((5000,), dtype=pl.float64)

    def in_a_gradient():
        return pl.grad(lambda x: pl.sum(x * draw()))(pl.ones(5000, dtype=pl.float64))

    def in_a_branch():
        return pl.cond(pl.asarray(True), draw, draw)

    ways = [draw, pl.jit(draw), pl.jit(lambda: draw() * 1), in_a_gradient, in_a_branch]
    draws = np.ravel(in_threads(lambda: [float(way()[0]) for way in ways], 40))
    assert len(set(draws)) == draws.size


def test_a_callback_cannot_update_what_its_call_is_updating():
    total = pl.zeros(())
    meddle = pl.register_function(
        "meddle", lambda x: total.__iadd__(1) and x, shape_rule=lambda x: [(x.dtype, x.shape)]
    )
    with pytest.raises(pl.Error, match="while the call that it runs in does the same"):
        pl.jit(lambda: total.__iadd__(meddle(total)))()
    assert float(total) == 0


@contextlib.contextmanager
def calling_on_a_signal(action):
    outcomes = []

    def handler(*_):
        try:
            outcomes.append(action())
        except pl.Error as error:
            outcomes.append(str(error))

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = handler
            warnings.simplefilter("always")
            yield outcomes
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_warning_handler_that_calls_what_is_being_compiled_gets_an_error():
    negate = pl.register_function("negate", np.negative, shape_rule=lambda x: [(x.dtype, x.shape)])
    function, x = pl.jit(lambda x: negate(x) + 3, device="opencl"), np.ones(2, np.float32)
    with calling_on_a_signal(lambda: function(x)) as outcomes:
        assert function(x).tolist() == [2, 2]
    assert len(outcomes) == 1
    assert "while that was being compiled" in outcomes[0]


def test_a_signal_handler_that_calls_a_compiling_model_gets_an_error():
    def signalling(x):
        signal.raise_signal(signal.SIGUSR1)
        return x

    pl.onnx.register_operator("test.handlers", "Signal")(signalling)
    definition = onnx_graphs.build(
        lambda op, x: op("Signal", x, domain="test.handlers"), ("x", np.float32, None)
    )
    definition.opset_import.add(domain="test.handlers", version=1)
    # An output without a type would have the model traced at load.
    definition.graph.output[0].type.tensor_type.elem_type = onnx_graphs.FLOAT
    model, x = onnx_graphs.load(definition), np.ones(2, np.float32)
    with calling_on_a_signal(lambda: model(x=x)) as outcomes:
        assert model(x=x)["y"].tolist() == [1, 1]
    assert "while that was being compiled" in outcomes[0]


BUSY_THREADS = """
import itertools, threading, time
x, state = np.ones((64, 64), np.float32), pl.zeros(100_000)
step = pl.jit(lambda: state.__iadd__(1))
sizes = itertools.count(2)

def lazily():
    y = pl.asarray(x)
    for _ in range(30):
        y = pl.tanh(y) + 1
    np.asarray(y)

def forever(action):
    while True:
        action()

gradient = pl.grad(lambda y: pl.sum(y * y))
for action in [lazily, step, lambda: gradient(x), lambda: pl.jit(pl.exp)(pl.ones(next(sizes)))]:
    threading.Thread(target=forever, args=(action,), daemon=True).start()
time.sleep(0.3)
"""


def test_the_process_exits_while_daemon_threads_compute_trace_and_compile(tmp_path):
    assert [run(f"{BUSY_THREADS}print('done')", tmp_path) for _ in range(3)] == ["done\n"] * 3


def test_a_child_works_whatever_other_threads_were_doing(tmp_path):
    program = """
import os, signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)
for _ in range(12):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        before = np.unique(np.asarray(state))
        step()
        lazily()
        os._exit(int(len(before) != 1 or float(pl.jit(pl.max)(state)) != before[0] + 1))
    print(os.waitpid(child, 0)[1], end="")
"""
    assert run(BUSY_THREADS + program, tmp_path) == "0" * 12


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_draw_their_own_numbers_and_the_same_on_each_run(method, tmp_path):
    program = f"""
import multiprocessing
compiled = pl.jit(lambda: pl.random.uniform(()))

def draw():
    print(float(compiled()), float(pl.random.uniform(())), flush=True)

if __name__ == "__main__":
    for _ in range(3):
        worker = multiprocessing.get_context({method!r}).Process(target=draw)
        worker.start()
        worker.join()
    draw()
"""
    draws = run(program, tmp_path).split()
    assert len(set(draws)) == 8
    assert run(program, tmp_path).split() == draws
