"""Runs a model over more rows than one call should take."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphexec.errors import ArgumentError, Error, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.model import Model
from graphexec.support.distance import distance

# A batch of this size keeps the kernels busy, and makes the cost of a call vanish.
_FEWEST_ROWS, _FEWEST_BYTES = 32, 64 << 10
_ROUNDING = 1e-4  # how far results may move with the batch size, as other kernels then run


def row_count(shapes: Mapping[str, Sequence[int]]) -> int:
    """The length of the first axis, which every input but a scalar must share."""
    lengths = {name: shape[0] for name, shape in shapes.items() if shape}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f'"{name}" has {length}' for name, length in lengths.items()) or "none has an axis"
        raise ShapeError(f"to run in batches, the inputs need the same number of rows, but {found}")
    return next(iter(lengths.values()))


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
        for name, result in results.items():
            if getattr(result, "shape", ())[:1] != (fed,):
                raise ShapeError(
                    f'output "{name}" has no row for each row of the inputs, so it cannot be made in batches'
                )
        yield {name: result[:count] for name, result in results.items()}


def fixed_batch_size(model: Model) -> int | None:
    return next((info.shape[0] for info in model.inputs if info.shape and isinstance(info.shape[0], int)), None)


def safe_batch_size(model: Model, feeds: Mapping[str, Array]) -> int | None:
    """A batch size for inputs that have more rows than that, if the rows do not affect each other.

    The model must declare one first axis for all its inputs and outputs. Unless that is 1, a few rows must also give
    the same results together as apart.
    """
    axes = {info.shape[0] if info.shape else None for info in (*model.inputs, *model.outputs)}
    lengths = {array.shape[:1] for array in feeds.values()}
    if len(axes) != 1 or None in axes or len(lengths) != 1 or () in lengths:
        return None
    ((rows,),), (axis,) = lengths, axes
    row_bytes = sum(array[:1].nbytes for array in feeds.values())
    batch_size = 1 if axis == 1 else max(_FEWEST_ROWS, _FEWEST_BYTES // max(row_bytes, 1))
    if rows <= batch_size or not (axis == 1 or (isinstance(axis, str) and _rows_are_independent(model, feeds, rows))):
        return None
    return batch_size


def _rows_are_independent(model: Model, feeds: Mapping[str, Array], rows: int) -> bool:
    some = {name: array[np.linspace(0, rows - 1, 4, dtype=int)] for name, array in feeds.items()}
    if all(len({row.tobytes() for row in np.split(array, 4)}) < 4 for array in some.values()):
        return False  # equal rows could affect each other unseen
    try:
        (together,), apart = run_batches(model, some, 4), list(run_batches(model, some, 1))
    except Error:
        return False
    return all(distance([*together[name]], [row[name][0] for row in apart]) < _ROUNDING for name in together)
