"""Options of sessions and runs. Those that only tune ONNX Runtime are kept and have no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from graphexec.onnxruntime import errors


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise errors.Fail(f"the options have no entry {key!r}")
        return self._entries[key]


@dataclass
class RunOptions(_Options):
    terminate: bool = False  # a run that starts with it set fails
    only_execute_path_to_fetches: bool = True

    add_run_config_entry, get_run_config_entry = _Options._add_entry, _Options._get_entry


@dataclass
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    add_session_config_entry, get_session_config_entry = _Options._add_entry, _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A plan serves every size, so there is nothing to fix."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise errors.NotImplemented("libraries of custom operators are not supported")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise errors.NotImplemented("replacing a model's initializers through its options is not supported")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer
