"""Published models with their real weights, against ONNX Runtime."""

import os
import subprocess
import sys

import generate_text
import numpy as np
import onnxruntime
import pytest
import scipy.signal
from tokenizers import Tokenizer

import plait
from bench.models import real_models
from bench.models.real_models import MODELS, REPOSITORIES, SENTENCES, attention_cache
from tests.support import EVERYTHING
from tests.support.checks import relative_error


def find(name):
    try:
        return MODELS[name].path()
    except OSError as error:
        if os.environ.get("CI") or EVERYTHING:
            raise
        pytest.skip(f"{name} could not be downloaded: {error}")


class Peer:
    """ONNX Runtime, called as a `plait.Model` is."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # By default its products of bytes saturate on a CPU without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, feed):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))


def tolerance(name, feed, expected):
    precision = MODELS[name].precision
    if precision != "int8":
        return 1e-2 if precision == "float16" else 1e-4
    # A last bit decides which way an activation is rounded, and each layer amplifies that. So the
    # bound is ONNX Runtime's own error, against the model before it was quantised.
    (exact,) = Peer(MODELS[name].original())(feed).values()
    return relative_error(expected, exact)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * x.needs_torch) for name, x in MODELS.items()],
)
def test_matches_at_two_sizes(name):
    model, peer = plait.load(find(name)), Peer(find(name))
    for size, feed in MODELS[name].feeds().items():
        results = model(feed)
        for output, expected in peer(feed).items():
            actual = np.asarray(results[output])
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            error = relative_error(actual, expected)
            assert error < tolerance(name, feed, expected), f"{output} at {size}"
    assert model.compile_count == 1


def tokenizer(name):
    path = real_models.download(REPOSITORIES[name], "tokenizer.json")
    return Tokenizer.from_file(str(path)).compile()


def generate(step, cache, prompt, limit, end=None):
    """The likeliest tokens, one after another. Each call of `step` gets the last one's cache."""
    tokens = []
    while len(tokens) < limit and end not in tokens:
        results = step({"input_ids": np.array([tokens[-1:] or prompt], np.int64), **cache})
        tokens.append(int(np.asarray(results["logits"])[0, -1].argmax()))
        cache = {name: results[name.replace("past", "present")] for name in cache}
    return tokens


def continue_text(model, prompt):
    def step(feed):
        length = feed["past.0.key"].shape[2] + feed["input_ids"].shape[1]
        return model(feed | {"attention_mask": np.ones((1, length), np.int64)})

    return generate(step, attention_cache("gpt2", "past", 1, 0), prompt, 32)


@pytest.mark.slow
def test_gpt2_gives_the_same_32_tokens_without_compiling_for_each():
    model, peer, words = plait.load(find("gpt2")), Peer(find("gpt2")), tokenizer("gpt2")
    prompt = list(words.encode("Monday, Tuesday, Wednesday,").ids)
    tokens = continue_text(model, prompt)
    assert len(tokens) == 32
    assert tokens == continue_text(peer, prompt)
    assert words.decode(tokens).startswith(" Thursday, Friday, Saturday")
    assert model.compile_count == 1


@pytest.mark.slow
def test_the_example_answers_a_question_with_smollm2():
    words = real_models.download(REPOSITORIES["smollm2"], "tokenizer.json")
    options = ["--model", find("smollm2"), "--tokenizer", words, "--temperature", "0"]
    command = [sys.executable, generate_text.__file__, "What is the capital of France?", *options]
    assert "Paris" in subprocess.check_output(command, text=True)


def translate(encoder, decoder, source):
    mask = {"source_mask": np.ones((1, len(source)), np.int64)}
    context = mask | encoder(mask | {"input_ids": np.array([source], np.int64)})
    cache = attention_cache("t5", "past", 1, 0)
    return generate(lambda feed: decoder(feed | context), cache, [0], 32, end=1)


@pytest.mark.slow
def test_t5_translates():
    paths, words = [find("t5-encoder"), find("t5-decoder")], tokenizer("t5")
    models, peers = list(map(plait.load, paths)), list(map(Peer, paths))
    for english, german in [
        ("The water is cold.", "Das Wasser ist kalt."),
        ("I have a dog and a small cat.", "Ich habe einen Hund und eine kleine Katze."),
    ]:
        source = list(words.encode(f"translate English to German: {english}").ids)
        tokens = translate(*models, source)
        assert tokens == translate(*peers, source)
        assert words.decode(tokens[:-1]) == german
    assert [model.compile_count for model in models] == [1, 1]


def transcribe(encoder, decoder, audio):
    # Start of transcript, English, transcribe, no timestamps.
    prompt = [50258, 50259, 50359, 50363]
    context = encoder({"audio": audio[None]})
    cache = attention_cache("whisper", "past", 1, 0)
    return generate(lambda feed: decoder(feed | context), cache, prompt, 32, end=50257)


@pytest.mark.slow
def test_whisper_writes_down_what_piper_says():
    paths, words = [find("whisper-encoder"), find("whisper-decoder")], tokenizer("whisper")
    models, peers = list(map(plait.load, paths)), list(map(Peer, paths))
    voice = plait.load(find("piper"))
    for sentence in SENTENCES:
        speech = np.asarray(voice(real_models.phonemes(sentence))["output"]).reshape(-1)
        audio = scipy.signal.resample_poly(speech, 16000, 22050)
        tokens = transcribe(*models, audio)
        assert tokens == transcribe(*peers, audio)
        assert words.decode(tokens[:-1]).strip() == sentence
    assert [model.compile_count for model in models] == [1, 1]


SPEAK = """
import importlib, sys
import numpy as np

runtime, voice, text, result = sys.argv[1:]
sys.modules["onnxruntime"] = importlib.import_module(runtime)
import piper

voice = piper.PiperVoice.load(voice)
chunks = voice.synthesize(text, piper.SynthesisConfig(noise_scale=0, noise_w_scale=0))
np.save(result, np.concatenate([chunk.audio_float_array for chunk in chunks]))
print(type(voice.session).__module__)
"""


def test_pipers_library_speaks_with_plait_in_the_place_of_onnx_runtime(tmp_path):
    speech = []
    for runtime in ("plait.onnx", "onnxruntime"):
        arguments = [runtime, find("piper"), " ".join(SENTENCES), tmp_path / "speech.npy"]
        printed = subprocess.check_output([sys.executable, "-c", SPEAK, *arguments], text=True)
        assert printed.startswith(runtime)
        speech.append(np.load(tmp_path / "speech.npy"))
    assert len(speech[0]) == len(speech[1]) > 2 * 22050
    assert relative_error(*speech) < 1e-4
