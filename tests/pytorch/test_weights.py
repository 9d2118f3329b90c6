"""Inference packs its weights once, and never uses them stale."""

import gc
import weakref

import pytest
import torch
from comparing import assert_matches, compiled
from torch import nn

import plait


def network():
    return nn.Sequential(nn.Linear(512, 300), nn.BatchNorm1d(300), nn.Linear(300, 64)).eval()


@torch.no_grad()
def check(fast, model):
    x = torch.ones(4, 512)
    assert_matches(fast(x), model(x))


def step_on_one_element(model, **settings):
    """No sample of the weight would show it."""
    model[0].weight.grad = torch.zeros_like(model[0].weight)
    model[0].weight.grad[7, 100] = 1
    torch.optim.SGD(model.parameters(), 10, **settings).step()


def load_with_one_element_changed(model):
    state = {name: x.clone() for name, x in model.state_dict().items()}
    state["0.weight"][7, 100] = 10
    model.load_state_dict(state)


CHANGES = {
    "a step": step_on_one_element,
    "a fused step": lambda model: step_on_one_element(model, fused=True),
    "load_state_dict": load_with_one_element_changed,
    "assign": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "a step by hand": lambda model: model[0].weight.data.sub_(0.01),
    "new data": lambda model: setattr(model[2].weight, "data", torch.randn(64, 300)),
    "a new parameter": lambda model: setattr(model[2], "bias", nn.Parameter(torch.randn(64))),
    "NumPy": lambda model: model[0].weight.detach().numpy().fill(0.5),
    "a buffer": lambda model: (model.train()(torch.randn(8, 512)), model.eval()),
    "one element of a bias": lambda model: model[0].bias.data[5].fill_(10),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_in_the_next_call(change):
    model = network()
    fast = compiled(model)
    for _ in range(2):
        check(fast, model)
        CHANGES[change](model)
    check(fast, model)


def test_without_packing_any_write_shows():
    model = network()
    fast = torch.compile(model, backend="plait", options={"pack_weights": False})
    check(fast, model)
    model[0].weight.data[7, 100] = 10
    check(fast, model)


@torch.inference_mode()
def test_a_model_that_was_made_in_inference_mode():
    model = network()
    fast = compiled(model)
    check(fast, model)
    load_with_one_element_changed(model)
    check(fast, model)


def test_weights_are_packed_again_once_they_rest_but_not_at_each_step():
    model = network()
    fast = compiled(model)

    def compiles(calls, change):
        before = plait.compile_count()
        for _ in range(calls):
            change(model)
            check(fast, model)
        return plait.compile_count() - before

    assert compiles(50, lambda _: None) == 1
    assert compiles(1, step_on_one_element) == 1
    assert compiles(50, lambda _: None) == 1
    assert compiles(100, step_on_one_element) <= 5


def test_modules_that_share_a_graph_keep_their_own_weights():
    models = [network() for _ in range(3)]
    for _ in range(2):
        before = plait.compile_count()
        for model in models:
            check(compiled(model), model)
    assert plait.compile_count() == before


def test_a_buffer_that_is_replaced_at_each_call_is_not_packed_each_time():
    model = network()
    model.register_buffer("state", torch.zeros(1 << 18))
    fast, before = compiled(lambda x: model(x) + model.state[:64]), plait.compile_count()
    for number in range(10):
        model.state = torch.full((1 << 18,), float(number))
        check(fast, lambda x: model(x) + model.state[:64])
    assert plait.compile_count() - before <= 2


@torch.no_grad()
def test_weights_that_are_converted_are_freed():
    model = network()
    fast = compiled(model)
    check(fast, model)
    memory = weakref.ref(model[0].weight.untyped_storage())
    fast.double()(torch.ones(4, 512).double())
    gc.collect()
    assert memory() is None


def test_a_model_that_is_dropped_is_freed():
    model = network()
    check(compiled(model), model)
    memory = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert memory() is None
