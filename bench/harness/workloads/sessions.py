"""ONNX files on Plait, ONNX Runtime and OpenVINO."""

import importlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.models import Feed

from . import Workload, cores

# A session maps inputs to outputs, by name. An output may be given back as an input.
Session = Callable[[dict[str, Any]], dict[str, Any]]


def open_plait(path: str, **options: Any) -> Session:
    import plait

    return plait.load(path, **options)


def ort_options(threads: int | None, sizes: dict[str, int], is_exact: bool, spins: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads or cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    # By default ONNX Runtime's int8 products saturate on a CPU without VNNI, and so differ.
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return options


def open_onnx_runtime(
    path: str,
    threads: int | None = None,
    sizes: dict[str, int] | None = None,
    is_exact: bool = True,
    spins: bool = True,
    is_bound: bool = False,
) -> Session:
    import onnxruntime

    options = ort_options(threads, sizes or {}, is_exact, spins)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    if is_bound:
        return bound(session, names)
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def bound(session: Any, names: list[str]) -> Session:
    """Only the first output becomes an array. The rest stay ONNX Runtime's own values."""

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        binding = session.io_binding()
        for name, value in feed.items():
            is_array = isinstance(value, np.ndarray)
            (binding.bind_cpu_input if is_array else binding.bind_ortvalue_input)(name, value)
        for name in names:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        first, *rest = binding.get_outputs()
        return dict(zip(names, [first.numpy(), *rest], strict=True))

    return run


def open_openvino(path: str, shapes: dict[str, tuple[int, ...]] | None = None) -> Session:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": cores(),
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
    }
    compiled = core.compile_model(model, "CPU", settings)
    names = [output.any_name for output in compiled.outputs]
    # With open shapes two requests take turns, so that one can read the other's outputs in place.
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(1 if shapes else 2)])

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        outputs = next(requests).infer(feed, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


OPENERS: dict[str, Callable[..., Session]] = {
    "plait": open_plait,
    "onnxruntime": open_onnx_runtime,
    "openvino": open_openvino,
}


def inference(runtime: str, path: str, feeds: list[Feed], settings: dict[str, Any]) -> Workload:
    """Each step takes the next feed."""
    session = OPENERS[runtime](path, **settings)
    queue = itertools.cycle(feeds)

    def first_output(feed: Feed) -> Any:
        return np.asarray(next(iter(session(feed).values())))

    return Workload(
        lambda: first_output(next(queue)),
        lambda: np.concatenate([first_output(feed).flatten() for feed in feeds]),
    )


def plain_calls(module: str, path: str, feeds: list[Feed], threads: int = 0) -> Workload:
    """`InferenceSession.run` as most programs call it. A step takes all of the feeds."""
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(path, options)
    return Workload(lambda: [session.run(None, feed)[-1] for feed in feeds][-1])
