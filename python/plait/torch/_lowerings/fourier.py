"""Short Fourier transforms, which fuse with the work around them."""

from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, RefusalError, Sizes, lowers

# On a GPU, and for an open length, Plait's transforms are matrix products, so from about here on
# PyTorch's own are faster.
_LONGEST = 128
# ATen's modes divide by nothing, by the root of the number of points, or by that number.
_FORWARD_NORMS = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


def _lengths(x: Tensor, axes: Sizes, *last: int) -> list[Any]:
    lengths = [*(x.shape[axis] for axis in axes), *last]
    if any(length > _LONGEST for length in lengths):
        raise RefusalError(f"it is longer than {_LONGEST}")
    return lengths


@lowers("_fft_c2c")
def complex_to_complex(_: Call, x: Tensor, axes: Sizes, mode: int, is_forward: bool) -> Tensor:
    transform, norms = (
        (pl.fft.fftn, _FORWARD_NORMS) if is_forward else (pl.fft.ifftn, _INVERSE_NORMS)
    )
    return transform(x, s=_lengths(x, axes), axes=axes, norm=norms[mode])


@lowers("_fft_r2c")
def real_to_complex(_: Call, x: Tensor, axes: Sizes, mode: int, is_halved: bool) -> Tensor:
    transform = pl.fft.rfftn if is_halved else pl.fft.fftn
    return transform(x, s=_lengths(x, axes), axes=axes, norm=_FORWARD_NORMS[mode])


@lowers("_fft_c2r")
def complex_to_real(_: Call, x: Tensor, axes: Sizes, mode: int, last: int) -> Tensor:
    return pl.fft.irfftn(x, s=_lengths(x, axes[:-1], last), axes=axes, norm=_INVERSE_NORMS[mode])
