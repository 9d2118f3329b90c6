"""The thread that steps the scheduler, and its exchange with the event loop."""

import asyncio
import queue
import threading
import time
from dataclasses import dataclass, field

from ..._core import ArgumentError, _lm
from .metrics import Metrics
from .protocol import RefusalError
from .replies import Piece, Reply


@dataclass
class Choice:
    prompt: list[int]
    options: _lm._RequestOptions
    reply: Reply
    # The scheduler's number for it.
    number: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0


@dataclass
class Job:
    """The choices of one request."""

    choices: list[Choice]
    arrival: float
    pieces: asyncio.Queue[Piece | RefusalError] = field(default_factory=asyncio.Queue)


class Worker:
    def __init__(self, scheduler: _lm._Scheduler, metrics: Metrics) -> None:
        self._scheduler, self._metrics = scheduler, metrics
        # Each order is a job to start or else to cancel. None ends the thread.
        self._orders: queue.SimpleQueue[tuple[Job, bool] | None] = queue.SimpleQueue()
        self._active: dict[int, tuple[Job, Choice]] = {}
        self._outbox: list[tuple[Job, Piece | RefusalError]] = []
        self._thread = threading.Thread(target=self._run, name="scheduler", daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread.start()

    def stop(self) -> None:
        self._orders.put(None)
        self._thread.join()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def submit(self, job: Job) -> None:
        self._orders.put((job, True))

    def cancel(self, job: Job) -> None:
        self._orders.put((job, False))

    def _run(self) -> None:
        while True:
            if self._active and self._orders.empty():
                self._step()
            elif (order := self._orders.get()) is None:
                return
            else:
                (self._start if order[1] else self._end)(order[0])
            self._metrics.note_load(self._scheduler.load())
            if self._outbox:
                self._loop.call_soon_threadsafe(_deliver, self._outbox)
                self._outbox = []

    def _start(self, job: Job) -> None:
        try:
            for choice in job.choices:
                choice.number = self._scheduler.submit(choice.prompt, choice.options)
                self._active[choice.number] = job, choice
                self._restrict(choice)
        except Exception as error:
            self._fail(job, error)

    def _end(self, job: Job) -> None:
        for choice in job.choices:
            self._drop(choice)

    def _drop(self, choice: Choice) -> None:
        if self._active.pop(choice.number, None):
            self._scheduler.cancel(choice.number)

    def _fail(self, job: Job, error: Exception) -> None:
        self._end(job)
        if not isinstance(error, RefusalError):
            error = RefusalError(400 if isinstance(error, ArgumentError) else 500, str(error))
        self._outbox.append((job, error))

    def _restrict(self, choice: Choice) -> None:
        if mask := choice.reply.mask():
            self._scheduler.restrict_next_token(choice.number, mask)

    def _step(self) -> None:
        try:
            events = self._scheduler.step()
        except Exception as error:  # Such as a lack of memory, which later requests may not meet.
            for job in {id(job): job for job, _ in self._active.values()}.values():
                self._fail(job, error)
            return
        for event in (event for event in events if event.request in self._active):
            job, choice = self._active[event.request]
            try:
                self._pass_on(event, job, choice)
            except Exception as error:
                self._fail(job, error)

    def _pass_on(self, event: _lm._Event, job: Job, choice: Choice) -> None:
        piece = choice.reply.add(event)
        if choice.generated_tokens == 0:
            choice.cached_tokens = event.cached_tokens
            self._metrics.note_prompt(
                len(choice.prompt), event.cached_tokens, time.monotonic() - job.arrival
            )
        choice.generated_tokens += 1
        self._metrics.generated_tokens.inc()
        if piece.finish:
            self._drop(choice)
        else:
            self._restrict(choice)
        self._outbox.append((job, piece))


def _deliver(outbox: list[tuple[Job, Piece | RefusalError]]) -> None:
    for job, piece in outbox:
        job.pieces.put_nowait(piece)
