"""Times engines in alternating rounds, each in a process that stays alive throughout.

A shared machine's speed drifts within minutes, so only times from one round are compared. A process
is stopped outside its turn, so that threads which spin while idle disturb nobody.
"""

import os
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.harness.workloads import cores
from bench.models import FOLDER

PEERS = [
    "onnxruntime",
    "openvino",
    "eager",
    "compiled",
    "jax",
    "numba",
    "numpy",
    "llama_cpp",
    "peft",
    "paddle",
]
# A runtime that this environment lacks runs in the interpreter that a variable names.
INTERPRETERS = {
    "openvino": "PEERS_PYTHON",
    "jax": "PEERS_PYTHON",
    "numba": "PEERS_PYTHON",
    "llama_cpp": "LLAMA_PYTHON",
    "peft": "LIBRARIES_PYTHON",
    "paddle": "PADDLE_PYTHON",
    "eager": "TORCH_PYTHON",
    "compiled": "TORCH_PYTHON",
    "backend": "TORCH_PYTHON",
}
# An engine's libraries are imported before the clock starts. Dynamo is among PyTorch's, since
# making an optimiser would import it.
LIBRARIES = {name: ["torch._dynamo"] for name in ("eager", "compiled", "backend")}
# These runtimes have no arena. Unless malloc keeps what they free, each call would fault its pages
# in again.
MALLOC_USERS = {"eager", "compiled", "backend", "jax", "peft"}
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


class BenchmarkError(Exception):
    """An engine failed, or gave a wrong result."""


@dataclass(frozen=True)
class Engine:
    name: str
    # The runtime is "plait", "backend" for Plait inside PyTorch, or one of PEERS.
    runtime: str
    # The function in `workloads` that sets up the work, as MODULE.FUNCTION, and its arguments.
    factory: str
    arguments: dict[str, Any]
    # An engine that rounds differently is only shown: it is neither checked nor the peer to beat.
    is_comparable: bool = True
    processes: int = 1
    # The threads in each process that call at once.
    callers: int = 1


@dataclass
class Start:
    """The cost of setting up and getting a first result. Memory is a peak resident size, in MB."""

    seconds: float
    first_call: float
    memory: float
    idle_memory: float


@dataclass
class Turn:
    """One engine's part of a round."""

    times: list[float]
    elapsed: float
    memory: float

    @property
    def seconds(self) -> float:
        # The first calls refill the caches that the last engine took over.
        return statistics.median(self.times[(len(self.times) + 3) // 5 :])


class Process:
    def __init__(self, engine: Engine, kernel_cache: Path) -> None:
        variable = INTERPRETERS.get(engine.runtime)
        if variable and variable not in os.environ:
            raise BenchmarkError(f"{engine.name} needs an interpreter, named by ${variable}")
        settings = {
            "PLAIT_CACHE_DIR": str(kernel_cache),
            "TORCHINDUCTOR_CACHE_DIR": os.environ.get(
                "TORCHINDUCTOR_CACHE_DIR", str(FOLDER.with_name("inductor"))
            ),
            "JAX_PLATFORMS": "cpu",
        }
        # NumPy's own threads would spin on the cores while an engine starts. But JAX factors
        # matrices with OpenBLAS.
        if engine.runtime != "jax":
            settings["OPENBLAS_NUM_THREADS"] = "1"
        if engine.runtime in MALLOC_USERS:
            settings |= KEEP_FREED_MEMORY
        python = os.environ[variable] if variable else sys.executable
        self.engine = engine
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.child = subprocess.Popen(
            [python, Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | settings,
            process_group=0,
        )
        self.signal(signal.SIGSTOP)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def send(self, request: Any) -> None:
        assert self.child.stdin
        self.signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # `receive` says why.
            pickle.dump(request, self.child.stdin)
            self.child.stdin.flush()

    def receive(self) -> Any:
        assert self.child.stdout
        try:
            reply = pickle.load(self.child.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = self.child.wait()
            self.log.seek(0)
            last_words = self.log.read()[-3000:]
            raise BenchmarkError(f"{self.engine.name} ended with {status}:\n{last_words}") from None
        self.signal(signal.SIGSTOP)
        return reply

    def ask(self, request: Any) -> Any:
        self.send(request)
        return self.receive()

    def start(self) -> Start:
        who = self.engine
        libraries = LIBRARIES.get(who.runtime, [who.runtime])
        return Start(**self.ask((who.factory, who.arguments, libraries, who.callers)))

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.child.communicate()
        self.log.close()


def take_turn(processes: list[Process], seconds: float) -> Turn:
    for process in processes:
        process.send(seconds)
    turns = [Turn(**process.receive()) for process in processes]
    return Turn(
        [time for turn in turns for time in turn.times],
        max(turn.elapsed for turn in turns),
        sum(turn.memory for turn in turns),
    )


def check_agreement(label: str, results: dict[str, NDArray[Any]], tolerance: float) -> None:
    """Holds every result to the first."""
    (first, ours), *others = results.items()
    for name, theirs in others:
        if ours.shape != theirs.shape:
            raise BenchmarkError(f"{label}: {first} gives {ours.shape}, and {name} {theirs.shape}")
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        if not error < tolerance:
            raise BenchmarkError(f"{label}: {first} and {name} differ by {error:.1e}")


@dataclass
class Benchmark:
    """The measurements of several engines on one piece of work. The first engine is judged."""

    label: str
    engines: list[Engine]
    starts: dict[str, Start] = field(default_factory=dict)
    turns: dict[str, list[Turn]] = field(default_factory=dict)
    # The operations or bytes that the machine could do in a second, in each round.
    limits: list[float] = field(default_factory=list)

    @property
    def ours(self) -> str:
        return self.engines[0].name

    @property
    def peers(self) -> list[str]:
        return [x.name for x in self.engines[1:] if x.is_comparable]

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=lambda name: statistics.median(self.seconds(name)))

    def seconds(self, name: str) -> list[float]:
        return [turn.seconds for turn in self.turns[name]]

    def ratios(self, name: str) -> list[float]:
        """Returns how many times as fast as `name` the judged engine was, in each round."""
        pairs = zip(self.seconds(self.ours), self.seconds(name), strict=True)
        return [theirs / ours for ours, theirs in pairs]

    def shares(self, work: float) -> list[float]:
        """Returns the share of the machine's limit that the judged engine reached in each round."""
        pairs = zip(self.seconds(self.ours), self.limits, strict=True)
        return [work / seconds / limit for seconds, limit in pairs]


@dataclass
class Harness:
    """Runs benchmarks, with the folder and the options that they all share."""

    folder: Path
    programs: Path
    rounds: int
    seconds: float
    models: list[str]
    peers: list[str]
    # How many engines may set themselves up at once.
    jobs: int

    def wants(self, key: str) -> bool:
        return not self.models or any(f"{key}-".startswith(f"{x}-") for x in self.models)

    def chosen(self, engines: list[Engine]) -> list[Engine]:
        return [x for x in engines if x.runtime in ("plait", "backend", *self.peers)]

    def limit(self, program: str) -> float:
        return float(subprocess.check_output([self.programs / program, str(cores())])) * 1e9

    def launch(self, engine: Engine, cache: str = "kernels") -> closing[Process]:
        return closing(Process(engine, self.folder / cache))

    @contextmanager
    def started(self, benchmark: Benchmark, jobs: int) -> Iterator[dict[str, list[Process]]]:
        with ThreadPoolExecutor(jobs) as pool, ExitStack() as stack:
            groups = {
                x.name: [stack.enter_context(self.launch(x)) for _ in range(x.processes)]
                for x in benchmark.engines
            }
            # The slowest to start are listed last, so beginning with them shortens the wait.
            everyone = [process for group in groups.values() for process in group][::-1]
            for process, start in zip(everyone, pool.map(Process.start, everyone), strict=True):
                benchmark.starts[process.engine.name] = start
            yield groups

    def run(
        self,
        label: str,
        engines: list[Engine],
        tolerance: float = 1e-4,
        probe: str | None = None,
        length: float = 1,
        jobs: int | None = None,
    ) -> Benchmark:
        """`probe` is the program that measures the machine's limit. `length` scales each turn."""
        print(f"Timing: {label}", file=sys.stderr, flush=True)
        benchmark = Benchmark(label, self.chosen(engines))
        checked = [x.name for x in benchmark.engines if x.is_comparable]
        with self.started(benchmark, jobs or self.jobs) as groups:
            # Asking first also gives those that compile on a second call the time to do so.
            results = {name: [x.ask(None) for x in group][-1] for name, group in groups.items()}
            check_agreement(label, {name: results[name] for name in checked}, tolerance)
            for number in range(self.rounds):
                for name in list(groups)[:: -1 if number % 2 else 1]:
                    if probe and name == benchmark.ours:
                        benchmark.limits.append(self.limit(probe))
                    turn = take_turn(groups[name], self.seconds * length)
                    benchmark.turns.setdefault(name, []).append(turn)
            last = groups[benchmark.ours][0].ask(None)
            check_agreement(
                label, {"the last result": last, "the first": results[benchmark.ours]}, 1e-4
            )
        return benchmark
