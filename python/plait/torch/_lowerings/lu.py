"""LU factors in LAPACK's form, and what PyTorch computes from them.

That form has both triangles in one matrix, and for each step the row, counted from 1, that it swaps
with the pivot's.
"""

from typing import Any

import torch

import plait as pl
from plait import Tensor, linalg

from .._draws import operator_of
from .._nodes import value_of
from .linalg import adjoint, refuse_to_raise
from .table import Call, RefusalError, as_type, lowers

# A rectangle is padded to a square, which costs little only up to this size.
_LARGEST_RECTANGLE = 64


def _swap(order: Tensor, step: Tensor, other: Tensor) -> Tensor:
    places = pl.arange(order.shape[-1])
    sources = pl.where(places == step, other, pl.where(places == other, step, places))
    return pl.take_along_axis(order, sources)


def _in_order(batch: Any, rows: int) -> Tensor:
    return pl.broadcast_to(pl.arange(rows), (*batch, rows))


def _order_after(call: Call, pivots: Tensor, rows: int) -> Tensor:
    """For each row of the factors, the row of the matrix that it comes from."""
    call.require((pivots >= 1) & (pivots <= rows), "a pivot is not the number of a row")
    others = pl.clip(as_type(pivots, "int64"), 1, rows) - 1
    order: Tensor = pl.fori_loop(
        0,
        pivots.shape[-1],
        lambda step, order: _swap(order, step, others[..., step, None]),
        _in_order(pivots.shape[:-1], rows),
    )
    return order


def _pivots_for(wanted: Tensor) -> Tensor:
    """The inverse of `_order_after`."""

    def find(order: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        other = pl.argmax(order == wanted[..., step, None], axis=-1, keepdims=True)
        return _swap(order, step, other), other[..., 0] + 1

    rows = wanted.shape[-1]
    pivots = pl.scan(find, _in_order(wanted.shape[:-1], rows), pl.arange(rows))[1]
    return pl.moveaxis(pivots, 0, -1)


def _first_zero_pivot(upper: Tensor) -> Tensor:
    """LAPACK's status: the position of that pivot, counted from 1, or 0 if there is none."""
    is_zero = linalg.diagonal(upper) == 0
    regular = pl.sum(pl.cumulative_sum(pl.astype(is_zero, "int64"), axis=-1) == 0, axis=-1)
    return pl.where(regular == is_zero.shape[-1], 0, regular + 1)


def _factor(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the factors, the pivots and the status."""
    rows, columns = x.shape[-2:]
    size = max(rows, columns)
    if size == 0:
        return x, pl.zeros(x.shape[:-1], dtype="int64"), pl.zeros(x.shape[:-2], dtype="int64")
    if rows != columns and size > _LARGEST_RECTANGLE:
        raise RefusalError(f"it is not square, and larger than {_LARGEST_RECTANGLE}")
    permutation, lower, upper = linalg.lu(pl.pad(x, [(0, size - rows), (0, size - columns)]))
    factors = (pl.tril(lower, k=-1) + upper)[..., :rows, :columns]
    pivots = _pivots_for(pl.argmax(permutation, axis=-2))[..., : min(rows, columns)]
    return factors, pivots, _first_zero_pivot(factors)


@lowers("linalg_lu_factor_ex")
def lu_factor(_: Call, x: Tensor, *, pivot: bool, check_errors: bool) -> tuple[Tensor, ...]:
    refuse_to_raise(check_errors)
    if not pivot or pl.isdtype(x.dtype, "complex floating"):
        raise RefusalError("Plait would choose other pivots")
    return _factor(x)


@lowers("lu_unpack")
def lu_unpack(call: Call, factors: Tensor, pivots: Tensor, *_wanted: bool) -> tuple[Tensor, ...]:
    rows, steps = factors.shape[-2], min(factors.shape[-2:])
    permutation = pl.arange(rows)[:, None] == _order_after(call, pivots, rows)[..., None, :]
    lower = pl.tril(factors[..., :steps], k=-1) + pl.eye(rows, steps, dtype=factors.dtype)
    return permutation, lower, pl.triu(factors[..., :steps, :])


@lowers("linalg_lu")
def lu(call: Call, x: Tensor, *, pivot: bool) -> tuple[Tensor, ...]:
    factors, pivots, _ = lu_factor(call, x, pivot=pivot, check_errors=False)
    return lu_unpack(call, factors, pivots)


@lowers("linalg_lu_solve")
def lu_solve(call: Call, factors: Tensor, pivots: Tensor, b: Tensor, **how: bool) -> Tensor:
    if not how["left"]:
        solution = lu_solve(
            call, factors, pivots, adjoint(b), left=True, adjoint=not how["adjoint"]
        )
        return adjoint(solution)
    shape = (*pl.broadcast_shapes(factors.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    order = pl.broadcast_to(_order_after(call, pivots, shape[-2])[..., None], shape)
    if not how["adjoint"]:
        rows = pl.take_along_axis(pl.broadcast_to(b, shape), order, axis=-2)
        half = linalg.solve_triangular(factors, rows, lower=True, unit_diagonal=True)
        return linalg.solve_triangular(factors, half)
    half = linalg.solve_triangular(adjoint(factors), b, lower=True)
    rows = linalg.solve_triangular(adjoint(factors), half, unit_diagonal=True)
    return pl.put_along_axis(pl.zeros_like(rows), order, rows, axis=-2)


def _hidden_factors(call: Call, x: Tensor, first: int) -> tuple[Any, Any]:
    """Gives results number `first` and the next, which the operator's backward pass reads.

    Some versions of PyTorch factor the transpose of a row-major matrix, and their backward passes
    count on that. So eager mode is shown a small matrix of the same kind.
    """
    if not call.wants(first) and not call.wants(first + 1):
        return None, None
    traced, operator = value_of(call.node.args[0]), operator_of(call.node)
    probe = torch.tensor([[2, 1], [0, 2]], dtype=traced.dtype, device=traced.device)
    if not traced.is_contiguous():
        probe = probe.mT.contiguous().mT
    others = [probe] if "solve" in operator.name() else []
    is_transposed = bool(operator(probe, *others)[first][0, 1] == 0)
    return _factor(x.mT if is_transposed else x)[:2]


lowers("_linalg_det")(lambda call, x: (linalg.det(x), *_hidden_factors(call, x, 1)))
lowers("_linalg_slogdet")(lambda call, x: (*linalg.slogdet(x), *_hidden_factors(call, x, 2)))


@lowers("linalg_inv_ex")
def inv(_: Call, x: Tensor, *, check_errors: bool) -> tuple[Tensor, Tensor]:
    refuse_to_raise(check_errors)
    return linalg.inv(x), _first_zero_pivot(linalg.lu(x)[2])


@lowers("_linalg_solve_ex")
def solve(call: Call, a: Tensor, b: Tensor, *, left: bool, check_errors: bool) -> tuple[Any, ...]:
    refuse_to_raise(check_errors)
    # PyTorch also takes a batch of vectors for one, if it has a vector for each matrix.
    is_vectors = b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]
    if not left:
        solution = linalg.solve(a.mT, b.mT).mT
    else:
        solution = linalg.solve(a, b[..., None])[..., 0] if is_vectors else linalg.solve(a, b)
    status = _first_zero_pivot(linalg.lu(a if left else a.mT)[2])
    return solution, *_hidden_factors(call, a, 1), status
