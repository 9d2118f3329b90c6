"""The benchmark's counting, judging and checking. Nothing here depends on a time."""

from xml.etree import ElementTree

import numpy as np
import pytest

from bench.harness import chart, engines
from bench.harness.operations import count_operations, weight_bytes
from bench.harness.report import against_fastest, share_of_peak
from bench.harness.runner import PEERS, Benchmark, BenchmarkError, Engine, Harness, Turn
from tests.support.encoders import padded_batch
from tests.support.graph_builder import save_graph


def test_an_encoders_operations_are_those_of_its_products(small_encoder):
    layers, width, hidden, batch, length = 2, 48, 80, 3, 7
    per_token = 4 * width**2 + 2 * width * hidden + 2 * length * width
    counted = count_operations(small_encoder, padded_batch(batch, length, 100))
    assert counted == 2 * batch * length * layers * per_token


def test_a_grouped_convolution_is_counted_and_a_table_is_not_read_whole(tmp_path):
    weights, table = np.ones((6, 2, 3, 3), np.float32), np.ones((100, 1), np.float32)

    def formula(op, x):
        return op("Add", op("Conv", x, weights, group=2, strides=[2, 2]), op("Gather", table, 5))

    feed = {"x": np.ones((1, 4, 9, 9), np.float32)}
    path = save_graph(tmp_path / "model.onnx", formula, feed)
    assert count_operations(path, feed) == 2 * (6 * 4 * 4) * (2 * 3 * 3)
    assert weights.nbytes <= weight_bytes(path) < weights.nbytes + table.nbytes


def recorded_benchmark():
    times = {"Plait": [2, 4, 2], "slow": [9, 9, 9], "a < b": [1, 6, 1], "inexact": [1, 1, 0.5]}
    compared = [Engine(name, "plait", "", {}, is_comparable=name != "inexact") for name in times]
    turns = {name: [Turn([x], x, 0) for x in row] for name, row in times.items()}
    return Benchmark("work", compared, turns=turns, limits=[10, 5, 20])


def test_figures_compare_within_a_round_and_with_the_fastest_comparable_peer():
    (result,) = against_fastest(recorded_benchmark(), 1)
    assert (result.peer, result.ratios, result.is_met) == ("a < b", [0.5, 1.5, 0.5], False)
    assert share_of_peak(recorded_benchmark(), 18, 0.9).figure.startswith("90% (45% to 90%)")


def test_the_chart_shows_a_loss():
    drawing = ElementTree.fromstring(chart.draw([against_fastest(recorded_benchmark(), 1)]))
    assert {"work", "0.50x", "a < b"} <= {element.text for element in drawing}
    assert chart.LOSS in {element.get("fill") for element in drawing}


def test_a_benchmark_needs_engines_that_run_and_agree(tmp_path):
    feed, harness = {"x": np.ones(4, np.float32)}, Harness(tmp_path, tmp_path, 2, 0, [], PEERS, 1)
    same = save_graph(tmp_path / "same.onnx", lambda op, x: op("Abs", x), feed)
    other = save_graph(tmp_path / "other.onnx", lambda op, x: op("Neg", x), feed)

    def measure(path):
        peer = engines.on_file("peer", "onnxruntime", path, [feed])
        return harness.run("work", [engines.plait(same, feed), peer])

    assert len(measure(same).ratios("peer")) == 2
    with pytest.raises(BenchmarkError, match="Plait and peer differ"):
        measure(other)
    with pytest.raises(BenchmarkError, match=r"(?s)peer ended.*missing\.onnx"):
        measure(tmp_path / "missing.onnx")
