"""Conv, ConvTranspose, the pools, Resize and Pad with random attributes, against two oracles.

Each test names the cases in which an oracle departs from the specification or lacks the feature.
The other oracle still decides those, and a case that neither can decide is not counted.
"""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings, strategies as st

from tests.support import EVERYTHING
from tests.support.onnx_nodes import Node, assert_same

pytestmark = pytest.mark.portable(one_in=80)

examples = settings(
    max_examples=300 if EVERYTHING else 12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def numbers(*shape, dtype=np.float32):
    values = np.random.default_rng(shape).normal(size=shape)
    return (values if np.dtype(dtype).kind == "f" else np.abs(values) * 30).astype(dtype)


def check(node, *, runtime_faults, reference_faults, atol=1e-5):
    """The faults are dictionaries from a reason to whether it applies to this node."""
    oracles = [
        oracle
        for oracle, faults in [
            (node.onnxruntime, runtime_faults),
            (node.reference, reference_faults),
        ]
        if not any(faults.values())
    ]
    assume(oracles)
    actual = node.plait()
    for oracle in oracles:
        assert_same(actual, oracle(), atol=atol)


class Window:
    """The attributes of a sliding window, and the sizes of an image that it fits."""

    def __init__(self, draw, *, dilates=True, ceils=False):
        self.ceil_mode = ceils and draw(st.booleans())
        self.rank = draw(st.integers(1, 3))
        self.kernel = self.each(draw, 1, 4 if self.rank < 3 else 3)
        self.strides = self.each(draw, 1, 3)
        self.dilations = self.each(draw, 1, 3 if dilates and draw(st.booleans()) else 1)
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        self.auto_pad = draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER", "VALID"]))
        self.is_same = self.auto_pad in ("SAME_UPPER", "SAME_LOWER")
        self.is_dilated = max(self.dilations) > 1
        self.pads = [0 if self.auto_pad else draw(st.integers(0, k - 1)) for k in self.kernel * 2]
        self.sizes = []
        for axis, span in enumerate(self.spans):
            least = 1 if self.is_same else max(span - sum(self.pads[axis :: self.rank]), 1)
            self.sizes.append(least + draw(st.integers(0, 18 if axis == self.rank - 1 else 3)))
        self.attributes = {"kernel_shape": self.kernel, "strides": self.strides}
        self.attributes |= {"auto_pad": self.auto_pad} if self.auto_pad else {"pads": self.pads}
        if self.ceil_mode:
            self.attributes["ceil_mode"] = 1
        if self.is_dilated:
            self.attributes["dilations"] = self.dilations

    def each(self, draw, low, high):
        return [draw(st.integers(low, high)) for _ in range(self.rank)]

    def rooms(self):
        """How far the window can move along each axis."""
        return [
            size + sum(self.pads[axis :: self.rank]) - span
            for axis, (size, span) in enumerate(zip(self.sizes, self.spans, strict=True))
        ]

    def same_padding(self):
        """The total for each axis by the specification's formula."""
        axes = zip(self.sizes, self.strides, self.spans, strict=True)
        return [span - 1 - (size - 1) % stride for size, stride, span in axes]

    def leaves_gaps(self):
        """Whether that formula is negative, which the attribute `pads` may not be."""
        return self.is_same and min(self.same_padding()) < 0

    def overhangs(self):
        """How far past the padding ceil_mode would put a last window."""
        pairs = zip(self.rooms(), self.strides, strict=True)
        return [-room % stride * self.ceil_mode for room, stride in pairs]

    def may_have_empty_window(self):
        """Whether dilation may let the taps of a window step over a whole axis."""
        return any(d > size for d, size in zip(self.dilations, self.sizes, strict=True))

    def runtime_pool_faults(self):
        return {
            "leaves dilation out of SAME": self.is_same and self.spans != self.kernel,
            "pads by a negative amount": self.leaves_gaps(),
            "lets ceil_mode change VALID": self.auto_pad == "VALID" and max(self.overhangs()) > 0,
        }

    def reference_pool_faults(self):
        return {
            "refuses ceil_mode beside auto_pad": self.ceil_mode and self.auto_pad,
            "pads by a negative amount": self.leaves_gaps(),
            "moves half of the overhang to the start": max(self.overhangs()) > 1,
        }


@examples
@given(st.data())
def test_conv(data):
    draw = data.draw
    window = Window(draw)
    groups, inputs, outputs = (draw(st.integers(1, 3)) for _ in range(3))
    node = Node(
        "Conv",
        numbers(draw(st.integers(1, 2)), groups * inputs, *window.sizes),
        numbers(groups * outputs, inputs, *window.kernel),
        *[numbers(groups * outputs)] * draw(st.booleans()),
        opset=draw(st.sampled_from([7, 11, 22])),
        constants=draw(st.sampled_from([(1, 2), ()])),
        symbolic=draw(st.booleans()),
        group=groups,
        **window.attributes,
    )
    check(
        node,
        runtime_faults={"refuses dilation beside SAME": window.is_same and window.is_dilated},
        reference_faults={},
    )


@examples
@given(st.data())
def test_conv_transpose(data):
    draw = data.draw
    window = Window(draw)
    groups, inputs, outputs = (draw(st.integers(1, 3)) for _ in range(3))
    extra = [draw(st.integers(0, stride - 1)) for stride in window.strides]
    whole = [
        (size - 1) * stride + span + more
        for size, stride, span, more in zip(
            window.sizes, window.strides, window.spans, extra, strict=True
        )
    ]
    attributes = dict(window.attributes, group=groups, output_padding=extra)
    cuts = [sum(window.pads[axis :: window.rank]) for axis in range(window.rank)]
    assume(all(cut < size for cut, size in zip(cuts, whole, strict=True)))
    has_shape = window.auto_pad != "VALID" and draw(st.booleans())
    if has_shape:
        cuts = [
            draw(st.integers(0, min(span, size) - 1))
            for span, size in zip(window.spans, whole, strict=True)
        ]
        attributes["output_shape"] = np.subtract(whole, cuts).tolist()
        attributes.pop("pads", None)
    elif window.is_same:
        cuts = np.subtract(whole, np.multiply(window.sizes, window.strides))
    has_bias = draw(st.booleans())
    node = Node(
        "ConvTranspose",
        numbers(draw(st.integers(1, 2)), groups * inputs, *window.sizes),
        numbers(groups * inputs, outputs, *window.kernel),
        *[numbers(groups * outputs)] * has_bias,
        opset=draw(st.sampled_from([7, 11, 22])),
        constants=draw(st.sampled_from([(1, 2), ()])),
        symbolic=draw(st.booleans()),
        **attributes,
    )
    check(
        node,
        runtime_faults={"stops short of size * stride": min(cuts) < 0},
        reference_faults={
            "slices the weight of a group by its outputs": groups > 1 and inputs != outputs,
            "gives every group the first one's bias": groups > 1 and has_bias,
            "derives no padding from output_shape": has_shape
            and not window.is_same
            and max(cuts) > 0,
            "pads the start by a negative amount": min(cuts)
            < (0 if window.auto_pad == "SAME_UPPER" else -1),
        },
    )


def draw_pool(draw, operator, opset, *, dilates_from, ceils_from, dtype=np.float32, **options):
    window = Window(draw, dilates=opset >= dilates_from, ceils=opset >= ceils_from)
    # The specification gives such a window no value.
    assume(not window.may_have_empty_window())
    x = numbers(draw(st.integers(1, 2)), draw(st.integers(1, 2)), *window.sizes, dtype=dtype)
    symbolic = draw(st.booleans())
    return window, Node(operator, x, opset=opset, symbolic=symbolic, **window.attributes, **options)


@examples
@given(st.data())
def test_max_pool(data):
    draw = data.draw
    opset = draw(st.sampled_from([22, 12, 10, 8, 7]))
    options = {}
    if opset >= 8 and draw(st.booleans()):
        options = {"outputs": 2, "storage_order": draw(st.integers(0, 1))}
    dtype = draw(st.sampled_from([np.float32, np.uint8])) if opset >= 12 else np.float32
    window, node = draw_pool(
        draw, "MaxPool", opset, dilates_from=10, ceils_from=10, dtype=dtype, **options
    )
    is_dense = max(window.strides) == 1 and not window.is_dilated
    check(
        node,
        runtime_faults=window.runtime_pool_faults(),
        reference_faults={
            "pads by a negative amount": window.leaves_gaps(),
            "has SAME_LOWER wrong": window.auto_pad == "SAME_LOWER" and not is_dense,
            "without strides, pads only in 2-D, and in the wrong order": is_dense
            and (window.is_same or any(window.pads)),
            "without strides, has wrong indices": is_dense and bool(options),
        },
    )


@examples
@given(st.data())
def test_average_pool(data):
    draw = data.draw
    opset = draw(st.sampled_from([22, 19, 11, 10, 7]))
    includes = draw(st.integers(0, 1))
    window, node = draw_pool(
        draw, "AveragePool", opset, dilates_from=19, ceils_from=10, count_include_pad=includes
    )
    faults = window.reference_pool_faults() | {
        "counts the overhang of ceil_mode as padding": includes and max(window.overhangs()) > 0
    }
    check(node, runtime_faults=window.runtime_pool_faults(), reference_faults=faults)


@examples
@given(st.data())
def test_lp_pool(data):
    draw = data.draw
    opset = draw(st.sampled_from([22, 18, 11, 7]))
    window, node = draw_pool(
        draw, "LpPool", opset, dilates_from=18, ceils_from=18, p=draw(st.integers(1, 3))
    )
    check(
        node,
        runtime_faults=window.runtime_pool_faults(),
        reference_faults=window.reference_pool_faults(),
    )


ALIGNMENTS = [
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def misses_a_tie(alignment, old, new, factor, real):
    """Whether dividing by the scale in the type `real` leaves a coordinate next to a whole or
    halfway one, instead of on it."""
    if alignment in ("align_corners", "tf_crop_and_resize"):
        return False
    places, scale = np.arange(new, dtype=real), real(factor)
    coordinates = places / scale if alignment == "asymmetric" else (places + 0.5) / scale - 0.5
    if alignment == "half_pixel_symmetric":
        coordinates = old / 2 * (1 - new / (scale * old)) + (places + 0.5) / scale - 0.5
    distances = np.abs(coordinates * 2 - np.round(coordinates * 2))
    return np.any((distances > 0) & (distances < 1e-4))


@examples
@given(st.data())
def test_resize(data):
    draw = data.draw
    opset = draw(st.sampled_from([19, 19, 18, 13, 11]))
    mode = draw(st.sampled_from(["nearest", "linear", "cubic"]))
    alignment = draw(st.sampled_from(ALIGNMENTS + ["half_pixel_symmetric"] * (opset >= 19)))
    attributes = {"mode": mode, "coordinate_transformation_mode": alignment}
    if mode == "nearest":
        attributes["nearest_mode"] = draw(st.sampled_from(ROUNDINGS))
    elif opset >= 18:
        attributes["antialias"] = draw(st.integers(0, 1))
    if mode == "cubic":
        attributes["cubic_coeff_a"] = draw(st.sampled_from([-0.75, -0.5]))
        attributes["exclude_outside"] = draw(st.integers(0, 1))
    image = [draw(st.integers(1, 9)), draw(st.integers(1, 19))]
    x = numbers(draw(st.integers(1, 2)), 2, *image)
    axes = draw(st.sampled_from([None, [2, 3], [3, 2], [-2, -1]])) if opset >= 18 else None
    if axes:
        attributes["axes"] = axes

    def listed(values, leading):
        return [values[axis % 4 - 2] for axis in axes] if axes else [*leading, *values]

    roi = scales = np.float32([]) if opset == 11 else None
    sizes = None
    if alignment == "tf_crop_and_resize":
        starts = [draw(st.integers(-2, 3)) / 8 for _ in image]
        ends = [draw(st.integers(4, 10)) / 8 for _ in image]
        roi = np.float32(listed(starts, [0, 0]) + listed(ends, [1, 1]))
        attributes["extrapolation_value"] = 7.0
    if by_scales := draw(st.booleans()):
        choices = st.sampled_from([2, 1, 3, 0.5, 0.25, 1.5, 0.6, 0.7, 1.2, 1 / 3])
        factors = [Fraction(float(np.float32(draw(choices)))) for _ in image]
        scales = np.float32(listed(factors, [1, 1]))
        result = np.int64(np.float32(image) * np.float32(factors)).tolist()
    else:
        result = [draw(st.integers(1, 12)), draw(st.integers(1, 30))]
        sizes = np.int64(listed(result, x.shape[:2]))
        factors = [Fraction(new, old) for new, old in zip(result, image, strict=True)]
        if axes and (keep := draw(st.sampled_from([None, min, max]))):
            attributes["keep_aspect_ratio_policy"] = "not_larger" if keep is min else "not_smaller"
            factors = [keep(factors)] * 2
            result = [math.floor(size * factors[0] + Fraction(1, 2)) for size in image]
    assume(min(result) > 0 and max(result) < 100)
    node = Node(
        "Resize",
        *(x, roi, scales, sizes),
        opset=opset,
        **draw(st.sampled_from([{}, {"constants": (1, 2, 3), "symbolic": True}])),
        **attributes,
    )
    crops = alignment == "tf_crop_and_resize"
    changes = list(zip(image, result, factors, strict=True))
    misses = {
        real: any(misses_a_tie(alignment, *change, real) for change in changes)
        for real in (np.float32, np.float64)
    }
    copies = (result == image or attributes.get("antialias")) and any(
        old == new and factor != 1 for old, new, factor in changes
    )
    runtime_faults = {
        "copies an image that keeps its size": result == image and crops,
        "with antialias, copies an axis that keeps its size": (crops or not by_scales) and copies,
        "does not crop an axis whose scale is 1": crops and 1 in factors,
        "rounds a coordinate past a tie": mode == "nearest"
        and misses[np.float32]
        and not by_scales,
        "misreads negative axes when it keeps the aspect ratio": axes == [-2, -1]
        and "keep_aspect_ratio_policy" in attributes,
    }
    reference_faults = {
        "rounds a coordinate past a tie": misses[np.float64],
        "picks by float64 coordinates": by_scales and mode == "nearest" and misses[np.float32],
        "does not round size * scale to float32": by_scales
        and any(math.floor(old * factor) != new for old, new, factor in changes),
        "resamples what keeps its size": by_scales and copies and not crops,
    }
    check(node, runtime_faults=runtime_faults, reference_faults=reference_faults, atol=2e-5)


@examples
@given(st.data())
def test_pad(data):
    draw = data.draw
    opset = draw(st.sampled_from([23, 19, 18, 13, 11, 7]))
    mode = draw(st.sampled_from(["constant", "reflect", "edge"] + ["wrap"] * (opset >= 19)))
    dtype = draw(st.sampled_from([np.float32, np.int64, np.uint8])) if opset >= 11 else np.float32
    shape = [*draw(st.lists(st.integers(1, 4), max_size=3)), draw(st.integers(1, 19))]
    x = numbers(*shape, dtype=dtype)
    axes = None
    if opset >= 18 and draw(st.booleans()):
        order = draw(st.permutations(range(x.ndim)))[: draw(st.integers(1, x.ndim))]
        axes = np.int64([axis - x.ndim * draw(st.booleans()) for axis in order])
    before, after = [], []
    for size in shape if axes is None else np.take(shape, axes):
        crop_before = draw(st.integers(0, size - 1)) * draw(st.booleans())
        crop_after = draw(st.integers(0, size - 1 - crop_before)) * draw(st.booleans())
        most = size - 1 - crop_before - crop_after if mode == "reflect" else 6
        before.append(int(-crop_before or draw(st.integers(0, most))))
        after.append(int(-crop_after or draw(st.integers(0, most))))
    options = {"opset": opset, "mode": mode, "symbolic": draw(st.booleans())}
    if opset < 11:
        node = Node("Pad", x, pads=before + after, value=3.0, **options)
    else:
        inputs = [x, np.int64(before + after), draw(st.sampled_from([None, dtype(3)]))]
        inputs += [] if axes is None else [axes]
        node = Node("Pad", *inputs, constants=draw(st.sampled_from([(1, 2, 3), ()])), **options)
    check(node, runtime_faults={}, reference_faults={})
