"""Holds activations in 16 bits, as kernels/narrow.cl does it, where a product in "fast" would round them so anyway.

Every kernel that touches the buffer must have said that it can. A residual stream stays wide: its elements are read one
by one, and an outlier or an Inf would cost its neighbours their digits.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphexec.ir.size import sample
from graphexec.opencl.engine import Engine
from graphexec.opencl.launches import Launch, Use, launch_of
from graphexec.plan.lowering import Step
from graphexec.plan.tensor import Buffer, Tensor

_FEWEST_BYTES = 1 << 16  # a smaller buffer takes as long as its launch, whatever its elements
_NARROW = np.dtype(np.uint16)


def narrow_activations(engine: Engine, steps: Sequence[Step]) -> None:
    narrow = {buffer for buffer, uses in _uses(steps).items() if _pays(buffer, uses)}
    for buffer in narrow:
        buffer.nbytes //= 2
    for step in steps:
        if isinstance(step.arguments, Launch) and not narrow.isdisjoint(step.buffers):
            recipe = step.arguments.recipe
            names = [name for name in recipe.narrowable if recipe.fields[name].buffer in narrow]
            fields = {**recipe.fields, **{name: recipe.fields[name]._replace(dtype=_NARROW) for name in names}}
            constants = {**recipe.constants, "NARROW_A": "a" in names}
            step.arguments = launch_of(engine, recipe._replace(fields=fields, constants=constants))


def _uses(steps: Sequence[Step]) -> dict[Buffer, set[Use | None]]:
    uses: dict[Buffer, set[Use | None]] = defaultdict(set)
    for step in steps:
        if isinstance(step.arguments, Launch):
            recipe = step.arguments.recipe
            for name, field in recipe.fields.items():
                if type(field) is Tensor:
                    uses[field.buffer].add(recipe.narrowable.get(name))
        else:
            for buffer in step.buffers:
                uses[buffer].add(None)
    return uses


def _pays(buffer: Buffer, uses: set[Use | None]) -> bool:
    return buffer.home == "arena" and "factor" in uses and None not in uses and sample(buffer.nbytes) >= _FEWEST_BYTES
