"""What must be there, and what is generated from it."""

import inspect
import runpy

import plait as pl
from tests.support import ROOT, cases
from tests.support.listed_names import LISTED


def test_every_listed_name_has_a_case():
    covered = {
        name
        for table in cases.by_family().values()
        for case in table
        for name in case.covers.split()
    }
    assert covered == {name for names in LISTED.values() for name in names.split()}


def test_generated_files_are_current():
    for path, contents in runpy.run_path(ROOT / "tools" / "generate.py")[
        "generated_files"
    ]().items():
        assert (ROOT / path).read_text() == contents, f"`make format` will bring {path} up to date"


def test_every_public_function_has_a_docstring():
    for module in (pl, pl.distributed, pl.fft, pl.linalg, pl.nn, pl.optim, pl.random, pl.special):
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_"):
                prose = [
                    line
                    for line in (inspect.getdoc(value) or "").splitlines()
                    if line and not line.startswith(f"{name}(")
                ]
                assert prose, f"{module.__name__}.{name}"
