"""Makes `torch.cond` a node that carries its branches, so that a segment can hold it."""

from typing import Any

import torch
from torch import fx

from ._nodes import is_tensor


class Branches:
    """The target of such a node. A call runs one of them in eager PyTorch."""

    def __init__(self, if_true: Any, if_false: Any) -> None:
        self.modules = (if_true, if_false)
        self.__name__ = "cond"

    def __call__(self, condition: Any, *operands: Any) -> Any:
        return self.modules[0 if condition else 1](*operands)


def absorb_branches(module: Any) -> None:
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        condition, *getters, operands = node.args
        if not isinstance(condition, fx.Node) or not is_tensor(condition):
            continue
        branches = [getattr(module, getter.target) for getter in getters]
        for branch in branches:
            absorb_branches(branch)
        node.target, node.args = Branches(*branches), (condition, *operands)
