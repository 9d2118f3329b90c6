"""Factorisations and solvers. Those that must give LAPACK's pivots or signs stay in PyTorch."""

from typing import Any

import plait as pl
from plait import Tensor, linalg

from .table import Call, RefusalError, lowers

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


def _refuse_if_pivots_are_read(call: Call, first: int) -> None:
    """Whether PyTorch's hidden factors are those of the matrix or of its transpose varies."""
    if call.wants(first) or call.wants(first + 1):
        raise RefusalError("its backward pass needs LAPACK's pivots")


@lowers("_linalg_det")
def det(call: Call, x: Tensor) -> tuple[Any, ...]:
    _refuse_if_pivots_are_read(call, 1)
    return linalg.det(x), None, None


@lowers("_linalg_slogdet")
def slogdet(call: Call, x: Tensor) -> tuple[Any, ...]:
    _refuse_if_pivots_are_read(call, 2)
    return *linalg.slogdet(x), None, None


def _refuse_to_raise(check_errors: bool) -> None:
    if check_errors:
        raise RefusalError("it raises PyTorch's own error")


def _first_zero_pivot(x: Tensor) -> Tensor:
    """LAPACK's status: the position of that pivot, counted from 1, or 0 if there is none."""
    order = x.shape[-1]
    is_zero = linalg.diagonal(linalg.lu(x)[2]) == 0
    regular = pl.sum(pl.cumulative_sum(pl.astype(is_zero, "int64"), axis=-1) == 0, axis=-1)
    return pl.where(regular == order, 0, regular + 1)


@lowers("linalg_inv_ex")
def inv(_: Call, x: Tensor, *, check_errors: bool) -> tuple[Tensor, Tensor]:
    _refuse_to_raise(check_errors)
    return linalg.inv(x), _first_zero_pivot(x)


@lowers("_linalg_solve_ex")
def solve(call: Call, a: Tensor, b: Tensor, *, left: bool, check_errors: bool) -> tuple[Any, ...]:
    _refuse_to_raise(check_errors)
    _refuse_if_pivots_are_read(call, 1)
    if not left:
        return linalg.solve(a.mT, b.mT).mT, None, None, _first_zero_pivot(a.mT)
    # PyTorch also takes a batch of vectors for one, if it has a vector for each matrix.
    is_vectors = b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]
    solution = linalg.solve(a, b[..., None])[..., 0] if is_vectors else linalg.solve(a, b)
    return solution, None, None, _first_zero_pivot(a)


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
    _refuse_to_raise(check_errors)
    factor = linalg.cholesky(x, upper=upper)
    failed = _has_failed(factor)
    status = pl.cond(
        pl.any(failed),
        lambda: pl.where(failed, _first_indefinite_order(x, upper), 0),
        lambda: pl.zeros_like(failed, dtype="int64"),
    )
    return factor, status
