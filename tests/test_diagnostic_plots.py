"""What the plots of a fit's diagnostics draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.nonparametric.smoothers_lowess import lowess as their_lowess

import lmfast
from lmfast.report.smoother import lowess

NAMES = [r"$\bad{$", "_hidden", "<b>"]
random = np.random.default_rng(3)
DATA = pd.DataFrame(random.normal(size=(40, 3)), columns=["x", "y", "z"])
DATA.loc[5:7, ["y", "z"]] += np.array([[30], [-25], [20]])
DATA.loc[5, "x"] = 3


def drawn(table):
    figure = Figure()
    axes = table.plot(figure.subplots(2, 2)).ravel()
    figure.draw_without_rendering()
    return axes


def names(ax):
    return {text.get_text() for text in ax.texts}


def contours(ax):
    return [line for line in ax.lines if line.get_label().startswith("Cook")]


def test_points_have_the_frames_labels_as_text():
    data = DATA.rename(index=dict(zip([5, 6, 7], NAMES, strict=True)))
    data.iloc[0, 0] = np.nan
    for ax in drawn(lmfast.ols("y ~ x", data=data, missing="drop").diagnostics(data))[:3]:
        assert names(ax) == set(NAMES)
        assert not any(text.get_parse_math() for text in ax.texts)


def test_points_of_arrays_dates_and_responses_are_named():
    x, Y = DATA["x"].to_numpy(), DATA[["y", "z"]].to_numpy()
    assert names(drawn(lmfast.ols(x, Y[:, 0]).diagnostics(x, Y[:, 0]))[0]) == {"5", "6", "7"}
    data = DATA.set_index(pd.date_range("2020-01-01", periods=40))
    given = data[["x"]], data[["y", "z"]]
    assert "z: 2020-01-07" in names(drawn(lmfast.ols(*given).diagnostics(*given))[0])


def test_cooks_contours_are_at_their_distances():
    lines = contours(drawn(lmfast.ols("y ~ x", data=DATA).diagnostics(DATA))[3])
    for line, level in zip(lines, [0.5, 1], strict=True):
        h, r = line.get_xydata()[np.isfinite(line.get_xdata())].T
        assert_allclose(r**2 * h / (1 - h) / 2, level)


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
def test_fits_of_different_ranks_have_no_contours():
    data = DATA.assign(g=np.arange(40) // 20, z=np.maximum(np.arange(40), 20))
    assert not contours(drawn(lmfast.ols("y ~ x + z", data=data, by="g").diagnostics(data))[3])


@pytest.mark.parametrize("side", ["weights", "freq"])
def test_rows_that_do_not_count_are_not_drawn(side):
    sides = {side: np.arange(40) % 4}
    axes = drawn(lmfast.ols("y ~ x", data=DATA, **sides).diagnostics(DATA, **sides))
    assert [len(ax.lines[0].get_xdata()) for ax in axes] == [30] * 4


def test_a_thinned_cloud_keeps_its_outline():
    x, y = np.random.default_rng(0).normal(size=(2, 60_000))
    x[777], y[777] = 30, 0
    table = lmfast.ols(x, y).diagnostics(x, y)
    leverage = drawn(table)[3].lines[0].get_xdata()
    assert len(leverage) < 25_000
    assert leverage.max() == table["leverage"][777]


@pytest.mark.parametrize(("n", "tolerance"), [(60, 1e-9), (1000, 0.005), (20_000, 0.05)])
def test_the_smoother_is_lowess(n, tolerance):
    rng = np.random.default_rng(n)
    x = rng.uniform(0, 5, n)
    y = np.sin(x) + 0.3 * rng.standard_t(3, n)
    knots, heights = lowess(x, y)
    expected = np.interp(knots, *their_lowess(y, x, delta=0.05 * (n > 100)).T)
    assert_allclose(heights, expected, atol=tolerance)


def test_the_smoother_takes_ties():
    x = np.repeat([0.0, 1.0], [90, 10])
    assert_allclose(lowess(x, 2 + x), [[0, 1], [2, 3]])
