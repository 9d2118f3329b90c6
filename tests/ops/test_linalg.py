"""What the table of cases cannot show of plait.linalg: every size, and matrices that are hard."""

import numpy as np
import pytest
import scipy.linalg
import sklearn
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture

import plait as pl
from plait import linalg
from tests.support.checks import relative_error, schedules


def noise(*shape, dtype="float64", seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def definite(*shape, dtype="float64"):
    x = noise(*shape, shape[-1], dtype=dtype)
    return x @ adjoint(x) + (shape[-1] * np.eye(shape[-1])).astype(dtype)


def assert_near(actual, expected, dtype):
    assert np.shape(actual) == np.shape(expected)
    tolerance = 1e-4 if dtype in ("float32", "complex64") else 1e-11
    assert np.linalg.norm(np.asarray(actual) - expected) <= tolerance * np.linalg.norm(expected)


# A kernel, the library, and blocks.
@pytest.mark.parametrize(
    ("order", "dtype"),
    [
        *[(0, "float32"), (1, "float64"), (3, "complex64"), (7, "float32")],
        *[(13, "float32"), (31, "complex128"), (131, "float64")],
    ],
)
def test_solvers(order, dtype):
    a, b = definite(2, order, dtype=dtype), noise(2, order, 5, dtype=dtype)
    factor, general = np.linalg.cholesky(a), np.roll(a, 1, axis=-1)
    junk = np.triu(np.full_like(a, np.nan), 1)

    @pl.jit
    def run(a, b, factor, general):
        return (
            linalg.cholesky(a),
            linalg.solve_triangular(factor, b, lower=True),
            linalg.solve_triangular(factor.mT, b),
            linalg.solve(general, b),
            *linalg.slogdet(general),
        )

    expected = [np.linalg.solve(x, b) for x in (factor, factor.mT, general)]
    expected = [factor, *expected, *np.linalg.slogdet(general)]
    for ours, theirs in zip(run(a + junk, b, factor + junk, general), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_near(ours, theirs, dtype)


def test_an_open_order_compiles_once_for_small_matrices_and_once_for_large():
    solve = pl.jit(lambda a, b: linalg.cho_solve(linalg.cholesky(a), b))
    for order in (5, 6, 40, 193, 257):
        a, b = definite(order), noise(order)
        assert_near(solve(a, b), np.linalg.solve(a, b), "float64")
    assert solve.compile_count == 3


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5, 3), (3, 5), (37, 23), (2, 17, 29)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_decompositions(shape, dtype):
    x = noise(*shape, dtype=dtype)
    for mode in ("reduced", "complete"):
        for ours, theirs in zip(linalg.qr(x, mode=mode), np.linalg.qr(x, mode), strict=True):
            assert_near(ours, theirs, dtype)
    for full in (False, True):
        u, s, vh = map(np.asarray, linalg.svd(x, full_matrices=full))
        assert [u.shape, s.shape, vh.shape] == [part.shape for part in np.linalg.svd(x, full)]
        size = s.shape[-1]
        assert_near(u[..., :size] * s[..., None, :] @ vh[..., :size, :], x, dtype)
        identity = np.broadcast_to(np.eye(u.shape[-1]), (adjoint(u) @ u).shape)
        assert_near(adjoint(u) @ u, identity, dtype)
    assert_near(linalg.pinv(x), np.linalg.pinv(x), dtype)


@pytest.mark.parametrize("order", [17, 64, 100, 203])
def test_singular_values_that_repeat(order):
    rotation = np.linalg.qr(noise(order, order)).Q
    steps = np.repeat([3.0, 1.0, 0.0], order // 3 + 1)[:order]
    for x in (np.ones((order, order)), np.eye(order, k=1), rotation * steps @ rotation.T):
        u, s, vh = map(np.asarray, linalg.svd(x))
        assert_near(s, np.linalg.svdvals(x), "float64")
        assert_near(u * s @ vh, x, "float64")
        assert_near(vh @ vh.T, np.eye(order), "float64")
        assert_near(linalg.svdvals(x), s, "float64")


@pytest.mark.parametrize("order", [3, 20, 150])
def test_a_bad_matrix_gives_nans_and_spares_its_batch(order):
    a = definite(3, order)
    a[0, 1, 1], a[1] = -1, 0
    factors = np.asarray(linalg.cholesky(a))
    assert np.isnan(factors[:2]).all()
    assert_near(factors[2], np.linalg.cholesky(a[2]), "float64")
    assert not np.isfinite(linalg.inv(a)[1]).all()
    assert [float(x[1]) for x in (linalg.det(a), *linalg.slogdet(a))] == [0, 0, -np.inf]
    for bad in (np.nan, np.inf):
        a[1, 1, 0] = bad
        for function in (linalg.svdvals, linalg.eigvalsh, linalg.eigvals, linalg.pinv, linalg.expm):
            found = np.asarray(function(a / order**2))
            assert np.isnan(found[1]).any()
            assert np.isfinite(found[2]).all()


def test_derivatives_where_the_usual_formulas_divide_by_zero():
    singular = np.array([[0.0, 1, 2], [0, 3, 4], [0, 5, 7]])
    cofactors = [[1, 0, 0], [3, 0, 0], [-2, 0, 0]]
    np.testing.assert_allclose(pl.grad(linalg.det)(singular), cofactors, atol=1e-12)
    slope = pl.grad(lambda x: linalg.pinv(x)[0, 1])(np.eye(2))
    np.testing.assert_allclose(slope, [[0, -1], [0, 0]], atol=1e-12)
    np.testing.assert_allclose(pl.grad(lambda x: pl.sum(linalg.eigvalsh(x)))(np.eye(3)), np.eye(3))


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 40])
def test_expm_at_any_scale(scale):
    x = noise(3, 6, 6) * scale
    assert relative_error(linalg.expm(x), scipy.linalg.expm(x)) < 1e-11


def test_small_matrices_fuse_into_loops():
    def step(p, x):
        factor = linalg.cholesky(p + pl.outer(x, x))
        return linalg.inv(factor @ factor.T) + pl.eye(3), linalg.det(factor)

    report = pl.jit(lambda xs: pl.scan(step, pl.eye(3), xs)).explain(pl.ones((50, 3)))
    assert schedules(report) == ["loop"]


def test_bits_do_not_depend_on_the_threads():
    def run(a):
        return linalg.cho_solve(linalg.cholesky(a), a[..., ::-1]), linalg.svd(a[:, :20, :30]).U

    one, three = (pl.jit(run, threads=threads)(definite(3, 150)) for threads in (1, 3))
    for first, second in zip(one, three, strict=True):
        np.testing.assert_array_equal(first, second)


ESTIMATORS = {
    "PCA": (lambda: PCA(2, svd_solver="full"), "transform"),
    "Ridge": (lambda: Ridge(solver="svd"), "predict"),
    "LDA": (LinearDiscriminantAnalysis, "predict_proba"),
    "GaussianMixture": (
        lambda: GaussianMixture(3, init_params="random", random_state=0),
        "score_samples",
    ),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learn_runs_on_tensors(name, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    make, method = ESTIMATORS[name]
    labels = np.arange(60) % 3
    x = noise(60, 4) + 3 * np.eye(3, 4)[labels]
    expected = getattr(make().fit(x, labels), method)(x)
    with sklearn.config_context(array_api_dispatch=True):
        found = getattr(make().fit(pl.asarray(x), pl.asarray(labels)), method)(pl.asarray(x))
    assert isinstance(found, pl.Tensor)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
