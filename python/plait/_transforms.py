"""Derivatives and batching of functions of nested tensors."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from . import _core
from ._arrays import asarray
from ._core import ArgumentError, Tensor
from ._trees import (
    FlatFunction,
    Structure,
    is_array,
    is_module,
    is_numeric,
    map_tree,
    split,
    tensors_like,
    tree_leaves,
)

Function = Callable[..., Any]


def _is_differentiable(value: Any) -> bool:
    return is_array(value) or isinstance(value, float | complex)


def _positions_among(variables: list[Tensor], named: dict[str, Tensor]) -> dict[str, int]:
    """Adds a module's parameters to `variables`, but for those that it shares with earlier ones."""
    earlier = list(enumerate(variables))
    positions = {}
    for name, tensor in named.items():
        shared = (position for position, other in earlier if _core._same_place(tensor, other))
        positions[name] = next(shared, len(variables))
        if positions[name] == len(variables):
            variables.append(tensor)
    return positions


class _Primals:
    """What a function is differentiated for: its arguments' tensors, and modules' parameters.

    A tensor that a module has as a parameter counts as both, so that its derivative takes in what
    the module does with it.
    """

    def __init__(self, primals: Any) -> None:
        _find_new_parameters(primals)
        self.leaves: list[Any] = []
        self.form = Structure(primals, lambda x: _is_differentiable(x) or is_module(x), self.leaves)
        self.tensors, self.arguments = split(primals, _is_differentiable)
        self.variables: list[Tensor] = []
        # For each leaf, the positions of its parameters among the variables.
        self.places = [_positions_among(self.variables, _parameters_of(x)) for x in self.leaves]

    def cotangents(self, found: list[Tensor]) -> tuple[Any, ...]:
        """Arranges the cotangents of the tensors and then of the variables like the primals."""
        own, theirs = iter(found), found[len(self.tensors) :]
        gradients = [
            {name: theirs[position] for name, position in places.items()}
            if is_module(leaf)
            else functools.reduce(_core.add, (theirs[n] for n in places.values()), next(own))
            for leaf, places in zip(self.leaves, self.places, strict=True)
        ]
        return tuple(self.form.build(gradients, keep_others=False))

    def tangents(self, tree: Any) -> list[Any]:
        """The tangents of the tensors and then of the variables, from a tree like the primals."""
        own, theirs = [], [None] * len(self.variables)
        given = self.form.leaves_of(tree, "the tangents")
        for leaf, places, tangent in zip(self.leaves, self.places, given, strict=True):
            if not is_module(leaf):
                own.append(tangent)
                tangent = dict.fromkeys(places, tangent)
            elif tangent is not None and not (
                isinstance(tangent, dict) and tangent.keys() == places.keys()
            ):
                raise ArgumentError(
                    f"jvp: a module's tangent is None, or a dict with the keys {list(places)}"
                )
            for name, position in places.items():
                if tangent is not None and theirs[position] is None:
                    theirs[position] = tangent[name]
        return tensors_like([*own, *theirs], [*self.tensors, *self.variables])


def _is_parameter(value: Any) -> bool:
    return isinstance(value, Tensor) and _core._is_parameter(value)


def _find_new_parameters(primals: Any) -> None:
    """A tensor may have joined a module's list or dict since that was last looked at."""
    if split(primals, lambda x: isinstance(x, Tensor) and not _is_parameter(x))[0]:
        _core.nn._mark_parameters_in_containers()


def _parameters_of(leaf: Any) -> dict[str, Tensor]:
    if is_module(leaf):
        return dict(leaf.parameters())
    return {"": leaf} if _is_parameter(leaf) else {}


def vjp(function: Function, /, *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The result of `function(*primals)`, and a function from its cotangent to theirs.

    A cotangent has the form of its value, with None for zero. That of a module is a dict with the
    names of its `parameters()`.
    """
    given = _Primals(primals)
    flat = FlatFunction(function, given.arguments, _is_differentiable)
    results, pull_back = _core._vjp(flat, given.tensors, given.variables)

    def cotangents_of(cotangent: Any) -> tuple[Any, ...]:
        leaves = flat.result.leaves_of(cotangent, "the cotangent")
        return given.cotangents(pull_back(tensors_like(leaves, results)))

    return flat.result.build(results), cotangents_of


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any], /) -> tuple[Any, Any]:
    """The result of `function(*primals)`, and its derivative in the direction of `tangents`.

    The tangent of a module is a dict with the names of its `parameters()`.
    """
    if not isinstance(primals, list | tuple):
        raise ArgumentError(
            "jvp: the primals and the tangents are tuples, with one for each argument"
        )
    given = _Primals(primals)
    flat = FlatFunction(function, given.arguments, _is_differentiable)
    results, derivatives = _core._jvp(
        flat, given.tensors, given.tangents(tangents), given.variables
    )
    return flat.result.build(results), flat.result.build(derivatives, keep_others=False)


def _check_primals(primals: Sequence[Any]) -> None:
    for primal in primals:
        is_opaque = not isinstance(primal, list | tuple | dict | None) and not is_module(primal)
        if is_opaque and not split(primal, is_numeric)[0]:
            raise ArgumentError(
                f"grad: a {type(primal).__name__} holds nothing to differentiate for"
            )
        dtype = asarray(primal).dtype if is_numeric(primal) else None
        if dtype is not None and not _core.isdtype(dtype, ("real floating", "complex floating")):
            raise ArgumentError(f"grad: cannot differentiate for an argument of {dtype}")


def _holding_parameters_fixed(arguments: Iterable[Any]) -> list[Any]:
    """Only an argument that has a parameter in it is copied."""
    parts = ((argument, *split(argument, _is_parameter)) for argument in arguments)
    return [form.build(values) if values else argument for argument, values, form in parts]


def _unit_cotangent(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise ArgumentError("grad: with has_aux, the function must return a pair")
    value = result[0] if has_aux else result
    is_tensor = isinstance(value, Tensor)
    if not is_tensor or not _core.isdtype(value.dtype, "real floating") or value.size != 1:
        came = f"{value.dtype}{list(value.shape)}" if is_tensor else type(value).__name__
        raise ArgumentError(f"grad: the function must return one real number, not {came}")
    one = _core.ones_like(value)
    return (one, map_tree(lambda _: None, result[1])) if has_aux else one


def _chosen_arguments(name: str, argnums: int | Sequence[int], count: int) -> list[int]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= position < count for position in positions):
        raise ArgumentError(f"{name}: argnums is {argnums}, but {count} positional arguments came")
    chosen = [position % count for position in positions]
    if len(set(chosen)) < len(chosen):
        raise ArgumentError(f"{name}: argnums {argnums} repeats an argument")
    return chosen


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """A function that returns the value of `function`, which is one real number, and its gradient.

    The gradient has the form of argument number `argnums`, or is a tuple for several. That of a
    module is a dict with the names of its `parameters()`. With `has_aux`, `function` returns a
    pair, whose second part is passed on with the value.
    """

    @functools.wraps(function, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        chosen = _chosen_arguments("grad", argnums, len(args))
        # A parameter that also comes as another argument is a constant there.
        _find_new_parameters([args[position] for position in chosen])
        others = _holding_parameters_fixed(args)
        named = dict(zip(kwargs, _holding_parameters_fixed(kwargs.values()), strict=True))

        def of_chosen(*primals: Any) -> Any:
            replaced = dict(zip(chosen, primals, strict=True))
            return function(*(replaced.get(n, other) for n, other in enumerate(others)), **named)

        _check_primals([args[position] for position in chosen])
        result, pull_back = vjp(of_chosen, *(args[position] for position in chosen))
        gradients = pull_back(_unit_cotangent(result, has_aux))
        return result, gradients[0] if isinstance(argnums, int) else gradients

    return with_gradient


def grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Function:
    """As `value_and_grad`, for the gradient alone, or with `has_aux` for it and the aux part."""
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = both(*args, **kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


def _jacobian(function: Function, argnums: int | Sequence[int], *, is_forward: bool) -> Function:
    name = "jacfwd" if is_forward else "jacrev"

    @functools.wraps(function, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        chosen = _chosen_arguments(name, argnums, len(args))
        primals = tuple(args[position] for position in chosen)
        if any(is_module(leaf) or _is_parameter(leaf) for leaf in tree_leaves(primals)):
            raise ArgumentError(f"{name}: a module's parameters need grad, vjp or jvp")
        tensors, arguments = split(primals, _is_differentiable)

        def of_chosen(*inside: Any) -> Any:
            replaced = dict(zip(chosen, inside, strict=True))
            return function(*(replaced.get(n, other) for n, other in enumerate(args)), **kwargs)

        flat = FlatFunction(of_chosen, arguments, _is_differentiable)
        blocks = _core._jacobian(flat, tensors, is_forward)
        rows = [arguments.build(row, keep_others=False) for row in blocks]
        is_one = isinstance(argnums, int)
        return flat.result.build((row[0] if is_one else row for row in rows), keep_others=False)

    return jacobian


def jacfwd(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns the derivative of each result for each tensor of argument `argnums`.

    That has the result's axes and then the argument's. It takes time for each argument's element.
    """
    return _jacobian(function, argnums, is_forward=True)


def jacrev(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """As `jacfwd`, but it takes time for each element of the results."""
    return _jacobian(function, argnums, is_forward=False)


def hessian(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns the second derivatives."""
    return jacfwd(jacrev(function, argnums), argnums)


def _spread_axes(axes: Any, tree: Any, what: str) -> list[int | None]:
    """An axis for each tensor of `tree`. A number or None stands for all of its subtree."""
    given: list[Any] = []
    subtrees = Structure(axes, lambda _: True, given).leaves_of(tree, what)
    return [axis for axis, subtree in zip(given, subtrees, strict=True) for _ in split(subtree)[0]]


def _in_order_of(axes: Any, tree: Any) -> Any:
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        return {key: _in_order_of(axes[key], child) for key, child in tree.items()}
    if isinstance(axes, list | tuple) and isinstance(tree, list | tuple) and len(axes) == len(tree):
        return [_in_order_of(axis, child) for axis, child in zip(axes, tree, strict=True)]
    return axes


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Maps `function` over an axis of its positional arguments, as one batched computation.

    `in_axes` is an axis, None for an argument to pass whole, or a tuple with one of those for each
    argument, nested as deeply as you like. `out_axes` says where the new axis goes in the results.
    """

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        tensors, arguments = split(args)
        flat = FlatFunction(functools.partial(function, **kwargs), arguments, is_numeric)
        results = _core._vmap(
            flat, tensors, _spread_axes(_in_order_of(in_axes, args), args, "vmap: in_axes")
        )
        tree = flat.result.build(results)
        places = _spread_axes(_in_order_of(out_axes, tree), tree, "vmap: out_axes")
        if None in places:
            raise ArgumentError("vmap: out_axes must be numbers")
        return flat.result.build(
            _core.moveaxis(result, 0, place or 0)
            for result, place in zip(results, places, strict=True)
        )

    return mapped


def stop_gradient(x: Any, /) -> Any:
    """The same tensor, or tree of them, through which no derivative passes."""
    tensors, structure = split(x)
    return structure.build(map(_core._stop_gradient, tensors))


def custom_vjp(
    function: Function, backward: Callable[[tuple[Any, ...], Any, Any], Sequence[Any]], /
) -> Function:
    """`function`, differentiated by `backward(arguments, result, cotangent)`.

    That returns a cotangent for each positional argument, or None for zero.
    """

    @functools.wraps(function, updated=())
    def custom(*args: Any) -> Any:
        tensors, arguments = split(args)
        flat = FlatFunction(function, arguments)

        def rule(
            inputs: Sequence[Tensor], results: Sequence[Tensor], cotangents: Sequence[Tensor]
        ) -> list[Any]:
            given = backward(
                arguments.build(inputs), flat.result.build(results), flat.result.build(cotangents)
            )
            if len(args) == 1 and is_array(given):
                given = (given,)
            return tensors_like(arguments.leaves_of(given, "custom_vjp: the cotangents"), inputs)

        results = _core._custom_vjp(flat, rule, tensors)
        return flat.result.build(results)

    return custom


def custom_jvp(
    function: Function, forward: Callable[[tuple[Any, ...], Any, tuple[Any, ...]], Any], /
) -> Function:
    """`function`, differentiated in both modes by `forward(arguments, result, tangents)`.

    That returns the tangent of the result, and must be linear in `tangents`.
    """

    @functools.wraps(function, updated=())
    def custom(*args: Any) -> Any:
        tensors, arguments = split(args)
        flat = FlatFunction(function, arguments)

        def rule(
            inputs: Sequence[Tensor], results: Sequence[Tensor], tangents: Sequence[Tensor]
        ) -> list[Any]:
            given = forward(
                arguments.build(inputs),
                flat.result.build(results),
                arguments.build(tangents, keep_others=False),
            )
            return tensors_like(flat.result.leaves_of(given, "custom_jvp: the tangent"), results)

        results = _core._custom_jvp(flat, rule, tensors)
        return flat.result.build(results)

    return custom


def checkpoint(function: Function, /) -> Function:
    """The same function, of which a backward pass keeps only the arguments, and runs it again."""

    @functools.wraps(function, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        tensors, arguments = split((args, kwargs))
        flat = FlatFunction(lambda given, named: function(*given, **named), arguments)
        results = _core._checkpoint(flat, tensors)
        return flat.result.build(results)

    return recomputed


class ShapeDtype(NamedTuple):
    """A tensor without its elements."""

    shape: tuple[int, ...]
    dtype: Any


def eval_shape(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What `function` returns, with a ShapeDtype for each tensor. Nothing runs or changes."""
    tensors, arguments = split((args, kwargs))
    flat = FlatFunction(lambda given, named: function(*given, **named), arguments)
    specs = _core._eval_shape(flat, tensors)
    return flat.result.build(ShapeDtype(shape, dtype) for dtype, shape in specs)
