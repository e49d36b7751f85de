import datetime

import numpy as np
import pandas as pd
import pytest
from helpers import close, regression, same_fit, unwarned
from precise import Precise

import lmfast


def test_window_edges(d):
    fits = lmfast.rolling(d.x, d.y, window=3)
    close(fits.coef[:, 1], [np.nan, np.nan, 1 / 2, 1, 1, 1 / 2])
    close(fits.last_residual, [np.nan, np.nan, -1 / 2, 2 / 3, -2 / 3, 1 / 2])
    close(fits.residuals(d.x, d.y), fits.last_residual)
    close(lmfast.rolling(d.x, d.y, window=20, min_obs=3).coef[-1, 1], 31 / 35)
    assert lmfast.rolling(d.x, d.y, window=5).status.tolist() == ["empty"] * 4 + ["ok"] * 2


DAYS = np.array([1, 2, 3, 10, 11, 12])


@pytest.mark.parametrize(
    ("times", "span"),
    [
        (DAYS, 3),
        (DAYS.astype(np.uint8), 2.5),
        (DAYS / 2, 1.5),
        (DAYS.astype("M8[D]"), "3D"),
        (DAYS.astype("M8[M]"), np.timedelta64(3, "M")),
        (list(pd.DatetimeIndex(DAYS.astype("M8[D]"), tz="Asia/Tokyo")), "3D"),
        (pd.DatetimeIndex(DAYS.astype("M8[D]")).to_period("D"), "72h"),
        (DAYS.astype("M8[D]"), np.timedelta64(60, "h")),
        (pd.Series(DAYS.astype("M8[D]")).dt.tz_localize("Europe/Paris"), pd.Timedelta(days=3)),
        ([datetime.date(2024, 1, day) for day in DAYS], datetime.timedelta(3)),
    ],
)
def test_windows_in_time(d, times, span):
    close(lmfast.rolling(d.x, d.y, times=times, span=span).coef[:, 1], [np.nan, np.nan, 0.5] * 2)


@pytest.mark.parametrize("seed", range(24))
def test_each_member_equals_the_fit_on_its_window(seed):
    rng = np.random.default_rng(seed)
    n, p = [150, 20_000][seed % 2], rng.integers(1, 7)
    X, y = regression(rng, n, p)
    X[:, 0] += 1e9
    y[rng.random(n) < 0.03] = np.nan
    X[n // 3 : n // 2, -1] = 1
    g = rng.integers(3, size=n) if seed % 4 > 1 else np.zeros(n, int)
    times, length = np.cumsum(rng.choice([0, 1, 1, 40], n)), rng.choice([9, 33, 100, 9000])
    kind = [{"window": length}, {"span": length, "times": times}, {}][seed % 3]
    sides = (
        {"weights": rng.uniform(0, 2, n).round(1), "freq": rng.integers(0, 3, n)}
        if seed >= 12
        else {}
    )
    with unwarned():
        fits = lmfast.rolling(
            X, y, by=g if g.any() else None, min_obs=p + 2, missing="drop", **kind, **sides
        )
        for i in [*rng.integers(n, size=40), 0, n - 1, min(n - 1, 2048)]:
            rows = np.flatnonzero(
                (g == g[i])
                & (
                    (times > times[i] - length) & (times <= times[i])
                    if "span" in kind
                    else np.arange(n) <= i
                )
            )
            rows = rows[-length:] if "window" in kind else rows
            stats = lmfast.accumulate(
                X[rows],
                y[rows],
                missing="drop",
                **{name: side[rows] for name, side in sides.items()},
            )
            if stats.nobs < p + 2:
                assert fits.status[i] == "empty"
                continue
            single = lmfast.ols(stats)
            same_fit(fits[i], single, 1e-7)
            close([fits.coef[i], fits.stderr[i]], [single.coef, single.stderr], 1e-7)
            assert fits.n_dropped[i] == single.n_dropped
            if single.status == "ok":
                close(
                    fits.last_residual[i],
                    single.residuals(X[i : i + 1], y[i : i + 1], missing="drop")[0],
                    atol=1e-8,
                )


@pytest.mark.parametrize("span", [3, 40, 64, 300, 2500])
def test_every_window_where_ties_and_gaps_make_the_bounds_jump(rng, span):
    steps = np.repeat(rng.choice([0, 1, 1, 7], 60), rng.choice([1, 30, 300], 60))
    steps[rng.integers(len(steps), size=3)] = 2000
    times, (x, y) = steps.cumsum(), rng.integers(-99, 100, (2, len(steps)))
    starts, ends = times.searchsorted(times - span, "right"), times.searchsorted(times, "right")

    def sums(values):
        totals = np.append(0, values.cumsum())
        return totals[ends] - totals[starts]

    n = ends - starts
    sxx, sxy = n * sums(x * x) - sums(x) ** 2, n * sums(x * y) - sums(x) * sums(y)
    with unwarned():
        fits = lmfast.rolling(x, y, times=times, span=span, min_obs=1)
    assert np.array_equal(fits.nobs, n)
    close(fits.coef[:, 1], sxy / np.where(sxx > 0, sxx, np.nan))


@pytest.mark.parametrize("p", [9, 70])
def test_many_columns(rng, p):
    X, y = regression(rng, 300, p)
    fits = lmfast.rolling(X, y, window=150)
    for end in 150, 201, 296:
        alone = lmfast.ols(X[end - 150 : end], y[end - 150 : end])
        close([fits.coef[end - 1], fits.stderr[end - 1]], [alone.coef, alone.stderr])
        close(fits[end - 8 : end].vcov[-1], alone.vcov)


def test_spans_that_overflow_the_times_unit(d):
    times = pd.date_range("1750", periods=6, unit="ns")
    for span in "36500D", "213510D":
        assert lmfast.rolling(d.x, d.y, times=times, span=span).nobs.tolist() == [0, 0, 3, 4, 5, 6]


def test_a_row_with_no_time_is_in_no_window(d):
    fits = lmfast.rolling(d.x, d.y, times=[1, 2, 3, np.nan, 5, 6], span=9, missing="drop")
    assert fits.nobs.tolist() == [0, 0, 3, 0, 4, 5]


def test_an_outlier_leaves_no_trace(rng):
    X, y = regression(rng, 1000, 3)
    clean = lmfast.rolling(X, y, window=50)
    X[300], y[300] = 1e9, -1e9
    assert np.array_equal(lmfast.rolling(X, y, window=50).coef[350:], clean.coef[350:])


@pytest.mark.heavy
def test_as_accurate_at_row_ten_million_as_at_row_300(rng):
    n = 10_000_000
    x = np.arange(n) + rng.standard_normal(n)
    y = 2 * x + rng.standard_normal(n)
    fits = lmfast.rolling(x, y, window=250)
    for end in 300, n:
        u, v = (Precise(values[end - 250 : end]) for values in (x, y))
        u, v = u - u.mean(), v - v.mean()
        close(fits.coef[end - 1, 1], (u @ v / (u @ u)).rounded, rtol=1e-14, atol=0)


def test_bad_arguments(d):
    cases = {
        "not sorted: row 2": {"times": [1, 3, 2, 4, 5, 6], "span": 2},
        "times has a missing value at row 1": {"times": [1, np.nan, 2, 4, 5, 6], "span": 2},
        "needs times": {"span": 2},
        "not both": {"window": 3, "span": 2, "times": DAYS},
        "needs 3 rows": {"window": 2},
        "span must be above 0": {"times": DAYS, "span": 0},
        "must be a timedelta": {"times": DAYS.astype("M8[D]"), "span": 3},
        "numbers or dates": {"times": list("abcdef"), "span": 3},
    }
    for message, options in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            lmfast.rolling(d.x, d.y, **options)
    for formula in "y ~ center(x)", "y ~ I(x / x.max()) + I(z - z.mean())":
        with pytest.raises(ValueError, match="learns from the data"):
            lmfast.rolling(formula, data=d)


@pytest.mark.parametrize("reach", [{"window": 8}, {"span": 20, "times": "t"}, {}])
def test_each_response_rolls_as_it_would_alone(rng, reach, tmp_path):
    frame = pd.DataFrame(rng.standard_normal((60, 3)), columns=["v", "u", "x"])
    frame = frame.assign(g=rng.integers(2, size=60), t=np.arange(60), w=rng.integers(4, size=60))
    frame.loc[20, "u"] = frame.loc[31, "v"] = frame.loc[40, "x"] = np.nan
    options = {"data": frame, "by": "g", "weights": "w", "missing": "drop", **reach}
    lmfast.rolling("v + u ~ x", **options).save(tmp_path / "fits")
    fits = lmfast.load(tmp_path / "fits")
    assert fits.keys[:3].tolist() == [(0, "v"), (0, "u"), (1, "v")]
    leading = ["row", "g", *["t"] * ("times" in reach), "response", "term"]
    assert list(fits.table())[: len(leading)] == leading
    for j, name in enumerate("vu"):
        alone = lmfast.rolling(f"{name} ~ x", **options)
        for attribute in "coef", "stderr", "nobs", "n_dropped", "last_residual":
            close(getattr(fits, attribute)[j::2], getattr(alone, attribute))
        close(fits.get((50, name)).coef, alone.coef[50])
        close(fits.predict(frame)[:, j], alone.predict(frame))
        close(fits.residuals(frame)[:, j], alone.residuals(frame))
        upper = fits.predict_interval(frame)["upper"].reshape(2, -1)[j]
        close(upper, alone.predict_interval(frame)["upper"])
    with pytest.raises(ValueError, match="each of its 60 windows"):
        fits.predict(frame[:5])


def test_a_gap_names_its_response(rng):
    X, Y = rng.standard_normal((2, 9, 2))
    Y[4, 1] = np.nan
    with pytest.raises(ValueError, match="row 4, column 'y1'"):
        lmfast.rolling(X, Y)
