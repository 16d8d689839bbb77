"""Fourier transforms of short frames, as a convolution with the transform's matrix."""

import cmath

import numpy as np

from graphexec.ir.dtypes import FLOAT32, FLOAT64
from graphexec.ir.size import sample
from graphexec.ops.fourier import Fourier, roots_of_unity
from graphexec.ops.views import reshape
from graphexec.ops.windows import Conv, Slide
from graphexec.plan.lowering import Call, Declined, Planner

_LONGEST_FRAME = 2048  # whose matrix is 17 MB for a real signal, and grows as the square


def lower_fourier(planner: Planner, op: Fourier, call: Call) -> None:
    call.require(FLOAT32)
    (x, *window), (output,) = call.inputs, call.outputs
    if not isinstance(op.length, int) or op.length > _LONGEST_FRAME:
        raise Declined("the frames are long, or their length varies")
    turns = np.outer(np.arange(op.length), np.arange(sample(op.bins)) * (-1 if op.is_inverse else 1)) % op.length
    units = np.array([[1], [1j]])[: sample(x.shape[-1])]
    roots = roots_of_unity(x.graph, op.length).data
    assert roots
    scale = cmath.rect(1 / op.length if op.is_inverse else 1, op.phase)
    waves = (roots.array() @ [1, 1j])[turns][:, None] * (units * scale)
    weights = x.graph.constant(waves.view(FLOAT64), FLOAT32)
    weights = weights * reshape(window[0], (op.length, 1, 1)) if window else weights
    spectra = Conv((Slide(op.length, op.hop),))(x, weights)
    planner.alias(output, planner.tensor(reshape(spectra, output.shape)))
