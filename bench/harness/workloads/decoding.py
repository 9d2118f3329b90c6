"""Decoding one token after another, each on the cache that the last one left."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.models import Feed

from . import Workload
from .sessions import OPENERS

CHECKED_TOKENS = 3


def in_passes(one_pass: Callable[[], Iterator[Any]]) -> Workload:
    """`one_pass` yields each token's logits. Starting it again keeps the context from growing."""

    def endless() -> Iterator[Any]:
        while True:
            yield from one_pass()

    steps = endless()

    def evidence() -> Any:
        nonlocal steps
        steps = endless()
        return [np.array(logits) for logits in itertools.islice(steps, CHECKED_TOKENS)]

    return Workload(lambda: next(steps), evidence)


def from_file(
    runtime: str, path: str, past: Feed, tokens: list[int], settings: dict[str, Any]
) -> Workload:
    """The tokens are given, so that a tie between two cannot send engines different ways."""
    session = OPENERS[runtime](path, **settings)
    context = next(iter(past.values())).shape[2]
    presents = {name: name.replace("past", "present") for name in past}

    def one_pass() -> Iterator[Any]:
        cache = past
        for length, token in enumerate(tokens, context + 1):
            mask = np.ones((1, length), np.int64)
            outputs = session({"input_ids": np.array([[token]]), "attention_mask": mask} | cache)
            cache = {name: outputs[present] for name, present in presents.items()}
            yield np.asarray(outputs["logits"])

    return in_passes(one_pass)
