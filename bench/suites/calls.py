"""Times the call of a compiled function on tiny tensors, which is all overhead."""

import statistics
import timeit
from collections.abc import Callable

import plait as pl

ROUNDS = 9
CALLS = 20_000


def report(label: str, call: Callable[[], object]) -> None:
    call()
    times = [seconds / CALLS * 1e6 for seconds in timeit.repeat(call, number=CALLS, repeat=ROUNDS)]
    print(f"| {label} | {statistics.median(times):.2f} ({min(times):.2f}-{max(times):.2f}) |")


def main() -> None:
    x, y, weight = (pl.asarray([1.0, 2.0, 3.0, 4.0]) for _ in range(3))
    one = pl.jit(lambda x: x * 2 + 1)
    two = pl.jit(lambda x, y: (x + y, x * y))
    captured = pl.jit(lambda x: x * weight)
    print("| A cached call | Microseconds |\n|---|---|")
    report("one tensor in, one out", lambda: one(x))
    report("two in, two out", lambda: two(x, y))
    report("one in, one captured, one out", lambda: captured(x))


if __name__ == "__main__":
    main()
