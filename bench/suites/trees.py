"""Ensembles of 500 trees, as their libraries train them and their converters save them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.engines import ORT
from bench.harness.report import Result, against_fastest, print_times
from bench.harness.runner import Engine, Harness

FEATURES = 40
TREES = {"n_estimators": 500, "random_state": 0}


def table(rows: int, seed: int) -> tuple[Any, Any]:
    """Features, and noisy values that depend on them through products and thresholds."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), np.float32)
    signal = (x[:, :10] * x[:, 10:20]).sum(1) + np.sign(x[:, 20:30]).sum(1)
    return x, signal + random.standard_normal(rows)


def boosted(convert: str, model: Any, **options: Any) -> Any:
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    declared = [("x", FloatTensorType([None, FEATURES]))]
    return getattr(onnxmltools, convert)(model, initial_types=declared, **options)


def xgboost_regressor(x: Any, values: Any) -> Any:
    from xgboost import XGBRegressor

    return boosted("convert_xgboost", XGBRegressor(**TREES).fit(x, values))


def lightgbm_classifier(x: Any, values: Any) -> Any:
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(**TREES, verbose=-1).fit(x, np.digitize(values, [0]))
    return boosted("convert_lightgbm", model, zipmap=False)


def random_forest(x: Any, values: Any) -> Any:
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(**TREES, n_jobs=-1).fit(x, np.digitize(values, [-2, 2]))
    proto = to_onnx(model, x[:1], options={"zipmap": False})
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "x"
    return proto


MODELS: dict[str, Callable[[Any, Any], Any]] = {
    "xgboost": xgboost_regressor,
    "lightgbm": lightgbm_classifier,
    "forest": random_forest,
}


def saved(folder: Path, name: str) -> Path:
    path = folder / f"trees-{name}.onnx"
    if not path.exists():
        path.write_bytes(MODELS[name](*table(5000, seed=0)).SerializeToString())
    return path


def run(harness: Harness) -> list[Result]:
    x, _ = table(10_000, seed=1)
    # Each call takes another row, since a branch predictor would learn a single one.
    sizes = {"10,000 rows": ([x], 2), "100 single rows": ([x[[n]] for n in range(100)], 1)}
    benchmarks, results = [], []
    for name in filter(harness.wants, MODELS):
        for label, (batches, target) in sizes.items():
            job = {"path": str(saved(harness.folder, name)), "feeds": [{"x": y} for y in batches]}
            compared = [
                Engine("Plait", "plait", "sessions.plain_calls", job | {"module": "plait.onnx"}),
                Engine(ORT, "onnxruntime", "sessions.plain_calls", job | {"module": "onnxruntime"}),
                Engine(
                    f"{ORT}, one thread",
                    "onnxruntime",
                    "sessions.plain_calls",
                    job | {"module": "onnxruntime", "threads": 1},
                ),
            ]
            benchmarks.append(harness.run(f"{name}, {label}", compared))
            results += against_fastest(benchmarks[-1], target)
    print_times(benchmarks)
    return results
