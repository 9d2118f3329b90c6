"""Users' own ONNX operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .. import _core
from .._arrays import asarray
from .._core import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def register_operator(domain: str, name: str) -> Callable[[Function], Function]:
    """A decorator that gives a meaning to the ONNX nodes of this domain and type.

    The function takes a node's inputs as tensors, with None for one left out, and its attributes
    by keyword. It returns a tensor or several. It is traced when a model compiles, and its work
    fuses with the rest of the model.
    """

    def register(function: Function) -> Function:
        def translate(inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Tensor]:
            results = function(*inputs, **attributes)
            several = results if isinstance(results, list | tuple) else [results]
            return [asarray(result) for result in several]

        _core._register_onnx_operator(domain, name, translate)
        return function

    return register
