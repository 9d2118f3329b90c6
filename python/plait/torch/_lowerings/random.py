"""Random numbers. They have PyTorch's distributions, but are not the ones that it would draw."""

from typing import Any

import plait as pl
from plait import Tensor

from .ordering import count_below
from .table import Call, Sizes, as_type, lowers, wide


def _comparable(x: Any) -> Any:
    """Comparing a number that changes from call to call would tie the program to its value."""
    if type(x) in (bool, int, float) or isinstance(x, Tensor):
        return x
    return as_type(x, "int64" if isinstance(x, int) else "float64")


def _uniform(call: Call, shape: Sizes, low: Any = 0, high: Any = 1) -> Tensor:
    call.require(_comparable(low) <= _comparable(high), "its bounds are in the wrong order")
    return pl.random.uniform(shape, low, high, dtype=call.dtype, key=call.key())


def _normal(call: Call, shape: Sizes, mean: Any = 0, deviation: Any = 1) -> Tensor:
    call.require(_comparable(deviation) >= 0, "a standard deviation is negative or NaN")
    return pl.scale(pl.random.normal(shape, dtype=call.wide_dtype, key=call.key()), deviation, mean)


def _integers(call: Call, shape: Sizes, *bounds: Any) -> Tensor:
    low, high = (0, *bounds)[-2:]
    call.require(_comparable(low) < _comparable(high), "its range is empty")
    return pl.random.randint(shape, low, high, key=call.key())


lowers("rand")(_uniform)
lowers("rand_like uniform")(lambda call, x, *bounds: _uniform(call, x.shape, *bounds))
lowers("randn")(_normal)
lowers("randn_like normal_functional")(lambda call, x, *moments: _normal(call, x.shape, *moments))
lowers("randint")(lambda call, *arguments: _integers(call, arguments[-1], *arguments[:-1]))
lowers("randint_like")(lambda call, x, *bounds: _integers(call, x.shape, *bounds))
lowers("randperm")(lambda call, count: pl.random.permutation(count, key=call.key()))


@lowers("normal")
def normal(call: Call, mean: Any, deviation: Any, shape: Sizes | None = None) -> Tensor:
    shapes = [x.shape for x in (mean, deviation) if isinstance(x, Tensor)]
    return _normal(call, pl.broadcast_shapes(*shapes) if shape is None else shape, mean, deviation)


def _require_probability(call: Call, p: Any) -> None:
    p = _comparable(p)
    call.require((p >= 0) & (p <= 1), "a probability is not between 0 and 1")


@lowers("bernoulli")
def bernoulli(call: Call, x: Tensor, probability: Any = None) -> Tensor:
    chance = x if probability is None else probability
    _require_probability(call, chance)
    return pl.random.bernoulli(x.shape, chance, key=call.key())


@lowers("native_dropout")
def dropout(call: Call, x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x, pl.ones(x.shape, dtype=bool)
    _require_probability(call, p)
    is_kept = pl.random.bernoulli(x.shape, 1 - p, key=call.key())
    scale = 0 if p == 1 else 1 / (1 - p)
    return wide(x) * (as_type(is_kept, call.wide_dtype) * scale), is_kept


@lowers("multinomial")
def multinomial(call: Call, weights: Tensor, count: int, replaces: bool) -> Tensor:
    weights = as_type(weights, "float64")
    call.require(pl.isfinite(weights) & (weights >= 0), "a weight is negative or not finite")
    call.require(pl.sum(weights, axis=-1) > 0, "the weights add up to 0")
    if not replaces:
        # The first of some exponential clocks to ring are a sample without replacement.
        waits = pl.random.exponential(weights.shape, dtype="float64", key=call.key())
        return pl.top_k(pl.where(weights > 0, weights / waits, -1), count)[1]
    totals = pl.cumulative_sum(weights, axis=-1)
    shares = pl.random.uniform((*weights.shape[:-1], count), dtype="float64", key=call.key())
    found = count_below(totals / totals[..., -1:], shares, inclusive=True)
    return pl.minimum(found, weights.shape[-1] - 1)


@lowers("rrelu_with_noise_functional")
def random_relu(
    call: Call, x: Tensor, noise: Tensor, low: Any, high: Any, is_training: bool, _generator: Any
) -> tuple[Tensor, Tensor]:
    if not is_training:
        return pl.where(x > 0, x, x * ((low + high) / 2)), noise
    slopes = pl.where(x <= 0, _uniform(call, x.shape, low, high), 1)
    return x * slopes, slopes
