"""Helpers that the tests, the benchmarks and the tools share.

The GPU bundle imports this package where ONNX and pytest are absent, so this file imports neither.
"""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
# EVERYTHING has the heavy tests run in full. Otherwise they take samples, which SAMPLE_SEED picks.
EVERYTHING = bool(os.environ.get("PLAIT_TEST_ALL"))
SAMPLE_SEED = int(os.environ.get("PLAIT_TEST_SAMPLE", "0"))
