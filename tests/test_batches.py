"""Many responses, groups and screening: each member equals the single fit on its rows."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import close, regression, same_fit, unwarned

import lmfast


def check_members(fits, singles, L):
    """Both the batch's own arrays, and the members taken out of it."""
    contrast = fits.contrast(L)
    test = fits.test(["x0"])
    anova = fits.anova()["ss"].reshape(len(fits), -1)
    for i, single in singles.items():
        same_fit(fits[i], single)
        for name in (
            "coef",
            "stderr",
            "pvalues",
            "vcov",
            "rss",
            "tss",
            "adj_r2",
            "fvalue",
            "bic",
            "df_resid",
            "estimable",
            "n_dropped",
            "condition_number",
        ):
            close(getattr(fits, name)[i], getattr(single, name), 1e-7, 1e-9)
        assert fits.status[i] == single.status
        close(
            [contrast.coef[i], contrast.stderr[i], test.fvalue[i]],
            [single.contrast(L).coef, single.contrast(L).stderr, single.test(["x0"]).fvalue],
            1e-7,
            1e-9,
        )
        close(anova[i], single.anova()["ss"], 1e-7, 1e-9)
        close(fits.conf_int()[i], single.conf_int(), 1e-7, 1e-9)


@pytest.mark.parametrize("seed", range(36))
def test_responses(seed):
    rng = np.random.default_rng(seed)
    n, q = [5, 40, 700][seed % 3], [1, 4, 70][seed // 3 % 3]
    X, _ = regression(rng, n, 5)
    if seed % 5 == 0:
        X[:, 3] = X[:, 1] - 1
    Y = (
        X @ rng.standard_normal((5, q))
        + rng.standard_normal((n, q)) * rng.choice([1, 1e-3, 0], q)
        + 100
    )
    options = {
        "weights": rng.uniform(0.5, 2, n) if seed % 2 else None,
        "intercept": seed % 4 > 0,
        "missing": "drop",
    }
    if seed >= 18:
        Y[rng.integers(n, size=q), rng.integers(q, size=q)] = X[1, 0] = np.nan
    with unwarned():
        fits, paths = lmfast.ols(X, Y, **options), lmfast.cp_sweep(X, Y, **options)
        singles = {i: lmfast.ols(X, Y[:, i], **options) for i in range(0, q, 3)}
        check_members(fits, singles, np.ones(len(fits.names)))
        models, intervals = paths.select("cp"), fits.predict_interval(X)["upper"].reshape(q, n)
        for i, single in singles.items():
            close(fits.residuals(X, Y)[:, i], single.residuals(X, Y[:, i]), atol=1e-8)
            close(intervals[i], single.predict_interval(X)["upper"], 1e-7)
            path = lmfast.cp_sweep(X, Y[:, i], **options)
            close(
                [paths.cp[i], paths[i].cp, paths.step_pvalue[i]],
                [path.cp, path.cp, path.step_pvalue],
                1e-6,
                1e-8,
            )
            close([models.coef[i], models[i].coef], [path.select("cp").coef] * 2, atol=1e-8)


def test_response_fractions(d):
    fits = lmfast.ols(d.x, pd.DataFrame({"u": d.y, "v": [2, 1, 4, 3, 7, 5]}))
    close(fits.fvalue, [14.560606, 6.722101], atol=1e-6)
    assert (list(fits.keys), fits.get("v").fvalue) == (["u", "v"], pytest.approx(6.722101))
    Y = np.tile(d.y.to_numpy()[:, None], 4)
    Y[5, 1] = Y[0, 2] = Y[:, 3] = np.nan
    with pytest.raises(ValueError, match="y has a missing value at row 0, column 'y2'"):
        lmfast.ols(d.x, np.tile(Y, 10))
    fits = lmfast.ols(d.x, Y, missing="drop")
    close(fits.coef, [[2 / 5, 31 / 35], [3 / 5, 4 / 5], [4 / 5, 4 / 5], [np.nan] * 2])
    assert fits.status.tolist() == ["ok", "ok", "ok", "empty"]
    assert np.isnan(fits.predict(d.x)[:, 3]).all()


def test_a_response_lacks_the_baseline():
    frame = pd.DataFrame(
        {"g": list("AABBCC"), "u": [np.nan, np.nan, 2, 4, 7, 9], "v": [1, 2, 2, 4, 7, 9]}
    )
    with pytest.warns(lmfast.RankWarning, match="1 of 2 fits") as caught:
        fits = lmfast.ols("u + v ~ g", data=frame, missing="drop")
    assert len(caught) == 1
    assert fits.status.tolist() == ["aliased", "ok"]
    assert fits.estimable.tolist() == [[False] * 3, [True] * 3]


KEYS = {
    "integers": lambda g: g - 3,
    "sparse integers": lambda g: g * 10**15,
    "floats": lambda g: g / 4,
    "text": lambda g: np.char.add("key", (g + 10).astype(str)),
    "objects": lambda g: [f"key{i + 10}" for i in g],
    "dates": lambda g: np.datetime64("2024-01-01") + g.astype("m8[D]"),
    "categories": lambda g: pd.Series(
        pd.Categorical([f"k{i + 10}" for i in g], [f"k{i}" for i in range(60, 0, -1)])
    ),
    "polars": lambda g: pl.Series([f"k{i + 10}" for i in g]),
    "compound": lambda g: (np.where(g < 12, "a", "b"), g % 12),
}


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KEYS)))
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_groups(seed, kind, cov):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(21), [1, 2, 4, 5, 9000, *rng.integers(6, 300, 16)])
    g = rng.permutation(g) if seed % 3 else g
    X, y = regression(rng, len(g), 3)
    X[g == 7, 1], y[g == 8], X[np.flatnonzero(g == 9)[0], 0] = 5, 2, np.nan
    w, by = rng.uniform(0.5, 2, len(g)), KEYS[kind](g)
    options = {"missing": "drop", "intercept": seed % 4 > 0}
    with unwarned():
        fits = lmfast.ols(X, y, by=by, weights=w, cov=cov, **options)
        singles = {
            i: lmfast.ols(X[g == i], y[g == i], weights=w[g == i], cov=cov, **options)
            for i in range(21)
        }
        check_members(fits, singles, np.ones(len(fits.names)))
        residuals, upper = fits.residuals(X, y, by=by), fits.predict_interval(X, by=by)["upper"]
        paths = lmfast.cp_sweep(X, y, by=by, weights=w, cv=4, **options)
        predictions = paths.select().predict(X, by=by)
        for i, single in singles.items():
            close(residuals[g == i], single.residuals(X[g == i], y[g == i]), atol=1e-8)
            close(upper[g == i], single.predict_interval(X[g == i])["upper"], 1e-7)
            close(fits.get(fits.keys[i]).coef, single.coef, 1e-7)
            if i >= 10:
                path = lmfast.cp_sweep(X[g == i], y[g == i], weights=w[g == i], cv=4, **options)
                close([paths.cv_mse[i], paths.cp[i]], [path.cv_mse, path.cp])
                close(predictions[g == i], path.select().predict(X[g == i]))


def test_one_bad_group(d):
    x, y = [*d.x, 1, 2, 3, 1, 1, 2], [*d.y, 5, 5, 5, 1, np.nan, np.nan]
    with pytest.warns(lmfast.RankWarning, match="1 ok, 1 exact, 1 saturated, 1 empty"):
        fits = lmfast.ols(x, y, by=list("aaaaaabbbcdd"), missing="drop")
    assert fits.status.tolist() == ["ok", "exact", "saturated", "empty"]
    assert all(member.status in str(member) for member in list(fits)[1:])
    with pytest.warns(lmfast.SelectionWarning, match="2 have no model"):
        models = lmfast.cp_sweep(x, y, by=list("aaaaaabbbcdd"), missing="drop").select()
    assert models.index.tolist() == [1, 0, -1, -1]


def test_groups_merge_by_key_and_keep_their_types(rng):
    X, y = regression(rng, 90, 1)
    frame = pd.DataFrame(
        {
            "x": X[:, 0],
            "y": y,
            "day": pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(90) // 30, "D"),
            "term": np.arange(90) % 2,
        }
    )
    whole = lmfast.ols("y ~ x", data=frame, by=["day", "term"])
    merged = lmfast.ols(
        sum(
            lmfast.accumulate("y ~ x", data=part, by=("day", "term"))
            for part in (frame[40:], frame[:40])
        )
    )
    close(merged.coef, whole.coef)
    close(merged.predict(frame), whole.predict(frame, by=(frame.day, frame.term)))
    for day in "2024-05-02", datetime.date(2024, 5, 2), pd.Timestamp("2024-05-02"):
        close(whole.get((day, 1)).coef, whole.coef[3])
    long, wide = whole.table().to_pandas(), whole.table(wide=True).to_polars()
    assert (len(long), long.day.dtype.kind, long.term_.dtype.kind, list(long.term[:2])) == (
        12,
        "M",
        "i",
        ["Intercept", "x"],
    )
    assert (wide.height, wide["day"].dtype.is_temporal()) == (6, True)
    close(wide["x_stderr"], whole.stderr[:, 1])


def test_labels_that_spell_a_columns_name_are_still_labels(rng):
    X = pd.DataFrame(rng.standard_normal((10, 2)), columns=["a", "b"])
    assert list(lmfast.ols(X, rng.standard_normal(10), by=["a", "b"] * 5).names[1:]) == ["a", "b"]


def test_a_batch_of_models_does_not_predict_what_is_not_estimable(d):
    X, new = np.c_[d.x, 2 * d.x, d.z], [[1, 5, 0], [1, 2, 0]]
    with unwarned():
        responses = lmfast.cp_sweep(X, np.c_[d.y, d.x]).select()
        groups = lmfast.cp_sweep(X, d.y, by=[7] * 6).select()
    with pytest.warns(lmfast.RankWarning):
        assert np.isnan(responses.predict(new)).tolist() == [[True, False], [False, False]]
    with pytest.warns(lmfast.RankWarning):
        assert np.isnan(groups.predict(new, by=[7, 7])).tolist() == [True, False]


def test_keys_keep_their_time_zone_and_every_batch_has_a_wide_table(rng, tmp_path):
    X, y = regression(rng, 40, 2)
    days = pd.Series(pd.date_range("2020-03-01", periods=2, tz="Asia/Tokyo").repeat(20))
    lmfast.accumulate(X, y, by=days).save(tmp_path / "s.npz")
    stats = lmfast.load(tmp_path / "s.npz")
    paths = lmfast.cp_sweep(stats)
    assert days[0] in paths
    assert "2020-03-01 00:00:00+09:00" in str(paths)
    close(stats.table(wide=True)["x1_mean"], stats.mean_x[:, 1])
    close(paths.table(wide=True)["cp_1"], paths.cp[:, 1])
    close(paths.at(2).table(wide=True)["x0"], paths.coef[:, 2, 1])


def test_a_code_for_gaps_is_read_as_the_data_store_it(d):
    X = np.float32([1, 2, -9.9, 4, 5, 7])
    assert lmfast.screen(X, d.y, missing_value=-9.9, missing="drop").nobs == [5]
    with pytest.raises(ValueError, match="cannot hold"):
        lmfast.screen(d.x.astype(np.uint8), d.y, missing_value=-1)


def test_bad_keys(d):
    by = ["a", "a", None, "b", "b", "a"]
    fits = lmfast.ols(d.x, d.y, by=by, missing="drop")
    assert fits.nobs.tolist() == [3, 2]
    cases = {
        "by has a missing value at row 2": lambda: lmfast.ols(d.x, d.y, by=by),
        "missing value at row 1": lambda: lmfast.ols(d.x, d.y, by=["a", np.nan] * 3),
        "cannot be sorted": lambda: lmfast.ols(d.x, d.y, by=["a", 1] * 3),
        "by has 2 rows": lambda: lmfast.ols(d.x, d.y, by=[1, 2]),
        "needs by=": lambda: fits.predict(d.x),
        "key 'c' at row 0": lambda: fits.predict(d.x, by=["c"] * 6),
        "differ in type": lambda: fits.predict(d.x, by=[1] * 6),
        "No member has the key 'c'": lambda: fits.get("c"),
        "Index by position": lambda: fits["a"],
        "learns from the data": lambda: lmfast.ols("y ~ scale(x)", data=d, by="z"),
        "'response'": lambda: lmfast.ols(d.x, d[["y", "z"]], by=d.z.rename("response")),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError, KeyError), match=message):
            call()


@pytest.mark.parametrize("seed", range(12))
def test_screen(seed):
    rng = np.random.default_rng(seed)
    n, p, c = [30, 600][seed % 2], [3, 90][seed // 2 % 2], [0, 2, 5][seed % 3]
    G, (Z, y) = rng.integers(0, 3, (n, p), dtype=np.int8), regression(rng, n, c)
    G[:, 1] = 1
    options = {
        "missing": "drop",
        "weights": rng.uniform(1, 2, n) if seed > 5 else None,
        "intercept": seed % 5 > 0,
    }
    if seed > 3:
        G[rng.integers(n, size=p), rng.integers(p, size=p)], y[2] = -9, np.nan
    with unwarned():
        found = lmfast.screen(G, y, covariates=Z if c else None, missing_value=-9, **options)
        for j in range(p):
            fit = lmfast.ols(np.c_[Z, np.where(G[:, j] == -9, np.nan, G[:, j])], y, **options)
            close(
                [found.coef[j], found.stderr[j], found.pvalues[j], *found.conf_int()[j]],
                [fit.coef[-1], fit.stderr[-1], fit.pvalues[-1], *fit.conf_int()[-1]],
            )
            assert (found.nobs[j], found.status[j]) == (fit.nobs, fit.status)


def test_screen_on_a_frame(d):
    found = lmfast.screen(d[["x", "z"]], d.y, covariates=["z"])
    close(found.coef, [3 / 4])
    with pytest.raises(ValueError, match="X has a missing value at row 2, column 'x'"):
        lmfast.screen(d[["x"]], d.y, missing_value=3)
    with pytest.warns(lmfast.RankWarning, match="1 aliased"):
        lmfast.screen(d[["x", "z"]], d.y, covariates=d.z)


@pytest.mark.parametrize("value", [9.97e36, -1.7e308])
@pytest.mark.parametrize("exclusion", ["weights", "freq", "gap", "light"])
def test_an_excluded_row_has_no_effect_on_many_columns(rng, value, exclusion):
    X, y = regression(rng, 200, 2)
    Y, side = X[:, :1] + rng.standard_normal((200, 40)), np.arange(200.0).clip(max=1)
    fits, found = lmfast.ols(X[1:], Y[1:]), lmfast.screen(Y[1:], y[1:], covariates=X[1:])
    Y[0] = value
    if exclusion == "gap":
        X[0, 0], options = np.nan, {"missing": "drop"}
    elif exclusion == "light":
        Y[0], options = 1e36, {"weights": side + 1e-200}
    else:
        options = {exclusion: side}
    close(lmfast.ols(X, Y, **options).coef, fits.coef)
    close(lmfast.ols(X, Y, **options).rss, fits.rss)
    close(lmfast.screen(Y, y, covariates=X, **options).coef, found.coef)


@pytest.mark.parametrize("columns", [2, 40])
def test_a_code_for_gaps_is_compared_with_what_was_stored(rng, columns):
    X, y = 10 ** rng.uniform(-30, 0, (20_000, columns)), rng.standard_normal(20_000)
    X[5, 1] = 0
    found = lmfast.screen(X, y, missing_value=0, missing="drop")
    assert found.nobs[:2].tolist() == [20_000, 19_999]


def test_a_code_for_gaps_holds_in_every_column_of_a_frame(rng):
    frame = pd.DataFrame(rng.integers(-1, 3, (200, 4)), columns=[*"abcy"], dtype=np.int8)
    blanked, options = frame.where(frame >= 0), {"covariates": "c", "missing": "drop"}
    for X, y in ("y ~ a + C(b) + I(a * b)", None), (None, "y"):
        coded, plain = ((X, data) if X else (data, y) for data in (frame, blanked))
        ours = lmfast.screen(*coded, missing_value=-1, **options)
        close(ours.stderr, lmfast.screen(*plain, **options).stderr)


def test_a_code_for_gaps_holds_among_categories(rng):
    frame = pd.DataFrame({"x": rng.standard_normal(40), "site": pd.Categorical([-9, 1, 2, 3] * 10)})
    frame["y"], options = rng.standard_normal(40), {"missing_value": -9, "missing": "drop"}
    kept = frame[frame.site != -9].astype({"site": int})
    expected = lmfast.ols("y ~ C(site) + x", data=kept).stderr[-1]
    for data in (frame, "y"), ("y ~ x", frame):
        found = lmfast.screen(*data, covariates="site", **options)
        close([found.nobs, found.stderr], [[30], [expected]])
    found = lmfast.screen("y ~ site", frame, **options)
    close(found.coef, [lmfast.ols(kept.site == level, kept.y).coef[1] for level in (2, 3)])
    assert "all the other rows" in " ".join(str(found).split())
    with pytest.raises(ValueError, match="missing value at row 0, column 'site'"):
        lmfast.screen(frame, "y", covariates="site", missing_value=-9)


@pytest.mark.parametrize("responses", ["y", "y + z"])
def test_without_an_intercept_a_screens_first_factor_keeps_every_level(rng, responses):
    frame = pd.DataFrame(rng.normal(10, 1, (60, 3)), columns=[*"xyz"])
    frame = frame.assign(g=[*"ab"] * 30, h=[*"uvw"] * 20)
    fit = lmfast.ols(f"{responses} ~ 0 + g + h + x", data=frame)
    found = lmfast.screen(f"{responses} ~ 0 + x", frame, covariates=["g", "h"])
    close(found.pvalues[..., 0], fit.pvalues[..., -1])


def test_a_member_has_no_type_3_table_where_a_single_fit_refuses(rng):
    frame = pd.DataFrame(rng.integers(2, size=(200, 3)), columns=[*"abk"])
    frame = frame.assign(y=rng.standard_normal(200)).query("a + b + k < 3")
    formula = "y ~ C(a, Sum) * C(b, Sum)"
    with unwarned():
        table = lmfast.ols(formula, data=frame, by="k").anova(3)
    close(table["pvalue"][:4], lmfast.ols(formula, data=frame.query("k == 0")).anova(3)["pvalue"])
    assert np.isnan([table[name][4:7] for name in ("ss", "ms", "fvalue", "pvalue")]).all()


def test_every_printout_marks_what_is_not_estimable():
    frame = pd.DataFrame({"g": [*"AABBCC"], "u": [None, None, 2, 4, 7, 9], "v": [1, 2, 4, 3, 7, 5]})
    with unwarned():
        fits = lmfast.ols("u + v ~ g", data=frame, missing="drop")
        models = lmfast.cp_sweep("u + v ~ g", data=frame, missing="drop").at(2)
    for result in fits, models:
        wide = result.table(wide=True)
        assert "(-5" in str(wide)
        assert wide["g[T.B]_estimable"].tolist() == [False, True]
        assert "False" in str(result[0])
    assert "(-5" in str(fits)
    assert "(-5" in fits._repr_html_()
    assert "False" in str(models)


def test_a_coefficient_does_not_print_as_the_statistic_that_it_is_named_like(rng):
    X = pd.DataFrame({"old_pvalue": rng.random(30)})
    assert "-5.000" in str(lmfast.ols(X, np.outer(X, [-5, 1.5])))


def test_a_member_with_gaps_predicts_only_what_it_can():
    x, d = np.arange(1.0, 9), np.r_[0, 0, 0, 0, 0, 0, 1, 1.0]
    y = np.array([2, 7, 1, 8, 2, 8, 1, 8.0])
    with unwarned():
        X = np.c_[x, np.r_[2 * x[:6], 5, 3], d]
        fits = lmfast.ols(X, np.c_[y, np.where(d, np.nan, y)], missing="drop")
        assert np.isnan(fits.predict([[1, 9, 0], [1, 2, 0]])).tolist() == [[0, 1], [0, 0]]


def test_keys_are_matched_by_name(rng):
    frame = pd.DataFrame({"a": rng.integers(2, size=90), "b": rng.integers(3, size=90)})
    frame = frame.assign(x=rng.random(90), y=rng.random(90))
    ab, ba, a, b = (
        lmfast.accumulate("y ~ x", data=frame, by=[*by]) for by in ("ab", "ba", "a", "b")
    )
    assert (ab + ba).table() == (ab + ab).table()
    fits = lmfast.ols(ab)
    close(fits.predict(frame, by=["b", "a"]), fits.predict(frame))
    with pytest.raises(ValueError, match="keys differ"):
        a + b


@pytest.mark.parametrize("names", [["y0", "y1"], ["u", "v"], None])
def test_responses_and_predictors_are_matched_by_name(rng, names):
    X, Y = rng.standard_normal((2, 30, 2))
    fits = lmfast.ols(X, Y if names is None else pd.DataFrame(Y, columns=names))
    swapped = (
        pd.DataFrame(values, columns=labels).iloc[:, ::-1]
        for values, labels in [(X, ["x0", "x1"]), (Y, names or ["y0", "y1"])]
    )
    close(fits.residuals(*swapped), fits.residuals(X, Y))


@pytest.mark.parametrize("code", [2**62, 2**63 - 1])
def test_a_code_for_gaps_that_no_double_holds(code):
    x = np.array([code, code - 1, code - 4096, 5, 7, 9])
    assert lmfast.screen(x, np.arange(6.0), missing_value=code, missing="drop").nobs == 5


@pytest.mark.parametrize("count", [3, 70])
@pytest.mark.parametrize("gaps_in", ["X", "Y"])
@pytest.mark.parametrize("absorbs", [False, True])
def test_responses_that_lose_the_same_rows_are_as_without_them(rng, count, gaps_in, absorbs):
    X, Y = rng.standard_normal((300, 4)), rng.standard_normal((300, count))
    firm, lost = np.arange(300) // 6, rng.random(300) < 0.1
    X[firm == 3, 3], X[firm != 3, 3] = 1, 0  # which gives that cluster a leverage of 1
    {"X": X[:, 1], "Y": Y}[gaps_in][lost] = np.nan

    def answers(rows, **options):
        x, y = X[rows, : 3 if absorbs else 4], Y[rows]
        options["absorb"] = firm[rows] if absorbs else None
        fits = [lmfast.ols(x, y, cov=cov, **options) for cov in ("classical", "HC1", "HAC")]
        fits.append(lmfast.ols(x, y, cov="cluster", clusters=firm[rows], **options))
        paths = [
            method(x, y, cv=cv, **options)
            for method in (lmfast.cp_sweep, lmfast.ridge, lmfast.pls)
            for cv in ([firm[rows] % 3] if absorbs else [firm[rows] % 3, "loo"])
        ]
        return [fit.stderr for fit in fits] + [path.cv_mse for path in paths], fits[0].n_dropped

    with unwarned():
        (ours, dropped), (theirs, _) = answers(slice(None), missing="drop"), answers(~lost)
    assert (dropped == lost.sum()).all()
    for pair in zip(ours, theirs, strict=True):
        close(*pair)
