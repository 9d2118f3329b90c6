"""The whole suite of the `onnx` package. A case passes, or it is listed here with its reason."""

import copy
import functools
import os

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_suite import CASES, Runner, Suite
from support import relative_error

import plait
from plait.onnx import backend

# Each gets an UnsupportedError that has these words.
REFUSED = {
    # Gradients come from `plait.grad`, which takes a loaded model.
    "test_gradient_of_add": "Gradient",
    "test_gradient_of_add_and_mul": "Gradient",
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
ROUNDED_AT_EACH_STEP = []

# These spell out log(sum(exp(x))), which as written cannot give LogSoftmax's answer.
NOT_WHAT_THEY_SPELL = []

LISTED = {*REFUSED, *BERNOULLI, *DROPOUT, *ROUNDED_AT_EACH_STEP, *NOT_WHAT_THEY_SPELL}
QUICK_LIGHT_MODELS = ["test_shufflenet", "test_squeezenet"]
DEVICES = ["CPU", "reference"] if os.environ.get("PLAIT_TEST_ALL") else ["CPU"]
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
    assert_frequency(draws, probabilities)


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
