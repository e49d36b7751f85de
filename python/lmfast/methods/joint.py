"""Partial least squares for responses that share their components (PLS2).

Each weight is the leading left singular vector of X'E, where E is what the earlier components leave
of the responses. Neither X nor the responses' products with one another are needed again, so the
moments of a batch suffice. For one response this is ordinary PLS.
"""

import copy
from collections.abc import Iterable
from typing import Self

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.core.moments import COUNTS, Moments
from lmfast.core.numerics import EPSILON, FloatArray, along, doubles, norm, unit_of
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.methods.components import PartialComponents
from lmfast.methods.models import Compact, column_scales, compact_problem
from lmfast.methods.separate import each_member
from lmfast.methods.spectrum import Spectrum, lacking_rank
from lmfast.methods.svd import UNEVEN, even_lengths

_EXHAUSTED = 1024 * EPSILON  # a share of a length that is only rounding
# Deflating X'E keeps its absolute error. Once it has shrunk to this share, it is formed again.
_REFRESH = 1 / 64
_SAME_ROWS = 1e-10


class JointPls(PartialComponents):
    title = "Joint partial least squares"

    def __init__(self, problem: Problem, max_size: int | None, scale: bool) -> None:
        super().__init__(problem)
        # Members with roots of their own have the same cross products, but in rows of their own.
        parts = [problem] if problem.moments.members is None else [*each_member(problem)]
        if len(parts) > 1:
            _check_same_rows(problem)
        first = parts[0]
        self.scales = column_scales(first, scale)
        lengths = first.moments.x_part(first.lengths) * self.scales
        self._find(map(compact_problem, parts), lengths, max_size)
        if spectrum := lacking_rank(first, self.scales, self.basis.T):
            others = (Spectrum(part, self.scales).up_to_rank() for part in parts[1:])
            self._find([spectrum.up_to_rank(), *others], lengths, max_size)
        self.df = doubles(self.size + first.fixed_df)
        self.trace = np.full(len(self.size), np.nan)
        # Short columns can be lost in the rounding of long ones, so that the path ends too soon.
        if self.size[-1] != max_size and not scale and not even_lengths(lengths):
            least = np.hstack([part.pivoted[0].residual for part in parts])
            if norm(self.residual[:, -1]) > norm(least) + 1e-6 * norm(problem.total):
                raise ValueError(UNEVEN)

    def _find(self, parts: Iterable[Compact], lengths: FloatArray, max_size: int | None) -> None:
        matrices, y, floor = _stacked(parts)
        # In units that keep the squares of both sides in range.
        x_unit, y_unit = unit_of(lengths.max(initial=0)), unit_of(norm(y).max())
        scales = self.scales / x_unit
        _, depth, p = matrices.shape
        most = min(depth, p, p if max_size is None else max_size)
        weights, loadings, rotations, effects, residuals = _components(
            matrices, scales, y / y_unit, most
        )
        self.size = np.arange(len(weights) + 1)
        self.weights, self.loadings = weights.T, loadings.T * x_unit
        self.basis = (rotations * scales).T
        self.spreads = np.einsum("ij,ij->j", self.weights, self.loadings)
        self.effects = effects.T * y_unit
        self.residual = self.problem.without_rounding(np.hypot(residuals.T * y_unit, along(floor)))

    def with_one_design(self) -> Self:
        """The same components, on moments in which the responses share their design."""
        if self.problem.moments.shared:
            return self
        shared = copy.copy(self)
        shared.problem = self.problem.on(_on_first_root(self.problem))
        return shared


def _on_first_root(problem: Problem) -> Moments:
    """Each response gets the coordinates, in the first member's root, that have its products with
    the columns. The length of what is left of it takes one more row."""
    batch, p = problem.moments, problem.moments.predictors
    real = problem.varies
    scaled = batch.root / np.where(real, problem.lengths, np.inf)[:, None]
    products = np.einsum("mij,mi->jm", scaled[..., :p], scaled[..., p])
    effects = np.linalg.lstsq(scaled[0, :, :p].T, products, rcond=1e-10)[0]
    left = np.sqrt(np.maximum(1 - (effects**2).sum(axis=0), 0))
    shared = Moments(p, batch.depth + 1, None, batch.size, batch.threads)
    shared.data[:COUNTS] = batch.data[:COUNTS, 0]
    for ours, theirs in (shared.high, batch.high), (shared.low, batch.low):
        ours[:p], ours[p:] = theirs[0, :p], theirs[:, p]
    shared.root[:-1, :p] = batch.root[0, :, :p]
    shared.root[:, p:] = np.vstack([effects, left]) * problem.total
    return shared


def _check_same_rows(problem: Problem) -> None:
    """By the members' weights, their means, and the length of a generic mix of their columns."""
    moments = problem.moments
    lengths, means = moments.x_part(problem.lengths), moments.x_part(moments.high)
    sizes = np.hypot(lengths[0], means[0] * moments.weight[0] ** 0.5)
    mix = np.random.default_rng(0).uniform(1, 2, moments.predictors) / unit_of(sizes)
    marks = np.column_stack(
        [
            problem.nobs,
            moments.weight / moments.weight[0],
            means @ mix * moments.weight**0.5,
            norm(moments.x_part(moments.root) @ mix),
        ]
    )
    if (abs(marks - marks[0]) > _SAME_ROWS).any():
        raise ValueError(
            "joint=True needs every response on the same rows, with the same weights. Leave out "
            "the rows where any response has a gap, or leave out joint=True."
        )


def _stacked(parts: Iterable[Compact]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """A matrix for each part; and for each member its vector, and the length that lies outside."""
    matrices, vectors, floors = zip(*parts, strict=True)
    if (count := len(matrices)) == 1:
        return matrices[0][None], np.atleast_2d(vectors[0]), np.atleast_1d(floors[0])
    depth = max(map(len, matrices))
    stack, y = np.zeros((count, depth, matrices[0].shape[1])), np.zeros((count, depth))
    for i, (matrix, vector) in enumerate(zip(matrices, vectors, strict=True)):
        stack[i, : len(matrix)], y[i, : len(vector)] = matrix, vector
    return stack, y, np.array(floors)


def _leading_direction(products: FloatArray) -> FloatArray:
    """The first right singular vector, at any length. Squaring costs that one no accuracy."""
    if len(products) > products.shape[1]:
        direction: FloatArray = np.linalg.eigh(products.T @ products)[1][:, -1]
    else:
        direction = np.linalg.eigh(products @ products.T)[1][:, -1] @ products
    return direction


def _components(
    matrices: FloatArray, scales: FloatArray, left: FloatArray, most: int
) -> tuple[FloatArray, ...]:
    """A row for each component: weights, loadings, rotations, and each member's effect; and the
    members' residual lengths. It turns ``left``, the responses, into their residuals."""
    (parts, depth, p), members = matrices.shape, len(left)
    check_memory(most * (3 * p + parts * depth) + 3 * members * p, "The components")
    (weights, loadings, rotations), scores = np.empty((3, most, p)), np.empty((most, parts, depth))
    effects, residuals = np.empty((most, members)), np.empty((most + 1, members))
    residuals[0] = norm(left)
    products, formed, longest, k = np.zeros((members, p)), np.inf, 1.0, 0
    with Progress("finding components") as progress:
        while k < most and (remaining := norm(residuals[k])) > _EXHAUSTED * norm(residuals[0]):
            progress.show(k, most)
            if norm(products.ravel()) < _REFRESH * formed:
                products = (left.reshape(parts, members // parts, depth) @ matrices).reshape(-1, p)
                products *= scales
                formed = norm(products.ravel())
                if not formed > _EXHAUSTED * longest * remaining:  # least squares is reached
                    break
            weight = _leading_direction(products / formed)
            for _ in range(2):
                weight -= weights[:k] @ weight @ weights[:k]
            weight /= norm(weight)
            score, rotation = matrices @ (scales * weight), weight.copy()
            for _ in range(2):
                overlaps = scores[:k, 0] @ score[0]
                score -= np.tensordot(overlaps, scores[:k], 1)
                rotation -= overlaps @ rotations[:k]
            if not (length := norm(score[0])) > _EXHAUSTED * longest:
                break
            longest = max(longest, length)
            weights[k], scores[k], rotations[k] = weight, score / length, rotation / length
            loadings[k] = scores[k, 0] @ matrices[0] * scales
            effects[k] = (left * scores[k]).sum(axis=1)
            left -= effects[k, :, None] * scores[k]
            products -= np.outer(effects[k], loadings[k])
            k += 1
            residuals[k] = norm(left)
    return weights[:k], loadings[:k], rotations[:k], effects[:k], residuals[: k + 1]
