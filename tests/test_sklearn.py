import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import close, regression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import lmfast
import lmfast.sklearn as adapters


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning", "ignore::lmfast.SelectionWarning")
@parametrize_with_checks([getattr(adapters, name)() for name in adapters.__all__])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_they_give_the_models_of_the_functions(rng):
    X, y = regression(rng, 80, 6)
    w = rng.uniform(1, 2, 80)
    close(
        adapters.OLSRegressor().fit(X, y, w).predict(X), LinearRegression().fit(X, y, w).predict(X)
    )
    pairs = {
        "PCR": lmfast.pcr,
        "PLS": lmfast.pls,
        "Ridge": lmfast.ridge,
        "Lasso": lmfast.lasso,
        "Subset": lmfast.best_subsets,
    }
    for name, method in pairs.items():
        for rule, cv in ("bic", None), ("cv1se", 4):
            fitted = getattr(adapters, f"{name}Regressor")(rule=rule, cv=cv).fit(X, y, w)
            close(fitted.predict(X), method(X, y, weights=w, cv=cv).select(rule).predict(X))


def test_constant_weights_change_nothing(rng):
    X, y = rng.standard_normal((30, 50)), rng.standard_normal(30)
    plain, weighted = (adapters.LassoRegressor().fit(X, y, w) for w in (None, np.full(30, 2)))
    close(weighted.coef_, plain.coef_)


@pytest.mark.heavy
def test_a_pipeline_in_a_grid_search_in_workers(rng):
    X = pd.DataFrame(rng.standard_normal((200, 6)), columns=list("abcdef"))
    y = X.b - X.e + 0.3 * rng.standard_normal(200)
    pipeline = make_pipeline(adapters.SubsetRegressor(rule="bic"), adapters.OLSRegressor())
    search = GridSearchCV(
        pipeline, {"subsetregressor__max_size": [1, 2]}, n_jobs=2, error_score="raise"
    ).fit(X, y)
    assert list(search.best_estimator_[0].get_feature_names_out()) == ["b", "e"]
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert {
            info["threads"]
            for info in joblib.Parallel(2)(joblib.delayed(lmfast.info)() for _ in range(2))
        } == {1}
    assert np.isfinite(search.predict(X)).all()
