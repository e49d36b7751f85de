"""Rows and clusters that all but decide some part of a fit."""

from collections.abc import Iterator

import numpy as np

from lmfast.core.moments import Moments
from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    norm,
    prepend,
    quietly,
    transposed,
)
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.data.cells import Cells
from lmfast.data.keys import Keys
from lmfast.methods.cluster_sums import Sums
from lmfast.methods.maps import oriented_coordinates, score_maps
from lmfast.sources.chunk import Chunk
from lmfast.sources.labelled import ByLabel, Labelled, moments_by_label
from lmfast.sources.levels import among
from lmfast.sources.reduction import moments_of_cells
from lmfast.sources.source import Source

# Under this, 1 - leverage has lost too many digits to divide by.
_LEAST_ROOM = 2e-6
# A cluster that holds all but this share of a direction holds all of it, but for rounding.
_WHOLE_CLUSTER = 1e-12
_CLEARLY = 0.999
_DOUBLES_AT_ONCE = 2**24


def most_leverage(problem: Problem) -> PerMember:
    """A row with more is extreme. Leverages sum to the rank, so few rows can be."""
    return np.maximum(1 - _LEAST_ROOM - problem.coordinate_error, 0.5)


class AreExtreme:
    """Flags the extreme rows of cells, by the same arithmetic as the pass that sums scores."""

    def __init__(self, problem: Problem) -> None:
        self.maps = score_maps(problem, 0.0)
        self.most = problem.moments.for_each(most_leverage(problem))

    def __call__(self, cells: Cells) -> BoolArray:
        leverages = cells.project(self.maps, kept=0)[0] / cells.side(cells.rows.freq)
        return np.asarray(leverages > self.most[cells.owners].repeat(cells.lengths))


def examine(problem: Problem, extreme: Cells, others: Moments) -> tuple[FloatArray, FloatArray]:
    """1 - leverage, and the weighted residual, for each of the ``extreme`` rows, by leaving it out.
    Both are 0 if the other rows have a lower rank. The cells cover their rows in order, and
    ``others`` are the moments of the rest of each one's owner."""
    room, residual = np.zeros((2, extreme.rows.count))
    df = problem.moments.for_each(problem.df)

    def leave_out(cells: Cells, others: Moments) -> None:
        rest = problem.on(others)
        unsettled = df[cells.owners] - rest.df < cells.lengths
        if len(lone := np.flatnonzero(unsettled & (cells.lengths == 1))):
            rows = cells.take(lone)._replace(owners=lone)
            room[rows.starts], residual[rows.starts] = _against(rest, rows)
        if len(several := np.flatnonzero(unsettled & (cells.lengths > 1))):
            cells, others = cells.take(several), others.take(several)
            middles = (cells.starts + cells.ends) // 2
            first, second = cells._replace(ends=middles), cells._replace(starts=middles)
            leave_out(first, others + moments_of_cells(second, compact=True))
            leave_out(second, others + moments_of_cells(first, compact=True))

    leave_out(extreme, others)
    return room, residual


def _against(rest: Problem, rows: Cells) -> tuple[FloatArray, FloatArray]:
    """A row's room and residual in the fit with it, from the fit without it (Sherman-Morrison)."""
    mapped = rows.project(score_maps(rest, 1.0))
    with quietly():
        room = 1 / (1 + norm(mapped[:-1].T) ** 2)
        return room, mapped[-1] * room


class _MomentsOfClusters(ByLabel):
    """Of those ``wanted``, by their owners and their places among the ``keys`` of one ``way``."""

    def __init__(self, way: int, keys: Keys, wanted: Keys, alike: bool) -> None:
        self.way, self.keys, self.wanted, self.alike = way, keys, wanted, alike

    def on(self, chunk: Chunk) -> Labelled:
        cells = chunk.cells(np.unique(self.wanted.columns[0]))
        if self.alike:
            cells = cells._replace(rows=cells.rows.response(0))
        cells, labels = cells.split(among(chunk.ways[self.way], self.keys, chunk.owners).codes)
        wanted = self.wanted.places_of(Labelled(cells.owners, labels, None).keys) >= 0
        return moments_by_label(cells.take(wanted), labels[wanted], self.alike)


def _heavy_clusters(sums: Sums, members: BoolArray, least: FloatArray) -> Keys:
    """Those of the flagged members that hold enough leverage for a whole direction."""
    owners = sums.owners
    heavy = members[owners] & (sums.leverages > least[owners])
    clusters, order = np.nonzero(heavy)[1], np.argsort(owners[heavy], kind="stable")
    return Labelled(owners[heavy][order], clusters[order], None).keys


def whole_share(problem: Problem) -> FloatArray:
    """For each member: the share of a direction over which a cluster holds all of it."""
    return problem.moments.for_each(1 - np.maximum(_WHOLE_CLUSTER, 8 * problem.coordinate_error))


def _holds_little(coordinates: FloatArray, share: float) -> bool:
    """Whether these rows plainly hold less than that share of every direction. Cholesky's
    factorisation tells so far sooner than singular values do."""
    if coordinates.shape[-2] > coordinates.shape[-1]:
        coordinates = transposed(coordinates)
    gram = coordinates @ transposed(coordinates)
    try:
        root = np.linalg.cholesky(_CLEARLY * share * np.eye(gram.shape[-1]) - gram)
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(root).all())


def blind_in_clusters(
    source: Source, problem: Problem, way: int, sums: Sums, members: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Unit directions that lie wholly in one cluster, whose rows have a singular value of 1 there;
    and their owners. Members that share a design are stood for by the first."""
    whole, least = problem.moments, whole_share(problem)
    heavy = _heavy_clusters(sums, members if whole.members else np.arange(whole.size) == 0, least)
    found = [(np.zeros(0, np.int64), np.zeros((0, problem.coordinates.shape[-1])))]
    # Each heavy cluster gets moments, so a large batch goes a few members at a time.
    firsts = heavy.columns[0].searchsorted(heavy.columns[0])
    portions = firsts * (whole.predictors + 1) ** 2 // _DOUBLES_AT_ONCE
    with Progress("examining clusters") as progress:
        for portion in np.unique(portions):
            progress.show(portion, portions[-1] + 1)
            some = heavy.take(np.flatnonzero(portions == portion))
            clusters = _MomentsOfClusters(way, sums.keys, some, whole.members is None)
            found += _blind_among(problem, source.read_again(clusters), least)
    owners, directions = zip(*found, strict=True)
    return np.concatenate(owners), np.concatenate(directions)


def _blind_among(
    problem: Problem, clusters: Labelled, least: FloatArray
) -> Iterator[tuple[IntArray, FloatArray]]:
    whole, asked = problem.moments, np.unique(clusters.owners)
    own = () if whole.members is None else asked
    coordinates = oriented_coordinates(problem)[own]
    high, low = whole.x_part(whole.high)[own], whole.x_part(whole.low)[own]
    for cluster in clusters.in_turn(asked):
        gaps = (cluster.x_part(cluster.high) - high) + (cluster.x_part(cluster.low) - low)
        mean = (along(cluster.weight**0.5) * prepend(1, gaps))[..., None, :]
        rows = np.concatenate([mean, prepend(0, cluster.x_part(cluster.root))], axis=-2)
        if _holds_little(rows @ coordinates, least.min()):
            continue
        # What is only rounding within the cluster must not count.
        within = Problem(cluster, np.zeros(cluster.predictors), True, 0, problem.threads)
        spread = prepend(0, within.geometry.reduced[..., : int(within.rank.max()), :])
        compact = np.concatenate([mean, spread], axis=-2)
        _, singular, directions = np.linalg.svd(compact @ coordinates, full_matrices=False)
        blind = singular**2 > least[asked, None]
        yield asked[np.nonzero(blind)[0]], directions.reshape(*blind.shape, -1)[blind]
