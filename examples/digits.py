"""Trains a convolutional network on scikit-learn's 8x8 digits, and tests it on held-out ones."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import plait as pl
from plait import nn, optim

EPOCHS = 8
BATCH = 32


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 16, 3, padding="same")
        self.second = nn.Conv2d(16, 32, 3, padding="same")
        self.norm = nn.BatchNorm(32)
        self.dropout = nn.Dropout(0.2)
        self.output = nn.Linear(32 * 4 * 4, 10)

    def forward(self, images: pl.Tensor) -> pl.Tensor:
        x = pl.relu(self.first(images))
        x = pl.max_pool2d(pl.relu(self.norm(self.second(x))), 2)
        return self.output(self.dropout(pl.reshape(x, (x.shape[0], -1))))

    def loss(self, images: pl.Tensor, labels: pl.Tensor) -> pl.Tensor:
        return pl.cross_entropy(self(images), labels)


def split_digits() -> dict[str, np.ndarray]:
    """A random fifth is held out."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    test, training = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    return {
        "images": images[training],
        "labels": labels[training],
        "test_images": images[test],
        "test_labels": labels[test],
    }


def train(model: Classifier, images: pl.Tensor, labels: pl.Tensor) -> None:
    batches = labels.shape[0] // BATCH
    optimizer = optim.AdamW(model.parameters(), optim.cosine_schedule(5e-3, EPOCHS * batches))

    @pl.jit
    def step(chosen: pl.Tensor) -> pl.Tensor:
        loss, gradients = pl.value_and_grad(Classifier.loss)(model, images[chosen], labels[chosen])
        optimizer.step(gradients)
        return loss

    for epoch in range(1, EPOCHS + 1):
        order = pl.random.permutation(labels.shape[0])
        pl.eval(order)
        losses = [float(step(order[n * BATCH : (n + 1) * BATCH])) for n in range(batches)]
        print(f"epoch {epoch}/{EPOCHS}: loss {np.mean(losses):.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, help="only write the data as .npz, for digits.cpp")
    options = parser.parse_args()
    arrays = split_digits()
    if options.export:
        np.savez(options.export, allow_pickle=False, **arrays)
        return
    data = {name: pl.asarray(array) for name, array in arrays.items()}
    model = Classifier()
    train(model, data["images"], data["labels"])
    model.eval()
    is_right = pl.argmax(model(data["test_images"]), axis=1) == data["test_labels"]
    print(f"held-out accuracy: {100 * float(pl.mean(pl.astype(is_right, pl.float32))):.1f}%")


if __name__ == "__main__":
    main()
