"""How the results of a segment become PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from .._core import Tensor
from ._exchange import to_torch
from ._nodes import Node, Order, inverse, traced_order, value_of


class Output:
    """A result lies in memory as tracing has led the rest of the graph to expect.

    PyTorch can resize only the storage that it has allocated, so it allocates each result that a
    user may get hold of. What is only saved for the backward pass stays in Plait's memory, which
    the next step reuses.
    """

    def __init__(self, node: Node, is_on_cpu: bool) -> None:
        fake = value_of(node)
        order = traced_order(fake)
        self.order: Order = tuple(range(fake.ndim)) if order is None else order
        if node.meta.get("plait_is_saved_image") and fake.ndim > 2:
            self.order, order = (0, *range(2, fake.ndim), 1), ()
        self._inverse = inverse(self.order)
        # Only a copy can have gaps.
        is_static = all(isinstance(x, int) for x in (*fake.shape, *fake.stride()))
        has_gaps = order is None and is_static and 0 not in fake.stride()
        self._strides = fake.stride() if has_gaps else None
        self._dtype, self._is_on_cpu = fake.dtype, is_on_cpu
        self._is_only_saved = bool(node.meta.get("plait_is_only_saved"))
        # The position of the argument whose memory this result may take.
        self.replaced: int | None = None
        if is_on_cpu and self.order == tuple(range(fake.ndim)) and not has_gaps:
            self.replaced = node.meta.get("plait_replaced_argument")

    def allocate(self, sizes: Sequence[int] | None) -> Any:
        """A tensor for the program to write to, given its sizes in the order of its strides."""
        if sizes is None or self._is_only_saved or self._strides is not None:
            return None
        shape = [sizes[axis] for axis in self._inverse]
        return torch.empty_permuted(shape, self.order, dtype=self._dtype, device="cpu")

    def finish(self, result: Tensor, arguments: Sequence[Any]) -> Any:
        """The tensor for a result that `allocate` gave no memory to."""
        tensor = to_torch(result, self.order, self._is_on_cpu)
        if self._strides is not None:
            return tensor.new_empty_strided(tensor.shape, self._strides).copy_(tensor)
        is_in_place = (
            self.replaced is not None and tensor.data_ptr() == arguments[self.replaced].data_ptr()
        )
        return tensor if is_in_place or self._is_only_saved else tensor.clone()
