"""Random valid ONNX models with sizes that vary, compared with onnx.reference at several sizes.

A model grows one node at a time. The reference runs each new node at every size, which gives both the shapes that
the next node must suit and the expected results.
"""

import random
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import graphexec as gx

OPSET = 20
RUNS = 3  # of each model, at different sizes
_MOST_ELEMENTS, _LARGEST_VALUE, _TOLERANCE = 6000, 200, 2e-4
_END = 2**63 - 1
_ROUNDING = frozenset(
    {"Tanh", "Sigmoid", "Erf", "Gelu", "Softplus", "HardSwish", "LeakyRelu", "Elu", "Sin", "Div", "Mul", "MatMul"}
    | {"Gemm", "Conv", "ConvTranspose", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceL2", "Resize"}
    | {"Softmax", "LogSoftmax", "LayerNormalization", "InstanceNormalization", "BatchNormalization"}
)


class Unsuited(Exception):
    """The node that was drawn does not fit its operand."""


class Tensor(NamedTuple):
    name: str
    arrays: list[Any]  # one for each run
    is_exact: bool = True  # free of rounding, so that comparing it gives the same answer in any engine

    @property
    def rank(self) -> int:
        return int(self.arrays[0].ndim)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape for array in self.arrays]

    def shortest(self, axis: int) -> int:
        return min(shape[axis] for shape in self.shapes)

    def fixed(self, axis: int) -> int:
        """The length of an axis that is the same in every run."""
        require(all(shape[axis] == self.shapes[0][axis] > 0 for shape in self.shapes))
        return self.shapes[0][axis]


def require(condition: object) -> None:
    if not condition:
        raise Unsuited


class Grower:
    """Each `grow_` method makes a float32 tensor from `x`."""

    def __init__(self, seed: int) -> None:
        self.random, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        sizes = [{"batch": self.pick([1, 1, 2, 3]), "length": self.pick([1, 2, 3, 5, 9])} for _ in range(RUNS)]
        self.pick(sizes)[self.pick(["batch", "length"])] *= self.pick([0, 1, 1])
        width = self.pick([1, 2, 3, 4, 8, 17, 32])
        shapes = [["batch", width, "length", self.pick([1, 4, 7])], ["batch", "length", width], ["length", width]]
        self.inputs = {f"x{index}": self.pick(shapes) for index in range(2)}
        self.tensors = [
            Tensor(name, [self.quarters([run.get(size, size) for size in shape]) for run in sizes])
            for name, shape in self.inputs.items()
        ]

    def quarters(self, shape: Any) -> Any:
        return np.asarray(self.noise.integers(-6, 7, shape) / 4, np.float32)

    def constant(self, contents: Any) -> Tensor:
        array = np.asarray(contents)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return Tensor(self.constants[-1].name, [array] * RUNS)

    def node(self, op: str, *operands: Any, **attributes: Any) -> Tensor:
        inputs = [x if isinstance(x, Tensor) else Tensor("", []) if x is None else self.constant(x) for x in operands]
        node = helper.make_node(op, [x.name for x in inputs], [f"v{len(self.nodes)}"], **attributes)
        graph = helper.make_graph([node], "", [], [onnx.ValueInfoProto(name=node.output[0])])
        try:
            reference = ReferenceEvaluator(graph, opsets={"": OPSET})
            feeds = [{x.name: x.arrays[run] for x in inputs if x.name} for run in range(RUNS)]
            arrays = [np.asarray(reference.run(None, feed)[0]) for feed in feeds]
        except Exception as error:  # the reference also fails on many empty tensors
            raise Unsuited from error
        require(all(a.size <= _MOST_ELEMENTS and a.ndim <= 5 and (abs(a) <= _LARGEST_VALUE).all() for a in arrays))
        self.nodes.append(node)
        return Tensor(node.output[0], arrays, op not in _ROUNDING and all(x.is_exact for x in inputs))

    def axis(self, x: Tensor) -> int:
        require(x.rank)
        return self.random.randrange(-x.rank, x.rank)

    def length(self, x: Tensor, axis: int) -> Tensor:
        return self.node("Gather", self.node("Shape", x), [axis])._replace(is_exact=True)

    def partner(self, x: Tensor) -> Tensor:
        """An earlier tensor, or a constant that broadcasts."""
        if self.random.random() < 0.6:
            return self.pick([y for y in self.tensors if y.shapes == x.shapes or self.random.random() < 0.3] or [x])
        shape = [self.pick([1, sizes[0]]) if len(set(sizes)) == 1 else 1 for sizes in zip(*x.shapes, strict=True)]
        return self.constant(self.quarters(shape[self.random.randint(0, x.rank) :]))

    def window(self, x: Tensor) -> dict[str, list[int]]:
        require(x.rank in (3, 4) and all(array.size for array in x.arrays))
        taps = [self.pick([1, 2, 3, 3, 3])] * (x.rank - 2)
        pads = [self.pick([n // 2, n // 2, 0]) for n in taps * 2]
        require(all(x.shortest(2 + i) + pads[i] + pads[i + len(taps)] >= n for i, n in enumerate(taps)))
        return {"kernel_shape": taps, "pads": pads, "strides": [self.pick([1, 1, 2])] * len(taps)}

    def grow_unary(self, x: Tensor) -> Tensor:
        ops = ["Relu", "Neg", "Abs", "Identity", "Tanh", "Sigmoid", "Erf", "Softplus", "HardSwish", "LeakyRelu", "Sin"]
        return self.node(self.pick(ops), x)

    def grow_binary(self, x: Tensor) -> Tensor:
        operands = [x, self.partner(x)][:: self.pick([1, -1])]
        return self.node(self.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), *operands)

    def grow_residual(self, x: Tensor) -> Tensor:
        other = self.node("Tanh", x)
        total = self.node("Add", self.pick([self.grow_convolution, self.grow_matmul])(x), other)
        return self.node(self.pick(["Mul", "Add", "Max"]), total, self.pick([other, x, np.float32(0)]))

    def grow_clip(self, x: Tensor) -> Tensor:
        return self.node("Clip", x, self.pick([None, np.float32(-0.5)]), np.float32(self.pick([-1, 0, 1])))

    def grow_choice(self, x: Tensor) -> Tensor:
        other = self.partner(x)
        require(x.is_exact and other.is_exact)
        condition = self.node(self.pick(["Less", "Equal", "GreaterOrEqual"]), x, other)
        return self.node("Where", condition, self.partner(x), x)

    def grow_integers(self, x: Tensor) -> Tensor:
        require(x.is_exact)
        whole = self.node("Cast", x, to=self.pick([onnx.TensorProto.INT32, onnx.TensorProto.INT64]))
        whole = self.node(
            self.pick(["Add", "Mul", "Mod", "Max"]), whole, whole.arrays[0].dtype.type(self.pick([2, -3]))
        )
        if self.pick([False, True]):
            whole = self.node(self.pick(["ArgMax", "ArgMin"]), whole, axis=self.axis(x))
        return self.node("Cast", whole, to=onnx.TensorProto.FLOAT)

    def grow_transpose(self, x: Tensor) -> Tensor:
        require(x.rank)
        return self.node("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))

    def grow_reshape(self, x: Tensor) -> Tensor:
        require(all(array.size for array in x.arrays))
        sizes = [self.pick([self.length(x, axis), [-1], [1], [2], [0]]) for axis in range(self.random.randint(1, 4))]
        require(sizes.count([-1]) <= 1 and [0] not in sizes[x.rank :])
        return self.node("Reshape", x, self.node("Concat", *sizes, *[[-1]] * ([-1] not in sizes), axis=0))

    def grow_flatten(self, x: Tensor) -> Tensor:
        return self.node(*self.pick([("Flatten", x), ("Unsqueeze", x, [self.axis(x)]), ("Squeeze", x, [self.axis(x)])]))

    def grow_expand(self, x: Tensor) -> Tensor:
        if self.pick([False, True]):
            return self.node("Expand", x, self.node("Shape", self.partner(x)))
        require(x.rank)
        return self.node("Tile", x, [self.pick([1, 1, 2]) for _ in range(x.rank)])

    def grow_slice(self, x: Tensor) -> Tensor:
        axis, step = self.axis(x), self.pick([1, 1, 2, 3, -1, -2])
        half = self.node("Div", self.length(x, axis), [2])
        start = self.pick([[0], [1], [-1], half] + [[-2]] * (step > 0))  # NumPy clamps a backward start otherwise
        stop = self.pick([[_END if step > 0 else -_END]] * 3 + [[-1], [1], [3], half])
        return self.node("Slice", x, start, stop, [axis], [step])

    def grow_gather(self, x: Tensor) -> Tensor:
        axis = self.axis(x)
        require((length := x.shortest(axis)) and all(array.size for array in x.arrays))
        return self.node(
            "Gather", x, self.noise.integers(-length, length, self.pick([(), (1,), (3,), (2, 2)])), axis=axis
        )

    def grow_positions(self, x: Tensor) -> Tensor:
        count = self.node("Squeeze", self.length(x, -1))
        return self.node("Add", x, self.node("Cast", self.node("Range", 0, count, 1), to=onnx.TensorProto.FLOAT))

    def grow_concat(self, x: Tensor) -> Tensor:
        others = [y for y in self.tensors if y.rank == x.rank]
        return self.node("Concat", x, *self.random.choices(others, k=self.pick([1, 2])), axis=self.axis(x))

    def grow_pad(self, x: Tensor) -> Tensor:
        axis, mode = self.axis(x), self.pick(["constant", "constant", "edge", "reflect", "wrap"])
        widths = [self.pick([0, 1, 2]), self.pick([0, 1])]
        require(mode == "constant" or x.shortest(axis) > max(widths))
        return self.node("Pad", x, widths, self.quarters(()), [axis], mode=mode)

    def grow_reduce(self, x: Tensor) -> Tensor:
        op = self.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2"])
        axes = sorted({self.axis(x) % x.rank, self.axis(x) % x.rank})
        return self.node(op, x, axes, keepdims=self.pick([0, 1, 1]))

    def grow_running(self, x: Tensor) -> Tensor:
        if x.rank > 1 and self.pick([False, True]):
            return self.node("Trilu", x, self.pick([-1, 0, 1]), upper=self.pick([0, 1]))
        return self.node("CumSum", x, self.axis(x), reverse=self.pick([0, 1]), exclusive=self.pick([0, 1]))

    def grow_softmax(self, x: Tensor) -> Tensor:
        return self.node("Softmax", x, axis=self.axis(x))

    def grow_norm(self, x: Tensor) -> Tensor:
        require(x.rank > 1)
        op = self.pick(["LayerNormalization"] + ["InstanceNormalization"] * (x.rank > 2))
        count = x.fixed(-1 if op == "LayerNormalization" else 1)
        return self.node(op, x, self.quarters(count), self.quarters(count), epsilon=0.5)

    def grow_matmul(self, x: Tensor) -> Tensor:
        require(x.rank)
        depth = x.fixed(-1)
        weights = self.quarters((depth, self.pick([1, 5, depth, depth, 70]))) / 4
        if x.rank == 2 and self.pick([False, True]):
            return self.node("Gemm", x, weights.T, self.quarters(weights.shape[1]), transB=1, alpha=0.5)
        return self.node("MatMul", x, weights)

    def grow_attention(self, x: Tensor) -> Tensor:
        require(x.rank > 1)
        keys = self.node("Transpose", self.node("Tanh", x), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = self.node("Div", self.node("MatMul", x, keys), np.float32(8))
        scores = self.node("Add", scores, self.partner(scores)) if self.pick([False, True]) else scores
        return self.node("MatMul", self.node("Softmax", scores), x)

    def grow_convolution(self, x: Tensor) -> Tensor:
        window, channels = self.window(x), x.fixed(1)
        groups = self.pick([1, 1, 1, channels, 2 - channels % 2])
        filters = self.pick([channels, channels, groups * 3])
        weights = self.quarters((filters, channels // groups, *window["kernel_shape"])) / 8
        return self.node("Conv", x, weights, *[self.quarters(filters)] * self.pick([0, 1]), group=groups, **window)

    def grow_pool(self, x: Tensor) -> Tensor:
        require(all(array.size < 200 for array in x.arrays))  # the reference loops in Python
        window = self.window(x)
        require(not any(window["pads"]))  # and pads wrongly
        return self.node(self.pick(["MaxPool", "AveragePool"]), x, **window)


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict[str, Any]]
    expected: list[dict[str, Any]]
    scale: float  # of the largest value on the way


def random_case(seed: int, steps: int = 6) -> Case:
    grower = Grower(seed)
    inputs = list(grower.tensors)
    growths = [getattr(grower, name) for name in vars(Grower) if name.startswith("grow_")] + [grower.grow_binary] * 4
    while len(grower.tensors) < len(inputs) + steps:
        nodes, constants = len(grower.nodes), len(grower.constants)
        try:
            with np.errstate(all="ignore"):
                tensor = grower.pick(growths)(grower.pick(grower.tensors[-2:]))
            require(all(array.dtype == np.float32 for array in tensor.arrays))
            grower.tensors.append(tensor)
        except Unsuited:
            del grower.nodes[nodes:], grower.constants[constants:]
    outputs = {x.name: x for x in (*grower.tensors[-2:], grower.pick(grower.tensors))}
    graph = helper.make_graph(
        grower.nodes,
        f"seed {seed}",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in grower.inputs.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        grower.constants,
    )
    return Case(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)]),
        [{x.name: x.arrays[run] for x in inputs} for run in range(RUNS)],
        [{name: x.arrays[run] for name, x in outputs.items()} for run in range(RUNS)],
        max(abs(array).max(initial=1) for x in grower.tensors for array in x.arrays),
    )


def check(seed: int) -> None:
    case = random_case(seed)
    model = gx.load(case.model, threads=1 + seed % 3)
    for feeds, expected in zip(case.feeds, case.expected, strict=True):
        for name, actual in model.run(feeds).items():
            wanted = expected[name]
            assert actual.shape == wanted.shape, f"{name} has the shape {actual.shape}, not {wanted.shape}"
            error = abs(actual - wanted).max(initial=0)
            assert error <= _TOLERANCE * case.scale, f"{name} is off by {error}"
