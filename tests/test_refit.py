"""A chosen model's formula, and its fit with a robust covariance."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import lmfast

COVS = [
    {"cov": "classical"},
    {"cov": "HC1"},
    {"cov": "HC3"},
    {"cov": "HAC", "lags": 3},
    {"cov": "HAC", "times": "year"},
    {"cov": "cluster", "clusters": "firm"},
    {"cov": "cluster", "clusters": ["firm", "year"]},
]


@pytest.fixture
def frame(rng):
    n = 240
    d = pd.DataFrame(rng.standard_normal((n, 4)), columns=[*"abcd"])
    d["g"], d["h"] = rng.choice([*"pqr"], n), rng.choice([*"uv"], n)
    d["firm"], d["year"] = rng.integers(20, size=n), rng.integers(12, size=n)
    d["w"], d["f"] = rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    d["y"] = d.a + d.c + 2 * (d.g == "q") + rng.standard_normal(n) * (1 + abs(d.a)) / 2
    return d


@pytest.fixture
def gappy(frame):
    frame.loc[::7, "b"] = np.nan
    return frame


def same(fit, peer):
    assert (list(fit.names), fit.nobs) == (list(peer.names), peer.nobs)
    assert_allclose([fit.coef, fit.stderr], [peer.coef, peer.stderr], rtol=1e-8, atol=1e-12)
    assert_allclose(fit.pvalues, peer.pvalues, rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a * g + b + h",
        "y ~ 0 + a + b",
        "y ~ 0 + g + a",
        "I(y - a) ~ poly(b, 2) + {c + d} + C(g, Sum) + {a}",
        "{y * 2} ~ a + g | firm + year:h",
        "y ~ . - w - f",
    ],
)
def test_every_models_formula_fits_that_model(frame, formula):
    for model in lmfast.best_subsets(formula, data=frame, keep=2):
        same(lmfast.ols(model.formula, data=frame), model.refit())
        assert model.refit().table().title == f"Least squares: {model.formula}"


def test_the_text_of_formulas(frame):
    def ends(*data, **options):
        path = lmfast.cp_sweep(*data, **options)
        return path[0].formula, path[-1].formula

    X, y = frame[["a", "b"]].to_numpy(), frame.y.to_numpy()
    assert ends("y ~ a*g | firm", frame) == ("y ~ 1 | firm", "y ~ a + g + a:g | firm")
    assert ends("y ~ a", frame, intercept=False) == ("y ~ 0", "y ~ 0 + a")
    assert ends("~ a", y, data=frame) == ("~ 1", "~ a")
    assert ends(X, y) == ("y ~ 1", "y ~ x0 + x1")
    assert ends(X, y, names=["p q", "r"], terms={"both": [0, 1]})[1] == "y ~ `p q` + r"


def test_odd_names_are_quoted(rng):
    names = ["a b", "1", "x.y", "class", "µg", "a:b", "it`s", ".", "a|b", "~", "log(x)", "a·b"]
    d = pd.DataFrame(rng.standard_normal((60, 13)), columns=[*names, "the y"])
    d["my firm"] = np.arange(60) % 4
    for path in (
        lmfast.cp_sweep(d, "the y", absorb="my firm"),
        lmfast.cp_sweep("`the y` ~ . | `my firm`", data=d.drop(columns="it`s")),
    ):
        assert_allclose(lmfast.ols(path[-1].formula, data=d).coef, path[-1].coef)


def test_the_formulas_of_a_batch(frame):
    models = lmfast.cp_sweep("y + I(-d) ~ a + b", data=frame, by="h").select("bic")
    assert models.formula[:3] == ("y ~ a", "I(-d) ~ 1", "y ~ a")
    assert tuple(model.formula for model in models) == models.formula


def test_models_without_a_formula_say_why(frame, tmp_path):
    for method in lmfast.pcr, lmfast.pls, lmfast.ridge:
        with pytest.raises(AttributeError, match="Only a subset of the columns has a formula"):
            _ = method("y ~ a + b", data=frame)[1].formula
    part = lmfast.lasso("y ~ a + b + c + g", data=frame).at(3)
    part.refit().save(tmp_path / "fit")
    assert lmfast.load(tmp_path / "fit").table().title == "Least squares: y"
    stats = lmfast.accumulate("y ~ poly(a, 2)", data=frame).subset([0])
    for model in part, lmfast.cp_sweep(stats)[-1]:
        with pytest.raises(AttributeError, match="only some of the columns of"):
            _ = model.formula
    frame["y"] = frame.b * (frame.h == "v") + frame.d / 100
    with pytest.raises(AttributeError, match="'b:h' was coded beside terms that it lacks"):
        _ = lmfast.lasso("y ~ b * h", data=frame).at(1).formula
    with pytest.raises(AttributeError, match="both named 'y'"):
        _ = lmfast.cp_sweep(frame[["y"]], frame.a.to_numpy())[1].formula


def test_refit_against_statsmodels(gappy):
    X, y, w = gappy[[*"abcd"]].to_numpy(), gappy.y.to_numpy(), gappy.w.to_numpy()
    model = lmfast.stepwise(X, y, weights=w, missing="drop").at(2)
    kept = gappy.dropna()
    peer = sm.WLS(kept.y, sm.add_constant(kept[["a", "c"]]), kept.w)
    assert_allclose(model.refit(X, y, weights=w, cov="HC3").stderr, peer.fit(cov_type="HC3").bse)
    assert_allclose(
        model.refit(X, y, weights=w, cov="cluster", clusters=gappy.firm.to_numpy()).stderr,
        peer.fit(cov_type="cluster", cov_kwds={"groups": kept.firm}).bse,
    )


@pytest.mark.parametrize("cov", COVS, ids=str)
@pytest.mark.parametrize("bar", ["", " | firm"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}], ids=str)
def test_refit_is_ols_on_the_same_rows(gappy, cov, bar, options):
    path = lmfast.stepwise("y ~ a + b + g + c + d" + bar, data=gappy, missing="drop", **options)
    for model in path[0], path.select("bic"):
        assert "b" not in model.terms
        peer = lmfast.ols(model.formula, data=gappy.dropna(), **options, **cov)
        same(model.refit(gappy, **cov), peer)


FORMS = {
    "chunks": lambda d: [d[:5], d[5:100], d[100:]],
    "function": lambda d: lambda: iter([d[:100], d[100:]]),
    "polars": pl.from_pandas,
    "lazy": lambda d: pl.from_pandas(d).lazy(),
    "dask": lambda d: dd.from_pandas(d, npartitions=3),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bar", ["", " | year"])
def test_refit_reads_any_source_with_the_paths_coding(gappy, form, bar):
    shift = 3
    formula = "y ~ scale(a) + b + g + I(c + shift)" + bar
    model = lmfast.stepwise(formula, data=gappy, missing="drop", weights="w").select("bic")
    cov, kept = {"cov": "cluster", "clusters": "firm"}, gappy.dropna()
    peer = lmfast.ols(model.formula, data=kept, weights="w", **cov)
    shift = 0  # noqa: F841
    fit = model.refit(FORMS[form](gappy), **cov)
    same(fit, peer)
    assert_allclose(fit.predict(gappy), peer.predict(gappy))
    influence = fit.diagnostics(gappy)["cooks_d"]
    assert np.isnan(influence[::7]).all()
    assert_allclose(influence[kept.index], peer.diagnostics(kept)["cooks_d"])


def test_a_frame_is_matched_by_name(frame):
    model = lmfast.best_subsets(frame[["a", "b", "year", "c"]], frame.y, force="year").at(3)
    cov = {"cov": "cluster", "clusters": "year"}
    peer = lmfast.ols("y ~ a + year + c", data=frame, **cov)
    backwards = frame.iloc[::-1, ::-1]
    for data in (backwards,), (frame, "y"), (frame, frame.y), ([frame[:9], frame[9:]],):
        same(model.refit(*data, **cov), peer)


def test_refit_of_pairs_lasso_members_and_several_factors(frame):
    X, y = frame[[*"abcd"]].to_numpy(), frame.y.to_numpy()
    fit = (
        lmfast.lasso(X, y, intercept=False).at(2).refit([(X[:9], y[:9]), (X[9:], y[9:])], cov="HC2")
    )
    assert_allclose(fit.stderr, sm.OLS(y, X[:, [0, 2]]).fit(cov_type="HC2").bse)
    frame["q"] = 1.0 * (frame.g == "q")
    fit = lmfast.lasso("y ~ a + b + c + g", data=frame).at(3).refit(frame, cov="HC1")
    assert_allclose(fit.stderr, lmfast.ols("y ~ a + c + q", data=frame, cov="HC1").stderr)
    own = frame[frame.h == "v"]
    member = lmfast.cp_sweep("d + y ~ a + b", data=frame, by="h").at(1)[3]
    same(member.refit(own, cov="HC1"), lmfast.ols("y ~ a", data=own, cov="HC1"))
    with pytest.raises(ValueError, match="for this member"):
        member.refit(frame, cov="HC1")
    absorb = [frame.firm.to_numpy(), frame.year.to_numpy()]
    fit = lmfast.stepwise(X, y, absorb=absorb).at(2).refit(X, y, absorb=absorb, cov="HC1")
    assert_allclose(fit.stderr, lmfast.ols("y ~ a + c | firm + year", frame, cov="HC1").stderr)


def test_refit_of_a_few_of_many_columns(rng):
    d = pd.DataFrame({"g": rng.integers(60, size=6000), "x": rng.standard_normal(6000)})
    d["y"] = d.x + d.g % 3 + rng.standard_normal(6000)
    dummies = pd.get_dummies(d.g, drop_first=True).assign(x=d.x).to_numpy(float)
    wide, y = rng.standard_normal((50, 400)), rng.standard_normal(50)
    for model, data, X, response in [
        (lmfast.lasso("y ~ C(g) + x", data=d)[40], (d,), dummies, d.y.to_numpy()),
        (lmfast.stepwise(wide, y, max_size=5)[-1], (wide, y), wide, y),
    ]:
        peer = sm.OLS(response, sm.add_constant(X[:, model.coef[1:] != 0])).fit(cov_type="HC3")
        assert_allclose(model.refit(*data, cov="HC3").stderr, peer.bse)


@pytest.mark.parametrize("named", [True, False])
def test_a_row_without_a_fold_stays_dropped(frame, named):
    frame["fold"] = (frame.year % 4).where(frame.year > 0)
    cv = "fold" if named else frame.fold.to_numpy()
    model = lmfast.stepwise("y ~ a + b", data=frame, cv=cv, missing="drop").at(1)
    for rows in frame, frame.to_dict("list"):
        same(model.refit(rows, cov="HC1"), lmfast.ols("y ~ a", data=frame.dropna(), cov="HC1"))


def test_models_and_their_refits_are_saved(gappy, tmp_path):
    stats = lmfast.accumulate("y ~ a + b + g", data=gappy, missing="drop")
    lmfast.stepwise(stats).select("bic").save(tmp_path / "model")
    fit = lmfast.load(tmp_path / "model").refit(gappy, cov="HC3")
    fit.save(tmp_path / "fit")
    for copy in lmfast.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        same(copy, lmfast.ols("y ~ a + g", data=gappy.dropna(), cov="HC3"))
        assert str(copy) == str(fit)
        assert "ignore the selection" in str(copy)
        assert np.isnan(copy.diagnostics(gappy)["leverage"]).sum() == fit.n_dropped == 35


def test_other_rows_are_refused(frame):
    X, y, firm = frame[[*"abcd"]].to_numpy(), frame.y.to_numpy(), frame.firm.to_numpy()
    plain, absorbing = lmfast.stepwise(X, y).at(2), lmfast.stepwise(X, y, absorb=firm).at(2)
    weighted = lmfast.stepwise(X, y, weights=frame.w).at(2)
    gaps = np.where(firm, firm, np.nan)
    for message, call in [
        ("239 of them count, not 240", lambda: plain.refit(X[1:], y[1:])),
        ("values or weights differ", lambda: plain.refit(X, y[::-1])),
        ("values or weights differ", lambda: weighted.refit(X, y, weights=frame.f)),
        ("X has 2 columns, but the path had 4", lambda: plain.refit(X[:, [0, 2]], y)),
        ("The path has weights", lambda: weighted.refit(X, y)),
        ("The path has no weights", lambda: plain.refit(X, y, freq=frame.f)),
        ("Pass the same absorb=", lambda: absorbing.refit(X, y)),
        ("not the factors", lambda: absorbing.refit(X, y, absorb=firm[::-1])),
        ("not the factors", lambda: plain.refit(X, y, absorb=firm)),
        ("a cluster or time for each", lambda: plain.refit(X, y, cov="cluster", clusters=gaps)),
        ("read only once", lambda: plain.refit(iter([(X, y)]), cov="HC1")),
        ("statistics cannot give", lambda: plain.refit(lmfast.accumulate(X, y), cov="HC1")),
        ("go together", lambda: plain.refit(X, y, clusters=firm)),
        ("needs the rows", lambda: plain.refit(cov="HC1")),
        ("y is missing", lambda: plain.refit(X, cov="HC1")),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_an_absorbed_path_remembers_the_rows_that_had_no_fold(rng):
    X, y, firm = rng.standard_normal((40, 3)), rng.standard_normal(40), np.arange(40) // 4
    folds = np.where(np.arange(40) == 5, np.nan, firm % 3)
    model = lmfast.cp_sweep(X, y, absorb=firm, cv=folds, missing="drop").at(2)
    kept = ~np.isnan(folds)
    expected = lmfast.ols(X[kept, :2], y[kept], absorb=firm[kept], cov="HC1")
    for rows in X, X.tolist():
        refit = model.refit(rows, y, absorb=firm, cov="HC1")
        np.testing.assert_allclose(refit.stderr, expected.stderr)
