"""The operators on images, in what ONNX's own cases leave out."""

import numpy as np
import onnxruntime
import pytest

import plait
from tests.support import EVERYTHING
from tests.support.onnx_graphs import build, load, run
from tests.support.onnx_nodes import Node, assert_same

pytestmark = pytest.mark.portable(one_in=80)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def uniform(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def ints(*values):
    return np.int64(values)


def floats(*values):
    return np.float32(values)


IMAGES = normal(2, 4, 7, 19)
CHANNELS = [normal(4), normal(4) + 1, normal(4) / 2, uniform(0.5, 2, 4)]
REGIONS = np.float32(
    [[0, 0, 18, 6], [2.5, 1.2, 9.1, 3], [-9, -7, 30, 12], [4, 4, 4, 4], [40, 9, 50, 20]]
)
OWNERS = ints(0, 1, 1, 0, 1)
SAME = {"strides": [2, 3], "auto_pad": "SAME_LOWER"}

OPEN_SIZES = {
    "conv": ("Conv", [normal(3, 4, 3, 3), normal(3)], {"strides": [2, 1], "pads": [1, 0, 2, 1]}),
    "same conv": ("Conv", [normal(3, 4, 3, 4)], SAME),
    "transposed": ("ConvTranspose", [normal(4, 3, 3, 4), normal(3)], SAME),
    "max": ("MaxPool", [], {"kernel_shape": [3, 4], "outputs": 2, **SAME}),
    "average": ("AveragePool", [], {"kernel_shape": [3, 4], **SAME}),
    "global max": ("GlobalMaxPool", [], {}),
    "global lp": ("GlobalLpPool", [], {"p": 3, "opset": 11}),
    "batch norm": ("BatchNormalization", CHANNELS, {"opset": 9}),
    "instance norm": ("InstanceNormalization", CHANNELS[:2], {}),
    "lrn": ("LRN", [], {"size": 3, "alpha": 0.5}),
    "reflect": ("Pad", [ints(0, 0, 2, 1, 0, 0, -1, 3)], {"mode": "reflect"}),
    "center": ("CenterCropPad", [ints(8, 8)], {"axes": [2, 3]}),
    "depth": ("DepthToSpace", [], {"blocksize": 2}),
    "doubled": ("Resize", [None, floats(1, 1, 2, 2)], {}),
    "cubic": ("Resize", [None, floats(1, 1, 1.5, 0.6)], {"mode": "cubic"}),
    "antialias": (
        "Resize",
        [None, None, ints(3, 4)],
        {"mode": "linear", "antialias": 1, "axes": [2, 3]},
    ),
    "resize 10": ("Resize", [floats(1, 1, 0.6, 1.5)], {"opset": 10}),
    "upsample 9": ("Upsample", [floats(1, 1, 2, 1.5)], {"opset": 9, "mode": "linear"}),
    "upsample 7": ("Upsample", [], {"opset": 7, "scales": [1.0, 1.0, 2.0, 3.0]}),
}


@pytest.mark.parametrize("case", OPEN_SIZES)
def test_one_compile_serves_all_sizes(case):
    operator, parameters, attributes = OPEN_SIZES[case]
    node = Node(operator, IMAGES, *parameters, constants=range(1, 5), symbolic=True, **attributes)
    model = load(node.model)
    for shape in [(2, 4, 7, 19), (1, 4, 12, 6), (3, 4, 5, 35)]:
        node.feed = {"x0": normal(*shape)}
        assert_same(map(np.asarray, model(node.feed).values()), node.onnxruntime())
    assert np.asarray(model({"x0": normal(0, 4, 5, 35)})["y0"]).shape[0] == 0
    assert model.compile_count == 1


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_to_the_shape_of_another_image_compiles_once(mode):
    def definition(op, x, other):
        return op("Resize", x, "", "", op("Shape", other), mode=mode)

    model = load(
        build(definition, ("x", "f4", ["n", 2, "h", "w"]), ("other", "f4", ["n", 2, "y", "z"]))
    )
    for source, target in [((4, 5), (8, 15)), ((9, 17), (3, 7)), ((1, 3), (1, 3))]:
        x, other = normal(2, 2, *source), normal(2, 2, *target)
        expected = Node("Resize", x, None, None, np.int64(other.shape), mode=mode).onnxruntime()
        assert_same([run(model, x=x, other=other)], expected)
    assert model.compile_count == 1


def test_nearest_resize_is_exact():
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = np.arange(1000)
    (by_size,) = Node("Resize", x, None, None, ints(1170), **options).plait()
    np.testing.assert_array_equal(by_size, np.arange(1170) * 1000 // 1170)
    (by_third,) = Node("Resize", x, None, floats(1 / 3), **options).plait()
    np.testing.assert_array_equal(by_third, np.arange(333) * 3)


SCALES = [0.7, 0.9, 0.35, 1.3, 9 / 5, 0.3, 0.6, 1 / 3, 1.05, 1.2, 2.4, 10 / 3, 0.75, 1.5, 448 / 641]
LENGTHS = [*range(1, 70), 90, 100, 130, 640, 641, 1000, 1920, 44100]


def compare_lengths(node, lengths):
    """Resizes ramps of these lengths, so that each result is its own coordinate."""
    model = load(node.model)
    session = onnxruntime.InferenceSession(node.model.SerializeToString())
    for length in lengths:
        feed = node.feed | {"x0": np.arange(length, dtype=np.float32)[None]}
        actual = map(np.asarray, model(feed).values())
        assert_same(actual, session.run(None, feed), rtol=1e-6, atol=1e-5)
    return model


@pytest.mark.parametrize("scale", SCALES)
def test_a_scale_gives_onnx_runtimes_size(scale):
    inputs = normal(1, 640), None, floats(1, scale)
    model = compare_lengths(Node("Resize", *inputs, constants=[2], symbolic=True), LENGTHS)
    assert model.compile_count <= (1 if scale in (0.7, 0.9, 0.6, 0.75, 1.5) else 2)
    compare_lengths(Node("Resize", *inputs), [640])


PICKS = [
    {"coordinate_transformation_mode": alignment, "nearest_mode": rounding}
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    for alignment in (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    )
]


@pytest.mark.parametrize(
    "attributes", [*(PICKS if EVERYTHING else PICKS[1::3]), {"mode": "linear"}]
)
def test_a_scale_gives_onnx_runtimes_coordinates(attributes):
    for scale in SCALES if EVERYTHING else [0.3, 1.2]:
        node = Node("Resize", normal(1, 1), None, floats(1, scale), symbolic=True, **attributes)
        compare_lengths(node, LENGTHS[9:] if scale < 1 else LENGTHS)


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_the_old_operators_round_their_sizes_too(operator, opset):
    node = Node(operator, normal(1, 1), floats(1, 9 / 5), opset=opset, symbolic=True)
    compare_lengths(node, LENGTHS)


def test_a_size_from_data_is_scaled_again_and_again():
    def definition(op, x):
        y = op("Compress", x, op("Greater", x, op.constant(np.float32(0))), axis=0)
        for scale in (1.3, 0.7, 1.3, 0.9):
            y = op("Resize", y, "", op.constant(floats(scale)))
        return y

    proto = build(definition, ("x", "f4", ["n"]))
    model, session = load(proto), onnxruntime.InferenceSession(proto.SerializeToString())
    for length in LENGTHS[2:]:
        x = np.arange(length + 1, dtype=np.float32)
        assert_same([run(model, x=x)], session.run(None, {"x": x}))
    assert model.compile_count == 1


def test_resize_rounds_and_saturates_integers():
    x = np.uint8([[0, 255, 255, 0, 7, 100]])
    node = Node("Resize", x, None, None, ints(1, 17), mode="cubic")
    assert_same(node.plait(), node.reference())


def test_resize_11_has_the_half_pixel_mode_of_tensorflow():
    options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    node = Node("Resize", IMAGES, floats(), floats(), ints(2, 4, 14, 8), opset=11, **options)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize(
    "case", ["same conv", "transposed", "average", "batch norm", "lrn", "cubic"]
)
def test_other_float_types(case, dtype):
    operator, parameters, attributes = OPEN_SIZES[case]

    def node(final_type):
        typed = [x.astype(dtype).astype(final_type) for x in [IMAGES, *parameters] if x is not None]
        inputs = [typed[0], *parameters] if operator == "Resize" else typed
        return Node(operator, *inputs, **attributes)

    expected = node(np.float32).onnxruntime()[0].astype(dtype)
    assert_same(node(dtype).plait(), [expected], rtol=1e-3 if dtype == np.float16 else 1e-4)


def test_convolution_over_four_axes():
    node = Node("Conv", normal(1, 2, 3, 4, 3, 5), normal(3, 2, 2, 2, 1, 3), strides=[1, 2, 1, 2])
    assert_same(node.plait(), node.reference())


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_conv_transpose_adds_what_is_missing_at_the_end(auto_pad):
    inputs = floats(1, 2).reshape(1, 1, 2), floats(10).reshape(1, 1, 1), floats(5)
    (y,) = Node("ConvTranspose", *inputs, strides=[3], auto_pad=auto_pad).plait()
    assert y.tolist() == [[[15, 5, 5, 25, 5, 5]]]


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "attributes",
    [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID", "ceil_mode": 1}],
)
def test_auto_pad_neither_crops_nor_overhangs(operator, attributes):
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 8)
    (y,) = Node(operator, x, kernel_shape=[1], strides=[4], symbolic=True, **attributes).plait()
    assert y.tolist() == [[[0, 4]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_other_element_is_read_in_whole_vectors_and_tails(dtype):
    node = Node(
        "MaxPool", normal(1, 1, 1, dtype=dtype), kernel_shape=[1], strides=[2], symbolic=True
    )
    model = load(node.model)
    for length in range(1, 70):
        x = normal(1, 2, length, dtype=dtype)
        np.testing.assert_array_equal(np.asarray(model({"x0": x})["y0"]), x[..., ::2])


def test_max_pool_propagates_nan():
    x = floats(1, np.nan, 3, 2, -np.inf, -np.inf).reshape(1, 1, 6)
    y, places = Node("MaxPool", x, kernel_shape=[2], strides=[2], outputs=2).plait()
    np.testing.assert_array_equal(y.ravel(), [np.nan, 3, -np.inf])
    assert places.ravel().tolist() == [1, 2, 4]


def test_max_unpool_undoes_max_pool():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, places = Node("MaxPool", IMAGES, outputs=2, **window).plait()
    node = Node("MaxUnpool", y, places, np.int64(IMAGES.shape), **window)
    assert_same(node.plait(), node.reference())


def test_col2im_with_strides_dilations_and_pads():
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    inputs = normal(2, 12, 4 * 18), ints(7, 19), ints(3, 2)
    node = Node("Col2Im", *inputs, constants=(1, 2), symbolic=True, **window)
    assert_same(node.plait(), node.onnxruntime())


def test_deform_conv_with_groups():
    inputs = IMAGES, normal(6, 2, 2, 3), normal(2, 24, 4, 17) * 2, normal(6), normal(2, 12, 4, 17)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 1]}
    node = Node("DeformConv", *inputs, group=2, offset_group=2, symbolic=True, **window)
    assert_same(node.plait(), node.onnxruntime())


def test_deform_conv_without_offsets_is_conv_in_three_dimensions():
    x, weight = normal(1, 2, 4, 5, 6), normal(3, 2, 2, 2, 3)
    node = Node("DeformConv", x, weight, np.zeros((1, 36, 3, 4, 4), np.float32))
    assert_same(node.plait(), Node("Conv", x, weight).onnxruntime())


def test_batch_normalization_for_each_element():
    parameters = [uniform(0.5, 2 + n, 4, 7, 19) for n in range(4)]
    node = Node("BatchNormalization", IMAGES, *parameters, opset=7, spatial=0)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize(("opset", "attributes"), [(6, {"is_test": 0}), (9, {})])
def test_old_batch_normalization_in_training(opset, attributes):
    old = Node("BatchNormalization", IMAGES, *CHANNELS, opset=opset, outputs=5, **attributes)
    new = Node("BatchNormalization", IMAGES, *CHANNELS, outputs=3, training_mode=1)
    assert_same(old.plait(), [*new.reference(), IMAGES.mean((0, 2, 3)), IMAGES.var((0, 2, 3))])


def test_group_normalization_18_scales_each_group():
    gain, bias = floats(2, -3), floats(1, 5)
    old = Node("GroupNormalization", IMAGES, gain, bias, num_groups=2, opset=18)
    new = Node("GroupNormalization", IMAGES, gain.repeat(2), bias.repeat(2), num_groups=2)
    assert_same(old.plait(), new.reference())


@pytest.mark.parametrize("size", [2, 4, 2**40])
def test_lrn_reaches_further_up_than_down(size):
    (y,) = Node("LRN", IMAGES, size=size, alpha=float(size), beta=1.0).plait()
    spans = [IMAGES[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(4)]
    assert_same([y], [IMAGES / (1 + np.stack([(span**2).sum(1) for span in spans], 1))])


def test_mean_variance_normalization_does_not_cancel():
    node = Node("MeanVarianceNormalization", floats(50000, 50002, 50004, 50006), axes=[0])
    assert_same(node.plait(), [floats(-1.341641, -0.447214, 0.447214, 1.341641)])


def test_pad_reflects_past_the_far_end():
    (y,) = Node("Pad", ints(1, 2, 3), ints(7, 5), mode="reflect").plait()
    np.testing.assert_array_equal(y, np.pad([1, 2, 3], (7, 5), "reflect"))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
)
def test_grid_sample_far_outside(mode, padding, corners):
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    node = Node("GridSample", IMAGES, uniform(-4, 4, 2, 5, 17, 2), symbolic=True, **options)
    assert_same(node.plait(), node.onnxruntime(), atol=1e-4)


@pytest.mark.parametrize("rank", [1, 4])
def test_grid_sample_in_any_rank(rank):
    node = Node("GridSample", normal(1, 2, *[3] * rank), uniform(-1.2, 1.2, 1, *[2] * rank, rank))
    assert_same(node.plait(), node.reference())


def test_grid_sample_at_coordinates_that_are_not_finite():
    x = floats(1, 2, np.inf).reshape(1, 1, 3)
    grid = floats(-np.inf, 1e30, np.nan).reshape(1, 3, 1)
    np.testing.assert_array_equal(Node("GridSample", x, grid).plait()[0].ravel(), [0, 0, np.nan])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(mode, opset, ratio):
    options = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
    node = Node("RoiAlign", IMAGES, REGIONS, OWNERS, opset=opset, symbolic=True, **options)
    model = load(node.model)
    for count in [5, 2, 0]:
        node.feed |= {"x1": REGIONS[:count], "x2": OWNERS[:count]}
        assert_same([np.asarray(model(node.feed)["y0"])], node.onnxruntime())
    assert model.compile_count == 1


def test_roi_align_samples_a_huge_region_only_where_the_image_is():
    node = Node("RoiAlign", IMAGES, np.float32([[-300, -200, 400, 100]]), ints(1), opset=16)
    assert_same(node.plait(), node.onnxruntime(), rtol=1e-3, atol=1e-8)
    node.feed["x1"] *= 1e6
    assert np.abs(node.plait()[0]).max() < 1e-9


def test_max_roi_pool():
    regions = np.column_stack([OWNERS, REGIONS * 2 + 1]).astype(np.float32)
    node = Node("MaxRoiPool", IMAGES, regions, pooled_shape=[2, 3], spatial_scale=0.5, opset=11)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize("limit", [3, 2**63 - 1])
def test_non_max_suppression(centered, limit):
    def inputs(count, threshold):
        scores = uniform(0, 1, 2, 3, count).round(1)
        return uniform(0, 9, 2, count, 4), scores, ints(limit), floats(0.3), floats(threshold)

    options = {"center_point_box": centered, "constants": [2], "symbolic": True}
    model = load(Node("NonMaxSuppression", *inputs(1, 0), **options).model)
    for count, threshold in [(67, 0.2), (0, 0.2), (5, 2), (1, -1)]:
        node = Node("NonMaxSuppression", *inputs(count, threshold), **options)
        assert_same([np.asarray(model(node.feed)["y0"])], node.onnxruntime())
    assert model.compile_count == 1


FILTERS = normal(4, 4, 3, 3)


@pytest.mark.parametrize(
    ("message", "operator", "inputs", "attributes"),
    [
        ("another rank", "Conv", [normal(4, 4, 3)], {}),
        ("kernel_shape", "Conv", [FILTERS], {"kernel_shape": [3]}),
        ("stride must be", "Conv", [FILTERS], {"strides": [0, 1]}),
        ("pads must have 4", "Conv", [FILTERS], {"pads": [1, 1]}),
        ("groups do not divide", "Conv", [FILTERS], {"group": 0}),
        ("output_shape must have", "ConvTranspose", [FILTERS], {"output_shape": [9]}),
        ("offset groups", "DeformConv", [FILTERS, IMAGES], {"offset_group": 0}),
        ("holds no blocks", "Col2Im", [ints(4, 4), ints(2, 2)], {}),
        ("each spatial axis", "MaxPool", [], {"kernel_shape": [2]}),
        ("does not fit", "AveragePool", [], {"kernel_shape": [9, 2]}),
        ("p must be", "LpPool", [], {"kernel_shape": [2, 2], "p": 0}),
        ("out of range", "MaxUnpool", [np.full(IMAGES.shape, 2**40)], {"kernel_shape": [2, 2]}),
        ("the variance", "BatchNormalization", [*CHANNELS[:3], normal(3)], {}),
        ("num_groups", "GroupNormalization", CHANNELS[:2], {"num_groups": 0}),
        ("size must be", "LRN", [], {"size": -1}),
        ("two counts", "Pad", [ints(1, 1)], {}),
        ("below size 0", "Pad", [ints(0, 0, -5, 0, 0, 0, -5, 0)], {"mode": "edge"}),
        ("blocksize", "DepthToSpace", [], {"blocksize": 0}),
        ("does not divide", "SpaceToDepth", [], {"blocksize": 2}),
        ("either scales or sizes", "Resize", [], {}),
        ("scales to have the shape .4.", "Resize", [None, floats(2, 2)], {}),
        ("a scale must be", "Resize", [None, floats(1, 1, np.nan, 0)], {}),
        ("negative", "Resize", [None, None, ints(2, 4, -1, 3)], {}),
        ("no grid", "GridSample", [normal(2, 3, 3, 3)], {}),
        ("out of range", "RoiAlign", [REGIONS, OWNERS + 1], {}),
        ("output size", "RoiAlign", [REGIONS, OWNERS], {"output_width": 0}),
        ("pooled shape", "MaxRoiPool", [normal(1, 5)], {}),
        ("rank 3", "NonMaxSuppression", [IMAGES], {}),
    ],
)
def test_malformed_nodes_are_refused(message, operator, inputs, attributes):
    with pytest.raises(plait.ArgumentError, match=message):
        Node(operator, IMAGES, *inputs, **attributes).plait()
