"""Cython kernels. One source is built for each tier, and importing this package picks the tier for the process."""

import importlib
import os
from functools import cache
from pathlib import Path

from graphexec._kernels.layouts import MODULES
from graphexec._kernels.runtime.cpu_info import FEATURES
from graphexec._kernels.tiers import TIERS, Tier
from graphexec.errors import ArgumentError

_FOLDER = Path(__file__).parent
RUNNABLE = [tier for tier in TIERS if FEATURES.issuperset(tier.features) and (_FOLDER / tier.name).is_dir()]


def _best_tier() -> Tier:
    names = [tier.name for tier in TIERS]
    cap = os.environ.get("GRAPHEXEC_ISA") or names[-1]
    if cap not in names:
        raise ArgumentError(f"GRAPHEXEC_ISA is {cap!r}; expected one of {', '.join(names)}")
    return [tier for tier in RUNNABLE if names.index(tier.name) <= names.index(cap)][-1]


TIER = _best_tier()
# Each family is a namespace package, to which this adds the tier's modules. So kernels cimport without naming a tier.
__path__ += [str(_FOLDER / name) for name in (TIER.name, *TIER.extends)]


@cache
def kernel_address(name: str) -> int:
    """The `prepare` function of the kernel whose argument struct is called `name`."""
    address: int = importlib.import_module(f"{__name__}.{MODULES[name]}").KERNELS[name]
    return address
