"""Models of the kinds that Paddle's users deploy. Each comes with the shapes of its two calls."""

from itertools import pairwise

import paddle
import paddle.nn.functional as F  # noqa: N812
from paddle import nn
from paddle.vision import models


def block(inputs, outputs, size=3, stride=1, groups=1):
    convolution = nn.Conv2D(
        inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.Hardswish())


def separable(inputs, outputs, stride=1):
    return nn.Sequential(block(inputs, inputs, 3, stride, inputs), block(inputs, outputs, 1))


def encoder_layers(width, count):
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, activation="gelu")
    return nn.TransformerEncoder(layer, count)


class Encoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(1000, 384), nn.Embedding(512, 384)
        self.layers = encoder_layers(384, 4)

    def forward(self, x):
        mask = (x == 0).cast("float32").unsqueeze([1, 2]) * -1e4
        return self.layers(self.words(x) + self.places(paddle.arange(paddle.shape(x)[1])), mask)


class Detector(nn.Layer):
    """A pyramid of features that gives each pixel its chance of being text."""

    def __init__(self):
        super().__init__()
        widths = [16, 32, 64, 128, 256]
        self.stem = block(3, 16, stride=2)
        self.stages = nn.LayerList(
            nn.Sequential(separable(m, n, 2), separable(n, n)) for m, n in pairwise(widths)
        )
        self.sides = nn.LayerList(nn.Conv2D(n, 96, 1) for n in widths[1:])
        self.smooth = nn.LayerList(nn.Conv2D(96, 24, 3, padding=1) for _ in widths[1:])
        growing = [
            nn.Conv2DTranspose(24, 24, 2, 2),
            nn.BatchNorm2D(24),
            nn.ReLU(),
            nn.Conv2DTranspose(24, 1, 2, 2),
        ]
        self.head = nn.Sequential(block(96, 24), *growing, nn.Sigmoid())

    def forward(self, x):
        x, levels = self.stem(x), []
        for n in range(4):
            x = self.stages[n](x)
            levels.append(self.sides[n](x))
        for n in (2, 1, 0):
            levels[n] = levels[n] + F.interpolate(levels[n + 1], scale_factor=2)
        merged = [F.interpolate(self.smooth[n](levels[n]), scale_factor=2**n) for n in range(4)]
        return self.head(paddle.concat(merged, 1))


class Recognizer(nn.Layer):
    """It reads a line of any width, with attention and then an LSTM along it."""

    def __init__(self):
        super().__init__()
        stages = [
            separable(32, 64),
            separable(64, 128, (2, 1)),
            separable(128, 256, (2, 2)),
            separable(256, 128, (2, 1)),
        ]
        self.features = nn.Sequential(block(3, 32, stride=2), *stages, nn.AvgPool2D([3, 2]))
        self.mixer, self.reader = encoder_layers(128, 2), nn.LSTM(128, 48, 2, "bidirect")
        self.letters = nn.Linear(96, 1000)

    def forward(self, x):
        steps = self.mixer(self.features(x).squeeze(2).transpose([0, 2, 1]))
        return F.softmax(self.letters(self.reader(steps)[0]))


class Refiner(nn.Layer):
    """A loop with a round for each row of its input."""

    def __init__(self):
        super().__init__()
        self.cell, self.norm = nn.GRUCell(128, 128), nn.LayerNorm(128)

    def forward(self, x):
        state = paddle.zeros_like(x[:, 0])
        for step in range(paddle.shape(x)[1]):
            state = self.norm(self.cell(x[:, step], state)[0])
        return state


class Tiny(nn.Layer):
    """This one is committed, for the tests that run without Paddle."""

    def __init__(self):
        super().__init__()
        self.features, self.head = block(3, 4, stride=2), nn.Linear(4, 3)

    def forward(self, x):
        scores = self.head(self.features(x).mean([2, 3]))
        return F.softmax(scores) if scores.sum() > 0 else -scores


IMAGES = [[1, 3, 224, 224], [2, 3, 96, 128]]
MODELS = {
    "resnet18": (models.resnet18, "float32", IMAGES),
    "mobilenet_v3": (models.mobilenet_v3_large, "float32", IMAGES),
    "encoder": (Encoder, "int64", [[1, 128], [3, 17]]),
    "detector": (Detector, "float32", [[1, 3, 320, 480], [2, 3, 96, 64]]),
    "recognizer": (Recognizer, "float32", [[1, 3, 48, 320], [3, 3, 48, 104]]),
    "tiny": (Tiny, "float32", [[1, 3, 6, 7], [2, 3, 5, 4]]),
    "loop": (Refiner, "float32", [[1, 64, 128], [3, 5, 128]]),
}
