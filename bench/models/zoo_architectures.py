"""The wide benchmark's architectures that no installed library has."""

# PyTorch is not there when types are checked.
# mypy: disable-error-code="misc"

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class NormedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for width in (inputs, outputs):
            convolution = nn.Conv2d(width, outputs, 3, padding=1)
            self.body.extend([nn.GroupNorm(32, width), nn.SiLU(), convolution])
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


class PixelAttention(nn.Module):
    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        self.norm, self.heads = nn.GroupNorm(32, width), heads
        self.projection, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.projection(self.norm(x).flatten(2).transpose(1, 2))
        split = tokens.reshape(x.shape[0], -1, 3, self.heads, self.mix.in_features // self.heads)
        mixed = functional.scaled_dot_product_attention(*split.permute(2, 0, 3, 1, 4))
        return x + self.mix(mixed.transpose(1, 2).flatten(2)).transpose(1, 2).reshape(x.shape)


class DiffusionUnet(nn.Module):
    """A denoiser of latent images: group norms, SiLU, skip connections and attention."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256)) -> None:
        super().__init__()
        pairs = list(pairwise(widths))
        self.first, self.last = nn.Conv2d(4, widths[0], 3, padding=1), NormedBlock(widths[0], 64)
        self.down = nn.ModuleList(NormedBlock(narrow, narrow) for narrow, _ in pairs)
        self.halve = nn.ModuleList(nn.Conv2d(narrow, wide, 3, 2, 1) for narrow, wide in pairs)
        self.middle = nn.Sequential(NormedBlock(widths[-1], widths[-1]), PixelAttention(widths[-1]))
        self.up = nn.ModuleList(NormedBlock(narrow + wide, narrow) for narrow, wide in pairs[::-1])
        self.noise = nn.Conv2d(64, 4, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x, skipped = self.first(x), []
        for block, halve in zip(self.down, self.halve, strict=True):
            skipped.append(block(x))
            x = halve(skipped[-1])
        x = self.middle(x)
        for block in self.up:
            x = block(torch.cat([doubled(x), skipped.pop()], 1))
        return self.noise(self.last(x))


def reflected(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")


class StyleTransfer(nn.Sequential):
    """An image-to-image network: reflecting pads, instance norms and wide windows at both ends."""

    def __init__(self) -> None:
        def normed(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
            norm = nn.InstanceNorm2d(outputs, affine=True)
            return [reflected(inputs, outputs, size, stride), norm, nn.ReLU()]

        super().__init__(*normed(3, 32, 9), *normed(32, 64, 3, 2), *normed(64, 128, 3, 2))
        self.extend(Residual(*normed(128, 128, 3), *normed(128, 128, 3)[:2]) for _ in range(5))
        for width in (128, 64):
            self.extend([nn.Upsample(scale_factor=2.0), *normed(width, width // 2, 3)])
        self.append(reflected(32, 3, 9))


class Upscaler(nn.Sequential):
    """Super-resolution by a sub-pixel convolution."""

    def __init__(self) -> None:
        super().__init__(nn.Conv2d(3, 48, 5, padding=2), nn.PReLU(48))
        for _ in range(3):
            self.extend([nn.Conv2d(48, 48, 3, padding=1), nn.PReLU(48)])
        self.extend([nn.Conv2d(48, 27, 3, padding=1), nn.PixelShuffle(3)])


def activated(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and all that these give is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = activated(inputs, outputs), activated((depth + 2) * half, outputs)
        self.blocks = nn.ModuleList(
            Residual(activated(half, half, 3), activated(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        pieces = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            pieces.append(block(pieces[-1]))
        return self.leave(torch.cat(pieces, 1))


class Detector(nn.Module):
    """A one-stage detector in YOLO's style, which gives a box and 80 scores for each cell."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(activated(3, 16, 3, 2), activated(16, 32, 3, 2))
        self.stem.append(CrossStage(32, 32))
        widths = (64, 128, 256)
        self.stages = nn.ModuleList(
            nn.Sequential(activated(n // 2, n, 3, 2), CrossStage(n, n, 2)) for n in widths
        )
        self.narrow, self.pooled = activated(256, 128), activated(512, 256)
        self.merges = nn.ModuleList(CrossStage(3 * n, n) for n in (128, 64))
        self.heads = nn.ModuleList(
            nn.Sequential(activated(n, 80, 3), nn.Conv2d(80, 84, 1)) for n in widths[::-1]
        )

    def forward(self, x: Tensor) -> Tensor:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        pools = [self.narrow(features.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        levels = [self.pooled(torch.cat(pools, 1))]
        for merge in self.merges:
            levels.append(merge(torch.cat([doubled(levels[-1]), features.pop()], 1)))
        found = [head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)]
        boxes, scores = torch.cat(found, 2).split([4, 80], 1)
        return torch.cat([boxes, scores.sigmoid()], 1)


class Tagger(nn.Module):
    """Two bidirectional LSTM layers, with a label for each step."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
        self.labels = nn.Linear(512, 50)

    def forward(self, x: Tensor) -> Tensor:
        return self.labels(self.layers(x)[0]).log_softmax(-1)


class SpeechEncoder(nn.Sequential):
    """Separable convolutions along time, with long windows."""

    def __init__(self, width: int = 256) -> None:
        def separable(inputs: int, size: int, stride: int = 1) -> list[nn.Module]:
            in_time = nn.Conv1d(inputs, inputs, size, stride, size // 2, groups=inputs, bias=False)
            return [in_time, nn.Conv1d(inputs, width, 1), nn.BatchNorm1d(width), nn.ReLU()]

        super().__init__(*separable(64, 33, 2))
        self.extend(Residual(*separable(width, n), *separable(width, n)) for n in (33, 39, 51, 63))
        self.extend([nn.Conv1d(width, 29, 1), nn.LogSoftmax(1)])
