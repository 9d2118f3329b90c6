"""Reads conversations from JSON Lines, as the examples that an adapter learns."""

import json
from pathlib import Path
from typing import Any

from .._core import ArgumentError, FormatError
from ._tokenizer import Tokenizer

# The tokens, and for each whether it is learned.
Example = tuple[list[int], list[bool]]

# ShareGPT's files have their own words.
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def _message(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise FormatError('a message must be an object with "role" and "content"')
    role = str(given.get("role", given.get("from"))).strip().lower()
    role = _ROLES.get(role, role)
    if role not in ("system", "user", "assistant", "tool"):
        raise FormatError(f"a role is system, user, assistant or tool, not {role[:40]!r}")
    content = given.get("content", given.get("value"))
    if isinstance(content, list) and all(
        isinstance(x, dict) and isinstance(x.get("text"), str) for x in content
    ):
        content = "\n".join(part["text"] for part in content)
    if content is None and given.get("tool_calls"):
        content = ""
    if not isinstance(content, str):
        raise FormatError(f'the "content" of a message from the {role} must be text')
    return {k: v for k, v in given.items() if v is not None} | {"role": role, "content": content}


def _conversation(record: Any) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The messages, and the variables for the chat template."""
    fields = record if isinstance(record, dict) else {"messages": record}
    listed = fields.get("messages", fields.get("conversations"))
    if listed is None and "prompt" in fields and "completion" in fields:
        listed = []
        for role, part in (("user", fields["prompt"]), ("assistant", fields["completion"])):
            listed += part if isinstance(part, list) else [{"role": role, "content": part}]
    if not isinstance(listed, list):
        raise FormatError('expected {"messages": [...]}, or a "prompt" and a "completion"')
    return [_message(x) for x in listed], {"tools": fields["tools"]} if fields.get("tools") else {}


def _examples_of(record: Any, tokenizer: Tokenizer, longest: int) -> list[Example]:
    messages, variables = _conversation(record)
    if "tool" not in (tokenizer.chat_template or "") and (
        variables or any(x.get("tool_calls") for x in messages)
    ):
        raise FormatError("it has tools, which the model's chat template would leave out")
    examples: list[Example] = []
    for n, message in enumerate(messages):
        if message["role"] != "assistant" or message.get("weight") == 0 or n == 0:
            continue
        tokens = tokenizer.encode_chat(messages[: n + 1], add_generation_prompt=False, **variables)
        if len(tokens) > longest:
            raise FormatError(f"it has {len(tokens)} tokens or more, and --max-length is {longest}")
        prompt = tokenizer.encode_chat(messages[:n], **variables)
        pairs = enumerate(zip(prompt, tokens, strict=False))
        start = next((place for place, (x, y) in pairs if x != y), len(prompt))
        is_learned = [0 < place >= start for place in range(len(tokens))]
        # Turns share an example, unless the template writes an earlier one otherwise later on.
        if examples and tokens[: len(examples[-1][0])] == examples[-1][0]:
            _, earlier = examples.pop()
            is_learned[: len(earlier)] = earlier
        examples.append((tokens, is_learned))
    if not examples or not all(any(is_learned) for _, is_learned in examples):
        raise FormatError("it has no reply from the assistant to learn")
    return examples


def read_conversations(path: Path, tokenizer: Tokenizer, longest: int) -> list[list[Example]]:
    """The examples of each line."""
    contents = path.read_bytes()
    # A byte that does not decode becomes a lone surrogate, which the tokenizer reports.
    text = contents.decode(json.detect_encoding(contents), "surrogateescape")
    conversations = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        # Files that were joined may have a byte order mark at any line.
        if not (line := line.strip("\ufeff \t\x1a")):
            continue
        place = f"{path}, line {number}"
        try:
            conversations.append(_examples_of(json.loads(line, strict=False), tokenizer, longest))
        except json.JSONDecodeError as error:
            raise FormatError(
                f"{place}, column {error.colno}: {error.msg}. Each line must be one JSON value"
            ) from None
        except (FormatError, ArgumentError, ValueError, RecursionError) as error:
            raise FormatError(f"{place}: {error}") from None
    if not conversations:
        raise FormatError(f"{path} has no conversation")
    return conversations
