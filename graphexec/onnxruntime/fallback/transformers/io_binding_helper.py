"""Translations between the names of types in ONNX Runtime, ONNX, NumPy and PyTorch. optimum uses them on every run."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from graphexec.ir.dtypes import as_dtype
from graphexec.onnx.file.schema import ELEMENT_TYPES, dtype_of
from graphexec.onnxruntime.session import InferenceSession, NodeArg

_CODES = {f"tensor({element.onnx_name})": code for code, element in ELEMENT_TYPES.items()}


def _look_up(table: dict[str, Any], key: str) -> Any:
    if key not in table:
        raise ValueError(f"{key!r} is not one of {', '.join(table)}")
    return table[key]


def _types(*arguments: NodeArg) -> dict[str, str]:
    return {argument.name: argument.type for argument in arguments}


def _translated(session: InferenceSession, translate: Callable[[str], Any]) -> dict[str, Any]:
    return {name: translate(type_) for name, type_ in _types(*session.get_inputs(), *session.get_outputs()).items()}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> Any:
        return _look_up(_types(*ort_session.get_inputs()), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> Any:
        return _look_up(_types(*ort_session.get_outputs()), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> Any:
        return _look_up(_CODES, ort_type)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_of(_look_up(_CODES, ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        if (torch_type := getattr(import_module("torch"), np.dtype(numpy_type).name, None)) is None:
            raise ValueError(f"PyTorch has no type for {np.dtype(numpy_type)}")
        return torch_type

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return as_dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _translated(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _translated(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _translated(ort_session, TypeHelper.ort_type_to_torch_type)
