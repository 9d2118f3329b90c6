"""Sampling an image at the points of a grid."""

import itertools
import math
from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, lowers, pull_back, wide

_LINEAR, _NEAREST, _CUBIC = 0, 1, 2
_ZEROS, _BORDER, _REFLECTION = 0, 1, 2


def _cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' kernel, for distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return pl.where(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def _within(place: Tensor, size: int, padding: int, aligns_corners: bool) -> Tensor:
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        low, span = (0, max(size - 1, 1)) if aligns_corners else (-0.5, size)
        phase = (place - low) % (2 * span)
        place = pl.where(phase < span, phase, 2 * span - phase) + low
    return pl.where(place > 0, pl.where(place < size - 1, place, size - 1), 0)


def _taps(grid: Tensor, size: int, mode: int, *edges: Any) -> list[tuple[Tensor, Any]]:
    """Along one axis, the positions that each point of the grid reads, with their weights."""
    place = (grid + 1) / 2 * (size - 1) if edges[1] else ((grid + 1) * size - 1) / 2
    if mode != _CUBIC:
        place = _within(place, size, *edges)
    if mode == _NEAREST:
        return [(pl.round(place), 1)]
    first = pl.floor(place)
    part = place - first
    if mode == _LINEAR:
        return [(first, 1 - part), (first + 1, part)]
    distances = {-1: part + 1, 0: part, 1: 1 - part, 2: 2 - part}
    return [(_within(first + n, size, *edges), _cubic(x)) for n, x in distances.items()]


@lowers("grid_sampler_2d grid_sampler_3d")
def sample_grid(_: Call, x: Tensor, grid: Tensor, *settings: Any) -> Tensor:
    sizes, pixels = x.shape[2:], pl.flatten(wide(x), 2)
    # A point has its coordinates from the last axis to the first.
    points = pl.flatten(wide(grid), 1, -2)[:, None]
    taps = [_taps(points[..., -1 - n], size, *settings) for n, size in enumerate(sizes)]
    terms = []
    for corner in itertools.product(*taps):
        offset, is_inside = pl.asarray(0), pl.asarray(True)
        for (place, _weight), size in zip(corner, sizes, strict=True):
            is_inside = is_inside & (place >= 0) & (place < size)
            offset = offset * size + pl.astype(place, "int64")
        values = pl.take_along_axis(pixels, pl.where(is_inside, offset, 0))
        terms.append(pl.where(is_inside, values * math.prod(weight for _, weight in corner), 0))
    return pl.reshape(sum(terms[1:], terms[0]), (*x.shape[:2], *grid.shape[1:-1]))


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def sample_grid_backward(
    call: Call, gradient: Tensor, x: Tensor, grid: Tensor, *settings: Any
) -> tuple[Tensor, Tensor]:
    return (
        pull_back(lambda image: sample_grid(call, image, grid, *settings[:-1]), x, gradient),
        pull_back(lambda points: sample_grid(call, x, points, *settings[:-1]), grid, gradient),
    )
