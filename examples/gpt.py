"""Trains a small GPT on the bytes of a text file, then lets it continue a prompt."""

import argparse
from pathlib import Path

import numpy as np

import plait as pl
from plait import nn, optim


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), pl.gelu, nn.Linear(4 * width, width))

    def forward(self, x: pl.Tensor) -> pl.Tensor:
        x = x + self.attention(self.attention_norm(x), is_causal=True)
        return x + self.mlp(self.mlp_norm(x))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.context = context
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: pl.Tensor) -> pl.Tensor:
        """From tokens [batch, length] to the logits of each one's successor."""
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x)))

    def loss(self, tokens: pl.Tensor, targets: pl.Tensor) -> pl.Tensor:
        logits = self(tokens)
        rows = pl.reshape(logits, (-1, logits.shape[-1]))
        return pl.cross_entropy(rows, pl.reshape(targets, (-1,)))


def train(model: Gpt, text: bytes, steps: int, batch: int = 16) -> None:
    corpus = pl.asarray(np.frombuffer(text, np.uint8))
    schedule = optim.warmup_schedule(steps // 10, optim.cosine_schedule(5e-3, steps))
    optimizer = optim.AdamW(model.parameters(), schedule)

    @pl.jit
    def step() -> pl.Tensor:
        starts = pl.random.randint((batch, 1), 0, len(text) - model.context)
        windows = corpus[starts + pl.arange(model.context + 1)]
        loss, gradients = pl.value_and_grad(Gpt.loss)(model, windows[:, :-1], windows[:, 1:])
        clipped, _ = optim.clip_grad_norm(gradients, 1.0)
        optimizer.step(clipped)
        return loss

    for number in range(1, steps + 1):
        loss = step()
        if number % 50 == 0 or number == steps:
            print(f"step {number}/{steps}: loss {float(loss):.3f}", flush=True)


def continue_text(model: Gpt, prompt: bytes, length: int) -> bytes:
    @pl.jit
    def likeliest(tokens: pl.Tensor) -> pl.Tensor:
        return pl.argmax(model(tokens)[0, -1])

    text = list(prompt)
    for _ in range(length):
        text.append(int(likeliest(pl.asarray([text[-model.context :]]))))
    return bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__))
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    text = options.text.read_bytes()
    model = Gpt(vocabulary=256, context=32, width=64, heads=4, layers=2)
    if len(text) <= model.context:
        parser.error(f"the text needs more than {model.context} bytes")
    train(model, text, options.steps)
    print(continue_text(model, text[: model.context], 200).decode(errors="replace"))


if __name__ == "__main__":
    main()
