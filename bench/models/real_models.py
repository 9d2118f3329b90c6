"""Published models with their real weights, as ONNX files, and inputs for each at two sizes.

What the hub lacks as ONNX is exported or converted once, into FOLDER. Remove a model's folder there
to have it made again. Exports need TORCH_PYTHON, an interpreter with requirements/exporters.txt.
As a script, this prints the path of each model that is named.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

from bench.models import FOLDER, REPOSITORIES, Feed, conversions
from tests.support.encoders import download, download_minilm, padded_batch

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = ["The kettle is boiling.", "Please open the window and let the morning air come in."]
# Each decoder has these numbers of layers and of cached heads. Every head has 64 elements.
DECODERS = {"gpt2": (12, 12), "smollm2": (30, 3), "t5": (6, 8), "whisper": (4, 6)}
# These only guard against timing a wrong result. The tests hold each model to its own bound.
TOLERANCES = {"float32": 1e-4, "int4": 1e-4, "float16": 1e-2, "int8": 0.2}


def download_voice() -> Path:
    """Fetches Piper's model. Its settings lie beside it, with `.json` added to the name."""
    download("rhasspy/piper-voices", f"{VOICE}.json")
    return download("rhasspy/piper-voices", VOICE)


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    """Returns the folder that `make` has filled. An interrupted run never gives it its name."""
    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            (unfinished := Path(scratch, name)).mkdir()
            make(unfinished)
            if not folder.exists():  # Another process may have been faster.
                unfinished.rename(folder)
    return folder


@cache
def checkpoint(name: str) -> Path:
    """Fetches the model's settings and its weights for PyTorch, and returns their folder."""
    download(REPOSITORIES[name], "config.json")
    if name == "whisper":
        download(REPOSITORIES[name], "preprocessor_config.json")
    return download(REPOSITORIES[name], "model.safetensors").parent


def exported(name: str, part: str = "model") -> Path:
    def export(folder: Path) -> None:
        script = Path(__file__).with_name("export_models.py")
        command = [os.environ["TORCH_PYTHON"], str(script), name, str(checkpoint(name))]
        subprocess.run([*command, folder], check=True)

    return made_once(name, export) / f"{part}.onnx"


def converted(
    name: str, original: Callable[[], Path], convert: Callable[[Path, Path], None]
) -> Path:
    return made_once(name, lambda folder: convert(original(), folder / "model.onnx")) / "model.onnx"


def quantise_for_images(source: Path, result: Path) -> None:
    """Calibrates on noise, which is what the tests and the benchmark feed the model."""
    feeds = [{"pixel_values": noise(1, 3, 224, 224, seed=seed)} for seed in range(1, 5)]
    conversions.to_qdq(source, result, feeds)


def noise(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def images(batch: int, height: int, width: int) -> Feed:
    return {"pixel_values": noise(batch, 3, height, width)}


def padded_images(batch: int, height: int, width: int) -> Feed:
    mask = np.ones((batch, height, width), np.int64)
    mask[1:, :, 3 * width // 4 :] = 0
    return images(batch, height, width) | {"pixel_mask": mask}


def attention_cache(decoder: str, kind: str, batch: int, length: int) -> Feed:
    layers, heads = DECODERS[decoder]
    names = [f"{kind}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    return {name: noise(batch, heads, length, 64, seed=n) for n, name in enumerate(names)}


def decoder_step(decoder: str, batch: int, length: int, past: int) -> Feed:
    tokens = np.random.default_rng(0).integers(1, 30000, (batch, length))
    return {"input_ids": tokens} | attention_cache(decoder, "past", batch, past)


def masked_step(decoder: str, batch: int, length: int, past: int) -> Feed:
    mask = np.ones((batch, past + length), np.int64)
    return decoder_step(decoder, batch, length, past) | {"attention_mask": mask}


def smollm2_step(batch: int, length: int, past: int) -> Feed:
    """Feeds a real cache. On one of noise, a last bit of the input moves the results by 1e-4."""
    feed = masked_step("smollm2", batch, length, past)
    if past:
        names = list(attention_cache("smollm2", "past", 0, 0))
        session = onnxruntime.InferenceSession(exported("smollm2"))
        presents = [name.replace("past", "present") for name in names]
        prompt = masked_step("smollm2", batch, past, 0)
        feed |= zip(names, session.run(presents, prompt), strict=True)
    return feed


def t5_source(batch: int, length: int) -> Feed:
    source = padded_batch(batch, length)
    return {"input_ids": source["input_ids"], "source_mask": source["attention_mask"]}


def t5_step(batch: int, length: int, past: int) -> Feed:
    source = t5_source(batch, 48) | attention_cache("t5", "cross", batch, 48)
    return source | decoder_step("t5", batch, length, past)


def audio(seconds: int) -> Feed:
    return {"audio": noise(1, 16000 * seconds) / 10}


def spectrogram(batch: int) -> Feed:
    return {"input_features": noise(batch, 80, 3000) / 2}


def whisper_step(batch: int, length: int, past: int) -> Feed:
    cross = attention_cache("whisper", "cross", batch, 1500)
    return decoder_step("whisper", batch, length, past) | cross


@cache
def phonemizer() -> Any:
    return EspeakPhonemizer()


def phonemes(sentence: str) -> Feed:
    """Makes the input of Piper's voice, with both of its sources of noise turned off."""
    settings = json.loads(Path(f"{download_voice()}.json").read_text())
    (sounds,) = phonemizer().phonemize(settings["espeak"]["voice"], sentence)
    ids = phonemes_to_ids(sounds, settings["phoneme_id_map"])
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


@dataclass(frozen=True)
class RealModel:
    path: Callable[[], Path]
    make_feed: Callable[..., Feed]
    # The arguments of `make_feed`, under a label for each size.
    sizes: dict[str, tuple[Any, ...]]
    precision: str = "float32"
    needs_torch: bool = True
    # The float32 file that a quantised model was made from.
    original: Callable[[], Path] | None = None

    def feeds(self) -> dict[str, Feed]:
        return {label: self.make_feed(*size) for label, size in self.sizes.items()}


def labelled(*sizes: tuple[int, ...]) -> dict[str, tuple[Any, ...]]:
    return {"x".join(map(str, size)): size for size in sizes}


TEXTS = labelled((1, 128), (3, 37))
PICTURES = labelled((1, 224, 224), (2, 160, 192))
STEPS = {"1x1 after 64": (1, 1, 64), "2x24 after 0": (2, 24, 0)}

resnet50, gpt2 = partial(exported, "resnet50"), partial(exported, "gpt2")

MODELS = {
    "resnet50": RealModel(resnet50, images, PICTURES),
    "resnet50-qdq": RealModel(
        partial(converted, "resnet50-qdq", resnet50, quantise_for_images),
        images,
        PICTURES,
        "int8",
        original=resnet50,
    ),
    "mobilenet": RealModel(partial(exported, "mobilenet"), images, PICTURES),
    "vit": RealModel(partial(exported, "vit"), images, PICTURES),
    "bert": RealModel(partial(exported, "bert"), padded_batch, TEXTS),
    "gpt2": RealModel(gpt2, partial(masked_step, "gpt2"), STEPS),
    "gpt2-int4": RealModel(
        partial(converted, "gpt2-int4", gpt2, conversions.to_int4),
        partial(masked_step, "gpt2"),
        STEPS,
        "int4",
        original=gpt2,
    ),
    "smollm2": RealModel(partial(exported, "smollm2"), smollm2_step, STEPS),
    "t5-encoder": RealModel(partial(exported, "t5", "encoder"), t5_source, TEXTS),
    "t5-decoder": RealModel(partial(exported, "t5", "decoder"), t5_step, STEPS),
    "whisper-encoder": RealModel(
        partial(exported, "whisper", "encoder"), audio, {"30 s": (30,), "4 s": (4,)}
    ),
    "whisper-decoder": RealModel(partial(exported, "whisper", "decoder"), whisper_step, STEPS),
    "detr": RealModel(
        partial(exported, "detr"), padded_images, labelled((1, 384, 512), (2, 201, 267))
    ),
    "piper": RealModel(
        download_voice,
        phonemes,
        {f"{len(sentence.split())} words": (sentence,) for sentence in SENTENCES},
        needs_torch=False,
    ),
    "minilm-float16": RealModel(
        partial(converted, "minilm-float16", download_minilm, conversions.to_float16),
        padded_batch,
        TEXTS,
        "float16",
        needs_torch=False,
    ),
    "minilm-int8": RealModel(
        partial(download_minilm, "onnx/model_quantized.onnx"),
        padded_batch,
        TEXTS,
        "int8",
        needs_torch=False,
        original=download_minilm,
    ),
    "minilm-int4": RealModel(
        partial(converted, "minilm-int4", download_minilm, conversions.to_int4),
        padded_batch,
        TEXTS,
        "int4",
        needs_torch=False,
        original=download_minilm,
    ),
}

if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(MODELS[argument].path())
