"""What all primitives share on the way to a graph: arguments in any layout, scales, post-ops and a saturating store."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from graphexec.builder.graph import Graph
from graphexec.errors import ArgumentError, DTypeError, ShapeError
from graphexec.ir import size
from graphexec.ir.data import SMALL
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT8, UINT8, Array, DType, as_dtype, is_float, is_integer, widen_float
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape
from graphexec.ops.formulas import rint, where
from graphexec.ops.functional.arithmetic import clip
from graphexec.ops.operands import integer
from graphexec.ops.quantised import Quantize, limits, quantize
from graphexec.ops.views import broadcast_to, narrow, reshape
from graphexec.primitives.layouts import Layout
from graphexec.primitives.memory import Desc, Memory, as_array, zeros
from graphexec.primitives.post_ops import PostOp, apply_post_ops

# A Desc, or a shape of float32, describes an argument of each call. An array or a number is a constant, copied once.
Given: TypeAlias = Any
# A Desc, or only a dtype, or None for the source's dtype and layout.
Destination: TypeAlias = Desc | DTypeLike | None
ForRank: TypeAlias = Callable[[int], Layout]

PREVIOUS = "previous dst"  # the graph's input for what a sum post-op reads
WORKSPACE = "workspace"  # an output that the backward form takes, in place of computing it again
_CONTAINERS: dict[str, type] = {"post_ops": Sequence, "scales": Mapping, "zero_points": Mapping}
_PLACEMENT = ("device", "precision", "threads")


class Options(TypedDict, total=False):
    post_ops: Sequence[PostOp]
    scales: Mapping[str, Given]  # by the name of an argument; each call then passes NAME_scale
    zero_points: Mapping[str, Given]  # likewise NAME_zero_point
    device: str
    precision: str
    threads: int | None


class Tensor(NamedTuple):
    """An argument or a constant."""

    name: str
    storage: Value
    layout: Layout
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    def logical(self) -> Value:
        return self.storage if self.layout.is_row_major else self.layout.unpack(self.storage, self.shape)


class Definition:
    """A primitive's graph, which reads and writes the storage of its arguments."""

    def __init__(self, kind: str, options: Options) -> None:
        for name, option in options.items():
            if name not in Options.__annotations__:
                raise ArgumentError(f"{kind} has no option {name!r}")
            if not isinstance(option, expected := _CONTAINERS.get(name, object)):
                raise DTypeError(f"{kind}: {name} is a {expected.__name__.lower()}, got {type(option).__name__}")
        self.kind = kind
        self.options = options
        self.graph = Graph()
        self.inputs: dict[str, Desc] = {}
        self.outputs: dict[str, Desc] = {}
        self.placement: dict[str, Any] = {key: value for key, value in options.items() if key in _PLACEMENT}
        self.absent: set[str] = set()  # optional arguments that were left out
        self.unread: set[str] = set()  # arguments of the forward form that this backward one does not need
        self.in_place: set[str] = set()  # the inputs that the first output may overwrite
        self._unread = {"scale": {**options.get("scales", {})}, "zero_point": {**options.get("zero_points", {})}}
        self._derived: dict[str, Shape] = {}  # the storage of the inputs whose sizes follow from those of the others
        self.shape: Shape = ()  # of the result
        self.is_pointwise = False

    def tensor(self, name: str, given: Given, dtype: DType = FLOAT32, best: ForRank | None = None) -> Tensor:
        """`dtype` is for Python's numbers and lists, and if it is an integer for a bare shape too.

        `best` gives the layout to take for "any", which by default is that of the first argument.
        """
        if given is None:
            raise ArgumentError(f'{self.kind} needs "{name}"')
        if not isinstance(given, Desc | tuple):
            value = self.graph.constant(_contents(name, given, dtype))
            return Tensor(name, value, Layout.parse(None, value.ndim), value.shape)
        desc = given if isinstance(given, Desc) else Desc(given, FLOAT32 if is_float(dtype) else dtype)
        first = next(iter(self.inputs.values()), desc)
        usual = first.layout if first.shape == desc.shape else Layout(first.layout.order)
        self.inputs[name] = desc = desc.settled(best(len(desc.shape)) if best else usual)
        storage = self.graph.input(name, desc.layout.stored_shape(desc.shape), desc.dtype)
        shape = tuple(self.graph.scope.named(n) if isinstance(n, str) else n for n in desc.shape)
        return Tensor(name, storage, desc.layout, shape)

    def destination(self, dst: Destination, *sources: Tensor, pointwise: bool = False, name: str = "dst") -> None:
        """Choose the result's dtype and layout, and with them the floats to compute in.

        A pointwise primitive computes in that layout, so that a source which shares it is read as it lies.
        """
        self._name = name
        first = sources[0]
        dst = Desc(dst) if isinstance(dst, tuple) else dst
        dst = dst.settled(first.layout) if isinstance(dst, Desc) else dst
        self._declared = dst if isinstance(dst, Desc) else None
        self.dtype = first.dtype if dst is None else dst.dtype if isinstance(dst, Desc) else as_dtype(dst)
        self._layout = self._declared.layout if self._declared else first.layout
        whole = all(is_integer(source.dtype) for source in sources)
        dtypes = [source.dtype for source in sources]
        if whole or is_float(self.dtype):
            dtypes.append(self.dtype)
        self.real = FLOAT64 if any(dtype.itemsize >= 4 and dtype != FLOAT32 for dtype in dtypes) else FLOAT32
        if pointwise:
            self._settle(size.broadcast_shapes(*(source.shape for source in sources)))
            self.is_pointwise = True
            self.in_place.update(source.name for source in sources)

    def order_of(self, rank: int) -> tuple[int, ...]:
        """The result's axes from outermost to innermost. A copy that is made in this order need not be made twice."""
        return self._layout.order if len(self._layout.order) == rank else tuple(range(rank))

    def read(self, tensor: Tensor, axis: int = 1) -> Value:
        """A tensor as floats, less its zero point and times its scale. A vector of either lies along `axis`."""
        value = self.exact(tensor).astype(self.real)
        zero_point, scale = (self.parameter(tensor, kind, axis) for kind in ("zero_point", "scale"))
        value = value if zero_point is None else value - zero_point.astype(self.real)
        return value if scale is None else value * scale.astype(self.real)

    def optional(self, name: str, given: Given, exact: bool = False) -> Value | None:
        if given is None:
            self.absent.add(name)
            return None
        value = self.tensor(name, given, self.real).logical()
        return value if exact else value.astype(self.real)

    def exact(self, tensor: Tensor) -> Value:
        """A tensor in its own dtype."""
        if not self.is_pointwise:
            return tensor.logical()
        if tensor.layout == self._layout and tensor.shape == self.shape:
            return tensor.storage
        return self.laid_out(tensor.logical())

    def laid_out(self, value: Value) -> Value:
        """A value that broadcasts to the result, in the layout that the primitive computes in."""
        if not self.is_pointwise or value.ndim == 0:
            return value
        value = reshape(value, (1,) * (len(self.shape) - value.ndim) + value.shape)
        packed: Value = self._layout.broadcasting(value.shape).pack(value)
        return packed

    def exact_or_real(self, tensor: Tensor) -> Value:
        """Numbers that stand for themselves as they are, and quantised ones as `read` gives them."""
        return self.exact(tensor) if self.is_unscaled(tensor) else self.read(tensor)

    def is_unscaled(self, *tensors: Tensor) -> bool:
        return not any(tensor.name in names for tensor in tensors for names in self._unread.values())

    def is_plain_integer(self, *tensors: Tensor) -> bool:
        """Whether all are integers that stand for themselves."""
        return self.is_unscaled(*tensors) and all(is_integer(tensor.dtype) for tensor in tensors)

    def parameter(self, owner: Tensor, kind: str, axis: int) -> Value | None:
        """A tensor's scale or zero point, if it has one, in a shape that broadcasts to the tensor's."""
        given = self._unread[kind].pop(owner.name, None)
        if given is None:
            return None
        name = f"{owner.name}_{kind}"
        rank = len(owner.shape)
        value = self.tensor(name, given, self.real if kind == "scale" else owner.dtype).logical()
        if value.size == 1:
            return reshape(value, ())
        shaped = reshape(value, (*value.shape, *[1] * (rank - 1 - axis % rank))) if value.ndim == 1 < rank else value
        return self.laid_out(broadcasting(name, shaped, owner.shape))

    def operand(self, name: str, given: Given) -> Value:
        if name in (self._name, "scratchpad"):
            raise ArgumentError(f'an operand cannot be called "{name}"')
        tensor = self.tensor(name, given, self.real)
        broadcasting(name, tensor.logical(), self.shape)
        self.in_place.add(name)
        return self.exact(tensor)

    def previous(self) -> Value:
        if PREVIOUS not in self.inputs:
            self._previous = self.like_destination(PREVIOUS)
        return self._previous

    def like_destination(self, name: str) -> Value:
        """An input of the result's shape, dtype and layout."""
        self.in_place.add(name)
        return self.exact(self.shaped_input(name, self._desc(), self.shape))

    def store(self, value: Value, axis: int = 1) -> None:
        """Apply the post-ops and the destination's scale and zero point, whose vectors lie along `axis`; then store."""
        if not self.is_pointwise:
            self._settle(value.shape)
        if post_ops := self.options.get("post_ops"):
            value = apply_post_ops(post_ops, value.astype(self.real), self)
        dst = Tensor(self._name, self.graph.constant(0, self.dtype), self._layout, self.shape)
        scale, zero_point = (self.parameter(dst, kind, axis) for kind in ("scale", "zero_point"))
        if scale is not None or zero_point is not None:
            value = _quantised(value.astype(self.real), scale, zero_point, self.dtype, self.is_pointwise)
        for kind, names in self._unread.items():
            for name in names:
                raise ArgumentError(f'{self.kind} takes no {kind.replace("_", " ")} for "{name}"')
        if not self.inputs:
            raise ArgumentError(f"{self.kind}: an array here is a constant; describe an argument with Desc.of(array)")
        value = _saturated(value, self.dtype)
        if self.is_pointwise:
            self.output(self._name, self._desc(), broadcast_to(value, self._layout.stored_shape(self.shape)))
        else:
            self.outputs[self._name] = self._desc()
            self.graph.output(self._name, self._layout.pack(value))

    def shares_layout(self, *tensors: Tensor) -> bool:
        """Whether all lie as the result does, and stand for themselves."""
        return self.is_unscaled(*tensors) and all(tensor.layout == self._layout for tensor in tensors)

    def store_laid_out(self, storage: Value, shape: Shape) -> None:
        """As `store`, for a result of `shape` that is in the destination's layout already."""
        self._settle(shape)
        self.is_pointwise = True
        self.store(storage)

    def also_store(self, name: str, value: Value, dtype: DType) -> None:
        self.output(name, Desc(_labels(value.shape), dtype), _saturated(value, dtype))

    def shaped_input(self, name: str, desc: Desc, shape: Shape) -> Tensor:
        """An input whose sizes follow from those of the others. Each is a name of its own, held equal."""
        tensor = self.tensor(name, desc)
        storage = tensor.storage
        self._derived[name] = desc.layout.stored_shape(shape)
        for axis, length in enumerate(self._derived[name]):
            if isinstance(gap := storage.shape[axis] - length, size.Size):
                self.graph.scope.assume(gap, "==")
                storage = narrow(storage, axis, 0, length)
        return Tensor(name, storage, desc.layout, shape)

    def output(self, name: str, desc: Desc, storage: Value, is_padded: bool = False) -> None:
        """Unless `storage` `is_padded` with zeros already, that is done here."""
        occupied = None if is_padded else desc.layout.occupied(desc.shape)
        self.outputs[name] = desc
        self.graph.output(name, storage if occupied is None else where(occupied, storage, 0))

    def placeholders(self, sizes: Mapping[str, int]) -> list[Array]:
        """Untouched storage for each input, with the sizes that vary as given."""
        shapes = [self._derived.get(name, value.shape) for name, value in self.graph.inputs.items()]
        names = {symbol.name for shape in shapes for n in shape for symbol in size.symbols(n)}
        if names != sizes.keys():
            raise ArgumentError(f"{self.kind}: expected the sizes {sorted(names)} by name, got {sorted(sizes)}")
        actual = [
            [size.sample(size.substitute(n, lambda symbol: integer(sizes[symbol.name]))) for n in shape]
            for shape in shapes
        ]
        return [zeros(shape, desc.dtype) for shape, desc in zip(actual, self.inputs.values(), strict=True)]

    @property
    def holds_large_constants(self) -> bool:
        return any(data.size > SMALL for node in self.graph.nodes if (data := node.outputs[0].data))

    @functools.cached_property
    def _key(self) -> Hashable:
        """All that a finished definition means. Equal formulas give equal keys, however they were written."""
        numbers = {node: number for number, node in enumerate(self.graph.live_nodes())}

        def spelt(values: Iterable[Value]) -> Hashable:
            return tuple((numbers[value.node], value.index) for value in values)

        nodes = tuple((node.op.map_sizes(str), spelt(node.inputs)) for node in numbers)  # type: ignore[arg-type]
        ends = (tuple(mapping.items()) for mapping in (self.inputs, self.outputs, self.placement))
        return self.kind, nodes, spelt(self.graph.outputs.values()), frozenset(self.unread), *ends

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Definition) and self._key == other._key

    def _settle(self, shape: Shape) -> None:
        self.shape = shape
        if self._declared and not self._declared.fits(_labels(shape)):
            raise ShapeError(f"{self.kind}: the result has shape {shape}, but dst is {self._declared}")
        if len(self._layout.order) != len(shape):
            self._layout = Layout.parse(None, len(shape))

    def _desc(self) -> Desc:
        return Desc(_labels(self.shape), self.dtype, self._layout)


def _contents(name: str, given: Given, dtype: DType) -> Any:
    if isinstance(given, Memory):
        return np.asarray(given)
    if not isinstance(given, int | float | list):
        return as_array(given)
    contents = np.asarray(given)
    if not is_float(dtype) and not np.array_equal(contents.astype(dtype), contents):
        raise DTypeError(f'"{name}": {dtype} cannot hold {given}')
    return contents.astype(dtype)


def _labels(shape: Shape) -> tuple[int | str, ...]:
    return tuple(n if isinstance(n, int) else str(n) for n in shape)


def broadcasting(name: str, value: Value, shape: Shape) -> Value:
    pairs = zip(value.shape[::-1], shape[::-1], strict=False)
    if value.ndim > len(shape) or not all(own == 1 or size.equal(own, length) for own, length in pairs):
        raise ShapeError(f'"{name}" of shape {value.shape} does not broadcast to {shape}')
    return value


def _quantised(value: Value, scale: Value | None, zero_point: Value | None, dtype: DType, is_pointwise: bool) -> Value:
    """value / scale + zero_point, as floats; or for bytes, where ties round alike, saturated in one formula."""
    offset = 0 if zero_point is None else zero_point.scalar
    even = range(0, 255, 2) if dtype == UINT8 else range(-128, 127, 2)
    # A product's kernel adds any zero point itself.
    if dtype in (INT8, UINT8) and scale is not None and offset in (even if is_pointwise else [0]):
        return Quantize()(value, scale.astype(value.dtype), value.graph.constant(offset, dtype))
    value = value if scale is None else value / scale.astype(value.dtype)
    return value if zero_point is None else value + zero_point.astype(value.dtype)


def _saturated(value: Value, dtype: DType) -> Value:
    """Integers are rounded to the nearest and clamped. Floats overflow."""
    if not is_integer(dtype) or np.can_cast(value.dtype, dtype):
        return value.astype(dtype)
    if dtype in (INT8, UINT8) and value.dtype == FLOAT32:
        return quantize(value, 1.0, dtype=dtype)
    lowest, highest = limits(dtype)
    if is_float(value.dtype):
        rounded = rint(value.astype(FLOAT64) if dtype.itemsize >= 4 else widen_float(value))  # it can hold the limits
        return clip(rounded, lowest, min(highest, np.nextafter(highest + 1.0, 0))).astype(dtype)
    own_lowest, own_highest = limits(value.dtype)
    return clip(value, max(lowest, own_lowest), min(highest, own_highest)).astype(dtype)
