"""Times Plait against its peers, and prints each figure beside its target, in Markdown.

A missed target is only reported. An engine that fails or disagrees makes the exit status 1.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.harness import chart
from bench.harness.report import Result, print_results
from bench.harness.runner import PEERS, BenchmarkError, Harness
from bench.harness.workloads import cores
from bench.harness.workloads.searches import SEARCHES
from bench.models.large_graphs import GRAPHS
from bench.models.past_limits import PAST_LIMITS
from bench.models.zoo import ZOO
from bench.suites import (
    attention,
    backend,
    decoding,
    finetuning,
    front_ends,
    kernels,
    language_models,
    lm_serving,
    many_cores,
    models,
    paddle_programs,
    products,
    published,
    quantised,
    ranks,
    scaling,
    scientific,
    serving,
    small_work,
    startup,
    training,
    trees,
    wide,
)

Suite = Callable[[Harness], list[Result]]

WITH_TARGETS: dict[str, Suite] = {
    "models": models.against_peers,
    "wide": wide.speed,
    "wide-start": wide.start,
    "searches": small_work.searches,
    "session": small_work.session_call,
    "trees": trees.run,
    "training": training.resnet,
    "matmul": products.large,
    "decoding": decoding.run,
    "quantised": quantised.run,
    "kernels": kernels.run,
    "attention": attention.run,
    "symbolic": models.symbolic,
    "front-ends": front_ends.run,
    "exports": models.exports,
    "startup": startup.run,
    "refusals": scaling.refusals,
    "scaling": scaling.compiles,
    "threads": models.threads,
    "many-cores": many_cores.run,
    "serving": serving.run,
    "backend-inference": backend.inference,
    "backend-training": backend.training,
    "scientific": scientific.run,
    "ranks": ranks.run,
}
ON_REQUEST: dict[str, Suite] = {
    "published": published.run,
    "chains": products.chains,
    "small-training": training.small,
    "compute": products.computed,
    "paddle": paddle_programs.run,
    "lm": language_models.speed,
    "lm-serving": lm_serving.run,
    "finetuning": finetuning.run,
    "lm-start": language_models.start,
    "lm-fidelity": language_models.fidelity,
}
SUITES = WITH_TARGETS | ON_REQUEST


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    keys = [*models.CASES, "gpt2", "gpt2-int4", "bert-bfloat16", *quantised.INT8_MODELS]
    keys += kernels.KERNELS
    keys += [*attention.KINDS, *training.SMALL_MODELS, "smollm2", "t5", *GRAPHS, *PAST_LIMITS]
    keys += [*front_ends.DECODERS, *language_models.KEYS, *scientific.KEYS, *ZOO, *SEARCHES]
    keys += [*trees.MODELS, *paddle_programs.MODELS]
    add = parser.add_argument
    add("--programs", type=Path, default=Path("build/bench"), help="the folder with fma_peak")
    add("--only", choices=SUITES, action="append", help=f"by default, up to {[*WITH_TARGETS][-1]}")
    add("--model", action="append", help=f"a row, or its name up to a dash: {', '.join(keys)}")
    add("--peer", choices=PEERS, action="append", help="all, by default")
    add("--rounds", type=positive, default=5)
    add("--seconds", type=float, default=0.3, help="for each engine in a round")
    add("--jobs", type=positive, default=cores(), help="engines that set up at once")
    add("--chart", type=Path, help="where to write an SVG chart of the ratios")
    return parser.parse_args()


def run_suites(harness: Harness, names: list[str]) -> tuple[list[list[Result]], list[str]]:
    """The results of each suite, and the names of those that failed."""
    groups, failed = [], []
    for name in names:
        print(f"### {name.capitalize()}\n", flush=True)
        start = time.monotonic()
        try:
            groups.append(SUITES[name](harness))
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            failed.append(name)
        print(f"The suite {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return groups, failed


def main() -> None:
    options = parse_options()
    print(f"{cores()} cores. Medians of {options.rounds} rounds, with their range.\n")
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(
            Path(folder),
            options.programs.absolute(),
            options.rounds,
            options.seconds,
            options.model or [],
            options.peer or PEERS,
            options.jobs,
        )
        groups, failed = run_suites(harness, options.only or list(WITH_TARGETS))
    if any(groups):
        print("### Results\n")
        print_results([result for group in groups for result in group])
        if options.chart:
            options.chart.write_text(chart.draw(groups))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
    if not any(groups):
        sys.exit("No row has such a model and such a peer")


if __name__ == "__main__":
    main()
