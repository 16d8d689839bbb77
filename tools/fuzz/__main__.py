"""Run a fuzzer over a range of seeds, in a child process that is replaced whenever it crashes or hangs.

python -m tools.fuzz graphs --cases 100000
python -m tools.fuzz files --first 1234 --cases 1
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

_CPU_SECONDS = 10  # for one case


def _work(check: Callable[[int], object], seed: Any, end: int, failures: Any, gibibytes: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # say where it hung, then die of the signal
    warnings.simplefilter("ignore")
    if gibibytes:
        resource.setrlimit(resource.RLIMIT_AS, (gibibytes << 30, gibibytes << 30))
    while seed.value < end:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        try:
            check(seed.value)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed.value}: {error!r:.200} at {place.filename}:{place.lineno}", flush=True)
            failures.value += 1
        seed.value += 1
        if seed.value % 1000 == 0:
            print(f"reached seed {seed.value:,}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fuzzer", choices=("graphs", "files", "operators"))
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--memory", type=int, default=2, help="a cap in GiB; 0 for none, which AddressSanitizer needs")
    options = parser.parse_args()
    check = importlib.import_module(f"tools.fuzz.{options.fuzzer}").check
    forking = multiprocessing.get_context("fork")
    seed, failures, end = forking.RawValue("q", options.first), forking.RawValue("q", 0), options.first + options.cases
    try:
        while seed.value < end:
            child = forking.Process(target=_work, args=(check, seed, end, failures, options.memory), daemon=True)
            child.start()
            child.join()
            if child.exitcode:
                fate = "hung" if child.exitcode == -signal.SIGPROF else f"died with status {child.exitcode}"
                print(f"seed {seed.value}: {fate}", flush=True)
                seed.value, failures.value = seed.value + 1, failures.value + 1
    finally:
        print(f"{seed.value - options.first:,} cases, {failures.value:,} failed")
    return bool(failures.value)


if __name__ == "__main__":
    sys.exit(main())
