"""How Plait behaves inside a program that has other things to do."""

import os
import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import build, load
from tests.support.onnx_text import parse

ENDLESS = """
    spin (float x, bool go) => (y) {
        y = Loop <body = step (int64 i, bool c, float a) => (on, b) {
            on = Identity (c)
            b = Sin (a)
        }> ("", go, x)
    }
"""
PRELUDE = """
import os, random, signal, sys, threading, time
import numpy as np, plait as pl
from tests.deployment.test_guest import ENDLESS, growth, load, long_chain, resident_bytes, states_of
from tests.support.encoders import padded_batch
from tests.support.onnx_text import parse
"""


def start(program, *arguments, **settings):
    words = [sys.executable, "-c", PRELUDE + program, *map(str, arguments)]
    return subprocess.Popen(words, env=os.environ | settings, stdout=subprocess.PIPE, text=True)


def output_of(program, *arguments, **settings):
    process = start(program, *arguments, **settings)
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0
    return output


def states_of(model, batch, length):
    return np.asarray(model(padded_batch(batch, length, 100))["last_hidden_state"])


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def long_chain(nodes):
    def definition(op, x):
        for n in range(nodes):
            x = op("Add", op("Sin", x), np.float32(n))
        return x

    return build(definition, ("x", "float32", ["n"])).SerializeToString()


def test_idle_workers_sleep(small_encoder):
    program = """
states_of(pl.load(sys.argv[1], threads=3), 8, 90)
def states():
    files = [f"/proc/self/task/{task}/stat" for task in os.listdir("/proc/self/task")]
    return [open(file).read().rsplit(")", 1)[1].split()[0] for file in files]
while states().count("R") > 1:
    time.sleep(0.05)
before = time.process_time()
time.sleep(0.5)
print(len(states()), time.process_time() - before)
"""
    threads, seconds = output_of(program, small_encoder, OPENBLAS_NUM_THREADS="1").split()
    assert int(threads) >= 3
    assert float(seconds) < 0.05


def test_the_thread_count_follows_the_affinity_mask():
    program = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(pl.devices()[0][1])"
    assert output_of(program, PLAIT_THREADS="").endswith(", 1 threads\n")


def test_both_sides_of_a_fork_run_and_compile(small_encoder):
    program = """
model = pl.load(sys.argv[1], threads=2)
expected = states_of(model, 8, 90)
child = os.fork()
assert np.array_equal(states_of(model, 8, 90), expected)
assert np.array_equal(states_of(pl.load(sys.argv[1], threads=3), 8, 90), expected)
assert float(pl.sum(pl.ones(10**6) * 3)) == 3e6
if child == 0:
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert output_of(program, small_encoder) == "0\n"


def test_no_signal_gets_a_handler(small_encoder, tmp_path):
    program = """
import re, sys, numpy
def caught():
    # The C library keeps the signals from 32 up for its own threads.
    return int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16) % 2**31
before = caught()
import plait as pl
ids = numpy.ones((8, 90), numpy.int64)
model = pl.load(sys.argv[1], threads=2)
model(input_ids=ids, attention_mask=ids, token_type_ids=ids)
pl.export(model, sys.argv[2])
assert caught() == before
"""
    subprocess.run([sys.executable, "-c", program, small_encoder, tmp_path / "x"], check=True)


def test_a_cancellation_stops_an_endless_loop_and_the_model_stays_usable():
    model, cancellation = load(parse(ENDLESS)), pl.Cancellation()
    threading.Timer(0.1, cancellation.cancel).start()
    with cancellation.watch(), pytest.raises(pl.CancelledError):
        model(x=np.float32(1), go=True)
    assert float(model(x=np.float32(1), go=False)["y"]) == 1


def test_a_cancellation_stops_a_compile():
    cancellation = pl.Cancellation()
    pl.onnx.register_operator("test.guest", "Cancel")(lambda x: (cancellation.cancel(), x)[1])
    proto = parse("g (float[n] x) => (y) { a = test.guest.Cancel (x) y = Sin (a) }")
    proto.opset_import.add(domain="test.guest", version=1)
    with cancellation.watch(), pytest.raises(pl.CancelledError):
        load(proto)


def test_a_cancelled_step_changes_no_state():
    state, cancellation = pl.zeros(100), pl.Cancellation()

    @pl.jit
    def step():
        state[...] = state + 1

    step()
    cancellation.cancel()
    with cancellation.watch(), pytest.raises(pl.CancelledError):
        step()
    assert state.tolist() == [1] * 100


def test_terminate_stops_a_sessions_run():
    session = pl.onnx.InferenceSession(parse(ENDLESS).SerializeToString())
    options, x = pl.onnx.RunOptions(), np.array(1, np.float32)
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(pl.Error, match=r"cancelled|terminate"):
        session.run(None, {"x": x, "go": np.array(True)}, options)
    options.terminate = False
    assert session.run(None, {"x": x, "go": np.array(False)}, options) == [1]


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("model = load(parse(ENDLESS))", "model(x=np.float32(1), go=True)"),
        ("source = long_chain(20_000)", "pl.load(source)"),
    ],
    ids=["loop", "compile"],
)
def test_ctrl_c_stops_the_work_itself(setup, work, tmp_path):
    program = f"""
{setup}
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {work}
except KeyboardInterrupt:
    print("stopped")
"""
    assert output_of(program, PLAIT_CACHE_DIR=str(tmp_path)) == "stopped\n"
    # A compile that ran to its end would have left a hundred kernels.
    assert len(list(tmp_path.glob("*/*.kernel"))) < 50


def test_peak_memory_can_be_asked_for_capped_and_given_back(small_encoder):
    program = """
model, feed = pl.load(sys.argv[1]), padded_batch(64, 60, 100)
model(padded_batch(1, 3, 100))
pl.release_memory()
idle, peak = pl.memory_in_use(), model.peak_memory(feed)
pl.set_memory_limit(idle + peak - 1)
try:
    model(feed)
except pl.Error as error:
    print(error)
pl.set_memory_limit(idle + peak)
model(feed)
assert pl.memory_in_use() > idle + 10**6
# What the last call left is released to make room for another model's.
pl.set_memory_limit(idle + peak + 10**6)
pl.load(sys.argv[1])(feed)
pl.set_memory_limit(None)
model(feed)
before = resident_bytes()
pl.release_memory()
assert pl.memory_in_use() == idle
assert resident_bytes() < before - peak / 2
"""
    assert re.match(r"out of memory: .* under the limit of", output_of(program, small_encoder))


def test_the_peak_of_a_loop_counts_its_body():
    def function(x):
        return pl.while_loop(lambda y: pl.max(y) > 1, lambda y: pl.cumulative_sum(y) / 1e9, x)

    x = pl.ones(100_000)
    assert 800_000 <= pl.jit(function).peak_memory(x) < 1_300_000
    with pytest.raises(pl.UnsupportedError, match="depends on the values"):
        pl.jit(pl.nonzero).peak_memory(x)


def growth(work, rounds):
    """Of resident memory, from the first fifth of the rounds to their end."""
    for n in range(rounds):
        work()
        if n == rounds // 5:
            pl.release_memory()
            warm = resident_bytes()
    pl.release_memory()
    return resident_bytes() - warm


def test_memory_is_flat_over_calls_of_random_shape(small_encoder):
    program = """
model, draw = pl.load(sys.argv[1]), random.Random(0).randint
print(growth(lambda: states_of(model, draw(1, 4), draw(2, 40)), int(sys.argv[2])))
"""
    assert int(output_of(program, small_encoder, 100_000 if EVERYTHING else 3000)) < 1e6


def test_memory_is_flat_over_loads(small_encoder):
    program = "print(growth(lambda: states_of(pl.load(sys.argv[1]), 1, 5), int(sys.argv[2])))"
    assert int(output_of(program, small_encoder, 1000 if EVERYTHING else 50)) < 2e6


def test_eight_threads_share_a_model(small_encoder):
    model = pl.load(small_encoder)
    sizes = [(1 + n % 3, 2 + n % 37) for n in range(400)]
    expected = [states_of(model, *size) for size in sizes]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda size: states_of(model, *size), sizes)
        for _ in range(50):
            pl.release_memory()
    np.testing.assert_equal(list(found), expected)


def test_processes_share_the_cache_though_some_are_killed_while_writing(small_encoder, tmp_path):
    # The limit on a file's size kills a process in the middle of a write.
    program = """
import resource, sys, zlib, signal, numpy as np, plait as pl
if int(sys.argv[2]):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
ids = np.ones((2, 9), np.int64)
states = pl.load(sys.argv[1])(input_ids=ids, attention_mask=ids, token_type_ids=ids)
print(zlib.crc32(np.asarray(states["last_hidden_state"]).tobytes()))
"""

    def launch(limit, cache=tmp_path / "shared"):
        words = [sys.executable, "-B", "-c", program, small_encoder, str(limit)]
        settings = os.environ | {"PLAIT_CACHE_DIR": str(cache)}
        return subprocess.Popen(words, env=settings, stdout=subprocess.PIPE, text=True)

    expected = launch(0, tmp_path / "own").communicate()[0]
    assert launch(300).wait() < 0
    assert not list(tmp_path.glob("shared/*/.*.part"))
    limits = [0 if n % 4 else random.Random(n).randint(100, 3000) for n in range(16)]
    for limit, process in [(limit, launch(limit)) for limit in limits]:
        output = process.communicate()[0]
        assert output == expected or (limit and process.returncode < 0)
