"""One small decoder, as an ONNX model and in `plait.nn`, to compare the front ends on.

A step takes a token's features and the past keys and values of each layer. It gives the new
features, and then the present keys and values.
"""

import numpy as np
import onnx

import plait as pl
from plait import nn

HEADS = 4
# The sizes of each layer's matrices, as multiples of the width.
MATRICES = {
    "query": (1, 1),
    "key": (1, 1),
    "value": (1, 1),
    "mix": (1, 1),
    "up": (4, 1),
    "down": (1, 4),
}
LAYER = """
    n# = LayerNormalization (x#, ones)
    q#_flat = MatMul (n#, query#)  q#_heads = Reshape (q#_flat, to_heads)
    k#_flat = MatMul (n#, key#)  k#_heads = Reshape (k#_flat, to_heads)
    v#_flat = MatMul (n#, value#)  v#_heads = Reshape (v#_flat, to_heads)
    present#_keys = Concat <axis = 2> (past#_keys, k#_heads)
    present#_values = Concat <axis = 2> (past#_values, v#_heads)
    attended# = Attention (q#_heads, present#_keys, present#_values)
    flat# = Reshape (attended#, to_features)
    mixed# = MatMul (flat#, mix#)  h# = Add (x#, mixed#)
    wide# = MatMul (h#, up#)  active# = Relu (wide#)
    narrow# = MatMul (active#, down#)  x@ = Add (h#, narrow#)
"""


def make_weights(layers, width):
    """The matrices by name, each with its outputs along the first axis."""
    random = np.random.default_rng(0)
    return {
        f"{name}{layer}": random.standard_normal((rows * width, columns * width), np.float32)
        / np.float32(np.sqrt(columns * width))
        for layer in range(layers)
        for name, (rows, columns) in MATRICES.items()
    }


def make_past(layers, width, length):
    random = np.random.default_rng(1)
    shape = (1, HEADS, length, width // HEADS)
    return [random.standard_normal(shape, np.float32) for _ in range(2 * layers)]


def make_tokens(width, count):
    return np.random.default_rng(2).standard_normal((count, 1, 1, width), np.float32)


def onnx_step(weights):
    layers, width = len(weights) // len(MATRICES), len(weights["query0"])
    caches = [f"{layer}_{kind}" for layer in range(layers) for kind in ("keys", "values")]
    pasts = ", ".join(f"float[1, {HEADS}, length, {width // HEADS}] past{x}" for x in caches)
    presents = ", ".join(f"present{x}" for x in caches)
    body = "".join(LAYER.replace("#", str(n)).replace("@", str(n + 1)) for n in range(layers))
    graph = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 23]>
        decoder (float[1, 1, {width}] x0, {pasts}) => (x{layers}, {presents}) {{ {body} }}"""
    )
    constants = {name: matrix.T for name, matrix in weights.items()} | {
        "ones": np.ones(width, np.float32),
        "to_heads": np.array([1, HEADS, 1, -1]),
        "to_features": np.array([1, 1, -1]),
    }
    graph.graph.initializer.extend(map(onnx.numpy_helper.from_array, constants.values(), constants))
    model, names = pl.load(graph.SerializeToString()), [f"past{x}" for x in caches]
    return lambda x, *past: [*model(x0=x, **dict(zip(names, past, strict=True))).values()]


class Layer(nn.Module):
    def __init__(self, weights, number):
        super().__init__()
        for name in MATRICES:
            matrix = weights[f"{name}{number}"]
            linear = nn.Linear(*matrix.shape[::-1], bias=False)
            linear.weight[...] = matrix
            setattr(self, name, linear)

    def forward(self, x, keys, values):
        normed = pl.layer_norm(x, x.shape[-1:])
        query, key, value = (
            linear(normed).reshape(1, HEADS, 1, -1) for linear in (self.query, self.key, self.value)
        )
        keys, values = pl.concat([keys, key], axis=2), pl.concat([values, value], axis=2)
        x = x + self.mix(pl.scaled_dot_product_attention(query, keys, values).reshape(1, 1, -1))
        return x + self.down(pl.relu(self.up(x))), keys, values


def jit_step(weights):
    layers = pl.freeze([Layer(weights, n) for n in range(len(weights) // len(MATRICES))])

    def step(x, *past):
        presents = []
        for n, layer in enumerate(layers):
            x, *present = layer(x, *past[2 * n : 2 * n + 2])
            presents += present
        return x, *presents

    return pl.jit(step)
