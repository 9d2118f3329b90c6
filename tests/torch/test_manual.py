"""The examples of the README and docs/ that use PyTorch. tests/docs runs the others."""

import pytest

from plait.torch import _schedule
from tests.support.manual import PAGES, examples_of, run_examples

# What `torchrun` would set for a job of one rank, on any free port of this machine.
ONE_RANK = {
    "RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page, with_pytorch=True)])
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ONE_RANK.items():
        monkeypatch.setenv(name, value)
    # A fallback is reported once in a process, and other tests have them too.
    monkeypatch.setattr(_schedule, "_reported", set())
    run_examples(examples_of(page, with_pytorch=True))
