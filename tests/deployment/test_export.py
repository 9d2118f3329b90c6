"""Exports, as C programs link and run them."""

import platform
import resource
import subprocess

import numpy as np
import pytest

import plait as pl
from plait import nn, optim
from tests.support import ROOT
from tests.support.c_programs import (
    PACKAGE,
    RUNNER,
    Failure,
    build,
    flags_of,
    link_export,
    run_calls,
)
from tests.support.checks import command, relative_error
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import load
from tests.support.onnx_text import parse
from tests.transforms.test_state_in_place import (
    branch_in_a_loop,
    branch_that_cannot_write_in_place,
    dense_inner_loop,
    nested_loops,
    some_state,
)

X = np.linspace(-2, 3, 35, dtype=np.float32).reshape(5, 7)
MATRIX = {"x": (pl.float32, ("rows", "columns"))}
IS_X86 = platform.machine() == "x86_64"
OTHER = "aarch64" if IS_X86 else "x86_64"


def run_export(stem, calls, **options):
    return run_calls([link_export(stem)], f"{stem}.safetensors", calls, **options)


def export_and_run(source, folder, calls, inputs=None, **options):
    pl.export(source, folder / "model", inputs, **options)
    return run_export(folder / "model", calls)


def encoder_calls(model):
    feeds = [padded_batch(*sizes, 100) for sizes in [(1, 5), (3, 40)]]
    calls = [[feed[info.name] for info in model.inputs] for feed in feeds]
    return calls, [np.asarray(model(feed)["last_hidden_state"]) for feed in feeds]


def assert_encodes(results, expected):
    for result, states in zip(results, expected, strict=True):
        assert relative_error(result["last_hidden_state"], states) < 1e-5


def test_a_detector_exports_with_its_suppression(tmp_path):
    graph = """g (float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[k, 3] y)
      <int64[1] most = {10}, float[1] overlap = {0.5}> {
      y = NonMaxSuppression(boxes, scores, most, overlap)
    }"""
    boxes = np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]])
    scores = np.float32([[[0.8, 0.9, 0.7]]])
    calls = [[boxes[:, :size], scores[..., :size]] for size in (3, 1, 0)]
    results = export_and_run(load(parse(graph)), tmp_path, calls)
    assert [result["y"][:, 2].tolist() for result in results] == [[1, 2], [0], []]


def test_the_example_runs_minilm_at_two_lengths_on_a_small_runtime(minilm, tmp_path):
    command("export", minilm, "-o", tmp_path / "minilm").check_returncode()
    source, code = ROOT / "examples" / "run_export.c", tmp_path / "minilm.o"
    program = build(tmp_path / "run", source, f"-I{tmp_path}", code, *flags_of("plait-runtime"))
    lines = subprocess.check_output([program], cwd=tmp_path, text=True, env={}).splitlines()
    model = pl.load(minilm)
    for line, length in zip(lines, (3, 6), strict=True):
        ids = np.int64([[101, 7592, 2088, 1010, 2153, 102][:length]])
        states = model(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
        expected = np.asarray(states["last_hidden_state"])[0, 0, :3]
        np.testing.assert_allclose(np.float32(line.split()), expected, atol=1e-5)
    assert len(source.read_text().splitlines()) <= 30
    assert program.stat().st_size - code.stat().st_size < 1e6
    needed = subprocess.check_output(["ldd", program], text=True)
    assert not any(name in needed for name in ("LLVM", "plait", "python"))


def test_threads_do_not_change_the_bits(small_encoder, tmp_path):
    model = pl.load(small_encoder)
    calls, expected = encoder_calls(model)
    pl.export(model, tmp_path / "model")
    alone, shared = (run_export(tmp_path / "model", calls, threads=n) for n in (1, 3))
    assert_encodes(alone, expected)
    np.testing.assert_equal(alone, shared)
    np.testing.assert_equal(encoder_calls(model)[1], expected)


@pytest.mark.skipif(not IS_X86, reason="these are the levels of x86-64")
@pytest.mark.parametrize(
    ("target", "processor", "older", "missing"),
    [("x86-64-v2", "Nehalem", "core2duo", "sse4.2"), ("x86-64-v3", "Haswell", "Nehalem", "avx2")],
)
def test_a_level_runs_on_its_oldest_processor(
    small_encoder, tmp_path, target, processor, older, missing
):
    model = pl.load(small_encoder)
    calls, expected = encoder_calls(model)
    pl.export(model, tmp_path / "model", target=target)
    program, weights = link_export(tmp_path / "model"), tmp_path / "model.safetensors"
    assert_encodes(run_calls(["qemu-x86_64", "-cpu", processor, program], weights, calls), expected)
    status, message = run_calls(["qemu-x86_64", "-cpu", older, program], weights, calls)
    assert status == 3
    assert f"the export is for {target}, and this CPU lacks {missing}" in message


@pytest.mark.slow
def test_an_export_for_the_other_architecture(small_encoder, minilm, tmp_path):
    tools, prefix, folder = f"{OTHER}-linux-gnu", tmp_path / "prefix", tmp_path / "build"
    settings = {
        "PLAIT_RUNTIME_ONLY": "ON",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_C_COMPILER": f"{tools}-gcc",
        "CMAKE_CXX_COMPILER": f"{tools}-g++",
    }
    for words in [
        ["-S", ROOT, "-B", folder, *(f"-D{name}={value}" for name, value in settings.items())],
        ["--build", folder, "--parallel", "2"],
        ["--install", folder, "--prefix", prefix],
    ]:
        subprocess.run(["cmake", *words], check=True)
    for model in map(pl.load, (small_encoder, minilm)):
        calls, expected = encoder_calls(model)
        pl.export(model, tmp_path / "model", target="aarch64" if IS_X86 else "x86-64-v2")
        program = link_export(tmp_path / "model", prefix, f"{tools}-gcc")
        emulator = [f"qemu-{OTHER}", "-L", f"/usr/{tools}", program]
        assert_encodes(run_calls(emulator, tmp_path / "model.safetensors", calls), expected)


def test_control_flow_sorting_and_sizes_from_data(tmp_path):
    def function(x):
        halved = pl.while_loop(lambda y: pl.max(y) > 1, lambda y: y / 2, x)
        chosen = pl.cond(pl.sum(x) > 0, pl.sin, pl.tanh, halved)
        return chosen, pl.sort(x, axis=0), pl.masked_select(x, x > 1), pl.astype(x, pl.float16) * 3

    calls = [[X], [-X[:2]], [X[:1, :1]]]
    for result, (x,) in zip(export_and_run(function, tmp_path, calls, MATRIX), calls, strict=True):
        assert list(result) == [f"output{n}" for n in range(4)]
        for found, expected in zip(result.values(), function(pl.asarray(x)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_whole_loops_with_their_gradients_solves_and_transforms(tmp_path):
    def filtered(x):
        def step(state, row):
            state = pl.linalg.solve(pl.eye(3) * 4 + pl.tanh(state)[:, None], state + row[:3])
            return state, state @ state

        return pl.sum(pl.scan(step, pl.ones(3), x)[1])

    def function(x):
        return *pl.value_and_grad(filtered)(x), pl.abs(pl.fft.rfft(x))

    calls = [[X], [np.tile(X, (30, 1))]]
    results = export_and_run(function, tmp_path, calls, {"x": (pl.float32, ("rows", 7))})
    for result, (x,) in zip(results, calls, strict=True):
        for found, expected in zip(result.values(), function(pl.asarray(x)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_factorization_from_a_library_is_refused(tmp_path):
    with pytest.raises(pl.Error, match="eigh"):
        pl.export(pl.linalg.eigvalsh, tmp_path / "model", {"x": (pl.float32, (3, 3))})


GROWING = """
    grow (float[n] x, int64 rounds) => (y) {
        y = Loop <body = step (int64 i, bool go, float[] a) => (on, b) {
            on = Identity (go)
            b = Concat <axis = 0> (a, a)
        }> (rounds, "", x)
    }
"""


def test_a_loop_whose_tensor_grows(tmp_path):
    (result,) = export_and_run(load(parse(GROWING)), tmp_path, [[X[0], np.int64(2)]])
    np.testing.assert_array_equal(result["y"], np.tile(X[0], 4))


def test_loops_that_write_in_place(tmp_path):
    programs = [nested_loops, dense_inner_loop, branch_in_a_loop, branch_that_cannot_write_in_place]
    (result,) = export_and_run(
        lambda x: [program(pl, x) for program in programs],
        tmp_path,
        [[some_state()]],
        {"x": (pl.float32, some_state().shape)},
    )
    for actual, program in zip(result.values(), programs, strict=True):
        np.testing.assert_array_equal(actual, program(np, some_state()))


DECIDED = """
    decided (float[n] x, bool flag, int64[2] shape) => (y) {
        a = If <then_branch = yes () => (b) { b = Neg (x) },
                else_branch = no () => (c) { c = Abs (x) }> (flag)
        y = Reshape (a, shape)
    }
"""


def test_inputs_may_decide_a_branch_and_a_shape(tmp_path):
    x = X.ravel()
    calls = [[x, True, [5, 7]], [x, False, [7, 5]], [x, True, [2, 2]]]
    first, second, bad = export_and_run(load(parse(DECIDED)), tmp_path, calls)
    np.testing.assert_array_equal(first["y"], -X)
    np.testing.assert_array_equal(second["y"], abs(x).reshape(7, 5))
    assert bad.status == 4


def test_a_training_step_keeps_its_state_through_a_failed_call(tmp_path):
    table = nn.Embedding(6, 4)
    optimizer = optim.AdamW(table.parameters(), 0.1)

    @pl.jit
    def step(rows):
        loss, gradients = pl.value_and_grad(lambda m: pl.sum(pl.dropout(m(rows), 0.2) ** 2))(table)
        optimizer.step(gradients)
        return loss

    calls = [[np.int64(rows)] for rows in ([1, 2], [2, 9], [2, 5, 1], [1])]
    inputs = {"rows": (pl.int64, [None])}
    results = export_and_run(step, tmp_path, calls, inputs, output_names=["loss"])
    assert results.pop(1).message.startswith("index 9 is out of range")
    expected = [float(step(pl.asarray(rows))) for (rows,) in calls if rows.max() < 6]
    np.testing.assert_allclose([result["loss"] for result in results], expected, rtol=1e-5)


def test_a_random_model_draws_anew_in_each_call(tmp_path):
    model = load(parse("noise (float[n] x) => (y) { y = RandomUniformLike (x) }"))
    first, second = export_and_run(model, tmp_path, [[X[0]]] * 2)
    assert not np.array_equal(first["y"], second["y"])


@pytest.mark.parametrize("name", ["product", "absent"])
def test_a_scalar_function_is_linked_by_name(tmp_path, name):
    scalar = pl.register_scalar_function(name, lambda x, y: x * y)
    results = export_and_run(lambda x: scalar(x, x + 1) - 1, tmp_path, [[X]], MATRIX)
    if name == "absent":
        assert 'the scalar function "absent", which is not registered' in results.message
    else:
        np.testing.assert_allclose(results[0]["output0"], X * (X + 1) - 1, atol=1e-6)


def test_a_bad_call_is_an_error_and_spoils_nothing(tmp_path):
    inputs = {"x": (pl.float32, ("n", 7)), "y": (pl.float32, ("m", 7))}
    calls = [[X, X[:2]], [X, np.float64(X)], [X[:, :3], X], [X, X]]
    guarded, mistyped, misshapen, good = export_and_run(pl.add, tmp_path, calls, inputs)
    assert guarded.status == 4
    assert guarded.message.startswith("the export needs")
    assert "the element type must be float32" in mistyped.message
    assert "axis 1 must have size 7" in misshapen.message
    np.testing.assert_array_equal(good["output0"], X + X)


def test_other_weights_are_refused(tmp_path):
    for name, factor in [("first", 1), ("second", 2)]:
        weight = pl.asarray(X * factor)
        pl.export(lambda x, weight=weight: x * weight, tmp_path / name, {"x": (pl.float32, [7])})
    contents = bytearray((tmp_path / "first.safetensors").read_bytes())
    contents[-1] ^= 1
    (tmp_path / "flipped.safetensors").write_bytes(contents)
    (tmp_path / "short.safetensors").write_bytes(contents[:-1])
    program = link_export(tmp_path / "first")
    reasons = {
        "second": "belongs to another export",
        "flipped": "is damaged",
        "short": "truncated",
        "absent": "No such file",
    }
    for name, reason in reasons.items():
        status, message = run_calls([program], tmp_path / f"{name}.safetensors", [])
        assert (status, reason in message) == (2, True), message


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "later.c").write_text("const unsigned long long later[5] = {3};\n")
    words = ["-DEXPORT=later", RUNNER, tmp_path / "later.c", *flags_of("plait-runtime")]
    assert run_calls([build(tmp_path / "run", *words)], "unused", []) == Failure(
        3, "the export has format version 3, and this runtime reads 1 to 2"
    )


def test_an_export_of_format_version_1_still_runs(tmp_path):
    stored = ROOT / "tests" / "deployment" / "export_of_version_1.c"
    header = b'{"__metadata__":{"plait_export":"99aa06d3014798d86001c324468d497f"}}'
    (weights := tmp_path / "none.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header
    )
    words = ["-DEXPORT=plait_export_stored", RUNNER, stored, *flags_of("plait-runtime")]
    (result,) = run_calls([build(tmp_path / "run", *words)], weights, [[-X]])
    np.testing.assert_array_equal(result["output0"], -np.sort(-X))


def test_names_stay_text_in_the_header(tmp_path):
    hostile = 'a */ int x = 1/0; /* ??/\n"\\'
    inputs = {hostile: (pl.float32, [hostile])}
    (result,) = export_and_run(pl.abs, tmp_path, [[X[0]]], inputs, output_names=[hostile])
    np.testing.assert_array_equal(result[hostile], abs(X[0]))
    pl.export(pl.abs, tmp_path / "1 café.x", inputs)
    assert "plait_export_1_caf___x;" in (tmp_path / "1 café.x.h").read_text()


@pytest.mark.parametrize("suffix", ["o", "h", "safetensors"])
def test_only_an_exports_own_files_are_replaced(tmp_path, suffix):
    pl.export(pl.abs, tmp_path / "model", MATRIX)
    pl.export(pl.exp, tmp_path / "model", MATRIX)
    (own := tmp_path / f"model.{suffix}").write_text(mine := "int serve(const plait_export*);")
    with pytest.raises(pl.ArgumentError, match="would be overwritten"):
        pl.export(pl.abs, tmp_path / "model", MATRIX)
    assert own.read_text() == mine


@pytest.mark.parametrize("room", [100, 1000, 20_000], ids=["header", "object", "weights"])
def test_a_full_disk_leaves_the_earlier_export(tmp_path, room):
    def export(value):
        weights = pl.asarray(np.arange(10_000, dtype=np.float32) + value)
        pl.export(lambda x: x + weights, tmp_path / "model", {"x": (pl.float32, [10_000])})

    def files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    export(1)
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(pl.Error, match="cannot write"):
            export(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files() == before


def test_a_state_of_a_type_that_safetensors_lacks(tmp_path):
    total = pl.asarray(np.complex128([1 + 2j, 3j]))

    def step(x):
        total[...] = total + x
        return pl.imag(total) + pl.real(total)

    calls = [[np.float64([1, 2])]] * 2
    results = export_and_run(step, tmp_path, calls, {"x": (pl.float64, [2])})
    assert [result["output0"].tolist() for result in results] == [[4, 5], [5, 7]]


def test_the_one_variant_of_an_export_rounds_scaled_sizes(tmp_path):
    model = load(
        parse("""g (float[n] x) => (float[m] y) <float[1] up = {1.3}, float[1] down = {0.7}> {
            wider = Resize(x, , up)
            y = Resize(wider, , down)
        }""")
    )
    calls = [[np.arange(length, dtype=np.float32)] for length in (2, 10, 90, 100, 493)]
    for (x,), result in zip(calls, export_and_run(model, tmp_path, calls), strict=True):
        assert len(result["y"]) == int(np.float32(0.7) * int(np.float32(1.3) * len(x)))
        np.testing.assert_array_equal(result["y"], model(x=x)["y"])


def test_a_fixed_dimension_cannot_be_given_another_size(tmp_path):
    with pytest.raises(pl.ArgumentError, match=r'"x\[0\]" is fixed at 3, and cannot be 5'):
        pl.export(pl.abs, tmp_path / "model", {"x": (pl.float32, [3])}, dimensions={"x[0]": 5})


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (pl.abs, {"target": "riscv"}, "the targets are x86-64-v2"),
        (pl.abs, {"dimensions": {"depth": 3}}, 'no input has a dimension "depth"'),
        (pl.abs, {"output_names": ["a", "b"]}, "1 outputs, but 2 names"),
        (lambda x: pl.astype(x, pl.string), {}, "cannot hold strings"),
        (pl.print, {}, "which its runtime does not have"),
        (lambda x: pl.unstack(x), {}, "rows decides the form of the program"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_writes_nothing(tmp_path, function, options, reason):
    with pytest.raises(pl.Error, match=reason):
        pl.export(function, tmp_path / "model", MATRIX, **options)
    assert list(tmp_path.iterdir()) == []


def test_the_command_fixes_a_dimension(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse("g (float[n, ?] x) => (y) { y = Neg (x) }").SerializeToString())
    sizes = ["--dim", "n=5", "--dim", "x[1]=7"]
    command("export", path, "-o", tmp_path / "model", *sizes).check_returncode()
    good, bad = run_export(tmp_path / "model", [[X], [X[:, 1:]]])
    np.testing.assert_array_equal(good["y"], -X)
    assert "axis 1 must have size 7" in bad.message


def test_the_c_api_compiles_an_onnx_file(small_encoder, tmp_path):
    library = [f"-I{PACKAGE}/include", f"-L{PACKAGE}", "-lplait", f"-Wl,-rpath,{PACKAGE}"]
    program = build(tmp_path / "run", RUNNER, *library)
    calls, expected = encoder_calls(pl.load(small_encoder))
    assert_encodes(run_calls([program], small_encoder, calls), expected)
    assert run_calls([program], tmp_path, []).status == 2
    assert "threads must be from 1" in run_calls([program], small_encoder, [], threads=-1).message
