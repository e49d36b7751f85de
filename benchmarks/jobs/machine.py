"""Start-up, kernels and scale."""

import functools
import itertools
import json
import os
import subprocess
import sys

import numpy as np

import lmfast
from jobs.harness import Timed, draw, job, ones_and, our_fit, shape


def in_fresh_python(setup, statement, answer, rounds=1, **environment):
    """Times the statement, and then evaluates the answer."""
    code = (
        f"import timeit; {setup}; "
        f"times = timeit.repeat({statement!r}, number=1, repeat={rounds}, globals=globals()); "
        f"import json; print(json.dumps([{answer}, min(times)]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return Timed(*json.loads(output))


@job(
    ("import", {"import numpy": 1 / 1.5}, "import lmfast"),
    ("import, with all that ols needs", {"import numpy": 1 / 1.5}, "from lmfast import ols"),
)
def importing(our_statement):
    # There is no result to compare, so each shows that what it imported can fit a polynomial.
    data = "[[x**k for k in range(6)] for x in range(9)], [2**x for x in range(9)]"
    ours = f"__import__('lmfast').ols({data}, intercept=False).coef"
    theirs = f"__import__('numpy').linalg.lstsq({data}, rcond=None)[0]"
    return {
        name: functools.partial(in_fresh_python, "pass", statement, f"dict(coef={coef}.tolist())")
        for name, statement, coef in [
            ("lmfast", our_statement, ours),
            ("import numpy", "import numpy", theirs),
        ]
    }


@job(
    *(
        (f"AVX2 kernel, {shape(n, p)}", {"lmfast with AVX-512": 0.5}, n, p)
        for n, p in [(10**6, 30), (200_000, 100)]
        if "avx512" in lmfast.info()["kernels"]
    )
)
def kernels(n, p):
    setup = (
        f"import lmfast, numpy as np; X = np.random.default_rng(0).standard_normal(({n}, {p})); "
        "y = X.sum(1) + X[::-1, 0]"
    )
    answer = "{name: getattr(lmfast.ols(X, y), name).tolist() for name in ('coef', 'stderr')}"
    return {
        name: functools.partial(
            in_fresh_python, setup, "lmfast.ols(X, y).stderr", answer, 15, LMFAST_KERNEL=kernel
        )
        for name, kernel in [("lmfast", "avx2"), ("lmfast with AVX-512", "avx512")]
    }


@job(("ten times the rows, 10,000,000 x 20", {"lmfast on a tenth": 1 / 11}))
def scaling():
    _, X, y = draw(10**7, 20)
    tenths = list(zip(np.split(X, 10), np.split(y, 10), strict=True))
    # The tenth is timed as each tenth in turn, so that neither finds its rows in the cache.
    turns = itertools.cycle(tenths)

    def pooled():
        """The fit on all the rows is the mean of the tenths' fits, each weighted by its X'X."""
        products = [(A := ones_and(rows)).T @ A for rows, _ in tenths]
        weighted = [xx @ our_fit(*rows)["coef"] for xx, rows in zip(products, tenths, strict=True)]
        return np.linalg.solve(sum(products), sum(weighted))

    def a_tenth():
        our_fit(*next(turns))
        return {"coef": pooled}

    return {"lmfast": lambda: our_fit(X, y), "lmfast on a tenth": a_tenth}
