"""Finds what a trace has read besides its arguments, so that `jit` notices when that changes.

The search starts from the globals and closures of the code that ran. It follows the attributes that
this code names, all of those where it computes a name, and whatever a container holds.
"""

import collections
import contextlib
import functools
import io
import operator
import os
import sys
import traceback
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Tensor
from .._trees import is_module
from .footprint import Footprint, Names, is_standard, names_in, package_of
from .places import (
    Contents,
    HiddenParts,
    Reference,
    Slots,
    attribute_state,
    file_state,
    hidden_parts,
    native_attributes,
    native_state_reader,
    state_reader,
    stream_state,
)

PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_INERT = (types.CodeType, types.FrameType, types.TracebackType, np.dtype, np.ufunc)
_STREAM_READS = {"read", "readline", "readlines", "readinto", "getvalue", "load"}


class Guard(NamedTuple):
    """`place[key]` was `value`. The key `...` stands for the length."""

    place: Any
    key: Any
    value: Any


def _holds_parameters(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_parameters, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor) or is_module(value)


class _Namespace(NamedTuple):
    """The attributes of `owner`, which was found under `name`, and the names followed so far."""

    place: Any
    owner: Any
    name: str
    followed: set[str]


class Search:
    """The search resumes as more code runs, to see each value before that code can change it."""

    def __init__(self, roots: Iterable[Any], footprint: Footprint) -> None:
        self.guards: list[Guard] = []
        # The name under which each guard's place was found, or its own key.
        self.labels: list[str] = []
        # The iterators that code has named. Their position cannot be seen.
        self.iterators: list[str] = []
        self.read: set[str] = set()
        # The names that were assigned before anything read them, and where.
        self.assigned_first: dict[str, tuple[types.CodeType, int]] = {}
        self._footprint = footprint
        self._seen: dict[int, Any] = {}
        self._ran: set[types.CodeType] = set()
        # A number is not what `optimizer.step()` refers to, even under the name `step`.
        self._called: set[str] = set()
        self._written: set[str] = set()
        # The names that reflective code uses. All attributes of what they name are followed.
        self._reflected: set[str] = set()
        self._namespaces: list[_Namespace] = []
        self._followed_globals: collections.defaultdict[int, set[str]] = collections.defaultdict(
            set
        )
        self._functions: dict[types.CodeType, list[types.FunctionType]] = {}
        # Open files, and attributes of native objects, that no code has read yet.
        self._streams: list[tuple[io.IOBase, str]] = []
        self._native_attributes: collections.defaultdict[str, list[Any]] = collections.defaultdict(
            list
        )
        self._pending = [(root, "") for root in roots]
        for path in footprint.files:
            self.add_file(path)
        for (code, _), namespace in footprint.globals.items():
            self._add_code(code, namespace)
        self._go_on()

    def enter(self, frame: types.FrameType) -> None:
        """Goes on for a function that is about to run."""
        given = (
            set(map(id, frame.f_locals.values())) if names_in(frame.f_code).is_reflective else set()
        )
        is_new = frame.f_code not in self._ran
        inspected = (given & self._seen.keys()) - self._footprint.inspected
        self._footprint.inspected |= inspected
        if is_new:
            self._note_early_reads(frame)
        if is_new or inspected:
            self._add_code(frame.f_code, frame.f_globals)
            self._go_on()

    def add_file(self, path: str) -> None:
        self._watch_contents(path, file_state, path)

    def _note_early_reads(self, frame: types.FrameType) -> None:
        """A function may read a name while its caller has yet to come to the assignment."""
        for name in names_in(frame.f_code).read & self.assigned_first.keys():
            code, offset = self.assigned_first[name]
            callers = (caller for caller, _ in traceback.walk_stack(frame))
            if any(caller.f_code is code and caller.f_lasti < offset for caller in callers):
                del self.assigned_first[name]
                self._footprint.read_early.add(name)

    def _add_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        names = names_in(code)
        is_new = code not in self._ran
        self._ran.add(code)
        for name in names.updated if is_new else ():
            is_used = name in self.read or name in self._written
            if name in names.assigned_first and not (is_used or name in self._footprint.read_early):
                self.assigned_first[name] = (code, names.assigned_first[name])
            else:
                self.assigned_first.pop(name, None)
        self.read |= names.read
        self._called |= names.called
        self._written |= names.updated | names.appended
        for function in self._functions.pop(code, ()):
            self._follow_closure(function, names)
        if namespace is vars(os):
            self._pending.append((os.environ, "os.environ"))
        if is_standard(package_of(namespace.get("__name__"))):
            return
        if names.is_reflective:
            self._reflected |= names.read
        self._pending += [(sys.modules[x], x) for x in sorted(names.imported) if x in sys.modules]
        followed = self._followed_globals[id(namespace)]
        spelled = namespace.keys() if names.read & {"globals", "eval"} else set(code.co_names)
        for name in sorted((namespace.keys() & spelled) - followed - {"__builtins__"}):
            if self._is_needed(
                namespace[name], name not in names.updated | names.appended or name in names.read
            ):
                followed.add(name)
                self._follow(namespace, name, namespace[name], name)

    @staticmethod
    def _is_needed(value: Any, is_read: bool) -> bool:
        """A counter or a log that the code only adds to has no bearing on the program."""
        if is_read or not isinstance(value, (*PLAIN, list, dict, set, collections.deque)):
            return True
        return isinstance(value, list | dict) and _holds_parameters(value)

    def _go_on(self) -> None:
        while True:
            while self._pending:
                self._visit(*self._pending.pop())
            count = len(self.guards)
            for namespace in self._namespaces:
                self._follow_attributes(namespace)
            self._watch_native_reads()
            if len(self.guards) == count:
                return

    def _watch_native_reads(self) -> None:
        for name in sorted(self._native_attributes.keys() & self.read):
            for owner in self._native_attributes.pop(name):
                self._watch_contents(owner, functools.partial(attribute_state, name), name)
        # A file that is open for writing may be no more than a log.
        may_read = any(name in self.read or name in self._called for name in _STREAM_READS)
        streams, self._streams = self._streams, []
        for stream, name in streams:
            if may_read or not stream.writable():
                self._watch_contents(stream, stream_state, name)
            else:
                self._streams.append((stream, name))

    def _follow_attributes(self, namespace: _Namespace) -> None:
        place, owner, found_as, followed = namespace
        is_opened = found_as in self._reflected or id(owner) in self._footprint.inspected
        is_whole = is_opened and not isinstance(owner, type) and not _is_standard_module(owner)
        for name in [name for name in list(place.keys()) if name not in followed]:
            is_read = name in self.read or (is_whole and not str(name).startswith("__"))
            if not (is_read or name in self._called or name in self._written):
                continue
            value = place.get(name)
            is_called = name in self._called and (
                callable(value) or isinstance(value, classmethod | property)
            )
            if is_read or is_called or (name in self._written and self._is_needed(value, False)):
                followed.add(name)
                self._follow(place, name, value, name)

    def _follow(self, place: Any, key: Any, value: Any, name: str) -> None:
        if self._footprint.scratch and (id(place), key) in self._footprint.scratch:
            return
        self._watch(place, key, value, name)
        self._pending.append((value, name))

    def _watch(self, place: Any, key: Any, value: Any, name: str) -> None:
        self.guards.append(Guard(place, key, value))
        self.labels.append(name)

    def _watch_contents(self, owner: Any, read: Any, name: str) -> None:
        contents = Contents(owner, read)
        self._watch(contents, None, contents.first, name)

    def _add_namespace(self, place: Any, owner: Any, name: str) -> _Namespace:
        if not isinstance(place, Slots):
            # A new attribute may hide one of the class, or end a default of `getattr`.
            self._watch(place, ..., len(place), "")
        self._namespaces.append(_Namespace(place, owner, name, set()))
        return self._namespaces[-1]

    def _visit(self, value: Any, name: str) -> None:
        if type(value) in weakref.ProxyTypes:
            # A method that is bound through a proxy has the object itself.
            with contextlib.suppress(ReferenceError):
                self._visit(value.__reduce_ex__.__self__, name)
            return
        if (
            id(value) in self._seen
            or isinstance(value, (*PLAIN, *_INERT, Tensor))
            or value is sys.modules
        ):
            return
        self._seen[id(value)] = value
        if isinstance(value, list | tuple | dict):
            self._watch(value, ..., len(value), name)
            for key, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
                self._follow(value, key, item, name)
            if type(value) not in (list, tuple, dict):
                self._visit_attributes(value, name)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, name)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._pending += [(getattr(value, "__func__", None), name), (value.__self__, name)]
        elif isinstance(value, type):
            for kind in value.__mro__:
                if not is_standard(package_of(kind.__module__)) and (
                    kind is value or id(kind) not in self._seen
                ):
                    self._seen[id(kind)] = kind
                    self._add_namespace(vars(kind), kind, name)
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, name)
        elif isinstance(value, io.IOBase):
            if not value.closed and value.readable() and value not in (sys.stdout, sys.stderr):
                self._streams.append((value, name))
        elif isinstance(value, Reference.KINDS):
            self._follow(Reference(value), None, Reference(value).get(None), name)
        elif (read := state_reader(value)) is not None:
            self._watch_contents(value, read, name)
            if isinstance(value, np.ndarray) and value.dtype == object:
                self._pending += [(item, name) for item in value.flat]
        else:
            self._visit_instance(value, name)

    def _visit_module(self, module: types.ModuleType, name: str) -> None:
        if package_of(module.__name__) in ("plait", "builtins", "logging", "warnings"):
            return
        self._add_namespace(vars(module), module, name)
        # PyTorch's functions draw from this without naming it.
        if module.__name__ == "torch":
            self._pending.append((module.default_generator, "PyTorch's random generator"))

    def _visit_function(self, function: types.FunctionType, name: str) -> None:
        code = function.__code__
        if vars(function):
            self._add_namespace(vars(function), function, name)
        if is_standard(package_of(function.__globals__.get("__name__"))):
            self._follow_closure(function, None)
        elif code in self._ran:
            self._follow_closure(function, names_in(code))
        else:
            self._functions.setdefault(code, []).append(function)

    def _follow_closure(self, function: types.FunctionType, names: Names | None) -> None:
        self._pending += [(function.__defaults__, ""), (function.__kwdefaults__, "")]
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                value = cell.cell_contents
            except ValueError:
                continue  # It has no value yet.
            is_read = (
                names is None or name in names.read or name not in names.updated | names.appended
            )
            if self._is_needed(value, is_read):
                self._follow(cell, None, value, name)

    def _visit_instance(self, value: Any, name: str) -> None:
        kind = type(value)
        package = package_of(kind.__module__)
        if package == "plait" and hasattr(value, "__wrapped__"):
            self._pending.append((value.__wrapped__, name))
        elif package != "logging":
            self._visit_attributes(value, name)
            if isinstance(value, Iterator) and not isinstance(kind.__next__, types.FunctionType):
                self.iterators.append(name)
            elif package != "plait":
                self._visit_hidden_parts(value, name)
                self._visit_native_state(value, name, package)

    def _visit_native_state(self, value: Any, name: str, package: str) -> None:
        if callable(value):
            return
        for attribute in native_attributes(type(value)):
            self._native_attributes[attribute].append(value)
        # The standard library's own native objects show their parts to the collector.
        if not is_standard(package) and (read := native_state_reader(value)) is not None:
            self._watch_contents(value, read, name)

    def _visit_hidden_parts(self, value: Any, name: str) -> None:
        parts = hidden_parts(value)
        if parts or isinstance(value, set | collections.deque):
            self._watch_contents(value, HiddenParts, name)
        self._pending += [(part, name) for part in parts]
        if isinstance(value, operator.attrgetter | operator.methodcaller | functools.partial):
            self.read |= set(_strings_among(parts))

    def _visit_attributes(self, value: Any, name: str) -> None:
        self._pending.append((type(value), name))
        if (slots := Slots(value)).members:
            self._add_namespace(slots, value, name)
        attributes = getattr(value, "__dict__", None)
        if not isinstance(attributes, dict):
            return
        followed = self._add_namespace(attributes, value, name).followed
        # Plait's own objects use their attributes from C++, where no code names them.
        is_ours = package_of(type(value).__module__) == "plait"
        if is_ours or isinstance(value, _core.nn.Module):
            for key, item in attributes.items():
                if is_ours or _holds_parameters(item):
                    followed.add(key)
                    self._follow(attributes, key, item, key)


def _is_standard_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and is_standard(package_of(value.__name__))


def _strings_among(parts: Iterable[Any]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, str):
            yield part
        elif isinstance(part, tuple):
            yield from _strings_among(part)


def is_equivalent(old: Any, new: Any) -> bool:
    """Containers and arrays are, because the guards that follow them compare what they hold."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, Tensor):
        # A frozen tensor has become part of the program, where no other can take its place.
        is_alike = old.dtype == new.dtype and old.shape == new.shape
        return _core._same_place(old, new) or (is_alike and not _core._is_frozen(old))
    if isinstance(old, PLAIN):
        return bool(old == new and (isinstance(old, bytes) or repr(old) == repr(new)))
    return isinstance(old, list | tuple | dict | np.ndarray)


def replacements(old: list[Guard], new: list[Guard]) -> list[tuple[Tensor, Tensor]] | None:
    """The tensors that took the places of others, or None if more than that has changed."""
    if len(old) != len(new):
        return None
    forward: dict[int, Any] = {}
    backward: dict[int, Any] = {}
    for before, after in zip(old, new, strict=True):
        if isinstance(before.place, Contents) or isinstance(after.place, Contents):
            if type(before.place) is not type(after.place) or before.value != after.value:
                return None
        elif (
            before.key != after.key
            or not is_equivalent(before.value, after.value)
            or (
                not isinstance(before.value, PLAIN)
                and (
                    forward.setdefault(id(before.value), after.value) is not after.value
                    or backward.setdefault(id(after.value), before.value) is not before.value
                )
            )
        ):
            return None
    pairs = [
        (backward[id(tensor)], tensor) for tensor in forward.values() if isinstance(tensor, Tensor)
    ]
    return [(before, after) for before, after in pairs if not _core._same_place(before, after)]
