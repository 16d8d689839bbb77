"""What all the streams of one model share: what is known of its caches, and the plans that grow them in place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphexec.ir.graph import Graph
from graphexec.ir.size import sample
from graphexec.ir.source import Source, trace
from graphexec.plan.device import Device
from graphexec.stream.caches import Cache, InPlaceSource, find_caches
from graphexec.support.recent import with_newest

Shapes = dict[str, tuple[int, ...]]

_MOST_RUNNERS = 16


class Layout(NamedTuple):
    caches: tuple[Cache, ...]
    shapes: Shapes  # of the caches' outputs when they were found, which tell the sizes that are not declared


class CacheRunners:
    def __init__(
        self, source: Source, device: Device, new_runner: Callable[[Source, tuple[str, ...]], Any], is_one_graph: bool
    ) -> None:
        """A source that is not one graph has no caches, only states, and those stay on the host."""
        self.source = source
        self.device = device
        self.is_one_graph = is_one_graph
        self._new_runner = new_runner
        self._layouts: dict[tuple[object, ...], Layout] = {}
        self._runners: dict[tuple[object, ...], Any] = {}

    def layout(self, pairs: Mapping[str, str], shapes: Shapes, may_narrow: bool) -> Layout:
        """Found by tracing the model on the first inputs that ask."""
        key = (may_narrow, *pairs.items())
        with self.device.compiling:
            if key not in self._layouts:
                self._layouts[key] = (
                    self._recall_or_find(pairs, shapes, may_narrow) if self.is_one_graph else Layout((), {})
                )
            return self._layouts[key]

    def runner(self, caches: tuple[Cache, ...], outputs: tuple[str, ...]) -> Any:
        runner = self._runners.get((caches, outputs))
        if runner is None:
            runner = self._new_runner(InPlaceSource(self.source, caches), outputs)
            self._runners = with_newest(self._runners, (caches, outputs), runner, _MOST_RUNNERS)
        return runner

    def _recall_or_find(self, pairs: Mapping[str, str], shapes: Shapes, may_narrow: bool) -> Layout:
        shelf = self.device.shelf and self.device.shelf.within("layout", dict(pairs), may_narrow)
        for _, saved in shelf.load_plans(()) if shelf else ():
            return Layout(*saved)
        layout = self._find(pairs, shapes, may_narrow)
        if shelf:
            shelf.save_plan(layout, ())
        return layout

    def _find(self, pairs: Mapping[str, str], shapes: Shapes, may_narrow: bool) -> Layout:
        graph = self._trace(shapes)
        results = {output: tuple(map(sample, graph.outputs[output].shape)) for output in pairs}
        blanks = {
            name: (*shapes[name][:3], results[output][3])
            for output, name in pairs.items()
            if shapes[name][2:] == (0, 0) and len(results[output]) == 4
        }
        if blanks:  # operators pass over a blank cache, so only now does it show how it grows
            graph = self._trace(shapes | blanks)
        return Layout(find_caches(graph, pairs, may_narrow), results)

    def _trace(self, shapes: Shapes) -> Graph:
        outputs: Sequence[str] = [info.name for info in self.source.outputs]
        return trace(self.source, [shapes[info.name] for info in self.source.inputs], outputs)
