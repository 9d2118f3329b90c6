"""The benchmarks, imported from the root of the checkout. `run.py` runs the suites."""
