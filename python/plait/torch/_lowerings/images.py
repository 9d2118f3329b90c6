"""Grid sampling and antialiased resizing. PyTorch decomposes all other resizing as it traces."""

from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, RefusalError, Sizes, lowers, pull_back, wide


@lowers("grid_sampler_2d grid_sampler_3d")
def sample_grid(
    _: Call, x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool
) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return pl.grid_sample(wide(x), grid, modes[mode], paddings[padding], aligns_corners)


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def sample_grid_backward(
    call: Call, gradient: Tensor, x: Tensor, grid: Tensor, *settings: Any
) -> tuple[Tensor, Tensor]:
    return (
        pull_back(lambda image: sample_grid(call, image, grid, *settings[:-1]), x, gradient),
        pull_back(lambda points: sample_grid(call, x, points, *settings[:-1]), grid, gradient),
    )


@lowers("_upsample_bilinear2d_aa.default _upsample_bicubic2d_aa.default")
def resize(call: Call, x: Tensor, sizes: Sizes, aligns_corners: bool, *scales: Any) -> Tensor:
    if call.dtype == "uint8":
        raise RefusalError("PyTorch resizes bytes in fixed point")
    mode = "bicubic" if "bicubic" in call.node.target.name() else "bilinear"
    size, factors = (sizes, None) if scales == (None, None) else (None, scales)
    result = pl.interpolate(x, size, factors, mode, aligns_corners, antialias=True)
    if result.shape[2:] != tuple(sizes):
        raise RefusalError("its scales do not give its sizes")
    return result


@lowers("_upsample_bilinear2d_aa_backward.default _upsample_bicubic2d_aa_backward.default")
def resize_backward(
    call: Call, gradient: Tensor, sizes: Sizes, shape: Sizes, *settings: Any
) -> Tensor:
    blank = pl.zeros(shape, dtype=gradient.dtype)
    return pull_back(lambda x: resize(call, x, sizes, *settings), blank, gradient)
