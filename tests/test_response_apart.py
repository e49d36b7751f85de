"""A formula for the predictors alone, with the responses given apart."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import close, copies, lstsq

import lmfast
from lmfast.data.blocks import read_block

N = 30


@pytest.fixture
def data():
    rng = np.random.default_rng(14)
    frame = pd.DataFrame({"a": rng.standard_normal(N), "g": [*"uvw" * 10]})
    frame.index = [f"sample{i}" for i in range(N)]
    return frame, pd.DataFrame(rng.standard_normal((N, 3)), frame.index, ["p", "q", "r"])


def dummies(frame):
    return np.column_stack([frame["a"], frame["g"] == "v", frame["g"] == "w"])


def test_each_form_of_y(data):
    frame, Y = data
    expected = np.array([lstsq(dummies(frame), Y[name].to_numpy())[0] for name in Y])
    for many in Y, Y.to_numpy(), pl.from_pandas(Y):
        close(lmfast.ols("~ a + g", many, data=frame).coef, expected)
    for one in Y["q"], Y["q"].tolist():
        close(lmfast.ols(" ~ .", one, data=frame).coef, expected[1])
    close(lmfast.ols("~ .", "q", data=frame.join(Y["q"])).coef, expected[1])
    assert lmfast.ols("~ 1", Y, data=frame).keys.tolist() == ["p", "q", "r"]


def test_it_is_the_fit_of_the_whole_formula(data):
    frame, Y = data
    frame.loc["sample4", ["a", "g"]] = 1e6, "lost"
    Y.iloc[4] = Y.iloc[7, 0] = np.nan
    terms, joined = "~ scale(a) + g", frame.join(Y)
    whole = lmfast.ols("p + q + r" + terms, data=joined.drop("sample4"), missing="drop")
    fits = lmfast.ols(terms, Y, data=frame, missing="drop")
    for ours in copies(fits):
        close(ours.coef, whole.coef)
        close(ours.residuals(frame[5:], Y[5:][["r", "q", "p"]]), whole.residuals(joined[5:]))
        close(ours.predictor().predict(frame[5:]), whole.predict(frame[5:]))
        close(ours[1].residuals(frame[5:], Y["q"][5:]), whole[1].residuals(joined[5:]))


def test_a_risk_needs_no_response(data):
    frame, _ = data
    expected = lmfast.estimator_mse(dummies(frame), [1, 2, 3], 2).mse
    for source in frame, [frame[:15], frame[15:]], pl.from_pandas(frame).lazy():
        close(lmfast.estimator_mse("~ a + g", [1, 2, 3], 2, data=source).mse, expected)


def test_refusals(data):
    frame, Y = data
    with pytest.raises(ValueError, match=r"y has 3 rows, but data has 30\. It looks transposed"):
        lmfast.ols("~ a", Y.T, data=frame)
    with pytest.raises(ValueError, match="index of y differs"):
        lmfast.ols("~ a", Y[::-1], data=frame)
    with pytest.raises(TypeError, match="needs y and data="):
        lmfast.ols("~ a", frame)
    for source in frame, [frame]:
        with pytest.raises(TypeError, match="y is missing"):
            lmfast.ols("~ a", data=source)
    with pytest.raises(TypeError, match="y must be left out"):
        lmfast.ols("a ~ g", Y, data=frame)
    with pytest.raises(ValueError, match="Subtract a from y"):
        lmfast.ols("~ g + offset(a)", Y, data=frame)
    with pytest.raises(TypeError, match="y is missing"):  # a column called y is not taken for it
        lmfast.ols("~ a", Y["p"].to_numpy(), data=frame).residuals(frame.assign(y=1.0))
    Y.iloc[2, 1] = np.nan
    with pytest.raises(ValueError, match="y has a missing value at row 2, column 'q'"):
        lmfast.ols("~ a", Y, data=frame)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8", "int64"])
@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_many_short_columns_are_read_as_one_array(library, dtype):
    rng = np.random.default_rng(0)
    x, Y = rng.standard_normal(N), rng.integers(-99, 99, (N, 300)).astype(dtype)
    gaps = np.zeros(Y.shape, bool)
    gaps[3, 7] = library != "pandas" or Y.dtype.kind == "f"
    table = pa.table({f"gene{j}": pa.array(Y[:, j], mask=gaps[:, j]) for j in range(300)})
    table = pa.concat_tables([table[:11], table[11:]])
    frame = {
        "pandas": lambda: table.to_pandas(split_blocks=True),
        "polars": lambda: pl.from_arrow(table),
        "arrow": lambda: table,
    }[library]()
    block = read_block(frame, "y")
    assert len(block.arrays) == 1
    assert set(block.design().roundoff) == {2.0**-24 if dtype == "float32" else 2.0**-53}
    expected = lmfast.ols(x, np.where(gaps, np.nan, Y), missing="drop")
    close(lmfast.ols("~ x", frame, data={"x": x}, missing="drop").coef, expected.coef)
    weights = rng.uniform(1, 2, Y.shape)
    backwards = pd.DataFrame(weights, columns=block.names).iloc[:, ::-1]
    close(*(lmfast.ols(x, frame, weights=W, missing="drop").coef for W in (weights, backwards)))
