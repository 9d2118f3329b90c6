"""Turns a request for text into the choices that the scheduler computes."""

from dataclasses import replace
from typing import Any

from ..._core import _lm
from .._model import Model
from .._tokenizer import StreamDecoder
from . import tools
from .grammars import Grammars
from .protocol import Chat, Completion, Generation, RefusalError, Tool, too_long
from .replies import Reply
from .worker import Choice

MOST_CHOICES = 16


def _length_of(value: Any) -> int:
    """The characters of all strings in it."""
    if isinstance(value, dict | list):
        return sum(map(_length_of, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


class Planner:
    def __init__(self, model: Model, context_length: int) -> None:
        self.grammars = Grammars(model)
        self._tokenizer, self._context_length = model.tokenizer, context_length
        self._opening = self._tokenizer.encode(tools.OPENING, add_special=False, parse_special=True)

    def choices(self, request: Completion | Chat) -> list[Choice]:
        if request.n * (1 if isinstance(request, Chat) else len(request.prompt)) > MOST_CHOICES:
            raise RefusalError(400, f"a request can have at most {MOST_CHOICES} choices", param="n")
        reply = Reply(0, StreamDecoder(self._tokenizer), self.grammars, request.stop)
        reply.spellings = self._spellings(request.stop)
        if (schema := request.response_format.definition()) is not None:
            if request.stop or request.ignore_eos:
                raise RefusalError(
                    400, "stop and ignore_eos would break the response_format", param="stop"
                )
            reply.matcher = self.grammars.for_answer(schema)
        if isinstance(request, Completion):
            prompts = [self._encode(x) if isinstance(x, str) else x for x in request.prompt]
            most, top_logprobs = request.max_tokens, request.logprobs
        else:
            prompts = [self._chat_prompt(request, reply)]
            most = request.max_completion_tokens or request.max_tokens
            top_logprobs = request.top_logprobs if request.logprobs else None
        choices: list[Choice] = []
        for prompt in prompts:
            if len(prompt) > self._context_length:
                raise too_long(self._context_length)
            # A completion's first piece may begin with a space, which decoding alone would drop.
            earlier = prompt if isinstance(request, Completion) else []
            for n in range(request.n):
                own = replace(
                    reply, index=len(choices), decoder=StreamDecoder(self._tokenizer, earlier)
                )
                own.matcher = reply.matcher and reply.matcher.deep_copy()
                choices.append(Choice(prompt, _options(request, n, most, top_logprobs), own))
        return choices

    def _spellings(self, strings: list[str]) -> dict[int, str]:
        """Those of the strings that spell a special token, by its number."""
        special = self._tokenizer._special_tokens
        return {special[string]: string for string in strings if string in special}

    def _check_length(self, value: Any) -> None:
        """Refuses what cannot fit, without the time that tokenising it would take."""
        if _length_of(value) > self._context_length * self._tokenizer._longest_token:
            raise too_long(self._context_length)

    def _encode(self, text: str) -> list[int]:
        self._check_length(text)
        return self._tokenizer.encode(text)

    def _chat_prompt(self, chat: Chat, reply: Reply) -> list[int]:
        """Also sets up the reply for the tools that it may call."""
        messages, variables = tools.template_inputs(chat, self._tokenizer.chat_template or "")
        self._check_length([messages, variables])
        prompt = self._tokenizer.encode_chat(messages, **variables)
        if not (functions := tools.callable_functions(chat)):
            return prompt
        if reply.matcher and chat.tool_choice == "auto":
            raise RefusalError(
                400, "with a response_format, tool_choice cannot be auto", param="tool_choice"
            )
        reply.call_matcher = self.grammars.for_call(functions)
        reply.allows_more_calls = chat.parallel_tool_calls and not isinstance(
            chat.tool_choice, Tool
        )
        reply.spellings |= self._spellings([tools.OPENING])
        if chat.tool_choice == "auto":
            return prompt
        reply.is_in_call, reply.matcher = True, reply.call_matcher
        return prompt + self._opening + self._tokenizer.encode("\n", add_special=False)


def _options(
    request: Generation, n: int, most: int | None, top_logprobs: int | None
) -> _lm._RequestOptions:
    seed = None if request.seed is None else (request.seed + n) % 2**64
    # A share of 0 leaves the likeliest token.
    top_k, top_p = (request.top_k, request.top_p) if request.top_p > 0 else (1, 1.0)
    return _lm._RequestOptions(
        _lm._GenerationOptions(most, request.temperature, top_k, top_p, seed, request.ignore_eos),
        top_logprobs,
        request.presence_penalty,
        request.frequency_penalty,
        {int(token): bias for token, bias in request.logit_bias.items()},
    )
