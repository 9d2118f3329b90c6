import numpy as np

import plait as pl

from . import ANYTHING, NUMBERS, REALS, Case, Drawn

BOX = Drawn((5, 4, 17))
MASK = Drawn((3, 17), dtype="bool")
ROWS = Drawn((7,), -5, 5, "int64")
PLACES = Drawn((3, 9), -17, 17, "int32")
COORDINATES = Drawn((9, 2), -4, 4, "int64")


def assigned(x, key, value):
    result = x.copy() if isinstance(x, np.ndarray) else pl.asarray(x, copy=True)
    result[key] = value
    return result


def combined(ufunc, x, key, value):
    result = x.copy()
    ufunc.at(result, key, value)
    return result


def put_oracle(x, indices, values, reduce, include_self):
    combine = {"add": np.sum, "multiply": np.prod, "mean": np.mean, "min": np.min, "max": np.max}
    result = x.copy()
    for row, column in np.ndindex(x.shape):
        landed = values[row, indices[row] % x.shape[1] == column]
        if landed.size:
            value = combine[reduce](np.append(landed, x[row, column]) if include_self else landed)
            result[row, column] = np.floor(value) if x.dtype.kind in "iu" else value
    return result


def putting(reduce, dtypes):
    return Case(
        f"put_along_axis(x, indices, values, reduce={reduce!r}, include_self=flag)",
        lambda *arguments: tuple(
            pl.put_along_axis(*arguments, reduce=reduce, include_self=flag)
            for flag in (True, False)
        ),
        lambda *arguments: tuple(put_oracle(*arguments, reduce, flag) for flag in (True, False)),
        (Drawn(low=-2, high=2), PLACES, Drawn((3, 9), -2, 2)),
        dtypes,
        covers="put_along_axis scatter",
    )


def alike(spelling, function, arguments, covers=""):
    """A case that is written the same way for tensors and arrays."""
    return Case(spelling, function, function, arguments, ANYTHING, covers)


CASES = [
    alike("x[1, ::-2, None, 3:-1]", lambda x: x[1, ::-2, None, 3:-1], (BOX,), "slice slice_v2"),
    alike("x[rows, :, rows]", lambda x, rows: x[rows, :, rows], (BOX, ROWS), "index"),
    alike("x[mask]", lambda x, mask: x[mask], (Drawn(), MASK), "index"),
    alike(
        "x[1:4, ::2] = values",
        lambda x, values: assigned(x, np.s_[1:4, ::2], values),
        (BOX, Drawn((2, 17))),
        "strided_slice_assign_v2",
    ),
    alike(
        "x[rows, 1:] = values",
        lambda x, rows, values: assigned(x, np.s_[rows, 1:], values),
        (BOX, ROWS, Drawn((7, 3, 17))),
        "index_put_impl",
    ),
    alike("x[mask] = value", assigned, (Drawn(), MASK, Drawn(())), "index_put_impl"),
    Case(
        "index_put(x, indices, values, accumulate=True)",
        lambda x, rows, values: pl.index_put(x, rows, values, accumulate=True),
        lambda x, rows, values: combined(np.add, x, rows, values),
        (BOX, ROWS, Drawn((7, 4, 17))),
        NUMBERS,
        covers="index_put_impl",
    ),
    Case(
        "take(x, indices, axis=axis)",
        lambda x, indices: pl.take(x, indices, axis=-1),
        lambda x, indices: np.take(x, indices, -1),
        (BOX, PLACES),
        ANYTHING,
        covers="gather",
    ),
    Case(
        "take_along_axis(x, indices, axis=axis)",
        pl.take_along_axis,
        lambda x, indices: np.take_along_axis(x, indices, -1),
        (Drawn(), PLACES),
        ANYTHING,
        covers="gather",
    ),
    Case(
        "gather_nd(x, indices)",
        pl.gather_nd,
        lambda x, indices: x[tuple(indices.T)],
        (BOX, COORDINATES),
        ANYTHING,
        covers="gather_nd",
    ),
    Case(
        "put_along_axis(x, indices, values)",
        pl.put_along_axis,
        lambda x, indices, values: assigned(x, (np.arange(3)[:, None], indices), values),
        (Drawn(), PLACES, Drawn((3, 9))),
        ANYTHING,
        covers="put_along_axis scatter",
    ),
    putting("add", NUMBERS),
    putting("multiply", REALS),
    putting("mean", NUMBERS),
    putting("min", REALS),
    putting("max", REALS),
    Case(
        "scatter(x, indices, updates, overwrite=flag)",
        lambda *arguments: (pl.scatter(*arguments), pl.scatter(*arguments, overwrite=False)),
        lambda x, rows, updates: (
            assigned(x, rows, updates),
            combined(np.add, assigned(x, rows, 0), rows, updates),
        ),
        (Drawn((5, 35)), ROWS, Drawn((7, 35))),
        NUMBERS,
        covers="scatter",
    ),
    Case(
        "scatter_nd_add(x, indices, updates)",
        pl.scatter_nd_add,
        lambda x, indices, updates: combined(np.add, x, tuple(indices.T), updates),
        (BOX, COORDINATES, Drawn((9, 17))),
        NUMBERS,
        covers="scatter_nd_add",
    ),
    Case(
        "nonzero(x)",
        pl.nonzero,
        np.nonzero,
        (Drawn((3, 4, 5), -1, 2),),
        ("int32", *(name for name in ANYTHING if name != "int32")),
        covers="nonzero",
        gradient=False,
    ),
    Case(
        "masked_select(x, mask)",
        pl.masked_select,
        lambda x, mask: np.broadcast_to(x, mask.shape)[mask],
        (Drawn((17,)), MASK),
        ANYTHING,
        covers="masked_select",
    ),
    Case(
        "masked_fill(x, mask, value)",
        pl.masked_fill,
        assigned,
        (Drawn(), MASK, Drawn(())),
        ANYTHING,
    ),
    Case(
        "masked_scatter(x, mask, source)",
        pl.masked_scatter,
        lambda x, mask, source: assigned(x, mask, source.ravel()[: mask.sum()]),
        (Drawn(), MASK, Drawn((6, 9))),
        ANYTHING,
        covers="masked_scatter",
    ),
    Case(
        "select_input(inputs, which)",
        lambda x, y, which: pl.select_input([x, y], which),
        lambda x, y, which: [x, y][which[0]],
        (Drawn(), Drawn(), np.array([1], np.int32)),
        ANYTHING,
        covers="select_input",
    ),
]
