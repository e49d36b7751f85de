"""A choice among terms, laid out for the core's searches."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.numerics import BoolArray, FloatArray, IntArray, integers, unit_of
from lmfast.core.problem import Problem
from lmfast.data.cells import bounds_of
from lmfast.data.design import Design, subsets


def _check_coding(design: Design, forced: BoolArray) -> None:
    """A factor loses a column where an earlier term spans it. Unless every subset with the one has
    the other, some subsets would not be the models that their terms name."""
    if design.coding is None or not design.coding.levels:
        return
    spanned_by: dict[frozenset[str], int | None] = {frozenset(): None} if design.intercept else {}
    for t, term in enumerate(design.terms):
        categorical = frozenset(name for name in term.factors if name in design.coding.levels)
        for part in ((term.factors - categorical) | some for some in subsets(categorical)):
            first = spanned_by.setdefault(part, t)
            if first is None or forced[first] or design.terms[first].factors <= term.factors:
                continue
            lender = design.terms[first].name
            lacking = f"the term {':'.join(sorted(part))!r}" if part else "the intercept"
            raise ValueError(
                f"The term {term.name!r} is coded for a model that has {lender!r}, so a subset "
                f"with only the first would not be the model that it names. Add {lacking} to the "
                f"formula, or pass force=[{lender!r}]."
            )


class Choice:
    """The fields of lm_choice. ``problem`` has each term's columns side by side, in ``order``."""

    gain: FloatArray | None = None
    cost: FloatArray | None = None

    def __init__(
        self, problem: Problem, design: Design, force: Iterable[str | int], max_size: int | None
    ) -> None:
        self.order, self.widths = design.layout()
        self.problem = problem.subset(self.order)
        self.term_starts = bounds_of(self.widths)
        parents = [[]] * len(self.widths) if design.groups is None else design.margins()
        self.parent_starts = bounds_of(integers(list(map(len, parents))))
        self.parents = integers([t for some in parents for t in some])

        self.forced = np.zeros(len(self.widths), bool)
        self.forced[design.find_terms(force, "force")] = True
        self._check_margins(design, self.forced, "force", "Force its main effects too.")
        _check_coding(design, self.forced)
        self.max_size = len(self.order) if max_size is None else min(max_size, len(self.order))
        if (least := self.widths @ self.forced) > self.max_size:
            raise ValueError(
                f"force has {least} columns, but max_size is {max_size}. "
                "Forced columns count towards the size."
            )

    def _check_margins(self, design: Design, flags: BoolArray, argument: str, cure: str) -> None:
        for t in np.flatnonzero(flags):
            parents = self.parents[self.parent_starts[t] : self.parent_starts[t + 1]]
            if lacking := [design.terms[parent].name for parent in parents[~flags[parents]]]:
                raise ValueError(
                    f"{argument} has the interaction {design.terms[t].name!r} without "
                    f"{listed(lacking)}. {cure}"
                )

    def starting(self, design: Design, start: Sequence[str | int]) -> BoolArray:
        """Flags these terms and the forced ones. ``"."`` is every term, as in a formula."""
        named = [one for one in start if not (isinstance(one, str) and one == ".")]
        flags = self.forced | (len(named) < len(start))
        flags[design.find_terms(named, "start")] = True
        if named:
            self._check_margins(design, flags, "start", "Start with its main effects too.")
        return flags

    def columns_of(self, terms: BoolArray | IntArray) -> IntArray:
        """The positions in the design of the flagged terms' columns, or of the listed terms' in
        turn."""
        listing = np.flatnonzero(terms) if terms.dtype == bool else terms
        return integers(
            [j for t in listing for j in self.order[self.term_starts[t] : self.term_starts[t + 1]]]
        )

    def by_size(self) -> "Choice":
        """The same choice, in which only models of one size compete."""
        plain = copy.copy(self)
        plain.gain = plain.cost = None
        return plain

    def rank_by(self, rule: str, sigma: float) -> None:
        """Makes models of different sizes compete by a rule; each is monotone in rss / tss."""
        problem = self.problem
        n, df = problem.nobs, np.arange(len(self.order) + 1.0) + problem.fixed_df
        room = np.maximum(n - df, 1e-3) / n
        self.cost = 2 * df * (sigma / unit_of(problem.total)) ** 2 if rule == "cp" else 0 * df
        exponent = {"cp": 0, "aic": 2, "bic": np.log(n)}.get(rule)
        self.gain = (
            room ** (-2 if rule == "gcv" else -1)
            if exponent is None
            else np.exp(exponent * (np.minimum(df, n) - problem.fixed_df * problem.absorbs) / n)
        )
