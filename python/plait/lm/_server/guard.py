"""What a request must get past before any work is done for it."""

import asyncio
import hmac
import ipaddress
import re
from dataclasses import dataclass

from fastapi import Request
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from .protocol import RefusalError

# A client has this long to send a body, and to go on reading an answer.
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Rules:
    api_key: bytes | None
    origins: list[str]
    body_bytes: int
    # This counts the requests that are being read, wait, run, or are being answered.
    requests: int


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def busy() -> RefusalError:
    return RefusalError(503, "the server's queue is full: try again shortly", "overloaded")


class Guard:
    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app, self._rules, self._open_requests = app, rules, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_counted = scope["method"] == "POST"
        try:
            self._check(Headers(scope=scope), is_open=scope["path"] == "/health")
            if is_counted and self._open_requests >= self._rules.requests:
                raise busy()
        except RefusalError as refusal:
            return await refusal.response()(scope, receive, send)
        self._open_requests += is_counted
        try:
            await self._app(scope, receive, send)
        finally:
            self._open_requests -= is_counted

    def _check(self, headers: Headers, is_open: bool) -> None:
        if "origin" in headers and headers["origin"] not in self._rules.origins:
            raise RefusalError(403, "this origin is not allowed: see --allow-origin", "forbidden")
        # A site can have its own name resolve to this machine, but its pages then send that name.
        # They do not know a key, so behind one any name will do.
        if self._rules.api_key is None:
            if not is_loopback(re.sub(r":\d+$", "", headers.get("host", ""))):
                raise RefusalError(
                    403, "without an API key, the Host must be loopback", "forbidden"
                )
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.encode("latin-1"), self._rules.api_key)
        if not (is_open or (is_right and scheme.lower() == "bearer")):
            raise RefusalError(401, "the API key is missing or wrong", "invalid_api_key")


async def read_body(request: Request, limit: int) -> bytes:
    too_large = f"the body has more than the limit of {limit} bytes"
    if int(request.headers.get("content-length", 0)) > limit:
        raise RefusalError(413, too_large, "too_large")
    body = bytearray()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise RefusalError(413, too_large, "too_large")
    except (TimeoutError, ClientDisconnect):
        raise RefusalError(408, f"the body did not arrive within {TIMEOUT_SECONDS} s") from None
    return bytes(body)
