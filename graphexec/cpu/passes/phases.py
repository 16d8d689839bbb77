"""Gathers independent steps into phases, whose tasks the pool hands out together.

A small step leaves cores idle, and every step ends with a wait for the slowest. Each step joins the last phase before
its result is needed, so that the result is still in the cache by then.
"""

from dataclasses import dataclass, field, replace

from graphexec._kernels.runtime.cpu_info import L2_BYTES
from graphexec._kernels.runtime.thread_pool import Limit
from graphexec.ir.size import sample
from graphexec.plan.lowering import Step

_FURTHEST_DELAY = 16  # phases
_BYTES_PER_THREAD = L2_BYTES // 4  # that delayed steps may keep alive at once


@dataclass
class _Phase:
    steps: list[Step] = field(default_factory=list)
    delayed_bytes: int = 0

    @property
    def is_open(self) -> bool:
        return len(self.steps) < Limit.MOST_SIDE_BY_SIDE and self.steps[0].kernel != "numpy"


def gather(steps: list[Step], threads: int) -> list[Step]:
    """The steps in their new order. The first of each phase counts those `beside` it."""
    if threads == 1:
        return steps
    phases: list[_Phase] = []  # last first
    earliest_reader: dict[int, int] = {}
    for step in reversed(steps):
        index = _join(step, phases, earliest_reader.get(step.number, -1) + 1, threads * _BYTES_PER_THREAD)
        for needed in step.needs:
            earliest_reader[needed] = max(earliest_reader.get(needed, 0), index)
    ordered: list[Step] = []
    for phase in reversed(phases):
        first, *others = reversed(phase.steps)
        ordered += [replace(first, beside=len(others)) if others else first, *others]
    return ordered


def _join(step: Step, phases: list[_Phase], latest: int, room: int) -> int:
    """Add the step to the phase nearest to `latest` that has room for it, or to a new one. Returns its index."""
    chosen = len(phases)
    candidates = range(max(latest, len(phases) - _FURTHEST_DELAY), len(phases))
    if candidates and step.kernel != "numpy":
        nbytes = sum(sample(buffer.nbytes) for buffer in step.buffers if buffer.home == "arena")
        for index in reversed(candidates):
            if phases[index].delayed_bytes + nbytes > room:
                break
            chosen = index if phases[index].is_open else chosen
        for phase in phases[chosen:]:
            phase.delayed_bytes += nbytes
    if chosen == len(phases):
        phases.append(_Phase())
    phases[chosen].steps.append(step)
    return chosen
