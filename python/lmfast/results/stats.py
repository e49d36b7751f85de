"""Sufficient statistics: all that a linear model needs from a set of rows."""

import functools
from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np

from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.memory import check_memory
from lmfast.core.moments import ABSORBED, DROPPED, NOBS, Moments
from lmfast.core.numerics import (
    EPSILON,
    AnyArray,
    FloatArray,
    PerMember,
    along,
    norm,
    quietly,
    times,
    transposed,
    where,
)
from lmfast.data.design import Design, labels
from lmfast.data.keys import Keys
from lmfast.methods.lookup import Lookup
from lmfast.report.table import Table
from lmfast.results.base import Batchable, Index, Label, counted, design_and_keys, labelled
from lmfast.results.tabulating import stacked, widened
from lmfast.sources.effects import Effects
from lmfast.sources.summary import Summary


class SufficientStats(Batchable):
    """All that a linear model needs from a set of rows: counts, means and sums of products.

    ``accumulate`` makes one. Pass it to a fitting function in place of the data. Robust errors,
    cross-validation, ``rolling`` and ``screen`` need the rows themselves, and refuse it.

    ``a + b`` gives the statistics of both sets of rows, and ``sum([a, b, c])`` works too. Batches
    of groups are added key by key. The shapes given below are for p predictors. In a batch, every
    attribute but ``names`` and ``keys`` has a leading axis for the members.

    If factors were absorbed, the sums of squares and the correlations are of what their effects
    leave, and the statistics cannot be added. The means are still those of the rows.

    The statistics of very few rows can reveal those rows: with no more rows than columns they are,
    in effect, a copy of them.
    """

    _design: Design
    _weighting: str
    _label: Label = ()
    _effects: Effects | None = None
    # A sum of groups waits as parts of falling size, so that a long sum copies each log n times.
    _parts: tuple[Summary, ...] = ()

    def __init__(self, summary: Summary, label: Label = ()) -> None:
        fields = self.__dict__
        fields["_label"], fields["_effects"] = label, summary.effects
        fields["_moments"], fields["_design"] = summary.moments, summary.design
        fields["_weighting"], fields["_keys"] = summary.weighting, summary.keys

    @lazy
    def _groups(self) -> Summary:
        return functools.reduce(lambda later, earlier: earlier + later, reversed(self._parts))

    @lazy
    def _moments(self) -> Moments:
        return self._groups.moments

    @lazy
    def _keys(self) -> Keys | None:
        return self._groups.keys

    def _take(self, index: Index) -> Self:
        design, keys, label = design_and_keys(self._design, self._batch_keys(), index)
        moments = self._moments.at(index)
        effects = self._effects and self._effects.take(index)
        return type(self)(Summary(moments, design, self._weighting, keys, effects), label)

    @property
    def _plain(self) -> Moments:
        """Of the rows as they were given."""
        return self._moments if self._effects is None else self._effects.plain

    @lazy
    def _lookup(self) -> Lookup | None:
        return None if self._effects is None else Lookup(self._effects)

    @property
    def _bar(self) -> str:
        """The absorbed factors, as they end a formula."""
        return "" if self._effects is None else self._effects.formula

    def _dropped_notes(self) -> list[str]:
        dropped = int(np.sum(self.n_dropped))
        return [f"Rows dropped for missing values: {dropped:,}."] if dropped else []

    def _absorbed_notes(self) -> list[str]:
        if (effects := self._effects) is None:
            return []
        if self._keys is not None:
            return [f"Absorbed in each: {', '.join(effects.names)}."]
        counts = ((factor.name, effects.count_levels(factor)) for factor in effects.factors)
        levels = ", ".join(f"{name} ({n:,.0f} level{'' if n == 1 else 's'})" for name, n in counts)
        note = f"Absorbed: {levels}, on {self.df_absorbed:,} df."
        if self.n_singletons:
            note += f" Singletons, which the effects fit exactly: {self.n_singletons:,}."
        return [note]

    @property
    def _subject(self) -> str:
        """What a title says that they are of."""
        if self._keys is not None and self._keys.kind == "response":
            return f"{len(self):,} responses{self._bar}"
        return labelled(self._design.response, self._label, self._bar)

    @lazy
    def nobs(self) -> PerMember:
        """The number of observations. A row counts ``freq`` times, or not at all at weight 0."""
        return counted(self._moments.count(NOBS))

    @lazy
    def n_dropped(self) -> PerMember:
        """The number of rows left out for a missing value."""
        return counted(self._moments.count(DROPPED))

    @lazy
    def df_absorbed(self) -> PerMember:
        """The degrees of freedom that the absorbed effects use, or 0 if nothing was absorbed.

        The intercept's is among them. With three factors or more this is an upper bound, and is
        usually exact.
        """
        return counted(self._moments.count(ABSORBED))

    @lazy
    def n_singletons(self) -> PerMember:
        """The number of rows that are alone in a level of an absorbed factor.

        It includes rows that become alone once such rows are set aside. The effects fit all of them
        exactly. They count in ``nobs``.
        """
        effects = self._effects
        return 0 * self.nobs if effects is None else counted(effects.n_singletons)

    @lazy
    def names(self) -> AnyArray:
        """The names of the p predictors. The intercept is not among them."""
        return labels(self._design.names)

    @lazy
    def _means(self) -> FloatArray:
        moments = self._plain
        return np.where(along(moments.weight > 0), moments.high + moments.low, np.nan)

    @lazy
    def mean_x(self) -> FloatArray:
        """The weighted mean of each of the p predictors."""
        moments = self._moments
        return np.broadcast_to(moments.x_part(self._means), (*moments.shape, moments.predictors))

    @lazy
    def mean_y(self) -> PerMember:
        """The response's weighted mean."""
        return self._plain.y_part(self._means)

    @quiet_lazy
    def sxx(self) -> FloatArray:
        """The predictors' centred cross products, ``Σ w (x - mean_x)(x - mean_x)'``, p × p."""
        moments = self._moments
        root, p = moments.x_part(moments.root), moments.predictors
        check_memory(p * p * (moments.members or 1), "sxx")
        return np.broadcast_to(transposed(root) @ root, (*moments.shape, p, p))

    @quiet_lazy
    def sxy(self) -> FloatArray:
        """The p centred cross products with the response, ``Σ w (x - mean_x)(y - mean_y)``."""
        moments = self._moments
        return times(transposed(moments.x_part(moments.root)), moments.y_part(moments.root))

    @quiet_lazy
    def syy(self) -> PerMember:
        """The response's centred sum of squares, ``Σ w (y - mean_y)²``."""
        return norm(self._moments.y_part(self._moments.root)) ** 2

    def _unit_root(self) -> tuple[FloatArray, FloatArray]:
        """Each member's root with columns of length 1, and the lengths that they had. A column is
        NaN, of length 0, if it is constant or absorbed effects leave only its rounding."""
        moments = self._moments.expanded()
        lengths: FloatArray = norm(moments.root, axis=-2)
        if self._effects is not None:
            lengths[lengths <= 8 * EPSILON * moments.high * along(moments.weight**0.5)] = 0
        return moments.root / np.where(lengths > 0, lengths, np.nan)[..., None, :], lengths

    @quiet_lazy
    def corr(self) -> FloatArray:
        """The weighted correlations of the predictors and the response, (p + 1) × (p + 1).

        The response is last. A constant column's correlations are NaN.
        """
        check_memory((self._moments.predictors + 1) ** 2 * self._moments.size, "corr")
        unit, _ = self._unit_root()
        correlations: FloatArray = np.clip(transposed(unit) @ unit, -1, 1)
        return correlations if unit.size else correlations * np.nan

    def subset(self, columns: Iterable[str | int]) -> "SufficientStats":
        """Keep only some of the predictors.

        Args:
            columns: The predictors to keep, by name or by position, in the order wanted.

        Returns:
            The ``SufficientStats`` of those predictors and the response, on the same rows. A row
            that was dropped for a gap in another column stays dropped.
        """
        picks = self._design.find(columns, "columns")
        moments, design = self._moments.select(picks), self._design.subset(picks)
        effects = self._effects and self._effects.select(picks)
        summary = Summary(moments, design, self._weighting, self._keys, effects)
        return SufficientStats(summary, self._label)

    def __add__(self, other: "SufficientStats") -> "SufficientStats":
        if not isinstance(other, SufficientStats):
            return NotImplemented
        parts = list(self._parts or [summary_of(self)])
        ours = parts[0].keys
        if ours is None or ours.kind != "key":
            return SufficientStats(parts[0] + summary_of(other))
        last = summary_of(other).matched_to(parts[0].with_design(self._design))
        theirs, design = last.keys, last.design
        assert theirs is not None
        ours.take(slice(1)).union(theirs.take(slice(1)))  # refuses other types now
        while parts and parts[-1].members <= 2 * last.members:
            last = parts.pop() + last
        total = SufficientStats.__new__(SufficientStats)
        total._set(_parts=(*parts, last), _design=design, _weighting=self._weighting)
        return total

    def __radd__(self, other: Literal[0]) -> "SufficientStats":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _naming_columns(self, names: list[str]) -> list[str]:
        return names[: names.index("column") + 1]

    def table(self, wide: bool = False) -> Table:
        """Tabulate each column's mean, sum of squares and correlation with the response.

        Args:
            wide: Whether to give one row for each member of a batch, with columns such as
                ``x0_mean``, ``x0_ss`` and ``x0_corr_y``.

        Returns:
            A ``Table`` with a row for each predictor and then the response. Its columns are
            ``column``, ``nobs``, ``mean``, ``ss`` (the sum of squares about the mean) and
            ``corr_y``. A batch has those rows for each member, led by its key.
        """
        with quietly():
            unit, lengths = self._unit_root()
            columns: dict[str, Any] = {
                "column": labels([*self._design.names, self._design.response]),
                "nobs": along(self.nobs),
                "mean": self._plain.by_member(self._means).reshape(lengths.shape),
                "ss": lengths**2,
                "corr_y": where(lengths > 0, times(transposed(unit), unit[..., -1]), np.nan),
            }
        notes = self._dropped_notes()
        if self._effects is not None:
            notes += [*self._absorbed_notes(), "ss and corr_y are of what the effects leave."]
        if wide:
            parts = {f"{{}}_{name}": columns[name] for name in ("mean", "ss", "corr_y")}
            flat = widened(self._keys, columns["column"], parts, {"nobs": self.nobs})
        title = labelled("Sufficient statistics", self._label)
        return Table(flat if wide else stacked(self._keys, columns), title, notes)


def summary_of(stats: SufficientStats) -> Summary:
    return Summary(stats._moments, stats._design, stats._weighting, stats._keys, stats._effects)
