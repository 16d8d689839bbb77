"""Batch inference on a Dask cluster. Dask schedules and retries; this module only brings the model to the workers."""

import pickle
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.delayed import delayed
from distributed import Client, Worker, WorkerPlugin, get_worker
from distributed.comm.addressing import get_address_host

from graphexec.batches import fixed_batch_size, row_count, run_batches
from graphexec.cpu.threads import thread_count
from graphexec.errors import ArgumentError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.model import Model


class _Resident(WorkerPlugin):
    """The model on one worker. The scheduler keeps a plugin, and sends it to each worker that joins or restarts."""

    def __init__(self, model: Model, slots: Mapping[str, int]) -> None:
        self._pickled = pickle.dumps(model)
        self._slots = slots

    def setup(self, worker: Worker) -> None:
        model = pickle.loads(self._pickled)
        del self._pickled
        slots = max(self._slots.get(get_address_host(worker.address), 0), worker.state.nthreads)
        self.model: Model = model.replace(threads=model.options["threads"] or max(thread_count(None) // slots, 1))


class ClusterModel:
    """A model on every worker of a cluster, until it is closed.

    Unless the model was given `threads`, a machine's cores are shared out among the tasks that it runs at once.
    """

    def __init__(self, client: Client, model: Model) -> None:
        self._client = client
        self._model = model
        self.name = f"graphexec-{uuid.uuid4().hex}"
        slots: Counter[str] = Counter()
        for address, count in client.nthreads().items():
            slots[get_address_host(address)] += count
        client.register_plugin(_Resident(model, slots), self.name)

    def run(
        self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None, batch_size: int | None = None
    ) -> dict[str, da.Array]:
        """Lazy arrays with a row for each row of the inputs, in the first input's chunks. A task runs one chunk."""
        arrays = {name: da.asarray(array) for name, array in feeds.items()}
        for name, array in arrays.items():
            if np.isnan(array.shape).any():
                raise ShapeError(f'input "{name}" has chunks of unknown size; call its compute_chunk_sizes() first')
        row_count({name: array.shape for name, array in arrays.items()})
        batch_size = batch_size or fixed_batch_size(self._model) or 32
        # One row, run here, gives the outputs' types and reports bad inputs before any task starts.
        blank = {name: np.ones((1, *a.shape[1:]), a.dtype) if a.ndim else a.compute() for name, a in arrays.items()}
        (rows,) = run_batches(self._model, blank, batch_size, outputs)
        row_shapes = {name: row.shape[1:] for name, row in rows.items()}
        chunks = next(array.chunks[0] for array in arrays.values() if array.ndim)
        blocks = {name: _blocks(array, chunks) for name, array in arrays.items()}
        tasks = [
            delayed(_run_chunk)(self.name, row_shapes, batch_size, dict(zip(blocks, block, strict=True)))
            for block in zip(*blocks.values(), strict=True)
        ]
        return {
            name: da.concatenate(
                [
                    da.from_delayed(task[name], (n, *row.shape[1:]), row.dtype)
                    for task, n in zip(tasks, chunks, strict=True)
                ]
            )
            for name, row in rows.items()
        }

    def close(self) -> None:
        self._client.unregister_worker_plugin(self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _blocks(array: da.Array, chunks: tuple[int, ...]) -> list[Any]:
    """Whole rows in these chunks. A scalar goes to every task."""
    if not array.ndim:
        return [array.to_delayed().item()] * len(chunks)
    return list(array.rechunk((chunks, *array.shape[1:])).to_delayed().flat)


def _run_chunk(
    plugin: str, row_shapes: Mapping[str, tuple[int, ...]], batch_size: int, feeds: Mapping[str, Array]
) -> dict[str, Array]:
    resident = get_worker().plugins.get(plugin)
    if not isinstance(resident, _Resident):
        raise ArgumentError("the ClusterModel is closed; compute its results before closing it")
    batches = list(run_batches(resident.model, feeds, batch_size, list(row_shapes)))
    for name, shape in row_shapes.items():
        for other in {batch[name].shape[1:] for batch in batches} - {shape}:
            raise ShapeError(f'output "{name}" has rows of shape {shape} and of shape {other}; an array needs one')
    return {name: np.concatenate([batch[name] for batch in batches]) for name in row_shapes}
