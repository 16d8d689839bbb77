"""Seeded random graphs over sizes that vary, for checking that two ways to run a graph agree."""

import numpy as np

from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Graph
from graphexec.ir.size import Size, sample, substitute
from graphexec.ops import formulas as f
from graphexec.ops import reductions, views
from graphexec.ops.movement import concatenate, iota, pad_constant, take
from graphexec.ops.norms import LayerNorm, RMSNorm, softmax
from graphexec.ops.windows import Conv, Pool, Slide

SAMPLES = {"batch": 2, "length": 5}
MOST_ELEMENTS = 4000


class Grower:
    """Each `grow_` method makes a new value from `x`, or returns None if `x` does not suit it."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.graph = Graph()
        batch, length = (self.graph.scope.symbol(name, size) for name, size in SAMPLES.items())
        shapes = {"image": (batch, 4, length, 6), "tokens": (batch, length, 8)}
        self.values = [self.graph.add_input(name, TensorType(FLOAT32, shape)) for name, shape in shapes.items()]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, *shape):
        return self.graph.constant(self.rng.uniform(-1, 1, shape), FLOAT32)

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def partner(self, x):
        """An earlier value of the same shape, or a constant that broadcasts."""
        if self.rng.random() < 0.5:
            return self.pick([value for value in self.values if value.shape == x.shape])
        sizes = [n if isinstance(n, int) and self.rng.random() < 0.5 else 1 for n in x.shape]
        return self.constant(*sizes[self.axis(x) :])

    def grow_unary(self, x):
        spelled_out = [lambda x: x * f.sigmoid(x), lambda x: x**2 / 4, lambda x: x * 1 + 0]
        return self.pick([f.relu, f.tanh, f.negative, f.gelu_erf, *spelled_out])(x)

    def grow_binary(self, x):
        formula = self.pick([f.add, f.subtract, f.multiply, f.maximum, lambda a, b: f.where(a < b, a, b)])
        return formula(*(x, self.partner(x))[:: self.pick([1, -1])])

    def grow_transpose(self, x):
        return views.transpose(x, self.rng.permutation(x.ndim).tolist())

    def grow_reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        if isinstance(shape[axis], int) and shape[axis] % 2 == 0 and self.rng.random() < 0.5:
            shape[axis : axis + 1] = [2, shape[axis] // 2]
        elif axis + 1 < x.ndim:
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        return views.reshape(x, shape)

    def grow_broadcast(self, x):
        axis = self.axis(x)
        return views.broadcast_to(views.expand_dims(x, axis), (*x.shape[:axis], self.pick([1, 2]), *x.shape[axis:]))

    def grow_slice(self, x):
        axis = self.axis(x)
        length = x.shape[axis]
        if isinstance(length, Size) or length == 1:
            return self.pick([views.narrow(x, axis, length - 1, length, -1), take(x, iota(self.graph, length), axis)])
        return self.pick([views.slice_axis(x, axis, 1, None, self.pick([1, 2])), take(x, [length - 1, 0], axis)])

    def grow_row(self, x):
        axis = self.axis(x)
        return views.narrow(x, axis, self.pick([0, x.shape[axis] - 1]), 1)

    def grow_concat(self, x):
        return concatenate([x, views.broadcast_to(self.partner(x), x.shape)], self.axis(x))

    def grow_pad(self, x):
        axis = self.axis(x)
        return pad_constant(x, [(1, 2) if a == axis else (0, 0) for a in range(x.ndim)], self.pick([0, 0.5]))

    def grow_reduce(self, x):
        return x - self.pick([reductions.mean, reductions.max, reductions.sum])(x, self.axis(x), keepdims=True)

    def grow_row_op(self, x):
        return self.pick([LayerNorm(0.1), RMSNorm(0.1), lambda x: softmax(x, self.axis(x))])(x)

    def grow_matmul(self, x):
        if x.ndim < 2:
            return None
        if isinstance(x.shape[-1], Size) or self.rng.random() < 0.2:
            return softmax(x @ views.swapaxes(x, -1, -2) * 0.25) @ x
        return x @ self.constant(x.shape[-1], 6) + self.constant(6) * f.tanh(x @ self.constant(x.shape[-1], 6))

    def grow_window(self, x):
        if x.ndim not in (3, 4) or isinstance(x.shape[1], Size):
            return None
        window = (Slide(3, self.pick([1, 2]), 1, 1, 1),) * (x.ndim - 2)
        pixels = views.moveaxis(x, 1, -1)
        if self.rng.random() < 0.3:
            return views.moveaxis(Pool(self.pick(["max", "mean"]), window)(pixels), -1, 1)
        planes = views.moveaxis(Conv(window)(pixels, self.constant(*[3] * len(window), x.shape[1], 4) / 4), -1, 1)
        return planes * self.constant(4, *[1] * len(window)) + self.constant(4, *[1] * len(window))


def random_graph(seed, steps=14):
    grower = Grower(seed)
    growths = [getattr(grower, name) for name in dir(grower) if name.startswith("grow_")]
    growths += [grower.grow_binary, grower.grow_transpose, grower.grow_reshape, grower.grow_window]
    while len(grower.values) < steps + 2:
        value = grower.pick(growths)(grower.pick(grower.values[-2:]))
        if value is not None and value.ndim <= 5 and sample(value.size) <= MOST_ELEMENTS:
            grower.values.append(value)
    outputs = [grower.values[-1], grower.pick(grower.values)]
    grower.graph.outputs = {f"y{index}": value for index, value in enumerate(outputs)}
    return grower.graph


def random_feeds(graph, seed=0, **sizes):
    """Normal noise for each input. A symbol that `sizes` does not name has its sample value."""
    rng = np.random.default_rng(seed)

    def actual(size):
        return substitute(size, lambda symbol: sizes.get(symbol.name, symbol.sample))

    return {
        name: rng.standard_normal([actual(size) for size in value.shape]).astype(value.dtype)
        for name, value in graph.inputs.items()
    }
