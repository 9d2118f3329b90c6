"""Convolution, pooling, norms and losses in plain NumPy."""

import numpy as np
from scipy.special import log_softmax


def each_axis(value, x):
    return value if isinstance(value, tuple) else (value,) * (x.ndim - 2)


def ends(padding, x):
    return [pair if isinstance(pair, tuple) else (pair, pair) for pair in each_axis(padding, x)]


def per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def windows(x, kernel, stride, padding, dilation=1, fill=0):
    """Returns the windows of `x`, with the shape [batch, channels, windows..., taps]."""
    kernel, stride, dilation = (each_axis(value, x) for value in (kernel, stride, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *ends(padding, x)], constant_values=fill)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    view = view[(..., *(slice(None, None, step) for step in stride + dilation))]
    return view.reshape(*view.shape[: x.ndim], np.prod(kernel))


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    patches = np.split(windows(x, weight.shape[2:], stride, padding, dilation), groups, 1)
    filters = np.split(weight.reshape(*weight.shape[:2], -1), groups)
    pairs = zip(patches, filters, strict=True)
    result = np.concatenate([np.einsum("nc...t,oct->no...", *pair) for pair in pairs], 1)
    return result if bias is None else result + per_channel(bias, x)


def conv_transpose(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    stride, dilation, extra = (
        np.array(each_axis(n, x)) for n in (stride, dilation, output_padding)
    )
    reach = (np.array(x.shape[2:]) - 1) * stride + 1
    sizes = reach + (np.array(weight.shape[2:]) - 1) * dilation + extra
    result = np.zeros((len(x), weight.shape[1] * groups, *sizes), x.dtype)
    parts = (np.split(x, groups, 1), np.split(weight, groups), np.split(result, groups, 1))
    for inputs, filters, outputs in zip(*parts, strict=True):
        for tap in np.ndindex(weight.shape[2:]):
            places = map(slice, tap * dilation, tap * dilation + reach, stride)
            outputs[(..., *places)] += np.einsum("nc...,co->no...", inputs, filters[(..., *tap)])
    kept = [slice(a, size - b) for size, (a, b) in zip(sizes, ends(padding, x), strict=True)]
    result = result[(..., *kept)]
    return result if bias is None else result + per_channel(bias, x)


def max_pool(x, kernel, stride, padding=0, dilation=1):
    taps = windows(x.astype(np.float64), kernel, stride, padding, dilation, -np.inf)
    positions = np.broadcast_to(np.arange(np.prod(x.shape[2:])).reshape(x.shape[2:]), x.shape)
    places = windows(positions, kernel, stride, padding, dilation)
    chosen = np.take_along_axis(places, taps.argmax(-1, keepdims=True), -1)[..., 0]
    return taps.max(-1).astype(x.dtype), chosen


def avg_pool(x, kernel, stride, padding=0, count_include_pad=True):
    terms = windows(np.ones_like(x), kernel, stride, padding, fill=count_include_pad)
    return windows(x, kernel, stride, padding).sum(-1) / terms.sum(-1)


def adaptive_avg_pool(x, output_size):
    for axis, count in enumerate(each_axis(output_size, x), 2):
        size = x.shape[axis]
        spans = [range(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return x


def standardize(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def cross_entropy(logits, target, weight=None, ignore_index=-100, label_smoothing=0.0):
    classes = logits.shape[1]
    weight = np.ones(classes) if weight is None else weight
    counted = target != ignore_index
    hot = np.eye(classes)[target[counted]]
    shares = (hot * (1 - label_smoothing) + label_smoothing / classes) * weight
    logs = np.moveaxis(log_softmax(logits, 1), 1, -1)[counted]
    return -(shares * logs).sum() / (hot * weight).sum()
