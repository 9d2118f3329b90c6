"""What a trace does to the Python state that it also reads.

Python's own assignments happen once, while tracing, however often the compiled code then runs.
"""

import contextlib
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _core
from .._core import Tensor
from .captures import PLAIN, Guard, Search, is_equivalent
from .footprint import Footprint, recording
from .places import ABSENT, Contents, Reference


def _current(guard: Guard) -> Any:
    place, key, _ = guard
    if isinstance(place, types.CellType):
        return place.cell_contents
    if key is ...:
        return len(place)
    if isinstance(place, list | tuple):
        return place[key] if key < len(place) else ABSENT
    return dict.get(place, key, ABSENT) if isinstance(place, dict) else place.get(key)


def _restore(guard: Guard) -> None:
    """As far as that can be done. What a native object holds stays as it is."""
    place, key, value = guard
    if isinstance(place, types.CellType):
        place.cell_contents = value
    elif key is ... and isinstance(place, list):
        del place[value:]
    elif key is ... and isinstance(place, dict):
        for added in list(place)[value:]:
            del place[added]
    elif not isinstance(place, Contents | Reference | types.MappingProxyType):
        with contextlib.suppress(IndexError):
            place[key] = value


def _advances(guard: Guard) -> bool:
    """Whether a change there is that of a counter, rather than of a cache or a flag."""
    if isinstance(guard.place, Contents):
        return not callable(guard.place.owner)
    return isinstance(guard.place, list) if guard.key is ... else type(guard.value) in (int, float)


class SideEffects:
    """Watches one trace."""

    def __init__(self, name: str, roots: Iterable[Any], footprint: Footprint) -> None:
        # The names of what the trace has both read and changed. A cache that it fills is one.
        self.changed: set[str] = set()
        # The changed names that each run would advance: numbers, generators, iterators and clocks.
        self.advanced: set[str] = set()
        self._name = name
        self._footprint = footprint
        self._search = Search(roots, footprint)
        self._undone: list[Guard] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with recording(self._footprint, self._search.enter, self._search.add_file):
                yield
        finally:
            self._compare()

    def undo(self) -> None:
        """For a trace whose program does not run."""
        while self._undone:
            _restore(self._undone.pop())

    def _compare(self) -> None:
        rebound = []
        for guard, label in zip(self._search.guards, self._search.labels, strict=True):
            old, new = guard.value, _current(guard)
            if new is old:
                continue
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                _restore(guard)
                rebound.append(repr(guard.key if isinstance(guard.key, str) else label))
            elif self._is_scratch(guard, label):
                self._footprint.scratch[id(guard.place), guard.key] = guard.place
            elif self._matters(guard, new, label):
                self._undone.append(guard)
                self.changed.add(label or "an object's attributes")
                if _advances(guard):
                    self.advanced.add(label)
        self.advanced |= {*self._search.iterators, *self._footprint.volatile}
        self.changed |= self.advanced
        if rebound:
            self.undo()
            raise _core.ArgumentError(
                f"{self._name}: the function binds {', '.join(rebound)} to a new tensor, which "
                "would happen only while it is traced. Update the old one in place, as in "
                "`w -= step` or `w[...] = new`, or return it"
            )

    def _is_scratch(self, guard: Guard, label: str) -> bool:
        is_named = isinstance(guard.place, types.CellType) or (
            isinstance(guard.key, str) and guard.key == label
        )
        return is_named and label in self._search.assigned_first

    def _matters(self, guard: Guard, new: Any, label: str) -> bool:
        old, read = guard.value, self._search.read
        if guard.key is ... and not label and isinstance(guard.place, dict):
            return not read.isdisjoint(itertools.islice(guard.place, old, None))
        if guard.key is ...:
            # A log of tensors is watched for those, and may grow.
            return new != old and (not label or label in read)
        return not (isinstance(old, PLAIN) and is_equivalent(old, new))

    def refusal(self, repeated: set[str]) -> _core.ArgumentError:
        self.undo()
        return _core.ArgumentError(
            f"{self._name}: the function reads {', '.join(sorted(repeated))}, which changes each "
            "time that Python runs it, and compiled code does not run Python. Keep a counter in a "
            "tensor, draw with plait.random, or pass the value as an argument"
        )


@contextlib.contextmanager
def refusing_rebinding(name: str, *functions: Callable[..., Any]) -> Iterator[SideEffects]:
    effects = SideEffects(name, functions, Footprint())
    with effects.watching():
        yield effects
