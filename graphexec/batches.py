"""Runs a model over more rows than one call should take."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir.dtypes import FLOAT32, Array
from graphexec.model import Model
from graphexec.plan.feeds import check_shapes

# A batch of this size keeps the kernels busy, and makes the cost of a call vanish.
_FEWEST_ROWS = 32
_FEWEST_BYTES = 64 << 10


def row_count(shapes: Mapping[str, Sequence[int]]) -> int:
    """The length of the first axis, which every input but a scalar must share."""
    lengths = {name: shape[0] for name, shape in shapes.items() if shape}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f'"{name}" has {length}' for name, length in lengths.items()) or "none has an axis"
        raise ShapeError(f"to run in batches, the inputs need the same number of rows, but {found}")
    return next(iter(lengths.values()))


def with_maps_stacked(results: Mapping[str, Any]) -> dict[str, Any]:
    """A classifier's list of dicts becomes a matrix, with a column for each key in the model's order."""
    return {
        name: np.array([list(row.values()) for row in result], FLOAT32) if _is_maps(result) else result
        for name, result in results.items()
    }


def _is_maps(result: Any) -> bool:
    return isinstance(result, list) and bool(result) and all(isinstance(row, dict) for row in result)


def run_batches(
    model: Model, feeds: Mapping[str, Array], batch_size: int, outputs: Sequence[str] | None = None
) -> Iterator[dict[str, Array]]:
    """The outputs for each `batch_size` rows. If the model fixes its batch size, the last row fills the last batch."""
    if batch_size < 1:
        raise ArgumentError(f"the batch size is {batch_size}; expected 1 or more")
    rows = row_count({name: array.shape for name, array in feeds.items()})
    is_fixed = fixed_batch_size(model) == batch_size
    for start in range(0, max(rows, 1), batch_size):
        count = min(batch_size, rows - start)
        fed = batch_size if is_fixed and count else count
        picks = slice(start, start + count) if fed == count else np.minimum(np.arange(start, start + fed), rows - 1)
        results = model.run({name: array[picks] if array.ndim else array for name, array in feeds.items()}, outputs)
        results = with_maps_stacked(results)
        for name, result in results.items():
            if getattr(result, "shape", ())[:1] != (fed,):
                raise ShapeError(
                    f'output "{name}" has no row for each row of the inputs, so it cannot be made in batches'
                )
        yield {name: result[:count] for name, result in results.items()}


def fixed_batch_size(model: Model) -> int | None:
    return next((info.shape[0] for info in model.inputs if info.shape and isinstance(info.shape[0], int)), None)


class Batching(NamedTuple):
    size: int | None
    obstacle: str | None = None  # why an input that is large enough to split must be run whole


def safe_batching(model: Model, feeds: Mapping[str, Array]) -> Batching:
    """Batches for a large input, if they cannot change the outputs.

    Either the model takes one row at a time, or its graph proves that the rows do not affect each other.
    """
    shapes = {name: array.shape for name, array in feeds.items()}
    lengths = {shape[0] for shape in shapes.values() if shape}
    if len(lengths) != 1 or shapes.keys() != {info.name for info in model.inputs}:
        return Batching(None)
    (rows,) = lengths
    if all(info.shape and info.shape[0] == 1 for info in (*model.inputs, *model.outputs)):
        return Batching(1 if rows > 1 else None)
    row_bytes = sum(array[:1].nbytes for array in feeds.values() if array.ndim)
    size = max(_FEWEST_ROWS, _FEWEST_BYTES // max(row_bytes, 1))
    if rows <= size or fixed_batch_size(model) is not None:
        return Batching(None)
    if not model.is_one_graph:
        return Batching(None, "the model has control flow, text or shapes that depend on data")
    from graphexec.rewrite.independence import dependence  # a small input to a model from the cache needs no rewrites

    ordered = [shapes[info.name] for info in model.inputs]
    check_shapes(model.inputs, ordered)
    obstacle = dependence(model.source, ordered, {size, rows % size or size})
    return Batching(None if obstacle else size, obstacle)
