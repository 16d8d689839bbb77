"""Execution providers. There is one, which stands for the device that `install` chose."""

import warnings
from collections.abc import Sequence
from typing import Any

from graphexec.onnxruntime.errors import InvalidArgument

PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def check_providers(providers: Sequence[Any] | None, options: Sequence[Any] | None) -> None:
    """Each is a name, or a name and its options. The warning begins as ONNX Runtime's does, for filters to match."""
    if providers is None:
        return
    if options is not None and len(options) != len(providers):
        raise InvalidArgument(f"there are {len(providers)} providers, but {len(options)} provider_options")
    for provider in providers:
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise InvalidArgument(f"a provider is {provider!r}; expected a name, or a name and a dict of options")
        if name != PROVIDER:
            problem = f"Specified provider {name!r} is not in available provider names."
            warnings.warn(f"{problem} graphexec runs the model as {PROVIDER!r}.", stacklevel=3)
