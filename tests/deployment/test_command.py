"""The `plait` command and the files that it reads and writes."""

import os
import re

import numpy as np
import pytest

import plait
from tests.support.checks import command
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import build, load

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
    printed = command("explain", small_encoder, "--dim", "batch_size=100").stdout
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
