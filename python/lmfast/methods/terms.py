"""The terms among which a search chooses, laid out for the core."""

from collections.abc import Iterable, Sequence

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.numerics import BoolArray, IntArray, integers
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


def _parents_of(design: Design) -> tuple[IntArray, IntArray]:
    """Where each term's parents start in the list of all the parents, and that list."""
    if design.groups is None:
        return np.zeros(len(design.names) + 1, np.int64), integers([])
    parents = design.margins()
    starts = bounds_of(integers([len(some) for some in parents]))
    return starts, integers([t for some in parents for t in some])


class Terms:
    """``order`` lists the columns of each term in turn, and ``widths`` counts them. An
    interaction's ``parents`` are the terms that it cannot go without."""

    def __init__(self, design: Design, force: Iterable[str | int], max_size: int | None) -> None:
        self.order, self.widths = design.layout()
        self.term_starts = bounds_of(self.widths)
        self.parent_starts, self.parents = _parents_of(design)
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
        widths = self.widths[terms]
        shifts = self.term_starts[1:][terms] - widths.cumsum()
        return integers(self.order[np.arange(widths.sum()) + np.repeat(shifts, widths)])
