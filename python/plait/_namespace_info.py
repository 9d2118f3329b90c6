"""What the array API standard lets a program ask about a library."""

from typing import Any

from . import _core
from ._devices import devices
from ._dtypes import STANDARD, numpy_type, type_name


class _NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 16}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return tuple(
            info.name for info in devices() if info.is_available and info.name != "reference"
        )

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        _core.empty((0,), device=device)  # Refuses a device that is not there.
        kinds = {
            "real floating": type_name(float),
            "complex floating": type_name(complex),
            "integral": "int64",
            "indexing": "int64",
        }
        return {kind: numpy_type(name) for kind, name in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        _core.empty((0,), device=device)  # Refuses a device that is not there.
        return {
            name: numpy_type(name) for name in STANDARD if kind is None or _core.isdtype(name, kind)
        }


def __array_namespace_info__() -> _NamespaceInfo:  # noqa: N807
    return _NamespaceInfo()
