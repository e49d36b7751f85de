"""Ridge regression."""

import numpy as np

from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import (
    FloatArray,
    IntArray,
    along,
    integers,
    norm,
    quietly,
    transposed,
    unit_of,
)
from lmfast.core.problem import Problem
from lmfast.core.products import product
from lmfast.methods import ridge_direct, ridge_misses
from lmfast.methods.models import Held, Smoother
from lmfast.methods.penalised import GRID_SIZE, Penalised
from lmfast.methods.spectrum import Spectrum

_REACH = 3  # decades of penalty, to each side of a squared singular value


class Ridge(Penalised):
    """Of one response, or of many with one design. A few penalties are solved for directly, and
    the decomposition then waits until something needs it."""

    title = "Ridge regression"
    picks_columns = False
    per_member = ("effects", "residual", "slopes")
    # Whether it goes by its basis, as a batch and its members do, and not by its spectrum.
    by_basis = True

    def __init__(
        self,
        problem: Problem,
        penalties: FloatArray | None,
        scales: FloatArray,
        spectrum: Spectrum | None = None,
    ) -> None:
        super().__init__(problem)
        self.scales, self.by_basis = scales, bool(problem.moments.shape)
        if spectrum is None and penalties is not None:
            self.penalty = penalties
            if (solved := ridge_direct.solve(problem, scales, penalties)) is not None:
                self.slopes, self.residual = solved[0], problem.without_rounding(solved[1])
                return
        self.spectrum = spectrum = spectrum or Spectrum(problem, scales)
        self.penalty = default_penalties(self.singular) if penalties is None else penalties
        lost = self._lost_lengths()
        self.residual = problem.without_rounding(np.hypot(lost, along(spectrum.floor)))

    def _lost_lengths(self) -> FloatArray:
        effects, lost = np.atleast_2d(self.effects), self.lost
        unit = unit_of(norm(effects))[:, None]
        lengths: FloatArray = np.sqrt(
            product((effects / unit) ** 2, (lost**2).T, self.problem.threads)
        )
        members, models = np.nonzero(lengths < 1e-100)  # whose squares may have underflowed
        lengths *= unit
        lengths[members, models] = norm(effects[members] * lost[models])
        return lengths.reshape(*self.effects.shape[:-1], len(lost))

    def take(self, problem: Problem, index: int | IntArray) -> "Ridge":
        _ = self.basis  # which the part keeps
        part = super().take(problem, index)
        assert isinstance(part, Ridge)
        vars(part).pop("spectrum", None)  # which is of the whole batch's root
        if not problem.moments.shape:
            vars(part).pop("size", None)
        return part

    @lazy
    def spectrum(self) -> Spectrum:
        return Spectrum(self.problem, self.scales)

    @lazy
    def basis(self) -> FloatArray:
        return self.spectrum.basis

    def coordinates(self, x: FloatArray) -> FloatArray:
        """Of centred rows: their products with the basis."""
        if self.by_basis:
            return product(x, self.basis, self.problem.threads)
        return self.spectrum.coordinates(x)

    def _slopes_of(self, effects: FloatArray) -> FloatArray:
        if self.by_basis:
            return product(effects, self.basis.T, self.problem.threads)
        return self.spectrum.slopes(effects)

    @lazy
    def singular(self) -> FloatArray:
        return self.spectrum.singular

    @lazy
    def effects(self) -> FloatArray:
        return self.spectrum.effects

    @lazy
    def filters(self) -> FloatArray:
        return filters_of(self.singular, self.penalty)

    @quiet_lazy
    def lost(self) -> FloatArray:
        """``1 - filters``, without the cancellation."""
        return 1 / (1 + (self.singular / np.sqrt(self.penalty)[:, None]) ** 2)

    @lazy
    def slopes(self) -> FloatArray:
        count = self.problem.moments.size * len(self.penalty)
        check_memory(3 * count * self.problem.moments.predictors, "coef", "Select a model first.")
        return self._slopes_of(self.filters * self.effects[..., None, :])

    def slopes_at(self, index: int | IntArray) -> FloatArray:
        if not self.problem.moments.shape:
            return super().slopes_at(index)
        return self._slopes_of(self.filters[index] * self.effects)

    @lazy
    def size(self) -> IntArray:
        if not self.problem.moments.shape:
            return integers(np.count_nonzero(self.slopes, axis=-1))
        used = self.basis.any(axis=1, where=self.effects.any(axis=0))
        return integers(np.full(len(self.penalty), used.sum()))

    @property
    def own_size(self) -> IntArray:
        if not self.problem.moments.shape:
            return self.size
        return integers(self.size * self.effects.any(axis=1, keepdims=True))

    @lazy
    def df(self) -> FloatArray:
        df: FloatArray = self.filters.sum(axis=1) + self.problem.fixed_df
        return df

    @lazy
    def noise_df(self) -> FloatArray:
        df: FloatArray = (self.filters**2).sum(axis=1) + self.problem.fixed_df
        return df

    def misses(self, held: Held, y: FloatArray) -> FloatArray:
        if not self.problem.moments.shape:
            return super().misses(held, y)
        z, threads = self.coordinates(held.x), self.problem.threads
        if z.ndim == 2:
            return ridge_misses.misses(z, y, self.effects, self.singular, self.filters, threads)
        # The held rows were reduced for each response alone.
        shrunk = self.filters * self.effects[:, None]
        lengths: FloatArray = norm(y[:, None] - shrunk @ transposed(z))
        return lengths

    def smoother(self) -> Smoother:
        return Smoother(self.basis, self.effects, self.filters)

    def leave_one_out(self) -> Smoother:
        return self.smoother()


def filters_of(singular: FloatArray, penalties: FloatArray) -> FloatArray:
    """The share of each effect that each penalty keeps."""
    with quietly():
        return 1 / (1 + (np.sqrt(penalties)[:, None] / singular) ** 2)


def default_penalties(singular: FloatArray) -> FloatArray:
    """From a penalty that leaves a thousandth of any direction to one that takes a thousandth.
    Even in the logarithm, but for the stretches in which no direction changes."""
    if not len(singular):
        singular = np.ones(1)
    if not 1e-140 < singular[-1] <= singular[0] < 1e140:
        raise ValueError(
            "The predictors' squares are beyond the range of a float64. Pass scale=True."
        )
    decades = 2 * np.log10(singular)
    gaps = np.minimum(-np.diff(decades), 2 * _REACH)
    places = np.append(0, np.cumsum(gaps))  # of the directions, with those stretches closed up
    grid = np.linspace(-_REACH, places[-1] + _REACH, GRID_SIZE)
    nearest = np.searchsorted(places[:-1] + gaps / 2, grid)
    penalties: FloatArray = 10 ** (decades[nearest] + places[nearest] - grid)
    return penalties
