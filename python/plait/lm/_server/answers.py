"""Writes the pieces of a job as OpenAI's responses, whole or as a stream."""

import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from .grammars import Grammars
from .protocol import Chat, Completion, RefusalError
from .replies import Piece
from .worker import Job


def _event(data: Any) -> str:
    return f"data: {json.dumps(data)}\n\n"


class Answer:
    def __init__(self, request: Completion | Chat, job: Job, grammars: Grammars) -> None:
        self._request, self._job, self._grammars = request, job, grammars
        self._is_chat = isinstance(request, Chat)
        kind = "chat.completion.chunk" if request.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": kind if self._is_chat else "text_completion",
            "created": int(time.time()),
            "model": request.model,
        }
        self._open_choices = len(job.choices)
        self._offsets = [0] * len(job.choices)

    async def next_piece(self) -> Piece:
        if isinstance(piece := await self._job.pieces.get(), RefusalError):
            raise piece
        self._open_choices -= piece.finish is not None
        return piece

    async def whole(self) -> dict[str, Any]:
        wholes = [Piece(n) for n in range(self._open_choices)]
        while self._open_choices:
            piece = await self.next_piece()
            whole = wholes[piece.index]
            whole.text += piece.text
            whole.calls += [{k: v for k, v in x.items() if k != "index"} for x in piece.calls]
            whole.events += piece.events
            whole.finish = piece.finish
        return self._head | {
            "choices": [self._choice(x, "message") for x in wholes],
            "usage": self._usage(),
        }

    async def stream(self, piece: Piece) -> AsyncIterator[str]:
        """Starts with a piece that has come already."""
        started: set[int] = set()
        ready = ""
        while True:
            choice = self._choice(piece, "delta")
            if self._is_chat and piece.index in started:
                del choice["delta"]["role"]
            started.add(piece.index)
            ready += _event(self._head | {"choices": [choice]})
            if not self._open_choices:
                break
            # One write takes all that is there. Only waiting lets the loop see a client leave.
            if self._job.pieces.empty():
                yield ready
                ready = ""
            try:
                piece = await self.next_piece()
            except RefusalError as refusal:
                yield ready + _event(refusal.body)
                return
        if self._request.stream_options.include_usage:
            ready += _event(self._head | {"choices": [], "usage": self._usage()})
        yield ready + "data: [DONE]\n\n"

    def _choice(self, piece: Piece, field: str) -> dict[str, Any]:
        choice: dict[str, Any] = {
            "index": piece.index,
            "finish_reason": piece.finish,
            "logprobs": None,
        }
        if not self._is_chat:
            if self._request.logprobs is not None:
                choice["logprobs"] = self._listed_logprobs(piece)
            return choice | {"text": piece.text}
        if self._request.logprobs:
            entries = [
                self._entry(x.token, x.logprob)
                | {"top_logprobs": [self._entry(*y) for y in x.top_logprobs]}
                for x in piece.events
            ]
            choice["logprobs"] = {"content": entries}
        calls = {"content": piece.text or None, "tool_calls": piece.calls} if piece.calls else {}
        return choice | {field: {"role": "assistant", "content": piece.text} | calls}

    def _entry(self, token: Any, logprob: float) -> dict[str, Any]:
        spelled = self._grammars.bytes_of(token)
        return {
            "token": spelled.decode(errors="backslashreplace"),
            "logprob": max(logprob, -9999),
            "bytes": list(spelled),
        }

    def _listed_logprobs(self, piece: Piece) -> dict[str, Any]:
        listed: dict[str, list[Any]] = {
            name: [] for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset")
        }
        for event in piece.events:
            own, *top = (
                self._entry(*x) for x in [(event.token, event.logprob), *event.top_logprobs]
            )
            listed["tokens"].append(own["token"])
            listed["token_logprobs"].append(own["logprob"])
            listed["top_logprobs"].append({x["token"]: x["logprob"] for x in [*top, own]})
            listed["text_offset"].append(self._offsets[piece.index])
            # A character counts at its first byte.
            self._offsets[piece.index] += sum(byte >> 6 != 2 for byte in own["bytes"])
        return listed

    def _usage(self) -> dict[str, Any]:
        # The choices of one prompt count it once.
        firsts = self._job.choices[:: self._request.n]
        prompt = sum(len(choice.prompt) for choice in firsts)
        completion = sum(choice.generated_tokens for choice in self._job.choices)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(x.cached_tokens for x in firsts)},
        }
