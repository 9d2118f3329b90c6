"""Where programs run."""

import contextlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from . import _core

_PACKAGE = str(Path(__file__).parent)


class DeviceInfo(NamedTuple):
    """A device, or a kind of which there is none. The description then says why."""

    name: str
    description: str
    is_available: bool
    memory_bytes: int


class FallbackWarning(UserWarning):
    """Part of a program runs on the CPU, because its GPU cannot run it."""


def devices() -> list[DeviceInfo]:
    """Every device, and each kind of which there is none."""
    return [DeviceInfo(*fields) for fields in _core._devices()]


@contextlib.contextmanager
def use_device(
    device: str,
    *,
    strict: bool = False,
    allow_tf32: bool = False,
    cuda_graphs: bool = True,
    native_random: bool = False,
    allow_bfloat16: bool = False,
) -> Iterator[None]:
    """Has this thread compute on "cpu", "cuda", "opencl", "ascend", or the slow "reference".

    With `strict`, work that a GPU cannot run is an error, rather than done on the CPU with a
    warning, and so is a call that cuBLASLt or cuDNN declines. With `allow_tf32`, tensor cores may
    multiply float32 with 10 bits of each fraction. Without `cuda_graphs`, repeated calls are not
    recorded and replayed. With `native_random`, an NPU draws with its own generator, whose numbers
    differ from other devices'. With `allow_bfloat16`, a CPU that multiplies bfloat16 faster rounds
    the operands of float32 matrix products to that type.
    """
    with contextlib.closing(
        _core._DeviceScope(
            device,
            _core._DeviceOptions(
                strict, allow_tf32, cuda_graphs, native_random, allow_bfloat16=allow_bfloat16
            ),
        )
    ):
        yield


def users_frame() -> tuple[FrameType | None, int]:
    """The innermost frame outside the package, and how far out it is from the caller."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    warnings.warn(message, FallbackWarning, stacklevel=users_frame()[1])


def empty_caches() -> None:
    """PyTorch keeps the GPU memory that its tensors have freed, and gives it up only on request."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def offer_wheels() -> None:
    """Tells the library where this interpreter has NVIDIA's wheels, without importing them."""
    wheels = None if "nvidia" in sys.modules else importlib.util.find_spec("nvidia")
    folders = getattr(sys.modules.get("nvidia"), "__path__", None)
    for folder in folders or getattr(wheels, "submodule_search_locations", None) or ():
        _core._add_library_folder(os.fsencode(folder))
