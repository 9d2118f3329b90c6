"""Encoders from both of PyTorch's exporters, against PyTorch."""

import os
import subprocess
from pathlib import Path

import numpy as np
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
