"""MobileNetV2 in PyTorch, with the names that timm's checkpoint has for its weights."""

# PyTorch is not there when types are checked.
# mypy: disable-error-code="misc"

from torch import Tensor, nn
from torch.nn.functional import relu6

# The channels, blocks and stride of each stage after the first.
STAGES = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
EXPANSION = 6


def pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, bias=False)


def depthwise(channels: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, stride, padding=1, groups=channels, bias=False)


class Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = depthwise(inputs, 1), nn.BatchNorm2d(inputs)
        self.conv_pw, self.bn2 = pointwise(inputs, outputs), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv_pw(relu6(self.bn1(self.conv_dw(x)), inplace=True)))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = EXPANSION * inputs
        self.conv_pw, self.bn1 = pointwise(inputs, wide), nn.BatchNorm2d(wide)
        self.conv_dw, self.bn2 = depthwise(wide, stride), nn.BatchNorm2d(wide)
        self.conv_pwl, self.bn3 = pointwise(wide, outputs), nn.BatchNorm2d(outputs)
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = relu6(self.bn1(self.conv_pw(x)), inplace=True)
        y = relu6(self.bn2(self.conv_dw(y)), inplace=True)
        y = self.bn3(self.conv_pwl(y))
        return x + y if self.has_shortcut else y


class MobileNetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 32, 3, 2, padding=1, bias=False), nn.BatchNorm2d(32)
        self.blocks = nn.Sequential(nn.Sequential(Separable(32, 16)))
        inputs = 16
        for outputs, count, stride in STAGES:
            rest = [InvertedResidual(outputs, outputs, 1) for _ in range(count - 1)]
            self.blocks.append(nn.Sequential(InvertedResidual(inputs, outputs, stride), *rest))
            inputs = outputs
        self.conv_head, self.bn2 = pointwise(inputs, 1280), nn.BatchNorm2d(1280)
        self.classifier = nn.Linear(1280, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(relu6(self.bn1(self.conv_stem(images)), inplace=True))
        x = relu6(self.bn2(self.conv_head(x)), inplace=True)
        return self.classifier(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))
