"""Many architectures with seeded weights, against the faster of ONNX Runtime and OpenVINO."""

import os
import subprocess
from pathlib import Path
from statistics import median

from bench.harness import engines
from bench.harness.report import Result, against_fastest, mean_result, print_times
from bench.harness.runner import Harness
from bench.models.real_models import made_once
from bench.models.zoo import ZOO

from . import startup

COLD_TARGET_SECONDS = 1.5


def path_of(key: str) -> Path:
    """Exports all the models the first time. ZOO_PATH is the folder with requirements/zoo.txt."""

    def export(folder: Path) -> None:
        places = os.pathsep.join([os.environ["PYTHONPATH"], os.environ["ZOO_PATH"]])
        command = [os.environ["TORCH_PYTHON"], "-m", "bench.models.export_zoo", str(folder)]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": places})

    return made_once("zoo", export) / f"{key}.onnx"


def speed(harness: Harness) -> list[Result]:
    makers = (engines.plait, engines.onnx_runtime, engines.openvino)
    benchmarks = [
        harness.run(key, [make(path_of(key), ZOO[key].feed()) for make in makers])
        for key in filter(harness.wants, ZOO)
    ]
    print_times(benchmarks)
    results = [result for benchmark in benchmarks for result in against_fastest(benchmark, 1)]
    mobile = [median(x.ratios) for x in results if ZOO[x.work].is_mobile]
    return [
        *results,
        *mean_result([median(x.ratios) for x in results], "architectures", 1.25),
        *mean_result(mobile, "mobile networks", 1.2),
    ]


def start(harness: Harness) -> list[Result]:
    measured = {
        key: startup.measure(harness, key, path_of(key), ZOO[key].feed())
        for key in filter(harness.wants, ZOO)
    }
    startup.print_openings(measured)
    results = [
        result
        for key, openings in measured.items()
        for result in startup.judge(key, openings, COLD_TARGET_SECONDS)
    ]
    return results + mean_result([median(x.ratios) for x in results if x.ratios], "warm loads", 1)
