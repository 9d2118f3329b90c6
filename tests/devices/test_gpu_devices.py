"""Where tensors lie and programs run, and what a user is told."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as pl
from plait import nn
from tests.onnx.test_growing_caches import DECODER, attend, empty_past, token
from tests.support.checks import command, relative_error
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import load
from tests.support.onnx_text import parse

pytestmark = pytest.mark.needs_device

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_the_device_is_listed(gpu):
    (info,) = [info for info in pl.devices() if info.name == gpu]
    assert info.is_available
    assert info.memory_bytes > 0
    assert gpu in pl.__array_namespace_info__().devices()
    assert f"\n{gpu:11}{info.description}" in command("devices").stdout


def test_work_follows_its_data(gpu):
    x = pl.asarray(X, device=gpu)
    y = x * pl.asarray(X) + 1
    assert (x.device, y.device, x.to_device(f"{gpu}:0").device) == (gpu, gpu, gpu)
    assert pl.explain(y).startswith(f"device: {gpu}\n")
    np.testing.assert_array_equal(y, X * X + 1)
    assert y.device == pl.zeros_like(y).device == pl.arange(3, device=gpu).device == gpu
    assert y.to_device("cpu").device == pl.astype(y, pl.int8, device="cpu").device == "cpu"
    with pl.use_device("cpu"):
        pl.eval(z := x + 1)
        pl.eval(moved := (x * 2).to_device(gpu))
    with pl.use_device(gpu):
        pl.eval(back := (z * 2).to_device("cpu"))
    assert (z.device, moved.device, back.device) == ("cpu", gpu, "cpu")
    with pytest.raises(ValueError, match="on another device"):
        pl.asarray(X, device=gpu, copy=False)


@pytest.mark.parametrize("dtype", ["bool", "int4", "bfloat16", "complex64", "string"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_every_kind_of_element_makes_the_round_trip(gpu, dtype, shape):
    x = pl.astype(pl.reshape(pl.arange(math.prod(shape)) % 7, shape), getattr(pl, dtype))
    assert x.to_device(gpu).tolist() == x.tolist()
    assert x.to_device(gpu).device == ("cpu" if dtype == "string" else gpu)


def test_a_compiled_function_follows_its_arguments_and_its_state(gpu):
    layer = nn.Linear(4, 2)
    compiled = pl.jit(layer)
    expected = compiled(pl.asarray(X))
    assert expected.device == "cpu"
    assert compiled(pl.asarray(X, device=gpu)).device == gpu
    assert layer.weight.device == "cpu"
    for parameter in layer.parameters().values():
        parameter *= 2
    assert relative_error(compiled(pl.asarray(X, device=gpu)), 2 * np.asarray(expected)) < 1e-6
    assert layer.to_device(gpu) is layer
    assert compiled(pl.asarray(X)).device == gpu
    assert compiled.compile_count == 2


def test_a_value_that_was_read_is_not_updated_in_place(gpu):
    state = pl.asarray(X, device=gpu)

    @pl.jit
    def double():
        state[...] = state * 2

    views = []
    for _ in range(3):
        views.append(np.asarray(state))
        double()
        double()
    np.testing.assert_array_equal(views, [X, 4 * X, 16 * X])


def test_the_cpu_runs_what_the_device_cannot_with_one_warning(gpu):
    logarithm = pl.register_scalar_function("gpu logarithm", math.log)

    def function(x):
        return logarithm(pl.cumulative_sum(logarithm(x + 2), axis=1))

    compiled = pl.jit(function, device=gpu)
    with pytest.warns(pl.FallbackWarning, match="registered scalar function") as caught:
        results = [compiled(pl.asarray(x)) for x in (X, X[:2], X)]
    assert [warning.filename for warning in caught] == [__file__]
    assert relative_error(results[2], np.log(np.cumsum(np.log(X + 2), 1))) < 1e-6
    assert "runs on the CPU, because it calls a registered" in compiled.explain(pl.asarray(X))
    with pytest.raises(pl.UnsupportedError, match=f'"{gpu}" cannot run .*scalar function'):
        pl.jit(function, device=gpu, strict=True)(pl.asarray(X))
    with pl.use_device(gpu, strict=True), pytest.raises(pl.UnsupportedError, match="cannot run"):
        pl.eval(function(pl.asarray(X)))


@pytest.mark.generated_kernels
def test_the_cpu_sees_what_the_device_has_written_in_place(gpu):
    halve = pl.register_scalar_function("gpu halve", lambda x: x / 2)

    def fill(x):
        rows = x * 2
        rows[0] = 5
        rows[1] = pl.sum(halve(rows[0]))
        rows[2] = 7
        return halve(rows)

    compiled = pl.jit(fill, device=gpu)
    with pytest.warns(pl.FallbackWarning):
        np.testing.assert_array_equal(compiled(pl.asarray(X)), np.repeat([[2.5], [5], [3.5]], 4, 1))
    assert compiled.explain(pl.asarray(X)).count("writes  in place") == 2


SUPPRESSION = """
    boxes (float[1, n, 4] corners, float[1, 1, n] scores) => (kept) {
        most = Constant <value = int64[1] {5}> ()
        kept = NonMaxSuppression (corners, scores, most)
    }
"""


def test_a_models_host_operator_is_named(gpu, tmp_path):
    proto = parse(SUPPRESSION)
    proto.graph.node[1].name = "choose"
    with pytest.warns(pl.FallbackWarning, match=r'node "choose"'):
        model = load(proto, device=gpu)
    corners = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
    kept = model(corners=corners, scores=np.float32([[[1, 3, 2]]]))["kept"]
    assert kept[:, 2].tolist() == [1, 2]
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    assert (
        command("explain", path, "--device", gpu).stderr.count("plait: warning: the CPU runs") == 1
    )
    refused = command("explain", path, "--device", gpu, "--strict")
    assert (refused.returncode, "cannot run" in refused.stderr) == (1, True)


@pytest.mark.generated_kernels
def test_a_decoders_cache_grows_in_place(gpu):
    model = load(parse(DECODER), device=gpu)
    past = dict(zip(["keys", "flipped"], empty_past(), strict=True))
    tokens = [token(number) for number in range(150)]
    for x in tokens:
        outputs = model(x=x, row=0, **past)
        past = {"keys": outputs["more_keys"], "flipped": outputs["more_flipped"]}
    storage = pl._core._cache_storage(past["keys"])
    assert storage.device == gpu
    assert storage.shape[2] > len(tokens)
    assert relative_error(outputs["y"], attend(tokens[-1], np.concatenate(tokens, 2))) < 1e-5
    np.testing.assert_array_equal(past["flipped"], np.concatenate(tokens, 2).swapaxes(2, 3))


def test_printing_is_no_fallback(gpu, capsys):
    with warnings.catch_warnings(action="error"):
        pl.jit(lambda x: pl.print(pl.sum(x)), device=gpu, strict=True)(pl.asarray(X))
    assert capsys.readouterr().out == "66.0\n"


@pytest.mark.parametrize("name", ["{}:9", "{}:", "{}:-1", "{}:0x", "gpu", ""])
def test_a_device_that_is_not_there_is_refused(gpu, name):
    with pytest.raises(pl.ArgumentError, match="there is no device"):
        pl.asarray(X, device=name.format(gpu))


def test_running_out_of_memory_is_an_error_and_spoils_nothing(gpu):
    x = pl.asarray(X, device=gpu)
    with pytest.raises(pl.Error, match=f'out of memory on the device "{gpu}".* GB'):
        pl.eval(pl.broadcast_to(x, (2**38, 3, 4)) + 1)
    np.testing.assert_array_equal(x + 1, X + 1)


def test_threads_share_a_model(gpu, small_encoder):
    model, on_cpu = pl.load(small_encoder, gpu), pl.load(small_encoder)

    def error(number):
        feed = padded_batch(1 + number % 2, 9, 100)
        return relative_error(model(feed)["last_hidden_state"], on_cpu(feed)["last_hidden_state"])

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, range(40))) < 1e-5
    assert model.check(padded_batch(1, 3, 100)) is None


def test_the_command_runs_and_times_a_model(gpu, small_encoder, tmp_path):
    feed = padded_batch(2, 9, 100)
    np.savez(tmp_path / "in.npz", **feed)
    command(
        "run", small_encoder, "in.npz", "-o", "out.npy", "--device", gpu, cwd=tmp_path
    ).check_returncode()
    expected = pl.load(small_encoder)(feed)["last_hidden_state"]
    assert relative_error(np.load(tmp_path / "out.npy"), expected) < 1e-5
    report = command("bench", small_encoder, "--device", gpu, "--seconds", 0.01).stdout
    assert ("aclnnSoftmax" if gpu == "ascend" else "attention_") in report


def test_numpy_takes_a_copy_through_dlpack(gpu):
    x = pl.asarray(X, device=gpu) + 1
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X + 1)
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(x, device="cpu", copy=False)


@pytest.mark.generated_kernels
@pytest.mark.slow
@pytest.mark.parametrize("name", ["cholesky", "inv"])
def test_a_large_factorization_goes_to_the_cpu_with_a_warning(gpu, name):
    root = np.random.default_rng(0).standard_normal((130, 130), np.float32)
    matrix = root @ root.T / 130 + np.eye(130, dtype=np.float32)
    with pytest.warns(pl.FallbackWarning):
        result = pl.jit(getattr(pl.linalg, name), device=gpu)(pl.asarray(matrix))
    np.testing.assert_allclose(result, getattr(np.linalg, name)(matrix), atol=1e-5)


@pytest.mark.generated_kernels
def test_a_long_chain_of_choices_compiles(gpu):
    def exchange(xp, key, a, b):
        for level in range(48):
            a, b = xp.where(key > level, b, a), xp.where(key > level, a, b)
        return a, b

    compiled = pl.jit(lambda x: exchange(pl, x, -x, x + 1), device=gpu)
    np.testing.assert_array_equal(compiled(pl.asarray(X)), exchange(np, X, -X, X + 1))
