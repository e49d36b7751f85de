"""Times other builds of lmfast against the installed one. Each is a folder to import it from.

Every build has a process of its own, and they take turns, so that a busy machine slows all alike.
"""

import argparse
import functools
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

# The function, the rows and columns, and the options, given the random generator and the rows.
JOBS = {
    "fit": ("ols", 500_000, 30, lambda rng, n: {}),
    "fit, many columns": ("ols", 50_000, 100, lambda rng, n: {}),
    "fit, nearly square": ("ols", 1000, 700, lambda rng, n: {}),
    "fit, small": ("ols", 100, 5, lambda rng, n: {}),
    "HC3 errors": ("ols", 200_000, 20, lambda rng, n: {"cov": "HC3"}),
    "groups": ("ols", 400_000, 5, lambda rng, n: {"by": rng.integers(4000, size=n)}),
    "absorbing": ("ols", 200_000, 5, lambda rng, n: {"absorb": rng.integers(900, size=(n, 2))}),
    "rolling": ("rolling", 100_000, 5, lambda rng, n: {"window": 250}),
    "screening": ("screen", 1000, 5000, lambda rng, n: {}),
    "wide PLS": ("pls", 500, 2000, lambda rng, n: {"max_size": 20}),
    "wide lasso": ("elastic_net", 100, 2000, lambda rng, n: {"l1_ratio": 1}),
    "best subsets": ("best_subsets", 1000, 50, lambda rng, n: {}),
}


def use(folder):
    if folder:
        sys.path.insert(0, str(folder))
    import lmfast

    assert not folder or folder.resolve() in Path(lmfast.__file__).resolve().parents


@functools.lru_cache(maxsize=1)
def call_of(name):
    import lmfast

    function, n, p, options = JOBS[name]
    rng = np.random.default_rng(0)
    X = rng.random((n, p))
    y = X[:, ::3].sum(axis=1) + rng.standard_normal(n)
    return functools.partial(getattr(lmfast, function), X, y, **options(rng, n))


def best_time(name, seconds=0.03):
    call, times = call_of(name), []
    while sum(times) < seconds:
        start = time.perf_counter()
        _ = call().coef
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--jobs", default="", help="a regular expression that picks some")
    given = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    builds = [ProcessPoolExecutor(1, context, use, [folder]) for folder in [None, *given.folders]]
    print("| Job | Installed |", *(f"{folder.name} |" for folder in given.folders))
    print("|---|--:|" + "--:|" * len(given.folders))
    for name in filter(re.compile(given.jobs).search, JOBS):
        _, n, p, _ = JOBS[name]
        turns = [
            [build.submit(best_time, name).result() for build in builds] for _ in range(given.turns)
        ]
        installed, *others = np.min(turns, axis=0)
        ratios = (f"{seconds / installed:.2f} |" for seconds in others)
        print(f"| {name}, {n:,} × {p:,} | {1e3 * installed:.3g} ms |", *ratios, flush=True)


if __name__ == "__main__":
    main()
