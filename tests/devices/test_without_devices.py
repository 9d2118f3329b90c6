"""What a machine with no GPU says. The other files here need one, or something in its place."""

import os

import pytest

import plait as pl
from tests.support.checks import command

CAUSES = {"cuda": "NVIDIA's driver", "opencl": "OpenCL", "ascend": "libacl_rt.so"}


@pytest.mark.parametrize(("kind", "cause"), CAUSES.items())
def test_a_missing_device_is_an_error_with_its_cause(small_encoder, tmp_path, kind, cause):
    bare = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    (line,) = [x for x in command("devices", env=bare).stdout.splitlines() if x.startswith(kind)]
    assert "not available: " in line
    assert cause in line
    failed = command("explain", small_encoder, "--device", kind, env=bare)
    assert failed.returncode == 1
    reason, caveat, _ = line.split("not available: ")[1].partition(" (this backend has not yet run")
    assert f'there is no device "{kind}": {reason}' in failed.stderr
    assert bool(caveat) == (kind == "ascend")


def test_the_hosts_devices_move_nothing():
    x = pl.zeros((2**40,), device="cpu")
    assert x.to_device("reference").device == x.device == "cpu"
    assert [info.name for info in pl.devices()][:2] == ["cpu", "reference"]
    pl.synchronize()
