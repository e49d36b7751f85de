"""Odd shapes, types and values through every public function: an answer, or a refusal whose cause
the input really has."""

import functools
import math
import re

import numpy as np
import pytest
from helpers import close, reloaded, unwarned
from test_arrays import LAYOUTS

import lmfast

EXTREMES = [0, 1, -1, 5e-324, 1e-310, 1e-200, 1e200, 1.7e308, -1.7e308, np.nan, np.inf]
PATHS = "cp_sweep", "pcr", "pls", "ridge", "lasso", "stepwise", "best_subsets"
FITTERS = "accumulate", "ols", "rolling", "screen", "estimator_mse", *PATHS


class Case:
    """An input, and what is true of it. Even seeds are tame: no value is missing or extreme."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        n = rng.choice([0, 1, 2, 3, 7, 8, 9, 17, 33, 129, 1100])
        p = rng.choice([0, 1, 2, 3, 7, 8, 9, 12])
        X = rng.integers(-3, 4, (n, p)) * rng.choice([1, 1.37])
        y = rng.standard_normal(n) * rng.choice([0, 1, 1, 1])
        options = {"intercept": bool(rng.integers(4)), "missing": rng.choice(["raise", "drop"])}
        for side in "weights", "freq":
            if rng.random() < 0.25:
                options[side] = rng.integers(0, 3, n).astype(float)
        self.tame = seed % 2 == 0
        for values in () if self.tame else (X, y, options.get("weights", y)):
            if values.size and rng.random() < 0.5:
                column = (..., rng.integers(p)) if values.ndim == 2 else ...
                with np.errstate(all="ignore"):
                    values[rng.integers(n) if rng.random() < 0.5 else column] *= rng.choice(
                        EXTREMES
                    )
        X = X.astype(rng.choice([*"bhilefdg"])) if self.tame else X
        self.X = list(LAYOUTS.values())[seed // 2 % len(LAYOUTS)](X)
        self.y, self.options = y, options
        self.Y = np.tile(y[:, None], rng.choice([1, 3, 60]))
        self.groups = rng.integers(3, size=n)
        self.cv = [None, 3, "loo" if n < 40 else 2][rng.integers(3)]

        self.weights, self.freq = (options.get(side, np.ones(n)) for side in ("weights", "freq"))
        self.values = np.column_stack([X.astype(float), y, self.weights])
        self.usable = (self.weights > 0) & (self.freq > 0) & ~np.isnan(self.values).any(axis=1)
        self.rows, self.nobs = self.usable.sum(), self.freq[self.usable].sum()
        self.design = np.column_stack([np.ones((n, int(options["intercept"]))), X.astype(float)])
        sizes = abs(self.values[np.isfinite(self.values) & (self.values != 0)])
        self.extreme = ((sizes < 1e-150) | (sizes > 1e150)).any()

    def value_at(self, argument, row, column):
        if argument == "weights":
            return self.weights[int(row)]
        is_x = column is not None and column.startswith("x")
        return self.X[int(row), int(column[1:])] if is_x else self.y[int(row)]

    def saturated(self):
        A = self.design[self.usable]
        # Beside extreme values NumPy's rank means nothing, and only the width bounds it.
        rank = A.shape[1] if self.extreme or not A.size else np.linalg.matrix_rank(A)
        return self.rows <= rank or (10 < rank < A.shape[1] and self.rss() < 1e-20)

    def least_training_rows(self):
        return self.rows - (1 if self.cv == "loo" else math.ceil(self.rows / self.cv))

    def rss(self, among=True):
        roots = np.sqrt(self.weights * self.freq * among)
        if not roots.any():
            return np.nan  # as an empty member of a batch has
        A, y = self.design * roots[:, None], self.y * roots
        return np.sum((y - A @ np.linalg.lstsq(A, y, rcond=1e-9)[0]) ** 2)


PLACE = r"^(.+?) has {} at row (\d+)(?:, column '(\w+)')?"
# Each refusal that these calls may meet, with what must then be true of the input.
CAUSES = {
    PLACE.format("a missing value"): lambda case, *place: (
        case.options["missing"] == "raise" and np.isnan(case.value_at(*place))
    ),
    PLACE.format("an infinite value"): lambda case, *place: np.isinf(case.value_at(*place)),
    r"at row (\d+), but weights must not be negative": lambda case, row: case.weights[int(row)] < 0,
    r"^The data have no rows\.": lambda case: len(case.y) == 0,
    r"^The data have no rows with a positive weight": lambda case: case.rows == 0,
    r"^The data have no rows: all .* have a missing value": lambda case: (
        case.rows == 0 and np.isnan(case.values).any()
    ),
    r"beyond the range of a float64|too little to be scaled|too far apart": lambda case: (
        case.extreme
    ),
    r"^cv is (\d+), but there are only (\d+) rows": lambda case, folds, rows: (
        case.cv == int(folds) > int(rows) >= case.rows
    ),
    r"^cv needs at least two rows": lambda case: case.cv == "loo" and case.nobs < 2,
    r"^A training set has too few rows": lambda case: (
        case.least_training_rows() <= case.design.shape[1]
    ),
    r"^The rule '(?:cp|search_cp|bic|gcv)' cannot be trusted here: .* is saturated": Case.saturated,
    r'^direction="backward" starts from the full model': lambda case: (
        case.nobs <= case.design.shape[1]
    ),
}


def attempt(case, call):
    """The answer, or None after a refusal that is right."""
    try:
        return call()
    except ValueError as error:
        for pattern, holds in CAUSES.items():
            if (match := re.search(pattern, str(error))) and holds(case, *match.groups()):
                return None
        raise AssertionError(f"The input gives no cause for this refusal: {error}") from error


def calls(case):
    """Each function's name, its arguments, and its options beyond the case's own."""
    rng, X, y, Y, g, cv = case.rng, case.X, case.y, case.Y, case.groups, case.cv
    p = X.shape[1]
    yield "accumulate", (X, y), {}
    yield "ols", (X, y), {}
    yield "ols", (X, y), {"cov": rng.choice(["HC0", "HC1", "HC2", "HC3", "HAC"])}
    yield "ols", (X, y), {"cov": "cluster", "clusters": g, "by": g % 2}
    yield "ols", (X, Y), {"cov": rng.choice(["classical", "HC3"])}
    yield "rolling", (X, y), {"window": p + 3, "by": g}
    yield "screen", (X, y), {"covariates": X[:, :1]}
    yield "screen", (Y, y), {"covariates": X}
    yield "cp_sweep", (X, y), {"by": g, "cv": cv}
    yield "cp_sweep", (X, Y), {}
    yield "cp_sweep", (X, y), {"cv": cv}
    for name in "pcr", "pls", "ridge", "lasso":
        yield name, (X, y), {"cv": cv, "scale": bool(rng.integers(2))}
    yield "stepwise", (X, y), {"direction": rng.choice(["forward", "backward", "both"]), "cv": cv}
    yield "best_subsets", (X, y), {"keep": 2, "best_by": rng.choice([None, "cp", "bic"])}
    method = rng.choice(["ols", "ridge", "pls", "lasso", "stepwise"])
    yield "estimator_mse", (X, np.ones(p), 1.0), {"method": method, "replicates": 3}


def uses(case, name, result, y, by):
    """What a user may do with a result."""
    X, single = case.X, getattr(result, "keys", None) is None
    sides = {side: case.options[side] for side in ("weights", "freq") if side in case.options}
    routing = {} if by is None else {"by": by}
    for attribute in dir(result):
        if not attribute.startswith("_"):
            yield functools.partial(getattr, result, attribute, None)
    yield result.__repr__
    yield lambda: repr(result.table())
    if not single and len(result):
        yield lambda: repr(result[-1])
    if name == "accumulate":
        yield lambda: reloaded(result + result)
    if name in ("ols", "rolling"):
        yield lambda: result.anova(2)
        yield lambda: result.contrast(np.ones(len(result.names)))
        if X.shape[1]:
            yield lambda: result.test(["x0"])
    if name == "ols":
        yield lambda: result.predict_interval(X, **routing)
        yield lambda: result.residuals(X, y, **routing)
        if single:
            yield lambda: result.diagnostics(X, y, **sides)
            yield lambda: result.dfbetas(X, y, **sides)
    if name in PATHS:
        yield lambda: result.select().predict(X, **routing)
        yield lambda: repr(result.select("gcv"))
        if single:
            yield lambda: lmfast.compare({"a": result})
        if single and name not in ("pcr", "pls", "ridge"):
            yield lambda: repr(result[-1].refit())


def check_answer(case, name, result, options):
    """Of tame input, wherever the result reaches least squares."""
    if name == "accumulate":
        assert result.nobs == case.nobs
    elif name == "ols" and "by" in options:
        for key, rss in zip(result.keys, result.rss, strict=True):
            close(rss, case.rss(options["by"] == key), 1e-7, 1e-9)
    elif name == "ols":
        close(result.rss, case.rss(), 1e-7, 1e-9)
    elif name in ("cp_sweep", "pcr", "pls", "lasso") and "by" not in options:
        close(result.rss[..., -1], case.rss(), 1e-7, 1e-9)
    elif name in PATHS and "by" not in options:
        assert (result.rss >= case.rss() * (1 - 1e-7) - 1e-9).all()


def abuse(seed):
    case = Case(seed)
    before = case.X.copy(), case.y.copy()
    with unwarned(), np.errstate(all="warn" if case.tame else "ignore", under="ignore"):
        for name, data, options in calls(case):
            call = functools.partial(getattr(lmfast, name), *data, **options, **case.options)
            if (result := attempt(case, call)) is None:
                continue
            if case.tame:
                check_answer(case, name, result, options)
            for use in uses(case, name, result, data[1], options.get("by")):
                attempt(case, use)
    np.testing.assert_array_equal(case.X, before[0])
    np.testing.assert_array_equal(case.y, before[1])


@pytest.mark.parametrize("seed", range(160))
def test_an_answer_or_a_true_refusal(seed):
    abuse(seed)


@pytest.mark.parametrize("name", FITTERS)
@pytest.mark.parametrize(
    "message",
    [
        "Broken.",
        "The data have no rows.",
        "y has a missing value at row 0.",
        "The data are finite, but their sums or ratios are beyond the range of a float64.",
        "The rule 'cp' cannot be trusted here: the full model is saturated.",
    ],
)
def test_a_false_refusal_is_caught(monkeypatch, name, message):
    def refuse(*_, **__):
        raise ValueError(message)

    seed = next(seed for seed in range(0, 160, 2) if 20 < Case(seed).rows < 200)
    monkeypatch.setattr(lmfast, name, refuse)
    with pytest.raises(AssertionError, match="gives no cause"):
        abuse(seed)
