"""Embeddings from a sentence encoder in ONNX."""

import base64
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import FormatError, UnsupportedError
from ..._hub import REPOSITORY, download
from ..._model import load
from .._tokenizer import read_tokenizer_files, tokenizer_of_files
from .protocol import Embedding, RefusalError, too_long

MOST_INPUTS = 2048
_BATCH_TOKENS = 1024
_HUB_NAME = re.compile(rf"{REPOSITORY}(/(?P<file>.+\.onnx))?")


def _find_file(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.exists() and (found := _HUB_NAME.fullmatch(source)):
        file = found["file"] or "onnx/model.onnx"
        return download(source, found["repository"], ["*.json", file, f"{file}[._]data*"]) / file
    candidates = [path / "onnx" / "model.onnx", path / "model.onnx", path]
    return next((file for file in candidates if file.is_file()), path)


def _settings(path: Path, read: Callable[[Any], dict[str, Any]] = dict) -> dict[str, Any]:
    try:
        return read(json.loads(path.read_bytes())) if path.exists() else {}
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{str(path)!r} is damaged: {error}") from None


def _check_modules(folder: Path) -> None:
    """sentence-transformers may add layers after the pooling, which the ONNX file then lacks."""
    modules = _settings(folder / "modules.json", lambda listed: {str(x["type"]): x for x in listed})
    for kind in (name.rpartition(".")[2] for name in modules):
        if kind not in ("Transformer", "Pooling", "Normalize"):
            raise UnsupportedError(
                f"the encoder has a {kind} module, so its ONNX file must give sentence_embedding"
            )


class Encoder:
    """It pools as the model's files for sentence-transformers say, or else by the mean."""

    def __init__(self, source: str, threads: int | None) -> None:
        file = _find_file(source)
        self._model = load(file, threads=threads)
        folder = file.parent if (file.parent / "tokenizer.json").exists() else file.parent.parent
        self._tokenizer = tokenizer_of_files(read_tokenizer_files(folder))
        limits = [
            _settings(folder / "config.json").get("max_position_embeddings"),
            _settings(folder / "tokenizer_config.json").get("model_max_length"),
        ]
        self._longest = min((x for x in limits if isinstance(x, int) and x < 10**6), default=512)
        pooling = _settings(folder / "1_Pooling" / "config.json")
        modes = [
            x.removeprefix("pooling_mode_")
            for x in pooling
            if x.startswith("pooling_mode_") and pooling[x]
        ]
        self._pooling = pooling.get("pooling_mode") or "+".join(modes) or "mean"
        if self._pooling not in ("mean", "mean_tokens", "cls", "cls_token", "lasttoken"):
            raise UnsupportedError(f"the encoder pools by {self._pooling}, which Plait does not")
        if all(output.name != "sentence_embedding" for output in self._model.outputs):
            _check_modules(folder)
        self._embed([self._tokenizer.encode("A trial.")])

    def answer(self, request: Embedding) -> dict[str, Any]:
        if len(request.input) > MOST_INPUTS:
            raise RefusalError(
                400, f"a request can have at most {MOST_INPUTS} inputs", param="input"
            )
        texts = [self._tokens(item) for item in request.input]
        order = sorted(range(len(texts)), key=lambda n: -len(texts[n]))
        vectors: dict[int, NDArray[np.float32]] = {}
        while order:
            size = max(_BATCH_TOKENS // len(texts[order[0]]), 1)
            batch, order = order[:size], order[size:]
            vectors |= zip(batch, self._embed([texts[n] for n in batch]), strict=True)
        if (request.dimensions or 0) > len(vectors[0]):
            raise RefusalError(
                400, f"the model has {len(vectors[0])} dimensions", param="dimensions"
            )
        data = []
        for n in range(len(texts)):
            vector = vectors[n][: request.dimensions]
            vector = (vector / max(float(np.linalg.norm(vector)), 1e-12)).astype("<f4")
            is_packed = request.encoding_format == "base64"
            written = base64.b64encode(vector.tobytes()).decode() if is_packed else vector.tolist()
            data.append({"object": "embedding", "index": n, "embedding": written})
        total = sum(map(len, texts))
        return {
            "object": "list",
            "data": data,
            "model": request.model,
            "usage": {"prompt_tokens": total, "total_tokens": total},
        }

    def _tokens(self, item: str | list[int]) -> list[int]:
        if not isinstance(item, str):
            raise RefusalError(
                400,
                "send text: token numbers would be those of OpenAI's vocabulary, not the encoder's",
                param="input",
            )
        if len(item) > self._longest * self._tokenizer._longest_token:
            raise too_long(self._longest)
        tokens = self._tokenizer.encode(item)
        if len(tokens) > self._longest:
            raise too_long(self._longest)
        if not item or not tokens:
            raise RefusalError(400, "an input is empty", param="input")
        return tokens

    def _embed(self, texts: list[list[int]]) -> NDArray[np.float32]:
        """The longest text comes first."""
        lengths = np.array([len(text) for text in texts])
        mask = np.arange(lengths[0]) < lengths[:, None]
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = np.concatenate(texts)
        known = {
            "input_ids": tokens,
            "attention_mask": mask,
            "token_type_ids": tokens * 0,
            "position_ids": np.indices(mask.shape)[1],
        }
        outputs = self._model(
            {x.name: known[x.name].astype(x.dtype) for x in self._model.inputs if x.name in known}
        )
        states = np.asarray(
            outputs.get("sentence_embedding", next(iter(outputs.values()))), np.float32
        )
        if states.ndim == 3 and self._pooling.startswith("mean"):
            states = (states * mask[..., None]).sum(1) / lengths[:, None].astype(np.float32)
        elif states.ndim == 3:
            states = states[
                np.arange(len(texts)), lengths - 1 if self._pooling == "lasttoken" else 0
            ]
        return states
