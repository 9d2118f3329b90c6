"""How the Ascend backend treats CANN, and what it does when CANN fails."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import plait as pl
from tests.support import cann
from tests.support.checks import command, relative_error
from tests.support.onnx_graphs import load
from tests.support.onnx_text import parse

pytestmark = pytest.mark.needs_device("ascend")

X = np.linspace(-2, 2, 24, dtype=np.float32).reshape(4, 6)
needs_mock = pytest.mark.skipif(not cann.is_mock(), reason="this needs the mock")


def steps_of(report):
    return re.findall(r"^ +\d+  (aclnn\w+|[a-z]+)", report, re.MULTILINE)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@contextmanager
def counting(*names):
    counts = Counter({name: -cann.calls(name) for name in names})
    yield counts
    counts.update({name: cann.calls(name) for name in names})


def test_it_is_listed_as_untried():
    assert re.search(r"^ascend .*not yet run on hardware", command("devices").stdout, re.MULTILINE)


@needs_mock
def test_views_pass_as_strides_and_offsets():
    compiled = pl.jit(lambda x: x[1:, 1::2].T @ x[:3, 3:5] + x[2, 3], device="ascend")
    x = pl.asarray(X)
    assert steps_of(compiled.explain(x)) == ["aclnnMatmul", "aclnnAdd"]
    with counting("aclnnInplaceCopy") as counts:
        assert relative_error(compiled(x), X[1:, 1::2].T @ X[:3, 3:5] + X[2, 3]) < 1e-6
    assert counts.total() == 0


RUNNING_SUMS = """
    sums (int8[3] start, int8[n, 3] rows) => (last, all) {
        last, all = Scan <num_scan_inputs = 1, body = step (int8[3] total, int8[3] row) => (a, b) {
            a = Add (total, row)
            b = Neg (a)
        }> (start, rows)
    }
"""


def test_a_loop_may_stack_values_at_any_address():
    rows = np.int8(X[:, :3] * 9)
    found = load(parse(RUNNING_SUMS), device="ascend", strict=True)(start=rows[0] * 0, rows=rows)
    assert found["all"].tolist() == (-np.cumsum(rows, 0)).tolist()


@needs_mock
def test_a_steady_loop_allocates_nothing_and_never_waits():
    compiled = pl.jit(lambda x: pl.softmax(x @ x.T, axis=-1) @ x, device="ascend")
    x = pl.asarray(X, device="ascend")
    for _ in range(3):
        compiled(x)
    with counting("aclrtMalloc", "aclrtFree", "aclrtSynchronizeStream", "aclrtMemcpy") as counts:
        for _ in range(20):
            compiled(x)
    assert counts.total() == 0


@needs_mock
def test_tf32_is_only_used_on_request():
    x = pl.asarray(X)
    errors = [
        relative_error(pl.jit(lambda x: x @ x.T, device="ascend", allow_tf32=flag)(x), X @ X.T)
        for flag in (False, True)
    ]
    assert errors[0] < 1e-6 < errors[1] < 1e-2


@needs_mock
def test_neighbouring_cpu_work_fuses_and_shares_its_copies():
    def function(x):
        order = pl.argsort(pl.cbrt(pl.expm1(x + 1)), axis=1)
        return order * 2, pl.cumulative_prod(x, axis=0), pl.erfc(x)

    compiled = pl.jit(function, device="ascend")
    x = pl.asarray(X, device="ascend")
    with pytest.warns(pl.FallbackWarning, match="no aclnn operator does this sort of float32"):
        report = compiled.explain(x)
    assert re.search(r"expm1, cbrt\n(.*\n)? +runs on the CPU, because .* expm1 .* cbrt", report)
    with counting("aclrtMemcpy") as counts:
        results = compiled(x)
    # Down go x and x + 1, and up the results of the sort and of the last two.
    assert counts.total() == 5
    for found, expected in zip(results, function(pl.asarray(X)), strict=True):
        assert relative_error(found, expected) < 1e-6


@needs_mock
def test_a_rejected_node_is_decomposed_and_tried_again():
    cann.fail("aclnnSoftmaxGetWorkspaceSize", cann.REJECTED, times=1000)
    compiled = pl.jit(lambda x: pl.softmax(x, axis=-1), device="ascend", strict=True)
    steps = steps_of(compiled.explain(pl.asarray(X)))
    assert steps == [f"aclnn{name}" for name in ["Amax", "Sub", "Exp", "ReduceSum", "Div"]]
    assert relative_error(compiled(pl.asarray(X)), softmax(X)) < 1e-6


@needs_mock
def test_a_rejected_primitive_goes_to_the_cpu_with_canns_reason():
    cann.fail("aclnnTanhGetWorkspaceSize", cann.REJECTED, times=1000)
    compiled = pl.jit(lambda x: pl.tanh(x + 1) * 2, device="ascend")
    reason = 'because aclnnTanh gave status 161002: "injected into aclnnTanhGetWorkspaceSize"'
    with pytest.warns(pl.FallbackWarning, match=reason):
        assert relative_error(compiled(pl.asarray(X)), np.tanh(X + 1) * 2) < 1e-6
    assert f"runs on the CPU, {reason}" in compiled.explain(pl.asarray(X))
    with pytest.raises(pl.UnsupportedError, match=reason):
        pl.jit(pl.tanh, device="ascend", strict=True)(pl.asarray(X))


@needs_mock
def test_a_half_type_that_the_chip_lacks_is_computed_in_float32():
    def function(x):
        return pl.max(x @ x.T * x[0, 0], axis=0)

    x = pl.astype(pl.asarray(X), pl.bfloat16)
    cann.library().mock_lack_type(27)
    try:
        assert pl.jit(function, device="ascend", strict=True)(x).tolist() == function(x).tolist()
    finally:
        cann.library().mock_lack_type(-1)


@needs_mock
@pytest.mark.parametrize("name", ["Softmax", "Tanh"])
def test_a_rejection_at_the_real_sizes_replaces_the_step_in_that_call(name):
    compiled = pl.jit(lambda x: pl.softmax(pl.tanh(x), axis=-1), device="ascend")
    x = pl.asarray(X)
    assert "replaced" not in compiled.explain(x)
    cann.fail(f"aclnn{name}GetWorkspaceSize", cann.REJECTED)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert relative_error(compiled(x), softmax(np.tanh(X))) < 1e-6
    assert len(caught) == (name == "Tanh")
    assert f"replaced in 1 launch, because aclnn{name} gave status" in compiled.explain(x)
    with counting(f"aclnn{name}") as counts:
        assert relative_error(compiled(x), softmax(np.tanh(X))) < 1e-6
    assert counts.total() == 1


def test_a_grouped_convolution_with_open_channels_stays_one_call():
    compiled = pl.jit(lambda x, w: pl.conv2d(x, w, groups=3), device="ascend", strict=True)
    for width in (2, 4):
        x, w = pl.random.normal((2, 3 * width, 5, 5)), pl.random.normal((3 * width, width, 3, 3))
        assert relative_error(compiled(x, w), pl.conv2d(x, w, groups=3)) < 1e-5
    assert steps_of(compiled.explain(x, w)) == ["aclnnConvolution"]


@needs_mock
def test_a_fault_in_the_stream_spoils_no_state():
    weight = pl.asarray(X, device="ascend")

    @pl.jit
    def step():
        weight[...] = weight + 1

    step()
    cann.fail("aclrtSynchronizeStream", 507015)
    with pytest.raises(pl.Error, match="aclrtSynchronizeStream gave status 507015"):
        step()
    np.testing.assert_array_equal(weight, X + 1)


def test_the_last_of_several_replacements_stays():
    compiled = pl.jit(lambda x, i, y: pl.index_put(x, [i], y), device="ascend")
    x, values = pl.zeros(4), pl.asarray([1.0, 2.0, 3.0])
    with warnings.catch_warnings(action="error"):
        assert compiled(x, pl.asarray([3, 0, 1]), values).tolist() == [2, 3, 0, 1]
    with pytest.warns(pl.FallbackWarning, match="several updates go to one element"):
        assert compiled(x, pl.asarray([3, 0, -1]), values).tolist() == [2, 0, 0, 3]


def training_step():
    weight = pl.asarray(X, device="ascend")

    def loss(weight, rows):
        joined = pl.concat([pl.take(weight, rows, axis=0), pl.erfc(weight)])
        return pl.sum(pl.softmax(joined @ weight.T, axis=0)[0])

    def step(rows):
        value, gradient = pl.value_and_grad(loss)(weight, rows)
        weight[...] = weight - gradient
        return value

    return weight, pl.jit(step, device="ascend")


@needs_mock
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("status", [cann.REJECTED, 207001, 361001])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_any_call_may_fail(status, is_compiled, is_whole):
    """It gives the right result or CANN's message, leaks nothing, and spoils no state."""
    rows = pl.asarray([2, -1])
    weight, step = training_step()
    step(rows)
    expected = np.array(weight)
    weight, step = training_step()
    if is_compiled:
        step.explain(rows)
    with counting("*") as counts:
        float(step(rows))
    assert counts.total() > 200
    for spared in range(status % 7, counts.total(), 1 if is_whole and is_compiled else 13):
        weight[...] = pl.asarray(X, device="ascend")
        pl.eval(weight)
        if not is_compiled:
            weight, step = training_step()
        cann.fail("*", status, spared=spared)
        message, wanted = "injected", X
        try:
            value, wanted = step(rows), expected
            float(value)
        except pl.Error as error:
            message = str(error)
        cann.fail("", 0)
        assert "injected" in message
        try:
            pl.synchronize()
        except pl.Error as error:
            message = str(error)
        assert "injected" in message
        assert relative_error(weight, wanted) < 1e-6
        assert (cann.collect_violations(), cann.live_handles()) == ("", 0)


PROGRAM = """
import plait as pl
x = pl.reshape(pl.arange(-12.0, 12.0), (1, 1, 4, 6)) / 8
f = lambda x: pl.sigmoid(pl.scaled_dot_product_attention(x, x, x))
compiled = pl.jit(f, device="ascend")
assert float(pl.max(pl.abs(compiled(x) - f(x)))) < 1e-6
print(compiled.explain(x))
"""


def run_on(installation, program=PROGRAM):
    settings = os.environ | {"ASCEND_HOME_PATH": str(installation)}
    return subprocess.run(
        [sys.executable, "-c", program], env=settings, capture_output=True, text=True
    )


def installation_without(folder, *names):
    shutil.copytree(cann.installation(), folder / "cann", ignore=shutil.ignore_patterns(*names))
    return folder / "cann"


@needs_mock
@pytest.mark.parametrize("name", ["current", "older"])
def test_both_naming_schemes_are_found(name):
    done = run_on(cann.installation().parent / name)
    assert done.returncode == 0, done.stderr
    assert steps_of(done.stdout)[:2] == ["aclnnFlashAttentionScoreV2", "aclnnSigmoid"]


@needs_mock
def test_missing_operators_are_decomposed_or_left_to_the_cpu(tmp_path):
    done = run_on(installation_without(tmp_path, "*_transformer.so", "*_nn.so"))
    assert done.returncode == 0, done.stderr
    assert "aclnnExp" in steps_of(done.stdout)
    assert re.search("runs on the CPU, because .*this CANN has no aclnnSigmoid", done.stdout)


@needs_mock
@pytest.mark.parametrize("name", ["libnnopbase.so", "libopapi*"])
def test_a_missing_library_is_named(tmp_path, name):
    done = run_on(installation_without(tmp_path, name))
    assert f'there is no device "ascend": {name.strip("*")}' in done.stderr


@needs_mock
def test_a_host_that_uses_cann_keeps_its_device():
    program = f"""
import ctypes
from tests.support import cann
runtime, before, after = cann.library(), ctypes.c_void_p(), ctypes.c_void_p()
assert runtime.aclInit(None) == runtime.aclrtSetDevice(1) == 0
runtime.aclrtGetCurrentContext(ctypes.byref(before))
{PROGRAM}
assert pl.asarray([1, 2], device="ascend:1").to_device("ascend").tolist() == [1, 2]
runtime.aclrtGetCurrentContext(ctypes.byref(after))
assert before.value == after.value != None
"""
    done = run_on(cann.installation(), program)
    assert done.returncode == 0, done.stderr
