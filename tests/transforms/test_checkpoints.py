"""Safetensors files and checkpoints. As a program, this resumes a run for one of the tests."""

import json
import struct
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from onnx import numpy_helper

import plait as pl
from plait import nn, optim
from tests.support.cases import BOOL, FLOATS, INTEGERS, Drawn

pytestmark = pytest.mark.portable(one_in=32)

STORABLE = [name for name in (*FLOATS, *INTEGERS, *BOOL, "complex64") if name != "int4"]


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        left, right = np.asarray(actual[name]), np.asarray(expected[name])
        assert (left.dtype, left.shape, left.tobytes()) == (
            right.dtype,
            right.shape,
            right.tobytes(),
        )


def test_files_pass_to_and_from_the_safetensors_package(tmp_path):
    generator = np.random.default_rng(0)
    arrays = {name: Drawn((3, 5)).draw(name, generator) for name in STORABLE}
    arrays |= {'q"\\\n</x>/../naïve\0': np.array(2.5), "": np.zeros((0, 3), np.int8)}
    metadata = {'k"\n': "ü\t"}
    pl.save_safetensors(tmp_path / "ours", arrays, metadata)
    with safetensors.safe_open(tmp_path / "ours", "np") as file:
        assert file.metadata() == metadata
        names = file.keys()
        assert_same_bits({name: file.get_tensor(name) for name in names}, arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "theirs", metadata)
    tensors, found = pl.load_safetensors(tmp_path / "theirs")
    assert found == metadata
    assert_same_bits(tensors, arrays)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [("float4_e2m1fn", "F4"), ("float6_e2m3fn", "F6_E2M3"), ("float6_e3m2fn", "F6_E3M2")],
)
def test_floats_of_less_than_a_byte(tmp_path, name, spelling):
    """The package checks their sizes, and leaves the order of the bits to others, such as ONNX."""
    dtype = getattr(ml_dtypes, name)
    codes = np.arange(64, dtype=np.uint8) % 2 ** ml_dtypes.finfo(dtype).bits
    arrays = {
        "x": codes.view(dtype).reshape(2, 32),
        "odd rows": codes[:12].view(dtype).reshape(4, 3),
    }
    pl.save_safetensors(tmp_path / "file", arrays)
    for key, found in safetensors.deserialize((tmp_path / "file").read_bytes()):
        assert (found["dtype"], tuple(found["shape"])) == (spelling, arrays[key].shape)
        assert found["data"] == numpy_helper.from_array(arrays[key]).raw_data
    assert_same_bits(pl.load_safetensors(tmp_path / "file")[0], arrays)
    with pytest.raises(pl.UnsupportedError, match="ends within a byte"):
        pl.save_safetensors(tmp_path / "file", {"x": codes[:3].view(dtype)})


def write_shards(folder, shards, weight_map=None, metadata=lambda shard: {"format": "pt"}):
    for shard, arrays in shards.items():
        safetensors.numpy.save_file(arrays, folder / shard, metadata(shard))
    weight_map = weight_map or {name: shard for shard in shards for name in shards[shard]}
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 9}, "weight_map": weight_map}))
    return index


SHARDS = {"one": {"a": np.arange(3), "b": np.ones(2)}, "two": {"c": np.eye(2)}}


def test_shards_load_by_their_index_or_their_folder(tmp_path):
    index = write_shards(tmp_path, SHARDS, metadata=lambda shard: {"format": "pt", "part": shard})
    (tmp_path / "two").rename(tmp_path / "blob")
    (tmp_path / "two").symlink_to("blob")
    for path in (index, tmp_path):
        tensors, metadata = pl.load_safetensors(path)
        assert_same_bits(tensors, SHARDS["one"] | SHARDS["two"])
        assert metadata == {"format": "pt", "one/part": "one", "two/part": "two"}


def test_the_index_chooses_among_shards_and_no_tensor_is_dropped(tmp_path):
    shards = SHARDS | {"two": {"a": np.zeros(1), "c": np.eye(2)}}
    tensors, _ = pl.load_safetensors(write_shards(tmp_path, shards, {"a": "two", "b": "one"}))
    assert_same_bits(tensors, shards["one"] | shards["two"])
    with pytest.raises(pl.FormatError, match='several shards have "a"'):
        pl.load_safetensors(write_shards(tmp_path, shards, {"b": "one", "c": "two"}))


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("three", '"three", which is missing'),
        ("", "missing"),
        ("../{name}/two", "out of its folder"),
        ("{folder}/two", "out of its folder"),
        ("one", '"c" in the shard "one", which does not have it'),
        ("model.safetensors.index.json", "is the index of sharded weights"),
        (2, "not a file's name"),
    ],
)
def test_a_bad_shard_is_named(tmp_path, shard, cause):
    if isinstance(shard, str):
        shard = shard.format(name=tmp_path.name, folder=tmp_path)
    with pytest.raises(pl.FormatError, match=cause):
        pl.load_safetensors(write_shards(tmp_path, SHARDS, {"a": "one", "c": shard}))


def test_a_folder_needs_one_whole_index(tmp_path):
    with pytest.raises(pl.FormatError, match="folder without"):
        pl.load_safetensors(tmp_path)
    index = write_shards(tmp_path, SHARDS)
    index.write_text(index.read_text()[:-5])
    with pytest.raises(pl.FormatError, match="truncated"):
        pl.load_safetensors(tmp_path)
    (tmp_path / "model.safetensors.index.fp16.json").touch()
    with pytest.raises(pl.FormatError, match=r"several indices.*fp16"):
        pl.load_safetensors(tmp_path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "weights"
    pl.save_safetensors(path, {"x": pl.arange(3) + 1})
    for tensors, cause in [
        ({"x": np.zeros(1, np.complex128)}, "cannot hold complex128"),
        ({"__metadata__": pl.ones(1)}, "reserves the name"),
        ({"x": pl.take(pl.ones(2), pl.arange(67))}, "out of range"),
    ]:
        with pytest.raises(pl.Error, match=cause):
            pl.save_safetensors(path, tensors)
    with pytest.raises(pl.Error, match="cannot write"):
        pl.save_safetensors(tmp_path / "absent" / "weights", {})
    assert list(tmp_path.iterdir()) == [path]
    assert_same_bits(pl.load_safetensors(path)[0], {"x": np.array([1, 2, 3])})


def encoded(header, data=b"\0" * 8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


MALFORMED = {
    "truncated before its header": b"\1\0",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "limit of 100 MB": struct.pack("<Q", 2**63),
    "header is truncated": struct.pack("<Q", 100) + b"{}",
    "header is not JSON": encoded(b'{"\xff": 1}'),
    "not a JSON object": encoded([1]),
    "is not an object": encoded({"x": 1}),
    "appears twice": encoded(b'{"__metadata__": {}, "__metadata__": {}}'),
    "other than text": encoded({"__metadata__": {"a": 1}}),
    "too long": encoded(b'{"x": {"shape": ' + b"[" * 100_000),
    "has no dtype": encoded({"x": entry(dtype=None)}),
    "F5": encoded({"x": entry(dtype="F5")}),
    "ends within a byte": encoded({"x": entry([3], [0, 2], "F4")}, b"\0\0"),
    'shape of "x" is not a list': encoded({"x": entry(shape=[-2])}),
    'data_offsets of "x" is not a list': encoded({"x": entry(offsets=[0, 2**64 - 1])}),
    "two data_offsets": encoded({"x": entry(offsets=[0])}),
    "overflows": encoded({"x": entry(shape=[2**62, 4])}),
    "rank": encoded({"x": entry(shape=[1] * 16 + [2])}),
    "takes 12 bytes": encoded({"x": entry(shape=[3])}),
    "truncated within": encoded({"x": entry([2**40], [0, 2**42])}),
    "overlaps": encoded({"x": entry(), "y": entry()}),
    "gap before": encoded({"x": entry([1], [4, 8])}),
    "4 bytes follow": encoded({"x": entry([1], [0, 4])}),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_file_is_refused_with_its_cause(tmp_path, cause):
    path = tmp_path / "file"
    path.write_bytes(MALFORMED[cause])
    with pytest.raises(pl.Error, match=cause):
        pl.load_safetensors(path)


class Run:
    def __init__(self, seed, width=8):
        pl.random.seed(seed)
        layers = [nn.Linear(4, width), nn.BatchNorm(width), nn.Dropout(), nn.Linear(width, 4)]
        self.model = nn.Sequential(*layers)
        self.optimizer = optim.AdamW(self.model.parameters(), optim.cosine_schedule(0.1, 10))
        self.step = pl.jit(self.learn)

    def learn(self):
        x = pl.random.normal((16, 4))
        self.optimizer.step(pl.grad(lambda model: pl.mse_loss(model(x), x))(self.model))

    def advance(self, path):
        for _ in range(3):
            self.step()
        pl.save_checkpoint(path, self.model, self.optimizer, {"epoch": "7"})


@pytest.mark.cpu_only("the second process runs on the CPU")
def test_a_resumed_run_continues_bit_for_bit(tmp_path):
    run = Run(seed=1)
    run.advance(tmp_path / "half")
    run.advance(tmp_path / "whole")
    subprocess.run([sys.executable, __file__, tmp_path / "half", tmp_path / "resumed"], check=True)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert safetensors.numpy.load_file(tmp_path / "resumed")["model.1.num_batches_tracked"] == 6


def test_a_checkpoint_loads_whole_or_not_at_all(tmp_path):
    path = tmp_path / "checkpoint"
    saved, other = Run(seed=1), Run(seed=2, width=9)
    pl.save_checkpoint(path, saved.model, saved.optimizer, {"epoch": "7"})
    before = {name: np.array(tensor) for name, tensor in other.model.state().items()}
    with pytest.raises(pl.ArgumentError, match=r'"model.0.bias" \(expected f32\[9\], got f32\[8\]'):
        pl.load_checkpoint(path, other.model, other.optimizer)
    assert_same_bits(other.model.state(), before)

    model = Run(seed=3).model
    assert pl.load_checkpoint(path, model) == {"epoch": "7"}
    assert_same_bits(model.state(), saved.model.state())
    for metadata, cause in [({}, "not a checkpoint"), ({"plait.checkpoint": "2"}, 'version "2"')]:
        pl.save_safetensors(path, model.state(), metadata)
        with pytest.raises(pl.Error, match=cause):
            pl.load_checkpoint(path, model)


def test_a_checkpoint_loads_from_shards(tmp_path):
    saved, other = Run(seed=1), Run(seed=2)
    saved.advance(tmp_path / "whole")
    arrays, metadata = pl.load_safetensors(tmp_path / "whole")
    shards = {f"part-{n}": {name: np.array(x)} for n, (name, x) in enumerate(arrays.items())}
    write_shards(tmp_path, shards, metadata=lambda shard: metadata)
    assert pl.load_checkpoint(tmp_path, other.model, other.optimizer) == {"epoch": "7"}
    assert_same_bits(other.model.state(), saved.model.state())
    assert_same_bits(other.optimizer.state(), saved.optimizer.state())


@pytest.mark.parametrize("strict", [True, False])
def test_tied_weights_must_agree(tmp_path, strict):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(3)))
    model[2].weight = model[1].weight = model[0].weight
    same = np.float32([[1, np.nan], [2, 3]])
    model.load_state({f"{n}.weight": same.copy() for n in range(3)}, strict)
    for first, other in [(0, same + 1), (1, same + 1), (0, same[:1])]:
        with pytest.raises(pl.ArgumentError, match=f'tied.*"{first}.weight" and "2.weight"'):
            model.load_state({f"{first}.weight": same * 2, "2.weight": other}, strict)
    pl.save_checkpoint(tmp_path / "untied", {"a": pl.ones((2, 2)), "b": pl.zeros((2, 2))})
    with pytest.raises(pl.ArgumentError, match="tied"):
        pl.load_checkpoint(tmp_path / "untied", dict.fromkeys("ab", model[0].weight))
    assert_same_bits(model.state(), {"0.weight": same})


if __name__ == "__main__":
    resumed = Run(seed=2)
    pl.load_checkpoint(sys.argv[1], resumed.model, resumed.optimizer)
    resumed.advance(sys.argv[2])
