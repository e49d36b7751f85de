from collections import deque

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import close, needs_workers, regression
from sklearn import config_context
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import ElasticNet, LinearRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
)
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
        "ElasticNet": lmfast.elastic_net,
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


@needs_workers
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


def test_a_given_number_of_components_and_their_scores(rng):
    X, y = regression(rng, 40, 60)
    theirs = PLSRegression(3).fit(X, y)
    ours = adapters.PLSRegressor(3).set_output(transform="pandas").fit(X, y)
    close(ours.predict(X), theirs.predict(X))
    close(abs(ours.transform(X)) * (39 / 40) ** 0.5, abs(theirs.transform(X)))  # divisor n - 1
    assert list(ours.transform(X)) == ["plsregressor0", "plsregressor1", "plsregressor2"]
    theirs = make_pipeline(PCA(4, svd_solver="full"), LinearRegression()).fit(X, y)
    ours = adapters.PCRRegressor(4, scale=False)
    close(abs(ours.fit_transform(X, y)), abs(theirs[0].transform(X)))
    close(ours.predict(X), theirs.predict(X))
    with pytest.raises(ValueError, match="leave out rule"):
        adapters.PLSRegressor(2, rule="cp").fit(X, y)
    with pytest.raises(ValueError, match="n_features = 3"):
        adapters.PLSRegressor(7).fit(X[:, :3], y)
    with pytest.warns(lmfast.RankWarning, match="only 3 components"):
        assert adapters.PCRRegressor(4).fit(X[:, [0, 1, 2, 2]], y).n_components_ == 3


@pytest.mark.parametrize("name", ["PCR", "PLS"])
def test_components_are_cross_validated_on_wide_data(rng, name):
    X, y = regression(rng, 25, 60)
    fitted = getattr(adapters, f"{name}Regressor")().fit(X, y)
    assert fitted.path_.rule == "cv"
    assert fitted.n_components_ == getattr(lmfast, name.lower())(X, y, cv="loo").select().size


@pytest.mark.parametrize("name", sorted(set(adapters.__all__) - {"OLSRegressor"}))
def test_splits_in_any_form(rng, name):
    (X, y), groups, estimator = regression(rng, 36, 3), np.arange(36) % 9, getattr(adapters, name)
    splits, labels = list(GroupKFold(3).split(X, y, groups)), np.empty(36)
    for fold, (_, test) in enumerate(splits):
        labels[test] = fold
    expected = estimator(cv=labels).fit(X, y).path_.cv_mse
    close(estimator(cv=GroupKFold(3)).fit(X, y, groups=groups).path_.cv_mse, expected)
    masks = np.array([(labels != fold, labels == fold) for fold in range(3)])
    for cv in splits, tuple(splits), iter(splits), deque(splits), masks:
        close(estimator(cv=cv).fit(X, y).path_.cv_mse, expected)


def test_groups_are_routed_and_scored_as_scikit_learn_does(rng):
    (X, y), groups = regression(rng, 36, 5), rng.integers(9, size=36)
    expected = cross_val_predict(PLSRegression(2), X, y, groups=groups, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        estimator = adapters.PLSRegressor(2, cv=GroupKFold(3)).set_fit_request(groups=True)
        make_pipeline(estimator).fit(X, y, groups=groups)
    close(estimator.model_.held_out(X, y), expected)


def test_splits_that_are_no_partition_are_refused(rng):
    X, y = regression(rng, 20, 3)
    halves = list(KFold(2).split(X))
    for cv, message in [
        (TimeSeriesSplit(3), "does not part the rows"),
        (halves * 2, "row 0 is held out twice"),
        (halves[:1], "row 10 is never held out"),
        ([([0], [20])], "not a pair of training and test rows"),
        (iter([]), "serves one fit only"),
        (GroupKFold(2), "groups"),
    ]:
        with pytest.raises(ValueError, match=message):
            adapters.RidgeRegressor(cv=cv).fit(X, y)
    with pytest.raises(ValueError, match="groups is for a splitter"):
        adapters.RidgeRegressor(cv=3).fit(X, y, groups=np.arange(20))


@pytest.mark.parametrize("name", ["Ridge", "PCR", "PLS"])
def test_each_of_many_responses_chooses_as_it_would_alone(rng, name):
    X, y = regression(rng, 30, 40)
    Y, estimator = (
        np.column_stack([y, X[:, 0] + rng.standard_normal(30)]),
        getattr(adapters, f"{name}Regressor"),
    )
    alone = [estimator().fit(X, column).predict(X) for column in Y.T]
    close(estimator().fit(X, Y).predict(X), np.transpose(alone))


def test_the_scores_of_many_responses(rng):
    X, y = regression(rng, 40, 8)
    Y = np.column_stack([y, 5 * X[:, 0], X[:, 3]]) + rng.standard_normal((40, 3))
    theirs = PLSRegression(2, scale=False, tol=1e-24, max_iter=5000).fit(X, Y)
    ours = adapters.PLSRegressor(2, joint=True, scale=False).fit(X, Y)
    close(ours.predict(X), theirs.predict(X), 1e-7)
    close(abs(ours.transform(X)), abs(theirs.transform(X)), 1e-7)
    assert adapters.PLSRegressor(joint=True).fit(X, Y).path_.rule == "cv"
    close(*(adapters.PCRRegressor(3).fit_transform(X, responses) for responses in (y, Y)))
    with pytest.raises(ValueError, match="components of its own"):
        adapters.PLSRegressor(2).fit_transform(X, Y)


def test_the_elastic_net_is_scikit_learns(rng):
    X, y = regression(rng, 30, 12)
    theirs = ElasticNet(0.2, l1_ratio=0.3, tol=1e-14, max_iter=10**5).fit(X, y)
    ours = adapters.ElasticNetRegressor(l1_ratio=0.3, penalties=[0.2], scale=False).fit(X, y)
    close(ours.coef_, theirs.coef_, 1e-7)
    close(ours.intercept_, theirs.intercept_, 1e-7)
