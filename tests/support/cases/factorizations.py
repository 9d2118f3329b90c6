import numpy as np
import scipy.linalg

import plait as pl
from plait import linalg

from . import INEXACT, NUMBERS, Case, Drawn

SQUARE, TALL, WIDE = Drawn((2, 3, 3), -1, 1), Drawn((2, 5, 3), -1, 1), Drawn((3, 5), -1, 1)
SIDES = Drawn((2, 3, 2))


def regular(xp, x):
    return x + 4 * xp.eye(x.shape[-1], dtype=x.dtype)


def hermitian(xp, x):
    """Its eigenvalues are positive, and far apart."""
    gaps = xp.eye(3, dtype=x.dtype) * xp.asarray([8, 16, 24], dtype=x.dtype)
    return x + xp.conj(x.mT) + gaps


def stretched(xp, x):
    """Its singular values are far apart."""
    rows, columns = x.shape[-2:]
    return x + xp.eye(rows, columns, dtype=x.dtype) * xp.astype(
        xp.arange(1, columns + 1) * 5, x.dtype
    )


def case(spelling, formula, *arguments, dtypes=INEXACT):
    """The formula is written once, for either namespace."""
    return Case(
        f"linalg.{spelling}",
        lambda *x: formula(pl, *x),
        lambda *x: formula(np, *x),
        arguments,
        dtypes,
    )


def eigh(xp, x):
    values, vectors = xp.linalg.eigh(hermitian(xp, x))
    return values, vectors[..., :1] * xp.conj(vectors[..., :1].mT)


def eig(xp, x):
    values, vectors = xp.linalg.eig(stretched(xp, x))
    weighted = vectors * (values * values)[..., None, :]
    return xp.astype(weighted @ xp.conj(vectors.mT), values.dtype) + 0j


def svd(xp, x, full):
    u, s, vh = xp.linalg.svd(stretched(xp, x), full_matrices=full)
    return s, u[..., :1] * vh[..., :1, :], u[..., 3:] @ xp.conj(u[..., 3:].mT)


def triangular(a, b, **options):
    return scipy.linalg.solve_triangular(regular(np, a), b, **options)


CASES = [
    case("cholesky(x)", lambda xp, x: xp.linalg.cholesky(hermitian(xp, x)), SQUARE),
    case(
        "cholesky(x, upper=True)",
        lambda xp, x: xp.linalg.cholesky(hermitian(xp, x), upper=True),
        SQUARE,
    ),
    case(
        "solve(a, b)", lambda xp, a, b: xp.linalg.solve(regular(xp, a)[:, ::-1], b), SQUARE, SIDES
    ),
    case(
        "solve(a, vector)", lambda xp, a, b: xp.linalg.solve(regular(xp, a), b), SQUARE, Drawn((3,))
    ),
    Case(
        "linalg.solve_triangular(a, b, lower=lower)",
        lambda a, b: (
            linalg.solve_triangular(regular(pl, a), b),
            linalg.solve_triangular(a, b, lower=True, unit_diagonal=True),
        ),
        lambda a, b: (triangular(a, b), triangular(a, b, lower=True, unit_diagonal=True)),
        (Drawn((3, 3), -1, 1), SIDES),
        INEXACT,
    ),
    Case(
        "linalg.cho_solve(factor, b)",
        lambda a, b: linalg.cho_solve(regular(pl, a), b),
        lambda a, b: triangular(a, triangular(a, b, lower=True), lower=True, trans="C"),
        (SQUARE, SIDES),
        INEXACT,
    ),
    case("inv(x)", lambda xp, x: xp.linalg.inv(regular(xp, x)), SQUARE),
    case("det(x)", lambda xp, x: xp.linalg.det(regular(xp, x)[:, ::-1]), SQUARE),
    case("slogdet(x)", lambda xp, x: tuple(xp.linalg.slogdet(regular(xp, x)[:, ::-1])), SQUARE),
    Case(
        "linalg.lu(x)",
        lambda x: tuple(linalg.lu(pl.roll(regular(pl, x), 1, axis=1))),
        lambda x: scipy.linalg.lu(np.roll(regular(np, x), 1, axis=1)),
        (SQUARE,),
        INEXACT,
    ),
    case("qr(tall)", lambda xp, x: tuple(xp.linalg.qr(stretched(xp, x))), TALL),
    case("qr(wide)", lambda xp, x: tuple(xp.linalg.qr(stretched(xp, x))), WIDE),
    case("eigh(x)", eigh, SQUARE),
    case("eigvalsh(x)", lambda xp, x: xp.linalg.eigvalsh(hermitian(xp, x)), SQUARE),
    case("eig(x)", eig, SQUARE, dtypes=("float64", "float32", "complex64", "complex128")),
    case(
        "eigvals(x)",
        lambda xp, x: xp.sum(xp.linalg.eigvals(stretched(xp, x)) ** 2, axis=-1) + 0j,
        SQUARE,
        dtypes=("float64", "float32", "complex64", "complex128"),
    ),
    case("svd(x)", lambda xp, x: svd(xp, x, True), TALL),
    case("svd(x, full_matrices=False)", lambda xp, x: svd(xp, x, False), WIDE),
    case("svdvals(x)", lambda xp, x: xp.linalg.svdvals(stretched(xp, x)), TALL),
    case("pinv(x)", lambda xp, x: xp.linalg.pinv(stretched(xp, x)), TALL),
    Case(
        "linalg.lstsq(a, b)",
        lambda a, b: linalg.lstsq(stretched(pl, a), b)[:2],
        lambda a, b: np.linalg.lstsq(stretched(np, a), b)[:2],
        (Drawn((5, 3), -1, 1), Drawn((5, 2))),
        INEXACT,
    ),
    case("matrix_rank(x)", lambda xp, x: xp.linalg.matrix_rank(stretched(xp, x), rtol=0.5), TALL),
    case(
        "matrix_power(x, n)",
        lambda xp, x: tuple(xp.linalg.matrix_power(regular(xp, x), n) for n in (-2, 0, 3)),
        SQUARE,
    ),
    Case("linalg.expm(x)", linalg.expm, scipy.linalg.expm, (Drawn((2, 3, 3)),), INEXACT),
    case(
        "matrix_norm(x, ord=ord)",
        lambda xp, x: tuple(
            xp.linalg.matrix_norm(stretched(xp, x), ord=order)
            for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
        ),
        TALL,
    ),
    case(
        "norm(x, ord, axis)",
        lambda xp, x: (xp.linalg.norm(x), xp.linalg.norm(x, 1, (2, 0)), xp.linalg.norm(x, 3, 1)),
        TALL,
    ),
    case("trace(x, offset=k)", lambda xp, x: xp.linalg.trace(x, offset=-1), TALL, dtypes=NUMBERS),
    case("cross(x, y)", lambda xp, x, y: xp.linalg.cross(x, y), TALL, Drawn((3,))),
]
