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


@pytest.mark.parametrize("library", ["pandas", "polars", "polars chunks", "arrow chunks"])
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
    assert fit.n_dropped == 5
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
        "needs data=": lambda: lmfast.ols("y ~ a"),
        "must be a frame": lambda: lmfast.ols("y ~ a", data=np.ones((3, 2))),
        "is lazy": lambda: lmfast.ols("y ~ a", data=pl.from_pandas(data).lazy()),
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
