"""Prints how many cases of the `onnx` package's suite pass on Plait and on ONNX Runtime.

A case that is skipped, crashes or hangs counts as failed.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import re
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import onnx

from tests.support.onnx_suite import CASES, Suite

SECONDS_FOR_A_CASE = 300

Prepare = Callable[[onnx.ModelProto], Any]


def open_plait(device: str) -> Prepare:
    import plait.onnx.backend

    return functools.partial(plait.onnx.backend.prepare, device=device)


def open_onnxruntime() -> Prepare:
    # Or it would not try the opsets that are newer than itself.
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
    import onnxruntime.backend

    onnxruntime.set_default_logger_severity(4)
    return functools.partial(onnxruntime.backend.prepare, device="CPU")


RUNTIMES: dict[str, Callable[[], Prepare]] = {
    "plait": functools.partial(open_plait, "CPU"),
    "onnxruntime": open_onnxruntime,
    "opencl": functools.partial(open_plait, "opencl"),
    "cuda": functools.partial(open_plait, "cuda"),
    "ascend": functools.partial(open_plait, "ascend"),
}


def work(runtime: str, names: list[str], results: Connection) -> None:
    warnings.simplefilter("ignore")
    suite = Suite(RUNTIMES[runtime]())
    for name in names:
        try:
            suite.run(name)
            results.send("")
        except Exception as error:
            results.send(f"{type(error).__name__}: {' '.join(str(error).split())}")


def find_failures(runtime: str, names: list[str]) -> dict[str, str]:
    """Why each failed. The cases run in a child process, and in a new one after a crash."""
    context = multiprocessing.get_context("fork")
    outcomes: list[str] = []
    while len(outcomes) < len(names):
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(runtime, names[len(outcomes) :], sender))
        child.start()
        sender.close()
        with contextlib.suppress(EOFError):
            while results.poll(SECONDS_FOR_A_CASE):
                outcomes.append(results.recv())
        child.kill()
        child.join()
        if len(outcomes) < len(names):
            outcomes.append(f"Crashed or hung: exit code {child.exitcode}")
    return {name: outcome for name, outcome in zip(names, outcomes, strict=True) if outcome}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runtime",
        choices=RUNTIMES,
        action="append",
        help="the first two by default; the others are Plait on that device",
    )
    parser.add_argument("--cases", default="", help="a pattern that their names must contain")
    parser.add_argument("--failures", action="store_true", help="list them, with their errors")
    options = parser.parse_args()
    chosen = {
        kind: [name for name in sorted(cases) if re.search(options.cases, name)]
        for kind, cases in CASES.items()
    }
    print(f"The suite of onnx {onnx.__version__}")
    for runtime in options.runtime or list(RUNTIMES)[:2]:
        for kind, names in chosen.items():
            if not names:
                continue
            failures = find_failures(runtime, names)
            passed = len(names) - len(failures)
            share = passed / len(names)
            print(f"{runtime:12}{kind:7}{passed:5} of {len(names):4}  {share:6.1%}", flush=True)
            for name, reason in failures.items() if options.failures else ():
                print(f"  {name}: {reason[:200]}")


if __name__ == "__main__":
    main()
