"""The command line of `plait serve`."""

import argparse
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from ..._core import ArgumentError, _lm
from .._arguments import load_model, new_parser, positive, tell
from .app import Served, create_app
from .encoder import Encoder
from .guard import TIMEOUT_SECONDS, Rules, is_loopback


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = new_parser("serve", "Serve a language model by OpenAI's protocol.")
    parser.epilog = "If PLAIT_API_KEY is set, each request needs that key."
    add = parser.add_argument
    add("--adapter", help="the folder of a LoRA adapter")
    add("--name", help="what requests call the model; by default its name or its file's")
    add("--encoder", help="an ONNX sentence encoder for /v1/embeddings: a path or a name")
    add("--host", default="127.0.0.1", help="any address but loopback needs PLAIT_API_KEY")
    add("--port", type=int, default=8000, help="8000 by default; 0 takes a free one")
    add("--allow-origin", action="append", default=[], help="a site whose pages may call")
    add("--slots", type=positive(int), default=16, help="the choices that run at once; 16")
    add("--queue", type=positive(int), default=64, help="further requests that may wait; 64")
    add("--cache-mb", type=positive(int), default=2048, help="for all KV caches; 2048")
    add("--body-kb", type=positive(int), default=1024, help="the largest request; 1024")
    return parser.parse_args(words)


def _public_name(source: str) -> str:
    """Clients need not know the server's folders."""
    path = Path(source).expanduser()
    return Path(os.path.abspath(path)).name if path.exists() else source


def main(words: Sequence[str]) -> None:
    given = _parse(words)
    key = os.environb.get(b"PLAIT_API_KEY", b"").strip() or None
    if key is None and not is_loopback(given.host):
        raise ArgumentError(f"other machines could reach {given.host!r}, so set PLAIT_API_KEY")
    if not 0 <= given.port < 2**16:
        raise ArgumentError(f"there is no port {given.port}")
    family = socket.AF_INET6 if ":" in given.host else socket.AF_INET
    # A port that is taken is found before the long load.
    listener = socket.socket(family, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # The system drops a client that stops reading, which would otherwise keep its place for ever.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * TIMEOUT_SECONDS)
    listener.bind((given.host, given.port))

    model = load_model(given, given.adapter)
    served = Served(
        given.name or _public_name(given.model),
        model,
        _lm._Scheduler(model._native, given.slots, min(given.cache_mb << 20, 1 << 60)),
        given.encoder and _public_name(given.encoder),
        given.encoder and Encoder(given.encoder, given.threads),
    )
    app = create_app(
        served, Rules(key, given.allow_origin, given.body_kb << 10, given.slots + given.queue)
    )
    listener.listen()
    host = f"[{given.host}]" if ":" in given.host else given.host
    tell(
        f"serving {served.name!r} at http://{host}:{listener.getsockname()[1]}/v1 "
        f"for texts of up to {served.scheduler.context_length()} tokens"
    )
    uvicorn.Server(
        uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, ws="none")
    ).run([listener])
