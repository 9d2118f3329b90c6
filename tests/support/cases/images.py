"""against_torch.py compares the other settings of these operators with PyTorch's results."""

import numpy as np
from scipy import ndimage

import plait as pl

from . import ANYTHING, FLOATS, Case, Drawn

IMAGES = Drawn((2, 3, 6, 7))
GRID = Drawn((2, 4, 5, 2), -1.3, 1.3)


def tent(distance):
    return np.maximum(1 - np.abs(distance), 0)


def keys_cubic(distance, a=-0.75):
    d = np.abs(distance)
    near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def resized(x, sizes, kernel, align_corners=False, antialias=False):
    """Multiplies each axis by a dense matrix of weights."""
    for axis, new in enumerate(sizes, 2):
        old, steps = x.shape[axis], np.arange(new)[:, None]
        centres = (
            steps * (old - 1) / (new - 1) if align_corners else (steps + 0.5) * old / new - 0.5
        )
        taps = np.arange(old) if antialias else np.arange(-2, old + 2)
        weights = kernel((taps - centres) * (min(new / old, 1) if antialias else 1))
        matrix = weights / weights.sum(1, keepdims=True) @ np.eye(old)[np.clip(taps, 0, old - 1)]
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def resizing(shape, size, mode, kernel, **settings):
    written = "".join(f", {key}={value}" for key, value in settings.items())
    return Case(
        f'interpolate(x, size, mode="{mode}"{written})',
        lambda x: pl.interpolate(x, size, mode=mode, **settings),
        lambda x: resized(x, size, kernel, **settings),
        (Drawn(shape),),
    )


def sampled(x, grid, exterior):
    places = ((grid[..., ::-1] + 1) * x.shape[2:] - 1) / 2
    return np.array(
        [
            [
                ndimage.map_coordinates(plane, np.moveaxis(points, -1, 0), order=1, mode=exterior)
                for plane in image
            ]
            for image, points in zip(x, places, strict=True)
        ]
    )


def sampling(padding, exterior):
    return Case(
        f'grid_sample(x, grid, padding_mode="{padding}")',
        lambda x, grid: pl.grid_sample(x, grid, padding_mode=padding),
        lambda x, grid: sampled(x, grid, exterior),
        (IMAGES, GRID),
    )


def affine_grid(theta):
    across, down = np.meshgrid(np.linspace(-1, 1, 5), np.linspace(-1, 1, 4))
    return np.einsum("nij,jhw->nhwi", theta, np.stack([across, down, np.ones((4, 5))]))


CASES = [
    Case(
        "interpolate(x, scale_factor=(2, 1.5))",
        lambda x: pl.interpolate(x, scale_factor=(2, 1.5)),
        lambda x: x.repeat(2, 2)[..., np.arange(10) * 2 // 3],
        (IMAGES,),
        ANYTHING,
    ),
    resizing((2, 3, 7), (17,), "linear", tent, align_corners=True),
    resizing((2, 3, 6, 7), (9, 5), "bilinear", tent),
    resizing((2, 3, 6, 17), (9, 5), "bilinear", tent, antialias=True),
    resizing((2, 3, 6, 7), (9, 5), "bicubic", keys_cubic),
    resizing((2, 2, 3, 4, 5), (4, 3, 7), "trilinear", tent),
    sampling("zeros", "grid-constant"),
    sampling("border", "nearest"),
    sampling("reflection", "reflect"),
    Case(
        "affine_grid(theta, size, align_corners=True)",
        lambda theta: pl.affine_grid(theta, (theta.shape[0], 1, 4, 5), align_corners=True),
        affine_grid,
        (Drawn((3, 2, 3)),),
        FLOATS,
    ),
    Case(
        "pixel_shuffle(x, 2)",
        lambda x: pl.pixel_shuffle(x, 2),
        lambda x: x.reshape(2, 3, 2, 2, 4, 5).transpose(0, 1, 4, 2, 5, 3).reshape(2, 3, 8, 10),
        (Drawn((2, 12, 4, 5)),),
        ANYTHING,
    ),
    Case(
        "pixel_unshuffle(x, 2)",
        lambda x: pl.pixel_unshuffle(x, 2),
        lambda x: x.reshape(3, 4, 2, 5, 2).transpose(0, 2, 4, 1, 3).reshape(12, 4, 5),
        (Drawn((3, 8, 10)),),
        ANYTHING,
    ),
]
