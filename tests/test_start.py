"""Stepwise selection from a given model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lmfast

R = json.loads((Path(__file__).parent / "saved" / "step.json").read_text())
DATA, FORMULA = pd.DataFrame(R["data"]), "y ~ a + b + c + d + e + g + a:g + b:d"
X, y = DATA[[*"abcde"]].to_numpy(), DATA.y.to_numpy()


@pytest.mark.parametrize("walk", R["walks"])
def test_the_steps_are_those_of_r(walk):
    options = {name: walk[name] for name in ("start", "direction", "force", "rule")}
    rss = lmfast.stepwise(FORMULA, data=DATA, **options).rss
    if walk["direction"] != "both":  # R stops where the rule does, and these paths go on
        rss = rss[:: 1 if walk["direction"] == "forward" else -1][: len(walk["rss"])]
    assert_allclose(rss, walk["rss"], rtol=1e-10)


def test_a_dot_is_the_full_model():
    walk = lmfast.stepwise(FORMULA, data=DATA, direction="both", start=".", rule="bic")
    assert walk.size[0] == 10
    assert walk.select().index == len(walk) - 1 > 0
    backward = [lmfast.stepwise(X, y, direction="backward", start=s).terms for s in (".", None)]
    assert backward[0] == backward[1]


def test_start_with_max_size():
    path = lmfast.stepwise(X, y, direction="backward", start=[0, 1, 2], max_size=2)
    assert path.terms == ((), ("x0",), ("x0", "x2"))
    walk = lmfast.stepwise(X, y, direction="both", start=np.array([1, 3]), max_size=2)
    assert (walk.terms[0], walk.size.max()) == (("x1", "x3"), 2)


def test_start_among_more_columns_than_rows(rng):
    wide = rng.standard_normal((40, 300))
    response = wide[:, 7] + rng.standard_normal(40) / 3
    forward, forced = (
        lmfast.stepwise(wide, response, max_size=6, **{how: [250, 3]}) for how in ("start", "force")
    )
    assert forward.terms == forced.terms
    assert_allclose(
        lmfast.stepwise(wide, response, direction="backward", start=range(10)).rss,
        lmfast.stepwise(wide[:, :10], response, direction="backward").rss,
    )
    with pytest.raises(ValueError, match="a model of size 50, which has more columns"):
        lmfast.stepwise(wide, response, direction="backward", start=range(50))
    with pytest.raises(ValueError, match="the full model, which has more columns"):
        lmfast.stepwise(wide, response, direction="both", start=".", sigma2=1)


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_each_fold_starts_there_after_saving_too(direction, tmp_path):
    folds, options = np.arange(60) % 3, {"direction": direction, "start": ["x1", 3]}
    lmfast.stepwise(X, y, cv=folds, **options).save(tmp_path / "path")
    path = lmfast.load(tmp_path / "path")
    first, expected = path[-1 if direction == "backward" else 0], np.empty(60)
    for held in (folds == k for k in range(3)):
        expected[held] = lmfast.ols(X[~held][:, [1, 3]], y[~held]).predict(X[held][:, [1, 3]])
    assert first.terms == ("x1", "x3")
    assert_allclose(first.held_out(X, y), expected)
    assert_allclose(path.cv_mse[first.index], np.mean((y - expected) ** 2))
    assert path.search_df[first.index] == pytest.approx(3)  # nothing was searched for


def test_simulated_searches_start_there():
    slopes, options = [1, 0, 1, 0, 0], {"method": "stepwise", "replicates": 20}
    started, forced = (
        lmfast.estimator_mse(X, slopes, 1, **options, **{how: [1, 3]}) for how in ("start", "force")
    )
    assert_allclose(started.mse, forced.mse)
    # With next to no noise, the true columns stay whatever else does.
    risk = lmfast.estimator_mse(X, slopes, 1e-8, direction="both", start=".", **options)
    assert np.max(risk.mse) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": ["a", "a:g"]}, "start has the interaction 'a:g' without 'g'"),
        ({"start": ["z"]}, "start has the unknown column 'z'"),
        ({"start": ["g[T.q]"]}, "start names only part of the term"),
        ({"start": "g", "force": "a", "max_size": 2}, "start has 3 columns"),
        ({"start": ".", "direction": "both", "max_size": 4}, "start has 10 columns"),
        ({"start": 1.5}, "start must be a list"),
    ],
)
def test_bad_starts_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lmfast.stepwise(FORMULA, data=DATA, **options)
