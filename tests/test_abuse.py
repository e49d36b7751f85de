"""Odd shapes, types and values through every public function: an answer or a clear error."""

import io

import numpy as np
import pytest
from helpers import close, unwarned
from test_arrays import LAYOUTS

import lmfast

EXTREMES = [0, 1, -1, 5e-324, 1e-310, 1e-200, 1e200, 1.7e308, -1.7e308, np.nan, np.inf]


def draw(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([0, 1, 2, 3, 7, 8, 9, 17, 33, 129, 1100])
    p = rng.choice([0, 1, 2, 3, 7, 8, 9, 12])
    X = rng.integers(-3, 4, (n, p)) * rng.choice([1, 1.37])
    y = rng.standard_normal(n) * rng.choice([0, 1, 1, 1])
    options = {"intercept": bool(rng.integers(4)), "missing": rng.choice(["raise", "drop"])}
    for side in "weights", "freq":
        if rng.random() < 0.25:
            options[side] = rng.integers(0, 3, n).astype(float)
    tame = seed % 2 == 0
    for values in () if tame else (X, y, options.get("weights", y)):
        if values.size and rng.random() < 0.5:
            place = (
                (rng.integers(n),)
                if rng.random() < 0.5
                else (..., rng.integers(p))
                if values.ndim == 2
                else (...,)
            )
            with np.errstate(all="ignore"):
                values[place] *= rng.choice(EXTREMES)
    X = X.astype(rng.choice([*"bhilefdg"])) if tame else X
    return rng, list(LAYOUTS.values())[seed // 2 % len(LAYOUTS)](X), y, options, tame


def saved(stats):
    stats.save(file := io.BytesIO())
    return lmfast.load(io.BytesIO(file.getvalue()))


def calls(rng, X, y, options):
    n, p = X.shape
    g, Y = rng.integers(3, size=n), np.tile(y[:, None], rng.choice([1, 3, 60]))
    cv = [None, 3, "loo" if n < 40 else 2][rng.integers(3)]
    yield lambda: saved(sum([lmfast.accumulate(X, y, **options)] * 2))
    yield lambda: lmfast.ols(X, y, cov=rng.choice(["classical", "HC1", "HC3", "HAC"]), **options)
    yield lambda: lmfast.ols(X, y, cov="cluster", clusters=g, by=g % 2, **options)
    yield lambda: lmfast.ols(X, Y, **options)
    yield lambda: lmfast.rolling(X, y, window=p + 3, by=g, **options)
    yield lambda: lmfast.screen(X, y, covariates=X[:, :1], **options)
    yield lambda: lmfast.screen(Y, y, covariates=X, **options)
    yield lambda: lmfast.cp_sweep(X, y, by=g, cv=cv, **options)
    yield lambda: lmfast.cp_sweep(X, Y, **options)
    for method in lmfast.cp_sweep, lmfast.pcr, lmfast.pls, lmfast.ridge, lmfast.lasso:
        scale = {} if method is lmfast.cp_sweep else {"scale": bool(rng.integers(2))}
        yield lambda method=method, scale=scale: method(X, y, cv=cv, **scale, **options)
    yield lambda: lmfast.stepwise(
        X, y, direction=rng.choice(["forward", "backward", "both"]), cv=cv, **options
    )
    yield lambda: lmfast.best_subsets(
        X, y, keep=2, best_by=rng.choice([None, "cp", "bic"]), **options
    )
    yield lambda: lmfast.estimator_mse(
        X,
        np.ones(p),
        1.0,
        method=rng.choice(["ols", "ridge", "pls", "lasso", "stepwise"]),
        replicates=3,
        **options,
    )


def uses(result, X, y, options):
    sides = {name: options[name] for name in ("weights", "freq") if name in options}
    yield from (
        lambda name=name: getattr(result, name, None) for name in dir(result) if name[0] != "_"
    )
    yield from (result.__repr__, lambda: repr(result.table()))
    if isinstance(result, lmfast.Fit):
        yield from (
            lambda: result.predict_interval(X),
            lambda: result.residuals(X, y),
            lambda: result.anova(2),
            lambda: result.test(["x0"]),
        )
        yield from (
            lambda: result.diagnostics(X, y, **sides),
            lambda: result.dfbetas(X, y, **sides),
            lambda: result.contrast(np.ones(len(result.names))),
        )
    if isinstance(result, lmfast.ModelPath):
        yield from (
            lambda: result.select().predict(X),
            lambda: repr(result.select("gcv").refit()),
            lambda: lmfast.compare({"a": result}),
        )
    if getattr(result, "keys", None) is not None:
        yield lambda: repr(result[-1])


def attempt(call):
    """An error is clear if lmfast raised it itself, as a sentence."""
    try:
        return call()
    except (ValueError, TypeError) as error:
        if type(error) is np.linalg.LinAlgError or not str(error).endswith((".", "?")):
            raise


@pytest.mark.parametrize("seed", range(160))
def test_an_answer_or_a_clear_error(seed):
    rng, X, y, options, tame = draw(seed)
    before = X.copy(), y.copy()
    with unwarned(), np.errstate(all="warn" if tame else "ignore", under="ignore"):
        for result in filter(None, map(attempt, calls(rng, X, y, options))):
            for use in uses(result, X, y, options):
                attempt(use)
        fit = attempt(lambda: lmfast.ols(X, y, **options))
    assert all(
        np.array_equal(now, then, equal_nan=True) for now, then in zip((X, y), before, strict=True)
    )
    if tame and fit is not None:
        roots = np.sqrt(options.get("weights", 1) * options.get("freq", 1) * np.ones(len(y)))
        A = (
            np.c_[np.ones((len(y), int(options["intercept"]))), X.astype(float)][:, ~fit.aliased]
            * roots[:, None]
        )
        close(
            fit.rss,
            np.sum((y * roots - A @ np.linalg.lstsq(A, y * roots, rcond=None)[0]) ** 2),
            1e-7,
            1e-9,
        )
