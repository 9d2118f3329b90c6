"""Finds the calls that a compiled graph would get wrong, and that Dynamo has no guard against."""

import functools
import inspect
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import CheckpointFunction


class HazardError(Exception):
    """The call must run in eager PyTorch. Nothing has been computed or written yet."""


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def check_no_tangents(arguments: Sequence[Any]) -> None:
    """Plait would read a dual tensor's primal alone, and so lose the derivative."""
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None for x in arguments if _is_dense(x)
    ):
        raise HazardError("an input is a dual tensor of forward-mode differentiation")


@functools.cache
def _code_of_compile_wrapper() -> Any:
    return torch.compile(lambda: None, backend="eager").__code__


def check_not_replaying_eager_draws() -> None:
    """A checkpoint whose forward pass ran eagerly must draw eager mode's numbers again.

    `checkpoint` turns Dynamo off, until its function enters a `torch.compile` of its own. But a
    reentrant one leaves Dynamo on as it recomputes, if a compiled function called `backward`.
    """
    if torch._C._current_graph_task_id() == -1:
        return
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _code_of_compile_wrapper():
        if frame.f_code is CheckpointFunction.backward.__code__:
            raise HazardError("a reentrant checkpoint repeats draws that eager mode made")
        frame = frame.f_back


def _bytes_spanned(tensor: Any) -> int:
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return int(tensor.itemsize * (1 + sum((size - 1) * stride for size, stride in pairs)))


def check_no_overlap(arguments: Sequence[Any], written: Collection[int]) -> None:
    """The graph makes its writes last, so an input that overlaps a written one would miss them.

    AOTAutograd merges such inputs into one, but only if they overlapped when it traced the graph.
    """
    spans = sorted(
        (start, start + _bytes_spanned(x), position in written)
        for position, x in enumerate(arguments)
        if _is_dense(x) and x.numel() and (start := x.data_ptr())
    )
    end_of_any = end_of_written = 0
    for start, end, is_written in spans:
        if start < (end_of_any if is_written else end_of_written):
            raise HazardError("it writes to an input that shares memory with another")
        end_of_any = max(end_of_any, end)
        if is_written:
            end_of_written = end
