"""Inference reads its weights afresh, unless the user promises that they stay as they are."""

import ctypes
import gc
import weakref

import pytest
import torch
from torch import nn

import plait
from tests.torch.comparing import assert_matches, compiled, difference


def network():
    return nn.Sequential(nn.Linear(512, 300), nn.BatchNorm1d(300), nn.Linear(300, 64)).eval()


@torch.no_grad()
def check(fast, model):
    x = torch.ones(4, 512)
    assert_matches(fast(x), model(x))


def packed(function):
    return torch.compile(function, backend="plait", options={"strict": True, "pack_weights": True})


def step_on_one_element(model, **settings):
    model[0].weight.grad = torch.zeros_like(model[0].weight)
    model[0].weight.grad[7, 100] = 1
    torch.optim.SGD(model.parameters(), 10, **settings).step()


def load_with_one_element_changed(model):
    state = {name: x.clone() for name, x in model.state_dict().items()}
    state["0.weight"][7, 100] += 10
    model.load_state_dict(state)


def check_changes(fast, model, changes):
    x = torch.ones(4, 512)
    check(fast, model)
    for change in changes:
        before = model(x)
        change(model)
        assert difference(model(x), before)
        check(fast, model)


def write_and_tell(model):
    model[0].weight.data[7] += 1
    torch.autograd.graph.increment_version(model[0].weight)


# PyTorch's version counter, the tensor's address or its identity shows each of these.
TRACKED_CHANGES = [
    step_on_one_element,
    load_with_one_element_changed,
    lambda model: model.load_state_dict(network().state_dict(), assign=True),
    lambda model: setattr(model[2].weight, "data", torch.randn(64, 300)),
    lambda model: setattr(model[2], "bias", nn.Parameter(torch.randn(64))),
    write_and_tell,
]


def write_by_address(x):
    ctypes.c_float.from_address(x.data_ptr() + 4 * 55).value += 10


def write_to_storage(x):
    torch.empty(0).set_(x.untyped_storage())[x.storage_offset() + 41] += 10


PARTIAL_WRITES = [
    lambda x: x.data[7].add_(10),
    lambda x: x.data[..., 3].add_(10),
    lambda x: x.data.view(-1)[-1].add_(10),
    lambda x: x.data.view(-1)[17::997].add_(10),
    lambda x: x.data.view(-1).index_fill_(0, torch.tensor([29]), 10),
    lambda x: x.detach().numpy().put(31, 10),
    lambda x: torch.from_dlpack(x.detach()).view(-1)[37].add_(10),
    write_by_address,
    write_to_storage,
]


@pytest.mark.parametrize("name", ["0.weight", "1.running_mean", "2.bias"])
def test_any_write_shows_in_the_next_call_and_compiles_nothing(name):
    model = network()
    fast, x = compiled(model), model.state_dict(keep_vars=True)[name]
    check(fast, model)
    before = plait.compile_count()
    check_changes(fast, model, [lambda _, write=write: write(x) for write in PARTIAL_WRITES])
    assert plait.compile_count() == before


def test_changes_to_a_whole_module_show_in_the_next_call():
    model = network()
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    nn.utils.vector_to_parameters(flat, model.parameters())
    untracked = [
        lambda _: flat[1000].add_(10),
        lambda model: step_on_one_element(model, fused=True),
        lambda model: (model.train()(torch.randn(8, 512)), model.eval()),
    ]
    check_changes(compiled(model), model, untracked + TRACKED_CHANGES)


def test_a_row_of_an_embedding_and_a_tap_of_a_convolution():
    model = nn.Sequential(nn.Embedding(1000, 8), nn.Conv2d(64, 64, 3)).requires_grad_(False)
    fast, tokens = compiled(model), torch.arange(512).view(1, 64, 8)
    for part in (model[0].weight.data[77], model[1].weight.data[5, 9, 1], model[1].bias.data[3]):
        fast(tokens)
        part += 10
        assert_matches(fast(tokens), model(tokens))


@torch.inference_mode()
def test_a_model_that_was_made_in_inference_mode():
    model = network()
    check_changes(compiled(model), model, [load_with_one_element_changed])
    check(packed(model), model)


def test_packed_weights_are_packed_again_after_a_change_that_pytorch_tracks():
    model = network()
    fast, before = packed(model), plait.compile_count()
    check_changes(fast, model, TRACKED_CHANGES)
    check(fast, model)
    assert plait.compile_count() - before == 1 + len(TRACKED_CHANGES)


def test_a_buffer_that_the_graph_writes_is_not_packed():
    model = network()
    model.register_buffer("calls", torch.zeros(()))
    fast, before = packed(lambda x: model(x) + model.calls.add_(1)), plait.compile_count()
    for _ in range(3):
        check(fast, lambda x: model(x) + model.calls)
    assert (model.calls, plait.compile_count() - before) == (3, 1)


@pytest.mark.parametrize("compile_model", [compiled, packed])
def test_modules_that_share_a_graph_keep_their_own_weights(compile_model):
    models = [network() for _ in range(3)]
    for _ in range(2):
        before = plait.compile_count()
        for model in models:
            check(compile_model(model), model)
    assert plait.compile_count() == before


@pytest.mark.parametrize("compile_model", [compiled, packed])
@torch.no_grad()
def test_weights_that_are_converted_or_dropped_are_freed(compile_model):
    model = network()
    check(compile_model(model), model)
    memory = weakref.ref(model[0].weight.untyped_storage())
    compile_model(model.double())(torch.ones(4, 512).double())
    gc.collect()
    assert memory() is None
    memory = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert memory() is None


def misaligned(tensor, offset=1):
    """A copy at an address that is no multiple of the element's size, as in a mapped checkpoint."""
    memory = bytearray(tensor.nbytes + offset)
    copy = torch.frombuffer(memory, dtype=tensor.dtype, offset=offset).view(tensor.shape)
    assert copy.data_ptr() % 2 or copy.data_ptr() % copy.itemsize
    return copy.copy_(tensor.detach())


def misalign(model, offset=1):
    for parameter in model.parameters():
        parameter.data = misaligned(parameter, offset)
    return model


@pytest.mark.parametrize(
    ("dtype", "offset"), [(torch.float32, 2), (torch.bfloat16, 1), (torch.float64, 5)]
)
@pytest.mark.parametrize("is_training", [False, True])
def test_misaligned_weights_are_read_in_place(dtype, offset, is_training):
    model = nn.Sequential(nn.Linear(1024, 2051), nn.Tanh(), nn.Linear(2051, 3)).to(dtype)
    x = torch.randn(2, 1024, dtype=dtype, requires_grad=True)

    def step(run):
        with torch.set_grad_enabled(is_training):
            y = run(x)
            return y, torch.autograd.grad(y.sum(), x) if is_training else ()

    expected = step(model)
    fast = compiled(misalign(model, offset).requires_grad_(False))
    addresses = [p.data_ptr() for p in model.parameters()]
    gc.collect()
    plait.release_memory()
    step(fast)
    plait.set_memory_limit(plait.memory_in_use() + model[0].weight.nbytes // 2)
    try:
        assert_matches(step(fast), expected)
    finally:
        plait.set_memory_limit(None)
    assert addresses == [p.data_ptr() for p in model.parameters()]


def test_misaligned_weights_can_be_packed():
    model = network()
    x, fast = torch.ones(4, 512), packed(model)
    with torch.no_grad():
        expected = model(x)
        misalign(model)
        assert_matches(fast(x), expected)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_every_kind_of_kernel_reads_misaligned_operands(device):
    def function(image, kernel, x, indices, z):
        # With the channels last, a convolution reads the image in place, and its padding beside it.
        padded = nn.functional.pad(image, (0, 0, 1, 1, 1, 1), value=1.2345).permute(0, 3, 1, 2)
        heads = x[None, None]
        return (
            nn.functional.conv2d(padded, kernel),
            nn.functional.scaled_dot_product_attention(heads, heads, heads),
            (x[indices], x[:, ::2] * 2, x.sort().values, x.cumsum(1), x.t().softmax(1), z * z),
        )

    operands = [torch.randn(shape) for shape in [(1, 5, 5, 8), (4, 8, 3, 3), (5, 19)]]
    operands += [torch.tensor([4, 0, 2]), torch.randn(7, dtype=torch.complex64)]
    with plait.use_device(device):
        found = compiled(function)(*(misaligned(x, 3) for x in operands))
    assert_matches(found, function(*operands))
