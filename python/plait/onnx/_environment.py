"""What ONNX Runtime tells about, and lets one set for, the whole process."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._core import ArgumentError

CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions = Sequence[Mapping[Any, Any]] | None


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this is: libraries tell features by it."""
    return "1.32.0"


def get_device() -> str:
    return "CPU"


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Plait keeps no log."""
    if severity not in range(5):
        raise ArgumentError(f"a severity is from 0 to 4, not {severity!r}")


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: Plait keeps no log."""


def enable_telemetry_events() -> None:
    """Has no effect: Plait has no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect: Plait has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: Plait needs none of these libraries."""


def check_providers(providers: Providers, options: ProviderOptions) -> None:
    """A list of providers is an order of preference, so only one of them has to be there."""
    entries = [providers] if isinstance(providers, str) else providers or ()
    names = [entry if isinstance(entry, str) else entry[0] for entry in entries]
    if names and options and len(options) != len(names):
        raise ValueError(f"there are {len(names)} providers, but options for {len(options)}")
    if names and CPU_PROVIDER not in names:
        raise ArgumentError(f"none of the providers {names} is there: use {CPU_PROVIDER}")
    if absent := [name for name in names if name != CPU_PROVIDER]:
        warnings.warn(f"the providers {absent} are not there: using {CPU_PROVIDER}", stacklevel=3)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise ArgumentError(f"there is no device {device_type!r}: use 'cpu'")
