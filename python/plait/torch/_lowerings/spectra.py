"""Eigenvalues and singular values of small matrices.

Plait's vectors may have other signs than LAPACK's, so PyTorch computes those that a graph shows.
"""

from typing import Any

import plait as pl
from plait import Tensor, linalg

from .._nodes import is_item, tensors_of
from .linalg import adjoint
from .table import Call, RefusalError, as_type, lowers

# From about this size on, LAPACK's blocked algorithms save more than a fallback costs.
_LARGEST = 32


def _check(call: Call, x: Tensor) -> None:
    if not tensors_of(call.node)[0].is_cpu:
        raise RefusalError("Plait would compute it on the CPU")
    if max(x.shape[-2:]) > _LARGEST:
        raise RefusalError(f"it is larger than {_LARGEST}")
    call.require(pl.isfinite(x), "a matrix has an element that is not finite")


def _wants_vectors(call: Call, *results: int) -> bool:
    """The derivative of the values does not depend on the signs of the vectors."""
    items = [x for x in call.node.users if is_item(x) and x.args[1] in results]
    if not all(x.meta.get("plait_is_hidden") or not x.users for x in items):
        raise RefusalError("its vectors would have other signs than LAPACK's")
    return any(map(call.wants, results))


@lowers("_linalg_svd")
def svd(call: Call, x: Tensor, full: bool, has_vectors: bool, *, driver: Any) -> tuple[Any, ...]:
    _check(call, x)
    if has_vectors and _wants_vectors(call, 0, 2):
        return tuple(linalg.svd(x, full_matrices=full))
    return None, linalg.svdvals(x), None


@lowers("_linalg_eigh")
def eigh(call: Call, x: Tensor, triangle: str, has_vectors: bool) -> tuple[Any, ...]:
    _check(call, x)
    x = x if triangle.upper() == "L" else adjoint(x)
    if has_vectors and _wants_vectors(call, 1):
        return tuple(linalg.eigh(x))
    return linalg.eigvalsh(x), None


@lowers("linalg_pinv.atol_rtol_tensor")
def pinv(call: Call, x: Tensor, *, atol: Any, rtol: Any, hermitian: bool) -> Tensor:
    _check(call, x)
    if hermitian:
        x = pl.tril(x) + adjoint(pl.tril(x, k=-1))
    u, values, vh = linalg.svd(x, full_matrices=False)
    atol = as_type(0 if atol is None else atol, "float64")
    if rtol is None:
        rtol = pl.where(
            atol > 0, 0, pl.finfo(values.dtype).eps * as_type(max(x.shape[-2:]), "float64")
        )
    cutoff = pl.maximum(atol[..., None], rtol[..., None] * values[..., :1])
    return adjoint(vh) * pl.where(values > cutoff, 1 / values, 0)[..., None, :] @ adjoint(u)
