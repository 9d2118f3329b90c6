"""Other libraries give the same results on Plait as on what they were written for."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("use_library.py")


@pytest.fixture(scope="module")
def python_without_onnxruntime(tmp_path_factory):
    """An environment with links to all of the libraries' packages but ONNX Runtime."""
    python, folder = Path(os.environ["LIBRARIES_PYTHON"]), tmp_path_factory.mktemp("environment")
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for package in python.parents[1].glob("lib/python*/site-packages/*"):
        if not package.name.startswith("onnxruntime"):
            (packages / package.name).symlink_to(package)
    return folder / "bin" / "python"


def results_of(python, library, runtime, folder):
    subprocess.run([python, "-P", SCRIPT, library, runtime, folder / "results.npz"], check=True)
    return dict(np.load(folder / "results.npz"))


@pytest.mark.parametrize(
    "library", ["fastembed", "sentence_transformers", "rapidocr", "silero_vad", "magika"]
)
def test_a_library_with_onnxruntime_beside_it_and_gone(
    library, python_without_onnxruntime, tmp_path
):
    python = os.environ["LIBRARIES_PYTHON"]
    expected = results_of(python, library, "onnxruntime", tmp_path)
    for environment in (python, python_without_onnxruntime):
        actual = results_of(environment, library, "plait", tmp_path)
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-4, atol=2e-5, err_msg=name)


TRAINING = """
import sys, torch, transformers, plait
def train(backend):
    torch.manual_seed(0)
    sizes = dict(vocab_size=50, n_embd=16, n_layer=1, n_head=2)
    sizes |= dict(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    if backend:
        model.compile(backend=backend)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (16, 9))]
    options = transformers.TrainingArguments(sys.argv[1], learning_rate=0.01, report_to=[])
    return transformers.Trainer(model, options, train_dataset=rows).train().training_loss, model
(expected, eager), (loss, model) = train(None), train("plait")
assert abs(loss - expected) < 1e-3 and plait.compile_count() > 0
assert model.state_dict().keys() == eager.state_dict().keys()
"""


def test_hugging_faces_trainer(tmp_path):
    subprocess.run([os.environ["LIBRARIES_PYTHON"], "-c", TRAINING, tmp_path], check=True)
