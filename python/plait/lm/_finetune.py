"""`plait finetune`: a run of LoRA training, which goes on from its last checkpoint."""

import argparse
import fcntl
import hashlib
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .. import _core
from .._core import ArgumentError, FormatError
from ._arguments import load_model, new_parser, positive, tell
from ._examples import Example, read_conversations
from ._lora import Trainer
from ._sources import locate, model_files
from ._tokenizer import load_tokenizer

_CHECKPOINT = "checkpoint.safetensors"
_MOST_HELD_OUT = 100
_SETTINGS = ("rank", "alpha", "learning_rate", "epochs", "batch_size", "seed", "quantize")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = new_parser(
        "finetune", "Train a LoRA adapter on conversations. Run it again to resume."
    )
    add = parser.add_argument
    add("data", type=Path, help='JSON Lines, each as {"messages": [{"role": ..., "content": ...}]}')
    add("-o", "--output", type=Path, default=Path("adapter"), help="a folder; adapter by default")
    add("--held-out", type=Path, help="a file to measure the loss on; by default a tenth of DATA")
    add("--epochs", type=positive(int), default=3, help="3 by default")
    add("--batch-size", type=positive(int), default=8, help="the examples of a step; 8")
    add("--learning-rate", type=positive(float), default=5e-4, help="at its peak; 0.0005")
    add("--rank", type=positive(int), default=8, help="8 by default")
    add("--alpha", type=positive(float), default=16.0, help="over the rank, it scales updates; 16")
    add("--max-length", type=positive(int), default=2048, help="a longer line is an error; 2048")
    add("--save-every", type=positive(int), default=25, help="the steps between checkpoints; 25")
    add("--seed", type=int, default=0)
    given = parser.parse_args(words)
    given.seed %= 2**32
    return given


def _read_examples(given: argparse.Namespace) -> tuple[list[Example], list[Example]]:
    """Those to train on, and those that are held out."""
    tokenizer = load_tokenizer(given.model)
    training = read_conversations(given.data, tokenizer, given.max_length)
    if given.held_out:
        held_out = read_conversations(given.held_out, tokenizer, given.max_length)
    elif len(training) < 2:
        raise FormatError(f"{given.data} has one conversation, which leaves none to hold out")
    else:
        size = min(max(len(training) // 10, 1), _MOST_HELD_OUT)
        shuffled = [
            training[n] for n in np.random.default_rng(given.seed).permutation(len(training))
        ]
        held_out, training = shuffled[:size], shuffled[size:]
    return [x for own in training for x in own], [x for own in held_out for x in own]


def _batches(examples: list[Example], given: argparse.Namespace) -> Iterator[list[Example]]:
    for epoch in range(given.epochs):
        order = np.random.default_rng([given.seed, epoch]).permutation(len(examples))
        for first in range(0, len(order), given.batch_size):
            yield [examples[n] for n in order[first : first + given.batch_size]]


def _digest_model(source: str) -> str:
    digest = hashlib.sha256()
    for path in model_files(locate(source)):
        # A run may write into the model's own folder.
        if path.name != _CHECKPOINT and not path.name.startswith("adapter_"):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _describe_run(given: argparse.Namespace, examples: list[Example]) -> dict[str, str]:
    """All that a checkpoint must have in common with the run that resumes from it."""
    data = hashlib.sha256()
    for example in examples:
        data.update(json.dumps(example).encode())
    return {f"--{name.replace('_', '-')}": str(getattr(given, name)) for name in _SETTINGS} | {
        "data": data.hexdigest(),
        "model": _digest_model(given.model),
    }


def _resume(trainer: Trainer, folder: Path, run: dict[str, str]) -> int:
    """Gives the number of steps that have been taken."""
    if not (folder / _CHECKPOINT).exists():
        if any(folder.glob("adapter_*")):
            raise ArgumentError(f"{folder} holds an adapter already: choose another --output")
        return 0
    saved = _core.load_safetensors(folder / _CHECKPOINT)[1]
    if changed := [name for name, value in run.items() if saved.get(name) != value]:
        raise ArgumentError(
            f"{folder} holds a run that differs in {', '.join(changed)}: choose another --output"
        )
    return int(
        _core.load_checkpoint(folder / _CHECKPOINT, trainer.weights, trainer.optimizer)["step"]
    )


@contextmanager
def _sole_use_of(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ArgumentError(
                f"another run writes to {folder}: choose another --output"
            ) from None
        yield
    finally:
        os.close(descriptor)


def _train(given: argparse.Namespace, training: list[Example], held_out: list[Example]) -> None:
    model = load_model(given)
    if (longest := max(len(tokens) for tokens, _ in training + held_out)) > model.context_length:
        raise FormatError(f"an example has {longest} tokens, more than the context holds")
    steps = given.epochs * math.ceil(len(training) / given.batch_size)
    tell(f"{len(training)} examples, {len(held_out)} held out, {steps} steps")
    _core.random.seed(given.seed)
    trainer = Trainer(model, given.rank, given.alpha, given.learning_rate, steps)
    run = _describe_run(given, training)
    done = _resume(trainer, given.output, run)
    print(f"step {done}: held-out loss {trainer.loss(held_out):.4f}", flush=True)
    seconds: list[float] = []
    for step, batch in enumerate(_batches(training, given), 1):
        if step <= done:
            continue
        start = time.monotonic()
        loss = trainer.step(batch)
        # The first step also compiles.
        seconds = [*seconds[-20:], time.monotonic() - start]
        left = np.median(seconds) * (steps - step) / 60
        tell(f"step {step} of {steps}: loss {loss:.4f}, {seconds[-1]:.1f} s, {left:.1f} min left")
        if step == steps:
            # A run whose last checkpoint exists then has nothing left to write.
            trainer.save_adapter(given.output, given.model)
        if step % given.save_every == 0 or step == steps:
            _core.save_checkpoint(
                given.output / _CHECKPOINT,
                trainer.weights,
                trainer.optimizer,
                run | {"step": str(step)},
            )
            if step < steps:
                trainer.save_adapter(given.output, given.model)
            print(f"step {step}: held-out loss {trainer.loss(held_out):.4f}", flush=True)
    if not any(given.output.glob("adapter_model.*")):
        trainer.save_adapter(given.output, given.model)


def main(words: Sequence[str]) -> None:
    given = _parse(words)
    training, held_out = _read_examples(given)
    with _sole_use_of(given.output):
        _train(given, training, held_out)
    tell(f"The adapter is in {given.output}")
