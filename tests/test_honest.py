"""The degrees of freedom of a search, tests after selection, and averages."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import autoregressive, close, conditioned, lstsq, regression, unwarned, with_ones
from scipy import optimize

import lmfast
from lmfast.core import progress
from lmfast.methods import search_df, subsets

SEARCHES = {
    "best": lmfast.best_subsets,
    "forward": lmfast.stepwise,
    "backward": lambda *data, **options: lmfast.stepwise(*data, direction="backward", **options),
    "both": lambda *data, **options: lmfast.stepwise(*data, direction="both", **options),
    "bic": lambda *data, **options: lmfast.best_subsets(*data, best_by="bic", **options),
}


def weak(rng, n, p, correlation=0.5):
    X = autoregressive(rng, n, p, correlation)
    return X, X[:, ::4].sum(axis=1) * 3 / n**0.5 + rng.standard_normal(n)


def best_fits(X, Y):
    """Sizes × rows × responses, by brute force."""
    fits = []
    for size in range(X.shape[1] + 1):
        choices = itertools.combinations(range(X.shape[1]), size)
        bases = [np.linalg.qr(with_ones(X[:, list(columns)]))[0] for columns in choices]
        each = np.array([Q @ (Q.T @ Y) for Q in bases])
        best = ((each - Y) ** 2).sum(axis=1).argmin(axis=0)
        fits.append(each[best, :, range(Y.shape[1])].T)
    return np.array(fits)


@pytest.mark.parametrize("slope", [0, 0.5, 3])
def test_on_average_it_finds_the_covariance_and_the_variance(rng, slope):
    X = weak(rng, 20, 5)[0]
    noise = rng.standard_normal((20, 6000))
    Y = slope * X[:, :2].sum(axis=1, keepdims=True) + noise
    fits = best_fits(X, Y)
    df = ((fits - fits.mean(axis=2, keepdims=True)) * noise).sum(axis=1).mean(axis=1)
    paths = [lmfast.best_subsets(X, y, sigma2=1.0) for y in Y.T[:80]]
    for name, truth in ("search_df", df), ("variance", fits.var(axis=2).sum(axis=1)):
        found = np.array([getattr(path, name) for path in paths])
        slack = 0.1 * truth + 3 * found.std(axis=0) / len(found) ** 0.5
        assert (abs(found.mean(axis=0) - truth) < slack).all()


def test_its_standard_error_is_its_spread_over_seeds(rng):
    stats = lmfast.accumulate(*weak(rng, 50, 6))
    paths = [lmfast.stepwise(stats, seed=seed) for seed in range(40)]
    spread = np.std([path.search_df for path in paths], axis=0, ddof=1)
    close(np.mean([path.search_df_se for path in paths], axis=0), spread, rtol=0.4)


@pytest.mark.parametrize("name", ["cp_sweep", "pcr", "pls", "ridge", "lasso", "elastic_net"])
def test_without_a_search_it_is_df(rng, name):
    path = getattr(lmfast, name)(*regression(rng, 40, 5))
    assert np.array_equal(path.search_df, path.df)
    assert not path.search_df_se.any()
    assert path.select("search_cp").index == path.select().index


@pytest.mark.parametrize("name", ["best", "forward", "backward"])
def test_a_choice_that_no_noise_changes_costs_nothing(rng, name):
    X = rng.standard_normal((60, 8))
    path = SEARCHES[name](X, 50 * X[:, 2] + rng.standard_normal(60), force=["x7"])
    assert path.rule == "search_cp"
    assert np.array_equal(path.search_df[[0, 1, -1]], path.df[[0, 1, -1]])
    close(path.variance[[0, 1, -1]], path.sigma2 * path.df[[0, 1, -1]])
    assert path.search_df[2] > path.df[2]
    close(path.variance + path.bias2, path.sigma2 * path.search_cp)


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("p", [6, 30])
def test_the_form_of_the_data_makes_no_difference(rng, name, p):
    (X, y), weights, order = weak(rng, 90, p), rng.uniform(1, 2, 90), rng.permutation(90)
    search, units = SEARCHES[name], 10.0 ** rng.integers(-100, 100, p)
    path = search(X, y, weights=weights, max_size=6)
    tested = path.select_and_test()
    halves = (lmfast.accumulate(X[i], y[i], weights=weights[i]) for i in np.split(order, 2))
    for other in (
        search(sum(halves), max_size=6),
        search((X + 9) * units, y * 1e160, weights=weights, max_size=6),
        pickle.loads(pickle.dumps(search(X, y, weights=weights, max_size=6))),
    ):
        close(other.search_df, path.search_df, rtol=1e-7)
        close(other.select_and_test().tvalues[1:], tested.tvalues[1:], rtol=1e-7)


def test_absorbed_factors_are_as_forced_dummies(rng):
    X, y = weak(rng, 80, 6)
    frame = pd.DataFrame(X, columns=[*"abcdef"]).assign(y=y, g=np.arange(80) % 8)
    within = lmfast.best_subsets("y ~ a + b + c + d + e + f | g", data=frame)
    forced = lmfast.best_subsets("y ~ C(g) + a + b + c + d + e + f", data=frame, force=["C(g)"])
    slack = 4 * np.hypot(within.search_df_se, forced.search_df_se)
    assert (abs(within.search_df - forced.search_df) <= slack).all()
    assert within.search_df[0] == 8


def test_a_runner_up_is_charged_as_the_best_of_its_size(rng):
    X, y = weak(rng, 50, 6)
    one, several = lmfast.best_subsets(X, y), lmfast.best_subsets(X, y, keep=4)
    close(several.search_df, one.search_df[several.size])
    assert several.select().terms == one.select().terms


def test_without_sigma2_the_error_names_cv(rng):
    X, y = regression(rng, 20, 40)
    path = lmfast.stepwise(X, y, max_size=3)
    assert np.isnan(path.search_df).all()
    for call in path.select, path.select_and_test, path.average:
        with pytest.raises(ValueError, match="cv="):
            call()
    assert (lmfast.stepwise(X, y, max_size=3, sigma2=1.0).search_df[1:] > 0).all()


def test_an_exact_fit_is_chosen_and_not_tested(rng):
    X = rng.standard_normal((30, 5))
    path = lmfast.stepwise(X, X[:, 1] - X[:, 3])
    assert path.select().terms == path.average().terms == ("x1", "x3")
    with pytest.raises(ValueError, match="exact"):
        path.select_and_test()


def test_a_printout_shows_its_progress_and_runs_no_search_that_it_does_not_need(rng, monkeypatch):
    (X, y), shown = weak(rng, 40, 5), []
    monkeypatch.setattr(progress.Progress, "show", lambda self, *_: shown.append(self._label))
    assert "search_df" not in repr(lmfast.best_subsets(X, y, cv=3)) + repr(SEARCHES["bic"](X, y))
    assert "repeating the search" not in shown
    assert "search_df" in repr(lmfast.best_subsets(X, y))
    assert "repeating the search" in shown


def test_a_saved_path_keeps_what_it_simulated(rng, monkeypatch):
    path = lmfast.stepwise(*weak(rng, 40, 5))
    expected = path.search_df
    monkeypatch.setattr(search_df, "_ALPHA", 1.0)
    assert np.array_equal(pickle.loads(pickle.dumps(path)).search_df, expected)


# The stand-in for the exact search


def exchanged(path):
    return subsets.exchange(
        subsets.Choice.by_rule(path._models.terms, path._problem, "aic", 0, None), [], 0, False
    )


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_swaps_find_nearly_every_best_subset(rng, correlation):
    paths = [lmfast.best_subsets(*weak(rng, 100, 28, correlation)) for _ in range(10)]
    gaps = np.array([(exchanged(path).residual ** 2 - path.rss) / path.sigma2 for path in paths])
    assert gaps.min() > -1e-9
    assert (gaps < 1e-9).mean() > 0.9
    assert gaps.mean() < 0.1


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_swaps_keep_terms_whole_and_cope_with_aliased_columns(rng, noise):
    frame = pd.DataFrame(rng.standard_normal((90, 4)), columns=[*"abcd"])
    frame = frame.assign(g=rng.choice([*"pqrs"], 90), h=rng.choice([*"uvw"], 90), e=frame.a, k=1.0)
    frame["y"] = frame.b * (frame.g == "q") + frame.c + noise * rng.standard_normal(90)
    path = lmfast.best_subsets("y ~ a + e + k + b * g + c * d + h", data=frame, force=["d"])
    found = exchanged(path)
    assert np.array_equal(found.size, path.size)
    assert np.isclose(found.residual**2, path.rss, rtol=1e-6, atol=0).mean() > 0.85
    names = np.array([term.name for term in path._stats._design.terms])
    for terms in (set(names[flags]) for flags in found.flags):
        assert {"d", *(part for term in terms for part in term.split(":"))} <= terms


def test_the_stand_in_charges_what_the_exact_search_does(rng, monkeypatch):
    X, y = weak(rng, 100, 26)
    quick = lmfast.best_subsets(X, y).search_df
    monkeypatch.setattr(subsets, "_MOST_IF_SOUND", 26)
    close(quick, lmfast.best_subsets(X, y).search_df, rtol=0.05)


@pytest.mark.parametrize(("condition", "searches"), [(10, 81), (1e8, 1)])
def test_the_exact_search_is_repeated_only_where_it_is_quick(rng, monkeypatch, condition, searches):
    search, calls = subsets.search, []
    monkeypatch.setattr(subsets, "search", lambda *given: calls.append(1) or search(*given))
    path = lmfast.best_subsets(conditioned(rng, 100, 14, condition), rng.standard_normal(100))
    assert path.search_df[1] > path.df[1]
    assert len(calls) == searches


@pytest.mark.parametrize("seed", range(4))
def test_the_stand_in_keeps_terms_that_matter_only_together(rng, seed):
    X, terms = rng.standard_normal((200, 30)), {"a": [0], "b": [1], "a:b": [2]}
    X[:, 2], X[:, 4] = X[:, 0] * X[:, 1], X[:, 3] + 0.05 * X[:, 4]
    for mean, size in (3 * X[:, 2], 3), (50 * (X[:, 3] - X[:, 4]), 2):
        y = mean + rng.standard_normal(200)
        for least in 0, size:
            path = lmfast.best_subsets(X, y, terms=terms, min_size=least, max_size=4, seed=seed)
            assert path.search_df[size - least] == size + 1
            close(path.variance[size - least], (size + 1) * path.sigma2)


# Tests after selection


@pytest.mark.parametrize(
    ("name", "n", "options"),
    [
        ("best_subsets", 60, {}),
        ("stepwise", 22, {}),
        ("lasso", 60, {"intercept": False}),
        ("cp_sweep", 60, {"sigma2": 1.0}),
    ],
)
def test_intervals_cover_what_they_are_for(rng, name, n, options):
    X, covered, naive = weak(rng, n, 8)[0], [], []
    mean, design = X[:, 3] * 2 / n**0.5, with_ones(X) if options.get("intercept", 1) else X
    for _ in range(500):
        path = getattr(lmfast, name)(X, mean + rng.standard_normal(n), **options)
        results = path.select_and_test("cp"), path.select("cp").refit()
        for found, result in zip((covered, naive), results, strict=True):
            targets = np.linalg.lstsq(design[:, np.isin(path.names, result.names)], mean, None)[0]
            found.extend(np.prod(result.conf_int() - targets[:, None], axis=1) < 0)
    assert 0.93 < np.mean(covered) < 0.97
    assert np.mean(naive) < np.mean(covered)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_errors_are_those_of_the_information_that_is_left(rng, share):
    X, y = weak(rng, 50, 6)
    X -= X.mean(axis=0)
    tested = lmfast.stepwise(X, y + 3 * X[:, 0], sigma2=2.0).select_and_test(share=share)
    design = with_ones(X[:, [int(term[1:]) for term in tested.terms]])
    errors = np.sqrt(2 * np.linalg.inv(design.T @ design).diagonal())
    close(tested.stderr, np.r_[errors[0], errors[1:] / (1 - share) ** 0.5])
    assert tested.df == np.inf
    assert pickle.loads(pickle.dumps(tested)).terms == tested.terms


def test_nothing_may_be_chosen(rng):
    X, y = regression(rng, 40, 3)
    tested = lmfast.best_subsets(X, y, max_size=0, absorb=np.arange(40) % 4).select_and_test()
    assert tested.terms == ()
    assert "tested after selection" in repr(pickle.loads(pickle.dumps(tested)))


def test_what_cannot_be_tested_is_refused(rng):
    X, y = regression(rng, 40, 3)
    folded = lmfast.stepwise(X, y, cv=4)
    assert folded.select_and_test().terms == lmfast.stepwise(X, y).select_and_test().terms
    for message, call in {
        "chooses none": lmfast.ridge(X, y).select_and_test,
        "Take one": lmfast.cp_sweep(X, np.c_[y, y]).select_and_test,
        "no folds": lambda: folded.select_and_test("cv"),
        "sigma2_at": lmfast.stepwise(X, y, sigma2_at=2).select_and_test,
        "exact": lmfast.stepwise(X, X[:, 0], sigma2=1.0).select_and_test,
        "share": lambda: folded.select_and_test(share=1),
        "needs a nested path": lmfast.lasso(X, y).average,
        "no row was held out": lambda: folded.average().held_out(X, y),
        "Select one model": lambda: folded.average().refit(),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


# Averages


@pytest.mark.parametrize("name", ["cp_sweep", "pcr", "pls", "stepwise"])
@pytest.mark.parametrize("rule", ["cp", "search_cp"])
def test_the_weights_solve_the_quadratic_programme(rng, name, rule):
    for _ in range(5):
        X, y = weak(rng, 40, 9)
        X[:, 5] = X[:, 1] if name == "stepwise" else X[:, 5]
        path = getattr(lmfast, name)(X, y)
        model, df = path.average(rule), path.df if rule == "cp" else path.search_df
        errors = y[:, None] - with_ones(X) @ path.coef.T
        gradient = errors.T @ errors @ model.weights + path.sigma2 * df
        assert model.weights.min() >= 0
        close(model.weights.sum(), 1)
        close(gradient[model.weights > 0], gradient.min())
        close(model.coef, model.weights @ path.coef)
        close(model.rss, ((y - model.predict(X)) ** 2).sum())
        close(model.predictor().predict(X), model.predict(X))
        close(pickle.loads(pickle.dumps(model)).coef, model.coef)


def test_an_average_agrees_with_a_general_solver(rng):
    X, y = weak(rng, 40, 6)
    path = lmfast.cp_sweep(X, y)
    fits = np.column_stack([with_ones(X[:, :k]) @ lstsq(X[:, :k], y)[0] for k in range(7)])
    solved = optimize.minimize(
        lambda w: ((y - fits @ w) ** 2).sum() + 2 * path.sigma2 * w @ np.arange(1, 8),
        np.full(7, 1 / 7),
        bounds=[(0, 1)] * 7,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-13,
    )
    close(path.average().weights, solved.x, atol=1e-5)


@pytest.mark.parametrize("name", ["cp_sweep", "pcr", "pls"])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_batch_averages_as_its_members_do(rng, name, gaps):
    X, y = weak(rng, 40, 5)
    Y, method = y[:, None] + rng.standard_normal((40, 3)), getattr(lmfast, name)
    Y[: 3 * gaps, 1] = np.nan
    models = method(X, Y, missing="drop").average()
    for j, member in enumerate(models):
        alone = method(X, Y[:, j], missing="drop").average()
        close([*models.weights[j], models.rss[j]], [*alone.weights, alone.rss], atol=1e-9)
        close([models.predict(X)[:, j], member.predict(X)], [alone.predict(X)] * 2)


def test_a_member_with_no_noise_estimate_has_no_average(rng):
    X, y = rng.standard_normal((11, 2)), rng.standard_normal(11)
    with unwarned():
        average = lmfast.cp_sweep(X, y, by=np.arange(11) == 0, max_size=0).average()
    assert np.isnan(average.rss).tolist() == [False, True]
