"""Checks Plait on this machine's GPU, and measures it, in under ten minutes.

Each part has a deadline, and the next runs whether it passed or not. The exit status is the number
of parts that failed. A speed that misses its target is only reported.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent


class Part(NamedTuple):
    seconds: float
    # They run side by side.
    commands: list[list[str | Path]]


def parts_for(device: str, one_in: int = 1) -> dict[str, Part]:
    python = sys.executable
    kind = device.partition(":")[0]
    suites = [f"GpuRandomGraphs.*{shard}" for shard in range(4)] + [
        "GpuSchedules.*",
        "GpuGemv.*",
        "GpuMath.*",
    ]

    def benchmark(name: str, seconds: float) -> Part:
        script = ROOT / "bench/suites/gpu.py"
        return Part(seconds, [[python, script, name, ROOT / "models", "--device", device]])

    return {
        "devices": Part(5, [[ROOT / "site/plait/plait", "devices"]]),
        "operators": Part(80, [[python, ROOT / "check.py", device, str(one_in)]]),
        "pytorch": Part(40, [[python, ROOT / "check_torch.py", device]] if kind == "cuda" else []),
        "graphs": Part(
            35,
            [
                [ROOT / "plait_tests", "--gtest_brief=1", f"--gtest_filter=On/{name}/{kind}"]
                for name in suites
            ],
        ),
        "kernels": benchmark("kernels", 35),
        "weights": Part(
            20,
            [
                [python, ROOT / "bench/models" / script, "fill", ROOT / "models"]
                for script in ("gpu_models.py", "gpu_decoders.py")
            ],
        ),
        "decoding": benchmark("decoding", 60),
        "models": benchmark("models", 255),
        "threads": benchmark("threads", 40),
    }


def kill_session(leader: int) -> None:
    """A benchmark's engines have process groups of their own."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(entry.name)) == leader:
                os.kill(int(entry.name), signal.SIGKILL)


def run_part(part: Part, patience: float, settings: dict[str, str]) -> str:
    deadline = time.monotonic() + part.seconds * patience
    children: list[subprocess.Popen[bytes]] = []
    try:
        for command in part.commands:
            children.append(
                subprocess.Popen(command, env=os.environ | settings, start_new_session=True)
            )
        statuses = [child.wait(max(deadline - time.monotonic(), 0)) for child in children]
    except subprocess.TimeoutExpired:
        return "ran out of time"
    except OSError as error:
        return f"did not start: {error}"
    finally:
        for child in children:
            kill_session(child.pid)
            child.wait()
    return "FAILED" if any(statuses) else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--only",
        action="append",
        choices=parts_for(""),
        help="a part; those after `weights` need it",
    )
    parser.add_argument("--patience", type=float, default=1, help="a factor on the deadlines")
    parser.add_argument("--one-in", type=int, default=1, help="a sample of the operators")
    options = parser.parse_args()
    outcomes = {}
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "PYTHONPATH": f"{ROOT / 'site'}:{ROOT}",
            "PYTHONUNBUFFERED": "1",
            "PLAIT_CACHE_DIR": cache,
            # A missing device must fail the C++ tests, not skip them.
            "PLAIT_TEST_CUDA": "device",
        }
        for name, part in parts_for(options.device, options.one_in).items():
            if options.only and name not in options.only:
                continue
            print(f"\n## {name}\n", flush=True)
            start = time.monotonic()
            outcomes[name] = (run_part(part, options.patience, settings), time.monotonic() - start)
    print("\n## Summary\n")
    for name, (outcome, seconds) in outcomes.items():
        print(f"{name:10}{seconds:5.0f} s  {outcome}")
    return sum(outcome != "passed" for outcome, _ in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
