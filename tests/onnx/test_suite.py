"""The whole suite of the `onnx` package. A case passes, or it is listed here with its reason."""

import copy
import functools
import random
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import plait
from plait.onnx import backend
from tests.support import EVERYTHING, ROOT, SAMPLE_SEED
from tests.support.checks import relative_error
from tests.support.onnx_nodes import saved_by_onnxruntime
from tests.support.onnx_suite import CASES, Runner, Suite, as_data

pytestmark = pytest.mark.portable(one_in=80)

# Each gets an UnsupportedError that has these words.
REFUSED = {
    # Gradients come from `plait.grad`, which takes a loaded model.
    "test_gradient_of_add": "Gradient",
    "test_gradient_of_add_and_mul": "Gradient",
    # It would take a library for each of seven image formats.
    **{name: "ImageDecoder" for name in CASES["node"] if name.startswith("test_image_decoder_")},
}

# The expected values are the draws of NumPy's generator, which the specification does not ask for.
BERNOULLI = [
    f"test_bernoulli{variant}{form}"
    for variant in ("", "_double", "_seed")
    for form in ("", "_expanded")
]
DROPOUT = [
    f"test_training_dropout{variant}" for variant in ("", "_mask", "_default", "_default_mask")
]

# The expected values are rounded to a half type after each step, where Plait stays in float32.
ROUNDED_AT_EACH_STEP = ["test_attention_4d_causal_fp16_expanded"]

# These spell out log(sum(exp(x))), which as written cannot give LogSoftmax's answer.
NOT_WHAT_THEY_SPELL = [
    f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}"
    for dtype in ("float16", "float32", "float64")
    for axis in (-1, 0, 1)
    for version in ("", "_ver18")
]

# Where the answer is 0, these expect a rounding error that is larger than their own tolerance.
INEXACT_ZEROS = ["test_dft_inverse", "test_dft_inverse_opset19"]

# This counts what ceil_mode adds as padding, which neither PyTorch nor ONNX Runtime does.
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

LISTED = {
    *REFUSED,
    *BERNOULLI,
    *DROPOUT,
    *ROUNDED_AT_EACH_STEP,
    *NOT_WHAT_THEY_SPELL,
    *INEXACT_ZEROS,
    OVERHANG,
}
QUICK_LIGHT_MODELS = ["test_shufflenet", "test_squeezenet"]
DEVICES = ["CPU", "reference"] if EVERYTHING else ["CPU"]
DRAWS = 10000


@functools.cache
def suite(device):
    return Suite(functools.partial(backend.prepare, device=device))


@functools.cache
def failure(name, device):
    """Remembered, so that the score does not run each case again."""
    try:
        suite(device).run(name)
    except Exception as error:
        return error
    return None


def require_pass(name, device):
    if error := failure(name, device):
        raise error


def unlisted(kind):
    return sorted(CASES[kind].keys() - LISTED)


@pytest.mark.parametrize("name", unlisted("node") + unlisted("simple"))
@pytest.mark.parametrize("device", DEVICES)
def test_case(name, device):
    require_pass(name, device)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK_LIGHT_MODELS else [pytest.mark.slow])
        for name in unlisted("light")
    ],
)
def test_light_model(name):
    require_pass(name, "CPU")


def with_open_sizes(graph, feed):
    for value in graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    return feed


def with_inputs_as_constants(graph, feed):
    """Returns the sequences and optionals, which cannot be initializers."""
    for value in list(graph.input):
        if value.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(feed.pop(value.name), value.name))
            graph.input.remove(value)
    return feed


@pytest.mark.parametrize(
    "name",
    unlisted("node") if EVERYTHING else random.Random(SAMPLE_SEED).sample(unlisted("node"), 100),
)
@pytest.mark.parametrize("change", [with_open_sizes, with_inputs_as_constants])
def test_case_in_another_form(name, change):
    case = CASES["node"][name]
    model = copy.deepcopy(case.model)
    inputs, outputs = (list(map(as_data, values)) for values in case.data_sets[0])
    feed = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    feed = change(model.graph, feed)
    Runner.assert_similar_outputs(outputs, backend.run_model(model, feed), case.rtol, case.atol)


@pytest.mark.parametrize(
    "name",
    unlisted("node")
    if EVERYTHING
    else random.Random(SAMPLE_SEED + 1).sample(unlisted("node"), 100),
)
@pytest.mark.parametrize("has_weights", [False, True] if EVERYTHING else [False])
def test_case_as_onnx_runtime_saves_it(name, has_weights):
    case = CASES["node"][name]
    model = copy.deepcopy(case.model)
    inputs, outputs = (list(map(as_data, values)) for values in case.data_sets[0])
    feed = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    # Constant operands let the optimiser rewrite a node, and one input keeps it from folding it.
    for value in list(model.graph.input)[1:] if has_weights else []:
        if value.type.HasField("tensor_type"):
            model.graph.initializer.append(
                numpy_helper.from_array(feed.pop(value.name), value.name)
            )
            model.graph.input.remove(value)
    try:
        saved = saved_by_onnxruntime(model)
    except Exception as error:
        if "ONNXRuntimeError" not in str(error):
            raise
        pytest.skip("ONNX Runtime cannot load it")
    Runner.assert_similar_outputs(outputs, backend.run_model(saved, feed), case.rtol, case.atol)


def test_the_manual_says_which_operators_there_are():
    manual = (ROOT / "docs" / "onnx.md").read_text()
    names = {("", schema.name) for schema in onnx.defs.get_all_schemas() if not schema.domain}
    for domain, row in re.findall(r"^\| `((?:ai|com)\.[a-z.]+)`.*?\|(.*)", manual, re.MULTILINE):
        names |= {(domain, name) for name in re.findall(r"`(\w+)`", row)}
    nodes = [onnx.helper.make_node(name, [], [f"{x}.{name}"], domain=x) for x, name in names]
    model = model_of_nodes(nodes, {domain: 1 if domain else 29 for domain, _ in names})
    with pytest.raises(plait.UnsupportedError) as caught:
        backend.prepare(model)
    assert re.findall(r'"(\S+)" \(opset', str(caught.value)) == ["ImageDecoder"]


def model_of_nodes(nodes, opsets):
    outputs = [onnx.helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
    graph = onnx.helper.make_graph(nodes, "all", [], outputs)
    return onnx.helper.make_model(graph, opset_imports=imports)


@pytest.mark.cpu_only("it would run every case again, which `make onnx-score` does")
def test_at_least_97_percent_of_the_node_cases_pass():
    passed = sum(failure(name, "CPU") is None for name in CASES["node"])
    assert passed >= 0.97 * len(CASES["node"])


@pytest.mark.parametrize("name", REFUSED)
def test_refused_case(name):
    with pytest.raises(plait.UnsupportedError, match=REFUSED[name]):
        require_pass(name, "CPU")


def draw_often(name, device):
    """The case's inputs and its results, for many copies of the first input along a new axis."""
    case = CASES["node"][name]
    model = copy.deepcopy(case.model)
    for value in (model.graph.input[0], *model.graph.output):
        dimensions = value.type.tensor_type.shape.dim
        dimensions.insert(0, type(dimensions[0])(dim_value=DRAWS))
    (((first, *others), expected),) = case.data_sets
    results = backend.run_model(model, [np.stack([first] * DRAWS), *others], device)
    assert [(y.dtype, y.shape[1:]) for y in results] == [(y.dtype, y.shape) for y in expected]
    return [first, *others], results


def assert_frequency(happened, probability):
    deviation = np.sqrt(probability * (1 - probability) / DRAWS)
    assert np.all(np.abs(happened.mean(axis=0) - probability) <= 6 * deviation)


@pytest.mark.parametrize("name", BERNOULLI)
@pytest.mark.parametrize("device", DEVICES)
def test_bernoulli_case_draws_with_its_probabilities(name, device):
    (probabilities,), (draws,) = draw_often(name, device)
    assert set(draws.flat) == {0, 1}
    # The expansion tests whether a uniform number is greater than the probability.
    assert_frequency(draws, 1 - probabilities if name.endswith("_expanded") else probabilities)


@pytest.mark.parametrize("name", DROPOUT)
@pytest.mark.parametrize("device", DEVICES)
def test_dropout_case_drops_its_share_and_scales_the_rest(name, device):
    (x, ratio, _), (y, *masks) = draw_often(name, device)
    kept = masks[0] if masks else y != 0
    np.testing.assert_allclose(y, kept * x / (1 - ratio), rtol=1e-6)
    assert_frequency(~kept, ratio)


@pytest.mark.parametrize("name", ROUNDED_AT_EACH_STEP)
@pytest.mark.parametrize("device", DEVICES)
def test_case_matches_as_half_types_do(name, device):
    case = CASES["node"][name]
    for inputs, outputs in case.data_sets:
        results = backend.run_model(case.model, inputs, device)
        for actual, expected in zip(results, outputs, strict=True):
            assert expected.dtype.name in ("float16", "bfloat16")
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert relative_error(actual.astype(float), expected.astype(float)) < 1e-2


@pytest.mark.parametrize("name", NOT_WHAT_THEY_SPELL)
@pytest.mark.parametrize("device", DEVICES)
def test_case_gives_what_its_graph_spells(name, device):
    case = CASES["node"][name]
    for inputs, _ in case.data_sets:
        feed = {value.name: x for value, x in zip(case.model.graph.input, inputs, strict=True)}
        expected = ReferenceEvaluator(case.model).run(None, feed)
        actual = backend.run_model(case.model, feed, device)
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)


@pytest.mark.parametrize("name", INEXACT_ZEROS)
@pytest.mark.parametrize("device", DEVICES)
def test_inverse_dft_case_gives_the_float64_answer(name, device):
    case = CASES["node"][name]
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    (actual,) = backend.run_model(case.model, inputs, device)
    np.testing.assert_allclose(actual, np.stack([exact.real, exact.imag], -1), case.rtol, case.atol)


@pytest.mark.parametrize("device", DEVICES)
def test_overhang_case_gives_onnx_runtimes_answer(device):
    case = CASES["node"][OVERHANG]
    (((x,), _),) = case.data_sets
    expected = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, {"x": x})
    actual = backend.run_model(case.model, [x], device)
    Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
