"""The fields of ONNX's protobuf messages that a runtime needs, and its element types."""

from typing import NamedTuple

from graphexec.errors import UnsupportedError
from graphexec.ir.dtypes import DType, as_dtype
from graphexec.onnx.file.wire import Field, Schema

ENTRY: Schema = {1: Field("key", "text"), 2: Field("value", "text")}
OPSET: Schema = {1: Field("domain", "text"), 2: Field("version", "int")}
TENSOR: Schema = {
    1: Field("dims", "int", repeated=True),
    2: Field("data_type", "int"),
    4: Field("floats", "numbers", repeated=True),
    5: Field("integers", "int", repeated=True),
    6: Field("strings", "text", repeated=True),
    7: Field("integers", "int", repeated=True),
    8: Field("name", "text"),
    9: Field("raw", "raw"),
    10: Field("floats", "numbers", repeated=True),
    11: Field("integers", "int", repeated=True),
    13: Field("external_data", ENTRY, repeated=True),
    14: Field("is_external", "int"),
}
SPARSE_TENSOR: Schema = {1: Field("values", TENSOR), 2: Field("indices", TENSOR), 3: Field("dims", "int", True)}

SHAPE: Schema = {1: Field("dims", {1: Field("value", "int"), 2: Field("name", "text")}, repeated=True)}
TYPE: Schema = {1: Field("tensor", {1: Field("element", "int"), 2: Field("shape", SHAPE)})}
TYPE[4] = Field("seq", {1: Field("element", TYPE)})
TYPE[5] = Field("map", {1: Field("key", "int"), 2: Field("element", TYPE)})
TYPE[9] = Field("optional", {1: Field("element", TYPE)})
VALUE_INFO: Schema = {1: Field("name", "text"), 2: Field("type", TYPE)}

GRAPH: Schema = {
    2: Field("name", "text"),
    5: Field("initializers", TENSOR, repeated=True),
    10: Field("description", "text"),
    11: Field("inputs", VALUE_INFO, repeated=True),
    12: Field("outputs", VALUE_INFO, repeated=True),
    15: Field("sparse_initializers", SPARSE_TENSOR, repeated=True),
}
ATTRIBUTE: Schema = {
    1: Field("name", "text"),
    2: Field("float", "float"),
    3: Field("int", "int"),
    4: Field("string", "text"),
    5: Field("tensor", TENSOR),
    6: Field("graph", GRAPH),
    7: Field("floats", "float", repeated=True),
    8: Field("ints", "int", repeated=True),
    9: Field("strings", "text", repeated=True),
    14: Field("type_proto", TYPE),
    20: Field("type", "int"),
    21: Field("reference", "text"),
    22: Field("sparse_tensor", SPARSE_TENSOR),
}
NODE: Schema = {
    1: Field("inputs", "text", repeated=True),
    2: Field("outputs", "text", repeated=True),
    3: Field("name", "text"),
    4: Field("op_type", "text"),
    5: Field("attributes", ATTRIBUTE, repeated=True),
    7: Field("domain", "text"),
    8: Field("overload", "text"),
}
GRAPH[1] = Field("nodes", NODE, repeated=True)
FUNCTION: Schema = {
    1: Field("name", "text"),
    4: Field("inputs", "text", repeated=True),
    5: Field("outputs", "text", repeated=True),
    7: Field("nodes", NODE, repeated=True),
    9: Field("opsets", OPSET, repeated=True),
    10: Field("domain", "text"),
    11: Field("defaults", ATTRIBUTE, repeated=True),
    13: Field("overload", "text"),
}
MODEL: Schema = {
    2: Field("producer_name", "text"),
    4: Field("domain", "text"),
    5: Field("version", "int"),
    6: Field("description", "text"),
    7: Field("graph", GRAPH),
    8: Field("opsets", OPSET, repeated=True),
    14: Field("metadata", ENTRY, repeated=True),
    25: Field("functions", FUNCTION, repeated=True),
}


class ElementType(NamedTuple):
    onnx_name: str
    numpy_name: str
    packed_bits: int | None = None  # for types that a file stores in less than a byte


ELEMENT_TYPES = {
    1: ElementType("float", "float32"),
    2: ElementType("uint8", "uint8"),
    3: ElementType("int8", "int8"),
    4: ElementType("uint16", "uint16"),
    5: ElementType("int16", "int16"),
    6: ElementType("int32", "int32"),
    7: ElementType("int64", "int64"),
    8: ElementType("string", "object_"),
    9: ElementType("bool", "bool"),
    10: ElementType("float16", "float16"),
    11: ElementType("double", "float64"),
    12: ElementType("uint32", "uint32"),
    13: ElementType("uint64", "uint64"),
    14: ElementType("complex64", "complex64"),
    15: ElementType("complex128", "complex128"),
    16: ElementType("bfloat16", "bfloat16"),
    17: ElementType("float8e4m3fn", "float8_e4m3fn"),
    18: ElementType("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ElementType("float8e5m2", "float8_e5m2"),
    20: ElementType("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ElementType("uint4", "uint4", 4),
    22: ElementType("int4", "int4", 4),
    23: ElementType("float4e2m1", "float4_e2m1fn", 4),
    24: ElementType("float8e8m0", "float8_e8m0fnu"),
    25: ElementType("uint2", "uint2", 2),
    26: ElementType("int2", "int2", 2),
    27: ElementType("float6e2m3", "float6_e2m3fn", 6),
    28: ElementType("float6e3m2", "float6_e3m2fn", 6),
}
STRING = 8


def dtype_of(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(f"element type {code} is unknown")
    return as_dtype(ELEMENT_TYPES[code].numpy_name)


def code_of(dtype: DType) -> int:
    for code, element in ELEMENT_TYPES.items():
        if element.numpy_name.rstrip("_") == dtype.name:
            return code
    raise UnsupportedError(f"ONNX has no element type for {dtype}")
