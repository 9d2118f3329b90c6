"""CUDA's forms of attention, traced without a GPU and then run by Plait on the CPU."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import plait
from plait.torch._lowerings import translate
from tests.torch.comparing import assert_matches

aten = torch.ops.aten
FORMS = {
    "flash": lambda *x: aten._scaled_dot_product_flash_attention(*x, 0.0, True),
    "efficient": lambda *x: aten._scaled_dot_product_efficient_attention(*x, None, True, 0.0, True),
    "cudnn": lambda *x: aten._scaled_dot_product_cudnn_attention(*x, None, True, 0.0, True),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_result_and_the_gradients(form):
    def both_ways(attend, cotangent, *operands):
        operands = [x.detach().requires_grad_() for x in operands]
        result = attend(*operands)[0]
        return result, *torch.autograd.grad(result, operands, cotangent)

    def on_cpu(*operands):
        return [torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=True)]

    inputs = [torch.randn(2, 3, 21, 16) for _ in range(4)]
    trace = make_fx(lambda *x: both_ways(FORMS[form], *x), tracing_mode="fake")
    graph = trace(*(x.to("meta") for x in inputs)).graph
    found, _ = translate(graph, [plait.asarray(x) for x in inputs])
    assert_matches([torch.from_dlpack(x) for x in found], both_ways(on_cpu, *inputs))
