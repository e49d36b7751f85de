"""The tables and notes of a fit."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lmfast.core.distributions import f_log10_pvalue
from lmfast.core.errors import FormulaError, listed
from lmfast.core.numerics import IntArray, along
from lmfast.data.spelling import formula_of, is_subset
from lmfast.methods.multiplicity import strongest
from lmfast.methods.rank import constant_hint, count_statuses
from lmfast.report.table import Table
from lmfast.report.text import pvalues
from lmfast.results.base import labelled
from lmfast.results.excerpts import SHOWN, is_ranked
from lmfast.results.fit_statistics import FitStatistics
from lmfast.results.scores import UNCENTERED
from lmfast.results.tabulating import coefficient_table, stacked

_LONGEST_FORMULA = 200  # that is written for a title
_WITHOUT_TESTS = {
    "empty": "empty: it has no rows",
    "saturated": "saturated: no residual degrees of freedom are left",
}


def _overall(fit: FitStatistics) -> list[str]:
    effective = ["effective_nobs"] if fit._decays else []
    within = [] if fit._stats._effects is None else ["r2_within"]
    return ["nobs", *effective, "status", "r2", *within, "f_pvalue"]


def _model(fit: FitStatistics) -> str:
    """Its formula, or else its response."""
    design, formula = fit._design, ""
    if design.coding is not None and not (fit._selected or is_subset(design)):
        formula = design.coding.formula.strip()
    elif design.coding is not None or fit._selected:
        with contextlib.suppress(FormulaError, ImportError):
            if len(spelled := formula_of(design)) <= _LONGEST_FORMULA:
                formula = spelled
    return f"{design.response} {formula}" if formula.startswith("~") else formula or design.response


def _title(fit: FitStatistics) -> str:
    kind = "Weighted least squares" if "weights" in fit._stats._weighting else "Least squares"
    if fit._keys is not None and fit._keys.kind == "response":
        return f"{kind}: {fit._stats._subject}"
    model = labelled(_model(fit), fit._stats._label, fit._stats._bar)
    return f"{kind}: {model}" + ("" if fit._keys is None else f", {len(fit):,} fits")


def _moderation(fit: FitStatistics) -> str:
    scale = "a trend" if np.ndim(fit.prior_sigma2) else f"{fit.prior_sigma2:.4g}"
    note = (
        f"Covariance: moderated, with sigma2 shrunk towards {scale} on {fit.prior_df:.4g} prior df."
    )
    if left_out := np.count_nonzero(np.isnan(fit._sigma)):
        note += f" Constant, empty or saturated, and so not tested: {left_out:,}."
    return note


def _covariance(fit: FitStatistics) -> str:
    if fit._prior is not None:
        return _moderation(fit)
    return f"Covariance: {'classical' if fit._robust is None else fit._robust.describe()}."


def _losses(fit: FitStatistics) -> Iterator[str]:
    """Of rows, columns and tests, in a single fit."""
    yield from fit._stats._dropped_notes()
    if fit.aliased.any() and fit.nobs:
        yield f"Aliased, and left out: {listed(fit.names[fit.aliased])}."
        if (shaky := ~fit.estimable & ~fit.aliased).any():
            yield (
                "Not estimable, since they depend on which column was left out: "
                f"{listed(fit.names[shaky])}."
            )
    if (fit.rss == 0 or fit.status == "empty") and not fit._sigma > 0:
        cause = _WITHOUT_TESTS.get(fit.status, "exact: only rounding is left")
        yield f"The fit is {cause}, so t and p are not defined."


def _unknown_errors(fit: FitStatistics, kind: str) -> Iterator[str]:
    unknown = np.isnan(fit.stderr) & ~fit.aliased & along(fit.rss > 0)
    if len(names := fit.names[np.atleast_2d(unknown).any(axis=0)]):
        some = "" if fit._keys is None else " in some fits"
        clipped = ", or its variance came out negative" if kind == "multi-way" else ""
        yield (
            f"The errors of {listed(names)} cannot be estimated{some}: one row or one cluster "
            f"helps to decide the coefficient{clipped}."
        )


def notes(fit: FitStatistics, covariance: bool = True) -> list[str]:
    """What a reader of any of the fit's tables must know."""
    lines = fit._stats._absorbed_notes()
    if fit._decays:
        count = "" if fit._keys is not None else f", {fit.effective_nobs:,.2f}"
        lines.append(f"The weights decay, so tests count the effective number of rows{count}.")
    if covariance:
        lines.append(_covariance(fit))
    if fit._keys is None:
        lines += _losses(fit)
    elif dropped := np.count_nonzero(fit.n_dropped):
        lines.append(f"{dropped:,} of the fits dropped rows for missing values.")
    if hint := constant_hint(fit._problem, fit._design):
        lines.append(hint)
    if covariance and fit._robust is not None:
        lines += _unknown_errors(fit, fit._robust.kind)
    if fit._selected:
        lines.append(
            "These p-values and intervals ignore the selection of the columns, and so are "
            "optimistic."
        )
    return lines


def long_table(fit: FitStatistics) -> Table:
    columns: dict[str, Any] = {"term": fit.names, **fit._t_columns(), "estimable": fit.estimable}
    if fit._keys is not None:
        columns |= {"nobs": along(fit.nobs), "status": along(fit.status)}
    return Table(stacked(fit._keys, columns), _title(fit), notes(fit))


def wide_table(fit: FitStatistics) -> Table:
    """A coefficient's column has its name, and the others are called ``name_stderr`` and so on."""
    parts: dict[str, Any] = {"{}": fit.coef, "{}_stderr": fit.stderr, "{}_pvalue": fit.pvalues}
    parts["{}_estimable"] = fit.estimable
    overall = {name: getattr(fit, name) for name in (*_overall(fit), "fvalue", "sigma2")}
    return coefficient_table(
        fit._keys, fit.names, fit.estimable, parts, overall, _title(fit), notes(fit)
    )


def _strongest(fit: FitStatistics) -> tuple[IntArray, str]:
    """The members to show, and what ranks them. A mean alone has no F."""
    if len(fit.names) == 1 and not np.any(fit.df_model):
        order = strongest(fit.pvalues, SHOWN, lambda places: fit.log10_pvalues[places, 0])
        return order, f"p-value for {fit.names[0]}"
    logs = functools.partial(f_log10_pvalue, fit.fvalue, fit._df_model, fit._df_tests, fit.f_pvalue)
    return strongest(fit.f_pvalue, SHOWN, lambda places: logs()[places]), "f_pvalue"


def _batch_summary(fit: FitStatistics) -> Table:
    keys, shown = fit._batch_keys(), np.arange(len(fit))
    lines = [f"Status: {count_statuses(fit.status)}.", *notes(fit)]
    lines.append("Use .table() for standard errors and tests.")
    if is_ranked(keys, len(fit)):
        places, measure = _strongest(fit)
        if len(places):
            shown = places
            lines.insert(0, f"The {len(places)} with the least {measure} are shown.")
    overall = {name: getattr(fit, name)[shown] for name in _overall(fit)}
    estimable, parts = fit.estimable[shown], {"{}": fit.coef[shown]}
    return coefficient_table(
        keys.take(shown), fit.names, estimable, parts, overall, _title(fit), lines
    )


def _count(df: float) -> str:
    """A prior's degrees of freedom need not be whole."""
    return f"{df:,.2f}".removesuffix(".00")


def summary(fit: FitStatistics) -> Table:
    if fit._keys is not None:
        return _batch_summary(fit)
    table = long_table(fit)
    columns = {
        name: column for name, column in table.items() if name != "estimable" or not column.all()
    }
    df = _count(fit.df_resid if fit._prior is None else fit._df_t)
    kind = "centered" if fit.centered else UNCENTERED
    within = "" if fit._stats._effects is None else f", within {fit.r2_within:.4f}"
    lines = [
        f"{fit.nobs:,} rows. Residual standard error {fit._sigma:.4g} on {df} df. Limits are 95%.",
        f"R-squared {fit.r2:.4f}, adjusted {fit.adj_r2:.4f} ({kind}){within}.",
    ]
    if not np.isnan(fit.f_pvalue):
        (p,) = pvalues(np.array([fit.f_pvalue]))
        lines.append(
            f"F = {fit.fvalue:.5g} on {fit.df_model:,} and {_count(fit._df_tests)} df, p "
            f"{'< ' + p[1:] if p[0] == '<' else '= ' + p}."
        )
    elif fit._robust is not None and fit.df_model and fit.rss > 0:
        lines.append("F is not defined: the covariance of the slopes is singular or unknown.")
    if np.isfinite(fit.aic):
        lines.append(f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}.")
    return Table(columns, table.title, [*lines, *table.notes])
