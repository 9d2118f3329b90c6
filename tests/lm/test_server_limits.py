"""The server's guards and limits, and clients that misbehave. All traffic stays on loopback."""

import json
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import openai
import pytest

from tests.support import EVERYTHING
from tests.support.checks import command
from tests.support.serving import serving, write_chat_model

SECRET = "a private remark"
GOOD = {"model": "tiny", "prompt": SECRET, "seed": 0}
ENDLESS = GOOD | {"max_tokens": 10**6, "ignore_eos": True}
SLOTS, QUEUE, CONTEXT = 4, 12, 65536
# This cap on its data leaves the server a few hundred megabytes beyond what it starts with.
CAPPED = ["prlimit", f"--data={900 << 20}"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_chat_model(
        tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=CONTEXT
    )


@pytest.fixture(scope="module")
def server(folder):
    limits = [
        "--slots",
        SLOTS,
        "--queue",
        QUEUE,
        "--cache-mb",
        80,
        "--allow-origin",
        "https://ours.example",
        "--threads",
        2,
    ]
    with serving(folder, *limits, launcher=CAPPED, OPENBLAS_NUM_THREADS="1") as running:
        yield running
        assert running.log.read_text().splitlines()[1:] == []


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
        yield client


def open_request(server, body, length=None):
    """Sends a request, and leaves it to the caller to read the answer or to hang up."""
    connection, content = (
        socket.create_connection(("127.0.0.1", server.port)),
        json.dumps(body).encode(),
    )
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
    connection.sendall(f"{head}{length or len(content)}\r\n\r\n".encode() + content)
    return connection


def assert_refused(response, status, words=""):
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert words in response.json()["error"]["message"]


BAD_BODIES = [
    (b"", 400, "Invalid JSON"),
    (b"\xff\xfe{", 400, "Invalid JSON"),
    (b"[" * 10**5, 400, "Invalid JSON"),
    (b'{"model": "tiny", "prompt": "\\ud800"}', 400, "Invalid JSON"),
    (b'{"model": "tiny", "prompt": "a", "temperature": NaN}', 400, "temperature"),
    (b" " * (2**20 + 1), 413, "limit of 1048576 bytes"),
    ({"prompt": [[], {}] * 10**5}, 400, "prompt"),
    ({"prompt": ""}, 400, "at least one token"),
    ({"prompt": [9999], "stream": True}, 400, "9999"),
    ({"prompt": "x" * (CONTEXT + 1)}, 400, f"limit of {CONTEXT} tokens"),
    ({"prompt": "x" * 10**6}, 400, f"limit of {CONTEXT} tokens"),
    ({"n": 17}, 400, "at most 16 choices"),
    ({"max_tokens": 10**30}, 400, "max_tokens"),
    ({"logit_bias": {"9999": 1}}, 400, "9999"),
    ({"stop": ["x"] * 17}, 400, "stop"),
    ({"echo": True}, 400, "echo"),
    (
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/none"}}}},
        400,
        "schema",
    ),
]


def post(http, body):
    return http.post(
        "/v1/completions", content=body if isinstance(body, bytes) else json.dumps(GOOD | body)
    )


@pytest.mark.parametrize("case", range(len(BAD_BODIES)))
def test_a_bad_request_is_refused(http, case):
    body, status, words = BAD_BODIES[case]
    assert_refused(post(http, body), status, words)


def test_a_body_without_a_length_has_the_limit_too(http):
    assert_refused(http.post("/v1/completions", content=(b" " * 2**16 for _ in range(20))), 413)


def test_pages_of_other_sites_are_refused(http):
    assert_refused(http.get("/v1/models", headers={"Host": "theirs.example"}), 403, "Host")
    assert_refused(http.get("/v1/models", headers={"Host": "localhost.theirs.example:80"}), 403)
    assert_refused(
        http.post("/v1/completions", json=GOOD, headers={"Origin": "null"}), 403, "origin"
    )
    allowed = http.get("/v1/models", headers={"Origin": "https://ours.example", "Host": "[::1]:80"})
    assert allowed.headers["access-control-allow-origin"] == "https://ours.example"
    assert_refused(http.get("/docs"), 404)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_clients_that_leave_free_it(server, http, stream):
    with ExitStack() as stack:
        for _ in range(SLOTS + QUEUE):
            stack.enter_context(open_request(server, ENDLESS | {"stream": stream}))
        server.wait_for("plait_waiting", QUEUE)
        assert_refused(post(http, {}), 503, "queue is full")
        assert http.get("/health").status_code == 200
    server.wait_for("plait_waiting", 0)
    server.wait_for("plait_running", 0)
    assert server.metric("plait_cache_bytes") == 0
    assert post(http, {}).status_code == 200


def test_a_soak_loses_no_request_and_no_memory(server, http):
    def act(number):
        choose = random.Random(number)
        if (kind := choose.random()) < 0.15:
            body, status, _ = choose.choice(BAD_BODIES)
            assert_refused(post(http, body), status)
        elif kind < 0.3:
            with open_request(
                server, ENDLESS | {"stream": True}, 999 if kind < 0.2 else None
            ) as connection:
                assert kind < 0.25 or connection.recv(12) == b"HTTP/1.1 200"
        else:
            prompt = choose.choice(list(expected))
            assert post(http, {"prompt": prompt}).json()["choices"][0]["text"] == expected[prompt]

    prompts = [f"{n} {SECRET}" * n for n in range(1, 12)]
    expected = {x: post(http, {"prompt": x}).json()["choices"][0]["text"] for x in prompts}
    memory, half = [], 1000 if EVERYTHING else 60
    for first in (0, half):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(act, range(first, first + half)))
        server.wait_for("plait_running", 0)
        memory.append(server.metric("process_resident_memory_bytes"))
    print("Resident bytes:", memory)
    assert memory[1] < memory[0] + (20e6 if EVERYTHING else 100e6)


def test_another_address_needs_a_key(folder, monkeypatch):
    monkeypatch.delenv("PLAIT_API_KEY", raising=False)
    done = command("serve", folder, "--host", "0.0.0.0")
    assert (done.returncode, "set PLAIT_API_KEY" in done.stderr) == (1, True)


def test_a_key_and_an_orderly_end(folder):
    with serving(folder, PLAIT_API_KEY="sesame") as server:
        with pytest.raises(openai.AuthenticationError):
            server.client("sesam").models.list()
        statuses = [
            httpx.get(server.url + x, trust_env=False).status_code for x in ("/health", "/metrics")
        ]
        assert statuses == [200, 401]
        options = {"max_tokens": 1500, "stream": True, "extra_body": {"ignore_eos": True}}
        stream = server.client("sesame").completions.create(**GOOD, **options)
        server.process.send_signal(signal.SIGTERM)
        assert len(list(stream)) == 1500
        assert server.process.wait(60) in (0, -signal.SIGTERM)
        assert SECRET not in server.log.read_text()


@pytest.mark.slow
def test_a_client_that_stops_reading_does_not_keep_the_server_alive(folder):
    wordy = {"max_tokens": 2000, "n": 8, "logprobs": 20, "stream": True, "ignore_eos": True}
    with serving(folder) as server, open_request(server, GOOD | wordy) as connection:
        connection.recv(100)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(300) in (0, -signal.SIGTERM)
