"""Runs each example as a user would, and checks the figure that it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(script, *arguments):
    return output_of(sys.executable, ROOT / "examples" / script, *arguments)


def figures(label, output):
    return [float(number) for number in re.findall(label + r" ([\d.]+)", output)]


def test_digits_in_python():
    assert figures("held-out accuracy:", run("digits.py"))[0] >= 97


def test_digits_in_cpp(tmp_path):
    programs = Path(os.environ.get("PLAIT_EXAMPLES", ROOT / "build" / "examples"))
    data = tmp_path / "digits.npz"
    run("digits.py", "--export", data)
    assert figures("held-out accuracy:", output_of(programs / "digits", data))[0] >= 97


def test_gpt_learns_a_text(tmp_path):
    sentence = "Over, under, over: three strands make one plait. "
    (tmp_path / "text").write_text(sentence * 10)
    output = run("gpt.py", tmp_path / "text", "--steps", "100")
    assert figures("loss", output)[-1] < 0.2
    assert sentence * 3 in output


def test_poisson():
    assert figures("largest error:", run("poisson.py"))[0] < 0.01


def test_fit_ode(tmp_path):
    output = run("fit_ode.py", tmp_path / "fit.png")
    fitted = [float(word) for word in output.split("fitted rates:")[1].split()[:4]]
    assert fitted == pytest.approx([1.5, 1, 3, 1], rel=0.1)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_custom_operator():
    assert figures("accuracy:", run("custom_operator.py"))[0] >= 95


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["operators", "modules", "optimizers", "gpt", "sharing"])
def test_against_pytorch(subject):
    script = ROOT / "tests" / "support" / "against_torch.py"
    subprocess.run([os.environ["TORCH_PYTHON"], script, subject], check=True)
