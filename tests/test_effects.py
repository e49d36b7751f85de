"""The results of fits that absorb factors, against the regressions on those factors' dummies."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import copies, reloaded, repickled
from numpy.testing import assert_allclose, assert_array_equal

import lmfast

N = 120
FACTORS = [["firm"], ["year", "firm"], ["firm", "year", "shift"]]
BATCHES = ["responses", "gaps", "own weights", "groups", "pairs", "pairs with gaps"]


def panel(seed=0):
    """Unbalanced, with two singletons."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({name: rng.normal(size=N) for name in ("a", "b", "y", "y2", "y3")})
    d["firm"] = np.array([f"f{i:02}" for i in [*rng.integers(0, 9, N - 2), 20, 21]], object)
    d["year"], d["shift"] = 2000 + 2 * rng.integers(0, 4, N), rng.integers(0, 3, N)
    d["shop"], d["w"] = rng.integers(0, 2, N), rng.uniform(0.5, 2, N)
    d["n"] = rng.integers(1, 3, N)
    d["size"] = d.firm.str[1:].astype(float) ** 0.5
    d["a"] += d["size"] + 5
    d["y"] += d.a - 2 * d["size"] + 0.2 * d.year
    return d


def both(factors, function=lmfast.ols, d=None, terms="a + b", **options):
    d = panel() if d is None else d
    dummies = " + ".join(f"C({name})" for name in factors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lmfast.RankWarning)
        return (
            function(f"y ~ {terms} | {' + '.join(factors)}", data=d, **options),
            function(f"y ~ {dummies} + {terms}", data=d, **options),
        )


def batch_of(kind, factors, function=lmfast.ols):
    """The batch, its data and weights, and for each member its response and its own rows."""
    d, options = panel(), {"weights": "w"}
    responses = ["y"] if kind == "groups" else ["y", "y2", "y3"]
    weights = d[["w"] * len(responses)].to_numpy()
    if "gaps" in kind:
        d.loc[::7, "y2"] = d.loc[d.firm == "f03", "y3"] = np.nan
        options["missing"] = "drop"
    if kind == "own weights":
        options["weights"] = weights = np.random.default_rng(1).uniform(0.5, 2, (N, 3))
    if grouped := kind.startswith(("groups", "pairs")):
        options["by"] = "shop"
    y = d.y if kind == "groups" else d[responses]
    batch = function(f"~ a + b | {' + '.join(factors)}", y, data=d, **options)
    own = [
        (
            r,
            d.assign(y=d[name], w=weights[:, r])[(d.shop == shop) | (not grouped)].dropna(
                subset="y"
            ),
        )
        for shop in range(1 + grouped)
        for r, name in enumerate(responses)
    ]
    return batch, d, y, options["weights"], own


def close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


SCORES = "rss", "r2", "adj_r2", "aic", "bic", "loglik"


@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "n"}])
def test_statistics_are_the_dummy_regressions(factors, options):
    fit, dummies = both(factors, **options)
    empty = lmfast.ols("y ~ " + " + ".join(f"C({f})" for f in factors), data=panel(), **options)
    for one in copies(fit):
        for name in *SCORES, "tss", "ss_reg", "multiple_r", "centered", "df_resid", "sigma2":
            close(getattr(one, name), getattr(dummies, name))
        assert (one.rank, one.df_model, one.df_absorbed) == (2, 2, empty.rank)
        assert one.n_singletons == (panel().n[-2:] == 1).sum() if options else one.n_singletons == 2
        close(one.r2_within, 1 - dummies.rss / empty.rss)
        close(one.fvalue, dummies.test(["a", "b"]).fvalue)
    for kind in 1, 2:
        close(fit.anova(kind)["fvalue"], dummies.anova(kind)["fvalue"][-3:])
    assert (dummies.df_absorbed, dummies.n_singletons, dummies.r2_within) == (0, 0, dummies.r2)


@pytest.mark.parametrize("factors", FACTORS)
def test_paths_statistics_are_the_dummy_regressions(factors):
    path, dummies = both(factors, lmfast.cp_sweep, weights="w")
    for one in copies(path):
        for name in *SCORES, "cp", "gcv", "df", "bias2":
            close(getattr(one, name), getattr(dummies, name)[-3:])
        close(one.r2_within, 1 - one.rss / one.rss[0])
    refit, small = path[1].refit(), both(factors, terms="a", weights="w")[1]
    close([refit.r2, refit.aic], [small.r2, small.aic])


def test_statistics_keep_the_true_means_and_the_effects():
    d = panel()
    stats = lmfast.accumulate("y ~ a + b | firm + year", data=d)
    for one in copies(stats):
        close([*one.mean_x, one.mean_y], d[["a", "b", "y"]].mean())
        close(one.table()["mean"], d[["a", "b", "y"]].mean())
        close(one.subset(["b"]).mean_x, [d.b.mean()])
        close(lmfast.ols(one.subset(["b"])).r2, both(["firm", "year"], terms="b")[1].r2)
        with pytest.raises(ValueError, match="cannot be added"):
            one.subset(["b"]) + one.subset(["b"])


@pytest.mark.parametrize("factors", FACTORS[:2])
@pytest.mark.parametrize("kind", BATCHES)
def test_members_keep_their_effects(kind, factors):
    batch, _, _, _, own = batch_of(kind, factors)
    order = [5, 0, 3, 2] if len(batch) == 6 else list(range(len(batch)))[::-1]
    alone = [both(factors, d=rows, weights="w") for _, rows in own]
    for some in copies(batch[order]):
        for name in "r2", "r2_within", "adj_r2", "df_absorbed", "n_singletons", "fvalue":
            wanted = [getattr(alone[i][0], name) for i in order]
            close(getattr(some, name), wanted)
            close([getattr(member, name) for member in some], wanted)
        close(reloaded(some[1:][0]).r2, alone[order[1]][1].r2)
    close(reloaded(batch).r2, [dummies.r2 for _, dummies in alone])
    assert len(reloaded(batch[:0]).n_singletons) == 0
    assert "r2_within" in batch.table(wide=True)


def test_a_member_holds_only_its_own_levels():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(4000, 2)), rng.normal(size=(4000, 20))
    fits = lmfast.ols(X, Y, absorb=np.arange(4000) // 4, by=np.arange(4000) // 400)
    assert len(pickle.dumps(fits[7])) < 100 * 8 * 8 + 3000


def test_moderation_uses_the_true_means():
    d, Y = panel(), np.random.default_rng(0).normal(size=(N, 40)) * np.arange(1, 41) + np.arange(40)
    ours, theirs = (lmfast.ols(f, Y, data=d) for f in ("~ a | firm", "~ C(firm) + a"))
    close(ours.moderate(True).pvalues[:, 0], theirs.moderate(True).pvalues[:, -1])


def test_printouts_and_the_warning_name_the_effects():
    with pytest.warns(lmfast.RankWarning, match="absorbed effects alone explain 'size',"):
        fit = lmfast.ols("y ~ a + size + I(2 * a) | firm + year", data=panel())
    text = " ".join(repr(fit).split())
    assert "| firm + year" in text
    assert "firm (11 levels), year (4 levels), on 14 df" in text
    assert f"within {fit.r2_within:.4f}" in text
    assert "fit exactly: 2." in text
    assert "y | firm" in repr(lmfast.lasso("y ~ a + b | firm", data=panel()))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("absorbed_0_table", lambda x: x[..., 1:]),
        ("absorbed_0_table", lambda x: x * np.nan),
        ("absorbed_0_nobs", lambda x: x + (x > 0)),
        ("absorbed_1_weights", lambda x: -x),
        ("absorbed_1_groups", lambda x: x + 1),
        ("absorbed_1_key_0", lambda x: x[::-1]),
        ("absorbed_1_key_0", lambda x: x[1:]),
        ("components_1_0", lambda x: x + 1000),
        ("components_1_0", lambda x: np.arange(x.size)[None]),
        ("plain_counts", lambda x: 2 * x),
        ("plain_root", lambda x: x.T),
    ],
)
def test_damaged_effects_are_refused(name, damage):
    file, damaged = io.BytesIO(), io.BytesIO()
    both(["firm", "year"])[0].save(file)
    file.seek(0)
    arrays = dict(np.load(file))
    np.savez(damaged, **arrays | {name: damage(arrays[name])})
    with pytest.raises(ValueError, match="not a file of lmfast"):
        lmfast.load(damaged)


# The effects


@pytest.mark.parametrize("factors", FACTORS)
def test_effects_are_the_dummies_coefficients(factors):
    d = panel()
    fit, dummies = both(factors, weights="w", freq="n")
    coef = dict(zip(dummies.names, dummies.coef, strict=True))
    for one in *copies(fit), both(factors, lmfast.cp_sweep, weights="w", freq="n")[0][2]:
        for name in factors:
            table, counts = one.effects(name), d.groupby(name).n.sum()
            assert list(table) == ["level", "effect", "nobs"]
            assert_array_equal(table["level"], counts.index)
            assert_array_equal(table["nobs"], counts)
            wanted = np.array([coef.get(f"C({name})[T.{level}]", 0) for level in counts.index])
            close(table["effect"], wanted + coef["Intercept"] * (name == factors[0]))
    with pytest.raises(ValueError, match="factor must be one of"):
        fit.effects("nation")
    with pytest.raises(ValueError, match="absorbs no factor"):
        dummies.effects("firm")


def in_two_parts():
    d = panel()
    d["year"] += 100 * (d["size"] > 2)
    return d


def test_levels_that_no_row_links():
    d = in_two_parts()
    fit, dummies = both(["firm", "year"], d=d)
    firms, years = (fit.effects(name).to_pandas().set_index("level") for name in ("firm", "year"))
    assert years.effect[2000] == years.effect[2100] == 0
    assert "2 sets that no row links" in fit.effects("year").notes[1]
    total = firms.effect[d.firm].to_numpy() + years.effect[d.year].to_numpy()
    close(total + d[["a", "b"]] @ fit.coef, dummies.predict(d))

    new = d[:30].assign(year=2002)
    components = both(["firm", "year"], lmfast.pcr, d=d)[0]
    for apply in fit.predict, fit.predictor().predict, components[1].predict, components.transform:
        with pytest.warns(lmfast.RankWarning, match="do not determine the effects"):
            assert_array_equal(np.isnan(apply(new)).reshape(30, -1)[:, 0], new["size"] > 2)
    d["half"] = d.year // 4
    assert "More is not identified" in repr(both(["firm", "year", "half"], d=d)[0].effects("half"))


@pytest.mark.parametrize("function", [lmfast.ridge, lmfast.lasso, lmfast.pls, lmfast.best_subsets])
def test_a_models_effects_are_not_penalised(function):
    d = panel()
    model = function("y ~ a + b + y2 | firm + year", data=d, weights="w")[1]
    slopes = d[["a", "b", "y2"]] @ model.coef
    rest = lmfast.ols("~ C(firm) + C(year)", d.y - slopes, data=d, weights="w")
    for one in *copies(model), *copies(model.predictor()):
        close(one.predict(d), slopes + rest.predict(d))
    close(model.effects("year")["effect"][1:], rest.coef[-3:])
    close(model.rss, rest.rss)


# Other rows


@pytest.mark.parametrize("factors", FACTORS)
def test_predictions_are_the_dummy_regressions(factors):
    fit, dummies = both(factors, weights="w")
    new = panel(1)
    for one in *copies(fit), *copies(fit.predictor()):
        close(one.predict(new), dummies.predict(new))
        close(one.predict(new[7:8]), dummies.predict(new[7:8]))
        assert one.predict(new[:0]).shape == (0,)
    close(fit.residuals(new), dummies.residuals(new))


def test_a_predictor_codes_its_factors_as_the_fit_did():
    fit, dummies = both(["firm"], terms="a * C(shift)")
    for one in copies(fit.predictor()):
        assert_array_equal(one.names, fit.names)
        close(one.predict(panel(1)), dummies.predict(panel(1)))


def test_keys_as_arrays():
    d, new = panel(), panel(1)
    X, Z = d[["a", "b"]].to_numpy(), new[["a", "b"]].to_numpy()
    fit = lmfast.ols(X, d.y.to_numpy(), absorb=[d.firm.to_numpy(), d.year.to_numpy()])
    named, dummies = both(["firm", "year"])
    for years in new.year.to_numpy(), new.year.astype("f4"), new.year.astype(object), [*new.year]:
        close(fit.predict(Z, absorb=[new.firm, years]), dummies.predict(new))
    close(named.predict(new[["a", "b"]], absorb=new[["year", "firm"]]), dummies.predict(new))
    alone = lmfast.ols(X, d.y, absorb=d.firm.to_numpy())
    close(alone.predict(Z[:1], absorb=[new.firm[0]]), both(["firm"])[1].predict(new[:1]))
    with pytest.raises(ValueError, match="Pass the keys as absorb="):
        fit.predict(Z)
    with pytest.raises(ValueError, match="1 columns of keys, but the model needs 2"):
        fit.predict(Z, absorb=new.firm)
    with pytest.raises(ValueError, match="differ in type"):
        fit.predict(Z, absorb=[new.year, new.firm])
    with pytest.raises(ValueError, match="fitted with absorbed factors"):
        dummies.predict(new, absorb="firm")


def test_the_cells_of_two_factors():
    d = panel()
    d["cell"] = d.year.astype(str) + ":" + d["shift"].astype(str)
    fit, (cells, dummies) = lmfast.ols("y ~ a + b | year:shift", data=d), both(["cell"], d=d)
    close(reloaded(fit).predict(d[::-1]), dummies.predict(d)[::-1])
    assert_array_equal(fit.effects()["level"], cells.effects()["level"])
    with pytest.raises(ValueError, match="the level 2001, 1 at row 0"):
        fit.predict(d.assign(year=2001, shift=1))


@pytest.mark.parametrize("year", [1990, 2001, 2000.5, 2050])
def test_a_new_level_is_named(year):
    fit, new = both(["firm", "year"])[0], panel()
    new["year"] = np.where(np.arange(N) == 5, year, new.year)
    for apply in fit.predict, fit.residuals, fit.predictor().predict:
        with pytest.raises(ValueError, match=f"'year' has the level {year} at row 5"):
            apply(new, missing="drop")


def test_a_missing_key_follows_missing():
    d = panel()
    d.loc[3, "firm"], d.loc[d.firm == "f02", "y"], d.loc[d.firm == "f04", "w"] = (
        None,
        np.nan,
        np.nan,
    )
    fit, dummies = both(["firm"], d=d, missing="drop", weights="w")
    kept = d.notna().all(axis=1)
    for residuals in fit.residuals(d), fit.diagnostics(d)["residual"]:
        assert_array_equal(np.isnan(residuals), ~kept)
        close(residuals[kept], dummies.residuals(d[kept]))
    assert np.isnan(fit.predict(d[3:4])).all()
    with pytest.raises(ValueError, match="'firm' has a missing value at row 0"):
        fit.predict(d[3:4], missing="raise")


@pytest.mark.parametrize("factors", ["firm", "year", "firm + year", "firm:shift"])
@pytest.mark.parametrize("by", [None, "shop"])
def test_a_level_that_lost_all_its_rows_predicts_nan(factors, by):
    d = panel()
    lost = (d.year == 2002) if factors == "year" else (d.firm == "f02")
    fit = lmfast.ols(f"y ~ a | {factors}", data=d.assign(y=d.y.mask(lost)), by=by, missing="drop")
    expected = lmfast.ols(f"y ~ a | {factors}", data=d[~lost], by=by).predict(d[~lost])
    for model in fit, reloaded(fit.predictor()):
        with pytest.warns(lmfast.RankWarning, match="do not determine the effects"):
            predictions = model.predict(d)
        assert np.isnan(predictions[lost]).all()
        close(predictions[~lost], expected)


@pytest.mark.parametrize("coded", [False, True])
def test_the_hour_that_a_clock_repeats_is_two_levels(coded):
    hours = pd.date_range("2021-10-30 23:00", periods=4, freq="h", tz="UTC")
    d = panel()[["a", "y"]].assign(hour=hours.tz_convert("Europe/Paris").repeat(N // 4))
    fit = lmfast.ols("y ~ a | hour", data=d.astype({"hour": "category"}) if coded else d)
    expected = d.y - lmfast.ols(d.a, d.y, absorb=np.arange(N) // 30).residuals(
        d.a, d.y, absorb=np.arange(N) // 30
    )
    for new in d, pl.from_pandas(d), d.astype({"hour": "category"}):
        close(fit.predict(new), expected)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("factors", FACTORS[:2])
def test_a_row_that_breaks_an_aliased_relation(factors, offset):
    d, new = panel(), panel(1)
    for frame in d, new:
        frame["size"] += offset + 0.1 * frame.year * (len(factors) > 1)
        frame["a"] += offset
        frame["c"] = frame.a - 2 * frame.b
    fit = both(factors, d=d, terms="a + size + b + c")[0]
    model = both(factors, lmfast.cp_sweep, d=d, terms="a + size + b + c")[0][4]
    wanted = both(factors, d=d)[1].predict(new)
    new.loc[4, "size"] += 0.01
    new.loc[9, "c"] += 0.01
    wanted[[4, 9]] = np.nan
    for one in fit, model, reloaded(fit.predictor()), model.predictor():
        with pytest.warns(lmfast.RankWarning, match="2 of 120 predictions"):
            assert_allclose(one.predict(new), wanted, rtol=1e-9)


def test_scores_are_of_what_the_effects_leave():
    d = panel()
    left = d[["a", "b"]] - d.groupby("firm")[["a", "b"]].transform("mean")
    path = both(["firm"], lmfast.pls)[0]
    close(path.transform(d), lmfast.pls(left, d.y).transform(left))


def same_tables(ours, theirs, rows=slice(None), rtol=1e-7):
    for name in theirs:
        assert_allclose(ours[name][rows], theirs[name], rtol=rtol, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "freq": "n"}])
@pytest.mark.parametrize("oddity", [None, "far", "decisive", "outlier", "heavy", "weightless"])
def test_intervals_and_diagnostics_with_one_factor(options, oddity):
    d = panel()
    d.loc[0, "n"] = 1
    if oddity == "decisive":
        d["b"] = 1.0 * (d.index == 0)
    elif oddity:
        changes = {
            "far": ("b", 1e6),
            "outlier": ("y", 1e7),
            "heavy": ("w", 1e7),
            "weightless": ("w", 0),
        }
        d.loc[0, changes[oddity][0]] = changes[oddity][1]
    fit, dummies = both(["firm"], d=d, **options)
    for kind in "prediction", "confidence":
        same_tables(*(one.predict_interval(panel(1), kind=kind) for one in (fit, dummies)))
    same_tables(fit.diagnostics(d), dummies.diagnostics(d), rtol=1e-6)
    assert_allclose(fit.dfbetas(d), dummies.dfbetas(d)[:, -2:], rtol=1e-6, atol=1e-8)


def test_what_needs_leverages_is_refused_otherwise():
    d, fit = panel(), both(["year", "firm"])[0]
    for method in fit.predict_interval, fit.diagnostics, fit.dfbetas:
        with pytest.raises(ValueError, match="Absorb 'firm' alone"):
            method(d)
    with pytest.raises(ValueError, match="covariance of the absorbed effects"):
        both(["firm"], cov="HC1")[0].predict_interval(d)
    with pytest.raises(ValueError, match="not the rows and weights"):
        both(["firm"])[0].diagnostics(d.assign(firm=d.firm[::-1].to_numpy()))


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize("factors", FACTORS[:2])
@pytest.mark.parametrize("kind", BATCHES)
def test_batches_apply_each_members_own_effects(kind, factors):
    batch, d, y, weights, own = batch_of(kind, factors)
    models = batch_of(kind, factors, lmfast.cp_sweep)[0].at(2)
    results = batch, reloaded(batch), models, reloaded(batch.predictor()), models.predictor()
    predictions = [one.predict(d).reshape(N, -1) for one in results]
    residuals, effects = batch.residuals(d, y).reshape(N, -1), batch.effects(factors[-1])
    if len(factors) == 1:
        intervals = batch.predict_interval(d, kind="confidence")
        diagnostics = batch.diagnostics(d, y, weights=weights)
        dfbetas = batch.dfbetas(d, y, weights=weights).reshape(-1, N, 2)
    alone = []
    for i, (r, rows) in enumerate(own):
        fit, dummies = both(factors, d=rows, weights="w")
        alone.append(fit.effects(factors[-1])["effect"])
        wanted = dummies.predict(rows)
        for values in predictions:
            close(values[rows.index, r], wanted)
        for member in batch[i], batch.predictor()[i], models[i], reloaded(batch[::-1])[-1 - i]:
            close(member.predict(rows), wanted)
        close(residuals[rows.index, r], rows.y - wanted)
        if len(factors) == 1:
            places = N * r + rows.index
            same_tables(intervals, dummies.predict_interval(rows, kind="confidence"), places)
            same_tables(diagnostics, dummies.diagnostics(rows), places)
            close(dfbetas[r, rows.index], dummies.dfbetas(rows)[:, -2:])
    close(effects["effect"], np.concatenate(alone))
    if "gaps" in kind:
        assert np.isnan(predictions[0][d.firm == "f03", 2]).all()
    if len(batch) == 6:
        wanted = np.where(
            np.equal.outer(d.shop.to_numpy(), [1, 0]), predictions[0][:, [1, 0]], np.nan
        )
        for some in reloaded(batch[[4, 0]]), batch.predictor()[[4, 0]]:
            close(some.predict(d), wanted)
        close(batch[[4, 0]].effects(factors[-1])["effect"], np.concatenate([alone[4], alone[0]]))


# Comparing fits


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("a | firm + year", "b + a | year + firm"),
        ("a + b | firm", "a + b | year + firm"),
        ("a | year", "a + b | firm + year + shift"),
        ("a", "a | firm"),
        ("0 + a", "a + b | firm"),
        ("1 | firm", "a | firm"),
    ],
)
def test_f_tests_are_the_dummy_regressions(small, large):
    d = panel().astype({"year": str, "shift": str})
    ours, theirs = (
        lmfast.f_test(*(lmfast.ols(f"y ~ {f.replace('|', bar)}", data=d) for f in (large, small)))
        for bar in "|+"
    )
    same_tables(ours.table(), theirs.table())


def test_f_test_and_compare_refuse_other_factors():
    d = panel().assign(one=np.arange(N) % 4, other=np.arange(N) // 30)

    def fit(right, **options):
        return lmfast.ols(f"y ~ {right}", data=d, **options)

    arrays = [
        fit(terms, absorb=d[key].to_numpy()) for terms, key in [("a", "one"), ("a + b", "other")]
    ]
    for pair in (fit("a | one"), fit("a | other + firm")), arrays:
        with pytest.raises(ValueError, match="absorbs a factor that the larger does not"):
            lmfast.f_test(*pair)
    with pytest.raises(ValueError, match="cannot test absorbed effects"):
        lmfast.f_test(fit("a"), fit("a | firm", cov="HC1"))
    robust = fit("a + b | firm", cov="HC1")
    close(lmfast.f_test(fit("a | firm"), robust).fvalue, robust.tvalues[1] ** 2)
    cells = lmfast.f_test(fit("a | one"), fit("a | one:other"), assume_nested=True)
    close(cells.fvalue, lmfast.f_test(fit("a + C(one)"), fit("a + C(one) * C(other)")).fvalue)

    sweep, dummies = both(["firm"], lmfast.cp_sweep)
    table = lmfast.compare({"sweep": sweep, "ridge": both(["firm"], lmfast.ridge)[0]})
    close(table["cp"][0], dummies.cp[-3:].min())
    for other in dummies, both(["year"], lmfast.pcr)[0]:
        with pytest.raises(ValueError, match="absorb different factors"):
            lmfast.compare({"sweep": sweep, "other": other})


def test_risk_is_the_dummy_regressions():
    d, slopes = panel(), {"a": 1, "b": 0.5}
    ours = lmfast.estimator_mse("~ a + b | firm + year", slopes, 2, data=d, method="cp_sweep")
    theirs = lmfast.estimator_mse(
        "~ C(firm) + C(year) + a + b", slopes, 2, data=d, method="cp_sweep"
    )
    close(ours.coef_variance, theirs.coef_variance[-3:, -2:])
    close(ours.coef_bias, theirs.coef_bias[-3:, -2:])
    close(ours.fit_mse, theirs.fit_mse[-3:])
    close(ours.expected_rss, theirs.expected_rss[-3:])
    simulated = lmfast.estimator_mse(
        d[["a", "b"]], slopes, 2, absorb=d[["firm", "year"]], method="stepwise", replicates=300
    )
    assert_allclose(simulated.fit_mse[-1], ours.fit_mse[-1], rtol=0.03)
    assert_allclose(simulated.expected_rss[-1], ours.expected_rss[-1], rtol=0.03)


@pytest.mark.parametrize("columns", [2, 7])  # with 7, the constant starts a vector of its own
@pytest.mark.parametrize("by", [None, "shop"])
def test_a_new_row_must_keep_the_tie_of_age_period_and_cohort(columns, by):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(1500, columns + 1))).add_prefix("x")
    d["age"], d["period"], d["shop"] = rng.integers(0, [20, 12, 2], (1500, 3)).T
    d["cohort"] = d.period - d.age
    unseen = (d.age == 9) & (d.period == 5)
    terms = "x0 ~ " + " + ".join(d.columns[1 : columns + 1])
    options = {"data": d[~unseen], "by": by, "weights": 10 ** rng.uniform(-3, 3, (~unseen).sum())}
    fit = lmfast.ols(terms + " | age + period + cohort", **options)
    with pytest.warns(lmfast.RankWarning):
        dummies = lmfast.ols(terms + " + C(age) + C(period) + C(cohort)", **options)
    file = io.BytesIO()
    fit.predictor().save(file)
    file.seek(0)
    for model in fit, repickled(fit), lmfast.load(file):
        assert_allclose(model.predict(d[unseen]), dummies.predict(d[unseen]), 1e-8)
        with pytest.warns(lmfast.RankWarning, match="do not determine"):
            assert np.isnan(model.predict(d[unseen].assign(cohort=-3))).all()


def test_f_test_tells_apart_factors_with_the_same_levels_and_counts():
    rng = np.random.default_rng(0)
    (firm, year), (x, y) = np.divmod(np.arange(240), 20), rng.normal(size=(2, 240))
    large = lmfast.ols(x, y + 1e9, absorb=[firm, year])
    assert lmfast.f_test(lmfast.ols(x, y + 1e9, absorb=firm), large).df_num == 19
    with pytest.raises(ValueError, match="cannot be seen to be nested"):
        lmfast.f_test(lmfast.ols(x, y + 1e9, absorb=np.arange(240) % 12), large)


@pytest.mark.parametrize(("weight", "known"), [(1e-4, True), (1e-13, False)])
def test_a_link_of_little_weight_gives_the_right_gap_or_nan(weight, known):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(240, 2)), columns=["x", "y"]).assign(w=1.0)
    d["f"] = rng.integers(15, size=240)
    d["t"] = rng.integers(8, size=240) + 8 * (d.f % 2)
    d.loc[240] = [0, 5, weight, 0, 9]  # the only link, so it is fitted exactly
    fit = lmfast.ols("y ~ x | f + t", data=d, weights="w")
    assert_allclose(fit.coef, lmfast.ols("y ~ x | f + t", data=d[:240]).coef, 1e-10)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predictions, effects = fit.predict(d), fit.effects("t")["effect"]
    assert len(caught) == (0 if known else 2)
    assert_allclose(predictions[240], 5 if known else np.nan, 1e-6)
    assert np.isfinite(predictions[:240]).all()
    assert_array_equal(np.isnan(effects), (np.arange(16) >= 8) & (not known))


def test_a_huge_effect_of_the_smaller_factor_costs_no_digits():
    rng = np.random.default_rng(0)
    keys, (x, y) = list(rng.integers([15, 8], size=(240, 2)).T), rng.normal(size=(2, 240))
    shifted = x + 1e12 * keys[1]
    expected = lmfast.ols(shifted - 1e12 * keys[1], y, absorb=keys).coef
    assert_allclose(lmfast.ols(shifted, y, absorb=keys).coef, expected, 1e-12)


def test_a_multi_index_stands_for_its_cells():
    d = panel()
    fit = lmfast.ols(d.a, d.y, absorb=pd.MultiIndex.from_frame(d[["year", "shift"]]))
    assert_allclose(fit.stderr, lmfast.ols("y ~ a | year:shift", data=d).stderr)
