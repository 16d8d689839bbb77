"""Buffers that live together never overlap, at any size."""

import itertools
import random

import pytest
from graphexec._kernels.runtime.tape import Tape

from graphexec.ir.size import Scope, sample, substitute
from graphexec.plan.memory import ALIGNMENT, live_peak, place
from graphexec.plan.tape import TapeWriter
from graphexec.plan.tensor import Buffer


def symbols():
    scope = Scope()
    return scope.symbol("n", 3), scope.symbol("m", 50)


def random_uses(seed, n, m):
    draw, buffers, uses = random.Random(seed), [], []
    for _ in range(30):
        read = draw.sample(buffers[-6:], min(len(buffers), 2))
        made = Buffer(draw.choice([0, 100, 4 * n, 4 * n * m, m * m, 1000 * (m // 7)]))
        made.may_replace = draw.choice([None, *read])
        buffers.append(made)
        uses.append([*read, made, *[Buffer(64 * n)] * draw.randrange(2)])
    return uses


@pytest.mark.parametrize("reuse", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_live_buffers_never_overlap(seed, reuse):
    n, m = symbols()
    uses, writer = random_uses(seed, n, m), TapeWriter([(n, m)], [])
    arena = place(uses, writer, reuse)
    tape = Tape(*writer.finish())
    lives = {buffer: [step for step, used in enumerate(uses) if buffer in used] for buffer in arena.offsets}
    for shape in [(3, 50), (0, 0), (1, 1), (900, 1), (1, 900), (0, 33)]:
        registers, sizes = tape.evaluate([shape]), dict(zip("nm", shape, strict=True))
        starts = {buffer: registers[register] for buffer, register in arena.offsets.items()}
        ends = {b: starts[b] + substitute(b.nbytes, lambda symbol, sizes=sizes: sizes[symbol.name]) for b in starts}
        assert all(start % ALIGNMENT == 0 for start in starts.values())
        assert max(ends.values()) <= registers[arena.size]
        for a, b in itertools.combinations(starts, 2):
            if max(starts[a], starts[b]) < min(ends[a], ends[b]):
                takes_over = b.may_replace is a and starts[a] == starts[b] and lives[a][-1] == lives[b][0]
                assert reuse
                assert lives[a][-1] < lives[b][0] or takes_over


@pytest.mark.parametrize(("overwrites", "copies"), [(False, 2), (True, 1)])
def test_a_chain_needs_no_more_than_lives_at_once(overwrites, copies):
    n, m = symbols()
    buffers, writer = [Buffer(64 * n * m) for _ in range(10)], TapeWriter([(n, m)], [])
    for earlier, later in itertools.pairwise(buffers):
        later.may_replace = earlier if overwrites else None
    arena = place(list(itertools.pairwise(buffers)), writer)
    assert live_peak(arena.slots) == sample(64 * n * m) * copies
    assert Tape(*writer.finish()).evaluate([(7, 9)])[arena.size] == 64 * 7 * 9 * copies
