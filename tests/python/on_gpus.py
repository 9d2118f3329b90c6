"""`pytest --device NAME` runs the tests in `gpu/`, and others with that device for the CPU."""

import zlib

import pytest
from support import EVERYTHING

import plait

# The files whose tests hold on any device, and one in how many of them `make test` takes.
PORTABLE = {
    "test_arrays": 1,
    "test_attention": 1,
    "test_checkpoints": 1,
    "test_compute": 1,
    "test_elementwise": 1,
    "test_growing_caches": 1,
    "test_indexing": 1,
    "test_jit": 1,
    "test_layers": 1,
    "test_manipulation": 1,
    "test_narrow_types": 1,
    "test_numerics": 1,
    "test_onnx_containers": 1,
    "test_onnx_control_flow": 1,
    "test_onnx_conversions": 1,
    "test_onnx_features": 1,
    "test_onnx_group_query_attention": 1,
    "test_onnx_index_properties": 1,
    "test_onnx_lookups": 1,
    "test_onnx_math": 1,
    "test_onnx_microsoft_attention": 1,
    "test_onnx_microsoft_layers": 1,
    "test_onnx_quantization": 1,
    "test_onnx_recurrent": 1,
    "test_onnx_suite": 1,
    "test_onnx_vision": 1,
    "test_onnx_window_properties": 1,
    "test_operators": 1,
    "test_random": 1,
    "test_reductions": 1,
    "test_sizes": 1,
    "test_training": 1,
    "test_transforms": 1,
    "test_view_gradients": 1,
}
# These are about how the CPU does it.
NOT_PORTABLE = set()


def pytest_addoption(parser):
    parser.addoption("--device", help="run the tests for GPUs, on this one")
    parser.addoption("--shard", default="0/1", help="N/TOTAL: run only that share of the tests")


def is_chosen(item, device):
    if item.path.parent.name == "gpu" or device is None:
        return (item.path.parent.name == "gpu") == (device is not None)
    on_interpreter = "reference" in map(str, getattr(getattr(item, "callspec", 0), "params", {}).values())
    if item.path.stem not in PORTABLE or item.originalname in NOT_PORTABLE or on_interpreter:
        return False
    return EVERYTHING or zlib.crc32(f"{device} {item.name}".encode()) % PORTABLE[item.path.stem] == 0


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    shard, shards = map(int, config.getoption("shard").split("/"))
    items[:] = [item for item in items if is_chosen(item, config.getoption("device"))][shard::shards]


@pytest.fixture(scope="session")
def gpu(request):
    return request.config.getoption("device")


@pytest.fixture(scope="module", autouse=True)
def gpu_in_place_of_the_cpu(request, gpu):
    if gpu is None or request.path.parent.name == "gpu":
        yield
        return
    load, scope = plait._core._load, plait._core._DeviceScope

    def replaced(device):
        return gpu if device == "cpu" else device

    with pytest.MonkeyPatch.context() as patch, plait.use_device(gpu):
        patch.setattr(plait._core, "_load", lambda *x: load(*x[:2], replaced(x[2]), *x[3:]))
        patch.setattr(plait._core, "_DeviceScope", lambda name, how: scope(replaced(name), how))
        yield
