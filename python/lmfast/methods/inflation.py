"""Variance inflation factors, generalised to terms of several columns (Fox and Monette).

With C the predictors' cross products and V their inverse, a term's factor is the product of the
determinants of its own blocks of C and of V. For one column that is 1 / (1 - R²).
"""

import numpy as np

from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    integers,
    quietly,
    transposed,
    unit_of,
    where,
)
from lmfast.core.problem import Problem
from lmfast.data.cells import bounds_of
from lmfast.data.design import Design


def _log_determinant(columns: FloatArray, kept: BoolArray) -> PerMember:
    """Of the kept columns' cross products. Each other column becomes a unit vector of its own."""
    mask = kept[..., None, :]
    stand_ins = np.eye(kept.shape[-1]) * ~mask
    stacked = np.concatenate([np.where(mask, columns, 0), stand_ins], -2)
    triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
    return 2 * np.log(abs(triangle.diagonal(axis1=-2, axis2=-1))).sum(-1)


def _of_columns(problem: Problem) -> tuple[BoolArray, FloatArray]:
    """Whether each column varies, and its factor as a term of its own."""
    first, lengths = int(problem.intercept), problem.moments.x_part(problem.lengths)
    varies = ~np.isnan(problem.slopes)
    if problem.any_aliased:
        varies |= lengths > problem.geometry.noise_x
    factors = (lengths * problem.spreads[..., first:]) ** 2
    return varies, np.where(problem.estimable[..., first:], factors, np.inf)


def _of_term(problem: Problem, columns: IntArray) -> tuple[PerMember, PerMember]:
    """Its rank and its factor."""
    moments, geometry = problem.moments, problem.geometry
    kept = ~np.isnan(moments.of_design(problem.slopes))[..., columns]
    lengths = unit_of(problem.lengths[..., None, columns])
    factor = np.exp(
        _log_determinant(geometry.reduced[..., columns] / lengths, kept)
        + _log_determinant(transposed(geometry.whitener)[..., columns] * lengths, kept)
    )
    if not problem.any_aliased:
        return len(columns), factor
    rank = problem.subset(columns).rank
    others = problem.subset(np.delete(np.arange(moments.predictors), columns))
    return rank, where(problem.rank - others.rank < rank, np.inf, factor)


def inflation_factors(problem: Problem, design: Design) -> tuple[IntArray, FloatArray]:
    """Each term's own rank and its factor, shaped (..., terms). The factor is infinite if the other
    terms reproduce some part of the term, and NaN if the term is constant."""
    columns, sizes = design.layout()
    bounds = bounds_of(sizes)
    firsts = columns[bounds[:-1]]
    with quietly():
        varies, singly = _of_columns(problem)
        ranks, factors = integers(varies[..., firsts]), singly[..., firsts]
        for t in np.flatnonzero(sizes > 1):
            ranks[..., t], factors[..., t] = _of_term(problem, columns[bounds[t] : bounds[t + 1]])
        return ranks, np.where(ranks > 0, np.maximum(factors, 1), np.nan)
