"""A formula means what it says. The figures are R's."""

import contextlib
import datetime
import decimal
import functools
import pickle
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from helpers import close, lstsq, same_fit, unwarned

import lmfast

LIBRARIES = [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas]
each_library = pytest.mark.parametrize("convert", LIBRARIES, ids=["pandas", "polars", "arrow"])


@pytest.fixture
def D(twelve):
    return twelve


def coef(formula, data, **options):
    return lmfast.ols(formula, data=data, **options).coef


def about(actual, expected):
    close(actual, expected, rtol=1e-6, atol=1e-6)


def halves(frame):
    return iter([frame[:6], frame[6:]])


# Nothing that is written is ignored


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - z ~ x", r"I\(y - z\)"),
        ("y * z ~ x", r"I\(y \* z\)"),
        ("y + y ~ x", "twice"),
        ("y ~ . - Z", "'Z', which is not a column"),
        ("y ~ x - z", "removes a term that is not there"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ x * x", r"I\(x \* x\)"),
        ("y ~ x + 2", "a number is among the terms"),
        ("y ~ 2 * x", "a number is among the terms"),
        ("y ~ x + ", r"ends too soon, at 'y ~ x \+ '"),
        ("y ~ g.str.len", r"write I\(g.str.len\)"),
        ("y ~ x ~ z", "response ~ terms"),
        ("y ~ x + offset(z)", r"I\(y - z\) ~ x$"),
        ("y ~ 0 + offset(z + 1) + x", r"I\(y - \(z \+ 1\)\) ~ 0 \+ x$"),
        ("y ~ hashed(g, levels=8)", "'hashed', which is not defined"),
        ("y ~ " + "(" * 60 + "x" + ")" * 60, "at most 50 deep"),
        ("y ~ I(" + "x + " * 5000 + "x)", "200 operations deep"),
        ("y ~ " + "x + " * 300_000 + "x", "1,000,000 characters"),
        ("y ~ I(x * 9**9**9)", "OverflowError"),
    ],
    ids=lambda text: text[:30],
)
def test_what_would_be_ignored_or_cannot_be_handled_is_refused(D, formula, message):
    with pytest.raises(ValueError, match=message):
        lmfast.ols(formula, data=D)


def test_a_response_may_be_a_difference(D):
    about(coef("I(y - z) ~ x", D), [-1.469697, 0.674825])


@pytest.mark.parametrize("response", ["scale(y)", "np.log(`y`)", "I(y / 2)", "Q('y')", "{y + 1}"])
def test_the_dot_leaves_out_what_the_response_uses(D, response):
    assert list(lmfast.ols(f"{response} ~ . - g - h", data=D).names) == ["Intercept", "x", "z"]


# Names


def test_names_that_differ_only_in_punctuation_keep_their_own_state(D):
    frame = D.rename(columns={"x": "CD4+", "z": "CD4-"})
    fit = lmfast.ols("y ~ center(`CD4+`) * center(`CD4-`)", data=frame)
    about(fit.coef[1], 1.006835)
    close(fit.predict(frame[3:5]), lmfast.ols("y ~ x * z", data=D).predict(D[3:5]))


@pytest.mark.parametrize("name", ["n", "yield", "µg", "np", "log", "a'b", "1"])
def test_any_name_may_be_quoted_in_code(D, name):
    close(coef(f"y ~ np.log(`{name}`)", D.rename(columns={"x": name})), coef("y ~ np.log(x)", D))


def test_text_in_a_formula_is_left_alone(D):
    frame = D.assign(g=["`x`", "b", "c"] * 4)
    close(coef("y ~ `x` + I(g == '`x`')", frame), coef("y ~ x + I(g == 'a')", D))


def test_the_callers_names_win(D):
    def scale(v):
        return v / 1000

    center = 2
    about(lmfast.ols("y ~ scale(x)", data=D).coef[1], 1024.4755)
    close(lmfast.ols("y ~ I(x - center)", data=D).coef, lstsq(D.x - center, D.y.to_numpy())[0])
    assert scale(1000) == 1


def test_a_captured_constant_stays(D):
    k = [2.0]
    fit = lmfast.ols("y ~ I(x * k[0])", data=D)
    expected, k[0] = fit.predict(D), 5.0
    close(fit.predict(D.assign(k=7.0)), expected)


def test_an_outside_array_belongs_to_the_fitted_rows(D):
    v = D.z.to_numpy()
    fit = lmfast.ols("y ~ x + I(v * 2)", data=D)
    close(fit.predict(D), lmfast.ols(np.column_stack([D.x, v]), D.y).predict(np.c_[D.x, v]))
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(D[::-1])


def test_statistics_of_different_closures_do_not_add(D):
    def gathered(k):
        def f(v):
            return v * k

        assert f(1) == k
        return lmfast.accumulate("y ~ f(x)", data=D)

    assert (gathered(2) + gathered(2)).nobs == 24
    with pytest.raises(ValueError, match="differ"):
        gathered(2) + gathered(3)


def test_a_lambdas_formula_is_pickled(D):
    k = 3
    f = lambda v: v**k  # noqa: E731
    fit = pickle.loads(pickle.dumps(lmfast.ols("y ~ f(x)", data=D)))
    close(fit.predict(D), lmfast.ols(f(D.x), D.y).predict(f(D.x)))


def test_a_function_that_cannot_be_pickled_still_fits(D):
    lock = threading.Lock()

    def f(v):
        with lock:
            return v**2

    close(lmfast.ols("y ~ f(x)", data=D).predict(D), lmfast.ols(f(D.x), D.y).predict(f(D.x)))


def test_a_function_cannot_change_the_frame(D):
    def f(v):
        v.iloc[0] = 0
        return v

    before = D.copy()
    lmfast.ols("y ~ f(x)", data=D)
    with contextlib.suppress(ValueError):  # pandas 2 finds the column read-only
        lmfast.ols("y ~ np.add(x, 1, x)", data=D)
    assert D.equals(before)
    assert f(before.x.copy())[0] == 0


# Libraries


@each_library
def test_times_keep_their_zone(D, convert):
    t = pd.date_range("2024-01-05 18:00", periods=12, freq="5h", tz="America/New_York")
    about(coef("y ~ I(t.dt.hour)", convert(D.assign(t=t))), [6.521610, 0.063338])


def test_levels_keep_their_order(D):
    levels = ["low", "mid", "high"]
    frame = D.assign(e=pd.Categorical(levels * 4, levels, ordered=True))
    enum = pl.from_pandas(D).with_columns(e=pl.Series(levels * 4, dtype=pl.Enum(levels)))
    for data in frame, enum, pa.Table.from_pandas(frame), enum.to_arrow():
        about(coef("y ~ I(e >= 'mid')", data), [5, 3.375])


def test_nulls_in_a_dictionary_are_missing(D):
    e = pa.array([*"ab", None] * 4).dictionary_encode()
    table = pa.Table.from_pandas(D).append_column("e", e)
    fit = lmfast.ols("y ~ I(e == 'b')", data=table, missing="drop")
    same_fit(fit, lmfast.ols("y ~ I(g == 'b')", data=D[D.g != "c"]))


@each_library
def test_the_two_hours_at_the_end_of_summer_time_are_two_groups(D, convert):
    hours = pd.to_datetime(["2024-11-03 05:00", "2024-11-03 06:00"] * 6, utc=True)
    frame = D.assign(t=hours.tz_convert("America/New_York"))
    fits = lmfast.ols("y ~ x", data=convert(frame), by="t")
    streamed = lmfast.ols("y ~ x", data=map(convert, halves(frame)), by="t")
    expected = lmfast.ols("y ~ x", data=D, by=np.arange(12) % 2)
    close(streamed.coef, expected.coef)
    close(fits.predict(convert(frame)), expected.predict(D, by=np.arange(12) % 2))


def test_a_null_does_not_round_the_other_times(D):
    ticks = 1_700_000_000_000_000_000 + np.arange(12)
    times = pd.Series(ticks, dtype="Int64").mask(np.arange(12) == 11)
    moving = lmfast.rolling(D.x, D.y, span=4, times=times, missing="drop")
    close(moving.coef[:11], lmfast.rolling(D.x[:11], D.y[:11], span=4, times=ticks[:11]).coef)


def test_leading_nulls_do_not_make_numbers_a_factor(D):
    frame = pd.concat([D] * 10, ignore_index=True)
    objects = frame.assign(x=pd.Series([None] * 100 + frame.x[100:].tolist(), dtype=object))
    for formula in "y ~ x", "y ~ np.log(x)":
        close(coef(formula, objects, missing="drop"), coef(formula, frame[100:]))


# Missing values


@each_library
@pytest.mark.parametrize(
    "expression", ["I(x.between(2, 8))", "I(x.isin(range(2, 9)))", "I(np.digitize(x, [2, 9]) % 2)"]
)
def test_a_missing_value_stays_missing(D, convert, expression):
    frame = convert(D.assign(x=D.x.mask(D.index == 2)))
    about(coef(f"y ~ {expression}", frame, missing="drop"), [10.4, -4.733333])
    with pytest.raises(ValueError, match="row 2"):
        lmfast.ols(f"y ~ {expression}", data=frame)


@each_library
def test_a_missing_value_that_is_not_chosen_does_not_count(D, convert):
    frame = convert(D.assign(x=D.x.where(D.z > 2)))
    about(coef("y ~ np.where(z > 2, x, 0)", frame), [2.807426, 0.820167])


@each_library
def test_a_level_of_dropped_rows_alone_is_no_level(D, convert):
    fit = lmfast.ols("y ~ g", data=convert(D.assign(y=D.y.mask(D.g == "a"))), missing="drop")
    assert list(fit.names) == ["Intercept", "g[T.c]"]
    close(fit.coef[1], 1.25)


def test_a_missing_level_is_reported_under_its_columns_name(D):
    with pytest.raises(ValueError, match=r"row 4, column 'g'"):
        lmfast.ols("y ~ x * g", data=D.assign(g=D.g.mask(D.index == 4)))


@pytest.mark.parametrize("expression", ["I(x.ffill())", "filled(x)", "I(x.fillna(x.median()))"])
def test_filling_from_other_rows_is_seen(D, expression):
    def filled(v):
        return v.fillna(v.mean())

    frame, formula = D.assign(x=D.x.mask(D.index == 6)), f"y ~ {expression}"
    fit = lmfast.ols(formula, data=frame)
    assert fit.nobs == len(filled(frame.x).dropna()) == 12
    with pytest.raises(ValueError, match="other rows"):
        fit.predict(frame[6:])
    with pytest.raises(ValueError, match="learns from the data"):
        lmfast.ols(formula, data=halves(frame))


# Arithmetic


def test_arithmetic_is_on_numbers(D):
    frame = D.assign(p=D.z > 3, q=D.x > 5, a=np.int8([0, 1, 4, 5] * 3))
    about(coef("y ~ I(p + q)", frame), [3.369565, 3.326087])
    close(coef("y ~ C(a * 64)", frame), coef("y ~ C(a)", frame))
    close(coef("y ~ exp10(x / 12)", D), coef("y ~ I(10 ** (x / 12))", D))


@pytest.mark.parametrize("terms", ["center(x) + center(v)", "x + I(v - 2020)", "x + scale(v)"])
def test_a_transform_keeps_its_sources_rounding(D, terms):
    with unwarned():
        fit = lmfast.ols(f"y ~ {terms}", data=D.assign(v=2020 + D.x / 12))
    assert fit.aliased.tolist() == [False, False, True]
    about(fit.rss, 116.164336)


# Ordinary input


@pytest.mark.parametrize(
    ("span", "unit"),
    [("30min", "min"), ("30d", "D"), (pd.offsets.Hour(30), "h"), (pd.offsets.Day(30), "D")],
)
def test_a_span_may_be_spelled_as_in_pandas(D, span, unit):
    steps = 7 * np.arange(12)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, unit)
    expected = lmfast.rolling(D.x, D.y, span=30, times=steps)
    close(lmfast.rolling(D.x, D.y, span=span, times=times).coef, expected.coef)


def test_a_span_of_uneven_length_is_refused(D):
    times = pd.Timestamp("2024-01-01") + np.arange(12) * datetime.timedelta(days=20)
    with pytest.raises((TypeError, ValueError), match="span"):
        lmfast.rolling(D.x, D.y, span=pd.offsets.MonthEnd(2), times=times)


def test_xarray(D):
    X = xr.DataArray(D[["x", "z"]].to_numpy(), dims=["row", "column"])
    close(lmfast.ols(X, xr.DataArray(D.y.to_numpy(), dims="row")).coef, coef("y ~ x + z", D))
    close(coef("y ~ x + g", xr.Dataset.from_dataframe(D)), coef("y ~ x + g", D))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_an_arrow_table_from_polars(D, dtype):
    frame = D.assign(g=D.g.mask(D.index == 4))
    table = pa.table(pl.from_pandas(frame).cast({"g": dtype}))
    close(coef("y ~ x + g", table, missing="drop"), coef("y ~ x + g", frame.dropna()))


@each_library
def test_decimals(D, convert):
    frame = convert(D.assign(x=[decimal.Decimal(i) / 4 for i in range(1, 13)]))
    close(coef("y ~ np.log(x)", frame), coef("y ~ np.log(x / 4)", D))


def test_a_spline_with_its_knots_and_bounds_learns_nothing(D):
    formula = "y ~ bs(x, knots=[6], degree=1, lower_bound=0, upper_bound=13)"
    close(coef(formula, halves(D)), coef(formula, D))
    close(coef(formula, D, by="g")[1], coef(formula, D[D.g == "b"]))


def test_a_first_partition_without_levels(D):
    frame = D.assign(g=D.g.mask(D.index < 4))
    partitions = dd.from_pandas(frame, npartitions=3)
    close(coef("y ~ x + g", partitions, missing="drop"), coef("y ~ x + g", frame[4:]))


def test_a_repeated_name_matters_only_if_it_is_used(D):
    frame = pd.concat([D, D.z], axis=1)
    close(coef("y ~ x", frame), coef("y ~ x", D))
    with pytest.raises(ValueError, match="'z'"):
        lmfast.ols("y ~ z", data=frame)


@each_library
def test_a_covariate_may_be_text(D, convert):
    screened = lmfast.screen(D[["x", "z"]], D.y, covariates=convert(D[["g"]]))
    close(screened.coef[0], coef("y ~ g + x", D)[-1])


def test_a_dropped_row_keeps_its_value_for_the_next_rows_lag(D):
    frame = D.assign(y=D.y.mask(D.index == 4))
    fit = lmfast.ols("y ~ lag(center(x))", data=frame, missing="drop")
    close(fit.coef[1], coef("y ~ x", frame[1:], missing="drop")[1])


@pytest.mark.parametrize("term", ["bs(x, df=4)", "poly(x, 2)", "scale(np.log(x)) + center(z)"])
def test_transforms_learn_from_the_rows_that_count(D, term):
    frame = D.assign(y=D.y.mask(D.index == 0), z=D.z.mask(D.index == 3), w=(D.index < 11) * 1)
    fit = lmfast.ols(f"y ~ {term} + z:x", data=frame, weights="w", missing="drop")
    close(fit.coef, coef(f"y ~ {term} + z:x", frame[:11].dropna()))


def test_a_spline_extends_beyond_its_bounds(D):
    beyond = pd.DataFrame({"x": [-1.0, 14]})
    cubic = lmfast.ols("y ~ poly(x, 3)", data=D)
    close(lmfast.ols("y ~ bs(x, df=3)", data=D).predict(beyond), cubic.predict(beyond))


# The caller's code


def test_predicting_leaves_the_callers_class_alone(D):
    class Settings:
        power = 2

    settings = Settings()
    of_instance = lmfast.ols("y ~ I(x ** settings.power)", data=D)
    of_class = lmfast.ols("y ~ I(x ** Settings.power)", data=D)
    Settings.power = 3
    for fit in of_instance, of_class:
        close(fit.predict(D), lmfast.ols("y ~ I(x ** 2)", data=D).predict(D))
    assert settings.power == 3


POWER = 2


def raised(v):
    return v**POWER


@pytest.mark.parametrize("term", ["held['f'](x)", "x.map(cached)", "bound(x)"])
def test_a_wrapped_function_is_captured_with_what_it_reads(D, monkeypatch, term):
    held, cached, bound = {"f": raised}, functools.cache(raised), functools.partial(raised)
    fit = lmfast.ols(f"y ~ {term}", data=D)
    monkeypatch.setitem(globals(), "POWER", 3)
    assert held["f"](20) == cached(20) == bound(20) == 8000
    close(fit.predict({"x": [20.0]}), lmfast.ols("y ~ I(x**2)", data=D).predict({"x": [20.0]}))


@pytest.mark.parametrize("term", ["mean_so_far(x, g)", "center(mean_so_far(x, g))"])
def test_a_series_in_another_order_is_refused(D, term):
    def mean_so_far(v, groups):
        return v.groupby(groups).expanding().mean().droplevel(0)

    with pytest.raises(ValueError, match="sort_index"):
        lmfast.ols(f"y ~ {term}", data=D)
    expected = coef("y ~ m", D.assign(m=mean_so_far(D.x, D.g)))
    close(lmfast.ols("y ~ mean_so_far(x, g).sort_index()", data=D).coef, expected)


def test_a_group_mean_is_refused_even_if_each_chunk_has_one_row_of_each_group(D):
    with pytest.raises(ValueError, match="learns from the data"):
        lmfast.ols("y ~ x.groupby(g).transform('mean')", data=[D[:3], D[3:6], D[6:9]])


@each_library
@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("I(day.astype(str).str[-4:-2].astype(int))", "I(day // 100 % 100)"),
        ("I(day.astype(str).str[:4].astype(int) ** 9)", "I((day // 10000) ** 9)"),
        ("I(day & 1)", "I(day % 2)"),
        ("np.add(p, q)", "I(p + q)"),
        ("p.add(q)", "I(p + q)"),
        ("np.power(t.dt.dayofyear, 4)", "I((30 * x) ** 4)"),
        ("poly(t.dt.dayofyear, 4, raw=True)", "poly(30 * x, 4, raw=True)"),
        ("I(date > datetime.date(2021, 6, 15))", "I(x > 5)"),
        ("I(date.dt.dayofyear)", "I(30 * x)"),
        ("I(money > 0.57)", "I(x > 7)"),
    ],
)
def test_code_means_the_same_whatever_the_types(D, convert, term, plain):
    t = pd.Timestamp("2020-12-31") + pd.to_timedelta(30 * D.x, "D")
    day = (20_200_101 + 10_000 * (D.x % 2) + 100 * D.z + D.x).astype(int)
    money = [decimal.Decimal(50 + i) / 100 for i in range(1, 13)]
    frame = convert(D.assign(p=D.z > 3, q=D.x > 5, t=t, date=t.dt.date, day=day, money=money))
    close(coef(f"y ~ {term}", frame), coef(f"y ~ {plain}", frame), rtol=1e-7, atol=0)


def test_code_notices_a_column_that_changes_its_type(D):
    formula, text = "y ~ I(z == '1')", D.assign(z=D.z.astype(int).astype(str))
    with pytest.raises(ValueError, match="holds numbers, but held text"):
        lmfast.ols(formula, data=[text, D])
    with pytest.raises(ValueError, match="holds numbers, but held text"):
        lmfast.ols(formula, data=text).predict(D)
    with pytest.raises(ValueError, match="differ"):
        lmfast.accumulate(formula, data=text) + lmfast.accumulate(formula, data=D)


@pytest.mark.parametrize("term", ["t.astype('int64')", "pd.to_numeric(t)", "np.asarray(t, 'i8')"])
@pytest.mark.parametrize("start", [pd.Timedelta(0), pd.Timestamp("2020-01-01")])
def test_times_that_become_numbers_keep_their_fitted_unit(D, term, start):
    frame = D.assign(t=(start + pd.to_timedelta(D.x, "D")).dt.as_unit("s"))
    finer = frame.assign(t=frame.t.dt.as_unit("us"))
    fit = lmfast.ols(f"y ~ {term}", data=frame)
    close(fit.predict(finer), lmfast.ols("y ~ x", data=D).predict(D))
    close(lmfast.ols(f"y ~ {term}", data=[frame[:6], finer[6:]]).coef, fit.coef)


def test_other_times_lose_no_digits_to_the_fitted_unit(D):
    fit = lmfast.ols("y ~ t.dt.total_seconds()", data=D.assign(t=D.x.astype("m8[s]")))
    close(fit.predict({"t": [pd.Timedelta("500ms")]}), fit.coef @ [1, 0.5])


@pytest.mark.parametrize(
    "term",
    [
        "x.map(lambda v: 0 if np.isnan(v) else v)",
        "g.str.contains('a', na=False)",
        "np.logical_or(z > 3, x > 5)",
    ],
)
def test_other_ways_to_deal_with_a_gap(D, term):
    frame = D.assign(x=D.x.mask(D.index == 2), g=D.g.mask(D.index == 2))
    assert lmfast.ols(f"y ~ {term}", data=frame).nobs == 12


def test_a_zone_from_dateutil(D):
    try:
        pd.Timestamp("2024-01-05", tz="dateutil/Europe/Paris")
    except AttributeError:
        pytest.skip("this pandas cannot use this dateutil's zones")
    t = pd.date_range("2024-01-05", periods=12, freq="5h", tz="UTC").tz_convert(
        "dateutil/Europe/Paris"
    )
    fit = lmfast.ols("y ~ I(t.dt.hour)", data=D.assign(t=t))
    close(fit.predict(D.assign(t=t.tz_convert("UTC"))), fit.predict(D.assign(t=t)))


def test_a_function_that_would_treat_other_rows_apart_is_seen(rng):
    def capped(v):
        return v.clip(v.mean() - 3 * v.std(), v.mean() + 3 * v.std())

    def lumped(g):
        return g.where(g.isin(g.value_counts().index[:3]), "other")

    levels = rng.choice([*"abc"], 500)
    levels[[3, 77]] = "d", "e"
    frame = pd.DataFrame({"x": rng.random(500), "y": rng.random(500), "g": levels})
    assert capped(frame.x).equals(frame.x)
    assert lumped(frame.g).nunique() == 4
    for term in "capped(x)", "lumped(g)":
        with pytest.raises(ValueError, match="depends on the other rows"):
            lmfast.ols(f"y ~ {term}", data=frame).predict(frame[:1])


def test_series_in_a_dict_are_not_realigned(D):
    with pytest.raises(ValueError, match="indexes of 'y' and 'x' differ"):
        lmfast.ols("y ~ x", data={"y": D.y[::-1], "x": D.x})
    close(coef("y ~ x", {"y": D.y[::-1], "x": D.x[::-1]}), coef("y ~ x", D))


def test_a_factor_that_changes_its_type_between_chunks_is_refused(D):
    with pytest.raises(ValueError, match="text in some chunks and numbers in others"):
        lmfast.ols("y ~ C(z)", data=[D, D.assign(z=D.g)])
