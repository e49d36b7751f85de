"""A least-squares problem on a factor: its solution and its geometry."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import RankWarning, check_range, warn
from lmfast.core.factor import NOBS, Factor
from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.numerics import (
    EPSILON,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    integers,
    norm,
    pick,
    prepend,
    times,
    transposed,
    unit_of,
    where,
)
from lmfast.core.runtime import check_memory

_RANK, _RESIDUAL, _EXPLAINED, _COEF = range(4)
_STORED_MARGIN, _EXACT_CAP = 4, 1e-7  # as in factor/rank.h
# How many times its own rounding an aliased relation may be broken by.
_ESTIMABLE_MARGIN = 8
_FEWEST_TO_CROWD = 10


class Geometry(NamedTuple):
    """Direction i is what the i-th kept column adds to those before it. The rest are 0."""

    whitener: FloatArray  # (..., p, d): the centred predictors times this are the directions
    reduced: FloatArray  # (..., d, p): the predictors' coordinates
    effects: FloatArray  # (..., d): the response's
    noise_x: FloatArray  # (..., p): the most that rounding can leave of each column
    noise_y: PerMember


class Problem:
    """Everything here broadcasts over a batch. Sums of squares are kept as their roots, so that
    ratios of them hold at any scale.

    A combination ``l`` of the coefficients, or a row of the design, is *centred* by taking ``l[0]``
    times the means from the rest. Centred combinations always have that first entry, which counts
    for nothing without an intercept.
    """

    def __init__(
        self,
        source: Factor,
        roundoff: FloatArray,
        intercept: bool,
        tol: float = 0,
        threads: int | None = None,
        factor: Factor | None = None,
    ) -> None:
        """``source`` is centred. Without an intercept, ``factor`` is its uncentred twin."""
        self.source, self.roundoff, self.intercept = source, roundoff, intercept
        self.tol, self.threads = tol, threads
        if factor is None and not intercept:
            factor = source.select(range(source.predictors), uncentre=True, threads=threads)
        self.factor = factor or source

    def on(self, source: Factor) -> "Problem":
        """The same columns and options, for other rows."""
        return Problem(source, self.roundoff, self.intercept, self.tol, self.threads)

    def subset(self, columns: Sequence[int] | IntArray) -> "Problem":
        picks = integers(columns)
        if np.array_equal(picks, np.arange(self.source.predictors)):
            return self
        source = self.source.select(picks, threads=self.threads)
        factor = None if self.intercept else self.factor.select(picks, threads=self.threads)
        return Problem(source, self.roundoff[picks], self.intercept, self.tol, self.threads, factor)

    def _solve(self, *geometry: FloatArray) -> FloatArray:
        solution = np.empty((_COEF + 2 * (self.factor.predictors + 1), *self.factor.shape))
        _lmcore.solve(self, solution, *geometry)
        return solution

    @lazy
    def solution(self) -> FloatArray:
        return self._solve()

    @lazy
    def geometry(self) -> Geometry:
        factor = self.factor
        p, batch = factor.predictors, factor.data.shape[1:]
        d = min(p, factor.depth)
        check_memory((factor.members or 1) * d * (p + factor.columns), "The covariances")
        whitener, reduced = np.zeros((*batch, p, d)), np.zeros((*batch, factor.columns, d))
        noise = np.zeros((*batch, factor.columns))
        solution = self._solve(whitener, reduced, noise)
        check_range(whitener)
        solution.setflags(write=False)
        self.__dict__.setdefault("solution", solution)
        reduced = transposed(reduced)
        return Geometry(
            whitener,
            factor.x_part(reduced),
            factor.y_part(reduced),
            factor.x_part(noise),
            factor.y_part(noise),
        )

    @property
    def nobs(self) -> PerMember:
        return self.source.count(NOBS)

    @property
    def rank(self) -> PerMember:
        """Of the predictors alone."""
        return self.solution[_RANK]

    @lazy
    def df_resid(self) -> PerMember:
        nobs = self.source.data[NOBS]
        return nobs - self.solution[_RANK] - (nobs > 0 if self.intercept else 0)

    @property
    def df(self) -> PerMember:
        """The rank, with the intercept."""
        return self.nobs - self.df_resid

    @property
    def residual(self) -> PerMember:
        return self.solution[_RESIDUAL]

    @property
    def explained(self) -> PerMember:
        return self.solution[_EXPLAINED]

    @property
    def coef(self) -> FloatArray:
        return self.solution[_COEF + 1 - self.intercept : _COEF + 1 + self.factor.predictors].T

    @property
    def slopes(self) -> FloatArray:
        """NaN where a column is aliased."""
        return self.solution[_COEF + 1 : _COEF + 1 + self.factor.predictors].T

    @property
    def spreads(self) -> FloatArray:
        """The coefficients' standard errors for a noise of 1."""
        return self.solution[_COEF + 2 - self.intercept + self.factor.predictors :].T

    @lazy
    def lengths(self) -> FloatArray:
        """The norm of each column of the factor."""
        lengths: FloatArray = norm(self.factor.root, axis=-2)
        return lengths

    def rounding_of(self, factor: Factor, lengths: FloatArray) -> FloatArray:
        """The length that storing each column of a factor can have added to it."""
        roundoff = np.full(factor.columns, EPSILON)
        roundoff[: factor.predictors] = self.roundoff
        margin = _STORED_MARGIN * roundoff
        rounding: FloatArray = np.hypot(
            margin * lengths, margin * factor.high * along(factor.weight**0.5)
        )
        return rounding

    def total_of(self, factor: Factor) -> PerMember:
        """The root of a factor's total sum of squares. A constant's rounding counts as none."""
        lengths = self.lengths if factor is self.factor else norm(factor.root, axis=-2)
        return factor.y_part(np.where(lengths > self.rounding_of(factor, lengths), lengths, 0))

    @lazy
    def total(self) -> PerMember:
        return self.total_of(self.factor)

    def without_rounding(self, residuals: FloatArray) -> FloatArray:
        """Models' residual lengths, with 0 for those that are only rounding."""
        most = self.factor.y_part(
            self.rounding_of(self.factor, self.lengths) + _EXACT_CAP * self.lengths
        )
        if not (residuals <= along(most)).any():
            return residuals
        return np.where(residuals <= along(self.geometry.noise_y), 0, residuals)

    @lazy
    def centred_twin(self) -> "Problem":
        return (
            self
            if self.intercept
            else Problem(self.source, self.roundoff, True, self.tol, self.threads)
        )

    @lazy
    def spans_constant(self) -> PerMember:
        return self.intercept or self.centred_twin.rank < self.rank

    @lazy
    def baseline(self) -> PerMember:
        """The residual length of the mean, if the columns span a constant, and else of zero."""
        return (
            self.total
            if self.intercept
            else where(self.spans_constant, self.centred_twin.total, self.total)
        )

    @lazy
    def mean_y(self) -> PerMember:
        return self.factor.y_part(self.factor.high + self.factor.low)

    def centre(self, combinations: FloatArray) -> FloatArray:
        """Centres each row of a matrix with a column for each coefficient."""
        if not self.intercept:
            return prepend(0, combinations)
        first = combinations[:, :1]
        high, low = (
            self.factor.x_part(part)[..., None, :] for part in (self.factor.high, self.factor.low)
        )
        return prepend(first[:, 0], combinations[:, 1:] - first * high - first * low)

    def with_intercept(self, slopes: FloatArray) -> FloatArray:
        """The coefficients of models with these slopes, shaped (..., models, p)."""
        if not self.intercept:
            return slopes
        high, low = self.factor.high, self.factor.low
        first = sum(
            along(self.factor.y_part(m)) - times(slopes, self.factor.x_part(m)) for m in (high, low)
        )
        return prepend(first, slopes)

    @quiet_lazy
    def coordinates(self) -> FloatArray:
        """(..., 1 + p, 1 + d): takes centred combinations to orthonormal coordinates, the first of
        which is the mean's."""
        whitener = self.geometry.whitener
        p, d = whitener.shape[-2:]
        matrix = np.zeros((*whitener.shape[:-2], 1 + p, 1 + d))
        matrix[..., 1:, 1:] = whitener
        if self.intercept:
            matrix[..., 0, 0] = where(self.factor.weight > 0, self.factor.weight**-0.5, 0)
        return matrix

    @lazy
    def orientation(self) -> FloatArray:
        """(..., 1 + d): the signs that make each direction point along its own column. The route
        that made the factor decides them, so what outlives a geometry must be free of them."""
        reduced = self.geometry.reduced
        if not reduced.size:
            return np.ones((*reduced.shape[:-2], 1 + reduced.shape[-2]))
        if self.any_aliased:
            leading = pick(reduced, (reduced != 0).argmax(axis=-1))
        else:
            leading = reduced.diagonal(axis1=-2, axis2=-1)
        return prepend(1, np.where(leading < 0, -1.0, 1.0))

    @lazy
    def coordinate_error(self) -> float:
        """A bound on the relative rounding in a row's coordinates, for a single design."""
        lengths = self.factor.x_part(self.lengths)[:, None]
        return float(64 * EPSILON * norm(np.ravel(lengths * self.geometry.whitener)))

    @lazy
    def coef_coordinates(self) -> FloatArray:
        """(..., k, 1 + d): the coefficients' own coordinates."""
        if not self.intercept:
            return self.coordinates[..., 1:, :]
        matrix = self.coordinates.copy()
        matrix[..., 0, 1:] = -times(
            transposed(self.geometry.whitener), self.factor.x_part(self.factor.high)
        )
        return matrix

    @property
    def has_aliased(self) -> PerMember:
        return self.rank < self.factor.predictors

    @lazy
    def any_aliased(self) -> bool:
        return bool(self.has_aliased.any())

    @lazy
    def interpolates(self) -> PerMember:
        """Whether the columns would fit any y. Repeated rows hide that from ``df_resid``, so an
        exact fit counts too if it is large, and has more columns than it can use."""
        k = self.factor.predictors + self.intercept
        crowded = self.has_aliased & ((self.df > self.nobs / 2) | (self.df < 0.75 * k))
        return (self.df_resid == 0) | (
            (self.residual == 0) & (self.df > _FEWEST_TO_CROWD) & crowded
        )

    @lazy
    def pivoted(self) -> tuple["Problem", IntArray]:
        """The same single problem with the most independent columns first, and their order.

        In the order given, the kept columns can be so nearly dependent that far more than rounding
        is left of the aliased ones. Methods that use every column must not lose that.
        """
        factor = self.factor
        if self.rank == min(factor.predictors, factor.depth, self.nobs - self.intercept):
            return self, np.arange(factor.predictors)
        from scipy.linalg import qr

        lengths = np.where(
            self.lengths > self.rounding_of(factor, self.lengths), self.lengths, np.inf
        )
        order = integers(qr(factor.x_part(factor.root / lengths), mode="r", pivoting=True)[1])
        return self.subset(order), order

    @quiet_lazy
    def null_probe(self) -> FloatArray:
        """(..., 1 + p): a generic mix of the aliased relations, each in units of its own rounding.

        A centred combination that is orthogonal to it is, all but surely, orthogonal to each.
        """
        geometry = self.geometry
        aliased = np.isnan(self.slopes[0] if self.factor.shared else self.slopes)
        generic = np.random.default_rng(0).uniform(1, 2, self.factor.predictors)
        mix = (
            aliased
            * generic
            / np.maximum(geometry.noise_x, 1e-300)
            / along(unit_of(aliased.sum(-1)) ** 0.5)
        )
        return prepend(0, mix - times(geometry.whitener, times(geometry.reduced, mix)))

    @quiet_lazy
    def estimable(self) -> BoolArray:
        kept = ~np.isnan(self.coef)
        if not self.any_aliased:
            return kept
        probes = self.null_probe[..., 1:]
        if self.intercept:
            probes = prepend(-(probes * self.factor.x_part(self.factor.high)).sum(-1), probes)
        return kept & is_estimable(probes, self.spreads)


def is_estimable(probe: FloatArray, spread: FloatArray) -> BoolArray:
    """From combinations' products with the null probe, and the lengths of their coordinates."""
    return abs(probe) <= _ESTIMABLE_MARGIN * spread


def blank(values: FloatArray, inestimable: BoolArray, what: str) -> FloatArray:
    """Puts NaN in their places, with a warning."""
    if inestimable.any() and (lost := inestimable & ~np.isnan(values)).any():
        values[lost] = np.nan
        cause = "they depend on which aliased column was left out"
        warn(f"{lost.sum():,} of {lost.size:,} {what} are NaN: {cause}.", RankWarning)
    return values
