"""Tries seeds until the time is up, on each kernel in turn. Run it as ``make fuzz``."""

import argparse
import itertools
import os
import random
import subprocess
import sys
import time
import traceback

import lmfast
from crossing.trial import Trial


def fuzz(seeds, seconds, most_failures):
    """Returns the number of failures."""
    deadline, tried, borderline, failures = time.monotonic() + seconds, 0, 0, 0
    for seed in seeds:
        trial = Trial(seed)
        try:
            trial.run()
        except Exception:
            print(f"Seed {seed} fails.", traceback.format_exc(limit=-4), sep="\n", flush=True)
            failures += 1
        tried, borderline = tried + 1, borderline + ("borderline" in trial.reached)
        if failures == most_failures or time.monotonic() > deadline:
            break
    print(
        f"{lmfast.info()['kernel']}: {failures} of the {tried:,} seeds up to {seed} failed. "
        f"In {borderline:,}, a borderline check was left out."
    )
    return failures


def main():
    kernels = lmfast.info()["kernels"]
    parser = argparse.ArgumentParser("crossing", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="in all (default: 60)")
    parser.add_argument("--start", type=int, help="the first seed (default: a random one)")
    parser.add_argument("--seeds", type=int, help="the most to try on each kernel")
    parser.add_argument("--kernels", nargs="+", choices=kernels, default=kernels)
    parser.add_argument("--failures", type=int, default=5, help="stop a kernel after so many")
    given = parser.parse_args()

    if given.kernels == [lmfast.info()["kernel"]]:
        start = random.randrange(10**12) if given.start is None else given.start
        seeds = itertools.islice(itertools.count(start), given.seeds)
        return bool(fuzz(seeds, given.seconds, given.failures))
    # A process reads LMFAST_KERNEL once, when it imports lmfast.
    command = [sys.executable, "-m", "crossing", *sys.argv[1:]]
    command += ["--seconds", str(given.seconds / len(given.kernels))]
    return max(
        abs(
            subprocess.call([*command, "--kernels", name], env=os.environ | {"LMFAST_KERNEL": name})
        )
        for name in given.kernels
    )


sys.exit(main())
