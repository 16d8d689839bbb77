"""Moves to a temporary file the weights that were packed with a loss. Another plan or a pickle may yet need them."""

import contextlib
import mmap
import tempfile
from collections.abc import Iterable

import numpy as np

from graphexec._kernels.runtime.memory import return_freed_pages
from graphexec.ir.data import Data
from graphexec.ir.dtypes import UINT8, Array
from graphexec.ir.graph import Graph
from graphexec.plan.memory import ALIGNMENT

_WORTH_A_FILE = 4 << 20  # bytes


def spill(traced: Graph, weights: Iterable[Array]) -> None:
    """`weights` are the plan's. Those that it reads as they came stay."""
    in_use = {id(_owner(array)) for array in weights}
    constants = (node.outputs[0].data for node in traced.live_nodes())
    held = dict.fromkeys(original for data in constants if data for original in data.in_memory())
    idle = [data for data in held if id(_owner(data.array())) not in in_use]
    if sum(data.size * data.dtype.itemsize for data in idle) < _WORTH_A_FILE:
        return
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:  # on a full disk they stay in memory
        offsets: dict[Data, int] = {}
        for data in idle:
            offsets[data] = file.seek(-file.tell() % ALIGNMENT, 1)
            file.write(np.ascontiguousarray(data.array()).reshape(-1).view(UINT8).data)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for data, offset in offsets.items():
            data.keep_elsewhere(np.ndarray(data.shape, data.dtype, mapping, offset).view)
        return_freed_pages()


def _owner(array: Array) -> Array:
    return array.base if isinstance(array.base, np.ndarray) else array
