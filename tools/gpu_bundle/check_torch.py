"""Checks what only a real GPU shows: that Plait and PyTorch can share one, in one process."""

import os
import sys
import traceback
from typing import Any

import torch

import plait as pl
from plait.torch import backend


def check_fork_after_listing_providers(device: str) -> None:
    """This must come first, while the driver has not started."""
    assert "CUDAExecutionProvider" in pl.onnx.get_available_providers()
    if (child := os.fork()) == 0:
        try:
            os._exit(int(pl.sum(pl.ones(3, device=device))))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def check_one_cudnn(device: str) -> None:
    """Plait opens cuDNN first, and PyTorch must find that one to be its own."""
    pl.eval(pl.conv2d(pl.ones((2, 16, 18, 18), device=device), pl.ones((16, 16, 3, 3))))
    x, w = torch.ones(2, 16, 18, 18, device=device), torch.ones(16, 16, 3, 3, device=device)
    assert (torch.conv2d(x, w) == 144).all()
    with open("/proc/self/maps") as maps:
        assert len({line.split()[-1] for line in maps if "libcudnn.so" in line}) == 1


def check_torch_streams(device: str) -> None:
    """Both sides are kept busy, so that a missing wait shows."""
    with torch.cuda.stream(torch.cuda.Stream(device)):
        for number in range(20):
            source = torch.zeros(4096, 4096, device=device)
            source = source @ source + number
            x = pl.from_dlpack(source.T[1:])
            del source
            result = torch.from_dlpack(x @ x.T / 4096)
            assert (result == number * number).all()


def check_torch_backend(device: str) -> None:
    layer = torch.nn.TransformerEncoderLayer(64, 2, 128, 0, batch_first=True, device=device)
    x = torch.randn(40, 3, 64, device=device).transpose(0, 1)

    def results(run: Any) -> Any:
        y = run(x)
        gradients = torch.autograd.grad(y.sin().sum(), layer.parameters())
        return torch.cat([part.flatten() for part in (y, *gradients)])

    found = results(torch.compile(layer, backend=backend, options={"strict": True}))
    assert (found - results(layer)).norm() < 1e-4 * found.norm()


def check_tf32_switches(device: str) -> None:
    """Each of PyTorch's two switches decides its own operators."""
    switches = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]
    operands = [torch.randn(8, 64, 64, 64, device=device), torch.randn(64, 64, 1, 1, device=device)]

    def both(x: Any, w: Any) -> Any:
        return x @ w[:, :, 0, 0], torch.conv2d(x, w)

    compiled, exact = torch.compile(both, backend=backend), both(*(x.double() for x in operands))
    for precisions in [("tf32", "ieee"), ("ieee", "tf32"), ("ieee", "ieee")]:
        for switch, precision in zip(switches, precisions, strict=True):
            switch.fp32_precision = precision
        errors = [
            (x - y).norm() / y.norm() for x, y in zip(compiled(*operands), exact, strict=True)
        ]
        assert tuple("tf32" if error > 1e-5 else "ieee" for error in errors) == precisions, errors


def check_memory_comes_back_from_torch(device: str) -> None:
    """PyTorch's cache is left holding most of the GPU."""
    size = torch.cuda.mem_get_info(device)[0] * 2 // 3
    torch.empty(size, dtype=torch.uint8, device=device)
    assert int(pl.ones(size // 4, dtype=pl.int32, device=device)[-1]) == 1


def main() -> int:
    checks = [
        check_fork_after_listing_providers,
        check_one_cudnn,
        check_torch_streams,
        check_torch_backend,
        check_tf32_switches,
        check_memory_comes_back_from_torch,
    ]
    failures = 0
    for check in checks:
        try:
            check(sys.argv[1])
        except Exception:
            print(f"FAILED: {check.__name__}\n{traceback.format_exc(-2)[-600:]}", flush=True)
            failures += 1
    print(f"{len(checks) - failures} of {len(checks)} checks passed")
    return failures


if __name__ == "__main__":
    sys.exit(main())
