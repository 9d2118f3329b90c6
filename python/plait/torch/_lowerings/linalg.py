"""Triangular solvers, and the factorisations of Cholesky and Householder."""

from typing import Any

import plait as pl
from plait import Tensor, linalg

from .table import Call, RefusalError, lowers

# Past this size, an algorithm that takes one column at a time is slower than LAPACK's.
_LARGEST_UNBLOCKED = 32


def adjoint(x: Tensor) -> Tensor:
    return pl.conj(x).mT


def refuse_to_raise(check_errors: bool) -> None:
    if check_errors:
        raise RefusalError("it raises PyTorch's own error")


lowers("linalg_matrix_exp")(lambda _, x: linalg.expm(x))
lowers("cholesky_solve")(lambda _, b, factor, upper: linalg.cho_solve(factor, b, lower=not upper))


@lowers("linalg_solve_triangular")
def solve_triangular(
    _: Call, a: Tensor, b: Tensor, *, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    if left:
        return linalg.solve_triangular(a, b, lower=not upper, unit_diagonal=unitriangular)
    return linalg.solve_triangular(a.mT, b.mT, lower=upper, unit_diagonal=unitriangular).mT


@lowers("linalg_qr")
def qr(_: Call, x: Tensor, mode: str) -> tuple[Any, ...]:
    return linalg.qr(x, mode="reduced" if mode == "r" else mode)


@lowers("triangular_solve")
def triangular_solve(
    call: Call, b: Tensor, a: Tensor, upper: bool, transposes: bool, unitriangular: bool
) -> tuple[Tensor, Tensor]:
    matrix = a.mT if transposes else a
    solution = solve_triangular(
        call, matrix, b, upper=upper != transposes, left=True, unitriangular=unitriangular
    )
    return solution, pl.broadcast_to(a, (*solution.shape[:-2], *a.shape[-2:]))


@lowers("geqrf")
def householder_factors(_: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    """Gives R with LAPACK's reflectors below it, and their scales."""
    if max(x.shape[-2:]) > _LARGEST_UNBLOCKED or pl.isdtype(x.dtype, "complex floating"):
        raise RefusalError(f"it is complex, or larger than {_LARGEST_UNBLOCKED}")
    row, column = pl.arange(x.shape[-2])[:, None], pl.arange(x.shape[-1])

    def reflect(matrix: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        own = matrix[..., step, None]
        head, tail = own[..., step, None, :], pl.where(row > step, own, 0)
        rest = pl.sum(tail * tail, axis=-2, keepdims=True)
        first = pl.where(rest == 0, head, -pl.copysign(pl.sqrt(head * head + rest), head))
        scale = pl.where(rest == 0, 0, (first - head) / first)
        v = pl.where(row == step, 1, tail / pl.where(rest == 0, 1, head - first))
        later = matrix - v * scale * pl.sum(v * matrix, axis=-2, keepdims=True)
        finished = pl.where(row > step, v, pl.where(row == step, first, own))
        matrix = pl.where(column == step, finished, pl.where(column > step, later, matrix))
        return matrix, scale[..., 0, 0]

    factors, scales = pl.scan(reflect, pl.astype(x, "float64"), pl.arange(min(x.shape[-2:])))
    return factors, pl.moveaxis(scales, 0, -1)


def _reflect(reflectors: Tensor, scales: Tensor, x: Tensor, *, is_adjoint: bool) -> Tensor:
    """Multiplies `x` by Q = I - V T V^H, where the inverse of T is a triangle of V^H V."""
    rows, count = reflectors.shape[-2], scales.shape[-1]
    v = pl.tril(reflectors[..., :count], k=-1) + pl.eye(rows, count, dtype=x.dtype)
    # Each row is multiplied by its scale, since that may be 0.
    system = pl.triu(adjoint(v) @ v, k=1) * scales[..., None]
    diagonal = pl.eye(count, dtype=x.dtype) * scales[..., None]
    t = linalg.solve_triangular(system, diagonal, unit_diagonal=True)
    return x - v @ ((adjoint(t) if is_adjoint else t) @ (adjoint(v) @ x))


@lowers("linalg_householder_product")
def householder_product(_: Call, reflectors: Tensor, scales: Tensor) -> Tensor:
    identity = pl.eye(*reflectors.shape[-2:], dtype=reflectors.dtype)
    return _reflect(reflectors, scales, identity, is_adjoint=False)


@lowers("ormqr")
def multiply_by_q(
    _: Call, reflectors: Tensor, scales: Tensor, x: Tensor, left: bool, transposes: bool
) -> Tensor:
    if left:
        return _reflect(reflectors, scales, x, is_adjoint=transposes)
    return adjoint(_reflect(reflectors, scales, adjoint(x), is_adjoint=not transposes))


def _has_failed(factor: Tensor) -> Tensor:
    return pl.any(pl.isnan(factor), axis=(-2, -1))


def _first_indefinite_order(x: Tensor, upper: bool) -> Tensor:
    """LAPACK's status, by bisection: the order of the first leading block that has no factor."""
    order = x.shape[-1]
    outermost = pl.maximum(pl.arange(order), pl.arange(order)[:, None])

    def halve(ends: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        middle = (ends[0] + ends[1]) // 2
        block = pl.where(outermost < middle[..., None, None], x, pl.eye(order, dtype=x.dtype))
        fails = _has_failed(linalg.cholesky(block, upper=upper))
        return pl.where(fails, ends[0], middle), pl.where(fails, middle, ends[1])

    start = pl.zeros(x.shape[:-2], dtype="int64")
    ends = pl.while_loop(lambda ends: pl.any(ends[1] - ends[0] > 1), halve, (start, start + order))
    first: Tensor = ends[1]
    return first


@lowers("linalg_cholesky_ex")
def cholesky(_: Call, x: Tensor, *, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    refuse_to_raise(check_errors)
    factor = linalg.cholesky(x, upper=upper)
    failed = _has_failed(factor)
    status = pl.cond(
        pl.any(failed),
        lambda: pl.where(failed, _first_indefinite_order(x, upper), 0),
        lambda: pl.zeros_like(failed, dtype="int64"),
    )
    return factor, status


@lowers("cholesky")
def cholesky_or_raise(call: Call, x: Tensor, upper: bool) -> Tensor:
    factor = linalg.cholesky(x, upper=upper)
    call.require(~_has_failed(factor), "a matrix is not positive-definite")
    return factor


@lowers("cholesky_inverse")
def cholesky_inverse(call: Call, factor: Tensor, upper: bool) -> Tensor:
    call.require(linalg.diagonal(factor) != 0, "a factor has 0 on its diagonal")
    return linalg.cho_solve(factor, pl.eye(factor.shape[-1], dtype=factor.dtype), lower=not upper)
