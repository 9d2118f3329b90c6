"""`plait chat`: a conversation in the terminal."""

import argparse
import sys
import time
from collections.abc import Sequence

from .._core import ArgumentError
from ._arguments import load_model, new_parser, tell
from ._model import GenerationOptions, Model
from ._tokenizer import Message


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = new_parser("chat", "Talk with a language model. Ctrl-D ends the conversation.")
    parser.add_argument("--adapter", help="the folder of a LoRA adapter")
    parser.add_argument("--system", help="the instructions that the conversation begins with")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--max-tokens", type=int, help="for each reply")
    return parser.parse_args(words)


def _printable(piece: str) -> str:
    """A model's output must not steer the terminal."""
    return "".join(c for c in piece if c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f"))


def _fitting_prompt(model: Model, opening: list[Message], turns: list[Message]) -> list[int]:
    """Forgets the oldest of `turns` until a quarter of the context is free for the reply."""
    while True:
        prompt = model.tokenizer.encode_chat([*opening, *turns])
        if len(turns) == 1 or len(prompt) <= model.context_length * 3 // 4:
            return prompt
        del turns[:2]
        tell("[the oldest turn is forgotten, since the context is nearly full]")


def _converse(model: Model, system: str | None, options: GenerationOptions) -> None:
    opening: list[Message] = [{"role": "system", "content": system}] if system else []
    turns: list[Message] = []
    text = model.new_text()
    while True:
        if sys.stdin.isatty():
            tell("> ", end="")
        if not (line := sys.stdin.readline()):
            return
        if not (question := line.removeprefix("\ufeff").strip()):
            continue
        asked = [*turns, {"role": "user", "content": question}]
        reply = ""
        try:
            tokens = model.generate(_fitting_prompt(model, opening, asked), text=text, **options)
            for piece in model.tokenizer.decode_stream(tokens):
                reply += piece
                print(_printable(piece), end="", flush=True)
            if len(text.tokens) == model.context_length:
                tell(" [the context is full]", end="")
        except KeyboardInterrupt:
            tell(" [stopped]", end="")
        except ArgumentError as error:
            if not sys.stdin.isatty():
                raise
            tell(f"plait: {error}")
            continue
        print(flush=True)
        turns = [*asked, {"role": "assistant", "content": reply}]


def main(words: Sequence[str]) -> None:
    given, start = _parse(words), time.monotonic()
    model = load_model(given, given.adapter)
    options = GenerationOptions(
        max_tokens=given.max_tokens,
        temperature=given.temperature,
        top_p=given.top_p,
        seed=given.seed,
    )
    # This computes nothing, but finds a bad option or template before anything is typed.
    model.chat([{"role": "user", "content": ""}], **options)
    tell(f"ready in {time.monotonic() - start:.1f} s. Ctrl-C stops a reply, and Ctrl-D quits.")
    _converse(model, given.system, options)
