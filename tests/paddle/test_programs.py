"""Programs that Paddle has saved, against what Paddle computes for them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from tests.support.c_programs import link_export, run_calls
from tests.support.checks import command, relative_error

# `save_programs.py tests/paddle/saved tiny control_flow` writes these, and their decomposed forms.
SAVED = Path(__file__).with_name("saved")
CASES = "arithmetic integers reductions views creation indexing padding products activations"
CASES += " convolutions pools norms interpolations control_flow sampling rounded_resizing"
CASES += " overhanging_pools exact_numbers rarer_functions aliases loop_with_a_temporary"
MODELS = ["resnet18", "mobilenet_v3", "encoder", "detector", "recognizer", "loop"]
PRIMITIVES = """
arange add subtract multiply divide less_than less_equal equal not_equal greater_equal greater_than
bitwise_and bitwise_not bitwise_or bitwise_xor exp scale matmul expand sum abs assign assign_value
concat elementwise_pow floor gather gather_nd log logical_and logical_or logical_xor logical_not max
min maximum minimum argmax argmin pow prod roll scatter scatter_nd_add tile transpose pad cumsum
put_along_axis sin cos where split split_with_num reshape erf tanh cast sign slice uniform shape
shape64 full full_int_array full_with_tensor if while rsqrt sqrt builtin.combine builtin.slice
builtin.split feed fetch builtin.set_parameter builtin.parameter builtin.constant data
builtin.shadow_output sigmoid reduce_as variance conv2d pad3d nearest_interp squeeze unsqueeze
select_input top_p_sampling tril triu cf.yield increment_
"""


def calls_in(folder):
    for number in (0, 1):
        yield (
            dict(np.load(folder / f"inputs{number}.npz")),
            list(np.load(folder / f"outputs{number}.npz").values()),
        )


def check_elements(model, folder):
    for feed, outputs in calls_in(folder):
        for (name, actual), expected in zip(model(feed).items(), outputs, strict=True):
            assert (name, actual.dtype, actual.shape) == (name, expected.dtype, expected.shape)
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.portable(one_in=1)
@pytest.mark.parametrize("name", ["tiny", "control_flow"])
def test_the_committed_programs(name):
    check_elements(pl.load(SAVED / name), SAVED / name)


def test_a_program_is_differentiated_exported_and_listed(tmp_path):
    model, (feed, (expected,)) = (
        pl.load(SAVED / "tiny" / "inference.json"),
        next(calls_in(SAVED / "tiny")),
    )
    assert model.inputs == (("x", np.float32, (None, 3, None, None)),)

    def first(x):
        return model(x=x)["fetch_name_0"][0, 0]

    gradient = np.asarray(pl.grad(first)(pl.asarray(feed["x"])))
    step = gradient / np.linalg.norm(gradient) / 100
    slope = float(first(feed["x"] + step) - first(feed["x"] - step)) * 50
    assert slope == pytest.approx(np.linalg.norm(gradient), rel=1e-2)
    pl.export(model, tmp_path / "model")
    (result,) = run_calls(
        [link_export(tmp_path / "model")], tmp_path / "model.safetensors", [[feed["x"]]]
    )
    assert relative_error(result["fetch_name_0"], expected) < 1e-5
    assert "1 conv2d" in command("info", SAVED / "tiny" / "inference.pdiparams").stdout


def operation(kind, inputs, results, **attributes):
    declared = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [-1, 3], "NCHW", [], 0]}
    return {
        "#": kind,
        "A": [{"N": name, "AT": {"D": value}} for name, value in attributes.items()],
        "I": [{"%": number} for number in inputs],
        "O": [{"%": number, "TT": declared} for number in results],
    }


def write_program(folder, *operations):
    regions = [{"blocks": [{"args": [], "ops": list(operations)}]}]
    whole = {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": regions}}
    (folder / "inference.json").write_text(json.dumps(whole))
    return folder


INPUT = operation("1.feed", [], [1], name="x")


def nested(depth):
    block = {"blocks": [{"args": [], "ops": [nested(depth - 1)] if depth else []}]}
    return operation("1.if", [1], []) | {"regions": [block]}


@pytest.mark.parametrize(
    ("operations", "kind", "message"),
    [
        (
            [operation("1.roi_align", [1], [2]), operation("1.yolo_box", [1], [3])],
            pl.UnsupportedError,
            "roi_align.*yolo_box",
        ),
        ([operation("1.exp", [1], [2], base=2)], pl.UnsupportedError, 'attribute "base"'),
        ([operation("1.exp", [9], [2])], pl.FormatError, "%9 is not defined"),
        (
            [operation("0.combine", [1, 1], [2]), operation("1.exp", [2], [3])],
            pl.FormatError,
            "input 0 is a list",
        ),
        ([operation("1.softmax", [1], [2], axis="last")], pl.FormatError, '"axis".*"softmax"'),
        ([{"#": "1.exp"}], pl.FormatError, "is damaged"),
        ([nested(65)], pl.UnsupportedError, "limit of 64"),
        ([{"O": 0}] * 10**6, pl.UnsupportedError, "limit of 1000000 nodes"),
    ],
)
def test_a_program_that_cannot_run_is_refused(operations, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        pl.load(write_program(tmp_path, INPUT, *operations))


def test_wrong_files_are_named(tmp_path):
    folder = shutil.copytree(SAVED / "tiny", tmp_path / "tiny")
    weights = (folder / "inference.pdiparams").read_bytes()
    for contents, message in [(weights[:-1], "lacks the weight"), (weights + b"0", "more weights")]:
        (folder / "inference.pdiparams").write_bytes(contents)
        with pytest.raises(pl.FormatError, match=message):
            pl.load(folder)
    (folder / "inference.json").rename(folder / "inference.pdmodel")
    for source in (folder, folder / "inference.pdmodel"):
        with pytest.raises(pl.FormatError, match=r"old format.*paddle\.jit\.save"):
            pl.load(source)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("paddle"), Path(__file__).with_name("save_programs.py")
    subprocess.run([os.environ["PADDLE_PYTHON"], script, folder], check=True, capture_output=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("form", ["", "primitives"])
@pytest.mark.parametrize("name", CASES.split())
def test_operators(fresh, name, form):
    check_elements(pl.load(fresh / name / form), fresh / name)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["by_hand", "by_hand/optimized", "selection"])
def test_programs_that_were_built_optimised_or_translated(fresh, path):
    check_elements(pl.load(fresh / path), fresh / Path(path).parts[0])


@pytest.mark.slow
def test_top_p_sampling(fresh):
    """Paddle's build for CPUs cannot run it, so the shares of the draws are checked."""
    x = np.float32([[0.2, 0.5, 0.3]]).repeat(4000, 0)
    model = pl.load(fresh / "top_p", seed=0)
    values, places = map(np.asarray, model(x=x, ps=np.full((4000, 1), 0.7, "f")).values())
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))
    assert set(places.flat) == {1, 2}
    assert np.mean(places == 1) == pytest.approx(0.5 / 0.8, abs=0.03)


@pytest.mark.slow
def test_paddle_saves_no_other_primitives_than_those_that_were_run(fresh):
    """`by_hand` sets a parameter and the predictor folds its constants, but no file shows that."""
    listed = (command("info", path, "--json").stdout for path in fresh.glob("**/*.json"))
    seen = {name for summary in listed for name in json.loads(summary)["operators"]}
    assert set(PRIMITIVES.split()) - seen == {"builtin.constant", "builtin.set_parameter"}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["", "primitives"])
@pytest.mark.parametrize("name", MODELS)
def test_models_at_two_sizes_in_one_compile(fresh, name, form):
    model = pl.load(fresh / name / form)
    for feed, (expected,) in calls_in(fresh / name):
        assert relative_error(*model(feed).values(), expected) < 1e-4
    assert model.compile_count == 1
