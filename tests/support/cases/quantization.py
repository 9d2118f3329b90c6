import ml_dtypes
import numpy as np

import plait as pl
from tests.support.cases import Case, Drawn

CODES = Drawn((3, 17), -8, 8, "int8")
NIBBLES = Drawn((3, 17), -8, 8, "int4")


def scale(*shape):
    return Drawn(shape, 0.02, 0.5)


def spread(parameter):
    """One for each block of 4 along a last axis of 17."""
    return np.repeat(parameter, 4, -1)[..., :17]


def rounded(quotients, zero_point, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.clip(np.round(quotients) + zero_point, limits.min, limits.max).astype(np.int64)


CASES = [
    Case(
        "pl.quantize(x, 0.015625)",
        lambda x: pl.quantize(x, 0.015625),
        lambda x: rounded(x * 64, 0, np.int8),
        gradient=False,
    ),
    Case(
        "pl.quantize(x, scale, 100, dtype=uint8, axis=0)",
        lambda x, scale: pl.quantize(x, scale, 100, dtype=pl.uint8, axis=0),
        lambda x, scale: rounded(x / scale[:, None], 100, np.uint8),
        (Drawn(), scale(3)),
        gradient=False,
    ),
    Case(
        "pl.quantize(x, scale, zero_point, block_size=4)",
        lambda x, scale, zero_point: pl.quantize(x, scale, zero_point, block_size=4),
        lambda x, scale, zero_point: rounded(x / spread(scale), spread(zero_point), ml_dtypes.int4),
        (Drawn(), scale(3, 5), Drawn((3, 5), -2, 3, "int4")),
        gradient=False,
    ),
    Case(
        "pl.dequantize(codes, scale, 3)",
        lambda codes, scale: pl.dequantize(codes, scale, 3),
        lambda codes, scale: (codes - 3) * scale,
        (CODES, scale()),
    ),
    Case(
        "pl.dequantize(codes, scale, axis=0)",
        lambda codes, scale: pl.dequantize(codes, scale, axis=0),
        lambda codes, scale: codes * scale[:, None],
        (CODES, scale(3)),
    ),
    Case(
        "pl.dequantize(codes, scale, zero_point, block_size=4)",
        lambda codes, scale, zero_point: pl.dequantize(codes, scale, zero_point, block_size=4),
        lambda codes, scale, zero_point: (codes - spread(zero_point)) * spread(scale),
        (NIBBLES, scale(3, 5), Drawn((3, 5), -8, 8, "int4")),
    ),
]
