"""Collectives and data-parallel training: in one process, and under two kinds of MPI."""

import os
import shutil
import subprocess
import sys

import pytest

import plait as pl
from plait import distributed
from tests.support import EVERYTHING
from tests.transforms import ranks

LAUNCHERS = {
    "Open MPI": ["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root"],
    "MPICH": ["mpirun.mpich"],
}


def launch(launcher, size, *arguments, wrapper=()):
    program, *options = LAUNCHERS[launcher]
    if shutil.which(program) is None and not (EVERYTHING or os.environ.get("CI")):
        pytest.skip(f"{program} is not installed")
    command = [program, *options, "-n", str(size), *wrapper]
    command += [sys.executable, ranks.__file__, *arguments]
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


def start_alone(settings):
    program = [sys.executable, "-c", "import plait; print(plait.distributed.world_size())"]
    settings = os.environ | settings
    return subprocess.run(program, env=settings, capture_output=True, text=True, check=False)


SLURM = {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"}


@pytest.mark.parametrize(
    "settings",
    [
        {"PMI_SIZE": "4"},
        {"PMI_RANK": "0"},
        {"PMIX_RANK": "0", "LD_PRELOAD": "libmpich.so.12"},
        {"PMIX_RANK": "1", "LD_PRELOAD": "libmpich.so.12", "SLURM_STEP_NUM_TASKS": "1"},
        SLURM | {"LD_PRELOAD": "libmpich.so.12", "SLURM_STEP_NUM_TASKS": "2"},
    ],
)
def test_a_launcher_whose_library_does_not_fit_is_an_error(settings):
    if "LD_PRELOAD" in settings and shutil.which("mpirun.mpich") is None:
        pytest.skip("MPICH is not installed")
    job = start_alone(settings)
    assert "plait.Error: an MPI launcher" in job.stderr
    assert not job.stdout


def test_a_slurm_step_of_one_task_needs_no_library():
    assert start_alone(SLURM | {"SLURM_STEP_NUM_TASKS": "1"}).stdout == "1\n"


@pytest.mark.slow
def test_a_launcher_that_gives_only_ranks():
    wrapper = ["env", "-u", "OMPI_COMM_WORLD_SIZE"]
    job = launch("Open MPI", 2, "values", wrapper=wrapper)
    assert (job.returncode, job.stdout.count("of 2 is done")) == (0, 2), job.stderr
    job = launch("Open MPI", 2, "values", wrapper=[*wrapper, "LD_PRELOAD=libmpich.so.12"])
    assert "MPICH sees a world of 1" in job.stderr
    assert "is done" not in job.stdout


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
