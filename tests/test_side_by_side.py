"""compare, given fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import close, copies
from statsmodels.datasets import grunfeld

import lmfast

FIRMS = grunfeld.load_pandas().data


def fitted(formula, **options):
    return lmfast.ols(formula, data=FIRMS, **options)


@pytest.fixture(scope="module")
def table():
    panel = fitted("invest ~ capital | firm", cov="cluster", clusters="firm")
    return lmfast.compare({"a": fitted("invest ~ value + capital", cov="HC1"), "b": panel})


def test_the_numbers_are_statsmodels(table):
    theirs = smf.ols("invest ~ value + capital", FIRMS).fit(cov_type="HC1")
    pairs = np.column_stack([theirs.params, theirs.bse]).ravel()
    close(table["a"][:-1], [*pairs, theirs.nobs, theirs.rsquared, theirs.rsquared_adj])
    dummies = smf.ols("invest ~ capital + firm", FIRMS).fit()
    frame = table.to_pandas().set_index(["term", "statistic"])["b"]
    close(frame[[("capital", "coef"), ("", "r2")]], [dummies.params["capital"], dummies.rsquared])
    assert table.to_polars()["b"][:4].null_count() == 4


def test_the_layout(table):
    rows = [line.split() for line in repr(table).splitlines()]
    assert rows[2] == ["a", "b"]
    assert rows[4:6] == [["Intercept", "-38.41005"], ["(10.42737)"]]
    assert rows[11] == ["Rows", "220", "220"]
    assert rows[15:17] == [["Covariance", "HC1", "clustered"], ["Absorbed", "firm"]]
    assert "11 clusters" in repr(table)
    for text in table.to_markdown(), table.to_latex(), table._repr_html_():
        assert text.index("38.41005") < text.index("(10.42737)") < text.index("HC1")


def test_it_is_saved_in_that_layout(table):
    for copy in copies(table):
        assert (copy, repr(copy), copy.to_latex()) == (table, repr(table), table.to_latex())


def test_terms_keep_each_fits_order():
    formulas = "0 + value + year", "value + capital + year", "I(value**2)"
    table = lmfast.compare({f: fitted(f"invest ~ {f}") for f in formulas})
    assert table["term"][:10:2].tolist()[:4] == ["Intercept", "value", "capital", "year"]
    assert "For '0 + value + year'. R-squared is uncentered" in repr(table)


def test_what_differs_is_said():
    with pytest.warns(lmfast.RankWarning):
        aliased = fitted("value ~ year + I(2 * year)", weights="capital")
    table = lmfast.compare({"term": fitted("invest ~ year"), "pvalue": aliased})
    rows = [line.split() for line in repr(table).splitlines()]
    assert list(table) == ["term", "statistic", "term_", "pvalue"]
    assert ["Response", "invest", "value"] in rows
    assert ["Weighted", "yes"] in rows
    assert "For 'pvalue'. Aliased, and left out" in repr(table)


def test_refusals():
    fit, path = fitted("invest ~ value"), lmfast.stepwise("invest ~ value", data=FIRMS)
    for results, message in [
        ({"a": fit, "b": path}, "'a' is a fit and 'b' is a path"),
        ({"a": fitted("invest ~ value", by="firm")}, "'a' is a batch of 11"),
        ({"a": path[1]}, "refit"),
        ([fit], "takes a dict"),
    ]:
        with pytest.raises(TypeError, match=message):
            lmfast.compare(results)
    with pytest.raises(TypeError, match="Leave them out"):
        lmfast.compare({"a": fit}, "cp")
    with pytest.raises(ValueError, match="empty"):
        lmfast.compare({})


def test_another_baseline_is_noted(rng):
    rows = pd.DataFrame({"g": [*"pqr"] * 9, "y": rng.standard_normal(27)})
    fits = {level: lmfast.ols("y ~ g", data=rows[rows.g != level]) for level in "pq"}
    fits["all"] = lmfast.ols("y ~ g", data=rows)
    assert "different columns for 'g'" in " ".join(lmfast.compare(fits).notes)
