"""Times random jobs beside a peer, the machine's limit and a neighbouring shape.

The limit is one read of the input, or the Gram matrix's arithmetic at the measured dgemm rate,
whichever takes longer. The worst gaps of each kind are printed first.
"""

import argparse
import os
import re
import time
import warnings
from typing import NamedTuple

import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import lmfast
from survey.cases import FORMS, Case
from survey.jobs import JOBS

CALL_SECONDS = 1e-4  # added to the limit, so that tiny jobs do not fill its table
BLAS_SPINS_SECONDS = 0.1


class Timing(NamedTuple):
    job: str
    data: str
    ms: float
    over_peer: float
    over_limit: float
    cliff: float  # how far the neighbour's time is outside what its size explains


def best_time(call, budget=0.03):
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < budget:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
        if times[-1] > 0.5:
            break
    return min(times)


def machine_limit():
    square, long = np.ones((1000, 1000)), np.ones(2**24)
    flop = best_time(lambda: square @ square) / (2 * 1000**3)
    read = best_time(lambda: long @ long) / len(long)
    cores = os.cpu_count()

    def limit(case):
        slower = cores / min(case.threads, cores)
        return slower * case.n * case.p * max(read, min(case.n, case.p) * flop)

    return limit


def measure(name, case, limit):
    larger = case.neighbour()
    calls, larger_calls = JOBS[name](case), JOBS[name](larger)
    if not calls or not larger_calls:
        return None
    ours, theirs = calls
    took, then = best_time(ours), best_time(larger_calls[0])
    growth = (larger.n / case.n * larger.p / case.p) ** 2
    peer = np.nan
    if theirs:
        with threadpool_limits(min(case.threads, os.cpu_count())):
            peer = best_time(theirs)
        time.sleep(BLAS_SPINS_SECONDS)
    return Timing(
        name,
        f"{case} (beside {larger.n} x {larger.p})",
        1e3 * took,
        took / peer,
        took / (limit(case) + CALL_SECONDS),
        max(took / then, then / took / growth),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=np.random.SeedSequence().entropy % 10**6)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--most-values", type=float, default=1e7, help="of rows times columns")
    parser.add_argument("--jobs", default="", help="a pattern that their names hold")
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=FORMS)
    parser.add_argument("--show", type=int, default=30, help="the rows of each table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, limit = np.random.default_rng(arguments.seed), machine_limit()
    names = [name for name in JOBS if re.search(arguments.jobs, name)]

    timings, end = [], time.perf_counter() + arguments.seconds
    while time.perf_counter() < end:
        name, case = rng.choice(names), Case.draw(rng, arguments.most_values, arguments.forms)
        try:
            if timing := measure(name, case, limit):
                timings.append(timing)
        except (ValueError, np.linalg.LinAlgError) as error:
            print(f"{name}, {case}: {error}")
        except KeyboardInterrupt:
            print(f"Stopped in {name}, {case}.")
            break

    print(f"Seed {arguments.seed}, kernel {lmfast.info()['kernel']}: {len(timings)} jobs.")
    for gap, least in [("over_peer", 1), ("cliff", 1.5), ("over_limit", 10)]:
        worst = [timing for timing in timings if getattr(timing, gap) > least]
        worst.sort(key=lambda timing: -getattr(timing, gap))
        print(f"\n{len(worst)} with {gap} above {least}:")
        print(tabulate(worst[: arguments.show], Timing._fields, floatfmt=".3g"))


if __name__ == "__main__":
    main()
