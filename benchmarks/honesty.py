"""Whether search_cp, select_and_test and average do what they claim, by a seeded simulation.

It prints the tables of docs/theory.md, and fails if a claim does. An error is ‖ŷ - Ey‖², and the
noise's variance is 1.
"""

import argparse
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from tabulate import tabulate

import lmfast

# The share of the columns that matter, which are evenly spaced, and their t statistic if alone.
TRUTHS = {"null": (0, 0), "sparse": (0.15, 9), "weak": (0.3, 2.7), "dense": (1, 1.8)}
CORRELATIONS = 0, 0.5  # of neighbouring columns
MOST_OF_CPS_ERROR = {"null": 0.5, "sparse": 0.6}
RULES = "cp", "cv", "search_cp"


def observe(search, X, mean, y):
    design = np.column_stack([np.ones(len(X)), X])
    path = search(X, y, cv=10)
    errors = ((path.coef @ design.T - mean) ** 2).sum(axis=1)
    tested = path.select_and_test()
    chosen = design[:, np.isin(path.names, tested.names)]
    targets, (lower, upper) = np.linalg.lstsq(chosen, mean, rcond=None)[0], tested.conf_int().T
    return {
        "errors": errors,
        "said by cp": path.sigma2 * path.cp,
        "said by search_cp": path.sigma2 * path.search_cp,
        "intervals": len(targets) - 1,
        "covered": ((lower <= targets) & (targets <= upper))[1:].sum(),
        "average": ((lmfast.stepwise(X, y).average().predict(X) - mean) ** 2).sum(),
    } | {rule: errors[path.select(rule).index] for rule in RULES}


def simulate(truth, correlation, options):
    """The means of what is observed, over data sets that share one design."""
    n, p, (share, t) = options.rows, options.columns, TRUTHS[truth]
    random = np.random.default_rng(options.seed)
    lags = abs(np.subtract.outer(range(p), range(p)))
    X = random.standard_normal((n, p)) @ np.linalg.cholesky(correlation**lags).T
    matter = np.linspace(0, p, round(share * p), endpoint=False).astype(int)
    mean = X[:, matter].sum(axis=1) * t / n**0.5
    search = getattr(lmfast, options.search)
    seen = [observe(search, X, mean, mean + random.standard_normal(n)) for _ in range(options.sets)]
    return {name: np.mean([one[name] for one in seen], axis=0) for name in seen[0]}


def worst_gap(found):
    """Of search_cp from the error, over the sizes, as a share of what is allowed."""
    gaps = (found["said by search_cp"] - found["errors"]) / np.maximum(0.1 * found["errors"], 2)
    return gaps[abs(gaps).argmax()]


def coverage(results):
    return sum(found["covered"] for found in results) / sum(found["intervals"] for found in results)


def failures(results):
    for (truth, correlation), found in results.items():
        if abs(worst_gap(found)) > 1:
            yield f"search_cp misses the error for {truth}, {correlation}."
        if found["search_cp"] > MOST_OF_CPS_ERROR.get(truth, np.inf) * found["cp"]:
            yield f"Its model is too little better than Cp's for {truth}, {correlation}."
    if sum(found["search_cp"] - found["cv"] for found in results.values()) >= 0:
        yield "Its models are no better than cross-validation's."
    for truth in TRUTHS:
        if not 0.93 <= coverage([results[truth, one] for one in CORRELATIONS]) <= 0.97:
            yield f"The intervals do not cover 93% to 97% for {truth}."


def report(results, size):
    names = "errors", "said by cp", "said by search_cp"
    headers = ["Truth", "Correlation", f"Error at size {size}", "`cp` says", "`search_cp` says"]
    rows = [
        [*setting, *(found[name][size] for name in names), f"{abs(worst_gap(found)):.0%}"]
        for setting, found in results.items()
    ]
    print(tabulate(rows, [*headers, "Worst gap"], "pipe", floatfmt=".1f"), end="\n\n")
    headers = ["Truth", "Correlation", "`cp`", "10 folds", "`search_cp`", "`average`", "Covered"]
    rows = [
        [*setting, *(found[name] for name in (*RULES, "average")), f"{coverage([found]):.1%}"]
        for setting, found in results.items()
    ]
    print(tabulate(rows, headers, "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", choices=["best_subsets", "stepwise"], default="best_subsets")
    for name, default in {"rows": 80, "columns": 20, "sets": 500, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, settings = parser.parse_args(), list(itertools.product(TRUTHS, CORRELATIONS))
    with ProcessPoolExecutor() as pool:
        means = pool.map(simulate, *zip(*settings, strict=True), itertools.repeat(options))
        results = dict(zip(settings, means, strict=True))
    report(results, size=5)
    sys.exit("\n".join(failures(results)) or None)
