"""`pytest --device NAME` runs the tests in `gpu/`, and others with that device for the CPU."""

import os
import zlib
from pathlib import Path

import cann
import pytest
from support import SAMPLE_SEED

import plait

# The files whose tests hold on any device, and one in how many of their cases `make test` takes.
PORTABLE = {
    f"test_{name}": one_in
    for one_in, names in {
        1: """numerics""",
        8: """growing_caches onnx_control_flow state_in_place""",
        32: """arrays attention checkpoints compute elementwise indexing jit layers
            manipulation narrow_types onnx_containers onnx_features onnx_lookups random
            reductions sizes training""",
        80: """onnx_suite onnx_conversions onnx_group_query_attention onnx_index_properties
            onnx_math onnx_microsoft_attention onnx_microsoft_layers onnx_quantization
            onnx_recurrent onnx_vision onnx_window_properties transforms view_gradients""",
    }.items()
    for name in names.split()
}
# The result rules that are not in test_numerics.py.
RULES = {
    "test_a_bad_token_changes_no_weight",
    "test_a_past_that_is_fed_twice_gives_two_presents",
    "test_a_value_never_changes",
    "test_an_assignment_never_reads_what_it_has_written",
    "test_derivatives_at_zeros_and_ties",
    "test_gradients_at_zeros_and_ties_follow_pytorch",
    "test_scatter_with_duplicate_indices_is_deterministic",
    "test_sorting_puts_nan_last_and_is_stable",
}
NOT_PORTABLE = {
    # NumPy's view of a cache is a copy, where the cache is on a GPU.
    "test_a_long_text_is_copied_only_a_few_times",
    "test_only_a_present_that_shares_its_memory_is_read_only",
    # These look at the host's addresses and memory.
    "test_a_partial_write_keeps_the_memory_unless_that_is_shared",
    "test_programs_share_their_working_memory",
    # Only the CPU tiles depth first.
    "test_rows_whose_number_comes_from_data_are_tiled",
    # It measures the host's memory, where a stand-in keeps each upload until something waits.
    "test_memory_stays_flat_with_a_total_that_nobody_reads",
    # Its second process runs on the CPU.
    "test_a_resumed_run_continues_bit_for_bit",
    # It would run every case again. `make onnx-score` counts.
    "test_at_least_97_percent_of_the_node_cases_pass",
}
# These are about generated kernels and what they allow, and an NPU has none.
NOT_ON_ASCEND = {
    "test_a_cache_grows_in_place_beside_a_size_from_data",
    "test_a_counter_has_64_bits",
    "test_a_custom_operator_fuses_like_the_rest",
    "test_a_decoders_cache_grows_in_place",
    "test_a_draw_fuses_with_its_readers",
    "test_a_slice_computes_only_what_it_shows",
    "test_a_sum_of_products_is_a_contraction",
    "test_an_intermediate_that_is_held_is_not_expanded",
    "test_check_names_the_node_that_leaves_the_reference",
    "test_check_names_the_node_whose_fusion_changes_the_result",
    "test_constant_codes_leave_only_a_product",
    "test_explain_profile_and_lower",
    "test_filling_through_a_mask_is_one_kernel",
    "test_flex_attention_fuses_an_elementwise_modifier",
    "test_nothing_the_size_of_the_domain_is_stored",
    "test_operators_fuse",
    "test_tensors_grow_too_and_remain_ordinary_tensors",
    "test_state_in_place",
    "test_the_backward_stores_no_scores",
    "test_vmap_of_a_product_is_one_contraction",
}
# PoCL compiles slowly. It takes every result rule, but with symbolic sizes, and fewer other cases.
OPENCL_THINNING = 3
# A stand-in computes slowly, and CUDA's compiles each kernel three times, so they take fewer still.
STAND_IN_THINNING = 6
# And they leave these to `--whole`, since each takes them a quarter of a minute.
SLOW_ON_STAND_INS = {
    "test_a_long_cumulative_sum_keeps_growing",
    "test_a_long_dot_product_is_blocked",
    "test_a_transformers_training_step",
    "test_long_sums_are_blocked",
}


def pytest_addoption(parser):
    parser.addoption("--device", help="run the tests for GPUs, on this one")
    parser.addoption("--whole", action="store_true", help="with --device: take no sample")
    parser.addoption("--shard", default="0/1", help="N/TOTAL: run only that share of the tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled(n): `make test` takes one in n of its cases")


def is_chosen(item, device):
    is_for_gpus = item.path.parent.name == "gpu"
    if device is None:
        return not is_for_gpus
    is_not_on_ascend = not NOT_ON_ASCEND.isdisjoint({item.originalname, item.path.stem})
    if is_not_on_ascend if device == "ascend" else "ascend" in item.path.stem:
        return False
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = {value for value in parameters if isinstance(value, str)}
    is_portable = (
        item.path.stem in PORTABLE
        and item.originalname not in NOT_PORTABLE
        and "reference" not in words
    )
    marker = item.get_closest_marker("sampled")
    one_in = marker.args[0] if marker else PORTABLE.get(item.path.stem, 1)
    if item.originalname in RULES:
        one_in = 1
    if item.config.getoption("whole"):
        # CUDA's stand-ins and OpenCL share one generator, so they share out the other tests.
        takes_all = device == "ascend" or os.environ.get("PLAIT_TEST_CUDA") == "device"
        is_its_turn = takes_all or zlib.crc32(item.name.encode()) % 2 == (device == "cuda")
        return is_for_gpus or (is_portable and (one_in == 1 or is_its_turn))
    if device in ("cuda", "ascend"):
        if item.originalname in SLOW_ON_STAND_INS:
            return False
        one_in *= STAND_IN_THINNING if marker or not is_for_gpus else 1
    elif one_in > 1:
        one_in *= OPENCL_THINNING
    elif "static" in words:
        return False
    is_in_sample = (zlib.crc32(f"{device} {item.name}".encode()) + SAMPLE_SEED) % one_in == 0
    return (is_for_gpus or is_portable) and is_in_sample


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    shard, shards = map(int, config.getoption("shard").split("/"))
    items[:] = [item for item in items if is_chosen(item, config.getoption("device"))][
        shard::shards
    ]


@pytest.fixture(scope="session")
def gpu(request):
    return request.config.getoption("device")


@pytest.fixture(scope="session")
def is_whole(request):
    return request.config.getoption("whole")


@pytest.fixture(scope="session", autouse=True)
def nvrtc_report(gpu, tmp_path_factory):
    """With this, the stand-in for NVRTC gives every kernel to the real one too."""
    if gpu == "cuda" and os.environ.get("PLAIT_TEST_CUDA") == "stand-in":
        Path(
            os.environ.setdefault(
                "STAND_IN_REPORT", str(tmp_path_factory.mktemp("nvrtc") / "report")
            )
        ).touch()
    else:
        os.environ.pop("STAND_IN_REPORT", None)


@pytest.fixture(autouse=True)
def cann_is_used_rightly(gpu):
    yield
    if gpu == "ascend" and cann.is_stand_in():
        cann.fail("", 0)
        plait.synchronize()
        assert (cann.collect_violations(), cann.live_handles()) == ("", 0)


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
