"""What each method makes of one problem: a sequence of models, with no view on which is best."""

import copy
import itertools
from typing import NamedTuple, Self

import numpy as np

from lmfast.core.frozen import lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import (
    EPSILON,
    AnyArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    for_any,
    norm,
    pick,
    pick_row,
    prepend,
    quietly,
    scattered,
    times,
    transposed,
)
from lmfast.core.problem import Problem


class Noise(NamedTuple):
    """The standard deviation that Cp takes for the noise."""

    sigma: PerMember
    df: PerMember  # infinite if it was given
    residual: PerMember  # of the model that it came from, if it was not given
    fallback: PerMember = False  # whether that stood in for a saturated full model


class Smoother(NamedTuple):
    """Models that are linear in y: each keeps a share of y's effect along each direction."""

    basis: FloatArray  # p × d: the centred predictors times this are the directions
    effects: FloatArray
    filters: FloatArray  # models × d


class Held(NamedTuple):
    """Rows that a fit has not seen, in any form that has their cross products."""

    x: FloatArray  # centred as the fit's own rows were, with a total weight of 1
    weight: PerMember  # what that total was
    mean: FloatArray  # the prediction of them that uses no column
    whole: Problem  # of these rows and the fit's together


def free_directions(
    part: Problem, columns: IntArray, ends: IntArray, held: Held
) -> tuple[IntArray, FloatArray]:
    """The places among ``columns``, whose problem is ``part``, of those that only the held rows
    tell from the earlier ones; and the unit direction in which each lets the predictions move
    while the fit stays as good. The terms end at ``ends``. A member with fewer has zeros."""
    aliased, places = np.isnan(part.slopes), np.arange(len(columns))
    # If it interpolates, later terms lack only rows, and must not rescue the fit.
    last_kept = np.where(aliased, -1, places).max(axis=-1, initial=-1)
    reach = ends[ends.searchsorted(last_kept, "right")]
    aliased &= ~along(part.interpolates) | (places < along(reach))
    lost = aliased & ~np.isnan(held.whole.subset(columns).slopes)
    some = np.flatnonzero(np.atleast_2d(lost).any(axis=0))
    if not len(some):
        return some, np.zeros((held.x.shape[-2], 0))

    part = part.trimmed(some[-1] + 1)
    whitener, reduced, _, noise, _ = part.geometry
    x = held.x[..., columns[: part.moments.predictors]]
    moves = x[..., some] - x @ whitener @ reduced[..., some]
    real = lost[..., some] & (norm(moves, axis=-2) * along(held.weight**0.5) > noise[..., some])
    first = np.argsort(~real, axis=-1, kind="stable")[..., : min(real.sum(-1).max(), x.shape[-2])]
    moves = np.take_along_axis(moves * real[..., None, :], first[..., None, :], axis=-1)
    return some[first], np.linalg.qr(moves)[0] * np.take_along_axis(real, first, -1)[..., None, :]


class Models:
    """Attributes have an entry for each model, after the batch axis if they vary over it. The
    members of a batch share ``size`` and ``penalty``."""

    title: str
    per_member: tuple[str, ...] = ()  # every attribute, lazy or not, that has the batch axis
    picks_columns = True
    nested = False
    fixed_order = False  # whether the order owes nothing to y
    stands_in = False  # whether one of them may give the noise when the full model is saturated
    ends_in_choice = False  # whether they are the steps to one chosen model
    by_rank = False  # whether they are listed best first, and so match others by position
    noise: Noise | None = None  # if the search had to settle it
    penalty: FloatArray | None = None
    bounds: FloatArray | None = None  # on the residual lengths, if a search was cut short

    size: IntArray
    df: FloatArray
    residual: FloatArray  # the root of the RSS
    slopes: FloatArray

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def take(self, problem: Problem, index: int | IntArray) -> "Models":
        """Those of a member, or of a smaller batch, whose problem this is."""
        part = copy.copy(self)
        own = {name: vars(self)[name][index] for name in self.per_member if name in vars(self)}
        vars(part).update(own, problem=problem)
        return part

    def slopes_at(self, index: PerMember) -> FloatArray:
        """Each member's slopes in its own model."""
        return pick_row(self.slopes, index)

    def average_slopes(self, weights: FloatArray) -> FloatArray:
        return times(transposed(self.slopes), weights)

    def fitted(self, places: IntArray) -> FloatArray:
        """Models × depth: one problem's fitted values, in the rows of its root."""
        slopes = self.slopes[places]
        used = np.flatnonzero(slopes.any(axis=0))
        values: FloatArray = slopes[:, used] @ self.problem.moments.root[:, used].T
        return values

    def predictions(self, held: Held) -> FloatArray:
        """Models × rows. Of equally good least-squares fits, that nearest to ``held.mean``."""
        return self.slopes @ transposed(held.x)

    def misses(self, held: Held, y: FloatArray) -> FloatArray:
        """The length of each model's errors in predicting ``y``."""
        lengths: FloatArray = norm(y[..., None, :] - self.predictions(held))
        return lengths

    def columns_at(self, index: int) -> IntArray | None:
        """The columns in a model, if it is the least-squares fit of some."""
        return None

    def used_at(self, index: int) -> IntArray:
        """The columns that a model uses, in any member."""
        if (columns := self.columns_at(index)) is not None:
            return columns
        return np.flatnonzero(np.atleast_2d(self.slopes_at(index)).any(axis=0))

    @property
    def searched(self) -> bool:
        """Whether they are least-squares fits of columns that were picked by looking at y."""
        return self.picks_columns and not self.fixed_order and self.penalty is None

    @property
    def leaders(self) -> tuple[IntArray, IntArray]:
        """The places of the models that a search chose; and for each model, which of those it is or
        was a runner-up to."""
        places = np.arange(len(self.size))
        if self.by_rank:
            return places[:1], 0 * places
        if self.ends_in_choice:
            return places, places
        _, leaders, leader_of = np.unique(self.size, return_index=True, return_inverse=True)
        return leaders, leader_of

    @property
    def own_size(self) -> IntArray:
        """Each member's, of which ``size`` is the largest."""
        return self.size

    @property
    def noise_df(self) -> FloatArray:
        """The variance of the fitted values, in units of the noise's."""
        return self.df

    @property
    def effective_df(self) -> FloatArray:
        """What the models really spend, whatever ``df`` was asked to count."""
        return self.df

    @property
    def step_df(self) -> FloatArray:
        return np.diff(self.df, axis=-1)

    def smoother(self) -> Smoother | None:
        return None

    def leave_one_out(self) -> Smoother | None:
        """The closed form, if there is one."""
        return None

    def matching(self, other: "Models") -> IntArray:
        """For each of the other's models, the one here that stands for it: the same penalty, or the
        same size and place within that size. Failing that, the last of a smaller size."""
        places = np.arange(len(other.size))
        if self.penalty is not None or self.by_rank:
            return np.minimum(places, len(self.size) - 1)
        ours, theirs = np.argsort(self.size, kind="stable"), np.argsort(other.size, kind="stable")
        sizes, wanted = self.size[ours], other.size[theirs]
        last = np.maximum(sizes.searchsorted(wanted, "right") - 1, 0)
        within_size = places - wanted.searchsorted(wanted)
        found = np.empty_like(places)
        found[theirs] = ours[np.minimum(sizes.searchsorted(wanted) + within_size, last)]
        return found


def tail_norms(effects: FloatArray, floor: PerMember) -> FloatArray:
    """The length of ``floor`` with the effects from each place on, and then with none."""
    tails: FloatArray = np.hypot.accumulate(prepend(floor, effects[..., ::-1]), axis=-1)
    return tails[..., ::-1]


def running_slopes(basis: FloatArray, effects: FloatArray) -> FloatArray:
    """(..., 1 + d, p): the slopes along none of the directions, the first, the first two, ..."""
    *batch, p, d = basis.shape
    slopes = np.zeros((*max(tuple(batch), effects.shape[:-1], key=len), 1 + d, p))
    np.multiply(effects[..., None], transposed(basis), out=slopes[..., 1:, :])
    for before, after in itertools.pairwise(slopes.swapaxes(0, -2)):  # far quicker than cumsum
        after += before
    return slopes


class Sweep(Models):
    """The least-squares fits on the first ``size`` of some columns, in a given order."""

    nested = True

    def __init__(
        self,
        problem: Problem,
        order: IntArray,
        size: IntArray,
        title: str,
        fixed_order: bool,
        term_ends: IntArray | None = None,
    ) -> None:
        """``term_ends`` are places in the order. By default each step is one term."""
        super().__init__(problem)
        self.order, self.size, self.title = order, size, title
        self.fixed_order = self.stands_in = fixed_order
        self.term_ends = size if term_ends is None else term_ends
        self.part = problem.subset(order)
        lead = self.lead
        geometry = lead.geometry
        residual = tail_norms(geometry.effects, lead.residual)
        if lead.any_aliased or lead is not self.part:
            self.ranks = lead.running_ranks[..., np.minimum(size, lead.moments.predictors)]
        else:
            self.ranks = size + np.zeros((*problem.moments.shape, 1), np.int64)
        residual = self._at_ranks(residual[..., None])[..., 0]
        self.df = self.ranks + along(problem.fixed_df + 0.0)
        self.residual = residual * (residual > along(geometry.noise_y))
        if for_any(is_empty := problem.nobs == 0):
            self.df[is_empty] = self.residual[is_empty] = np.nan

    def _at_ranks(self, running: FloatArray) -> FloatArray:
        """Each model's row, of those for none of the directions, the first, the first two, ..."""
        if self.ranks.ndim == 1:
            return running[self.ranks]
        return running[np.arange(len(running))[:, None], self.ranks]

    def take(self, problem: Problem, index: int | IntArray) -> Self:
        return type(self)(problem, self.order, self.size, self.title, self.fixed_order)

    @lazy
    def lead(self) -> Problem:
        """The part that has slopes. On wide data nearly all the columns come after it."""
        return self.part.trimmed()

    @property
    def _leading(self) -> IntArray:
        return self.order[: self.lead.moments.predictors]

    def _in_all_columns(self, slopes: FloatArray) -> FloatArray:
        return scattered(slopes, self._leading, self.problem.moments.predictors)

    @lazy
    def slopes(self) -> FloatArray:
        p = self.problem.moments.predictors
        check_memory(3 * self.ranks.size * p, "coef", "Pass max_size.")
        running = running_slopes(self.lead.geometry.whitener, self.lead.geometry.effects)
        slopes = self._in_all_columns(self._at_ranks(running))
        slopes[np.isnan(self.df)] = np.nan
        return slopes

    def slopes_at(self, index: PerMember) -> FloatArray:
        return self._slopes_of(np.arange(self._directions) < along(pick(self.ranks, index)))

    def average_slopes(self, weights: FloatArray) -> FloatArray:
        inside = np.arange(self._directions)[:, None] < self.ranks[..., None, :]
        return self._slopes_of(times(inside.astype(float), weights))

    @property
    def _directions(self) -> int:
        return int(self.lead.geometry.effects.shape[-1])

    def _slopes_of(self, shares: AnyArray) -> FloatArray:
        """Those that keep such a share of y's effect along each direction."""
        geometry = self.lead.geometry
        return self._in_all_columns(times(geometry.whitener, geometry.effects * shares))

    def _running_predictions(self, x: FloatArray) -> FloatArray:
        geometry = self.lead.geometry
        return running_slopes(x[..., self._leading] @ geometry.whitener, geometry.effects)

    def fitted(self, places: IntArray) -> FloatArray:
        return self._running_predictions(self.problem.moments.root)[self.ranks[places]]

    def _distinct_predictions(self, held: Held) -> tuple[FloatArray, IntArray | slice]:
        """Those of the models until they stop changing; and each model's place among them."""
        running = self._running_predictions(held.x)
        if not self.part.any_aliased:
            return running[..., self.size, :], slice(None)
        places, free = free_directions(self.part, self.order, self.term_ends, held)
        last = self.size.searchsorted(max(len(self._leading), places.max(initial=-1) + 1))
        values = np.take_along_axis(running, self.ranks[..., : last + 1, None], axis=-2)
        inside = places[..., None, :] < self.size[: last + 1, None]
        values -= ((values - held.mean[..., None, :]) @ free * inside) @ transposed(free)
        return values, np.minimum(np.arange(len(self.size)), last)

    def predictions(self, held: Held) -> FloatArray:
        values, places = self._distinct_predictions(held)
        return values[..., places, :]

    def misses(self, held: Held, y: FloatArray) -> FloatArray:
        values, places = self._distinct_predictions(held)
        lengths: FloatArray = norm(y[..., None, :] - values)[..., places]
        return lengths

    def columns_at(self, index: int) -> IntArray:
        return np.sort(self.order[: self.size[index]])

    def smoother(self) -> Smoother | None:
        if not self.fixed_order:
            return None
        geometry = self.lead.geometry
        basis = transposed(self._in_all_columns(transposed(geometry.whitener)))
        inside = np.arange(self._directions) < self.ranks[..., None]
        return Smoother(basis, geometry.effects, inside.astype(float))

    def leave_one_out(self) -> Smoother | None:
        return self.smoother()


def column_scales(problem: Problem, standardise: bool) -> FloatArray:
    """What to multiply the columns by: 1, or that which gives them a variance of 1. It is 0 for one
    that is constant, to rounding, beside an intercept."""
    centred = problem.centred_twin
    # Without an intercept a constant column counts, and is scaled by its own size.
    constant = 0 if centred is problem else problem.lengths
    lengths = problem.moments.x_part(np.where(centred.varies, centred.lengths, constant))
    with quietly():
        units = centred.moments.weight**0.5 / lengths if standardise else 1.0
    scales = np.where(lengths > 0, units, 0.0)
    if not np.isfinite(scales).all():
        raise ValueError("A column varies by too little to be scaled in a float64. Rescale it.")
    return scales


Compact = tuple[FloatArray, FloatArray, PerMember]


def compact_problem(problem: Problem) -> Compact:
    """A matrix and a vector with the same least-squares problem, and the residual length that lies
    outside them. With a shared design, those two lead with the batch axis."""
    moments = problem.moments
    if moments.depth <= moments.predictors:  # finding the rank would cost more than it saves
        y = moments.y_part(moments.root) * along(moments.y_part(problem.varies))
        return moments.x_part(moments.root), y, np.zeros(moments.shape)[()]
    _ = problem.geometry  # which also finds the rank, in the same solve
    pivoted, order = problem.pivoted
    geometry, rank = pivoted.geometry, int(pivoted.rank.max())
    related = pivoted.explained > 16 * EPSILON * problem.total
    columns = slice(None) if pivoted is problem else order.argsort()
    return (
        geometry.reduced[:rank, columns],
        geometry.effects[..., :rank] * along(related),
        pivoted.residual,
    )
