"""From what a lowering says of a kernel to its source and its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from graphexec.ir.size import Dim, less
from graphexec.opencl.engine import Engine, Source, TensorCores
from graphexec.opencl.source import Constants, defines, signature, template
from graphexec.plan.arguments import Struct
from graphexec.plan.lowering import Declined
from graphexec.plan.tensor import Tensor

_LARGEST_SHORT_INDEX = 1 << 30  # leaves an int room to round up to whole tiles

Use = Literal["result", "factor"]  # of a tensor that a kernel could take narrow; see narrowing.py


class Recipe(NamedTuple):
    """It runs kernels/KERNEL.cl, after `finish`, with `constants` as macros and `fields` as its `Arguments`.

    A GPU divides slowly, so it has fixed sizes compiled in, unless the kernel is for `any_size`.
    """

    kernel: str
    groups: Dim
    constants: Constants
    fields: Mapping[str, Any]
    finish: str
    narrowable: Mapping[str, Use]
    target: Source  # without its text
    any_size: bool = False

    @property
    def threads(self) -> int:
        return int(self.constants["THREADS"])


class Launch(Struct):
    recipe: Recipe
    source: Source
    words: Sequence[Any]  # the kernel's arguments: numbers, buffers, and tensors for their offsets

    @property
    def kernel(self) -> str:
        return self.recipe.kernel


def launch_of(engine: Engine, recipe: Recipe) -> Launch:
    fields = recipe.fields
    declarations, words = signature(fields, engine.is_gpu and not recipe.any_size)
    if len(words) > engine.most_arguments:
        raise Declined("the kernel would have too many arguments")
    extents = [x.buffer.nbytes // x.dtype.itemsize for x in fields.values() if type(x) is Tensor]
    extents += [abs(n) for x in fields.values() for n in (x if type(x) is list else [x]) if type(n) is int]
    threads = recipe.groups * recipe.threads
    is_short = all(less(extent, _LARGEST_SHORT_INDEX) for extent in (*extents, threads))
    traits = {"Index": "int" if is_short else "long", "Unsigned": "uint" if is_short else "ulong"}
    device: dict[str, int] = {"NVIDIA": engine.is_nvidia, "HAS_DOUBLES": engine.has_doubles}
    device |= {"OVERLAPS": engine.queue.overlaps, "TENSOR_CORES": recipe.target.tensor_cores}
    device["HAS_PAIRED_HALVES"] = engine.is_nvidia and engine.tensor_cores >= TensorCores.AMPERE
    head = [defines({**traits, **device, **recipe.constants}), template("prelude"), declarations, template("overlap")]
    text = "".join([*head, recipe.finish, template(recipe.kernel)])
    return Launch(recipe=recipe, source=recipe.target._replace(text=text), words=words)
