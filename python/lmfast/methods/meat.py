"""The passes that sum a fit's scores: each row's orthonormal coordinates times its residual."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import check_range
from lmfast.core.numerics import BoolArray, FloatArray, doubles, integers, quietly
from lmfast.core.problem import Problem
from lmfast.core.runtime import affordable_threads, check_memory
from lmfast.data.columns import as_floats
from lmfast.data.rows import Rows
from lmfast.methods.prediction import centred_map
from lmfast.sources.chunk import Chunk
from lmfast.sources.passes import ByLabel, Labelled

_NO_SCORES = np.zeros((0, 0))


class Meat(NamedTuple):
    products: FloatArray
    skipped: int = 0  # rows whose leverage is too near 1 to divide by what it lacks
    # With lags: the scores of the first rows and the last, which pair with other chunks'.
    head: FloatArray = _NO_SCORES
    tail: FloatArray = _NO_SCORES

    def root(self) -> FloatArray:
        """With its columns from the shortest to the longest."""
        values, vectors = np.linalg.eigh(self.products)
        root: FloatArray = vectors * np.sqrt(np.maximum(values, 0))
        return root


def _score_map(problem: Problem) -> tuple[FloatArray, FloatArray]:
    """Takes a row to its coordinates and then its residual, in units of the noise."""
    coordinates, slopes = problem.coordinates, problem.slopes
    matrix = np.zeros((len(coordinates) + 1, coordinates.shape[1] + 1))
    matrix[:-1, :-1] = coordinates
    if problem.residual:
        matrix[1:-1, -1], matrix[-1, -1] = np.where(np.isnan(slopes), 0, -slopes), 1
        with quietly():
            matrix[:, -1] *= problem.df_resid**0.5 / problem.residual
        check_range(matrix[:, -1])
    return centred_map(problem, matrix)


def _affordable(rows: Rows, size: int) -> Rows:
    shared, each = 5 * size**2, size * (size + 800)
    return rows.but(threads=affordable_threads(rows.threads, shared, each, "The robust covariance"))


def _in_sequence(rows: Rows) -> Rows:
    """The rows that count, with no gaps between them, and with their repeats written out."""
    rows = rows.take(rows.usable())
    if rows.freq is None:
        return rows
    repeats = rows.own(as_floats(rows.freq))
    check_memory(repeats.sum(), 'With cov="HAC", the repeated rows', "Use smaller counts.")
    return rows.take(np.repeat(np.arange(rows.count), integers(repeats))).but(freq=None)


class RowScores:
    """Their cross products; with ``lags``, also with their neighbours', by Bartlett's weights."""

    def __init__(
        self,
        problem: Problem,
        power: int,
        lags: int | None,
        leave_out: Callable[[Rows], BoolArray] | None = None,
    ) -> None:
        self.centre, self.matrix = _score_map(problem)
        self.power, self.lags, self.leave_out = power, lags or 0, leave_out

    def on(self, chunk: Chunk) -> Meat:
        rows, size = _in_sequence(chunk.rows) if self.lags else chunk.rows, self.matrix.shape[1] - 1
        if self.leave_out is not None:
            rows = rows.take(np.flatnonzero(~self.leave_out(rows)))
        products, matrix = np.zeros((size, size)), doubles(self.matrix.T)
        skipped = _lmcore.meat(
            _affordable(rows, size), self.centre, matrix, self.power, self.lags, None, products
        )
        if not self.lags or chunk.number is None:
            return Meat(products, skipped)
        edge = np.arange(min(self.lags, rows.count))
        ends = (rows.take(places) for places in (edge, edge + rows.count - len(edge)))
        head, tail = (end.project(self.centre, self.matrix).T for end in ends)
        return Meat(products, skipped, head[:, :-1] * head[:, -1:], tail[:, :-1] * tail[:, -1:])

    def merge(self, earlier: Meat, later: Meat) -> Meat:
        lags, products = self.lags, earlier.products + later.products
        if len(earlier.tail) and len(later.head):
            # Each run of lags + 1 rows across the join has t of the later rows, for some t.
            t = np.arange(1, lags + 1)
            after = later.head.cumsum(axis=0)[np.minimum(t, len(later.head)) - 1]
            before = earlier.tail[::-1].cumsum(axis=0)[np.minimum(t[::-1], len(earlier.tail)) - 1]
            across = before.T @ after / (lags + 1)
            products += across + across.T
        head, tail = np.vstack([earlier.head, later.head]), np.vstack([earlier.tail, later.tail])
        return Meat(products, earlier.skipped + later.skipped, head[:lags], tail[-lags:])


class ClusterScores(ByLabel):
    """Their sum in each cluster."""

    def __init__(self, problem: Problem) -> None:
        self.centre, self.matrix = _score_map(problem)

    def on(self, chunk: Chunk) -> Labelled:
        (rows, runs, clusters), size = chunk.by_label(), self.matrix.shape[1] - 1
        check_memory(len(clusters) * size, "The clusters' scores")
        sums, rows = np.zeros((len(clusters), size)), _affordable(rows.take(runs.order), size)
        _lmcore.meat(rows, self.centre, doubles(self.matrix.T), 0, 0, runs.starts, sums)
        return Labelled(clusters, sums)
