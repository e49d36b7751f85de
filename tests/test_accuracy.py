"""The accuracy promise, against extended precision, and NIST's certified values."""

import re
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import close, conditioned, with_ones
from precise import Precise

import lmfast


def test_the_reference_arithmetic_has_thirty_digits(rng):
    def fractions(value):
        exact = np.vectorize(Fraction, [object])
        return exact(value.rounded) + exact(value.rest)

    A, B = (Precise(rng.uniform(1, 2, shape)) / 3 for shape in [(3, 7), (7, 2)])
    a, b = fractions(A), fractions(B)
    for found, expected in [
        (fractions(A @ B), a @ b),
        (fractions(A[0] - B[:, 0] / A[1] * 9), a[0] - b[:, 0] / a[1] * 9),
        (fractions(B.mean()), b.sum(axis=0) / 7),
        (fractions(B.sqrt()) ** 2, b),
    ]:
        assert abs(found / expected - 1).max() < 1e-30


def standardised(X, y, weights):
    """The centred and weighted columns at unit length, and the lengths that they had."""
    values = np.vstack([X.T, y]).T
    sizes = 2.0 ** np.frexp(abs(values).max(axis=0))[1]  # which keep the squares in range
    A = Precise(values / sizes)
    if weights is None:
        A -= A.mean()
    else:
        w = Precise(weights)
        A = (A - w @ A / w.sum()) * w.sqrt()[:, None]
    lengths = (A * A).sum().sqrt()
    return A / lengths, lengths.rounded * sizes


def precise_triangle(A):
    """The R of A's QR, by Cholesky's method. That squares the condition number, but up to 1e12 its
    error is still a ten-thousandth of what QR makes in doubles."""
    p = len(A[0])
    R = Precise(np.zeros((p, p)))
    for j in range(p):
        R[j, j:] = A[:, j] @ A[:, j:]
    for j in range(p):
        R[j, j:] /= R[j, j].sqrt()
        R[j + 1 :, j + 1 :] -= R[j, j + 1 :, None] * R[j, j + 1 :]
    return R


def answers(R):
    """The slopes, their errors times sqrt(df), and the RSS. It reads only the upper triangle."""
    p = len(R) - 1
    solved = Precise(np.eye(p, p + 1))
    solved[:, p] = R[:p, p]
    for i in reversed(range(p)):
        solved[i] /= R[i, i]
        solved[:i] -= R[:i, i, None] * solved[i]
    inverse, slopes, residual = solved.rounded[:, :p], solved.rounded[:, p], abs(R.rounded[p, p])
    return slopes, np.linalg.norm(inverse, axis=1) * residual, residual**2


def errors(found, truth):
    pairs = zip(found, truth, strict=True)
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


def sensitivities(A, truth):
    """What moving each unit column by 1 can do to each answer, to first order."""
    slopes, residual = np.linalg.norm(truth[0]), np.sqrt(truth[2])
    condition = 1 / np.linalg.svd(A[:, :-1], compute_uv=False)[-1]
    of_residual = (1 + slopes) / residual
    of_slopes = condition * (1 + (1 + condition * residual) / slopes)
    return np.array([of_slopes, condition + of_residual, 2 * of_residual])


def check_promise(X, y, rng, weights=None, fit=None):
    A, lengths = standardised(X, y, weights)
    truth = answers(precise_triangle(A))
    fit = fit or lmfast.ols(X, y, weights=weights)
    units = lengths[:-1] / lengths[-1]
    slopes, stderr = fit.coef[1:] * units, fit.stderr[1:] * units
    ours = errors((slopes, stderr * np.sqrt(fit.df_resid), fit.rss / lengths[-1] ** 2), truth)
    allowed = np.full(3, 1e-12)
    if weights is not None:
        allowed = np.maximum(allowed, 2.0**-51 * sensitivities(A.rounded, truth))
    for _ in range(8):
        if (ours <= allowed).all():
            break
        lapack = answers(Precise(np.linalg.qr(rng.permutation(A.rounded), mode="r")))
        allowed = np.maximum(allowed, 10 * errors(lapack, truth))
    assert (ours <= allowed).all(), (ours, allowed)
    assert fit.status == "ok"


# Householder; Cholesky QR without a pilot; with one; in many tasks; with wider blocks.
SHAPES = [(40, 6), (400, 24), (5000, 9), (70_000, 4), (3000, 37)]


def response(rng, X, noise=1.0):
    signal = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.standard_normal(X.shape[1])
    return signal + noise * signal.std() * rng.standard_normal(len(X))


@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize("condition", [1, 12, 50, 1e3, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("noise", [1, 1e-8])
def test_conditions_and_near_exact_fits(rng, n, p, condition, noise):
    X = conditioned(rng, n, p, condition)
    check_promise(X, response(rng, X, noise), rng)


def offsets(rng, X):
    return X + 10.0 ** rng.integers(0, 13, X.shape[1])


def units(rng, X):
    return (X + 5) * 10.0 ** rng.permutation(np.linspace(-200, 200, X.shape[1]))


def sorted_rows(rng, X):
    return X[np.argsort(X[:, 0] + X[:, 1])]


def drift(rng, X):
    return X + 1e4 * np.linspace(0, 1, len(X))[:, None] ** rng.uniform(1, 2, X.shape[1])


def outlier(rng, X):
    X[rng.integers(len(X))] *= 1e8
    return X


def first_row_outlier(rng, X):
    X[0] += 1e9
    return X


def rare_dummies(rng, X):
    X[:, 1:4] = 0
    X[rng.choice(len(X), 6, replace=False), [1, 2, 2, 3, 3, 3]] = 1
    return X


def tiny_rare_values(rng, X):
    return rare_dummies(rng, X) * 1e-200


@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize(
    "trouble",
    [
        offsets,
        units,
        sorted_rows,
        drift,
        outlier,
        first_row_outlier,
        rare_dummies,
        tiny_rare_values,
    ],
)
@pytest.mark.parametrize("noise", [1, 1e-5])
def test_awkward_columns(rng, n, p, trouble, noise):
    X = trouble(rng, conditioned(rng, n, p, 5))
    check_promise(X, response(rng, X / abs(X).max(axis=0), noise) + 1e3, rng)


@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_weights_over_many_decades(rng, n, p):
    X = offsets(rng, conditioned(rng, n, p, 100))
    check_promise(X, response(rng, X), rng, weights=10 ** rng.uniform(-4, 4, n))


def test_weights_that_let_a_few_rows_decide(rng):
    for _ in range(300):
        n, p = int(10 ** rng.uniform(1.5, 3.7)), rng.integers(1, 8)
        X = conditioned(rng, n, p, 10 ** rng.uniform(0, 9)) + 5
        check_promise(X, response(rng, X, 10 ** rng.uniform(-7, 0)), rng, rng.lognormal(0, 4, n))


@pytest.mark.parametrize("noise", [1, 0.08, 0.06, 1e-4])
def test_long_projected_responses_whose_terms_are_alike(rng, noise):
    X = 1.0 * (conditioned(rng, 300_007, 2, 3) > 0)
    y = response(rng, X, noise).round(1 if noise > 0.01 else 9)
    check_promise(X, y, rng, fit=lmfast.ols(X, np.broadcast_to(y[:, None], (len(y), 33)))[5])


@pytest.mark.parametrize("trouble", [offsets, units, drift, outlier])
def test_merged_windowed_and_projected_factors(rng, trouble):
    X = trouble(rng, conditioned(rng, 900, 5, 1e4))
    y = response(rng, X / abs(X).max(axis=0), 1e-4) + 1e6
    check_promise(X, y, rng, fit=lmfast.ols((X[i : i + 7], y[i : i + 7]) for i in range(0, 900, 7)))
    check_promise(X, y, rng, fit=lmfast.rolling(X, y, min_obs=900)[-1])
    check_promise(X, y, rng, fit=lmfast.ols(X, np.tile(y[:, None], 40))[39])


def own_rows(rng, shape, kind):
    """Weights for each cell, among which 0 stands for a gap."""
    present = rng.random(shape) > np.linspace(0, 0.5, shape[1]) * ("gaps" in kind)
    if "own" in kind:
        return present * rng.lognormal(0, np.linspace(0, 4, shape[1]), shape)
    return present * rng.lognormal(0, 2 * ("shared" in kind), (shape[0], 1))


def check_each_response(X, Y, W, kind, rng, step=3):
    weights = W if "own" in kind else W.max(axis=1) if "shared" in kind else None
    fits = lmfast.ols(X, np.where(W > 0, Y, np.nan), weights=weights, missing="drop")
    for j in range(0, Y.shape[1], step):
        kept = W[:, j] > 0
        member = SimpleNamespace(**{name: getattr(fits, name)[j] for name in PROMISED})
        check_promise(X[kept], Y[kept, j], rng, None if weights is None else W[kept, j], member)


PROMISED = "coef", "stderr", "rss", "df_resid", "status"
KINDS = ["none", "gaps", "shared weights, gaps", "own weights", "own weights, gaps"]


def as_drawn(rng, X):
    return X


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "p"), [(30, 3), (700, 7)])
@pytest.mark.parametrize("trouble", [as_drawn, offsets, units, drift, outlier, first_row_outlier])
@pytest.mark.parametrize("condition", [2, 60, 3e3])
def test_responses_with_their_own_rows(rng, kind, n, p, trouble, condition):
    X = trouble(rng, conditioned(rng, n, p, condition))
    noises, levels = 10 ** rng.uniform(-6, 1, 41), rng.choice([0, 1e3, 1e6], 41)
    Y = np.column_stack([response(rng, X / abs(X).max(axis=0), noise) for noise in noises])
    check_each_response(X, Y + levels, own_rows(rng, Y.shape, kind), kind, rng)


@pytest.mark.parametrize("kind", KINDS)
def test_responses_far_from_zero(rng, kind):
    X = conditioned(rng, 90, 4, 3)
    Y = np.column_stack([response(rng, X) for _ in range(40)])
    Y = Y * 10.0 ** np.linspace(-140, 140, 40) + 1e12 * Y.std() * (np.arange(40) // 2 == 10)
    check_each_response(X, Y, own_rows(rng, Y.shape, kind), kind, rng, step=1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_many_responses_that_cannot_be_squared(rng, kind, scale):
    X, Y = rng.standard_normal((70, 3)), rng.standard_normal((70, 45))
    W = own_rows(rng, Y.shape, kind)
    Y[W == 0] = np.nan
    options = {"weights": W if "own" in kind else None, "missing": "drop"}
    plain, scaled = lmfast.ols(X, Y, **options), lmfast.ols(X, Y * scale, **options)
    close([scaled.coef / scale, scaled.stderr / scale], [plain.coef, plain.stderr])


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("aliased", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_projected_responses_match_their_own_fits(rng, kind, aliased, repeats):
    X, Y = rng.standard_normal((75, 4)), rng.standard_normal((75, 43))
    Y[:, 3], Y[:, 4], Y[:, 5] = 0, 0.1, X @ [1, 2, 3, 4]
    X[:, 2] = X[:, 0] - X[:, 1] if aliased else X[:, 2]
    X[7, 1], W = np.nan, own_rows(rng, Y.shape, kind)
    if "gaps" in kind:
        X[9], W[9, 1:30], W[2:, 6] = X[9] * 1e4, 0, 0
    weights = W if "own" in kind else W.max(axis=1) if "shared" in kind else None
    Y[W == 0] = np.where(rng.random((W == 0).sum()) < 0.5 * ("own" in kind), 1e100, np.nan)
    options = {"freq": rng.integers(0, 4, 75) if repeats else None, "missing": "drop"}
    fits = lmfast.ols(X, Y, weights=weights, **options)
    for j in range(43):
        alone = lmfast.ols(X, Y[:, j], weights=W[:, j] if "own" in kind else weights, **options)
        assert fits.status[j] == alone.status
        for name in "coef", "stderr", "nobs", "n_dropped", "loglik":
            close(getattr(fits, name)[j], getattr(alone, name), rtol=1e-7, atol=1e-10)


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("trouble", [as_drawn, offsets, units, outlier, rare_dummies])
@pytest.mark.parametrize("extras", ["", "weights, gaps, aliased", "repeats, no intercept, parts"])
def test_robust_errors_of_many_responses(rng, cov, trouble, extras):
    X, options = trouble(rng, conditioned(rng, 600, 5, 5)), {"cov": cov}
    Y = (rng.standard_normal((600, 70)) + 1e6) * 10.0 ** np.linspace(-90, 90, 70)
    if "weights" in extras:
        X[3, 0], X[:, 4], Y[8] = np.nan, 2 * X[:, 0], 1e100
        options |= {"weights": rng.lognormal(0, 1, 600) * (np.arange(600) != 8), "missing": "drop"}
    if "repeats" in extras:
        options |= {"freq": rng.integers(0, 4, 600), "intercept": False}
    fits = lmfast.ols(X, Y, **options)
    # Without an intercept, offsets make the columns all but dependent.
    rtol = 1e-3 if trouble is offsets and "no intercept" in extras else 1e-6
    for j in 0, 35, 69:
        close(fits.stderr[j], lmfast.ols(X, Y[:, j], **options).stderr, rtol=rtol, atol=0)
    if "parts" in extras and trouble is as_drawn:
        parts = lmfast.ols([(X[:3], Y[:3]), (X[3:], Y[3:])], cov=cov)
        close(parts.stderr, lmfast.ols(X, Y, cov=cov).stderr, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_bits_of_responses_depend_on_neither_layout_nor_threads(rng, kind):
    X = rng.standard_normal((1100, 3))
    Y = rng.standard_normal((1100, 301)) + X[:, :1] * 10.0 ** rng.integers(0, 4, 301)
    W = own_rows(rng, Y.shape, kind)
    Y = np.where(W > 0, Y, np.nan).astype(np.float32)
    wide = Y.astype(float)
    options = {"weights": W if "own" in kind else None, "missing": "drop"}
    expected = lmfast.ols(X, wide, threads=1, **options)
    strided, frame = wide.repeat(2, axis=1)[:, ::2], pd.DataFrame(dict(enumerate(wide.T)))
    for layout in wide, Y, np.asfortranarray(wide), wide[::-1].copy()[::-1], strided, frame:
        fits = lmfast.ols(X, layout, threads=2, **options)
        np.testing.assert_array_equal([fits.coef, fits.stderr], [expected.coef, expected.stderr])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_ratios_hold_when_the_response_cannot_be_squared(rng, scale):
    X = rng.standard_normal((3000, 8))
    y = response(rng, X)
    plain, scaled = lmfast.ols(X, y), lmfast.ols(X, y * scale)
    close(scaled.stderr / scale, plain.stderr)
    close([scaled.r2, scaled.fvalue, scaled.adj_r2], [plain.r2, plain.fvalue, plain.adj_r2])
    for method in lmfast.cp_sweep, lmfast.pls, lmfast.lasso, lmfast.best_subsets:
        close(method(X, y * scale).cp, method(X, y).cp, rtol=1e-7)


def digits(found, certified):
    certified = np.asarray(certified)
    gaps = abs(found - certified) / np.where(certified == 0, 1, abs(certified))
    return min(15, -np.log10(max(np.max(gaps), 1e-16)))


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
@pytest.mark.parametrize(
    "name",
    [
        "Norris",
        "NoInt1",
        "NoInt2",
        "Longley",
        "Filip",
        "Wampler1",
        "Wampler2",
        "Wampler3",
        "Wampler5",
    ],
)
def test_nist_linear_sets(shared, name):
    path = shared / "nist" / "lls" / f"{name}.dat"
    text, data = path.read_text(), np.loadtxt(path, skiprows=60)
    coef, stderr = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)\s*$", text, re.M), float).T
    y, X, intercept = data[:, 0], data[:, 1:], not name.startswith("NoInt")
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(coef) + 1 - intercept)
    fit = lmfast.ols(X, y, intercept=intercept)
    peer = sm.OLS(y, with_ones(X) if intercept else X).fit()
    assert fit.status == ("exact" if name in ("Wampler1", "Wampler2") else "ok")
    assert digits(fit.coef, coef) >= max(5, digits(peer.params, coef) - 0.5)
    assert digits(fit.stderr, stderr) >= max(5, digits(peer.bse, stderr) - 0.5)
    assert digits(fit.r2, float(re.search(r"R-Squared\s+(\S+)", text)[1])) >= 9


@pytest.mark.parametrize(
    "name", ["SiRstv", "SmLs01", "SmLs02", "SmLs04", "SmLs07", "SmLs08", "SmLs09"]
)
def test_nist_anova_sets(shared, name):
    path = shared / "nist" / "anova" / f"{name}.dat"
    frame = pd.DataFrame(np.loadtxt(path, skiprows=60), columns=["g", "y"])
    table = lmfast.ols("y ~ C(g)", data=frame).anova()

    def squares(values):
        values = [Fraction(value) for value in values]
        return sum(value**2 for value in values) - sum(values) ** 2 / len(values)

    # Exact arithmetic on the doubles shows all that their rounding allows.
    within = sum(squares(group) for _, group in frame.groupby("g")["y"])
    close(table["ss"], [float(squares(frame.y) - within), float(within)], rtol=1e-13, atol=0)
    certified = float(re.search(r"^Between.*\s(\S+)\s*$", path.read_text(), re.M)[1])
    assert digits(table["fvalue"][0], certified) >= (4 if name >= "SmLs07" else 10)
