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
from .captures import PLAIN, Search, Watch, is_equivalent
from .footprint import Footprint, recording
from .places import ABSENT, Contents, Reference


def _current(watch: Watch) -> Any:
    place, key, _ = watch
    if isinstance(place, types.CellType):
        return place.cell_contents
    if key is ...:
        return len(place)
    if isinstance(place, list | tuple):
        return place[key] if key < len(place) else ABSENT
    return dict.get(place, key, ABSENT) if isinstance(place, dict) else place.get(key)


def _restore(watch: Watch) -> None:
    """As far as that can be done. What a native object holds stays as it is."""
    place, key, value = watch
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


def _advances(watch: Watch) -> bool:
    """Whether a change there is that of a counter, rather than of a cache or a flag."""
    if isinstance(watch.place, Contents):
        return not callable(watch.place.owner)
    return isinstance(watch.place, list) if watch.key is ... else type(watch.value) in (int, float)


class SideEffects:
    """Watches one trace."""

    def __init__(self, name: str, roots: Iterable[Any], footprint: Footprint) -> None:
        # The names of what the trace has both read and changed. A cache that it fills is one.
        self.changed: set[str] = set()
        # Those among them that would change on each run: numbers, generators, iterators and clocks.
        self.advanced: set[str] = set()
        self._name = name
        self._footprint = footprint
        self._search = Search(roots, footprint)
        self._undone: list[Watch] = []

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
        for watch, label in zip(self._search.watches, self._search.labels, strict=True):
            old, new = watch.value, _current(watch)
            if new is old:
                continue
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                _restore(watch)
                rebound.append(repr(watch.key if isinstance(watch.key, str) else label))
            elif self._is_scratch(watch, label):
                self._footprint.scratch[id(watch.place), watch.key] = watch.place
            elif self._matters(watch, new, label):
                self._undone.append(watch)
                self.changed.add(label or "an object's attributes")
                if _advances(watch):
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

    def _is_scratch(self, watch: Watch, label: str) -> bool:
        is_named = isinstance(watch.place, types.CellType) or (
            isinstance(watch.key, str) and watch.key == label
        )
        return is_named and label in self._search.assigned_first

    def _matters(self, watch: Watch, new: Any, label: str) -> bool:
        old, read = watch.value, self._search.read
        if watch.key is ... and not label and isinstance(watch.place, dict):
            return not read.isdisjoint(itertools.islice(watch.place, old, None))
        if watch.key is ...:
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
