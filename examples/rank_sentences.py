"""Ranks sentences against a query with MiniLM, on Plait and on ONNX Runtime."""

import statistics
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import plait

MINILM = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner opens at six.",
    "Fusing operators speeds up inference for deep learning models.",
    "She ran faster than anyone else in the race.",
    "A compiler turns source code into machine code.",
    "Our cat sleeps on the router because it is warm.",
]
# Without a network, one layer of attention with random weights takes MiniLM's place.
OFFLINE_MODEL = """<ir_version: 10, opset_import: ["": 20]>
encoder (int64[B, L] input_ids, int64[B, L] attention_mask, int64[B, L] token_type_ids)
    => (float[B, L, 384] states) <int64[1] rows = {1}> {
  x = Gather(words, input_ids)
  queries = MatMul(x, projection)
  keys = Transpose<perm = [0, 2, 1]>(x)
  scores = MatMul(queries, keys)
  is_token = Cast<to = 1>(attention_mask)
  log_mask = Log(is_token)
  bias = Unsqueeze(log_mask, rows)
  masked = Add(scores, bias)
  weights = Softmax(masked)
  mixed = MatMul(weights, x)
  states = LayerNormalization(mixed, scale)
}"""

Feed = dict[str, NDArray[np.int64]]


def download_minilm(file: str) -> str:
    """Finds the file in Hugging Face's local cache, and fetches it first if need be."""
    try:
        return hf_hub_download(MINILM, file, local_files_only=True)
    except OSError:
        return hf_hub_download(MINILM, file)


def offline_model() -> bytes:
    model, random = onnx.parser.parse_model(OFFLINE_MODEL), np.random.default_rng(0)
    for name, shape in {"words": (30001, 384), "projection": (384, 384), "scale": (384,)}.items():
        weight = random.standard_normal(shape, np.float32) / 10
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return bytes(model.SerializeToString())


def find_model(texts: list[str]) -> tuple[str | bytes, list[list[int]]]:
    """The model, and each text as its tokens."""
    try:
        model, vocabulary = download_minilm("onnx/model.onnx"), download_minilm("tokenizer.json")
    except Exception as error:  # The hub's client has no one base class for its failures.
        print(f"Could not download {MINILM} ({type(error).__name__}): is there no network?")
        print("Running a small model with random weights instead. Its ranking means nothing.\n")
        tokens = [[1 + zlib.crc32(word) % 30000 for word in t.encode().split()] for t in texts]
        return offline_model(), tokens
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    return model, [[token for token in tokenizer.encode(t).ids if token] for t in texts]


def pad(tokens: list[list[int]]) -> Feed:
    longest = max(map(len, tokens))
    ids = np.array([row + [0] * (longest - len(row)) for row in tokens], np.int64)
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def measure(open_session: Callable[[], Any], feed: Feed) -> tuple[NDArray[Any], float, float]:
    """The output, the seconds until the first result, and the median seconds of a later one."""
    start = time.perf_counter()
    session = open_session()
    output = session.run(None, feed)[0]
    first = time.perf_counter() - start
    times = []
    for _ in range(50):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return output, first, statistics.median(times)


def print_ranking(states: NDArray[Any], mask: NDArray[np.int64]) -> None:
    embeddings = (states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    similarities = (embeddings[1:] * embeddings[0]).sum(axis=1)
    print(QUERY)
    for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
        print(f"  {similarity:6.3f}  {sentence}")


def main() -> None:
    model, tokens = find_model([QUERY, *SENTENCES])
    feed = pad(tokens)
    results = {
        "Plait": measure(lambda: plait.onnx.InferenceSession(model), feed),
        "ONNX Runtime": measure(lambda: onnxruntime.InferenceSession(model), feed),
    }
    ours, theirs = (output for output, _, _ in results.values())
    print_ranking(ours, feed["attention_mask"])
    print(f"\n{'':14}{'load and first result':>22}{'each batch':>14}")
    for name, (_, first, later) in results.items():
        print(f"{name:14}{first * 1e3:19.0f} ms{later * 1e3:11.2f} ms")
    print(f"\nLargest difference from ONNX Runtime: {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main()
