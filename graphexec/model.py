"""A model that is ready to run."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, cast, get_args

from graphexec._kernels.runtime.runner import Runner
from graphexec.cpu import Cpu
from graphexec.errors import ArgumentError
from graphexec.ir.dtypes import Array
from graphexec.ir.source import Source, TensorInfo
from graphexec.padding import PackedSource, PackingRunner, has_padding_mask
from graphexec.pickling import stamped
from graphexec.plan import feeds as feeding
from graphexec.plan import verbose
from graphexec.plan.device import Device, Precision
from graphexec.plan.front import Front
from graphexec.support.recent import with_newest

if TYPE_CHECKING:  # these import the rewrites, which is slow
    from graphexec.stream.runners import CacheRunners
    from graphexec.stream.stream import Stream

_MOST_RUNNERS = 16  # choices of outputs, each with its plans and arenas


def _device(name: str, precision: Precision, threads: int | None) -> Device:
    if name == "cpu":
        return Cpu(precision, threads)
    if not (isinstance(name, str) and re.fullmatch(r"opencl(:[0-9]{1,9})?", name)):
        raise ArgumentError(f'device is {name!r}; expected "cpu", "opencl" or "opencl:N"')
    from graphexec.opencl import OpenCl  # pyopencl is optional, and slow to import

    return OpenCl(name, precision)


def native_runner(device: Device, source: Source, outputs: tuple[str, ...]) -> Runner:
    dtypes = {info.name: info.dtype for info in source.inputs}
    front = Front(source, device, outputs)
    runner: Any = device.runner(dtypes, outputs, front)
    return cast(Runner, verbose.TellingRunner(runner, front, outputs) if verbose.is_on() else runner)


class Model:
    """Made by `load` and `compile`. Any number of threads may run one model at once.

    A plan is compiled on the first run, and again only for inputs that fail its guards.
    """

    is_one_graph = True

    def __init__(
        self,
        source: Source,
        device: str = "cpu",
        precision: Precision = "float32",
        threads: int | None = None,
        skip_padding: bool = False,
    ) -> None:
        if precision not in get_args(Precision):
            raise ArgumentError(f'precision is {precision!r}; expected "float32" or "fast"')
        if skip_padding and not (self.is_one_graph and has_padding_mask(source)):
            raise ArgumentError(
                'skip_padding needs a model that runs as one graph, with the integer matrices "input_ids" and '
                '"attention_mask" among its inputs'
            )
        self.source = source
        self.device = _device(device, precision, threads)
        self.device.shelf = getattr(source, "shelf", None)
        self.options: dict[str, Any] = {
            "device": device,
            "precision": precision,
            "threads": threads,
            "skip_padding": skip_padding,
        }
        self._runners: dict[tuple[str, ...], Runner] = {}
        self._usual = self.runner()

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self.source.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self.source.outputs)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        """New arrays by name: the model's outputs, or any of its values that `outputs` names."""
        return (self._usual if outputs is None else self.runner(outputs)).run(feeds)

    def stream(self, carry: Mapping[str, str] | None = None) -> "Stream":
        """An object whose runs feed some outputs back as inputs: those of the usual names, or `carry[output]`."""
        from graphexec.stream.stream import Stream

        return Stream(self.cache_runners, self.runner, carry)

    @cached_property
    def cache_runners(self) -> "CacheRunners":
        from graphexec.stream.runners import CacheRunners

        return CacheRunners(self.source, self.device, partial(native_runner, self.device), self.is_one_graph)

    def prepare(self, shapes: Mapping[str, Any], outputs: Sequence[str] | None = None) -> None:
        """Compile now the best plan for inputs of these shapes. An example may stand in place of any shape."""
        self._prepare(feeding.examples(self.source.inputs, shapes), outputs)

    def _prepare(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> None:
        self.runner(outputs).prepare(feeding.ordered(self.source.inputs, feeds))

    def runner(self, outputs: Sequence[str] | None = None) -> Runner:
        """The native object that runs the model for these outputs."""
        names = feeding.distinct_names([info.name for info in self.source.outputs] if outputs is None else outputs)
        runner = self._runners.get(names)
        if runner is None:
            runner = self._new_runner(self.source, names)
            self._runners = with_newest(self._runners, names, runner, _MOST_RUNNERS)
        return runner

    def _new_runner(self, source: Source, outputs: tuple[str, ...]) -> Runner:
        if self.options["skip_padding"]:
            packed = native_runner(self.device, PackedSource(source), outputs)
            return cast(Runner, PackingRunner(packed, source, outputs))
        return native_runner(self.device, source, outputs)

    def replace(self, **options: Any) -> Self:
        """The same model with some options changed, and no plans yet."""
        return type(self)(self.source, **self.options | options)

    def on(self, device: Any) -> Self:
        """The same model, to be planned afresh by a device object. This is how diagnostics watch it."""
        twin = self.replace()
        twin.device = device
        twin._runners = {}
        twin._usual = twin.runner()
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return stamped(type(self), self.source, *self.options.values())
