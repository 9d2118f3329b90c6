"""The same work on one GGUF file, for Plait and for llama.cpp."""

import ctypes
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import Workload, cores
from .decoding import in_passes

# Each pass of decoding has this many tokens, and then goes back to the prompt.
PASS_TOKENS = 64
# For each flag of the host, the name under which llama.cpp lists it.
VECTOR_FEATURES = {"avx2": "AVX2", "avx512f": "AVX512", "asimddp": "DOTPROD"}


class PlaitTexts:
    def __init__(self, path: str, texts: int, length: int) -> None:
        from plait import lm

        self.model = lm.load(path)
        self.texts = [self.model.new_text() for _ in range(texts)]

    def extend(self, tokens: list[list[int]]) -> Any:
        return np.asarray(self.model.extend(self.texts, tokens))

    def cut_to(self, prompt: list[int]) -> None:
        if not prompt:
            self.texts = [self.model.new_text() for _ in self.texts]
        for text in self.texts if prompt else []:
            next(self.model.generate(prompt, text=text, ignore_eos=True))

    def all_logits(self, tokens: list[int]) -> Any:
        return np.asarray(self.model.logits(tokens))


class LlamaTexts:
    """Calls llama.cpp's C interface, so that no work of its Python wrapper is timed."""

    def __init__(self, path: str, texts: int, length: int, flash_attention: bool) -> None:
        import llama_cpp as api

        api.llama_backend_init()
        built, flags = api.llama_print_system_info().decode(), Path("/proc/cpuinfo").read_text()
        for flag, name in VECTOR_FEATURES.items():
            if flag in flags.split() and f"{name} = 1" not in built:
                raise SystemExit(f"this llama.cpp was built without {name}, which the host has")
        model = api.llama_model_load_from_file(path.encode(), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx, options.n_seq_max = texts * (length + 256), texts
        options.n_batch = max(length, texts)
        options.n_threads = options.n_threads_batch = cores()
        options.flash_attn_type = int(flash_attention)
        self.api, self.context = api, api.llama_init_from_model(model, options)
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.batch = api.llama_batch_init(options.n_batch, 0, 1)
        self.lengths = [0] * texts

    def run(self, tokens: dict[int, list[int]], wants_all: bool = False) -> Any:
        batch, size = self.batch, 0
        for text, own in tokens.items():
            for number, token in enumerate(own):
                batch.token[size], batch.pos[size] = token, self.lengths[text] + number
                batch.n_seq_id[size], batch.seq_id[size][0] = 1, text
                batch.logits[size] = wants_all or number == len(own) - 1
                size += 1
            self.lengths[text] += len(own)
        batch.n_tokens = size
        if self.api.llama_decode(self.context, batch) != 0:
            raise SystemExit("llama_decode failed")
        shape = (size if wants_all else len(tokens), self.vocabulary)
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), shape)

    def extend(self, tokens: list[list[int]]) -> Any:
        if len(tokens[0]) == 1:
            return self.run(dict(enumerate(tokens)))
        return np.concatenate([self.run({text: own}).copy() for text, own in enumerate(tokens)])

    def cut_to(self, prompt: list[int]) -> None:
        memory = self.api.llama_get_memory(self.context)
        for text, length in enumerate(self.lengths):
            self.api.llama_memory_seq_rm(memory, text, len(prompt), -1)
            self.lengths[text] = min(length, len(prompt))
            if length < len(prompt):
                self.run({text: prompt[length:]})

    def all_logits(self, tokens: list[int]) -> Any:
        self.cut_to([])
        return self.run({0: tokens}, wants_all=True).copy()


def open_texts(path: str, texts: int, length: int, **settings: Any) -> PlaitTexts | LlamaTexts:
    """Only llama.cpp has settings."""
    return (LlamaTexts if settings else PlaitTexts)(path, texts, length, **settings)


def prompt(path: str, tokens: list[int], **settings: Any) -> Workload:
    texts = open_texts(path, 1, len(tokens), **settings)

    def step() -> Any:
        texts.cut_to([])
        return texts.extend([tokens])

    return Workload(step)


def decoding(path: str, tokens: list[int], count: int, **settings: Any) -> Workload:
    """`count` texts begin with `tokens`, and each step gives each of them one more."""
    texts = open_texts(path, count, len(tokens) + PASS_TOKENS, **settings)

    def one_pass() -> Iterator[Any]:
        texts.cut_to(tokens)
        for token in itertools.islice(itertools.cycle(tokens), PASS_TOKENS):
            yield texts.extend([[token + text] for text in range(count)])

    return in_passes(one_pass)


def logits(path: str, tokens: list[int], **settings: Any) -> Workload:
    result = open_texts(path, 1, len(tokens), **settings).all_logits(tokens)
    return Workload(lambda: result)


def quantize(source: str, path: str, kind: str) -> Workload:
    """Makes a file with llama.cpp's own quantiser, which chooses a format for each tensor."""
    import llama_cpp as api

    options = api.llama_model_quantize_default_params()
    options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
    unfinished = Path(f"{path}.part")
    if api.llama_model_quantize(source.encode(), bytes(unfinished), ctypes.byref(options)) != 0:
        raise SystemExit("llama_model_quantize failed")
    unfinished.rename(path)
    return Workload(lambda: None)
