"""Packs constant matrices for the GEMM microkernel, in the smallest and fastest format that suits their values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS, VECTOR_LANES, Storage, block_rows, packed_bytes
from graphexec._kernels.gemm.spread import Shortcut
from graphexec.cpu import structs, tuning
from graphexec.cpu.arguments import borrowed, run_now
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights.memory import weight_array
from graphexec.ir.dtypes import FLOAT16, FLOAT32, UINT8, Array, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Dim, Shape, specialise
from graphexec.ops.views import reshape
from graphexec.plan.device import Precision
from graphexec.plan.structure import are_structured, row_sizes, usual_spread
from graphexec.plan.tensor import Tensor

_SMALLEST_NARROWED = 1 << 15  # elements; fewer stay in L2 as they are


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
    shape: tuple[int, ...]  # (matrices, depth, columns)
    sizes: Array | None = None  # these three are as in `Panels`
    balance: Array | None = None
    spread: float = 0

    @property
    def panels(self) -> structs.Panels:
        sizes, balance = (None if each is None else borrowed(each) for each in (self.sizes, self.balance))
        panels = self.format.panels(self.shape[1], self.shape[2], borrowed(self.memory))
        return panels.replace(sizes=sizes, balance=balance, spread=self.spread)


def fastest_format(precision: Precision, depth: int, columns: int) -> Format:
    """Scaling a row of A costs about as much as multiplying it by 20 columns, so small products stay plain."""
    if precision == "fast" and depth >= 32 and columns >= 24 and depth * columns >= 3072 and VECTOR_LANES > 4:
        return Format(Storage.INT16, tuning.CPU.int16_pairs > 1)
    fewest_paired = 96 * 96 if depth >= 96 else 64 * 320
    is_large = depth >= 48 and columns >= 64 and depth * columns >= fewest_paired
    return Format(paired=tuning.CPU.float_pairs > 1 and is_large)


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


def packed_each_run(
    planner: CpuPlanner, stack: Value, interleaved: bool = False, spreads: Tensor | None = None
) -> structs.Panels:
    """A stack of (matrices, depth, columns) of fixed sizes, which a step of the plan packs as float32.

    If asked, that step leaves in `spreads` what each panel needs of the data for Winograd's algorithm.
    """
    matrices, depth, columns = map(specialise, stack.shape)
    plain = planner.tensor(stack)
    memory = planner.scratch(TensorType(UINT8, (matrices * packed_bytes(Storage.FLOAT32, False, depth, columns),)))
    panels = Format().panels(depth, columns, memory)
    packing = _packing(panels, matrices, plain, plain.strides).replace(interleaved=interleaved)
    planner.emit("pack", packing.replace(shortcut=Shortcut.TRANSFORMING, spreads=spreads) if spreads else packing)
    return panels


def panels_of(planner: CpuPlanner, stack: Value, wanted: Format | None = None) -> structs.Panels:
    """The packed stack, whether or not the stack is constant."""
    return packed(planner, stack, wanted).panels if stack.data and stack.data.size else packed_each_run(planner, stack)


def pack(stack: Array, wanted: Format, threads: int, interleaved: bool = False) -> Packed:
    """In the best format that suits the values. Structured weights (plan/structure.py) stay plain floats."""
    stack = np.require(stack, FLOAT32, "A")
    memory = np.empty(0, UINT8)
    for format_ in _candidates(stack, wanted):
        size = len(stack) * packed_bytes(format_.storage, format_.scaled, *stack.shape[1:])
        memory = memory[:size] if 0 < size <= len(memory) else weight_array((size,), UINT8)
        result = _weighed(Packed(memory, format_, stack.shape), stack)
        spreads = np.zeros((len(stack), math.ceil(stack.shape[2] / PANEL_COLUMNS)), FLOAT32)
        shortcut = Shortcut.PAIRING if format_.scaled else Shortcut.NO_SHORTCUT
        packing = _packing_now(result, stack).replace(shortcut=shortcut, spreads=borrowed(spreads))
        run_now(packing.replace(interleaved=interleaved), threads)
        if not are_structured(spreads, block_rows(format_.storage, stack.shape[1])):
            break
    return result._replace(spread=usual_spread(spreads))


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
    if wanted.storage == Storage.INT16:
        yield wanted
        wanted = wanted._replace(storage=Storage.FLOAT32, paired=False)
    narrower = _narrow_storages(stack) if wanted.narrows and wanted.storage == Storage.FLOAT32 else ()
    storages = [*narrower, wanted.storage]
    for paired in (True, False) if wanted.paired else (False,):
        yield from (wanted._replace(storage=storage, paired=paired) for storage in storages)


def _narrow_storages(stack: Array) -> Iterator[int]:
    if stack.size < _SMALLEST_NARROWED:
        return
    corner = np.ascontiguousarray(stack[0, :32, :32])
    if not (corner.view(np.uint32) & 0xFFFF).any():
        yield Storage.BFLOAT16
    with np.errstate(all="ignore"):
        fits_half = (corner.astype(FLOAT16) == corner).all()
    if fits_half:
        yield Storage.FLOAT16


def _weighed(result: Packed, stack: Array) -> Packed:
    """With the sizes of its rows, if they differ."""
    format_ = result.format
    if not format_.scaled or (sizes := row_sizes(stack)).dependable.min() > 1 / 2:
        return result
    # Features that meet small weights tend to be large. The square root is right for even features, and halves the gap.
    balance = np.sqrt(np.maximum(sizes.typical, 1e-6)) if format_.storage == Storage.INT16 else None
    return result._replace(sizes=np.minimum(sizes.dependable, 1), balance=balance)
