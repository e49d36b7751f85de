"""Smaller batches, and what large batches and their members print."""

import inspect

import numpy as np
import pandas as pd
import pytest
from helpers import copies
from numpy.testing import assert_allclose, assert_array_equal

import lmfast

rng = np.random.default_rng(0)
N = 120
X, Y = rng.standard_normal((N, 2)), rng.standard_normal((N, 6))
GAPPY = np.where(rng.random(Y.shape) < 0.05, np.nan, Y)
SHOP, YEAR = np.array(list("bdacfe"), object)[np.arange(N) % 6], 2000 + np.arange(N) // 60
DATA = {
    "responses": (Y, None),
    "gaps": (GAPPY, None),
    "groups": (Y[:, 0], SHOP),
    "compound": (Y[:, 0], (YEAR, SHOP)),
    "pairs": (GAPPY[:, :3], SHOP),
}
MAKERS = {
    "fit": lmfast.ols,
    "robust": lambda *data, **options: lmfast.ols(*data, cov="HC3", intercept=False, **options),
    "path": lambda *data, **options: lmfast.cp_sweep(*data, cv=3, **options),
    "model": lambda *data, **options: lmfast.cp_sweep(*data, **options).select(),
    "stats": lmfast.accumulate,
    "predictor": lambda *data, **options: lmfast.ols(*data, **options).predictor(),
}


def selections(count):
    return [slice(None, None, -1), slice(1, 2), [4, -1, 0], np.arange(count) % 4 != 1, []]


def same_tables(ours, theirs):
    assert list(ours) == list(theirs)
    for name, column in ours.items():
        if column.dtype.kind == "f":
            assert_allclose(column, theirs[name], rtol=1e-9, atol=1e-12, err_msg=name)
        else:
            assert_array_equal(column, theirs[name], err_msg=name)


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("data", DATA)
def test_a_part_has_its_members_rows_and_keys(maker, data):
    y, by = DATA[data]
    whole = MAKERS[maker](X, y, by=by, missing="drop")
    table = whole.table()
    for index in selections(len(whole)):
        places = np.arange(len(whole))[index]
        rows = {name: x.reshape(len(whole), -1)[places].ravel() for name, x in table.items()}
        for part in copies(whole[index]):
            assert type(part) is type(whole)
            assert_array_equal(part.keys, whole.keys[places])
            same_tables(part.table(), rows)
            assert [key in part for key in whole.keys] == [i in places for i in range(len(whole))]
            assert repr(part)
        for place in places[-2:]:
            same_tables(part.get(whole.keys[place]).table(), whole[place].table())


@pytest.mark.parametrize("maker", ["fit", "model", "predictor"])
def test_a_part_predicts(maker):
    responses, groups, pairs = (
        MAKERS[maker](X, y, by=by) for y, by in [(Y, None), (Y[:, 0], SHOP), (Y[:, :3], SHOP)]
    )
    assert_allclose(responses[[4, 1]].predict(X), responses.predict(X)[:, [4, 1]])
    with pytest.raises(ValueError, match="no members"):
        responses[[]].predict(X)
    rows = np.isin(SHOP, ["e", "b"])
    assert_allclose(
        groups[[4, 1]].predict(X[rows], by=SHOP[rows]), groups.predict(X, by=SHOP)[rows]
    )
    with pytest.raises(ValueError, match="no member"):
        groups[[4, 1]].predict(X, by=SHOP)
    expected = pairs.predict(X, by=SHOP)[:, [2, 0]]
    expected[SHOP == "b", 0] = np.nan
    for part in copies(pairs[[14, 3, 12]]):  # (e, y2), (b, y0), (e, y0)
        assert_allclose(part.predict(X[rows], by=SHOP[rows]), expected[rows])


def test_some_pairs_have_intervals_and_diagnostics():
    pairs, rows = lmfast.ols(X, Y[:, :3], by=SHOP), np.isin(SHOP, ["e", "b"])
    part, x, by = pairs[[14, 3, 12]], X[rows], SHOP[rows]
    for ours, theirs, name in [
        (part.predict_interval(x, by=by), pairs.predict_interval(X, by=SHOP), "upper"),
        (
            part.diagnostics(x, Y[rows][:, [2, 0]], by=by),
            pairs.diagnostics(X, Y[:, :3], by=SHOP),
            "studentized",
        ),
    ]:
        expected = theirs[name].reshape(3, N)[[2, 0]][:, rows]
        expected[0, by == "b"] = np.nan
        assert_allclose(ours[name], expected.ravel())


@pytest.mark.parametrize("responses", [0, slice(2)])
def test_some_windows_predict_their_own_rows(responses):
    fits, rows = lmfast.rolling(X, Y[:, responses], window=10), np.array([70, 20, 33])
    places = rows if responses == 0 else (2 * rows[:, None] + [0, 1]).ravel()
    for part in copies(fits[places]):
        assert_allclose(part.predict(X[rows]), fits.predict(X)[rows])
        assert_array_equal(part.last_residual, fits.last_residual[places])
        assert_allclose(part.get(fits.keys[places[-1]]).coef, fits.coef[places[-1]])


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :2]])
def test_parts_of_statistics_add_up(y):
    stats = lmfast.accumulate(X, y, by=SHOP)
    first = [0, 3, 5] if y.ndim == 1 else [4, 1, 11]
    rest = np.delete(np.arange(len(stats)), first)[:: -1 if y.ndim == 1 else 1]
    same_tables((stats[first] + stats[rest]).table(), stats.table())
    assert_allclose(lmfast.ols(stats[first]).coef, lmfast.ols(stats).coef[first])


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        ([0, 6], IndexError, "Position 6"),
        ([True, False], IndexError, "2 flags, but there are 6"),
        ([1, -5], ValueError, "Position 1 is given more than once"),
        (["y0"], TypeError, "np.isin"),
        ([[0, 1]], TypeError, "shape"),
        ([0.5], TypeError, "float64"),
        ((0, 1), TypeError, r"\.get"),
    ],
)
def test_a_bad_index_is_refused(index, error, message):
    with pytest.raises(error, match=message):
        lmfast.ols(X, Y)[index]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_series_is_matched_by_key(data, order):
    y, by = DATA[data]
    fits = lmfast.ols(X, y, by=by, missing="drop")[order]
    values = pd.Series(fits.r2, pd.Index(fits.keys.tolist()))
    series = [values.sample(frac=1, random_state=1), values.reset_index(drop=True)]
    if fits.keys.dtype.names:
        series.append(series[0].rename_axis(fits.keys.dtype.names).swaplevel())
    for given in series:
        assert_array_equal(fits[given > values.median()].keys, fits.keys[fits.r2 > values.median()])
        assert_array_equal(fits.moderate(given).prior_sigma2, fits.moderate(fits.r2).prior_sigma2)
    assert_array_equal(fits[pd.Series([3, 1], ["any", "index"])].keys, fits.keys[[3, 1]])
    for wrong, fault in [
        (series[1].sample(frac=1, random_state=1), "lacks"),
        (values.iloc[np.arange(len(fits)) // 2], "repeats"),
    ]:
        with pytest.raises(ValueError, match=f"index of the mask is not the .* keys: it {fault}"):
            fits[wrong > 0]
        with pytest.raises(ValueError, match=f"index of trend is not the .* keys: it {fault}"):
            fits.moderate(wrong)


def test_a_series_of_dates_or_categories_is_matched_by_key():
    days = pd.Series(pd.date_range("2020-10-23", periods=6, tz="Europe/Paris").repeat(20))
    for by in days, days.dt.tz_localize(None), days.dt.date, pd.Series(SHOP, dtype="category"):
        fits, means = lmfast.ols(X, Y[:, 0], by=by), pd.Series(Y[:, 0]).groupby(by, observed=True)
        mask = means.mean() > means.mean().median()
        assert_array_equal(fits[mask[::-1]].keys, fits.keys[mask.to_numpy()])


def test_a_default_index_that_could_be_the_keys_is_refused():
    first = pd.Series(np.arange(6) == 0)
    for fits in lmfast.ols(X, Y[:, 0], by=np.arange(N) % 6), lmfast.ols(X, pd.DataFrame(Y)):
        assert_array_equal(fits[first].keys, fits.keys[:1])
        assert_array_equal(fits[::-1][first.set_axis([*range(6)])].keys, fits.keys[:1])
        with pytest.raises(ValueError, match="could be positions, or the batch's keys"):
            fits[::-1][first]


def test_names_that_cannot_be_used_are_explained():
    frame = pd.DataFrame({"u": Y[:, 0], "v": Y[:, 1], "x": X[:, 0], "response": YEAR})
    with pytest.raises(TypeError, match="y is a list of names"):
        lmfast.ols(frame, ["u", "v"])
    with pytest.raises(ValueError, match=r"key named 'response'.*several responses"):
        lmfast.ols("u + v ~ x", data=frame, by="response")


def test_a_screens_notes_say_which_column_is_adjusted():
    notes = " ".join(lmfast.screen(X, Y).top().notes)
    assert "'adjusted' controls the false discovery rate" in notes
    assert "'pvalue' is not adjusted" in notes


BATCHES = {
    "plain": lambda: lmfast.ols(X, Y),
    "no intercept": lambda: lmfast.ols(X, Y, intercept=False),
    "moderated": lambda: lmfast.ols(X, Y).moderate(),
    "trend": lambda: lmfast.ols(X, Y).moderate(trend=True),
    "gaps": lambda: lmfast.ols(X, GAPPY, missing="drop"),
    "weights": lambda: lmfast.ols(X, Y, weights=abs(Y)),
    "HC3": lambda: lmfast.ols(X, Y, cov="HC3"),
    "clusters": lambda: lmfast.ols(X, Y, cov="cluster", clusters=SHOP),
    "groups": lambda: lmfast.ols(X, Y[:, 0], by=SHOP),
    "pairs": lambda: lmfast.ols(X, Y, by=SHOP, cov="HC1"),
    "rolling": lambda: lmfast.rolling(X, Y[:, 0], window=10),
    "rolling pairs": lambda: lmfast.rolling(X, Y, window=10),
    "absorbed": lambda: lmfast.ols(X, Y, absorb=SHOP),
    "absorbed groups": lambda: lmfast.ols(
        X, Y[:, 0], absorb=[SHOP, np.arange(N) % 5], by=np.arange(N) // 30
    ),
    "absorbed path": lambda: lmfast.cp_sweep(X, Y, absorb=SHOP),
    "absorbed model": lambda: lmfast.cp_sweep(X, Y, absorb=SHOP).select(),
    "absorbed stats": lambda: lmfast.accumulate(X, Y, absorb=SHOP),
    "absorbed predictor": lambda: lmfast.ols(X, Y, absorb=SHOP).predictor(),
    **{
        name: lambda name=name: MAKERS[name](X, Y)
        for name in ("path", "model", "stats", "predictor")
    },
}
CALLS = {
    "anova": [(1,), (2,), (3,)],
    "at": [(1,)],
    "contrast": [("x0",), (["x0", "x0 - x1"],)],
    "select": [(), ("bic",), ("cv",)],
    "subset": [(["x1"],)],
    "table": [(), (True,)],
    "test": [(["x0"],)],
    "transform": [(X,)],
}
# These need a member, and say so.
REFUSED = {
    **dict.fromkeys(["predict", "predict_interval"], (X,)),
    **dict.fromkeys(["residuals", "diagnostics", "dfbetas"], (X, Y)),
    "get": ("y0",),
    "moderate": (),
    "plot": (),
}


def check_empty(result, whole):
    """It gives for no members whatever the whole batch gives for some."""
    assert repr(result)
    assert result._repr_html_()
    for name in (name for name in dir(whole) if name[0] != "_" and name != "save"):
        if name in REFUSED:
            with pytest.raises(
                (ValueError, KeyError, TypeError), match=r"member|batch|rolling|cov=|leverage"
            ):
                getattr(result, name)(*REFUSED[name])
            continue
        is_method = inspect.isfunction(getattr(type(whole), name, None))
        for arguments in CALLS.get(name, [()]):
            try:
                theirs = getattr(whole, name)(*arguments) if is_method else getattr(whole, name)
            except (ValueError, TypeError, AttributeError):
                continue
            ours = getattr(result, name)(*arguments) if is_method else getattr(result, name)
            if isinstance(theirs, np.ndarray):
                assert ours.shape[1:] == theirs.shape[1:], name
                assert len(ours) == (0 if len(theirs) == len(whole.keys) else len(theirs)), name
            elif isinstance(theirs, lmfast.Table):
                assert list(ours) == list(theirs), name
                assert not any(map(len, ours.values())), name
                assert repr(ours)
            elif isinstance(theirs, lmfast.Estimates | lmfast.FTest):
                check_empty(ours, theirs)
            elif hasattr(theirs, "table"):
                assert len(ours) == 0, name
                assert repr(ours)


@pytest.mark.filterwarnings("ignore::lmfast.SelectionWarning")
@pytest.mark.parametrize("kind", BATCHES)
def test_an_empty_batch_has_every_attribute(kind):
    whole = BATCHES[kind]()
    for empty in copies(whole[:0]):
        assert len(empty) == len(empty[:]) == len(list(empty)) == 0
        check_empty(empty, whole)


@pytest.mark.parametrize("maker", MAKERS)
def test_a_member_prints_its_name(maker):
    frame = pd.DataFrame({"u": Y[:, 0], "v": Y[:, 1], "x": X[:, 0], "shop": SHOP})
    member = MAKERS[maker]("u + v ~ x", data=frame, by="shop").get(("c", "v"))
    for copy in copies(member):
        title = repr(copy).splitlines()[0]
        assert "shop = c" in title
        assert "response = v" in title or ": v (" in title


def test_a_large_result_prints_its_strongest():
    many = np.random.default_rng(1).standard_normal((N, 300))
    many[:, 150] += 3 * X[:, 0]
    many[:, 0] = 1
    fits, paths = lmfast.ols(X, many), lmfast.cp_sweep(X, many)
    shifted = lmfast.ols(X[:, :0], many + (np.arange(300) == 150) * 9.0)
    for result in fits, shifted, fits.contrast("x0"), fits.test(["x0"]), paths, paths.select():
        lines = repr(result).splitlines()
        assert lines[4].startswith("y150 ")
        assert any("least" in line or "greatest" in line for line in lines)
        assert "y150" in result._repr_html_()
    assert repr(lmfast.screen(many[:, 1:], X[:, 0])).splitlines()[4].startswith("x149 ")
    assert "20 of 120 rows" in repr(lmfast.rolling(X, Y[:, 0], window=10))


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("places", [[1, 0], [1]])
def test_a_smaller_batch_of_a_formulas_responses_keeps_them_in_its_order(by, places):
    frame = pd.DataFrame(rng.standard_normal((40, 3)), columns=[*"ayz"]).assign(g=0)
    some = lmfast.ols("y + np.exp(z) ~ a", data=frame, by=by)[places]
    expected = np.column_stack([frame.y, np.exp(frame.z)])[:, places] - some.predict(frame)
    assert_allclose(some.residuals(frame), expected)
    assert_allclose(some.diagnostics(frame)["residual"], expected.T.ravel())
