"""What each writer does to the file that it replaces, and what each loader says of a wrong one."""

import fcntl
import gzip
import io
import json
import os
import pickle
import resource
import signal
import stat
import struct
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

import plait as pl
from tests.support.checks import command
from tests.support.onnx_graphs import build, load

NEGATION = build(lambda op, x: op("Neg", x), ("x", "f4", [3]))
X = np.ones(3, np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a model and its input."""
    monkeypatch.chdir(tmp_path)
    onnx.save(NEGATION, "model.onnx")
    np.save("x.npy", X)
    return tmp_path


def run_command(*words):
    if (done := command(*words)).returncode:
        raise pl.Error(done.stderr)


WRITERS = {
    ".safetensors": lambda path: pl.save_safetensors(path, {"x": X}),
    ".checkpoint": lambda path: pl.save_checkpoint(path, {"x": pl.ones(3)}),
    ".o": lambda path: pl.export(load(NEGATION), path.removesuffix(".o")),
    ".h": lambda path: pl.export(load(NEGATION), path.removesuffix(".h")),
    ".npy": lambda path: run_command("run", "model.onnx", "x.npy", "-o", path),
    ".npz": lambda path: run_command("run", "model.onnx", "x.npy", "-o", path),
    ".json": lambda path: run_command("bench", "model.onnx", "--seconds=0.001", "--trace", path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_writer_follows_links_and_keeps_the_mode(folder, suffix):
    target, link = folder / "store" / "target", Path("latest" + suffix)
    target.parent.mkdir()
    (target.parent / "step").symlink_to("target")
    link.symlink_to("store/step")
    WRITERS[suffix](str(link))
    assert target.stat().st_mode == Path("x.npy").stat().st_mode
    target.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(target, 1234, 5678)
    before = target.stat()
    WRITERS[suffix](str(link))
    after = target.stat()
    assert after.st_ino != before.st_ino, "it was replaced, and not written in place"
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100640, before.st_uid, before.st_gid)
    assert link.is_symlink()
    assert sorted(os.listdir("store")) == ["step", "target"]


def save(path, value=1.0):
    pl.save_safetensors(path, {"x": np.full(1000, value)})


def test_an_access_control_list_is_kept(tmp_path):
    save(path := tmp_path / "weights")
    entries = [(1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the file system has no access control lists")
    save(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_a_read_only_file_and_a_circle_of_links_are_refused(folder):
    save("weights")
    folder.chmod(0o777)
    Path("weights").chmod(0o444)
    Path("circle").symlink_to("circle")
    user = os.geteuid()
    os.seteuid(user or 1234)
    try:
        for path, cause in [("weights", "Permission denied"), ("circle", "symbolic links")]:
            with pytest.raises(pl.Error, match=cause):
                save(path, 2.0)
    finally:
        os.seteuid(user)
    assert pl.load_safetensors("weights")[0]["x"].tolist()[0] == 1


def test_a_pipe_and_an_open_descriptor_are_written_in_place(folder):
    save("plain")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        save("pipe")
        assert pipe.read() == Path("plain").read_bytes()
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)
    with open("held", "w+b") as held:
        save(f"/proc/self/fd/{held.fileno()}")
        assert held.read() == Path("plain").read_bytes()


def test_a_save_that_is_killed_halfway_leaves_nothing_for_good(tmp_path):
    save(path := tmp_path / "weights")
    before = path.read_bytes()
    program = f"""
import resource, signal, numpy, plait
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit({resource.RLIMIT_CORE}, (0, 0))
resource.setrlimit({resource.RLIMIT_FSIZE}, (5000, 5000))
plait.save_safetensors({str(path)!r}, {{"x": numpy.zeros(1000)}})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGXFSZ
    )
    assert path.read_bytes() == before
    save(tmp_path / "next")
    assert sorted(os.listdir(tmp_path)) == ["next", "weights"]


def test_a_save_removes_only_the_temporary_files_that_were_abandoned(folder):
    names = [".plait-dead.part", ".plait-locked.part", ".mine.part", ".plait-recent.part"]
    for name in names:
        Path(name).touch()
    for name in names[:3]:
        os.utime(name, (0, 0))
    with open(".plait-locked.part") as locked:
        fcntl.flock(locked, fcntl.LOCK_EX)
        save("weights")
    assert {name for name in os.listdir() if name.startswith(".")} == set(names[1:])


def test_threads_may_save_to_one_path(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(save, [tmp_path / "weights"] * 40, range(40)))
    assert os.listdir(tmp_path) == ["weights"]
    assert len(set(pl.load_safetensors(tmp_path / "weights")[0]["x"].tolist())) == 1


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(name):
    def write(stream):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(name, "contents")

    return written(write)


def ort_model():
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.log_severity_level = 4
    onnxruntime.InferenceSession("model.onnx", options)
    return Path("model.ort").read_bytes()


KINDS = {
    r"\.ort format": ort_model,
    "a GGUF file": lambda: b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    "a gzip file": lambda: gzip.compress(NEGATION.SerializeToString(), mtime=0),
    "a zip archive": lambda: zipped("model.onnx"),
    "a tar archive": lambda: tarfile.TarInfo("model.onnx").tobuf(),
    "an HTML page": lambda: b'\n <!DOCTYPE html>\n<html lang="en">',
    "a PyTorch file": lambda: zipped("archive/data.pkl"),
    "a PyTorch file,": lambda: pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "a Python pickle": lambda: pickle.dumps({"x": X}),
    "a JSON file": lambda: json.dumps({"hidden_size": 3}).encode(),
    "a Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "shard": lambda: json.dumps({"weight_map": {"x": "absent"}}).encode(),
    "is a safetensors file": lambda: safetensors.numpy.save({"x": X}),
    r"is a \.npy file": lambda: written(lambda stream: np.save(stream, X)),
    r"is a \.npz file": lambda: written(lambda stream: np.savez_compressed(stream, x=X)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_loader_names_a_file_of_another_kind(folder, kind):
    contents = KINDS[kind]()
    loaders = {
        "file.onnx": pl.load,
        "file.bytes": lambda path: pl.load(contents),
        "file.safetensors": pl.load_safetensors,
        "checkpoint.safetensors": lambda path: pl.load_checkpoint(path, {}),
    }
    # The command takes longer to start, and shares their table.
    if "zip" in kind or "np" in kind:
        for path in ("file.npy", "file.npz"):
            loaders[path] = lambda path: run_command("run", "model.onnx", path)
    for path, loader in loaders.items():
        if path.rpartition(".")[2] not in kind:
            Path(path).write_bytes(contents)
            with pytest.raises(pl.Error, match=kind):
                loader(path)


@pytest.mark.parametrize("length", [0x7B, 0x280, 0x88B1F, 0x3C])
def test_the_length_of_a_header_is_not_taken_for_a_signature(tmp_path, length):
    (tmp_path / "file").write_bytes(struct.pack("<Q", length) + b"{}".ljust(length))
    assert pl.load_safetensors(tmp_path / "file") == ({}, {})


def test_a_page_is_not_taken_for_external_data(folder):
    model = build(lambda op, x: op("Add", x, op.constant(X)), ("x", "f4", [3]))
    onnx.save(model, "sum.onnx", save_as_external_data=True, location="data", size_threshold=0)
    Path("data").write_bytes(KINDS["an HTML page"]())
    with pytest.raises(pl.FormatError, match="an HTML page"):
        pl.load("sum.onnx")
