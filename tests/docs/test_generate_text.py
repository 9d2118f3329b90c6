"""The sampler and the loop of examples/generate_text.py."""

import itertools

import numpy as np
import pytest
from generate_text import generate, pieces, sample
from onnx import TensorProto, helper

import plait as pl
from tests.support.graph_builder import GraphBuilder
from tests.support.onnx_graphs import FLOAT, declare, load

PROBABILITIES = np.array([0.05, 0.3, 0.15, 0.4, 0.1])
VOCABULARY = 23


@pytest.mark.parametrize(
    ("temperature", "top_p", "weights"),
    [
        (1.0, 1.0, PROBABILITIES),
        (1.0, 0.8, PROBABILITIES * [0, 1, 1, 1, 0]),
        (0.5, 0.8, PROBABILITIES**2 * [0, 1, 0, 1, 0]),
        (2.0, 1.0, PROBABILITIES**0.5),
        (1.0, 0.01, np.eye(5)[3]),
        (0.0, 1.0, np.eye(5)[3]),
    ],
)
def test_the_sampler_draws_from_the_nucleus_of_the_last_position(temperature, top_p, weights):
    draws, expected = 20_000, weights / weights.sum()
    logits = np.log([PROBABILITIES[::-1], PROBABILITIES], dtype=np.float32)
    pl.random.seed(0)
    tokens = np.asarray(sample(np.tile(logits, (draws, 1, 1)), temperature, top_p))
    deviations = np.sqrt(expected * (1 - expected) / draws)
    assert np.all(np.abs(np.bincount(tokens, minlength=5) / draws - expected) <= 4 * deviations)


def summing_decoder(past):
    """It favours the sum of every token times its position from 1, and of the mask."""
    op = GraphBuilder()
    terms = op("Cast", op("Mul", "input_ids", op("Add", "position_ids", 1)), to=FLOAT)
    cache = op("Concat", past, op("Unsqueeze", terms, [1, 3]), axis=2)
    history = op("Cast", op("ReduceSum", cache, [1, 2], keepdims=0), to=TensorProto.INT64)
    total = op("Add", history, op("ReduceSum", "attention_mask", [1]))
    is_next = op("Equal", op("Unsqueeze", op("Mod", total, VOCABULARY), [2]), np.arange(VOCABULARY))
    results = {"logits": op("Cast", is_next, to=FLOAT), "present.0.key": cache}
    op.nodes += [helper.make_node("Identity", [x], [name]) for name, x in results.items()]
    inputs = [
        declare("input_ids", np.int64, ["batch", "length"]),
        declare("position_ids", np.int64, ["batch", "length"]),
        declare("attention_mask", np.int64, ["batch", "total"]),
        declare(past, np.float32, ["batch", 1, "past", 1]),
    ]
    return load(op.finish(inputs, list(map(helper.make_empty_tensor_value_info, results)), 20))


def continuation(model, temperature, seed=0):
    pl.random.seed(seed)
    return list(itertools.islice(generate(model, [3, 1, 4], temperature, 1.0), 20))


@pytest.mark.parametrize("past", ["past.0.key", "past_key_values.0.key"])
def test_the_loop_carries_the_cache_the_positions_and_the_mask(past):
    model, text = summing_decoder(past), [3, 1, 4]
    for _ in range(20):
        text.append((sum(n * token for n, token in enumerate(text, 1)) + len(text)) % VOCABULARY)
    assert continuation(model, 0.0) == text[3:]
    assert model.compile_count == 1


def test_the_seed_decides_the_text():
    model = summing_decoder("past.0.key")
    assert continuation(model, 1.0) == continuation(model, 1.0) != continuation(model, 1.0, seed=1)


def test_a_model_without_a_cache_is_refused(small_encoder):
    with pytest.raises(pl.ArgumentError, match="no `past` inputs"):
        continuation(pl.load(small_encoder), 1.0)


def test_only_whole_characters_are_shown_and_nothing_after_the_end():
    class Bytes:
        def decode(self, tokens, skip_special_tokens=True):
            return "</s>" if tokens == [256] else bytes(tokens).decode(errors="replace")

    assert list(pieces([*"né!".encode(), 256, 65], Bytes())) == ["n", "é", "!", ""]
