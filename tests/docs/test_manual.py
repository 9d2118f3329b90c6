"""The README and docs/: their examples run, and what they refer to exists."""

import functools
import multiprocessing
import os
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import plait as pl
from tests.support import ROOT, manual
from tests.support.encoders import Encoder, padded_batch
from tests.support.manual import BUILD, FENCE, NOT_RUN, PAGES, Block, blocks_of, examples_of

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
SETTINGS = {
    "ASCEND_HOME_PATH": str(BUILD / "tests" / "mocks" / "cann" / "current"),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    # A second thread would spin through every `plait bench`.
    "PLAIT_THREADS": "1",
}


@pytest.fixture(scope="module")
def cpp_program(tmp_path_factory):
    return manual.build_cpp(tmp_path_factory.mktemp("manual") / "blocks")


@pytest.fixture(scope="module")
def encoder():
    return Encoder(layers=1, width=16, heads=2, hidden=32).build().SerializeToString()


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_the_examples_run_and_print_what_is_shown(page, encoder, cpp_program, tmp_path, request):
    (tmp_path / "model.onnx").write_bytes(encoder)
    np.savez(tmp_path / "inputs.npz", **padded_batch(1, 4))
    (tmp_path / "build").symlink_to(BUILD)
    if any("minilm.onnx" in block.code for block in examples_of(page)):
        (tmp_path / "minilm.onnx").symlink_to(request.getfixturevalue("minilm"))
    # Examples register operators and open devices for good, so each page gets a process. Those
    # that a server forks share its imports, which take longer than most pages.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([manual.__name__])
    with ProcessPoolExecutor(1, context) as process:
        process.submit(manual.run_page, page, tmp_path, os.environ | SETTINGS, cpp_program).result()


@pytest.mark.parametrize(
    ("block", "failure"),
    [
        (Block("README.md", 1, "python", "print(1)\n", "2\n"), AssertionError),
        (Block("README.md", 1, "sh", "false && true\ntrue\n"), subprocess.CalledProcessError),
        (Block("README.md", 1, "", "anything\n"), AssertionError),
    ],
    ids=["wrong output", "failing command", "no language"],
)
def test_a_bad_example_fails(block, failure):
    with pytest.raises(failure):
        manual.run_examples([block])


def test_each_command_that_is_not_run_is_still_in_the_manual():
    commands = [line for block in BLOCKS for line in block.commands]
    assert [start for start in NOT_RUN if not any(x.startswith(start) for x in commands)] == []


@pytest.mark.parametrize("block", [x for x in BLOCKS if x.is_quotation], ids=lambda x: x.file)
def test_a_quotation_is_in_its_file(block):
    quoted = block.code.partition("\n")[2]
    assert " ".join(quoted.split()) in " ".join((ROOT / block.file).read_text().split()), block


def prose_of(path):
    return FENCE.sub("", (ROOT / path).read_text())


def spans_of(page):
    return re.findall(r"`([^`]+)`", prose_of(page))


def links_of(page):
    return re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]+`", "", prose_of(page)))


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in links_of(page):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            path = (ROOT / page).parent / name if name else ROOT / page
            assert path.exists(), link
            assert not anchor or anchor in anchors_of(path), link


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links_of("README.md")) == {"README.md"}


def test_make_targets_exist():
    targets = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    commands = [line for block in BLOCKS for line in block.commands]
    commands += [span for page in PAGES for span in spans_of(page)]
    named = {name for line in commands for name in re.findall(r"(?:^|&& )make\s+([\w-]+)", line)}
    assert named
    assert named - set(targets) == set()


@pytest.mark.parametrize("page", PAGES)
def test_paths_and_python_names_exist(page):
    for span in spans_of(page):
        if re.fullmatch(r"(bench|cli|docs|examples|include|python|src|tests|tools)/\S*", span):
            assert any(ROOT.glob(span)), span
        for header in re.findall(r"<(plait/\w+\.h)>", span):
            assert (ROOT / "include" / header).exists(), span
        for name in re.findall(r"\bpl\.([\w.]*\w)", span):
            functools.reduce(getattr, name.split("."), pl)
