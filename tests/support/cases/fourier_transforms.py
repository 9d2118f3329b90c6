import numpy as np

import plait as pl

from . import FLOATS, INEXACT, Case, Drawn


def transform(name, shape, dtypes=INEXACT, **settings):
    written = ", ".join(["x", *(f"{key}={value!r}" for key, value in settings.items())])
    return Case(
        f"fft.{name}({written})",
        lambda x: getattr(pl.fft, name)(x, **settings),
        lambda x: getattr(np.fft, name)(x, **settings),
        (Drawn(shape),),
        dtypes,
    )


def frequencies(name):
    return Case(
        f"fft.{name}(n, d=0.5)",
        lambda *signals: [getattr(pl.fft, name)(x.shape[0], d=0.5, dtype=x.dtype) for x in signals],
        lambda *signals: [getattr(np.fft, name)(len(x), 0.5) for x in signals],
        (Drawn((6,)), Drawn((17,))),
        gradient=False,
    )


CASES = [
    transform("fft", (3, 17)),
    transform("ifft", (17, 3), n=20, axis=0),
    transform("rfft", (3, 17), FLOATS, n=12, norm="ortho"),
    transform("irfft", (3, 9)),
    transform("hfft", (3, 9), n=15, norm="forward"),
    transform("ihfft", (3, 17), FLOATS),
    transform("fftn", (2, 3, 5), norm="forward"),
    transform("ifftn", (2, 3, 5), s=(4, -1), axes=(2, 1)),
    transform("rfftn", (2, 6, 5), FLOATS, axes=(2, 1)),
    transform("irfftn", (2, 3, 5), s=(4, 7), axes=(1, 2), norm="ortho"),
    transform("fftshift", (4, 17)),
    transform("ifftshift", (4, 17), axes=1),
    frequencies("fftfreq"),
    frequencies("rfftfreq"),
]
