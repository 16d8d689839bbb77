"""Execution providers. There is one, which stands for the device that `install` chose."""

import warnings
from collections.abc import Sequence
from typing import Any

from graphexec.support.record import Record

PROVIDER = "CPUExecutionProvider"


class OrtEpDevice(Record):
    ep_name: str = PROVIDER
    ep_vendor: str = "graphexec"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def check_providers(providers: Sequence[Any] | None) -> None:
    """Each is a name, or a name and its options. As in ONNX Runtime, any other entry also falls back to the CPU.

    The warning begins as ONNX Runtime's does, for filters to match.
    """
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if name != PROVIDER:
            problem = f"Specified provider {name!r} is not in available provider names."
            warnings.warn(f"{problem} graphexec runs the model as {PROVIDER!r}.", stacklevel=3)
