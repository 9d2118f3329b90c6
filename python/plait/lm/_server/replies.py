"""Turns the tokens of one choice into text and tool calls, and says when it has ended."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from llguidance import LLMatcher

from ..._core import _lm
from .._tokenizer import StreamDecoder
from .grammars import Grammars
from .protocol import RefusalError
from .tools import CLOSING, OPENING


@dataclass
class Piece:
    """What one step adds to a choice."""

    index: int
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    events: list[_lm._Event] = field(default_factory=list)
    finish: str | None = None


def _held_back(text: str, strings: list[str]) -> int:
    """The length of the longest end of `text` that begins one of the strings."""
    lengths = (
        n for x in strings for n in range(1, min(len(x), len(text) + 1)) if text.endswith(x[:n])
    )
    return max(lengths, default=0)


@dataclass
class Reply:
    index: int
    decoder: StreamDecoder
    grammars: Grammars
    stops: list[str]
    # While this is set, it decides which tokens may come.
    matcher: LLMatcher | None = None
    # Each tool call gets a copy of this one.
    call_matcher: LLMatcher | None = None
    is_in_call: bool = False
    allows_more_calls: bool = False
    # A stop string or the tag may be a special token, which decodes to nothing.
    spellings: dict[int, str] = field(default_factory=dict)
    _calls: int = 0
    # This is the call so far, or else text that may yet turn out to be a stop string or a tag.
    _pending: str = ""

    def mask(self) -> bytes | None:
        if self.matcher is None:
            return None
        mask = self.matcher.compute_bitmask()
        self._check_matcher()
        return mask

    def add(self, event: _lm._Event) -> Piece:
        if event.finish == "error":
            raise RefusalError(500, event.error)
        piece = Piece(self.index)
        if event.token is not None:
            piece.events.append(event)
            text = self.decoder.add(event.token)
            self._pending += text or self.spellings.get(event.token, "")
            if self.matcher:
                self.matcher.consume_token(event.token)
                self._check_matcher()
        # Once nothing more can come, a character that is still held back is whole.
        if event.finish or self._is_complete():
            self._pending += self.decoder.finish()
        if self.is_in_call:
            self._continue_call(piece)
        elif self._calls:
            self._look_for_another_call(piece)
        else:
            self._continue_text(piece, is_last=bool(event.finish))
        if piece.finish is None and event.finish:
            piece.finish = "tool_calls" if self._calls and not self.is_in_call else event.finish
        return piece

    def _check_matcher(self) -> None:
        if self.matcher and self.matcher.is_error():
            raise RefusalError(400, f"the schema is too hard: {self.matcher.get_error()[:300]}")

    def _is_complete(self) -> bool:
        return self.matcher is not None and self.matcher.is_stopped()

    def _continue_text(self, piece: Piece, is_last: bool) -> None:
        strings = [*self.stops, *([OPENING] if self.call_matcher else [])]
        found = [(self._pending.index(x), x) for x in strings if x in self._pending]
        if not found:
            length = len(self._pending) - (0 if is_last else _held_back(self._pending, strings))
            piece.text, self._pending = self._pending[:length], self._pending[length:]
            piece.finish = "stop" if self._is_complete() else None
            return
        start, string = min(found)
        piece.text = self._pending[:start]
        if string in self.stops:
            piece.finish = "stop"
        else:
            self._start_call(self._pending[start + len(OPENING) :])

    def _start_call(self, start: str) -> None:
        """The token that ends the tag may also hold the start of the call."""
        assert self.call_matcher is not None
        self.is_in_call, self.matcher = True, self.call_matcher.deep_copy()
        tokens = self.grammars.tokens_of(start.lstrip())
        fits = self.matcher.validate_tokens(tokens) == len(tokens)
        self.matcher.consume_tokens(tokens if fits else [])
        self._pending = start if fits else ""

    def _continue_call(self, piece: Piece) -> None:
        if not self._is_complete():
            return
        # Only the name is read, so that the arguments stay exactly as the grammar passed them.
        head, _, rest = self._pending.partition(', "arguments": ')
        function = {"name": json.loads(head + "}")["name"], "arguments": rest.removesuffix("}")}
        call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        piece.calls.append({"index": self._calls} | call)
        self._calls += 1
        self.is_in_call, self.matcher, self._pending = False, None, ""
        if not self.allows_more_calls:
            piece.finish = "tool_calls"

    def _look_for_another_call(self, piece: Piece) -> None:
        seen = "".join(self._pending.split()).removeprefix(CLOSING)
        if seen.startswith(OPENING):
            self._start_call(self._pending.partition(OPENING)[2])
        elif len(self._pending) > 64 or not (CLOSING.startswith(seen) or OPENING.startswith(seen)):
            piece.finish = "tool_calls"
