"""A model cut down to what predicting needs."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from lmfast.core.frozen import lazy
from lmfast.core.moments import WEIGHT, Moments
from lmfast.core.numerics import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    prepend,
    quietly,
)
from lmfast.core.problem import Problem, blank, is_estimable
from lmfast.data.design import Design
from lmfast.data.keys import Keys
from lmfast.data.read import formulas, read_new
from lmfast.data.request import Data, Missing
from lmfast.methods.lookup import Lookup
from lmfast.methods.prediction import Application, Regression
from lmfast.report.table import Table
from lmfast.results.base import Batchable, Index, Label, design_and_keys, labelled
from lmfast.results.stats import SufficientStats
from lmfast.results.tabulating import stacked
from lmfast.sources.effects import Absorbed, Effects

_ALLOWANCE = 8  # for the correlations that `Relations.spreads` leaves out


class Plane(NamedTuple):
    """The prediction is ``level + (x - centre) @ slopes``, which keeps its digits far from 0."""

    centre: FloatArray
    level: PerMember  # NaN for a member that predicts nothing
    slopes: FloatArray


class Relations(NamedTuple):
    """``Problem.null_probe``, and a rough measure of its rounding. Both act on ``[1, x - centre]``.
    The exact measure, a row's leverage, would give away the rows' cross products."""

    probe: FloatArray
    spreads: FloatArray


class Predictor(Batchable):
    """A fitted model that is cut down to what predicting needs.

    ``Fit.predictor`` and ``Model.predictor`` make one. It holds a few numbers for each column that
    it uses and each level that it absorbed, and the coding of any formula. Unlike a fit, it holds
    no cross products, from which a few rows could be recovered. Use it to deploy or share a model.
    It can be saved and pickled.

    Attributes:
        coef: The coefficients, in the order of ``names``. A batch has a row for each member.
    """

    coef: FloatArray
    _design: Design
    _used: BoolArray  # among the columns that were fitted
    _plane: Plane
    _relations: Relations | None
    _missing: Missing
    _threads: int | None
    _label: Label
    # Their tables hold the effects on the relations' probe, and then those of the model.
    _effects: Effects | None

    def __init__(
        self,
        design: Design,
        keys: Keys | None,
        used: BoolArray,
        coef: FloatArray,
        plane: Plane,
        relations: Relations | None,
        missing: Missing,
        threads: int | None,
        label: Label,
        effects: Effects | None,
    ) -> None:
        self._set(coef=coef, _design=design, _keys=keys, _used=used, _plane=plane, _effects=effects)
        self._set(_relations=relations, _missing=missing, _threads=threads, _label=label)

    def _take(self, index: Index) -> Self:
        design, keys, label = design_and_keys(self._design, self._batch_keys(), index)
        coef, plane = self.coef[index].copy(), Plane(*(part[index].copy() for part in self._plane))
        relations = self._relations and Relations(*(part[index].copy() for part in self._relations))
        effects = self._effects and self._effects.take(index)
        settings = self._missing, self._threads
        return type(self)(
            design, keys, self._used, coef, plane, relations, *settings, label, effects
        )

    @lazy
    def _lookup(self) -> Lookup | None:
        return None if self._effects is None else Lookup(self._effects)

    @lazy
    def names(self) -> AnyArray:
        """The coefficients' names: ``Intercept``, if there is one, and then the columns in use."""
        return self._design.coef_names(self._design.intercept and self._effects is None)

    @lazy
    def _problem(self) -> Problem:
        """One that has the plane's centre for its means, and nothing else."""
        centre, level, _ = self._plane
        moments = Moments(centre.shape[-1], 0, None if self._keys is None else len(self._keys))
        moments.data[WEIGHT] = ~np.isnan(level)
        moments.high[..., :-1], moments.high[..., -1] = centre, np.nan_to_num(level)
        return Problem(moments, self._design.roundoff, True, threads=self._threads)

    @lazy
    def _regression(self) -> Regression:
        return Regression(self._problem, self._problem.mean_y, self._plane.slopes)

    def predict(
        self, X: Data, *, by: Data = None, absorb: Data = None, missing: Missing | None = None
    ) -> FloatArray:
        """Predict the response for new rows.

        Args:
            X: The new rows. A frame needs only the columns in use. An array may have just those
                columns, or all that were fitted.
            by: For a batch of groups: each row's key, or the name of their column.
            absorb: Each row's levels of the absorbed factors, if ``X`` does not hold them.
            missing: ``"raise"``, or ``"drop"`` to predict NaN for a row with a missing value.
                Default: as in the fit.

        Returns:
            An array with a prediction for each row, and with several responses a column for each.
            A prediction that depends on which aliased column was left out is NaN.
        """
        keys, missing = self._keys, missing or self._missing
        rows = read_new(self._design, X, keys=keys, used=self._used)
        applied = Application(self._problem, keys, rows, missing, by, 0, self._lookup, absorb)
        applied.refuse_new_levels()
        values = applied.values(self._regression)
        if self._relations is not None:
            blank(values, self._inestimable(applied, self._relations), "predictions")
        return applied.with_effects(values)

    def _inestimable(self, applied: Application, relations: Relations) -> BoolArray:
        probe, spreads = (np.moveaxis(part, -1, 0) for part in relations)
        centre, each = np.moveaxis(self._plane.centre, -1, 0), applied.each
        probes, bounds = each(probe[0]), each(spreads[0])
        with quietly():
            for j, x in enumerate(applied.columns()):
                gaps = (x if applied.responses is None else x[:, None]) - each(centre[j])
                probes = probes + gaps * each(probe[1 + j])
                bounds = bounds + abs(gaps) * each(spreads[1 + j])
            if (levels := applied.levels) is not None:
                tables = (factor.table[:, :, 0] for factor in levels.effects.factors)
                probes = probes - applied.shaped(levels.sum(tables))
        return ~is_estimable(probes, applied.with_levels(bounds))

    def table(self) -> Table:
        """Tabulate the coefficients.

        Returns:
            A ``Table`` with the columns ``term`` and ``coef``, and a row for each coefficient. A
            batch has those rows for each member, led by its key.
        """
        columns = stacked(self._keys, {"term": self.names, "coef": self.coef})
        bar = "" if self._effects is None else self._effects.formula
        return Table(columns, f"Predictor: {labelled(self._design.response, self._label, bar)}")


def _roughly(values: FloatArray) -> FloatArray:
    """The power of two below, or 0."""
    with quietly():
        rough: FloatArray = 2 ** np.floor(np.log2(values))
    return np.where(np.isfinite(rough), rough, 0)


def _rough_means(problem: Problem) -> FloatArray:
    """Rounded to about a standard deviation, which is all that accuracy needs of them."""
    moments = problem.moments
    with quietly():
        steps = _roughly(problem.lengths / along(moments.weight**0.5))
        rough = np.round(moments.high / steps) * steps
    return moments.x_part(np.where(np.isfinite(rough), rough, moments.high))


def _relations(
    problem: Problem, shift: FloatArray, deficient: Iterable[tuple[Any, IntArray]]
) -> Relations | None:
    probe, spreads = np.zeros((2, *shift.shape[:-1], 1 + shift.shape[-1]))
    for members, columns in deficient:
        part, places = problem.subset(columns), np.append(0, 1 + columns)
        # Absorbed rows are not centred here, so their columns count with their whole lengths.
        lengths = np.where(np.isnan(part.slopes), np.inf, part.moments.x_part(part.whole_lengths))
        with quietly():  # as if the kept columns were uncorrelated
            own = _roughly(_ALLOWANCE / prepend(part.moments.weight**0.5, lengths))
        for ours, theirs in (probe, part.null_probe), (spreads, own):
            ours[..., places] = np.where(along(members), theirs, ours[..., places])
    with quietly():
        probe[..., 0] = (shift * probe[..., 1:]).sum(axis=-1)
    return Relations(probe, spreads) if probe.any() else None


def _has_one_row(problem: Problem) -> PerMember:
    """However often it is repeated."""
    if problem.absorbs:  # the effects may leave nothing of many rows
        return problem.nobs == 1
    twin = problem.centred_twin
    repeated = (twin.rank == 0) & (twin.total == 0) & (twin.moments.predictors > 0)
    return (problem.nobs == 1) | repeated


def blank_moments(keys: Keys | None) -> Moments:
    """What a predictor's effects have in place of the rows' moments: only their shape."""
    return Moments(1, 0, None if keys is None else len(keys))


def _pared(
    effects: Effects,
    keys: Keys | None,
    slopes: FloatArray,
    relations: Relations | None,
    void: PerMember,
) -> Effects:
    """With a layer for each response, and nothing of the levels' means or counts but a rough
    weight, by which to judge rounding."""
    probe = 0 * slopes if relations is None else relations.probe[..., 1:]
    hidden = np.ones(effects.groups * effects.responses, bool)
    hidden[effects.members] = void

    def layered(values: AnyArray) -> AnyArray:
        return np.broadcast_to(values, (effects.responses, values.shape[1]))

    factors = []
    for factor in effects.factors:
        own = effects.on_responses(factor) - effects.on_predictors(factor, slopes)
        table = np.stack([effects.on_predictors(factor, probe), own], axis=-1)
        table[hidden.reshape(-1, effects.responses)[factor.groups].T] = 0
        present, weights = layered(np.sign(factor.nobs)), layered(_roughly(factor.weights))
        by_level = present, weights, present, layered(factor.on_one)
        factors.append(Absorbed(factor.name, factor.keys, *by_level, table))
    components = {pair: (layered(a), layered(b)) for pair, (a, b) in effects.components.items()}
    return effects._replace(
        between=np.zeros_like(effects.between),
        plain=blank_moments(keys),
        factors=tuple(factors),
        components=components,
    )


def make_predictor(
    problem: Problem,
    stats: SufficientStats,
    coef: FloatArray,
    used: BoolArray,
    deficient: Iterable[tuple[Any, IntArray]],
    missing: Missing,
    unchosen: PerMember = False,
) -> Predictor:
    """``deficient`` pairs flags for some members with their columns, of which some are aliased."""
    moments, picks = problem.moments, np.flatnonzero(used)
    lone = _has_one_row(problem)  # which would give that row away, and could predict no other
    coef = np.where(along(lone), np.nan, coef)
    slopes = np.nan_to_num(coef[..., int(problem.intercept) :])
    void = lone | (problem.nobs == 0) | unchosen
    centre = np.where(along(void), 0, _rough_means(problem))
    shift = (centre - moments.x_part(moments.high)) - moments.x_part(moments.low)
    level = np.where(void, np.nan, problem.mean_y + (shift * slopes).sum(axis=-1))[()]
    relations = _relations(problem, shift, ((flags & ~void, some) for flags, some in deficient))

    effects = stats._effects and _pared(stats._effects, stats._keys, slopes, relations, void)
    design = stats._design.subset(picks.tolist())
    if effects is None:  # with them there is no intercept, but factors are coded as for one
        design = design._replace(intercept=bool(problem.intercept))
    return Predictor(
        design if design.coding is None else formulas().pared(design),
        None if stats._keys is None else stats._keys.without_timeline(),
        used,
        coef[..., np.append(np.ones(int(problem.intercept), bool), used)],
        Plane(centre[..., used], level, slopes[..., used]),
        relations and Relations(*(part[..., np.append(True, used)] for part in relations)),
        missing,
        problem.threads,
        stats._label,
        effects,
    )
