"""The counterparts of ONNX Runtime's `SessionOptions` and `RunOptions`.

Most of them tune parts that Plait does not have, and are only remembered. The ones that would
change a result are refused.
"""

import enum
import operator
from typing import Any, NoReturn

from .._cancellation import Cancellation
from .._core import UnsupportedError


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """The public attributes of a subclass are its options, and give their types and defaults."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            default = getattr(type(self), name, None)
            if not isinstance(default, int | str):
                raise AttributeError(f"{type(self).__name__} has no option {name!r}")
            if isinstance(default, int) and hasattr(value, "__index__"):
                value = type(default)(operator.index(value))
            elif not (isinstance(default, str) and isinstance(value, str)):
                raise TypeError(f"{name} takes {type(default).__name__}, not {value!r}")
        super().__setattr__(name, value)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


class SessionOptions(_Options):
    """Plait reads the number of threads, the options for profiling, the sizes that are given to
    named dimensions, and the entry "plait.max_compiles"."""

    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = 0
    intra_op_num_threads = 0
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"
    use_deterministic_compute = False
    use_per_session_threads = True

    def __init__(self) -> None:
        super().__init__()
        self._fixed_sizes: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session then reports that size for the dimension, and refuses any other."""
        self._fixed_sizes[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: the dimension stays open."""

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(
            f"{path} is a library for ONNX Runtime: define its operators with "
            "plait.onnx.register_operator"
        )

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise UnsupportedError(
            f"the initializer {name!r} cannot be replaced through the options: "
            "list it among the model's inputs, and feed it"
        )

    def add_external_initializers(self, names: list[str], *contents: object) -> NoReturn:
        raise UnsupportedError(
            f"the external data {names} cannot be given in memory: load the model by its path"
        )

    add_external_initializers_from_files_in_memory = add_external_initializers


class RunOptions(_Options):
    """Setting `terminate` stops the runs that were given these options."""

    only_execute_path_to_fetches = False
    terminate = False

    def __init__(self) -> None:
        super().__init__()
        self._cancellation = Cancellation()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "terminate" and self.terminate:
            self._cancellation.cancel()
        elif name == "terminate" and self._cancellation.is_cancelled:
            self._cancellation = Cancellation()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise UnsupportedError("adapters are not supported: feed their weights as inputs")
