"""The wheels that travel: to glibc 2.28, to a later Python than built them, and to AArch64.

QEMU runs the AArch64 code. Both kinds get their C library from the sysroot of the build.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
from tests.support import ROOT, SAMPLE_SEED
from tests.support.checks import relative_error
from tests.support.encoders import padded_batch

pytestmark = pytest.mark.slow

SETTINGS = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
SETTINGS["PLAIT_TEST_ALL"] = ""
TEST_PACKAGES = ["gguf", "huggingface_hub", "onnx", "pytest", "safetensors", "scipy", "tokenizers"]
# These have no dot products, the usual ones, and those of matrices too.
ARM_PROCESSORS = ["cortex-a72", "neoverse-n1", "max,sve=off,pauth=off"]


def call(*words, **settings):
    subprocess.run(list(map(str, words)), check=True, cwd=ROOT, env=SETTINGS | settings)


def install_python(folder, version, platform="linux-64"):
    choice = ["--channel", "conda-forge", "--platform", platform, f"python={version}", "libstdcxx"]
    call("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *choice)
    return folder / "bin" / f"python{version}"


class Installation:
    """A new wheel in a Python of conda-forge's, with what some of the tests need."""

    def __init__(self, folder, architecture, version, platform):
        builder = install_python(folder / "builder", "3.12")
        call(ROOT / "tools" / "wheel" / "build.sh", builder, folder, architecture)
        (self.wheel,) = folder.glob("*.whl")
        self.python = install_python(folder / "python", version, platform)
        self.build, self.site = ROOT / f"build-wheel-{architecture}", folder / "site"
        self.sysroot = (self.build / "sysroot").resolve()
        tags = [f"--platform=manylinux_2_{n}_{architecture}" for n in range(17, 29)]
        tags += [f"--platform=manylinux2014_{architecture}", f"--python-version={version}"]
        options = ["--quiet", "--only-binary=:all:", "--no-compile", "--target", self.site, *tags]
        call(sys.executable, "-m", "pip", "install", *options, self.wheel, *TEST_PACKAGES)
        self.libraries = f"{self.sysroot}/lib64:{folder}/python/lib"

    def run(self, launcher, *words):
        call(*launcher, self.python, *words, PYTHONPATH=str(self.site))

    def check_minilm(self, launcher, minilm, folder):
        feed = padded_batch(2, 9)
        np.savez(folder / "in.npz", **feed)
        program = (
            "import os, sys, numpy as np, plait\n"
            "assert os.confstr('CS_GNU_LIBC_VERSION') == 'glibc 2.28'\n"
            "(states,) = plait.load(sys.argv[1])(np.load(sys.argv[2])).values()\n"
            "np.save(sys.argv[3], states)"
        )
        self.run(launcher, "-c", program, minilm, folder / "in.npz", folder / "python.npy")
        call(
            *launcher,
            self.site / "plait" / "plait",
            "run",
            minilm,
            folder / "in.npz",
            "-o",
            folder / "command.npy",
        )
        expected = np.asarray(plait.load(minilm)(feed)["last_hidden_state"])
        for name in ("python.npy", "command.npy"):
            assert relative_error(np.load(folder / name), expected) < 1e-5


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("x86"), "x86_64", "3.13", "linux-64")


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("arm"), "aarch64", "3.12", "linux-aarch64")


def emulator(arm, processor):
    return [
        "qemu-aarch64",
        "-cpu",
        processor,
        "-L",
        arm.sysroot,
        "-E",
        f"LD_LIBRARY_PATH={arm.libraries}",
    ]


def test_the_wheels_have_their_tags(x86, arm):
    for wheel, architecture in ((x86.wheel, "x86_64"), (arm.wheel, "aarch64")):
        assert re.search(rf"-cp312-abi3-manylinux_2_2[78]_{architecture}", wheel.name)
        assert wheel.stat().st_size < 30e6


def test_minilm_on_an_old_glibc(x86, minilm, tmp_path):
    loader = [x86.sysroot / "lib64" / "ld-linux-x86-64.so.2", "--library-path", x86.libraries]
    x86.check_minilm(loader, minilm, tmp_path)


def test_what_the_stable_abi_does_in_other_ways(x86):
    files = ["transforms/test_jit.py", "ops/test_arrays.py", "ops/test_indexing.py"]
    x86.run([], "-m", "pytest", "-p", "no:cacheprovider", *(Path("tests", name) for name in files))


@pytest.mark.parametrize("processor", ARM_PROCESSORS[:2])
def test_minilm_on_aarch64(arm, processor, minilm, tmp_path):
    arm.check_minilm(emulator(arm, processor), minilm, tmp_path)


@pytest.mark.parametrize("processor", ARM_PROCESSORS)
def test_quantised_weights_on_aarch64(arm, processor):
    chosen = (
        "multiplies_as_int8 or saturate or chooses or whole_text or near_the_floats or bits_depend"
    )
    files = ["tests/ops/test_packed_matrix.py", "tests/lm/test_generation.py"]
    arm.run(
        emulator(arm, processor), "-m", "pytest", "-p", "no:cacheprovider", *files, "-k", chosen
    )


def test_a_sample_of_the_operator_table_on_aarch64(arm):
    sample = ["tests/ops/test_operators.py", f"--shard={SAMPLE_SEED % 8}/8"]
    arm.run(emulator(arm, ARM_PROCESSORS[1]), "-m", "pytest", "-p", "no:cacheprovider", *sample)


def test_random_graphs_on_aarch64(arm):
    toolchain = {"PLAIT_ARCHITECTURE": "aarch64", "PLAIT_SYSROOT": str(arm.sysroot)}
    options = ["-DPLAIT_BUILD_TESTS=ON", "-DPLAIT_BUILD_PYTHON=OFF", "-DPLAIT_TEST_CUDA=OFF"]
    call("cmake", arm.build, *options, **toolchain)
    call(
        "cmake",
        "--build",
        arm.build,
        "--target",
        "plait_tests",
        "--parallel",
        os.cpu_count(),
        **toolchain,
    )
    for processor in ARM_PROCESSORS[:2]:
        program = [arm.build / "tests" / "plait_tests", "--gtest_filter=Shard/RandomGraphs.Agree*"]
        call(*emulator(arm, processor), *program, PLAIT_TEST_GRAPHS="100")
