"""Runs the fuzz targets on seeded corpora. What they add and find is kept beside the program."""

import argparse
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz.seeds import SEEDS

# For-- quick : how many seeds a target gets, and how many inputs it tries.
QUICK = {
    "onnx": (60, 1500),
    "model": (25, 100),
    "npy": (60, 4000),
    "safetensors": (60, 800),
    "gguf": (60, 1500),
    "paddle": (9, 300),
    "cache": (60, 400),
}
LONGEST_INPUT = 8192


def write_corpus(folder, target, is_quick):
    seeds = [seed for seed in SEEDS[target]() if len(seed) <= LONGEST_INPUT]
    if is_quick:
        shutil.rmtree(folder, ignore_errors=True)
        seeds = random.Random(0).sample(seeds, min(len(seeds), QUICK[target][0]))
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)


def fuzz(options, target):
    """Whether it ran clean."""
    folder = options.program.parent / ("quick" if options.quick else "corpus") / target
    write_corpus(folder, target, options.quick)
    words = [options.program, folder, f"--target={target}", f"-artifact_prefix={folder}-"]
    words += [f"-max_len={LONGEST_INPUT}", "-timeout=120", "-rss_limit_mb=4096"]
    if options.quick:
        words += ["-seed=1", f"-runs={QUICK[target][1]}"]
    else:
        words += [f"-max_total_time={options.seconds}"]
    run = subprocess.run(words, stderr=subprocess.PIPE, text=True, errors="replace")
    print(f"{target}:", *run.stderr.splitlines()[-100 if run.returncode else -2 :], sep="\n  ")
    return run.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="plait_fuzz")
    parser.add_argument("--target", choices=SEEDS, action="append", help="all, by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--quick", action="store_true", help="a short run with a fixed seed")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda target: fuzz(options, target), options.target or SEEDS))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
