"""Sandwich covariances: heteroscedastic, clustered and autocorrelated errors."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from lmfast import _lmcore
from lmfast.errors import check_choice, check_count
from lmfast.factor import affordable_threads
from lmfast.inference import leverage
from lmfast.inference.hypotheses import Hypothesis
from lmfast.inputs.columns import as_floats
from lmfast.inputs.keys import sort_runs
from lmfast.inputs.rows import Rows
from lmfast.numerics import (
    FloatArray,
    IntArray,
    PerMember,
    along,
    doubles,
    integers,
    norm,
    times,
    transposed,
)
from lmfast.prediction import centred_map
from lmfast.problem import Problem
from lmfast.runtime import check_memory

Cov: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]

# Shares of the root's size under which a spread is rounding: for the part that comes from a matrix
# of squares, and for the part that does not.
_FLOOR_OF_SQUARES, _FLOOR_OF_SCORES = 1e-7, 1e-10
# A spread must be this many times the bound on its own rounding.
_ERROR_MARGIN = 1e3
# A combination that lies no more than this in the blind directions loses 1e-12 of its variance.
_HARMLESS_SHARE = 1e-6


class Robust(NamedTuple):
    """The covariance of the orthonormal coordinates is ``sigma2 * root @ root.T``.

    It says nothing along a *blind* direction: one that lies wholly in one row or cluster, where the
    residuals are 0 whatever the noise was.
    """

    kind: Cov
    root: FloatArray
    df: PerMember
    lags: PerMember
    blind: Any = None  # orthogonal columns, each of length 1 over the share that is harmless
    floor: PerMember = _FLOOR_OF_SQUARES

    def member(self, index: int) -> "Robust":
        return Robust(self.kind, *(part[index] for part in self[1:]))

    def reoriented(self, problem: Problem) -> "Robust":
        """From the problem's own coordinates to those that are free of signs, or back."""
        signs = problem.orientation[..., None]
        return self._replace(root=signs * self.root, blind=signs * self.blind)

    def describe(self) -> str:
        if self.kind == "cluster":
            return "clustered (CR1)" + (
                "" if np.ndim(self.df) else f", {self.df + 1:,.0f} clusters"
            )
        if self.kind == "HAC":
            return "HAC (Newey-West)" + ("" if np.ndim(self.lags) else f", {self.lags:,} lags")
        return self.kind


def from_release_0_1(robust: Robust, problem: Problem) -> Robust:
    """Its pickles have no blind directions, and hold each root with its member's own signs."""
    size, shape = problem.coordinates.shape[-1], problem.factor.shape
    root = robust.root[..., :size, :size]
    blind, floor = np.zeros((*shape, size, 0)), np.full(shape, _FLOOR_OF_SQUARES)[()]
    members = (
        (problem.on(problem.source.member(i)) for i in range(len(root))) if shape else [problem]
    )
    signs = np.reshape([member.orientation for member in members], (*shape, size, 1))
    return robust._replace(root=signs * root, blind=blind, floor=floor)


def check_cov(cov: Cov, clusters: object, lags: int | None) -> None:
    check_choice("cov", cov, get_args(Cov))
    if (clusters is None) == (cov == "cluster"):
        raise ValueError('cov="cluster" and clusters= go together: pass both, or neither.')
    if lags is not None:
        check_count("lags", lags)
        if cov != "HAC":
            raise ValueError('lags goes with cov="HAC".')


def _in_sequence(rows: Rows) -> Rows:
    """The rows that count, with no gaps between them, and with their repeats written out."""
    rows = rows.take(rows.usable())
    if rows.freq is None:
        return rows
    repeats = rows.own(as_floats(rows.freq))
    check_memory(repeats.sum(), 'With cov="HAC", the repeated rows', "Use smaller counts.")
    return rows.take(np.repeat(np.arange(rows.count), integers(repeats))).but(freq=None)


def estimate(
    problem: Problem,
    rows: Rows,
    kind: Cov,
    clusters: IntArray | None,
    lags: int | None,
    alone: bool,
) -> Robust:
    """For one fit. Unless it is ``alone``, too few clusters or rows give NaN rather than an
    error."""
    n, df, starts = problem.nobs, problem.df_resid, None
    scale = n / df if kind == "HC1" and df else 1.0
    if clusters is not None:
        rows = rows.take(rows.usable())
        codes = rows.own(clusters)
        starts, order, _ = sort_runs(codes)
        rows, count = rows.take(order), len(starts) - 1
        if count < 2 and alone:
            raise ValueError(
                "clusters has only one cluster among the rows used. "
                "Clustered errors need at least two, and are best with dozens."
            )
        scale = count / (count - 1) * (n - 1) / df if count > 1 and df else np.nan
        df = np.float64(max(count - 1, 0))
    if kind == "HAC":
        if lags is not None and lags >= n and alone:
            raise ValueError(f"lags is {lags}, but there are only {n:.0f} rows.")
        # Newey and West's (1994) rule of thumb.
        rows, lags = _in_sequence(rows), int(4 * (n / 100) ** (2 / 9)) if lags is None else lags
        scale = 1.0 if lags < n else np.nan

    size = problem.coordinates.shape[1]
    robust = Robust(kind, np.zeros((size, size)), df, np.int64(lags or 0), np.zeros((size, 0)))
    if problem.residual > 0 and not np.isnan(scale):
        robust = _sum_scores(robust, problem, rows, starts)
    unit = np.sqrt(scale)
    return robust._replace(root=robust.root * unit, floor=robust.floor * unit).reoriented(problem)


def _meat_root(
    problem: Problem, rows: Rows, power: int, lags: int, starts: IntArray | None
) -> tuple[FloatArray, int]:
    """With its columns from the shortest to the longest; and the number of rows that it lacks."""
    centre, matrix = centred_map(problem, leverage.score_map(problem))
    size = matrix.shape[1] - 1
    each = size * (size + 800)
    threads = affordable_threads(rows.threads, 5 * size**2, each, "The robust covariance")
    meat = np.zeros((size, size))
    skipped = _lmcore.meat(
        rows.but(threads=threads), centre, doubles(matrix.T), power, lags, starts, meat
    )
    values, vectors = np.linalg.eigh(meat)
    return vectors * np.sqrt(np.maximum(values, 0)), skipped


def _sum_scores(robust: Robust, problem: Problem, rows: Rows, starts: IntArray | None) -> Robust:
    power, sigma = (
        {"HC2": 1, "HC3": 2}.get(robust.kind, 0),
        problem.residual / problem.df_resid**0.5,
    )
    root, skipped = _meat_root(problem, rows, power, robust.lags, starts)
    lengths = norm(root, axis=0)
    largest = lengths.max(initial=1)
    floor = _FLOOR_OF_SQUARES * largest
    # The residuals vanish along a blind direction, so without such a gap there is none.
    gap = 1e-4 * largest + problem.geometry.noise_y / sigma * (1e3 if power else 1)
    if not skipped and np.count_nonzero(lengths > gap) == problem.df:
        return robust._replace(root=root, floor=floor)

    if starts is not None:
        blind = leverage.blind_in_clusters(problem, rows, starts)
    else:
        extreme = leverage.extreme_rows(problem, rows)
        near = extreme.room > 0
        blind = extreme.coordinates[:, ~near]
        if power and skipped < len(near):
            others = np.delete(np.arange(rows.count), extreme.places)
            root, _ = _meat_root(problem, rows.take(others), power, 0, None)
        if power and near.any():
            inflated = extreme.residual[near] / sigma / extreme.room[near] ** (power / 2)
            scores = extreme.coordinates[:, near] * inflated
            root = doubles(np.linalg.qr(np.hstack([scores, root]).T, mode="r")).T
            error = max(_FLOOR_OF_SCORES, _ERROR_MARGIN * problem.coordinate_error)
            floor = max(floor, error * abs(inflated).max())
    harmless = max(_HARMLESS_SHARE, problem.coordinate_error)
    return robust._replace(root=root, blind=blind / harmless, floor=floor)


def stack(members: list[Robust]) -> Robust:
    kinds, roots, dfs, lags, blinds, floors = zip(*members, strict=True)
    blind = np.zeros((len(members), len(roots[0]), max(one.shape[1] for one in blinds)))
    for padded, one in zip(blind, blinds, strict=True):
        padded[:, : one.shape[1]] = one
    return Robust(kinds[0], np.array(roots), np.array(dfs), np.array(lags), blind, np.array(floors))


def wald(robust: Robust, hypothesis: Hypothesis, sigma: PerMember) -> PerMember:
    """Wald's statistic. NaN if the covariance is singular or blind where the hypothesis lies."""
    coordinates, df, basis, given = hypothesis
    if given is None:
        return _wald(robust, basis(), coordinates / along(sigma), df)
    both = np.concatenate([coordinates, given.coordinates], axis=-1) / along(sigma)
    bases = np.concatenate([basis(), given.basis()], axis=-1)
    return np.maximum(_wald(robust, bases, both, df + given.df) - wald(robust, given, sigma), 0)


def _wald(robust: Robust, basis: FloatArray, coordinates: FloatArray, df: PerMember) -> PerMember:
    spread = transposed(basis) @ robust.root
    broken = np.isnan(spread).any(axis=(-1, -2))
    broken |= (norm(transposed(basis) @ robust.blind) > 1).any(axis=-1)
    left, singular, _ = np.linalg.svd(np.nan_to_num(spread), full_matrices=False)
    needed = np.arange(singular.shape[-1]) < np.asarray(df)[..., None]
    broken |= (needed & (singular <= along(robust.floor))).any(axis=-1)
    scores = times(transposed(left), coordinates) / np.where(
        needed & (singular > 0), singular, np.inf
    )
    return np.where(broken, np.nan, (scores**2).sum(axis=-1))[()]
