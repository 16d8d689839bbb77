"""What the CPU's lowerings share."""

import numpy as np

from graphexec.cpu.chain.chain import emit_map
from graphexec.cpu.weights.memory import aligned_array
from graphexec.ir.data import SMALL, Data
from graphexec.ir.dtypes import FLOAT64, Array
from graphexec.ir.graph import Graph
from graphexec.plan.device import Precision
from graphexec.plan.lowering import Lowerings, Planner
from graphexec.plan.places import padded_for_outputs, places_in_outputs
from graphexec.plan.resources import Resources
from graphexec.plan.tensor import Tensor


class CpuPlanner(Planner):
    def __init__(
        self, graph: Graph, lowerings: Lowerings, resources: Resources, precision: Precision, threads: int
    ) -> None:
        super().__init__(graph, lowerings, resources, precision)
        self.threads = threads  # for packing weights
        self.output_places = places_in_outputs(graph)
        self.padded_outputs = padded_for_outputs(graph, self.output_places)

    def copy(self, source: Tensor, target: Tensor) -> None:
        if source.dtype == np.complex128:  # no kernel moves elements so wide
            source, target = _as_pairs(source), _as_pairs(target)
        emit_map(self, "copy", (), [source], target)

    def upload(self, data: Data) -> Array:
        array = data.array()
        if data.size > SMALL and array.flags.c_contiguous and array.flags.aligned:
            return array
        copy = aligned_array(array.shape, array.dtype)
        copy[...] = array
        return copy


def _as_pairs(tensor: Tensor) -> Tensor:
    strides = (*(2 * stride for stride in tensor.strides), 1)
    return Tensor(tensor.buffer, FLOAT64, (*tensor.shape, 2), strides, 2 * tensor.offset)
