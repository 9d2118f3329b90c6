"""The requests of OpenAI's protocol, and its form of errors."""

from typing import Annotated, Any, Literal, TypeVar

from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator


class RefusalError(Exception):
    """A request ends with this status, and no other request is affected."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> JSONResponse:
        return JSONResponse(
            self.body, self.status, {"Retry-After": "1"} if self.status == 503 else None
        )


def too_long(limit: int) -> RefusalError:
    return RefusalError(
        400, f"the input has more than the limit of {limit} tokens", "context_length_exceeded"
    )


class Part(BaseModel):
    """A field that is null has its default. One that is unknown is passed over."""

    model_config = ConfigDict(allow_inf_nan=False, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


def _as_list(value: Any) -> Any:
    """One text, or one list of tokens, stands for a list of it."""
    is_tokens = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if isinstance(value, str) or is_tokens else value


def _as_text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts: list[Any] = [isinstance(x, dict) and x.get("text", x.get("refusal")) for x in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("the model takes only parts of text")
    return "\n".join(texts)


def _refuse_functions(functions: Any) -> None:
    if functions:
        raise ValueError("this older field is not supported: give them as tools")


# Validation ends at the first wrong item, or a body would get an error for each of its bytes.
Tokens = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True)]
Inputs = Annotated[
    list[str | Tokens], Field(min_length=1, fail_fast=True), BeforeValidator(_as_list)
]


class StreamOptions(Part):
    include_usage: bool = False


class Schema(Part):
    definition: dict[str, Any] = Field({}, alias="schema")


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None

    def definition(self) -> dict[str, Any] | None:
        if self.type == "json_schema" and self.json_schema:
            return self.json_schema.definition
        if self.type == "json_schema":
            raise RefusalError(
                400, "response_format lacks its json_schema", param="response_format"
            )
        return {"type": "object"} if self.type == "json_object" else None


class Generation(Part):
    model: str
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int | None = Field(None, ge=1, lt=2**31)
    seed: int | None = None
    n: int = Field(1, ge=1)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=256)]],
        Field(max_length=16, fail_fast=True),
        BeforeValidator(_as_list),
    ] = []
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[
        Annotated[str, Field(pattern="^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, max_length=1024, fail_fast=True)
    ignore_eos: bool = False
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()


class Completion(Generation):
    prompt: Inputs
    max_tokens: int | None = Field(16, ge=1, lt=2**31)
    logprobs: int | None = Field(None, ge=0, le=20)
    # Other values of these would change the answer, and are not supported.
    echo: Literal[False] = False
    suffix: Literal[""] = ""
    best_of: Literal[1] = 1


class Function(Part):
    name: str = Field(pattern=r"^[\w.-]{1,128}$")
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}


class Tool(Part):
    type: Literal["function"]
    function: Function


class Invocation(Part):
    name: str
    arguments: str


class ToolCall(Part):
    id: str | None = None
    function: Invocation


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_as_text)] = ""
    tool_calls: list[ToolCall] = Field([], fail_fast=True)
    tool_call_id: str | None = None


class Chat(Generation):
    messages: list[Message] = Field(min_length=1, max_length=4096, fail_fast=True)
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    tools: list[Tool] = Field([], max_length=128, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    functions: Annotated[None, BeforeValidator(_refuse_functions)] = None


class Embedding(Part):
    model: str
    input: Inputs
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)


Kind = TypeVar("Kind", bound=Part)


def parse(kind: type[Kind], body: bytes) -> Kind:
    try:
        return kind.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:200]
        raise RefusalError(
            400, f"{place or 'the body'}: {first['msg']}", param=place or None
        ) from None
