"""How many threads to use when the caller does not say."""

import os

from graphexec._kernels.runtime.thread_pool import Limit
from graphexec.errors import ArgumentError
from graphexec.quotas import allowed_cores

MOST_THREADS = int(Limit.MOST_THREADS)


def thread_count(requested: int | None) -> int:
    """The caller's choice, else GRAPHEXEC_NUM_THREADS, else one for each core that the process may use."""
    choice = os.environ.get("GRAPHEXEC_NUM_THREADS") if requested is None else requested
    if choice is None or choice == "":
        return min(allowed_cores(), MOST_THREADS)
    if not str(choice).isdecimal() or not 1 <= int(choice) <= MOST_THREADS:
        name = "GRAPHEXEC_NUM_THREADS" if requested is None else "threads"
        raise ArgumentError(f"{name} is {choice!r}; expected a whole number from 1 to {MOST_THREADS}")
    return int(choice)
