"""Finds what a function can reach besides its arguments, so that `jit` notices when it changes.

The search follows closures, the globals and attributes that the code names, containers, and all
that a module holds. It stays out of libraries, which are taken not to change.
"""

import collections
import contextlib
import dis
import functools
import operator
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._core import Tensor
from ._trees import is_module

_LIBRARY_FOLDERS = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    str(Path(__file__).parent),
    "<frozen",
)
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_SPECIAL_METHODS = """
    __call__ __getitem__ __getattr__ __iter__ __next__ __len__ __contains__
    __bool__ __int__ __float__ __index__ __add__ __sub__ __mul__ __matmul__
"""
_WRAPPERS = (collections.UserDict, collections.UserList)


class Watch(NamedTuple):
    """`place[key]` was `value`. The key `...` stands for the length, and None for the contents."""

    place: Any
    key: Any
    value: Any


def _is_library(source: Any) -> bool:
    if isinstance(source, types.FunctionType):
        return source.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
    module = source if isinstance(source, types.ModuleType) else sys.modules.get(source.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    return (getattr(module, "__file__", None) or "<frozen").startswith(_LIBRARY_FOLDERS)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names that the code only calls, and the others, strings for `getattr` included."""
    called: set[str] = set()
    read: set[str] = set()
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, types.CodeType):
            inner_called, inner_read = _names_in(value)
            called |= inner_called
            read |= inner_read
        elif isinstance(value, str) and instruction.opcode in (*dis.hasname, *dis.hasconst):
            # From Python 3.12 on, a method's load is marked by the "self" that it pushes.
            is_call = instruction.opname == "LOAD_METHOD" or "NULL|self" in instruction.argrepr
            (called if is_call else read).add(value)
    return frozenset(called), frozenset(read)


def _holds_parameters(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_parameters, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor) or is_module(value)


class _Search:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.watches: list[Watch] = []
        self._seen: dict[int, Any] = {}
        self._names = {"forward", *_SPECIAL_METHODS.split()}
        # A number is not what `optimizer.step()` refers to, even under the name `step`.
        self._called: set[str] = set()
        # Namespaces, with the names in each that have been followed.
        self._namespaces: list[tuple[Any, set[str]]] = []
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for namespace, followed in self._namespaces:
                for name in sorted((self._names | self._called) & (namespace.keys() - followed)):
                    if (
                        name in self._names
                        or callable(namespace[name])
                        or isinstance(namespace[name], classmethod)
                    ):
                        followed.add(name)
                        self._follow(namespace, name, namespace[name])

    def _follow(self, place: Any, key: Any, value: Any) -> None:
        self.watches.append(Watch(place, key, value))
        if not isinstance(value, (*_PLAIN, Tensor)):
            self._pending.append(value)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, list | tuple | dict):
            self.watches.append(Watch(value, ..., len(value)))
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._follow(value, key, item)
        elif isinstance(value, set | collections.deque):
            self._follow(value, None, tuple(value))
        elif isinstance(value, _WRAPPERS):
            self._follow(vars(value), "data", value.data)
        elif isinstance(value, np.ndarray):
            if value.dtype.kind not in "OT":
                self.watches.append(Watch(value, (value.dtype, value.shape), value.tobytes()))
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [value.__func__, value.__self__]
        elif isinstance(value, staticmethod | classmethod | property):
            self._pending.append(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, type | types.ModuleType):
            for source in getattr(value, "__mro__", [value]):
                if not _is_library(source):
                    self._namespaces.append((vars(source), set()))
        else:
            self._visit_instance(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            try:
                self._follow(cell, None, cell.cell_contents)
            except ValueError:
                continue  # It has no value yet.
        self._pending += [function.__defaults__, function.__kwdefaults__]
        called, read = _names_in(function.__code__)
        self._called |= called
        self._names |= read
        if not _is_library(function):
            for name in sorted(read):
                if name in function.__globals__:
                    self._follow(function.__globals__, name, function.__globals__[name])

    def _visit_instance(self, value: Any) -> None:
        attributes = getattr(value, "__dict__", None)
        if not isinstance(attributes, dict):
            return
        if "__wrapped__" in attributes:
            self._pending.append(attributes["__wrapped__"])
            return
        kind = type(value)
        # Plait's own objects use their attributes from C++, where no code names them.
        is_ours = kind.__module__.startswith("plait.")
        is_record = kind.__name__.endswith("Namespace") or hasattr(kind, "__dataclass_fields__")
        if _is_library(kind) and not (is_ours or is_record or is_module(value)):
            return
        followed = set()
        # A new attribute may hide one of the class.
        self.watches.append(Watch(attributes, ..., len(attributes)))
        if is_ours or is_module(value):
            for name, item in attributes.items():
                if is_ours or _holds_parameters(item):
                    followed.add(name)
                    self._follow(attributes, name, item)
        self._namespaces.append((attributes, followed))
        self._pending.append(kind)


def find_watches(roots: Iterable[Any]) -> list[Watch]:
    return _Search(roots).watches


def still_holds(watch: Watch) -> bool:
    """For a set or a deque. The extension checks the other kinds itself."""
    now = tuple(watch.place)
    return len(now) == len(watch.value) and all(map(operator.is_, now, watch.value))


def traced_among(watches: list[Watch]) -> set[int]:
    return {
        id(value)
        for _, _, value in watches
        if isinstance(value, Tensor) and _core._is_traced(value)
    }


def _is_equivalent(old: Any, new: Any) -> bool:
    """Containers are, because the watches that follow them compare what they hold."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, Tensor):
        return bool(old.dtype == new.dtype and old.shape == new.shape)
    if isinstance(old, _PLAIN):
        return bool(old == new and (isinstance(old, bytes) or repr(old) == repr(new)))
    return isinstance(old, list | tuple | dict | np.ndarray) and getattr(old, "dtype", None) != "O"


def replacements(old: list[Watch], new: list[Watch]) -> list[tuple[Tensor, Tensor]] | None:
    """The tensors that took the places of others, or None if more than that has changed."""
    if len(old) != len(new):
        return None
    forward: dict[int, Any] = {}
    backward: dict[int, Any] = {}
    for before, after in zip(old, new, strict=True):
        if before.key != after.key or not _is_equivalent(before.value, after.value):
            return None
        # Places that shared a value must still do so, and no others.
        if not isinstance(before.value, _PLAIN) and (
            forward.setdefault(id(before.value), after.value) is not after.value
            or backward.setdefault(id(after.value), before.value) is not before.value
        ):
            return None
    pairs = [
        (backward[id(tensor)], tensor) for tensor in forward.values() if isinstance(tensor, Tensor)
    ]
    return [(before, after) for before, after in pairs if not _core._same_place(before, after)]


def _current(watch: Watch) -> Any:
    place, key, value = watch
    if isinstance(place, types.CellType):
        return place.cell_contents
    if key is ...:
        return len(place)
    if isinstance(place, list):
        return place[key] if key < len(place) else None
    return place.get(key) if isinstance(place, dict) else value


def undo_escapes(before: list[Watch], name: str) -> set[tuple[int, Any]]:
    """Looks at what a trace itself did to the places that it could reach.

    Returns those that it only counts or logs in, which are not worth watching.
    """
    scribbled: set[tuple[int, Any]] = set()
    escaped = []
    for watch in before:
        now = _current(watch)
        is_new_attribute = watch.key is ... and isinstance(watch.place, dict)
        is_count = type(watch.value) is int and type(now) is int and not is_new_attribute
        if isinstance(watch.value, Tensor) and isinstance(now, Tensor) and now is not watch.value:
            if isinstance(watch.place, types.CellType):
                watch.place.cell_contents = watch.value
            else:
                watch.place[watch.key] = watch.value
            escaped.append(repr(watch.key) if watch.key is not None else "a nonlocal name")
        elif is_count and now != watch.value:
            scribbled.add((id(watch.place), watch.key))
    if escaped:
        raise _core.ArgumentError(
            f"{name}: the function binds {', '.join(escaped)} to a new tensor, which would "
            "happen only while it is traced. Update the old one in place, as in `w -= step` or "
            "`w[...] = new`, or return it"
        )
    return scribbled


@contextlib.contextmanager
def refusing_rebinding(name: str, *functions: Callable[..., Any]) -> Iterator[None]:
    """Python's own assignments happen once, while tracing, however often the code then runs."""
    watches = find_watches(functions)
    try:
        yield
    finally:
        undo_escapes(watches, name)
