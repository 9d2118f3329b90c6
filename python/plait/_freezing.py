"""Turning weights into constants."""

from typing import Any, TypeVar

from . import _core
from ._core import Tensor
from ._trees import Structure, is_module

Tree = TypeVar("Tree")


def freeze(weights: Tree, /) -> Tree:
    """Makes constants of a module's state, or of the tensors in a tree, and returns its argument.

    A compiled function folds and prepacks them as it does an ONNX model's weights. They stay
    frozen for good, and writing to one is an error.
    """
    leaves: list[Any] = []
    Structure(weights, lambda x: isinstance(x, Tensor) or is_module(x), leaves)
    if not leaves:
        raise _core.ArgumentError(f"freeze: a {type(weights).__name__} holds no Tensor or module")
    _core._freeze(
        [x for leaf in leaves for x in (leaf.state().values() if is_module(leaf) else [leaf])]
    )
    return weights
