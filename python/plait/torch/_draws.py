"""Makes each random draw of a graph a pure function of a seed of its own.

A call starts by taking one seed for each draw from PyTorch's generator, in the program's order and
whether or not the draw's result is used. So the numbers, and the state that the generator is left
in, do not depend on the grad mode, on graph breaks, or on when an operator falls back. Activation
checkpointing counts on that when it runs a compiled function again. A draw that the backward graph
recomputes gets the forward graph's seed, as a saved tensor.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode

from .._core import UnsupportedError
from ._nodes import Node, is_number, tensors_of

# The keyword argument of a draw's node that holds its seed.
SEED = "plait_seed"
_LARGEST_SEED = 2**63 - 1

# Held while PyTorch's generators have a draw's state in place of their own.
_generator_lock = threading.RLock()
os.register_at_fork(
    before=_generator_lock.acquire,
    after_in_parent=_generator_lock.release,
    after_in_child=_generator_lock._at_fork_reinit,  # type: ignore[attr-defined]
)


def new_seed(device: Any) -> Any:
    with _generator_lock:
        return torch.randint(_LARGEST_SEED, (), device=device)


@contextlib.contextmanager
def _default_generators_at(seed: Any) -> Iterator[None]:
    generators = [torch.default_generator]
    if seed.is_cuda:
        generators.append(torch.cuda.default_generators[seed.device.index])
    with _generator_lock, contextlib.ExitStack() as stack:
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(int(seed))
        yield


class Draw:
    """The target of a node in place of its random operator. A call runs that in eager PyTorch.

    PyTorch's passes do not know it for random, and no two are equal. So they neither add their own
    handling of generators, nor merge two draws as a common subexpression.
    """

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        self.__name__ = "draw"
        # The partitioner's cost model goes by this.
        self.overloadpacket = getattr(operator, "overloadpacket", operator)
        schema = getattr(operator, "_schema", None)
        self._takes_generator = schema and any(x.name == "generator" for x in schema.arguments)

    def __call__(self, *given: Any, **named: Any) -> Any:
        seed = named.pop(SEED, None)
        if seed is None:
            return self.operator(*given, **named)
        if self._takes_generator:
            named["generator"] = torch.Generator(seed.device).manual_seed(int(seed))
            return self.operator(*given, **named)
        with _default_generators_at(seed):
            return self.operator(*given, **named)


def operator_of(node: Node) -> Any:
    return node.target.operator if isinstance(node.target, Draw) else node.target


def _is_tagged(target: Any) -> bool:
    is_operator = isinstance(target, torch._ops.OpOverload)
    return is_operator and torch.Tag.nondeterministic_seeded in target.tags


def _argument(node: Node, name: str) -> Any:
    schema = getattr(operator_of(node), "_schema", None)
    names = [x.name for x in schema.arguments] if schema else []
    return (dict(zip(names, node.args, strict=False)) | node.kwargs).get(name)


def _device_of(node: Node) -> Any:
    tensors = [x for source in (node, *node.all_input_nodes) for x in tensors_of(source)]
    return tensors[0].device if tensors else torch.device("cpu")


def _needs_seed(node: Node) -> bool:
    """Attention has the tag of a random operator even without dropout."""
    if _device_of(node).type == "meta":
        return False
    is_attention = str(operator_of(node)).startswith("aten._scaled_dot_product")
    return not is_attention or bool(_argument(node, "dropout_p"))


def _can_be_seeded(node: Node) -> bool:
    return _argument(node, "generator") is None and _device_of(node).type in ("cpu", "cuda")


def _draws_inside(module: Any, node: Node) -> bool:
    """Whether the node wraps a random operator, or runs a subgraph that draws."""
    names = [x.target for x in node.all_input_nodes if x.op == "get_attr"]
    parts = [getattr(module, name, None) for name in names]
    graphs = [part.graph for part in parts if isinstance(part, fx.GraphModule)]
    inner = [x for graph in graphs for x in graph.nodes]
    return any(map(_is_tagged, node.args)) or any(SEED in x.kwargs for x in inner)


def _find_draws(module: Any) -> list[Node]:
    """Also gives each random operator a Draw, and seeds the draws of subgraphs."""
    for child in module.children():
        if isinstance(child, fx.GraphModule):
            seed_draws(child)
    draws: list[Node] = []
    for node in module.graph.nodes:
        if _is_tagged(node.target):
            node.target = Draw(node.target)
            is_draw = _needs_seed(node)
        else:
            is_wrapper = isinstance(node.target, torch._ops.HigherOrderOperator)
            is_draw = is_wrapper and _draws_inside(module, node)
        if is_draw:
            node.meta["plait_draw"] = len(draws)
            draws.append(node)
    return draws


def _numbered(graph: Any) -> dict[int, Node]:
    nodes = [x for x in graph.nodes if x.op == "call_function" and "plait_draw" in x.meta]
    return {node.meta.pop("plait_draw"): node for node in nodes}


def _add_seeds(graph: Any, draws: list[Node]) -> dict[int, Node]:
    """Takes a seed for each of the draws at the start of the graph, which may lack some of them."""
    seeds = {}
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        for draw in filter(_can_be_seeded, draws):
            device = _device_of(draw)
            seed = seeds[draw.meta["plait_draw"]] = graph.call_function(new_seed, (device,))
            with detect_fake_mode(tensors_of(draw)):
                seed.meta["val"] = torch.empty((), dtype=torch.int64, device=device)
    return seeds


def _give_seeds(draws: dict[int, Node], seeds: dict[int, Node]) -> None:
    for number in draws.keys() & seeds.keys():
        node = draws[number]
        node.target = Draw(operator_of(node))
        node.kwargs = {**node.kwargs, SEED: seeds[number]}


def seed_draws(module: Any) -> None:
    """Seeds the draws of a graph that has no backward graph."""
    if draws := _find_draws(module):
        seeds = _add_seeds(module.graph, draws)
        _give_seeds(_numbered(module.graph), seeds)
        for node in reversed(draws):
            if not node.users:
                module.graph.erase_node(node)
    module.recompile()


def partition_with_seeds(
    joint: Any, partition: Callable[[], tuple[Any, Any]], num_fwd_outputs: int
) -> tuple[Any, Any]:
    """Seeds come after the partition, which under a memory budget of 0 would draw them again."""
    draws = _find_draws(joint)
    own = _draws_of_backward(joint.graph, draws)
    for node in own:
        # Otherwise it might move to the forward graph, and repeat in a second backward pass.
        node.meta["partitioner_tag"] = "must_be_in_backward"
    forward, backward = partition()
    early, late = _numbered(forward.graph), _numbered(backward.graph)
    _refuse_unrepeatable(own, [late[n] for n in late.keys() & early.keys()])
    seeds = _add_seeds(forward.graph, [x for x in draws if x not in own])
    _give_seeds(early, seeds)
    shared = {n: seed for n, seed in seeds.items() if n in late}
    saved = _save(forward.graph, backward.graph, shared, num_fwd_outputs)
    _give_seeds(late, saved | _add_seeds(backward.graph, own))
    forward.recompile()
    backward.recompile()
    return forward, backward


def _draws_of_backward(joint: Any, draws: list[Node]) -> list[Node]:
    """AOTAutograd tags each node of the forward pass, but only some of the backward pass."""
    tagged = {x for x in joint.nodes if str(x.meta.get("partitioner_tag")).endswith("_forward")}
    return [x for x in draws if x not in tagged] if tagged else []


def _refuse_unrepeatable(of_backward: list[Node], recomputed: list[Node]) -> None:
    # The derivative of each of these traces its subgraph again, with draws of its own.
    loops = ("cond", "map_impl", "scan", "while_loop")
    for node in of_backward:
        if node.target.__name__.startswith(loops):
            raise UnsupportedError(
                f"the backward pass of {node.target.__name__} would draw other random numbers than "
                "its forward pass: draw them outside it, and pass them in"
            )
    for node in recomputed:
        if not _can_be_seeded(node):
            raise UnsupportedError(
                f"the backward pass would run {operator_of(node)} again with other random numbers: "
                "draw them outside the compiled function, and pass them in"
            )


def _save(
    forward: Any, backward: Any, seeds: dict[int, Node], num_fwd_outputs: int
) -> dict[int, Node]:
    """Makes the seeds the first saved tensors. Returns the backward graph's inputs for them."""
    if not seeds:
        return {}
    output = forward.output_node()
    results, saved = output.args[0][:num_fwd_outputs], output.args[0][num_fwd_outputs:]
    output.args = ((*results, *seeds.values(), *saved),)
    output.meta.pop("desc", None)
    # The saved numbers are the forward graph's last outputs, but the backward graph's first inputs.
    numbers = sum(map(is_number, saved))
    with backward.inserting_before(list(backward.nodes)[numbers]):
        inputs = {n: backward.placeholder(f"saved_seed_{n}") for n in seeds}
    for number, node in inputs.items():
        node.meta["val"] = seeds[number].meta["val"]
    return inputs
