"""The parts of the benchmark. Each chooses contenders, races them and judges the result."""
