"""Generated formulas against R's ``lm``, whose answers ``against_r/generate.py`` has stored."""

import functools
import re
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest

import lmfast

SAVED = Path(__file__).parent / "saved"
DATA = pd.read_csv(SAVED / "against_r_data.csv")
ANSWERS = pd.read_csv(SAVED / "against_r_answers.tsv", sep="\t", dtype={"dropped": str})
CASES = list(ANSWERS.itertuples())
# R's fitted values are stored as their products with these.
DIRECTIONS = np.sin(np.outer([1, 2, 3], np.arange(1, len(DATA) + 1) ** 2))

# An empty cell, or one variable in two guises, aliases columns.
pytestmark = pytest.mark.filterwarnings("ignore::lmfast.RankWarning")


@functools.cache
def fit_of(formula):
    return lmfast.ols(formula, data=DATA, missing="drop")


def dropped_by_r(case):
    return np.unpackbits(np.frombuffer(bytes.fromhex(case.dropped), np.uint8)).astype(bool)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.formula)
def test_rows_rank_and_fitted_values_are_those_of_lm(case):
    fit, dropped = fit_of(case.formula), dropped_by_r(case)
    assert (fit.nobs, fit.rank) == ((~dropped).sum(), case.rank)
    np.testing.assert_array_equal(np.isnan(fit.residuals(DATA)), dropped)
    projections = DIRECTIONS[:, ~dropped] @ fit.predict(DATA[~dropped])
    np.testing.assert_allclose(projections, [case.p0, case.p1, case.p2], rtol=0, atol=1e-9)


def as_factor(values):
    return values.astype(pd.CategoricalDtype([False, True])) if values.dtype == bool else values


def test_column_names_are_those_of_formulaic():
    # A boolean is a number to formulaic. Here it is a factor, whose dummy keeps the column's name.
    complete, context = DATA.dropna().apply(as_factor), {"I": as_factor, "sqrt": np.sqrt}
    # formulaic can do no arithmetic on that factor, and cannot take an array of text. Its `.` takes
    # in the y of scale(y).
    beyond = re.compile(r"I\(b [*+]|'high'|^scale.*[ (]\.")
    formulas = [formula for formula in ANSWERS.formula if not beyond.search(formula)]
    assert len(formulas) > 400
    for formula in formulas:
        matrix = formulaic.model_matrix(formula, complete, context=context, output="numpy").rhs
        names = [re.sub(r"(?<!C\(b\))\[T\.True]", "", x) for x in matrix.model_spec.column_names]
        assert list(fit_of(formula).names) == names, formula


@pytest.fixture
def gap():
    """The row with a gap in z has the largest x."""
    x, z = [1.0, 2, 20, 7, 8, 11, 12, 15], [3, 1, np.nan, 1, 5, 9, 2, 6]
    return pd.DataFrame({"x": x, "z": z, "y": [1.0, 3, 2, 5, 4, 6, 9, 7]})


@pytest.mark.parametrize("term", ["scale(x)", "center(x)", "poly(x, 2)", "bs(x, df=3)"])
def test_a_transform_predicts_after_a_gap_in_another_column(gap, term):
    fit, complete = lmfast.ols(f"y ~ {term} + z", data=gap, missing="drop"), gap.dropna()
    expected = lmfast.ols(f"y ~ {term} + z", data=complete).predict(complete)
    np.testing.assert_allclose(fit.predict(complete), expected)


@pytest.mark.parametrize("method", ["predict", "residuals"])
def test_a_dropped_row_may_be_beyond_the_bounds_of_a_spline(gap, method):
    fit = lmfast.ols("y ~ bs(x, df=3) + z", data=gap, missing="drop")
    np.testing.assert_array_equal(np.isnan(getattr(fit, method)(gap)), gap.z.isna())


@pytest.mark.parametrize("term", ["I({})", "np.where({}, 1, 0)"])
@pytest.mark.parametrize("test", ["(x < 10) & (z > 2)", "(x > 10) | (z > 2)"])
def test_a_gap_that_cannot_change_a_comparison_keeps_its_row(gap, term, test):
    assert lmfast.ols(f"y ~ {term.format(test)}", data=gap, missing="drop").nobs == len(gap)
