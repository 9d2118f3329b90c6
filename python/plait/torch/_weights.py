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

Programs = dict[Any, _core._Program]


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
        self.bindings: weakref.WeakSet[Binding] = weakref.WeakSet()
        key = id(weight)
        self._weight = weakref.ref(weight, lambda _: _forget(key))

    def holds_for(self, weight: Any) -> bool:
        """The sample comes last, since the memory at an old address may have been freed."""
        is_same = self._weight() is weight and self._stamp == _stamp_of(weight)
        return is_same and self._digest == self._leaves[0].sample_digest()

    def value(self) -> Any:
        return put_together(self._form, (x.value() for x in self._leaves))


def _stamp_of(weight: Any) -> tuple[Any, ...]:
    return weight._version, weight.data_ptr(), weight.shape, weight.stride()


# By the identity of the weight. All graphs share them, and so share what is packed from them.
_snapshots: dict[int, Snapshot] = {}


def _forget(key: int) -> None:
    if snapshot := _snapshots.pop(key, None):
        for binding in list(snapshot.bindings):
            binding.let_go(snapshot)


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
    """Which of one module's weights a segment takes for constants, and its programs for that."""

    def __init__(self, positions: Sequence[int], calls_before_fixing: int) -> None:
        self._positions = positions
        self._calls_left = calls_before_fixing
        self._wait = _FIRST_WAIT
        self._has_lost_some = False
        self.calls = 0
        # By the position of the argument.
        self.constants: dict[int, Snapshot] = {}
        self.programs: Programs = {}

    def catch_up(self, arguments: Sequence[Any]) -> None:
        """A weight that changes between calls, as in training, is not worth packing each time."""
        self.calls += 1
        for position, snapshot in self.constants.items():
            if not snapshot.holds_for(arguments[position]):
                self.let_go(snapshot)
        if self._has_lost_some:
            self._has_lost_some = False
            self._calls_left, self._wait = self._wait, 2 * self._wait
        elif self._calls_left == 0:
            # Nothing counts the writes to a tensor that was made in inference mode.
            counted = [n for n in self._positions if not arguments[n].is_inference()]
            self.constants, self.programs = {n: _snapshot_of(arguments[n]) for n in counted}, {}
            for snapshot in self.constants.values():
                snapshot.bindings.add(self)
        self._calls_left -= 1

    def let_go(self, snapshot: Snapshot) -> None:
        """At once, since its graph may never be called again."""
        snapshot.bindings.discard(self)
        self.constants = {n: x for n, x in self.constants.items() if x is not snapshot}
        self.programs, self._has_lost_some = {}, True


class Bindings:
    """Dynamo gives the same graph to modules that are alike, such as the layers of a model."""

    def __init__(self, positions: Sequence[int]) -> None:
        """The first of the weights stands for all. When it goes, so does what was packed."""
        self._positions = positions
        self._by_weight: dict[int, tuple[Binding, Any]] = {}
        self._without_constants: Programs = {}
        self._are_short_lived = False

    def for_call(self, arguments: Sequence[Any]) -> tuple[dict[int, Snapshot], Programs]:
        if not self._positions:
            return {}, self._without_constants
        weight = arguments[self._positions[0]]
        key = id(weight)
        if key not in self._by_weight:
            binding = Binding(self._positions, _FIRST_WAIT if self._are_short_lived else 0)
            self._by_weight[key] = binding, weakref.ref(weight, lambda _: self._drop(key))
        binding = self._by_weight[key][0]
        binding.catch_up(arguments)
        return binding.constants, binding.programs if binding.constants else self._without_constants

    def _drop(self, key: int) -> None:
        self._are_short_lived = self._by_weight.pop(key)[0].calls < _FIRST_WAIT
