"""export_detector.py FILE: saves torchvision's Faster R-CNN, with seeded weights."""

import sys

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

torch.manual_seed(0)
model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=5)
with torch.no_grad():
    # Untrained, the features fade and all boxes get one score. Real statistics keep them apart.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model.backbone(torch.rand(4, 3, 320, 320) * 4 - 2)
torch.onnx.export(
    model.eval(),
    ([torch.rand(3, 300, 400)],),
    sys.argv[1],
    input_names=["image"],
    output_names=["boxes", "labels", "scores"],
    dynamic_axes={"image": {1: "height", 2: "width"}},
    opset_version=17,
    dynamo=False,
)
