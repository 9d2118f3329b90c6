"""Exports a published model from PyTorch to ONNX, with open batch, length and image sizes.

This script runs in an environment of its own, with requirements/exporters.txt. Its arguments are
NAME SOURCE FOLDER, where SOURCE is the folder with the model's checkpoint.
"""

import sys
from pathlib import Path
from typing import Any

import torch

from bench.models.torch_models import LOADERS, Part

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
# The open axes of each input and output, by the first part of its name.
AXES = {
    "pixel_values": IMAGE_AXES,
    "pixel_mask": {0: "batch", 1: "height", 2: "width"},
    "audio": {0: "batch", 1: "samples"},
    "input_ids": {0: "batch", 1: "length"},
    "token_type_ids": {0: "batch", 1: "length"},
    "attention_mask": {0: "batch", 1: "total_length"},
    "source_mask": {0: "batch", 1: "source_length"},
    "past": {0: "batch", 2: "past_length"},
    "present": {0: "batch", 2: "total_length"},
    "cross": {0: "batch", 2: "source_length"},
}


def export(part: Part, path: Path) -> None:
    model, forward, example = part

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return tuple(forward(dict(zip(example, inputs, strict=True))).values())

    outputs = list(forward(example))
    axes = {name: AXES.get(name.split(".")[0], {0: "batch"}) for name in [*example, *outputs]}
    torch.onnx.export(
        Positional().eval(),
        tuple(example.values()),
        path,
        input_names=list(example),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    name, source, folder = sys.argv[1:]
    with torch.no_grad():
        for label, part in LOADERS[name](Path(source)).items():
            export(part, Path(folder, f"{label}.onnx"))
