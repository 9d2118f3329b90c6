"""Ahead-of-time compilation."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _core
from ._core import Tensor
from ._jit.side_effects import refusing_rebinding
from ._model import Model
from ._trees import split

Size = int | str | None


def export(
    source: Model | Callable[..., Any],
    stem: str | os.PathLike[str],
    inputs: Mapping[str, tuple[Any, Sequence[Size]]] | None = None,
    *,
    target: str | None = None,
    dimensions: Mapping[str, int] | None = None,
    output_names: Sequence[str] = (),
) -> None:
    """Writes `stem` with .o, .h and .safetensors appended, for a C program to link and load.

    A function needs `inputs`, which give a name, a dtype and a shape for each of its arguments.
    A size that is a name or None stays open, unless `dimensions` fixes it. The tensors that the
    function reads become weights, and those that it updates a state of the loaded export.

    `target` is "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64", and by default this CPU's best.
    """
    if not callable(source) or isinstance(source, Model) != (inputs is None):
        raise _core.ArgumentError("export: expected a Model, or else a function with its inputs")
    _core._export(
        source._handle if isinstance(source, Model) else _on_flat_lists(source),
        [_checked_input(name, declared) for name, declared in (inputs or {}).items()],
        os.fsencode(stem),
        target or "",
        dict(dimensions or {}),
        list(output_names),
    )


def _checked_input(name: str, declared: Any) -> tuple[str, Any, Sequence[Size]]:
    match declared:
        case (dtype, [*shape]) if all(isinstance(size, Size) for size in shape):
            return name, _core.zeros((), dtype=dtype).dtype, shape
    raise _core.ArgumentError(
        f"export: expected a dtype and a shape for {name!r}, got {declared!r}"
    )


def _on_flat_lists(function: Callable[..., Any]) -> Callable[[list[Tensor]], list[Tensor]]:
    def flat(arguments: list[Tensor]) -> list[Tensor]:
        with refusing_rebinding("export", function):
            return split(function(*arguments))[0]

    return flat
