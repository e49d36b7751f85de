"""statsmodels' names raise errors that give lmfast's, and disturb nothing else."""

import copy
import inspect
import pickle
import pydoc
import re

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.regression.rolling import RollingOLS

import lmfast

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(40, 2)), RNG.normal(size=40), RNG.uniform(1, 2, 40)
FIT = lmfast.ols(X, Y, weights=WEIGHTS)
THEIRS = sm.WLS(Y, sm.add_constant(X), WEIGHTS).fit()


def advice(thing, name):
    with pytest.raises(AttributeError, match="statsmodels' name") as caught:
        getattr(thing, name)
    return str(caught.value)


def test_every_name_of_their_results_is_answered():
    rolled = RollingOLS(Y, sm.add_constant(X), window=10).fit()
    plain = sm.OLS(Y, sm.add_constant(X)).fit()
    for ours, theirs in (FIT, plain), (lmfast.rolling(X, Y, window=10), rolled):
        for name in {"fit", *dir(theirs)}.difference(dir(ours)):
            assert name.startswith("_") or advice(ours, name)
    assert ".coef" in advice(FIT.contrast("x0"), "effect")
    assert ".df_den" in advice(FIT.test("x0"), "df_denom")


@pytest.mark.parametrize(
    "name",
    [
        *("params", "bse", "normalized_cov_params", "rsquared", "rsquared_adj", "llf", "ssr"),
        *("ess", "centered_tss", "scale", "mse_resid", "mse_model", "mse_total", "k_constant"),
        *("resid", "wresid", "resid_pearson", "fittedvalues"),
    ],
)
def test_the_advice_gives_their_value(name):
    code = re.search(r"(?:Use|them:) (fit\..*?)(?:, (?:or|in|of|which) |\.$)", advice(FIT, name))
    value = eval(code[1], {"fit": FIT, "X": X, "y": Y, "weights": WEIGHTS, "np": np})
    assert_allclose(value, getattr(THEIRS, name), rtol=1e-9)


def test_nothing_else_sees_them():
    assert not hasattr(FIT, "params")
    assert not hasattr(lmfast.Fit, "params")
    assert "params" not in {*dir(FIT), *dir(lmfast.Fit), *dict(inspect.getmembers(lmfast.Fit))}
    assert "rsquared" not in pydoc.render_doc(lmfast.Fit)
    assert "coef" in dir(FIT)
    assert not hasattr(lmfast.Fit, "__getattr__")
    for twin in copy.copy(FIT), copy.deepcopy(FIT), pickle.loads(pickle.dumps(FIT)):
        assert_allclose(twin.coef, FIT.coef)
    with pytest.raises(AttributeError, match="Only a rolling fit"):
        _ = FIT.last_residual
    with pytest.raises(AttributeError, match=r"no attribute 'cof'$"):
        _ = FIT.cof


def test_the_package():
    assert "lmfast.ols(X, y)" in advice(lmfast, "OLS")
    assert "added for you" in advice(lmfast, "add_constant")
    with pytest.raises(AttributeError, match=r"no attribute 'osl'$"):
        _ = lmfast.osl


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lmfast.ols(X, Y, cov_type="HC3"), "pass cov="),
        (lambda: lmfast.ols(X, Y, cov="HAC", cov_kwds={"maxlags": 1}), "lags="),
        (lambda: lmfast.ols(X, Y, missing="none"), "Leave it out"),
        (lambda: lmfast.rolling(X, Y, min_nobs=5), "min_obs="),
        (lambda: lmfast.ridge(X, Y, alpha=1), "penalties="),
        (lambda: FIT.conf_int(alpha=0.05), "level=1 - alpha"),
        (lambda: FIT.contrast("x0").conf_int(alpha=0.05), "level=1 - alpha"),
        (lambda: FIT.predict_interval(X, alpha=0.05), "level=1 - alpha"),
        (lambda: FIT.anova(typ=2), "type="),
        (lambda: lmfast.ols(Y, sm.add_constant(X)), "predictors come first"),
        (lambda: lmfast.ols(Y, sm.add_constant(X, prepend=False)), "predictors come first"),
    ],
)
def test_their_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_constant_response_can_still_be_fitted():
    fits = lmfast.ols(Y[:, None], sm.add_constant(X, prepend=False))
    assert list(fits.status) == ["ok", "ok", "exact"]
