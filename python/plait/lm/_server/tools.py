"""Tools, in the form that most open models know: a JSON object between <tool_call> tags."""

import json
from typing import Any

from ..._core import FormatError
from .._tool_calls import for_template
from .protocol import Chat, Function, RefusalError, Tool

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


def _messages_of(chat: Chat) -> list[dict[str, Any]]:
    try:
        return for_template([message.model_dump(exclude_none=True) for message in chat.messages])
    except FormatError as error:
        raise RefusalError(400, str(error), param="messages") from None


def template_inputs(chat: Chat, template: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The messages and variables. Tools are spelled out for a template of another form, or none."""
    knows_tools = OPENING in template and "<function=" not in template
    messages: list[dict[str, Any]] = []
    for message in _messages_of(chat):
        role, content = message["role"].replace("developer", "system"), message["content"]
        if knows_tools:
            messages.append(message | {"role": role})
            continue
        calls = [call["function"] for call in message.get("tool_calls", [])]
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
