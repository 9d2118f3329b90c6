"""The option `pack_weights`: inference takes weights for constants, which Plait packs once.

The user promises that they stay as they are. Dynamo still passes them as arguments, and gives one
graph to modules that are alike, so each call must find the code for the weights that it got.
"""

import weakref
from typing import Any

import torch

from .. import _core
from ._exchange import put_together, take_apart
from ._nodes import is_tensor


def mark_weights(graph: Any, written: set[int]) -> None:
    """Marks the parameters and buffers that the graph only reads."""
    facts = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    inputs = graph.find_nodes(op="placeholder")
    for position in set(facts.static_input_indices if facts else ()) - written:
        inputs[position].meta["plait_is_weight"] = is_tensor(inputs[position])


def _stamp_of(weight: Any) -> tuple[Any, ...]:
    """PyTorch keeps no version counter for a tensor that was made in inference mode."""
    version = None if weight.is_inference() else weight._version
    return version, weight.data_ptr(), weight.shape, weight.stride()


class FrozenWeight:
    """A weight as a constant of Plait's. All graphs share it, and so share its packed form."""

    def __init__(self, weight: Any) -> None:
        leaves: list[Any] = []
        # Borrowing the weight itself, rather than its memory, would keep it alive.
        self._layout = take_apart(weight.detach(), leaves)
        self._leaves = [_core._Fixed(_core.zeros((x, 0)) if type(x) is int else x) for x in leaves]
        self.stamp = _stamp_of(weight)
        # Each user has a method `forget`, which drops the specialisations that hold this weight.
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        key = id(weight)
        self._weight = weakref.ref(weight, lambda _: _forget(key))

    def value(self) -> Any:
        return put_together(self._layout, (x.value() for x in self._leaves))


# The key is the identity of the weight.
_frozen: weakref.WeakValueDictionary[int, FrozenWeight] = weakref.WeakValueDictionary()


def _forget(key: int) -> None:
    """Frees what was packed from a weight at once, since its graphs may never be called again."""
    if frozen := _frozen.pop(key, None):
        for user in list(frozen.users):
            user.forget()


def freeze(weight: Any) -> FrozenWeight:
    frozen = _frozen.get(id(weight))
    if frozen is None or frozen.stamp != _stamp_of(weight):
        _forget(id(weight))
        frozen = _frozen.setdefault(id(weight), FrozenWeight(weight))
    return frozen
