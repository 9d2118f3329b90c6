"""BERT-base and ResNet-50 in plain PyTorch, with seeded weights, for a machine with no network.

`export FOLDER` writes their ONNX graphs without the weights, and needs the `onnx` package.
`fill FOLDER` makes the weights that those refer to, and needs only PyTorch.
"""

import io
import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bench.harness.workloads.gpu import MODELS, PRECISIONS, feed_for

WIDTH, HEADS = 768, 12


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, 1e-12) for _ in range(2))

    def forward(self, x: Any, mask: Any) -> Any:
        batch, length, _ = x.shape
        heads = [
            part(x).view(batch, length, HEADS, WIDTH // HEADS).transpose(1, 2)
            for part in self.projections
        ]
        mixed = functional.scaled_dot_product_attention(*heads, mask)
        x = self.norms[0](x + self.merge(mixed.transpose(1, 2).reshape(batch, length, WIDTH)))
        return self.norms[1](x + self.mlp(x))


class Bert(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, WIDTH), nn.Embedding(512, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, 1e-12)
        self.layers = nn.ModuleList(Layer() for _ in range(12))

    def forward(self, tokens: Any, is_token: Any) -> Any:
        x = self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]])
        mask = (1 - is_token[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, mask)
        return x


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, width, 1),
            nn.ReLU(),
            convolution(width, width, 3, stride),
            nn.ReLU(),
            convolution(width, 4 * width, 1),
        )
        self.shortcut = (
            nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)
        )

    def forward(self, x: Any) -> Any:
        return (self.body(x) + self.shortcut(x)).relu()


def resnet50() -> Any:
    layers, inputs = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def build(name: str, precision: str) -> Any:
    torch.manual_seed(0)
    model = (Bert() if name == "bert" else resnet50()).eval()
    # The exporter would merge the vectors that are equal.
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor += torch.rand_like(tensor) / 10
    return model.to(getattr(torch, precision))


def export(name: str, precision: str, path: Path) -> None:
    import onnx

    model, feed, file = build(name, precision), feed_for(name, 2, precision), io.BytesIO()
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, feed.values())),
        file,
        input_names=list(feed),
        dynamic_axes={key: {0: "batch"} for key in feed},
        opset_version=20,
        do_constant_folding=False,  # Unfolded, each weight is one of the model's own.
        dynamo=False,
    )
    graph, offset = onnx.load_from_string(file.getvalue()), 0
    for weight in graph.graph.initializer:
        size = len(weight.raw_data)
        onnx.external_data_helper.set_external_data(
            weight, path.with_suffix(".data").name, offset, size
        )
        weight.ClearField("raw_data")
        offset += size
    path.write_bytes(graph.SerializeToString())
    path.with_suffix(".json").write_text(json.dumps([x.name for x in graph.graph.initializer]))


def fill(name: str, precision: str, path: Path) -> None:
    state = build(name, precision).state_dict()
    with path.with_suffix(".data").open("wb") as file:
        for key in json.loads(path.with_suffix(".json").read_text()):
            file.write(state[key].numpy().tobytes())


if __name__ == "__main__":
    action, folder = sys.argv[1:]
    for model_name in MODELS:
        for dtype in PRECISIONS:
            with torch.no_grad():
                {"export": export, "fill": fill}[action](
                    model_name, dtype, Path(folder, f"{model_name}-{dtype}.onnx")
                )
