"""Plots, on Matplotlib."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfast.errors import check_choice, require
from lmfast.numerics import AnyArray, FloatArray
from lmfast.report.paths import chosen_index
from lmfast.report.table import Table
from lmfast.report.text import one_line

if TYPE_CHECKING:
    from lmfast.selection.path import ModelPath
    from lmfast.selection.risk import Risk

_MAIN, _VARIANCE, _BIAS, _CHOSEN, _GUIDE = "#222222", "#0072b2", "#e69f00", "#d55e00", "#999999"
_MOST_POINTS, _MOST_NAMED_LINES, _MOST_SUBSETS = 20_000, 10, 40


def _axes(ax: Any, size: tuple[float, float] = (6.4, 4.2), grid: tuple[int, int] = (1, 1)) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(*grid, figsize=size, layout="constrained")[1] if ax is None else ax


def _as_text(artists: Any) -> None:
    """Users' names are never read as mathematics or TeX."""
    for artist in artists:
        artist.set_parse_math(False)
        artist.set_usetex(False)


def _finish(ax: Any, title: str, x: str, y: str, legend: bool = True) -> Any:
    _as_text([ax.set_title(one_line(title)), ax.set_xlabel(x), ax.set_ylabel(y)])
    ax.spines[["top", "right"]].set_visible(False)
    if legend:
        ax.legend(frameon=False)
    return ax


def _complexity(ax: Any, size: AnyArray, penalty: FloatArray) -> tuple[AnyArray, str]:
    """What goes along the x axis, which runs from the smaller models to the larger."""
    if np.isnan(penalty).all():
        ax.xaxis.get_major_locator().set_params(integer=True)
        return size, "size"
    if (positive := penalty[penalty > 0]).size == len(penalty):
        ax.set_xscale("log")
    elif positive.size:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.3)
    ax.xaxis.set_inverted(True)
    return penalty, "penalty"


def _curve(ax: Any, x: AnyArray, y: FloatArray, **style: Any) -> None:
    """Where several models share a place, the line goes through the lowest."""
    order = np.lexsort((y, x))
    lowest = order[np.append(True, np.diff(x[order]) != 0)]
    ax.plot(x[lowest], y[lowest], marker="o" if len(lowest) <= 40 else None, markersize=4, **style)
    if len(others := np.setdiff1d(order, lowest)):
        ax.plot(x[others], y[others], "o", markersize=3, alpha=0.5, color=style["color"])


def _mark(ax: Any, path: "ModelPath", x: AnyArray, y: FloatArray) -> None:
    if (index := chosen_index(path)) is not None:
        ax.plot(
            x[index],
            y[index],
            "o",
            markersize=11,
            markerfacecolor="none",
            markeredgewidth=2,
            color=_CHOSEN,
            label=f"chosen by {path.rule}",
        )


def _compress(ax: Any, linear_up_to: float, values: FloatArray) -> None:
    """Keeps the region of the choice readable when the smallest models are far worse."""
    finite = values[np.isfinite(values)]
    threshold = 10 ** np.ceil(np.log10(linear_up_to)) if linear_up_to > 0 else np.inf
    if finite.max(initial=0) > 3 * threshold:
        ax.axhline(
            threshold, linestyle=":", linewidth=0.8, color=_GUIDE, label="logarithmic scale above"
        )
        ax.set_yscale("symlog", linthresh=threshold, linscale=2, subs=range(2, 10))
        decades = threshold * 10.0 ** np.arange(1, np.log10(finite.max() / threshold))
        ax.set_yticks([*np.linspace(0, threshold, 6), *decades])
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(min(0, finite.min()) - 0.05 * threshold, 1.5 * finite.max())


def _need_noise(path: "ModelPath") -> None:
    if np.isnan(path.sigma2):
        raise ValueError(
            "This plot needs sigma2, and the full model is saturated. "
            'Pass sigma2=, or cv= and plot "cv".'
        )


def _cp(path: "ModelPath", ax: Any) -> Any:
    _need_noise(path)
    ends = [path.df.min(), path.df.max()]
    ax.plot(ends, ends, "--", color=_GUIDE, label="Cp = df")
    _curve(ax, path.df, path.cp, color=_MAIN, label="Cp")
    _mark(ax, path, path.df, path.cp)
    ax.xaxis.get_major_locator().set_params(integer=True)
    _compress(ax, ends[1], np.append(path.cp, ends))
    return _finish(ax, path._models.title, "degrees of freedom", "Mallows' Cp")


def _trade_off(ax: Any, x: AnyArray, variance: FloatArray, bias2: FloatArray, total: str) -> None:
    _curve(ax, x, variance, color=_VARIANCE, label="variance")
    _curve(ax, x, bias2, color=_BIAS, label="squared bias")
    _curve(ax, x, variance + bias2, color=_MAIN, label=total)
    _compress(ax, variance.max(), np.concatenate([variance, bias2, variance + bias2]))


def _bias_variance(path: "ModelPath", ax: Any) -> Any:
    _need_noise(path)
    ax.xaxis.get_major_locator().set_params(integer=True)
    _trade_off(ax, path.df, path.variance, path.bias2, "their sum, sigma2 Cp")
    _mark(ax, path, path.df, path.variance + path.bias2)
    return _finish(
        ax, path._models.title, "degrees of freedom", "estimated error of the fitted values"
    )


def _cv(path: "ModelPath", ax: Any) -> Any:
    if path._errors is None:
        raise ValueError('The "cv" plot needs cross-validation. Make the path with cv=.')
    x, label = _complexity(ax, path.size, path.penalty)
    best = path.cv_mse.argmin()
    ax.vlines(
        x,
        path.cv_mse - path.cv_se,
        path.cv_mse + path.cv_se,
        color=_VARIANCE,
        alpha=0.5,
        linewidth=1,
    )
    ax.axhline(
        path.cv_mse[best] + path.cv_se[best],
        linestyle="--",
        color=_GUIDE,
        label="one standard error above the best",
    )
    _curve(ax, x, path.cv_mse, color=_MAIN, label=f"{path._errors.folds} error")
    _mark(ax, path, x, path.cv_mse)
    if 0 < 20 * path.cv_mse[best] < path.cv_mse.max():
        ax.set_yscale("log")
    return _finish(ax, path._models.title, label, "mean squared error on held-out rows")


def _coef(path: "ModelPath", ax: Any) -> Any:
    x, label = _complexity(ax, path.size, path.penalty)
    problem = path._problem
    standardised = (
        path._models.slopes * problem.factor.x_part(problem.lengths) / problem.factor.weight**0.5
    )
    order = np.argsort(x, kind="stable")
    named = np.argsort(-abs(standardised).max(axis=0), kind="stable")[:_MOST_NAMED_LINES]
    ax.plot(
        x[order],
        np.delete(standardised, named, axis=1)[order],
        color=_GUIDE,
        linewidth=0.5,
        alpha=0.6,
    )
    lines = ax.plot(x[order], standardised[order][:, named])
    names = [one_line(path._stats.names[j]) for j in named]
    if (index := chosen_index(path)) is not None:
        lines = [*lines, ax.axvline(x[index], linestyle="--", color=_MAIN, linewidth=1)]
        names = [*names, f"chosen by {path.rule}"]
    legend = ax.legend(
        lines, ["name"] * len(lines), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # only now, since Matplotlib skips labels that start with an underscore
    _as_text(legend.get_texts())
    return _finish(
        ax, path._models.title, label, "slope × the column's standard deviation", legend=False
    )


def _subsets(path: "ModelPath", ax: Any) -> Any:
    if not path._models.picks_columns:
        raise ValueError('The "subsets" plot is for paths that choose among the columns.')
    name = (
        path.rule
        if path.rule in ("aic", "bic", "gcv")
        else "cv_mse"
        if path._errors is not None
        else "rss"
        if np.isnan(path.sigma2)
        else "cp"
    )
    scores = getattr(path, name)
    shown = np.argsort(scores, kind="stable")[:_MOST_SUBSETS]
    models, all_terms = [set(path._terms_at(i)) for i in shown], path._stats._design.terms
    terms = [
        term.name
        for term in all_terms
        if len(all_terms) <= _MOST_SUBSETS or any(term.name in model for model in models)
    ]
    flags = np.array([[term in model for term in terms] for model in models], float).reshape(
        len(models), len(terms)
    )
    ax.pcolormesh(
        np.arange(len(terms) + 1) - 0.5,
        np.arange(len(models) + 1) - 0.5,
        flags,
        cmap="Blues",
        vmin=-0.08,
        vmax=1.2,
        edgecolors="white",
        linewidth=0.5,
    )
    ax.yaxis.set_inverted(True)
    ax.set_yticks(
        range(len(shown)),
        [f"{score:.5g}" for score in scores[shown]],
        fontsize=8 if len(shown) <= 25 else 6,
    )
    ax.set_xticks(
        range(len(terms)),
        map(one_line, terms),
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        fontsize=8,
    )
    _as_text(ax.get_xticklabels())
    return _finish(
        ax,
        f"{path._models.title}: the terms in each model",
        "",
        f"{name}, best first",
        legend=False,
    )


_PATH_PLOTS: dict[str, Callable[["ModelPath", Any], Any]] = {
    "cp": _cp,
    "bias_variance": _bias_variance,
    "cv": _cv,
    "coef": _coef,
    "subsets": _subsets,
}


def path(path: "ModelPath", kind: str, ax: Any) -> Any:
    check_choice("kind", kind, _PATH_PLOTS)
    if path._keys is not None:
        raise ValueError("A batch of paths has no plot. Draw one of them, as in paths[i].plot().")
    return _PATH_PLOTS[kind](path, _axes(ax))


def risk(risk: "Risk", ax: Any) -> Any:
    ax = _axes(ax)
    x, label = _complexity(ax, risk.size, risk.penalty)
    _trade_off(ax, x, risk.variance, risk.bias2, "mean squared error")
    if risk.mse_se.any():
        ax.vlines(
            x, risk.mse - 2 * risk.mse_se, risk.mse + 2 * risk.mse_se, color=_MAIN, linewidth=1
        )
    return _finish(ax, risk._title, label, "error, summed over the slopes")


def comparison(table: Table, ax: Any) -> Any:
    ax = _axes(ax, (6.4, 1.8 + 0.45 * len(table["method"])))
    places = np.arange(len(table["method"]))
    if np.isnan(table["cp"]).all():
        ax.barh(places, table["cv_mse"], 0.6, color=_VARIANCE)
        label = "mean squared error on held-out rows"
    else:
        ax.locator_params(axis="x", nbins=5)
        variance, bias2 = table["variance"], table["bias2"]
        ax.barh(places, variance, 0.6, color=_VARIANCE, label="variance")
        ax.barh(
            places,
            bias2,
            0.6,
            left=np.where(bias2 > 0, variance, 0),
            color=_BIAS,
            label="squared bias",
        )
        ax.plot(variance + bias2, places, "D", color=_MAIN, label="their sum")
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        label = "estimated error of the fitted values"
    ax.set_yticks(
        places,
        [
            f"{one_line(name)} (df {df:.3g})"
            for name, df in zip(table["method"], table["df"], strict=True)
        ],
    )
    _as_text(ax.get_yticklabels())
    ax.yaxis.set_inverted(True)
    return _finish(ax, table.title, label, "", legend=False)


def _scatter(ax: Any, x: FloatArray, y: FloatArray, rows: AnyArray, weight: FloatArray) -> None:
    """Labels the three points of most ``weight``. Of very many, it thins out the ordinary ones."""
    order = np.argsort(-np.nan_to_num(weight))
    shown = (
        order
        if len(order) <= _MOST_POINTS
        else np.union1d(order[:1000], np.arange(0, len(order), -(-len(order) // _MOST_POINTS)))
    )
    ax.plot(
        x[shown],
        y[shown],
        "o",
        markersize=3,
        alpha=0.6 if len(shown) < 1000 else 0.2,
        color=_VARIANCE,
        markeredgewidth=0,
        rasterized=len(shown) > 5000,
    )
    for i in order[:3]:
        ax.annotate(
            str(rows[i]), (x[i], y[i]), xytext=(3, 3), textcoords="offset points", fontsize=8
        )


def _trend(ax: Any, x: FloatArray, y: FloatArray) -> None:
    bins = np.array_split(np.argsort(x), int(np.clip(len(x) // 40, 1, 20)))
    if len(bins) > 2:
        ax.plot(
            [x[rows].mean() for rows in bins],
            [y[rows].mean() for rows in bins],
            color=_CHOSEN,
            linewidth=1.2,
        )


def diagnostics(table: Table, axes: Any) -> Any:
    from scipy.special import ndtri

    if axes is not None and np.size(axes) != 4:
        raise ValueError("ax must be four axes, as from plt.subplots(2, 2).")
    rows = np.flatnonzero(np.isfinite(table["standardized"]))
    if not len(rows):
        raise ValueError("The fit is exact, so it has no residuals to plot.")
    axes = _axes(axes, (9, 7), (2, 2))
    against_fit, quantiles, spread, influence = np.ravel(axes)
    fitted, residual, standardized, leverage = (
        table[name][rows] for name in ("fitted", "residual", "standardized", "leverage")
    )
    size = abs(standardized)
    expected = ndtri((np.argsort(np.argsort(standardized)) + 0.5) / len(rows))
    panels = [
        (
            against_fit,
            fitted,
            residual,
            size,
            "Residuals against fitted values",
            "fitted",
            "residual",
        ),
        (
            quantiles,
            expected,
            standardized,
            size,
            "Normal quantiles",
            "normal quantile",
            "standardized residual",
        ),
        (
            spread,
            fitted,
            np.sqrt(size),
            size,
            "Scale against location",
            "fitted",
            "root of |standardized residual|",
        ),
        (
            influence,
            leverage,
            standardized,
            table["cooks_d"][rows],
            "Residuals against leverage",
            "leverage",
            "standardized residual",
        ),
    ]
    for ax, x, y, weight, *words in panels:
        _scatter(ax, x, y, rows, weight)
        _finish(ax, words[0], words[1], words[2], legend=False)
    _trend(against_fit, fitted, residual)
    _trend(spread, fitted, np.sqrt(size))
    quantiles.axline((0, 0), slope=1, linestyle="--", color=_GUIDE)
    for ax in against_fit, influence:
        ax.axhline(0, linestyle="--", color=_GUIDE, linewidth=1)
    return axes
