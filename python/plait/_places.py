"""Places that Python keeps a value in, but that are no dict, list or cell.

Each has a dict's `get`, which is how a watch reads it.
"""

import contextlib
import contextvars
import gc
import pickle
import random
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import asarray

ABSENT = object()


class Slots:
    """An instance's `__slots__`, as a mapping of their names."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.members = {
            name: member
            for kind in type(owner).__mro__
            if "__slots__" in vars(kind)
            for name, member in vars(kind).items()
            if isinstance(member, types.MemberDescriptorType)
        }

    def keys(self) -> Any:
        return self.members.keys()

    def get(self, name: str) -> Any:
        try:
            return self.members[name].__get__(self.owner)
        except AttributeError:
            return ABSENT

    def __setitem__(self, name: str, value: Any) -> None:
        self.members[name].__set__(self.owner, value)


class Reference:
    """What a context variable or a weak reference stands for."""

    KINDS = (contextvars.ContextVar, weakref.ref)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def get(self, _: Any) -> Any:
        return self.owner() if isinstance(self.owner, weakref.ref) else self.owner.get(ABSENT)


class Contents:
    """What `read` makes of an object. That is the same object for as long as it is equal."""

    def __init__(self, owner: Any, read: Callable[[Any], Any]) -> None:
        self.owner = owner
        self._read = read
        self.first = read(owner)

    def get(self, _: Any) -> Any:
        now = self._read(self.owner)
        return self.first if now == self.first else now


def _array_state(array: Any) -> Any:
    return array.dtype, array.shape, array.tobytes()


def _foreign_state(array: Any) -> Any:
    return _array_state(np.asarray(asarray(array.detach() if hasattr(array, "detach") else array)))


def _buffer_state(owner: Any) -> bytes:
    return memoryview(owner).tobytes()


def _generator_state(generator: Any) -> bytes:
    return bytes(generator.get_state().numpy())


def state_reader(value: Any) -> Callable[[Any], Any] | None:
    """How to read the numbers that an array or a random generator keeps in native memory."""
    if isinstance(value, np.ndarray):
        return _array_state if value.dtype.kind not in "OT" else np.ndarray.tolist
    if (
        isinstance(value, np.random.Generator | np.random.RandomState)
        or type(value) is random.Random
    ):
        return pickle.dumps
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Generator):
        return _generator_state
    read = _foreign_state if hasattr(type(value), "__dlpack__") else _buffer_state
    # Most objects are no buffer, and an array that Plait cannot read was not read by a trace.
    with contextlib.suppress(Exception):
        read(value)
        return read
    return None


def hidden_parts(value: Any) -> list[Any]:
    """The objects that a native one holds, as a set, a `partial` or a cached function does."""
    attributes = getattr(value, "__dict__", None)
    slots = Slots(value)
    named = [
        type(value),
        attributes,
        *dict(attributes or {}).values(),
        *map(slots.get, slots.keys()),
    ]
    shown = set(map(id, named))
    return [part for part in gc.get_referents(value) if id(part) not in shown]


class HiddenParts:
    """Equal to another if it holds the very same objects."""

    def __init__(self, owner: Any) -> None:
        self._parts = hidden_parts(owner)
        # A cache reorders its entries on each hit, which changes nothing that a trace could read.
        if callable(owner):
            self._parts.sort(key=id)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, HiddenParts) and [*map(id, self._parts)] == [
            *map(id, other._parts)
        ]
