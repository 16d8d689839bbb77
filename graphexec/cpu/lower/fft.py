"""Fourier transforms."""

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT64
from graphexec.ir.size import less
from graphexec.ops.fourier import Fourier, roots_of_unity
from graphexec.plan.lowering import Call, Declined

_LONGEST_FRAME = 1 << 15  # each thread has two copies of a vector of frames, which are then 4 MB on AVX2
# The kernel takes the lengths that divide this, since a pass takes time in proportion to its radix. NumPy has
# Bluestein's algorithm for the others.
_SMOOTH = 2**15 * 3**5 * 5**4 * 7**2 * 11 * 13 * 17 * 19 * 23 * 29


def lower_fourier(planner: CpuPlanner, op: Fourier, call: Call) -> None:
    (x, *window), (output,) = call.inputs, call.outputs
    if less(_LONGEST_FRAME, op.length) or less(0, _SMOOTH % op.length):
        raise Declined("the length is very great, or has a large prime factor")
    signals, samples, parts = x.shape
    arguments = structs.Fft(
        x=planner.dense(x),
        window=planner.dense(window[0].astype(FLOAT64)) if window else None,
        roots=planner.dense(roots_of_unity(x.graph, op.length)),
        out=planner.result(output),
        itemsize=x.dtype.itemsize,
        signals=signals,
        samples=samples,
        parts=parts,
        frames=output.shape[1],
        hop=op.hop,
        length=op.length,
        bins=op.bins,
        inverse=op.is_inverse,
        phase=op.phase,
    )
    planner.emit("fft", arguments)
