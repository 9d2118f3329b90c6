"""A compiled program owns its string constants."""

import gc

import numpy as np
import pytest

import plait as pl
from tests.ops.test_arrays import resident_bytes
from tests.support.onnx_graphs import build, load, run


def as_model(word):
    def choose(op, flag):
        return op("Where", flag, *(op.constant(np.array([text], object)) for text in (word, "no")))

    model = load(build(choose, ("flag", bool, [1])))
    return lambda flag: run(model, flag=flag)


def as_function(word):
    return pl.jit(lambda flag: pl.where(flag, pl.asarray([word]), pl.asarray(["no"])))


def as_branch(word):
    return pl.jit(
        lambda flag: pl.cond(flag[0], lambda: pl.asarray([word]), lambda: pl.asarray(["no"]))
    )


@pytest.mark.parametrize("make", [as_model, as_function, as_branch])
def test_strings_live_as_long_as_their_program(make):
    programs = {letter * 100: make(letter * 100) for letter in "abc"}
    for _ in range(2):
        for word, program in programs.items():
            assert program(np.array([True])).tolist() == [word]
            assert program(np.array([False])).tolist() == ["no"]
        gc.collect()


def test_strings_are_freed_with_their_model():
    # The allocator gives a block of this size straight back to the system.
    size = 34_000_000
    marks = []
    for letter in "abc":
        assert as_model(letter * size)(np.array([False])).tolist() == ["no"]
        gc.collect()
        marks.append(resident_bytes())
    assert marks[-1] - marks[0] < size
