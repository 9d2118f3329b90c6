import numpy as np

import plait as pl

from . import ANYTHING, BOOL, COMPLEX, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, Case, Drawn

ONE = Drawn(())
IDS = Drawn((3, 5), 0, 7)

CASES = [
    Case(
        "zeros(shape, dtype=dtype)",
        lambda x: (pl.zeros(x.shape, dtype=x.dtype), pl.empty(x.shape, dtype=x.dtype)),
        lambda x: (np.zeros_like(x), np.zeros_like(x)),
        dtypes=ANYTHING,
    ),
    Case(
        "ones(shape, dtype=dtype)",
        lambda x: pl.ones(x.shape, dtype=x.dtype),
        np.ones_like,
        dtypes=NUMBERS + BOOL,
    ),
    Case(
        "full(shape, 3, dtype=dtype)",
        lambda x: pl.full(x.shape, 3, dtype=x.dtype),
        lambda x: np.full_like(x, 3),
        dtypes=NUMBERS + BOOL,
        covers="full full_int_array Set",
    ),
    Case(
        "full(shape_from_tensor(sizes), value)",
        lambda sizes, value: pl.full(pl.shape_from_tensor(sizes), value),
        lambda sizes, value: np.broadcast_to(value, sizes),
        (np.array([2, 19]), ONE),
        ANYTHING,
        covers="full_with_tensor",
    ),
    Case(
        "zeros_like(x), empty_like(x)",
        lambda x: (pl.zeros_like(x), pl.empty_like(x)),
        lambda x: (np.zeros_like(x), np.zeros_like(x)),
        dtypes=ANYTHING,
    ),
    Case("ones_like(x)", pl.ones_like, np.ones_like, dtypes=NUMBERS + BOOL),
    Case("full_like(x, value)", pl.full_like, np.full_like, (Drawn(), ONE), ANYTHING),
    Case(
        "arange(start, stop, step)",
        lambda x: pl.arange(-4, x.shape[0], 2, dtype=x.dtype),
        lambda x: np.arange(-4, x.shape[0], 2).astype(x.dtype),
        (Drawn((7,)),),
        REALS,
        covers="arange range",
    ),
    Case(
        "linspace(start, stop, num)",
        lambda start, stop: pl.linspace(start, stop, 17),
        lambda start, stop: np.linspace(start, stop, 17),
        (ONE, ONE),
        INEXACT,
    ),
    Case(
        "eye(n_rows, n_cols, k=k)",
        lambda x: pl.eye(*x.shape, k=2, dtype=x.dtype),
        lambda x: np.eye(*x.shape, k=2, dtype=x.dtype),
        dtypes=FLOATS + INTEGERS + COMPLEX + BOOL,
    ),
    Case(
        "tril(x, k=k)",
        lambda x: pl.tril(x, k=-1),
        lambda x: np.tril(x, -1),
        (Drawn((2, 5, 17)),),
        ANYTHING,
        covers="tril",
    ),
    Case(
        "triu(x, k=k)",
        lambda x: pl.triu(x, k=2),
        lambda x: np.triu(x, 2),
        (Drawn((2, 5, 17)),),
        ANYTHING,
        covers="triu",
    ),
    Case(
        "meshgrid(x, y, z)",
        pl.meshgrid,
        np.meshgrid,
        (Drawn((3,)), Drawn((17,)), Drawn((2,))),
        ANYTHING,
    ),
    Case(
        "one_hot(indices, num_classes)",
        lambda ids: pl.one_hot(ids, 7),
        lambda ids: np.eye(7, dtype=np.float32)[ids],
        (IDS,),
        INTEGERS,
    ),
    Case(
        "shape_as_tensor(x, dtype=dtype)",
        lambda x: (pl.shape_as_tensor(x, dtype=pl.int32), pl.shape_as_tensor(x)),
        lambda x: (np.array(x.shape, np.int32), np.array(x.shape, np.int64)),
        dtypes=ANYTHING,
        covers="shape shape64",
        gradient=False,
    ),
]
