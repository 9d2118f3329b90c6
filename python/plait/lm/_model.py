"""A loaded language model."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypedDict, Unpack

from numpy.typing import DTypeLike

from .._core import ArgumentError, Tensor, _lm
from .._jit.compiled import KernelProfile, to_profiles
from ._sources import locate
from ._tokenizer import (
    Message,
    Tokenizer,
    read_tokenizer_files,
    token_numbers,
    tokenizer_of_files,
    tokenizer_of_metadata,
)

Architecture = Callable[[_lm.Step], Tensor]
_architectures: dict[str, Architecture] = {}


class GenerationOptions(TypedDict, total=False):
    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float
    seed: int | None
    ignore_eos: bool


def _native_options(options: GenerationOptions) -> _lm._GenerationOptions:
    known = GenerationOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise ArgumentError(f"there is no option {min(unknown)}, only {', '.join(known)}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        try:
            _lm._GenerationOptions(**{name: value})
        except TypeError:
            raise ArgumentError(f"{name} cannot be {value!r}") from None
    return _lm._GenerationOptions(**given)


class _Tokens(Iterator[int]):
    """Unlike a generator, this goes on after an interruption."""

    def __init__(self, generation: _lm._Generation) -> None:
        self._generation = generation

    def __next__(self) -> int:
        if (token := self._generation.next()) is None:
            raise StopIteration
        return token


class Model:
    """What `load` gives. Any number of threads may use it, and they take turns."""

    def __init__(self, native: _lm._Model, tokenizer_files: Mapping[str, bytes] | None) -> None:
        self._native = native
        self._tokenizer_files = tokenizer_files
        self.context_length = native.context_length()
        self.vocabulary_size = native.vocabulary_size()
        self.end_tokens = native.end_tokens()

    @property
    def metadata(self) -> dict[str, Any]:
        """The settings, under GGUF's names."""
        return self._native.metadata()

    @property
    def compile_count(self) -> int:
        return self._native.compile_count()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer_files is None:
            return tokenizer_of_metadata(self.metadata)
        tokenizer = tokenizer_of_files(self._tokenizer_files)
        # Some models pad their vocabulary with tokens that have no spelling.
        tokenizer.vocabulary_size = max(tokenizer.vocabulary_size, self.vocabulary_size)
        return tokenizer

    def logits(self, tokens: Iterable[int]) -> Tensor:
        """The logits after each token, as float32 [length, vocabulary]."""
        return self._native.logits(token_numbers(tokens))

    def generate(
        self,
        tokens: Iterable[int],
        *,
        text: _lm.Text | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Iterator[int]:
        """Computes the tokens that follow, one by one, up to an end token or `max_tokens`.

        The `temperature` is 0 by default, which takes the likeliest. With a `text` from `new_text`,
        the start that it has in common with `tokens` is not computed again.
        """
        generation = self._native.generate(token_numbers(tokens), _native_options(options), text)
        return _Tokens(generation)

    def generate_batch(
        self, prompts: Iterable[Iterable[int]], **options: Unpack[GenerationOptions]
    ) -> list[list[int]]:
        """For each prompt, the tokens that `generate` gives it. They are computed side by side."""
        listed = [token_numbers(prompt) for prompt in prompts]
        return self._native.generate_batch(listed, _native_options(options))

    def chat(
        self,
        messages: Iterable[Message],
        *,
        text: _lm.Text | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Iterator[str]:
        """Generates the reply to `messages` in pieces. `variables` go to the chat template."""
        prompt = self.tokenizer.encode_chat(messages, **(variables or {}))
        return self.tokenizer.decode_stream(self.generate(prompt, text=text, **options))

    def new_text(self) -> _lm.Text:
        """An empty text, which keeps its KV cache between calls."""
        return self._native.new_text()

    def extend(self, texts: Sequence[_lm.Text], tokens: Iterable[Iterable[int]]) -> Tensor:
        """Appends tokens to each text, and gives the logits after the last: [texts, vocabulary]."""
        return self._native.extend(texts, [token_numbers(own) for own in tokens])

    def explain(self, texts: int = 1, length: int = 1) -> str:
        """The kernels and the memory of a step with `length` new tokens for each of `texts`."""
        return self._native.explain(texts, length)

    def profile(self, texts: int = 1, length: int = 1, earlier: int = 0) -> list[KernelProfile]:
        """Times each kernel of such a step, for texts that already have `earlier` tokens."""
        return to_profiles(self._native.profile(texts, length, earlier))


def register_architecture(name: str, function: Architecture) -> None:
    """Has `load` trace `function` for the models of this architecture or model type.

    It takes a `Step`, and returns the logits [texts, wanted positions, vocabulary].
    """
    _architectures[name] = function


def load(
    source: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    context_length: int | None = None,
    cache_dtype: DTypeLike = "float16",
    threads: int | None = None,
    device: str = "cpu",
    adapter: str | os.PathLike[str] | None = None,
) -> Model:
    """Loads and compiles a GGUF file, a Hugging Face folder, or `owner/name` from that hub.

    `quantize` is "q4_0", "q4_1", "q5_0", "q5_1" or "q8_0", for a model whose weights are floats.
    `adapter` is the folder of a LoRA adapter, as `plait finetune` or PEFT saves one.
    """
    path = locate(source)
    native = _lm._load(
        path,
        None if quantize is None else str(quantize).lower(),
        context_length,
        cache_dtype,
        device,
        threads,
        _architectures,
        None if adapter is None else os.path.expanduser(adapter),
    )
    # The model does not need its files afterwards.
    return Model(native, read_tokenizer_files(path) if path.is_dir() else None)
