"""Published models with their real weights, as ONNX files, and inputs for each at two sizes.

What the hub lacks as ONNX is exported or converted once, into FOLDER. Remove a model's folder there
to have it made again. Exports need TORCH_PYTHON, an interpreter with requirements/exporters.txt.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from encoders import download_minilm, padded_batch
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

Feed = dict[str, NDArray[Any]]

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-dev" / "models"
REPOSITORIES = {
    "resnet50": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
    "whisper": "openai/whisper-tiny",
    "detr": "facebook/detr-resnet-50",
}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = ["The kettle is boiling.", "Please open the window and let the morning air come in."]
# The layers and heads of each decoder. All of them have heads of 64 elements.
DECODERS = {"gpt2": (12, 12), "t5": (6, 8), "whisper": (4, 6)}


def download(repository: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(repository, file, local_files_only=True))
    except OSError:
        return Path(hf_hub_download(repository, file))


def download_voice() -> Path:
    """Piper's model. Its settings lie beside it, with `.json` added to the name."""
    download("rhasspy/piper-voices", f"{VOICE}.json")
    return download("rhasspy/piper-voices", VOICE)


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    """The folder that `make` has filled. An interrupted one never gets the name."""
    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            (unfinished := Path(scratch, name)).mkdir()
            make(unfinished)
            unfinished.rename(folder)
    return folder


def exported(name: str, part: str = "model") -> Path:
    def export(folder: Path) -> None:
        files = ["*.json", "model.safetensors"]
        source = snapshot_download(REPOSITORIES[name], allow_patterns=files)
        script = Path(__file__).with_name("export_models.py")
        subprocess.run([os.environ["TORCH_PYTHON"], script, name, source, folder], check=True)

    return made_once(name, export) / f"{part}.onnx"


def minilm_float16() -> Path:
    def convert(folder: Path) -> None:
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = OnnxModel(onnx.load(download_minilm()))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        model.save_model_to_file(str(folder / "model.onnx"))

    return made_once("minilm-float16", convert) / "model.onnx"


def minilm_int4() -> Path:
    def quantise(folder: Path) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        # The quantiser declares opset 21, for its 4-bit type, but leaves the nodes as they are.
        model = onnx.version_converter.convert_version(onnx.load(download_minilm()), 21)
        quantiser = MatMulNBitsQuantizer(
            model, block_size=32, op_types_to_quantize=("MatMul", "Gather")
        )
        quantiser.process()
        quantiser.model.save_model_to_file(str(folder / "model.onnx"))

    return made_once("minilm-int4", quantise) / "model.onnx"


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


def gpt2_step(batch: int, length: int, past: int) -> Feed:
    mask = np.ones((batch, past + length), np.int64)
    return decoder_step("gpt2", batch, length, past) | {"attention_mask": mask}


def t5_source(batch: int, length: int) -> Feed:
    source = padded_batch(batch, length)
    return {"input_ids": source["input_ids"], "source_mask": source["attention_mask"]}


def t5_step(batch: int, length: int, past: int) -> Feed:
    source = t5_source(batch, 48) | attention_cache("t5", "cross", batch, 48)
    return source | decoder_step("t5", batch, length, past)


def audio(seconds: int) -> Feed:
    return {"audio": noise(1, 16000 * seconds) / 10}


def whisper_step(batch: int, length: int, past: int) -> Feed:
    cross = attention_cache("whisper", "cross", batch, 1500)
    return decoder_step("whisper", batch, length, past) | cross


@cache
def phonemizer() -> Any:
    return EspeakPhonemizer()


def phonemes(sentence: str) -> Feed:
    """What the voice reads, with both of its sources of noise turned off."""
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

    def feeds(self) -> dict[str, Feed]:
        return {label: self.make_feed(*size) for label, size in self.sizes.items()}


def labelled(*sizes: tuple[int, ...]) -> dict[str, tuple[Any, ...]]:
    return {"x".join(map(str, size)): size for size in sizes}


TEXTS = labelled((1, 128), (3, 37))
PICTURES = labelled((1, 224, 224), (2, 160, 192))
STEPS = {"1x1 after 64": (1, 1, 64), "2x24 after 0": (2, 24, 0)}

MODELS = {
    "resnet50": RealModel(partial(exported, "resnet50"), images, PICTURES),
    "vit": RealModel(partial(exported, "vit"), images, PICTURES),
    "bert": RealModel(partial(exported, "bert"), padded_batch, TEXTS),
    "gpt2": RealModel(partial(exported, "gpt2"), gpt2_step, STEPS),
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
    "minilm-float16": RealModel(minilm_float16, padded_batch, TEXTS, "float16", needs_torch=False),
    "minilm-int8": RealModel(
        partial(download_minilm, "onnx/model_quantized.onnx"),
        padded_batch,
        TEXTS,
        "int8",
        needs_torch=False,
    ),
    "minilm-int4": RealModel(minilm_int4, padded_batch, TEXTS, "int4", needs_torch=False),
}
