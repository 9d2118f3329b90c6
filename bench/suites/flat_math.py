"""Compares plait::math with PyTorch at a million elements, and times its calls on tiny arrays."""

import argparse
import json
import statistics
import subprocess
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

LENGTH = 1_000_000
TINY_LENGTH = 8

UNARY = (
    "abs acos asin atan cos cosh erf exp log log1p negative reciprocal rsqrt sign sin sinh sqrt "
    "square tan tanh"
)
BINARY = "add subtract multiply divide minimum maximum"
COMPARISONS = "not_equal less less_equal greater greater_equal"


def torch_calls() -> dict[str, Callable[[], Any]]:
    """Each call writes into an existing array. PyTorch has no cbrt, sincos or axpby of its own."""
    import torch

    a, b, y, z = (torch.empty(LENGTH).uniform_(0.1, 0.9) for _ in range(4))
    i, j, k = (torch.randint(1000, (LENGTH,), dtype=torch.int32) for _ in range(3))
    p, q, r = (torch.rand(LENGTH) < 0.5 for _ in range(3))
    families = [
        (UNARY, (a,), y),
        (BINARY, (a, b), y),
        (COMPARISONS, (a, b), r),
        ("bitwise_and bitwise_or bitwise_xor", (i, j), k),
        ("logical_and logical_or logical_xor", (p, q), r),
        ("logical_not", (p,), r),
    ]
    calls: dict[str, Callable[[], Any]] = {
        name: partial(getattr(torch, name), *operands, out=result)
        for names, operands, result in families
        for name in names.split()
    }
    return calls | {
        "equal": lambda: torch.eq(a, b, out=r),
        "cbrt": lambda: torch.pow(a, 1 / 3, out=y),
        "cube": lambda: torch.pow(a, 3, out=y),
        "pow": lambda: torch.pow(a, 1.7, out=y),
        "normal_cdf": lambda: torch.special.ndtr(a, out=y),
        "sincos": lambda: (torch.sin(a, out=y), torch.cos(a, out=z)),
        "fill": lambda: y.fill_(1.5),
        "scale": lambda: torch.mul(a, 1.5, out=y),
        "axpy": lambda: y.add_(a, alpha=1.5),
        "axpby": lambda: y.mul_(0.5).add_(a, alpha=1.5),
    }


def seconds_per_call(call: Callable[[], Any], seconds: float) -> float:
    """Returns the median over batches that last about a millisecond each."""
    call()
    calls = 1
    while timeit.timeit(call, number=calls) < 1e-3:
        calls *= 2
    times = [timeit.timeit(call, number=calls)]
    while sum(times) < seconds:
        times.append(timeit.timeit(call, number=calls))
    return statistics.median(times) / calls


def figures(*command: object) -> dict[str, float]:
    printed: dict[str, float] = json.loads(subprocess.check_output(list(map(str, command))))
    return printed


def compare(options: argparse.Namespace) -> None:
    commands = {
        "Plait": (options.math_calls, LENGTH, options.seconds),
        "PyTorch": (options.torch_python, __file__, "--as-torch", "--seconds", options.seconds),
    }
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for number in range(options.rounds):
        for name in list(commands)[:: -1 if number % 2 else 1]:
            rounds[name].append(figures(*commands[name]))
    tiny = figures(options.math_calls, TINY_LENGTH, options.seconds)
    print(f"== plait::math. Medians of {options.rounds} rounds, with their range.")
    print(f"{'':16}{f'{TINY_LENGTH} elements':>12}{'a million':>12}{'PyTorch':>12}   speed ratio")
    medians = []
    for name, tiny_time in tiny.items():
        ours, theirs = ([run[name] for run in runs] for runs in rounds.values())
        ratios = [peer / mine for mine, peer in zip(ours, theirs, strict=True)]
        medians.append(statistics.median(ratios))
        times = "".join(f"{statistics.median(side) * 1e6:9.0f} us" for side in (ours, theirs))
        spread = f"{medians[-1]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:16}{tiny_time * 1e9:9.0f} ns{times}   {spread}")
    print(f"{'geometric mean':55}{statistics.geometric_mean(medians):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--math-calls", help="the program that times Plait")
    parser.add_argument("--torch-python", help="an interpreter that has PyTorch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each function in a round")
    parser.add_argument("--as-torch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_torch:
        calls = torch_calls().items()
        print(json.dumps({name: seconds_per_call(call, options.seconds) for name, call in calls}))
    elif options.math_calls and options.torch_python:
        compare(options)
    else:
        parser.error("--math-calls and --torch-python are required")


if __name__ == "__main__":
    main()
