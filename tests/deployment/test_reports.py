"""The trace of `plait bench --trace` and the page of `plait explain --html`."""

import json
import re
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import pytest
from onnx import helper

from tests.support.checks import command
from tests.support.onnx_graphs import build, declare

REPORTS = [("bench", "--trace"), ("explain", "--html")]
# The marker's bytes are made invalid once protobuf, which would refuse them, has written the model.
HOSTILE = "\"'><script>alert(1)</script></title></pre>\n&amp;{}%s\\é\0BAD"
SHOWN = r"\"'><script>alert(1)</script></title></pre>\n&amp;{}%s\\é\x00"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_bytes().decode())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def of_class(self, name):
        return [attributes for _, attributes in self.elements if attributes.get("class") == name]

    def structure(self):
        return {(tag, *attributes) for tag, attributes in self.elements}


def save(model, path):
    path.write_bytes(model.SerializeToString().replace(b"BAD", b"\xff\xc3\xf0"))
    return path


def report(words, model, path, *options):
    done = command(words[0], model, words[1], path, "--seconds", "0.01", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tracks(model, folder, *options):
    """The slices of each track, by its name."""
    report(REPORTS[0], model, folder / "trace.json", *options)
    events = json.loads((folder / "trace.json").read_bytes().decode())["traceEvents"]
    return {
        track["args"]["name"]: [e for e in events if e["ph"] == "X" and e["tid"] == track["tid"]]
        for track in events
        if track["name"] == "thread_name"
    }


def page(model, folder, *options):
    report(REPORTS[1], model, folder / "page.html", *options)
    return Page(folder / "page.html")


def residual(name="x"):
    """Three products in a row, of which the last also reads the result of the first."""

    def definition(op, x):
        weights = np.random.default_rng(0).normal(size=(3, 64, 64)).astype("f4")
        first = op("Relu", op("MatMul", x, weights[0]))
        second = op("Relu", op("MatMul", first, weights[1]))
        return op("Add", op("MatMul", second, weights[2]), first)

    return build(definition, (name, "f4", [name, 64]))


def test_a_slice_says_what_its_step_did(tmp_path):
    steps = tracks(save(residual(), tmp_path / "m.onnx"), tmp_path, "--dim", "x=10")["steps"]
    assert [step["args"]["step"] for step in steps] == [1, 2, 3]
    details = steps[0]["args"]
    assert details["kernel"] == steps[0]["name"]
    assert details["operations"].startswith("contract")
    assert details["nodes"] == ["MatMul_0", "Relu_1"]
    assert details["flops"] == 2 * 10 * 64 * 64
    assert details["bytes"] == 4 * (2 * 10 * 64 + 64 * 64)


def test_threads_share_each_step_and_stay_within_it(small_encoder, tmp_path):
    sizes = ["--dim", "batch_size=16", "--dim", "sequence_length=64"]
    tasks = []
    for threads in (1, 3):
        found = tracks(small_encoder, tmp_path, "--threads", threads, *sizes)
        assert set(found) <= {"steps", "caller", *(f"worker {n}" for n in range(1, threads))}
        for slices in found.values():
            assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
        steps = found.pop("steps")
        tasks.append([0] * len(steps))
        for share in (share for slices in found.values() for share in slices):
            step = steps[share["args"]["step"] - 1]
            assert share["name"] == step["name"]
            assert step["ts"] <= share["ts"]
            assert share["ts"] + share["dur"] <= step["ts"] + step["dur"] + 1e-6
            tasks[-1][share["args"]["step"] - 1] += share["args"]["tasks"]
    assert all(tasks[0])
    assert all(more >= fewer for fewer, more in zip(*tasks, strict=True))


def test_the_page_shows_what_explain_prints_and_needs_nothing_else(small_encoder, tmp_path):
    printed = command("explain", small_encoder).stdout
    assert report(REPORTS[1], small_encoder, tmp_path / "page.html") == printed
    found = Page(tmp_path / "page.html")
    kernels = re.findall(r"^ +\d+  (\w+):", printed, re.MULTILINE)
    assert len(found.of_class("step")) == len(kernels)
    assert len(found.of_class("bar")) == len(set(kernels))
    assert len(found.of_class("roof")) == 1
    assert found.of_class("attention")
    stores = re.findall(r"stores  (value\d+ .*), (because .*)", printed)
    assert stores
    for value, reason in stores:
        assert re.search(rf"{re.escape(value)} [\d.]+ \w?B, {re.escape(reason)}", found.text)
    assert "last_hidden_state f32[" in found.text
    targets = {f"#{attributes.get('id')}" for _, attributes in found.elements}
    assert {attributes["href"] for tag, attributes in found.elements if tag == "a"} <= targets
    assert not re.search(r"<script|<link|src=|url\(|@import", (tmp_path / "page.html").read_text())


def test_a_value_has_an_arrow_to_each_reader(tmp_path):
    found = page(save(residual(), tmp_path / "m.onnx"), tmp_path)
    arrows = [tip["d"].count("z") for tip in found.of_class("tip") if "d" in tip]
    assert arrows == [1, 2, 1, 0]


def test_hostile_names_stay_text(tmp_path):
    model = residual(HOSTILE)
    model.graph.node[0].name = HOSTILE
    model.graph.node[-1].output[0] = model.graph.output[0].name = HOSTILE + "!"
    path = save(model, tmp_path / '<b a="\udcff">.onnx')
    node = tracks(path, tmp_path)["steps"][0]["args"]["nodes"][0]
    assert node.rstrip("\ufffd") == HOSTILE.removesuffix("BAD")
    found = page(path, tmp_path)
    assert found.structure() == page(save(residual(), tmp_path / "m.onnx"), tmp_path).structure()
    assert SHOWN in found.of_class("step")[0]["title"]
    assert f'input "{SHOWN}' in found.text
    assert f'f32["{SHOWN}' in found.text
    assert r"<b a=\"\xff\">.onnx" in found.text


def branch(op, x):
    def case(operator):
        node = helper.make_node(operator, [x], [operator])
        return helper.make_graph([node], operator, [], [declare(operator, "f4", None)])

    positive = op("Greater", op("ReduceSum", x, keepdims=0), 0.0)
    return op("If", positive, then_branch=case("Exp"), else_branch=case("Neg"))


@pytest.mark.parametrize(
    ("definition", "options"),
    [
        (branch, []),
        (lambda op, x: op("NonZero", x), []),
        (lambda op, x: op("Shape", x), []),
        (lambda op, x: op("Exp", x), ["--dim", "n=0"]),
        (lambda op, x: op("Exp", x), ["--device", "reference"]),
    ],
)
def test_unusual_plans_have_both_reports(tmp_path, definition, options):
    model = save(build(definition, ("x", "f4", ["n"])), tmp_path / "m.onnx")
    steps = tracks(model, tmp_path, *options)["steps"]
    assert len(page(model, tmp_path, *options).of_class("step")) == len(steps)
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "page.html").read_text())


@pytest.mark.parametrize("words", REPORTS)
@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent/file", "No such file or directory"), (".", "Is a directory")],
)
def test_an_unwritable_path_fails_before_measuring(small_encoder, tmp_path, words, path, cause):
    done = command(words[0], small_encoder, words[1], path, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f'plait: cannot write "{path}": {cause}\n'


@pytest.mark.parametrize("words", REPORTS)
def test_a_failure_leaves_the_path_as_it_was(tmp_path, words):
    (tmp_path / "old").write_text("precious")
    for path in ("old", "new"):
        assert command(words[0], "absent.onnx", words[1], path, cwd=tmp_path).returncode == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "precious"}
