"""Whole models and training steps match the CPU, with nothing left to it."""

import os
import re
import shutil
from pathlib import Path

import gpt
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType, dequantize, quantize

import plait as pl
from bench.harness.workloads.training import initial_weight, resnet18
from plait import lm, nn, optim
from plait.lm._sources import locate
from tests.support.checks import relative_error
from tests.support.encoders import padded_batch
from tests.support.language_models import write_random_decoder

pytestmark = pytest.mark.needs_device

Q8_0 = GGMLQuantizationType.Q8_0


@pytest.fixture(autouse=True)
def no_spills():
    """The mock of NVRTC has the real one compile each kernel for sm_80 and sm_90."""
    report = Path(os.environ.get("MOCK_REPORT", os.devnull))
    earlier = len(report.read_text())
    yield
    if report != Path(os.devnull):
        lines = report.read_text()[earlier:].splitlines()
        assert {line.split()[0] for line in lines} == {"sm_80", "sm_90"}
        assert [line for line in lines if not re.search(r"\bspill_bytes=0\b", line)] == []


def check_model(path, gpu, feeds, tolerance=1e-4):
    model, on_cpu = pl.load(path, gpu, strict=True), pl.load(path)
    for feed in feeds:
        expected = on_cpu(feed)
        for name, output in model(feed).items():
            assert output.device == gpu
            assert relative_error(np.float32(output), np.float32(expected[name])) < tolerance
    assert model.compile_count == 1


def test_minilm(gpu, minilm):
    check_model(minilm, gpu, [padded_batch(1, 9), padded_batch(3, 21)])


@pytest.mark.slow
def test_minilm_in_float16(gpu):
    from bench.models.real_models import MODELS

    check_model(MODELS["minilm-float16"].path(), gpu, [padded_batch(2, 19)], 1e-2)


@pytest.mark.slow
def test_resnet50(gpu):
    from bench.models.real_models import MODELS, noise

    feeds = [{"pixel_values": noise(*shape)} for shape in [(1, 3, 64, 64), (2, 3, 33, 48)]]
    check_model(MODELS["resnet50"].path(), gpu, feeds)


def seeded(model):
    model.load_state(
        {name: pl.asarray(initial_weight(name, x.shape)) for name, x in model.parameters().items()},
        strict=False,
    )
    return model


def small_resnet():
    return seeded(resnet18(nn, nn.BatchNorm, pl.relu, lambda x: pl.mean(x, axis=(2, 3))))


@pytest.mark.sampled(one_in=2)
def test_resnet18(gpu):
    images = pl.random.normal((2, 3, 16, 16))
    model = small_resnet()
    model.eval()
    expected = np.asarray(model(images))
    logits = pl.jit(model.to_device(gpu), strict=True)(images)
    assert logits.device == gpu
    assert relative_error(logits, expected) < 1e-4


def trained(model, loss, batches, device):
    """The losses, and how far the weights moved."""
    before = {name: np.array(x) for name, x in model.parameters().items()}
    optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(x, y):
        value, gradients = pl.value_and_grad(loss)(model, x, y)
        optimizer.step(optim.clip_grad_norm(gradients, 1.0)[0])
        return value

    compiled = pl.jit(step, device=device, strict=True)
    losses = [float(compiled(*map(pl.asarray, batch))) for batch in batches]
    assert {x.device for x in model.parameters().values()} == {device}
    moves = [np.ravel(np.asarray(x) - before[name]) for name, x in model.parameters().items()]
    return np.array(losses), np.concatenate(moves)


def check_training(make, loss, batches, gpu):
    (losses, moves), (cpu_losses, cpu_moves) = (
        trained(make(), loss, batches, x) for x in (gpu, "cpu")
    )
    assert relative_error(losses, cpu_losses) < 1e-5
    # A move is the difference of two weights that are a thousand times as large.
    assert relative_error(moves, cpu_moves) < 1e-3


@pytest.mark.slow_on_mocks
@pytest.mark.sampled(one_in=2)
def test_a_transformers_training_step(gpu):
    texts = np.random.default_rng(0).integers(0, 50, (5, 4, 21))
    batches = [(text[:, :-1], text[:, 1:]) for text in texts]
    check_training(lambda: seeded(gpt.Gpt(50, 20, 32, 2, 1)), gpt.Gpt.loss, batches, gpu)


@pytest.mark.sampled(one_in=2)
def test_a_convolutional_training_step(gpu):
    def make():
        return seeded(
            nn.Sequential(
                nn.Conv2d(3, 16, 3, padding=1),
                nn.BatchNorm(16),
                pl.relu,
                lambda x: pl.max_pool2d(x, 2),
                nn.Conv2d(16, 64, 3, 2),
                lambda x: pl.mean(x, axis=(2, 3)),
                nn.Linear(64, 5),
            )
        )

    random = np.random.default_rng(0)
    batches = [
        (random.standard_normal((8, 3, 20, 20), np.float32), random.integers(0, 5, 8))
        for _ in range(3)
    ]
    check_training(make, lambda model, x, y: pl.cross_entropy(model(x), y), batches, gpu)


def check_language_model(folder, gpu, prompt, count, scratch):
    """The CPU gets the same Q8_0 weights as floats, or it would round the activations to int8."""
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if weight.ndim == 2:
            weights[name] = dequantize(quantize(np.float32(weight), Q8_0), Q8_0)
    safetensors.numpy.save_file(weights, scratch / "model.safetensors")
    shutil.copy(folder / "config.json", scratch)
    model, on_cpu = lm.load(folder, quantize="q8_0", device=gpu), lm.load(scratch)
    settings = {"max_tokens": count, "ignore_eos": True}
    assert list(model.generate(prompt, **settings)) == list(on_cpu.generate(prompt, **settings))
    assert [step.name for step in model.profile() if step.fallback] == []
    assert "expanded" not in model.explain()
    assert model.compile_count == 1
    return model


@pytest.mark.generated_kernels
@pytest.mark.slow
def test_a_small_language_model(gpu, tmp_path):
    sizes = {
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_attention_heads": 8,
        "num_hidden_layers": 1,
    }
    folder = write_random_decoder(tmp_path / "model", **sizes)
    model = check_language_model(folder, gpu, [5, 9, 33, 7] * 15, 8, tmp_path)
    assert model.explain().count("in place") == 2


@pytest.mark.needs_device("opencl")
@pytest.mark.slow
def test_smollm(gpu, tmp_path):
    folder = locate("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = lm.load_tokenizer(folder).encode("The capital of France is")
    check_language_model(folder, gpu, prompt, 32, tmp_path)
