"""Valid inputs for each fuzz target to start from."""

import collections
import copy
import io
import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from onnx import numpy_helper

from tests.support import ROOT
from tests.support.encoders import Encoder
from tests.support.language_models import finish
from tests.support.onnx_suite import CASES, as_data

CASES_PER_OPERATOR = 3


def with_constant_inputs(case):
    """Then mutations reach the values too, which decide sizes and axes."""
    model = copy.deepcopy(case.model)
    for value, data in zip(model.graph.input, case.data_sets[0][0], strict=True):
        if value.type.HasField("tensor_type") and value.name != model.graph.input[0].name:
            model.graph.initializer.append(numpy_helper.from_array(as_data(data), value.name))
    return model


def models():
    by_operator = collections.defaultdict(list)
    for name, case in sorted(CASES["node"].items()):
        if "expanded" not in name:
            by_operator[case.model.graph.node[-1].op_type].append(with_constant_inputs(case))
    for cases in by_operator.values():
        for model in cases[:: -(-len(cases) // CASES_PER_OPERATOR)]:
            yield model.SerializeToString()
    yield Encoder(1, width=2, heads=1, hidden=2, vocabulary=3).build().SerializeToString()


def arrays():
    for dtype in ["?", "i1", "u2", "i8", "f2", "f4", "c8"]:
        for shape in [(), (0, 2), (3,), (2, 1, 3)]:
            yield np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def npy_files():
    for number, array in enumerate(arrays()):
        for form in (array, array.astype(array.dtype.newbyteorder(">"), order="F")):
            file = io.BytesIO()
            np.lib.format.write_array(file, form, version=(1 + number % 3, 0))
            yield file.getvalue()


def safetensors_files():
    for array in arrays():
        yield safetensors.numpy.save({"a": array})
        yield safetensors.numpy.save({"a.b": array, "é": np.ones(2)}, {"format": "np"})


def gguf_files():
    with tempfile.TemporaryDirectory() as folder:
        for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
            writer = gguf.GGUFWriter(Path(folder, "a.gguf"), "llama")
            writer.add_array("words", ["a", "é"])
            writer.add_array("numbers", [0.5])
            writer.add_uint16("split.count", 1)
            writer.add_tensor("a", np.ones((2, 3), np.float16))
            writer.add_tensor("b", np.full((3, block_bytes), 57, np.uint8), raw_dtype=kind)
            finish(writer)
            yield Path(folder, "a.gguf").read_bytes()


def paddle_programs():
    """The starts of the saved programs, since an input must be short."""
    for folder in sorted((ROOT / "tests" / "paddle" / "saved").iterdir()):
        whole = json.loads((folder / "inference.json").read_text())
        weights = b"".join(path.read_bytes() for path in folder.glob("*.pdiparams"))
        block = whole["program"]["regions"][0]["blocks"][0]
        operations = block["ops"]
        for length in range(1, len(operations) + 1):
            block["ops"] = operations[:length]
            yield json.dumps(whole, separators=",:").encode() + b"\0" + weights


def cache_entries():
    return [b"", b"\x7fELF", bytes(range(256)) * 9]


SEEDS = {
    "onnx": models,
    "model": models,
    "npy": npy_files,
    "safetensors": safetensors_files,
    "gguf": gguf_files,
    "paddle": paddle_programs,
    "cache": cache_entries,
}
