import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import close, unwarned

import lmfast


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(
        {
            "a": rng.choice(list("pqr"), 90),
            "b": rng.choice(list("uv"), 90),
            "x": rng.standard_normal(90),
            "w": rng.uniform(1, 3, 90),
        }
    )
    return frame.assign(y=frame.x * (frame.a == "p") + (frame.b == "u") + rng.standard_normal(90))


@pytest.mark.parametrize(
    ("kind", "cov"), [(1, "classical"), (2, "classical"), (3, "classical"), (2, "HC3"), (3, "HC3")]
)
@pytest.mark.parametrize("formula", ["y ~ C(a, Sum) * C(b, Sum)", "y ~ C(a, Sum) + x"])
def test_agrees_with_statsmodels(data, formula, kind, cov):
    if kind == 1:  # for which statsmodels ignores the weights
        data["w"] = 1.0
    table = lmfast.ols(formula, data=data, weights="w", cov=cov).anova(kind)
    peer = sm.stats.anova_lm(
        smf.wls(formula, data, weights=data.w).fit(),
        typ=kind,
        robust=None if cov == "classical" else cov,
    ).loc[table["term"]]
    close([table["df"], table["fvalue"], table["pvalue"]], peer[["df", "F", "PR(>F)"]].T)
    if cov == "classical":
        close([table["ss"], table["ms"]], [peer.sum_sq, peer.sum_sq / peer.df])


def test_type_3_never_depends_on_the_coding():
    cells = pd.DataFrame(
        {"a": list("ppppqqqq"), "b": list("uuvvuuvv"), "y": [1, 3, 2, 4, 3, 5, 8, 10]}
    )
    table = lmfast.ols("y ~ C(a, Sum) * C(b, Sum)", data=cells).anova(type=3)
    close([table["ss"][0], table["fvalue"][0]], [32, 16])
    with pytest.raises(ValueError, match=r"C\(a, Sum\)"):
        lmfast.ols("y ~ a * b", data=cells).anova(type=3)
    close(lmfast.ols("y ~ a + b", data=cells).anova(type=3)["ss"][0], 32)


def test_an_empty_cell_loses_a_degree_of_freedom(data):
    data = data[(data.a != "r") | (data.b != "v")]
    with unwarned():
        fit = lmfast.ols("y ~ C(a, Sum) * C(b, Sum)", data=data)
    rss = {terms: lmfast.ols(f"y ~ {terms}", data=data).rss for terms in ("a", "b", "a + b")}
    table = fit.anova(2)
    assert table["df"].tolist() == [2, 1, 1, len(data) - 5]
    close(
        table["ss"],
        [rss["b"] - rss["a + b"], rss["a"] - rss["a + b"], rss["a + b"] - fit.rss, fit.rss],
    )
    with pytest.raises(ValueError, match="empty cell"):
        fit.anova(3)


def test_hypotheses(data):
    fit = lmfast.ols("y ~ a + x", data=data)
    close(fit.test([[0, 1, 0, 0], [0, 2, 0, 0], [0, 0, 1, 0]]).fvalue, fit.test("a").fvalue)
    close(fit.test(["Intercept"]).fvalue, fit.tvalues[0] ** 2)
    close(fit.test({"x": 1}, value=2).fvalue, ((fit.coef[3] - 2) / fit.stderr[3]) ** 2)
    close(
        fit.contrast(pd.Series({"x": 1.0, "Intercept": 0, "a[T.r]": 0, "a[T.q]": 0})).conf_int(),
        fit.conf_int()[3],
    )
    bad = {
        "contradict": ([[0, 1, 0, 0]] * 2, [0, 1]),
        "4 coefficients": ([1, 0],),
        "unknown coefficient 'q'": (["q"],),
        "all zeros": ([0] * 4,),
        "empty": ([],),
        "missing": ([np.nan] * 4,),
    }
    for message, arguments in bad.items():
        with pytest.raises(ValueError, match=message):
            fit.test(*arguments)


def test_collinear_columns_do_not_hide_that_a_row_is_estimable(rng):
    cells = np.array([[1, 0, 0], [0, 1, 0], [-1, -1, 1], [1, 1, 0]])[np.arange(24) % 4]
    for _ in range(200):
        x, step, y = rng.standard_normal((3, 24))
        X = np.column_stack([x, x + 1e-4 * step, cells, cells @ [0.5, -0.5, 1]])
        with unwarned():
            fit = lmfast.ols(X, y, intercept=False)
            assert not np.isnan(fit.predict(X + 16 * (np.arange(6) < 2))).any()
