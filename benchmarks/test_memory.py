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
X = np.random.default_rng(0).standard_normal((500, 20_000))
if {smooth}:
    X = X.cumsum(axis=1)
y, grid = X[:, :20].sum(axis=1) + X[:, -1], np.geomspace(1e5, 1e-3, 20)
X.T[:600] @ X[:, :600], scipy.linalg.svd(X[:, :600])  # both BLAS libraries take their buffers
def kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS")
lmfast.{call}
print((kilobytes("VmHWM") - before) * 1024 / X.nbytes)
"""
# In copies of X: the coefficients or components, the folds' means, and matrices of rows × rows.
SMALL = 0.5


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    ("call", "smooth", "copies"),
    [
        ("ridge(X, y, penalties=grid)", False, 1),
        ("ridge(X, y, penalties=grid, cv=10)", False, 1),
        ("ridge(X, y, penalties=grid, cv='loo')", False, 1),
        ("ridge(X, y, penalties=grid, cv=10)", True, 2),
        ("ridge(X, y, penalties=grid, cv='loo')", True, 2),
        ("ridge(X, X[:, :3], penalties=grid, cv=10)", False, 2),
        ("pcr(X, y, max_size=10, cv=10)", False, 2),
        ("pcr(X, y, max_size=10, cv=10)", True, 2),
        ("pls(X, y, max_size=10, cv=10)", False, 2),
        ("stepwise(X, y, max_size=10, cv=10)", False, 2),
    ],
)
def test_memory_on_wide_data(call, smooth, copies):
    script = WIDE.format(call=call, smooth=smooth)
    peak = float(subprocess.check_output([sys.executable, "-c", script]))
    print(f"{peak:.2f} copies of X")
    assert peak < copies + SMALL
