"""The node tests that ship in the `onnx` package: each is right, or is refused as unsupported."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from support import load, relative_error

import plait

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases(None)

MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
DOCUMENTED = set(re.findall(r"`(\w+)`", MANUAL.split("## Operators")[1].split("###")[0]))

# What a documented operator may still refuse. docs/onnx.md has the same list.
LIMITS = r"element type|only tensors|training mode|\"mode\" is|outside 7 to"


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def operators(graph):
    for node in graph.node:
        yield node.op_type if node.domain in ("", "ai.onnx") else node.domain
        for attribute in node.attribute:
            yield from operators(attribute.g)


def check(case, device):
    model = load(case.model, device=device)
    for inputs, outputs in case.data_sets:
        feed = {info.name: as_array(x) for info, x in zip(model.inputs, inputs, strict=True)}
        if "small_log_probability" in case.name and "expanded" in case.name:
            # These spell out log(sum(exp(x))), which as written cannot give LogSoftmax's answer.
            outputs = ReferenceEvaluator(case.model).run(None, feed)
        for actual, expected in zip(model(feed).values(), map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            ours, theirs = np.asarray(actual, np.float64), expected.astype(np.float64)
            if "attention" in case.name and expected.dtype.name in ("float16", "bfloat16"):
                # The suite rounds after each step, where Plait accumulates in float32.
                assert relative_error(ours, theirs) < 1e-2
            else:
                np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=case.atol)


SUPPORTED = [case for case in CASES if set(operators(case.model.graph)) <= DOCUMENTED]


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("case", SUPPORTED, ids=lambda case: case.name)
def test_documented_operator(case, device):
    try:
        check(case, device)
    except plait.UnsupportedError as error:
        if not re.search(LIMITS, str(error)):
            raise
        pytest.skip("a documented limit")


def test_every_other_case_is_refused():
    names = {case.name for case in SUPPORTED}
    for case in CASES:
        if case.name not in names:
            with pytest.raises(plait.UnsupportedError):
                load(case.model)


def test_every_documented_operator_has_a_case():
    assert {name for case in SUPPORTED for name in operators(case.model.graph)} == DOCUMENTED
