import numpy as np
import pytest
import statsmodels.api as sm
from helpers import close, regression, unwarned, with_ones

import lmfast


def test_fractions(d):
    table = lmfast.ols(d.x, d.y).diagnostics(d.x, d.y)
    close(table["leverage"], np.array([55, 31, 19, 19, 31, 55]) / 105)
    close(np.sum(table["loo_residual"] ** 2), 6.816228, atol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_agrees_with_statsmodels(rng, weighted, intercept):
    X, y = regression(rng, 150, 4)
    w = rng.uniform(0.5, 3, 150) if weighted else None
    roots = np.sqrt(w) if weighted else np.ones(150)
    peer = (
        sm.OLS(y * roots, (with_ones(X) if intercept else X) * roots[:, None]).fit().get_influence()
    )
    fit = lmfast.ols(X, y, weights=w, intercept=intercept)
    table = fit.diagnostics(X, y, weights=w)
    expected = {
        "residual": peer.resid / roots,
        "fitted": y - peer.resid / roots,
        "leverage": peer.hat_matrix_diag,
        "standardized": peer.resid_studentized_internal,
        "studentized": peer.resid_studentized_external,
        "cooks_d": peer.cooks_distance[0],
        "dffits": peer.dffits[0],
        "loo_residual": peer.resid_press / roots,
    }
    for name, values in expected.items():
        close(table[name], values)
    close(fit.dfbetas(X, y, weights=w), peer.dfbetas)


def test_freq_leaves_out_one_repeat(rng):
    X, y = regression(rng, 20, 2)
    freq = rng.integers(1, 4, 20)
    rows = np.repeat(np.arange(20), freq)
    ours = lmfast.ols(X, y, freq=freq).diagnostics(X, y, freq=freq)
    theirs = lmfast.ols(X[rows], y[rows]).diagnostics(X[rows], y[rows])
    close(ours.to_pandas().iloc[rows], theirs.to_pandas())


def test_aliased_columns_and_a_row_of_its_own(rng):
    X, y = regression(rng, 20, 2)
    X = np.c_[X, np.arange(20) == 3, X[:, 0]]
    with unwarned():
        fit, robust = lmfast.ols(X, y), lmfast.ols(X, y, cov="HC3")
    table = fit.diagnostics(X, y)
    close([table["leverage"].sum(), table["leverage"][3]], [4, 1])
    assert np.flatnonzero(np.isnan(table["studentized"])).tolist() == [3]
    assert np.isnan(fit.dfbetas(X, y)[0]).tolist() == [False] * 4 + [True]
    close(
        robust.stderr[:3], lmfast.ols(np.delete(X[:, :2], 3, 0), np.delete(y, 3), cov="HC3").stderr
    )


def test_other_rows_and_forgotten_weights_are_refused(d):
    with pytest.raises(ValueError, match="Pass the same weights="):
        lmfast.ols(d.x, d.y, weights=d.x).diagnostics(d.x, d.y)
    for X, y in (d.x[:5], d.y[:5]), (d.x, d.y + 1):
        with pytest.raises(ValueError, match="not the rows"):
            lmfast.ols(d.x, d.y).diagnostics(X, y)


def test_rows_dropped_for_a_missing_freq_and_a_missing_cluster(d):
    freq, clusters = [np.nan, 1, 1, 1, 1, 1], [0, np.nan, 0, 0, 1, 1]
    fit = lmfast.ols(d.x, d.y, freq=freq, cov="cluster", clusters=clusters, missing="drop")
    rest = lmfast.ols(d.x[2:], d.y[2:]).diagnostics(d.x[2:], d.y[2:])
    close(fit.diagnostics(d.x, d.y, freq=freq)["leverage"], [np.nan, np.nan, *rest["leverage"]])


def test_a_row_without_weight_that_is_dropped_for_a_missing_cluster(d):
    freq, clusters = [1, 0, 1, 1, 1, 1], [0, np.nan, 0, 0, 1, 1]
    fit = lmfast.ols(d.x, d.y, freq=freq, cov="cluster", clusters=clusters, missing="drop")
    assert np.flatnonzero(np.isnan(fit.diagnostics(d.x, d.y, freq=freq)["fitted"])).tolist() == [1]


@pytest.mark.parametrize("outlier", [99999999, 1e18, 9.97e36])
def test_the_studentized_residual_of_a_gross_outlier(twelve, outlier):
    twelve.loc[11, "y"] = outlier
    rest = lmfast.ols("y ~ x", data=twelve[:11]).predict_interval(twelve[11:])
    found = lmfast.ols("y ~ x", data=twelve).diagnostics(twelve)["studentized"][11]
    close(found, (outlier - rest["mean"][0]) / rest["stderr"][0])


def test_a_fit_knows_its_own_rows_where_their_terms_cancel(twelve):
    twelve.loc[11, ["x", "z"]] = 1e13, 2e13
    close(lmfast.ols("y ~ x + z", data=twelve).diagnostics(twelve)["leverage"].sum(), 3, 1e-3)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("grouped", "many"), [(True, False), (False, True), (True, True)])
def test_a_batch_equals_its_members(rng, grouped, many, gaps):
    X, Y, w = rng.standard_normal((90, 3)), rng.standard_normal((90, 3)), rng.uniform(1, 2, 90)
    by = rng.integers(3, size=90)
    by[:7] = 0, 1, 2, 3, 3, 3, 4  # the last two groups are saturated
    X[0, 0], Y[1, 0], w[8] = 1e7, 1e12, 0
    X[by == 2, 2] = X[by == 2, 1]
    if gaps:
        X[9, 1] = Y[10, 0] = Y[0, 1] = Y[6, 2] = np.nan
    y, sides = Y if many else Y[:, 0], {"weights": w, "by": by if grouped else None}
    with unwarned():
        fits = lmfast.ols(X, y, missing="drop", **sides)
        table, dfbetas = fits.diagnostics(X, y, **sides), fits.dfbetas(X, y, **sides)
    assert dfbetas.shape == ((3, 90, 4) if many else (90, 4))
    for i, member in enumerate(fits):
        group, j = divmod(i, 3 if many else 1)
        rows = np.flatnonzero((by == group) | (not grouped))
        own = X[rows], Y[rows, j]
        for name, values in member.diagnostics(*own, weights=w[rows]).items():
            close(table[name][90 * j + rows], values, 1e-7)
        close(dfbetas.reshape(-1, 4)[90 * j + rows], member.dfbetas(*own, weights=w[rows]), 1e-7)


def test_groups_that_straddle_blocks_and_tasks(rng):
    X, y = regression(rng, 30_000, 6)
    by = np.repeat(np.arange(5), [9, 20_000, 300, 40, 9651])
    fits = lmfast.ols(X, y, by=by)
    bases = [np.linalg.qr(with_ones(X[by == group]))[0] for group in range(5)]
    close(fits.diagnostics(X, y, by=by)["leverage"], (np.vstack(bases) ** 2).sum(axis=1))


def test_a_wild_row_that_one_response_leaves_out(rng):
    X, Y = rng.standard_normal((30, 2)), rng.standard_normal((30, 2))
    X[0, 0], Y[0, 1] = 1e15, np.nan
    fits, alone = lmfast.ols(X, Y, missing="drop"), lmfast.ols(X[1:], Y[1:, 1])
    close(fits.predict(X)[1:, 1], alone.predict(X[1:]))
    close(fits.predictor().predict(X)[1:, 1], alone.predict(X[1:]))
    close(fits.diagnostics(X, Y)["dffits"][31:], alone.diagnostics(X[1:], Y[1:, 1])["dffits"])


def test_a_batch_checks_each_members_rows(twelve):
    frame = twelve.assign(shop=list("ab") * 6)
    fits = lmfast.ols("y + z ~ x", data=frame, by="shop")
    table = fits.diagnostics(frame)
    assert table["response"].tolist() == ["y"] * 12 + ["z"] * 12
    assert table.plot().ravel()[0].texts[0].get_text()[:2] in ("y:", "z:")
    for other in frame[:11], frame[::2], frame.assign(y=frame.y + (frame.shop == "b")):
        with pytest.raises(ValueError, match=r"fitted, for the member \('b', 'y'\)"):
            fits.diagnostics(other)


@pytest.mark.parametrize("formula", ["y ~ x", "y + z ~ x"])
def test_a_rolling_fit_is_refused(twelve, formula):
    with pytest.raises(ValueError, match="A rolling fit has no diagnostics"):
        lmfast.rolling(formula, data=twelve, window=5).dfbetas(twelve)
