"""The Python interface, and the inputs that it takes."""

import inspect
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import plait
import plait.onnx.backend
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import build, declare, load, run

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def adder():
    return load(
        build(lambda op, a, b: op("Add", a, b), ("a", "f4", ["n", 4]), ("b", "f4", ["n", 4]))
    )


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


LAYOUTS = {
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "unaligned": unaligned(X),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(3, 4),
    "buffer": memoryview(X),
    "list": X.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(adder, layout):
    np.testing.assert_array_equal(run(adder, a=LAYOUTS[layout], b=X), 2 * X)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"a": X, "c": X}, 'no input "c": its inputs are "a", "b"'),
        ({"a": X}, 'the input "b" is missing'),
        ({"a": X, "b": X.astype("f8")}, r'"b": expected f32\[n, 4\], got f64\[3, 4\]'),
        ({"a": X, "b": X[0]}, "rank must be 2, not 1"),
        ({"a": X, "b": X[:, :3]}, "axis 1 must have size 4, not 3"),
        ({"a": X, "b": X[:2]}, r"do not broadcast.*where n = 3, b\[0\] = 2"),
        ({"a": X, "b": X.astype("c8")}, '"b".*must be float32, not complex64'),
        ({"a": X, "b": X.astype("m8[s]")}, "'b'.*timedelta64"),
        ({"a": X, "b": None}, "'b'.*not numbers"),
        ({"a": X, "b": [[1], [1, 2]]}, "'b'.*inhomogeneous"),
        ({"a": X, "b": np.ma.masked_less(X, 1)}, "'b'.*masked"),
    ],
)
def test_a_wrong_input_says_what_was_expected(adder, inputs, cause):
    with pytest.raises(plait.ArgumentError, match=cause):
        adder(inputs)
    np.testing.assert_array_equal(run(adder, a=X, b=X), 2 * X)


def test_a_list_takes_the_declared_type_only_without_loss():
    model = load(build(lambda op, x: x, ("x", "i1", ["n"])))
    assert run(model, x=[1, 2]).dtype == np.int8
    assert run(model, x=[]).shape == (0,)
    for values in ([1.5], [300], ["1"]):
        with pytest.raises(plait.ArgumentError):
            model(x=values)


def test_a_tensor_is_viewed_and_can_be_fed_back(adder):
    tensor = adder(a=X, b=X)["y"]
    assert (tensor.shape, tensor.dtype) == ((3, 4), np.float32)
    assert np.shares_memory(np.asarray(tensor), np.asarray(tensor))
    assert not np.asarray(tensor).flags.writeable
    assert np.array(tensor).flags.writeable
    assert "22." in repr(tensor)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tensor)), tensor)
    np.testing.assert_array_equal(run(adder, a=tensor, b=X), 3 * X)


def test_bad_options_are_errors(small_encoder, monkeypatch):
    with pytest.raises(plait.ArgumentError, match='no device "cuda"'):
        plait.load(small_encoder, device="cuda")
    with pytest.raises(plait.ArgumentError, match="threads must be from 1"):
        plait.load(small_encoder, threads=0)
    monkeypatch.setenv("PLAIT_THREADS", "many")
    with pytest.raises(plait.ArgumentError, match=r'PLAIT_THREADS.*"many"'):
        plait.load(small_encoder)


def test_a_session_looks_like_onnx_runtimes(small_encoder):
    options = onnxruntime.SessionOptions()
    ours, theirs = (
        runtime.InferenceSession(small_encoder, options, providers=["CPUExecutionProvider"])
        for runtime in (plait.onnx, onnxruntime)
    )
    for getter in ("get_inputs", "get_outputs"):
        described = [
            [(x.name, x.type, x.shape) for x in getattr(s, getter)()] for s in (ours, theirs)
        ]
        assert described[0] == described[1]
    feed = padded_batch(2, 9, vocabulary=100)
    (result,) = ours.run(["last_hidden_state"], feed)
    assert type(result) is np.ndarray
    assert result.flags.writeable
    np.testing.assert_allclose(result, theirs.run(None, feed)[0], atol=1e-5)
    with pytest.raises(plait.ArgumentError, match="no output 'logits'"):
        ours.run(["logits"], feed)


def test_an_input_that_decides_a_shape_gets_a_variant_for_each_value():
    model = load(
        build(
            lambda op, x, axes: op("ReduceSum", x, axes),
            ("x", "f4", ["m", "n"]),
            ("axes", "i8", [1]),
        )
    )
    for axis, rows in [(0, 3), (1, 3), (0, 2), (1, 1)]:
        np.testing.assert_array_equal(
            run(model, x=X[:rows], axes=[axis]), X[:rows].sum(axis, keepdims=True)
        )
    assert model.compile_count == 2


def test_a_branch_on_a_size_gets_a_variant_for_each_side():
    def definition(op, x):
        branches = {
            side: helper.make_graph(
                [helper.make_node(name, [x], [side])], side, [], [declare(side, "f4", None)]
            )
            for side, name in [("then_branch", "Neg"), ("else_branch", "Identity")]
        }
        return op("If", op("Equal", op("Shape", x, end=1), [1]), **branches)

    model = load(build(definition, ("x", "f4", ["m", 4])))
    for rows in (3, 1, 2, 0):
        np.testing.assert_array_equal(run(model, x=X[:rows]), -X[:1] if rows == 1 else X[:rows])
    assert model.compile_count == 2


def test_an_input_of_undeclared_rank_takes_any():
    model = load(build(lambda op, x: op("Neg", x), ("x", "f4", None)))
    for x in (X, X[0], X[0, 1], X[:2]):
        np.testing.assert_array_equal(run(model, x=x), -x, strict=True)
    assert model.compile_count == 3


def test_concurrent_calls_get_their_own_results_despite_failures(small_encoder):
    model = plait.load(small_encoder)
    feeds = [padded_batch(1 + n % 3, 1 + 7 * n, vocabulary=100) for n in range(12)]
    expected = [np.asarray(model(feed)["last_hidden_state"]) for feed in feeds]

    def call(number):
        feed = feeds[number % 12]
        with pytest.raises(plait.ArgumentError, match="index 100 is out of range"):
            model(feed | {"input_ids": np.full_like(feed["input_ids"], 100)})
        np.testing.assert_array_equal(model(feed)["last_hidden_state"], expected[number % 12])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(400)))


def test_loading_and_running_release_the_gil(small_encoder):
    """With the interpreter's own switching off, another thread runs only if a call lets it."""
    model, feed = plait.load(small_encoder), padded_batch(64, 500, vocabulary=100)
    contents = small_encoder.read_bytes()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        for action in (lambda: model(feed), lambda: plait.load(contents)):
            gate, ran = threading.Event(), []
            other = threading.Thread(
                target=lambda gate=gate, ran=ran: (gate.wait(), ran.append(True))
            )
            other.start()
            gate.set()
            assert any(action() and ran for _ in range(100))
            other.join()
    finally:
        sys.setswitchinterval(interval)


def test_a_second_process_reads_the_cache_and_mends_it(small_encoder, tmp_path):
    def start():
        program = "import sys, plait; plait.load(sys.argv[1])"
        settings = os.environ | {"PLAIT_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", program, small_encoder], env=settings, check=True)
        return {
            path: (path.stat().st_ino, path.read_bytes()) for path in tmp_path.rglob("*.kernel")
        }

    first = start()
    assert len(first) > 5
    assert start() == first
    for path in first:
        path.write_bytes(path.read_bytes()[:-9])
    assert start().keys() == first.keys()
    assert all(path.read_bytes() == contents for path, (_, contents) in first.items())


def shown_by(module):
    return {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}


def test_the_package_shows_only_its_own_names():
    assert [name for name in dir(plait) if name.startswith("_") and not name.endswith("__")] == []
    shown = shown_by(plait)
    modules = {name for name, value in shown.items() if inspect.ismodule(value)}
    assert " ".join(sorted(modules)) == "distributed fft linalg lm nn onnx optim random special"
    types = {name for name, value in shown.items() if isinstance(value, np.dtype)}
    assert {"float32", "string", "bfloat16", "int4"} <= types
    others = {name for name, value in shown.items() if not callable(value)}
    assert others - modules - types == {"e", "inf", "nan", "newaxis", "pi"}
    assert {name for name, value in shown.items() if isinstance(value, type)} == {
        *("Error", "ArgumentError", "CancelledError", "FormatError", "UnsupportedError"),
        *("Cancellation", "Compiled", "FallbackWarning", "Model", "ModelMetadata", "Tensor"),
        *("DeviceInfo", "FloatInfo", "IntegerInfo", "KernelProfile", "TensorInfo"),
        *("AxisError", "PackedMatrix", "ShapeDtype"),
    }
    functions = {name: value for name, value in shown.items() if inspect.isfunction(value)}
    assert all(function.__module__.startswith("plait.") for function in functions.values())
    assert functions.keys() == {
        *("asarray", "from_dlpack", "load", "export", "devices", "use_device", "freeze"),
        *("jit", "eval", "explain", "lower", "print", "debug_nans", "cond", "while_loop"),
        *("grad", "value_and_grad", "vjp", "jvp", "vmap", "custom_vjp", "stop_gradient"),
        *("associative_scan", "checkpoint", "custom_jvp", "eval_shape", "fori_loop"),
        *("hessian", "jacfwd", "jacrev", "scan", "switch"),
        *("tree_leaves", "tree_map"),
        *("compute", "reindex", "reindex_reduce", "register_function", "register_scalar_function"),
    }


def test_the_submodules_show_only_their_own_names():
    for module in (
        plait.distributed,
        plait.fft,
        plait.nn,
        plait.optim,
        plait.random,
        plait.special,
    ):
        assert {value.__module__ for value in shown_by(module).values()} == {module.__name__}
    assert shown_by(plait.onnx).keys() == {*plait.onnx.__all__, "backend", "capi"}
    assert {name for name in plait.onnx.__all__ if not hasattr(onnxruntime, name)} == {
        "install",
        "register_operator",
    }
    assert shown_by(plait.onnx.backend).keys() == {
        *("Backend", "BackendRep", "is_compatible", "prepare"),
        *("run_model", "run_node", "supports_device"),
    }


def test_a_bool_counts_as_an_integer_beside_a_symbolic_size():
    first_half = plait.jit(lambda x: x[: x.shape[0] // 2 + (x.shape[0] % 2 == 1)])
    assert [first_half(plait.ones(size)).shape for size in (3, 4, 5, 8)] == [(2,), (2,), (3,), (4,)]


def test_the_library_exports_only_plait_and_needs_no_llvm():
    library = Path(plait.__file__).with_name("libplait.so")
    symbols = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    assert all(" plait::" in line or " T plait_" in line for line in symbols.splitlines())
    needed = subprocess.check_output(["readelf", "-d", library], text=True)
    names = {line.split("[")[1].split(".so")[0] for line in needed.splitlines() if "NEEDED" in line}
    assert {name for name in names if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libstdc++",
        "libgcc_s",
        "libz",
        "libzstd",
    }
