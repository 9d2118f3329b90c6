"""The `plait` command and the files that it reads and writes."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import plait
from tests.support.checks import command
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import build, load
from tests.support.onnx_text import parse

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def negation(tmp_path):
    return save(build(lambda op, x: op("Neg", x), ("x", "f4", None)), tmp_path / "negation.onnx")


def test_run_reads_and_writes_both_kinds_of_file(small_encoder, tmp_path):
    feed = padded_batch(2, 9, vocabulary=100)
    expected = plait.load(small_encoder)(feed)["last_hidden_state"]
    np.save(tmp_path / "a=b.npy", feed.pop("input_ids"))
    np.savez_compressed(tmp_path / "rest.npz", **feed)
    for output in ("out.npy", "out.npz"):
        done = command(
            "run", small_encoder, "input_ids=a=b.npy", "rest.npz", "-o", output, cwd=tmp_path
        )
        assert done.stdout == 'output "last_hidden_state": float32[2, 9, 48]\n', done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["last_hidden_state"], expected)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array", [X, X.astype(">f4"), np.asfortranarray(X.astype(">f4")), X[0, 0], X[0, 0, 1], X[:0]]
)
def test_every_form_of_npy_is_read(negation, tmp_path, array, version):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asarray(array), version)
    assert command("run", negation, "x.npy", "-o", "y.npy", cwd=tmp_path).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), -array.astype("f4"), strict=True)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("x.npy", lambda data: data[:-5], "truncated"),
        ("x.npy", lambda data: data[:20], "truncated"),
        ("x.npy", lambda data: b"1,2,3\n", "not a .npy file"),
        ("x.npy", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("x.npy", lambda data: data.replace(b"<f4", b"<m8"), 'element type "<m8"'),
        ("x.npy", lambda data: data.replace(b"shape", b"shope"), "malformed"),
        (
            "x.npy",
            lambda data: data.replace(b"4), }" + b" " * 17, b"4" + b"0" * 17 + b"), }"),
            "overflows",
        ),
        ("x.npz", lambda data: data[:-30], "truncated"),
        ("x.npz", lambda data: data.replace(X.tobytes(), (X + 1).tobytes()), "damaged"),
    ],
)
def test_a_bad_array_file_is_named_and_nothing_is_lost(negation, tmp_path, name, damage, cause):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "x.npz", x=X)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    (tmp_path / "y.npy").write_text("precious")
    done = command("run", negation, name, "-o", "y.npy", cwd=tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr
    assert name in done.stderr
    assert (tmp_path / "y.npy").read_text() == "precious"


@pytest.mark.parametrize("output", ["absent/y.npy", "absent/y.npz"])
def test_an_output_that_cannot_be_written_is_an_error(negation, tmp_path, output):
    np.save(tmp_path / "x.npy", X)
    done = command("run", negation, "x.npy", "-o", output, cwd=tmp_path)
    assert done.stderr == f'plait: cannot write "{output}": No such file or directory\n'


def test_bench_times_each_kernel(small_encoder):
    done = command("bench", small_encoder, "--dim", "sequence_length=9", "--seconds", "0.05")
    assert 'input "input_ids": int64[1, 9]' in done.stdout
    assert re.search(r"kernel +launches +ms +share +GFLOP/s +GB/s", done.stdout)
    assert re.search(r"^attention_\w+ +2( +[\d.]+%?){4}  attention$", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("length=9", '"sequence_length"'), ("batch_size=-1", "NAME=SIZE"), ("9", "NAME=SIZE")],
)
def test_a_bad_dimension_is_an_error(small_encoder, setting, cause):
    done = command("bench", small_encoder, "--dim", setting)
    assert done.returncode == 1
    assert cause in done.stderr


def test_explain_gives_kernels_reasons_and_memory(small_encoder):
    printed = command(
        "explain", small_encoder, "--dim", "batch_size=100", "--dim", "sequence_length=1"
    ).stdout
    assert re.search(r"contraction_\w+: contract, add x2, divide, erf, multiply x2", printed)
    assert "f32[batch_size, sequence_length, 144], because it ends the epilogue" in printed
    assert re.search(r"peak memory: .*weights .*outputs 19.2 kB", printed)


def test_dump_writes_and_times_every_pass_even_with_a_warm_cache(small_encoder, tmp_path):
    plait.load(small_encoder)
    command("explain", small_encoder, env=os.environ | {"PLAIT_DUMP": str(tmp_path / "dump")})
    files = list((tmp_path / "dump" / "001").iterdir())
    names = [path.stem[3:] for path in sorted(files) if path.suffix == ".txt"]
    assert names[0] == "traced"
    assert names[-2:] == ["fuse", "plan"]
    # The CPU's own passes stand in the same list as the shared ones.
    order = ["recognise", "use_winograd", "order_axes", "pack_weights", "fold_constants"]
    assert [name for name in names if name in order] == order
    table = (tmp_path / "dump" / "001" / "timings.tsv").read_text()
    timed, milliseconds = zip(*(line.split("\t") for line in table.splitlines()), strict=True)
    assert [name for name in timed if name not in ("verify", "compile_kernels")] == [
        name for name in names[1:] if not name.endswith("plan")
    ]
    assert all(float(value) >= 0 for value in milliseconds)
    # An encoder has no convolution, so that pass changes nothing and needs no verifying.
    assert timed[timed.index("pack_weights") + 1] == "verify"
    assert timed[timed.index("use_winograd") + 1] != "verify"
    assert {path.suffix for path in files if path.name.startswith("attention")} == {
        ".kernel",
        ".ll",
        ".s",
    }


def test_names_stay_text(tmp_path):
    name = '../a"b\n<script>{}%s\\é'
    model = build(lambda op, x: op("Gather", x, [0, 1]), (name, "f4", [name]))
    model.graph.node[0].name = model.graph.node[1].output[0] = model.graph.output[0].name = (
        name + "!"
    )
    np.testing.assert_array_equal(load(model)({name: X[0, 0]})[name + "!"], [0, 1])
    work = tmp_path / "work"
    work.mkdir()
    save(model, work / "model.onnx")
    np.savez(work / "in.npz", **{name: X[0, 0]})
    settings = os.environ | {"PLAIT_DUMP": "dump"}
    assert (
        command("run", "model.onnx", "in.npz", "-o", "out.npz", cwd=work, env=settings).returncode
        == 0
    )
    np.testing.assert_array_equal(np.load(work / "out.npz")[name + "!"], [0, 1])
    assert list(tmp_path.iterdir()) == [work]
    reports = [path.read_text() for path in work.glob("dump/*/*.txt")]
    reports.append(command("explain", "model.onnx", "in.npz", cwd=work).stdout)
    assert all(
        r"../a\"b\n<script>{}%s" in report and "\n<script>" not in report for report in reports
    )
    assert not any("script" in path.read_text() for path in work.glob("dump/*/rows_*"))


DECODER = """g (int64[batch_size, sequence_length] ids,
  float[batch_size, "past_sequence_length + 1"] mask,
  float[batch_size, past_sequence_length] past_0, float[batch_size, past_sequence_length] past_1,
  float[batch_size, past_sequence_length] past_10) => (float[batch_size, ?] y) {
  new = Cast<to = 1>(ids)
  old = Sum(past_0, past_1, past_10)
  all = Concat<axis = 1>(old, new)
  [masking] y = Mul(all, mask)
}"""


@pytest.fixture
def decoder(tmp_path):
    (tmp_path / "decoder.onnx").write_bytes(parse(DECODER).SerializeToString())
    return tmp_path / "decoder.onnx"


def test_info_lists_a_model_that_cannot_run(tmp_path):
    graph = "g (seq(float[n]) x) => (float[2, ?] y) { [odd] y = example.Unknown(x) }"
    (tmp_path / "model.onnx").write_bytes(
        parse(graph, domains=', "example": 3').SerializeToString()
    )
    done = command("info", tmp_path / "model.onnx")
    assert done.returncode == 1
    assert 'input "x": sequence of float32' in done.stdout
    assert 'output "y": float32[2, ?]' in done.stdout
    assert re.search('unsupported: .*Unknown.*"odd"', done.stdout)
    summary = json.loads(command("info", tmp_path / "model.onnx", "--json").stdout)
    assert summary["opsets"] == {"": 21, "example": 3}
    assert summary["outputs"][0]["shape"] == [2, None]
    assert list(summary["unsupported"].values()) == [["odd"]]


def test_bench_takes_a_step_of_decoding_and_names_the_nodes(decoder):
    assert command("info", decoder).returncode == 0
    printed = command("bench", decoder, "--seconds", 0.01).stdout
    assert 'input "mask": float32[1, 129]\n3 inputs "past_*": float32[1, 128]\n' in printed
    assert re.search(r"^  for .*(masking|and \d more)", printed, re.MULTILINE)


def test_bench_and_explain_print_json(decoder):
    times = json.loads(
        command("bench", decoder, "--seconds", 0.01, "--json", "--dim", "batch_size=3").stdout
    )
    assert times["inputs"][0] == {"name": "ids", "dtype": "int64", "shape": [3, 1]}
    assert 0 < times["seconds"]["p10"] <= times["seconds"]["median"]
    explained = json.loads(command("explain", decoder, "--json").stdout)
    assert "masking" in explained["steps"][-1]["nodes"]
    assert explained["peak_memory"] >= 129 * 4


def test_made_up_sizes_give_way_to_ones_that_the_model_takes(tmp_path):
    graph = """g (float[n, 3, height, width] x) => (float[] y) <int64[2] rows = {-1, 4096}> {
      y = Reshape(x, rows)
    }"""
    (tmp_path / "model.onnx").write_bytes(parse(graph).SerializeToString())
    assert "float32[1, 3, 256, 256]" in command("explain", tmp_path / "model.onnx").stdout


@pytest.mark.usefixtures("minilm")
def test_a_model_by_its_name_on_the_hub(tmp_path):
    done = command("info", "Xenova/all-MiniLM-L6-v2/onnx/model.onnx", cwd=tmp_path)
    assert 'output "last_hidden_state"' in done.stdout
    (tmp_path / "models").mkdir()
    assert "is no file or folder" in command("info", "models/new/typo.onnx", cwd=tmp_path).stderr


def test_a_terminal_shows_how_long_the_work_has_taken(tmp_path):
    graph = """g () => (float y) <float start = {0.5}, bool always = {1}> {
      y = Loop("", always, start) <body = b (int64 n, bool go, float x) => (bool on, float next) {
        on = Identity(go)
        next = Cos(x)
      }>
    }"""
    (tmp_path / "endless.onnx").write_bytes(parse(graph).SerializeToString())
    screen, terminal = os.openpty()
    words = [sys.executable, "-m", "plait", "run", tmp_path / "endless.onnx"]
    with subprocess.Popen(words, stderr=terminal) as process:
        os.close(terminal)
        shown = os.read(screen, 100)
        process.kill()
    os.close(screen)
    assert re.match(rb"\r(compiling|running): 1 s", shown)


def test_a_model_with_strings_a_map_and_a_sequence(tmp_path):
    graph = """g (float[n, 2] x) => (seq(map(int64, float)) shares, seq(float[?, 1]) columns) {
      shares = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(x)
      columns = SplitToSequence<axis = 1>(x)
    }"""
    path = save(parse(graph, domains=', "ai.onnx.ml": 1'), tmp_path / "classifier.onnx")
    np.save(tmp_path / "x.npy", X[0, :, :2])
    command("run", path, tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    assert {name: x.tolist() for name, x in np.load(tmp_path / "out.npz").items()} == {
        "shares.keys": [7, 9],
        "shares.values": [[0, 1], [4, 5], [8, 9]],
        "columns[0]": [[0], [4], [8]],
        "columns[1]": [[1], [5], [9]],
    }
    reader = parse("g (string[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")
    for model in (path, save(reader, tmp_path / "reader.onnx")):
        assert "whole model" in command("bench", model, "--seconds", 0.01).stdout


def test_an_output_with_the_name_of_a_sequences_element_is_not_lost(tmp_path):
    model = parse(
        "g (float[2] x) => (seq(float[1]) a, float[2] b) { a = SplitToSequence(x) b = Neg(x) }"
    )
    model.graph.output[1].name = model.graph.node[1].output[0] = "a[0]"
    np.save(tmp_path / "x.npy", X[0, 0, :2])
    done = command("run", save(model, tmp_path / "m.onnx"), "x.npy", "-o", "y.npz", cwd=tmp_path)
    assert 'two outputs would be saved as "a[0]"' in done.stderr
