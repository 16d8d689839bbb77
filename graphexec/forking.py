"""Packs a model's weights before a fork, if nothing has yet, so that the children share one copy.

A server such as `gunicorn --preload` loads its models and forks before any request. Packing needs a plan, and a
plan needs shapes, so they are guessed. One that serves every size is the usual result.
"""

import contextlib
import importlib
import weakref

from graphexec.errors import Error
from graphexec.ir.source import TensorInfo
from graphexec.model import Model
from graphexec.system import register_at_fork

_LENGTHS = (64, 1024)  # of a sequence; a signal may need the second to fill its first windows
_IMAGE: tuple[int, ...] = (1, 3, 224, 224)

_waiting = weakref.WeakSet[Model]()


def prepare_before_fork(model: Model) -> None:
    # A module that a fork's own hook imported could add hooks, of which only the second halves would run.
    importlib.import_module("graphexec.cpu.compiler")
    _waiting.add(model)


def _prepare_all() -> None:
    while _waiting:
        try:
            model = _waiting.pop()
        except KeyError:  # it was dropped meanwhile
            return
        for length in _LENGTHS:
            if not model.device.resources:
                with contextlib.suppress(Error):  # each child then packs for itself
                    model.prepare({info.name: _guess(info, length) for info in model.inputs})


def _guess(info: TensorInfo, length: int) -> tuple[int, ...]:
    declared = (None, None) if info.shape is None else info.shape
    varying = [axis for axis, size in enumerate(declared) if axis and not isinstance(size, int)]
    if len(declared) == 4 and len(varying) > 1:
        usual = _IMAGE if not isinstance(declared[3], int) else (1, 224, 224, 3)
    else:
        usual = (1, *[0 if len(declared) > 3 else length] * (len(declared) - 1))  # a decoder's KV cache starts empty
    return tuple(size if isinstance(size, int) else guess for size, guess in zip(declared, usual, strict=False))


# Hooks run in reverse before a fork, so this precedes the one of plan/compiling.py, which waits for compilers.
register_at_fork(before=_prepare_all)
