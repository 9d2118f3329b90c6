"""Divides a training graph in two, and lays out what the forward half saves for the backward."""

import functools
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition

from ._draws import partition_with_seeds
from ._nodes import Node, is_item, is_view, tensors_of


def partition(joint: Any, inputs: Any, *, num_fwd_outputs: int, **hints: Any) -> tuple[Any, Any]:
    """Plait computes images with their channels last, and no user sees the saved ones."""
    min_cut = functools.partial(
        min_cut_rematerialization_partition, joint, inputs, num_fwd_outputs=num_fwd_outputs, **hints
    )
    forward, backward = partition_with_seeds(joint, min_cut, num_fwd_outputs)
    outputs = forward.graph.output_node().args[0]
    saved = set(outputs[num_fwd_outputs:]) - set(outputs[:num_fwd_outputs])
    images = _images(forward.graph)
    for node in saved:
        node.meta = {
            **node.meta,
            "plait_is_only_saved": True,
            "plait_is_saved_image": node in images,
        }
    for node in reversed(forward.graph.nodes):
        if all(node in saved if x.op == "output" else _is_hidden_view(x) for x in node.users):
            node.meta = {**node.meta, "plait_is_hidden": True}
    for node in backward.graph.find_nodes(op="placeholder"):
        node.meta = {**node.meta, "plait_may_be_reordered": True}
    return forward, backward


def _is_hidden_view(node: Node) -> bool:
    """Only the backward pass reads a hidden value."""
    return is_view(node) and "plait_is_hidden" in node.meta


def _images(graph: Any) -> set[Node]:
    """The results of convolutions, and what follows from them with as many axes and channels."""
    found: set[Node] = set()

    def kind(node: Node) -> list[tuple[int, str]]:
        return [(x.ndim, str(x.shape[1])) for x in tensors_of(node)[:1] if x.ndim > 2]

    for node in graph.nodes:
        if node.op != "call_function" or (is_view(node) and not is_item(node)):
            continue
        sources = [x for x in node.all_input_nodes if x in found]
        joins = node.target is torch.ops.aten.cat.default and sources
        follows = any(kind(node) == kind(x) for x in sources)
        if node.target is torch.ops.aten.convolution.default or joins or follows:
            found.add(node)
    return found
