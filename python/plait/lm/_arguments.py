"""What the commands for language models have in common."""

import argparse
import sys
from collections.abc import Callable

from ._model import Model, load
from ._sources import locate


def new_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"plait {command}", description=description)
    parser.add_argument("model", help="a GGUF file, or a Hugging Face folder or name")
    parser.add_argument("--quantize", help="q4_0, q4_1, q5_0, q5_1 or q8_0, for float weights")
    parser.add_argument("--context-length", type=int, help="by default the model's own")
    parser.add_argument("--threads", type=int, help="by default PLAIT_THREADS, or all cores")
    parser.add_argument("--device", default="cpu")
    return parser


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(word: str) -> float:
        if not 0 < (value := kind(word)) < 2**53:
            raise argparse.ArgumentTypeError(f"{word} is not a positive number")
        return value

    return number


def tell(words: str, end: str = "\n") -> None:
    """Only results go to the standard output."""
    print(words, end=end, file=sys.stderr, flush=True)


def load_model(given: argparse.Namespace, adapter: str | None = None) -> Model:
    path = locate(given.model)
    tell(f"Loading {given.model} ... ", end="")
    return load(
        path,
        quantize=given.quantize,
        context_length=given.context_length,
        threads=given.threads,
        device=given.device,
        adapter=adapter,
    )
