"""Modules, optimisers and schedules. against_torch.py compares them with PyTorch's."""

import gpt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait as pl
from plait import nn, optim

pytestmark = pytest.mark.portable(one_in=32)


class Nested(nn.Module):
    def __init__(self):
        self.tokens = nn.Embedding(5, 3)
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.tokens.weight
        self.stages = [nn.BatchNorm(3), {"drop": nn.Dropout(), "gain": pl.ones(3)}]
        self.order = pl.arange(3)
        self.register_buffer("offset", pl.zeros(3))
        self.tokens.owner = self
        self.title = "not a tensor"


def values(state):
    return {name: np.array(tensor) for name, tensor in state.items()}


def test_a_module_finds_its_tensors_and_counts_tied_ones_once():
    model = Nested()
    parameters = {"tokens.weight", "stages.0.weight", "stages.0.bias", "stages.1.gain"}
    statistics = {"stages.0.running_mean", "stages.0.running_var", "stages.0.num_batches_tracked"}
    assert set(model.parameters()) == parameters
    assert set(model.state()) == parameters | statistics | {"order", "offset"}
    model.parameters()["tokens.weight"][...] = 2
    assert_array_equal(model.head.weight, np.full((5, 3), 2))
    assert model.head.bias is None


def test_a_module_may_hold_a_list_that_contains_itself():
    model = nn.Module()
    model.items = [pl.ones(2)]
    model.items.append(model.items)
    assert set(model.parameters()) == {"items.0"}


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: {"x": x}])
def test_a_module_refuses_attributes_that_nest_too_deeply(wrap):
    model = nn.Module()
    model.items = pl.ones(2)
    for _ in range(200_000):
        model.items = wrap(model.items)
    with pytest.raises(RecursionError, match="attributes of a module"):
        model.parameters()


def test_a_tied_weight_gets_both_gradients():
    model = Nested()
    gradients = pl.grad(lambda m: pl.sum(m.head(m.tokens(pl.asarray([1])))))(model)
    weight = np.asarray(model.head.weight)
    expected = np.tile(weight[1], (5, 1))
    expected[1] += weight.sum(0)
    assert_allclose(gradients["tokens.weight"], expected, atol=1e-5)


def test_load_state_is_all_or_nothing_and_knows_tied_names():
    model = Nested()
    before = values(model.state())
    changed = {name: value + 1 for name, value in before.items()}
    bad = {**changed, "offset": np.zeros(4, np.float32), "stray": np.zeros(1)}
    del bad["order"]
    with pytest.raises(
        pl.ArgumentError, match=r'(?s)missing: "order".*"stray".*"offset".*f32\[4\]'
    ):
        model.load_state(bad)
    np.testing.assert_equal(values(model.state()), before)
    model.load_state({"head.weight": changed["tokens.weight"], "stray": bad["stray"]}, strict=False)
    assert_array_equal(model.tokens.weight, changed["tokens.weight"])


def test_a_compiled_function_follows_the_mode_and_replaced_weights():
    model = nn.Sequential(nn.Dropout(1.0), pl.abs, nn.Linear(2, 1, bias=False))
    model[-1].weight = pl.ones((1, 2))
    forward = pl.jit(lambda x: model(x))
    assert float(forward(pl.ones(2))[0]) == 0
    assert not model.eval()[0].training
    assert float(forward(pl.ones(2))[0]) == 2
    model[2].weight = pl.full((1, 2), 3.0)
    assert float(forward(pl.ones(2))[0]) == 6
    model.train()
    assert float(forward(pl.ones(2))[0]) == 0
    assert (len(model), list(model.parameters())) == (3, ["2.weight"])


def test_initial_weights_have_pytorchs_spread():
    for weight, bound in [
        (nn.Linear(100, 50).weight, 0.1),
        (nn.Conv2d(8, 100, 5, groups=2).weight, 0.1),
        (nn.ConvTranspose1d(50, 25, 4).weight, 0.1),
        (nn.MultiheadAttention(24, 2).in_proj_weight, 0.25),
    ]:
        assert 0.98 * bound < np.abs(weight).max() <= bound * (1 + 1e-6)
    table = np.asarray(nn.Embedding(100, 50, padding_idx=-1).weight)
    assert abs(table[:-1].std() - 1) < 0.05
    assert not table[-1].any()


def test_self_attention_agrees_with_separate_projections():
    layer = nn.MultiheadAttention(6, 2)
    x = np.random.default_rng(0).standard_normal((2, 5, 6), np.float32)
    separate = layer(x, x.copy(), mask=np.tri(5, dtype=bool))
    assert_allclose(layer(x, is_causal=True), separate, atol=1e-6)


def descend(build, gradients):
    weights = {"w": pl.asarray([1.0, -2.0], dtype=pl.float64)}
    optimizer = build(weights)
    for gradient in gradients:
        optimizer.step({"w": gradient})
    return weights["w"]


GRADIENTS = np.array([[0.5, -1], [2, 0], [-1, 3]])


@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd(nesterov):
    weight, velocity = np.array([1.0, -2]), 0
    for gradient in GRADIENTS:
        decayed = gradient + 0.01 * weight
        velocity = 0.9 * velocity + decayed
        weight -= 0.1 * (decayed + 0.9 * velocity if nesterov else velocity)
    actual = descend(
        lambda w: optim.SGD(w, 0.1, 0.9, weight_decay=0.01, nesterov=nesterov), GRADIENTS
    )
    assert_allclose(actual, weight, rtol=1e-12)


def test_adamw():
    weight, mean, square = np.array([1.0, -2]), 0, 0
    for step, gradient in enumerate(GRADIENTS, 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        weight -= 0.1 * (direction + 0.01 * weight)
    assert_allclose(descend(lambda w: optim.AdamW(w, 0.1), GRADIENTS), weight, rtol=1e-12)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.constant_schedule(2), [2, 2]),
        (optim.linear_schedule(4, 2, 1), [4, 2.5, 1, 1]),
        (optim.cosine_schedule(4, 3), [4, 3, 1, 0, 0]),
        (optim.step_schedule(4, 2, 0.5), [4, 4, 2, 2, 1]),
        (optim.warmup_schedule(2, optim.linear_schedule(4, 2)), [2, 4, 4, 2, 0]),
        (optim.warmup_schedule(0, 3), [3, 3]),
        (lambda step: 1 / (1 + step), [1, 1 / 2, 1 / 3]),
    ],
)
def test_a_schedule_runs_in_one_program(schedule, rates):
    weight = pl.asarray(0.0)
    optimizer = optim.SGD({"w": weight}, schedule)
    step = pl.jit(lambda: optimizer.step({"w": pl.asarray(-1.0)}))
    before, seen = pl.compile_count(), []
    for _ in rates:
        step()
        seen.append(float(weight))
    assert pl.compile_count() == before + 1
    assert_allclose(seen, np.cumsum(rates), rtol=1e-6)


def test_setting_the_rate_compiles_nothing():
    weight = pl.asarray(0.0)
    optimizer = optim.SGD({"w": weight}, 1)
    step = pl.jit(lambda: optimizer.step({"w": pl.asarray(-1.0)}))
    step()
    before = pl.compile_count()
    optimizer.learning_rate = 0.25
    step()
    assert (float(weight), float(optimizer.learning_rate)) == (1.25, 0.25)
    assert pl.compile_count() == before


def test_half_parameters_have_float32_state():
    layer = nn.Linear(2, 2, dtype=pl.bfloat16)
    optimizer = optim.AdamW(layer, 0.5, weight_decay=0)
    before = np.asarray(layer.bias).astype(np.float32)
    optimizer.step(pl.grad(lambda m: pl.sum(m(pl.ones(2, dtype=pl.bfloat16))))(layer))
    assert optimizer.state()["exp_avg_sq.bias"].dtype == pl.float32
    assert_array_equal(layer.bias, (before - 0.5).astype(pl.bfloat16))


def test_clipping():
    gradients = {"a": pl.asarray([3.0]), "b": pl.asarray([-4.0])}
    clipped, norm = optim.clip_grad_norm(gradients, 1)
    assert float(norm) == 5
    assert_allclose([clipped["a"], clipped["b"]], [[0.6], [-0.8]], rtol=1e-6)
    assert_array_equal(optim.clip_grad_norm(gradients, 9)[0]["a"], [3])
    assert_array_equal(optim.clip_grad_value(gradients, 3.5)["b"], [-3.5])


@pytest.mark.result_rule
@pytest.mark.parametrize("wrap", [lambda function: function, pl.jit], ids=["eager", "jit"])
def test_a_bad_token_changes_no_weight(wrap):
    model = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4))
    optimizer = optim.AdamW(model.parameters())

    @wrap
    def step(tokens, targets):
        optimizer.step(pl.grad(lambda m: pl.cross_entropy(m(tokens), targets))(model))

    good, bad = pl.asarray([0, 3]), pl.asarray([0, 4])
    step(good, good)
    before = values(model.state() | optimizer.state())
    for arguments in [(bad, good), (good, bad)]:
        with pytest.raises(pl.ArgumentError, match="index 4 is out of range"):
            step(*arguments)
        np.testing.assert_equal(values(model.state() | optimizer.state()), before)


class Forgetful(nn.Linear):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: nn.Linear(0, 3), "sizes must be positive"),
        (lambda: nn.Linear(2, 3, dtype=pl.int32), "float type"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups do not divide"),
        (lambda: nn.MultiheadAttention(10, 3), "3 heads do not divide"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Sequential(3), "layer 0 cannot be called"),
        (lambda: Forgetful().parameters(), "must call super"),
        (lambda: setattr(nn.Linear(2, 3), "bias", pl.ones(2)), "shape of the old"),
        (lambda: optim.SGD({}, 0.1), "no parameters"),
        (lambda: optim.SGD({"w": np.ones(2)}, 0.1), "dict from names to Tensors"),
        (lambda: optim.SGD(dict.fromkeys("ab", pl.ones(2)), 0.1), "under another name"),
        (lambda: optim.SGD({"w": pl.ones(2)}, -1), "must not be negative"),
        (lambda: optim.SGD({"w": pl.ones(2)}, 1, nesterov=True), "needs momentum"),
        (lambda: optim.SGD({"w": pl.ones(2)}, 1).step({}), '"w" has no gradient'),
        (lambda: optim.SGD({"w": pl.ones(2)}, 1).step({"w": pl.ones(1)}), r"shape \[2\]"),
        (lambda: optim.AdamW({"w": pl.ones(2)}, betas=(1, 0.9)), "AdamW: each beta"),
        (lambda: optim.Adam({"w": pl.ones(2)}, eps=-1), "Adam: eps"),
        (lambda: optim.cosine_schedule(1, 0), "at least one step"),
    ],
)
def test_bad_arguments(build, cause):
    with pytest.raises(pl.ArgumentError, match=cause):
        build()


def test_training_gives_the_same_bits_on_any_number_of_threads():
    def train(threads):
        pl.random.seed(0)
        model = gpt.Gpt(vocabulary=50, context=64, width=64, heads=2, layers=1)
        optimizer = pl.optim.AdamW(model.parameters())
        tokens = pl.random.randint((16, 64), 0, 50)

        def step():
            gradients = pl.grad(gpt.Gpt.loss)(model, tokens, pl.roll(tokens, 1))
            optimizer.step(pl.optim.clip_grad_norm(gradients, 0.1)[0])

        compiled = pl.jit(step, threads=threads)
        for _ in range(2):
            compiled()
        return [np.asarray(tensor).tobytes() for tensor in model.state().values()]

    assert train(1) == train(2) == train(5)


def test_one_program_trains_an_lstm_on_sequences_of_any_length():
    layer = nn.LSTM(3, 4)

    def gradient(x):
        return pl.grad(lambda module: pl.sum(module(x)[0]))(layer)["weight_hh_l0"]

    compiled = pl.jit(gradient)
    for steps in (3, 5, 9):
        x = pl.random.normal((steps, 2, 3))
        assert_allclose(compiled(x), gradient(x), atol=1e-5)
    assert compiled.compile_count == 2


def test_the_weights_of_a_recurrent_layer_are_attributes():
    layer, x = nn.GRU(3, 2, bias=False, bidirectional=True), pl.ones((4, 3))
    compiled = pl.jit(lambda y: layer(y)[0])
    assert pl.all(compiled(x))
    layer.weight_ih_l0_reverse = pl.zeros_like(layer.weight_ih_l0)
    assert len(layer.parameters()) == 4
    assert_array_equal(pl.any(compiled(x), axis=0), [True, True, False, False])
