"""The suite's nodes with something wrong in them. Each gives a result or an error of Plait's."""

import collections
import contextlib
import copy
import random

import numpy as np
import onnx

import plait
from tests.support import EVERYTHING
from tests.support.onnx_graphs import declare, load
from tests.support.onnx_suite import CASES, as_data

INTEGERS = [0, 1, 2, 3, 17, -1, -2, -100, 2**62, 2**63 - 1, -(2**63)]
REALS = [0, -1, 1e30, np.inf, np.nan]


def change_an_attribute(draw, model, feed):
    for attribute in some(draw, model.graph.node[0].attribute):
        if attribute.type == attribute.INT:
            attribute.i = draw.choice(INTEGERS)
        elif attribute.type == attribute.FLOAT:
            attribute.f = draw.choice(REALS)
        elif attribute.ints:
            attribute.ints[draw.randrange(len(attribute.ints))] = draw.choice(INTEGERS)


def shorten_a_list(draw, model, feed):
    for attribute in some(draw, model.graph.node[0].attribute):
        for elements in (attribute.ints, attribute.floats, attribute.strings):
            del elements[-1:]


def change_an_operand(draw, model, feed):
    operands = model.graph.node[0].input
    for position in some(draw, range(len(operands))):
        operands[position] = draw.choice(["", operands[0]])


def change_the_opset(draw, model, feed):
    model.opset_import[0].version = draw.randint(1, onnx.defs.onnx_opset_version())


def change_an_input(draw, model, feed):
    for value in some(draw, model.graph.input):
        x = feed[value.name]
        if value.type.HasField("tensor_type") and x.size and x.dtype.kind in "fi":
            x = feed[value.name] = draw.choice([resized, retyped, with_odd_value])(draw, x)
            value.CopyFrom(declare(value.name, x.dtype, x.shape))


def resized(draw, x):
    shape = list(x.shape)
    start = draw.randint(0, x.ndim)
    shape[start : start + 1] = draw.choices([0, 1, 2, 5], k=draw.choice([0, 1, 1, 2]))
    return np.resize(x, shape)


def retyped(draw, x):
    return x.astype(draw.choice(["f2", "f8", "i4", "i8", "u1", "?", "c8"]))


def with_odd_value(draw, x):
    changed = x.copy()
    value = np.array(draw.choice(INTEGERS if x.dtype.kind == "i" else REALS))
    changed.flat[draw.randrange(x.size)] = value.astype(x.dtype)
    return changed


def some(draw, items):
    """One of them, unless there is none."""
    return draw.sample(list(items), min(1, len(items)))


CHANGES = [change_an_attribute, shorten_a_list, change_an_operand, change_the_opset]


def test_a_damaged_node_never_ends_the_process():
    cases = collections.defaultdict(list)
    for _, case in sorted(CASES["node"].items()):
        operator = case.model.graph.node[0].op_type
        # A loop may rightly run for as many rounds as an odd value asks.
        if len(case.model.graph.node) == 1 and operator != "Loop":
            cases[operator].append(case)
    draw, results = random.Random(0), 0
    rounds = 10000 if EVERYTHING else 500
    for _ in range(rounds):
        case = draw.choice(draw.choice(list(cases.values())))
        model = copy.deepcopy(case.model)
        inputs = zip(model.graph.input, case.data_sets[0][0], strict=True)
        feed = {value.name: as_data(x) for value, x in inputs}
        for output in model.graph.output:
            output.ClearField("type")
        with np.errstate(all="ignore"):
            draw.choice(CHANGES + [change_an_input] * 4)(draw, model, feed)
        with contextlib.suppress(plait.Error):
            load(model)(feed)
            results += 1
    assert 0.1 * rounds < results < 0.9 * rounds
