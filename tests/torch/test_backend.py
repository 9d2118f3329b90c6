"""What crosses between PyTorch and Plait: sizes, strides, aliases, mutations and types."""

import concurrent.futures
import copy
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import plait
from plait.torch._schedule import Options, schedule
from tests.torch.comparing import assert_matches, compiled, fallbacks


def gradients(function, *inputs):
    result = function(*inputs)
    wanted = [x for x in inputs if x.requires_grad]
    wanted += list(function.parameters()) if isinstance(function, nn.Module) else []
    cotangent = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return result, torch.autograd.grad(result, wanted, cotangent.to(result.dtype))


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 8, 3, stride=2),
    )


@pytest.mark.parametrize("is_training", [False, True])
def test_sizes_that_change_take_few_compiles(is_training):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    fast = compiled(layer, dynamic=True)
    counts = []
    for batch, length in [(2, 5), (3, 7), (4, 9), (7, 33), (2, 17)]:
        x = torch.randn(batch, length, 16)
        if is_training:
            assert_matches(gradients(fast, x), gradients(layer, x))
        else:
            with torch.no_grad():
                assert_matches(fast(x), layer(x))
        counts.append(plait.compile_count())
    assert counts[1] == counts[-1]


def test_numbers_from_sizes_and_arguments():
    def function(x, count, factor):
        return (
            x[: count // 2].sum(0) / x.shape[0] ** 0.5 * factor + torch.arange(x.shape[1]) * count
        )

    fast = compiled(function, dynamic=True)
    for rows, count, factor in [(6, 4, 0.5), (9, 7, 1.5), (12, 10, -2.0)]:
        x = torch.randn(rows, rows + 1)
        assert_matches(fast(x, count, factor), function(x, count, factor))


LAYOUTS = {
    "transposed": lambda x: x.transpose(0, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "with gaps": lambda x: x[1:, :, ::2, 1:],
    "expanded": lambda x: x[:, :1].expand(-1, 5, -1, -1),
    "overlapping": lambda x: x.unfold(3, 3, 1)[0],
    "negated": lambda x: torch.complex(x, x + 1).conj().imag,
    "conjugated": lambda x: torch.complex(x, x + 1).conj(),
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_have_any_strides_and_outputs_have_those_of_eager_mode(layout, is_dynamic):
    def function(x):
        return x * 2, x.sum(-1), (x + 1).transpose(0, 1)

    fast = compiled(function, dynamic=is_dynamic)
    for shape in [(3, 4, 5, 6), (4, 3, 7, 5)]:
        x = LAYOUTS[layout](torch.randn(shape))
        found, expected = fast(x), function(x)
        assert_matches(found, expected)
        if x.numel():
            assert [y.stride() for y in found] == [y.stride() for y in expected]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_images_keep_their_layout_and_buffers_are_updated(layout):
    model = convolutional().to(memory_format=layout)
    twin = copy.deepcopy(model)
    fast = compiled(twin)
    for size in (12, 12, 17):
        x = torch.randn(4, 3, size, size).contiguous(memory_format=layout).requires_grad_()
        found, expected = gradients(fast, x), gradients(model, x)
        assert_matches(found, expected)
        assert found[0].stride() == expected[0].stride()
    assert_matches(twin.state_dict(), model.state_dict())
    with torch.no_grad():
        assert_matches(fast.eval()(x), model.eval()(x))


def test_results_alias_what_they_would_in_eager_mode():
    def function(x):
        y = x + 1
        return y, y[1:].t(), x.view(-1), x.clone(), x + 1, torch.zeros(2), torch.tensor([1.0])

    def owners(x, results):
        addresses = [y.untyped_storage().data_ptr() for y in (x, *results)]
        return [addresses.index(address) for address in addresses]

    x, fast = torch.randn(3, 4), compiled(function)
    for _ in range(2):
        found = fast(x)
        assert_matches(found, function(x))
        assert owners(x, found) == owners(x, function(x))
        for result in found[3:]:
            result += 1


def test_inputs_are_mutated_even_where_they_overlap():
    def function(x, y):
        x.mul_(2)
        x[0] = y[1]
        return y + 1

    results = []
    for run in (function, torch.compile(function, backend="plait")):
        base = torch.arange(12.0).view(4, 3)
        with fallbacks():
            results.append([run(base[:3], base[1:]), run(base[:, 0], torch.ones(2)), base])
    assert_matches(*results)


def test_a_write_to_a_slice_keeps_the_storage_around_it():
    def function(x):
        x[0] = 1
        return x.as_strided((2,), (1,), 4) * 1

    with fallbacks():
        assert torch.compile(function, backend="plait")(torch.arange(10.0)[2:]).tolist() == [4, 5]


@pytest.mark.parametrize(
    "then",
    [lambda y: (y.conj() * 1j).real, lambda y: y.conj().imag, lambda y: y.real.sgn()],
    ids=["conjugated", "negated", "all zeros"],
)
def test_a_gradient_may_come_with_a_flag_in_place_of_its_values(then):
    def function(x):
        return x * (2 + 1j)

    x = torch.randn(3, dtype=torch.complex64, requires_grad=True)
    found, expected = (
        torch.autograd.grad(then(run(x)).sum(), x) for run in (compiled(function), function)
    )
    assert_matches(found, expected)


TENTHS = torch.tensor([0.1, 0.2, 0.7], dtype=torch.float64)
ROUNDINGS = {
    "a product in float16": (
        lambda x: torch.baddbmm(x[..., :2], x, x.mT, beta=0, alpha=1 / 64),
        torch.full((1, 2, 64), 40.0).half(),
    ),
    "a bias in bfloat16": (
        lambda x: torch.addmm(-256 * x[0, :1], x, x.T),
        torch.ones(2, 257).bfloat16(),
    ),
    "the length of a range": (lambda x: torch.arange(0, len(x), 0.3), TENTHS),
    "a number among doubles": (lambda x: torch.searchsorted(x, 0.1), TENTHS),
    "floats that are summed as bytes": (
        lambda x: (x.sum(dtype=torch.int8), x.cumsum(0, dtype=torch.uint8)),
        torch.tensor([-1.5, 300.7, 0.3, 1.0001]),
    ),
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_values_are_rounded_where_eager_mode_rounds_them(name):
    function, x = ROUNDINGS[name]
    assert_matches(compiled(function, dynamic=True)(x), function(x))


def test_tensors_cross_uncopied():
    x = torch.randn(1 << 20)
    fast = compiled(lambda y: y.view(1024, 1024).t()[::2] * 2)
    fast(x)
    with torch.profiler.profile(profile_memory=True) as profile:
        y = fast(x)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) == y.nbytes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8))
    x, fast = torch.randn(32, 16), compiled(model)
    with torch.autocast("cpu", dtype):
        found, expected = (gradients(run, x) for run in (fast, model))
        with torch.no_grad():
            assert_matches(fast(x), model(x))
    assert found[0].dtype == dtype
    assert_matches(found[0], expected[0])
    assert [y.dtype for y in found[1]] == [y.dtype for y in expected[1]]
    # The gradients are float32, but have been through the half type.
    assert_matches(*([y.to(dtype) for y in both[1]] for both in (found, expected)))


@torch.library.custom_op("tests::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    return x * 3


tripled.register_fake(torch.empty_like)


def test_a_missing_operator_runs_eagerly_and_is_reported_once():
    def function(x):
        return torch.mode(tripled(tripled(x.sin()).cos()) + 1).values.exp()

    x, before = torch.randn(2, 2), plait.compile_count()
    with fallbacks() as messages:
        assert_matches(torch.compile(function, backend="plait")(x), function(x))
    assert sorted(message.split()[0] for message in messages) == [
        "aten.mode.default",
        "tests.tripled.default",
    ]
    assert plait.compile_count() - before == 4
    with warnings.catch_warnings(action="error", category=plait.FallbackWarning):
        torch.compile(lambda y: tripled(y), backend="plait")(x)


def test_an_operator_that_plait_lacks_for_these_arguments_only():
    def function(x):
        return torch.fft.rfft(x.sin()).abs() + 1

    fast = torch.compile(function, backend="plait", dynamic=True)
    with fallbacks() as messages:
        for length in (16, 24, 1000, 20):
            x = torch.randn(3, length)
            assert_matches(fast(x), function(x))
    assert messages == {"aten._fft_r2c.default runs in eager PyTorch: it is longer than 128"}


@pytest.mark.parametrize("target", [{"size": (4, 11)}, {"scale_factor": 0.6}])
def test_antialiased_resizing_runs_in_plait(target):
    def function(x):
        return functional.interpolate(x, mode="bicubic", antialias=True, **target)

    x = torch.randn(2, 3, 9, 8, requires_grad=True)
    assert_matches(gradients(compiled(function), x), gradients(function, x))


@torch._dynamo.config.patch(allow_rnn=True)
@torch.no_grad()
def test_an_lstm_infers_in_plait():
    model, x = nn.LSTM(5, 4, num_layers=2, bidirectional=True), torch.randn(6, 3, 5)
    assert_matches(compiled(model, fullgraph=True)(x), model(x))


def test_an_eager_backward_gets_the_strides_that_it_was_traced_with():
    class Resized(nn.Conv2d):
        def forward(self, x):
            features = super().forward(x).sin()
            smaller = functional.interpolate(features, 3, mode="lanczos", antialias=True)
            return smaller.sum() + torch.mode(features.view(2, -1)).values.sum()

    model, inputs = Resized(3, 4, 3), [torch.randn(2, 3, 8, 8)]
    with fallbacks():
        found = gradients(torch.compile(model, backend="plait"), *inputs)
    assert_matches(found, gradients(model, *inputs))


def test_sizes_that_depend_on_data_and_branches():
    def function(x):
        rows = x[x.sum(1) > 0]
        return rows.exp().sum(0), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) * 2

    fast = torch.compile(function, backend="plait", fullgraph=True)
    with fallbacks():
        for x in (torch.randn(9, 3), torch.ones(9, 3), -torch.ones(9, 3)):
            assert_matches(fast(x), function(x))


def test_operands_that_eager_mode_refuses_too_leave_the_operator_with_plait():
    graph = make_fx(lambda x: (x.amax(0),), tracing_mode="symbolic")(torch.ones(2, 3))
    run = schedule(graph, Options())
    with fallbacks(), pytest.raises(IndexError):
        run(torch.ones(0, 3))
    with torch.profiler.profile() as profile:
        assert run(torch.ones(4, 3))[0].tolist() == [1, 1, 1]
    assert "aten::amax" not in [event.name for event in profile.events()]


def test_options():
    x = torch.randn(2, 2)
    with pytest.raises(Exception, match=r"cannot compile aten\.mode"):
        compiled(lambda x: torch.mode(x))(x)
    with pytest.raises(Exception, match=r"has the options .*, not \['fast'\]"):
        torch.compile(torch.sin, backend="plait", options={"fast": True})(x)
    assert_matches(torch.compile(torch.cos, backend="plait", mode="max-autotune")(x), x.cos())


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_is_an_error(index):
    x = torch.randn(5, 5)
    for function in (
        lambda i: functional.embedding(i, x),
        lambda i: x.gather(0, i[None]),
        lambda i: x.index_select(1, i),
        lambda i: x.index_add(0, i, x[:1]),
        lambda i: x.index_copy(0, i, x[:1]),
        lambda i: functional.cross_entropy(x[:1], i),
    ):
        fast = compiled(function)
        with pytest.raises(plait.ArgumentError, match="out of range"):
            fast(torch.tensor([index]))
        assert_matches(fast(torch.tensor([4])), function(torch.tensor([4])))


REFUSED = {
    "//": (lambda x: 7 // x, 2, 0, "divided by 0"),
    "%": (lambda x: 7 % x, 2, 0, "divided by 0"),
    "fmod": (lambda x: torch.fmod(x + 7, x), 2, 0, "divided by 0"),
    "div": (lambda x: torch.div(x + 7, x, rounding_mode="trunc"), 2, 0, "divided by 0"),
    "bernoulli": (torch.bernoulli, 1.0, 1.5, "between 0 and 1"),
    "bernoulli of NaN": (lambda x: x.clone().bernoulli_(x), 0.0, torch.nan, "between 0 and 1"),
    "normal": (lambda x: torch.normal(x, x), 0.0, -1.0, "deviation is negative"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_value_that_eager_mode_refuses_is_an_error_and_nothing_is_written(name):
    function, good, bad, complaint = REFUSED[name]
    calls, x = torch.zeros(()), torch.full((67,), good)
    fast = compiled(lambda y: (calls.add_(1), function(y))[1])
    assert_matches(fast(x), function(x))
    x[-1] = bad
    with pytest.raises(RuntimeError):
        function(x)
    with pytest.raises(plait.ArgumentError, match=complaint):
        fast(x)
    assert calls == 1


def test_a_divisor_of_zero_is_refused_only_where_eager_mode_refuses_it():
    fast = compiled(lambda x, y: x // y, dynamic=True)
    whole, zeros = torch.arange(1, 4), torch.zeros(3, dtype=torch.int64)
    for x, y in [(whole, 2), (whole, 3), (whole * 1.0, zeros), (whole.expand(0, 3), zeros)]:
        assert_matches(fast(x, y), x // y)
    with pytest.raises(plait.ArgumentError, match="divided by 0"):
        fast(whole, 0)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_inputs_that_overlap_only_in_a_later_call(needs_gradient):
    def function(x, y, scale):
        x.add_(1)
        return y * scale

    fast, scale = torch.compile(function, backend="plait"), torch.ones(3)
    scale.requires_grad_(needs_gradient)
    for first, second, overlap in [(0, 3, False), (0, 1, True), (2, 0, True), (3, 0, False)]:
        results = []
        with fallbacks() as messages:
            for run in (fast, function):
                base = torch.arange(6.0)
                results.append([run(base[first:][:3], base[second:][:3], scale), base])
        assert_matches(*results)
        assert bool(messages) == overlap


def test_forward_mode_derivatives_are_not_lost():
    def function(x):
        return x.sin() * 2

    x, tangent = torch.randn(2, 3)
    fast = torch.compile(function, backend="plait")
    fast(x)
    with forward_ad.dual_level(), fallbacks() as messages:
        dual = forward_ad.make_dual(x, tangent)
        assert_matches(forward_ad.unpack_dual(fast(dual)).tangent, x.cos() * 2 * tangent)
        with pytest.raises(plait.UnsupportedError, match="dual tensor"):
            compiled(function)(dual)
    assert len(messages) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_and_gradients_can_grow(dynamic):
    def function(x):
        y = x.sin()
        return y * 2, y.t() + 1, (y - 1)[1:], x[x > 0] * 3, x.new_zeros(0, 2) + y[:0, :2]

    x = torch.randn(3, 4, requires_grad=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), fallbacks():
        results = torch.compile(function, backend="plait", dynamic=dynamic)(x)
    (gradient,) = torch.autograd.grad(results[0].sum(), x)
    assert_matches([results, gradient], [function(x), 2 * x.cos()])
    for result in (gradient, *(y.detach() for y in results)):
        before = result.as_strided([result.numel()], [1]).clone()
        grown = result.data.resize_(1000)
        assert_matches(grown[: len(before)], before)
        assert grown.fill_(1).sum() == 1000


def test_threads_may_call_at_once():
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 8)).requires_grad_(False)
    fast, inputs = compiled(model), torch.randn(64, 128, 64)
    fast(inputs[0])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(fast, inputs)), [model(x) for x in inputs])


def test_a_program_may_run_on_another_device_of_plaits():
    model, x = convolutional(), torch.randn(2, 3, 10, 10)
    with plait.use_device("reference"):
        assert_matches(gradients(compiled(model), x), gradients(model, x))


def python(program, **settings):
    return subprocess.run([sys.executable, "-c", program], check=True, timeout=300, **settings)


def test_it_needs_no_compiler_starts_no_threads_of_its_own_and_survives_a_fork():
    program = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.randn(512, 512)
        torch.compile(lambda y: y[:1].sum(), backend="plait")(x)
        expected, threads = (x @ x).relu(), len(os.listdir("/proc/self/task"))
        fast = torch.compile(lambda y: (y @ y).relu(), backend="plait")
        found = fast(x)
        assert torch.allclose(found, expected, atol=1e-3)
        assert len(os.listdir("/proc/self/task")) == threads
        if not (child := os.fork()):
            signal.alarm(60)
            # PyTorch's own comparison would wait for the threads of OpenMP.
            os._exit(0 if (fast(x).numpy() == found.numpy()).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    python(program, env={"PYTHONPATH": ":".join(sys.path), "PATH": "/nowhere"})


def test_a_forked_child_may_be_the_first_to_import_the_backend():
    program = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.ones(1024, 1024) + 1
        if not (child := os.fork()):
            signal.alarm(60)
            found = torch.compile(lambda y: y @ y, backend="plait")(x)
            os._exit(0 if (found.numpy() == 4096).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    python(program)


USES = {
    "plait": "assert float(plait.sum(plait.exp(plait.asarray([0.0] * 99)))) == 99",
    "torch": "assert torch.compile(torch.exp, backend='plait')(torch.zeros(99)).sum() == 99",
    "jax": "assert jax.jit(lambda x: jax.numpy.exp(x).sum())(jax.numpy.zeros(99)) == 99",
    "numba": "assert numba.njit(lambda n: n * 3)(33) == 99",
}


@pytest.mark.parametrize(
    "order",
    ["plait torch jax numba", pytest.param("numba jax torch plait", marks=pytest.mark.slow)],
)
def test_the_order_of_imports_does_not_matter(order):
    """Each of the others brings an LLVM of its own."""
    python("\n".join([*(f"import {x}\n{USES[x]}" for x in order.split()), *USES.values()]))
