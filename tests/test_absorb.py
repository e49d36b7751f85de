"""Absorbed factors, against the regression on their dummies."""

from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from helpers import close, unwarned
from precise import Precise
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import lmfast
from lmfast.core import elimination

# The reference


def dummies(factors):
    codes = [np.unique(keys, return_inverse=True)[1] for keys in factors]
    blocks = [sparse.csr_array((np.ones(len(c)), (np.arange(len(c)), c))) for c in codes]
    return sparse.hstack(blocks, format="csr")


def rank_of(factors):
    D = dummies(factors)
    if len(factors) == 2:
        return D.shape[1] - connected_components(D.T @ D)[0]
    return np.linalg.matrix_rank((D.T @ D).toarray())


def within(values, factors, weights=None):
    """What the dummies leave of each column, refined in extended precision."""
    D = dummies(factors)
    w = np.ones((len(values), 1)) if weights is None else weights[:, None]
    gram = D.T @ D.multiply(w)
    solver = splu(sparse.csc_matrix(gram + sparse.diags(1e-13 * gram.diagonal())))
    left, levels = Precise(values), D.indices.reshape(len(values), len(factors))
    for _ in range(12):
        # A weak link magnifies the sums' rounding. On a coarse grid they have none.
        terms = w * left.rounded
        large = 4 * abs(terms).sum(axis=0)
        coarse = (terms + large) - large
        effects = solver.solve(D.T @ coarse + D.T @ (terms - coarse))
        for level in levels.T:
            left -= effects[level]
    assert abs(D @ effects).max() < 1e-14 * abs(values).max(), "The reference has not converged."
    return left.rounded


class Panel(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    factors: list[np.ndarray]
    weights: np.ndarray | None = None

    def fit(self, function=lmfast.ols, **options):
        return function(self.X, self.y, absorb=self.factors, weights=self.weights, **options)

    def left(self):
        """X and y, after the effects."""
        values = within(np.column_stack([self.X, self.y]), self.factors, self.weights)
        return values[:, :-1], values[:, -1]

    def check(self, fit):
        roots = np.sqrt(np.ones(len(self.y)) if self.weights is None else self.weights)
        R = np.linalg.qr(np.column_stack(self.left()) * roots[:, None], mode="r")
        inverse, rss = np.linalg.inv(R[:-1, :-1]), R[-1, -1] ** 2
        df = len(self.y) - len(inverse) - rank_of(self.factors)
        assert (fit.status, fit.df_resid) == ("ok", df)
        close(fit.coef, inverse @ R[:-1, -1], atol=0)
        close(fit.stderr, np.linalg.norm(inverse, axis=1) * np.sqrt(rss / df), atol=0)
        close(fit.rss, rss, atol=0)


# Panels


def on_grid(values):
    """So that adding an offset of 1e9 is exact."""
    return np.round(values * 2**20) / 2**20


def panel_on(rng, factors, weighted=False, p=3):
    """Every column has effects of its own."""
    D = dummies(factors)
    X, noise = (
        rng.standard_normal((D.shape[0], m)) + D @ rng.standard_normal((D.shape[1], m))
        for m in (p, 1)
    )
    weights = rng.lognormal(0, 2, len(X)) if weighted else None
    return Panel(on_grid(X), on_grid(X @ np.arange(1, p + 1) + noise[:, 0]), factors, weights)


def skewed(rng, n, levels):
    return (levels * rng.random(n) ** 3).astype(int)


def islands(rng):
    island = rng.integers(7, size=2000)
    return [island + 7 * skewed(rng, 2000, 40), island + 7 * skewed(rng, 2000, 5)]


def chain(rng, length=1200):
    """Each worker moves to the next firm, and nothing else links the firms."""
    worker = rng.permutation(np.arange(length).repeat(4))
    moved = pd.Series(worker).groupby(worker).cumcount().to_numpy() % 2
    return [worker, rng.permutation(length + 1)[worker + moved]]


def bridged(rng):
    """Two dense halves, which one row joins."""
    half = np.arange(2000) % 2
    firm, year = half + 2 * rng.integers(100, size=2000), half + 2 * rng.integers(30, size=2000)
    year[0] = 1
    return [firm, year]


SHAPES = {
    "one factor": lambda rng: [skewed(rng, 2000, 300)],
    "balanced": lambda rng: list(np.divmod(np.arange(2000), 20)),
    "unbalanced": lambda rng: [skewed(rng, 2000, 15), skewed(rng, 2000, 300)],
    "islands": islands,
    "bridged": bridged,
    "chain": chain,
    "chain and years": lambda rng: [*chain(rng, 300), rng.integers(5, size=1200)],
    "four factors": lambda rng: [rng.integers(k, size=2000) for k in (7, 150, 3, 40)],
}


@pytest.fixture
def panel(rng):
    return panel_on(rng, [skewed(rng, 400, 30), rng.integers(6, size=400)])


@pytest.fixture
def frame(panel):
    columns = dict(zip(["x", "z", "v"], panel.X.T, strict=True))
    return pd.DataFrame(columns).assign(y=panel.y, firm=panel.factors[0], year=panel.factors[1])


# Accuracy


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_the_dummy_regression_at_any_offset_and_scale(rng, shape, weighted):
    panel = panel_on(rng, SHAPES[shape](rng), weighted)
    fit = panel.fit()
    panel.check(fit)

    D = dummies(panel.factors)
    by_level = D @ rng.integers(-(10**9), 10**9, (D.shape[1], 4)).astype(float)
    for offsets in np.full(4, 1e9), by_level:
        panel.check(panel._replace(X=panel.X + offsets[..., 1:], y=panel.y + offsets[..., 0]).fit())

    for x_units, y_unit in ([1e150, 1, 1e-150], 1), ([1e150] * 3, 1e150), ([1e-150] * 3, 1e-150):
        scaled = panel._replace(X=panel.X * x_units, y=panel.y * y_unit).fit()
        close(scaled.coef * x_units / y_unit, fit.coef, atol=0)
        close(scaled.stderr * x_units / y_unit, fit.stderr, atol=0)
        close(scaled.rss / y_unit**2, fit.rss, atol=0)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_the_weights_units_do_not_matter(rng, unit):
    panel = panel_on(rng, SHAPES["unbalanced"](rng), weighted=True)
    panel = panel._replace(weights=panel.weights * unit)
    panel.check(panel.fit())


@pytest.mark.parametrize(("shape", "is_direct"), [("chain", True), ("unbalanced", False)])
def test_only_a_weakly_linked_panel_is_solved_directly(rng, monkeypatch, shape, is_direct):
    solvers, solve = [], elimination.Elimination.solve

    def watched(self, *arguments):
        solvers.append(self)
        return solve(self, *arguments)

    monkeypatch.setattr(elimination.Elimination, "solve", watched)
    panel_on(rng, SHAPES[shape](rng)).fit()
    assert solvers[-1].is_direct == is_direct


def test_a_chain_is_right_without_the_memory_for_a_direct_solution(rng, monkeypatch):
    monkeypatch.setattr(elimination, "memory_limit", lambda: 0)
    panel = panel_on(rng, chain(rng, 400))
    panel.check(panel.fit())


def test_a_solver_that_has_not_converged_is_an_error(rng, monkeypatch):
    monkeypatch.setattr(elimination, "MOST_STEPS", 2)
    with pytest.raises(ValueError, match="could not be found accurately"):
        panel_on(rng, chain(rng)).fit()


@pytest.mark.parametrize("shape", ["one factor", "random", "chain"])
def test_threads_change_no_bit(rng, shape):
    factors = [rng.integers(k, size=80_000) for k in (9000, 700, 12)]
    factors = {"one factor": factors[:1], "random": factors, "chain": chain(rng, 20_000)}[shape]
    panel = panel_on(rng, factors, weighted=True)
    one, *others = (panel.fit(threads=threads) for threads in (1, 2, 5))
    for other in others:
        close(other.coef, one.coef, 0, 0)
        close(other.vcov, one.vcov, 0, 0)


# Rank


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_column_that_the_effects_explain_is_aliased(rng, shape, offset):
    panel = panel_on(rng, SHAPES[shape](rng), weighted=True)
    first, every = dummies(panel.factors[:1]), dummies(panel.factors)
    explained = [D @ rng.standard_normal(D.shape[1]) + offset for D in (first, every)]
    X = np.column_stack([explained[0], panel.X, explained[1], panel.X[:, 0] + explained[1]])
    with pytest.warns(lmfast.RankWarning, match="x0.*x4.*x5"):
        fit = panel._replace(X=X).fit()
    assert fit.aliased.tolist() == [True, False, False, False, True, True]
    plain = panel.fit()
    assert fit.df_resid == plain.df_resid
    close(fit.coef[1:4], plain.coef)
    close(fit.stderr[1:4], plain.stderr)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_that_they_nearly_explain_is_not(rng, shape):
    panel = panel_on(rng, SHAPES[shape](rng))
    D, faint = dummies(panel.factors), panel.X * [2.0**-27, 1, 1]
    X = faint + np.outer(D @ rng.integers(-2, 3, D.shape[1]), [1, 0, 0])
    panel._replace(X=faint).check(panel._replace(X=X).fit())


def test_a_response_that_they_explain_is_an_exact_fit(rng, panel):
    D = dummies(panel.factors)
    fit = panel._replace(y=D @ rng.standard_normal(D.shape[1]) + 2 * panel.X[:, 1]).fit()
    assert (fit.status, fit.rss) == ("exact", 0)
    close(fit.coef, [0, 2, 0])


def test_a_column_that_they_explain_has_no_correlations(panel):
    X = np.column_stack([panel.factors[0] / 7 + panel.factors[1] / 3, panel.X])
    stats = panel._replace(X=X).fit(lmfast.accumulate)
    assert np.isnan([*stats.corr[0], stats.table()["corr_y"][0]]).all()
    close(stats.corr[1:, 1:], np.corrcoef(np.column_stack(panel.left()).T))


def test_nested_and_repeated_factors_add_nothing(rng, panel):
    firm, year = panel.factors
    for factors in [firm // 4, firm], [firm, firm + 1], [year, firm // 4, firm, year // 2]:
        nested = panel._replace(factors=factors)
        nested.check(nested.fit())


def test_age_period_and_cohort_are_charged_for_one_effect_too_many(rng):
    """Their linear trends are tied, which no pair of them shows."""
    age, period = rng.integers(12, size=(2, 1500))
    panel = panel_on(rng, [age, period, period - age])
    fit, (X, y) = panel.fit(), panel.left()
    coef, rss = np.linalg.lstsq(X, y, rcond=None)[:2]
    close(fit.coef, coef)
    close(fit.rss, rss[0])
    assert fit.df_resid == 1500 - 3 - rank_of(panel.factors) - 1


@pytest.mark.parametrize("others", [0, 1])
def test_a_level_for_every_row_leaves_nothing(panel, others):
    with pytest.warns(lmfast.RankWarning):
        fit = panel._replace(factors=[np.arange(400), *panel.factors[:others]]).fit()
    assert (fit.status, fit.df_resid, fit.rss) == ("saturated", 0, 0)
    assert np.isnan([fit.coef, fit.stderr]).all()


@pytest.mark.parametrize("count", [1, 2])
def test_a_single_level_is_an_intercept(panel, count):
    fit, plain = panel._replace(factors=[np.zeros(400)] * count).fit(), lmfast.ols(*panel[:2])
    close(fit.coef, plain.coef[1:])
    close(fit.stderr, plain.stderr[1:])


@pytest.mark.parametrize("count", [1, 2])
def test_more_columns_than_rows(rng, count):
    panel = panel_on(rng, [np.arange(24) // 4, np.arange(24) % 3][:count], p=40)
    room = 24 - rank_of(panel.factors)
    with pytest.warns(lmfast.RankWarning):
        fit = panel.fit()
    assert (fit.status, fit.aliased.tolist()) == ("saturated", [j >= room for j in range(40)])
    X, y = panel.left()
    close(fit.coef[:room], np.linalg.lstsq(X[:, :room], y, rcond=None)[0], 1e-7)
    close(panel.fit(lmfast.pcr, scale=False).coef[-1], np.linalg.pinv(X, 1e-10) @ y)


# Gaps


def test_a_missing_key_is_an_error_or_a_dropped_row(frame, panel):
    frame["year"] = frame["year"].mask(frame.index % 50 == 7)
    with pytest.raises(ValueError, match=r"'year'.* missing value at row 7"):
        lmfast.ols("y ~ x + z + v | firm + year", data=frame)
    fit = lmfast.ols("y ~ x + z + v | firm + year", data=frame, missing="drop")
    kept = frame["year"].notna().to_numpy()
    Panel(panel.X[kept], panel.y[kept], [keys[kept] for keys in panel.factors]).check(fit)
    assert fit.n_dropped == 8


def test_a_level_whose_rows_do_not_count_costs_nothing(panel):
    firm, year = panel.factors
    X, weights = np.where((firm == 0)[:, None], np.nan, panel.X), 1.0 * (year != 2)
    kept = (firm != 0) & (year != 2)
    fit = panel._replace(X=X, weights=weights).fit(missing="drop")
    Panel(panel.X[kept], panel.y[kept], [firm[kept], year[kept]]).check(fit)


def test_a_response_with_no_rows_leaves_the_others_alone(panel):
    fits = panel._replace(y=np.column_stack([np.nan * panel.y, panel.y])).fit(missing="drop")
    assert fits.status[0] == "empty"
    panel.check(fits[1])


@pytest.mark.parametrize("function", [lmfast.ols, lmfast.cp_sweep])
@pytest.mark.parametrize("factors", ["firm", "firm + year"])
def test_no_rows_left(frame, function, factors):
    for data in frame[:0], frame.assign(firm=np.nan), frame.assign(x=np.nan):
        with pytest.raises(ValueError, match="no rows"):
            function(f"y ~ x | {factors}", data=data, missing="drop")
    with pytest.raises(ValueError, match="no rows with a positive weight"):
        function(f"y ~ x | {factors}", data=frame, weights=np.zeros(400))


# Ways to write it


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + v | firm + year",
        "y ~ x + z + v|year+firm",
        "y ~ x + z + v | C(firm) + C(`year`)",
        "y ~ x + z + v | `firm` + year + firm",
        "y ~ 0 + x + z + v | firm + year",
        "y ~ . | firm + year",
    ],
)
def test_formulas(frame, panel, formula):
    fit = lmfast.ols(formula, data=frame)
    assert list(fit.names) == ["x", "z", "v"]
    panel.check(fit)


def test_a_bar_in_a_name_or_in_code_absorbs_nothing(frame, panel):
    data = frame.rename(columns={"x": "a|b", "firm": "the | firm"})
    panel.check(lmfast.ols("y ~ `a|b` + z + v | `the | firm` + year", data=data))
    assert lmfast.ols("y ~ I((x > 0) | (z > 0))", data=frame).df_resid == 398


def test_a_colon_absorbs_the_cells(frame, panel):
    cells = panel._replace(factors=[6 * panel.factors[0] + panel.factors[1]])
    cells.check(lmfast.ols("y ~ x + z + v | firm:year", data=frame))
    cells.check(lmfast.ols("y ~ x + z + v | firm*year", data=frame))
    cells.check(lmfast.ols("y ~ x + z + v", data=frame, absorb="firm:year"))


@pytest.mark.parametrize(
    "absorb",
    [
        lambda d: ["firm", "year"],
        lambda d: ("firm", "year"),
        lambda d: ["firm", d["year"].to_numpy()],
        lambda d: [d["firm"], d["year"]],
        lambda d: (d["firm"].tolist(), d["year"].tolist()),
        lambda d: d[["firm", "year"]],
        lambda d: d[["firm", "year"]].to_numpy(),
        lambda d: pl.from_pandas(d[["firm", "year"]]),
        lambda d: pa.table(d[["firm", "year"]]),
    ],
)
def test_absorb_takes_several_factors(frame, panel, absorb):
    panel.check(lmfast.ols("y ~ x + z + v", data=frame, absorb=absorb(frame)))


def test_named_factors_are_not_predictors_and_add_to_the_formulas(frame, panel):
    panel.check(lmfast.ols(frame, "y", absorb=["firm", "year"]))
    panel.check(lmfast.ols("y ~ x + z + v | firm", data=frame, absorb="year"))


@pytest.mark.parametrize(
    "keys",
    [
        lambda firm: firm,
        lambda firm: firm.to_numpy(),
        lambda firm: firm.tolist(),
        lambda firm: firm.astype("uint8"),
        lambda firm: firm * 10**15 - 7,
        lambda firm: firm / 8,
        lambda firm: "f" + firm.astype(str),
        lambda firm: [f"f{code}" for code in firm],
        lambda firm: pd.to_datetime(firm, unit="D"),
        lambda firm: pd.Categorical(firm, categories=range(50, -1, -1)),
        lambda firm: pl.Series(firm.astype(str).tolist(), dtype=pl.Categorical),
        lambda firm: pa.array(firm.astype(str)).dictionary_encode(),
    ],
)
def test_absorb_takes_keys_of_any_kind(frame, panel, keys):
    one = panel._replace(factors=panel.factors[:1])
    one.check(lmfast.ols(panel.X, panel.y, absorb=keys(frame["firm"])))


@pytest.mark.parametrize(
    ("formula", "absorb", "message"),
    [
        ("y ~ x | firm | year", None, r"one \|"),
        ("y ~ x |", None, "formula|Formula"),
        ("y ~ x | 1", None, "name the factors"),
        ("y | firm ~ x", None, "come last"),
        ("y ~ x | log(firm)", None, "only columns"),
        ("y ~ x | frim", None, "frim"),
        ("y ~ x", "frim", "frim"),
        ("y ~ x | firm", "firm", "'firm'"),
        ("y ~ x", np.arange(7), "400"),
        ("y ~ x", 3, "absorb"),
        ("y ~ x", np.zeros((400, 2, 2)), "absorb"),
    ],
)
def test_misuse_is_named(frame, formula, absorb, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lmfast.ols(formula, data=frame, absorb=absorb)


def test_what_cannot_absorb_says_so(frame):
    for call in lmfast.rolling, lmfast.screen:
        with pytest.raises(ValueError, match="cannot absorb"):
            call("y ~ x | firm", data=frame)
    with pytest.raises(ValueError, match="needs the rows themselves"):
        lmfast.ols(lmfast.accumulate("y ~ x", data=frame), absorb="firm")
    stats = lmfast.accumulate("y ~ x | firm", data=frame)
    with pytest.raises(ValueError, match="absorb"):
        stats + stats


# Sources


def chunks(frame):
    return [frame[:90], frame[90:90], frame[90:330], frame[330:]]


SOURCES = {
    "list": chunks,
    "function": lambda frame: lambda: iter(chunks(frame)),
    "LazyFrame": lambda frame: pl.from_pandas(frame).lazy(),
    "Dataset": lambda frame: pyarrow.dataset.dataset([pa.table(part) for part in chunks(frame)]),
    "Dask": lambda frame: dd.from_pandas(frame.reset_index(drop=True), npartitions=3),
}


@pytest.mark.parametrize("source", SOURCES)
def test_one_factor_on_a_source_that_can_be_read_again(frame, panel, source):
    one = panel._replace(factors=panel.factors[:1])
    shifted = frame.assign(x=frame["x"] + 3e7 * frame["firm"], firm=frame["firm"].astype(str))
    in_memory = lmfast.cp_sweep("y ~ x + z + v | firm", data=shifted, cv=4)
    for data in shifted, shifted.sort_values("firm", ignore_index=True):
        one.check(lmfast.ols("y ~ x + z + v | firm", data=SOURCES[source](data)))
        path = lmfast.cp_sweep("y ~ x + z + v | firm", data=SOURCES[source](data), cv=4)
        close(path.cv_mse, in_memory.cv_mse)
    with pytest.raises(ValueError, match="needs all the rows in memory"):
        lmfast.ols("y ~ x | firm + year", data=SOURCES[source](frame))


def test_an_iterator_is_refused_before_it_is_read(frame):
    stream = iter(chunks(frame))
    with pytest.raises(ValueError, match="can be read only once"):
        lmfast.ols("y ~ x | firm", data=stream)
    assert len(list(stream)) == 4


def test_a_source_whose_levels_change_between_passes_is_refused(frame):
    passes = iter(range(99))
    with pytest.raises(ValueError, match=r"(other|same|different) rows"):
        lmfast.ols("y ~ x | firm", data=lambda: [frame.assign(firm=frame["firm"] + next(passes))])


# Paths

PATHS = {
    lmfast.cp_sweep: {},
    lmfast.stepwise: {},
    lmfast.best_subsets: {"keep": 2},
    lmfast.pcr: {},
    lmfast.pls: {},
    lmfast.ridge: {"penalties": [300, 3]},
    lmfast.lasso: {"penalties": [2, 0.1]},
    lmfast.elastic_net: {"penalties": [2, 0.1], "l1_ratio": 0.3},
}


@pytest.mark.parametrize("function", PATHS, ids=lambda function: function.__name__)
def test_a_path_is_that_of_what_is_left(rng, function):
    panel = panel_on(rng, [rng.integers(6, size=400), skewed(rng, 400, 30)], weighted=True, p=5)
    folds, rank = panel.factors[1] % 4, rank_of(panel.factors)
    path = panel.fit(function, cv=folds, **PATHS[function])
    options = {"weights": panel.weights, "intercept": False, "cv": folds, **PATHS[function]}
    expected = function(*panel.left(), **options)
    for name in "size", "coef", "rss", "cv_mse", "cv_se":
        close(getattr(path, name), getattr(expected, name))
    close(path.df, expected.df + rank)
    close(path.cp, expected.rss / panel.fit().sigma2 - 400 + 2 * path.df)


def test_a_sweep_is_the_end_of_the_dummies_sweep(frame):
    path = lmfast.cp_sweep("y ~ x + z + v | firm + year", data=frame)
    whole = lmfast.cp_sweep("y ~ C(firm) + C(year) + x + z + v", data=frame)
    for name in "df", "rss", "cp", "aic", "bic", "gcv", "r2", "adj_r2":
        close(getattr(path, name), getattr(whole, name)[2:])
    close(path.step_pvalue[1:], whole.step_pvalue[3:])


@pytest.mark.parametrize("method", ["ridge", "lasso", "elastic_net"])
def test_an_estimators_error_is_that_on_what_is_left(frame, panel, method):
    truth = {"slopes": [1, 0, 2], "sigma2": 4, "method": method, "penalties": [30, 0.1]}
    data = frame.drop(columns="y").astype({"firm": str})
    risk = lmfast.estimator_mse(data, absorb=["firm", "year"], replicates=20, **truth)
    expected = lmfast.estimator_mse(panel.left()[0], replicates=20, **truth)
    close(risk.coef_bias[0], expected.coef_bias[0])
    close(risk.fit_mse[0], expected.fit_mse[0] + 4 * (rank_of(panel.factors) - 1))


def test_dealt_folds_keep_the_largest_factors_levels_together(panel):
    levels, firm = np.unique(panel.factors[0], return_inverse=True)
    for count, seed in (5, 3), (len(levels), 0):
        folds = np.random.default_rng(seed).permutation(len(levels))[firm] % count
        dealt = panel.fit(lmfast.cp_sweep, cv=count, seed=seed)
        close(dealt.cv_mse, panel.fit(lmfast.cp_sweep, cv=folds).cv_mse)


@pytest.mark.parametrize(
    ("cv", "message"),
    [("loo", "part the rows"), ("year", "of 'firm' in several folds"), (31, "there are only")],
)
def test_folds_that_would_part_a_level_are_refused(frame, cv, message):
    with unwarned(), pytest.raises(ValueError, match=message):
        lmfast.ridge("y ~ x + z | firm + year", data=frame, cv=cv)


def test_a_training_set_does_not_fit_the_error_of_the_effects(rng):
    """The second column varies, within the factors' cells, in the first worker's rows alone."""
    for _ in range(20):
        worker, firm = np.arange(300) % 9, rng.integers(7, size=300)
        firm[9] = firm[0]
        spike = np.zeros(300)
        spike[[0, 9]] = 1, -1
        effects = rng.integers(9, size=9)[worker] + rng.integers(9, size=7)[firm]
        x, y = rng.standard_normal((2, 300))
        plain, shifted = (
            lmfast.cp_sweep(np.c_[x, column], y, absorb=[worker, firm], cv=worker % 3).cv_mse
            for column in (spike, spike + effects)
        )
        np.testing.assert_allclose(shifted, plain, rtol=1e-9)


def test_three_factors_are_charged_no_more_than_the_rows(rng):
    factors = np.array([[0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 0], [0, 1, 2, 0, 1, 2]]).T
    with unwarned():
        fit = lmfast.ols(rng.standard_normal(6), rng.standard_normal(6), absorb=factors)
    assert (fit.df_absorbed, fit.df_resid, fit.status) == (6, 0, "saturated")


def test_a_row_that_alone_varies_within_its_level_has_no_residual_to_standardize(rng):
    firm = np.arange(900) % 3
    X = np.c_[rng.standard_normal(900), firm + 0.1]
    X[0, 1] = 7
    for _ in range(40):
        y, sides = rng.standard_normal(900), {"weights": rng.uniform(0.5, 2, 900), "absorb": firm}
        table = lmfast.ols(X, y, **sides).diagnostics(X, y, **sides)
        assert np.flatnonzero(np.isnan(table["standardized"])).tolist() == [0]
