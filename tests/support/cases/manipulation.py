import numpy as np

import plait as pl

from . import ANYTHING, NUMBERS, Case, Drawn

BOX = Drawn((3, 4, 17))
WIDTHS = [(1, 2), (3, 0), (2, 5)]


def moves(spelling, function, oracle, arguments=(BOX,), covers=""):
    """A case of an operator that only moves elements, and so takes every element type."""
    return Case(spelling, function, oracle, arguments, ANYTHING, covers)


def padding(mode, numpy_mode):
    return moves(
        f"pad(x, widths, {mode!r})",
        lambda x: pl.pad(x, WIDTHS, mode),
        lambda x: np.pad(x, WIDTHS, numpy_mode),
        covers="pad3d",
    )


def padded_with(x, value):
    result = np.full_like(x, value, shape=(6, 7, 24))
    result[1:4, 3:, 2:19] = x
    return result


def nearest(x, positions):
    return x[:, positions(4, 7)][:, :, positions(17, 9)]


CASES = [
    moves(
        "reshape(x, shape)",
        lambda x: pl.reshape(x, (2, -1, 3)),
        lambda x: x.reshape(2, -1, 3),
        covers="reshape",
    ),
    moves("flatten(x, start_axis)", lambda x: pl.flatten(x, 1), lambda x: x.reshape(3, -1)),
    moves(
        "expand_dims(x, axis)",
        lambda x: pl.expand_dims(x, (1, -1)),
        lambda x: np.expand_dims(x, (1, -1)),
        covers="unsqueeze",
    ),
    moves(
        "squeeze(x, axis)",
        lambda x: (pl.squeeze(x, 2), pl.squeeze(x)),
        lambda x: (np.squeeze(x, 2), np.squeeze(x)),
        (Drawn((1, 3, 1, 17)),),
        covers="squeeze",
    ),
    moves(
        "permute_dims(x, axes)",
        lambda x: (pl.permute_dims(x, (2, 0, 1)), x.T),
        lambda x: (x.transpose(2, 0, 1), x.T),
        covers="permute transpose",
    ),
    moves("matrix_transpose(x)", pl.matrix_transpose, np.matrix_transpose),
    moves("swapaxes(x, axis1, axis2)", lambda x: pl.swapaxes(x, 0, -2), lambda x: x.swapaxes(0, 1)),
    moves(
        "moveaxis(x, source, destination)",
        lambda x: pl.moveaxis(x, (0, -1), (1, 0)),
        lambda x: np.moveaxis(x, (0, -1), (1, 0)),
    ),
    moves(
        "broadcast_to(x, shape)",
        lambda x: pl.broadcast_to(x, (2, 3, 17)),
        lambda x: np.broadcast_to(x, (2, 3, 17)),
        (Drawn((3, 1)),),
        covers="expand",
    ),
    moves(
        "broadcast_arrays(x, y)",
        pl.broadcast_arrays,
        np.broadcast_arrays,
        (Drawn((3, 1)), Drawn((17,))),
    ),
    Case(
        "reduce_as(x, target)",
        pl.reduce_as,
        lambda x, target: x.sum((0, 2), x.dtype)[:, None],
        (BOX, Drawn((4, 1))),
        NUMBERS,
        covers="reduce_as",
    ),
    moves(
        "concat(arrays, axis=axis)",
        lambda x, y: (pl.concat([x, y, x], axis=1), pl.concat([x, y], axis=None)),
        lambda x, y: (np.concat([x, y, x], axis=1), np.concat([x, y], axis=None)),
        (Drawn(), Drawn((3, 5))),
        covers="cat concat",
    ),
    moves(
        "stack(arrays, axis=axis)",
        lambda x, y: pl.stack([x, y], axis=-2),
        lambda x, y: np.stack([x, y], axis=-2),
        (Drawn(), Drawn()),
        covers="stack",
    ),
    moves(
        "unstack(x, axis=axis)", lambda x: pl.unstack(x, axis=1), lambda x: np.unstack(x, axis=1)
    ),
    moves(
        "split(x, sections, axis)",
        lambda x: tuple(pl.split(x, 2, 1)),
        lambda x: tuple(np.split(x, 2, 1)),
        covers="split_with_num",
    ),
    moves(
        "split(x, sizes, axis)",
        lambda x: tuple(pl.split(x, [2, -1, 5], -1)),
        lambda x: tuple(np.split(x, [2, 12], -1)),
        covers="split split_with_size",
    ),
    moves(
        "flip(x, axis=axis)",
        lambda x: (pl.flip(x, axis=(0, 2)), pl.flip(x)),
        lambda x: (np.flip(x, (0, 2)), np.flip(x)),
        covers="flip",
    ),
    moves(
        "roll(x, shift, axis=axis)",
        lambda x: (pl.roll(x, (-4, 20), axis=(0, 2)), pl.roll(x, 5)),
        lambda x: (np.roll(x, (-4, 20), (0, 2)), np.roll(x, 5)),
        covers="roll",
    ),
    moves(
        "tile(x, repetitions)",
        lambda x: (pl.tile(x, (2, 1, 3)), pl.tile(x, (2,))),
        lambda x: (np.tile(x, (2, 1, 3)), np.tile(x, 2)),
        (Drawn(),),
        covers="tile",
    ),
    moves("repeat(x, 3, axis=axis)", lambda x: pl.repeat(x, 3, axis=-1), lambda x: x.repeat(3, -1)),
    moves(
        "repeat(x, counts, axis=axis)",
        lambda x, counts: pl.repeat(x, counts, axis=1),
        lambda x, counts: x.repeat(counts, 1),
        (BOX, np.array([0, 3, 0, 2])),
    ),
    moves(
        "pad(x, widths, value=value)",
        lambda x, value: pl.pad(x, WIDTHS, value=value),
        padded_with,
        (BOX, Drawn(())),
        covers="pad pad3d",
    ),
    padding("reflect", "reflect"),
    padding("replicate", "edge"),
    padding("circular", "wrap"),
    moves(
        "diagonal(x, offset)",
        lambda x: (pl.diagonal(x, 2), pl.diagonal(x, -1, 0, 2)),
        lambda x: (np.diagonal(x, 2, 1, 2), np.diagonal(x, -1, 0, 2)),
    ),
    moves(
        "interpolate_nearest(x, size)",
        lambda x: pl.interpolate_nearest(x, (7, 9)),
        lambda x: nearest(x, lambda old, new: np.arange(new) * old // new),
        covers="nearest_interp",
    ),
    moves(
        "interpolate_nearest(x, size, align_corners=True)",
        lambda x: pl.interpolate_nearest(x, (7, 9), align_corners=True),
        lambda x: nearest(x, lambda old, new: (np.linspace(0, old - 1, new) + 0.5).astype(int)),
        covers="nearest_interp",
    ),
]
