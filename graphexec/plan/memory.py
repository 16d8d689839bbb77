"""Places buffers in one arena, so that those which never live together share memory.

Buffers are placed largest first at the sample sizes. Only the stacking order is kept: each offset becomes the
highest top among the buffers beneath it, which is valid at every size.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphexec.errors import OutOfMemoryError
from graphexec.ir.size import Dim, ceil_div, sample
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer

ALIGNMENT = 64  # a cache line
_LARGEST_ARENA = 2**60


@dataclass(eq=False)
class Slot:
    """Memory that is in use from one step to another, by buffers that each overwrite the one before."""

    nbytes: Dim
    first: int
    last: int
    buffers: list[Buffer] = field(default_factory=list)
    sample_offset: int = 0


class Arena(NamedTuple):
    slots: list[Slot]
    offsets: dict[Buffer, int]  # registers of the tape
    size: int  # likewise


def place(uses: Sequence[Sequence[Buffer]], tape: TapeWriter, reuse: bool = True) -> Arena:
    """`uses` has each step's buffers. Scratch needs nothing special: it is a buffer that one step uses."""
    slots = _lifetimes(uses, reuse)
    _place_samples(slots)
    beneath = _stacking(slots)
    offsets: dict[Slot, int] = {}
    tops: dict[Slot, int] = {}
    for slot in sorted(slots, key=lambda slot: slot.sample_offset):
        offsets[slot] = tape.maximum(tops[lower] for lower in beneath[slot])
        tops[slot] = tape.add(offsets[slot], tape.register(slot.nbytes))
    covered = {lower for each in beneath.values() for lower in each}
    size = tape.maximum(top for slot, top in tops.items() if slot not in covered)
    return Arena(slots, {buffer: offsets[slot] for slot in slots for buffer in slot.buffers}, size)


def live_peak(slots: Sequence[Slot]) -> int:
    """The most bytes that are live at once at the sample sizes: the floor for the arena."""
    changes = np.zeros(max((slot.last for slot in slots), default=0) + 2, np.int64)
    for slot in slots:
        changes[slot.first] += sample(slot.nbytes)
        changes[slot.last + 1] -= sample(slot.nbytes)
    return int(changes.cumsum().max())


def _lifetimes(uses: Sequence[Sequence[Buffer]], reuse: bool) -> list[Slot]:
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers if buffer.home == "arena"}
    slots: dict[Buffer, Slot] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in last and buffer not in slots:
                earlier = buffer.may_replace
                if reuse and earlier in slots and slots[earlier].last == step and earlier.nbytes == buffer.nbytes:
                    slots[buffer] = slots[earlier]
                else:
                    slots[buffer] = Slot(ceil_div(buffer.nbytes, ALIGNMENT) * ALIGNMENT, step, step)
                slots[buffer].last = last[buffer] if reuse else len(uses)
                slots[buffer].buffers.append(buffer)
    return list(dict.fromkeys(slots.values()))


def _place_samples(slots: list[Slot]) -> None:
    """Each slot takes the lowest gap among the larger ones that it lives beside."""
    sizes = {slot: max(sample(slot.nbytes), ALIGNMENT) for slot in slots}
    if sum(sizes.values()) > _LARGEST_ARENA:
        raise OutOfMemoryError(f"the model needs {sum(sizes.values()) / 2**30:.3g} GiB")
    first, last, bottom, top = np.zeros((4, len(slots)), np.int64)
    for count, slot in enumerate(sorted(slots, key=sizes.__getitem__, reverse=True)):
        beside = ((first[:count] <= slot.last) & (last[:count] >= slot.first)).nonzero()[0]
        beside = beside[bottom[beside].argsort()]
        floors = np.concatenate([[0], np.maximum.accumulate(top[beside])])
        fits = np.append(floors[:-1] + sizes[slot] <= bottom[beside], True)
        slot.sample_offset = int(floors[fits.argmax()])
        first[count], last[count] = slot.first, slot.last
        bottom[count], top[count] = slot.sample_offset, slot.sample_offset + sizes[slot]


def _stacking(slots: list[Slot]) -> dict[Slot, list[Slot]]:
    """Those right beneath each. Linking a slot to its neighbours when it is born orders all that live together."""
    beneath: dict[Slot, list[Slot]] = {slot: [] for slot in slots}
    births = [(slot.first, False, index) for index, slot in enumerate(slots)]
    deaths = [(slot.last, True, index) for index, slot in enumerate(slots)]
    live: list[Slot] = []
    for _, dies, index in sorted(births + deaths):
        slot = slots[index]
        position = bisect.bisect_left(live, slot.sample_offset, key=lambda other: other.sample_offset)
        if dies:
            del live[position]
        else:
            live.insert(position, slot)
            for lower, upper in itertools.pairwise(live[max(position - 1, 0) : position + 2]):
                beneath[upper].append(lower)
    return beneath
