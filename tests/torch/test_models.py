"""Hugging Face's models match eager mode with no fallback: small ones, and the published ones."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from bench.models.hugging_face import MODELS, batch_for, pretrained, with_a_known_loss
from tests.support import EVERYTHING
from tests.torch.comparing import assert_matches, compiled

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 1000}
SMALL = {
    "bert": transformers.BertConfig(**SIZES, intermediate_size=64),
    "gpt2": transformers.GPT2Config(**SIZES),
    "smollm2": transformers.LlamaConfig(**SIZES, intermediate_size=64, num_key_value_heads=2),
    "t5": transformers.T5Config(**SIZES, d_ff=64, d_kv=8, decoder_start_token_id=0),
    "vit": transformers.ViTConfig(**SIZES, intermediate_size=64, image_size=32, patch_size=8),
    "resnet50": transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2]),
}


def cases(*quick):
    """`make test` takes each small model once, for inference or for its gradients."""
    names = [*SMALL, *(f"real {name}" for name in MODELS)]
    return [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in names]


def model_for(case):
    name = case.split()[-1]
    if case != name:
        return name, pretrained(name)
    return name, with_a_known_loss(getattr(transformers, MODELS[name].kind)(SMALL[name]))


def padded_batch(name, model, length):
    batch = batch_for(name, model, 2, length)
    if "attention_mask" in batch:
        batch["attention_mask"][1, -3:] = 0
    return batch


@pytest.mark.parametrize("case", cases("bert", "t5", "vit"))
@torch.no_grad()
def test_inference(case):
    name, model = model_for(case)
    fast = compiled(model.eval(), fullgraph=True)
    # Dynamo takes long to trace the second, with symbolic sizes.
    for length in (9, 14) if EVERYTHING or name == "bert" else (9,):
        batch = padded_batch(name, model, length)
        assert_matches(fast(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("case", cases("gpt2", "smollm2", "resnet50"))
def test_gradients(case):
    """Dropout is off, and batch norm takes the batch's statistics."""
    name, model = model_for(case)
    model.train(name == "resnet50")
    batch = padded_batch(name, model, 11)

    def results(run, dtype=torch.float32):
        given = {key: x.to(dtype) if x.is_floating_point() else x for key, x in batch.items()}
        loss = run(**given).loss
        # As one vector, since a gradient that is nearly zero has no relative error to speak of.
        gradients = torch.autograd.grad(loss, list(run.parameters()), materialize_grads=True)
        return loss, torch.cat([x.flatten() for x in gradients])

    exact = results(copy.deepcopy(model).double(), torch.float64)
    assert_matches(results(compiled(model, fullgraph=True)), results(model), exact)


@pytest.mark.parametrize("case", ["gpt2", pytest.param("real gpt2", marks=pytest.mark.slow)])
def test_generate(case):
    _, model = model_for(case)
    prompt = torch.randint(1, 1000, (2, 5))
    settings = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.eval().generate(prompt, **settings)
    model.forward = compiled(model.forward, fullgraph=True)
    found = model.generate(prompt, **settings)
    assert_matches((found.sequences, found.logits), (expected.sequences, expected.logits))


def test_two_ddp_ranks_reach_the_weights_of_one_process():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    alone = ["--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("ddp_ranks.py")
    printed = subprocess.check_output([*launcher, *alone, script], text=True, timeout=300)
    assert printed.count("matches") == 2
