"""CUDA's programs follow PyTorch's two switches for TF32. No GPU is needed to see that."""

import pytest
import torch

from plait import _core
from plait.torch._segment import _follow_switches

backends = torch.backends
# A statement, and whether it leaves TF32 allowed in matrix products and in convolutions.
SETTINGS = [
    (lambda: None, (False, True)),
    (lambda: torch.set_float32_matmul_precision("high"), (True, True)),
    (lambda: setattr(backends.cudnn, "allow_tf32", False), (True, False)),
    (lambda: setattr(backends.cuda.matmul, "allow_tf32", False), (False, False)),
    (lambda: setattr(backends.cudnn.conv, "fp32_precision", "tf32"), (False, True)),
    (lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"), (True, True)),
    (lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"), (True, False)),
]


@pytest.fixture
def restored_switches():
    # Importing PyTorch's operator samples, as another test does, locks cuDNN's switches.
    with backends.__allow_nonbracketed_mutation():
        yield
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = True


@pytest.mark.usefixtures("restored_switches")
def test_each_call_runs_under_the_current_switches(monkeypatch):
    scopes = []

    def options(_strict, allow_tf32, *, cuda_graphs, allow_tf32_in_convolutions):
        return allow_tf32, allow_tf32_in_convolutions

    monkeypatch.setattr(_core, "_DeviceOptions", options)
    monkeypatch.setattr(_core, "_DeviceScope", lambda *arguments: scopes.append(arguments))
    for change, _ in SETTINGS:
        change()
        _follow_switches("cuda:0")
        _follow_switches(None)
    assert scopes == [("cuda:0", expected) for _, expected in SETTINGS]
