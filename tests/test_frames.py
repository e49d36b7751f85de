"""Frames, formulas, and missing values in them."""

import pickle
import sys
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from helpers import close, regression, same_fit

import lmfast


def in_chunks(frame):
    return pl.concat([pl.from_pandas(frame[:2]), pl.from_pandas(frame[2:])], rechunk=False)


LIBRARIES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "pandas on arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "polars chunks": in_chunks,
    "arrow": pa.Table.from_pandas,
    "arrow chunks": lambda frame: in_chunks(frame).to_arrow(),
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


@pytest.fixture
def data(rng):
    X, y = regression(rng, 120, 2)
    return pd.DataFrame(
        {
            "y": y,
            "a": X[:, 0],
            "b": X[:, 1],
            "k": rng.integers(1, 4, 120),
            "flag": rng.random(120) < 0.5,
            "w": rng.uniform(1, 2, 120),
            "g": rng.choice(["lo", "mid", "hi"], 120),
            "h": rng.choice(["u", "v"], 120),
            "my col": rng.random(120),
        }
    )


def test_frames_and_their_nulls(convert, d):
    d = d.assign(x=d.x.astype("Int64"), z=d.z.astype("boolean"), y=d.y.astype("Float64"))
    fit = lmfast.ols(convert(d[["x", "z"]]), convert(d)["y"])
    close(fit.coef, [1 / 12, 3 / 4, 19 / 12])
    assert list(fit.names) == ["Intercept", "x", "z"]
    close(fit.predict(convert(pd.DataFrame({"note": list("abc"), "z": 0, "x": 10}))), [91 / 12] * 3)
    for column in "xzy":
        gappy = d.copy()
        gappy.loc[4, column] = pd.NA
        X, y = convert(gappy[["x", "z"]]), convert(gappy)["y"]
        with pytest.raises(ValueError, match="missing value at row 4"):
            lmfast.ols(X, y)
        dropped = lmfast.ols(X, y, missing="drop")
        same_fit(dropped, lmfast.ols("y ~ x + z", data=d.drop(4)))
        assert np.isnan(dropped.residuals(X, y)).tolist() == [i == 4 for i in range(6)]


@pytest.mark.parametrize(
    "library", ["pandas", "polars", "polars chunks", "arrow chunks", "pandas on arrow"]
)
def test_columns_are_read_in_place(rng, library):
    frame = pd.DataFrame(rng.standard_normal((200_000, 4)), columns=list("abcy")).astype(
        {"b": np.float32}
    )
    X, data = LIBRARIES[library](frame[list("abc")]), LIBRARIES[library](frame)
    lmfast.ols("y ~ a + b + c", data=data)
    tracemalloc.start()
    fits = lmfast.ols(X, data["y"]), lmfast.ols("y ~ a + b + c", data=data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000
    same_fit(*fits)


def test_small_integers_with_nulls_have_no_rounding(convert):
    x = pd.array([30_000] * 99_998 + [30_001, None], "Int16")
    frame = pd.DataFrame({"x": x, "y": [0.0] * 99_998 + [2, 9]})
    close(lmfast.ols(convert(frame), "y", missing="drop").coef[1], 2)


def test_some_columns_of_one_block_are_read_in_any_order(rng):
    frame = pd.DataFrame(rng.standard_normal((40, 6)), columns=[*"abycwd"]).abs()
    fit = lmfast.ols(frame, "y", weights="w")
    X = frame[[*"abcd"]].to_numpy()
    same_fit(fit, lmfast.ols(X, frame.y.to_numpy(), weights=frame.w.to_numpy()))
    close(fit.predict(frame.iloc[:, ::-1].copy()), fit.predict(X))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("formula", ["y ~ a + b + c + d", "y ~ b + a + d", "c + d + y ~ a + b"])
def test_neighbouring_columns_of_a_row_major_frame(rng, dtype, formula):
    values = (100 * rng.standard_normal((300, 5))).astype(dtype)
    frames = [pd.DataFrame(values.copy(order), columns=[*"abcdy"], copy=False) for order in "CF"]
    ours, theirs = (
        lmfast.ols(formula, frame, by=np.arange(300) % 2, cov="HC1") for frame in frames
    )
    close([ours.coef, ours.stderr], [theirs.coef, theirs.stderr])


def test_integer_keys_with_nulls_stay_exact(convert, d):
    keys = pd.array([2**60, 2**60 + 1, 2**60, 2**60 + 1, None, 2**60], "Int64")
    stats = lmfast.accumulate("y ~ x", convert(d.assign(k=keys)), by="k", missing="drop")
    assert stats.keys.tolist() == [2**60, 2**60 + 1]


def test_pandas_is_read_without_its_private_names(data, monkeypatch):
    expected = lmfast.ols(data[["a", "k", "y"]], "y")
    monkeypatch.setattr(pd.DataFrame, "_get_column_array", None)
    monkeypatch.delattr(pd.DataFrame, "_can_fast_transpose")
    same_fit(lmfast.ols(data[["a", "k", "y"]], "y"), expected)


FORMULAS = [
    "y ~ a + g",
    "y ~ a * g",
    "y ~ g * h",
    "y ~ g:h",
    "y ~ 0 + g + h",
    "y ~ a:g + b - 1",
    "y ~ a:b + flag",
    "y ~ g / a",
    "y ~ (a + g + h) ** 2",
    "y ~ C(k) * a",
    "y ~ C(g, Sum) * C(h, Sum)",
    "y ~ C(g, Treatment('mid'))",
    "y ~ C(g, contr.helmert)",
    "y ~ C(k, Poly)",
    "y ~ C(g, levels=['mid', 'lo', 'hi'])",
    "np.exp(y / 9) ~ I(a ** 2) + np.log(w)",
    "y ~ scale(a) + center(b)",
    "y ~ poly(a, 3) + g",
    "y ~ bs(a, df=4)",
    "y ~ `my col` + np.sqrt(`my col`)",
    "y ~ Q('my col')",
    "y ~ C(a > 0) + I(k == 2)",
]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("library", ["pandas", "nullable", "polars", "arrow"])
def test_formulas_give_formulaics_design(data, formula, library):
    y, X = formulaic.model_matrix(formula, data)
    coef = np.linalg.lstsq(X.to_numpy(float), y.to_numpy(float)[:, 0], rcond=None)[0]
    fit = pickle.loads(pickle.dumps(lmfast.ols(formula, data=LIBRARIES[library](data))))
    assert list(fit.names) == list(X.columns)
    close(fit.coef, coef)
    close(
        fit.predict(LIBRARIES[library](data[3:6].drop(columns="y"))), X.to_numpy(float)[3:6] @ coef
    )
    close(fit.residuals(data), y.to_numpy(float)[:, 0] - X.to_numpy(float) @ coef)


def test_formulas_see_the_callers_names_but_keep_their_own_values(data):
    import scipy.special as special

    knots = [0.5]

    def hinge(x, at):
        return np.maximum(x - at, 0)

    fit = lmfast.ols("y ~ hinge(a, knots[0]) + special.expit(b)", data)
    expected = lmfast.ols(np.c_[hinge(data.a, 0.5), special.expit(data.b)], data.y)
    knots[0] = 9
    close(
        fit.predict(data),
        data.y - expected.residuals(np.c_[hinge(data.a, 0.5), special.expit(data.b)], data.y),
    )


def test_integers_do_not_wrap_round(d):
    small = d.assign(x=(20 * d.x).astype(np.int8), z=(100 * d.z).astype(np.int8))
    for formula in "y ~ I(x ** 2)", "y ~ x:z":
        same_fit(lmfast.ols(formula, data=small), lmfast.ols(formula, data=small.astype(float)))


def test_declared_levels_keep_their_order(data):
    order = ["lo", "mid", "hi"]
    for frame in (
        data.assign(g=pd.Categorical(data.g, order)),
        pl.from_pandas(data).cast({"g": pl.Enum(order)}),
    ):
        assert list(lmfast.ols("y ~ g", data=frame).names) == ["Intercept", "g[T.mid]", "g[T.hi]"]


@pytest.mark.parametrize(
    "formula", ["y ~ a + g", "y ~ a:g + g:h", "y ~ I(a > 0) + C(g)", "y ~ C(a > 0) + g"]
)
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_dropping_keeps_everything_aligned(data, formula, library):
    data["site"], data["fold"] = np.arange(120.0) % 9, np.arange(120.0) % 4
    for row, column in enumerate(["a", "g", "y", "w", "site"]):
        data.loc[7 * row, column] = None
    data.loc[28, "fold"] = None
    clean, gappy = data.dropna(), LIBRARIES[library](data)
    options = {"weights": "w", "cov": "cluster", "clusters": "site"}
    fit = lmfast.ols(formula, data=gappy, missing="drop", **options)
    expected = lmfast.ols(formula, data=clean, **options)
    same_fit(fit, expected)
    assert fit.n_dropped == np.isnan(fit.residuals(gappy)).sum() == 5
    assert "dropped for missing values: 5" in str(fit)
    pd.testing.assert_frame_equal(
        fit.diagnostics(gappy).to_pandas(),
        expected.diagnostics(clean).to_pandas().set_index(clean.index).reindex(data.index),
    )
    path = lmfast.lasso(formula, data=gappy, missing="drop", weights="w", cv="fold")
    close(path.cv_mse, lmfast.lasso(formula, data=clean, weights="w", cv="fold").cv_mse)
    assert path.n_dropped == 5


def test_transforms_learn_from_the_rows_that_are_present(data):
    gappy = data.assign(a=data.a.mask(data.index == 3))
    same_fit(
        lmfast.ols("y ~ scale(a)", data=gappy, missing="drop"),
        lmfast.ols("y ~ scale(a)", data=gappy.dropna()),
    )


def test_a_factor_is_one_term():
    frame = pd.DataFrame({"x": range(1, 7), "g": list("AABBCC"), "y": [1, 3, 2, 5, 4, 7]})
    X = np.c_[frame.g == "B", frame.x, frame.g == "C"]
    for path in (
        lmfast.best_subsets("y ~ x + g", data=frame),
        lmfast.best_subsets(X, frame.y, terms={"g": [0, "x2"]}),
    ):
        close(path.cp, [136, 942 / 35, 66, 4])
    assert lmfast.cp_sweep(X, frame.y, terms={"g": [0, 2]}).terms == ((), ("g",), ("g", "x1"))
    assert lmfast.ols("y ~ x + g", data=frame).test(["g"]).df_num == 2


def test_true_and_false_are_a_factor_that_keeps_its_name(data, convert):
    for formula in "y ~ 0 + flag", "y ~ a:flag", "y ~ a * I(b > 0)":
        close(lmfast.ols(formula, data=convert(data)).rss, smf.ols(formula, data).fit().ssr)
    fit = lmfast.ols("y ~ flag", data=convert(data))
    assert list(fit.names) == ["Intercept", "flag"]
    close(fit.predict({"flag": [0, 1]}), data.groupby("flag").y.mean())
    with pytest.raises(ValueError, match=r"C\(flag, Sum\)"):
        lmfast.ols("y ~ C(g, Sum) * flag", data=convert(data)).anova(3)


@pytest.mark.parametrize("place", [0, 4])
def test_a_column_named_like_a_stored_index_is_a_column(rng, place):
    X, y = regression(rng, 50, 5)
    names = [*"abcde"]
    names[place] = "__index_level_0__"
    close(lmfast.ols(pd.DataFrame(X, columns=names), y).coef, lmfast.ols(X, y).coef)


def test_a_column_named_1_is_not_the_intercept(rng):
    X, y = regression(rng, 30, 3)
    same_fit(lmfast.ols("y ~ .", data=pd.DataFrame(X).assign(y=y)), lmfast.ols(X, y))


def test_a_number_that_is_one_columns_place_and_anothers_name_is_refused(rng):
    X, y = regression(rng, 30, 3)
    backwards = pd.DataFrame(X, columns=[2, 1, 0])
    for call in (
        lambda: lmfast.accumulate(backwards, y).subset([0]),
        lambda: lmfast.ols(backwards, y, terms={"pair": [1, 0]}),
        lambda: lmfast.stepwise(backwards, y, force=[0]),
    ):
        with pytest.raises(ValueError, match="Give the name as text: '2' or '0'"):
            call()
    close(lmfast.accumulate(backwards, y).subset([1, "0"]).mean_x, X[:, 1:].mean(axis=0))
    close(lmfast.accumulate(pd.DataFrame(X), y).subset([2, 0]).mean_x, X[:, [2, 0]].mean(axis=0))


def test_other_kinds_of_level(data, tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.k, "D")
    arrow = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
    for g in (
        days,
        days.astype("category"),
        days.dt.date,
        pd.cut(data.k, 3),
        data.k.astype(str).astype(arrow),
    ):
        lmfast.accumulate("y ~ C(g)", data=data.assign(g=g)).save(tmp_path / "s.npz")
        close(
            lmfast.ols(lmfast.load(tmp_path / "s.npz")).predict(data.assign(g=g)),
            data.groupby("k").y.transform("mean"),
        )


def test_a_column_of_nothing_but_nulls_is_missing(data):
    parts = [data[:60], data[60:].assign(a=None)]
    for formula in "y ~ a", "y ~ np.exp(a)":
        fit = lmfast.ols(formula, data=parts, missing="drop")
        same_fit(fit, lmfast.ols(formula, data=data[:60]))
        assert np.isnan(fit.predict({"a": None})).all()


def test_expressions_may_deal_with_missing_values_themselves(data):
    gappy = data.assign(a=data.a.mask(data.index < 9))
    assert lmfast.ols("y ~ I(a.fillna(0) > 0)", data=gappy).nobs == 120


@pytest.mark.parametrize(
    "expression", ["I(a / a.max())", "C(a > a.median())", "share(a)", "lag(a)"]
)
def test_expressions_that_mix_the_rows_never_change_their_meaning(data, expression):
    def share(x):
        return x / x.max()

    data, formula = data.sort_values("a"), f"y ~ {expression}"
    fit = lmfast.ols(formula, data=data, missing="drop")
    close(np.nansum(fit.residuals(data) ** 2), fit.rss)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(data[:50])
    for options in {"data": [data[:60], data[60:]]}, {"data": data, "freq": "k"}:
        with pytest.raises(ValueError, match="learns from the data"):
            lmfast.ols(formula, missing="drop", **options)


def test_parts_of_a_formula_need_only_their_own_columns(data):
    stats = lmfast.accumulate("y ~ g + a + g:b", data=data)
    close(
        lmfast.ols(stats.subset(["a"])).predict(data[["a"]]),
        lmfast.ols(data.a, data.y).predict(data),
    )
    member = lmfast.ols("y + b ~ a", data=data).get("b")
    assert member.diagnostics(data)["residual"] == pytest.approx(
        lmfast.ols("b ~ a", data=data).residuals(data)
    )


def test_clear_errors(data):
    fit = lmfast.ols("y ~ a + g", data=data)
    dated = data.assign(when=pd.Timestamp("2024-01-01"), id=[f"id{i}" for i in range(120)])
    cases = {
        "X column 'g' holds text": lambda: lmfast.ols(data[["a", "g"]], data.y),
        "column 'when' holds dates": lambda: lmfast.ols(dated[["when"]], data.y),
        "data column 'when' holds dates": lambda: lmfast.ols(
            "y ~ when", data=pl.from_pandas(dated)
        ),
        "duplicate names: 'a'": lambda: lmfast.ols(data[["a", "a"]], data.y),
        "has no column 'c'": lambda: lmfast.ols("y ~ a + c", data=data),
        "has no column 'q'": lambda: lmfast.ols("y ~ np.log(q)", data=data),
        "X has no column 'b'": lambda: lmfast.ols(data[["a", "b"]], data.y).predict(data[["a"]]),
        "by position, pass": lambda: lmfast.ols(data[["a"]], data.y, names=["c"]).predict(data),
        "X has no column 'g'": lambda: fit.predict(data[["a"]]),
        "level 'new', which its coding lacks": lambda: fit.predict(data.assign(g="new")),
        "level 'hi', which": lambda: lmfast.ols("y ~ C(g, levels=['lo', 'mid'])", data=data),
        "'a' holds text": lambda: fit.predict(data.assign(a="1")),
        "index of y differs": lambda: lmfast.ols(data[["a"]], data.y[::-1]),
        "index of weights differs": lambda: lmfast.ols("y ~ a", data=data, weights=data.w[::-1]),
        "syntax error": lambda: lmfast.ols("y ~ a + (b", data=data),
        "response ~ terms": lambda: lmfast.ols("a + b", data=data),
        "'id' has 120 levels in 120 rows": lambda: lmfast.ols("y ~ a + id", data=dated),
        "response 'g' holds text": lambda: lmfast.ols("g ~ a", data=data),
        "only the level 'u'": lambda: lmfast.ols("y ~ a + h", data=data[data.h == "u"]),
        "X must be a frame": lambda: fit.predict([[1, 0, 0]]),
        "'data', a frame or series from outside": lambda: lmfast.ols("y ~ I(a * data.b)", data),
        "is not defined at row": lambda: lmfast.ols("y ~ np.log(b - 9)", data, missing="drop"),
        "calls 'factor'": lambda: lmfast.ols("y ~ factor(k)", data=data),
        "write `my col`": lambda: lmfast.ols("y ~ my", data=data),
        "row 0, column 'b'": lambda: lmfast.ols(
            "y ~ b:I(k - k)", data.assign(b=np.inf), missing="drop"
        ),
        "named 'Intercept'": lambda: lmfast.ols(data.a.rename("Intercept"), data.y),
        "takes one column": lambda: lmfast.ols("y ~ a", data, weights=["w", "k"]),
        "needs data=": lambda: lmfast.ols("y ~ a"),
        "must be a frame": lambda: lmfast.ols("y ~ a", data=np.ones((3, 2))),
        "is lazy": lambda: fit.predict(pl.from_pandas(data).lazy()),
        "weights='v' is not a column": lambda: lmfast.ols("y ~ a", data=data, weights="v"),
        "infinite value at row": lambda: lmfast.ols("y ~ np.log(k - 1)", data=data, missing="drop"),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize(
    ("module", "extra"), [("formulaic", "formula"), ("matplotlib.pyplot", "plot")]
)
def test_a_missing_extra_says_how_to_install_it(d, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        lmfast.cp_sweep("y ~ x", data=d).plot()
