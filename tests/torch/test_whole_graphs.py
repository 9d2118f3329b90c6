"""Optimisers, branches, bags and experts compile with nothing left to eager mode."""

import copy

import pytest
import torch
import transformers
from torch.nn import functional

import plait
from tests.torch.comparing import assert_matches, compiled, fallbacks


def with_gradients(function, *arguments):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
    result = function(*leaves)
    result.backward(torch.linspace(-1, 2, result.numel()).reshape(result.shape).to(result.dtype))
    return [result, *(x.grad for x in leaves if x.requires_grad)]


def check(function, *arguments, **settings):
    fast = compiled(function, **settings)
    assert_matches(with_gradients(fast, *arguments), with_gradients(function, *arguments))


def check_module(module, x, finish=lambda y: y):
    twin = copy.deepcopy(module)
    results = [finish(compiled(module)(x)), finish(twin(x))]
    for result in results:
        result.sin().sum().backward()
    gradients = [[p.grad for p in each.parameters()] for each in (module, twin)]
    assert_matches([results[0], gradients[0]], [results[1], gradients[1]])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("AdamW", {}),
        ("Adam", {"foreach": True, "amsgrad": True, "weight_decay": 0.1}),
        ("SGD", {"foreach": True, "momentum": 0.9, "nesterov": True}),
    ],
)
def test_an_optimisers_step_with_clipping(name, settings):
    def train(wrap):
        weights = [torch.linspace(-1, 1, n).requires_grad_() for n in (5, 12)]
        optimizer = getattr(torch.optim, name)(weights, lr=0.05, **settings)

        def step():
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimizer.step()

        step = wrap(step)
        for _ in range(3):
            for weight in weights:
                weight.grad = weight.detach().cos()
            step()
        return weights

    assert_matches(train(compiled), train(lambda step: step))


@pytest.mark.parametrize("sign", [1, -1])
def test_nested_branches_and_their_gradients(sign):
    def inner(x, y):
        return torch.cond(y.sum() > 0, lambda: x.sin() * y, lambda: x * 3, ())

    def function(x, y):
        return torch.cond(x.sum() > 0, inner, lambda x, y: (x @ y.t()) @ x, (x, y)) + 1

    check(function, torch.rand(3, 4) * sign, torch.rand(3, 4))


def test_a_branch_with_a_check_stays_in_pytorch():
    def function(x, y):
        return torch.cond(y.min() > 0, lambda: x // y, lambda: x + 1, ())

    fast, x = torch.compile(function, backend="plait"), torch.arange(4)
    with fallbacks() as messages:
        assert [fast(x, x).tolist(), fast(x, x + 1).tolist()] == [[1, 2, 3, 4], [0, 0, 0, 0]]
    assert messages == {"cond runs in eager PyTorch: a branch must check its operands"}


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_with_padding_and_an_empty_one(mode):
    def function(weight, indices, offsets):
        return functional.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=2)

    indices, offsets = torch.tensor([4, 0, 2, 4, 2, 1, 3]), torch.tensor([0, 4, 4, 5])
    check(function, torch.randn(5, 3), indices, offsets)


@pytest.mark.parametrize("axis", [0, 2])
def test_weight_norm(axis):
    def function(direction, length):
        return torch._weight_norm(direction, length, axis)

    direction = torch.randn(4, 3, 5)
    check(function, direction, torch.norm_except_dim(direction, 2, axis) * 2)


def test_unique_values_and_their_counts():
    def function(x):
        return *torch.unique(x, return_inverse=True, return_counts=True), torch.bincount(x.ravel())

    x = torch.tensor([[3, 1, 3], [0, 7, 1]])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_matches(compiled(function, fullgraph=True)(x), function(x))


def test_grouped_products_with_an_empty_group():
    def function(x, weights, ends):
        return torch._grouped_mm(x, weights.mT, offs=ends)

    x, weights = torch.randn(24, 16).bfloat16(), torch.randn(3, 8, 16).bfloat16()
    check(function, x, weights, torch.tensor([8, 8, 24], dtype=torch.int32))


def test_a_mixture_of_experts():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 30}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(**sizes, **heads, initializer_range=0.3, use_cache=False)
    check_module(transformers.MixtralForCausalLM(config), torch.randint(30, (2, 5)), lambda y: y[0])


@pytest.mark.parametrize("replaces", [False, True])
def test_multinomial_draws_by_its_weights(replaces):
    weights = torch.tensor([0.0, 1.0, 3.0, 0.0, 4.0]).expand(20_000, 5)
    draw = compiled(lambda weights: torch.multinomial(weights, 3, replaces))
    torch.manual_seed(0)
    found = draw(weights)
    shares = torch.bincount(found[:, 0], minlength=5) / len(found)
    assert torch.allclose(shares, weights[0] / 8, atol=0.02)
    assert set(found.flatten().tolist()) == {1, 2, 4}
    assert (found[:, 0] == found[:, 1]).any() == replaces
    with pytest.raises(plait.ArgumentError, match="a weight is negative"):
        draw(weights - 1)


def test_a_random_slope_is_also_the_gradient():
    x = torch.linspace(-2, 2, 1000, requires_grad=True)
    y = compiled(lambda x: functional.rrelu(x, 0.1, 0.3, training=True))(x)
    y.sum().backward()
    assert_matches(x.grad, (y / x).detach())
    assert 0.1 <= x.grad[:500].min() < 0.11 < 0.29 < x.grad[:500].max() <= 0.3
    assert (x.grad[500:] == 1).all()


def test_products_follow_the_switch_for_bfloat16():
    a, b = torch.randn(2, 64, 64)
    multiply, exact = compiled(lambda a, b: a @ b), a.double() @ b.double()
    torch.set_float32_matmul_precision("medium")
    try:
        rounded = multiply(a, b)
    finally:
        torch.set_float32_matmul_precision("highest")
    expected = plait.jit(plait.matmul, allow_bfloat16=True)(a.numpy(), b.numpy())
    assert_matches(rounded, torch.from_dlpack(expected))
    assert_matches(multiply(a, b), exact.float())


def test_slices_with_a_nan_are_all_distinct():
    def distinct(x):
        return torch.unique(x, dim=0, return_counts=True)

    x = torch.tensor([[1.0, 2.0], [1.0, 2.0], [3.0, torch.nan], [3.0, torch.nan]])
    assert distinct(x)[1].tolist() == [2, 1, 1]
    assert_matches(compiled(distinct, fullgraph=True)(x), distinct(x))
