"""Tools, in the form that most open models know: a JSON object between <tool_call> tags."""

import json
from typing import Any

from .protocol import Chat, Function, Message, RefusalError, Tool

OPENING, CLOSING = "<tool_call>", "</tool_call>"
_INSTRUCTIONS = (
    "You can call these functions:\n{functions}\n"
    f'To call one, write {OPENING}\n{{{{"name": ..., "arguments": {{{{...}}}}}}}}\n{CLOSING}'
)


def callable_functions(chat: Chat) -> list[Function]:
    functions = [tool.function for tool in chat.tools] if chat.tool_choice != "none" else []
    if isinstance(chat.tool_choice, Tool):
        functions = [x for x in functions if x.name == chat.tool_choice.function.name]
    if not functions and chat.tool_choice not in ("none", "auto"):
        raise RefusalError(
            400, "tool_choice asks for a tool that is not given", param="tool_choice"
        )
    return functions


def _moved(schema: Any, place: str) -> Any:
    """The schema, with references that still hold once it lies at `place` in another."""
    if isinstance(schema, list):
        return [_moved(item, place) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, place) for key, value in schema.items()}
    if isinstance(target := moved.get("$ref"), str) and target.startswith("#"):
        moved["$ref"] = place + target[1:]
    return moved


def schema_of_calls(functions: list[Function]) -> dict[str, Any]:
    def one(n: int, function: Function) -> dict[str, Any]:
        properties = {"name": {"const": function.name}, "arguments": {"$ref": f"#/$defs/tool{n}"}}
        return {
            "type": "object",
            "properties": properties,
            "required": [*properties],
            "additionalProperties": False,
        }

    arguments = {
        f"tool{n}": {"type": "object"} | _moved(x.parameters, f"#/$defs/tool{n}")
        for n, x in enumerate(functions)
    }
    return {"anyOf": [one(n, function) for n, function in enumerate(functions)], "$defs": arguments}


def _calls_of(message: Message) -> list[dict[str, Any]]:
    try:
        return [
            {"name": x.function.name, "arguments": json.loads(x.function.arguments or "{}")}
            for x in message.tool_calls
        ]
    except (ValueError, RecursionError):
        raise RefusalError(
            400, "the arguments of a tool call are not JSON", param="messages"
        ) from None


def template_inputs(chat: Chat, template: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The messages and variables. Tools are spelled out for a template of another form, or none."""
    knows_tools = OPENING in template and "<function=" not in template
    messages: list[dict[str, Any]] = []
    for message in chat.messages:
        role, content = message.role.replace("developer", "system"), message.content
        calls = _calls_of(message)
        if knows_tools:
            made = [{"type": "function", "function": call} for call in calls]
            messages.append(
                {"role": role, "content": content} | ({"tool_calls": made} if made else {})
            )
            continue
        content += "".join(
            f"{OPENING}\n{json.dumps(x, ensure_ascii=False)}\n{CLOSING}" for x in calls
        )
        if role == "tool":
            role, content = "user", f"<tool_response>\n{content}\n</tool_response>"
            # Many templates insist that the roles alternate.
            if messages and messages[-1]["role"] == "user":
                content = f"{messages.pop()['content']}\n{content}"
        messages.append({"role": role, "content": content})
    if not chat.tools or chat.tool_choice == "none":
        return messages, {}
    tools = [tool.model_dump() for tool in chat.tools]
    if knows_tools:
        return messages, {"tools": tools}
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    opening = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
    system = "\n\n".join([*opening, _INSTRUCTIONS.format(functions=listed)])
    return [{"role": "system", "content": system}, *messages], {}
