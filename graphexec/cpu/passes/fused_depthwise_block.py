"""Nests a depthwise convolution or a pooling with the products around it, where what they pass would outgrow L2."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import Any

from graphexec._kernels.conv.depthwise_pool import Gathering
from graphexec._kernels.runtime.cpu_info import L2_BYTES
from graphexec.cpu.chain import post_ops
from graphexec.cpu.choices import limit_growth
from graphexec.ir.size import sample
from graphexec.plan.lowering import Step, buffers_in
from graphexec.plan.tensor import Buffer

_LARGEST_WEIGHTS = L2_BYTES // 4  # they must stay in L2 from band to band
_SMALLEST_PASSED = L2_BYTES // 8
_LEAST_LINES = 4  # for each thread, which computes again the lines that overlap its neighbours'
_FIRST_STAGES = {"Gemm": "before", "Direct": "stem", "DepthwisePool": "middle"}


def nest(steps: list[Step], threads: int) -> list[Step]:
    _guard_small_pairs(steps)
    uses = Counter(buffer for step in steps for buffer in step.buffers)
    result: list[Step] = []
    for step in steps:
        if result and _feeds(result[-1], step, uses, threads):
            result[-1] = _joined(result[-1], step)
        else:
            result.append(step)
    return result


def _guard_small_pairs(steps: list[Step]) -> None:
    """Steps that pass too little to be nested will want to be, once that has outgrown L2."""
    for first, second in pairwise(steps):
        if any(_is_small_product(a) and _is_planar_window(b, threads=0) for a, b in ((first, second), (second, first))):
            nbytes = first.arguments["post"]["out"].buffer.nbytes
            if sample(nbytes) < _SMALLEST_PASSED:
                limit_growth(nbytes, L2_BYTES // 2)


def _stages(step: Step) -> dict[str, Any]:
    """A step's arguments as those of `FusedDepthwiseBlock`."""
    if step.kernel == "FusedDepthwiseBlock":
        return step.arguments
    return {_FIRST_STAGES[step.kernel]: step.arguments}


def _is_small_product(step: Step) -> bool:
    if step.kernel not in ("Gemm", "Direct") or step.arguments["matrices"] != 1 or "blocked" in step.arguments:
        return False
    weights = step.arguments["b"].get("data")
    return weights is not None and sample(weights.buffer.nbytes) <= _LARGEST_WEIGHTS


def _is_planar_window(step: Step, threads: int) -> bool:
    if step.kernel != "DepthwisePool" or step.arguments["gathering"] >= Gathering.WEIGHTED_BYTES:
        return False
    return len(step.arguments["images"].shape) == 4 and sample(step.arguments["lines"]) >= _LEAST_LINES * threads


def _feeds(first: Step, second: Step, uses: Counter[Buffer], threads: int) -> bool:
    if _is_small_product(first) and _is_planar_window(second, threads):
        made, read = first.arguments["post"]["out"], second.arguments["images"]
    elif (first.kernel == "FusedDepthwiseBlock" and "after" not in first.arguments) or _is_planar_window(
        first, threads
    ):
        if not _is_small_product(second) or "window" in second.arguments:
            return False
        made, read = _stages(first)["middle"]["post"]["out"], second.arguments["a"]["data"]
    else:
        return False
    passed: Buffer = made.buffer
    is_private = passed.home == "arena" and uses[passed] == 2 and passed not in _joined(first, second).buffers
    return is_private and read == made and sample(passed.nbytes) >= (0 if first.nested else _SMALLEST_PASSED)


def _joined(first: Step, second: Step) -> Step:
    stages = dict(_stages(first))
    producer = "middle" if "middle" in stages else _FIRST_STAGES[first.kernel]
    stages[producer] = stages[producer] | {"post": post_ops.left_in_place(stages[producer]["post"])}
    if producer != "middle":
        stages["middle"] = second.arguments | {"images": None}
    else:
        stages["after"] = second.arguments | {"a": second.arguments["a"] | {"data": None}}
    # FusedDepthwiseBlock read ahead of what they write, so the result cannot take over an input's memory.
    second.arguments["post"]["out"].buffer.may_replace = None
    return replace(
        second,
        kernel="FusedDepthwiseBlock",
        arguments=stages,
        implementation=f"{first.implementation} > {second.implementation}",
        buffers=buffers_in(stages),
        nested=(*first.nested, first.node),
        needs=(first.needs | second.needs) - {first.number},
    )
