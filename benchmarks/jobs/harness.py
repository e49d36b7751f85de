"""What the jobs share: their register, their data and the usual peers."""

import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lmfast

SEED = int(os.environ.get("LMFAST_BENCH_SEED") or np.random.SeedSequence().entropy % 10**6)


class Job(NamedTuple):
    name: str
    module: str
    targets: dict[str, float]  # for each peer
    build: Callable[[], dict[str, Callable]]  # the call of "lmfast" and of each peer


class Timed(NamedTuple):
    """An answer from another process, which timed itself."""

    answer: dict
    seconds: float


JOBS: list[Job] = []


def job(*rows):
    """Registers a builder, once for each row: a name, the targets and its arguments."""

    def register(build):
        JOBS.extend(
            Job(name, build.__module__, targets, functools.partial(build, *arguments))
            for name, targets, *arguments in rows
        )
        return build

    return register


def draw(n, p, kind="plain"):
    rng = np.random.default_rng([SEED, n, p])
    X = rng.standard_normal((n, p))
    if kind == "condition 1e8":
        X = X * np.geomspace(1, 1e-8, p) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    elif kind == "aliased":
        X[:, p // 2] = X[:, 0] - 2 * X[:, 1]
    elif kind == "rare dummies":
        X[:, 1:4] = rng.random((n, 3)) < 20 / n
    elif kind in ("correlated", "correlation 0.98"):
        rho = 0.7 if kind == "correlated" else 0.98
        for j in range(1, p):
            X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return rng, X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def ones_and(X):
    return np.column_stack([np.ones(len(X)), X])


def our_fit(*data, **options):
    fit = lmfast.ols(*data, **options)
    return {"coef": fit.coef, "stderr": fit.stderr, "p": fit.pvalues, "r2": fit.r2, "F": fit.fvalue}


def lstsq(X, y):
    """The coefficients, with the intercept first, and the RSS."""
    coef, (rss,), _, _ = np.linalg.lstsq(ones_and(X), y, rcond=None)
    return coef, rss


def in_r(package, call, X, y, rounds=1, **output):
    """The best time of ``fit <- call`` on x and y, and one named output."""
    ((name, code),) = output.items()
    script = f"""d <- matrix(readBin("data", "double", {X.size + len(y)}), {len(y)}, byrow = TRUE)
    x <- d[, -ncol(d)]; y <- d[, ncol(d)]; suppressMessages(library({package}))
    invisible(local({{x <- x[, 1:3]; {call}}}))  # which loads the rest of its code
    took <- Inf
    for (i in 1:{rounds}) took <- min(took, system.time(fit <- {call})[["elapsed"]])
    write(format(c(took, {code}), digits = 15), "")"""
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([X, y]).tofile(f"{folder}/data")
        printed = subprocess.run(
            ["Rscript", "-e", script], cwd=folder, capture_output=True, text=True, check=True
        ).stdout
    seconds, *values = map(float, printed.split())
    return Timed({name: values}, seconds)


def shape(n, p):
    return f"{n:,} x {p:,}"
