"""A table of launches as a CUDA graph, which one call enqueues. Only the launches whose words change are set again."""

import ctypes
import itertools
import math
import weakref

import numpy as np

from graphexec.ir.dtypes import Array
from graphexec.opencl.cuda.library import Context, call, result_of

_KERNEL, _THREADS, _GROUPS, _COUNT, _ARGUMENTS = range(5)  # a launch's words
_KERNEL_NODE_PARAMS = np.dtype(
    [("kernel", "u8"), ("grid", "u4", 3), ("block", "u4", 3), ("shared", "u4"), ("arguments", "u8"), ("extra", "u8")],
    align=True,
)
_MOST_LAUNCHES = 128  # in one graph
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # a CUgraphEdgeData that lets a kernel begin early


class Graph:
    """The launches that have work, each after the one before."""

    def __init__(self, context: Context, words: Array, overlaps: bool, timed: bool = False) -> None:
        self._context = context
        self._words = words.copy()
        self._starts = _starts_of(words)
        self._has_work = words[self._starts + _GROUPS] > 0
        self._owners = np.repeat(np.arange(len(self._starts)), np.diff(self._starts, append=len(words)))
        self._addresses = self._words.ctypes.data + words.itemsize * np.arange(len(words) + 1)

        self._parameters = np.zeros(len(self._starts), _KERNEL_NODE_PARAMS)
        self._parameters["kernel"] = words[self._starts + _KERNEL]
        self._parameters["grid"] = self._parameters["block"] = 1
        self._parameters["grid"][:, 0] = words[self._starts + _GROUPS]
        self._parameters["block"][:, 0] = words[self._starts + _THREADS]
        self._parameters["arguments"] = self._addresses.ctypes.data + words.itemsize * (self._starts + _ARGUMENTS)
        self._entries = [self._parameters.ctypes.data + n * self._parameters.itemsize for n in range(len(self._starts))]

        self._graph = self._owned("cuGraphDestroy", result_of("cuGraphCreate", 0))
        self._nodes = {
            launch: result_of("cuGraphAddKernelNode", self._graph, None, 0, self._entries[launch])
            for launch in self._has_work.nonzero()[0].tolist()
        }
        self._events: list[int] = []
        order = list(self._nodes.values())
        if timed:
            order = [self._event_node(), *(each for node in order for each in (node, self._event_node()))]
        self._chain(order, overlaps and not timed)
        self._executable = self._owned("cuGraphExecDestroy", result_of("cuGraphInstantiateWithFlags", self._graph, 0))

    def update(self, words: Array) -> bool:
        """False if it cannot take these words, as other launches have work."""
        (changed,) = (words != self._words).nonzero()
        if not len(changed):
            return True
        groups = words[self._starts + _GROUPS]
        if ((groups > 0) != self._has_work).any():
            return False
        self._words[:] = words
        self._parameters["grid"][:, 0] = groups
        for launch in self._nodes.keys() & self._owners[changed].tolist():
            call("cuGraphExecKernelNodeSetParams", self._executable, self._nodes[launch], self._entries[launch])
        return True

    def launch(self, stream: int) -> None:
        call("cuGraphLaunch", self._executable, stream)

    def nanoseconds(self) -> Array:
        """Of each launch of a timed graph that has run."""
        times = np.zeros(len(self._starts))
        milliseconds = ctypes.c_float()
        for launch, (before, after) in zip(self._nodes, itertools.pairwise(self._events), strict=True):
            call("cuEventElapsedTime", ctypes.byref(milliseconds), before, after)
            times[launch] = 1e6 * milliseconds.value
        return times

    def _chain(self, nodes: list[int], overlaps: bool) -> None:
        if len(nodes) < 2:
            return
        handles = np.array(nodes, np.uint64)
        ends = handles.ctypes.data, handles[1:].ctypes.data
        edges = len(nodes) - 1
        if overlaps:
            call("cuGraphAddDependencies_v2", self._graph, *ends, _PROGRAMMATIC_EDGE * edges, edges)
        else:
            call("cuGraphAddDependencies", self._graph, *ends, edges)

    def _event_node(self) -> int:
        self._events.append(self._owned("cuEventDestroy_v2", result_of("cuEventCreate", 0)))
        return result_of("cuGraphAddEventRecordNode", self._graph, None, 0, self._events[-1])

    def _owned(self, destroy: str, handle: int) -> int:
        weakref.finalize(self, self._context.release, destroy, handle).atexit = False
        return handle


class Replay:
    """A `Launcher`. A long table is several graphs, so that the card runs the first while the host sets the others."""

    def __init__(self, context: Context, stream: int, overlaps: bool) -> None:
        self._context = context
        self._stream = stream
        self._overlaps = overlaps
        self._graphs: list[tuple[slice, Graph]] = []

    def __call__(self, words: Array, times: Array | None) -> None:
        if times is not None:
            graph = Graph(self._context, words, self._overlaps, timed=True)
            graph.launch(self._stream)
            call("cuStreamSynchronize", self._stream)
            times[:] = graph.nanoseconds()
            return
        if not self._graphs:
            starts = _starts_of(words)
            cuts = [int(own[0]) for own in np.array_split(starts, math.ceil(len(starts) / _MOST_LAUNCHES))]
            parts = itertools.starmap(slice, itertools.pairwise([*cuts, len(words)]))
            self._graphs = [(part, Graph(self._context, words[part], self._overlaps)) for part in parts]
        for index, (part, graph) in enumerate(self._graphs):
            if not graph.update(words[part]):
                graph = Graph(self._context, words[part], self._overlaps)
                self._graphs[index] = part, graph
            graph.launch(self._stream)


def _starts_of(words: Array) -> Array:
    starts = [0]
    while starts[-1] < len(words):
        starts.append(starts[-1] + _ARGUMENTS + int(words[starts[-1] + _COUNT]))
    return np.array(starts[:-1])
