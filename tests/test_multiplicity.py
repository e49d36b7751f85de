"""Adjusted p-values, and the strongest of many tests."""

import numpy as np
import pytest
from helpers import copies
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import lmfast
from lmfast.core.distributions import f_log10_pvalue
from lmfast.data.keys import response_keys
from lmfast.methods.multiplicity import adjust

P = np.array([0.01, np.nan, 0.04, 0.03, 0.03, 0.5, 0.001])
# R's p.adjust(P, method), and then with n = 20.
FROM_R = {
    "BH": [
        [0.03, np.nan, 0.048, 0.045, 0.045, 0.5, 0.006],
        [0.1, np.nan, 0.16, 0.15, 0.15, 1, 0.02],
    ],
    "BY": [
        [0.0735, np.nan, 0.1176, 0.11025, 0.11025, 1, 0.0147],
        [
            0.359773965714368,
            np.nan,
            0.575638345142989,
            0.539660948571552,
            0.539660948571552,
            1,
            0.0719547931428736,
        ],
    ],
    "holm": [
        [0.05, np.nan, 0.12, 0.12, 0.12, 0.5, 0.006],
        [0.19, np.nan, 0.64, 0.54, 0.54, 1, 0.02],
    ],
    "bonferroni": [
        [0.06, np.nan, 0.24, 0.18, 0.18, 1, 0.006],
        [0.2, np.nan, 0.8, 0.6, 0.6, 1, 0.02],
    ],
}


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 2))
    Y = rng.standard_normal((40, 300)) + np.outer(X[:, 0], rng.standard_normal(300))
    Y[:, 5], Y[:, 6] = 1.0, np.nan
    return lmfast.ols(X, Y, missing="drop")


@pytest.mark.parametrize("method", FROM_R)
def test_adjustments_are_those_of_r(method):
    assert_allclose([adjust(P, method), adjust(P, method, 20)], FROM_R[method], rtol=1e-13)


@pytest.mark.parametrize("method", ["BH", "BY"])
def test_each_contrast_is_its_own_family(fits, method):
    both = fits.contrast(["x0", "x1"])
    for j, name in enumerate(both.names):
        known = ~np.isnan(both.pvalues[:, j])
        expected = np.full(300, np.nan)
        expected[known] = stats.false_discovery_control(
            both.pvalues[known, j], method=method.lower()
        )
        assert known.sum() == 298
        assert_allclose(both.adjusted(method)[:, j], expected, rtol=1e-12)
        assert_allclose(fits.contrast(name).adjusted(method), expected, rtol=1e-10)
        assert_allclose(fits.test([name]).adjusted(method), expected, rtol=1e-9)


def test_top_is_the_head_of_the_sorted_table(fits):
    for tests in fits.contrast("x0"), fits.contrast(["x1", "x0"]), fits.test(["x0", "x1"]):
        table, top = tests.table(), tests.top(7, "holm")
        order = np.argsort(table["pvalue"], kind="stable")[:7]
        assert_array_equal(top["response"], table["response"][order])
        assert_allclose(top["pvalue"], table["pvalue"][order], rtol=1e-12)
        assert_array_equal(top["adjusted"], tests.adjusted("holm").ravel()[order])
    assert len(fits.contrast("x0").top(1000)["coef"]) == 298
    assert len(fits.contrast("x0").top(0)["coef"]) == 0


def test_a_single_test_is_a_family_of_one(fits):
    for test in fits[0].contrast("x0"), fits[0].test(["x0"]):
        assert_allclose([test.adjusted(), *test.top()["adjusted"]], fits[0].pvalues[1])


def test_top_orders_what_underflows():
    rng = np.random.default_rng(1)
    x, slopes = rng.standard_normal(2000), np.array([3.0, 0, 30, 10])
    fits = lmfast.ols(x, np.outer(x, slopes) + rng.standard_normal((2000, 4)))
    for tests in fits.contrast("x0"), fits.test(["x0"]):
        assert list(tests.top(2)["response"]) == ["y2", "y3"]
        assert not tests.top(3)["pvalue"].any()


@pytest.mark.parametrize(
    ("f", "df_num", "df_den"), [(900, 3, 5000), (1e40, 4, 20.5), (3, 5000, 9000), (500, 5, np.inf)]
)
def test_the_logarithm_of_a_far_tail_is_the_integral(f, df_num, df_den):
    law = stats.f(df_num, df_den) if df_den < np.inf else stats.chi2(df_num, scale=1 / df_num)
    relative = lambda u: np.exp(law.logpdf(f * np.exp(u)) - law.logpdf(f) + u)  # noqa: E731
    area = integrate.quad(relative, 0, 5, points=[1e-3, 1e-2, 0.1])[0]
    expected = (law.logpdf(f) + np.log(f * area)) / np.log(10)
    assert_allclose(f_log10_pvalue(f, df_num, df_den, np.float64(0)), expected, rtol=1e-11)


def test_hits_are_adjusted_for_all_the_tests_and_are_saved():
    hits = lmfast.Estimates(
        response_keys(["u", "v", "w"], 3),
        "Hits",
        [],
        names=np.array(["x7", "x9"], object),
        coef=np.array([5.0, 6]),
        stderr=np.ones(2),
        df=np.array([50, 50]),
        nobs=np.array([52, 52]),
        status=np.array(["ok", "ok"]),
        column=np.array([7, 9]),
        response=np.array([2, 0]),
        n_tests=1000,
    )
    for copy in copies(hits):
        assert_allclose(copy.adjusted("bonferroni"), 1000 * hits.pvalues)
        assert list(copy.table()["response"]) == ["w", "u"]
        assert list(copy.top(1)["response"]) == ["u"]
        assert list(copy.column) == [7, 9]


def test_bad_arguments_are_named(fits):
    with pytest.raises(ValueError, match=r"method.*BH"):
        fits.contrast("x0").adjusted("fdr")
    with pytest.raises(ValueError, match="k "):
        fits.contrast("x0").top(-1)
    with pytest.raises(ValueError, match="unknown coefficient 'dex'"):
        fits.contrast("dex")
