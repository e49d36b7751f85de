"""Data and independent answers that several tests use."""

import contextlib
import ctypes
import io
import os
import pickle
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest

import lmfast

needs_workers = pytest.mark.skipif(
    sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version"),
    reason="under Wine, Dask's and joblib's workers can hang, on its clock and on its pipes",
)


def close(actual, expected, rtol=1e-9, atol=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def autoregressive(rng, n, p, correlation):
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def regression(rng, n, p, correlation=0.3, noise=1.0):
    """AR(1) columns in assorted units and places."""
    X = autoregressive(rng, n, p, correlation)
    y = 2 + X @ (rng.standard_normal(p) * (rng.random(p) < 0.6)) + noise * rng.standard_normal(n)
    return X * rng.uniform(0.3, 3, p) + rng.uniform(-3, 3, p), y


def conditioned(rng, n, p, condition):
    left, right = (np.linalg.qr(rng.standard_normal((rows, p)))[0] for rows in (n, p))
    return np.sqrt(n) * (left * np.geomspace(1, 1 / condition, p)) @ right


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def lstsq(X, y, weights=None):
    """The coefficients, with the intercept first, and the RSS."""
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    A = with_ones(X) * roots[:, None]
    coef = np.linalg.lstsq(A, y * roots, rcond=1e-12)[0]
    return coef, np.sum((y * roots - A @ coef) ** 2)


@contextlib.contextmanager
def unwarned():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lmfast.RankWarning)
        warnings.simplefilter("ignore", lmfast.SelectionWarning)
        yield


def same_fit(actual, expected, rtol=1e-8):
    assert (actual.status, actual.nobs, actual.rank) == (
        expected.status,
        expected.nobs,
        expected.rank,
    )
    for name in "coef", "stderr", "pvalues", "rss", "r2", "fvalue", "aic":
        close(getattr(actual, name), getattr(expected, name), rtol, atol=1e-9)


def bytes_of(result):
    result.save(file := io.BytesIO())
    return file.getvalue()


def reloaded(result):
    return lmfast.load(io.BytesIO(bytes_of(result)))


def repickled(result):
    return pickle.loads(pickle.dumps(result))


def copies(result):
    """Itself, and what comes back from a file and from a pickle."""
    return result, reloaded(result), repickled(result)


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
