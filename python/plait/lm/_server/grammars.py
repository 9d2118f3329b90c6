"""Holds a reply to a JSON schema, with llguidance."""

import json
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from .._model import Model
from .protocol import RefusalError

# A schema cannot loosen these. With free white space, a model may write nothing else.
_STRICT: Any = {
    "lenient": False,
    "coerce_one_of": False,
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}


class Grammars:
    def __init__(self, model: Model) -> None:
        self._tokenizer = LLTokenizer(
            model.tokenizer._description, model.vocabulary_size, model.end_tokens or None
        )

    def for_answer(self, schema: dict[str, Any]) -> LLMatcher:
        return self._matcher(
            LLMatcher.grammar_from_json_schema(schema, overrides=_STRICT), "response_format"
        )

    def for_call(self, schema: dict[str, Any]) -> LLMatcher:
        """A call may be set off from its tag."""
        call = json.dumps(schema | {"x-guidance": _STRICT})
        return self._matcher(
            LLMatcher.grammar_from_lark(f"start: /[ \\n]/? call\ncall: %json {call}"), "tools"
        )

    def _matcher(self, grammar: str, param: str) -> LLMatcher:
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
