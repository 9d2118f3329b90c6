"""Branches and loops inside compiled programs."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._arrays import asarray
from ._core import Tensor
from ._jit.side_effects import refusing_rebinding
from ._trees import FlatFunction, Structure, is_array, is_numeric, split, tensors_like

_Result = TypeVar("_Result")
Function = Callable[..., Any]
_Flat = Callable[[Sequence[Tensor]], list[Tensor]]


def _leaving_unchanged(name: str, branch: _Flat) -> _Flat:
    def checked(operands: Sequence[Tensor]) -> list[Tensor]:
        originals = [_core._value(operand) for operand in operands]
        results = branch(operands)
        if not all(map(_core._same_value, operands, originals)):
            raise _core.ArgumentError(
                f"{name}: a branch updates an operand in place: return the new value, or have the "
                "branch use the tensor directly"
            )
        return results

    return checked


def _leaves_like(structure: Any, tree: Any, models: list[Tensor], what: str) -> list[Tensor]:
    leaves = structure.leaves_of(tree, what, same_others=True)
    for leaf in leaves:
        if not is_numeric(leaf):
            raise _core.ArgumentError(f"{what}: expected a tensor, got a {type(leaf).__name__}")
    return tensors_like(leaves, models)


def _choose(
    name: str,
    branches: Sequence[Function],
    operands: Sequence[Any],
    run: Callable[[list[_Flat], list[Tensor]], list[Tensor]],
) -> Any:
    tensors, arguments = split(operands)
    first = FlatFunction(branches[0], arguments, is_numeric)
    models: list[Tensor] = []

    def trace(number: int, inside: Sequence[Tensor]) -> list[Tensor]:
        if number == 0:
            models[:] = first(inside)
            return models
        what = "cond: the second branch" if name == "cond" else f"switch: case {number}"
        return _leaves_like(first.result, branches[number](*arguments.build(inside)), models, what)

    cases = [_leaving_unchanged(name, functools.partial(trace, n)) for n in range(len(branches))]
    with refusing_rebinding(name, *branches):
        results = run(cases, tensors)
    return first.result.build(results)


def cond(condition: Any, if_true: Function, if_false: Function, /, *operands: Any) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, as one bool says. Only that one is computed.

    Both are traced, and must return the same form, element types and shapes.
    """
    return _choose(
        "cond",
        [if_true, if_false],
        operands,
        lambda cases, tensors: _core._cond(asarray(condition), cases[0], cases[1], tensors),
    )


def switch(index: Any, branches: Sequence[Function], /, *operands: Any) -> Any:
    """As `cond`, for `branches[index]`. An index out of range takes the first or the last."""
    if not branches:
        raise _core.ArgumentError("switch: there must be a case")
    return _choose("switch", branches, operands, functools.partial(_core._switch, asarray(index)))


class _TypeChangedError(Exception):
    """The body gave a plain number of the state another type, so it is traced again with that."""


class _State:
    """What a loop carries. A Python number in it takes the element type that the body gives it."""

    def __init__(self, name: str, initial: Any) -> None:
        self._name = name
        self._leaves: list[Any] = []
        self.form = Structure(initial, is_numeric, self._leaves)
        self._tensors = [asarray(leaf) for leaf in self._leaves]

    def call(self, function: Function, *arguments: Any) -> Any:
        with refusing_rebinding(self._name, function) as effects:
            returned = function(*arguments)
        if effects.advanced:
            raise effects.refusal(effects.advanced)
        return returned

    def next(self, returned: Any) -> list[Tensor]:
        results = _leaves_like(self.form, returned, self._tensors, f"{self._name}: the body")
        changed = False
        for n, (leaf, result) in enumerate(zip(self._leaves, results, strict=True)):
            is_plain = not is_array(leaf) and result.dtype != self._tensors[n].dtype
            if is_plain and _core.result_type(result, leaf) == result.dtype:
                self._leaves[n] = self._tensors[n] = asarray(leaf, dtype=result.dtype)
                changed = True
        if changed:
            raise _TypeChangedError
        return results

    def settle(self, run: Callable[[list[Tensor]], _Result]) -> _Result:
        """Each number changes its type at most once, so this ends."""
        while True:
            with contextlib.suppress(_TypeChangedError):
                return run(self._tensors)


def while_loop(
    condition: Function, body: Function, initial: Any, /, *, max_iterations: int | None = None
) -> Any:
    """Replaces `initial`, a tensor or a tree of them, by `body` of it while `condition` holds.

    The body keeps the form, element types and shapes. With `max_iterations`, the loop stops after
    that many rounds, and can be differentiated in reverse.
    """
    state = _State("while_loop", initial)
    results = state.settle(
        lambda tensors: _core._while_loop(
            lambda inside: asarray(state.call(condition, state.form.build(inside))),
            lambda inside: state.next(state.call(body, state.form.build(inside))),
            tensors,
            max_iterations,
        )
    )
    return state.form.build(results)


def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    """Replaces `init` by `body(i, init)` for each `i` in `range(lower, upper)`.

    It can be differentiated in reverse unless a bound is a tensor.
    """
    state = _State("fori_loop", init)

    def run_round(i: Tensor, inside: Sequence[Any]) -> list[Tensor]:
        return state.next(state.call(body, i, state.form.build(inside)))

    lower, upper = (int(end) if isinstance(end, np.integer) else end for end in (lower, upper))
    return state.form.build(state.settle(lambda x: _core._fori_loop(lower, upper, run_round, x)))


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`, from the carry `init` on.

    Gives the last carry, and the `y` of all rounds stacked, each in the place of its row. All three
    may be trees. Only without `xs` is `length` needed.
    """
    state = _State("scan", init)
    rows, form = split(xs, is_numeric)
    kept: list[Structure] = []

    def run_round(carry: Sequence[Tensor], x: Sequence[Tensor]) -> tuple[Any, Any]:
        returned = state.call(f, state.form.build(carry), form.build(x))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise _core.ArgumentError("scan: the body must return a pair: the carry, and y or None")
        ys, structure = split(returned[1], is_numeric)
        kept[:] = [structure]
        return state.next(returned[0]), ys

    carry, stacks = state.settle(lambda x: _core._scan(run_round, x, rows, length, reverse))
    return state.form.build(carry), kept[0].build(stacks)


def associative_scan(fn: Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """The running results of an associative `fn(earlier, later)` along an axis of a tree.

    `fn` works on slices that keep that axis.
    """
    tensors, form = split(elems)

    def combine(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
        with refusing_rebinding("associative_scan", fn):
            returned = fn(form.build(earlier), form.build(later))
        return _leaves_like(form, returned, tensors, "associative_scan: the result")

    return form.build(_core._associative_scan(combine, tensors, reverse, axis))
