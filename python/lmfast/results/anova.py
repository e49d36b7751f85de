"""Analysis of variance tables."""

from collections.abc import Iterable

import numpy as np

from lmfast.core.errors import check_choice, listed
from lmfast.core.numerics import AnyArray, PerMember
from lmfast.core.problem import Problem
from lmfast.data.design import Design, labels
from lmfast.methods.hypotheses import Hypothesis, added_in_turn, columns_vanish
from lmfast.report.table import Table
from lmfast.results import fit_tables
from lmfast.results.fit_statistics import FitStatistics
from lmfast.results.tabulating import stacked


def _interactions(design: Design) -> list[list[int]]:
    """For each term, the columns of the interactions that contain it."""
    columns: list[list[int]] = [[] for _ in design.terms]
    for term, margins in zip(design.terms, design.margins(), strict=True):
        for t in margins:
            columns[t] += term.columns
    return columns


def _undefined_in_type_3(problem: Problem, design: Design) -> PerMember:
    """The members that have no such table. Where none could have one, that is an error."""
    terms = design.terms
    pairs = [
        (terms[t], high) for high, low in zip(terms, design.margins(), strict=True) for t in low
    ]
    beyond = {name for low, high in pairs for name in high.factors - low.factors}
    if uneven := sorted(beyond.intersection(design.coding.uneven if design.coding else ())):
        example = uneven[0].removeprefix("C(").partition(",")[0].removesuffix(")")
        raise ValueError(
            "Type 3 sums of squares need contrasts that sum to zero, and those of "
            f"{listed(uneven)} do not. "
            f"Code each as C({example}, Sum), or use type=2."
        )
    if pairs and design.coding is None:
        raise ValueError(
            "Type 3 sums of squares depend on how the interactions in terms= were coded. "
            "Use a formula with C(g, Sum), or type=2."
        )
    if pairs and problem.any_aliased and problem.moments.shape == ():
        raise ValueError(
            "Type 3 sums of squares are not defined with aliased columns, as from an empty cell. "
            "Use type=2."
        )
    return problem.has_aliased & bool(pairs)


def anova(fit: FitStatistics, kind: int) -> Table:
    check_choice("type", kind, (1, 2, 3))
    problem, terms, undefined = fit._problem, fit._design.terms, np.False_
    if kind == 1:
        hypotheses: Iterable[Hypothesis] = added_in_turn(
            problem, [], [term.columns for term in terms]
        )
    elif kind == 2:
        pairs = zip(terms, _interactions(fit._design), strict=True)
        hypotheses = (columns_vanish(problem, term.columns, higher) for term, higher in pairs)
    else:
        undefined = _undefined_in_type_3(problem, fit._design)
        hypotheses = (columns_vanish(problem, term.columns) for term in terms)
    tests = [fit._f_test(hypothesis) for hypothesis in hypotheses]

    def column(name: str, last: PerMember) -> AnyArray:
        values = [*(getattr(test, name) for test in tests), last]
        return np.stack([np.broadcast_to(x, problem.moments.shape) for x in values], axis=-1)

    df, ss = column("df_num", fit.df_resid), column("ss", fit.rss)
    fvalue, pvalue = column("fvalue", np.nan), column("pvalue", np.nan)
    for values in ss, fvalue, pvalue:
        values[..., :-1][undefined] = np.nan
    columns = {
        "term": labels([*(term.name for term in terms), "Residual"]),
        "df": df,
        "ss": ss,
        "ms": ss / np.where(df > 0, df, np.nan),
        "fvalue": fvalue,
        "pvalue": pvalue,
    }
    notes = fit_tables.notes(fit)
    if undefined.any():
        notes.append(
            f"Type 3 is not defined for the {undefined.sum():,} fits with aliased columns."
        )
    title = f"Analysis of variance, type {kind}: {fit._stats._subject}"
    return Table(stacked(fit._keys, columns), title, notes)
