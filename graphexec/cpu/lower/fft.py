"""Fourier transforms."""

import math

from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT64
from graphexec.ops.fourier import Fourier, roots_of_unity
from graphexec.plan.lowering import Call, Declined

_LONGEST_FRAME = 1 << 15  # each thread has two copies of a vector of frames, which are then 4 MB on AVX2
_LARGEST_RADIX = 64  # a pass takes time in proportion; NumPy has Bluestein's algorithm for larger primes


def lower_fourier(planner: CpuPlanner, op: Fourier, call: Call) -> None:
    (x, *window), (output,) = call.inputs, call.outputs
    if not isinstance(op.length, int) or op.length > _LONGEST_FRAME:
        raise Declined("the frames are very long, or their length varies")
    if math.factorial(_LARGEST_RADIX) ** op.length.bit_length() % op.length:
        raise Declined("the length has a large prime factor")
    signals, samples, parts = x.shape
    arguments = structs.Fft(
        x=planner.dense(x),
        window=planner.dense(window[0].astype(FLOAT64)) if window else None,
        roots=planner.dense(x.graph.constant(roots_of_unity(op.length).view(FLOAT64))),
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
        scale_real=op.factor(op.length).real,
        scale_imaginary=op.factor(op.length).imag,
    )
    planner.emit("fft", arguments)
