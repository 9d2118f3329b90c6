"""New operators: from a formula for one element, or from outside code."""

import ctypes
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._arrays import asarray, to_bytes, to_numpy
from ._core import ArgumentError, Tensor

Shape = int | Sequence[int]
Attribute = bool | int | float | str


def _call_with_indices(function: Callable[..., Any], indices: Sequence[Tensor]) -> Any:
    """A function with one parameter gets several indices as a tuple."""
    parameters = inspect.signature(function).parameters.values()
    kinds = [parameter.kind for parameter in parameters if parameter.default is parameter.empty]
    takes_vector = len(indices) != 1 and kinds == [inspect.Parameter.POSITIONAL_OR_KEYWORD]
    return function(tuple(indices)) if takes_vector else function(*indices)


def compute(shape: Shape, element: Callable[..., Any], /, *, name: str = "") -> Tensor:
    """The tensor whose element at each position is `element` of it.

        k = pl.reduce_axis(a.shape[1])
        pl.compute((m, n), lambda i, j: pl.sum(pl.abs(a[i, k] - b[j, k]), axis=k))

    The indices are int64 tensors of rank 0. The result fuses and differentiates like any other.
    A read out of range is an error, unless a `where` around it discards it. `name` labels the
    result in reports and errors.
    """
    return _core._compute(
        shape, lambda indices: asarray(_call_with_indices(element, indices)), name
    )


def _index_map(function: Callable[..., Any]) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    def position(indices: Sequence[Tensor]) -> list[Tensor]:
        found = _call_with_indices(function, indices)
        return [asarray(index) for index in _as_sequence(found)]

    return position


def _as_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def reindex(x: Any, shape: Shape, index_map: Callable[..., Any], /, *, fill: Any = 0) -> Tensor:
    """Reads `x` at `index_map` of each position of `shape`, or gives `fill` if out of range."""
    return _core._reindex(asarray(x), shape, _index_map(index_map), fill)


def reindex_reduce(
    x: Any, shape: Shape, index_map: Callable[..., Any], /, *, reduction: str = "sum"
) -> Tensor:
    """Combines each element of `x` into a tensor of `shape`, at `index_map` of its position.

    `reduction` is "sum", "prod", "max" or "min". An element that lands out of range is dropped.
    """
    return _core._reindex_reduce(asarray(x), shape, _index_map(index_map), reduction)


def register_scalar_function(
    name: str, function: Callable[..., float], /, *, partials: Callable[..., Any] | None = None
) -> Callable[..., Tensor]:
    """Makes an elementwise operator of a pure function of floats, which kernels call by `name`.

    A ctypes function of one to three doubles is called directly, from all threads. `partials` takes
    the same arguments as tensors, and returns the derivative for each.
    """
    rule = partials and (lambda inputs: [asarray(part) for part in _as_sequence(partials(*inputs))])
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        types = [function.restype, *(function.argtypes or ())]
        if not 2 <= len(types) <= 4 or any(kind is not ctypes.c_double for kind in types):
            raise ArgumentError(
                f"the C function {name!r} must declare one to three doubles, and a double result"
            )
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
        _core._register_native_scalar(name, address, len(types) - 1, rule, function)
    else:
        _core._register_python_scalar(name, lambda numbers: float(function(*numbers)), rule)
    return lambda *arguments: _core._call_scalar_function(name, arguments)


def register_function(
    name: str,
    function: Callable[..., Any],
    /,
    *,
    shape_rule: Callable[..., Sequence[tuple[DTypeLike, Shape]]],
    backward: Callable[..., Sequence[Any]] | None = None,
) -> Callable[..., Any]:
    """Makes an operator of a pure function of NumPy arrays, which programs call by `name`.

    The operator takes tensors, and as keywords attributes that are bools, numbers or strings.
    `function` gets both, and returns one array or a tuple. `shape_rule` gets the same with tensors,
    and returns a list with (dtype, shape) for each result. `backward(inputs, results, cotangents,
    **attributes)` takes three lists, and returns a cotangent for each input, or None for zero.
    """

    def run(
        inputs: Sequence[Tensor], expected: Sequence[Any], attributes: Mapping[str, Attribute]
    ) -> list[Any]:
        returned = function(*map(to_numpy, inputs), **attributes)
        results = [
            np.asarray(result)
            for result in (returned if isinstance(returned, tuple) else (returned,))
        ]
        came = [(result.dtype, result.shape) for result in results]
        if came != expected:
            raise ArgumentError(
                f"the function {name!r} returned {came}, but its shape rule says {expected}"
            )
        return [to_bytes(result) for result in results]

    def operator(*inputs: Any, **attributes: Attribute) -> Any:
        results = _core._call_function(name, [asarray(value) for value in inputs], attributes)
        return results[0] if len(results) == 1 else tuple(results)

    _core._register_function(
        name,
        lambda inputs, attributes: shape_rule(*inputs, **attributes),
        run,
        backward
        and (
            lambda inputs, results, cotangents, attributes: _as_sequence(
                backward(inputs, results, cotangents, **attributes)
            )
        ),
    )
    return operator
