import os
import subprocess

import numpy as np
import pytest
import torch

import plait as pl
from plait import lm
from plait._core import _lm
from tests.support import EVERYTHING, SAMPLE_SEED, manual
from tests.support.language_models import convert
from tests.support.transformers_models import MODELS, save_random_model

TOKENS = np.random.default_rng(0).integers(3, 300, 150).tolist()


def error_of(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", MODELS)
def test_an_architecture_matches_transformers_from_both_kinds_of_file(name, tmp_path):
    with torch.no_grad():
        expected = (
            save_random_model(*MODELS[name], tmp_path)(torch.tensor([TOKENS])).logits[0].numpy()
        )
    # GGUF has no sliding window for Mistral.
    sources = (
        [tmp_path] if name == "mistral" else [tmp_path, convert(tmp_path, tmp_path / "a.gguf")]
    )
    for source in sources:
        model = lm.load(source, cache_dtype="float32", context_length=512)
        assert error_of(model.logits(TOKENS), expected) < 1e-4
        alone, beside, other = (model.new_text() for _ in range(3))
        model.extend([alone, beside, other], [TOKENS[:140], TOKENS[:140], TOKENS[5:8]])
        for position in range(140, 144):
            token = [TOKENS[position]]
            logits = np.asarray(model.extend([alone], [token]))[0]
            assert error_of(logits, expected[position]) < 1e-4
            np.testing.assert_array_equal(model.extend([other, beside], [[9], token])[1], logits)
        assert model.compile_count == 1
        # The steps inside a loop are listed behind a bar.
        assert "\n      writes  a new copy" not in model.explain()


LLAMA_CPP = """
import sys, numpy as np
from bench.harness.workloads.language_models import LlamaTexts
path, result, *tokens = sys.argv[1:]
np.save(result, LlamaTexts(path, 1, len(tokens), False).all_logits(list(map(int, tokens))))
"""


@pytest.mark.skipif("LLAMA_PYTHON" not in os.environ, reason="`make test-all` builds llama.cpp")
@pytest.mark.parametrize("name", [name for name in MODELS if name != "mistral"])
def test_an_architecture_agrees_with_llama_cpp_on_the_same_file(name, tmp_path):
    """llama.cpp rounds queries and attention's weights to float16 too."""
    save_random_model(*MODELS[name], tmp_path)
    path, result = convert(tmp_path, tmp_path / "a.gguf"), tmp_path / "logits.npy"
    words = [os.environ["LLAMA_PYTHON"], "-c", LLAMA_CPP, path, result, *map(str, TOKENS)]
    subprocess.run(words, check=True)
    assert error_of(lm.load(path, context_length=512).logits(TOKENS), np.load(result)) < 5e-3


def test_long_rope_keeps_to_its_original_length_unless_asked(tmp_path):
    with torch.no_grad():
        expected = save_random_model(*MODELS["phi3"], tmp_path)(torch.tensor([TOKENS[:64]])).logits[
            0
        ]
    model = lm.load(tmp_path, cache_dtype="float32")
    assert model.context_length == 64
    assert error_of(model.logits(TOKENS[:64]), expected.numpy()) < 1e-4


def test_the_manuals_architecture_matches_transformers(tmp_path):
    blocks = manual.blocks_of("docs/language-models.md")
    (example,) = (block.code for block in blocks if "register_architecture" in block.code)
    exec(example, {"pl": pl, "lm": lm})
    multipliers = {f"{name}_multiplier": 0.3 for name in ("embedding", "residual", "attention")}
    granite = save_random_model("granite", multipliers | {"logits_scaling": 4.0}, tmp_path)
    with torch.no_grad():
        expected = granite(torch.tensor([TOKENS])).logits[0].numpy()
    model = lm.load(tmp_path, cache_dtype="float32")
    assert error_of(model.logits(TOKENS), expected) < 1e-4
    assert model.compile_count == 1


@pytest.mark.parametrize("name", MODELS)
def test_an_architecture_is_served_and_differentiated_as_it_generates(name, tmp_path):
    if not EVERYTHING and name != list(MODELS)[SAMPLE_SEED % len(MODELS)]:
        pytest.skip("the sample has another architecture")
    theirs = save_random_model(*MODELS[name], tmp_path)
    model = lm.load(tmp_path, context_length=512)
    scheduler, options = (
        _lm._Scheduler(model._native, 2, 1 << 24),
        {"max_tokens": 9, "ignore_eos": True},
    )
    lengths = [150, 3, 130]
    for length in lengths:
        scheduler.submit(TOKENS[:length], _lm._RequestOptions(_lm._GenerationOptions(**options)))
    events = [event for _ in range(30) for event in scheduler.step()]
    for number, length in enumerate(lengths, 1):
        assert [x.token for x in events if x.request == number] == list(
            model.generate(TOKENS[:length], **options)
        )

    # While B is zero, its gradient is that of the layer's weight, times A transposed.
    adapter = model._native.new_adapter(2)
    loss, gradients = model._native.adapter_loss(
        adapter, 1, [(TOKENS[:90], [False] + [True] * 89)], True
    )
    expected = theirs(tokens := torch.tensor([TOKENS[:90]]), labels=tokens).loss
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    for key in (key for key in adapter if "lora_B" in key):
        whole = theirs.get_parameter(
            key.removeprefix("base_model.model.").replace(".lora_B", "")
        ).grad.numpy()
        product = (whole.T if name == "gpt2" else whole) @ np.asarray(
            adapter[key.replace("_B", "_A")]
        ).T
        assert error_of(gradients[key], product) < 1e-3
