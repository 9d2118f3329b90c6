"""The same decoder through two of Plait's front ends."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import plait as pl
from tests.support import decoder

from . import Workload
from .decoding import in_passes

TOKENS = 100


def decoding(front_end: str, layers: int, width: int, context: int) -> Workload:
    build = {"onnx": decoder.onnx_step, "nn": decoder.jit_step}[front_end]
    step = build(decoder.make_weights(layers, width))
    start = [pl.asarray(x) for x in decoder.make_past(layers, width, context)]
    tokens = [pl.asarray(x) for x in decoder.make_tokens(width, TOKENS)]

    def one_pass() -> Iterator[Any]:
        past = start
        for token in tokens:
            features, *past = step(token, *past)
            yield np.asarray(features)

    return in_passes(one_pass)
