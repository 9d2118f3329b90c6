"""Models with quantised weights in the shapes of Llama 3 8B, for a machine with no network.

`export FOLDER` writes their ONNX graphs without the weights, and needs the `onnx` package.
`fill FOLDER` draws the weights that those refer to, and needs only NumPy.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.workloads.gpu import DECODER_LAYERS, GEMV_BITS, HEAD_SIZE, KEY_HEADS, WIDTH

HIDDEN, VOCABULARY, BLOCK, LONGEST = 14336, 32000, 32, 1024
# Together these are many times the size of a GPU's cache.
GEMV_PAIRS = 8


class Graph:
    """Collects nodes, and for each weight what `fill` needs to draw it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.nodes: list[Any] = []
        self.weights: list[tuple[str, tuple[int, ...], float, float]] = []

    def weight(self, dtype: str, shape: tuple[int, ...], low: float, high: float) -> str:
        self.weights.append((dtype, shape, low, high))
        return f"weight{len(self.weights) - 1}"

    def add(
        self, kind: str, *inputs: str, outputs: list[str] | None = None, **settings: Any
    ) -> str:
        from onnx import helper

        outputs = outputs or [f"value{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **settings))
        return outputs[0]

    def linear(self, x: str, depth: int, width: int, bits: int = 4) -> str:
        """The scales keep the variance of `x`, and have both signs so that no mean builds up."""
        blocks, largest = depth // BLOCK, 6 / 2**bits / math.sqrt(depth)
        codes = self.weight("uint8", (width, blocks, BLOCK * bits // 8), 0, 256)
        scales = self.weight("float16", (width, blocks), -largest, largest)
        sizes: dict[str, Any] = {"K": depth, "N": width, "bits": bits, "block_size": BLOCK}
        return self.add("MatMulNBits", x, codes, scales, domain="com.microsoft", **sizes)

    def norm(self, x: str) -> str:
        return self.add("RMSNormalization", x, self.weight("float16", (WIDTH,), 0.5, 1.5))

    def save(self, inputs: dict[str, tuple[str, list[Any]]], outputs: list[str]) -> None:
        from onnx import TensorProto, helper

        def element_type(dtype: str) -> int:
            return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

        stored, offset = [], 0
        for number, (dtype, shape, _, _) in enumerate(self.weights):
            size = math.prod(shape) * np.dtype(dtype).itemsize
            tensor = TensorProto(name=f"weight{number}", dims=shape, data_type=element_type(dtype))
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": f"{self.path.stem}.data", "offset": offset, "length": size}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            stored.append(tensor)
            offset += size
        graph = helper.make_graph(
            self.nodes,
            self.path.stem,
            [helper.make_tensor_value_info(x, element_type(t), s) for x, (t, s) in inputs.items()],
            [helper.make_tensor_value_info(x, TensorProto.FLOAT16, None) for x in outputs],
            stored,
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        self.path.write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
        self.path.with_suffix(".json").write_text(json.dumps(self.weights))


STATES = {"states": ("float16", ["batch", "length", WIDTH])}


def export_products(path: Path, bits: int) -> None:
    graph, x = Graph(path), "states"
    for _ in range(GEMV_PAIRS):
        x = graph.linear(graph.linear(x, WIDTH, HIDDEN, bits), HIDDEN, WIDTH, bits)
    graph.save(STATES, [x])


def export_decoder(path: Path) -> None:
    graph, x = Graph(path), "states"
    inputs = STATES | {"last_positions": ("int32", ["batch"]), "total_length": ("int32", [])}
    rotations = [graph.weight("float16", (LONGEST, HEAD_SIZE // 2), -1, 1) for _ in range(2)]
    presents = []
    for layer in range(DECODER_LAYERS):
        past, present = ([f"{x}.{layer}.key", f"{x}.{layer}.value"] for x in ("past", "present"))
        inputs |= dict.fromkeys(past, ("float16", ["batch", KEY_HEADS, "context", HEAD_SIZE]))
        presents += present
        normed = graph.norm(x)
        widths = (WIDTH, KEY_HEADS * HEAD_SIZE, KEY_HEADS * HEAD_SIZE)
        mixed = graph.add(
            "GroupQueryAttention",
            *(graph.linear(normed, WIDTH, width) for width in widths),
            *past,
            "last_positions",
            "total_length",
            *rotations,
            outputs=[f"mixed.{layer}", *present],
            domain="com.microsoft",
            num_heads=WIDTH // HEAD_SIZE,
            kv_num_heads=KEY_HEADS,
            do_rotary=1,
        )
        x = graph.add("Add", x, graph.linear(mixed, WIDTH, WIDTH))
        normed = graph.norm(x)
        gate, up = (graph.linear(normed, WIDTH, HIDDEN) for _ in range(2))
        gated = graph.add("Mul", graph.add("Mul", gate, graph.add("Sigmoid", gate)), up)
        x = graph.add("Add", x, graph.linear(gated, HIDDEN, WIDTH))
    graph.save(inputs, [graph.linear(graph.norm(x), WIDTH, VOCABULARY), *presents])


def fill(path: Path) -> None:
    random = np.random.default_rng(0)
    with path.with_suffix(".data").open("wb") as file:
        for dtype, shape, low, high in json.loads(path.with_suffix(".json").read_text()):
            if dtype == "uint8":
                file.write(random.bytes(math.prod(shape)))
            else:
                file.write(random.uniform(low, high, shape).astype(dtype).tobytes())


if __name__ == "__main__":
    action, folder = sys.argv[1:]
    products = {bits: Path(folder, f"gemv-{bits}.onnx") for bits in GEMV_BITS}
    decoder = Path(folder, "decoder.onnx")
    if action == "export":
        for bits, place in products.items():
            export_products(place, bits)
        export_decoder(decoder)
    else:
        for place in (*products.values(), decoder):
            fill(place)
