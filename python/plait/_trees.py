"""Nested lists, tuples, dicts and dataclasses, taken apart into leaves and put together again."""

import collections
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ._arrays import NUMPY_TYPES, asarray
from ._core import ArgumentError, Tensor

_LEAF = object()


def is_array(value: Any) -> bool:
    return isinstance(value, (Tensor, *NUMPY_TYPES))


def is_numeric(value: Any) -> bool:
    return is_array(value) or isinstance(value, int | float | complex)


def _is_record(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__") and not is_module(value)


def fields_of(record: Any) -> dict[str, Any]:
    declared = {name: getattr(record, name, None) for name in type(record).__dataclass_fields__}
    return declared | getattr(record, "__dict__", {})


def is_module(value: Any) -> bool:
    return callable(getattr(type(value), "parameters", None))


def _like(model: Any, items: Iterable[Any]) -> Any:
    """A container of the type of `model`, with these items, or for a dict these values."""
    if isinstance(model, collections.defaultdict):
        return type(model)(model.default_factory, zip(model, items, strict=True))
    if isinstance(model, dict):
        return type(model)(dict(zip(model, items, strict=True)))
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if _is_record(tree):
        # Not through its constructor, which may look at the values.
        record = copy.copy(tree)
        for name, child in map_tree(function, fields_of(tree)).items():
            object.__setattr__(record, name, child)
        return record
    if not isinstance(tree, list | tuple | dict):
        return function(tree)
    children = tree.values() if isinstance(tree, dict) else tree
    return _like(tree, [map_tree(function, child) for child in children])


def tree_map(function: Callable[..., Any], tree: Any, /, *others: Any) -> Any:
    """Applies `function` to each leaf of `tree`, and to what `others` have in the same place.

    Lists, tuples, dicts and dataclasses are branches, None is an empty one, and all else is a leaf.
    """
    leaves: list[Any] = []
    form = Structure(tree, lambda value: value is not None, leaves)
    theirs = [form.leaves_of(other, "tree_map") for other in others]
    return form.build(map(function, leaves, *theirs))


def tree_leaves(tree: Any, /) -> list[Any]:
    """The leaves that `tree_map` visits, in order."""
    leaves: list[Any] = []
    tree_map(leaves.append, tree)
    return leaves


class Structure:
    """A tree without its leaves. Whatever is neither a leaf nor a container stays in it."""

    def __init__(self, tree: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> None:
        """Appends the leaves to `leaves`."""

        def take(value: Any) -> Any:
            if not is_leaf(value):
                return value
            leaves.append(value)
            return _LEAF

        self._skeleton = map_tree(take, tree)

    def build(self, leaves: Iterable[Any], *, keep_others: bool = True) -> Any:
        """Without `keep_others`, None takes the place of all that is not a leaf."""
        supply = iter(leaves)
        return map_tree(
            lambda part: next(supply) if part is _LEAF else part if keep_others else None,
            self._skeleton,
        )

    def is_leaf(self) -> bool:
        return self._skeleton is _LEAF

    def is_flat_tuple(self) -> bool:
        return type(self._skeleton) is tuple and all(part is _LEAF for part in self._skeleton)

    def leaves_of(self, tree: Any, what: str, *, same_others: bool = False) -> list[Any]:
        """What another tree has in the places of the leaves. The order of its dicts is free."""
        return list(_match(self._skeleton, tree, what, same_others))


def _match(skeleton: Any, tree: Any, what: str, same_others: bool) -> Iterator[Any]:
    if skeleton is _LEAF:
        yield tree
    elif _is_record(skeleton) and type(tree) is type(skeleton):
        yield from _match(fields_of(skeleton), fields_of(tree), what, same_others)
    elif _is_record(skeleton):
        raise ArgumentError(f"{what}: expected {_name(skeleton)}, got {_name(tree)}")
    elif isinstance(skeleton, dict):
        if not isinstance(tree, dict) or tree.keys() != skeleton.keys():
            raise ArgumentError(
                f"{what}: expected a dict with the keys {list(skeleton)}, got {_name(tree)}"
            )
        for key, child in skeleton.items():
            yield from _match(child, tree[key], what, same_others)
    elif isinstance(skeleton, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(skeleton):
            raise ArgumentError(f"{what}: expected {_name(skeleton)}, got {_name(tree)}")
        for child, other in zip(skeleton, tree, strict=True):
            yield from _match(child, other, what, same_others)
    elif same_others and tree is not skeleton and (is_array(tree) or tree != skeleton):
        raise ArgumentError(f"{what}: expected {skeleton!r}, got {_name(tree)}")


def _name(value: Any) -> str:
    if isinstance(value, dict):
        return f"one with {list(value)}"
    size = f" of {len(value)}" if isinstance(value, list | tuple) else ""
    return f"a {type(value).__name__}{size}"


def split(tree: Any, is_leaf: Callable[[Any], bool] = is_array) -> tuple[list[Tensor], Structure]:
    """The leaves as tensors, and the rest."""
    leaves: list[Any] = []
    structure = Structure(tree, is_leaf, leaves)
    return [asarray(leaf) for leaf in leaves], structure


def _tensor_like(value: Any, model: Tensor) -> Tensor:
    """A Python number takes the element type of the model, unless that is of a lower kind."""
    kinds = "bifc"
    tensor = asarray(value)
    model_kind = {"u": "i", "V": "f" if model.dtype.itemsize > 1 else "i"}.get(
        model.dtype.kind, model.dtype.kind
    )
    if is_array(value) or kinds.find(tensor.dtype.kind) > kinds.find(model_kind):
        return tensor
    return asarray(value, dtype=model.dtype)


def tensors_like(values: Sequence[Any], models: Sequence[Tensor]) -> list[Any]:
    """None stays."""
    return [
        value if value is None else _tensor_like(value, model)
        for value, model in zip(values, models, strict=True)
    ]


class FlatFunction:
    """A function of trees as one of lists of tensors. Once called, it knows its result's form."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Structure,
        is_leaf: Callable[[Any], bool] = is_array,
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._is_leaf = is_leaf
        self.result: Structure

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        results, self.result = split(self._function(*self._arguments.build(tensors)), self._is_leaf)
        return results
