"""Between text and token numbers, and from a conversation to a prompt."""

import itertools
import json
import operator
import os
import re
import reprlib
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .._core import ArgumentError, FormatError, Tensor, UnsupportedError, load_gguf_metadata
from .._hub import library
from ._sources import locate
from ._vocabulary import Vocabulary

Message = Mapping[str, Any]

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")


def token_numbers(tokens: Iterable[int]) -> list[int]:
    if isinstance(tokens, str | bytes):
        raise ArgumentError("expected token numbers, which model.tokenizer.encode gives for a text")
    listed = np.asarray(tokens).tolist() if isinstance(tokens, Tensor) else tokens
    if isinstance(listed, Iterable):
        listed = list(listed)
        with suppress(TypeError):
            return [operator.index(token) for token in listed]
    raise ArgumentError(
        f"the tokens of a text are a flat list of integers, not {reprlib.repr(tokens)}"
    )


def _refuse(why: str) -> NoReturn:
    raise ArgumentError(f"the model's chat template refuses these messages: {why}")


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter would escape for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


@lru_cache(maxsize=8)
def _compile_template(source: str) -> Any:
    environment = library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    # `transformers` has a block that marks the assistant's text, and renders it as it is.
    return environment.from_string(_GENERATION_TAG.sub(r"\1with", source))


class Tokenizer:
    """A model's vocabulary and chat template. `load_tokenizer` and `Model.tokenizer` give one."""

    def __init__(
        self, description: dict[str, Any], chat_template: str | None, roles: Mapping[str, str]
    ) -> None:
        self.chat_template = chat_template
        self._roles = roles
        # Special tokens are found before the text is normalised. So a mark inside a spelling hides
        # it, and the normaliser then takes the mark out. It is random noncharacters, so no text
        # has it.
        self._mark = "".join(chr(0xFDD0 + secrets.randbelow(32)) for _ in range(16))
        steps = [{"type": "Replace", "pattern": {"String": self._mark}, "content": ""}]
        steps += [description["normalizer"]] if description.get("normalizer") else []
        description["normalizer"] = {"type": "Sequence", "normalizers": steps}
        description["truncation"] = description["padding"] = None
        special = [token for token in description.get("added_tokens", []) if token["special"]]
        self._special_tokens: dict[str, int] = {token["content"]: token["id"] for token in special}
        for token in special:
            token["normalized"] = False
        # An added token is spelled as it is, but a byte-level decoder would take "ü" for one byte.
        is_byte_level = "ByteLevel" in str(description.get("decoder"))
        self._verbatim: dict[int, str] = {
            token["id"]: token["content"]
            for token in description.get("added_tokens", [])
            if is_byte_level and not token["special"]
        }
        spellings = "|".join(re.escape(token["content"]) for token in special) or "(?!)"
        self._special_start = re.compile(f"(?=(?:{spellings})).", re.DOTALL)
        tokenizers = library("tokenizers")
        self._description = json.dumps(description)
        try:
            parsed = tokenizers.Tokenizer.from_str(self._description)
            # Version 1 compiles a tokenizer first. `transformers` still needs an earlier one.
            self._tokenizer = parsed.compile() if hasattr(parsed, "compile") else parsed
        except Exception as error:
            # The library raises nothing more specific.
            raise FormatError(f"the model's vocabulary is damaged: {error}") from error
        known = description["model"]["vocab"]
        numbers = [*known.values()] if isinstance(known, dict) else [len(known) - 1]
        numbers += [token["id"] for token in description.get("added_tokens", [])]
        self.vocabulary_size = max(numbers) + 1
        spelled = known if isinstance(known, dict) else [entry[0] for entry in known]
        self._longest_token = max(map(len, [*spelled, *self._verbatim.values()]))

    def _as_plain_text(self, value: Any) -> Any:
        """Hides the special tokens in every string of `value`."""
        if isinstance(value, str):
            return self._special_start.sub(lambda found: found[0] + self._mark, value)
        if isinstance(value, Mapping):
            return {self._as_plain_text(k): self._as_plain_text(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_plain_text(item) for item in value]
        return value

    def encode(
        self, text: str, *, add_special: bool = True, parse_special: bool = False
    ) -> list[int]:
        """The tokens of `text`, after any that the model begins a text with if `add_special`.

        A special token that is spelled in the text stays text, unless `parse_special`.
        """
        if not isinstance(text, str):
            raise ArgumentError(f"expected one text as a str, not {reprlib.repr(text)}")
        if found := re.search("[\ud800-\udfff]", text):
            raise ArgumentError(
                f"the text has {found[0]!a}, a stray byte or half a character: save it as UTF-8"
            )
        marked = text if parse_special else self._as_plain_text(text)
        return list(self._tokenizer.encode(marked, add_special_tokens=add_special).ids)

    def decode(self, tokens: Iterable[int], *, skip_special: bool = True) -> str:
        numbers = token_numbers(tokens)
        if unknown := [token for token in numbers if not 0 <= token < self.vocabulary_size]:
            raise ArgumentError(
                f"the token {unknown[0]} is not among the {self.vocabulary_size} of the vocabulary"
            )
        runs = itertools.groupby(numbers, self._verbatim.__contains__)
        return "".join(
            "".join(self._verbatim[token] for token in run)
            if is_verbatim
            else self._tokenizer.decode(list(run), skip_special_tokens=skip_special)
            for is_verbatim, run in runs
        )

    def decode_stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Decodes tokens as they come. A character of several tokens waits for its last."""
        decoder = StreamDecoder(self)
        yield from filter(None, map(decoder.add, tokens))
        if rest := decoder.finish():
            yield rest

    def encode_chat(self, messages: Iterable[Message], **variables: Any) -> list[int]:
        """The prompt for the reply to `messages`. `variables`, such as tools, go to the template.

        A special token that is spelled in any of them stays text.
        """
        if self.chat_template is None:
            raise UnsupportedError("the model has no chat template: set tokenizer.chat_template")
        messages = list(messages)
        if not messages or not all(isinstance(m, Mapping) and "role" in m for m in messages):
            raise ArgumentError('expected messages such as [{"role": "user", "content": "Hello"}]')
        given = self._as_plain_text({"messages": messages, **variables})
        try:
            template = _compile_template(self.chat_template)
            prompt = template.render({"add_generation_prompt": True, **self._roles, **given})
        except (TypeError, library("jinja2").UndefinedError) as error:
            _refuse(f'{error}. Most templates need a str as the "content" of each')
        except library("jinja2").TemplateError as error:
            raise FormatError(f"the model's chat template failed: {error}") from error
        return self.encode(prompt, add_special=False, parse_special=True)


class StreamDecoder:
    """Each piece is decoded after the one before it, on which a leading space may depend."""

    def __init__(self, tokenizer: Tokenizer, earlier: Sequence[int] = ()) -> None:
        self._decode = tokenizer.decode
        # The window starts with a whole character, which may take four tokens.
        ends = (list(earlier[-length:]) for length in range(1, 5))
        self._window = next((end for end in ends if "\ufffd" not in self._decode(end)), [])
        self._shown = len(self._window)

    def add(self, token: int) -> str:
        self._window.append(token)
        piece = self.finish()
        if not piece or piece.endswith("\ufffd"):
            return ""
        del self._window[: self._shown]
        self._shown = len(self._window)
        return piece

    def finish(self) -> str:
        """What has not been given yet."""
        return self._decode(self._window)[len(self._decode(self._window[: self._shown])) :]


def tokenizer_of_metadata(metadata: Mapping[str, Any]) -> Tokenizer:
    try:
        vocabulary = Vocabulary(metadata)
        roles = {f"{role}_token": vocabulary.token(role) for role in ("bos", "eos")}
        description = vocabulary.description()
    except (TypeError, KeyError, AttributeError) as error:
        raise FormatError(f"the model's vocabulary is damaged: {error!r}") from error
    return Tokenizer(description, metadata.get("tokenizer.chat_template"), roles)


def read_tokenizer_files(folder: Path) -> dict[str, bytes]:
    names = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def tokenizer_of_files(files: Mapping[str, bytes]) -> Tokenizer:
    if "tokenizer.json" not in files:
        raise FormatError("the model's folder has no tokenizer.json, so it takes no text")
    try:
        description = json.loads(files["tokenizer.json"])
        settings = json.loads(files.get("tokenizer_config.json", "{}"))
    except ValueError as error:
        raise FormatError(f"a JSON file of the model's tokenizer is damaged: {error}") from error
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if "chat_template.jinja" in files:
        template = files["chat_template.jinja"].decode("utf-8-sig")
    roles = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    return Tokenizer(description, template, roles)


def load_tokenizer(source: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer of whatever `load` takes, without reading any weight."""
    path = locate(source, has_weights=False)
    if path.is_dir():
        return tokenizer_of_files(read_tokenizer_files(path))
    return tokenizer_of_metadata(load_gguf_metadata(path))
