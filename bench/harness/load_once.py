"""Loads a model in a new process with an empty kernel cache, perhaps with its memory capped."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import plait


class Loading(NamedTuple):
    seconds: float
    # The refusal is empty if the model loaded.
    refusal: str


def load_once(path: Path, address_space: int = resource.RLIM_INFINITY) -> Loading:
    with tempfile.TemporaryDirectory() as cache:
        # Each of OpenBLAS's threads would reserve address space.
        settings = os.environ | {"PLAIT_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
        words = [sys.executable, __file__, str(path), str(address_space)]
        return Loading(*json.loads(subprocess.check_output(words, env=settings)))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]),) * 2)
    start, refusal = time.perf_counter(), ""
    try:
        plait.load(sys.argv[1])
    except plait.UnsupportedError as error:
        refusal = str(error)
    print(json.dumps([time.perf_counter() - start, refusal]))


if __name__ == "__main__":
    main()
