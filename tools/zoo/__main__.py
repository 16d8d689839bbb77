"""Build the models of some workloads into the cache: python -m tools.zoo [NAME...]"""

import argparse
import functools
from concurrent.futures import ProcessPoolExecutor

from tools.zoo import files
from tools.zoo.workloads import HELP, choice, select

parser = argparse.ArgumentParser(prog="python -m tools.zoo", description=__doc__)
parser.add_argument("names", nargs="*", type=choice, help=HELP)
parser.add_argument("--seeded", action="store_true", help="seeded weights throughout, which need no network")
parser.add_argument("--jobs", type=int, default=1, help="models to build at once")
arguments = parser.parse_args()

workloads = select(arguments.names).values()
originals = dict.fromkeys(workload.float_model for workload in workloads)
quantised = dict.fromkeys(workload.model for workload in workloads if workload.model not in originals)
with ProcessPoolExecutor(arguments.jobs) as pool:
    for models in (originals, quantised):
        for path in pool.map(functools.partial(files.path, seeded=arguments.seeded), models):
            print(path, flush=True)
