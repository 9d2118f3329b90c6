"""Runs `plait serve` on loopback, for the tests and the benchmarks."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import openai

from tests.support.language_models import write_random_decoder

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def write_chat_model(folder, **changes):
    """A small model with seeded weights, whose tokens are a few special ones and the bytes."""
    special = ["<|system|>", "<|user|>", "<|end|>", "<|assistant|>"]
    # These characters are how a byte-level vocabulary spells the 256 bytes.
    names = [*special, *map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])]
    write_random_decoder(folder, **{"vocab_size": len(names)} | changes)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    description = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": x, "special": True} | flags for n, x in enumerate(special)
        ],
        "pre_tokenizer": by_bytes,
        "decoder": by_bytes,
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(names)}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    log: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def client(self, key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def metric(self, name):
        with urllib.request.urlopen(f"{self.url}/metrics") as response:
            return float(re.search(rf"^{name} (\S+)$", response.read().decode(), re.MULTILINE)[1])

    def wait_for(self, name, value):
        deadline = time.monotonic() + 60
        while self.metric(name) != value:
            assert time.monotonic() < deadline, f"{name} has not come to {value}"
            time.sleep(0.01)


@contextmanager
def serving(*arguments, launcher=(), **environment):
    words = [*launcher, sys.executable, "-m", "plait", "serve", *map(str, arguments), "--port", "0"]
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | environment) as process,
    ):
        try:
            while not (found := re.search(r":(\d+)/v1", Path(log.name).read_text())):
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.05)
            yield Server(process, int(found[1]), Path(log.name))
        finally:
            process.kill()
