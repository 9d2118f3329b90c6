"""CUDA's programs follow PyTorch's two switches for TF32. No GPU is needed to see that."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from plait import _core
from plait.torch._segment import Segment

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
def test_each_call_gets_a_program_with_the_current_switches(monkeypatch):
    def options(_libraries, allow_tf32, *, cuda_graphs, allow_tf32_in_convolutions):
        return allow_tf32, allow_tf32_in_convolutions

    monkeypatch.setattr(_core, "_DeviceOptions", options)
    monkeypatch.setattr(_core, "_Program", lambda device, threads, options: options)
    graph = make_fx(lambda x: (x @ x,), tracing_mode="fake")(torch.ones(2, 2)).graph
    on_cuda, on_cpu = (Segment(graph, torch.device(name), None) for name in ("cuda", "cpu"))
    programs = {}
    for change, expected in SETTINGS:
        change()
        assert on_cuda._program_among(programs, (), 1) == expected
        assert on_cpu._program_among({}, (), 1) == (False, False)
    assert len(programs) == 4
