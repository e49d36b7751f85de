"""Analysis of variance tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from lmfast.errors import check_choice, listed
from lmfast.inference.hypotheses import Hypothesis, added_in_turn, columns_vanish
from lmfast.inputs.design import Design, Term, labels
from lmfast.numerics import AnyArray, PerMember
from lmfast.problem import Problem
from lmfast.report.table import Table
from lmfast.result import stacked

if TYPE_CHECKING:
    from lmfast.inference.fit import Fit


def _after_all_but_its_interactions(
    problem: Problem, term: Term, terms: Iterable[Term]
) -> Hypothesis:
    interactions = [j for other in terms if other.factors > term.factors for j in other.columns]
    if not interactions:
        return columns_vanish(problem, term.columns)
    before = [j for other in terms if not other.factors >= term.factors for j in other.columns]
    own, given = added_in_turn(problem, before, [term.columns, interactions])
    return own._replace(given=given)


def _check_type_3(problem: Problem, design: Design) -> None:
    pairs = [
        (low, high)
        for high in design.terms
        if len(high.factors) > 1
        for low in design.terms
        if low.factors < high.factors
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
    if pairs and problem.any_aliased and problem.factor.shape == ():
        raise ValueError(
            "Type 3 sums of squares are not defined with aliased columns, as from an empty cell. "
            "Use type=2."
        )


def anova(fit: "Fit", kind: int) -> Table:
    check_choice("type", kind, (1, 2, 3))
    problem, terms = fit._problem, fit._design.terms
    if kind == 1:
        hypotheses: Iterable[Hypothesis] = added_in_turn(
            problem, [], [term.columns for term in terms]
        )
    elif kind == 2:
        hypotheses = (_after_all_but_its_interactions(problem, term, terms) for term in terms)
    else:
        _check_type_3(problem, fit._design)
        hypotheses = (columns_vanish(problem, term.columns) for term in terms)
    tests = [fit._f_test(hypothesis) for hypothesis in hypotheses]

    def column(name: str, last: PerMember) -> AnyArray:
        return np.stack(
            np.broadcast_arrays(
                *(getattr(test, name) for test in tests),
                np.broadcast_to(last, problem.factor.shape),
            ),
            axis=-1,
        )

    df, ss = column("df_num", fit.df_resid), column("ss", fit.rss)
    columns = {
        "term": labels([*(term.name for term in terms), "Residual"]),
        "df": df,
        "ss": ss,
        "ms": ss / np.where(df > 0, df, np.nan),
        "fvalue": column("fvalue", np.nan),
        "pvalue": column("pvalue", np.nan),
    }
    return Table(
        stacked(fit._keys, columns),
        f"Analysis of variance, type {kind}: {fit._design.response}",
        fit._notes(),
    )
