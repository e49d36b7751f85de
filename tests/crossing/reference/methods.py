"""The models that each method makes of some rows. Searches are in ``searches``."""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from crossing.reference import Borderline
from crossing.reference.span import ROUNDING, Span


class Model(NamedTuple):
    coef: np.ndarray
    size: int
    df: float
    noise_df: float  # the variance of the fitted values, in units of the noise's
    penalty: float = np.nan
    columns: list[int] | None = None  # the predictors, if it is the least-squares fit of some
    effective_df: float | None = None  # if ``df`` is only nominal


def subset_model(rows, columns):
    places, coef = rows.positions(columns), np.zeros(rows.X.shape[1])
    span = Span(rows.weighted(rows.X[:, places]))
    coef[places] = span.solve(rows.weighted(rows.y))
    df = span.rank + rows.df_absorbed
    return Model(coef, len(columns), df, df, columns=list(columns))


def cp_sweep(rows, terms, max_size=np.inf):
    sizes = np.cumsum([0, *(len(term.columns) for term in terms)])
    return [subset_model(rows, range(size)) for size in sizes if size <= max_size]


class Standardised:
    """The weighted problem ``Z @ b ≈ y``, after any centring and scaling."""

    def __init__(self, rows, scale, scales=None):
        X, self.rows = rows.predictors, rows
        self.centre, self.mean_y = rows.intercept * rows.mean(X), rows.intercept * rows.mean(rows.y)
        sizes, deviations = rows.mean(X**2) ** 0.5, rows.mean((X - rows.mean(X)) ** 2) ** 0.5
        # A constant column is nothing beside an intercept, and otherwise is scaled by its size.
        units = np.where(deviations > ROUNDING * sizes, deviations, sizes * (not rows.intercept))
        own = np.where(units > 0, 1 / units if scale else 1, 0)
        self.scales = own if scales is None else scales * (own > 0)
        self.Z = rows.weighted((X - self.centre) * self.scales)
        self.y = rows.weighted(rows.y - self.mean_y)
        self.rank = Span(rows.weighted(rows.X)).rank - rows.intercept

    def svd(self):
        left, singular, axes = np.linalg.svd(self.Z, full_matrices=False)
        return left[:, : self.rank], singular[: self.rank], axes[: self.rank].T

    def model(self, b, size, df, noise_df=None, penalty=np.nan):
        slopes, fixed = b * self.scales, self.rows.fixed_df
        coef = np.append([self.mean_y - self.centre @ slopes] * self.rows.intercept, slopes)
        noise_df = df if noise_df is None else noise_df
        return Model(coef, size, df + fixed, noise_df + fixed, penalty)


class Components(NamedTuple):
    """Each array has a column for each component."""

    problem: Standardised
    weights: np.ndarray
    rotations: np.ndarray  # Z times these are the scores
    sensitivity: np.ndarray  # how many times each magnifies errors in Z

    @property
    def scores(self):
        return self.problem.Z @ self.rotations

    @property
    def loadings(self):
        return self.problem.Z.T @ self.scores / norm(self.scores, axis=0) ** 2

    @property
    def explained(self):
        return (norm(self.loadings, axis=0) * norm(self.scores, axis=0) / norm(self.problem.Z)) ** 2

    @property
    def vip(self):
        gains = (self.problem.y @ self.scores / norm(self.scores, axis=0)) ** 2
        shares = np.cumsum(self.weights**2 * gains, axis=1) / np.cumsum(gains)
        return np.vstack([np.zeros(len(shares)), np.sqrt(len(shares) * shares.T)])

    def models(self):
        steps = self.problem.y @ self.scores / norm(self.scores, axis=0) ** 2
        return [
            self.problem.model(self.rotations[:, :m] @ steps[:m], m, m)
            for m in range(len(steps) + 1)
        ]


def pcr(rows, scale=True, max_size=None):
    problem = Standardised(rows, scale)
    _, singular, axes = problem.svd()
    gaps = -np.diff(singular, append=0) / singular.max(initial=0)
    if (gaps[:max_size] < 1e-6).any():
        raise Borderline("principal components tie")
    sensitivity = np.maximum.accumulate(1 / gaps)[:max_size]
    return Components(problem, axes[:, :max_size], axes[:, :max_size], sensitivity)


def _nipals(Z, y, most):
    """Each component's weights, rotation and scores, and the length of the gradient that they
    follow. It takes no absolute values, so that a complex step gives its derivative."""
    deflation, first = np.eye(Z.shape[1]), norm(Z) * norm(y)
    for _ in range(most):
        gradient = y @ Z
        if norm(gradient) <= 1e-14 * first:
            return
        weights = gradient / np.sqrt(gradient @ gradient)
        scores, rotation = Z @ weights, deflation @ weights
        yield weights, rotation, scores, norm(gradient) / first
        loadings = scores @ Z / (scores @ scores)
        Z, y = Z - np.outer(scores, loadings), y - scores * (scores @ y) / (scores @ scores)
        deflation = deflation - np.outer(rotation, loadings)


def pls(rows, scale=True, max_size=None):
    problem = Standardised(rows, scale)
    left, singular, axes = problem.svd()
    most = problem.rank if max_size is None else min(problem.rank, max_size)
    found = list(_nipals(np.diag(singular), problem.y @ left, most))
    weights, rotations = (
        axes @ np.reshape([step[part] for step in found], (len(found), problem.rank)).T
        for part in (0, 1)
    )
    sensitivity = np.maximum.accumulate([1 / step[3] for step in found])
    return Components(problem, weights, rotations, sensitivity)


def joint_pls(rows, Y, scale=True, max_size=None):
    """``Y`` has every response, on these rows."""
    problem = Standardised(rows, scale)
    Z, Y = problem.Z, rows.weighted(Y - rows.intercept * rows.mean(Y))
    first, deflation, found = norm(Z) * norm(Y), np.eye(Z.shape[1]), []
    for _ in range(problem.rank if max_size is None else min(problem.rank, max_size)):
        directions, singular, _ = np.linalg.svd(Z.T @ Y)
        if singular[0] <= 1e-14 * first:
            break
        weights = directions[:, 0]
        scores, rotation = Z @ weights, deflation @ weights
        found.append((weights, rotation, first / -np.diff(singular, append=0)[0]))
        loadings = scores @ Z / (scores @ scores)
        Z, deflation = Z - np.outer(scores, loadings), deflation - np.outer(rotation, loadings)
    weights, rotations = (
        np.reshape([step[part] for step in found], (len(found), Z.shape[1])).T for part in (0, 1)
    )
    return Components(problem, weights, rotations, np.maximum.accumulate([s[2] for s in found]))


def pls_traces(components):
    """For each model, the trace of its fitted values' derivative by y."""
    problem, count = components.problem, components.weights.shape[1]
    left, singular, _ = problem.svd()
    traces, step = np.zeros(count + 1), 1e-30
    for j, direction in enumerate(np.eye(problem.rank)):
        y = problem.y @ left + 1j * step * direction
        for m, (_, _, scores, _) in enumerate(_nipals(np.diag(singular), y, count), 1):
            traces[m:] += (scores[j] * (scores @ y) / (scores @ scores)).imag / step
    return traces + problem.rows.fixed_df


def ridge(rows, penalties, scale=True, scaled_by=None):
    scales = None if scaled_by is None else Standardised(scaled_by, scale).scales
    problem = Standardised(rows, scale, scales)
    left, singular, axes = problem.svd()
    filters = singular**2 / (singular**2 + np.asarray(penalties, float)[:, None])
    slopes, size = (
        filters * (problem.y @ left / singular) @ axes.T,
        np.count_nonzero(problem.scales),
    )
    return [
        problem.model(b, size, shares.sum(), shares @ shares, penalty)
        for b, shares, penalty in zip(slopes, filters, penalties, strict=True)
    ]


def ridge_range(rows, scale=True):
    """The first and the last of the default penalties."""
    singular = Standardised(rows, scale).svd()[1]
    return np.array([1e3, 1e-3]) * (singular[[0, -1]] ** 2 if len(singular) else 1)


def net_grid(rows, l1_ratio, scale=True):
    """The default penalties of the elastic net."""
    problem = Standardised(rows, scale)
    pull = abs(problem.y @ problem.Z).max(initial=0)
    if pull <= ROUNDING * norm(problem.Z) * norm(rows.weighted(rows.y)):
        raise Borderline("no column has a pull")
    is_wide = rows.n - rows.fixed_df <= problem.Z.shape[1]
    return pull / rows.w.sum() / l1_ratio * np.geomspace(1, 1e-2 if is_wide else 1e-3, 100)


def elastic_net(rows, penalties, proposed, l1_ratio, scale=True):
    """The models with the proposed coefficients, once those are shown to be optimal; and whether
    each is the only optimum."""
    problem, models, unique = Standardised(rows, scale), [], []
    Z, total = problem.Z, rows.w.sum()
    for penalty, coef in zip(penalties, proposed, strict=True):
        slopes = coef[rows.intercept :]
        b = np.where(slopes != 0, slopes / problem.scales, 0)
        l1, l2 = penalty * l1_ratio, penalty * (1 - l1_ratio)
        pull = (problem.y - Z @ b) @ Z / total - l2 * b
        slack = 1e-9 * norm(Z, axis=0) * (norm(problem.y) + norm(Z * b)) / total + 1e-14
        excess = np.where(b != 0, abs(pull - l1 * np.sign(b)), abs(pull) - l1)
        assert (excess <= slack).all(), f"The slopes are not optimal at {penalty}: {excess}."
        size = np.count_nonzero(b)
        squares = np.linalg.svd(Z[:, b != 0], compute_uv=False) ** 2 if l2 else np.ones(size)
        shares = squares / (squares + total * l2)
        models.append(problem.model(b, size, shares.sum(), shares @ shares, penalty))
        active = (abs(pull) >= l1 - 100 * slack) & (problem.scales > 0)
        unique.append(l2 > 0 or Span(Z[:, active]).rank == active.sum())
    return models, np.array(unique)
