"""Figures from the literature."""

import itertools

import numpy as np
import polars as pl
import pytest
from helpers import close

import lmfast


def numbers(text):
    return [float(word) for word in text.split()]


HALD_CP = numbers("""
    202.548769 142.486407 315.154284 138.730833 2.678242 198.094653 5.495851 62.437716
    138.225920 22.373112 3.041280 3.018233 3.496824 7.337474 5.0
""")


def test_hald(classic):
    hald = classic("hald")
    path = lmfast.best_subsets("y ~ .", data=hald, keep=6)
    subsets = [s for size in range(1, 5) for s in itertools.combinations(hald.columns[:4], size)]
    close([path.cp[path.terms.index(subset)] for subset in subsets], HALD_CP, atol=1e-6)
    close(path.sigma2, 5.982954919)
    assert path.select("cp").terms == ("x1", "x2")
    close(
        lmfast.cp_sweep(hald.iloc[:, :4], hald.y).cp[1:],
        [202.548769, 2.678242, 3.041280, 5],
        atol=1e-6,
    )


def test_forbes(classic):
    forbes = classic("forbes")
    stats = lmfast.accumulate(forbes.bp, forbes.lpres)
    close(
        [stats.mean_x[0], stats.mean_y, stats.sxx[0, 0], stats.sxy[0], stats.syy],
        [202.9529412, 139.6052941, 530.7823529, 475.3122353, 427.7940235],
    )
    fit = lmfast.ols(stats)
    close(
        [*fit.coef, fit.rss, fit.ss_reg, fit.fvalue, fit.r2],
        [-42.1377793, 0.8954937, 2.1549273, 425.6390963, 2962.78513, 0.9949627],
        rtol=1e-7,
    )


def test_prostate(classic):
    prostate = classic("prostate")
    X, y, train = prostate.iloc[:, :8], prostate.lpsa, prostate.train == 1
    X = (X - X.mean()) / X.std()
    fit = lmfast.ols(X[train], y[train])
    close(
        fit.coef,
        numbers("""
            2.464933 0.679528 0.263053 -0.141465 0.210147 0.305201 -0.288493 -0.021305 0.266956
        """),
        atol=1e-6,
    )
    close(
        fit.tvalues,
        numbers("""
            27.598203 5.366290 2.750789 -1.395909 2.055846 2.469255 -1.866913 -0.146681 1.737840
        """),
        atol=1e-6,
    )
    dropped = ["age", "lcp", "gleason", "pgg45"]
    for test in (
        lmfast.f_test(fit, lmfast.ols(X[train].drop(columns=dropped), y[train])),
        fit.test(dropped),
    ):
        close(
            [test.fvalue, test.pvalue, test.df_num, test.df_den],
            [1.66975, 0.16934, 4, 58],
            atol=1e-5,
        )
    close(np.mean(fit.residuals(X[~train], y[~train]) ** 2), 0.521274, atol=1e-6)


def test_diabetes(classic):
    path = lmfast.lasso("y ~ .", data=classic("diabetes"))
    knots = numbers("""
        949.435260 889.313785 452.895701 316.073379 130.129537 88.784299 68.964790 19.981165
        5.477536 5.088236 2.182267 1.310441 0
    """)
    cp = numbers("""
        453.7244 418.0291 143.7978 86.7402 33.6949 21.5056 18.3268 8.8775 9.1311 10.8428 9.3390
        9.2668 11
    """)
    close(path.penalty * np.sqrt(442), knots, atol=1e-6)
    close(path.cp, cp, atol=1e-4)
    assert path.select().index == 7
    assert ["s3" in terms for terms in path.terms[9:]] == [True, False, False, True]


GASOLINE = {
    lmfast.pls: (
        numbers("""
            1.5450759 1.3569509 0.2966201 0.2524084 0.2475784 0.2397937 0.2318806 0.2386001
            0.2315764 0.2449335 0.2672890
        """),
        numbers("""
            1.5369014 1.1695970 0.2444825 0.2341076 0.3286840 0.2780331 0.2703175 0.3301359
            0.3571089 0.4090056 0.6116408
        """),
    ),
    lmfast.pcr: (
        numbers("""
            1.5450759 1.4723336 1.4830987 0.2894200 0.2522125 0.2621790 0.2680798 0.2385696
            0.2327734 0.2416042 0.2422905
        """),
        numbers("""
            1.5369014 1.3225754 1.2568111 0.4634416 0.2241420 0.2282925 0.2600186 0.2794977
            0.2434452 0.2290038 0.2880636
        """),
    ),
}


@pytest.mark.parametrize("method", GASOLINE)
def test_gasoline(classic, method):
    gasoline = classic("gasoline")
    X, y = gasoline.iloc[:, 1:], gasoline.octane
    path = method(X[:50], y[:50], max_size=10, scale=False, cv="loo")
    close(np.sqrt(path.cv_mse), GASOLINE[method][0], atol=1e-7)
    close(
        [np.sqrt(np.mean((model.predict(X[50:]) - y[50:]) ** 2)) for model in path],
        GASOLINE[method][1],
        atol=1e-7,
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_hitters(classic, shared, library):
    hitters = (
        classic("hitters")
        if library == "pandas"
        else pl.read_csv(shared / "classic" / "hitters.csv")
    )
    stats = lmfast.accumulate("Salary ~ .", data=hitters, missing="drop")
    assert (stats.nobs, stats.n_dropped, len(stats.names)) == (263, 59, 19)
    best = lmfast.best_subsets(stats)
    forward = lmfast.stepwise(stats)
    backward = lmfast.stepwise(stats, direction="backward")
    close(
        [path.at(7).rss for path in (best, forward, backward)],
        [25906547.5006, 25954217.0817, 25933487.4465],
    )
    close(
        best.at(7).refit().coef,
        numbers("""
            79.4509472 1.2833513 3.2274264 -0.3752350 1.4957073 1.4420538 -129.9866432 0.2366813
        """),
        atol=1e-7,
    )
    sizes = [
        [path.select(rule).size for rule in ("bic", "cp", "adj_r2")]
        for path in (best, forward, backward)
    ]
    assert sizes == [[6, 10, 11], [6, 10, 11], [8, 10, 11]]
    assert lmfast.best_subsets(stats, best_by="bic").terms == (
        ("AtBat", "Hits", "Walks", "CRBI", "Division", "PutOuts"),
    )
    close([best.cp[10], best.adj_r2[11]], [5.009317, 0.522571], atol=1e-6)
