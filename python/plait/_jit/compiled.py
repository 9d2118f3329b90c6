"""Compiling functions of nested tensors."""

import functools
import struct
import types
import weakref
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from .. import _core
from .._arrays import asarray
from .._core import Tensor, _call_if_ready
from .._numbers import Number, Size
from .._program import Delivery, Trace, new_key
from .._trees import Structure, is_array
from . import captures
from .footprint import Footprint
from .side_effects import SideEffects

Result = TypeVar("Result")

# The number of specialisations that a function keeps.
_CAPACITY = 128


class KernelProfile(NamedTuple):
    """The measured cost of one kernel launch. Launches of the same code share a name."""

    name: str
    operations: str
    seconds: float
    floating_point_operations: float
    bytes: float
    # Why the CPU ran this step of a GPU's, or why a library declined it. Otherwise empty.
    fallback: str
    # How often a step inside a branch or a loop ran. Its time, operations and bytes are the totals.
    launches: int
    # The steps of a branch or a loop that is not one kernel. Their time is a part of this step's.
    inside: "list[KernelProfile]"


def to_profiles(rows: list[Any]) -> list[KernelProfile]:
    return [KernelProfile._make((*row[:-1], to_profiles(row[-1]))) for row in rows]


def _is_argument(value: Any) -> bool:
    return is_array(value) or isinstance(value, float) or _core._is_size(value)


def _is_result(value: Any) -> bool:
    return is_array(value) or type(value) in (Size, Number)


class _FloatsNeededError(Exception):
    """The function has looked at these float arguments, so it needs a program for each value."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


def _unflattener(result: Structure, numbers: list[int], updated: list[int]) -> Any:
    """What makes the value of a call from the outputs of one trace.

    The outputs at `numbers` stand for Python numbers. The last ones are the new and the old
    values of the arguments at `updated`.
    """
    if not numbers and not updated and (result.is_leaf() or result.is_flat_tuple()):
        # The extension makes these two itself.
        return None if result.is_leaf() else tuple

    def unflatten(outputs: list[Any], leaves: list[Any]) -> Any:
        for position in updated:
            if not _core._same_value(outputs.pop(), leaves[position]):
                raise _core.ArgumentError(
                    "jit: the function updates an argument in place that was also updated under "
                    "another name or by another thread, so one update would be lost: reach it in "
                    "one way only"
                )
            _core._assign(leaves[position], outputs.pop())
        for position in numbers:
            outputs[position] = outputs[position].item()
        return result.build(outputs)

    return unflatten


class _Pattern:
    """What is known of the calls that differ only in tensors and numbers."""

    def __init__(self, description: tuple[Any, ...], others: list[Any]) -> None:
        self.description = description
        # The other objects among the arguments. They are known by address, so they must live on.
        self.others = others
        # The guards, and the key of the specialisations that are right while those hold. Threads
        # replace the two together, so that none sees the guards of another key.
        self.current: tuple[list[captures.Guard], bytes] = ([], new_key())
        self.footprint = Footprint()
        # What the latest call's trace both read and changed, and the shapes of that call.
        self.changed: tuple[set[str], list[Any]] = (set(), [])
        # The positions of the floats that the function looks at. Their values extend the key.
        self.pinned: list[int] = []
        # None until the function has been traced.
        self.updates_arguments: bool | None = None
        self._lock = asarray(False)

    @property
    def turn(self) -> Tensor | None:
        """Calls that may update their arguments take turns, by the lock of this tensor."""
        return None if self.updates_arguments is False else self._lock


class Compiled(Generic[Result]):
    """A function that `jit` has wrapped."""

    __wrapped__: Callable[..., Result]

    def __init__(
        self,
        function: Callable[..., Result],
        device: str | None,
        threads: int | None,
        *,
        strict: bool = False,
        allow_tf32: bool = False,
        cuda_graphs: bool = True,
        native_random: bool = False,
        allow_bfloat16: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        options = _core._DeviceOptions(
            strict, allow_tf32, cuda_graphs, native_random, allow_bfloat16=allow_bfloat16
        )
        self._program = _core._Program(device, threads, options, False, _CAPACITY)
        self._patterns: dict[tuple[Any, ...], weakref.ref[_Pattern]] = {}
        # The guards, the key and the turn with which the extension serves a call by itself.
        self._shortcuts: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        # A pattern whose trace was refused has no specialisation to keep it alive.
        self._latest: _Pattern | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        result: Any = _call_if_ready(self._program, self._shortcuts, args, kwargs)
        if result is NotImplemented:
            if _core._runs_inline():
                return self.__wrapped__(*args, **kwargs)
            result = self._dispatch("call", args, kwargs)
        return result  # type: ignore[no-any-return]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """For such arguments: the kernels, what each fused, why values are stored, peak memory."""
        return str(self._dispatch("explain", args, kwargs))

    def peak_memory(self, *args: Any, **kwargs: Any) -> int:
        """The bytes of working memory, results and new state that such a call takes."""
        return int(self._dispatch("peak_memory", args, kwargs))

    def profile(self, *args: Any, **kwargs: Any) -> list[KernelProfile]:
        """Runs once, without updating any state, and times each kernel."""
        return to_profiles(self._dispatch("profile", args, kwargs))

    @property
    def compile_count(self) -> int:
        """How often the function has been compiled."""
        return self._program.compile_count

    def _dispatch(self, method: str, args: Any, kwargs: Any) -> Any:
        leaves, description = _core._describe_call(args, kwargs)
        pattern = self._latest = self._pattern_for(description, args, kwargs)
        key = self._key_for_now(pattern)
        # Only a trace whose program runs may leave its mark on Python's state.
        traces: list[SideEffects] = []
        trace = functools.partial(self._trace, pattern, key, (args, kwargs), traces)
        try:
            result = self._compile_and(method, pattern, key, leaves, trace)
            if method == "call" and traces:
                pattern.changed = (traces.pop().changed, _shapes_of(leaves))
            return result
        finally:
            for effects in traces:
                effects.undo()

    def _compile_and(
        self, method: str, pattern: _Pattern, key: bytes, leaves: list[Any], trace: Any
    ) -> Any:
        while True:
            values = b"".join(struct.pack("d", leaves[n]) for n in pattern.pinned)
            rest = (leaves, pattern.turn) if method == "call" else (leaves,)
            try:
                result = getattr(self._program, method)(trace, key + values, *rest)
            except _FloatsNeededError as needed:
                pattern.pinned = sorted({*pattern.pinned, *needed.positions})
                self._shortcuts.pop(pattern.description, None)
                continue
            if not pattern.pinned:
                self._shortcuts[pattern.description] = *pattern.current, pattern.turn
            return result

    def _pattern_for(self, description: tuple[Any, ...], args: Any, kwargs: Any) -> _Pattern:
        patterns, shortcuts = self._patterns, self._shortcuts
        if (known := patterns.get(description)) and (pattern := known()):
            return pattern
        others: list[Any] = []
        Structure((args, kwargs), lambda value: not _is_argument(value), others)
        pattern = _Pattern(description, others)

        def forget(_: Any) -> None:
            patterns.pop(description, None)
            shortcuts.pop(description, None)

        # Threads that race here agree on one pattern.
        return patterns.setdefault(description, weakref.ref(pattern, forget))() or pattern

    def _find_guards(self, pattern: _Pattern) -> list[captures.Guard]:
        return captures.Search([self.__wrapped__, *pattern.others], pattern.footprint).guards

    def _key_for_now(self, pattern: _Pattern) -> bytes:
        """The key of the specialisations that are right for Python's state as it is now."""
        while True:
            seen = old_guards, old_key = pattern.current
            if _core._is_unchanged(old_guards):
                return old_key
            guards, key = self._find_guards(pattern), new_key()
            replaced = captures.replacements(old_guards, guards)
            # Another thread may have caught up meanwhile, and taken the specialisations along.
            if pattern.current is seen:
                break
        # A tensor that has taken the place of one like it needs no compile.
        if replaced is not None:
            self._program.redirect(old_key, key, replaced)
        self._publish(pattern, guards, key)
        return key

    def _publish(self, pattern: _Pattern, guards: list[captures.Guard], key: bytes) -> None:
        (_, stale), pattern.current = pattern.current, (guards, key)
        self._shortcuts.pop(pattern.description, None)
        if stale != key:
            self._program.forget(stale)

    def _renew_guards(
        self, pattern: _Pattern, key: bytes, effects: SideEffects, given: list[Any]
    ) -> None:
        """A trace that changed what it read is right for its own call only.

        The next call traces again, which settles a cache or a flag. A counter changes once more.
        """
        changed_before, shapes = pattern.changed
        if (repeated := effects.changed & changed_before) and shapes == _shapes_of(given):
            raise effects.refusal(repeated)
        is_reusable = not effects.changed and pattern.footprint.is_complete
        guards = self._find_guards(pattern) if is_reusable else [captures.Guard([], ..., -1)]
        pattern.footprint.is_complete = True
        self._publish(pattern, guards, key)

    def _trace(
        self,
        pattern: _Pattern,
        key: bytes,
        call: Any,
        traces: list[SideEffects],
        tensors: list[Tensor],
    ) -> Trace:
        while traces:
            traces.pop().undo()
        given: list[Any] = []
        arguments = Structure(call, _is_argument, given)
        needed: set[int] = set()
        leaves = [
            value
            if position in pattern.pinned
            else _stand_in(value, tensor, functools.partial(needed.add, position))
            for position, (value, tensor) in enumerate(zip(given, tensors, strict=True))
        ]
        originals = [_core._value(tensor) for tensor in tensors]
        inner_args, inner_kwargs = arguments.build(leaves)
        effects = SideEffects("jit", [self.__wrapped__, *pattern.others], pattern.footprint)
        traces.append(effects)
        try:
            with effects.watching():
                returned = self.__wrapped__(*inner_args, **inner_kwargs)
        except TypeError:
            # Some function may take nothing but a real float.
            floats = {position for position, leaf in enumerate(leaves) if type(leaf) is Number}
            if not floats:
                raise
            raise _FloatsNeededError(floats) from None
        if needed:
            raise _FloatsNeededError(needed)
        self._renew_guards(pattern, key, effects, given)

        results: list[Any] = []
        result = Structure(returned, _is_result, results)
        numbers = [position for position, value in enumerate(results) if not is_array(value)]
        updated = [
            position
            for position, value in enumerate(given)
            if isinstance(value, Tensor)
            and not _core._same_value(tensors[position], originals[position])
        ]
        pattern.updates_arguments = pattern.updates_arguments or bool(updated)
        outputs = [value.tensor if type(value) is Number else asarray(value) for value in results]
        outputs += [tensor for n in reversed(updated) for tensor in (tensors[n], originals[n])]
        return Trace(outputs, (), Delivery(_unflattener(result, numbers, updated), pattern))


def _shapes_of(leaves: list[Any]) -> list[Any]:
    return [leaf.shape for leaf in leaves if is_array(leaf)]


def _stand_in(value: Any, tensor: Tensor, note_use: Callable[[], None]) -> Any:
    """What the function sees for an argument, given the tensor that the program gets for it."""
    if isinstance(value, float):

        def real_value() -> float:
            note_use()
            return value

        return Number(tensor, real_value)
    return tensor.shape[0] if isinstance(value, int) else tensor


def jit(
    function: Callable[..., Result],
    /,
    *,
    device: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    allow_tf32: bool = False,
    cuda_graphs: bool = True,
    native_random: bool = False,
    allow_bfloat16: bool = False,
) -> Compiled[Result]:
    """Compiles a function of tensors, in any nesting of lists, tuples and dicts, when it is called.

    A size or an integer argument that changes becomes symbolic, so two compiles serve all of them,
    and a float argument is an input from the start. Where Python itself needs such a value, the
    program is tied to it. The function may read the tensors around it and update them in place.

    `device` defaults to that of `use_device`, which also explains the last five keywords, or
    else to a GPU that holds any of the function's tensors, or else to the CPU. `threads` defaults
    to PLAIT_THREADS, or else to every core that the process may use.
    """
    if not callable(function):
        raise _core.ArgumentError(f"jit: expected a function, got {type(function).__name__}")
    return Compiled(
        function,
        device,
        threads,
        strict=strict,
        allow_tf32=allow_tf32,
        cuda_graphs=cuda_graphs,
        native_random=native_random,
        allow_bfloat16=allow_bfloat16,
    )
