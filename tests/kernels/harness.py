"""Runs a function of values on the kernels, with every array against a guard page and every output full of NaN."""

import ctypes
import mmap
import os

import numpy as np

from graphexec.builder.graph import Graph, GraphSource
from graphexec.ir.evaluate import evaluate
from graphexec.ir.op import as_tuple
from graphexec.model import Model

DEVICE = "cpu"  # tests/opencl runs these tests again with another


def forbid(page):
    address, size = ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE)
    if os.name == "nt":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(before))
    else:
        access = mmap.PROT_READ if os.environ.get("READABLE_GUARDS") else 0  # QEMU reads lanes that a mask leaves out
        assert ctypes.pythonapi.mprotect(address, size, access) == 0


def guarded(array):
    """A copy that ends where an inaccessible page begins."""
    array = np.asarray(array)
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    forbid(memory.ctypes.data + size)
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def poisoned(shape, dtype):
    """All bits set, which is NaN in every float type."""
    return guarded(np.full((*shape, np.dtype(dtype).itemsize), 255, np.uint8).view(dtype)[..., 0])


def whole_numbers(seed, *shape, limit=4):
    """Small enough that every partial sum is exact, in any order."""
    return np.random.default_rng(seed).integers(-limit, limit + 1, shape).astype(np.float32)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def graph_of(function, arrays):
    graph = Graph()
    inputs = [graph.input(f"x{index}", array.shape, array.dtype) for index, array in enumerate(arrays)]
    for index, result in enumerate(as_tuple(function(*inputs))):
        graph.output(f"y{index}", result)
    return graph


def implementations(function, *arrays, **options):
    program, _ = Model(GraphSource(graph_of(function, arrays)), DEVICE, **options).runner().prepare(arrays)
    return [step.implementation for step in program.plan.steps]


def run(function, *arrays, threads=3, **options):
    """The result, or a tuple of them. It fails if a step ran in NumPy, since then no kernel was tested."""
    graph = graph_of(function, arrays)
    runner = Model(GraphSource(graph), DEVICE, threads=threads, **options).runner()
    inputs = [guarded(array) for array in arrays]
    program, scratchpad = runner.prepare(inputs)
    assert not [step.declined for step in program.plan.steps if step.kernel == "numpy"]
    outputs = [poisoned(value.shape, value.dtype) for value in graph.outputs.values()]
    arena = poisoned((scratchpad,), np.uint8)
    if DEVICE != "cpu":
        from graphexec.opencl import to_device

        inputs, outputs, (arena,) = ([to_device(x, DEVICE) for x in side] for side in (inputs, outputs, [arena]))
    outputs = list(map(np.asarray, runner.execute(inputs, outputs, arena)))
    for given, original in zip(inputs, arrays, strict=True):
        assert np.asarray(given).tobytes() == original.tobytes()
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def reference(function, *arrays):
    """The ops' own definitions in NumPy, which share nothing with the kernels."""
    results = evaluate(graph_of(function, arrays), {f"x{index}": array for index, array in enumerate(arrays)})
    return results["y0"] if len(results) == 1 else tuple(results.values())


def check(function, *arrays, tolerance=0.0, **options):
    """Exactly equal, or within `tolerance` of the largest expected value."""
    pairs = zip(as_tuple(run(function, *arrays, **options)), as_tuple(reference(function, *arrays)), strict=True)
    for actual, expected in pairs:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if tolerance:
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(actual, expected)


def relative_error(actual, exact, axis=None):
    return np.linalg.norm(actual - exact, axis=axis) / np.linalg.norm(exact, axis=axis)
