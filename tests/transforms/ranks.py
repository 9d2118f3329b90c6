"""What the ranks of test_distributed.py run. The first argument names the job."""

import os
import signal
import sys
import time

import gpt
import ml_dtypes
import numpy as np
import pytest

import plait as pl
from plait import distributed, optim

RANK, SIZE = distributed.rank(), distributed.world_size()


def everyones(dtype, shape=(6, 4)):
    values = np.random.default_rng(0).integers(0, 100, (SIZE, *shape))
    return (values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def collectives(x):
    return [
        distributed.all_reduce(x),
        distributed.broadcast(x, SIZE - 1),
        distributed.all_gather(x, axis=1),
        distributed.reduce_scatter(x),
    ]


def check_values(run, all_values):
    total = all_values.astype(np.complex128).sum(0)
    total = (total if all_values.dtype.kind == "c" else total.real.astype(int)).astype(
        all_values.dtype
    )
    expected = [total, all_values[-1], np.concatenate(all_values, 1), np.split(total, SIZE)[RANK]]
    for found, wanted in zip(run(pl.asarray(all_values[RANK])), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


def check_reductions():
    x = pl.asarray([RANK, np.nan if RANK == SIZE - 1 else 1.0])
    for reduction, first in {"mean": (SIZE - 1) / 2, "max": SIZE - 1, "min": 0}.items():
        np.testing.assert_array_equal(distributed.all_reduce(x, reduction), [first, np.nan])
    assert distributed.all_gather(RANK).tolist() == list(range(SIZE))
    assert bool(distributed.all_reduce(RANK == SIZE - 1, "max"))


def check_derivatives():
    """Against one process that holds the tensors of all ranks, and sums their losses."""
    all_values = pl.asarray(np.sin(everyones(np.float32)))

    def loss_of(results, rank):
        return sum(pl.sum(pl.sin(y * (rank + n + 1))) for n, y in enumerate(results))

    def joint_loss(xs):
        total, joined = pl.sum(xs, axis=0), pl.concat(pl.unstack(xs), axis=1)
        shares = enumerate(pl.split(total, SIZE))
        return sum(loss_of([total, xs[-1], joined, share], rank) for rank, share in shares)

    def own_loss(x):
        return loss_of(collectives(x), RANK)

    def second(loss):
        return pl.grad(lambda x: pl.sum(pl.grad(loss)(x) ** 2))

    for transform in (pl.grad, second):
        expected = np.asarray(transform(joint_loss)(all_values)[RANK])
        for run in (transform(own_loss), pl.jit(transform(own_loss))):
            np.testing.assert_allclose(run(all_values[RANK]), expected, rtol=1e-3, atol=1e-3)


def check_effects():
    """Only some ranks use a result, or have two calls that look alike. All must make each call."""

    @pl.jit
    def uneven(x):
        unused, twin = distributed.all_reduce(x * RANK), distributed.all_reduce(x * 0)
        distributed.barrier()
        return (unused + twin if RANK == 0 else x), distributed.all_reduce(pl.ones(()))

    def from_first_to_last(x):
        received = distributed.broadcast(3 * x if RANK == 0 else pl.zeros(()))
        return received if RANK == SIZE - 1 else 0 * x

    assert float(pl.grad(from_first_to_last)(pl.ones(()))) == (3 if RANK == 0 else 0)
    for _ in range(2):
        assert float(uneven(pl.ones(()))[1]) == SIZE
    looped = pl.jit(
        lambda x: pl.while_loop(lambda y: y < 100, lambda y: distributed.all_reduce(y) + 1, x)
    )
    assert float(looped(pl.ones(()))) == {1: 100, 2: 127, 3: 121}[SIZE]
    rows = pl.vmap(distributed.all_reduce)(pl.arange(3))
    assert rows.tolist() == [0, SIZE, 2 * SIZE]


def check_draws():
    """Ranks agree on every draw but the masks of dropout, from whatever state they share."""
    ones = pl.ones((1, 256))
    for run in (lambda draw: draw(), lambda draw: pl.jit(draw)()):
        for draw, distinct in [
            (lambda: pl.dropout(ones, 0.5), SIZE),
            (lambda: pl.dropout(ones, 0.5, key=pl.random.key(1)), 1),
            (lambda: pl.random.normal((1, 256)), 1),
        ]:
            assert len(np.unique(distributed.all_gather(run(draw)), axis=0)) == distinct


def values():
    compiled = pl.jit(collectives)
    for dtype in [np.float32, np.float64, np.int8, np.uint64, np.complex64, ml_dtypes.bfloat16]:
        check_values(collectives, everyones(dtype))
    for shape in [(6, 4), (12, 5), (0, 3), (600, 999)]:
        check_values(compiled, everyones(np.float32, shape))
    check_reductions()
    check_derivatives()
    check_effects()
    check_draws()
    if SIZE > 1:
        with pytest.raises(pl.UnsupportedError, match="jvp cannot pass an exchange"):
            pl.jvp(distributed.all_reduce, (pl.ones(2),), (pl.ones(2),))
        with pytest.raises(pl.UnsupportedError, match="average_gradients has no derivative"):
            pl.grad(lambda x: distributed.average_gradients({"x": x})["x"])(pl.ones(()))
        with pytest.raises(pl.UnsupportedError, match="with an exchange between ranks"):
            pl.jit(pl.grad(lambda x: pl.cond(x > 0, distributed.all_reduce, pl.sin, x)))(
                pl.ones(())
            )


def trainer(average):
    pl.random.seed(0)
    model = gpt.Gpt(50, 16, 32, 2, 2)
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)

    @pl.jit
    def step(text):
        loss, gradients = pl.value_and_grad(gpt.Gpt.loss)(model, text[:, :-1], text[:, 1:])
        optimizer.step(average(gradients))
        return loss

    return model, optimizer, step


def in_small_buckets(gradients):
    return distributed.average_gradients(gradients, bucket_bytes=16 << 10)


def training():
    texts = np.random.default_rng(0).integers(0, 50, (10, 12, 17))
    (shared, _, shared_step), (alone, _, own_step) = trainer(in_small_buckets), trainer(dict)
    for text in texts:
        shared_step(text[RANK::SIZE])
        own_step(text)
    for name, weight in shared.parameters().items():
        np.testing.assert_allclose(weight, alone.parameters()[name], rtol=0, atol=1e-5)
    if SIZE > 1:
        steps = [x.operations for x in shared_step.profile(texts[0][RANK::SIZE])]
        starts = [n for n, x in enumerate(steps) if "start of an exchange" in x]
        first_end = next(n for n, x in enumerate(steps) if "end of an exchange" in x)
        assert len(starts) > 3
        assert starts[-1] < first_end
        assert sum("attention_backward" in x for x in steps[starts[0] : starts[-1]]) == 2


def disagreeing(about):
    dtype = "float16" if about == "type" and RANK else "float32"
    x = pl.ones(3 if about == "size" and RANK else 2, dtype=dtype)
    with pytest.raises(pl.Error, match=r"out of step.*all_reduce\(f32, sum\) on f32\[2\]"):
        distributed.all_reduce(x, "mean" if about == "reduction" and RANK else "sum")
    with pytest.raises(pl.Error, match="out of step"):
        distributed.barrier()


def dying(how, path):
    """The first rank saves after each step, and the last one dies in the midst of that."""
    model, optimizer, step = trainer(in_small_buckets)
    ballast = {"ballast": pl.zeros(4 << 20)}
    for number in range(10**9):
        step(np.zeros((2, 17), np.int64))
        if RANK == 0:
            pl.save_checkpoint(path, model.state() | ballast, optimizer, {"step": str(number)})
        elif number == 3:
            time.sleep(0.005)
            if how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if how == "raising":
                raise RuntimeError("this rank has failed")
            sys.exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print(f"rank {RANK} of {SIZE} is done")
