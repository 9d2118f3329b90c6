"""Models of one ONNX node, and the three systems that run them."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import declare, load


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
        # By default its products of bytes saturate on a CPU without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return session.run(None, self.feed)

    def reference(self):
        return ReferenceEvaluator(self.model).run(None, self.feed)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """For lists of outputs."""
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol)
