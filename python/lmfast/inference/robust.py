"""Sandwich covariances: heteroscedastic, clustered and autocorrelated errors."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from lmfast import _lmcore
from lmfast.errors import check_choice, check_count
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
    prepend,
    times,
    transposed,
)
from lmfast.prediction import centred_map
from lmfast.problem import Problem
from lmfast.runtime import check_memory

Cov: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]


# The root comes from a matrix of squares, so its zeros are only as small as sqrt(eps).
SINGULAR = 1e-7


class Robust(NamedTuple):
    """The covariance of the orthonormal coordinates is ``sigma2 * root @ root.T``."""

    kind: Cov
    root: FloatArray
    df: PerMember
    lags: PerMember

    def member(self, index: int | IntArray) -> "Robust":
        return Robust(self.kind, self.root[index], self.df[index], self.lags[index])

    def describe(self) -> str:
        if self.kind == "cluster":
            return "clustered (CR1)" + (
                "" if np.ndim(self.df) else f", {self.df + 1:,.0f} clusters"
            )
        if self.kind == "HAC":
            return "HAC (Newey-West)" + ("" if np.ndim(self.lags) else f", {self.lags:,} lags")
        return self.kind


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
        scale = 1 if lags < n else np.nan

    size = problem.coordinates.shape[1]
    meat = np.zeros((size, size))
    if problem.residual > 0 and not np.isnan(scale):
        residual = prepend(0, np.append(-np.nan_to_num(problem.slopes), 1)) * (
            problem.df_resid**0.5 / problem.residual
        )
        centre, matrix = centred_map(
            problem, np.column_stack([np.vstack([problem.coordinates, np.zeros(size)]), residual])
        )
        power = {"HC2": 1, "HC3": 2}.get(kind, 0)
        _lmcore.meat(rows, centre, doubles(matrix.T), power, lags or 0, starts, meat)
    values, vectors = np.linalg.eigh(meat)
    return Robust(kind, vectors * np.sqrt(scale * np.maximum(values, 0)), df, np.int64(lags or 0))


def stack(members: list[Robust], size: int) -> Robust:
    roots = np.zeros((len(members), size, size))
    for root, member in zip(roots, members, strict=True):
        root[: len(member.root), : len(member.root)] = member.root
    return Robust(
        members[0].kind,
        roots,
        np.array([member.df for member in members]),
        np.array([member.lags for member in members]),
    )


def wald(root: FloatArray, hypothesis: Hypothesis, sigma: PerMember) -> PerMember:
    """Wald's statistic. NaN if the covariance is singular where the hypothesis lies."""
    coordinates, df, basis, given = hypothesis
    if given is None:
        return _wald(root, basis(), coordinates / along(sigma), df)
    both = (coordinates + given.coordinates) / along(sigma)
    return np.maximum(
        _wald(root, basis() + given.basis(), both, df + given.df) - wald(root, given, sigma), 0
    )


def _wald(root: FloatArray, basis: FloatArray, coordinates: FloatArray, df: PerMember) -> PerMember:
    spread = transposed(basis) @ root
    broken = np.isnan(spread).any(axis=(-1, -2))
    left, singular, _ = np.linalg.svd(np.nan_to_num(spread), full_matrices=False)
    needed = np.arange(singular.shape[-1]) < np.asarray(df)[..., None]
    floor = SINGULAR * abs(root).max(axis=(-1, -2), initial=1)
    broken |= (needed & (singular <= floor[..., None])).any(axis=-1)
    scores = times(transposed(left), coordinates) / np.where(
        needed & (singular > 0), singular, np.inf
    )
    return np.where(broken, np.nan, (scores**2).sum(axis=-1))[()]
