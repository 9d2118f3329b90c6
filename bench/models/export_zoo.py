"""Exports the wide benchmark's models to ONNX, into the folder that its argument names.

This script needs requirements/exporters.txt and requirements/zoo.txt.
"""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision

from bench.models import zoo_architectures
from bench.models.zoo import ZOO, Architecture

CONSTRUCTORS = {
    "timm": timm.create_model,
    "torchvision": torchvision.models.get_model,
    "own": lambda name: getattr(zoo_architectures, name)(),
}


def seeded(architecture: Architecture) -> Any:
    """Makes a model whose activations stay near 1, as a trained one's do."""
    torch.manual_seed(0)
    model = CONSTRUCTORS[architecture.source](architecture.name)
    # Scales that start at 0 would hide whole branches from the comparison of results.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.rand_like(parameter) / 5)
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1.0
    model.train()(torch.randn(2, *architecture.shape[1:]))
    return model.eval()


def export(architecture: Architecture, path: Path) -> None:
    torch.onnx.export(
        seeded(architecture),
        (torch.from_numpy(architecture.feed()["input"]),),
        path,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {axis: f"axis{axis}" for axis in architecture.open_axes}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    with torch.no_grad():
        for key, architecture in ZOO.items():
            export(architecture, Path(sys.argv[1], f"{key}.onnx"))
