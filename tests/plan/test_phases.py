"""Independent steps run side by side, and give what they give one at a time."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.builder.graph import GraphSource
from graphexec.cpu.passes import phases
from graphexec.model import Model
from tests.kernels.harness import check, graph_of, normal, run


def phase_lengths(function, *arrays, threads=4):
    program, _ = Model(GraphSource(graph_of(function, arrays)), threads=threads).runner().prepare(arrays)
    lengths, steps = [], program.plan.steps
    while steps:
        lengths.append(1 + steps[0].beside)
        steps = steps[lengths[-1] :]
    return lengths


def towers(x, y):
    left = gx.tanh(gx.relu(x @ normal(1, 64, 64)) @ normal(2, 64, 48))
    return gx.concatenate([left, gx.softmax(y @ normal(3, 64, 32)), gx.exp(y)], 1) @ normal(4, 144, 8)


def shared_copy(x, y):
    """Both norms read one dense copy of the transpose, which the first of them makes."""
    return gx.softmax(x.T), gx.log_softmax(x.T) + y.T


def late_reader(x, y):
    """The sum could overwrite `shared`, if the softmax were not reading it at the same time."""
    shared = x @ normal(1, 64, 64)
    return gx.sum(gx.softmax(shared) * (y @ normal(2, 64, 64) + shared), 1)


def padded(x, y):
    return gx.pad(gx.exp(x), [(1, 2), (3, 4)]) @ normal(1, 71, 16), gx.cumsum(y, 0)


ARRAYS = normal(5, 96, 64) / 8, normal(6, 96, 64) / 8


def test_branches_share_phases():
    assert phase_lengths(towers, *ARRAYS) == [2, 3, 1]
    assert phase_lengths(towers, *ARRAYS, threads=1) == [1] * 6


def test_large_steps_are_not_delayed():
    large = [np.zeros((1 << 16, 64), np.float32)] * 2
    assert max(phase_lengths(towers, *large)) == 1


def test_a_phase_has_a_limited_length():
    parts = [normal(seed, 300, 40) for seed in range(40)]
    assert phase_lengths(lambda *xs: gx.concatenate([-x for x in xs], 0), *parts) == [8, 16, 16]
    check(lambda *xs: gx.concatenate([-x for x in xs], 0), *parts)


@pytest.mark.parametrize("function", [towers, shared_copy, late_reader, padded])
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_results_are_those_of_one_thread(function, threads):
    np.testing.assert_equal(run(function, *ARRAYS, threads=threads), run(function, *ARRAYS, threads=1))


@pytest.mark.parametrize("function", [towers, shared_copy, late_reader, padded])
def test_the_order_within_a_phase_is_free(function, monkeypatch):
    class Backwards(list):
        def append(self, step):
            self.insert(0, step)

    phase = phases._Phase
    monkeypatch.setattr(phases, "_Phase", lambda: phase(Backwards()))
    check(function, *ARRAYS, tolerance=1e-5)


def test_a_bad_index_names_its_own_step_and_is_forgotten():
    table, good = normal(1, 10, 2048), np.arange(64) % 10
    both = gx.jit(lambda first, second: (gx.take(table, first, 0), gx.take(table[:7] * 2, second, 0)), threads=3)
    with pytest.raises(gx.Error, match=r"index [789] .* 7"):
        both(good, good)
    np.testing.assert_array_equal(both(good, good % 7)[1], table[good % 7] * 2)


def test_a_step_waits_for_a_value_that_its_own_lowering_made():
    """Pooling from planes to planes emits its kernel, and then builds a node for the post-ops."""
    assert max(phase_lengths(lambda x: gx.max_pool2d(x, 2) * 3, normal(0, 2, 5, 6, 64))) == 1
