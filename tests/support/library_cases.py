"""Work that is large enough for cuBLASLt and cuDNN. It needs no pytest."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import plait as pl
from tests.support.against_cpu import TOLERANCES, results_on
from tests.support.case_runs import assert_close, widened, with_symbolic_sizes
from tests.support.cases import Drawn

HALVES = ("float16", "bfloat16")


class LibraryCase(NamedTuple):
    function: Callable
    shapes: tuple
    # The case must call these libraries, in order.
    calls: str
    dtypes: tuple = ("float32", *HALVES)
    # A case is static if symbolic sizes would leave its work to generated kernels.
    is_static: bool = False

    def arrays(self, dtype):
        generator = np.random.default_rng(0)
        return [Drawn(shape, -1, 1).draw(dtype, generator) for shape in self.shapes]


def convolution_gradients(x, w):
    return pl.grad(
        lambda p: pl.sum(pl.conv2d(*p, stride=2, padding=1).astype("float32") ** 2) / 999
    )([x, w])


def hiding(queries, keys):
    """Row 1 sees no key, and row 2 only the last."""
    shows = np.ones((queries, keys), bool)
    shows[1], shows[2, :-1] = False, False
    return shows


def spelled_attention(q, k, v, fill, drops_nan=False):
    mask = pl.asarray(np.where(hiding(64, 72), 0, fill), dtype=q.dtype)
    weights = pl.softmax(q @ k.mT * 0.125 + mask, axis=-1)
    return (pl.where(pl.isnan(weights), 0, weights) if drops_nan else weights) @ v


def padded_attention(q, k, v, is_causal=False):
    """The padding is NaN. It comes first in one sequence, and is all of the other."""
    shows = pl.asarray(np.arange(72) >= np.array([5, 72]).reshape(2, 1, 1, 1))
    return sdpa(q, pl.where(shows.mT, k, np.nan), v, shows, is_causal=is_causal)


def attention(function, shapes=((2, 4, 64, 32), (2, 4, 72, 32), (2, 4, 72, 40))):
    return LibraryCase(function, shapes, "cudnn", HALVES, is_static=True)


def convolution(function, *shapes, calls="cudnn"):
    return LibraryCase(function, shapes, calls, is_static=True)


def packed_attention(x):
    q, k, v = pl.unstack(pl.permute_dims(pl.reshape(x, (2, 64, 3, 4, 32)), (2, 0, 3, 1, 4)))
    return pl.scaled_dot_product_attention(q, k, v)


def quantised_layer(x, bias):
    """The layer's weight is a constant: 4-bit codes, with a scale for each 32 steps."""
    random = np.random.default_rng(0)
    codes = pl.asarray(random.integers(0, 256, (512, 136), np.uint8)) & 15
    scales = pl.asarray(random.uniform(-0.1, 0.1, (16, 1, 136)).astype(np.float32))
    spread = pl.reshape(pl.broadcast_to(scales, (16, 32, 136)), (512, 136))
    return x @ ((codes.astype("float32") - 8) * spread).astype(x.dtype) + bias


sdpa = pl.scaled_dot_product_attention
LIBRARY_CASES = {
    "product": LibraryCase(
        pl.matmul, ((130, 96), (96, 101)), "cublas", ("float32", "float64", *HALVES)
    ),
    "linear layer": LibraryCase(
        lambda x, w, b: pl.gelu(x @ w.T + b), ((2, 65, 96), (128, 96), (128,)), "cublas"
    ),
    "transposed left": LibraryCase(lambda x, y: x.T @ y, ((96, 130), (96, 101)), "cublas"),
    "one operand twice": LibraryCase(lambda x: x @ x.T, ((130, 96),), "cublas"),
    "batches": LibraryCase(lambda x, y: x @ y.mT, ((2, 3, 65, 48), (2, 3, 70, 48)), "cublas"),
    "shared left": LibraryCase(pl.matmul, ((65, 96), (3, 96, 70)), "cublas"),
    "slices": LibraryCase(lambda x, y: x[1:, 1:] @ y[1:, ::2], ((131, 97), (97, 202)), "cublas"),
    "one row": LibraryCase(pl.matmul, ((1, 1100), (1100, 1000)), "cublas", ("float16",)),
    "packed weights for a prompt": LibraryCase(quantised_layer, ((2, 20, 512), (136,)), "cublas"),
    "packed weights for a token": LibraryCase(quantised_layer, ((1, 512), (136,)), ""),
    "convolution": convolution(
        lambda x, w, b: pl.relu(pl.conv2d(x, w, b, padding=1)),
        (2, 16, 15, 17),
        (24, 16, 3, 3),
        (24,),
    ),
    "strided stem": convolution(
        lambda x, w: pl.conv2d(x, w, stride=2, padding=3), (1, 3, 40, 44), (32, 3, 7, 7)
    ),
    "after a pool": convolution(
        lambda x, w, v: pl.conv2d(pl.max_pool2d(pl.conv2d(x, w), 2), v),
        (4, 32, 24, 24),
        (64, 32, 1, 1),
        (64, 64, 1, 1),
        calls="cudnn cudnn",
    ),
    "dilated line": convolution(
        lambda x, w: pl.conv1d(x, w, dilation=2), (2, 32, 200), (32, 32, 3)
    ),
    "volume": convolution(
        lambda x, w: pl.conv3d(x, w, padding="same"), (1, 8, 8, 9, 10), (16, 8, 2, 3, 3)
    ),
    # With a stride, the input's gradient is four convolutions, one for each phase.
    "convolution's gradients": convolution(
        convolution_gradients, (4, 32, 24, 24), (64, 32, 3, 3), calls=" ".join(["cudnn"] * 6)
    ),
    "attention": attention(sdpa),
    "causal attention": attention(lambda q, k, v: sdpa(q, k, v, is_causal=True)),
    "hidden rows give zeros": attention(padded_attention),
    "causal attention with padding": attention(lambda q, k, v: padded_attention(q, k, v, True)),
    "a mask for each query": attention(
        lambda q, k, v: sdpa(q, k, v, pl.asarray(hiding(64, 72)))
    )._replace(calls=""),
    "attention with key lengths": attention(
        lambda q, k, v: sdpa(q, k, v, key_lengths=pl.asarray([[50], [0]]))
    ),
    # A library that took these would ignore their option.
    "a soft cap": attention(lambda *x: sdpa(*x, soft_cap=0.1))._replace(calls=""),
    "a window": attention(lambda *x: sdpa(*x, is_causal=True, left_window=3))._replace(calls=""),
    "sinks": attention(lambda *x: sdpa(*x, sinks=pl.arange(4.0)))._replace(calls=""),
    "a bias that cancels": convolution(
        lambda x, w: pl.conv2d(x / 64 + 1, pl.ones_like(w), pl.full(16, -144, dtype=x.dtype)),
        (1, 16, 32, 32),
        (16, 16, 3, 3),
    )._replace(dtypes=("float16",)),
    "hidden rows give NaN": attention(lambda q, k, v: spelled_attention(q, k, v, -np.inf)),
    "NaN weights are dropped": attention(lambda q, k, v: spelled_attention(q, k, v, -np.inf, True)),
    "the lowest mask gives the mean": attention(
        lambda q, k, v: spelled_attention(q, k, v, pl.finfo(q.dtype).min)
    ),
    "scaled operands": attention(
        lambda q, k, v: pl.softmax((q * 0.5) @ (k.mT * 0.25), axis=-1) @ v
    ),
    "grouped heads": attention(sdpa, ((2, 4, 64, 32), (2, 2, 72, 32), (2, 2, 72, 32))),
    "heads read in place": attention(packed_attention, ((2, 64, 384),)),
}


def calls_in(report):
    return " ".join(re.findall(r"^ +\d+  (cublas|cudnn)_", report, re.MULTILINE))


def assert_matches_the_cpu(case, arrays, device, functions):
    expected = results_on("cpu", case.function, arrays)
    for function in functions:
        for found, wanted in zip(results_on(device, function, arrays), expected, strict=True):
            assert_close(widened(found), widened(wanted), TOLERANCES[arrays[0].dtype.name])


def check_library_case(case, dtype, device, calls):
    """Under `strict`, a library that is named has also run."""
    arrays = case.arrays(dtype)
    # CANN multiplies no float64.
    is_strict = (device, dtype) != ("ascend", "float64")
    compiled = pl.jit(case.function, device=device, strict=is_strict)
    assert calls_in(compiled.explain(*map(pl.asarray, arrays))) == calls
    functions = [compiled] * 4  # Later calls are replays.
    if not case.is_static:
        with pl.use_device(device):
            functions.append(with_symbolic_sizes(case.function, arrays))
    assert_matches_the_cpu(case, arrays, device, functions)
