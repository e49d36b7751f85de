"""Tables with a row for each of the user's keep the pandas index."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import copies, reloaded, repickled

import lmfast

N = 12
DAYS = pd.DatetimeIndex(np.datetime64("2024-03-25") + np.arange(N), name="day")
LETTERS = list("lkjihgfedcba")
INDEXES = {
    "range": pd.RangeIndex(50, 50 - 2 * N, -2),
    "shuffled": pd.Index(np.random.default_rng(0).permutation(N), name=("a", 1)),
    "repeated": pd.Index(list("aabbccddeeff"), name="who"),
    "gappy text": pd.Index([None, *LETTERS[1:]]),
    "nullable": pd.Index([None, *range(1, N)], dtype="Int64"),
    "mixed": pd.Index([1, (2, "b"), datetime.date(2020, 1, 1), *LETTERS[3:]], dtype=object),
    "days": DAYS,
    "zone": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3))),
    "months": pd.period_range("2020-01", periods=N, freq="M"),
    "durations": DAYS - DAYS[0],
    "intervals": pd.interval_range(0, N),
    "categories": pd.CategoricalIndex(LETTERS, [*LETTERS, "z"], ordered=True),
    "levels": pd.MultiIndex.from_arrays([LETTERS, DAYS.tz_localize("Asia/Tokyo")]),
}


def frame_with(index):
    return pd.DataFrame(np.random.default_rng(1).normal(size=(N, 4)), index, list("abyz"))


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_column_goes_back_to_its_frame(index):
    data = frame_with(index)
    table = lmfast.ols("y ~ a + b", data=data).diagnostics(data)
    assert "residual" in repr(table)
    for copy in copies(table):
        pd.testing.assert_index_equal(copy.index, index, exact=True, check_order=True)
        data["residual"] = copy.to_pandas()["residual"]
        np.testing.assert_array_equal(data["residual"], table["residual"])


def test_every_table_of_rows_has_the_labels():
    data = frame_with(DAYS)
    X, y = data[["a", "b", "z"]], data["y"]
    tables = [
        lmfast.ols(X, y).predict_interval(X),
        lmfast.ols(X["a"], y).predict_interval(X["a"]),
        lmfast.ols(X, y).diagnostics(X.to_numpy(), y),
        lmfast.ols("y ~ a", data=data).predict_interval(data),
        lmfast.ols(X, y, by=np.arange(N) % 2).diagnostics(X, y, by=np.arange(N) % 2),
        lmfast.pcr(X, y)[1].distances(X),
    ]
    for table in tables:
        assert table.to_pandas().index.equals(DAYS)
        assert "\n2024-03-26  " in repr(table)
        assert "2024-03-26" in table._repr_html_()
    assert lmfast.ols(X, y).predict_interval(pl.from_pandas(X)).index is None


def test_each_response_has_the_whole_index():
    data = frame_with(pd.Index(LETTERS))
    X, Y = data[["a", "b"]], data[["y", "z"]]
    fits = lmfast.ols(X, Y)
    wide = fits.diagnostics(X, Y).to_pandas().pivot(columns="response", values="residual")
    np.testing.assert_allclose(wide.loc[data.index], fits.residuals(X, Y))


def test_labels_that_a_file_cannot_hold_are_refused_but_pickle():
    data = frame_with(pd.Index(map(decimal.Decimal, range(N))))
    table = lmfast.ols("y ~ a", data=data).diagnostics(data)
    with pytest.raises(TypeError, match="row labels cannot be saved"):
        reloaded(table)
    assert repickled(table).index.equals(data.index)
