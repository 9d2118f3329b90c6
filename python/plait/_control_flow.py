"""Branches and loops inside compiled programs."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from ._arrays import asarray
from ._core import Tensor
from ._jit.side_effects import refusing_rebinding
from ._trees import FlatFunction, is_numeric, split, tensors_like


def _leaving_unchanged(branch: Callable[[Sequence[Tensor]], list[Tensor]]) -> Callable[..., Any]:
    def checked(operands: Sequence[Tensor]) -> list[Tensor]:
        originals = [_core._value(operand) for operand in operands]
        results = branch(operands)
        if not all(map(_core._same_value, operands, originals)):
            raise _core.ArgumentError(
                "cond: a branch updates an operand in place: return the new value, or have the "
                "branch use the tensor directly"
            )
        return results

    return checked


def cond(
    condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], /, *operands: Any
) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, as one bool says. Only that one is computed.

    Both are traced, and must return the same form, element types and shapes.
    """
    tensors, arguments = split(operands)
    first = FlatFunction(if_true, arguments, is_numeric)
    models: list[Tensor] = []

    def trace_first(inside: Sequence[Tensor]) -> list[Tensor]:
        models[:] = first(inside)
        return models

    def trace_second(inside: Sequence[Tensor]) -> list[Tensor]:
        returned = if_false(*arguments.build(inside))
        return _leaves_like(first.result, returned, models, "cond: the second branch")

    with refusing_rebinding("cond", if_true, if_false):
        results = _core._cond(
            asarray(condition),
            _leaving_unchanged(trace_first),
            _leaving_unchanged(trace_second),
            tensors,
        )
    return first.result.build(results)


def _leaves_like(structure: Any, tree: Any, models: list[Tensor], what: str) -> list[Tensor]:
    leaves = structure.leaves_of(tree, what, same_others=True)
    for leaf in leaves:
        if not is_numeric(leaf):
            raise _core.ArgumentError(f"{what}: expected a tensor, got a {type(leaf).__name__}")
    return tensors_like(leaves, models)


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    initial: Any,
    /,
    *,
    max_iterations: int | None = None,
) -> Any:
    """Replaces `initial`, a tensor or a tree of them, by `body` of it while `condition` holds.

    The body keeps the form, element types and shapes. With `max_iterations`, the loop stops after
    that many rounds, and can be differentiated in reverse.
    """
    tensors, state = split(initial, is_numeric)

    def watched(function: Callable[[Any], Any], inside: Sequence[Tensor]) -> Any:
        with refusing_rebinding("while_loop", function) as effects:
            returned = function(state.build(inside))
        if effects.advanced:
            raise effects.refusal(effects.advanced)
        return returned

    results = _core._while_loop(
        lambda inside: asarray(watched(condition, inside)),
        lambda inside: _leaves_like(state, watched(body, inside), tensors, "while_loop: the body"),
        tensors,
        max_iterations,
    )
    return state.build(results)
