"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from ..._core import ArgumentError, Error, UnsupportedError, _lm
from .._model import Model
from .answers import Answer
from .encoder import Encoder
from .guard import Guard, Rules, read_body
from .jobs import Planner
from .metrics import Metrics, ResponseCounter
from .protocol import Chat, Completion, Embedding, RefusalError, parse
from .worker import Job, Worker


@dataclass(frozen=True)
class Served:
    name: str
    model: Model
    scheduler: _lm._Scheduler
    encoder_name: str | None
    encoder: Encoder | None


class _Generating(Response):
    """A response that holds its job's slots for only as long as its client is there."""

    def __init__(self, worker: Worker, job: Job, answer: Answer, is_stream: bool) -> None:
        super().__init__()
        self._worker, self._job, self._answer, self._is_stream = worker, job, answer, is_stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._worker.submit(self._job)
        # After the body, only a disconnect can be received.
        tasks = [asyncio.ensure_future(x) for x in (self._respond(scope, receive, send), receive())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._worker.cancel(self._job)
            for task in tasks:
                task.cancel()

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if self._is_stream:
                # The status waits for the first piece, so that a bad request gets its own.
                events = self._answer.stream(await self._answer.next_piece())
                stream = StreamingResponse(
                    events, 200, {"Cache-Control": "no-cache"}, "text/event-stream"
                )
                return await stream.stream_response(send)
            response = JSONResponse(await self._answer.whole())
        except RefusalError as refusal:
            response = refusal.response()
        await response(scope, receive, send)


def _check_name(asked: str, served: str | None) -> None:
    if asked != served:
        known = (
            "the server has no encoder: see --encoder"
            if served is None
            else f"this path has {served!r}"
        )
        raise RefusalError(
            404, f"there is no model {asked[:200]!r}, and {known}", "model_not_found", "model"
        )


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RefusalError(error.status_code, error.detail)
    elif not isinstance(error, RefusalError):
        error = RefusalError(
            400 if isinstance(error, ArgumentError | UnsupportedError) else 500, str(error)
        )
    return error.response()


def create_app(served: Served, rules: Rules) -> FastAPI:
    metrics, started = Metrics(), int(time.time())
    planner = Planner(served.model, served.scheduler.context_length())
    worker = Worker(served.scheduler, metrics)
    # Their few threads bound the memory that parsing, tokenising and encoding take.
    planning, encoding = ThreadPoolExecutor(2), ThreadPoolExecutor(1)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker.start()
        yield
        worker.stop()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    for kind in (RefusalError, HTTPException, Error, MemoryError):
        app.add_exception_handler(kind, _refuse)
    # The last of these is the first to see a request.
    app.add_middleware(Guard, rules=rules)
    if rules.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=rules.origins, allow_methods=["*"], allow_headers=["*"]
        )
    app.add_middleware(ResponseCounter, metrics=metrics)

    async def prepare(
        request: Request, pool: ThreadPoolExecutor, work: Callable[[bytes], Response]
    ) -> Response:
        body = await read_body(request, rules.body_bytes)
        return await asyncio.get_running_loop().run_in_executor(pool, work, body)

    async def generate(request: Request, kind: type[Completion] | type[Chat]) -> Response:
        arrival = time.monotonic()

        def plan(body: bytes) -> Response:
            asked: Any = parse(kind, body)
            _check_name(asked.model, served.name)
            job = Job(planner.choices(asked), arrival)
            return _Generating(worker, job, Answer(asked, job, planner.grammars), asked.stream)

        return await prepare(request, planning, plan)

    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        return await generate(request, Completion)

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await generate(request, Chat)

    @app.post("/v1/embeddings")
    async def embeddings(request: Request) -> Response:
        def embed(body: bytes) -> Response:
            asked = parse(Embedding, body)
            _check_name(asked.model, served.encoder_name)
            assert served.encoder is not None
            return JSONResponse(served.encoder.answer(asked))

        return await prepare(request, encoding, embed)

    def describe(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "plait"}

    @app.get("/v1/models")
    async def models() -> Response:
        names = filter(None, (served.name, served.encoder_name))
        return JSONResponse({"object": "list", "data": [describe(name) for name in names]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        if name != served.encoder_name:
            _check_name(name, served.name)
        return JSONResponse(describe(name))

    @app.get("/health")
    async def health() -> Response:
        if not worker.is_alive():
            raise RefusalError(503, "the scheduler has stopped")
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    async def report() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
