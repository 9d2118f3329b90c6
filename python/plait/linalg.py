"""The array API standard's linear algebra, and a few of NumPy's and SciPy's functions.

Each takes real or complex matrices in the last two axes, and is differentiable to any order.
A matrix that is singular, or not positive definite where it must be, gives infinities or NaNs.
"""

from typing import Any

from . import _core
from ._arrays import asarray
from ._core import (
    matmul as matmul,
    matrix_transpose as matrix_transpose,
    outer as outer,
    tensordot as tensordot,
    vecdot as vecdot,
    vector_norm as vector_norm,
)
from ._core._linalg import *  # noqa: F403


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> _core.Tensor:
    """NumPy's: `matrix_norm` over two axes, and `vector_norm` over one or without an order."""
    tensor = asarray(x)
    if ord is None:
        return vector_norm(tensor, axis=axis, keepdims=keepdims)
    axes = tuple(range(tensor.ndim)) if axis is None else axis
    if isinstance(axes, int) or len(axes) != 2:
        return vector_norm(tensor, axis=axes, keepdims=keepdims, ord=ord)
    norms = _core._linalg.matrix_norm(_core.moveaxis(tensor, axes, (-2, -1)), ord=ord)
    return _core.expand_dims(norms, axis=axes) if keepdims else norms
