"""Predicts the speed-up on many cores, from the times of the pieces that their threads would take.

Each core is taken to be as fast as this one is alone. So the prediction shows what the division of
the work allows, and knows nothing of shared caches or memory bandwidth.
"""

import heapq
import json
import subprocess
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.report import Result, spread
from bench.harness.runner import Harness
from bench.models.real_models import images
from tests.support.encoders import padded_batch

from .models import Case

CASES = {
    "bert": Case("BERT-base 8x128", "bert", partial(padded_batch, 8, 128)),
    "resnet50": Case("ResNet-50, batch 8", "resnet50", partial(images, 8, 224, 224)),
}
TARGETS = {16: 12, 64: None}
# This is assumed for starting and joining the threads of one launch.
LAUNCH_SECONDS = 5e-6


def span_of(shares: list[list[float]]) -> float:
    """When the last thread finishes, if each takes its own pieces and then the next share's."""
    if len(shares) == 1:
        return sum(shares[0])
    left = [deque(share) for share in shares]
    free = [(0.0, thread) for thread in range(len(shares))]
    for _ in range(sum(map(len, shares))):
        time, thread = free[0]
        pieces = next(filter(None, left[thread:] + left[:thread]))
        heapq.heapreplace(free, (time + pieces.popleft(), thread))
    return max(free)[0] + LAUNCH_SECONDS


def measure(harness: Harness, model: Path, inputs: Path, threads: int) -> list[dict[str, Any]]:
    command = [str(x) for x in (harness.programs / "task_times", model, inputs, threads)]
    rounds: list[dict[str, Any]] = json.loads(subprocess.check_output(command))
    return rounds


def predicted_seconds(rounds: list[dict[str, Any]]) -> float:
    """A piece counts with its median time, since one interruption would hold up a whole launch."""

    def between_pieces(one: dict[str, Any]) -> float:
        pieces = (sum(share) for launch in one["launches"] for share in launch["shares"])
        return float(one["seconds"] - sum(pieces))

    total = float(np.median([between_pieces(one) for one in rounds]))
    for launch in zip(*(one["launches"] for one in rounds), strict=True):
        shares = zip(*(one["shares"] for one in launch), strict=True)
        total += span_of([np.median(share, axis=0).tolist() for share in shares])
    return total


def run(harness: Harness) -> list[Result]:
    results = []
    for key in filter(harness.wants, CASES):
        case, inputs = CASES[key], harness.folder / f"{key}.npz"
        np.savez(inputs, allow_pickle=False, **case.feed())
        rounds = [
            {n: predicted_seconds(measure(harness, case.path(), inputs, n)) for n in (1, *TARGETS)}
            for _ in range(harness.rounds)
        ]
        for cores, target in TARGETS.items():
            gains = [seconds[1] / seconds[cores] for seconds in rounds]
            result = Result(f"{case.label}, predicted on {cores} cores", spread(gains, ".1f", "x"))
            if target is not None:
                result.target, result.is_met = f"{target}x", bool(np.median(gains) >= target)
            results.append(result)
    return results
