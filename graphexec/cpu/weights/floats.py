"""Packs constant matrices for the GEMM microkernel, in the smallest and fastest format that suits their values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphexec._kernels.gemm.pack_b import VECTOR_LANES, Storage, packed_bytes
from graphexec._kernels.runtime.cpu_info import SPARE_ADDERS
from graphexec.cpu import structs
from graphexec.cpu.arguments import borrowed, run_now
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights.memory import weight_array
from graphexec.ir.dtypes import FLOAT16, FLOAT32, UINT8, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, specialise
from graphexec.ops.views import reshape
from graphexec.plan.device import Precision
from graphexec.plan.tensor import Tensor

PAIRS = SPARE_ADDERS and VECTOR_LANES > 4  # the portable tier has no fused multiply-add to relieve
_SMALLEST_NARROWED = 1 << 15  # elements; fewer stay in L2 as they are
_SAMPLED_COLUMNS = 128


class Format(NamedTuple):
    storage: int = Storage.FLOAT32
    paired: bool = False
    narrows: bool = True  # whether floats may be stored in 16 bits, where that loses nothing

    @property
    def scaled(self) -> bool:
        return self.paired or self.storage == Storage.INT16

    def panels(self, depth: Dim, columns: Dim, data: Tensor | None = None) -> structs.Panels:
        return structs.Panels(
            data=data, depth=depth, columns=columns, storage=self.storage, paired=self.paired, scaled=self.scaled
        )

    def __str__(self) -> str:
        name: str = Storage(self.storage).name.lower()
        return f"{name} paired" if self.paired else name


class Packed(NamedTuple):
    memory: Array
    format: Format
    balance: Array | None
    shape: tuple[int, ...]  # (matrices, depth, columns)

    @property
    def panels(self) -> structs.Panels:
        panels = self.format.panels(self.shape[1], self.shape[2], borrowed(self.memory))
        return panels if self.balance is None else panels.replace(balance=borrowed(self.balance))


def fastest_format(precision: Precision, depth: int, columns: int) -> Format:
    """Scaling a row of A costs about as much as multiplying it by 20 columns, so small products stay plain."""
    if precision == "fast" and depth >= 32 and columns >= 24 and depth * columns >= 3072 and VECTOR_LANES > 4:
        return Format(Storage.INT16, PAIRS)
    fewest_paired = 96 * 96 if depth >= 96 else 64 * 320
    return Format(paired=PAIRS and depth >= 48 and columns >= 64 and depth * columns >= fewest_paired)


def packed(planner: CpuPlanner, weights: Value, wanted: Format | None = None) -> Packed:
    """A constant stack of matrices, (..., depth, columns). If packing loses nothing, it becomes the only copy."""
    data = reshape(weights, (-1, *weights.shape[-2:])).data
    assert data
    format_ = wanted or fastest_format(planner.precision, *data.shape[1:])

    def make() -> Packed:
        result = pack(data.array(), format_, planner.threads)
        if result.format.storage != Storage.INT16:
            data.keep_elsewhere(lambda: unpack(result))
        return result

    return planner.resources.get((data, "panels", format_), make)


def packed_each_run(planner: CpuPlanner, stack: Value, interleaved: bool = False) -> structs.Panels:
    """A stack of (matrices, depth, columns) of fixed sizes, which a step of the plan packs as float32."""
    (matrices, depth, columns), plain = map(specialise, stack.shape), planner.tensor(stack)
    memory = planner.scratch(TensorType(UINT8, (matrices * packed_bytes(Storage.FLOAT32, False, depth, columns),)))
    panels = Format().panels(depth, columns, memory)
    planner.emit("pack", _packing(panels, matrices, plain, plain.strides).replace(interleaved=interleaved))
    return panels


def panels_of(planner: CpuPlanner, stack: Value, wanted: Format | None = None) -> structs.Panels:
    """The packed stack, whether or not the stack is constant."""
    return packed(planner, stack, wanted).panels if stack.data and stack.data.size else packed_each_run(planner, stack)


def pack(stack: Array, wanted: Format, threads: int, interleaved: bool = False) -> Packed:
    stack = np.require(stack, FLOAT32, "A")
    for format_ in _candidates(stack, wanted):
        balance = _balance(stack, format_)
        size = len(stack) * packed_bytes(format_.storage, format_.scaled, *stack.shape[1:])
        result, refused = Packed(weight_array((size,), UINT8), format_, balance, stack.shape), np.zeros(1, np.int64)
        run_now(_packing_now(result, stack).replace(interleaved=interleaved, refused=borrowed(refused)), threads)
        if not refused[0]:
            break
    return result


def unpack(weights: Packed) -> Array:
    stack = np.empty(weights.shape, FLOAT32)
    run_now(_packing_now(weights, stack).replace(unpacks=True), threads=1)
    return stack


def _packing(panels: structs.Panels, matrices: int, plain: Tensor, strides: Shape) -> structs.Pack:
    matrix, row, column = strides
    return structs.Pack(
        b=panels, matrices=matrices, plain=plain, matrix_stride=matrix, row_stride=row, column_stride=column
    )


def _packing_now(weights: Packed, stack: Array) -> structs.Pack:
    return _packing(weights.panels, len(stack), borrowed(stack), tuple(stride // 4 for stride in stack.strides))


def _candidates(stack: Array, wanted: Format) -> Iterator[Format]:
    """Formats from the best to the one that always works. Models trained in half precision fit it exactly."""
    if wanted.narrows and wanted.storage == Storage.FLOAT32 and stack.size >= _SMALLEST_NARROWED:
        corner = np.ascontiguousarray(stack[0, :32, :32])
        if not (corner.view(np.uint32) & 0xFFFF).any():
            yield wanted._replace(storage=Storage.BFLOAT16)
        with np.errstate(all="ignore"):
            fits_half = (corner.astype(FLOAT16) == corner).all()
        if fits_half:
            yield wanted._replace(storage=Storage.FLOAT16)
    yield wanted
    yield Format()


def _balance(stack: Array, format_: Format) -> Array | None:
    """`Panels.balance`, from a sample of the columns."""
    if not format_.scaled:
        return None
    columns = stack.shape[2]
    starts = range(0, columns, max(columns * 32 // _SAMPLED_COLUMNS, 32))
    runs = [stack[:, :, start : start + 32] for start in starts]
    with np.errstate(all="ignore"):
        squares = np.square(np.concatenate(runs, axis=2))
        rows = (squares / (squares.mean(axis=1, keepdims=True) + 1e-35)).mean(axis=(0, 2))
        sizes: Array = np.sqrt(np.nan_to_num(rows / rows.mean(), nan=1))
    if sizes.min() > (1 / 2 if format_.storage == Storage.INT16 else 1 / 8):
        return None
    # Features that meet small weights tend to be large. The square root is right for even features, and halves the gap.
    return np.sqrt(np.maximum(sizes, 1e-6)) if format_.storage == Storage.INT16 else sizes
