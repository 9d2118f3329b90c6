"""The capitalised names are those of `plait::math`, whose calls tests/cpp/math_test.cpp checks."""

import operator

import numpy as np
from scipy import special

import plait as pl

from . import (
    ANYTHING,
    BOOL,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    STRING,
    Case,
    Drawn,
)

ANY = Drawn()
WIDE = Drawn(low=-5, high=5)
ROW = Drawn((17,))
POSITIVE = Drawn(low=0.5, high=3)
DIVISOR = Drawn((17,), 1, 4)
NEGATIVE_DIVISOR = Drawn((17,), -4, -1)
UNIT = Drawn(low=-0.9, high=0.9)
SMALL = Drawn(low=0, high=3)
BITS = (*INTEGERS[::-1], *BOOL)
ORDERED = REALS + BOOL + STRING
SIGNED_REALS = FLOATS + INTEGERS[:5]
SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, -2.5, 1.0], np.float32)


def named(name, arguments=(ANY,), dtypes=INEXACT, covers="", oracle=None, gradient=True):
    """Makes a case that holds the function `name` to NumPy's, or to `oracle`."""
    spelling = f"pl.{name}({', '.join('xy'[: len(arguments)])})"
    oracle = oracle or getattr(np, name)
    return Case(spelling, getattr(pl, name), oracle, arguments, dtypes, covers, gradient)


def infix(sign, function, arguments, dtypes, covers="", gradient=True):
    return Case(f"x {sign} y", function, function, arguments, dtypes, covers, gradient)


def incremented(x):
    x = pl.astype(x, x.dtype)
    x += 1
    return x


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def selu(x):
    return 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))


def trunc_divide(x, y):
    return np.trunc(x / y).astype(x.dtype)


ARITHMETIC = [
    infix("+", operator.add, (ANY, ROW), NUMBERS + BOOL, "add Add"),
    infix("-", operator.sub, (Drawn(low=3, high=5), ROW), NUMBERS, "sub subtract Sub"),
    infix("*", operator.mul, (Drawn(low=-2), Drawn((17,), -2)), NUMBERS + BOOL, "mul multiply Mul"),
    infix("/", operator.truediv, (ANY, DIVISOR), NUMBERS, "div divide Div"),
    infix("//", operator.floordiv, (ANY, DIVISOR), REALS, "floor_divide", gradient=False),
    infix("%", operator.mod, (ANY, NEGATIVE_DIVISOR), SIGNED_REALS),
    infix("**", operator.pow, (POSITIVE, SMALL), NUMBERS, "pow_tensor_tensor elementwise_pow"),
    Case("x ** 3", lambda x: x**3, lambda x: x**3, (Drawn(low=-2, high=2),), NUMBERS, "Cube"),
    Case("x ** 1.5", lambda x: x**1.5, lambda x: x**1.5, (POSITIVE,), INEXACT, "pow Powx"),
    Case("x += 1", incremented, lambda x: x + 1, dtypes=NUMBERS, covers="increment_"),
    Case(
        "pl.scale(x, s, b)",
        lambda x, s: (pl.scale(x, s, 1), pl.scale(x, 2, s, bias_after_scale=False)),
        lambda x, s: (x * s + 1, (x + s) * 2),
        (Drawn(low=-2, high=2), Drawn((), 1, 3)),
        NUMBERS,
        "scale Scale Axpy Axpby",
    ),
    named("fmod", (ANY, DIVISOR), REALS),
    named("trunc_divide", (ANY, DIVISOR), REALS, oracle=trunc_divide, gradient=False),
    named("negative", dtypes=SIGNED_REALS + COMPLEX, covers="neg Neg"),
    named("positive", dtypes=NUMBERS),
    named("abs", dtypes=NUMBERS, covers="abs Abs"),
    named("sign", dtypes=NUMBERS, covers="sign Sign"),
    named("square", (Drawn(low=-2),), NUMBERS, "Sqr"),
    named("reciprocal", (POSITIVE,), covers="Inv"),
    named("copysign", (ANY, ROW), FLOATS),
    named("ldexp", (ANY, Drawn((17,), -4, 4, "int32")), FLOATS),
    named("frexp", dtypes=FLOATS),
    named("nextafter", (ANY, ROW), FLOATS),
    named("floor", dtypes=REALS, covers="floor"),
    named("ceil", dtypes=REALS, covers="ceil"),
    named("trunc", dtypes=REALS),
    named("round", dtypes=NUMBERS, covers="round"),
    named("maximum", (ANY, ROW), REALS + BOOL, "maximum Max"),
    named("minimum", (ANY, ROW), REALS + BOOL, "minimum Min"),
    named("fmax", (ANY, ROW), REALS),
    named("fmin", (ANY, ROW), REALS),
    Case("pl.clip(x, min, max)", pl.clip, np.clip, (ANY, Drawn((17,), -2, 1), DIVISOR), REALS),
    Case(
        "pl.where(condition, x, y)",
        pl.where,
        np.where,
        (Drawn((3, 1), dtype="bool"), ANY, ROW),
        ANYTHING,
        "where s_where",
    ),
    Case(
        "pl.nan_to_num(x, nan, posinf, neginf)",
        lambda x: pl.nan_to_num(x, 1, 2, 3),
        lambda x: np.nan_to_num(x, nan=1, posinf=2, neginf=3),
        (SPECIAL,),
        ("float32",),
        "nan_to_num",
    ),
]

FUNCTIONS = [
    named("sqrt", (POSITIVE,), covers="sqrt Sqrt"),
    named("rsqrt", (POSITIVE,), covers="rsqrt Rsqrt", oracle=lambda x: 1 / np.sqrt(x)),
    named("cbrt", (POSITIVE,), FLOATS, "Cbrt"),
    named("hypot", (ANY, ROW), FLOATS),
    named("exp", covers="exp Exp"),
    named("exp2"),
    named("expm1"),
    named("log", (POSITIVE,), covers="log Log"),
    named("log1p", (SMALL,), covers="Log1p"),
    named("log2", (POSITIVE,)),
    named("log10", (POSITIVE,)),
    named("logaddexp", (ANY, ROW), FLOATS),
    named("sin", covers="sin Sin SinCos"),
    named("cos", covers="cos Cos"),
    named("tan", (UNIT,), covers="tan Tan"),
    named("asin", (UNIT,), covers="asin Asin"),
    named("acos", (UNIT,), covers="acos Acos"),
    named("atan", (UNIT,), covers="atan Atan"),
    named("atan2", (ANY, ROW), FLOATS),
    named("sinh", covers="sinh Sinh"),
    named("cosh", covers="cosh Cosh"),
    named("tanh", (UNIT,), covers="tanh Tanh"),
    named("asinh", covers="asinh"),
    named("acosh", (Drawn(low=1.2),), covers="acosh"),
    named("atanh", (UNIT,), covers="atanh"),
    named("erf", dtypes=FLOATS, covers="erf Erf", oracle=special.erf),
    named("erfc", dtypes=FLOATS, covers="CdfNorm", oracle=special.erfc),
    named("erfinv", (UNIT,), FLOATS, "erfinv", special.erfinv),
]

ACTIVATIONS = [
    named("relu", dtypes=REALS, covers="relu", oracle=lambda x: np.maximum(x, 0)),
    named("sigmoid", (UNIT,), INEXACT, "sigmoid sigmoid_backward", lambda x: 1 / (1 + np.exp(-x))),
    named("silu", (ANY,), FLOATS, "silu silu_backward", lambda x: x * special.expit(x)),
    named("softplus", dtypes=FLOATS, oracle=lambda x: np.logaddexp(x, 0)),
    named("elu", dtypes=FLOATS, oracle=lambda x: np.where(x > 0, x, np.expm1(x))),
    named("selu", dtypes=FLOATS, oracle=selu),
    Case(
        "pl.celu(x, alpha)",
        lambda x: pl.celu(x, 2),
        lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)),
    ),
    Case(
        "pl.prelu(x, weight)",
        pl.prelu,
        lambda x, w: np.where(x > 0, x, x * w[:, None]),
        (Drawn((2, 3, 17)), Drawn((3,))),
    ),
    named("logsigmoid", dtypes=FLOATS, oracle=special.log_expit),
    named("mish", dtypes=FLOATS, oracle=lambda x: x * np.tanh(np.logaddexp(x, 0))),
    named("softsign", dtypes=FLOATS, oracle=lambda x: x / (1 + np.abs(x))),
    named("hardsigmoid", (WIDE,), FLOATS, oracle=lambda x: np.clip(x + 3, 0, 6) / 6),
    named("hardswish", (WIDE,), FLOATS, oracle=lambda x: x * np.clip(x + 3, 0, 6) / 6),
    named("hardshrink", dtypes=FLOATS, oracle=lambda x: x * (np.abs(x) > 0.5)),
    named("softshrink", dtypes=FLOATS, oracle=lambda x: x - np.clip(x, -0.5, 0.5)),
    Case(
        "pl.threshold(x, threshold, value)",
        lambda x: pl.threshold(x, 1, 7),
        lambda x: np.where(x > 1, x, 7),
    ),
    named("glu", (Drawn((3, 34)),), FLOATS, oracle=lambda x: x[:, :17] * special.expit(x[:, 17:])),
    named("gelu", dtypes=FLOATS, oracle=lambda x: x * special.ndtr(x)),
    Case('pl.gelu(x, approximate="tanh")', lambda x: pl.gelu(x, approximate="tanh"), tanh_gelu),
    Case(
        "pl.leaky_relu(x, negative_slope)",
        lambda x: pl.leaky_relu(x, 0.2),
        lambda x: np.where(x > 0, x, 0.2 * x),
        covers="leaky_relu leaky_relu_backward",
    ),
]

LOGIC = [
    infix("==", operator.eq, (ANY, ROW), ANYTHING, "eq_tensor equal EQ", False),
    infix("!=", operator.ne, (ANY, ROW), ANYTHING, "ne_tensor not_equal NE", False),
    infix("<", operator.lt, (ANY, ROW), ORDERED, "lt_tensor less_than LT", False),
    infix("<=", operator.le, (ANY, ROW), ORDERED, "le_tensor less_equal LE", False),
    infix(">", operator.gt, (ANY, ROW), ORDERED, "gt_tensor greater_than GT", False),
    infix(">=", operator.ge, (ANY, ROW), ORDERED, "ge_tensor greater_equal GE", False),
    *(named(name, (SPECIAL,), ("float32",)) for name in ("isnan", "isinf", "isfinite", "signbit")),
    named("logical_not", (ANY,), BOOL + NUMBERS, "logical_not Not", gradient=False),
    named("logical_and", (ANY, ROW), BOOL + NUMBERS, "logical_and And", gradient=False),
    named("logical_or", (ANY, ROW), BOOL + NUMBERS, "logical_or Or", gradient=False),
    named("logical_xor", (ANY, ROW), BOOL + NUMBERS, "logical_xor Xor", gradient=False),
    Case("~x", operator.invert, operator.invert, dtypes=BITS, covers="bitwise_not"),
    infix("&", operator.and_, (ANY, ROW), BITS, "bitwise_and_tensor bitwise_and BitwiseAnd"),
    infix("|", operator.or_, (ANY, ROW), BITS, "bitwise_or_tensor bitwise_or BitwiseOr"),
    infix("^", operator.xor, (ANY, ROW), BITS, "bitwise_xor_tensor bitwise_xor BitwiseXor"),
    infix("<<", operator.lshift, (Drawn(low=-2, high=2), SMALL), INTEGERS[::-1]),
    infix(">>", operator.rshift, (ANY, SMALL), INTEGERS[::-1]),
]

TYPES = [
    Case(
        "pl.astype(x, dtype)",
        lambda x: pl.astype(x, pl.float64),
        lambda x: x.astype(np.float64),
        dtypes=REALS + BOOL,
        covers="cast",
    ),
    named("complex", (ANY, ROW), FLOATS[:2], oracle=lambda x, y: x + 1j * y),
    named("polar", (POSITIVE, ROW), FLOATS[:2], oracle=lambda x, y: x * np.exp(1j * y)),
    named("angle"),
    named("real", dtypes=COMPLEX + FLOATS),
    named("imag", dtypes=COMPLEX + FLOATS),
    named("conj", dtypes=COMPLEX + REALS),
]

CASES = ARITHMETIC + FUNCTIONS + ACTIVATIONS + LOGIC + TYPES
