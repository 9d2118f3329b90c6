"""Work for cuDNN that must not fall back. It is run with `strict`, so a refusal raises."""

import numpy as np

import plait as pl
from tests.support.library_cases import LIBRARY_CASES


def assert_cudnn_runs(function, arrays):
    compiled = pl.jit(function, device="cuda", strict=True)
    launches = compiled.profile(*(pl.asarray(x, device="cuda") for x in arrays))
    assert [x for x in launches if x.name.startswith("cudnn")]
    assert [x.fallback for x in launches if x.fallback] == []


def resnet50_convolutions():
    """Each is (side of the image, input channels, output channels, window, stride)."""
    found, side, inputs = {(224, 3, 64, 7, 2)}, 56, 64
    for width, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        found |= {(side, inputs, width, 1, 1), (side, width, width, 3, stride)}
        found.add((side, inputs, 4 * width, 1, stride))
        side, inputs = side // stride, 4 * width
        found |= {(side, inputs, width, 1, 1), (side, width, width, 3, 1)}
        found.add((side, width, inputs, 1, 1))
    assert len(found) == 23
    return sorted(found)


def check_resnet50(batch, dtype):
    for side, inputs, outputs, window, stride in resnet50_convolutions():

        def convolve(*operands, stride=stride, padding=window // 2):
            # With the channels last, the mocks have no copy to run.
            x, w = (pl.moveaxis(x, -1, 1) for x in operands)
            return pl.moveaxis(pl.conv2d(x, w, stride=stride, padding=padding), 1, -1)

        shapes = [(batch, side, side, inputs), (outputs, window, window, inputs)]
        assert_cudnn_runs(convolve, [np.zeros(shape, dtype) for shape in shapes])


def check_case(name, dtype):
    case = LIBRARY_CASES[name]
    assert_cudnn_runs(case.function, case.arrays(dtype))
