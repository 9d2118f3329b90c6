"""What ONNX Runtime tells about, and lets one set for, the whole process."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _core
from .._core import ArgumentError
from .._devices import devices

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions = Sequence[Mapping[Any, Any]] | None

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seeds the random operators of the sessions that are made from now on."""
    global _seed
    _seed = operator.index(seed)


def get_seed() -> int | None:
    return _seed


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this is: libraries tell features by it."""
    return "1.32.0"


def get_device() -> str:
    return "GPU" if _core._is_cuda_installed() else "CPU"


def get_available_providers() -> list[str]:
    """The installed providers. Looking for a GPU would keep forked children from using one."""
    return get_all_providers() if _core._is_cuda_installed() else [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CUDA_PROVIDER, CPU_PROVIDER]


def _has_gpu() -> bool:
    return any(x.name == "cuda" and x.is_available for x in devices())


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Plait logs through Python's `logging`, as "plait"."""
    if severity not in range(5):
        raise ArgumentError(f"a severity is from 0 to 4, not {severity!r}")


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: Plait logs through Python's `logging`, as "plait"."""


def enable_telemetry_events() -> None:
    """Has no effect: Plait has no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect: Plait has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: Plait finds NVIDIA's libraries by itself."""


def choose_provider(providers: Providers, options: ProviderOptions) -> dict[str, str] | None:
    """The options of the CUDA provider if that comes first, and None for the CPU.

    A list of providers is an order of preference, which ends in the CPU.
    """
    entries = [providers] if isinstance(providers, str) else providers or ()
    names = [entry if isinstance(entry, str) else entry[0] for entry in entries]
    if names and options and len(options) != len(names):
        raise ValueError(f"there are {len(names)} providers, but options for {len(options)}")
    available = get_all_providers() if CUDA_PROVIDER in names and _has_gpu() else [CPU_PROVIDER]
    present = [name for name in (*names, CPU_PROVIDER) if name in available]
    if absent := [name for name in names if name not in available]:
        warnings.warn(f"the providers {absent} are not there: using {present[0]}", stacklevel=3)
    if present[0] == CPU_PROVIDER:
        return None
    position = names.index(CUDA_PROVIDER)
    entry = entries[position]
    given = (options[position] if options else {}) if isinstance(entry, str) else entry[1]
    return {name: str(int(given.get(name, 0))) for name in ("device_id", "use_tf32")}


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise ArgumentError(f"there is no device {device_type!r} for an OrtValue: use 'cpu'")
