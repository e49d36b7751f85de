"""Each public function's call on a case, and its fastest peer's.

A job gives those two calls, the peer's being None if it has none. It gives None if it cannot be
done on the case. A peer's time includes getting an array from the same source.
"""

import io

import numpy as np
import polars as pl
import polars_ds
from ikpls.numpy import PLS
from sklearn import decomposition, linear_model

import lmfast
from survey import peers

JOBS = {}


def job(name, needs=lambda case: True):
    def register(build):
        JOBS[name] = lambda case: build(case) if needs(case) else None
        return build

    return register


def tall(case):
    return case.n > 2 * case.p + 10


def rows(case):
    return case.form != "statistics"


def tall_rows(case):
    return tall(case) and rows(case)


def tall_in_memory(case):
    return tall(case) and case.in_memory


def call(case, function, y=None, columns=None, **options):
    """Our call, and a function that gives a peer its X."""
    held = case.hold(y, **columns or {})
    data, shared = held.data, held.options
    if case.form == "statistics":
        data, shared = [lmfast.accumulate(*data, **shared)], {"threads": case.threads}
    load = held.load if case.kind != "gappy" else lambda: np.nan_to_num(held.load())
    return lambda: function(*data, **shared, **options), load


def fitted(case, function=lmfast.ols, **options):
    return call(case, function, **options)[0]()


def own_rows(case, method):
    """The call of a fit's method that takes the fitted rows again."""
    held = case.hold()
    bound = getattr(fitted(case), method)
    data = held.rows if case.form == "formula" else held.data
    return lambda: bound(*data, weights=held.options.get("weights")), held.load


def few(case):
    return min(10, case.p, case.n // 3)


def how_many(case):
    """A number of responses, from 2 to as many as make a few million values."""
    most = max(3, 4e6 / case.n)
    return int(np.exp(np.random.default_rng(case.seed).uniform(np.log(2), np.log(most))))


@job("accumulate", rows)
def _(case):
    ours, X = call(case, lmfast.accumulate)
    return ours, lambda: np.cov(X().T, case.y)


@job("ols", tall)
def _(case):
    ours, X = call(case, lmfast.ols)
    return lambda: ours().pvalues, lambda: peers.fit(X(), case.y)


@job("ols, printed")
def _(case):
    ours, _ = call(case, lmfast.ols)
    return lambda: repr(ours()), None


@job("ols, HC3", tall_rows)
def _(case):
    ours, X = call(case, lmfast.ols, cov="HC3")
    return lambda: ours().stderr, lambda: peers.hc3(X(), case.y)


@job("ols, clustered", tall_rows)
def _(case):
    keys = case.keys(10)
    ours, X = call(case, lmfast.ols, columns={"clusters": keys}, cov="cluster")
    return lambda: ours().stderr, lambda: peers.clustered(X(), case.y, keys)


@job("ols, HAC", tall_rows)
def _(case):
    ours, _ = call(case, lmfast.ols, cov="HAC", lags=4)
    return lambda: ours().stderr, None


@job("ols, absorbing", tall_rows)
def _(case):
    keys = case.keys(10)
    ours, X = call(case, lmfast.ols, columns={"absorb": keys})
    return lambda: ours().stderr, lambda: peers.within(X(), case.y, keys)


@job("ols, groups", lambda case: tall(case) and case.p <= 100)
def _(case):
    keys = case.keys(5 * case.p + 20)
    ours, _ = call(case, lmfast.ols, columns={"by": keys})
    frame = pl.from_numpy(case.X, orient="row")
    fit = polars_ds.lin_reg(*frame.columns, target="y", add_bias=True)
    frame = frame.with_columns(y=case.y, key=keys)
    return lambda: ours().coef, lambda: frame.group_by("key").agg(fit)


@job("ols, responses", tall_in_memory)
def _(case):
    Y = case.responses(how_many(case))
    ours, X = call(case, lmfast.ols, Y)
    return lambda: ours().pvalues, lambda: peers.fit(X(), Y)


@job("ols, responses, HC3", tall_in_memory)
def _(case):
    Y = case.responses(how_many(case))
    ours, X = call(case, lmfast.ols, Y, cov="HC3")
    return lambda: ours().stderr, lambda: peers.hc3(X(), Y)


@job("moderate and top", tall_in_memory)
def _(case):
    fits = fitted(case, y=case.responses(how_many(case) + 2))
    return lambda: fits.moderate().contrast("x0").top(), None


@job("rolling", lambda case: tall_in_memory(case) and case.n * case.p**2 < 3e7)
def _(case):
    window = 2 * case.p + 5
    ours, _ = call(case, lmfast.rolling, window=window)
    frame = pl.from_numpy(case.X, orient="row")
    fit = polars_ds.rolling_lin_reg(*frame.columns, target="y", window_size=window, add_bias=True)
    frame = frame.with_columns(y=case.y)
    return lambda: ours().coef, lambda: frame.select(fit)


@job("screen", lambda case: case.in_memory and case.form != "formula")
def _(case):
    ours, X = call(case, lmfast.screen)
    return lambda: ours().tvalues, lambda: peers.screen(X(), case.y)


@job("screen, all pairs", lambda case: case.in_memory and case.form != "formula")
def _(case):
    Y = np.random.default_rng(0).random((case.n, min(how_many(case), 2000)))
    ours, X = call(case, lmfast.screen, Y, max_pvalue=1e-5)
    return ours, lambda: np.nonzero(peers.screen(X(), Y) > 20 / case.n)


@job("predict", tall_in_memory)
def _(case):
    fit, held = fitted(case), case.hold()
    coef = np.nan_to_num(fit.coef)
    return lambda: fit.predict(*held.rows, missing="drop"), lambda: held.load() @ coef[1:] + coef[0]


@job("predict_interval", tall_in_memory)
def _(case):
    fit, held = fitted(case), case.hold()
    return (
        lambda: fit.predict_interval(*held.rows, missing="drop"),
        lambda: peers.prediction_interval(held.load(), fit.coef, fit.vcov),
    )


@job("diagnostics", tall_in_memory)
def _(case):
    ours, X = own_rows(case, "diagnostics")
    return ours, lambda: peers.diagnostics(X(), case.y)


@job("dfbetas", tall_in_memory)
def _(case):
    return own_rows(case, "dfbetas")[0], None


@job("residual_tests", tall_in_memory)
def _(case):
    return own_rows(case, "residual_tests")[0], None


@job("anova, vif and tests", lambda case: tall(case) and case.p > 1)
def _(case):
    fit = fitted(case)
    return lambda: (fit.anova(2), fit.vif(), fit.test("x0 = x1").pvalue), None


@job("save and load")
def _(case):
    fit = fitted(case)

    def ours():
        fit.save(file := io.BytesIO())
        file.seek(0)
        return lmfast.load(file)

    return ours, None


@job("cp_sweep", tall)
def _(case):
    ours, X = call(case, lmfast.cp_sweep)
    return lambda: ours().cp, lambda: np.linalg.cholesky(np.cov(X().T, case.y))


@job("cp_sweep, leave-one-out", tall_rows)
def _(case):
    return call(case, lmfast.cp_sweep, cv="loo")[0], None


@job("pcr")
def _(case):
    ours, X = call(case, lmfast.pcr, max_size=few(case))
    return lambda: ours().coef, lambda: decomposition.PCA(few(case)).fit(X())


@job("pls")
def _(case):
    ours, X = call(case, lmfast.pls, max_size=few(case))
    algorithm = 2 if case.n > 5 * case.p else 1
    return lambda: ours().coef, lambda: PLS(algorithm).fit(X(), case.y, few(case))


@job("pls, 5 folds", rows)
def _(case):
    return call(case, lmfast.pls, max_size=few(case), cv=5)[0], None


@job("ridge")
def _(case):
    ours, X = call(case, lmfast.ridge, penalties=[1])
    return lambda: ours().coef, lambda: linear_model.Ridge().fit(X(), case.y)


@job("ridge, leave-one-out", lambda case: case.in_memory)
def _(case):
    penalties = np.geomspace(1e3, 1e-2, 20)
    ours, X = call(case, lmfast.ridge, penalties=penalties, cv="loo")
    return ours, lambda: linear_model.RidgeCV(penalties).fit(X(), case.y)


@job("lasso", lambda case: min(case.n, case.p) < 500)
def _(case):
    ours, X = call(case, lmfast.lasso)
    options = {"Gram": "auto", "method": "lasso", "max_iter": 10 * case.p}
    return lambda: ours().coef, lambda: linear_model.lars_path(X(), case.y, **options)


@job("elastic_net", lambda case: case.n * case.p < 2e6)
def _(case):
    ours, X = call(case, lmfast.elastic_net)
    return lambda: ours().coef, lambda: linear_model.enet_path(X(), case.y, eps=1e-2)


@job("stepwise")
def _(case):
    ours, X = call(case, lmfast.stepwise, max_size=few(case))
    peer = linear_model.OrthogonalMatchingPursuit(n_nonzero_coefs=few(case))
    return lambda: ours().rss, lambda: peer.fit(X(), case.y)


@job("best_subsets and select", lambda case: tall(case) and case.p <= 30)
def _(case):
    ours, _ = call(case, lmfast.best_subsets)
    return lambda: ours().select().coef, None


@job("select_and_test and average", tall)
def _(case):
    path = fitted(case, lmfast.cp_sweep)
    return lambda: (path.select_and_test().pvalues, path.average().coef), None
