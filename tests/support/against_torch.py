"""Compares one subject with PyTorch: `against_torch.py operators [rounds [seed]]`, `images`
with the same numbers, `modules`, `optimizers`, `gpt` or `sharing`. It needs an interpreter that has
both libraries."""

import random
import sys

import gpt
import gpt_torch
import numpy as np
import torch
from torch.nn import functional

import plait as pl

generator = np.random.default_rng(0)


def drawn(*shape, dtype=np.float32):
    return generator.standard_normal(shape).astype(dtype)


def assert_matches(actual, expected, label, tolerance=1e-4):
    actual, expected = np.asarray(actual), expected.detach().numpy()
    assert actual.shape == expected.shape, (label, actual.shape, expected.shape)
    error = np.linalg.norm(actual - expected)
    assert error <= tolerance * max(np.linalg.norm(expected), 0.1), (label, error)


def some(count, low, high):
    return tuple(random.randint(low, high) for _ in range(count))


def coin():
    return random.random() < 0.5


def random_convolution(dimensions):
    groups, inputs, outputs = random.choice([1, 1, 2, 3]), *random.choices([1, 2, 7, 16], k=2)
    settings = {
        "stride": some(dimensions, 1, random.choice([1, 3])),
        "padding": some(dimensions, 0, 3),
        "dilation": some(dimensions, 1, 2),
        "groups": groups,
    }
    name, channels = f"conv{dimensions}d", (groups * outputs, inputs)
    if coin():
        name, channels = f"conv_transpose{dimensions}d", (groups * inputs, outputs)
        settings["output_padding"] = tuple(random.randrange(step) for step in settings["stride"])
    x = drawn(random.randint(1, 3), groups * inputs, *some(dimensions, 7, 36 // dimensions))
    return name, [x, drawn(*channels, *some(dimensions, 1, 4)), drawn(groups * outputs)], settings


def random_pool(dimensions):
    kind = random.choice(["max", "avg", "adaptive_avg"])
    # Whole numbers make ties, which show where a maximum's gradient goes.
    x = np.round(drawn(2, 3, *some(dimensions, 7, 36 // dimensions)))
    kernel = some(dimensions, 1, 4)
    settings = {
        "kernel_size": kernel,
        "stride": some(dimensions, 1, 3),
        "padding": tuple(random.randint(0, taps // 2) for taps in kernel),
        "ceil_mode": coin(),
    }
    extras = {
        "max": settings | {"dilation": some(dimensions, 1, 2)},
        "avg": settings | {"count_include_pad": coin()},
        "adaptive_avg": {"output_size": some(dimensions, 1, 9)},
    }
    return f"{kind}_pool{dimensions}d", [x], extras[kind]


def random_norm(dimensions):
    x = drawn(3, 6, *some(dimensions, 2, 9))
    affine, last = [drawn(6), drawn(6)], x.shape[-dimensions:]
    return random.choice(
        [
            ("softmax", [x, random.randrange(x.ndim)], {}),
            ("log_softmax", [x, random.randrange(x.ndim)], {}),
            ("layer_norm", [x, last, drawn(*last), drawn(*last)], {"eps": 1e-3}),
            ("rms_norm", [x, last, drawn(*last)], {}),
            ("group_norm", [x, random.choice([1, 2, 3, 6]), *affine], {}),
            ("batch_norm", [x, None, None, *affine], {"training": True}),
        ]
    )


def random_loss(dimensions):
    x = drawn(5, 7, *some(dimensions - 1, 1, 5))
    classes = generator.integers(0, 7, (5, *x.shape[2:]))
    shares = generator.random(x.shape, np.float32)
    reduction = {"reduction": random.choice(["mean", "sum", "none"])}
    settings = reduction | {"label_smoothing": random.choice([0, 0.2])}
    if coin():
        settings["weight"] = generator.random(7, np.float32)
    positive = {"pos_weight": generator.random(x.shape[-1], np.float32)}
    return random.choice(
        [
            ("cross_entropy", [x, classes], settings | {"ignore_index": 2}),
            ("cross_entropy", [x, shares], settings),
            ("mse_loss", [x, shares], reduction),
            ("binary_cross_entropy_with_logits", [x, shares], reduction | positive),
        ]
    )


def random_resizing(dimensions):
    linear = ("linear", "bilinear", "trilinear")[dimensions - 1]
    filters = [linear, linear, *["bicubic"] * 2 * (dimensions == 2)]
    settings = {"mode": random.choice(["nearest", "nearest-exact", "area", *filters])}
    if settings["mode"] in filters:
        settings |= {"align_corners": coin(), "antialias": dimensions == 2 and coin()}
    if coin():
        settings["size"] = some(dimensions, 1, 36 // dimensions)
    else:
        settings["scale_factor"] = tuple(random.choices([0.3, 0.5, 0.7, 1, 1.5, 2], k=dimensions))
    return "interpolate", [drawn(2, 3, *some(dimensions, 4, 36 // dimensions))], settings


def random_sampling(dimensions):
    dimensions = max(dimensions, 2)
    settings = {
        "mode": random.choice(["bilinear", "nearest", *["bicubic"] * (dimensions == 2)]),
        "padding_mode": random.choice(["zeros", "border", "reflection"]),
        "align_corners": coin(),
    }
    grid = drawn(2, *some(dimensions, 1, 6), dimensions)
    # Quarters make whole and halfway coordinates, which show the slopes and the rounding there.
    grid = np.round(grid * 4) / 4 if coin() else grid
    return "grid_sample", [drawn(2, 3, *some(dimensions, 1, 9)), grid], settings


def compare_operator(name, arguments, settings):
    label = (name, [getattr(argument, "shape", argument) for argument in arguments], settings)
    varied = [n for n, value in enumerate(arguments) if getattr(value, "dtype", 0) == np.float32]

    def converted(convert, value):
        return convert(value) if isinstance(value, np.ndarray) else value

    theirs = [converted(torch.tensor, value) for value in arguments]
    leaves = [theirs[n].requires_grad_() for n in varied]
    options = {key: converted(torch.tensor, value) for key, value in settings.items()}
    expected = getattr(functional, name)(*theirs, **options)
    cotangent = drawn(*expected.shape)

    def weighted(*ours):
        return pl.sum(getattr(pl, name)(*ours, **settings) * cotangent)

    assert_matches(getattr(pl, name)(*arguments, **settings), expected, label)
    gradients = pl.grad(weighted, tuple(varied))(*(converted(pl.asarray, x) for x in arguments))
    references = torch.autograd.grad(expected, leaves, torch.tensor(cotangent))
    for position, actual, reference in zip(varied, gradients, references, strict=True):
        assert_matches(actual, reference, (label, "gradient", position))


def operators(rounds=60, seed=0):
    random.seed(seed)
    for _ in range(rounds):
        for draw in (random_convolution, random_pool, random_norm, random_loss):
            compare_operator(*draw(random.randint(1, 3)))
    images(rounds, seed)


def images(rounds=60, seed=0):
    random.seed(seed)
    for _ in range(rounds):
        for draw in (random_resizing, random_sampling):
            compare_operator(*draw(random.choice([1, 2, 2, 3])))


def copy_state(ours, theirs):
    ours.load_state({name: tensor.numpy() for name, tensor in theirs.state_dict().items()})


def compare_recurrent(name, x, lengths=None, **settings):
    """Runs a sequence twice, the second time from the state that the first left."""
    ours, theirs = (getattr(library.nn, name)(5, 4, **settings) for library in (pl, torch))
    copy_state(ours, theirs)
    sequence = torch.tensor(x)
    if lengths is not None:
        sequence = torch.nn.utils.rnn.pack_padded_sequence(sequence, lengths, enforce_sorted=False)
    expected, last = theirs(sequence, theirs(sequence)[1])
    expected = (
        torch.nn.utils.rnn.pad_packed_sequence(expected)[0] if lengths is not None else expected
    )
    cotangent = drawn(*expected.shape)
    expected.backward(torch.tensor(cotangent))

    def weighted(layer):
        output, state = layer(x, layer(x, lengths=lengths)[1], lengths=lengths)
        return pl.sum(output * cotangent), (output, state)

    (_, (output, state)), gradients = pl.value_and_grad(weighted, has_aux=True)(ours)
    assert_matches(output, expected, name)
    for pair in zip(state, last, strict=True) if name == "LSTM" else [(state, last)]:
        assert_matches(*pair, (name, "state"))
    for key, parameter in theirs.named_parameters():
        assert_matches(gradients[key], parameter.grad, (name, key))


def modules():
    image = drawn(3, 4, 6, 5)
    for name, arguments, x in [
        ("Linear", (5, 7), image),
        ("Conv2d", (4, 6, 3, 2, 1, 1, 2), image),
        ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2), image),
        ("Embedding", (9, 4, 2), np.array([[2, 8, 0]])),
        ("LayerNorm", ((6, 5),), image),
        ("RMSNorm", (5,), image),
        ("GroupNorm", (2, 4), image),
        ("BatchNorm2d", (4, 1e-3, 0.3), image),
    ]:
        ours = getattr(pl.nn, name.replace("Norm2d", "Norm"))(*arguments)
        theirs = getattr(torch.nn, name)(*arguments)
        copy_state(ours, theirs)
        for mode in (True, False):
            assert_matches(ours.train(mode)(x), theirs.train(mode)(torch.tensor(x)), name)
        for key, expected in theirs.state_dict().items():
            assert_matches(ours.state()[key], expected, key)

    ours = pl.nn.MultiheadAttention(8, 2)
    theirs = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    torch.nn.init.normal_(theirs.in_proj_bias)
    copy_state(ours, theirs)
    operands, mask = [drawn(2, 3, 8), drawn(2, 5, 8), drawn(2, 5, 8)], drawn(3, 5)
    expected, _ = theirs(*map(torch.tensor, operands), attn_mask=torch.tensor(mask))
    assert_matches(ours(*operands, mask=mask), expected, "attention")

    compare_recurrent("RNN", drawn(6, 5), nonlinearity="relu", bias=False)
    compare_recurrent("GRU", drawn(3, 6, 5), batch_first=True, num_layers=2)
    compare_recurrent("LSTM", drawn(6, 3, 5), np.array([4, 6, 1]), bidirectional=True, num_layers=2)


def optimizers():
    for name, settings in [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.3}),
    ]:
        start = drawn(67)
        weight, reference = pl.asarray(start), torch.tensor(start, requires_grad=True)
        ours = getattr(pl.optim, name)({"w": weight}, pl.optim.cosine_schedule(0.1, 20), **settings)
        theirs = getattr(torch.optim, name)([reference], 0.1, **settings)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 20)
        for step in range(20):
            gradient = drawn(67)
            ours.step(pl.optim.clip_grad_norm({"w": gradient}, 8)[0])
            reference.grad = torch.tensor(gradient)
            torch.nn.utils.clip_grad_norm_(reference, 8)
            theirs.step()
            scheduler.step()
            assert_matches(weight, reference, (name, settings, step), 1e-6)


def follow_gpt():
    sizes = {"vocabulary": 100, "context": 32, "width": 64, "heads": 4, "layers": 2}
    ours, theirs = gpt.Gpt(**sizes), gpt_torch.Gpt(**sizes)
    copy_state(ours, theirs)
    optimizer = pl.optim.AdamW(ours.parameters(), 3e-3)
    reference = torch.optim.AdamW(theirs.parameters(), 3e-3)

    @pl.jit
    def step(tokens, targets):
        loss, gradients = pl.value_and_grad(gpt.Gpt.loss)(ours, tokens, targets)
        optimizer.step(gradients)
        return loss

    losses = []
    for _ in range(20):
        tokens = generator.integers(0, 100, (8, 32))
        batch = (tokens, (7 * tokens + 1) % 100)
        reference.zero_grad()
        expected = theirs.loss(*map(torch.tensor, batch))
        expected.backward()
        reference.step()
        losses.append((float(step(*map(pl.asarray, batch))), expected.item()))
    gap = np.abs(np.diff(losses)).max()
    print(f"loss from {losses[0][0]:.3f} to {losses[-1][0]:.3f}, within {gap:.1e} of PyTorch's")
    assert gap < 1e-3
    assert losses[-1][0] < losses[0][0] / 2


def sharing():
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64):
        source = torch.arange(6).reshape(2, 3).to(dtype)
        back = torch.from_dlpack(pl.from_dlpack(source))
        assert (back.data_ptr(), back.dtype) == (source.data_ptr(), dtype)
        assert torch.from_dlpack(pl.asarray(source)).data_ptr() != source.data_ptr()
        assert torch.equal(torch.from_dlpack(pl.from_dlpack(source.T).T), source)


if __name__ == "__main__":
    torch.manual_seed(0)
    subjects = {
        "operators": operators,
        "images": images,
        "modules": modules,
        "optimizers": optimizers,
    }
    (subjects | {"gpt": follow_gpt, "sharing": sharing})[sys.argv[1]](*map(int, sys.argv[2:]))
