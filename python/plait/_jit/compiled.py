"""Compiling functions of nested tensors."""

import functools
import struct
import types
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from .. import _core
from .._arrays import asarray
from .._core import Tensor, _call_if_ready
from .._numbers import Number, Size
from .._trees import Structure, is_array
from . import captures
from .footprint import Footprint
from .side_effects import SideEffects

Result = TypeVar("Result")

# Past this many, the form of call that was compiled first is forgotten.
_FORM_LIMIT = 64
# Past this many values of the floats that a form is tied to, its programs are forgotten.
_PROGRAM_LIMIT = 64
# A program drops its old variants but keeps a finisher for each, so past this many it is forgotten.
_TRACE_LIMIT = 1024


class KernelProfile(NamedTuple):
    """The measured cost of one kernel launch. Launches of the same code share a name."""

    name: str
    operations: str
    seconds: float
    floating_point_operations: float
    bytes: float
    # Why the CPU ran this step of a GPU's, or why a library declined it. Otherwise empty.
    fallback: str


def _is_argument(value: Any) -> bool:
    return is_array(value) or isinstance(value, float) or _core._is_size(value)


def _is_result(value: Any) -> bool:
    return is_array(value) or type(value) in (Size, Number)


class _FloatsNeededError(Exception):
    """The function has looked at these float arguments, so it needs a program for each value."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


def _finisher(result: Structure, numbers: list[int], updated: list[int]) -> Any:
    """What makes the value of a call from the outputs of one trace.

    The outputs at `numbers` stand for Python numbers. The last ones are the new and the old
    values of the arguments at `updated`.
    """
    if not numbers and not updated and (result.is_leaf() or result.is_flat_tuple()):
        # The extension makes these two itself.
        return None if result.is_leaf() else tuple

    def finish(outputs: list[Any], leaves: list[Any]) -> Any:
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

    return finish


class _Program(NamedTuple):
    handle: _core._Program
    # One for each trace, in order.
    finishers: list[Any]


class _Form:
    """The programs for the calls that differ only in tensors and numbers."""

    def __init__(self, others: list[Any]) -> None:
        # The other objects among the arguments. The key has their addresses, so they must live on.
        self.others = others
        self.guards: list[captures.Guard] = []
        self.footprint = Footprint()
        # What the latest call's trace both read and changed, and the shapes of that call.
        self.changed: tuple[set[str], list[Any]] = (set(), [])
        # The positions of the float arguments that the function looks at.
        self.pinned: list[int] = []
        # By the values of those.
        self.programs: dict[bytes, _Program] = {}
        # All that the extension needs to serve a call by itself: guards, a program and finishers.
        self.shortcut: tuple[Any, ...] | None = None

    @property
    def compile_count(self) -> int:
        return sum(program.handle.compile_count for program in self.programs.values())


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
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = (
            device,
            threads,
            _core._DeviceOptions(strict, allow_tf32, cuda_graphs, native_random),
        )
        _core._Program(*self._options)  # Bad options fail here rather than at the first call.
        self._forms: dict[tuple[Any, ...], _Form] = {}
        self._retired_count = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        result: Any = _call_if_ready(self._forms, args, kwargs)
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
        return [KernelProfile(*row) for row in self._dispatch("profile", args, kwargs)]

    @property
    def compile_count(self) -> int:
        """How often the function has been compiled."""
        return self._retired_count + sum(form.compile_count for form in self._forms.values())

    def _dispatch(self, method: str, args: Any, kwargs: Any) -> Any:
        leaves, key = _core._describe_call(args, kwargs)
        form = self._forms.get(key) or self._add_form(key, args, kwargs)
        if not _core._is_unchanged(form.guards):
            self._catch_up(form)
        # Only a trace whose program runs may leave its mark on Python's state.
        traces: list[SideEffects] = []
        try:
            result = self._compile_and(method, form, leaves, (args, kwargs), traces)
            if method == "call" and traces:
                form.changed = (traces.pop().changed, _shapes_of(leaves))
            return result
        finally:
            for effects in traces:
                effects.undo()

    def _compile_and(
        self, method: str, form: _Form, leaves: list[Any], call: Any, traces: list[SideEffects]
    ) -> Any:
        while True:
            values = b"".join(struct.pack("d", leaves[position]) for position in form.pinned)
            program = self._program_for(form, values)
            trace = functools.partial(self._trace, form, program, call, traces)
            rest = (leaves, program.finishers) if method == "call" else (leaves,)
            try:
                result = getattr(program.handle, method)(trace, *rest)
            except _FloatsNeededError as needed:
                form.pinned = sorted({*form.pinned, *needed.positions})
                form.shortcut = None
                continue
            if not form.pinned:
                form.shortcut = (form.guards, *program)
            return result

    def _add_form(self, key: tuple[Any, ...], args: Any, kwargs: Any) -> _Form:
        others: list[Any] = []
        Structure((args, kwargs), lambda value: not _is_argument(value), others)
        if len(self._forms) >= _FORM_LIMIT:
            self._retire(self._forms.pop(next(iter(self._forms))))
        return self._forms.setdefault(key, _Form(others))

    def _program_for(self, form: _Form, values: bytes) -> _Program:
        program = form.programs.get(values)
        if program is not None and len(program.finishers) < _TRACE_LIMIT:
            return program
        if program is not None or len(form.programs) >= _PROGRAM_LIMIT:
            self._retire(form)
        return form.programs.setdefault(values, _Program(_core._Program(*self._options), []))

    def _retire(self, form: _Form) -> None:
        self._retired_count += form.compile_count
        form.programs = {}
        form.shortcut = None

    def _find_guards(self, form: _Form) -> list[captures.Guard]:
        return captures.Search([self.__wrapped__, *form.others], form.footprint).guards

    def _catch_up(self, form: _Form) -> None:
        """A tensor that has taken the place of one like it needs no new program."""
        guards = self._find_guards(form)
        replaced = captures.replacements(form.guards, guards)
        if replaced is None:
            self._retire(form)
        else:
            # By way of fresh places, since two tensors may have swapped.
            steps = [(old, _core._value(old), new) for old, new in replaced]
            for program in form.programs.values():
                for old, between, _ in steps:
                    program.handle.redirect(old, between)
                for _, between, new in steps:
                    program.handle.redirect(between, new)
        form.guards = guards
        form.shortcut = None

    def _renew_guards(self, form: _Form, effects: SideEffects, given: list[Any]) -> None:
        """A trace that changed what it read is right for its own call only.

        The next call traces again, which settles a cache or a flag. A counter changes once more.
        """
        changed_before, shapes = form.changed
        if (repeated := effects.changed & changed_before) and shapes == _shapes_of(given):
            raise effects.refusal(repeated)
        is_reusable = not effects.changed and form.footprint.is_complete
        form.guards = self._find_guards(form) if is_reusable else [captures.Guard([], ..., -1)]
        form.footprint.is_complete = True
        form.shortcut = None

    def _trace(
        self,
        form: _Form,
        program: _Program,
        call: Any,
        traces: list[SideEffects],
        tensors: list[Tensor],
    ) -> list[Tensor]:
        while traces:
            traces.pop().undo()
        given: list[Any] = []
        arguments = Structure(call, _is_argument, given)
        needed: set[int] = set()
        leaves = [
            value
            if position in form.pinned
            else _stand_in(value, tensor, functools.partial(needed.add, position))
            for position, (value, tensor) in enumerate(zip(given, tensors, strict=True))
        ]
        originals = [_core._value(tensor) for tensor in tensors]
        inner_args, inner_kwargs = arguments.build(leaves)
        effects = SideEffects("jit", [self.__wrapped__, *form.others], form.footprint)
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
        self._renew_guards(form, effects, given)

        results: list[Any] = []
        result = Structure(returned, _is_result, results)
        numbers = [position for position, value in enumerate(results) if not is_array(value)]
        updated = [
            position
            for position, value in enumerate(given)
            if isinstance(value, Tensor)
            and not _core._same_value(tensors[position], originals[position])
        ]
        program.finishers.append(_finisher(result, numbers, updated))
        if updated:
            program.handle.note_updated_arguments()
        outputs = [value.tensor if type(value) is Number else asarray(value) for value in results]
        return [
            *outputs,
            *(tensor for n in reversed(updated) for tensor in (tensors[n], originals[n])),
            asarray(len(program.finishers) - 1),
        ]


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
) -> Compiled[Result]:
    """Compiles a function of tensors, in any nesting of lists, tuples and dicts, when it is called.

    A size or an integer argument that changes becomes symbolic, so two compiles serve all of them,
    and a float argument is an input from the start. Where Python itself needs such a value, the
    program is tied to it. The function may read the tensors around it and update them in place.

    `device` defaults to that of `use_device`, which also explains the last four keywords, or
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
    )
