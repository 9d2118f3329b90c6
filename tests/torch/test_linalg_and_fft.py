"""Values and gradients of `plait.linalg` and `plait.fft` against PyTorch's own."""

import numpy as np
import pytest
import torch

import plait as pl
from tests.support import EVERYTHING
from tests.torch.comparing import assert_matches, compiled, fallbacks


def adjoint(x):
    return x.conj().mT


def definite(xp, x):
    return x @ adjoint(x) + xp.eye(x.shape[-1], dtype=x.dtype)


def tall(x):
    return x[..., : (x.shape[-1] + 1) // 2]


# Each factor is unique only up to signs or phases, so these take what does not depend on them.
def from_eigh(xp, x):
    values, vectors = xp.linalg.eigh(definite(xp, x))
    return (vectors * xp.sqrt(values)[..., None, :]) @ adjoint(vectors)


def from_eig(xp, x):
    values, vectors = xp.linalg.eig(x)
    return (vectors * xp.sin(values)[..., None, :]) @ xp.linalg.inv(vectors)


def from_svd(xp, x):
    left, values, right = xp.linalg.svd(tall(x), full_matrices=False)
    return (left * xp.sqrt(values)[..., None, :]) @ right


def from_qr(xp, x):
    q, r = xp.linalg.qr(tall(x))
    return q @ (r * xp.abs(r))


def solve_lower(xp, x):
    side = {"lower": True} if xp is pl else {"upper": False}
    return xp.linalg.solve_triangular(xp.tril(definite(xp, x)), tall(x), **side)


def cho_solve(xp, x):
    factor = xp.linalg.cholesky(definite(xp, x))
    return pl.linalg.cho_solve(factor, x) if xp is pl else torch.cholesky_solve(x, factor)


FUNCTIONS = {
    "cholesky": lambda xp, x: xp.linalg.cholesky(definite(xp, x)),
    "cho_solve": cho_solve,
    "solve_triangular": solve_lower,
    "solve": lambda xp, x: xp.linalg.solve(x, tall(x * x)),
    "inv": lambda xp, x: xp.linalg.inv(x),
    "det": lambda xp, x: xp.linalg.det(x),
    "slogdet": lambda xp, x: xp.multiply(*xp.linalg.slogdet(x)),
    "lu": lambda xp, x: sum(xp.linalg.lu(x[..., [*range(1, x.shape[-1]), 0], :])),
    "qr": from_qr,
    "eigh": from_eigh,
    "eig": from_eig,
    "svd": from_svd,
    "eigvalsh": lambda xp, x: xp.linalg.eigvalsh(definite(xp, x)),
    "eigvals": lambda xp, x: xp.sin(xp.linalg.eigvals(x)).sum(-1),
    "svdvals": lambda xp, x: xp.linalg.svdvals(tall(x)),
    "pinv": lambda xp, x: xp.linalg.pinv(tall(x)),
    "lstsq": lambda xp, x: xp.linalg.lstsq(tall(x), x * x)[0],
    "expm": lambda xp, x: (pl.linalg.expm if xp is pl else torch.linalg.matrix_exp)(x),
    "matrix_power": lambda xp, x: xp.linalg.matrix_power(x, -3),
    "matrix_norm": lambda xp, x: sum(xp.linalg.matrix_norm(x, ord=n) for n in ("nuc", 1, 2)),
    **{
        name: lambda xp, x, name=name: getattr(xp.fft, name)(x)
        for name in ("fft", "ifft", "fftn", "ifftn", "irfft", "irfftn", "hfft")
    },
    **{
        name: lambda xp, x, name=name: getattr(xp.fft, name)(xp.abs(x), norm="ortho")
        for name in ("rfft", "rfftn", "ihfft")
    },
}
# Generated code takes the first two orders, and Eigen the next two. The last is split in blocks.
ORDERS = [2, 5, 13, 37, 131] if EVERYTHING else [13]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("is_complex", [False, True] if EVERYTHING else [True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_value_and_its_gradient(name, is_complex, order):
    def loss(xp, parts):
        y = FUNCTIONS[name](xp, parts[0] + 1j * parts[1] if is_complex else parts[0]) * (1 + 0j)
        return xp.sum(xp.sin(xp.real(y)) + xp.sin(xp.imag(y)) / 2), y

    parts = np.random.default_rng(order).standard_normal((2, 3, order, order)) / (3 * order**0.5)
    parts[0] += np.eye(order)
    leaf = torch.tensor(parts, requires_grad=True)
    total, expected = loss(torch, leaf)
    total.backward()
    (_, value), gradient = pl.jit(pl.value_and_grad(lambda x: loss(pl, x), has_aux=True))(parts)
    for ours, theirs in [(value, expected.detach().resolve_conj()), (gradient, leaf.grad)]:
        np.testing.assert_allclose(ours, theirs, atol=1e-9 * float(theirs.abs().max()))


@pytest.mark.parametrize("order", [3, 13])
def test_the_backend_solves_and_inverts_with_lapacks_status(order):
    def solutions(a, vectors):
        ways = torch.linalg.inv_ex(a), torch.linalg.solve_ex(a, vectors)
        return *ways, torch.linalg.solve_ex(a, vectors[:, None], left=False)

    a, vectors = torch.randn(2, order, order) + order * torch.eye(order), torch.randn(2, order)
    a[1, 1], a[1, :, 1] = 0, 0
    for ours, eager in zip(compiled(solutions)(a, vectors), solutions(a, vectors), strict=True):
        assert_matches(ours[0][0], eager[0][0])
        assert ours[1].tolist() == eager[1].tolist() == [0, 2]


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_the_backend_gives_backward_passes_the_factors_that_they_expect(dtype, is_transposed):
    def loss(a, b):
        parts = torch.linalg.solve(a, b), torch.linalg.det(a), torch.linalg.slogdet(a)[1]
        return sum(part.abs().sum() for part in parts) + torch.linalg.svdvals(a)[..., 0].sum()

    torch.manual_seed(0)
    a, b = torch.randn(2, 4, 4, dtype=dtype), torch.randn(2, 4, 3, dtype=dtype)
    a = (a.mT if is_transposed else a).requires_grad_()
    found, expected = (torch.autograd.grad(f(a, b), a) for f in (compiled(loss), loss))
    assert_matches(found, expected)


def test_singular_vectors_that_a_graph_shows_have_lapacks_signs():
    def first_vector(x):
        return torch.linalg.svd(x * 2)[0][:, 0] + 1

    x = torch.randn(5, 5, requires_grad=True)
    with fallbacks() as messages:
        assert_matches(torch.compile(first_vector, backend="plait")(x), first_vector(x))
    assert any("signs" in message for message in messages)
