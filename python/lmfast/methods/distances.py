"""How far rows lie from a model's components: T² within them, Q outside them, and their limits.

The textbook limits take the components as given. But they were fitted to the rows, which therefore
lie further out along them than new rows will, and nearer to them: with few rows, far nearer. So
the limits here come from cross-validation. That needs no rows: n normal rows, centred and turned
by a random rotation, are n - 1 independent ones, and any root of the moments can stand for them.

Each distance is a quadratic form in a normal row. Its first three cumulants are estimated on the
held rows, and matched by a shifted and scaled chi-square.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.distributions import f_quantile
from lmfast.core.memory import check_memory
from lmfast.core.moments import NOBS, WEIGHT, Moments
from lmfast.core.numerics import EPSILON, FloatArray, norm, quietly, unit_of
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.data.rows import Rows
from lmfast.methods.components import Components
from lmfast.methods.recipes import Method, Pcr

_FOLDS = 10
_FEWEST_HELD = 3  # in a fold: with fewer, the third cumulant has no unbiased estimate
_DRAWS = 400  # held rows in all, from as many rotations as that takes
_SPARE_ROWS = 8  # beyond a model's size, so that T² has a mean in each training set
_LEAST_SPREAD = 1e-152
_BLOCK = 2**20  # numbers that are copied at a time


def _parts(components: Components, size: int, x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Of centred rows: their standardised scores, and what those leave of the scaled rows."""
    moments = components.problem.moments
    scores = x @ components.basis[:, :size]
    left = x * components.scales - scores @ components.loadings[:, :size].T
    return scores * np.sqrt(moments.weight * (1 - 1 / moments.data[NOBS])), left


def measure(components: Components, size: int, rows: Rows) -> tuple[FloatArray, FloatArray]:
    """Each row's T² and Q; NaN if it has a gap."""
    moments, rows = components.problem.moments, rows.predictors()
    high, low = moments.x_part(moments.high), moments.x_part(moments.low)
    _lmcore.check(rows)
    t2, q = np.empty((2, rows.count))
    step = max(_BLOCK // max(len(high), 1), 1)
    with Progress("measuring distances") as progress, quietly():
        for start in range(0, rows.count, step):
            progress.show(start, rows.count)
            block = np.arange(start, min(start + step, rows.count))
            x = rows.take(block).as_table()[:, :-2] - high - low
            scores, left = _parts(components, size, x)
            q[block] = np.einsum("ij,ij->i", left, left)
            t2[block] = np.where(np.isnan(x).any(axis=1), np.nan, (scores**2).sum(axis=1))
    if size == np.count_nonzero(components.scales):  # nothing is left but rounding
        q[~np.isnan(q)] = 0
    return t2, q


class Law(NamedTuple):
    """That of ``shift + scale F(df_num, df_den)``."""

    shift: float
    scale: float = 0
    df_num: float = 1
    df_den: float = 1

    def quantile(self, level: float) -> float:
        return self.shift + self.scale * f_quantile(level, self.df_num, self.df_den)

    @classmethod
    def matching(cls, traces: FloatArray, df: int) -> "Law":
        """For a form whose matrix has powers with these traces. Each variance in it is estimated on
        ``df``, which turns the chi-square into an F."""
        first, second, third = traces
        if not second > 0:
            return cls(first)
        third = np.clip(third, second**2 / first, second**1.5)  # as for any positive eigenvalues
        scale = min(second**2 / third, first)
        terms = scale**2 / second
        return cls(first - scale, scale, terms, terms * df)


class Laws(NamedTuple):
    """Those of a new normal row's distances."""

    t2: Law
    q: Law

    def limits(self, level: float) -> tuple[float, float]:
        """Such that this share of the rows is within both. The two are all but independent."""
        each = level ** (1 / max(sum(law.scale > 0 for law in self), 1))
        return self.t2.quantile(each), self.q.quantile(each)


def laws_of(components: Components, method: Method, size: int) -> Laws:
    """``method`` made the components."""
    problem = components.problem
    moments, n = problem.moments, int(problem.moments.data[NOBS])
    spans_all = size == np.max(problem.pivoted[0].rank)
    if n < (needed := size + (2 if spans_all else _SPARE_ROWS)):
        raise ValueError(
            f"The limits for {size} components need at least {needed} rows, but there are {n}. "
            "Take a smaller model, as in path.at(size)."
        )
    scales = components.scales / moments.weight**0.5
    spread = float(norm(moments.x_part(problem.lengths) * scales))
    if not _LEAST_SPREAD < (spread or 1) < 1 / _LEAST_SPREAD:
        raise ValueError(
            f"Q is a sum of squares, which a float64 cannot hold for rows of length {spread:.0e}. "
            "Rescale the columns, or use scale=True."
        )
    if spans_all:  # the components are then as good as given, and Hotelling's law is exact
        rounding = norm(moments.x_part(problem.rounding) * scales)
        floor = (rounding**2 + EPSILON * spread**2) * (size < np.count_nonzero(scales))
        return Laws(Law(0, size * (n - 1 / n) / (n - size), size or 1, n - size), Law(floor))

    held = _held_traces(components, method, size, spread)
    t2, q = (Law.matching(traces, n - size) for traces in held)
    # Held-out T² has the error of the scores' variances in its mean already.
    t2 = t2._replace(scale=t2.scale * (1 - 2 / t2.df_den))
    return Laws(t2, q._replace(shift=q.shift * spread**2, scale=q.scale * spread**2))


def _held_traces(
    components: Components, method: Method, size: int, spread: float
) -> tuple[FloatArray, FloatArray]:
    """The traces of the first three powers of the covariance of a new row's scores, and of
    what they leave of it, in units of ``spread``."""
    problem = components.problem
    n, p = int(problem.moments.data[NOBS]), problem.moments.predictors
    root = _canonical_root(problem, n)
    assert isinstance(method.recipe, Pcr)  # as that of PLS is
    refit = replace(method, recipe=replace(method.recipe, max_size=size))
    folds, rotations = min(_FOLDS, (n - 1) // _FEWEST_HELD), -(-_DRAWS // (n - 1))
    check_memory(4 * min(n, folds * len(root)) * root.shape[1], "The limits")
    count = min((n - 1) // folds, n - size - _SPARE_ROWS + _FEWEST_HELD)
    found: list[list[FloatArray]] = []
    with Progress("finding the limits") as progress:
        for training, held in _splits(root, n - 1, folds, count, rotations):
            progress.show(len(found), folds * rotations)
            part = problem.on(_moments(training, n - count, problem.moments))
            refitted = refit(part, None)
            assert isinstance(refitted, Components)
            # A new row is measured from an estimated mean.
            scores, left = _parts(refitted, size, held[:, :p] * np.sqrt(1 + 1 / n))
            found.append([_traces(scores, count), _traces(left / spread, count)])
    of_scores, of_rest = np.mean(found, axis=0)

    # The training sets are short of a fold. What estimating costs falls with the rows to spare.
    # A component that fits only noise has small scores on held rows, and uses up none.
    powers, spare = np.arange(1, 4), n - 2 - min(size, of_scores[0])
    share = (spare - count) / spare
    fitted = _traces(_parts(components, size, root[:, :p])[1] / spread, n - 1 - size)
    return (
        of_scores * (share * (n - 1) / (n - 1 - count)) ** powers,
        fitted + (of_rest - fitted) * share**powers,
    )


def _canonical_root(problem: Problem, n: int) -> FloatArray:
    """A root for a mean weight of 1, which owes nothing to the rows' order or their chunks."""
    moments = problem.moments
    real = problem.varies
    units = np.where(real, unit_of(problem.lengths), np.inf)
    left, singular, axes = np.linalg.svd(moments.root / units, full_matrices=False)
    rank = min(np.count_nonzero(singular > 1e-12 * singular[0]), n - 1)
    signs = np.sign(axes[:rank] @ np.random.default_rng(0).standard_normal(axes.shape[1]))
    root: FloatArray = (left[:, :rank] * signs).T @ (moments.root * real)
    root *= float(n / moments.weight) ** 0.5
    return root


def _splits(
    root: FloatArray, df: int, folds: int, count: int, rotations: int
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Roots of a training set and of a fold of ``count``, from random sets of ``df`` rows that
    have this root."""
    random = np.random.default_rng(0)
    for _ in range(rotations):
        counts = [count] * folds + [df - count * folds]
        blocks = [_normal_root(random, rows, len(root)) for rows in counts]
        frame, triangle = np.linalg.qr(np.vstack(blocks))
        rows = frame * np.sign(triangle.diagonal()) @ root
        ends = np.cumsum([0, *map(len, blocks[:folds])])
        for start, end in itertools.pairwise(ends):
            yield np.delete(rows, slice(start, end), axis=0), rows[start:end]


def _normal_root(random: "np.random.Generator", rows: int, columns: int) -> FloatArray:
    """That of so many standard normal rows. For a tall set it is Bartlett's triangle."""
    values = random.standard_normal((min(rows, columns), columns))
    if rows <= columns:
        return values
    np.fill_diagonal(values, np.sqrt(random.chisquare(rows - np.arange(columns))))
    return np.triu(values)


def _moments(root: FloatArray, nobs: int, like: Moments) -> Moments:
    depth, columns = root.shape
    moments = Moments(like.predictors, min(depth, columns), responses=like.responses)
    moments.root[...] = root if depth < columns else np.linalg.qr(root, mode="r")
    moments.data[NOBS] = moments.data[WEIGHT] = nobs
    return moments


def _traces(root: FloatArray, k: int) -> FloatArray:
    """Unbiased estimates of tr Σ, tr Σ² and tr Σ³, from the root of k normal rows of mean 0."""
    values = np.linalg.eigvalsh(root @ root.T)[-k:]
    mean = values.sum() / k
    second, third = (
        ((values - mean) ** power).sum() + (k - len(values)) * (-mean) ** power for power in (2, 3)
    )
    pairs = (k - 1.0) * (k + 2)
    return np.array([mean, second / pairs, third * k / (pairs * (k - 2) * (k + 4))])
