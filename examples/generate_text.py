"""Continues a text with a language model from an ONNX file, by top-p sampling.

Any decoder will do that takes its cache as `past...` and gives it back as `present...`, each of
the shape [batch, heads, length, size].
"""

import argparse
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import plait as pl

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
ENDINGS = {"<|im_end|>", "<|endoftext|>", "</s>"}


@pl.jit
def sample(logits: pl.Tensor, temperature: float, top_p: float) -> pl.Tensor:
    """The next token of each text, from logits [batch, length, vocabulary]."""
    last = pl.astype(logits[:, -1], pl.float32)
    # At a temperature of 0 the likeliest token keeps its score of 0, and all others are out.
    gaps = last - pl.max(last, axis=-1, keepdims=True)
    probabilities = pl.softmax(pl.where(gaps < 0, gaps / temperature, 0), axis=-1)
    _, tokens = pl.random.top_p_sampling(probabilities, top_p)
    return pl.reshape(tokens, (-1,))


def empty_cache(model: pl.Model) -> dict[str, Any]:
    def empty(info: pl.TensorInfo) -> Any:
        match info.shape:
            case (_, int(heads), _, int(size)):
                return np.zeros((1, heads, 0, size), info.dtype)
        raise pl.ArgumentError(f"{info.name} must fix its heads and their size, not {info.shape}")

    cache = {info.name: empty(info) for info in model.inputs if info.name.startswith("past")}
    if not cache:
        raise pl.ArgumentError("the model has no `past` inputs")
    return cache


def generate(model: pl.Model, prompt: list[int], temperature: float, top_p: float) -> Iterator[int]:
    cache, declared = empty_cache(model), {info.name for info in model.inputs}
    presents = {name: re.sub("^past(_key_values)?", "present", name) for name in cache}
    tokens, length = prompt, len(prompt)
    while True:
        text = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - len(tokens), length)[None],
        }
        outputs = model({name: x for name, x in text.items() if name in declared} | cache)
        # They go back as the tensors that they are, so their memory stays Plait's to manage.
        cache = {name: outputs[present] for name, present in presents.items()}
        tokens, length = [int(sample(outputs["logits"], temperature, top_p)[0])], length + 1
        yield tokens[0]


def pieces(tokens: Iterable[int], tokenizer: Any) -> Iterator[str]:
    """The text as it grows, until the model ends it. A character may span several tokens."""
    seen: list[int] = []
    shown = text = ""
    for token in tokens:
        if tokenizer.decode([token], skip_special_tokens=False) in ENDINGS:
            break
        seen.append(token)
        text = tokenizer.decode(seen)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):
            yield text[len(shown) :]
            shown = text
    yield text[len(shown) :]


def download(file: str, option: str) -> Path:
    try:
        return Path(hf_hub_download(REPOSITORY, file))
    except OSError:
        sys.exit(f"Could not download {file} of {REPOSITORY}. Name a file with {option}.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", default="How do I plait three strands?")
    add("--model", type=Path, help="by default SmolLM2, from `bench/models/real_models.py smollm2`")
    add("--tokenizer", type=Path, help="a tokenizer.json; SmolLM2's, by default")
    add("--plain", action="store_true", help="continue the prompt, which is otherwise a question")
    add("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    add("--top-p", type=float, default=0.9, help="the mass of the likeliest tokens to draw from")
    add("--seed", type=int, default=0)
    add("--tokens", type=int, default=128, help="the most to generate")
    options = parser.parse_args()
    if not (options.temperature >= 0 and options.tokens >= 0):
        parser.error("--temperature and --tokens must be 0 or more")
    if not 0 < options.top_p <= 1:
        parser.error("--top-p must be above 0, and at most 1")
    if not options.prompt:
        parser.error("the prompt is empty")
    return options


def main() -> None:
    options = parse_options()
    model = pl.load(options.model or download("onnx/model.onnx", "--model"))
    vocabulary = options.tokenizer or download("tokenizer.json", "--tokenizer")
    tokenizer = Tokenizer.from_file(str(vocabulary)).compile()
    is_chat = not options.plain and "<|im_start|>" in vocabulary.read_text(encoding="utf-8")
    prompt = list(tokenizer.encode(CHAT.format(options.prompt) if is_chat else options.prompt).ids)
    print(options.prompt, end="\n\n" if is_chat else "", flush=True)
    pl.random.seed(options.seed)
    tokens = generate(model, prompt, options.temperature, options.top_p)
    for piece in pieces(itertools.islice(tokens, options.tokens), tokenizer):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except pl.Error as error:
        sys.exit(str(error))
