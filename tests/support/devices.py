"""The pytest plugin behind `--device NAME`, which chooses tests by their markers.

Tests marked `needs_device` take the device from the fixture `gpu`. Those marked `portable` run
unchanged, with that device in place of the CPU. pyproject.toml describes each marker.
"""

import os
import zlib
from pathlib import Path

import pytest

import plait
from tests.support import SAMPLE_SEED, cann

# PoCL compiles slowly, so it takes this many times fewer of the sampled cases. It still takes every
# result rule, though only with symbolic sizes.
OPENCL_THINNING = 5
# A mock computes slowly, and CUDA's compiles each kernel three times, so they take fewer still.
MOCK_THINNING = 12


def pytest_addoption(parser):
    parser.addoption("--device", help="run the device tests and the portable ones on this device")
    parser.addoption("--whole", action="store_true", help="with --device: take no sample")
    parser.addoption("--shard", default="0/1", help="N/TOTAL: run only that share of the tests")


def words_of(item):
    """Returns the test's parameters that are strings."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return {value for value in parameters if isinstance(value, str)}


def can_run_on(item, device):
    marker = item.get_closest_marker
    if device is None:
        return not marker("needs_device")
    if marker("cpu_only") or (device == "ascend" and marker("generated_kernels")):
        return False
    if needed := marker("needs_device"):
        return not needed.args or device in needed.args
    return bool(marker("portable")) and "reference" not in words_of(item)


def sampling_interval(item):
    """Returns n if one in n of the test's cases is taken, before any thinning for the device."""
    marker = item.get_closest_marker
    if marker("result_rule"):
        return 1
    sampled = marker("sampled") or marker("portable")
    return sampled.kwargs["one_in"] if sampled else 1


def is_in_whole_run(item, device):
    """CUDA's mocks and OpenCL share one generator, so they divide the sampled tests."""
    if item.get_closest_marker("needs_device") or sampling_interval(item) == 1:
        return True
    if device not in ("cuda", "opencl") or os.environ.get("PLAIT_TEST_CUDA") == "device":
        return True
    return zlib.crc32(item.name.encode()) % 2 == (device == "cuda")


def is_in_sample(item, device):
    marker, one_in = item.get_closest_marker, sampling_interval(item)
    if device in ("cuda", "ascend"):
        if marker("slow_on_mocks"):
            return False
        one_in *= MOCK_THINNING if marker("sampled") or marker("portable") else 1
    elif one_in > 1:
        one_in *= OPENCL_THINNING
    elif "static" in words_of(item):
        return False
    return (zlib.crc32(f"{device} {item.name}".encode()) + SAMPLE_SEED) % one_in == 0


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    shard, shards = map(int, config.getoption("shard").split("/"))
    device = config.getoption("device")
    chosen = [item for item in items if can_run_on(item, device)]
    if device is not None:
        is_taken = is_in_whole_run if config.getoption("whole") else is_in_sample
        chosen = [item for item in chosen if is_taken(item, device)]
    items[:] = chosen[shard::shards]


@pytest.fixture(scope="session")
def gpu(request):
    return request.config.getoption("device")


@pytest.fixture(scope="session")
def is_whole(request):
    return request.config.getoption("whole")


@pytest.fixture(scope="session", autouse=True)
def nvrtc_report(gpu, tmp_path_factory):
    """Has the mock of NVRTC give every kernel to the real one too."""
    if gpu == "cuda" and os.environ.get("PLAIT_TEST_CUDA") == "mock":
        Path(
            os.environ.setdefault("MOCK_REPORT", str(tmp_path_factory.mktemp("nvrtc") / "report"))
        ).touch()
    else:
        os.environ.pop("MOCK_REPORT", None)


@pytest.fixture(autouse=True)
def cann_is_used_rightly(gpu):
    yield
    if gpu == "ascend" and cann.is_mock():
        cann.fail("", 0)
        plait.synchronize()
        assert (cann.collect_violations(), cann.live_handles()) == ("", 0)


@pytest.fixture(scope="module", autouse=True)
def gpu_in_place_of_the_cpu(request, gpu):
    if gpu is None or request.node.get_closest_marker("needs_device"):
        yield
        return
    load, scope = plait._core._load, plait._core._DeviceScope

    def replaced(device):
        return gpu if device == "cpu" else device

    with pytest.MonkeyPatch.context() as patch, plait.use_device(gpu):
        patch.setattr(plait._core, "_load", lambda *x: load(*x[:2], replaced(x[2]), *x[3:]))
        patch.setattr(plait._core, "_DeviceScope", lambda name, how: scope(replaced(name), how))
        yield
