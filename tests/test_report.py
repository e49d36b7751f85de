import matplotlib.pyplot as plt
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
