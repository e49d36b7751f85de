"""A predictor predicts as its model does, from little, and gives away no rows."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import bytes_of, close, regression, unwarned

import lmfast


def numbers_in(predictor):
    arrays = np.load(io.BytesIO(bytes_of(predictor)))
    return np.concatenate([x.ravel() for x in arrays.values() if x.dtype == float])


def test_a_calibration_ships_without_its_spectra(rng):
    X, y = rng.standard_normal((300, 2000)).cumsum(axis=1), rng.standard_normal(300)
    model = lmfast.pls(X, y, max_size=8).at(5)
    predictor = pickle.loads(pickle.dumps(model.predictor()))
    assert len(pickle.dumps(predictor)) < 50 * X.shape[1]
    close(predictor.coef, model.coef)
    close(predictor.predict(X + 1), model.predict(X + 1))


def test_only_the_columns_in_use_are_asked_for(rng):
    X = pd.DataFrame(rng.standard_normal((50, 5)), columns=[*"abcde"])
    model = lmfast.best_subsets(X, X.b - X.d + 0.1 * rng.standard_normal(50)).at(2)
    predictor, expected = model.predictor(), model.predict(X)
    assert list(predictor.names) == ["Intercept", "b", "d"]
    close(predictor.coef, model.coef[[0, 2, 4]])
    spoilt = X.assign(a=np.nan)
    for data in X[["d", "b"]], pl.from_pandas(spoilt), spoilt.to_numpy(), X[["b", "d"]].to_numpy():
        close(predictor.predict(data), expected)
    with pytest.raises(ValueError, match="'d'"):
        predictor.predict(X[["a", "b"]])
    with pytest.raises(ValueError, match="3 columns"):
        predictor.predict(np.ones((4, 3)))


def test_the_empty_model_predicts_the_mean(rng):
    X, y = regression(rng, 20, 3)
    close(lmfast.cp_sweep(X, y).at(0).predictor().predict(X), np.full(20, y.mean()))


def test_a_formulas_unused_terms_are_left_behind(twelve):
    secret = np.arange(12.0) ** 3 + 0.123
    path = lmfast.cp_sweep("y ~ scale(x) + h + g + I(secret * 1)", data=twelve.replace("c", "rare"))
    predictor = path.at(2).predictor()
    close(predictor.predict(twelve[["x", "h"]]), path.at(2).predict(twelve.replace("c", "rare")))
    assert b"rare" not in pickle.dumps(predictor)
    assert secret[5].tobytes() not in pickle.dumps(predictor)
    with pytest.raises(ValueError, match="depends on the other rows"):
        path[-1].predictor()


def test_digits_are_kept_far_from_the_origin(rng):
    steps = rng.integers(1000, size=40)
    predictor = lmfast.ols(1e15 + steps, 3.0 * steps).predictor()
    close(predictor.predict(1e15 + np.array([1.0, 2])), [3, 6], rtol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("responses", [(), (5,)])
def test_a_large_mean_is_rounded_into_a_prediction_only_once(rng, order, responses):
    X, y = rng.standard_normal((900, 200)).copy(order), rng.integers(-99, 99, (900, *responses))
    fit, expected = lmfast.ols(X, y + 1.5 * 2**40), lmfast.ols(X, y).predict(X)
    for model in fit, fit.predictor():
        close(model.predict(X) - 1.5 * 2**40, expected, rtol=0, atol=2 * np.spacing(2.0**40))


def test_what_depends_on_an_aliased_column_is_nan(rng):
    X, y = regression(rng, 30, 2)
    X = np.column_stack([X, X.sum(axis=1)])
    with unwarned():
        fit = lmfast.ols(X, y)
    new = X[:3] + np.array([[0, 0, 0], [0, 0, 1e-6], [5, 1, 6]])
    with pytest.warns(lmfast.RankWarning, match="1 of 3"):
        predicted = fit.predictor().predict(new)
    close(predicted[[0, 2]], fit.predict(new[[0, 2]]))
    assert np.isnan(predicted[1])


@pytest.mark.parametrize("n", [1, 2, 5])
def test_few_rows_cannot_be_read_from_it(rng, n):
    X, y = rng.standard_normal((n, 40)), rng.standard_normal(n)
    with unwarned():
        held = numbers_in(lmfast.ols(X, y).predictor())
    assert len(held) < 7 * X.shape[1]
    assert not np.isclose(held[:, None], np.r_[X.ravel(), X.mean(axis=0)], rtol=1e-9).any()


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"freq": [2, 1, 1, 1, 1]}])
def test_a_member_of_one_row_is_blank(options):
    X, y = np.array([[31.25, 1, 2, 4, 6], [77.5, 5, 3, 9, 1]]).T, [1234.5, 1, 2, 7, 3]
    with unwarned():
        alone = lmfast.ols(X, y, by=[0, 1, 1, 1, 1], **options).predictor()[0]
    assert np.isnan([*alone.coef, *alone.predict(X[:1])]).all()
    assert set(np.nan_to_num(numbers_in(alone)).round(9)) == {0}


def test_a_broken_relation_is_seen_among_columns_that_are_nearly_equal():
    t = 1e7 + np.arange(50.0)
    with unwarned():
        fit = lmfast.ols(np.column_stack([t, t + 60, t + 120]), np.sin(t), intercept=False)
        new = 1e7 + np.array([[0, 60, 120], [0, 60, 121.0]])
        assert np.isnan(fit.predict(new)).tolist() == [False, True]
        close(fit.predictor().predict(new), fit.predict(new), rtol=1e-7)


def test_the_knots_of_an_unused_spline_are_left_behind(twelve):
    path = lmfast.cp_sweep("y ~ scale(x) + bs(z, df=4)", data=twelve)
    assert b"knots" in pickle.dumps(path[2].predictor())
    assert b"knots" not in pickle.dumps(path[1].predictor())


def test_a_batch_has_members(rng):
    X, y = regression(rng, 60, 2)
    fits = lmfast.ols(X, y, by=np.arange(60) % 3)
    close(fits.predictor().get(2).predict(X), fits.get(2).predict(X))
    assert list(fits.predictor().table()) == [*fits.table()][:3]
