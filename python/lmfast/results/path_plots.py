"""The plots of a path."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lmfast.core.errors import check_choice
from lmfast.core.numerics import FloatArray, IntArray
from lmfast.methods.rules import NEED_FOLDS, NEED_RESIDUALS, STATISTICS, Rule, untrusted
from lmfast.report.curves import WIDE, Places, ceiling, curve, trade_off, zoom
from lmfast.report.plots import (
    CHOSEN,
    GUIDE,
    MAIN,
    VARIANCE,
    as_text,
    finish,
    new_axes,
    short,
    side_legend,
    wrapped,
)
from lmfast.results.choosing import is_weak, judge, losses
from lmfast.results.path_statistics import PathStatistics
from lmfast.results.path_tables import chosen_index

_MOST_NAMED_LINES, _MOST_SUBSETS, _MOST_TERMS = 10, 30, 60
_LEADERS = ("o", "#009e73"), ("s", "#cc79a7"), ("D", "#e69f00"), ("P", "#56b4e9"), ("X", "#7b3294")
_RING = {"linestyle": "", "markerfacecolor": "none", "zorder": 4}


def _places(path: PathStatistics) -> Places:
    return Places.of(path.size, path.penalty)


def _start(path: PathStatistics, ax: Any) -> tuple[Any, Places]:
    ax, places = new_axes(ax, WIDE), _places(path)
    places.set_axis(ax)
    return ax, places


def _finish(ax: Any, path: PathStatistics, label: str) -> Any:
    side_legend(ax)
    return finish(ax, path._models.title, ax.get_xlabel(), label)


def _need_noise(path: PathStatistics) -> None:
    if np.isnan(path.sigma2):
        raise ValueError(
            "This plot needs sigma2, and the full model is saturated. "
            'Pass sigma2=, or cv= and plot "cv".'
        )


def _ranking(path: PathStatistics, statistic: str) -> IntArray:
    return np.lexsort((path.size, losses(path, statistic)))


# Marks on a curve


def _mark(ax: Any, path: PathStatistics, rule: Rule, y: FloatArray) -> FloatArray:
    """Rings the rule's choice, if it has one, and returns its y."""
    index = chosen_index(path) if rule == path.rule else int(judge(path, rule)[0])
    if index is None or index < 0:
        return y[:0]
    style = (
        {"marker": "o", "markersize": 13, "markeredgewidth": 2, "color": CHOSEN}
        if rule == path.rule
        else {"marker": "s", "markersize": 16, "markeredgewidth": 1.2, "color": VARIANCE}
    )
    ax.plot(_places(path).x[index], y[index], label=f"chosen by {rule}", **style, **_RING)
    return y[[index]]


def _subset_names(subsets: list[tuple[str, ...]]) -> list[str]:
    """A long one is given by how it differs from the first."""
    names = [wrapped([short(term) for term in terms] or ["no terms"]) for terms in subsets]
    for i, terms in enumerate(subsets):
        if i and "\n" in names[i]:
            added = [f"+ {short(term)}" for term in terms if term not in subsets[0]]
            dropped = [f"− {short(term)}" for term in subsets[0] if term not in terms]
            names[i] = wrapped(["as 1", *added, *dropped], 2)
    return [f"{rank}: {name}" for rank, name in enumerate(names, 1)]


def _name_leaders(ax: Any, path: PathStatistics, statistic: str, top: float) -> None:
    """They are named in the legend, since they are often too close for labels of their own."""
    if not path._models.picks_columns or _places(path).by_penalty:
        return
    y, loss = getattr(path, statistic), losses(path, statistic)
    leaders = [i for i in _ranking(path, statistic)[: len(_LEADERS)] if loss[i] <= top]
    names = _subset_names([path._terms_at(i) for i in leaders])
    reach = 0.04 * (top - loss[np.isfinite(loss)].min(initial=top))
    for rank, (i, name, (marker, color)) in enumerate(zip(leaders, names, _LEADERS, strict=False)):
        # One that would lie hidden under better ones is drawn larger.
        better = leaders[:rank]
        near = np.isclose(y[better], y[i], rtol=0, atol=reach)
        size = 7.5 + 4 * np.count_nonzero(near & (path.size[better] == path.size[i]))
        style = {"markersize": size, "markeredgecolor": "white", "markeredgewidth": 0.5}
        ax.plot(path.size[i], y[i], marker, color=color, zorder=3 - rank / 10, label=name, **style)


def _scores(ax: Any, path: PathStatistics, statistic: str, color: str, label: str) -> None:
    """A line through the best model at each place, and dots for the rest."""
    places, y = _places(path), getattr(path, statistic)
    line = places.lowest(losses(path, statistic))
    curve(ax, places.x[line], y[line], color=color, label=label)
    if len(rest := np.setdiff1d(np.arange(len(y)), line)):
        ax.plot(places.x[rest], y[rest], "o", markersize=3, alpha=0.35, color=color, mew=0)


# The rules


def _cp(path: PathStatistics, rule: Rule, ax: Any) -> Any:
    _need_noise(path)
    both = path._models.searched and rule != "cp<=df"
    classical = rule == "cp" and STATISTICS[path.rule] == "cp"
    main = "search_cp" if both and not classical else "cp"
    y = getattr(path, main)
    ax, places = _start(path, ax)
    top = ceiling(places, y, 1)
    shown: list[Any] = [top, y[y <= top], path.cp[path.cp <= top]]
    if both:
        _scores(ax, path, "search_cp", MAIN, "search_cp, charged for the search")
        line = places.lowest(path.search_cp)
        middle, se = path.search_cp[line], 2 * path.search_df_se[line]
        band = {"color": MAIN, "alpha": 0.12, "linewidth": 0, "label": "± 1 s.e. of its simulation"}
        ax.fill_between(places.x[line], middle - se, middle + se, **band)
        shown += [np.sort(middle)[:3], path.search_cp[y.argmin()]]
    _scores(ax, path, "cp", VARIANCE if both else MAIN, "Mallows' Cp")
    if path.df.max() >= path.cp.min() - 20:  # or it is far out of sight
        line = places.lowest(path.cp)
        ax.plot(places.x[line], path.df[line], "--", color=GUIDE, zorder=1, label="Cp = df")
        shown.append(min(top, path.df[path.cp.argmin()]))
    for each in dict.fromkeys([path.rule, rule]):
        on_classical = STATISTICS[each] == "cp"
        shown.append(_mark(ax, path, each, path.cp if on_classical else y))
    _name_leaders(ax, path, main, top)
    zoom(ax, places.x, np.fmax(y, path.search_cp) if both else y, shown)
    return _finish(ax, path, "Cp, from a weak estimate of sigma2" if is_weak(path._noise) else "Cp")


def _criterion(path: PathStatistics, rule: Rule, ax: Any) -> Any:
    if path._problem.interpolates:
        raise untrusted(rule)
    y, loss = getattr(path, rule), losses(path, rule)
    ax, places = _start(path, ax)
    best = np.fmin.reduce(loss)
    unit = {"gcv": best / path._n, "adj_r2": (1 + best) / path._n}.get(rule, 1)
    top = ceiling(places, loss, float(np.squeeze(unit)))
    _scores(ax, path, rule, MAIN, rule)
    marked = [_mark(ax, path, each, y) for each in dict.fromkeys([path.rule, rule])]
    _name_leaders(ax, path, rule, top)
    zoom(ax, places.x, y, [-top if rule == "adj_r2" else top, y[loss <= top], *marked])
    return _finish(ax, path, "adjusted R²" if rule == "adj_r2" else rule.upper())


def _cv(path: PathStatistics, rule: Rule, ax: Any) -> Any:
    if path._errors is None:
        raise ValueError(f'The "{rule}" plot needs cross-validation. Make the path with cv=.')
    ax, places = _start(path, ax)
    y, se, best = path.cv_mse, path.cv_se, _ranking(path, "cv_mse")[0]
    # A standard error is worth several units, so that the bars and the line above the best fit.
    top = ceiling(places, y, np.fmax(y[best] / path.nobs, se[best] / 5))
    _scores(ax, path, "cv_mse", MAIN, f"{path._errors.folds} error")
    line = places.lowest(y)
    bars = places.x[line], (y - se)[line], (y + se)[line]
    ax.vlines(*bars, color=VARIANCE, alpha=0.4, linewidth=1, zorder=1, label="± 1 standard error")
    limit = y[best] + se[best]
    ax.axhline(limit, linestyle="--", color=GUIDE, label="1 standard error above the best")
    marked = [_mark(ax, path, each, y) for each in dict.fromkeys([path.rule, rule])]
    _name_leaders(ax, path, "cv_mse", top)
    zoom(ax, places.x, y, [top, y[best], y[best] - se[best], limit, *marked])
    return _finish(ax, path, "mean squared error on held-out rows")


def _steps(path: PathStatistics, rule: Rule, ax: Any) -> Any:
    judge(path, rule)  # refuses a path that is not nested
    _need_noise(path)
    ax, places = _start(path, ax)
    y = path.step_fvalue
    curve(ax, places.x, y, color=MAIN, label="F of the step to this size")
    ax.axhline(1, linestyle="--", color=GUIDE, label="F = 1")
    ends = np.nan_to_num(y, posinf=np.inf)  # the first model has no step, yet may be chosen
    marked = [_mark(ax, path, each, ends) for each in dict.fromkeys([path.rule, rule])]
    zoom(ax, places.x, y, [0, 2, y[y < 10], *marked])
    return _finish(ax, path, "F")


# The other kinds


def _bias_variance(path: PathStatistics, ax: Any) -> Any:
    _need_noise(path)
    total, index = path.variance + path.bias2, chosen_index(path)
    ax, places = _start(path, ax)
    label = f"their sum, sigma2 × {'search_cp' if path._models.searched else 'cp'}"
    chosen = () if index is None else total[index]
    trade_off(ax, places, (path.variance, path.bias2), total, label, chosen)
    _mark(ax, path, path.rule, total)
    return _finish(ax, path, "estimated error of the fitted values")


def _coef(path: PathStatistics, ax: Any) -> Any:
    ax, places = _start(path, ax)
    problem, index = path._problem, chosen_index(path)
    line = places.lowest(np.where(np.arange(len(path)) == index, -1, path._residual))
    spreads = problem.moments.x_part(problem.lengths) / problem.moments.weight**0.5
    x, slopes = places.x[line], path._models.slopes[line] * spreads
    largest = abs(slopes).max(axis=0)
    in_choice = largest if index is None else abs(path._models.slopes[index] * spreads)
    order = np.lexsort((-largest, -in_choice))[: np.count_nonzero(largest)]
    named, rest = order[:_MOST_NAMED_LINES], order[_MOST_NAMED_LINES:]
    dots = {"marker": None} if places.by_penalty else {"markersize": 3}
    entries = [
        (curve(ax, x, slopes[:, j], **dots)[0], short(path._stats.names[j], 30)) for j in named
    ]
    if len(rest):
        grey = ax.plot(x, slopes[:, rest], color=GUIDE, linewidth=0.5, alpha=0.6, zorder=1)
        entries.append((grey[0], f"{len(rest):,} more"))
    if index is not None:
        chosen = ax.axvline(places.x[index], linestyle="--", color=MAIN, linewidth=1)
        entries.append((chosen, f"chosen by {path.rule}"))
    ax.axhline(0, color=GUIDE, linewidth=0.5, zorder=0)
    side_legend(ax, entries)
    title = path._models.title
    if len(line) < len(path) and not places.by_penalty:
        title += ": one model of each size"
    return finish(ax, title, ax.get_xlabel(), "slope × the column's standard deviation")


def _subsets(path: PathStatistics, ax: Any) -> Any:
    if not path._models.picks_columns:
        raise ValueError('The "subsets" plot is for paths that choose among the columns.')
    index = chosen_index(path)
    statistic = STATISTICS[path.rule]
    if index is None and (path._problem.interpolates or np.isnan(path.sigma2)):
        statistic = "rss"
    shown = _ranking(path, statistic)[:_MOST_SUBSETS]
    if index is not None and index not in shown:
        shown[-1] = index
    names, flags = path._term_lookup[0], np.array([path._has_terms(i) for i in shown])
    terms, note = np.arange(len(names)), ""
    if len(names) > _MOST_TERMS:
        uses = flags.sum(axis=0) + len(shown) * flags[shown == index].sum(axis=0)
        terms = np.sort(np.argsort(-uses, kind="stable")[: min(_MOST_TERMS, (uses > 0).sum())])
        note = f"{len(terms)} of the {len(names):,} terms; "
        hidden = np.count_nonzero(uses) - len(terms)
        note += f"these models use {hidden:,} more" if hidden else "these models use no other"

    ax = new_axes(ax, (max(6.4, 1.8 + 0.14 * len(terms)), max(3.4, 2 + 0.15 * len(shown))))
    edges = (np.arange(count + 1) - 0.5 for count in (len(terms), len(shown)))
    shades = {"cmap": "Blues", "vmin": -0.08, "vmax": 1.2, "edgecolors": "white", "linewidth": 0.5}
    if len(terms):
        ax.pcolormesh(*edges, flags[:, terms].astype(float), **shades)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    scores = [f"{score:.5g}" for score in getattr(path, statistic)[shown]]
    ax.set_yticks(range(len(shown)), scores, fontsize=8)
    slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
    style = slant if len(terms) <= 30 else {"rotation": 90}
    ax.set_xticks(range(len(terms)), map(short, names[terms]), fontsize=8, **style)
    as_text(ax.get_xticklabels())
    title = f"{path._models.title}: the terms in each model"
    if index is not None:
        row = shown.tolist().index(index)
        ax.axhspan(row - 0.5, row + 0.5, fill=False, color=CHOSEN, lw=2, zorder=3, clip_on=False)
        title += f"\nThe one in the frame is chosen by {path.rule}"
    finish(ax, "", note, f"{statistic}, best first").set_title(title)
    return ax


_OF_RULES: dict[str, Callable[[PathStatistics, Rule, Any], Any]] = {
    **dict.fromkeys(("cp", "search_cp", "cp<=df"), _cp),
    **dict.fromkeys(NEED_RESIDUALS, _criterion),
    **dict.fromkeys(NEED_FOLDS, _cv),
    "f<1": _steps,
}
_OTHERS = {"bias_variance": _bias_variance, "coef": _coef, "subsets": _subsets}


def draw(path: PathStatistics, kind: Any, ax: Any) -> Any:
    check_choice("kind", kind, [*_OF_RULES, *_OTHERS])
    if path._keys is not None:
        raise ValueError("A batch of paths has no plot. Draw one of them, as in paths[i].plot().")
    return _OTHERS[kind](path, ax) if kind in _OTHERS else _OF_RULES[kind](path, kind, ax)
