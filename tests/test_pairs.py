"""Screening many responses: the hits are those that one fit for each pair would find."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import close
from scipy import stats

import lmfast
from lmfast.core import memory
from lmfast.methods import pairs, screening

FIELDS = "coef", "stderr", "df", "nobs", "status"
pytestmark = pytest.mark.filterwarnings("ignore::lmfast.RankWarning")


def study(seed, n=300, p=70, m=67, c=3, x_gaps=0.0, y_gaps=0.0):
    rng = np.random.default_rng(seed)
    X = rng.binomial(2, rng.uniform(0.02, 0.5, p), (n, p)).astype(float)
    Z = rng.standard_t(4, (n, c))
    Y = rng.standard_t(3, (n, m)) + Z @ rng.standard_normal((c, m)) + 50
    Y[:, : m // 2] += X[:, rng.integers(p, size=m // 2)] * rng.uniform(0, 2, m // 2)
    X[rng.random(X.shape) < x_gaps] = np.nan
    Y[rng.random(Y.shape) < y_gaps] = np.nan
    return X, Y, Z


def one_by_one(X, Y, Z, **options):
    """Each column's fits, by ols."""
    fits = [lmfast.ols(np.column_stack([Z, x]), Y, missing="drop", **options) for x in X.T]
    found = {name: [getattr(f, name)[:, -1] for f in fits] for name in (*FIELDS[:2], "pvalues")}
    found |= {"df": [f.df_resid for f in fits], "nobs": [f.nobs for f in fits]}
    found["status"] = [f.status for f in fits]
    return {name: np.transpose(values) for name, values in found.items()}


def check(X, Y, Z, thresholds=(1e-6, 0.01, 0.5, 1), **options):
    expected = one_by_one(X, Y, Z, **options)
    pvalues = expected.pop("pvalues")
    options |= {"covariates": Z if Z.size else None, "missing": "drop"}
    ranked = np.sort(pvalues[pvalues > 0])
    for threshold in None, *thresholds, *ranked[:60:12]:
        found = lmfast.screen(X, Y, max_pvalue=threshold, **options)
        places = ... if threshold is None else np.nonzero(pvalues <= threshold * (1 + 1e-10))
        if threshold is not None:
            np.testing.assert_array_equal([found.response, found.column], places)
        assert found.n_tests == np.isfinite(pvalues).sum()
        for name in FIELDS[2:]:
            np.testing.assert_array_equal(getattr(found, name), expected[name][places])
        np.testing.assert_allclose(found.stderr, expected["stderr"][places], rtol=1e-8)
        np.testing.assert_allclose(found.pvalues, pvalues[places], rtol=1e-7, atol=1e-300)
        np.testing.assert_array_equal(np.isnan(found.coef), np.isnan(expected["coef"][places]))


@pytest.mark.parametrize(
    ("x_gaps", "y_gaps"), [(0, 0), (0.01, 0), (0, 0.03), (0.02, 0.02), (0.4, 0.3)]
)
def test_hits_are_those_of_ols(x_gaps, y_gaps):
    check(*study(1, x_gaps=x_gaps, y_gaps=y_gaps))


@pytest.mark.parametrize(("intercept", "c"), list(itertools.product([True, False], [0, 2])))
def test_weights_and_repeats(rng, intercept, c):
    X, Y, Z = study(2, n=61, p=9, m=7, c=c, x_gaps=0.05, y_gaps=0.05)
    weights, freq = rng.lognormal(0, 2, 61), rng.integers(4, size=61).astype(float)
    weights[:2], freq[5], Z[7] = (0, np.nan), np.nan, np.nan
    check(X, Y, Z, weights=weights, freq=freq, intercept=intercept)


@pytest.mark.parametrize("aliased", [False, True])
def test_degenerate_pairs_are_not_tests(aliased):
    X, Y, Z = study(3, n=40, p=14, m=12, x_gaps=0.02, y_gaps=0.02)
    Z[:, 2] = np.arange(40) == 3  # a level with one row, which some columns lack
    X[:, 0], X[:, 1], X[:, 2], X[3, 3] = 0.1, np.nan, 2 * Z[:, 0] - 1, np.nan
    X[:, 4], Y[9, 4] = np.arange(40) == 9, np.nan  # constant in one pair only
    X[5:, 5], X[:, 6], X[:, 7] = np.nan, X[:, 6] * 1e120, X[:, 7] + 1e9
    Y[:, 0], Y[:, 1], Y[:, 2], Y[:, 3] = 7, np.nan, Z[:, 1], 3 * X[:, 8] + Z[:, 0]
    Y[:, 5], Y[:, 6] = Y[:, 5] * 1e-120, X[:, 9] + 1e-3 * Y[:, 6]
    check(X, Y, np.column_stack([Z, 2 * Z[:, 0]]) if aliased else Z)


@pytest.mark.parametrize("n", [1, 3, 5, 6])
def test_few_rows(rng, n):
    check(*(rng.standard_normal((n, k)) for k in (4, 3, 3)))


@pytest.mark.parametrize(("p", "m"), [(40, 2), (3, 40), (1, 2)])
def test_a_few_responses_or_columns_are_taken_in_turn(monkeypatch, p, m):
    monkeypatch.setattr(pairs, "_VALUES_PER_CALL", 1)
    monkeypatch.setattr(pairs, "_ROWS_PER_FIT", 0)
    check(*study(2, n=60, p=p, m=m, x_gaps=0.02, y_gaps=0.02))


def test_a_gap_that_hides_an_outlier(rng):
    """Over all their own rows these pairs have no correlation to speak of."""
    X, Z = rng.standard_normal((200, 20)), rng.standard_normal((200, 2))
    Y = X + rng.standard_normal(X.shape)
    for j in range(20):
        X[j, j], Y[j, j], X[j + 50, j], Y[j + 50, j] = np.nan, 3.0**j, 2.0**j, np.nan
    found = lmfast.screen(X, Y, covariates=Z, missing="drop", max_pvalue=1e-9)
    assert found.column.tolist() == found.response.tolist() == list(range(20))


def test_each_hit_is_found_at_its_own_pvalue():
    X, Y, _ = study(4, n=600, p=10, m=8, c=0)
    for i, j in itertools.product(range(8), range(10)):
        pvalue = stats.linregress(X[:, j], Y[:, i]).pvalue
        at, under = (lmfast.screen(X, Y, max_pvalue=pvalue * share) for share in (1, 1 - 1e-7))
        assert (i, j) in zip(at.response, at.column, strict=True)
        assert len(under.coef) == len(at.coef) - 1


def test_storage_tiles_and_threads_change_nothing(monkeypatch):
    X, Y, Z = study(5, p=200, m=130, x_gaps=0.01)
    codes = np.nan_to_num(X, nan=-1).astype(np.int8)
    options = {"covariates": Z, "missing": "drop", "max_pvalue": 0.7}
    expected = lmfast.screen(X, Y, threads=1, **options)
    for name, size in ("COLUMNS", 150), ("RESPONSES", 64), ("PAIRS", 64 * 64):
        monkeypatch.setattr(pairs, f"_TILE_{name}", size)
    forms = codes, np.asfortranarray(codes), codes.astype("f4"), pd.DataFrame(codes)
    for form in *forms, pl.DataFrame(codes):
        found = lmfast.screen(form, np.asfortranarray(Y), missing_value=-1, threads=3, **options)
        assert found.n_tests == expected.n_tests
        for name in *FIELDS, "column", "response":
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def test_one_response():
    X, Y, Z = study(6, x_gaps=0.01)
    whole = lmfast.screen(X, Y[:, 0], covariates=Z, missing="drop")
    threshold = np.sort(whole.pvalues)[5]
    found = lmfast.screen(X, Y[:, 0], covariates=Z, missing="drop", max_pvalue=threshold)
    assert found.column.tolist() == np.flatnonzero(whole.pvalues <= threshold).tolist()
    assert found.n_tests == 70
    close(found.adjusted("bonferroni"), whole.adjusted("bonferroni")[found.column])
    assert list(found.table()["term"]) == list(whole.names[found.column])
    assert len(found.top(2)["term"]) == 2


def test_one_response_in_several_runs_of_columns(monkeypatch):
    X, Y, Z = study(9, p=130, m=2, x_gaps=0.01)
    monkeypatch.setattr(screening, "_DOUBLES_AT_ONCE", 50 * 7**2)
    mixed = pd.DataFrame(X).astype(dict.fromkeys(range(0, 130, 3), "float32"))
    found = lmfast.screen(mixed, Y[:, 0], covariates=Z, missing="drop")
    expected = one_by_one(X, Y, Z)
    for name in "coef", "stderr", "nobs":
        close(getattr(found, name), expected[name][0])


@pytest.mark.parametrize("max_pvalue", [None, 0.01, 1e-200])
@pytest.mark.parametrize("y", ["u", ["u"], ["u", "v"]])
def test_results_print_and_save(rng, tmp_path, y, max_pvalue):
    frame = pd.DataFrame(rng.standard_normal((50, 4)), columns=[*"abuv"])
    frame["v"] += 2 * frame.b
    frame["u"] += 2 * frame.a
    found = lmfast.screen(frame[["a", "b"]], frame[y], max_pvalue=max_pvalue)
    if max_pvalue == 0.01:
        assert found.names.tolist() == ["a", "b"][: len(y)]
    found.save(tmp_path / "hits.npz")
    for copy in pickle.loads(pickle.dumps(found)), lmfast.load(tmp_path / "hits.npz"):
        assert (str(copy), str(copy.top())) == (str(found), str(found.top()))
        close(copy.adjusted(), found.adjusted())


def test_bad_input_is_named():
    X, Y, Z = study(7, n=30, p=5, m=4)
    for bad, error in (0, ValueError), (1.5, ValueError), (np.nan, ValueError), ("1", TypeError):
        with pytest.raises(error, match="max_pvalue"):
            lmfast.screen(X, Y, max_pvalue=bad)
    with pytest.raises(ValueError, match="one weight for each row"):
        lmfast.screen(X, Y, weights=np.ones(Y.shape))
    for name, array in ("X", X), ("y", Y), ("covariates", Z):
        for value, missing, words in (
            (np.nan, "raise", "a missing"),
            (np.inf, "drop", "an infinite"),
        ):
            kept, array[11, 2] = array[11, 2], value
            with pytest.raises(ValueError, match=f"{name} has {words} value at row 11, column"):
                lmfast.screen(X, Y, covariates=Z, missing=missing, max_pvalue=1e-9)
            array[11, 2] = kept


def test_aliasing_is_reported():
    X, Y, Z = study(8, n=30, p=5, m=4)
    X[:, 0] = Z[:, 0]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(lmfast.RankWarning, match="16 of 20 fits give a test"):
            lmfast.screen(X, Y, covariates=Z, max_pvalue=1e-9)


def test_too_many_hits_are_refused(rng, monkeypatch):
    X = rng.standard_normal((30, 1)) + 0.3 * rng.standard_normal((30, 400))
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e7)
    for max_pvalue, words in (None, "Pass max_pvalue"), (0.5, "chance alone"), (1e-4, "so far"):
        with pytest.raises(lmfast.TooLargeError, match=words):
            lmfast.screen(X, X, max_pvalue=max_pvalue)


@pytest.mark.parametrize("noise", [1e-7, 1e-9])
def test_a_nearly_exact_pair_at_the_threshold_is_a_hit(noise):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, covariates = rng.standard_normal((12, 9)), rng.standard_normal((12, 2))
        Y = X[:, :3] + noise * rng.standard_normal((12, 3))
        X[seed, 1] = np.nan
        options = {"covariates": covariates, "missing": "drop"}
        for j in range(3):
            pvalue = lmfast.ols(np.c_[covariates, X[:, j]], Y[:, j], missing="drop").pvalues[-1]
            assert j in lmfast.screen(X, Y, max_pvalue=pvalue, **options).response
            assert j not in lmfast.screen(X, Y, max_pvalue=pvalue * 0.99, **options).response
