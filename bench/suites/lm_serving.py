"""`plait serve` against llama.cpp's server, with eight clients of mixed lengths on loopback."""

import http.client
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from statistics import median

import numpy as np

from bench.harness.report import Result, print_table, ratio_result
from bench.harness.runner import BenchmarkError, Harness
from bench.harness.workloads import cores
from bench.suites.language_models import FORMATS, gguf_file, real_text
from tests.support.serving import serving

CLIENTS, REQUESTS = 8, 24
# A request's prompt, and how many tokens it asks for.
Work = tuple[list[int], int]


def requests_of(number: int) -> list[Work]:
    """No two prompts begin alike, in any round, so that no cache of prefixes helps."""
    random, text = np.random.default_rng(number), real_text()
    lengths = random.permutation(np.geomspace(16, 512, REQUESTS).astype(int))
    counts = random.permutation(np.geomspace(16, 128, REQUESTS).astype(int))
    starts = random.integers(len(text) - 512, size=REQUESTS)
    return [
        ([1000 + number * REQUESTS + n, *text[start : start + length - 1]], int(count))
        for n, (start, length, count) in enumerate(zip(starts, lengths, counts, strict=True))
    ]


def first_token_seconds(port: int, work: Work) -> float:
    """Reads the whole stream."""
    body = {"model": "model", "prompt": work[0], "max_tokens": work[1], "temperature": 0}
    body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        start = time.perf_counter()
        connection.request("POST", "/v1/completions", json.dumps(body))
        events = (line for line in connection.getresponse() if line.startswith(b"data: {"))
        next(events)
        seconds = time.perf_counter() - start
        *_, last = events
    if json.loads(last[5:])["usage"]["completion_tokens"] != work[1]:
        raise BenchmarkError(f"a server did not give the {work[1]} tokens that it was asked for")
    return seconds


def take_round(port: int, works: list[Work]) -> tuple[float, float]:
    """Gives the generated tokens a second, and the 95th percentile of the waits for a first one."""
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        waits = list(pool.map(lambda work: first_token_seconds(port, work), works))
    return sum(count for _, count in works) / (time.perf_counter() - start), float(
        np.percentile(waits, 95)
    )


@contextmanager
def llama_server(path: str, flash_attention: str) -> Iterator[tuple[int, int]]:
    """Gives its process's number and its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "--model": path,
        "--host": "127.0.0.1",
        "--port": port,
        "--threads": cores(),
        "--parallel": CLIENTS,
    }
    settings |= {"--ctx-size": CLIENTS * 1024, "--flash-attn": flash_attention, "--cache-ram": 0}
    words = [os.environ["LLAMA_SERVER"], *(str(x) for pair in settings.items() for x in pair)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError, StopIteration):
                    first_token_seconds(port, ([1, 2], 4))
                    break
                time.sleep(0.1)
            yield process.pid, port
        finally:
            process.kill()


def compare(harness: Harness, kind: str) -> list[Result]:
    path = gguf_file(harness, "smollm360", kind)
    rounds: dict[str, list[tuple[float, float]]] = {}
    with ExitStack() as stack:
        ours = stack.enter_context(serving(path, "--name", "model", "--slots", CLIENTS))
        first_token_seconds(ours.port, ([1, 2], 4))
        servers = {"Plait": (ours.process.pid, ours.port)}
        for name, setting in (("llama.cpp", "on"), ("llama.cpp, plain", "off")):
            servers[name] = stack.enter_context(llama_server(path, setting))
        for number in range(harness.rounds):
            for name in list(servers)[:: -1 if number % 2 else 1]:
                for other, (process, _) in servers.items():
                    os.kill(process, signal.SIGCONT if other == name else signal.SIGSTOP)
                rounds.setdefault(name, []).append(
                    take_round(servers[name][1], requests_of(number))
                )
    rates, waits = ({name: np.array(own)[:, n] for name, own in rounds.items()} for n in (0, 1))
    rows = [[name, f"{median(rates[name]):.1f}", f"{median(waits[name]):.2f}"] for name in rounds]
    print_table([kind, "Tokens a second", "p95 of the first token, s"], rows)
    peer = max(list(rounds)[1:], key=lambda name: median(rates[name]))
    return [
        ratio_result(f"{kind}, throughput", list(rates["Plait"] / rates[peer]), peer, 1.8),
        ratio_result(
            f"{kind}, p95 of the first token", list(waits[peer] / waits["Plait"]), peer, 1
        ),
    ]


def run(harness: Harness) -> list[Result]:
    kinds = (kind for kind in FORMATS if harness.wants(f"smollm360-{kind.lower()}"))
    return [result for kind in kinds for result in compare(harness, kind)]
