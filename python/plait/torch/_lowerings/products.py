"""Matrix products and convolutions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import plait as pl
from plait import Tensor, _core

from .table import Call, RefusalError, Sizes, as_type, lowers, per_axis, pull_back, wide

lowers("mm.default bmm.default")(lambda _, x, y: pl.matmul(x, y))


def _scaled_sum(bias: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """`product` is not yet rounded. With `beta` 0, not even a NaN of the bias counts."""
    scaled = product if alpha == 1 else product * alpha
    return scaled if beta == 0 else scaled + (wide(bias) if beta == 1 else wide(bias) * beta)


@lowers("addmm.default baddbmm.default")
def add_product(_: Call, bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _scaled_sum(bias, pl.matmul(wide(x), wide(y)), beta, alpha)


@lowers("addbmm")
def add_products(_: Call, bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _scaled_sum(bias, pl.tensordot(wide(x), wide(y), axes=([0, 2], [0, 1])), beta, alpha)


@lowers("_trilinear")
def trilinear(_: Call, *arguments: Any) -> Tensor:
    """Each of three factors has a list of the axes that it lacks, and a fourth list is summed."""
    factors, lacking, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = "abcdefghijklmnop"[: factors[0].ndim + len(lacking[0])]

    def without(axes: Sizes) -> str:
        return "".join(x for x in letters if x not in [letters[axis] for axis in axes])

    return pl.einsum(f"{','.join(map(without, lacking))}->{without(summed)}", *factors)


def _convolver(
    stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool, extra: Sizes, groups: int
) -> Callable[..., Tensor]:
    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        axes = weight.ndim - 2
        each = functools.partial(per_axis, axes=axes)
        settings = {"padding": each(padding), "dilation": each(dilation), "groups": int(groups)}
        if transposed:
            settings["output_padding"] = each(extra)
        function = getattr(pl, f"conv{'_transpose' if transposed else ''}{axes}d")
        result: Tensor = function(x, weight, bias, each(stride), **settings)
        return result

    return convolve


@lowers("convolution")
def convolution(_: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    return _convolver(*window)(x, weight, bias)


@lowers("convolution_backward")
def convolution_backward(
    _: Call, gradient: Tensor, x: Tensor, weight: Tensor, _bias_shape: Any, *rest: Any
) -> Sequence[Tensor]:
    """The last argument says which results are wanted. The others cost nothing."""
    convolve = _convolver(*rest[:-1])
    return (
        pull_back(lambda image: convolve(image, weight), x, gradient),
        pull_back(lambda filters: convolve(x, filters), weight, gradient),
        pl.sum(gradient, axis=(0, *range(2, gradient.ndim))),
    )


def _by_group(call: Call, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """The rows are sorted by group, and `ends` has where each stops. Any later rows give zeros."""
    call.require(pl.diff(ends, prepend=0) >= 0, "the offsets decrease")
    # The kernel fills its tiles up with the first row. One of zeros adds nothing to a gradient of
    # the weights, where an infinity would reach groups that it is not in.
    groups = pl.searchsorted(as_type(ends, "int64"), pl.arange(x.shape[0] + 1) - 1, side="right")
    is_taken = (groups < ends.shape[0])[:, None]
    rows = pl.where(is_taken, pl.pad(x, [(1, 0), (0, 0)]), 0)
    last = as_type(ends.shape[0], "int64") - 1
    return pl.where(is_taken, _core._matmul_by_group(rows, weights, pl.minimum(groups, last)), 0)[
        1:
    ]


lowers("transformers::grouped_mm_fallback")(_by_group)


@lowers("transformers::grouped_mm_fallback_backward")
def by_group_backward(
    call: Call, x: Tensor, weights: Tensor, ends: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    return _by_group(call, gradient, weights.mT, ends), _summed_by_group(call, x.mT, gradient, ends)


def _summed_by_group(call: Call, x: Tensor, y: Tensor, ends: Tensor) -> Tensor:
    """One product for each group, over its own part of the axis that is summed."""
    # The checks cannot leave the derivative's trace, and its forward pass has made them.
    unchecked = Call(call.node, None, [])
    weights = pl.zeros((ends.shape[0], x.shape[0], y.shape[1]), dtype=call.wide_dtype)
    return pull_back(lambda w: _by_group(unchecked, wide(x).mT, w, ends), weights, y)


@lowers("_grouped_mm")
def grouped_product(
    call: Call, x: Tensor, y: Tensor, ends: Tensor | None, bias: Tensor | None, _dtype: Any
) -> Tensor:
    if bias is not None or (x.ndim == 3 and y.ndim == 2):
        raise RefusalError("it has a bias, or groups of columns")
    if ends is None:
        return pl.matmul(wide(x), wide(y))
    return (_by_group if y.ndim == 3 else _summed_by_group)(call, x, y, ends)
