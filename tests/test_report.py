import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import close, regression

import lmfast

NAMES = ["<script>", "$x$", "_hidden", r"$\bad{$"]


@pytest.fixture
def data(rng):
    X, y = regression(rng, 90, 4)
    yield pd.DataFrame(X, columns=NAMES), pd.Series(y, name="<b>&")
    plt.close("all")


def test_the_printed_fit(d):
    lines = str(lmfast.ols("y ~ x", data=d)).splitlines()
    assert lines[0] == "Least squares: y ~ x"
    assert lines[2].split() == ["term", "coef", "stderr", "tvalue", "pvalue", "lower", "upper"]
    assert lines[5].split() == ["x", "0.886", "0.232", "3.82", "0.0188", "0.241", "1.530"]
    assert len({len(line) for line in lines[2:6]}) == 1
    assert "F = 14.561 on 1 and 4 df, p = 0.0188." in lines


def test_tables_convert_and_shorten(data):
    table = lmfast.ols(*data).diagnostics(*data)
    close(table.to_pandas(), table.to_polars().to_numpy())
    close(table.to_pandas()["leverage"], table["leverage"])
    assert table == lmfast.ols(*data).diagnostics(*data)
    assert pd.DataFrame(table).shape == (90, 8)
    assert "20 of 90 rows" in str(table)
    assert len(str(table).splitlines()) < 30


def test_names_stay_text_in_html(data):
    fit, path = lmfast.ols(*data), lmfast.stepwise(*data)
    for result in (
        fit,
        fit.anova(),
        path,
        path[2],
        lmfast.accumulate(*data),
        lmfast.screen(*data),
        lmfast.ols(data[1], data[0]),
    ):
        page = result._repr_html_()
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
        assert "<b>" not in page


def test_the_diagnostic_plots(data):
    axes = lmfast.ols(*data).diagnostics(*data).plot()
    assert [len(ax.lines[0].get_xdata()) for ax in axes.flat] == [90] * 4


def printed(**columns):
    table = lmfast.Table({name: np.array(values) for name, values in columns.items()})
    return [line.split() for line in repr(table).splitlines()[2:]]


def test_a_column_has_one_style():
    assert printed(pvalue=[0.0277, 2.4e-16, np.nan]) == [["0.0277"], ["<0.0001"], ["-"]]
    assert printed(pvalue=[3e-5, 2.4e-16, 0]) == [["3.0e-05"], ["2.4e-16"], ["<1e-300"]]
    ranked = printed(pvalue=[2.4e-16, 0.0277], adjusted=[4.8e-16, 0.0277])
    assert ranked == [["2.4e-16", "4.8e-16"], ["2.8e-02", "2.8e-02"]]
    assert printed(tvalue=[2.0, 3e12]) == [["2.000e+00"], ["3.000e+12"]]
    times = np.array(["2024-01-01T00:00", "2024-01-01T09:30"], "M8[ns]")
    assert printed(time=times) == [["2024-01-01T00:00"], ["2024-01-01T09:30"]]


def test_an_estimate_lines_up_with_its_error_and_limits():
    rows = printed(coef=[-1e-17, 12.5], stderr=[0.25, 6.0], lower=[-0.5, 1e-9], upper=[0.5, 25.0])
    assert rows == [["0.000", "0.250", "-0.500", "0.500"], ["12.500", "6.000", "0.000", "25.000"]]


def test_a_fit_prints_aic_and_bic(d):
    fit = lmfast.ols("y ~ x", data=d)
    assert f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}." in repr(fit)


@pytest.mark.parametrize("batch", ["none", "responses", "groups"])
def test_a_constant_beside_the_intercept_gets_a_hint(rng, batch):
    X, groups = pd.DataFrame({"const": 1.0, "x": rng.normal(size=20)}), np.arange(20) % 2
    y = rng.normal(size=(20, 2) if batch == "responses" else 20)
    by = groups if batch == "groups" else None
    with pytest.warns(lmfast.RankWarning, match="'const' is constant.*intercept=False"):
        assert "'const' is constant" in repr(lmfast.ols(X, y, by=by))
    assert "is constant" not in repr(lmfast.ols(X, y, by=by, intercept=False))
    for other in 0.0, 2 * X["x"], *[groups + 1.0] * (by is not None):
        with pytest.warns(lmfast.RankWarning):
            assert "is constant" not in repr(lmfast.ols(X.assign(const=other), y, by=by))


def test_a_title_names_the_fits_own_columns(rng):
    frame = pd.DataFrame(rng.normal(size=(20, 4)), columns=["a", "b", "out", "z"])
    stats = lmfast.accumulate("out ~ a * b", data=frame)
    for fit, model in [
        (lmfast.ols(stats), "out ~ a * b"),
        (lmfast.ols(stats.subset(["b"])), "out ~ b"),
        (lmfast.ols("~ a", frame["out"], data=frame), "out ~ a"),
        (lmfast.ols("~ a", frame[["out", "z"]], data=frame)[1], "z ~ a"),
    ]:
        assert fit.table().title == f"Least squares: {model}"
