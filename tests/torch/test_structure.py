"""What the backend shows, and graphs whose chains are longer than Python's stack is deep."""

import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import plait.torch
from plait.torch._lowerings import why_not_lowered
from plait.torch._schedule import Options, schedule
from tests.torch.comparing import assert_matches

DEPTH = sys.getrecursionlimit() // 2 + 1


def test_the_module_shows_only_the_backend():
    assert dir(plait.torch) == ["backend"]


@pytest.mark.parametrize("finish", [torch.sin, lambda x: x], ids=["computed on", "returned"])
def test_a_long_chain_of_views(finish):
    def function(x):
        x = x + 1
        for _ in range(DEPTH):
            x = x.t()
        return (finish(x),)

    x = torch.randn(2, 3)
    run = schedule(make_fx(function, tracing_mode="fake")(x), Options(strict=True))
    assert_matches(run(x), function(x))


@pytest.mark.parametrize("key", [lambda n: n - 3, lambda n: (..., slice(n, n + 2))])
def test_parts_that_are_filled_in_turn(key):
    def function(x):
        filled = torch.ones_like(x)
        for n in range(5):
            filled[key(n)] = x[key(n)] * filled.sum()
        return filled

    x = torch.randn(5, 6) / 4
    assert_matches(
        torch.compile(function, backend="plait", options={"strict": True})(x), function(x)
    )


def test_storage_that_is_read_after_a_long_chain_of_writes():
    def function(x, row):
        for _ in range(DEPTH):
            x = torch.select_scatter(x, row, 0, 0)
        return x.as_strided((2,), (1,))

    graph = make_fx(function, tracing_mode="fake")(torch.randn(2, 3), torch.randn(3)).graph
    first = graph.find_nodes(op="call_function", target=torch.ops.aten.select_scatter.default)[0]
    assert why_not_lowered(first) == "the storage around its result is read"
