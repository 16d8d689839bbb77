"""Times each primitive, and two training steps, beside PyTorch on the CPU.

Where PyTorch has several spellings, such as oneDNN's with packed weights, the fastest counts. Both sides allocate
their results, and the results must agree.
"""

import argparse
import itertools
import math
import re
import statistics
import time
import timeit
from pathlib import Path

import torch

from tools.contests import Run, check, memory_bound, odd_forms, products, training


def best_time(run: Run, seconds: float) -> float:
    """The best of five batches, in microseconds."""
    time.sleep(0.03)  # until the other side's threads have stopped spinning
    count = math.ceil(seconds / 5 / min(timeit.repeat(run, number=1, repeat=3)))
    return min(timeit.repeat(run, number=count, repeat=5)) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=Path, help="a list of benchdnn problems, in place of the usual cases")
    parser.add_argument("--images", type=int, default=1, help="the largest batch of a listed convolution")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases to run")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time each side of each case")
    options = parser.parse_args()
    torch.manual_seed(0)
    ratios = []
    print(f"{'case':<56}{'graphexec':>12}{'PyTorch':>12}   (microseconds, {torch.get_num_threads()} threads)")
    usual = itertools.chain(memory_bound.cases(), products.cases(), odd_forms.cases(), training.cases())
    for name, make in products.listed_cases(options.shapes, options.images) if options.shapes else usual:
        if re.search(options.only, name):
            check(contest := make())
            ours = best_time(contest.ours, options.seconds)
            theirs = min(best_time(run, options.seconds) for run in contest.theirs)
            ratios.append(theirs / ours)
            print(f"{name:<56}{ours:>12.1f}{theirs:>12.1f}{ratios[-1]:>8.2f}x", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
