"""Sandwich covariances: heteroscedastic, clustered and autocorrelated errors."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, Never, TypeAlias, get_args

import numpy as np

from lmfast.core.errors import check_choice, check_count
from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    integers,
    quietly,
    unit_of,
    where,
)
from lmfast.core.problem import Problem
from lmfast.data.cells import bounds_of
from lmfast.data.ways import check_one_order, crossings
from lmfast.methods import leverage
from lmfast.methods.clipping import clipped
from lmfast.methods.cluster_sums import ClusterScores, nested_factors
from lmfast.methods.fitted_rows import LEAST_WITHIN, FittedRows, watched
from lmfast.methods.meat import Estimator, RowScores, Scoring
from lmfast.sources.effects import Effects
from lmfast.sources.passes import SetApart
from lmfast.sources.source import Source

Cov: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]
Kind: TypeAlias = Literal[Cov, "multi-way", "Driscoll-Kraay"]

# Shares of the largest spread under which another is rounding: for the part that comes from a
# matrix of squares, and for the part that does not.
FLOOR_OF_SQUARES, _FLOOR_OF_SCORES = 1e-7, 1e-10
# A spread must be this many times the bound on its own rounding.
_ERROR_MARGIN = 1e3
# A combination that lies no more than this in the blind directions loses 1e-10 of its variance.
_HARMLESS_SHARE = 1e-5
_POWERS = {"HC2": 1, "HC3": 2}  # of 1 - leverage, by which a squared residual is divided


class Robust(NamedTuple):
    """The covariance of the oriented coordinates is ``sigma2 * (meat + outliers @ outliers.T)``.

    It says nothing along a *blind* direction: one that lies wholly in one row or cluster, where the
    residuals are 0 whatever the noise was.
    """

    kind: Kind
    meat: FloatArray
    outliers: FloatArray  # scores that are too large to square beside the others
    blind: FloatArray  # columns, each of length at most 1 over the share that is harmless
    df: PerMember
    lags: PerMember
    floor: PerMember  # a spread under this is rounding; NaN if the covariance is unknown

    def member(self, index: int | IntArray) -> "Robust":
        return Robust(self.kind, *(part[index] for part in self[1:]))

    def describe(self) -> str:
        df, lags = np.unique(self.df), np.unique(self.lags)
        groups = f", {df[0] + 1:,.0f} {{}}" if np.ndim(self.df) == 0 else ""
        span = " to ".join(f"{one:,}" for one in (*lags[:1], *lags[1:][-1:]))
        span = f", {span} lag{'s' * (span != '1')}" if span else ""
        return {
            "cluster": "clustered (CR1)" + groups.format("clusters"),
            "multi-way": "clustered in several ways" + groups.format("clusters in the smallest"),
            "HAC": "HAC (Newey-West)" + span,
            "Driscoll-Kraay": "HAC (Driscoll-Kraay)" + groups.format("times") + span,
        }.get(self.kind, self.kind)


def check_cov(cov: Cov, clusters: object, times: object, lags: int | None) -> None:
    check_choice("cov", cov, get_args(Cov))
    if (clusters is None) == (cov == "cluster"):
        raise ValueError('cov="cluster" and clusters= go together: pass both, or neither.')
    if lags is not None:
        check_count("lags", lags)
    if cov != "HAC" and (lags is not None or times is not None):
        raise ValueError(f'{"times" if lags is None else "lags"} goes with cov="HAC".')


def check_source(source: Source, cov: Cov) -> None:
    source.require_passes(2, f"cov={cov!r}")
    if cov in _POWERS and len(source.request.absorb) > 1:
        raise ValueError(
            f"cov={cov!r} needs each row's leverage, which is known with one absorbed factor only. "
            'Use "HC1" or "cluster", or absorb the largest factor and put the others among the '
            "terms."
        )


def estimate(
    source: Source, problem: Problem, effects: Effects | None, cov: Cov, lags: int | None
) -> Robust:
    """Too few clusters, times or rows are an error for a single fit, and give NaN in a batch."""
    _ = problem.geometry  # before the solution, which then comes with it
    with quietly():
        unit = where(problem.residual > 0, problem.df_resid**0.5 / problem.residual, 0.0)
    by = _by_sums if source.request.ways else _by_rows
    robust = by(source, Scoring(problem, unit), effects, cov, lags)
    return robust if problem.moments.shape else robust.member(0)


def _sample_size(
    problem: Problem, effects: Effects | None, nested: Sequence[BoolArray] = ()
) -> tuple[FloatArray, FloatArray]:
    """The n and the n - K of each member's small-sample factor, as fixest counts them: without
    singletons, and with no cost for a factor that is ``nested`` in the clusters."""
    for_each = problem.moments.for_each
    if effects is None:
        return for_each(problem.nobs), for_each(problem.df_resid)
    n = for_each(problem.nobs - effects.n_singletons)
    df = n - for_each(problem.rank) - 1
    for f, factor in enumerate(effects.factors):
        levels = for_each(effects.sum_by_member(factor, factor.remaining > 0))
        df -= np.where(nested[f] if nested else False, 0, levels - 1)
    return n, np.where((df > 0) & (problem.df_resid > 0), df, problem.df_resid)


def _plain(
    kind: Kind, meat: FloatArray, scale: PerMember, df: FloatArray, lags: IntArray
) -> Robust:
    """With no row or cluster of leverage near 1. A ``scale`` is NaN where nothing is known."""
    floor = FLOOR_OF_SQUARES * np.sqrt(scale * meat.diagonal(0, 1, 2).max(axis=1, initial=1))
    if np.any(scale != 1):
        meat *= np.nan_to_num(scale)[..., None, None]
    none = np.zeros((*meat.shape[:2], 0))
    return Robust(kind, meat, none, none, df, lags, floor)


def _as_columns(owners: IntArray, vectors: FloatArray, members: int) -> FloatArray:
    """Each member's vectors, and then zeros."""
    counts, order = np.bincount(owners, minlength=members), np.argsort(owners, kind="stable")
    columns = np.zeros((members, vectors.shape[1], counts.max()))
    places = np.arange(len(owners)) - bounds_of(counts)[owners[order]]
    columns[owners[order], :, places] = vectors[order]
    return columns


def _with_blind(robust: Robust, problem: Problem, blind: FloatArray) -> Robust:
    harmless = problem.moments.for_each(np.maximum(_HARMLESS_SHARE, problem.coordinate_error))
    noisy = problem.moments.for_each(problem.residual > 0)
    blind = blind * (noisy / harmless)[:, None, None]
    return robust._replace(blind=np.concatenate([robust.blind, blind], axis=-1))


def _lags_of(problem: Problem, lags: int | None) -> tuple[IntArray, PerMember]:
    """Each member's, and whether it has more rows than that."""
    n = problem.moments.for_each(problem.nobs)
    if lags is None:  # Newey and West's (1994) rule of thumb
        each = integers(4 * (n / 100) ** (2 / 9))
    elif not problem.moments.shape and lags >= problem.nobs:
        raise ValueError(f"lags is {lags}, but there are only {problem.nobs:.0f} rows.")
    else:
        each = np.full(len(n), min(lags, 2**62), np.int64)
    return each, each < n


def _by_rows(
    source: Source, scoring: Scoring, effects: Effects | None, kind: Cov, given: int | None
) -> Robust:
    problem = scoring.problem
    for_each = problem.moments.for_each
    df = for_each(problem.df_resid)
    scale: PerMember = 1.0
    lags = used = np.zeros(len(df), np.int64)
    if kind == "HAC":
        lags, enough = _lags_of(problem, given)
        scale, used = np.where(enough, 1.0, np.nan), lags * enough
    elif kind == "HC1":
        n, spare = _sample_size(problem, effects)
        scale = n / unit_of(spare)
    most, units = (
        (leverage.most_leverage(problem), None) if effects is None else watched(problem, effects)
    )
    estimator = Estimator(_POWERS.get(kind, 0), used, for_each(most))
    meat = source.read_again(RowScores(scoring, estimator, units))
    robust = _plain(kind, meat.products, scale, df, lags)
    if not meat.extreme.any():
        return robust
    members = integers(np.flatnonzero((meat.extreme > 0) & for_each(problem.residual > 0)))
    if not len(members):
        return robust
    if effects is not None:
        return _with_fitted_rows(source, scoring, effects, robust, members)
    return _with_extreme_rows(source, scoring, robust, members)


def _with_fitted_rows(
    source: Source, scoring: Scoring, effects: Effects, robust: Robust, members: IntArray
) -> Robust:
    found = source.read_again(FittedRows(scoring, effects, members, robust.kind == "HC3"))
    return _with_blind(robust, scoring.problem, _as_columns(*found, len(robust.meat)))


def _with_extreme_rows(
    source: Source, scoring: Scoring, robust: Robust, members: IntArray
) -> Robust:
    problem, maps = scoring.problem, scoring.maps
    apart = source.read_again(SetApart(members, leverage.AreExtreme(problem)))
    cells, count = apart.cells(members, problem.threads), len(robust.meat)
    room, residual = leverage.examine(problem, cells, apart.others)
    coordinates, owners = cells.project(maps)[:-1].T, members.repeat(cells.lengths)
    near, power = room > 0, _POWERS.get(robust.kind, 0)
    robust = _with_blind(robust, problem, _as_columns(owners[~near], coordinates[~near], count))
    if not power or not near.any():
        return robust

    # The pass left these rows out, since it could not divide by their room.
    owners, for_each = owners[near], problem.moments.for_each
    inflated = residual[near] * maps.matrix[owners, -1, -1] / room[near] ** (power / 2)
    error = for_each(np.maximum(_FLOOR_OF_SCORES, _ERROR_MARGIN * problem.coordinate_error))
    np.maximum.at(robust.floor, owners, error[owners] * abs(inflated))
    outliers = _as_columns(owners, coordinates[near] * inflated[:, None], count)
    return robust._replace(outliers=outliers)


def _by_sums(
    source: Source, scoring: Scoring, effects: Effects | None, cov: Cov, given: int | None
) -> Robust:
    """From the sums of the scores in each cluster, or at each time."""
    problem, moments, count = scoring.problem, scoring.problem.moments, len(source.request.ways)
    found = source.read_again(ClusterScores(scoring, effects, cov == "cluster"))
    ways, none = found[:count], np.zeros(moments.size, np.int64)
    counts = [sums.counts(sums.present, moments.size) for sums in ways]
    fewest = np.min(counts, axis=0)
    if not moments.shape and fewest[0] < 2 and (effects is None or problem.df_resid > 0):
        _refuse_one(source.request.ways[int(np.argmin(counts))].name, effects)
    nested = nested_factors(effects, ways) if effects and cov == "cluster" else []
    n, df = _sample_size(problem, effects, nested)
    with quietly():
        scale = np.where((fewest > 1) & (df > 0), fewest / (fewest - 1) * (n - 1) / df, np.nan)

    parts = [sums.products(none, problem.threads) for sums in found]
    if len(parts) < len(crossings(count)):
        parts.append(source.read_again(RowScores(scoring, Estimator.plain(none))).products)
    noisy = moments.for_each(problem.residual > 0) & (scale > 0)
    least = leverage.whole_share(problem).min()
    suspects = {
        way: _have_gaps(problem, parts[way], noisy)
        for way, sums in enumerate(ways)
        if (sums.leverages > least).any()
    }

    kind: Kind = "cluster"
    meat, lags = parts[0], none
    if cov == "HAC":
        check_one_order(ways[0].keys)
        kind, lags = "Driscoll-Kraay", _lags_over_times(problem, fewest, given)
        scale = np.where(lags < fewest, scale, np.nan)
        meat = ways[0].products(lags * (lags < fewest), problem.threads)
    elif count > 1:  # by inclusion and exclusion (Cameron, Gelbach and Miller)
        signs = (1 if len(crossed) % 2 else -1 for crossed in crossings(count))
        terms = (sign * part for sign, part in zip(signs, parts, strict=True))
        kind, meat = "multi-way", clipped(functools.reduce(np.add, terms), problem)
    robust = _plain(kind, meat, scale, np.maximum(fewest - 1.0, 0), lags)

    for way, flags in suspects.items():
        if flags.any():
            blind = leverage.blind_in_clusters(source, problem, way, ways[way], flags)
            robust = _with_blind(robust, problem, _as_columns(*blind, moments.members or 1))
    # After absorbing, one row's direction reaches into other clusters, so it is sought apart.
    if effects is None or not all((sums.leverages > LEAST_WITHIN).any() for sums in found):
        return robust
    most, units = watched(problem, effects)
    watching = RowScores(scoring, Estimator(0, none, moments.for_each(most)), units)
    extreme = source.read_again(watching).extreme
    if not len(members := integers(np.flatnonzero((extreme > 0) & noisy))):
        return robust
    return _with_fitted_rows(source, scoring, effects, robust, members)


def _refuse_one(argument: str, effects: Effects | None) -> Never:
    among = "among the rows used"
    if effects is not None and effects.n_singletons:
        among += ", apart from singletons"
    if argument == "times":
        raise ValueError(
            f"times has only one time {among}. "
            "Driscoll and Kraay's errors need at least two, and are best with dozens."
        )
    raise ValueError(
        f"{argument} has only one cluster {among}. "
        "Clustered errors need at least two, and are best with dozens."
    )


def _lags_over_times(problem: Problem, times: IntArray, lags: int | None) -> IntArray:
    if lags is None:
        return integers(np.sqrt(np.sqrt(times)))
    if not problem.moments.shape and lags >= times[0] > 0:
        raise ValueError(f"lags is {lags}, but there are only {times[0]} distinct times.")
    return np.full(len(times), min(lags, 2**62), np.int64)


def _have_gaps(problem: Problem, meat: FloatArray, noisy: BoolArray) -> BoolArray:
    """Whether a ``noisy`` member's scores all but vanish in some direction, as they do along a
    blind one. A shared design is blind for all its responses or for none, so one of them tells."""
    for_each, which = problem.moments.for_each, np.flatnonzero(noisy)
    which = which[:1] if problem.moments.shared else which
    lengths = np.sqrt(np.maximum(np.linalg.eigvalsh(meat[which]), 0))
    with quietly():
        rounding = problem.geometry.noise_y * problem.df_resid**0.5 / problem.residual
    gap = 1e-4 * lengths.max(axis=1, initial=1) + for_each(rounding)[which]
    ranks, flags = for_each(problem.rank + problem.intercept)[which], np.zeros(len(meat), bool)
    flags[which] = (lengths > gap[:, None]).sum(axis=1) != ranks
    return flags
