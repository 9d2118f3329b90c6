"""BERT encoders and their inputs: the published MiniLM, and generated ones of any size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper

from tests.support.graph_builder import GraphBuilder

MINILM = "Xenova/all-MiniLM-L6-v2"


def download(repository: str, file: str) -> Path:
    """Finds the file in Hugging Face's local cache, and fetches it first if need be."""
    try:
        return Path(hf_hub_download(repository, file, local_files_only=True))
    except OSError:
        return Path(hf_hub_download(repository, file))


def download_minilm(file: str = "onnx/model.onnx") -> Path:
    return download(MINILM, file)


def padded_batch(batch: int, length: int, vocabulary: int = 30000) -> dict[str, NDArray[np.int64]]:
    """Draws random tokens. The first row is full, and the others end in padding."""
    random = np.random.default_rng([batch, length])
    lengths = random.integers((length + 1) // 2, length + 1, batch)
    lengths[:1] = length
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    tokens = random.integers(1, vocabulary, (batch, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


@dataclass
class Encoder:
    """A BERT encoder with random weights. The default sizes are MiniLM's."""

    layers: int = 6
    width: int = 384
    heads: int = 12
    hidden: int = 1536
    vocabulary: int = 30522
    spelled_out: bool = True
    """Whether layer norm, softmax and GELU are written as arithmetic, or as one operator each."""

    def __post_init__(self) -> None:
        self.op = GraphBuilder()
        self._random = np.random.default_rng(0)

    def build(self) -> onnx.ModelProto:
        op = self.op
        mask = op("Cast", op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
        bias = op("Mul", op("Sub", 1.0, mask), float(np.finfo(np.float32).min))
        x = self.layer_norm(self.embed())
        for _ in range(self.layers):
            x = self.layer_norm(op("Add", self.attention(x, bias), x))
            wide = self.gelu(self.linear(x, self.width, self.hidden))
            x = self.layer_norm(op("Add", self.linear(wide, self.hidden, self.width), x))
        op.nodes[-1].output[0] = "last_hidden_state"
        shape = ["batch_size", "sequence_length"]
        names = ["input_ids", "attention_mask", "token_type_ids"]
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in names]
        output = helper.make_tensor_value_info(
            "last_hidden_state", TensorProto.FLOAT, [*shape, self.width]
        )
        return op.finish(inputs, [output], opset=20)

    def weights(self, *shape: int) -> NDArray[np.float32]:
        return self._random.standard_normal(shape, np.float32) * np.float32(self.width**-0.5)

    def embed(self) -> str:
        op = self.op
        length = op("Shape", "input_ids", start=1)
        words = op("Gather", self.weights(self.vocabulary, self.width), "input_ids")
        types = op("Gather", self.weights(2, self.width), "token_type_ids")
        places = op("Slice", self.weights(512, self.width), [0], length)
        return op("Add", op("Add", words, types), places)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, outputs))
        return self.op("Add", product, self.weights(outputs))

    def attention(self, x: str, bias: str) -> str:
        op = self.op
        size = self.width // self.heads

        def project(order: list[int]) -> str:
            projected = self.linear(x, self.width, self.width)
            return op("Transpose", op("Reshape", projected, [0, 0, self.heads, size]), perm=order)

        products = op("MatMul", project([0, 2, 1, 3]), project([0, 2, 3, 1]))
        weights = self.softmax(op("Add", op("Div", products, float(size**0.5)), bias))
        mixed = op("Transpose", op("MatMul", weights, project([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.linear(op("Reshape", mixed, [0, 0, self.width]), self.width, self.width)

    def softmax(self, x: str) -> str:
        op = self.op
        if not self.spelled_out:
            return op("Softmax", x)
        weights = op("Exp", op("Sub", x, op("ReduceMax", x, [-1])))
        return op("Div", weights, op("ReduceSum", weights, [-1]))

    def layer_norm(self, x: str) -> str:
        op = self.op
        scale, shift = 1 + self.weights(self.width), self.weights(self.width)
        if not self.spelled_out:
            return op("LayerNormalization", x, scale, shift, epsilon=1e-12)
        centered = op("Sub", x, op("ReduceMean", x, [-1]))
        variance = op("ReduceMean", op("Pow", centered, 2.0), [-1])
        normal = op("Div", centered, op("Sqrt", op("Add", variance, 1e-12)))
        return op("Add", op("Mul", normal, scale), shift)

    def gelu(self, x: str) -> str:
        op = self.op
        if not self.spelled_out:
            return op("Gelu", x)
        gate = op("Add", op("Erf", op("Div", x, float(2**0.5))), 1.0)
        return op("Mul", op("Mul", x, gate), 0.5)
