"""Places that Python keeps a value in, but that are no dict, list or cell.

Each has a dict's `get`, which is how a watch reads it.
"""

import contextlib
import contextvars
import gc
import io
import os
import pickle
import random
import stat
import sys
import time
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import asarray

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


def file_state(file: str | int) -> Any:
    """A stamp that changes with every write to a file. A folder, a pipe or a device has none."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    # Timestamps advance in ticks of up to 10 ms, and a later write must not fall in the same one.
    if stat.S_ISREG(status.st_mode) and 0 <= time.time_ns() - status.st_ctime_ns < 10_000_000:
        time.sleep(0.01)
    is_file = stat.S_ISREG(status.st_mode)
    return (status.st_ino, status.st_size, status.st_ctime_ns) if is_file else ()


def stream_state(stream: io.IOBase) -> Any:
    """The position in an open file and what it holds. A pipe's never compares equal."""
    if stream.closed:
        return None
    try:
        held = stream.getvalue() if hasattr(stream, "getvalue") else file_state(stream.fileno())
        return stream.tell(), held
    except OSError:
        return object()


def native_attributes(kind: type) -> dict[str, Any]:
    """The attributes that a class written in C or C++ computes from its private state."""
    return {
        name: member
        for base in kind.__mro__[:-1]
        if "__slots__" not in vars(base)
        for name, member in vars(base).items()
        if not name.startswith("__") and _is_native_attribute(member)
    }


def _is_native_attribute(member: Any) -> bool:
    if isinstance(member, property):
        return member.fget is not None and not isinstance(member.fget, types.FunctionType)
    return isinstance(member, types.GetSetDescriptorType | types.MemberDescriptorType)


def attribute_state(name: str, owner: Any) -> Any:
    """The value, if it is a number, a string or an array. Others are made anew by each read."""
    with contextlib.suppress(Exception):
        value = getattr(owner, name)
        if isinstance(value, int | float | complex | str | bytes | tuple | list | np.generic):
            return pickle.dumps(value)
        return _array_state(value) if isinstance(value, np.ndarray) else None
    return None


def native_state_reader(value: Any) -> Callable[[Any], Any] | None:
    """How to read the private state of a native object that offers it for pickling."""
    for name in ("__getstate__", "__reduce__"):
        method = getattr(type(value), name, None)
        if method not in (None, getattr(object, name, None)) and not isinstance(
            method, types.FunctionType
        ):
            with contextlib.suppress(Exception):
                pickle.dumps(value)
                return pickle.dumps
    return None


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
