"""How many columns the exact subset search can finish in a given time."""

import argparse
import time
import warnings

from jobs.harness import SEED
from jobs.searches import subset_problem
from tabulate import tabulate

import lmfast

STEP, MOST = 5, 200
PROBLEMS = {
    "Clear signal": {},
    "Weak signal (noise 15)": {"noise": 15},
    "Pure noise": {"signal": 0},
    "Correlation 0.7": {"correlation": 0.7},
    "Correlation 0.95": {"correlation": 0.95},
    "Pure noise, correlation 0.95": {"signal": 0, "correlation": 0.95},
}


def reach(problem, seconds, **options):
    reached = "-"
    for p in range(30, MOST + 1, STEP):
        X, y = subset_problem(p, **problem)
        start = time.perf_counter()
        if not lmfast.best_subsets(X, y, time_limit=seconds, **options).optimal:
            break
        reached = f"{p} ({time.perf_counter() - start:.1f} s)"
    return reached


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    seconds = parser.parse_args().seconds
    warnings.simplefilter("ignore")
    rows = [
        [name, reach(problem, seconds), reach(problem, seconds, best_by="cp")]
        for name, problem in PROBLEMS.items()
    ]
    print(tabulate(rows, ["Problem", "Best of each size", "Best by Cp"], "pipe"))
    print(f"\nSeed {SEED}.")
