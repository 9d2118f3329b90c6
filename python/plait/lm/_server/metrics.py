"""What the server tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..._core import _lm


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"plait_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"plait_{name}", meaning, registry=registry)

        self.responses = counter("responses", "Responses, by their HTTP status", "status")
        self.generated_tokens = counter("generated_tokens", "Tokens that were drawn")
        self._prompt_tokens = counter("prompt_tokens", "Tokens of prompts")
        self._cached_tokens = counter("cached_tokens", "Tokens of prompts that were not computed")
        self._preemptions = counter("preemptions", "Times that a choice gave up its KV cache")
        self._running = gauge("running", "Choices that hold a slot")
        self._waiting = gauge("waiting", "Choices that wait for a slot")
        self._cache_bytes = gauge("cache_bytes", "The KV caches of running choices")
        self._first_token = Histogram(
            "plait_first_token_seconds",
            "From a request to its first token",
            registry=registry,
            buckets=[0.025 * 2**n for n in range(13)],
        )
        self._preemptions_so_far = 0

    def note_prompt(self, tokens: int, cached: int, seconds: float) -> None:
        self._prompt_tokens.inc(tokens)
        self._cached_tokens.inc(cached)
        self._first_token.observe(seconds)

    def note_load(self, load: _lm._SchedulerLoad) -> None:
        self._running.set(load.running)
        self._waiting.set(load.waiting)
        self._cache_bytes.set(load.cache_bytes)
        self._preemptions.inc(load.preemptions - self._preemptions_so_far)
        self._preemptions_so_far = load.preemptions


class ResponseCounter:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.responses.labels(message["status"]).inc()
            await send(message)

        await self._app(scope, receive, counting)
