"""Models from PyTorch's exporters."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import plait
from tests.support.checks import kernels, relative_error

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    script = Path(__file__).with_name("export_encoders.py")
    subprocess.run([os.environ["TORCH_PYTHON"], script, folder], check=True)
    return folder


@pytest.mark.parametrize("exporter", ["script14", "script17", "dynamo20", "dynamo23"])
@pytest.mark.parametrize(
    "family", ["bert-eager", "bert", "roberta", "distilbert", "mpnet", "deberta", "modernbert"]
)
def test_matches_pytorch_with_fused_attention(exported, family, exporter):
    model = plait.load(exported / f"{family}.{exporter}.onnx")
    for number in (0, 1):
        feed = dict(np.load(exported / f"{family}.{number}.npz"))
        expected = feed.pop("expected")
        (actual,) = model(feed).values()
        assert relative_error(actual, expected) < 1e-4
    assert model.compile_count == 1
    launched = kernels(model, feed)
    assert launched.count("attention") == 2
    if "bert" in family.split("-") or family in ("roberta", "distilbert", "mpnet"):
        first, second = (n for n, kind in enumerate(launched) if kind == "attention")
        assert second - first <= 7


def test_faster_r_cnn_compiles_once_for_all_sizes_of_image(tmp_path):
    path, script = tmp_path / "detector.onnx", Path(__file__).with_name("export_detector.py")
    settings = os.environ | {"PYTHONPATH": os.environ["ZOO_PATH"]}
    subprocess.run([os.environ["TORCH_PYTHON"], script, path], check=True, env=settings)
    model, peer = plait.load(path), onnxruntime.InferenceSession(path)
    random = np.random.default_rng(0)
    for height, width in [(480, 640), (320, 320), (100, 900), *random.integers(120, 700, (17, 2))]:
        feed = {"image": random.random((3, height, width), np.float32)}
        ours, theirs = (
            np.column_stack([np.asarray(boxes) / 100, labels, scores])
            for boxes, labels, scores in (model(feed).values(), peer.run(None, feed))
        )
        # A last bit may order two boxes differently, or decide whether one suppresses another.
        distances = np.abs(ours[:, None] - theirs).max(2)
        assert len(theirs) > 10
        assert min(np.mean(distances.min(axis) < 1e-3) for axis in (0, 1)) >= 0.95
    assert model.compile_count == 1
