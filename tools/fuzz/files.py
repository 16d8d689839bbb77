"""Damaged copies of small models. Loading and running each must give a result or a gx.Error."""

import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import graphexec as gx
from graphexec.onnx.operators import OPERATORS
from tools.fuzz.graphs import random_case

_RANDOM_ORIGINALS = 300
_AWKWARD = (0, 1, -1, 2, -2, 3, 7, 64, -100, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63))
_HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]> main (float[2, 4, 6] x) => (float[] y)'
_WRITTEN = (  # what the random models lack
    """{ total = ReduceSum <keepdims = 0> (x)  zero = Constant <value_float = 0.0> ()  c = Less(total, zero)
         y = If (c) <then_branch = a () => (float[] p) { p = Relu(x) },
                     else_branch = b () => (float[] q) { q = local.twice <axis = 1> (x) }> }
       <domain: "local", opset_import: ["" : 20]>
       twice <axis> (a) => (b) { b = Concat <axis: int = @axis> (a, a) }""",
    """{ start = ReduceMax <keepdims = 0> (x)
         last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1],
                         body = b (float[] s, float[] e) => (float[] t, float[] o) { t = Neg(s)  o = Add(s, e) }>
                   (start, x) }""",
    """<int64[1] k = {3}> { v, i = TopK <axis = 2> (x, k)  g = GatherElements <axis = 2> (x, i)
                            y = ScatterElements <axis = 2, reduction = "add"> (x, i, g) }""",
    """{ n = NonZero(x)  t = Transpose(n)  g = GatherND(x, t)  y = ScatterND(x, t, g) }""",
    """<float[3] s = {1, 1, 1.5}, float[4, 1, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}>
       { r = Resize <mode = "linear"> (x, , s)
         t = ConvTranspose <strides = [2], pads = [1, 0], output_padding = [1], dilations = [1], group = 2> (r, w)
         y, i = MaxPool <kernel_shape = [3], pads = [1, 1], ceil_mode = 1, dilations = [2]> (t) }""",
    """<float[1, 4, 1] r = {1, 2, 3, 4}, int64[3] shape = {1, 4, 6}>
       { w = ConstantOfShape <value = float[1] {0.5}> (shape)  y, h, c = LSTM <hidden_size = 1> (x, w, r) }""",
    """<float s = {0.1}, uint8 z = {3}, int8[6, 1] w = {1, 2, 3, 4, 5, 6}>
       { q = QuantizeLinear <axis = 1> (x, s, z)  m = MatMulInteger(q, w, z)  y = DequantizeLinear(m, s) }""",
    """<int64 at = {1}> { a, b = Split <axis = 1, num_outputs = 2> (x)  s = SplitToSequence <axis = 1> (a)
                          e = SequenceAt(s, at)  y = Einsum <equation = "abc,adc->abd"> (e, b) }""",
)


@functools.cache
def _original(number: int) -> tuple[onnx.ModelProto, dict[str, Any]]:
    if number < len(_WRITTEN):
        x = np.arange(-30, 18, dtype=np.float32).reshape(2, 4, 6)
        return onnx.parser.parse_model(_HEADER + _WRITTEN[number]), {"x": x}
    case = random_case(number, steps=2)
    return case.model, case.feeds[0]


def _damage_bytes(contents: bytearray, draw: random.Random) -> None:
    at, other = draw.randrange(len(contents)), draw.randrange(len(contents))
    flipped = bytes([contents[at] ^ 1 << draw.randrange(8)])
    contents[at : at + draw.choice([1, 1, 1, 1, 0, 8])] = draw.choice(
        [flipped, flipped, draw.randbytes(1), b"", b"\xff" * 9, contents[other : other + 8]]
    )


def damage_attribute(model: onnx.ModelProto, draw: random.Random) -> None:
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for attribute in draw.sample(attributes, min(len(attributes), 1)):
        numbers = list(attribute.ints) or [0]
        numbers[draw.randrange(len(numbers))] = number = draw.choice(_AWKWARD)
        own = numbers if attribute.ints else number
        value = draw.choice([own, own, own, own, [*numbers, 1], [1], float(number), float("nan"), "text"])
        attribute.CopyFrom(helper.make_attribute(attribute.name, value))


def damage_constant(model: onnx.ModelProto, draw: random.Random) -> None:
    for tensor in draw.sample(list(model.graph.initializer), min(len(model.graph.initializer), 1)):
        array = numpy_helper.to_array(tensor).copy()
        if array.size and draw.random() < 0.6:
            array.flat[draw.randrange(array.size)] = np.array(draw.choice(_AWKWARD)).astype(array.dtype)
        else:
            shape = [draw.choice([n, n, 0, 1, n + 1]) for n in (1, *array.shape)][draw.choice([0, 1, 1, 2]) :]
            array = np.resize(array, shape).astype(draw.choice([array.dtype] * 5 + ["f2", "f8", "i1", "u8", "?"]))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def damage_wiring(model: onnx.ModelProto, draw: random.Random) -> None:
    node = draw.choice(model.graph.node)
    names = ["", *(name for other in model.graph.node for name in other.input)]
    inputs, at = list(node.input), draw.randrange(len(node.input) + 1)
    inputs[at : at + 1] = draw.choices(names, k=draw.choice([0, 1, 1, 1, 2]))
    node.input[:] = inputs


def _damage_operator(model: onnx.ModelProto, draw: random.Random) -> None:
    node = draw.choice(model.graph.node)
    node.domain, _, node.op_type = draw.choice(sorted(OPERATORS)).rpartition(".")
    del node.attribute[draw.choice([0, 0, 1]) :]


def _damage_opset(model: onnx.ModelProto, draw: random.Random) -> None:
    model.opset_import[0].version = draw.choice([*range(1, 25), *_AWKWARD])


_DAMAGES: list[Callable[[onnx.ModelProto, random.Random], None]] = [
    *[damage_attribute, damage_constant, damage_wiring, _damage_operator] * 3,
    _damage_opset,
]


def damaged(seed: int) -> tuple[bytes, dict[str, Any]]:
    """A file, and the inputs of its original."""
    draw = random.Random(seed)
    original, feeds = _original(draw.randrange(draw.choice([len(_WRITTEN), _RANDOM_ORIGINALS])))
    if draw.random() < 0.5:
        contents = bytearray(original.SerializeToString())
        for _ in range(draw.randint(1, 3)):
            _damage_bytes(contents, draw)
        return bytes(contents), feeds
    model = onnx.ModelProto()
    model.CopyFrom(original)
    with np.errstate(all="ignore"):
        for damage in draw.choices(_DAMAGES, k=draw.randint(1, 2)):
            damage(model, draw)
    return model.SerializeToString(), feeds


def runs(contents: bytes, feeds: dict[str, Any]) -> bool:
    try:
        gx.load(contents, threads=1).run(feeds)
    except gx.Error:
        return False
    return True


def check(seed: int) -> bool:
    return runs(*damaged(seed))
