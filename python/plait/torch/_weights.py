"""Lets inference take weights for constants, which Plait packs once, for as long as they are."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _core
from ._exchange import put_together, take_apart

# How many calls a weight that has changed is passed as an argument for. This doubles each time.
_FIRST_WAIT = 16


class Snapshot:
    """A weight as Plait has borrowed it, with what shows that it has changed since.

    PyTorch counts the writes to a tensor, but not those through `.data`, nor a fused optimiser's.
    """

    def __init__(self, weight: Any) -> None:
        leaves: list[Any] = []
        # Borrowing the weight itself, rather than its memory, would keep it alive.
        self._form = take_apart(weight.detach(), leaves)
        self._leaves = [_core._Fixed(_core.zeros((x, 0)) if type(x) is int else x) for x in leaves]
        self._stamp = _stamp_of(weight)
        self._digest = self._leaves[0].sample_digest()
        self.is_void = False
        key = id(weight)
        self._weight = weakref.ref(weight, lambda _: _forget(key))

    def holds_for(self, weight: Any) -> bool:
        """The sample comes last, since the memory may have been freed if the address has changed."""
        is_same = not self.is_void and self._weight() is weight and self._stamp == _stamp_of(weight)
        return is_same and self._digest == self._leaves[0].sample_digest()

    def value(self) -> Any:
        return put_together(self._form, (x.value() for x in self._leaves))


def _stamp_of(weight: Any) -> tuple[Any, ...]:
    return weight._version, weight.data_ptr(), weight.shape, weight.stride()


# By the identity of the weight. All graphs share them, and so share what is packed from them.
_snapshots: dict[int, Snapshot] = {}


def _forget(key: int) -> None:
    if snapshot := _snapshots.pop(key, None):
        snapshot.is_void = True


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_step(optimizer: Any, *_: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                _forget(id(parameter))


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)


def _snapshot_of(weight: Any) -> Snapshot:
    _watch_optimizers()
    known = _snapshots.get(id(weight))
    if known is None or not known.holds_for(weight):
        _forget(id(weight))
        known = _snapshots[id(weight)] = Snapshot(weight)
    return known


class Binding:
    """The programs of one segment for one module's weights."""

    def __init__(self, positions: Sequence[int], arguments: Sequence[Any]) -> None:
        # Nothing counts the writes to a tensor that was made in inference mode.
        self._positions = [n for n in positions if not arguments[n].is_inference()]
        self._wait = _FIRST_WAIT
        self._fix_all(arguments)

    def catch_up(self, arguments: Sequence[Any]) -> None:
        """A weight that changes between calls, as in training, is not worth packing each time."""
        held = {n: x for n, x in self.constants.items() if x.holds_for(arguments[n])}
        if len(held) < len(self.constants):
            self.constants, self.programs = held, {}
            self._calls_left = self._wait
            self._wait *= 2
        elif self._calls_left > 0:
            self._calls_left -= 1
            if self._calls_left == 0:
                self._fix_all(arguments)

    def _fix_all(self, arguments: Sequence[Any]) -> None:
        # By the position of the argument.
        self.constants: dict[int, Snapshot] = {n: _snapshot_of(arguments[n]) for n in self._positions}
        self.programs: dict[Any, _core._Program] = {}
        self._calls_left = 0


class Bindings:
    """Dynamo gives the same graph to modules that are alike, such as the layers of a model."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._by_weight: dict[int, tuple[Binding, Any]] = {}

    def for_call(self, arguments: Sequence[Any]) -> Binding:
        """The largest weight stands for all. When it goes, so does what was packed."""
        weight = arguments[self._positions[0]] if self._positions else self
        key = id(weight)
        if key in self._by_weight:
            binding = self._by_weight[key][0]
            binding.catch_up(arguments)
            return binding
        binding = Binding(self._positions, arguments)
        self._by_weight[key] = binding, weakref.ref(weight, lambda _: self._by_weight.pop(key, None))
        return binding
