"""Tool calls as OpenAI's messages hold them, and as chat templates want them."""

import itertools
import json
from typing import Any

from .._core import FormatError


def _parsed(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise FormatError('a tool call must be an object with "name" and "arguments"')
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        raise FormatError("the arguments of a tool call are not JSON") from None
    parsed = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return parsed | ({"id": call["id"]} if call.get("id") else {})


def for_template(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Parses the arguments of calls, and puts results in the order of their calls.

    Most templates leave the ids out, so only its place shows which call a result answers.
    """
    arranged: list[dict[str, Any]] = []
    places: dict[str, int] = {}
    for is_result, run in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            arranged += sorted(
                run, key=lambda x: places.get(str(x.get("tool_call_id")), len(places))
            )
            continue
        for message in run:
            calls = [_parsed(call) for call in message.get("tool_calls") or []]
            places = {str(call["id"]): n for n, call in enumerate(calls) if "id" in call}
            others = {key: value for key, value in message.items() if key != "tool_calls"}
            arranged.append(others | ({"tool_calls": calls} if calls else {}))
    return arranged
