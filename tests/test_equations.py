"""Hypotheses as text."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import lmfast

CAR = json.loads((Path(__file__).parent / "saved" / "car.json").read_text())
DATA = pd.DataFrame(CAR["data"])
FORMULA = "y ~ a + b + c + g + a:b"
SETTINGS = [(w, cov) for w in (False, True) for cov in ("classical", "HC1", "HC3", "cluster")]


def fitted(weighted=False, cov="classical", formula=FORMULA, **options):
    options |= {"weights": "w" if weighted else None, "missing": "drop"}
    clusters = "firm" if cov == "cluster" else None
    return lmfast.ols(formula, data=DATA, cov=cov, clusters=clusters, **options)


def with_names(*names):
    rows = np.random.default_rng(1).normal(size=(30, len(names) + 1))
    return lmfast.ols(rows[:, 1:], rows[:, 0], names=names)


def means(fit, text, multiples, constant=0):
    estimate, expected = fit.contrast(text), fit.contrast(multiples)
    assert np.shape(estimate.coef) == np.shape(expected.coef)
    assert_allclose(estimate.coef, expected.coef + constant, rtol=1e-12)
    assert_allclose(estimate.stderr, expected.stderr, rtol=1e-12)


@pytest.mark.parametrize(("weighted", "cov"), SETTINGS)
def test_against_car(weighted, cov):
    fit = fitted(weighted, cov)
    answers = [one for one in CAR["answers"] if (one["weighted"], one["cov"]) == (weighted, cov)]
    assert len(answers) == 8
    for answer in answers:
        texts = [re.sub(r"g([qr])", r"g[T.\1]", text) for text in answer["texts"]]
        for test in fit.test(texts), fit.test(", ".join(texts)):
            assert test.df_num == answer["df"]
            assert_allclose(test.fvalue, answer["fvalue"], rtol=1e-9)
            if cov != "cluster":  # car keeps the residual degrees of freedom
                assert_allclose(test.pvalue, answer["pvalue"], rtol=1e-8)
        assert_allclose(fit.contrast(texts).coef, answer["values"], rtol=1e-9)


@pytest.mark.parametrize(("weighted", "cov"), SETTINGS)
def test_against_statsmodels(weighted, cov):
    formula = "y ~ a + b + a:b + np.log(w) + I(c ** 2) + C(g, Sum)"
    kept = DATA.dropna()
    theirs = smf.wls(formula, kept, weights=kept.w if weighted else 1.0).fit(
        cov_type="nonrobust" if cov == "classical" else cov,
        cov_kwds={"groups": kept.firm} if cov == "cluster" else None,
        use_t=True,
    )
    fit = fitted(weighted, cov, formula)
    for text in [
        "a = 1",
        "1 = a",
        "a - 2*b",
        "a = b, np.log(w) = 1",
        "a = b = a:b",
        "(a + b)/2 - 1 = 3*(I(c ** 2) - 0.25)",
        "C(g, Sum)[S.p] = -C(g, Sum)[S.q], Intercept = 1e-1",
    ]:
        t, f = theirs.t_test(text), theirs.f_test(text)
        estimates, test = fit.contrast(text), fit.test(text)
        assert_allclose(np.ravel(estimates.tvalues), np.ravel(t.tvalue), rtol=1e-9)
        assert_allclose(np.ravel(estimates.stderr), np.ravel(t.sd), rtol=1e-9)
        assert_allclose(np.ravel(estimates.pvalues), np.ravel(t.pvalue), rtol=1e-8)
        assert_allclose([test.fvalue, test.pvalue], [f.fvalue, f.pvalue], rtol=1e-8)
    assert_allclose(fit.test("a = b = 0").fvalue, theirs.f_test("a = b = 0").fvalue, rtol=1e-9)
    means(fit, "I(c**2) - C(g,Sum)[S.p]", {"I(c ** 2)": 1, "C(g, Sum)[S.p]": -1})


@pytest.mark.parametrize(
    ("text", "multiples", "constant"),
    [
        ("a - 2 b", {"a": 1, "b": -2}, 0),
        ("a-2b", {"a": 1, "b": -2}, 0),
        ("b*2 + a/4", {"a": 0.25, "b": 2}, 0),
        ("1e-3 a + .5E+1 b", {"a": 1e-3, "b": 5}, 0),
        ("1/2 a", {"a": 0.5}, 0),
        ("(1/2)(a + b) - -c", {"a": 0.5, "b": 0.5, "c": 1}, 0),
        ("-(a - 2(b - 1))", {"a": -1, "b": 2}, -2),
        ("a + 1 == 3 \N{MINUS SIGN} b", {"a": 1, "b": 1}, -2),
        (" `a:b` - a:b/2 + a + a\n", {"a:b": 0.5, "a": 2}, 0),
        ("a = b = 1", [{"a": 1}, {"b": 1}], -1),
        ("a = 2*b = c", [{"a": 1, "b": -2}, {"b": 2, "c": -1}], 0),
        ("a,\n b", [{"a": 1}, {"b": 1}], 0),
        ("g", [{"g[T.q]": 1}, {"g[T.r]": 1}], 0),
        (["a - b"], [{"a": 1, "b": -1}], 0),
        (np.array(["a - b", "c"]), [{"a": 1, "b": -1}, {"c": 1}], 0),
        (["a = 1", {"b": 2}], [{"a": 1}, {"b": 2}], [-1, 0]),
    ],
)
def test_arithmetic(text, multiples, constant):
    means(fitted(), text, multiples, np.array(constant))


def test_names_may_hold_anything():
    odd = ["net pay", "x, y", "k=1", "2020", "3rd", "f(", "a+", "é%", "it`s", "x", "x1", "-"]
    fit = with_names(*odd)
    for name in odd:
        means(fit, name, {name: 1})
        if "`" not in name:
            means(fit, f"2`{name}` + 0.5", {name: 2}, 0.5)
        if name not in ("2020", "-"):
            means(fit, f"(3 * {name}) / 2 = 0.5", {name: 1.5}, -0.5)


def test_a_name_wins_only_as_the_whole_text():
    fit = with_names("a", "b", "a - b", "0", "e1")
    means(fit, "a - b", {"a - b": 1})
    means(fit, "`a` - `b`", {"a": 1, "b": -1})
    means(fit, "`a - b` = 0.0", {"a - b": 1})
    assert fit.test("a - b").fvalue == pytest.approx(fit.tvalues[3] ** 2)
    for text in "a - b = 1", "2 a - b", "a = 0", "a + 2e1":
        with pytest.raises(ValueError, match="two ways"):
            fit.test(text)


def test_a_term_keeps_its_meaning():
    fit = fitted()
    dropped = lmfast.f_test(fit, fitted(formula="y ~ a + b + a:b")).fvalue
    for text in ["g", "c"], "g, c", "g = 0, c = 0", "g = c = 0", "0 = g = c", ["g = 0", "c", "c"]:
        assert fit.test(text).df_num == 3
        assert_allclose(fit.test(text).fvalue, dropped)
    assert fit.test("a - b", value=1).fvalue == fit.test("a - b = 1").fvalue
    assert fit.test("a = b, b = c, a = c").df_num == 2
    with pytest.raises(ValueError, match="value cannot go"):
        fit.test("a = 1", value=2)
    with pytest.raises(ValueError, match="contradict"):
        fit.test("a = 1, a = 2")


def test_aliased_columns():
    with pytest.warns(lmfast.RankWarning):
        fit = fitted(formula="y ~ a + b + I(a + b) + c")
    assert fit.test("a = b = I(a + b) = 0").df_num == 2
    assert_allclose(
        fit.contrast("a - b").coef, fitted(formula="y ~ a + b + c").coef[1:3] @ [1, -1], rtol=1e-10
    )
    with pytest.warns(lmfast.RankWarning):
        assert np.isnan(fit.contrast("a = 1").coef)


def test_batches_and_absorbed_factors():
    fits = fitted(formula="y ~ a + b", by="g", cov="HC1")
    estimates, tests = fits.contrast("a - b = 1"), fits.test("a = b, Intercept = 1")
    assert list(estimates.names) == ["a - b - 1"]
    for i, fit in enumerate(fits):
        assert_allclose(estimates.coef[i], fit.coef[1] - fit.coef[2] - 1)
        assert_allclose(tests.fvalue[i], fit.test([[0, 1, -1], [1, 0, 0]], [0, 1]).fvalue)
    absorbed, dummies = fitted(formula="y ~ a + b | g"), fitted(formula="y ~ a + b + g")
    for text in "a = 2 b + 1", "a = 0":
        assert_allclose(absorbed.test(text).fvalue, dummies.test(text).fvalue)


@pytest.mark.parametrize(
    ("text", "message", "marked"),
    [
        ("c + a * b = 0", "not linear", "a * b"),
        ("1 / a", "not linear", "1 / a"),
        ("a ** 2 = 1", "not linear", "a ** 2"),
        ("a = 10^3", "Powers", "10^3"),
        ("a / (1 - 1)", "by zero", "a / (1 - 1)"),
        ("a / 1e999", "range", "1e999"),
        ("1e200 * 1e200 * a", "range", "1e200 * 1e200 * a"),
        ("a = 1, 2 = 2", "nothing", "2 = 2"),
        ("0.1 a + 0.2 a = 0.3 a", "nothing", "0.1 a + 0.2 a = 0.3 a"),
        ("a = 1 = 2", "nothing", "a = 1 = 2"),
        ("a = 1 b = 2", "two ways", " "),
        ("a = 0,5 b", "without commas", "0,5"),
        ("a = 1\nb = 2", "comma", "b"),
        ("a b", "sign is missing", "b"),
        ("a + = b", "is missing", "="),
        ("a = ", "is missing", ""),
        ("", "is missing", ""),
        ("(a + b = 0", "still open", "="),
        ("a + b) = 0", "not opened", ")"),
        ("a >= b", "one-sided", ">"),
        ("a = 0; b = 0", "commas", ";"),
        ("a + `b", "not closed", "`"),
        ("a + `b c`", "unknown coefficient 'b c'", "`b c`"),
        ("a + intercept = 0", "Did you mean 'Intercept'", "intercept"),
        ("g[T.q] - g[T.p]", "baseline", "g[T.p]"),
        ("2 * np.log(a + 1) - b", "unknown", "np.log(a + 1)"),
        ("__import__('sys').exit()", "unknown", "__import__('sys').exit()"),
        ("g + a = 0", "2 coefficients", "g"),
        ("g = 1", "2 coefficients", "g"),
        ("a = g", "2 coefficients", "g"),
        ("(" * 999 + "a" + ")" * 999, "nested", "("),
    ],
    ids=lambda value: value[:20],
)
def test_errors_show_the_place(text, message, marked):
    fit = fitted()
    for method in fit.test, fit.contrast:
        with pytest.raises(ValueError, match=message) as caught:
            method(text)
        line, carets = str(caught.value).split("\n")[-2:]
        assert line[carets.index("^") : len(carets)] == marked


def test_long_and_hopelessly_ambiguous_texts():
    means(fitted(), " + ".join(["a"] * 3000), {"a": 3000})
    with pytest.raises(ValueError, match="two ways"):
        with_names("a", "a + a").test(" + ".join(["a"] * 500))


def test_any_text_is_read_or_refused_clearly():
    fit, rng = with_names("a", "b", "a b", "1", "(a"), np.random.default_rng(2)
    pieces, errors, read = [*"aab12+-*/()=, `^.e"], [], 0
    for _ in range(4000):
        text = "".join(rng.choice(pieces, rng.integers(1, 7)))
        try:
            read += bool(np.isfinite(fit.contrast(text).coef).all())
        except ValueError as error:
            errors.append(str(error))
    assert all(error.endswith("^") for error in errors)
    assert read > 100


@pytest.mark.parametrize("unit", [1e-200, 1e-14, 1e6, 1e13, 1e200])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_units_do_not_make_equations_look_alike(rng, unit, cov):
    X, y = rng.standard_normal((50, 3)), rng.standard_normal(50)
    expected, fit = lmfast.ols(X, y, cov=cov), lmfast.ols(X * [1, unit, 1], y, cov=cov)
    for text in "x0 = x1, x0 = 0", "x0 + x1 = 0, x0 - x1 = 0, x1 = 0":
        assert fit.test(text).df_num == 2
        assert fit.test(text).fvalue == pytest.approx(expected.test("x0, x1").fvalue, 1e-10)
    with pytest.raises(ValueError, match="contradict"):
        fit.test("x0 = 1e-20, x0 = 2e-20")


def test_a_contrasts_name_keeps_the_digits_that_were_typed(rng):
    fit = lmfast.ols(rng.standard_normal((9, 2)), rng.standard_normal(9))
    names = fit.contrast("x0 + 1700003600 x1 = 1234567, x0 / 3").names.tolist()
    assert names == ["x0 + 1700003600 x1 - 1234567", "0.333333 x0"]
