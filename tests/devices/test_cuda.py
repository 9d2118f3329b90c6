"""What only the CUDA backend does, as seen by the mocks of NVIDIA's libraries."""

import ctypes
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import plait as pl
from tests.support.checks import relative_error
from tests.support.cuda_mocks import require, run_python
from tests.support.encoders import padded_batch
from tests.support.library_cases import calls_in

pytestmark = pytest.mark.needs_device

X = np.arange(24, dtype=np.float32).reshape(4, 6)
WAITS = ["cuStreamSynchronize", "cuCtxSynchronize", "cuMemAlloc", "cuMemFree", "cuMemcpyDtoHAsync"]


@pytest.fixture(scope="module", autouse=True)
def driver(gpu):
    require(gpu)
    pl.zeros(1, device="cuda")
    library = ctypes.CDLL("libcuda.so.1")
    library.mock_count.restype = ctypes.c_longlong
    return library


@contextmanager
def counting(driver, *names):
    counts = Counter({name: -driver.mock_count(name.encode()) for name in names})
    yield counts
    counts.update({name: driver.mock_count(name.encode()) for name in names})


def test_a_steady_loop_is_one_graph_launch_for_each_call_and_never_waits(driver):
    weights = [pl.random.normal((128, 128)) / 12 for _ in range(3)]

    def layers(x):
        for weight in weights:
            x = pl.softmax(x @ weight, axis=-1) + x
        return x

    compiled, x = pl.jit(layers), pl.ones((64, 128), device="cuda")
    for _ in range(8):
        x = compiled(x)
    with counting(driver, "cuGraphLaunch", "cuLaunchKernel", "cublasLtMatmul", *WAITS) as counts:
        for _ in range(4):
            x = compiled(x)
    assert +counts == {"cuGraphLaunch": 4}
    expected = pl.ones((64, 128))
    for _ in range(12):
        expected = layers(expected)
    assert relative_error(x, expected) < 1e-4


def test_indices_are_checked_once_at_the_end_and_in_a_replay_too(driver, small_encoder):
    model, feed = pl.load(small_encoder, "cuda"), padded_batch(2, 9, 100)
    for _ in range(8):
        model(feed)
    with counting(driver, "cuGraphLaunch", "cuStreamSynchronize") as counts:
        model(feed)
        with pytest.raises(pl.ArgumentError, match="index 100 is out of range"):
            model(feed | {"input_ids": np.full((2, 9), 100)})
    assert counts == {"cuGraphLaunch": 2, "cuStreamSynchronize": 2}
    expected = pl.load(small_encoder)(feed)["last_hidden_state"]
    assert relative_error(model(feed)["last_hidden_state"], expected) < 1e-5


def test_recording_can_be_turned_off(driver, small_encoder):
    model = pl.load(small_encoder, "cuda", cuda_graphs=False)
    with counting(driver, "cuStreamBeginCapture") as counts:
        for _ in range(8):
            model(padded_batch(2, 9, 100))
    assert counts["cuStreamBeginCapture"] == 0


def test_cubins_are_cached(driver):
    def compile_again():
        with counting(driver, "nvrtcCompileProgram") as counts:
            pl.jit(lambda x: pl.cosh(x) * 77, device="cuda")(pl.asarray(X))
        return counts["nvrtcCompileProgram"]

    assert [compile_again(), compile_again()] == [1, 0]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(pl.matmul, [(128, 128)] * 2), (pl.conv2d, [(2, 16, 18, 18), (16, 16, 3, 3)])],
)
def test_tf32_is_only_used_on_request(function, shapes):
    arrays = [pl.random.normal(shape) for shape in shapes]
    expected = np.asarray(function(*arrays))
    assert relative_error(pl.jit(function, device="cuda")(*arrays), expected) < 1e-5
    with pl.use_device("cuda", allow_tf32=True):
        assert 1e-5 < relative_error(function(*arrays), expected) < 1e-3


def test_a_wide_result_of_half_operands_is_not_rounded_to_half():
    x, w = (
        pl.random.normal((2, 16, 18, 18), dtype=pl.float16),
        pl.random.normal((16, 16, 3, 3), dtype=pl.float16),
    )

    def widely(x, w):
        return pl.conv2d(x.astype("float32"), w.astype("float32"))

    def shifted(x, w):
        return (widely(x * 0 + 8, w * 0 + 64) - pl.full((16, 16), 70000.0)).astype("float16")

    assert relative_error(pl.jit(widely, device="cuda")(x, w), widely(x, w)) < 1e-5
    assert (np.asarray(pl.jit(shifted, device="cuda")(x, w)) == 3728).all()


def test_weights_and_activations_reach_a_library_without_a_copy():
    def layers(x):
        for number in range(3):
            weight = pl.asarray(np.full((32, 32, 3, 3), number, np.float16))
            x = pl.max_pool2d(pl.relu(pl.conv2d(x, weight, padding=1)), 2)
        return pl.mean(x, axis=(2, 3))

    report = pl.jit(layers, device="cuda").explain(pl.ones((4, 32, 32, 32), dtype=pl.float16))
    # The one copy puts the input's channels last.
    assert (calls_in(report), report.count(": copy\n")) == ("cudnn cudnn cudnn", 1), report


def test_small_work_stays_in_generated_kernels():
    assert calls_in(pl.explain(pl.ones((8, 8), device="cuda") @ pl.ones((8, 8)))) == ""


def test_a_driver_with_no_gpu_says_so():
    program = "import plait; print([x for x in plait.devices() if x.name == 'cuda'])"
    assert "is_available=False" in (printed := run_python(program, MOCK_DEVICES="0"))
    assert "driver did not start" in printed


def test_listing_the_providers_does_not_start_the_driver():
    program = """
import ctypes, plait
print(plait.onnx.get_available_providers()[0], plait.onnx.get_device())
print(ctypes.CDLL("libcuda.so.1").mock_count(b"cuInit"))
"""
    assert run_python(program).split() == ["CUDAExecutionProvider", "GPU", "0"]


def test_a_session_without_a_gpu_says_so_and_takes_the_cpu(small_encoder):
    program = f"""
import plait, pytest
providers = plait.onnx.get_available_providers()
with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
    print(plait.onnx.InferenceSession({str(small_encoder)!r}, providers=providers).get_providers())
"""
    assert run_python(program, MOCK_DEVICES="0") == "['CPUExecutionProvider']\n"


def test_an_upload_has_read_its_source_when_it_returns():
    # The sizes are staged, fill the staging buffer several times over, and bypass it.
    for size, rounds in [(5, 3), (400_000, 12), (1_000_000, 2)]:
        source, uploaded = np.zeros(size, np.float32), []
        for number in range(rounds):
            source[:] = number
            uploaded.append(pl.from_dlpack(source).to_device("cuda"))
        source[:] = -1
        assert [np.unique(np.asarray(x)).tolist() for x in uploaded] == [[n] for n in range(rounds)]


def test_a_full_gpu_gets_idle_arenas_back_and_then_pytorchs_cache():
    program = """
import sys, types, plait as pl
cache = []
def empty_cache():
    cache.clear()
    pl.release_memory()
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(empty_cache=empty_cache))
def with_arena(x):
    return pl.sum(pl.cumulative_sum(pl.broadcast_to(x, (1024, 1024)), axis=0))
idle = pl.jit(with_arena, device="cuda")
print(float(idle(pl.ones(1024))))
cache.append(pl.zeros(1 << 19, device="cuda"))
held = pl.zeros(1 << 20, device="cuda")
print(len(cache))
more = pl.zeros(1 << 20, device="cuda")
print(len(cache))
"""
    printed = run_python(program, MOCK_MEMORY=str(9 << 20)).split()
    assert printed == [str(1024.0 * 512 * 1025), "1", "0"]


def test_a_second_gpu_and_a_full_one():
    program = """
import plait as pl
x = pl.ones(5, device="cuda:1")
print((x + 1).device, (x + pl.ones(5, device="cuda")).to_device("cuda").tolist())
for size in range(1, 9):  # The pool holds blocks that fit no later size.
    pl.zeros(size << 18, device="cuda")
try:
    held = [pl.zeros(1 << 20, device="cuda") for _ in range(3)]
except pl.Error as error:
    print(error)
"""
    lines = run_python(program, MOCK_DEVICES="2", MOCK_MEMORY=str(9 << 20)).splitlines()
    assert lines[0] == "cuda:1 [2.0, 2.0, 2.0, 2.0, 2.0]"
    assert lines[1].startswith('out of memory on the device "cuda": cannot allocate 4.2 MB')


class Header(ctypes.Structure):
    """A DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


def header_of(capsule):
    read = ctypes.PYFUNCTYPE(ctypes.POINTER(Header), ctypes.py_object, ctypes.c_char_p)
    return read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


class OtherLibrary:
    """It has a stream of its own, on which the mock does nothing until it must."""

    def __init__(self, driver):
        self.driver, self.context, self.stream = driver, ctypes.c_void_p(), ctypes.c_void_p()
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), 0) == 0
        self.call("cuStreamCreate", ctypes.byref(self.stream), 1)

    def call(self, name, *arguments):
        self.driver.cuCtxPushCurrent_v2(self.context)
        assert getattr(self.driver, name)(*arguments) == 0
        self.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def copy(self, kind, to, source, size):
        addresses = map(ctypes.c_void_p, (to, source))
        self.call(f"cuMemcpy{kind}Async_v2", *addresses, ctypes.c_size_t(size), self.stream)

    def allocate(self, size):
        self.call(
            "cuMemAlloc_v2", ctypes.byref(address := ctypes.c_void_p()), ctypes.c_size_t(size)
        )
        return address.value

    def read(self, address, like):
        self.copy("DtoH", (result := np.empty_like(like)).ctypes.data, address, like.nbytes)
        self.call("cuStreamSynchronize", self.stream)
        return result


class OtherArray:
    """A view of an array whose copy to the device is still pending."""

    def __init__(self, library, array, view):
        self.library, self.view = library, view
        staged, whole = library.allocate(array.nbytes), library.allocate(array.nbytes)
        library.copy("HtoD", staged, array.ctypes.data, array.nbytes)
        library.copy("DtoD", whole, staged, array.nbytes)
        self.address = whole + view.ctypes.data - array.ctypes.data

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        self.library.call("cuEventCreate", ctypes.byref(event := ctypes.c_void_p()), 2)
        self.library.call("cuEventRecord", event, self.library.stream)
        self.library.call("cuStreamWaitEvent", ctypes.c_void_p(stream), event, 0)
        header = header_of(capsule := self.view.__dlpack__())
        header.data, header.device[0] = self.address, 2
        return capsule


@pytest.mark.parametrize("view", [X, X.T, X[1:, 1::2], X[::-1], X.ravel()[1:], X[:0]])
def test_dlpack_import_waits_for_the_producer_and_takes_any_strides(driver, view):
    library = OtherLibrary(driver)
    for take in (pl.from_dlpack, pl.asarray):
        x = take(OtherArray(library, X, view))
        assert x.device == "cuda"
        np.testing.assert_array_equal(x * 2, view * 2)


def test_asarray_copies_a_cuda_array_and_from_dlpack_does_not(driver):
    source = OtherArray(OtherLibrary(driver), X, X)
    for take, shares in [(pl.from_dlpack, True), (pl.asarray, False)]:
        capsule = take(source).__dlpack__()
        assert (header_of(capsule).data == source.address) == shares


def test_dlpack_export_orders_the_consumers_stream_both_ways(driver):
    library = OtherLibrary(driver)
    kept = library.allocate(X.nbytes)
    x = pl.asarray(X, device="cuda")
    assert (x + 1).__dlpack_device__() == (2, 0)
    capsule = (x + 1).__dlpack__(stream=library.stream.value)
    library.copy("DtoD", kept, header_of(capsule).data, X.nbytes)
    del capsule
    # These get the memory that the consumer has yet to read.
    for other in [x + 2, x + 3, x + 4]:
        np.asarray(other)
    np.testing.assert_array_equal(library.read(kept, X), X + 1)


def test_a_stream_that_is_being_captured_is_refused(driver):
    library, x = OtherLibrary(driver), pl.asarray(X, device="cuda")
    library.call("cuStreamBeginCapture_v2", library.stream, 2)
    with pytest.raises(pl.UnsupportedError, match="capture"):
        x.__dlpack__(stream=library.stream.value)
    library.call("cuStreamEndCapture", library.stream, ctypes.byref(ctypes.c_void_p()))


def test_a_model_and_a_session_take_cuda_arrays(driver, small_encoder):
    feed = padded_batch(2, 9, 100)
    expected = pl.load(small_encoder)(feed)["last_hidden_state"]
    library = OtherLibrary(driver)
    there = {name: OtherArray(library, array, array) for name, array in feed.items()}
    assert pl.onnx.get_available_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = pl.onnx.InferenceSession(small_encoder, providers=pl.onnx.get_available_providers())
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    with counting(driver, "cuLaunchKernel") as counts:
        assert relative_error(session.run(None, there)[0], expected) < 1e-5
    assert counts["cuLaunchKernel"] > 0
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, feed)[0], expected)
