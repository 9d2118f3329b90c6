"""Arithmetic, comparisons and activations, with their backward operators."""

import operator
from collections.abc import Callable
from typing import Any

import plait as pl
from plait import Tensor

from .._nodes import tensors_of
from .table import Call, as_type, lowers, pull_back, wide

Formula = Callable[..., Tensor]


def _converted(call: Call, x: Any) -> Any:
    if isinstance(x, Tensor):
        return as_type(x, call.wide_dtype)
    return int(x) if isinstance(x, bool) and call.dtype != "bool" else x


def pointwise(names: str) -> Callable[[Formula], Formula]:
    """For a formula whose tensors are converted to the type that the result is computed in."""

    def add(formula: Formula) -> Formula:
        @lowers(names)
        def lowering(call: Call, *operands: Any, **settings: Any) -> Tensor:
            return formula(*(_converted(call, x) for x in operands), **settings)

        return formula

    return add


def _division(name: str, formula: Formula) -> None:
    """On the CPU, PyTorch refuses to divide an integer by 0, where Plait would give 0."""

    @lowers(name)
    def lowering(call: Call, x: Any, y: Any, **settings: Any) -> Tensor:
        x, y = _converted(call, x), _converted(call, y)
        result = formula(x, y, **settings)
        is_refused = pl.isdtype(result.dtype, "integral") and tensors_of(call.node)[0].is_cpu
        if is_refused and not (type(y) is int and y != 0):
            is_empty = as_type(result.size, "int64") == 0
            call.require((as_type(y, call.dtype) != 0) | is_empty, "an integer is divided by 0")
        return result


def _on_operands(names: str, formula: Formula) -> None:
    """For a formula that takes the operands in their own types."""
    lowers(names)(lambda _, *operands: formula(*operands))


def _comparison(name: str, formula: Formula) -> None:
    @lowers(name)
    def lowering(call: Call, *operands: Any) -> Tensor:
        return formula(*(as_type(x, call.common_dtype) for x in operands))


_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor copysign cos cosh erf erfc erfinv exp exp2 expm1 fmax fmin
    hypot log log10 log1p log2 logaddexp maximum minimum reciprocal relu rsqrt sigmoid
    silu sin sinh sqrt tan tanh ceil floor trunc ldexp leaky_relu
"""
for _name in _SAME_NAMES.split():
    pointwise(_name)(getattr(pl, _name))
pointwise("mul")(pl.multiply)
pointwise("neg")(pl.negative)
pointwise("bitwise_not")(pl.bitwise_invert)
pointwise("max.other")(pl.maximum)
pointwise("min.other")(pl.minimum)
pointwise("__lshift__")(pl.bitwise_left_shift)
pointwise("__rshift__")(pl.bitwise_right_shift)
pointwise("conj_physical _conj_physical")(pl.conj)
pointwise("clamp hardtanh")(pl.clip)
pointwise("gelu")(pl.gelu)
pointwise("sign")(lambda x: pl.where(pl.isnan(x), pl.zeros_like(x), pl.sign(x)))
pointwise("add")(lambda x, y, alpha=1: x + _times(y, alpha))
pointwise("sub")(lambda x, y, alpha=1: x - _times(y, alpha))
pointwise("prims::fma")(lambda x, y, z: x * y + z)
pointwise("rsub")(lambda x, y, alpha=1: y - _times(x, alpha))

_SAME_NAMES_UNCONVERTED = """
    abs isnan isinf signbit logical_not logical_and logical_or logical_xor complex polar frexp
"""
for _name in _SAME_NAMES_UNCONVERTED.split():
    _on_operands(_name, getattr(pl, _name))

for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))


def _times(x: Any, factor: Any) -> Any:
    return x if type(factor) in (int, float, bool) and factor == 1 else x * factor


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Tensor:
    return {None: pl.divide, "floor": pl.floor_divide, "trunc": pl.trunc_divide}[rounding_mode](
        x, y
    )


_division("div", _divide)
_division("floor_divide", pl.floor_divide)
_division("fmod", pl.fmod)
_division("remainder", pl.remainder)


@pointwise("pow")
def power(base: Any, exponent: Any) -> Tensor:
    """PyTorch takes roots for these exponents, which shows at -0 and -inf."""
    roots: dict[float, Formula] = {0.5: pl.sqrt, -0.5: pl.rsqrt, -1: pl.reciprocal, 1: pl.positive}
    if type(exponent) in (int, float) and exponent in roots:
        return roots[exponent](base)
    return pl.pow(base, exponent)


@pointwise("round")
def round_to(x: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0:
        return pl.round(x)
    scale = 10.0 ** abs(decimals)
    return pl.round(x * scale) / scale if decimals > 0 else pl.round(x / scale) * scale


@lowers("nextafter")
def next_after(call: Call, x: Tensor, y: Tensor) -> Tensor:
    return pl.nextafter(as_type(x, call.dtype), as_type(y, call.dtype))


@lowers("angle")
def angle(call: Call, x: Tensor) -> Tensor:
    return pl.angle(x if pl.isdtype(x.dtype, "complex floating") else as_type(x, call.dtype))


@lowers("where.self")
def where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return pl.where(as_type(condition, bool), as_type(x, call.dtype), as_type(y, call.dtype))


@lowers("masked_fill")
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return pl.where(mask, as_type(value, call.dtype), x)


@lowers("_to_copy clone lift_fresh_copy prims::convert_element_type")
def convert(call: Call, x: Tensor, _dtype: Any = None) -> Tensor:
    """Plait saturates a float on its way to an integer, where PyTorch wraps a modest one."""
    wraps = call.dtype in ("int8", "int16", "uint8") and not pl.isdtype(x.dtype, "integral")
    return as_type(as_type(x, "int64") if wraps else x, call.dtype)


@lowers("copy")
def copy(call: Call, target: Tensor, source: Any, _non_blocking: bool) -> Tensor:
    return pl.broadcast_to(
        convert(call, source) if isinstance(source, Tensor) else as_type(source, call.dtype),
        target.shape,
    )


@pointwise("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return pl.where(x > 0, x * scale, pl.expm1(x * input_scale) * (alpha * scale))


@pointwise("threshold_backward")
def threshold_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return pl.where(x <= threshold, 0, gradient)


@pointwise("gelu_backward")
def gelu_backward(gradient: Tensor, x: Tensor, approximate: str) -> Tensor:
    return pull_back(lambda y: pl.gelu(y, approximate), x, gradient)


@lowers("native_dropout_backward")
def dropout_backward(_: Call, gradient: Tensor, mask: Tensor, scale: float) -> Tensor:
    gradient = wide(gradient)
    return gradient * (as_type(mask, gradient.dtype) * scale)
