"""What the plots of paths, comparisons and risks draw."""

import lzma
import pickle
import warnings
from pathlib import Path
from typing import get_args

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import close
from matplotlib.figure import Figure

import lmfast
from lmfast.methods.rules import Rule

NAMES = ["<b>", "$x$", "_hidden", r"$\bad{$", "e", "f", "g", "h"]
random = np.random.default_rng(5)
X = pd.DataFrame(random.normal(size=(90, 8)) + random.normal(size=(90, 1)), columns=NAMES)
SLOPES = np.array([3, -2, 1, 0.3, 0, 0, 0, 0])
y = X @ SLOPES + random.normal(size=90)
METHODS = "cp_sweep", "pls", "ridge", "lasso", "elastic_net", "stepwise"


def axes():
    return Figure(layout="constrained").subplots()


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def subsets():
    return lmfast.best_subsets(X, y, keep=4)


def test_the_cp_plot_has_both_curves_and_both_choices(subsets):
    drawn = lines(subsets.plot("cp", axes()))
    for label, rule in ("search_cp, charged for the search", "search_cp"), ("Mallows' Cp", "cp"):
        values, chosen = getattr(subsets, rule), subsets.select(rule)
        close(drawn[label], [[size, values[subsets.size == size].min()] for size in range(9)])
        close(drawn[f"chosen by {rule}"], [[chosen.size, values[chosen.index]]])
    close(drawn["Cp = df"], [[size, size + 1] for size in range(9)])


def test_the_leading_subsets_are_named(subsets):
    drawn = lines(subsets.plot("cp", axes()))
    for rank, i in enumerate(subsets.search_cp.argsort()[:5], 1):
        name = f"{rank}: {', '.join(subsets.terms[i])}"
        close(drawn[name], [[subsets.size[i], subsets.search_cp[i]]])


def test_long_lists_of_terms_are_given_by_their_differences():
    long = X.set_axis([f"a name that goes on and on, number {j}" for j in range(8)], axis=1)
    path = lmfast.cp_sweep(long, long.iloc[:, :6].sum(axis=1) + y - X @ SLOPES)
    names = legend(path.plot("bic", axes()))
    assert "2: as 1, + a name tha…, number 6" in names
    assert any(name.startswith("1: ") and name.endswith("and 4 more") for name in names)
    assert max(len(line) for name in names for line in name.splitlines()) <= 36


@pytest.mark.parametrize("rule", ["search_cp", "bic", "gcv", "adj_r2"])
def test_the_axis_is_zoomed_and_accounts_for_what_it_leaves_out(subsets, rule):
    ax, values = subsets.plot(rule, axes()), getattr(subsets, rule)
    low, high = ax.get_ylim()
    beyond = (values < low) | (values > high)
    assert ax.get_yscale() == "linear"
    assert high - low < np.ptp(values) / 3
    assert not beyond[subsets.select(rule).index]
    ((label, marks),) = [pair for pair in lines(ax).items() if " models " in pair[0]]
    assert label.startswith(f"{beyond.sum()} models {'below' if rule == 'adj_r2' else 'above'}")
    close(marks[:, 0], np.unique(subsets.size[beyond]))
    ax.autoscale(axis="y")
    assert ax.get_ylim()[0] <= values.min() < values.max() <= ax.get_ylim()[1]


@pytest.mark.parametrize("method", METHODS)
def test_every_rule_is_plotted_against_one_axis(method):
    path = getattr(lmfast, method)(X, y, cv=4)
    by_size = np.isnan(path.penalty).all()
    x = path.size if by_size else path.penalty
    heights = {"cv": path.cv_mse, "cv1se": path.cv_mse, "cp<=df": path.cp, "f<1": path.step_fvalue}
    heights["bias_variance"] = path.sigma2 * path.search_cp
    first = path.plot("coef", axes())
    for kind in *get_args(Rule), "bias_variance":
        if kind == "f<1" and not by_size:
            with pytest.raises(ValueError, match="nested"):
                path.plot(kind, axes())
            continue
        if kind == "cp<=df" and (path.cp > path.df + 1e-9).all():
            assert "chosen by cp<=df" not in legend(path.plot(kind, axes()))
            continue
        ax, rule = path.plot(kind, axes()), "cv" if kind == "bias_variance" else kind
        i, values = path.select(rule).index, heights.get(kind, getattr(path, kind, None))
        close(lines(ax)[f"chosen by {rule}"], [[x[i], values[i]]])
        assert ax.get_ylim()[0] < values[i] < ax.get_ylim()[1]
        assert "chosen by cv" in legend(ax)
        assert (ax.get_xlabel(), ax.get_xscale()) == (first.get_xlabel(), first.get_xscale())
        close(ax.get_xlim(), first.get_xlim())


def test_slopes_follow_one_model_of_each_size(subsets):
    ax = subsets.plot("coef", axes())
    expected = np.array([subsets.at(size).coef[1:] for size in range(9)]) * X.std(ddof=0).values
    for name, line in zip(legend(ax)[:8], ax.lines, strict=False):
        close(line.get_xydata(), np.column_stack([range(9), expected[:, NAMES.index(name)]]))


@pytest.mark.parametrize(
    ("options", "statistic"),
    [({}, "search_cp"), ({"best_by": "bic"}, "bic"), ({"cv": 3}, "cv_mse")],
)
def test_subsets_are_ranked_by_the_paths_rule(options, statistic):
    path = lmfast.best_subsets(X, y, keep=3, **options)
    ax, values = path.plot("subsets", axes()), getattr(path, statistic)
    order = np.argsort(values)
    close(ax.collections[0].get_array(), path.coef[order, 1:] != 0)
    assert ax.get_ylabel() == f"{statistic}, best first"
    assert (
        ax.patches[0]
        .get_path()
        .transformed(ax.patches[0].get_patch_transform())
        .contains_point((0.5, order.tolist().index(path.select().index)))
    )


@pytest.mark.parametrize("kind", ["cp", "coef", "subsets"])
def test_names_stay_text(subsets, kind):
    ax = subsets.plot(kind, axes())
    ax.figure.draw_without_rendering()
    texts = ax.get_xticklabels() if kind == "subsets" else ax.get_legend().get_texts()
    for name in NAMES[:4]:
        assert {text.get_parse_math() for text in texts if name in text.get_text()} == {False}


def test_a_legend_stays_inside_a_figure_that_makes_no_room(subsets):
    ax = subsets.plot("cp", Figure().subplots())
    assert ax.get_legend().get_window_extent().x1 < ax.bbox.x1


@pytest.mark.parametrize("response", [X @ SLOPES, np.ones(90)], ids=["exact", "constant"])
def test_a_path_without_noise_is_plotted(response):
    path = lmfast.stepwise(X, response, cv=3)
    for kind in *get_args(Rule), "bias_variance", "coef":
        ax = path.plot(kind, axes())
        assert np.isfinite(ax.get_ylim()).all()
        assert "chosen by cv" in legend(ax)


def test_what_cannot_be_plotted_is_refused_before_a_figure_opens():
    path, before = lmfast.lasso(X[:6], y[:6]), plt.get_fignums()
    for kind, why in ("cp", "needs sigma2"), ("bic", "saturated"), ("cv", "cv="), ("x", "kind"):
        with pytest.raises(ValueError, match=why):
            path.plot(kind)
    assert plt.get_fignums() == before
    assert path.plot("subsets", axes()).get_ylabel() == "rss, best first"


@pytest.mark.parametrize("rule", ["search_cp", "cp", "bic", "adj_r2", "cv1se"])
def test_a_comparison_plots_what_its_rule_used(rule, tmp_path):
    paths = {"$x$": lmfast.lasso(X, y, cv=3), "_b": lmfast.stepwise(X, y, cv=3)}
    table, statistic = lmfast.compare(paths, rule), rule.replace("cv1se", "cv_mse")
    table.save(tmp_path / "table.npz")
    for copy in table, lmfast.load(tmp_path / "table.npz"), pickle.loads(pickle.dumps(table)):
        ax = copy.plot(axes())
        if rule == "search_cp":
            close(lines(ax)["their sum"][:, 0], paths["_b"].sigma2 * table[rule])
            close([bar.get_width() for bar in ax.patches], [*table["variance"], *table["bias2"]])
        else:
            close(lines(ax)[statistic][:, 0], table[statistic])
        if rule == "cv1se":
            close(np.ptp(ax.collections[0].get_segments(), axis=1)[:, 0], 2 * table["cv_se"])
        assert not any(label.get_parse_math() for label in ax.get_yticklabels())


def test_a_comparison_that_does_not_name_its_rule_is_plotted_as_in_0_1_0():
    columns = {"method": ["a"], "df": [2], "variance": [3], "bias2": [1], "cv_mse": [7]}
    for cp, label, value in (2, "their sum", 4), (np.nan, "cv_mse", 7):
        table = lmfast.Table(columns | {"cp": [cp]}, figure="comparison")
        close(lines(table.plot(axes()))[label], [[value, 0]])


@pytest.mark.parametrize("method", ["ridge", "stepwise"])
def test_a_risk_plots_the_fitted_values_error_in_any_units(method):
    units = 10.0 ** np.arange(8)
    risk, rescaled = (
        lmfast.estimator_mse(X * unit, SLOPES / unit, 2, method=method, replicates=20)
        for unit in (1, units)
    )
    fitted, slopes = lines(rescaled.plot(axes())), lines(risk.plot(axes(), of="slopes"))
    for label, name in (
        ("variance", "variance"),
        ("squared bias", "bias2"),
        ("mean squared error", "mse"),
    ):
        close(fitted[label][:, 1], getattr(risk, f"fit_{name}"), atol=1e-7)
        close(slopes[label][:, 1], getattr(risk, name))
    close(risk.fit_bias2, (((X - X.mean()).values @ risk.coef_bias.T) ** 2).sum(axis=0))
    close(risk.fit_variance + risk.fit_bias2, risk.fit_mse)


def test_the_simulated_error_of_the_fitted_values_has_its_standard_error():
    risk = lmfast.estimator_mse(X, SLOPES, 2, method="stepwise", replicates=400)
    # With every column in, the loss is sigma2 times a chi-squared on 8 df.
    assert risk.fit_mse_se[-1] == pytest.approx(2 * (16 / 400) ** 0.5, rel=0.15)


def test_a_risk_from_0_1_0_plots_what_it_has():
    saved = Path(__file__).parent / "saved" / "release_0.1.0.pickle.xz"
    with warnings.catch_warnings(action="ignore"):
        stored = pickle.loads(lzma.decompress(saved.read_bytes()))
    risk = next(pair[0] for pair in stored.values() if isinstance(pair[0], lmfast.Risk))
    drawn = lines(risk.plot(axes()))
    assert "variance" not in drawn
    close(drawn["mean squared error"][:, 1], risk.fit_mse)
    close(lines(risk.plot(axes(), of="slopes"))["variance"][:, 1], risk.variance)


def test_an_average_is_titled_as_one():
    model = lmfast.cp_sweep(X, y).average()
    count = np.count_nonzero(model.weights)
    assert model.plot(ax=axes()).get_title().endswith(f"an average of {count} models")
