"""What `jit` and the PyTorch backend tell the extension's Program."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._core import Tensor

_numbers = itertools.count()


def new_key() -> bytes:
    """A key for specialisations that no other has, or starts with."""
    return next(_numbers).to_bytes(8)


class Delivery(NamedTuple):
    """What a specialisation keeps of its trace, for as long as it is cached."""

    # A function of the results and the leaves of a call that makes its value. None stands for the
    # one result itself, and the type `tuple` for a tuple of all.
    unflatten: Any
    # The object that has the key. Callers refer to it weakly, so it goes with its specialisations.
    owner: object


class Trace(NamedTuple):
    results: list[Tensor]
    # The positions of a leaf and of the result that may be written into its memory.
    donations: Sequence[tuple[int, int]]
    delivery: Delivery
