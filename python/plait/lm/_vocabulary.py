"""Describes the vocabulary of a GGUF file as a tokenizer.json, which `tokenizers` then builds."""

from collections.abc import Mapping
from typing import Any

from .._core import FormatError, UnsupportedError, _lm

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4

_SPACES = r"\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|" + _SPACES
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"


def _words(letters: str, digits: str) -> str:
    """The pattern that most recent models share, but for these two parts."""
    return (
        rf"{_CONTRACTION}|{_LEAD}[{letters}]+|{digits}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{_SPACES}"
    )


def _cased_words(ending: str, digits: str) -> str:
    """The pattern of the models that also begin a word at each capital."""
    return (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}|{digits}"
        rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|{_SPACES}"
    )


# A file names the patterns that cut text into words, each of which cuts the pieces of the last.
_WORD_PATTERNS = {
    ("gpt-2", "phi-2", "mpt", "olmo"): [_GPT2],
    ("smollm", "starcoder", "refact", "command-r"): [r"\p{N}", _GPT2],
    ("llama-bpe", "llama3", "llama-v3", "falcon3", "dbrx", "smaug-bpe"): [
        _words(r"\p{L}", r"\p{N}{1,3}")
    ],
    ("qwen2", "deepseek-r1-qwen", "stablelm2"): [_words(r"\p{L}", r"\p{N}")],
    ("qwen35",): [_words(r"\p{L}\p{M}", r"\p{N}")],
    ("tekken",): [_cased_words("", r"\p{N}")],
    ("gpt-4o",): [_cased_words(f"{_CONTRACTION}?", r"\p{N}{1,3}")],
    ("deepseek-coder",): [
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u0800-\u9fa5\uac00-\ud7ff]+",
        r"\p{N}",
    ],
}
# These take a word that is a token as it is, and begin a text with a token, unless told otherwise.
_LIKE_LLAMA3 = ("llama-bpe", "llama3", "llama-v3", "falcon3", "tekken")


class Vocabulary:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        prefix = "tokenizer.ggml."
        self._settings = {k.removeprefix(prefix): v for k, v in metadata.items() if prefix in k}
        self._tokens: list[str] = self._required("tokens")
        self._types: list[int] = list(
            self._settings.get("token_type", [_NORMAL] * len(self._tokens))
        )
        if len(self._types) != len(self._tokens):
            raise FormatError("the vocabulary has not one type for each token")
        self._numbers = {token: number for number, token in enumerate(self._tokens)}
        for token in self._numbers.keys() & _lm._ends_of_turns():
            self._types[self._numbers[token]] = _CONTROL
        if metadata.get("general.architecture") == "gpt2":
            self._settings.setdefault("pre", "gpt-2")
        # GGUF has no key for this habit of Phi-3's special tokens, so llama.cpp goes by the name.
        name = metadata.get("general.name", "").lower()
        self._swallows_spaces = "phi-3" in name or "phi3" in name

    def _required(self, key: str) -> Any:
        if key not in self._settings:
            raise FormatError(f"the file has no tokenizer.ggml.{key}, so it takes no text")
        return self._settings[key]

    def token(self, role: str) -> str:
        """The spelling of the token with a role such as "bos", or nothing."""
        number = self._settings.get(f"{role}_token_id", -1)
        return self._tokens[number] if 0 <= number < len(self._tokens) else ""

    def description(self) -> dict[str, Any]:
        kind = self._required("model")
        if kind not in ("gpt2", "llama"):
            raise UnsupportedError(f"the file has the unknown kind of tokenizer {kind!r}")
        parts = self._byte_pairs() if kind == "gpt2" else self._sentence_pieces()
        flags = dict.fromkeys(("single_word", "lstrip", "normalized"), False)
        added = [
            {
                "id": number,
                "content": token,
                "special": role != _USER_DEFINED,
                "rstrip": self._swallows_spaces and token not in ("<unk>", "<s>", "<|endoftext|>"),
                **flags,
            }
            for number, (token, role) in enumerate(zip(self._tokens, self._types, strict=True))
            if role in (_UNKNOWN, _CONTROL, _USER_DEFINED) and token
        ]
        begins = kind == "llama" or self._settings.get("pre") in _LIKE_LLAMA3
        framing = self._framing(self._settings.get("add_bos_token", begins))
        return {"version": "1.0", "added_tokens": added, "post_processor": framing, **parts}

    def _framing(self, adds_bos: bool) -> dict[str, Any]:
        before = [self.token("bos")] if adds_bos and self.token("bos") else []
        after = [self.token("eos")] if self._settings.get("add_eos_token") else []
        single = [
            *({"SpecialToken": {"id": token, "type_id": 0}} for token in before),
            {"Sequence": {"id": "A", "type_id": 0}},
            *({"SpecialToken": {"id": token, "type_id": 0}} for token in after),
        ]
        return {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {
                token: {"id": token, "ids": [self._numbers[token]], "tokens": [token]}
                for token in before + after
            },
        }

    def _byte_pairs(self) -> dict[str, Any]:
        name = self._required("pre")
        patterns = next((found for names, found in _WORD_PATTERNS.items() if name in names), None)
        if patterns is None:
            raise UnsupportedError(f"the file has the unknown pre-tokenizer {name!r}")
        splits = [
            {
                "type": "Split",
                "pattern": {"Regex": pattern},
                "behavior": "Isolated",
                "invert": False,
            }
            for pattern in patterns
        ]
        as_bytes = {
            "type": "ByteLevel",
            **dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False),
        }
        return {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
            "decoder": as_bytes,
            "model": {
                "type": "BPE",
                "vocab": self._numbers,
                "merges": [merge.split(" ", 1) for merge in self._required("merges")],
                "ignore_merges": name in _LIKE_LLAMA3,
            },
        }

    def _sentence_pieces(self) -> dict[str, Any]:
        """SentencePiece merges the pair that makes the token with the best score."""
        scores, numbers = self._required("scores"), self._numbers
        if len(scores) != len(self._tokens):
            raise FormatError("the vocabulary has not one score for each token")
        ranked = sorted(
            (token for token, number in numbers.items() if self._types[number] == _NORMAL),
            key=lambda token: -scores[numbers[token]],
        )
        merges = [
            (token[:cut], token[cut:])
            for token in ranked
            for cut in range(min(len(token), 256) - 1, 0, -1)
            if token[:cut] in numbers and token[cut:] in numbers
        ]
        space = "\u2581"
        encoding = [{"type": "Replace", "pattern": {"String": " "}, "content": space}]
        decoding: list[Any] = [{"type": "Replace", "pattern": {"String": space}, "content": " "}]
        decoding += [{"type": "ByteFallback"}, {"type": "Fuse"}]
        if self._settings.get("add_space_prefix", True):
            encoding.append({"type": "Prepend", "prepend": space})
            decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        return {
            "normalizer": {"type": "Sequence", "normalizers": encoding},
            "decoder": {"type": "Sequence", "decoders": decoding},
            "model": {"type": "BPE", "vocab": numbers, "merges": merges, "byte_fallback": True},
        }
