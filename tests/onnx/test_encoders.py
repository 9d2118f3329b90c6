"""Whole models, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import rank_sentences

import plait
from tests.support.checks import kernels
from tests.support.encoders import Encoder, padded_batch
from tests.support.onnx_graphs import load

LAYER = ["contraction", "attention", "contraction", "rows", "contraction", "contraction", "rows"]


def test_minilm_matches_at_every_size_from_one_compile(minilm):
    model, peer = plait.load(minilm), onnxruntime.InferenceSession(minilm)
    for batch, length in [(1, 1), (1, 16), (3, 77), (1, 128), (8, 256)]:
        feed = padded_batch(batch, length)
        actual = model(**feed)["last_hidden_state"]
        np.testing.assert_allclose(actual, peer.run(None, feed)[0], rtol=0, atol=1e-4)
    assert model.compile_count == 1
    assert [kind for kind in kernels(model, feed) if kind != "rows"][:5] == [
        kind for kind in LAYER if kind != "rows"
    ]
    assert len(kernels(model, feed)) <= 6 * len(LAYER) + 3


def test_minilm_refuses_more_tokens_than_it_has_positions(minilm):
    model = plait.load(minilm)
    with pytest.raises(plait.ArgumentError, match=r"do not broadcast.*/embeddings/Add_1"):
        model(padded_batch(1, 513))
    assert model(padded_batch(1, 512))["last_hidden_state"].shape == (1, 512, 384)
    assert model.compile_count == 1


@pytest.mark.parametrize("spelled_out", [True, False])
def test_a_layer_is_seven_kernels_however_it_is_spelled(spelled_out):
    feed = padded_batch(3, 21, vocabulary=50)
    launched = []
    for layers in (1, 3):
        proto = Encoder(layers, 40, 5, 67, 50, spelled_out).build()
        model = load(proto)
        expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)[0]
        np.testing.assert_allclose(model(feed)["last_hidden_state"], expected, rtol=0, atol=1e-5)
        launched.append(kernels(model, feed))
    assert len(launched[1]) - len(launched[0]) == 2 * len(LAYER)
    assert launched[1][-2 * len(LAYER) :] == 2 * LAYER


@pytest.mark.usefixtures("minilm")
def test_the_demo_ranks_the_relevant_sentence_first(capsys):
    rank_sentences.main()
    lines = capsys.readouterr().out.splitlines()
    assert "Fusing operators" in lines[1]
    assert float(lines[-1].split()[-1]) < 1e-4


def test_the_demo_runs_without_a_network(capsys, monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr(rank_sentences, "download_minilm", unreachable)
    rank_sentences.main()
    printed = capsys.readouterr().out
    assert "no network" in printed
    assert float(printed.split()[-1]) < 1e-4
