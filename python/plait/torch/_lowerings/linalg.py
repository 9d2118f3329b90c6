"""Factorisations and solvers. Those that must give LAPACK's pivots or iterate stay in PyTorch."""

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


def _without_pivots(call: Call, *results: Tensor) -> tuple[Any, ...]:
    if call.wants(len(results)) or call.wants(len(results) + 1):
        raise RefusalError("its backward pass needs LAPACK's pivots")
    return (*results, None, None)


lowers("_linalg_det")(lambda call, x: _without_pivots(call, linalg.det(x)))
lowers("_linalg_slogdet")(lambda call, x: _without_pivots(call, *linalg.slogdet(x)))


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
    if check_errors:
        raise RefusalError("it raises PyTorch's own error")
    factor = linalg.cholesky(x, upper=upper)
    failed = _has_failed(factor)
    status = pl.cond(
        pl.any(failed),
        lambda: pl.where(failed, _first_indefinite_order(x, upper), 0),
        lambda: pl.zeros_like(failed, dtype="int64"),
    )
    return factor, status
