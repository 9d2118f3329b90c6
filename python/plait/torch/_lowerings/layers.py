"""Softmax, the losses and the LSTM."""

import math
from typing import Any

import plait as pl
from plait import Tensor, _core

from .table import Call, RefusalError, as_type, lowers, positions, wide, with_an_axis

_NO_REDUCTION, _MEAN = 0, 1
# oneDNN's number for that kind of recurrent layer.
_LSTM = 2

lowers("_softmax")(lambda _, x, axis, __: pl.softmax(wide(with_an_axis(x)), axis))
lowers("_log_softmax")(lambda _, x, axis, __: pl.log_softmax(wide(with_an_axis(x)), axis))


@lowers("_safe_softmax")
def safe_softmax(call: Call, x: Tensor, axis: int, _dtype: object) -> Tensor:
    x = wide(as_type(with_an_axis(x), call.dtype))
    return pl.where(pl.max(x, axis=axis, keepdims=True) == -math.inf, 0, pl.softmax(x, axis))


@lowers("_softmax_backward_data")
def softmax_backward(_: Call, gradient: Tensor, result: Tensor, axis: int, _dtype: Any) -> Tensor:
    return _core._softmax_backward(wide(with_an_axis(gradient)), wide(with_an_axis(result)), axis)


@lowers("_log_softmax_backward_data")
def log_softmax_backward(
    _: Call, gradient: Tensor, result: Tensor, axis: int, *_rest: Any
) -> Tensor:
    gradient, result = wide(with_an_axis(gradient)), wide(with_an_axis(result))
    return _core._log_softmax_backward(gradient, result, axis)


def _targets(x: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> tuple[Tensor, ...]:
    """Whether each sample counts, its class and its weight, all with an axis for the classes."""
    axis = min(x.ndim - 1, 1)
    target = as_type(target, "int64")
    target = pl.reshape(target, [1 if n == axis else size for n, size in enumerate(x.shape)])
    counts = target != ignored
    # A negative class is an error, so it must not count from the end.
    classes = pl.where(counts, pl.where(target < 0, target - x.shape[axis], target), 0)
    weights = pl.ones_like(classes, dtype=x.dtype) if weight is None else wide(weight)[classes]
    return counts, classes, pl.where(counts, weights, 0)


@lowers("nll_loss_forward nll_loss2d_forward")
def negative_log_likelihood(
    _: Call, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    x, target = wide(x), pl.reshape(target, ()) if x.ndim == 1 else target
    name = ("none", "mean", "sum")[reduction]
    loss = pl.nll_loss(x, target, weight, ignore_index=ignored, reduction=name)
    if reduction == _NO_REDUCTION and x.ndim > 1:
        return loss, pl.zeros(())
    return loss, pl.sum(_targets(x, target, weight, ignored)[2])


@lowers("nll_loss_backward nll_loss2d_backward")
def negative_log_likelihood_backward(
    _: Call,
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    """A comparison fuses with the softmax's backward, where a scatter would not."""
    gradient, axis = wide(gradient), min(x.ndim - 1, 1)
    counts, classes, weights = _targets(wide(x), target, weight, ignored)
    if reduction == _MEAN:
        gradient = gradient / wide(total)
    elif reduction == _NO_REDUCTION and x.ndim > 1:
        gradient = pl.expand_dims(gradient, axis)
    return pl.where(positions(x, axis) == classes, pl.where(counts, -weights * gradient, 0), 0)


@lowers("soft_margin_loss_backward")
def soft_margin_backward(
    _: Call, gradient: Tensor, x: Tensor, target: Tensor, reduction: int
) -> Tensor:
    """PyTorch's decomposition subtracts a sigmoid from 1, which cancels."""
    slopes = -target * pl.sigmoid(-target * wide(x)) * gradient
    return slopes / x.size if reduction == _MEAN else slopes


@lowers("mkldnn_rnn_layer")
def lstm_layer(call: Call, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor, None]:
    """PyTorch unrolls all other recurrent layers as it traces."""
    *weights, hidden, cell, is_reversed, batch_sizes, mode, _, _, has_biases = arguments[:12]
    if call.wants(3):
        raise RefusalError("its backward needs oneDNN's workspace")
    if mode != _LSTM or batch_sizes:
        raise RefusalError("it is no LSTM over a dense batch")
    state = pl.reshape(hidden, hidden.shape[-2:]), pl.reshape(cell, cell.shape[-2:])
    output, last = pl.lstm(x, *weights[: 4 if has_biases else 2], state=state, reverse=is_reversed)
    return output, pl.reshape(last[0], hidden.shape), pl.reshape(last[1], cell.shape), None
