import numpy as np
from scipy import special

import plait as pl
from tests.support import layer_oracles as oracles
from tests.support.cases import FLOATS, INEXACT, NUMBERS, REALS, Case, Drawn

CLASSES = np.array([[3, 0], [16, -100], [7, 7]])
KEY = np.array([1, 2], np.uint32)


def windowed(name, oracle, shapes, dtypes=FLOATS, covers="", **settings):
    """A case of an operator whose oracle takes the same settings."""
    operands = ("x", "weight", "bias")[: len(shapes)]
    written = [*operands, *(f"{key}={value}" for key, value in settings.items())]
    return Case(
        f"{name}({', '.join(written)})",
        lambda *tensors: getattr(pl, name)(*tensors, **settings),
        lambda *arrays: oracle(*arrays, **settings),
        tuple(Drawn(shape, -1, 2) for shape in shapes),
        dtypes,
        covers,
    )


def normalized_batch(x, weight, bias):
    value = oracles.standardize(x, (0, 2))
    return value * weight[:, None] + bias[:, None]


def dropped(x):
    """The operator promises the mask that `bernoulli` draws from the same key."""
    return np.where(np.asarray(pl.random.bernoulli(x.shape, 0.75, key=KEY)), x / 0.75, 0)


def recurrent(name, gates, step, states=1, reverse=False):
    """`step` gives the next state, from the two sums of products and the last state."""

    def function(*operands):
        output, state = getattr(pl, name)(*operands, reverse=reverse)
        return output, *(state if states > 1 else [state])

    def oracle(x, weight_ih, weight_hh, bias_ih, bias_hh):
        state, output = [np.zeros((2, 3))] * states, np.zeros((len(x), 2, 3))
        for time in range(len(x))[:: -1 if reverse else 1]:
            state = step(x[time] @ weight_ih.T + bias_ih, state[0] @ weight_hh.T + bias_hh, *state)
            output[time] = state[0]
        return output, *state

    shapes = (4, 2, 5), (3 * gates, 5), (3 * gates, 3), (3 * gates,), (3 * gates,)
    spelling = f"{name}(x, weight_ih, weight_hh, bias_ih, bias_hh{', reverse=True' * reverse})"
    return Case(spelling, function, oracle, tuple(Drawn(shape, -1, 1) for shape in shapes))


def gru_step(of_input, of_state, hidden):
    reset, update, _ = np.split(special.expit(of_input + of_state), 3, 1)
    candidate = np.tanh(of_input[:, 6:] + reset * of_state[:, 6:])
    return [candidate + update * (hidden - candidate)]


def lstm_step(of_input, of_state, _, cell):
    admitted, kept, candidate, shown = np.split(of_input + of_state, 4, 1)
    cell = special.expit(kept) * cell + special.expit(admitted) * np.tanh(candidate)
    return special.expit(shown) * np.tanh(cell), cell


def adaptive_maxima(x):
    rows, columns = [(0, 2), (2, 4), (4, 6)], [(0, 3), (2, 5), (4, 7)]
    maxima = [[x[..., a:b, c:d].max((2, 3)) for c, d in columns] for a, b in rows]
    return np.transpose(maxima, (2, 3, 0, 1))


CASES = [
    windowed(
        "conv1d", oracles.conv, [(2, 3, 17), (4, 3, 3)], NUMBERS, padding=((2, 0),), dilation=2
    ),
    windowed(
        "conv2d",
        oracles.conv,
        [(2, 4, 6, 7), (6, 2, 3, 2), (6,)],
        covers="conv2d convolution convolution_backward",
        stride=(2, 1),
        padding=1,
        groups=2,
    ),
    windowed("conv2d", oracles.conv, [(2, 3, 5, 6), (6, 1, 3, 3)], padding=1, groups=3),
    windowed("conv3d", oracles.conv, [(2, 2, 3, 4, 5), (3, 2, 2, 2, 3)]),
    windowed(
        "conv_transpose1d",
        oracles.conv_transpose,
        [(2, 4, 7), (4, 3, 3), (6,)],
        INEXACT,
        stride=3,
        dilation=2,
        groups=2,
    ),
    windowed(
        "conv_transpose2d",
        oracles.conv_transpose,
        [(2, 3, 4, 5), (3, 2, 3, 3)],
        stride=2,
        padding=1,
        output_padding=1,
    ),
    windowed("conv_transpose3d", oracles.conv_transpose, [(2, 2, 2, 3, 4), (2, 3, 2, 2, 2)]),
    Case(
        "max_pool1d(x, 3, stride=2, dilation=2)",
        lambda x: pl.max_pool1d(x, 3, stride=2, dilation=2),
        lambda x: oracles.max_pool(x, 3, 2, dilation=2)[0],
        (Drawn((2, 3, 17)),),
        REALS,
    ),
    Case(
        "max_pool2d(x, 3, stride=2, padding=1, return_indices=True)",
        lambda x: pl.max_pool2d(x, 3, stride=2, padding=1, return_indices=True),
        lambda x: oracles.max_pool(x, 3, 2, 1),
        (Drawn((2, 3, 6, 7)),),
        REALS,
        "max_pool2d_with_indices max_pool2d_with_indices_backward",
    ),
    Case(
        "max_pool3d(x, 2)",
        lambda x: pl.max_pool3d(x, 2),
        lambda x: oracles.max_pool(x, 2, 2)[0],
        (Drawn((2, 2, 4, 5, 6)),),
    ),
    Case(
        "avg_pool1d(x, 3, stride=1, padding=1)",
        lambda x: pl.avg_pool1d(x, 3, stride=1, padding=1),
        lambda x: oracles.avg_pool(x, 3, 1, 1),
        (Drawn((2, 3, 17)),),
    ),
    Case(
        "avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=False)",
        lambda x: pl.avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=False),
        lambda x: oracles.avg_pool(x, 3, 2, 1, count_include_pad=False),
        (Drawn((2, 3, 6, 7)),),
        covers="avgpool2d avgpool2d_backward",
    ),
    Case(
        "avg_pool3d(x, 2)",
        lambda x: pl.avg_pool3d(x, 2),
        lambda x: oracles.avg_pool(x, 2, 2),
        (Drawn((2, 2, 4, 5, 6)),),
    ),
    windowed("adaptive_avg_pool1d", oracles.adaptive_avg_pool, [(2, 3, 17)], output_size=5),
    windowed("adaptive_avg_pool2d", oracles.adaptive_avg_pool, [(2, 3, 6, 5)], output_size=(3, 7)),
    windowed("adaptive_avg_pool3d", oracles.adaptive_avg_pool, [(2, 2, 3, 4, 5)], output_size=1),
    Case(
        "adaptive_max_pool2d(x, 3)",
        lambda x: pl.adaptive_max_pool2d(x, 3),
        adaptive_maxima,
        (Drawn((2, 3, 6, 7)),),
        REALS,
    ),
    recurrent("rnn", 1, lambda of_input, of_state, _: [np.tanh(of_input + of_state)]),
    recurrent("gru", 3, gru_step, reverse=True),
    recurrent("lstm", 4, lstm_step, states=2),
    Case(
        "softmax(x, axis=-1)",
        lambda x: pl.softmax(x),
        lambda x: special.softmax(x, -1),
        covers="softmax softmax_backward",
    ),
    Case(
        "log_softmax(x, axis=0)",
        lambda x: pl.log_softmax(x, axis=0),
        lambda x: special.log_softmax(x, 0),
    ),
    Case(
        "layer_norm(x, weight.shape, weight, bias)",
        lambda x, weight, bias: pl.layer_norm(x, weight.shape, weight, bias),
        lambda x, weight, bias: oracles.standardize(x, -1) * weight + bias,
        (Drawn(), Drawn((17,)), Drawn((17,))),
        covers="layer_norm",
    ),
    Case(
        "rms_norm(x, weight.shape, weight, eps=1e-6)",
        lambda x, weight: pl.rms_norm(x, weight.shape, weight, eps=1e-6),
        lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight,
        (Drawn(), Drawn((17,))),
    ),
    Case(
        "group_norm(x, 2, weight)",
        lambda x, weight: pl.group_norm(x, 2, weight),
        lambda x, weight: (
            oracles.standardize(x.reshape(len(x), 2, -1), 2).reshape(x.shape) * weight[:, None]
        ),
        (Drawn((3, 6, 5)), Drawn((6,))),
    ),
    Case(
        "batch_norm(x, None, None, weight, bias, training=True)",
        lambda x, weight, bias: pl.batch_norm(x, None, None, weight, bias, training=True),
        normalized_batch,
        (Drawn((3, 4, 5)), Drawn((4,)), Drawn((4,))),
        covers="batch_norm batch_norm_backward",
    ),
    Case(
        "batch_norm(x, running_mean, running_var)",
        lambda x, mean, variance: pl.batch_norm(x, mean, variance),
        lambda x, mean, variance: (x - mean) / np.sqrt(variance + 1e-5),
        (Drawn(), Drawn((17,)), Drawn((17,), 0.5, 2)),
    ),
    Case(
        "linear(x, weight, bias)",
        lambda x, weight, bias: pl.linear(x, weight, bias),
        lambda x, weight, bias: x @ weight.T + bias,
        (Drawn((2, 3, 17)), Drawn((5, 17)), Drawn((5,))),
    ),
    Case(
        "embedding(indices, weight)",
        lambda indices, weight: pl.embedding(indices, weight),
        lambda indices, weight: weight[indices],
        (np.array([[2, 0], [2, 1]]), Drawn()),
        NUMBERS,
        "embedding embedding_dense_backward",
    ),
    Case(
        "dropout(x, 0.25, key=key)",
        lambda x: pl.dropout(x, 0.25, key=KEY),
        dropped,
        covers="dropout dropout_backward",
    ),
    Case(
        "cross_entropy(logits, target)",
        lambda logits, target: pl.cross_entropy(logits, target),
        oracles.cross_entropy,
        (Drawn(), CLASSES[:, 1]),
    ),
    Case(
        "cross_entropy(logits, target, weight, label_smoothing=0.1)",
        lambda *operands: pl.cross_entropy(*operands, label_smoothing=0.1),
        lambda *operands: oracles.cross_entropy(*operands, label_smoothing=0.1),
        (Drawn((3, 17, 2)), CLASSES, Drawn((17,), 0.5, 2)),
    ),
    Case(
        'cross_entropy(logits, probabilities, reduction="none")',
        lambda logits, shares: pl.cross_entropy(logits, shares, reduction="none"),
        lambda logits, shares: -(special.log_softmax(logits, 1) * shares).sum(1),
        (Drawn(), Drawn(low=0, high=0.1)),
    ),
    Case(
        "nll_loss(log_softmax(logits, 1), target, weight)",
        lambda logits, *rest: pl.nll_loss(pl.log_softmax(logits, 1), *rest),
        oracles.cross_entropy,
        (Drawn((3, 17, 2)), CLASSES, Drawn((17,), 0.5, 2)),
    ),
    Case(
        "mse_loss(x, target)",
        lambda x, target: pl.mse_loss(x, target),
        lambda x, target: np.mean((x - target) ** 2),
        (Drawn(), Drawn()),
    ),
    Case(
        "binary_cross_entropy_with_logits(logits, target)",
        lambda logits, target: pl.binary_cross_entropy_with_logits(logits, target),
        lambda logits, target: np.mean(np.logaddexp(0, logits) - logits * target),
        (Drawn(), Drawn(low=0, high=1)),
    ),
]
