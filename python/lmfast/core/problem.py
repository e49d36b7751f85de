"""A least-squares problem on moments: its solution and its geometry."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core._lmcore import EXACT_CAP, STORED_MARGIN, Solution
from lmfast.core.errors import RankWarning, check_range, warn
from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.memory import check_memory
from lmfast.core.moments import ABSORBED, NOBS, Moments
from lmfast.core.numerics import (
    EPSILON,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    doubles,
    for_any,
    integers,
    norm,
    pick,
    prepend,
    times,
    transposed,
    unit_of,
    where,
)

# How many times its own rounding an aliased relation may be broken by.
_ESTIMABLE_MARGIN = 8
# Up to this rank, an exact fit with a few aliased columns is more likely real than forced.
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

    absorbs = False

    def __init__(
        self,
        centred: Moments,
        roundoff: FloatArray,
        intercept: bool,
        tol: float = 0,
        threads: int | None = None,
        moments: Moments | None = None,
    ) -> None:
        """Without an intercept, ``moments`` are the uncentred twin of ``centred``. Absorbed factors
        take the intercept's place, and then everything here is of what they leave."""
        self.centred, self.roundoff, self.intercept = centred, roundoff, intercept
        self.tol, self.threads = tol, threads
        if not intercept:
            self.absorbs = for_any(centred.data[ABSORBED])
        if self.absorbs:
            moments = centred.without_means()
        elif moments is None and not intercept:
            moments = centred.select(range(centred.predictors), uncentre=True, threads=threads)
        self.moments = moments or centred

    @property
    def ruled(self) -> Moments:
        """The moments whose means tell the rank rule how large rounding can be."""
        return self.centred if self.absorbs else self.moments

    @property
    def fixed_df(self) -> PerMember:
        """What the intercept or the absorbed effects spend, in every model."""
        return self.centred.data[ABSORBED] if self.absorbs else int(self.intercept)

    @property
    def absorbed_df(self) -> PerMember:
        return self.fixed_df if self.absorbs else 0

    def on(self, centred: Moments) -> "Problem":
        """The same columns and options, for other rows."""
        return Problem(centred, self.roundoff, self.intercept, self.tol, self.threads)

    def member(self, index: int) -> "Problem":
        return self.on(self.centred.member(index))

    def with_moments(self, moments: Moments) -> "Problem":
        """The same design, with the response that is in these, which stand for ``self.ruled``.
        Without an intercept only the columns' scaling looks at the centred moments, so they
        stay."""
        if self.intercept or self.absorbs:
            return self.on(moments)
        return Problem(self.centred, self.roundoff, False, self.tol, self.threads, moments)

    def subset(self, columns: Sequence[int] | IntArray) -> "Problem":
        picks = integers(columns)
        if np.array_equal(picks, np.arange(self.centred.predictors)):
            return self
        centred = self.centred.select(picks, threads=self.threads)
        is_uncentred = not self.intercept and not self.absorbs
        moments = self.moments.select(picks, threads=self.threads) if is_uncentred else None
        return Problem(
            centred, self.roundoff[picks], self.intercept, self.tol, self.threads, moments
        )

    @lazy
    def _solution(self) -> Solution:
        return _lmcore.solve(self)

    @lazy
    def geometry(self) -> Geometry:
        moments = self.moments
        p, batch = moments.predictors, moments.data.shape[1:]
        d = min(p, moments.depth)
        check_memory((moments.members or 1) * d * (p + moments.columns), "The covariances")
        whitener, reduced = np.zeros((*batch, p, d)), np.zeros((*batch, moments.columns, d))
        noise = np.zeros((*batch, moments.columns))
        solution = _lmcore.solve(self, whitener, reduced, noise)
        check_range(whitener)
        self.__dict__.setdefault("_solution", solution)
        reduced = transposed(reduced)
        return Geometry(
            whitener,
            moments.x_part(reduced),
            moments.y_part(reduced),
            moments.x_part(noise),
            moments.y_part(noise),
        )

    @property
    def nobs(self) -> PerMember:
        return self.centred.count(NOBS)

    @property
    def rank(self) -> PerMember:
        """Of the predictors alone."""
        return self._solution.rank

    @property
    def running_ranks(self) -> IntArray:
        """(..., 1 + p): the rank of none of the predictors, of the first, of the first two, ..."""
        return prepend(0, np.cumsum(~np.isnan(self.slopes), axis=-1)).astype(np.int64)

    @property
    def effective_nobs(self) -> PerMember:
        """What the rows count for in errors and tests: less than their number if weights decay."""
        effective = self.centred.effective
        return self.centred.data[NOBS] if effective is None else effective

    @lazy
    def df_resid(self) -> PerMember:
        if (effective := self.centred.effective) is None:
            return self.centred.data[NOBS] - self.df
        return np.maximum(effective - self.df, 0)

    @property
    def df(self) -> PerMember:
        """The rank, with the intercept or the absorbed effects."""
        fixed = self.centred.data[NOBS] > 0 if self.intercept else self.fixed_df
        return self._solution.rank + fixed

    @property
    def residual(self) -> PerMember:
        return self._solution.residual

    @property
    def explained(self) -> PerMember:
        return self._solution.explained

    @property
    def coef(self) -> FloatArray:
        return self._solution.coef

    @property
    def slopes(self) -> FloatArray:
        """NaN where a column is aliased."""
        return self._solution.coef[..., int(self.intercept) :]

    @property
    def spreads(self) -> FloatArray:
        """The coefficients' standard errors for a noise of 1."""
        return self._solution.spreads

    @lazy
    def lengths(self) -> FloatArray:
        """The norm of each column of the root."""
        root = self.moments.root
        if self.moments.members is not None:
            return doubles(norm(root, axis=-2))
        lengths = np.empty(self.moments.columns)
        _lmcore.column_lengths(doubles(root.T), lengths, self.threads)
        return lengths

    @property
    def whole_lengths(self) -> FloatArray:
        """Those before any effects were subtracted. The effects' rounding is in proportion."""
        return self.centred.high * along(self.moments.weight**0.5) if self.absorbs else self.lengths

    def rounding_of(self, moments: Moments, lengths: FloatArray) -> FloatArray:
        """The length that storing each column can have added to it."""
        roundoff = np.full(moments.columns, EPSILON)
        roundoff[: moments.predictors] = self.roundoff
        margin = STORED_MARGIN * roundoff
        means = (self.ruled if moments is self.moments else moments).high
        rounding: FloatArray = np.hypot(
            margin * lengths, margin * means * along(moments.weight**0.5)
        )
        return rounding

    @lazy
    def rounding(self) -> FloatArray:
        return self.rounding_of(self.moments, self.lengths)

    @lazy
    def varies(self) -> BoolArray:
        """Whether each column of the root is more than rounding."""
        return self.lengths > self.rounding

    def total_of(self, moments: Moments) -> PerMember:
        """The root of the total sum of squares. A constant's rounding counts as none."""
        lengths = np.zeros(moments.high.shape)  # only the responses' are read
        lengths[..., moments.predictors :] = norm(moments.root[..., moments.predictors :], axis=-2)
        return moments.y_part(np.where(lengths > self.rounding_of(moments, lengths), lengths, 0))

    @lazy
    def total(self) -> PerMember:
        return self.total_of(self.moments)

    def without_rounding(self, residuals: FloatArray) -> FloatArray:
        """Models' residual lengths, with 0 for those that are only rounding."""
        most = self.moments.y_part(self.rounding + EXACT_CAP * self.lengths)
        if not (residuals <= along(most)).any():
            return residuals
        return np.where(residuals <= along(self._narrowed().geometry.noise_y), 0, residuals)

    @property
    def _is_wide(self) -> bool:
        return self.moments.depth < self.moments.predictors and self.moments.members is None

    def kept(self) -> IntArray:
        """The columns of a lone design that are not aliased."""
        return np.flatnonzero(~np.isnan(np.atleast_2d(self.slopes)[0]))

    def _narrowed(self) -> "Problem":
        """If it is wide, without the aliased columns, whose geometry would take two more roots."""
        return self.subset(self.kept()) if self._is_wide else self

    def trimmed(self, least: int = 0) -> "Problem":
        """If it is wide, without the columns after the last that is kept, but with at least so
        many. The others keep their places."""
        if not self._is_wide:
            return self
        return self.subset(np.arange(max(least, self.kept().max(initial=-1) + 1)))

    @property
    def centred_twin(self) -> "Problem":
        """Never stored in itself, which would keep its root alive until a garbage collection."""
        return self if self.intercept or self.absorbs else self._with_intercept_added

    @lazy
    def _with_intercept_added(self) -> "Problem":
        return Problem(self.centred, self.roundoff, True, self.tol, self.threads)

    @lazy
    def spans_constant(self) -> PerMember:
        return self.intercept or self.centred_twin.rank < self.rank

    @lazy
    def baseline(self) -> PerMember:
        """The residual length of the mean, if the columns span a constant, and else of zero."""
        if self.intercept:
            return self.total
        return where(self.spans_constant, self.centred_twin.total, self.total)

    @lazy
    def mean_y(self) -> PerMember:
        return self.moments.y_part(self.moments.high + self.moments.low)

    def centre(self, combinations: FloatArray) -> FloatArray:
        """Centres each row of a matrix with a column for each coefficient."""
        if not self.intercept:
            return prepend(0, combinations)
        first = combinations[:, :1]
        high, low = (
            self.moments.x_part(part)[..., None, :]
            for part in (self.moments.high, self.moments.low)
        )
        return prepend(first[:, 0], combinations[:, 1:] - first * high - first * low)

    def with_intercept(self, slopes: FloatArray) -> FloatArray:
        """The coefficients of models with these slopes, shaped (..., models, p)."""
        if not self.intercept:
            return slopes
        high, low = self.moments.high, self.moments.low
        first = sum(
            along(self.moments.y_part(m)) - times(slopes, self.moments.x_part(m))
            for m in (high, low)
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
            matrix[..., 0, 0] = where(self.moments.weight > 0, self.moments.weight**-0.5, 0)
        return matrix

    @lazy
    def orientation(self) -> FloatArray:
        """(..., 1 + d): the signs that make each direction point along its own column. The route
        that made the moments decides them, so what outlives a geometry must be free of them."""
        reduced = self.geometry.reduced
        if not reduced.size:
            return np.ones((*reduced.shape[:-2], 1 + reduced.shape[-2]))
        if self.any_aliased:
            leading = pick(reduced, (reduced != 0).argmax(axis=-1))
        else:
            leading = reduced.diagonal(axis1=-2, axis2=-1)
        return prepend(1, np.where(leading < 0, -1.0, 1.0))

    @lazy
    def coordinate_error(self) -> PerMember:
        """A bound on the relative rounding in a row's coordinates."""
        moments = self.moments
        lengths = norm(moments.x_part(moments.root), axis=-2)
        spreads = moments.of_design(self.spreads)
        return 64 * EPSILON * norm(np.fmax(lengths * spreads[..., int(self.intercept) :], 0))

    @lazy
    def coef_coordinates(self) -> FloatArray:
        """(..., k, 1 + d): the coefficients' own coordinates."""
        if not self.intercept:
            return self.coordinates[..., 1:, :]
        matrix = self.coordinates.copy()
        matrix[..., 0, 1:] = -times(
            transposed(self.geometry.whitener), self.moments.x_part(self.moments.high)
        )
        return matrix

    @property
    def has_aliased(self) -> PerMember:
        return self._solution.rank < self.moments.predictors

    @lazy
    def any_aliased(self) -> bool:
        return for_any(self.has_aliased)

    @lazy
    def interpolates(self) -> PerMember:
        """Whether the columns would fit any y. Repeated rows hide that from ``df_resid``, so an
        exact fit counts too if its aliasing is such as a lack of distinct rows would cause."""
        saturated = self.df_resid == 0
        suspect = ~saturated & (self.residual == 0) & self.has_aliased
        if not for_any(suspect):  # what follows needs the geometry, which is costly on wide data
            return saturated
        absorbed, k = self.centred.data[ABSORBED], self.moments.predictors + self.intercept
        rank, n = self.df - absorbed, self.nobs - absorbed
        is_large = rank > _FEWEST_TO_CROWD
        crowded = is_large & ((rank > n / 2) | (rank < 0.75 * k))
        tangled = (self.estimable.sum(axis=-1) < rank / 4) & (is_large | (k - rank > 2))
        return saturated | (suspect & (crowded | tangled))

    @property
    def pivoted(self) -> tuple["Problem", IntArray]:
        """The same problem of one design with the most independent columns first, and their order.

        In the order given, the kept columns can be so nearly dependent that far more than rounding
        is left of the aliased ones. Methods that use every column must not lose that.
        """
        return self._reordered or (self, np.arange(self.moments.predictors))

    @lazy
    def _reordered(self) -> tuple["Problem", IntArray] | None:
        """None in place of itself, which would keep its root alive until a garbage collection."""
        moments = self.moments
        most = min(moments.predictors, moments.depth, self.centred.data[NOBS] - self.fixed_df)
        if self.rank.max() == most:
            return None
        from scipy.linalg import qr

        lengths = np.where(self.varies, self.lengths, np.inf)
        order = integers(qr(moments.x_part(moments.root / lengths), mode="r", pivoting=True)[1])
        return self.subset(order), order

    @quiet_lazy
    def null_probe(self) -> FloatArray:
        """(..., 1 + p): a generic mix of the aliased relations, each in units of its own rounding.

        A centred combination that is orthogonal to it is, all but surely, orthogonal to each.
        """
        geometry = self.geometry
        aliased = np.isnan(self.moments.of_design(self.slopes))
        generic = np.random.default_rng(0).uniform(1, 2, self.moments.predictors)
        mix = aliased * generic / np.maximum(geometry.noise_x, 1e-300)
        mix /= along(unit_of(aliased.sum(-1)) ** 0.5)
        # Twice, since a product with an inverse leaves rounding that grows with the condition.
        for _ in range(2):
            mix = mix - times(geometry.whitener, times(geometry.reduced, mix))
        return prepend(0, mix)

    @quiet_lazy
    def estimable(self) -> BoolArray:
        kept = ~np.isnan(self.coef)
        if not self.any_aliased:
            return kept
        probes = self.null_probe[..., 1:]
        if self.intercept:
            probes = prepend(-(probes * self.moments.x_part(self.moments.high)).sum(-1), probes)
        return kept & is_estimable(probes, self.spreads)


def is_estimable(probe: FloatArray, spread: FloatArray) -> BoolArray:
    """From combinations' products with the null probe, and the lengths of their coordinates."""
    return abs(probe) <= _ESTIMABLE_MARGIN * spread


def blank(
    values: FloatArray,
    inestimable: BoolArray,
    what: str,
    cause: str = "they depend on which aliased column was left out",
) -> FloatArray:
    """Puts NaN in their places, with a warning."""
    if inestimable.any() and (lost := inestimable & ~np.isnan(values)).any():
        values[lost] = np.nan
        warn(f"{lost.sum():,} of {lost.size:,} {what} are NaN: {cause}.", RankWarning)
    return values
