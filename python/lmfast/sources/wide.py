"""Moments of no more rows than columns. Their root is as large as the rows, so folds share it.

It is the weighted, centred rows after a reflection, which takes the direction of the mean to the
last row. That then holds nothing, and goes.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lmfast.core.errors import check_range
from lmfast.core.moments import COUNTS, WEIGHT, Moments
from lmfast.core.numerics import FloatArray, norm


def on_rows(vectors: FloatArray, roots: FloatArray) -> FloatArray:
    """Undoes the reflection on columns like the root's. ``roots`` are those of the weights."""
    normal = roots / norm(roots)
    normal[-1] += 1
    shares = np.einsum("i,ij->j", normal[:-1] / -normal[-1], vectors)
    rows: FloatArray = np.outer(normal, shares)
    rows[:-1] += vectors
    return rows


def are_wide(parts: Sequence[Moments]) -> bool:
    """Whether they have no more rows than predictors, all together."""
    return sum(part.depth + 1 for part in parts) <= parts[0].predictors


def _room_for(part: Moments, depth: int) -> Moments:
    return Moments(part.predictors, depth, None, part.responses, part.threads)


def between(parts: Sequence[Moments]) -> Moments:
    """The moments of the parts together, if each one's rows were all at its means."""
    # From the heaviest, so that a light part cannot cost the others their digits.
    counts = np.array([part.data[:COUNTS] for part in parts])
    order = counts[:, WEIGHT].argsort(kind="stable")
    *rest, base = (parts[i] for i in order.tolist())
    total = _room_for(base, len(rest))
    total.data[:COUNTS] = counts.sum(axis=0)
    check_range(total.data[:COUNTS])
    gaps, weights = total.root, counts[order[:-1], WEIGHT]
    gaps[:] = np.reshape([part.high for part in rest], gaps.shape) - base.high
    gaps += np.reshape([part.low for part in rest], gaps.shape) - base.low
    shift = np.einsum("i,ij->j", weights / total.weight, gaps)
    gaps -= shift / (1 + (base.weight / total.weight) ** 0.5)
    gaps *= np.sqrt(weights)[:, None]
    # The means' two parts are a sum and its exact rounding error.
    shift += base.low
    total.high[:] = base.high + shift
    added = total.high - base.high
    total.low[:] = (base.high - (total.high - added)) + (shift - added)
    return total


class Split(NamedTuple):
    """A training set and a fold, neither merged: each is a list of pieces of rows."""

    outline: Moments  # just the training set's counts, means and column lengths
    training: list[FloatArray]
    held: list[FloatArray]


def hold_out(folds: Sequence[Moments], lengths: FloatArray, fold: int, centred: bool) -> Split:
    """``lengths`` has a row for each fold. If ``centred``, it is at the training set's means."""
    held, others = folds[fold], [*folds[:fold], *folds[fold + 1 :]]
    means = between(others)
    outline = _room_for(means, 1)
    outline.head[:] = means.head
    outline.root[0] = np.hypot(norm(np.delete(lengths, fold, 0), 0), norm(means.root, 0))
    training, gap = [*_roots_of(others), means.root], held.high + held.low
    if centred:
        gap = held.gaps_from(means)
    else:
        training.append(means.weight**0.5 * (means.high + means.low)[None])
    return Split(outline, training, [held.root, held.weight**0.5 * gap[None]])


def _finish(total: Moments, parts: Sequence[Moments]) -> Moments:
    """Given the parts' roots in its first rows."""
    means = between(parts)
    total.head[:], total.root[total.depth - means.depth :] = means.head, means.root
    return total


def pooled(parts: Sequence[Moments]) -> Moments:
    """Their sum, in one copy."""
    within = sum(part.depth for part in parts)
    total = _room_for(parts[0], within + len(parts) - 1)
    np.concatenate([part.root for part in parts], out=total.root[:within])
    return _finish(total, parts)


class Part(Moments):
    """Moments whose root is a view of some rows of their sum's, which the core cannot read."""

    def __init__(self, moments: Moments, total: Moments, first: int) -> None:
        vars(self).update(vars(moments))
        self.data = moments.head.copy()
        self.total, self.first, self.end = total, first, first + moments.depth
        self.root[:] = moments.root

    @property
    def root(self) -> FloatArray:
        return self.total.root[self.first : self.end]

    def follows(self, other: Moments | None) -> bool:
        return isinstance(other, Part) and other.total is self.total and other.end == self.first


def standalone(moments: Moments) -> Moments:
    """In a record of their own, which the core can read."""
    return pooled([moments]) if isinstance(moments, Part) else moments


def _roots_of(parts: Sequence[Moments]) -> list[FloatArray]:
    """Views of them all, in which neighbours within one sum are joined, to be read in long runs."""
    roots: list[FloatArray] = []
    for before, part in zip([None, *parts], parts, strict=False):
        if isinstance(part, Part) and part.follows(before):
            roots[-1] = part.total.root[part.first - len(roots[-1]) : part.end]
        else:
            roots.append(part.root)
    return roots


def stacked(each: Iterable[Moments], rows: int) -> tuple[Moments, list[Part]]:
    """The sum of moments that have so many rows in all; and each again, within it."""
    total, parts, first = None, [], 0
    for moments in each:
        total = total or _room_for(moments, rows - 1)
        parts.append(Part(moments, total, first))
        first += moments.depth
        del moments  # before the next is made
    assert total is not None
    return _finish(total, parts), parts
