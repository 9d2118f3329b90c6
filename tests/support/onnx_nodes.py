"""Models of one ONNX node, and the three systems that run them."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import plait
from tests.support import EVERYTHING
from tests.support.onnx_graphs import declare, load

# The operators that have had a case in the form in which ONNX Runtime saves it.
SAVED_OPERATORS = set()


def saved_by_onnxruntime(model):
    """The model as ONNX Runtime's optimiser saves it: with the default of every attribute written
    out, and at the highest level whose files are for any machine."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "saved.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


class Node:
    """`inputs` are arrays, or None for one left out. Those at the positions `constants` become
    initializers, and the others inputs, of open sizes if `symbolic`."""

    def __init__(
        self, operator, *inputs, opset=23, outputs=1, constants=(), symbolic=False, **attributes
    ):
        domain, _, name = operator.rpartition("::")
        names = ["" if value is None else f"x{n}" for n, value in enumerate(inputs)]
        arrays = {names[n]: np.asarray(x) for n, x in enumerate(inputs) if x is not None}
        fixed = [names[n] for n in constants if n < len(names) and names[n]]
        self.feed = {key: x for key, x in arrays.items() if key not in fixed}
        results = [f"y{n}" for n in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(name, names, results, domain=domain, **attributes)],
            name,
            [
                declare(key, x.dtype, [None] * x.ndim if symbolic else x.shape)
                for key, x in self.feed.items()
            ],
            [helper.make_empty_tensor_value_info(result) for result in results],
            [numpy_helper.from_array(arrays[key], key) for key in fixed],
        )
        versions = {"": 23, domain: 1 if domain == "com.microsoft" else opset}
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def plait(self, device="cpu"):
        return [np.asarray(y) for y in load(self.model, device=device)(self.feed).values()]

    def onnxruntime(self):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        # By default ONNX Runtime's products of bytes saturate on a CPU without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        results = session.run(None, self.feed)
        self.check_saved_form()
        return results

    def check_saved_form(self):
        """Every node that ONNX Runtime runs must mean the same to Plait once it has saved it.
        The sample is the first node of each operator."""
        node = self.model.graph.node[-1]
        if (node.domain, node.op_type) in SAVED_OPERATORS and not EVERYTHING:
            return
        try:
            expected = self.plait()
        except plait.Error:
            return
        saved = saved_by_onnxruntime(self.model)
        # Nodes that it has folded or rewritten have its rounding and its departures from ONNX.
        if [x.op_type for x in saved.graph.node] == [x.op_type for x in self.model.graph.node]:
            assert_same([np.asarray(y) for y in load(saved)(self.feed).values()], expected)
            SAVED_OPERATORS.add((node.domain, node.op_type))

    def reference(self):
        return ReferenceEvaluator(self.model).run(None, self.feed)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Compares two lists of outputs."""
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "biuOTU":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol)
