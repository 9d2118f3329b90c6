"""The counterpart of `onnxruntime.InferenceSession`."""

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .._arrays import to_numpy
from .._core import ArgumentError, Error, FormatError, Tensor, _view_plain
from .._model import ModelSource, TensorInfo, load, to_dicts
from ._binding import IOBinding
from ._caches import find_cache, view_cache
from ._environment import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    ProviderOptions,
    Providers,
    choose_provider,
    get_seed,
)
from ._errors import MissingInputError, NoSuchFileError
from ._options import RunOptions, SessionOptions
from ._profiler import Profiler
from ._types import element_name, tensor_type
from ._values import OrtValue, Value, unwrap


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as ONNX Runtime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def to_value(result: Any) -> Value:
    """One of a model's results, as arrays that the caller may change, a growing cache aside."""
    plain = _view_plain(result)
    if plain is not None or result is None:
        return cast(Value, plain)
    if isinstance(result, tuple):
        return to_dicts(*result)
    if isinstance(result, list):
        # A sequence may hold one tensor twice, so its elements are copied.
        return [_with_objects_for_strings(np.array(item)) for item in result]
    cache = view_cache(result)
    if cache is not None:
        return cache
    return _with_objects_for_strings(to_numpy(result, writable=True))


def _with_objects_for_strings(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(object) if array.dtype.kind == "T" else array


def _type_of(info: TensorInfo) -> str:
    name = "tensor(undefined)" if info.dtype is None else tensor_type(info.dtype)
    if info.key_dtype is not None:
        name = f"map({element_name(info.key_dtype)},{name})"
    name = f"seq({name})" if info.is_sequence else name
    return f"optional({name})" if info.is_optional else name


def _max_compiles(options: SessionOptions) -> int | None:
    entry = getattr(options, "_entries", {}).get("plait.max_compiles")
    if entry is not None and not entry.isdecimal():
        raise ArgumentError(f"plait.max_compiles must be a whole number, not {entry!r}")
    return None if entry is None else int(entry)


class InferenceSession:
    """Runs an ONNX model, with NumPy arrays in and out.

    The providers are "CPUExecutionProvider" and "CUDAExecutionProvider", which takes `device_id`
    and `use_tf32`. Other options, and the further keywords, steer parts of ONNX Runtime that Plait
    does not have.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: object,
    ) -> None:
        cuda = choose_provider(providers, provider_options)
        self._sess_options = options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            warnings.warn(
                "optimized_model_filepath is set, but Plait writes no such file", stacklevel=2
            )
        # ONNX Runtime's own options are taken too, and do not show theirs.
        self._fixed_sizes: dict[object, int] = dict(getattr(options, "_fixed_sizes", {}))
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        # Libraries read this. Bytes are not kept, since they would be a second copy of the weights.
        self._model_path = os.fspath(cast(str, path_or_bytes)) if is_path else None
        self._model_bytes = None
        self._profiler: Profiler | None = None
        if options.enable_profiling:
            self._profiler = Profiler(options.profile_file_prefix)
            with self._profiler.span("session_initialization"):
                self._load(path_or_bytes, cuda)
            self._write_profile = weakref.finalize(self, self._profiler.write)
        else:
            self._load(path_or_bytes, cuda)
        self._outputs = {info.name: info for info in self._model.outputs}
        self._positions = {info.name: n for n, info in enumerate(self._model.outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._model.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        metadata = self._model.metadata
        return ModelMetadata(*metadata[:-1], custom_metadata_map=dict(metadata.properties))

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        cuda = choose_provider(providers, provider_options)
        if cuda == self._cuda:
            return
        if self._model_path is None:
            raise ArgumentError("a session that was made from bytes keeps its provider")
        self._load(self._model_path, cuda)

    def enable_fallback(self) -> None:
        """Has no effect: a session keeps its provider."""

    def disable_fallback(self) -> None:
        """Has no effect: a session keeps its provider."""

    def end_profiling(self) -> str:
        """Writes the profile and gives the file's name, or "" if no profile is being taken."""
        if self._profiler is None:
            return ""
        self._profiler = None
        return self._write_profile() or ""

    def get_profiling_start_time_ns(self) -> int:
        return 0 if self._profiler is None else self._profiler.start_ns

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them.

        A sequence is a list, a map is a dict, an absent optional is None, and strings are objects.
        """
        names = self._select(output_names)
        if getattr(run_options, "terminate", False):
            raise Error("the run was not started: its options say to terminate")
        feed = dict(input_feed.items())
        if self._fixed_sizes:
            self._check_fixed_sizes(feed)
        run = self._model._handle.run if self._profiler is None else self._run_profiled
        try:
            if isinstance(run_options, RunOptions):
                with run_options._cancellation.watch():
                    results = run(feed, self._borrow_input)
            else:
                results = run(feed, self._borrow_input)
        except ArgumentError as error:
            if any(not x.is_optional and x.name not in feed for x in self._model.inputs):
                raise MissingInputError(str(error)) from None
            raise
        return [to_value(results[self._positions[name]]) for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._select(output_names)
        values = self.run(names, input_dict_ort_values, run_options)
        return [
            OrtValue(value, _type_of(self._outputs[name]))
            for name, value in zip(names, values, strict=True)
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:  # The callback is the only one left to tell.
                outputs, failure = [], str(error) or repr(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def _load(self, source: ModelSource, cuda: dict[str, str] | None) -> None:
        try:
            self._model = load(
                source,
                "cpu" if cuda is None else f"cuda:{cuda['device_id']}",
                max(self._sess_options.intra_op_num_threads, 0) or None,
                allow_tf32=cuda is not None and cuda["use_tf32"] != "0",
                max_compiles=_max_compiles(self._sess_options),
                seed=get_seed(),
            )
        except FormatError as error:
            if self._model_path is not None and not os.path.exists(self._model_path):
                raise NoSuchFileError(str(error)) from None
            raise
        self._cuda: dict[str, str] | None = cuda
        on_gpu = {} if cuda is None else {CUDA_PROVIDER: dict(cuda)}
        self._provider_options: dict[str, dict[str, str]] = on_gpu | {CPU_PROVIDER: {}}
        self._providers = list(self._provider_options)

    def _run_profiled(self, feed: dict[str, Any], borrow: Callable[..., Any]) -> list[Any]:
        """Timing the kernels takes a run of its own, which a model of tensors gets."""
        profiler = self._profiler or Profiler("")
        with profiler.span("model_run") as start:
            results = self._model._handle.run(feed, borrow)
        values = {name: borrow(name, value) for name, value in feed.items()}
        if profiler.has_room and all(isinstance(value, Tensor) for value in values.values()):
            profiler.add_kernels(
                start, self._model._handle.time_kernels(values), self._providers[0]
            )
        return results

    def _borrow_input(self, name: str, value: Any) -> Any:
        return self._model._borrow_input(name, find_cache(unwrap(value)))

    def _describe(self, info: TensorInfo) -> NodeArg:
        shape = () if info.is_sequence or info.key_dtype is not None else info._written_shape or ()
        return NodeArg(info.name, _type_of(info), [self._fixed_sizes.get(x, x) for x in shape])

    def _select(self, names: Iterable[str] | None) -> list[str]:
        if isinstance(names, str):
            raise TypeError(f"the outputs are named in a list, as in [{names!r}]")
        names = list(names or ())
        for name in names:
            if name not in self._outputs:
                known = list(self._outputs)
                raise ArgumentError(f"the model has no output {name!r}: its outputs are {known}")
        return names or list(self._outputs)

    def _check_fixed_sizes(self, feed: Mapping[str, Any]) -> None:
        for info in self._model.inputs:
            if info.is_sequence or feed.get(info.name) is None:
                continue
            given = np.shape(unwrap(feed[info.name]))
            for symbol, size in zip(info.shape or (), given, strict=False):
                if self._fixed_sizes.get(symbol, size) != size:
                    raise ArgumentError(
                        f"input {info.name!r} has {symbol} = {size}, "
                        f"but the options fix it at {self._fixed_sizes[symbol]}"
                    )
