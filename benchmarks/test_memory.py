"""The memory that a fit needs beyond its input."""

import subprocess
import sys

import pytest

FORMS = {
    "C order": "X",
    "Fortran float32": "X.astype(np.float32, order='F')",
    "int8": "X.astype(np.int8)",
    "swapped bytes": "X.astype('>f4')",
    "pandas": "pd.DataFrame(X)",
    "Polars in chunks": "pl.concat([pl.DataFrame(X[:999]), pl.DataFrame(X[999:])], rechunk=False)",
}

MEASURE = """
import re, numpy as np, pandas as pd, polars as pl, lmfast
X, y = 9 * np.random.default_rng(0).standard_normal((10**7, 20)), np.arange(1e7)
X = {form}
lmfast.ols(X[:999], y[:999]).pvalues
def kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS")
lmfast.ols(X, y).pvalues
print((kilobytes("VmHWM") - before) / 1000)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("form", FORMS)
def test_memory(record_memory, form):
    megabytes = float(
        subprocess.check_output([sys.executable, "-c", MEASURE.format(form=FORMS[form])])
    )
    record_memory(form, megabytes)
    assert megabytes < 32


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("factors", ["w", "w, t"])
def test_memory_with_absorbed_factors(record_memory, factors):
    script = MEASURE.format(form="X; w, t = np.divmod(np.arange(10**7), 100)")
    script = script.replace("(X, y)", f"(X, y, absorb=[{factors}])")
    megabytes = float(subprocess.check_output([sys.executable, "-c", script]))
    record_memory(f"absorbing {factors} of 100,000 workers and 100 years", megabytes)
    assert megabytes < 4 * 80  # four integers a row; the predictors take 1,600


WIDE = """
import re, numpy as np, scipy.linalg, lmfast
X = np.random.default_rng(0).standard_normal(({n}, {p}))
if "{kind}" == "smooth":
    X = X.cumsum(axis=1).cumsum(axis=1)
elif "{kind}" == "repeated":
    X[1::2] = X[::2]
y = X[:, :20].sum(axis=1) + 3 * np.random.default_rng(1).standard_normal(len(X))
grid = np.geomspace(1e5, 1e-3, 20)
ladder = abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, 0.01, 100)
X.T[:600] @ X[:, :600], scipy.linalg.svd(X[:, :600])  # both BLAS libraries take their buffers
def call(X, y):
    return lmfast.{call}
call(X[:40, :80], y[:40])  # and lmfast's imports are made
def copies(field):
    kilobytes = re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]
    return int(kilobytes) * 1024 / X.nbytes
open("/proc/self/clear_refs", "w").write("5")
before = copies("VmRSS")
path = call(X, y)
print(copies("VmHWM") - before, path.size.size)
"""

WIDE_CALLS = [
    ("ridge(X, y, penalties=[1])", "plain"),
    ("ridge(X, y, penalties=grid, cv=10)", "plain"),
    ("ridge(X, y, penalties=grid, cv='loo')", "plain"),
    ("ridge(X, y, penalties=grid, cv=10)", "smooth"),
    ("ridge(X, y, penalties=grid, cv='loo')", "smooth"),
    ("ridge(X, y, penalties=grid, cv=10)", "repeated"),
    ("ridge(X, y, penalties=grid, cv=10, intercept=False)", "plain"),
    ("ridge([(X[:20], y[:20]), (X[20:], y[20:])], penalties=grid, cv=10)", "plain"),
    ("ridge(X, X[:, :3], penalties=grid, cv=10)", "plain"),
    ("pcr(X, y)", "plain"),
    ("pcr(X, y, cv=10)", "plain"),
    ("pcr(X, y, max_size=10, cv=10)", "plain"),
    ("pcr(X, y, max_size=10, cv=10)", "smooth"),
    ("pls(X, y, max_size=10, cv=10)", "plain"),
    ("stepwise(X, y, max_size=10, cv=10)", "plain"),
    ("cp_sweep(X, y)", "plain"),
    ("cp_sweep(X, y, cv=10)", "plain"),
    ("lasso(X, y, penalties=ladder)", "plain"),
    ("lasso(X, y, penalties=ladder, cv=10, threads=2)", "plain"),
    ("lasso(X, y, penalties=ladder, cv=10, threads=2, intercept=False)", "plain"),
    ("elastic_net(X, y)", "plain"),
    ("elastic_net(X, y, cv=10, threads=2)", "plain"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(("call", "kind"), WIDE_CALLS)
def test_wide_data_take_two_copies_beyond_the_result(call, kind):
    """The result holds the moments, which are as large as X, and slopes for each model. Those are
    not counted where they would be as large again, since they are made only on demand."""
    n, p = 500, 20_000
    script = WIDE.format(call=call, n=n, p=p, kind=kind)
    peak, models = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    result = 1 + models / n * (models < n)
    print(f"{call}, {kind}: {peak:.2f} copies of X, with {result:.2f} in the result")
    assert peak - result < 2
