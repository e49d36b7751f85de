"""Variance inflation factors, tests of the residuals, and the design matrix."""

import json
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats import diagnostic, outliers_influence, stattools

import lmfast

SAVED = json.loads((Path(__file__).parent / "saved" / "checks.json").read_text())
TESTS = ["durbin_watson", "jarque_bera", "breusch_pagan", "breusch_godfrey", "reset"]
pytestmark = pytest.mark.filterwarnings("ignore::lmfast.RankWarning")


def numbers(table):
    return np.column_stack([table[name] for name in ("statistic", "df", "pvalue")])


def checked(*data, lags=1, intercept=True, missing="raise", **sides):
    fit = lmfast.ols(*data, intercept=intercept, missing=missing, **sides)
    return numbers(fit.residual_tests(*data, lags=lags, **sides))


def draw(n=80, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return rng, X, X.sum(axis=1) + 0.1 * X[:, 0] ** 2 + rng.standard_t(5, n)


@pytest.mark.parametrize("case", SAVED["fits"], ids=lambda c: f"{c['formula']} {c['weighted']}")
def test_the_values_are_those_of_car_and_lmtest(case):
    data = pd.DataFrame(SAVED["data"])
    weights = "w" if case["weighted"] else None
    fit = lmfast.ols(case["formula"], data=data, weights=weights, missing="drop")
    vif = fit.vif()
    assert dict(zip(vif["term"], vif["vif"], strict=True)) == pytest.approx(case["vif"], rel=1e-10)
    ours = dict(zip(TESTS, numbers(fit.residual_tests(data)), strict=True))
    ours["breusch_godfrey 3"] = numbers(fit.residual_tests(data, lags=3))[3]
    del ours["jarque_bera"]
    for name, values in ours.items():
        assert_allclose(values, np.array(case[name], float), rtol=1e-9, err_msg=name)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_values_are_those_of_statsmodels():
    rng, X, y = draw()
    fit, theirs = lmfast.ols(X, y), sm.OLS(y, A := sm.add_constant(X)).fit()
    reset = diagnostic.linear_reset(theirs, 3, use_f=True)
    expected = [
        stattools.jarque_bera(theirs.resid)[:2],
        diagnostic.het_breuschpagan(theirs.resid, A)[:2],
        diagnostic.acorr_breusch_godfrey(theirs, 2)[:2],
        (reset.fvalue, reset.pvalue),
    ]
    table = fit.residual_tests(X, y, lags=2)
    assert list(table) == ["test", "statistic", "df", "pvalue"]
    assert table["test"].tolist() == TESTS
    assert_allclose(numbers(table)[1:, ::2], expected, rtol=1e-9)
    assert pickle.loads(pickle.dumps(table)) == table
    inflation = [outliers_influence.variance_inflation_factor(A, j) for j in (1, 2, 3)]
    assert_allclose(fit.vif()["vif"], inflation)

    w = rng.uniform(0.1, 4, len(y))
    residuals = sm.WLS(y, A, w).fit().wresid
    expected = [
        stattools.durbin_watson(residuals),
        stattools.jarque_bera(residuals)[0],
        diagnostic.het_breuschpagan(residuals, A)[0],
    ]
    assert_allclose(checked(X, y, weights=w)[:3, 0], expected)


def test_repeats_count_as_rows_but_have_no_order():
    rng, X, y = draw()
    freq, w = rng.integers(0, 4, len(y)), rng.uniform(0.5, 2, len(y))
    expected = checked(X.repeat(freq, axis=0), y.repeat(freq), weights=w.repeat(freq))
    expected[[0, 3]] = np.nan
    assert_allclose(checked(X, y, freq=freq, weights=w), expected)
    assert_allclose(checked(X, y, freq=np.minimum(freq, 1)), checked(X[freq > 0], y[freq > 0]))
    assert "no order" in str(lmfast.ols(X, y, freq=freq).residual_tests(X, y, freq=freq))


@pytest.mark.parametrize("unit", [2.0**-400, 1, 2.0**400])
def test_offsets_and_units_cost_no_digits(unit):
    rng, X, y = draw()
    X, y, w = np.round(64 * X), np.round(64 * y), rng.uniform(0.5, 2, len(y))
    moved = (X + 2.0**36) / unit, (y + 2.0**36) * unit
    assert_allclose(checked(*moved, weights=w * unit), checked(X, y, weights=w), rtol=1e-9)
    assert_allclose(lmfast.ols(*moved).vif()["vif"], lmfast.ols(X, y).vif()["vif"], rtol=1e-10)


def exact_residuals(columns, y):
    """By Gram-Schmidt, of arrays of fractions."""
    left = [*columns, y]
    while len(left) > 1:
        first, *rest = left
        left = [column - first * (column @ first / (first @ first)) for column in rest]
    return left[0]


@pytest.mark.parametrize(("x_offset", "y_offset"), [(2**24, 0), (2**24, 2**25), (0, 2**30)])
def test_powers_keep_their_digits_without_an_intercept(x_offset, y_offset):
    _, X, y = draw(20, 2)
    X, y = np.round(64 * X) + x_offset, np.round(64 * y) + y_offset
    *columns, response = np.vectorize(Fraction)(np.vstack([X.T, y]))
    before = exact_residuals(columns, response)
    fitted = response - before
    after = exact_residuals([*columns, fitted**2, fitted**3], response)
    expected = (before @ before / (after @ after) - 1) * 16 / 2
    assert_allclose(checked(X, y, intercept=False)[4, 0], float(expected), rtol=1e-7)


def test_a_constant_among_the_columns_serves_as_the_intercept():
    rng, X, y = draw()
    dummies = np.eye(3)[rng.integers(3, size=len(y))]
    expected = checked(np.column_stack([X, dummies[:, 1:]]), y)
    assert_allclose(checked(np.column_stack([X, dummies]), y + 1e4, intercept=False), expected)


def test_an_aliased_column_changes_no_test():
    _, X, y = draw()
    assert_allclose(checked(np.insert(X, 2, X[:, 0] - X[:, 1], axis=1), y), checked(X, y))


def test_what_is_not_defined_is_nan():
    _, X, y = draw()
    assert np.isnan(checked(X, X.sum(axis=1))).all()
    assert np.isnan(checked(X[:4], y[:4])).all()
    assert np.isnan(checked(X[:5], y[:5])[:, 2]).tolist() == [True, False, False, True, True]
    assert np.isnan(checked(X, y, lags=10**12)[:, 0]).tolist() == [False] * 3 + [True, False]
    assert np.isnan(checked(X[:, :0], y)[:, 0]).tolist() == [False, False, True, False, True]
    # Powers of two fitted values add nothing, and those of three add one column.
    assert np.isnan(checked(np.arange(80.0) % 2, y)[4]).all()
    assert checked(np.arange(80.0) % 3, y)[4, 1] == 1
    # The slope is 0, and the residuals are all of one size.
    flat = checked(np.arange(80.0) / 7, np.tile([0.4, 0.2, 0.2, 0.4], 20))
    assert np.isnan(flat[[2, 4]]).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_an_absorbed_factor_gives_the_tests_of_its_dummies(weighted):
    rng, X, y = draw(120)
    g, h = rng.integers(5, size=(2, len(y)))
    sides = {"weights": rng.uniform(0.5, 2, len(y))} if weighted else {}
    expected = checked(np.column_stack([X, np.eye(5)[g]]), y + g, lags=2, **sides)
    expected[0, 2] = np.nan
    assert_allclose(checked(X, y + g, absorb=g, lags=2, **sides), expected)
    expected = checked(np.column_stack([X, np.eye(5)[g], np.eye(5)[h]]), y, **sides)
    expected[0, 2] = expected[2:] = np.nan
    assert_allclose(checked(X, y, absorb=[g, h], **sides), expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("grouped", [False, True])
def test_each_member_of_a_batch_has_its_own_checks(gaps, grouped):
    rng, X, y = draw(15_000)
    Y = np.column_stack([y, X[:, 0], rng.standard_normal(len(y)), y**2])
    Y[rng.random(Y.shape) < 0.05 * gaps] = np.nan
    by = np.append(rng.integers(3, size=len(y) - 2), [3, 3]) * grouped
    sides = {"by": by} if grouped else {}
    pairs = [(by == g, r) for g in np.unique(by) for r in range(4)]
    expected = [checked(X[rows], Y[rows, r], missing="drop") for rows, r in pairs]
    assert_allclose(checked(X, Y, missing="drop", **sides), np.vstack(expected), rtol=1e-7)
    options = {"missing": "drop", "terms": {"first": [0], "rest": [1, 2]}}
    expected = [lmfast.ols(X[rows], Y[rows, r], **options).vif()["vif"] for rows, r in pairs]
    assert_allclose(lmfast.ols(X, Y, **options, **sides).vif()["vif"], np.ravel(expected))


def test_other_rows_and_bad_lags_are_refused():
    _, X, y = draw()
    fit = lmfast.ols(X, y)
    with pytest.raises(ValueError, match="not the rows and weights"):
        fit.residual_tests(X, y[::-1])
    with pytest.raises(ValueError, match="same weights"):
        fit.residual_tests(X, y, weights=np.ones(len(y)))
    for lags in 0, 1.5:
        with pytest.raises((TypeError, ValueError), match="lags"):
            fit.residual_tests(X, y, lags=lags)


def test_inflation_with_aliased_columns():
    rng, X, y = draw()
    wider = np.column_stack([X, X[:, 0] - X[:, 1], np.full(len(y), 0.1)])
    table = lmfast.ols(wider, y).vif()
    third = lmfast.ols(X, y).vif()["vif"][2]
    assert_allclose(table["vif"], [np.inf, np.inf, third, np.inf, np.nan])
    assert table["df"].tolist() == [1, 1, 1, 1, 0]
    # A term that is redundant only within itself keeps the factor of the space that it spans.
    dummies = np.eye(3)[rng.integers(3, size=len(y))]
    full, coded = (
        lmfast.ols(np.column_stack([D, X]), y, terms={"g": range(D.shape[1])}).vif()
        for D in (dummies, dummies[:, 1:])
    )
    assert_allclose(full["vif"], coded["vif"])
    assert_array_equal(full["df"], coded["df"])
    assert len(lmfast.ols(X[:, :0], y).vif()["vif"]) == 0


def test_inflation_is_within_the_absorbed_levels():
    rng, X, y = draw()
    g = rng.integers(6, size=len(y))
    within = X - pd.DataFrame(X).groupby(g).transform("mean").to_numpy()
    expected = np.diag(np.linalg.inv(np.corrcoef(within.T)))
    assert_allclose(lmfast.ols(X + g[:, None], y, absorb=g).vif()["vif"], expected)


def test_the_design_matrix_is_that_of_statsmodels():
    data, formula = pd.DataFrame(SAVED["data"]), "y ~ a * g + np.exp(b)"
    fit, theirs = lmfast.ols(formula, data=data, missing="drop"), smf.ols(formula, data)
    matrix = pd.DataFrame(fit.design_matrix(data.drop(columns="y")), columns=fit.names)
    assert_allclose(matrix.loc[theirs.data.row_labels, theirs.exog_names], theirs.exog)
    assert matrix[data["a"].isna()].isna().all(axis=None)
    assert_array_equal(fit.design_matrix(data[3:4]), matrix[3:4])
    with pytest.raises(ValueError, match="missing value at row 0"):
        fit.design_matrix(data, missing="raise")


def test_the_design_matrix_needs_no_keys_and_is_a_copy():
    _, X, y = draw()
    g = np.arange(len(y)) % 2
    assert_array_equal(lmfast.ols(X, y, by=g).design_matrix(X), sm.add_constant(X))
    matrix = lmfast.ols(X, y, absorb=g).design_matrix(X)
    assert_array_equal(matrix, X)
    assert not np.shares_memory(matrix, X)
    with pytest.raises(ValueError, match="infinite"):
        lmfast.ols(X, y).design_matrix(X * np.inf)
