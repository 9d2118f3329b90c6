"""Holds a reply to a JSON schema, with llguidance."""

import json
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from .._model import Model
from .protocol import Function, RefusalError

# A schema cannot loosen these. With free white space, a model may write nothing else.
_STRICT: Any = {
    "lenient": False,
    "coerce_one_of": False,
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}
# Text that a grammar forces would be tokenised, and might then turn into a special token.
_OPTIONS = '%llguidance {"no_forcing": true}'


def _json_rule(schema: dict[str, Any]) -> str:
    return f"%json {json.dumps(schema | {'x-guidance': _STRICT})}"


class Grammars:
    def __init__(self, model: Model) -> None:
        # Either may have tokens that the other lacks.
        size = max(model.vocabulary_size, model.tokenizer.vocabulary_size)
        self._tokenizer = LLTokenizer(model.tokenizer._description, size, model.end_tokens or None)

    def for_answer(self, schema: dict[str, Any]) -> LLMatcher:
        return self._matcher([f"start: {_json_rule(schema)}"], "response_format")

    def for_call(self, functions: list[Function]) -> LLMatcher:
        """A call may be set off from its tag. Each schema stands alone, so its references hold."""
        heads = (
            f'{{"name": {json.dumps(x.name, ensure_ascii=False)}, "arguments": ' for x in functions
        )
        calls = " | ".join(f"{json.dumps(head)} arguments{n}" for n, head in enumerate(heads))
        arguments = [
            f"arguments{n}: {_json_rule({'type': 'object'} | x.parameters)}"
            for n, x in enumerate(functions)
        ]
        return self._matcher([f'start: /[ \\n]/? ({calls}) "}}"', *arguments], "tools")

    def _matcher(self, rules: list[str], param: str) -> LLMatcher:
        grammar = LLMatcher.grammar_from_lark("\n".join([_OPTIONS, *rules]))
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        matcher.compute_bitmask()
        if fault := matcher.get_error():
            raise RefusalError(400, f"this schema cannot be enforced: {fault[:300]}", param=param)
        return matcher

    def bytes_of(self, token: int) -> bytes:
        return self._tokenizer.decode_bytes([token]).removeprefix(
            b"\xff" * self._tokenizer.is_special_token(token)
        )

    def tokens_of(self, text: str) -> list[int]:
        return self._tokenizer.greedy_tokenize(text)
