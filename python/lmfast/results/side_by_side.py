"""Fits side by side, as a paper shows them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.numerics import FloatArray
from lmfast.data.design import INTERCEPT, labels
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.fit import Fit
from lmfast.results.scores import UNCENTERED
from lmfast.results.tabulating import joined


def _merged(orders: Iterable[list[str]]) -> list[str]:
    """Every name once. A new one goes just before the next known name of its list, or else last."""
    merged: list[str] = []
    for order in orders:
        known, waiting, before = set(merged), list[str](), dict[str, list[str]]()
        for name in order:
            if name in known:
                before[name], waiting = waiting, []
            else:
                waiting.append(name)
        merged = [name for old in merged for name in (*before.get(old, ()), old)] + waiting
    return sorted(merged, key=lambda name: name != INTERCEPT)


def _column(fit: Fit, places: Mapping[str, int], summaries: list[str]) -> FloatArray:
    estimates = np.full((len(places), 2), np.nan)
    estimates[[places[name] for name in fit.names]] = np.column_stack([fit.coef, fit.stderr])
    overall = [
        np.nan if name == "r2_within" and not _absorbed(fit) else getattr(fit, name)
        for name in summaries
    ]
    return np.concatenate([estimates.ravel(), overall])


def _absorbed(fit: Fit) -> str:
    effects = fit._stats._effects
    return "" if effects is None else ", ".join(effects.names)


def _covariance(fit: Fit) -> str:
    """In brief. The notes have the numbers of clusters and lags."""
    if fit._robust is None:
        return "classical" if fit._prior is None else "moderated"
    return {"cluster": "clustered"}.get(fit._robust.kind, fit._robust.kind)


def _footer(fits: list[Fit]) -> dict[str, list[str]]:
    rows = {
        "Covariance": [*map(_covariance, fits)],
        "Absorbed": [*map(_absorbed, fits)],
        "Weighted": ["yes" if "weights" in fit._stats._weighting else "" for fit in fits],
    }
    if len(set(responses := [fit._design.response for fit in fits])) > 1:
        rows["Response"] = responses
    return {label: words for label, words in rows.items() if any(words)}


def _recoded(fits: Iterable[Fit]) -> list[str]:
    """A note on the terms whose columns differ between fits, as with another baseline level."""
    codings = defaultdict[str, set[tuple[str, ...]]](set)
    for design in (fit._design for fit in fits):
        for term in design.terms:
            codings[term.name].add(tuple(design.names[j] for j in term.columns))
    terms = [name for name, columns in codings.items() if len(columns) > 1]
    note = f"The fits have different columns for {listed(terms)}, so a row may not be comparable."
    return [note] if terms else []


def _notes(fits: Mapping[str, Fit]) -> list[str]:
    """Each once, after the names of the fits that it is about."""
    whose = defaultdict[str, list[str]](list)
    for name, fit in fits.items():
        told = [*fit._stats._absorbed_notes(), f"Covariance: {_covariance(fit)}."]
        for note in fit_tables.notes(fit):
            if note not in told:
                whose[note].append(name)
        if not fit.centered:
            whose[f"R-squared is {UNCENTERED}."].append(name)
    return ["Standard errors are in parentheses.", *_recoded(fits.values())] + [
        note if len(names) == len(fits) else f"For {listed(names)}. {note}"
        for note, names in whose.items()
    ]


def side_by_side(fits: Mapping[str, Fit]) -> Table:
    terms = _merged(fit.names.tolist() for fit in fits.values())
    places, footer = {term: i for i, term in enumerate(terms)}, _footer([*fits.values()])
    summaries = ["nobs", "r2", "adj_r2"]
    if "Absorbed" in footer:
        summaries.append("r2_within")
    stubs = {
        "term": labels([term for term in terms for _ in range(2)] + [""] * len(summaries)),
        "statistic": labels(["coef", "stderr"] * len(terms) + summaries),
    }
    numbers = ((str(name), _column(fit, places, summaries)) for name, fit in fits.items())
    title = "Comparison of fits"
    if "Response" not in footer:
        title += f": {next(iter(fits.values()))._design.response}"
    return Table(stubs | joined(numbers, stubs), title, _notes(fits), footer=footer)
