"""Reads conversations from JSON Lines, as the examples that an adapter learns."""

import json
from pathlib import Path
from typing import Any

from .._core import ArgumentError, FormatError
from ._tokenizer import Tokenizer
from ._tool_calls import for_template

# The tokens, and for each whether it is learned.
Example = tuple[list[int], list[bool]]

# ShareGPT's files have their own words.
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def _message(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise FormatError('a message must be an object with "role" and "content"')
    # A table that was saved as JSON has null for each field that only other rows use.
    given = {key: value for key, value in given.items() if value is not None}
    if "role" not in given and "from" not in given:
        raise FormatError('a message lacks its "role". Each line must be one conversation')
    if "function_call" in given:
        given["tool_calls"] = [given.pop("function_call")]
    if not isinstance(given.get("tool_calls", []), list):
        raise FormatError('"tool_calls" must be a list')
    if given.get("weight", 1) not in (0, 1):
        raise FormatError('the "weight" of a message must be the number 0 or 1')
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
    return {**given, "role": role, "content": content}


def _tools(fields: dict[str, Any]) -> list[Any]:
    """ShareGPT's files hold them as a string of JSON, and OpenAI's older ones as "functions"."""
    tools = fields.get("tools") or fields.get("functions") or []
    try:
        tools = json.loads(tools) if isinstance(tools, str) else tools
    except ValueError:
        raise FormatError('"tools" is not JSON') from None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise FormatError('"tools" must be a list of objects')
    return [x if "function" in x else {"type": "function", "function": x} for x in tools]


def _conversation(record: Any) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The messages, and the variables for the chat template."""
    fields = record if isinstance(record, dict) else {"messages": record}
    listed = fields.get("messages") or fields.get("conversations")
    if listed is None and "prompt" in fields and "completion" in fields:
        listed = []
        for role, part in (("user", fields["prompt"]), ("assistant", fields["completion"])):
            listed += part if isinstance(part, list) else [{"role": role, "content": part}]
    if not isinstance(listed, list):
        raise FormatError('expected {"messages": [...]}, or a "prompt" and a "completion"')
    messages = for_template([_message(x) for x in listed])
    if fields.get("system"):
        system = _message({"role": "system", "content": fields["system"]})
        if not messages or messages[0]["role"] != "system":
            messages.insert(0, system)
        elif messages[0]["content"] != system["content"]:
            raise FormatError('it has a "system" field and another system message')
    tools = _tools(fields)
    return messages, {"tools": tools} if tools else {}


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
    try:
        text = contents.decode(json.detect_encoding(contents), "surrogateescape")
    except UnicodeDecodeError as error:
        raise FormatError(f"{path} is cut short, or mixes encodings: {error}") from None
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
