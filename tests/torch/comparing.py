"""What it is to match eager mode."""

import contextlib
import warnings

import torch
from torch.utils._pytree import tree_leaves

import plait
from plait.torch import _schedule

HALF_TYPES = (torch.float16, torch.bfloat16, torch.complex32)


@contextlib.contextmanager
def fallbacks():
    """The set of the messages, afterwards. Those of earlier tests count as never given."""
    _schedule._reported.clear()
    messages = set()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", plait.FallbackWarning)
        yield messages
    messages.update(str(x.message) for x in caught if x.category is plait.FallbackWarning)


def as_doubles(x):
    x = x.detach().to_dense().resolve_conj()
    return torch.view_as_real(x.to(torch.complex128)) if x.is_complex() else x.double()


def tensor_difference(ours, theirs, exact):
    """A relative error under 1e-4, or 1e-2 in half types, or else at most twice eager mode's."""
    if not ours.is_floating_point() and not ours.is_complex():
        return None if torch.equal(ours, theirs) else f"{ours} != {theirs}"
    tolerance = 1e-2 if ours.dtype in HALF_TYPES else 1e-4
    ours, theirs = as_doubles(ours), as_doubles(theirs)
    is_finite = theirs.isfinite()
    if not torch.allclose(ours[~is_finite], theirs[~is_finite], equal_nan=True):
        return f"{ours[~is_finite][:8]} where eager mode has {theirs[~is_finite][:8]}"
    error, size = (ours - theirs)[is_finite].norm(), theirs[is_finite].norm()
    if error <= tolerance * size:
        return None
    if exact is not None and exact.shape == ours.shape[: exact.ndim]:
        own_error, their_error = ((x - as_doubles(exact))[is_finite].norm() for x in (ours, theirs))
        # A result that cancels to nothing has no relative error. The bound is PyTorch's own.
        is_nothing = as_doubles(exact).norm() < 1e-12
        if own_error <= 2 * their_error or (is_nothing and ours.abs().max() < 1e-5):
            return None
    return f"an error of {error:.1e} in {size:.1e}"


def difference(found, expected, exact=None, *, has_values=True):
    """In words, or None. `exact` has the same results in float64."""
    found, expected = tree_leaves(found), tree_leaves(expected)
    if len(found) != len(expected):
        return f"{len(found)} results, not {len(expected)}"
    exact = tree_leaves(exact) if exact is not None else [None] * len(found)
    for number, (ours, theirs, double) in enumerate(zip(found, expected, exact, strict=True)):
        problem = None
        if not isinstance(theirs, torch.Tensor):
            problem = None if ours == theirs else f"{ours} != {theirs}"
        elif (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            problem = f"{ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        elif has_values:
            problem = tensor_difference(ours, theirs, double)
        if problem:
            return f"result {number}: {problem}"
    return None


def assert_matches(found, expected, exact=None):
    assert difference(found, expected, exact) is None


def compiled(function, **settings):
    """With nothing left to eager mode."""
    return torch.compile(function, backend="plait", options={"strict": True}, **settings)
