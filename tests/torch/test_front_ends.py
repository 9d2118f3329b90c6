"""Every front end prepacks a decoder's weights, and decodes a token without copying a cache."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import plait as pl
from tests.support import decoder
from tests.support.c_programs import LIBRARY
from tests.support.decoder import HEADS

LAYERS, WIDTH, PAST_LENGTH, WARM_TOKENS = 2, 128, 8000, 4
WEIGHTS = decoder.make_weights(LAYERS, WIDTH)
PAST = decoder.make_past(LAYERS, WIDTH, PAST_LENGTH)
TOKENS = decoder.make_tokens(WIDTH, 8)
# After the first few tokens there is this much memory to spare, which no copy of a cache fits in.
SPARE_BYTES = PAST[0].nbytes // 2


class TorchDecoder(torch.nn.Module):
    """It has a static cache, since `torch.cat` must give memory of its own."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.ParameterDict({k: torch.tensor(x) for k, x in WEIGHTS.items()})
        for n, past in enumerate(PAST):
            self.register_buffer(f"cache{n}", functional.pad(torch.tensor(past), (0, 0, 0, 16)))

    def forward(self, x, position):
        is_seen = (torch.arange(PAST_LENGTH + 16) <= position)[None]
        for n in range(LAYERS):
            query, key, value, mix, up, down = (self.weights[f"{x}{n}"] for x in decoder.MATRICES)
            normed = functional.layer_norm(x, x.shape[-1:])
            query, key, value = ((normed @ w.T).view(1, HEADS, 1, -1) for w in (query, key, value))
            keys = getattr(self, f"cache{2 * n}").index_copy_(2, position, key)
            values = getattr(self, f"cache{2 * n + 1}").index_copy_(2, position, value)
            attended = functional.scaled_dot_product_attention(query, keys, values, is_seen)
            x = x + attended.reshape(1, 1, -1) @ mix.T
            x = x + (x @ up.T).relu() @ down.T
        return x


def decode(step):
    try:
        features = []
        for number, token in enumerate(TOKENS):
            if number == WARM_TOKENS:
                pl.release_memory()
                pl.set_memory_limit(pl.memory_in_use() + SPARE_BYTES)
            features.append(np.array(step(number, token)))
        return np.stack(features)
    finally:
        pl.set_memory_limit(None)


def decode_feeding_back(step):
    past = PAST

    def on_last_present(_, token):
        nonlocal past
        x, *past = step(token, *past)
        return x

    return decode(on_last_present)


@torch.no_grad()
def decode_in_torch(model):
    def step(number, token):
        with torch.profiler.profile(profile_memory=True) as profile:
            x = model(torch.tensor(token), torch.tensor([PAST_LENGTH + number]))
        allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
        assert number < WARM_TOKENS or allocated < SPARE_BYTES
        return x.numpy()

    return decode(step)


def through_onnx(_):
    return decode_feeding_back(decoder.onnx_step(WEIGHTS))


def through_python(_):
    return decode_feeding_back(decoder.jit_step(WEIGHTS))


def through_pytorch(_):
    options = {"pack_weights": True, "strict": True}
    return decode_in_torch(torch.compile(TorchDecoder(), backend="plait", options=options))


def through_cpp(folder):
    program, given, found = (folder / name for name in ("decoder", "given.npz", "found.npy"))
    source = Path(__file__).with_name("decoder.cpp")
    subprocess.run(["c++", "-std=c++20", source, "-o", program, *LIBRARY], check=True)
    pasts = {f"past{n}": past for n, past in enumerate(PAST)}
    np.savez(
        given, **WEIGHTS, **pasts, tokens=TOKENS, warm_tokens=WARM_TOKENS, spare_bytes=SPARE_BYTES
    )
    subprocess.run([program, given, found], check=True)
    return np.load(found)


@pytest.mark.parametrize("through", [through_onnx, through_cpp, through_python, through_pytorch])
def test_weights_are_prepacked_and_a_token_copies_no_cache(through, tmp_path, monkeypatch):
    eager = TorchDecoder().requires_grad_(False)
    expected = [
        eager(torch.tensor(x), torch.tensor([n])) for n, x in enumerate(TOKENS, PAST_LENGTH)
    ]
    monkeypatch.setenv("PLAIT_DUMP", str(tmp_path / "dump"))
    np.testing.assert_allclose(through(tmp_path), np.stack(expected), rtol=1e-4, atol=1e-4)
    graphs = [path.read_text() for path in (tmp_path / "dump").glob("*/*[0-9]-fuse.txt")]
    products = [line for graph in graphs for line in re.findall(r"= contract\{.*", graph)]
    assert len(products) >= 4 * LAYERS
    assert all("panels" in line for line in products)
