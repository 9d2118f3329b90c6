"""A graph writes only the elements of an input that eager mode writes."""

import pytest
import torch

import plait
from tests.torch.comparing import assert_matches, compiled, fallbacks

# What another thread would do in the middle of a call.
meanwhile = []


@torch.library.custom_op("tests::pause", mutates_args=())
def pause(x: torch.Tensor) -> torch.Tensor:
    for action in meanwhile:
        action()
    return x.clone()


pause.register_fake(torch.empty_like)
pause.register_autograd(lambda _, gradient: gradient)


@torch.library.custom_op("tests::fill_first_row", mutates_args=["x"])
def fill_first_row(x: torch.Tensor, row: torch.Tensor) -> None:
    x[0] = row


def in_turn(x, i, v):
    x[0] = v[0]
    x[1] = x[0] * 2
    x[0][1:3] += x[1, :2]
    x.index_add_(0, i, v, alpha=2)


def first_rows(x):
    return (torch.arange(len(x)) < 2)[:, None].expand(x.shape)


# None of these writes the last row of `x`. `i` is [2, 0], and `v` has two rows.
WRITES = {
    "a row": lambda x, i, v: x.__setitem__(1, v[0]),
    "a slice": lambda x, i, v: x[:2].add_(v),
    "indices in a row": lambda x, i, v: x[1].index_put_((i,), v[0, :2]),
    "indices in a slice": lambda x, i, v: x[:3].__setitem__((slice(None), i), v[0, :2]),
    "index_put_": lambda x, i, v: x.index_put_((i - 5,), v, accumulate=True),
    "index_copy_": lambda x, i, v: x.index_copy_(0, i, v),
    "index_fill_": lambda x, i, v: x.t().index_fill_(1, i, 3),
    "scatter_": lambda x, i, v: x.scatter_(0, i[:, None].expand(2, 4), v),
    "scatter_reduce_": lambda x, i, v: x.scatter_reduce_(0, i[None], v, "amax"),
    "a diagonal": lambda x, i, v: x.diagonal().copy_(v[0]),
    "a mask": lambda x, i, v: x.__setitem__(first_rows(x), 7),
    "masked_fill_": lambda x, i, v: x.masked_fill_(first_rows(x), 7),
    "masked_scatter_": lambda x, i, v: x.masked_scatter_(first_rows(x), v),
    "put_": lambda x, i, v: x.put_(i, v[0, :2]),
    "fill_diagonal_": lambda x, i, v: x.fill_diagonal_(3),
    "tril_": lambda x, i, v: x.tril_(),
    "a reshaped view": lambda x, i, v: x.view(-1)[3:7].copy_(v[0]),
    "a piece": lambda x, i, v: x.split(2)[1].mul_(v),
    "a custom operator": lambda x, i, v: fill_first_row(x, v[0]),
    "several in turn": in_turn,
}


def check(write, *, needs_gradient=False, dynamic=False, make=lambda x: x):
    def function(x, i, v, scale):
        write(x, i, v)
        return pause(x[:4] * scale)

    fast, results = torch.compile(function, backend="plait", fullgraph=True, dynamic=dynamic), []
    start, i, v = torch.randn(5, 4) * 9, torch.tensor([2, 0]), torch.randn(2, 4) * 9
    for run in (fast, function):
        x, scale = make(start.clone()), torch.ones(4, requires_grad=needs_gradient)
        meanwhile[:] = [lambda x=x: x.data[4].fill_(100)]
        with fallbacks():
            y = run(x, i, v.to(x.dtype), scale)
        assert x[4].tolist() == [100] * 4
        results.append([x, y, torch.autograd.grad(y.sum(), scale) if needs_gradient else ()])
    assert_matches(*results)


@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_another_row_during_the_call_is_kept(name):
    check(WRITES[name])


@pytest.mark.parametrize("name", ["several in turn", "a reshaped view"])
def test_so_it_is_in_training_with_dynamic_sizes_and_with_gaps(name):
    check(WRITES[name], needs_gradient=True)
    torch.compiler.reset()
    check(WRITES[name], dynamic=True, make=lambda x: x.repeat(2, 2)[5:, ::2])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex128, torch.uint16])
def test_changes_are_found_in_any_type(dtype):
    check(WRITES["a reshaped view"], make=lambda x: x.abs().to(dtype))


def test_the_sign_of_a_zero_counts_as_a_change():
    x = torch.tensor([[0.0, torch.nan], [1, 2]])
    compiled(lambda y: y.view(-1)[:1].neg_())(x)
    assert x[0, 0].signbit()


@pytest.mark.parametrize("name", ["index_copy_", "a reshaped view"])
def test_a_write_is_differentiated(name):
    def function(x, i, v):
        WRITES[name](x, i, v.sin())
        return x.sum(0)

    leaves, results = [torch.randn(n, 4, requires_grad=True) for n in (5, 2)], []
    for run in (compiled(function), function):
        x = leaves[0] * 2
        y = run(x, torch.tensor([2, 0]), leaves[1])
        results.append([x, y, torch.autograd.grad((x * y).sum(), leaves)])
    assert_matches(*results)


def test_a_backward_pass_writes_only_its_own_rows():
    class Recorded(torch.autograd.Function):
        @staticmethod
        def forward(context, x, log):
            context.save_for_backward(log)
            return x * 2

        @staticmethod
        def backward(context, gradient):
            context.saved_tensors[0][0] = gradient
            return pause(context.saved_tensors[0][0] * 2), None

    x, log = torch.ones(3, requires_grad=True), torch.zeros(2, 3)
    with fallbacks():
        y = torch.compile(lambda x: Recorded.apply(x, log), backend="plait", fullgraph=True)(x)
        meanwhile[:] = [lambda: log.data[1].fill_(100)]
        y.sum().backward()
    assert (log.tolist(), x.grad.tolist()) == ([[1] * 3, [100] * 3], [2] * 3)


def test_old_values_are_read_before_any_write():
    def function(x, y, i):
        x[i] = y[:2]
        y[i] = x[1:3]
        i[0] = 1
        y[i] = x[2:]
        old = x[3].clone()
        x[3] = x[0]
        return old

    results = []
    for run in (compiled(function), function):
        inputs = torch.arange(4.0), torch.arange(4.0) + 10, torch.tensor([2, 0])
        results.append([run(*inputs), inputs])
    assert_matches(*results)


@pytest.mark.parametrize(
    ("name", "bad"), [("index_copy_", -1), ("index_put_", -1), ("scatter_", 5), ("index_fill_", 5)]
)
def test_a_bad_index_leaves_every_input_as_it_was(name, bad):
    def function(first, x, i, v):
        first[0] = 1
        WRITES[name](x, i, v)

    first, x = torch.zeros(2), torch.zeros(5, 4)
    with pytest.raises(plait.ArgumentError, match="out of range"):
        compiled(function)(first, x, torch.tensor([1, bad]), torch.ones(2, 4))
    assert not first.any()
    assert not x.any()


def test_a_small_write_copies_nothing_else():
    def step(cache, position, token):
        cache.index_copy_(1, position, token * 2)
        cache[0, 3] = token[0, 0]

    cache, position, token = torch.zeros(2, 4096, 128), torch.tensor([17]), torch.ones(2, 1, 128)
    fast = compiled(step)
    plait.release_memory()
    plait.set_memory_limit(plait.memory_in_use() + cache.nbytes // 4)
    try:
        with torch.profiler.profile(profile_memory=True) as profile:
            fast(cache, position, token)
    finally:
        plait.set_memory_limit(None)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < cache.nbytes // 4
    assert cache.sum() == 5 * 128


@pytest.mark.parametrize("name", WRITES)
def test_a_graph_may_read_what_it_wrote(name):
    def function(x, i, v):
        before = x.sum(0)
        WRITES[name](x, i, v)
        return before, x @ v.t(), x[0].clone()

    start, i, v = torch.randn(5, 4), torch.tensor([2, 0]), torch.randn(2, 4)
    results = []
    for run in (torch.compile(function, backend="plait", fullgraph=True), function):
        x = start.clone()
        with fallbacks():
            results.append([x, run(x, i, v), run(x, i, v)])
    assert_matches(*results)


@pytest.mark.parametrize(("row", "divisor"), [(5, 1), (-1, 1), (1, 0)])
def test_a_failed_call_leaves_the_caches_that_it_reads_as_they_were(row, divisor):
    def step(first, second, rows, divisor):
        first.index_copy_(0, rows[:1], torch.ones(1, 4))
        second.index_copy_(0, rows[1:], torch.ones(1, 4))
        total = first.t() @ second
        return total if divisor is None else total + rows[0] // divisor

    caches = torch.zeros(5, 4), torch.zeros(5, 4)
    with pytest.raises(plait.ArgumentError):
        compiled(step)(*caches, torch.tensor([1, row]), None if divisor else torch.tensor(0))
    assert not any(cache.any() for cache in caches)


def test_a_write_waits_for_a_fallback_that_follows_a_divided_segment():
    def step(cache, at):
        # Plait finds out only while tracing that it cannot repeat by a tensor.
        cache.index_put_((at,), 50.0 + torch.repeat_interleave(at, output_size=1))
        return torch.linalg.cholesky(-cache.view(2, 2) * 2)

    cache = torch.arange(4.0)
    with fallbacks(), pytest.raises(torch.linalg.LinAlgError):
        torch.compile(step, backend="plait")(cache, torch.tensor([1]))
    assert cache.tolist() == [0, 1, 2, 3]


def test_a_backward_pass_reads_an_alias_before_it_writes():
    class Aliased(torch.autograd.Function):
        @staticmethod
        def forward(context, x, *saved):
            context.save_for_backward(*saved)
            return x * 2

        @staticmethod
        def backward(context, gradient):
            cache, alias, at = context.saved_tensors
            old = alias * gradient
            cache.index_put_((at,), gradient[:1] * 50)
            return old + cache, None, None, None

    x, cache = torch.ones(4, requires_grad=True), torch.arange(4.0)
    fast = compiled(lambda *given: Aliased.apply(*given))
    fast(x, cache, cache.data, torch.tensor([1])).sum().backward()
    assert x.grad.tolist() == [0, 51, 4, 6]
