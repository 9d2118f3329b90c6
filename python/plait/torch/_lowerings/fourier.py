"""Short Fourier transforms, as products that fuse with the work around them."""

import math

import plait as pl
from plait import Tensor

from .table import Call, RefusalError, Sizes, along, lowers

# A product takes n * n steps, so from about here on PyTorch's own transform is faster.
_LONGEST = 128


def _waves(terms: int, results: int, length: int, sign: int, dtype: object) -> Tensor:
    if length > _LONGEST:
        raise RefusalError(f"it is longer than {_LONGEST}")
    turns = pl.arange(terms)[:, None] * pl.arange(results) % length
    angles = pl.astype(turns, "float64") * (sign * 2 * math.pi / length)
    return pl.astype(pl.complex(pl.cos(angles), pl.sin(angles)), dtype)  # type: ignore[arg-type]


def _times(x: Tensor, axis: int, waves: Tensor) -> Tensor:
    return pl.moveaxis(pl.moveaxis(x, axis, -1) @ waves, -1, axis)


def _transformed(x: Tensor, axes: Sizes, sign: int) -> Tensor:
    for axis in axes:
        length = x.shape[axis]
        x = _times(x, axis, _waves(length, length, length, sign, x.dtype))
    return x


def _normalized(x: Tensor, lengths: Sizes, mode: int) -> Tensor:
    """Mode 1 divides by the root of the number of points, and mode 2 by that number."""
    return x if mode == 0 else x / math.prod(lengths) ** (mode / 2)


@lowers("_fft_c2c")
def complex_to_complex(_: Call, x: Tensor, axes: Sizes, mode: int, is_forward: bool) -> Tensor:
    lengths = [x.shape[axis] for axis in axes]
    return _normalized(_transformed(x, axes, -1 if is_forward else 1), lengths, mode)


@lowers("_fft_r2c")
def real_to_complex(call: Call, x: Tensor, axes: Sizes, mode: int, is_halved: bool) -> Tensor:
    lengths = [x.shape[axis] for axis in axes]
    last = lengths[-1]
    waves = _waves(last, last // 2 + 1 if is_halved else last, last, -1, call.dtype)
    first = pl.complex(*(_times(x, axes[-1], part(waves)) for part in (pl.real, pl.imag)))
    return _normalized(_transformed(first, axes[:-1], -1), lengths, mode)


@lowers("_fft_c2r")
def complex_to_real(_: Call, x: Tensor, axes: Sizes, mode: int, last: int) -> Tensor:
    lengths = [*(x.shape[axis] for axis in axes[:-1]), last]
    terms = pl.arange(x.shape[axes[-1]])
    # Each term stands for its mirror image too, unless it is its own.
    copies = pl.where((terms == 0) | (2 * terms == last), 1, pl.where(2 * terms < last, 2, 0))
    spectrum = _transformed(x, axes[:-1], 1) * along(copies, axes[-1], x.ndim)
    waves = _waves(terms.shape[0], last, last, 1, x.dtype)
    cosines, sines = (_times(part(spectrum), axes[-1], part(waves)) for part in (pl.real, pl.imag))
    return _normalized(cosines - sines, lengths, mode)
