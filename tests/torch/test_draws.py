"""Random numbers: their distributions, and that whatever is computed again draws them again."""

import itertools

import pytest
import torch
import torch._functorch.config
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import plait
from tests.torch.comparing import assert_matches, compiled, fallbacks


def test_dropout_follows_the_seed_and_its_gradient_the_mask():
    fast = compiled(lambda x: (functional.dropout(x, 0.25), functional.dropout(x, 0.25)))
    x = torch.ones(100_000, requires_grad=True)

    def draw(seed):
        torch.manual_seed(seed)
        return fast(x)

    first, second = draw(1)
    later = fast(x)[0]
    assert torch.equal(first, draw(1)[0])
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    for other in (second, later, draw(2)[0]):
        assert ((first == 0) & (other == 0)).float().mean() == pytest.approx(1 / 16, abs=0.005)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


DISTRIBUTIONS = {
    "rand": lambda x: torch.rand_like(x),
    "randn": lambda x: torch.randn(x.shape),
    "randint": lambda x: torch.randint(3, 9, x.shape),
    "randperm": lambda x: torch.randperm(len(x))[: len(x) // 2],
    "uniform": lambda x: x.clone().uniform_(2, 5),
    "normal": lambda x: torch.normal(x, 3.0),
    "normal in place": lambda x: x.clone().normal_(2, 3),
    "bernoulli": lambda x: torch.bernoulli(x),
    "exponential": lambda x: x.clone().exponential_(2),
    "geometric": lambda x: x.clone().geometric_(0.3),
    "log-normal": lambda x: x.clone().log_normal_(0, 0.5),
    "cauchy": lambda x: x.clone().cauchy_(1, 2).atan(),
    "alpha dropout": lambda x: functional.alpha_dropout(x, 0.3, training=True),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_random_numbers_have_pytorchs_distribution(name):
    x, draw = torch.full((100_000,), 0.3), DISTRIBUTIONS[name]
    found, expected = compiled(draw)(x).double(), draw(x).double()
    assert abs(found.mean() - expected.mean()) < 0.03 * expected.std()
    assert abs(found.std() / expected.std() - 1) < 0.03


@torch.library.custom_op("tests::noise", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise.register_fake(torch.empty_like)


def plaits_draws(x):
    x = functional.dropout(x, 0.25) * torch.rand_like(x)
    return functional.dropout(x * (torch.randn_like(x) - torch.randn_like(x)), 0.5)


def pytorchs_draws(x):
    """One takes a generator, one takes none, and the last falls back only in the first call."""
    x = x * (torch.poisson(torch.full_like(x, 5)) + noise(x.detach()))
    return functional.dropout(x, 0.5) * torch.rand(x.shape, dtype=torch.complex64).abs()


def late_fallback(x):
    x = functional.dropout(x, 0.25)
    return functional.dropout(torch.fft.irfft(torch.fft.rfft(x)), 0.5)


def graph_break(x):
    """It is two graphs in the forward pass of a reentrant checkpoint, and one afterwards."""
    x = functional.dropout(x, 0.25)
    if not torch.is_grad_enabled():
        torch._dynamo.graph_break()
    return functional.dropout(x, 0.5)


class NoisyGradient(torch.autograd.Function):
    """Only the backward pass uses its draw, so that is dead code without gradients."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(torch.rand_like(x))
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 + ctx.saved_tensors[0] * 1e-6)


def unused_draw(x):
    return functional.dropout(NoisyGradient.apply(x), 0.5)


@torch.compiler.nested_compile_region
def region(x):
    return functional.dropout(x, 0.25)


def regions(x):
    return functional.dropout(region(region(x) * 2), 0.5)


BLOCKS = [plaits_draws, pytorchs_draws, late_fallback, graph_break, unused_draw, regions]


def check_gradient(function, length=256):
    """Each block multiplies x by a random diagonal matrix, so the result shows its gradient."""
    x = (torch.rand(2, length) + 1).requires_grad_()
    with fallbacks():
        y = function(x)
        state = torch.get_rng_state()
        y.sum().backward()
    assert y.count_nonzero() > x.numel() / 10
    assert_matches(x.grad, (y / x).detach())
    assert torch.equal(torch.get_rng_state(), state)
    return y.detach() / x.detach()


def plain(function, **settings):
    return torch.compile(function, backend="plait", **settings)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_checkpoint_around_a_compiled_block(block, is_reentrant):
    fast = plain(block)
    first, second = (
        check_gradient(lambda x: checkpoint(fast, x, use_reentrant=is_reentrant)) for _ in range(2)
    )
    assert not torch.allclose(first, second)


@pytest.mark.parametrize(
    ("block", "is_reentrant"), [*zip(BLOCKS, itertools.cycle([False, True])), (plaits_draws, True)]
)
def test_checkpoints_inside_a_compiled_function(block, is_reentrant):
    def function(x):
        x = checkpoint(block, x * 2, use_reentrant=is_reentrant)
        return checkpoint(functional.dropout, x, 0.1, use_reentrant=is_reentrant)

    check_gradient(compiled(function) if block is plaits_draws else plain(function))


@pytest.mark.parametrize(
    ("block", "budget"), [*((block, 0.0) for block in BLOCKS), (plaits_draws, 0.3)]
)
def test_a_memory_budget(block, budget):
    with torch._functorch.config.patch(activation_memory_budget=budget):
        check_gradient(plain(block))


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("wrap", [lambda block: block, plain], ids=["eager", "compiled"])
def test_a_graph_break_inside_a_checkpoint_inside_a_compiled_step(wrap, is_reentrant):
    @wrap
    def block(x):
        x = functional.dropout(x, 0.25)
        torch._dynamo.graph_break()
        return functional.dropout(x, 0.5)

    def step(x):
        y = checkpoint(block, functional.dropout(x, 0.1), use_reentrant=is_reentrant)
        y.sum().backward()
        return y

    x = torch.ones(1000, requires_grad=True)
    with fallbacks():
        y = plain(step)(x)
    assert_matches(x.grad, y.detach())


def test_a_checkpoint_saves_seeds_in_place_of_masks_whatever_the_sizes():
    fast = compiled(
        lambda x: checkpoint(plaits_draws, x.flatten(), use_reentrant=False).view_as(x),
        dynamic=True,
    )
    saved = []

    def noting_sizes(x):
        saved.clear()
        with saved_tensors_hooks(lambda y: (saved.append(y.numel()), y)[1], lambda y: y):
            return fast(x)

    for length in (100, 300):
        check_gradient(noting_sizes, length)
        assert saved == [1] * 5 + [2 * length]


def test_attention_compiles_inside_a_checkpoint():
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x)

    x = torch.randn(1, 2, 5, 8, requires_grad=True)
    fast = compiled(lambda y: checkpoint(attend, y, use_reentrant=False))
    state = torch.get_rng_state()
    assert_matches(*(torch.autograd.grad(run(x).sum(), x) for run in (fast, attend)))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("block", [pytorchs_draws, late_fallback])
def test_the_first_call_draws_as_later_calls_do(block):
    fast, x, outcomes = plain(block), torch.ones(2, 256), []
    for _ in range(2):
        torch.manual_seed(1)
        with fallbacks():
            outcomes.append([fast(x), torch.get_rng_state()])
    assert all(map(torch.equal, *outcomes))


def test_equal_draws_are_not_merged():
    def function(x):
        draws = (torch.randn_like, lambda y: y.clone().uniform_(), noise)
        return [x * (draw(x.detach()) - draw(x.detach())) for draw in draws]

    with fallbacks():
        for difference in plain(function)(torch.ones(1000, requires_grad=True)):
            assert difference.std() > 0.3


def test_the_backward_pass_has_draws_of_its_own():
    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * torch.rand_like(x)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * torch.rand_like(ctx.saved_tensors[0])

    x = torch.ones(1000, requires_grad=True)
    y = compiled(lambda v: Noisy.apply(v), fullgraph=True)(x)
    gradients = [torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for _ in range(2)]
    correlations = torch.stack([y.detach(), *gradients]).corrcoef()
    assert (correlations - torch.eye(3)).abs().max() < 0.15


def test_a_draw_in_a_branch_cannot_be_differentiated():
    fast = plain(
        lambda x: torch.cond(x.sum() > 0, lambda y: functional.dropout(y), torch.sin, (x,))
    )
    with fallbacks():
        assert fast(torch.ones(100)).unique().tolist() == [0, 2]
        with pytest.raises(Exception, match="draw them outside it"):
            fast(torch.ones(100, requires_grad=True))


def test_bounds_that_change_take_one_program():
    fast = compiled(lambda low, high: torch.randint(low, high, (1000,)), dynamic=True)
    counts = []
    for low, high in [(2, 5), (3, 7), (4, 9)]:
        assert fast(low, high).unique().tolist() == [*range(low, high)]
        counts.append(plait.compile_count())
    assert counts[1] == counts[2]
