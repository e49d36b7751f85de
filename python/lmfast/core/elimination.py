"""The effects of several factors on some columns, from the columns' sums over each level.

The largest factor is eliminated exactly, by its levels' means. src/lmcore/absorb/sweep.c states the
equations that this leaves. Conjugate gradients solve them for all columns in step, preconditioned
by the levels' weights. If they are slow, a Cholesky factor takes over, or else the diagonal.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core._lmcore import PAD
from lmfast.core.frozen import lazy
from lmfast.core.memory import memory_limit
from lmfast.core.numerics import FloatArray, IntArray, doubles, lined_zeros, quietly, unit_of
from lmfast.core.progress import Progress

MOST_STEPS = 20_000
# The rate of convergence is that of the last few steps. With no more than _FEW_STEPS to go at that
# rate, planning a Cholesky factor would not repay its cost.
_STEPS_WATCHED, _FEW_STEPS, _FARTHEST_FORECAST = 3, 20, 500
# The equations are singular, so rounding leaves them without an exact solution. Once the residual
# is down to that, further steps make it grow.
_DIVERGED = 1e6
_SWEEP_COST = 8  # multiply-adds that take as long as one column's entry for one row and factor


def _dot(a: FloatArray, b: FloatArray) -> FloatArray:
    """For each column of tiles × levels × PAD."""
    products: FloatArray = np.einsum("tlc,tlc->tc", a, b)[:, None]
    return products


def _reciprocals(values: FloatArray) -> FloatArray:
    return doubles((values > 0) / unit_of(values))


class Solution(NamedTuple):
    """The last two have an entry for each column, in units of its scales."""

    effects: list[FloatArray]  # each factor's, shaped as its padded sums
    errors: FloatArray  # the length of what they fail to take out
    lengths: FloatArray  # of the smaller factors' effects


class Elimination:
    """``codes`` are each factor's, with -1 for a row that does not count, and ``totals`` its
    levels' weights. The largest factor comes first."""

    def __init__(
        self,
        codes: Sequence[IntArray],
        weights: FloatArray | None,
        totals: Sequence[FloatArray],
        threads: int | None,
    ) -> None:
        starts, order = np.empty(len(totals[0]) + 1, np.int64), np.empty_like(codes[0])
        moved = _lmcore.sort_groups(codes[0], starts, order, threads)
        rows = order[: starts[-1]]
        self.bounds = np.cumsum([0, *map(len, totals[1:])])
        stacked = np.empty((len(codes) - 1, starts[-1]), np.int32)
        for out, own, first in zip(stacked, codes[1:], self.bounds, strict=False):
            # Narrowed first, so that the gathering reads half as much.
            np.add(own.astype(np.int32)[rows] if moved else own, first, out, casting="unsafe")
        weights = None if weights is None else doubles(weights[rows] if moved else weights)
        self.is_weighted = weights is not None
        self.totals = np.concatenate(totals[1:])[:, None]
        self.units, self.entries = _reciprocals(self.totals), stacked.size
        levels, units = len(self.totals), _reciprocals(totals[0])
        self.links = _lmcore.Links(starts, stacked, weights, units, levels, threads)
        self.scaling, self.is_direct, self.steps = self.units, False, 0

    @lazy
    def _direct_work(self) -> float:
        size, work = self.links.plan()
        return work if 8 * size < memory_limit() / 4 else math.inf

    def _length(self, sums: FloatArray) -> FloatArray:
        """Of the levels' means that these sums stand for, over the rows."""
        return np.sqrt(_dot(sums, sums * self.units))

    def _fitted(self, others: FloatArray, sums: FloatArray | None = None) -> FloatArray:
        given, fitted = lined_zeros(others.shape), lined_zeros(others.shape)
        given[:] = others
        self.links.sweep(given, fitted, sums, None)
        return fitted

    def _preconditioned(self, residual: FloatArray) -> FloatArray:
        if self.is_direct:
            solution = residual.copy()
            self.links.solve(solution)
            return solution
        return residual * self.scaling

    def _changes_course(self, history: list[FloatArray], floor: FloatArray) -> bool:
        """Takes a better preconditioner, if the steps still to come would cost more than that."""
        if self.is_direct or len(history) <= _STEPS_WATCHED:
            return False
        now, before = history[-1], history[-1 - _STEPS_WATCHED]
        rates = np.log(before / now) / _STEPS_WATCHED
        to_go = np.max(np.log(now / floor) / rates, where=now > floor, initial=0)
        if to_go <= _FEW_STEPS:
            return False
        steps = max(min(to_go, _FARTHEST_FORECAST), self.steps)
        if self._direct_work < steps * _SWEEP_COST * self.entries * PAD:
            self.links.factorise()
            self.is_direct = True
        elif self.scaling is self.units:
            diagonal = np.zeros(len(self.totals))
            self.links.diagonal(diagonal)
            self.scaling = _reciprocals(diagonal)[:, None]
        else:
            return False
        return True

    def _gradients(self, rhs: FloatArray, floor: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The best solution met, and the length of its residual."""
        x, residual, direction = np.zeros_like(rhs), rhs.copy(), np.zeros_like(rhs)
        best, least, history = x, residual, [self._length(residual)]
        active, energy = history[0] > floor, np.full_like(floor, np.inf)
        with Progress("absorbing factors") as progress:
            while active.any() and len(history) <= MOST_STEPS:
                if restart := self._changes_course(history, np.where(active, floor, np.inf)):
                    x, residual, energy = best, least, np.full_like(floor, np.inf)
                change = self._preconditioned(residual)
                previous, energy = energy, _dot(residual, change)
                direction = change + direction * np.where(active, energy / previous, 0)
                image = self._fitted(direction)
                step = energy / _dot(direction, image)
                if self.is_direct:  # the factor magnifies the rounding that has no solution
                    step = _dot(residual, image * self.units) / self._length(image) ** 2
                active &= (step > 0) & (step < np.inf)
                step = np.where(active, step, 0)
                x, residual = x + step * direction, residual - step * image

                length = self._length(residual)
                is_best = length < history[-1]
                best, least = np.where(is_best, x, best), np.where(is_best, residual, least)
                active &= (length > floor) & (length < _DIVERGED * history[-1])
                if self.is_direct and not restart:
                    active &= length < 0.9 * history[-1]
                history.append(np.fmin(length, history[-1]))
                self.steps += 1
                progress.show(self.steps)
        return best, history[-1]

    def solve(
        self,
        sums: Sequence[FloatArray],
        scales: FloatArray,
        noise: float,
        groups: IntArray,
        with_one: bool,
    ) -> Solution:
        """``scales`` and ``groups`` are for each level of the smaller factors, and ``noise`` is the
        sums' rounding. ``with_one``, the next column of the sums is solved too, from a random
        start: it holds the weights, which are the sums of the constant. The largest factor's
        effects take the place of its sums."""
        levels, columns = scales.shape
        if with_one:
            scales = np.column_stack(
                [scales, np.bincount(groups, self.totals[:, 0])[groups] ** 0.5]
            )
        width = scales.shape[1]
        tiles = -(-width // PAD)
        start = np.zeros((tiles, levels, PAD))
        if with_one:
            start[-1, :, columns % PAD] = np.random.default_rng(0).standard_normal(levels)

        def tiled(table: FloatArray) -> FloatArray:
            padded = np.zeros((levels, tiles * PAD))
            padded[:, :width] = table[:, :width]
            return doubles(padded.reshape(levels, tiles, PAD).swapaxes(0, 1))

        given, scales = tiled(np.concatenate(sums[1:])), tiled(scales)
        rhs = (given - self._fitted(start, sums[0])) * _reciprocals(scales)
        runs = [slice(*ends) for ends in itertools.pairwise(self.bounds)]
        # Each factor's part would add up to 0, but for rounding.
        seen = [
            abs(rhs[:, run].sum(axis=1)) / unit_of(self.totals[run].sum()) ** 0.5 for run in runs
        ]
        floor = np.maximum(noise, 4 * np.max(seen, axis=0))[:, None]
        with quietly():
            others, error = self._gradients(rhs, floor)
        lengths = np.sqrt(_dot(others, others * self.totals))

        others = start + others * scales
        first, rest = sums[0], lined_zeros((levels, sums[0].shape[1]))
        self.links.sweep(others, None, first, first)
        rest[:, : tiles * PAD] = others.swapaxes(0, 1).reshape(levels, -1)
        effects = [first, *(rest[run] for run in runs)]
        errors = np.maximum(error, floor)
        return Solution(effects, errors.ravel()[:columns], lengths.ravel()[:columns])
