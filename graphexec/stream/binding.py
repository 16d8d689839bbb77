"""Updates caches in buffers that the caller owns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphexec.ir.dtypes import UINT8
from graphexec.plan import feeds as feeding
from graphexec.stream.caches import marker
from graphexec.stream.runners import CacheRunners


def run_in_place(
    runners: CacheRunners, feeds: Mapping[str, Any], outputs: Sequence[str], pairs: Mapping[str, str]
) -> dict[str, Any] | None:
    """Run on the CPU. `pairs` has, for some outputs, an input whose array the caller wants them in.

    Those that were written there come back as that very array. The others are new. None if no pair is a cache.
    """
    inputs = runners.source.inputs
    ordered = zip(inputs, feeding.ordered(inputs, feeds), strict=True)
    arrays = {info.name: feeding.converted(info, value) for info, value in ordered}
    shapes = {name: array.shape for name, array in arrays.items()}
    feeding.check_shapes(inputs, list(shapes.values()))
    declared = {info.name for info in runners.source.outputs}
    pairs = {
        output: name
        for output, name in pairs.items()
        if output in declared and arrays[name] is feeds[name] and _is_own(name, arrays)
    }
    caches = tuple(cache._replace(overwrites=True) for cache in runners.layout(pairs, shapes, may_narrow=False).caches)
    if not caches:
        return None
    markers = {cache.marker: marker(shapes[cache.input][cache.axis]) for cache in caches}
    results: dict[str, Any] = runners.runner(caches, tuple(outputs)).run(arrays | markers)
    return results | {cache.output: feeds[cache.input] for cache in caches if results[cache.output].dtype == UINT8}


def _is_own(name: str, arrays: Mapping[str, Any]) -> bool:
    array = arrays[name]
    others = (other for key, other in arrays.items() if key != name)
    return array.flags.writeable and not any(np.may_share_memory(array, other) for other in others)
