"""Small programs that between them have each of Paddle's operators that Plait reads.

Each is a function, and the names of its arguments say what it is given. This runs in the
environment of requirements/paddle.txt.
"""

import math

import numpy as np
import paddle
import paddle.nn.functional as F  # noqa: N812
from paddle import _C_ops

# The shape of each kind of argument. None stands for a size that changes from call to call.
SHAPES = {
    "x": [None, 4, 6],
    "y": [None, 4, 6],
    "image": [None, 4, None, None],
    "volume": [None, 2, 3, 4, 5],
    "rounds": [],
}
SHAPES |= {"i": SHAPES["x"], "j": SHAPES["x"]}
TYPES = {"i": "int32", "j": "int32", "rounds": "int64"}


def fixed(*shape):
    return paddle.to_tensor(
        np.sin(np.arange(1, math.prod(shape) + 1) ** 2).astype("float32").reshape(shape) / 2
    )


def arithmetic(x, y):
    positive = x.abs() + 0.5
    pairs = [
        x + y,
        x - y,
        x * y[:1],
        x / positive,
        paddle.maximum(x, y),
        paddle.minimum(x, y),
        positive**y,
        x % positive,
    ]
    scaled = [
        paddle.scale(x, 3, 2, bias_after_scale=False),
        paddle.scale(x, y.max(), 1),
        x**3,
        positive**-0.5,
        x.clip(-1, 0.5),
    ]
    functions = [
        f(x)
        for f in (
            paddle.exp,
            paddle.floor,
            paddle.ceil,
            paddle.round,
            paddle.sin,
            paddle.cos,
            paddle.erf,
            paddle.tanh,
            paddle.sign,
            paddle.square,
        )
    ]
    return [
        *pairs,
        *scaled,
        *functions,
        *(f(positive) for f in (paddle.log, paddle.sqrt, paddle.rsqrt, paddle.reciprocal)),
        paddle.add_n([x, y, x]),
    ]


def integers(i, j):
    odd, p, q = 2 * j + 1, i > 0, j < 1
    bits = [f(i, j) for f in (paddle.bitwise_and, paddle.bitwise_or, paddle.bitwise_xor)]
    logic = [f(p, q) for f in (paddle.logical_and, paddle.logical_or, paddle.logical_xor)]
    order = [i < j, i <= j, i == j, i != j, i >= j, i > j]
    divided = [_C_ops.divide(i, odd), i // odd, i % odd, paddle.scale(i, 2.5, 0.5), i**2]
    return [
        *bits,
        *logic,
        *order,
        *divided,
        ~i,
        paddle.logical_not(p),
        p.sum(),
        i.sum(1),
        p.all(1),
        p.any(),
        i.cumsum(1),
    ]


def reductions(x):
    whole = [
        x.sum(),
        x.sum([0, -1], "float64", True),
        x.max(1),
        x.min(),
        x.prod(2, True),
        x.mean([1, 2]),
        x.amax(0),
        x.amin(1),
    ]
    places = [
        x.argmax(),
        x.argmax(1, True, "int32"),
        x.argmin(-1),
        x.argmin(None, True),
        *x.topk(2, 1),
        x.argsort(1, True),
    ]
    running = [x.cumsum(), x.cumsum(1), _C_ops.cumsum(x, 2, False, True, True)]
    return [
        *whole,
        *places,
        *running,
        _C_ops.variance(x, [1], True),
        paddle.reduce_as(x, x[0, :, :1]),
        paddle.norm(x, 2, 1),
        x.logsumexp(1),
    ]


def views(x):
    size = paddle.shape(x)[0]
    shaped = [
        x.reshape([0, -1]),
        x.reshape([size, 3, 8]),
        x.flatten(1),
        x.transpose([2, 0, 1]),
        x.unsqueeze([0, -1]),
        x[:, :1].squeeze([1, 2]),
        x[:2, :1, :3].sum(0).squeeze(),
    ]
    repeated = [
        x[:, :1].expand([2, -1, 3, 6]),
        x.tile([2, 1]),
        x[0, 0].expand_as(x),
        x.roll([1, -2], [0, 2]),
        x.roll(5),
        x.flip([1]),
    ]
    parts = [
        x[:, 1:-1, 2],
        x[-1],
        x[:, ::-2, 1::2],
        x[: size - 1],
        *x.split([1, -1, 2], 2),
        *x.split(2, 1),
        *x.unbind(1),
        *paddle.unstack(x, 1),
    ]
    return [
        *shaped,
        *repeated,
        *parts,
        paddle.concat([x, x[:, :2]], -2),
        paddle.stack([x, -x], 1),
        x.tril(1),
        x.triu(-1),
    ]


def creation(x):
    size = paddle.shape(x)[0]
    filled = [
        paddle.full([size, 2], 1.5),
        paddle.full([2], x.max()),
        paddle.full_like(x, -np.inf),
        paddle.full([], 2**40, "int64"),
    ]
    ranges = [
        paddle.arange(size),
        paddle.arange(0.5, 3, 0.75),
        paddle.arange(size, 0, -2, "int32"),
        paddle.to_tensor([[True, False]]),
    ]
    return [
        *filled,
        *ranges,
        paddle.assign(x),
        x.cast("int64"),
        x.cast("float16"),
        _C_ops.shape(x),
        _C_ops.shape64(x),
        x.numel(),
        _C_ops.increment_(x.max(), 2.0),
        _C_ops.pow(x, 3),
    ]


def indexing(x, i):
    places, rows = i.abs().cast("int64") % 4, x.transpose([1, 0, 2])
    pairs, repeats = paddle.to_tensor([[0, 1], [0, 3], [0, 1]]), paddle.to_tensor([2, 0, 2])
    read = [
        x.gather(repeats, 1),
        x.gather(repeats[1], 2),
        x.gather_nd(pairs),
        x.take_along_axis(places, 1),
        x.index_select(repeats, 2),
        F.embedding(places, fixed(4, 3), 1),
    ]
    written = [
        rows.scatter(repeats[:2], rows[2:]),
        rows.scatter(repeats, rows[1:], False),
        paddle.scatter_nd_add(x, pairs, x[0, 1:]),
    ]
    for mode in ("add", "mul", "mean", "amin", "amax"):
        written += [x.put_along_axis(places, x * 2, 1, mode, keeps) for keeps in (True, False)]
    changed = x.clone()
    changed[:, 1:3, ::2] = 7.0
    changed[0] = x[-1]
    return [
        *read,
        *written,
        changed,
        x.put_along_axis(places[:, :1], 3.0, 1),
        paddle.where(i > 0, x, -x),
        F.one_hot(places, 4),
        paddle.nonzero(i > 2),
    ]


def padding(image, volume):
    modes = ("constant", "reflect", "replicate", "circular")
    padded = [F.pad(image, [1, 2, 0, 1], mode, 0.5) for mode in modes]
    return [
        *padded,
        F.pad(volume, [1, 0, 2, 1, 0, 1], "reflect", data_format="NDHWC"),
        F.pad(image, [0, 1, 0, 0, 2, 0, 1, 1], value=2),
    ]


def products(x, y):
    return [
        x @ fixed(6, 3),
        paddle.matmul(x, y, True),
        paddle.matmul(x, y, False, True),
        x @ fixed(6),
        paddle.bmm(x, y.transpose([0, 2, 1])),
    ]


def activations(x):
    plain = [
        F.relu,
        F.relu6,
        F.sigmoid,
        F.silu,
        F.swish,
        F.hardswish,
        F.hardsigmoid,
        F.gelu,
        F.mish,
        F.softplus,
        F.elu,
        F.selu,
        F.softmax,
    ]
    set_up = [
        F.leaky_relu(x, 0.2),
        F.gelu(x, True),
        F.log_softmax(x, 1),
        F.prelu(x, fixed(4)),
        F.softplus(x, 2, 3),
        F.hardsigmoid(x, 0.2, 0.4),
    ]
    dropped = [
        F.dropout(x, 0.3, training=False, mode=mode)
        for mode in ("upscale_in_train", "downscale_in_infer")
    ]
    return [*(f(4 * x) for f in plain), *set_up, *dropped]


def convolutions(image, volume):
    last = image.transpose([0, 2, 3, 1])
    plain = [
        F.conv2d(image, fixed(6, 2, 3, 2), fixed(6), [2, 1], [1, 0, 2, 1], [1, 2], 2),
        F.conv2d(image, fixed(3, 4, 3, 3), None, 2, "SAME"),
    ]
    others = [
        F.conv2d(last, fixed(4, 1, 3, 3), groups=4, padding=1, data_format="NHWC"),
        F.conv3d(volume, fixed(3, 2, 2, 2, 2), padding="VALID"),
    ]
    transposed = [
        F.conv2d_transpose(image, fixed(4, 3, 3, 3), None, 2, 1, 1),
        F.conv2d_transpose(image, fixed(4, 1, 2, 2), stride=2, groups=4),
    ]
    return [*plain, *others, *transposed, F.conv1d(image[:, :, 0], fixed(2, 4, 3), padding=1)]


def pools(image, volume):
    largest = [
        F.max_pool2d(image, 3, 2, 1),
        F.max_pool2d(image, 2, 2, ceil_mode=True),
        F.max_pool2d(image, 3, 2, "SAME"),
        F.max_pool3d(volume, 2),
    ]
    means = [F.avg_pool2d(image, 3, 2, 1, exclusive=exclusive) for exclusive in (True, False)]
    means += [
        F.avg_pool2d(image.transpose([0, 2, 3, 1]), [2, 3], ceil_mode=True, data_format="NHWC")
    ]
    return [
        *largest,
        *means,
        F.adaptive_avg_pool2d(image, 1),
        F.adaptive_avg_pool2d(image, [2, 3]),
        F.adaptive_max_pool2d(image, 2),
    ]


def norms(x, image):
    gain, shift, spread = fixed(4) + 1, fixed(4) * 2, fixed(4).abs() + 0.1
    last = image.transpose([0, 2, 3, 1])
    batch = [
        F.batch_norm(image, shift, spread, gain, shift),
        F.batch_norm(last, shift, spread, gain, shift, data_format="NHWC"),
    ]
    layer = [F.layer_norm(x, [4, 6], fixed(24), fixed(24)), F.layer_norm(x, 6)]
    return [
        *batch,
        *layer,
        F.group_norm(image, 2, 1e-3, gain, shift),
        F.instance_norm(image, weight=gain, bias=shift),
    ]


def interpolations(image):
    results = [
        F.interpolate(image, scale_factor=2),
        F.interpolate(image, [5, 13]),
        F.interpolate(image, scale_factor=[1.5, 0.75]),
    ]
    for corners, mode in [(False, 0), (False, 1), (True, 0)]:
        results += [
            F.interpolate(image, [5, 13], None, "bilinear", corners, mode),
            F.interpolate(image, None, 1.5, "bilinear", corners, mode),
        ]
    results += [
        F.interpolate(image, [5, 13], None, "bicubic", corners) for corners in (False, True)
    ]
    attributes = ["NCHW", -1, 4, 14, [], "nearest", True, 1]
    results += [
        F.interpolate(image[:, :, ::2], paddle.shape(image)[2:]),
        _C_ops.nearest_interp(image, None, None, None, *attributes),
    ]
    return [
        *results,
        F.interpolate(image[:, :, 0], [11], None, "linear", data_format="NCW"),
        F.pixel_shuffle(image, 2),
    ]


def ramp(length):
    return paddle.arange(length, dtype="float32").reshape([1, 1, 1, length])


def rounded_resizing(image):
    """Paddle finds sizes in float64, and coordinates in float32."""
    results = [F.interpolate(ramp(n), [1, m]) for n, m in [(480, 224), (720, 224), (3, 123)]]
    for mode in ("nearest", "bilinear", "bicubic"):
        results += [
            F.interpolate(ramp(length), None, [1, scale], mode)
            for length, scale in [(90, 1.3), (180, 0.35), (20, 0.6), (5, 1.1), (5, 2.1), (3, 0.5)]
        ]
        results += [F.interpolate(image, size, None, mode) for size in ([1, 3], [1, 1])]
        results += [F.interpolate(image, None, scale, mode) for scale in (1.05, 1.1, 0.7)]
    return results


def overhanging_pools(image, volume):
    results = [F.adaptive_max_pool3d(volume, 2), F.max_pool2d(image[:, :, :2], 3, 2)]
    for exclusive in (True, False):
        results += [
            F.avg_pool2d(image, 3, 2, padding, exclusive=exclusive)
            for padding in ("SAME", [0, 2, 2, 1])
        ]
        results += [
            F.avg_pool2d(image, 4, 3, 1, True, exclusive),
            F.avg_pool2d(image[:, :, :2], [3, 2], exclusive=exclusive),
        ]
    # The last window of this one may hold only padding.
    return [*results, F.max_pool2d(image, 2, 2, 1, ceil_mode=True).clip(-9, 9)]


def exact_numbers(i):
    powers = [
        _C_ops.pow(i + 4097, 2),
        _C_ops.pow(i.cast("int64") + 94906267, 2),
        _C_ops.pow(i, 0.5),
    ]
    ranges = [paddle.arange(*ends) for ends in [(0, 2.1, 0.7), (1, 1.3, 0.1), (0, 0.09, 0.01)]]
    return [*powers, *ranges, (i * 30).cast("uint8").sum(1), i.mean(1), paddle.round(i * 7, -1)]


def rarer_functions(x, volume):
    gaps = paddle.log(x) / (x < 1).cast("float32")
    return [
        *(f(x) for f in (paddle.atan, F.hardtanh, F.log_sigmoid)),
        *(f(x.abs()) for f in (paddle.log2, paddle.log10, paddle.log1p)),
        *(f(gaps) for f in (paddle.isnan, paddle.isinf, paddle.isfinite)),
        paddle.tan(x / 4),
        x.detach() * 2,
        x.masked_fill(x[0] > 0, -7.0),
        F.conv3d_transpose(volume, fixed(2, 3, 2, 2, 2), stride=2),
    ]


def aliases(x):
    doubled = x * 2
    detached = doubled.detach()
    doubled[0] = 0.0
    return [detached * 2, doubled * 3]


def loop_with_a_temporary(x, rounds):
    number = paddle.zeros([], "int64")
    while number < rounds:
        half = x * 0.5
        x = x + paddle.sin(half)
        number += 1
    return [x * 2]


def control_flow(x, rounds):
    number, rows = paddle.zeros([], "int64"), x
    while number < rounds:
        x = x * 0.5 - 1 if x.mean() > 0 else paddle.sin(x) + 2
        number += 1
    if rounds > 2:
        rows = paddle.concat([rows, rows])
    return [x, number, rows]


def sampling(x):
    """The draw has no room to vary."""
    return [paddle.uniform(paddle.shape(x), "float32", 2, 2 + 1e-5)]


CASES = {
    name: value
    for name, value in dict(globals()).items()
    if getattr(value, "__module__", "") == __name__
}
del CASES["fixed"], CASES["ramp"]
