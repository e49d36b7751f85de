"""Principal component regression and partial least squares."""

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.memory import check_memory
from lmfast.core.moments import NOBS
from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    doubles,
    norm,
    prepend,
    quietly,
    times,
    transposed,
    unit_of,
)
from lmfast.core.problem import Problem
from lmfast.core.products import product
from lmfast.core.progress import Progress
from lmfast.methods.models import (
    Compact,
    Held,
    Models,
    Smoother,
    column_scales,
    compact_problem,
    running_slopes,
    tail_norms,
)
from lmfast.methods.spectrum import Spectrum, lacking_rank
from lmfast.methods.svd import UNEVEN, even_lengths


class Components(Models):
    """Regressions on 0, 1, 2, ... orthogonal components.

    The centred predictors times ``basis`` are scores of unit length. The usual scores, those of
    weights of unit length, have the lengths ``spreads``.
    """

    picks_columns = False
    nested = stands_in = True
    per_member: tuple[str, ...] = ("effects", "residual", "slopes", "vip")
    scales: FloatArray
    weights: FloatArray
    loadings: FloatArray
    basis: FloatArray
    spreads: FloatArray
    effects: FloatArray

    @lazy
    def slopes(self) -> FloatArray:
        count = self.problem.moments.size * len(self.size)
        advice = "Pass max_size, or select a model first."
        check_memory(count * (len(self.size) + 2 * len(self.scales)), "coef", advice)
        return running_slopes(self.basis, self.effects)

    def slopes_at(self, index: PerMember) -> FloatArray:
        if not self.problem.moments.shape:
            return super().slopes_at(index)
        return times(self.basis, self.effects * (self.size[1:] <= along(index)))

    def unit_scores(self, x: FloatArray) -> FloatArray:
        """Of centred rows."""
        return product(x, self.basis, self.problem.threads)

    def predictions(self, held: Held) -> FloatArray:
        if self.problem.moments.shape:
            return super().predictions(held)
        return prepend(0, np.cumsum(self.unit_scores(held.x) * self.effects, axis=1)).T

    def misses(self, held: Held, y: FloatArray) -> FloatArray:
        """A batch takes one component at a time, so as not to hold every model's predictions."""
        if y.ndim == 1:
            return super().misses(held, y)
        lengths, left = np.empty((len(y), len(self.size))), y.copy()
        lengths[:, 0] = norm(left)
        for k in range(len(self.size) - 1):
            direction = self.basis[..., k]
            scores = direction @ held.x.T if held.x.ndim == 2 else times(held.x, direction)
            left -= self.effects[:, k, None] * scores
            lengths[:, k + 1] = norm(left)
        return lengths

    @property
    def step_df(self) -> FloatArray:
        return doubles(self.spreads != 0)

    @lazy
    def signs(self) -> FloatArray:
        """Those that make each component's largest weight positive."""
        if not self.weights.size:
            return np.ones(self.spreads.shape)
        largest = abs(self.weights).argmax(axis=-2, keepdims=True)
        signs: FloatArray = np.sign(np.take_along_axis(self.weights, largest, -2))[..., 0, :]
        return signs

    @lazy
    def explained(self) -> FloatArray:
        lengths = np.atleast_2d(self.problem.moments.x_part(self.problem.lengths))[0]
        shares: FloatArray = (norm(self.loadings, axis=-2) / norm(lengths * self.scales)) ** 2
        return shares


class Pcr(Components):
    title = "Principal component regression"
    fixed_order = True

    def __init__(self, problem: Problem, max_size: int | None, scale: bool) -> None:
        super().__init__(problem)
        self.scales = column_scales(problem, scale)
        self.spectrum = spectrum = Spectrum(problem, self.scales, max_size)
        self.spreads, self.effects = spectrum.singular, spectrum.effects
        self.size = np.arange(len(self.spreads) + 1)
        self.df = self.size.astype(float) + problem.fixed_df
        self.residual = problem.without_rounding(tail_norms(self.effects, spectrum.floor))

    @lazy
    def basis(self) -> FloatArray:
        return self.spectrum.basis

    def unit_scores(self, x: FloatArray) -> FloatArray:
        """For a few rows, the spectrum may do without the basis."""
        are_few = len(x) < len(self.spreads)
        return self.spectrum.coordinates(x) if are_few else super().unit_scores(x)

    @lazy
    def weights(self) -> FloatArray:
        return self.spectrum.axes()

    @lazy
    def loadings(self) -> FloatArray:
        return self.weights * self.spreads

    def smoother(self) -> Smoother:
        return Smoother(self.basis, self.effects, np.tri(len(self.size), len(self.spreads), -1))


class PartialComponents(Components):
    """Those that were chosen for their covariance with y."""

    trace: FloatArray

    @quiet_lazy
    def vip(self) -> FloatArray:
        gains = (self.effects / along(unit_of(norm(self.effects)))) ** 2
        totals = unit_of(prepend(0, np.cumsum(gains, axis=-1)))
        shares = running_slopes(self.weights**2, gains) / totals[..., None]
        return doubles(np.sqrt(len(self.scales) * shares))


class Pls(PartialComponents):
    """Each member of a batch has components of its own. One that has fewer than the others has
    zeros for the rest, and so repeats its last model."""

    title = "Partial least squares"
    _BY_COMPONENT = "weights", "loadings", "basis", "scores", "spreads", "effects"
    _BY_MODEL = "df", "effective_df", "trace", "residual", "raw_residual"
    _DERIVED = "slopes", "vip", "signs", "explained"
    per_member = (*_BY_COMPONENT, *_BY_MODEL, *_DERIVED)
    scores: FloatArray

    def __init__(
        self, problem: Problem, max_size: int | None, scale: bool, effective: bool
    ) -> None:
        super().__init__(problem)
        self.effective = effective
        self.scales = column_scales(problem, scale)
        self._find(compact_problem(problem), max_size)
        if spectrum := lacking_rank(problem, self.scales, transposed(self.basis)):
            self._find(spectrum.up_to_rank(), max_size)
            self.scores = spectrum.left @ self.scores
        if not scale and not even_lengths(problem.moments.x_part(problem.lengths) * self.scales):
            self._check_reached(max_size)

    def _check_reached(self, max_size: int | None) -> None:
        """Short columns can be lost in the rounding of long ones, so that a path ends too soon."""
        if np.any(ended := np.count_nonzero(self.spreads, axis=-1) != max_size):
            least = self.problem.pivoted[0].residual + 1e-6 * self.problem.total
            if np.any(ended & (self.raw_residual[..., -1] > least)):
                raise ValueError(UNEVEN)

    def _find(self, compact: Compact, max_size: int | None) -> None:
        problem, (matrix, y, floor) = self.problem, compact
        (depth, p), members = matrix.shape, problem.moments.size
        rows = problem.centred.data[NOBS] - problem.fixed_df
        most = int(min(depth, p, rows, p if max_size is None else max_size))
        check_memory(members * most * (3 * p + depth), "The components", "Pass max_size.")
        weights, loadings, rotations = np.zeros((3, members, most, p))
        scores, effects = np.zeros((members, most, depth)), np.zeros((members, most))
        residuals, counts = np.zeros((members, most + 1)), np.empty(members, np.int64)
        # In units that keep the squares of both sides in range.
        lengths = problem.moments.x_part(problem.lengths) * self.scales
        x_unit = unit_of(lengths.max(initial=0))
        y_unit = along(unit_of(norm(y)))
        _lmcore.pls(
            doubles(matrix.T),
            self.scales / x_unit,
            doubles(y / y_unit).reshape(members, depth),
            weights,
            scores,
            loadings,
            rotations,
            effects,
            residuals,
            counts,
            problem.threads,
        )
        count, own = counts.max(), slice(None) if problem.moments.shape else 0
        self.size = np.arange(count + 1)
        self.weights, self.loadings, self.basis, self.scores = (
            transposed(values[own, :count]) for values in (weights, loadings, rotations, scores)
        )
        self.loadings *= x_unit
        self.basis *= (self.scales / x_unit)[:, None]
        self.effects = effects[own, :count] * y_unit
        self.spreads = np.einsum("...ij,...ij->...j", self.weights, self.loadings)
        residuals = residuals[np.arange(members)[:, None], np.minimum(self.size, counts[:, None])]
        self.raw_residual = np.hypot(residuals[own] * y_unit, along(floor))

    def take(self, problem: Problem, index: int | IntArray) -> Models:
        _ = self.effective_df  # which needs the scores in the rows of this problem's own root
        part = super().take(problem, index)
        if not problem.moments.shape:
            own, count = vars(part), np.count_nonzero(self.spreads[index])
            for names, end in (self._BY_COMPONENT, count), (("size", *self._BY_MODEL), count + 1):
                own.update({name: own[name][..., :end] for name in names if name in own})
            for name in self._DERIVED:
                own.pop(name, None)
        return part

    @lazy
    def residual(self) -> FloatArray:
        return self.problem.without_rounding(self.raw_residual)

    @property
    def _counts(self) -> FloatArray:
        """The components in each model."""
        return prepend(0, np.cumsum(self.step_df, axis=-1))

    @lazy
    def df(self) -> FloatArray:
        return self.effective_df if self.effective else self._counts + self.problem.fixed_df

    @lazy
    def effective_df(self) -> FloatArray:
        nominal = self._counts + self.problem.fixed_df
        capped: FloatArray = np.minimum(
            np.maximum.accumulate(np.fmax(self.trace, nominal), axis=-1),
            along(self.problem.pivoted[0].df),
        )
        return capped

    @lazy
    def trace(self) -> FloatArray:
        """The sum of each fitted value's derivative by its own y: ``1 + 2m + sum(f (1 - 2h))``.

        Along the singular vectors, the fit keeps a share f of y, and the scores have leverage h.
        """
        check_memory(5 * self.scores.size, "The degrees of freedom", "Pass max_size.")
        spectrum = Spectrum(self.problem, self.scales)
        scores = spectrum.left.T @ self.scores
        leverages = np.cumsum(scores**2, axis=-1)
        with quietly():
            fitted = np.cumsum(scores * self.effects[..., None, :], axis=-1)
            shares = fitted / spectrum.effects[..., None]
        faint = abs(spectrum.effects) <= 1e-7 * along(norm(spectrum.effects))
        self._mend(shares, faint, spectrum.singular)
        spent = prepend(0, (shares * (1 - 2 * leverages)).sum(axis=-2))
        return doubles(2 * self._counts + spent + self.problem.fixed_df)

    def _mend(self, shares: FloatArray, faint: BoolArray, singular: FloatArray) -> None:
        """Where y has no effect the share is 0 / 0. But it is also a polynomial in the singular
        value, whose roots are those of the components' bidiagonal matrix."""
        members, count = np.argwhere(faint.any(axis=-1)), shares.shape[-1]
        with Progress("counting degrees of freedom") as progress, quietly():
            for done, member in enumerate(map(tuple, members)):
                bidiagonal, some = self.loadings[member].T @ self.weights[member], faint[member]
                shares[member][some] = 0
                for m in range(1, np.count_nonzero(bidiagonal.diagonal()) + 1):
                    progress.show(done * count + m, len(members) * count)
                    roots = np.linalg.svd(bidiagonal[:m, :m], compute_uv=False)
                    left = np.prod(1 - (singular[some, None] / roots) ** 2, axis=1, keepdims=True)
                    shares[member][some, m - 1 :] = 1 - left
