import numpy as np
import pytest
from helpers import close, regression

import lmfast

OPTIONS = {
    "cp_sweep": {},
    "pcr": {},
    "ridge": {"penalties": [100, 3]},
    "pls": {"max_size": 3},
    "lasso": {"penalties": [0.8, 0.1]},
    "stepwise": {"direction": "backward"},
    "best_subsets": {"max_size": 2},
}
SLOPES = np.array([1, -0.5, 0, 0.2])


@pytest.mark.parametrize("method", OPTIONS)
@pytest.mark.parametrize("intercept", [True, False])
def test_against_simulation_on_the_rows(rng, method, intercept):
    X, _ = regression(rng, 25, 4, correlation=0.7)
    options, mean = OPTIONS[method] | {"intercept": intercept}, 3 * intercept + X @ SLOPES
    risk = lmfast.estimator_mse(X, SLOPES, 4.0, method=method, replicates=2000, **options)
    paths = [
        getattr(lmfast, method)(X, mean + 2 * rng.standard_normal(25), sigma2=4.0, **options)
        for _ in range(600)
    ]
    coef = np.array([path.coef for path in paths])
    errors = coef[..., intercept:] - SLOPES
    fit_errors = ((coef[..., intercept:] @ X.T + coef[..., :1] * intercept - mean) ** 2).sum(
        axis=-1
    )
    samples = [
        (risk.mse, (errors**2).sum(axis=-1)),
        (risk.coef_bias, errors),
        (risk.fit_mse, fit_errors),
        (risk.expected_rss, [path.rss for path in paths]),
    ]
    if method in ("cp_sweep", "pcr", "ridge"):  # for which Cp is unbiased
        samples.append((risk.fit_mse, [4 * path.cp for path in paths]))
    for expected, draws in samples:
        assert (
            abs(np.mean(draws, 0) - expected)
            <= 4.5 * np.std(draws, 0) / np.sqrt(600) + 0.02 * (risk.mse_se.any()) + 1e-9
        ).all()
    close(risk.mse, risk.coef_variance.sum(axis=1) + (risk.coef_bias**2).sum(axis=1))


def test_least_squares(rng):
    X, _ = regression(rng, 25, 4)
    risk = lmfast.estimator_mse(X, SLOPES, 4.0)
    close(risk.coef_variance[0], 4 * np.linalg.inv(24 * np.cov(X.T)).diagonal())
    close([risk.bias2, risk.fit_mse, risk.expected_rss, risk.size], [[0], [20], [80], [4]])


def test_a_walk_both_ways_is_assessed_where_it_ends(rng):
    X, _ = regression(rng, 25, 4)
    truth = {"x3": 0.2, "x1": -0.5, "x0": 1}
    risk = lmfast.estimator_mse(X, truth, 4.0, method="stepwise", direction="both")
    ends = [
        lmfast.stepwise(X, X @ SLOPES + 2 * rng.standard_normal(25), direction="both")[-1]
        for _ in range(500)
    ]
    losses = [np.sum((model.coef[1:] - SLOPES) ** 2) for model in ends]
    close(risk.mse, [np.mean(losses)], atol=5 * np.std(losses) / np.sqrt(500))


def test_default_grids_wide_data_and_errors(rng):
    X, _ = regression(rng, 12, 20)
    for method in "ridge", "lasso":
        risk = lmfast.estimator_mse(X, np.ones(20), 1.0, method=method, replicates=10)
        assert len(risk.penalty) == 100
        assert np.isfinite(risk.mse).all()
    for message, arguments in {
        "each of the 20": {"slopes": [1]},
        "method must be": {"method": "lars"},
        "unknown option: 'cv'": {"cv": 3},
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            lmfast.estimator_mse(**{"X": X, "slopes": np.ones(20), "sigma2": 1.0} | arguments)
