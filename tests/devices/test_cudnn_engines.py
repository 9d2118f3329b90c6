"""The real cuDNN has an engine for the graphs that Plait builds, on an A100 and on an H100.

The mock hands each graph on to it, and Plait chooses among the engines that it lists. Nothing
is computed.
"""

import pytest

from tests.support import cuda_mocks
from tests.support.library_cases import LIBRARY_CASES

pytestmark = pytest.mark.needs_device

# The last has a bias. cuDNN compiles a kernel for each case of attention.
SAMPLED_CASES = ["convolution", "attention", "causal attention", "hidden rows give NaN"]


@pytest.fixture(params=["80", "90"], ids="sm_{}".format)
def check_each(gpu, request):
    cuda_mocks.require(gpu)

    def check(function, arguments):
        program = "from tests.devices import cudnn_graphs\n"
        program += f"for x in {arguments}: cudnn_graphs.{function}(*x)"
        # The report would load the real NVRTC a second time, which it does not survive.
        cuda_mocks.run_python(program, MOCK_REAL_CUDNN=request.param, MOCK_REPORT="")

    return check


def test_every_convolution_of_resnet50(check_each, is_whole):
    batches = [1, 32, 128] if is_whole else [32]
    check_each("check_resnet50", [(n, dtype) for n in batches for dtype in ("float32", "float16")])


def test_the_cases_that_the_mock_computes(check_each, is_whole):
    every = [
        (name, x)
        for name, case in LIBRARY_CASES.items()
        if "cudnn" in case.calls
        for x in case.dtypes
    ]
    check_each("check_case", every if is_whole else [(name, "float16") for name in SAMPLED_CASES])
