import struct

import gguf
import numpy as np
import pytest

import plait as pl
from tests.support.language_models import finish

Q4_0 = gguf.GGMLQuantizationType.Q4_0
WEIGHTS = np.random.default_rng(0).standard_normal((3, 5, 64), np.float32)


def write(path, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_uint8("small", 200)
    writer.add_int64("negative", -(2**40))
    writer.add_float32("half", 0.5)
    writer.add_bool("yes", True)
    writer.add_array("words", ["é", "", "a\0b"])
    writer.add_array("numbers", [1, -2])
    writer.add_tensor("plain", WEIGHTS.astype(np.float16))
    writer.add_tensor("integers", np.int32([[1, 2, 3]]))
    for name, values in (("stack", WEIGHTS), ("row", WEIGHTS[0, 0])):
        writer.add_tensor(name, gguf.quantize(values, Q4_0), raw_dtype=Q4_0)
    finish(writer)
    return path


def check_contents(path):
    weights, metadata = pl.load_gguf(path)
    expected = {"small": 200, "negative": -(2**40), "half": 0.5, "yes": True}
    assert metadata.items() >= expected.items()
    assert (metadata["words"], metadata["numbers"]) == (["é", "", "a\0b"], [1, -2])
    assert metadata == pl.load_gguf_metadata(path)
    rounded = gguf.dequantize(gguf.quantize(WEIGHTS, Q4_0), Q4_0)
    np.testing.assert_array_equal(weights["plain"], WEIGHTS.astype(np.float16))
    np.testing.assert_array_equal(weights["integers"], [[1, 2, 3]])
    np.testing.assert_array_equal(weights["stack"].dequantize(), rounded)
    np.testing.assert_array_equal(weights["row"], rounded[0, 0])


def test_a_file_is_read_as_it_was_written(tmp_path):
    check_contents(write(tmp_path / "a.gguf"))


def test_any_file_of_a_split_model_gives_all_of_it(tmp_path):
    write(tmp_path / "a.gguf", split_max_tensors=3)
    first, second = sorted(tmp_path.iterdir())
    check_contents(first)
    check_contents(second)
    with pytest.raises(pl.FormatError, match='must end in "-00002-of-00002'):
        pl.load_gguf(second.rename(tmp_path / "b.gguf"))
    with pytest.raises(pl.FormatError, match=r"00002-of-00002.*No such file"):
        pl.load_gguf(first)


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole = write(tmp_path / "a.gguf").read_bytes()
    for length in [*range(0, 420, 7), len(whole) - 40]:
        (tmp_path / "b.gguf").write_bytes(whole[:length])
        with pytest.raises(pl.FormatError, match="truncated"):
            pl.load_gguf(tmp_path / "b.gguf")


def entry(name=b"w", sizes=(32, 2), kind=0, offset=0):
    fields = struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)
    return struct.pack("<Q", len(name)) + name + fields


def file_of(*entries, version=3, keys=0):
    return (
        b"GGUF" + struct.pack("<IQQ", version, len(entries), keys) + b"".join(entries) + bytes(999)
    )


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (file_of(version=1), "version 1"),
        (file_of(version=3 << 24), "big-endian"),
        (file_of(keys=2**60), "count there is damaged"),
        (file_of(entry(kind=99)), '"w" has the type number 99'),
        (file_of(entry(sizes=(256, 1), kind=19)), '"w" has the format iq1_s'),
        (file_of(entry(sizes=(33, 2), kind=2)), "no whole blocks"),
        (file_of(entry(sizes=(2**40, 2**40))), "overflows"),
        (file_of(entry(sizes=(2**63,))), "negative size"),
        (file_of(entry(sizes=(1,) * 5)), "5 axes"),
        (file_of(entry(), entry(offset=256)), '"w" appears twice'),
        (file_of(entry(), entry(b"v", offset=32)), "overlaps"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!doctype html><html>", "HTML page"),
        (b"\x08\x07 an ONNX model", 'does not begin with "GGUF"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_foreign_file_is_refused_with_its_cause(contents, message, tmp_path):
    (tmp_path / "a.gguf").write_bytes(contents)
    with pytest.raises(pl.Error, match=message):
        pl.load_gguf(tmp_path / "a.gguf")
