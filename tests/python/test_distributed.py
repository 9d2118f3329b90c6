"""Collectives and data-parallel training: in one process, and under two kinds of MPI."""

import os
import shutil
import subprocess
import sys

import pytest
import ranks
from support import EVERYTHING

import plait as pl
from plait import distributed

LAUNCHERS = {
    "Open MPI": ["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root"],
    "MPICH": ["mpirun.mpich"],
}


def launch(launcher, size, *arguments):
    program, *options = LAUNCHERS[launcher]
    if shutil.which(program) is None and not (EVERYTHING or os.environ.get("CI")):
        pytest.skip(f"{program} is not installed")
    command = [program, *options, "-n", str(size), sys.executable, ranks.__file__, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)


def check_job(launcher, size, *arguments):
    job = launch(launcher, size, *arguments)
    assert (job.returncode, job.stdout.count(f"of {size} is done")) == (0, size), job.stderr


def test_without_a_launcher_the_world_has_one_rank_and_no_mpi():
    assert (distributed.rank(), distributed.world_size()) == (0, 1)
    ranks.values()
    with open("/proc/self/maps") as maps:
        assert "libmpi" not in maps.read()


@pytest.mark.parametrize(("launcher", "size"), [("Open MPI", 2), ("MPICH", 3)])
def test_collectives_and_their_derivatives(launcher, size):
    check_job(launcher, size, "values")


@pytest.mark.parametrize("launcher", [pytest.param("Open MPI", marks=pytest.mark.slow), "MPICH"])
def test_two_ranks_reach_the_weights_of_one_process(launcher):
    check_job(launcher, 2, "training")


@pytest.mark.parametrize("about", ["size", "type", "reduction"])
def test_ranks_that_disagree_are_told(about):
    check_job("Open MPI", 2, "disagreeing", about)


@pytest.mark.parametrize("launcher", ["Open MPI", pytest.param("MPICH", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("how", "words"),
    [("killed", "signal 9"), ("raising", "has failed"), ("leaving", "the end of its program")],
)
def test_a_rank_that_dies_ends_the_job_and_leaves_a_whole_checkpoint(
    launcher, how, words, tmp_path
):
    job = launch(launcher, 2, "dying", how, tmp_path / "run.safetensors")
    assert job.returncode != 0
    assert words in job.stdout + job.stderr
    model, optimizer, _ = ranks.trainer(dict)
    state = model.state() | {"ballast": pl.ones(4 << 20)}
    assert pl.load_checkpoint(tmp_path / "run.safetensors", state, optimizer)["step"] in ("2", "3")


def test_a_launcher_whose_library_does_not_fit_is_an_error():
    program = [sys.executable, "-c", "import plait; plait.distributed.rank()"]
    settings = os.environ | {"PMI_SIZE": "4"}
    job = subprocess.run(program, env=settings, capture_output=True, text=True, check=False)
    assert "plait.Error: " in job.stderr
    assert "launcher" in job.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: distributed.all_reduce(pl.ones(2), "median"), "not median"),
        (lambda: distributed.all_reduce(True), "cannot sum bool"),
        (lambda: distributed.broadcast(pl.ones(2), 1), "no rank 1 in a world of 1"),
        (lambda: distributed.all_gather(pl.asarray(["a"])), "cannot go between ranks"),
        (lambda: distributed.reduce_scatter(pl.ones(2), 1), "axis 1"),
        (lambda: distributed.average_gradients({"w": pl.arange(2)}), '"w" is i64'),
        (lambda: distributed.average_gradients({}, bucket_bytes=0), "0 bytes"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(pl.ArgumentError, match=words):
        call()
