"""A rolling fit's predictions with a lag, and the groups, times and labels of its rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import close, copies, unwarned
from test_released import unpickled

import lmfast

REACHES = [{"window": 8}, {"span": 12}, {}, {"half_life": 3}, {"half_life": 2, "window": 12}]


def panel(rng, n=90):
    frame = pd.DataFrame(rng.standard_normal((n, 3)), columns=["u", "v", "x"])
    frame["g"], frame["w"] = rng.choice(["a", "b"], n), rng.integers(4, size=n)
    frame["t"] = rng.choice([0, 0, 1, 1, 2], n).cumsum()
    frame[["u", "v", "x"]] = frame[["u", "v", "x"]].mask(rng.random((n, 3)) < 0.05)
    return frame.set_axis(pd.Index([f"r{i}" for i in range(n)], name="id"))


def rolled(frame, formula="u + v ~ x", **options):
    options = {"by": "g", "times": "t", "weights": "w", "missing": "drop"} | options
    with unwarned():
        return lmfast.rolling(formula, data=frame, **options)


@pytest.mark.parametrize("reach", REACHES)
@pytest.mark.parametrize("seed", range(3))
def test_nothing_from_a_rows_own_time_on_changes_its_forecast(seed, reach):
    rng = np.random.default_rng(seed)
    frame, other = panel(rng), panel(rng)
    forecasts = rolled(frame, **reach).predict(frame, lag=1)
    assert np.isfinite(forecasts).mean() > 0.5
    for now in rng.choice(frame["t"], 3):
        known, later = (frame["t"] <= now).to_numpy(), frame["t"] > now
        changed = frame.copy()
        changed.loc[frame["t"] >= now, ["u", "v"]] *= 1e6
        changed.loc[later, "x"] += 1e6
        again = rolled(changed, **reach).predict(changed, lag=1)
        np.testing.assert_array_equal(again[known], forecasts[known])

        # Other gaps, weights, groups and times, or no later rows at all, may change the rounding.
        changed.loc[frame["t"] >= now, ["u", "v", "w"]] = other
        changed.loc[later, ["x", "g"]] = other
        changed.loc[later, "t"] += 500
        for rows in changed, changed[known]:
            close(rolled(rows, **reach).predict(rows, lag=1)[: known.sum()], forecasts[known])


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("lag", [1, 3])
def test_a_forecast_is_that_of_a_fit_to_the_earlier_rows(rng, lag, timed):
    frame = panel(rng, 50).dropna().assign(w=lambda d: d["w"] + 1)
    fits = rolled(frame, "u ~ x", times="t" if timed else None)
    table, errors = fits.predict_interval(frame, lag=lag), fits.residuals(frame, lag=lag)
    times = frame["t"].to_numpy() if timed else np.arange(len(frame))
    for i, group in enumerate(frame["g"]):
        own = (frame["g"] == group).to_numpy()
        before = np.unique(times[own & (times < times[i])])
        rows = frame[own & (times <= before[-lag])] if len(before) >= lag else frame[:0]
        if len(rows) < 3:
            assert np.isnan([errors[i], *(column[i] for column in table.values())]).all()
            continue
        expected = lmfast.ols("u ~ x", data=rows, weights="w").predict_interval(frame.iloc[[i]])
        close([table[name][i] for name in table], [expected[name][0] for name in table])
        close(errors[i], frame["u"].iloc[i] - expected["mean"][0])


def test_rows_with_no_group_or_time_have_no_forecast(rng):
    frame = panel(rng, 30).fillna(0.5).assign(g="a", w=1, t=np.arange(30.0))
    frame.loc["r10", "g"], frame.loc["r20", "t"] = None, np.nan
    fits = rolled(frame, "u ~ x", window=5)
    forecasts = fits.predict(frame, lag=1)
    assert np.flatnonzero(np.isnan(forecasts)).tolist() == [0, 1, 2, 3, 4, 10, 20]
    close(forecasts[[11, 21]], [fits[i - 2].predict(frame.iloc[[i]])[0] for i in (11, 21)])
    assert fits.table(wide=True)["g"][9:12].tolist() == ["a", None, "a"]
    assert np.isnan(fits.predict(frame, lag=10**30)).all()


def test_saved_fits_and_parts_of_them_forecast(rng):
    frame = panel(rng)
    frame["t"] = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(frame["t"], "D")
    fits = rolled(frame, half_life="4D")
    expected, wide = fits.predict(frame, lag=1), fits.table(wide=True).to_pandas()
    for again in copies(fits):
        np.testing.assert_array_equal(again.predict(frame, lag=1), expected)
        pd.testing.assert_frame_equal(again.table(wide=True).to_pandas(), wide)

    part = fits[np.repeat(frame["g"].to_numpy() == "b", 2)]
    close(part.predict(frame[frame["g"] == "b"], lag=1), expected[frame["g"] == "b"])
    tail = frame[60:]
    first = (tail["t"] == tail.groupby("g")["t"].transform("min")).to_numpy()
    close(fits[120:].predict(tail, lag=1), np.where(first[:, None], np.nan, expected[60:]))


def test_rows_in_another_order_are_refused(rng):
    frame = panel(rng)
    fits, backwards = rolled(frame), frame[::-1]
    columns = {name: backwards[name].to_list() for name in "xgt"}
    for rows, sign in [
        (backwards[["x"]], "index is in another order"),
        (pl.DataFrame(columns).drop("t"), "groups differ"),
        (pl.DataFrame(columns).drop("g"), "times differ"),
    ]:
        with pytest.raises(ValueError, match=sign):
            fits.predict(rows, lag=1)
    close(fits.predict(frame.reset_index(), lag=1), fits.predict(frame, lag=1))


def test_a_lag_is_refused_where_it_has_no_meaning(rng):
    X, y = rng.standard_normal((20, 2)), rng.standard_normal(20)
    fits, old = lmfast.rolling(X, y), unpickled("release_0.1.0")["rolling"][0]
    with pytest.raises(ValueError, match="lag must be at least 0"):
        fits.predict(X, lag=-1)
    with pytest.raises(TypeError, match="whole number"):
        fits.predict(X, lag="1D")
    with pytest.raises(ValueError, match="fitted by rolling"):
        fits[-1].predict(X, lag=1)
    with pytest.raises(ValueError, match="Call rolling again"):
        old.predict(np.ones((20, len(old.names) - 1)), lag=1)


def test_tables_have_the_group_the_time_and_the_index(rng):
    frame = panel(rng)
    fits = rolled(frame, "u ~ x", window=8)
    wide = fits.table(wide=True).to_pandas()
    pd.testing.assert_index_equal(wide.index, frame.index)
    for name in "g", "t":
        assert wide[name].tolist() == frame[name].tolist()
        assert fits.test(["x"]).table()[name].tolist() == frame[name].tolist()
    assert fits.to_pandas().index.names == ["row", "g", "t", "term"]
    assert fits[[70, 20]].table(wide=True).to_pandas().index.tolist() == ["r70", "r20"]
    assert f"row = 70, g = {frame['g'].iloc[70]}, t = {frame['t'].iloc[70]}" in repr(fits[70])
    assert {"g", "t"} <= set(repr(fits).split())
    assert "g" not in fits.predictor().table()
