"""Records the Python code that runs during a trace, and the names and files that it uses."""

import collections
import contextlib
import dis
import functools
import gc
import itertools
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import _core

# Code that uses one of these may read an attribute whose name it does not spell.
_REFLECTIVE = {"vars", "globals", "eval", "__dict__", "__getattribute__", "__reduce_ex__"}
_LOOKUPS = {"getattr", "hasattr", "attrgetter", "methodcaller"}
_APPENDS = {"append", "appendleft", "extend", "add"}
# These compute with what they are given, or only write it out. Their state is not the program's.
_TRANSPARENT = {"plait", "numpy", "logging", "warnings", "importlib", "_frozen_importlib"}
# These open source files, to run or to quote them.
_SOURCE_READERS = {"importlib", "_frozen_importlib_external", "zipimport", "tokenize", "linecache"}
# Each call of these gives another value, and they have no state to watch.
_VOLATILE = re.compile(r"(time|monotonic|perf_counter|process_time)(_ns)?|now|utcnow|today|urandom")


class Names(NamedTuple):
    """How one function's code uses names, be they of attributes, globals or closures."""

    # Strings count too, since they may be given to `getattr` or to `format`.
    read: frozenset[str]
    called: frozenset[str]
    # Only counted up or assigned, as in `calls += 1`, so the old value does not reach the program.
    updated: frozenset[str]
    # Only appended to, as in `log.append(line)`.
    appended: frozenset[str]
    imported: frozenset[str]
    # The offset of the store, for each name that is assigned once and before any other use.
    assigned_first: dict[str, int]
    is_reflective: bool


def _looks_up_a_constant(rest: list[dis.Instruction]) -> bool:
    """Whether the call that follows a load of `getattr` has a literal string for the name."""
    opnames = " ".join(
        "NAME" if x.opname == "LOAD_CONST" and isinstance(x.argval, str) else x.opname
        for x in rest
        if x.opname != "PUSH_NULL"
    )
    return bool(re.match(r"LOAD_\w+ (LOAD_ATTR )*NAME ((LOAD_\w+|NAME) )?(PRE)?CALL", opnames))


def _words_in(constant: Any) -> list[str]:
    if isinstance(constant, tuple):
        return [word for part in constant for word in _words_in(part)]
    longest_template = 80
    is_short_text = isinstance(constant, str) and len(constant) <= longest_template
    return re.findall(r"\w+", constant) if is_short_text else []


def _place_of(instruction: dis.Instruction) -> tuple[str, bool]:
    """An attribute and a variable of one name are different places."""
    return instruction.argval, instruction.opname.endswith(("_ATTR", "_METHOD"))


def _role_of(load: dis.Instruction, rest: list[dis.Instruction]) -> str:
    """The field of Names for a load, given the instructions that follow it on its line."""
    if rest and rest[0].opname in ("LOAD_METHOD", "LOAD_ATTR") and rest[0].argval in _APPENDS:
        return "appended"
    stores = [x for x in rest if x.opname.startswith("STORE_")]
    updates_item = [x.opname for x in rest[1:3]] == ["COPY", "COPY"]
    if len(stores) == 1 and (_place_of(stores[0]) == _place_of(load) or updates_item):
        return "updated"
    # From Python 3.12 on, a method's load is marked by the "self" that it pushes.
    return "called" if load.opname == "LOAD_METHOD" or "NULL|self" in load.argrepr else "read"


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    found: collections.defaultdict[str, set[str]] = collections.defaultdict(set)
    assigned_first: dict[str, int] = {}
    found["called"].add(code.co_name)
    seen: set[tuple[str, bool]] = set()
    is_reflective = False
    lines = itertools.groupby(
        dis.get_instructions(code), lambda x: x.positions and x.positions.lineno
    )
    for _, group in lines:
        line = list(group)
        for position, instruction in enumerate(line):
            name, kind, rest = instruction.argval, instruction.opname, line[position + 1 :]
            is_reflective |= kind == "MATCH_CLASS"
            if kind == "LOAD_CONST":
                found["read"].update(_words_in(name))
            elif kind == "IMPORT_NAME":
                found["imported"].add(name)
            elif instruction.opcode in dis.hasname or kind in ("LOAD_DEREF", "STORE_DEREF"):
                is_store = kind.startswith(("STORE_", "DELETE_"))
                found["updated" if is_store else _role_of(instruction, rest)].add(name)
                place = _place_of(instruction)
                if is_store and place not in seen:
                    assigned_first[name] = instruction.offset
                elif is_store:
                    assigned_first.pop(name, None)
                seen.add(place)
                is_reflective |= name in _REFLECTIVE or (
                    name in _LOOKUPS and not _looks_up_a_constant(rest)
                )
    read, called, updated, appended, imported = (frozenset(found[x]) for x in Names._fields[:5])
    return Names(read, called, updated, appended, imported, assigned_first, is_reflective)


def package_of(name: str | None) -> str:
    return (name or "").partition(".")[0]


def is_standard(package: str) -> bool:
    """Whether its globals are taken not to change. Where code is installed plays no part."""
    return package in sys.stdlib_module_names or package in _TRANSPARENT


class Footprint:
    """The code that has run, in order, and the namespaces that it ran in."""

    def __init__(self) -> None:
        self.globals: dict[tuple[types.CodeType, int], dict[str, Any]] = {}
        # The addresses of the objects that reflective code was given.
        self.inspected: set[int] = set()
        # The absolute paths of the files that a trace has opened to read.
        self.files: dict[str, None] = {}
        # The clocks and sources of entropy that the latest trace has read.
        self.volatile: set[str] = set()
        # Places that a trace assigns before it reads them, so that their old value plays no part.
        # Each is kept, so that its address stays its own.
        self.scratch: dict[tuple[int, Any], Any] = {}
        # Names that a callee has read before its caller came to assign them.
        self.read_early: set[str] = set()
        # False if a debugger or a profiler took over in the middle of the latest trace.
        self.is_complete = True


class _Recorders(threading.local):
    def __init__(self) -> None:
        self.all: list[Callable[[types.FrameType, str, Any], None]] = []
        # The collector runs its callbacks and finalisers wherever it likes, also within a trace.
        self.is_collecting = False

    def before_callbacks(self, phase: str, _: Any) -> None:
        self.is_collecting = True

    def after_callbacks(self, phase: str, _: Any) -> None:
        self.is_collecting = phase == "start"

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event in ("call", "c_call") and not self.is_collecting:
            for recorder in self.all:
                recorder(frame, event, argument)


_recorders = _Recorders()


@functools.cache
def _report_opens() -> None:
    def on_open(path: Any, _: Any, flags: int) -> None:
        if _recorders.all and not _recorders.is_collecting and not isinstance(path, int):
            for recorder in _recorders.all:
                recorder(sys._getframe(1), "open", (os.path.abspath(os.fsdecode(path)), flags))

    _core._listen_for_opens(on_open)


@contextlib.contextmanager
def recording(
    footprint: Footprint,
    on_entry: Callable[[types.FrameType], None],
    on_file: Callable[[str], None],
) -> Iterator[None]:
    """Adds what this thread runs and reads to `footprint`.

    `on_entry` hears of new or reflective code, and `on_file` of a new file before it is read.
    """
    own_files: set[str] = set()

    def record_file(path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            own_files.add(path)
        elif path not in own_files and path not in footprint.files:
            footprint.files[path] = None
            on_file(path)

    def has_run(frame: types.FrameType | None) -> bool:
        return frame is not None and (frame.f_code, id(frame.f_globals)) in footprint.globals

    def record(frame: types.FrameType, event: str, argument: Any) -> None:
        package = package_of(frame.f_globals.get("__name__"))
        if event == "open":
            if package not in _SOURCE_READERS:
                record_file(*argument)
        elif package in _TRANSPARENT:
            return
        elif event == "c_call":
            owner = getattr(argument.__self__, "__name__", "")
            if (
                owner in ("time", "datetime", "date", "posix")
                and _VOLATILE.fullmatch(argument.__name__)
                and has_run(frame)
            ):
                footprint.volatile.add(f"{owner}.{argument.__name__}()")
        elif not is_standard(package) or has_run(frame.f_back):
            is_new = not has_run(frame)
            footprint.globals[frame.f_code, id(frame.f_globals)] = frame.f_globals
            if is_new or names_in(frame.f_code).is_reflective:
                on_entry(frame)

    _report_opens()
    footprint.volatile.clear()
    previous: Any = sys.getprofile()
    _recorders.all.append(record)
    gc.callbacks.append(_recorders.after_callbacks)
    gc.callbacks.insert(0, _recorders.before_callbacks)
    _recorders.is_collecting = False
    sys.setprofile(_recorders)
    try:
        yield
    finally:
        footprint.is_complete &= sys.getprofile() is _recorders
        _recorders.all.pop()
        gc.callbacks.remove(_recorders.before_callbacks)
        gc.callbacks.remove(_recorders.after_callbacks)
        if previous is None or callable(previous):
            sys.setprofile(previous)
        else:
            previous.enable()  # cProfile is no Python function, and installs itself.
