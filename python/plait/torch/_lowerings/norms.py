"""Layer, group and batch norms, which all standardise over some axes and then scale and shift."""

from collections.abc import Sequence
from typing import Any

import plait as pl
from plait import Tensor, _core

from .table import Call, Sizes, along, as_type, lowers, wide

Maybe = Tensor | None
Triple = tuple[Tensor, Tensor, Tensor]


def _affine(x: Tensor, weight: Maybe, bias: Maybe = None) -> Tensor:
    scaled = x if weight is None else x * as_type(weight, x.dtype)
    return scaled if bias is None else scaled + as_type(bias, x.dtype)


def _parameter_gradients(gradient: Tensor, standard: Tensor, axes: Sizes) -> tuple[Tensor, Tensor]:
    return pl.sum(gradient * standard, axis=tuple(axes)), pl.sum(gradient, axis=tuple(axes))


def _per_channel(x: Tensor, *vectors: Maybe) -> Any:
    return [None if y is None else along(as_type(y, x.dtype), 1, x.ndim) for y in vectors]


def _other_than_channels(x: Tensor) -> Sizes:
    return (0, *range(2, x.ndim))


@lowers("native_layer_norm")
def layer_norm(_: Call, x: Tensor, shape: Sizes, weight: Maybe, bias: Maybe, eps: float) -> Triple:
    standard, mean, factor = _core._standardize(wide(x), range(x.ndim - len(shape), x.ndim), eps)
    return _affine(standard, weight, bias), mean, factor


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    _: Call, gradient: Tensor, x: Tensor, shape: Sizes, mean: Tensor, factor: Tensor, *rest: Any
) -> Triple:
    gradient, x, mean, factor = map(wide, (gradient, x, mean, factor))
    scaled, first = _affine(gradient, rest[0]), x.ndim - len(shape)
    return (
        _core._standardize_backward(scaled, x, mean, factor, range(first, x.ndim)),
        *_parameter_gradients(gradient, (x - mean) * factor, range(first)),
    )


def _in_groups(x: Tensor, groups: int) -> Tensor:
    return pl.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


@lowers("native_group_norm")
def group_norm(_: Call, x: Tensor, weight: Maybe, bias: Maybe, *rest: Any) -> Triple:
    groups, eps = rest[-2:]
    standard, mean, factor = _core._standardize(
        _in_groups(wide(x), groups), range(2, x.ndim + 1), eps
    )
    result = _affine(pl.reshape(standard, x.shape), *_per_channel(wide(x), weight, bias))
    return result, pl.flatten(mean, 1), pl.flatten(factor, 1)


@lowers("native_group_norm_backward")
def group_norm_backward(
    _: Call, gradient: Tensor, x: Tensor, mean: Tensor, factor: Tensor, weight: Maybe, *rest: Any
) -> Triple:
    groups, gradient, axes = rest[-2], wide(gradient), range(2, x.ndim + 1)
    mean, factor = (pl.expand_dims(wide(y), axes) for y in (mean, factor))
    grouped = _in_groups(wide(x), groups)
    standard = pl.reshape((grouped - mean) * factor, x.shape)
    scaled = _in_groups(_affine(gradient, *_per_channel(gradient, weight)), groups)
    return (
        pl.reshape(_core._standardize_backward(scaled, grouped, mean, factor, axes), x.shape),
        *_parameter_gradients(gradient, standard, _other_than_channels(x)),
    )


def _running_statistics(x: Tensor, mean: Any, variance: Any, eps: float) -> tuple[Tensor, Tensor]:
    mean, variance = _per_channel(x, mean, variance)
    return mean, pl.rsqrt(variance + eps)


@lowers("_native_batch_norm_legit_functional")
def batch_norm(
    _: Call,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Any,
    running_variance: Any,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Sequence[Maybe]:
    """The result, the statistics that it used, and the new running ones."""
    x, axes = wide(x), _other_than_channels(x)
    running = [running_mean, running_variance]
    if is_training:
        mean, factor = _core._standardize(x, axes, eps)[1:]
    else:
        mean, factor = _running_statistics(x, running_mean, running_variance, eps)
    if is_training and running_mean is not None:
        batch = pl.flatten(mean), pl.var(x, axis=axes, correction=1)
        running = [
            wide(old) * (1 - momentum) + new * momentum
            for old, new in zip(running, batch, strict=True)
        ]
    weight, bias = _per_channel(x, weight, bias)
    result = _affine(x - mean, _affine(factor, weight), bias)
    return result, pl.flatten(mean), pl.flatten(factor), *running


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_alone(call: Call, x: Tensor, weight: Maybe, bias: Maybe, *rest: Any) -> Any:
    return batch_norm(call, x, weight, bias, None, None, *rest)[:3]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm_fixed(call: Call, *arguments: Any) -> Any:
    return batch_norm(call, *arguments[:5], False, *arguments[5:])[:3]  # type: ignore[call-arg]


@lowers("_batch_norm_with_update_functional")
def batch_norm_with_update(call: Call, *arguments: Any) -> Any:
    """The fourth result is cuDNN's own."""
    results = batch_norm(call, *arguments[:5], True, *arguments[5:])  # type: ignore[call-arg]
    return *results[:3], None, *results[3:]


@lowers("native_batch_norm_backward batch_norm_backward")
def batch_norm_backward(
    _: Call,
    gradient: Tensor,
    x: Tensor,
    weight: Maybe,
    running_mean: Maybe,
    running_variance: Maybe,
    mean: Any,
    factor: Any,
    is_training: bool,
    eps: float,
    *_rest: Any,
) -> Triple:
    gradient, x, axes = wide(gradient), wide(x), _other_than_channels(x)
    (weight,) = _per_channel(x, weight)
    if is_training:
        mean, factor = _per_channel(x, mean, factor)
        of_x = _affine(_core._standardize_backward(gradient, x, mean, factor, axes), weight)
    else:
        mean, factor = _running_statistics(x, running_mean, running_variance, eps)
        of_x = gradient * _affine(factor, weight)
    return of_x, *_parameter_gradients(gradient, (x - mean) * factor, axes)


@lowers("_weight_norm_interface_backward")
def weight_norm_backward(
    _: Call, gradient: Tensor, direction: Tensor, length: Tensor, norm: Tensor, kept_axis: int
) -> tuple[Tensor, Tensor]:
    gradient, unit = wide(gradient), wide(direction) / norm
    axes = tuple(n for n in range(unit.ndim) if n != kept_axis % unit.ndim)
    of_length = pl.sum(gradient * unit, axis=axes, keepdims=True)
    of_direction = (gradient - unit * of_length) * (wide(length) / norm)
    return of_direction, pl.reshape(of_length, length.shape)
