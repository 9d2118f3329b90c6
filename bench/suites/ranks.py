"""The small GPT's training step on two MPI ranks of one thread, against one, on the same batch."""

import json
import os
import subprocess
import sys

import numpy as np

from bench.harness.report import Result, print_table, ratio_result, spread
from bench.harness.runner import BenchmarkError, Harness, Turn, check_agreement

from .training import SMALL_MODELS, TOLERANCE

TARGET = 1.7
STEPS = 12


def train_on(harness: Harness, ranks: int) -> tuple[float, list[float]]:
    """Returns the seconds for a step, and the first losses. Each turn is an MPI job of its own."""
    program = ["-m", "bench.harness.workloads.training", str(STEPS)]
    command = ["mpirun", "-n", str(ranks), sys.executable, *program]
    settings = {"PLAIT_CACHE_DIR": str(harness.folder / "kernels"), "OPENBLAS_NUM_THREADS": "1"}
    settings |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    # Open MPI would count two hardware threads of one core as one place.
    settings |= {"OMPI_MCA_hwloc_base_use_hwthreads_as_cpus": "1"}
    job = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if job.returncode != 0:
        raise BenchmarkError(f"{ranks} ranks ended with {job.returncode}:\n{job.stderr[-3000:]}")
    times, losses = json.loads(job.stdout)
    return Turn(times, 0, 0).seconds, losses


def run(harness: Harness) -> list[Result]:
    if not harness.wants("gpt"):
        return []
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for number in range(harness.rounds):
        turns = {ranks: train_on(harness, ranks) for ranks in [(1, 2), (2, 1)][number % 2]}
        losses = {f"{ranks} ranks": np.array(turn[1]) for ranks, turn in turns.items()}
        check_agreement("ranks", losses, TOLERANCE)
        for ranks, turn in turns.items():
            seconds[ranks].append(turn[0])
    row = [spread([x * 1e3 for x in times], ".0f") for times in seconds.values()]
    print_table(["Milliseconds", "One rank", "Two ranks"], [[SMALL_MODELS["gpt"], *row]])
    ratios = [one / two for one, two in zip(*seconds.values(), strict=True)]
    result = ratio_result(f"{SMALL_MODELS['gpt']}, two ranks", ratios, "one rank", TARGET)
    result.ratios = []
    return [result]
