"""`plait.onnx` in the place of the `onnxruntime` module, beside the real one."""

import inspect
import queue
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import plait
import plait.onnx.backend

X = np.arange(6, dtype=np.float32).reshape(3, 2)
CPU = "CPUExecutionProvider"


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


PLAIN = parse(
    "plain (float[N,2] x) => (float[N,2] double_x, float[N,2] negated)"
    "{ double_x = Add(x, x)  negated = Neg(x) }"
).SerializeToString()

VARIED = parse(
    """varied (float[N,2] x, float[2] bias, string[?] words, seq(float[M]) rows,
               optional(float[2]) maybe)
       => (float[N,2] y, string[?] same_words, seq(float[M]) same_rows, bool given)
       <float[2] bias = {10, 20}>
       { y = Add(x, bias)  same_words = Identity(words)  same_rows = Identity(rows)
         given = OptionalHasElement(maybe) }"""
).SerializeToString()
VARIED_FEED = {"x": X, "words": np.array(["één", "two"]), "rows": [X[0], X[:, 1].copy()]}


def quiet_options(runtime):
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    return options


def plain(value):
    """What is to be equal between two results."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def alike(use):
    """Calls `use` with each module, and gives what both gave."""
    ours, theirs = use(plait.onnx), use(onnxruntime)
    assert plain(ours) == plain(theirs)
    return ours


def fails_alike(use, error, message):
    with pytest.raises(error, match=message):
        use(plait.onnx)
    with pytest.raises(Exception, match=r"\w"):
        use(onnxruntime)


def describe(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(x.name, x.type, x.shape) for x in arguments] for arguments in lists]


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_the_same_keywords(name):
    ours, theirs = getattr(plait.onnx, name), getattr(onnxruntime, name)
    for method in public(ours):
        mine, other = (
            list(inspect.signature(getattr(x, method)).parameters) for x in (ours, theirs)
        )
        assert mine == [keyword for keyword in other if keyword != "memory_info"], method


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations(name):
    alike(lambda ort: {key: int(x) for key, x in getattr(ort, name).__members__.items()})


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(name):
    ours, theirs = getattr(plait.onnx, name)(), getattr(onnxruntime, name)()
    for attribute in public(theirs):
        default = getattr(theirs, attribute)
        if not callable(default):
            assert getattr(ours, attribute) == getattr(default, "value", default)
            setattr(ours, attribute, default)
    fails_alike(lambda ort: setattr(getattr(ort, name)(), "log_id", "a"), AttributeError, "log_id")
    fails_alike(lambda ort: setattr(getattr(ort, name)(), "logid", 1), TypeError, "takes str")


def test_options_that_change_no_result_are_accepted():
    def use(ort):
        options, run_options = quiet_options(ort), ort.RunOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        run_options.add_run_config_entry("colour", "red")
        session = ort.InferenceSession(PLAIN, options, [CPU], [{}], disabled_optimizers=[])
        session.disable_fallback()
        session.set_providers([(CPU, {})])
        return [
            session.run(None, {"x": X}, run_options),
            session.get_session_options().get_session_config_entry(
                "session.intra_op.allow_spinning"
            ),
            run_options.get_run_config_entry("colour"),
            session.get_providers(),
            session.get_provider_options(),
            session.end_profiling(),
            ort.get_device(),
            CPU in ort.get_available_providers(),
        ]

    alike(use)
    fails_alike(lambda ort: ort.SessionOptions().get_session_config_entry("a"), RuntimeError, "'a'")
    fails_alike(lambda ort: ort.set_default_logger_severity(5), plait.ArgumentError, "0 to 4")


def test_options_that_would_change_a_result_are_refused():
    options, value = plait.onnx.SessionOptions(), plait.onnx.OrtValue.ortvalue_from_numpy(X)
    with pytest.raises(plait.UnsupportedError, match="register_operator"):
        options.register_custom_ops_library("libcustom.so")
    with pytest.raises(plait.UnsupportedError, match="'bias'"):
        options.add_initializer("bias", value)
    with pytest.raises(plait.UnsupportedError, match="'bias'"):
        options.add_external_initializers(["bias"], [value])
    with pytest.raises(plait.UnsupportedError, match="adapters"):
        plait.onnx.RunOptions().add_active_adapter(None)


def test_a_file_that_will_not_be_written_is_announced(tmp_path):
    options = plait.onnx.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        plait.onnx.InferenceSession(PLAIN, options)


def test_a_provider_that_is_not_there_is_passed_over():
    def use(ort):
        with pytest.warns(UserWarning, match="CUDA"):
            session = ort.InferenceSession(PLAIN, providers=[("CUDAExecutionProvider", {}), CPU])
        return session.get_providers()

    alike(use)


def test_a_named_dimension_can_be_fixed():
    def open_session(ort):
        options = quiet_options(ort)
        options.add_free_dimension_override_by_name("N", 3)
        return ort.InferenceSession(PLAIN, options)

    alike(lambda ort: [describe(open_session(ort)), open_session(ort).run(None, {"x": X})])
    fails_alike(lambda ort: open_session(ort).run(None, {"x": X[:1]}), plait.ArgumentError, "N = 1")


def test_paths_and_metadata(tmp_path):
    model = onnx.load_from_string(PLAIN)
    model.producer_name, model.domain, model.model_version = "a test", "org.example", 7
    model.doc_string, model.graph.doc_string = "Of the model.", "Of the graph."
    helper.set_model_props(model, {"labels": "cat,dog", "größe": ""})
    onnx.save(model, path := tmp_path / "model.onnx")
    fields = public(onnxruntime.ModelMetadata)
    for source in (path, str(path), path.read_bytes()):
        ours, theirs = (
            x.InferenceSession(source).get_modelmeta() for x in (plait.onnx, onnxruntime)
        )
        assert [getattr(ours, x) for x in fields] == [getattr(theirs, x) for x in fields]


@pytest.mark.parametrize("names", [None, [], ["negated"], ["negated", "double_x"]])
def test_outputs_can_be_chosen(names):
    alike(lambda ort: ort.InferenceSession(PLAIN).run(output_names=names, input_feed={"x": X}))


@pytest.mark.parametrize("more", [{}, {"bias": X[1]}, {"maybe": X[1]}, {"maybe": None}])
def test_strings_sequences_optionals_and_initializers(more):
    def use(ort):
        session = ort.InferenceSession(VARIED, quiet_options(ort))
        # What is fed in an initializer's place counts for that run alone.
        results = [session.run(None, VARIED_FEED | extra) for extra in (more, {})]
        return describe(session), results

    alike(use)


def test_changing_a_result_changes_nothing_else():
    session = plait.onnx.InferenceSession(VARIED)
    before = plain([session.run(None, VARIED_FEED), *VARIED_FEED.values()])
    y, words, rows, _ = session.run(None, VARIED_FEED)
    y[:], words[:], rows[0][:] = -1, "", -1
    assert plain([session.run(None, VARIED_FEED), *VARIED_FEED.values()]) == before


def test_a_terminated_run_fails():
    def use(ort):
        options = ort.RunOptions()
        options.terminate = True
        ort.InferenceSession(PLAIN, quiet_options(ort)).run(None, {"x": X}, options)

    fails_alike(use, plait.Error, "terminate")


@pytest.mark.parametrize("x", [X, X.T], ids=["right", "wrong"])
def test_an_asynchronous_run_reports_to_its_callback(x):
    def use(ort):
        options, calls = quiet_options(ort), queue.Queue()
        options.intra_op_num_threads = 2
        session = ort.InferenceSession(PLAIN, options)
        session.run_async(["negated"], {"x": x}, lambda *call: calls.put(call), "mine")
        outputs, user_data, error = calls.get(timeout=60)
        return outputs, user_data, bool(error)

    assert alike(use)[2] == (x is not X)


def test_values_share_memory_with_their_arrays():
    def use(ort):
        array, session = X.copy(), ort.InferenceSession(PLAIN)
        value = ort.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(X + 1)
        (result,) = session.run_with_ort_values(["negated"], {"x": value})
        facts = ["shape", "data_type", "element_type", "device_name", "tensor_size_in_bytes"]
        facts += ["has_value", "is_tensor", "is_tensor_sequence", "is_sparse_tensor", "numpy"]
        return [
            [getattr(result, fact)() for fact in facts],
            [array, value.data_ptr() == array.ctypes.data, np.asarray(value)],
            [np.from_dlpack(value), ort.OrtValue.from_dlpack(array).numpy()],
            session.run(None, {"x": result}),
        ]

    alike(use)
    fails_alike(
        lambda ort: ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[:1]),
        plait.ArgumentError,
        r"float32\[1, 2\] does not fit",
    )
    with pytest.raises(plait.ArgumentError, match="no device 'cuda'"):
        plait.onnx.OrtValue.ortvalue_from_numpy(X, "cuda")


def test_values_of_every_element_type():
    for name, number in onnx.TensorProto.DataType.items()[1:]:
        value = plait.onnx.OrtValue.ortvalue_from_shape_and_type([5], number)
        assert value.numpy().dtype == helper.tensor_dtype_to_np_dtype(number)
        assert (value.element_type(), value.data_type()) == (number, f"tensor({name.lower()})")
        if name != "STRING":
            stored = onnx.numpy_helper.from_array(value.numpy()).raw_data
            assert value.tensor_size_in_bytes() == len(stored)
    halves = X.astype(ml_dtypes.bfloat16)
    value = plait.onnx.OrtValue.ortvalue_from_numpy_with_onnx_type(halves.view(np.uint16), 16)
    assert plain(value.numpy()) == plain(halves)


def test_a_binding_reads_and_writes_the_callers_memory():
    def use(ort):
        session, x, negated = ort.InferenceSession(PLAIN), X.copy(), np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output(
            "negated", "cpu", 0, onnx.TensorProto.FLOAT, [3, 2], negated.ctypes.data
        )
        binding.bind_output("double_x")
        seen = []
        for _ in range(2):
            session.run_with_iobinding(binding)
            seen += [negated.copy(), binding.copy_outputs_to_cpu()]
            x += 1
        return seen

    assert plain(alike(use)[2]) == plain(-X - 1)


def test_a_bound_output_can_be_the_next_input():
    def use(ort):
        session = ort.InferenceSession(PLAIN)
        binding, last = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([3, 2], 1)
        binding.bind_cpu_input("x", X)
        for _ in range(3):
            binding.clear_binding_outputs()
            binding.bind_output("double_x")
            binding.bind_ortvalue_output("negated", last)
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            binding.bind_ortvalue_input("x", binding.get_outputs()[0])
        return last.numpy().copy()

    assert plain(alike(use)) == plain(-4 * X)


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        (lambda binding, ort: binding.bind_cpu_input("y", X), "no input 'y'"),
        (lambda binding, ort: binding.bind_output("y"), "no output 'y'"),
        (lambda binding, ort: None, "no output is bound"),
        (
            lambda binding, ort: binding.bind_ortvalue_output(
                "negated", ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
            ),
            "'negated'.*does not fit",
        ),
    ],
)
def test_a_wrong_binding_is_an_error(bind, message):
    def use(ort):
        session = ort.InferenceSession(PLAIN, quiet_options(ort))
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        bind(binding, ort)
        session.run_with_iobinding(binding)

    fails_alike(use, plait.ArgumentError, message)


def test_importing_plait_does_not_import_onnx():
    check = "import sys, plait.onnx; print({'onnx', 'ml_dtypes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_the_backend_takes_inputs_in_three_forms():
    prepared = plait.onnx.backend.prepare(onnx.load_from_string(PLAIN))
    for inputs in (X, [X], {"x": X}):
        results = prepared.run(inputs)
        assert plain(results) == plain([2 * X, -X])
        assert results["negated"] is results.negated is results[1]
    with pytest.raises(plait.ArgumentError, match="2 inputs"):
        prepared.run([X, X])


def test_the_backend_runs_one_node_in_the_opset_asked_for():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert plain(plait.onnx.backend.run_node(clip, [X, np.float32(2)])) == plain([X.clip(max=2)])
    cube, softmax = np.zeros((1, 2, 4), np.float32), helper.make_node("Softmax", ["x"], ["y"])
    assert plait.onnx.backend.run_node(softmax, [cube]).y.max() == 1 / 4
    assert plait.onnx.backend.run_node(softmax, [cube], opset_version=11).y.max() == 1 / 8


def test_the_backend_tells_what_it_can_run():
    model, backend = onnx.load_from_string(PLAIN), plait.onnx.backend
    assert backend.supports_device("CPU")
    assert backend.is_compatible(model)
    assert not backend.supports_device("CUDA")
    assert not backend.is_compatible(model, "CUDA")
    model.graph.node[0].op_type = "Unheard"
    assert not backend.is_compatible(model)


UNDECLARED_OUTPUTS = {
    "open rank": "g (int32[] x) => (y, z) { y = Shape(x) z = Equal(x, x) }",
    "open rank of 4": """g (float[] x) => (y, z)
        { p, y = MaxPool<kernel_shape = [2, 2]>(x) z = Cast<to = 10>(p) }""",
    "shape from values": "g (int8[N] x, int64[2] s) => (y) { y = Reshape(x, s) }",
    "axis from values": "g (double[N, 2] x, int64[1] a) => (y) { y = Unsqueeze(x, a) }",
    "branch on a size": """g (int32[N] x) => (y) {
        n = Size(x) two = Constant<value_int = 2>() c = Less(n, two)
        y = If(c) <then_branch = t () => (int32[N] a) { a = Neg(x) },
                   else_branch = e () => (int32[N] b) { b = Abs(x) }> }""",
    "sequence input": "g (seq(int32[2]) x) => (y) { y = ConcatFromSequence<axis = 0>(x) }",
    "beside a sequence": """g (int32[2] x) => (y, seq(int32[2]) s, z)
        { y = Shape(x) s = SequenceConstruct(x) z = Equal(x, x) }""",
}


@pytest.mark.parametrize("graph", UNDECLARED_OUTPUTS.values(), ids=UNDECLARED_OUTPUTS)
def test_undeclared_output_types_are_found_at_load(graph):
    source = parse(graph).SerializeToString()
    ours, theirs = (
        [output.type for output in module.InferenceSession(source).get_outputs()]
        for module in (plait.onnx, onnxruntime)
    )
    assert ours == theirs


def test_an_output_type_that_takes_real_inputs_is_listed_as_unknown():
    graph = "g (int32[] x) => (y) { y = Transpose<perm = [6, 5, 4, 3, 2, 1, 0]>(x) }"
    source = parse(graph).SerializeToString()
    assert plait.load(source).outputs[0].dtype is None
    session = plait.onnx.InferenceSession(source)
    assert session.get_outputs()[0].type == "tensor(undefined)"
    assert session.run(None, {"x": np.ones([1] * 7, np.int32)})[0].dtype == np.int32


@pytest.mark.parametrize("name", ["float", "float16", "double", "int64", "int32", "uint8", "bool"])
def test_arrays_of_any_layout_come_back_as_onnx_runtime_gives_them(name):
    model = parse(f"g ({name}[N,M] x) => ({name}[M,N] y) {{ y = Transpose(x) }}")
    x = X.astype(helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type))
    misaligned = np.frombuffer(bytearray(b"." + x.tobytes()), x.dtype, offset=1).reshape(x.shape)
    session = plait.onnx.InferenceSession(model.SerializeToString())
    swapped = x.astype(x.dtype.newbyteorder())
    for given in (x, x.T, x[::2], x[:0], misaligned, swapped, np.broadcast_to(x[:1], (1, 2))):
        (y,) = session.run(None, {"x": given})
        assert (y.dtype.type, y.tolist()) == (x.dtype.type, given.T.tolist())
        assert y.flags.writeable
        assert not np.shares_memory(y, given)
