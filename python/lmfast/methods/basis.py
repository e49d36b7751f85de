"""An orthonormal basis of a screen's covariates, on which the core scans all the pairs."""

from typing import NamedTuple

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.core.numerics import EPSILON, FloatArray, norm
from lmfast.core.problem import Problem
from lmfast.data.columns import as_floats
from lmfast.data.rows import Rows
from lmfast.sources.reduction import moments_of

# The rank rule allows 1,024 roundings, and a problem's coordinate error counts 64.
_NOISE_PER_ERROR = 16
# Past this error one correction may not make the vectors orthonormal.
_MOST_ERROR = 1e-3


class Basis(NamedTuple):
    """All but ``aliased`` are as lmcore.h describes them for ``lm_scan``."""

    vectors: FloatArray
    roots: FloatArray
    repeats: FloatArray
    root_weight: float
    nobs: float
    intercept: bool
    error: float
    noise: float
    aliased: bool  # whether any covariate is


def basis_of(covariates: Rows, intercept: bool) -> Basis:
    """Of rows whose only columns are the covariates."""
    n, c = covariates.count, len(covariates.design.names)
    check_memory(3 * n * (c + 2), "The covariates' basis", "Use fewer covariates.")
    rows = covariates.but(
        arrays=[*covariates.arrays, np.broadcast_to(0.0, n)],
        x_arrays=len(covariates.arrays),
        responses=None,
        arguments=("covariates", "y"),
    )
    problem = Problem(moments_of(rows), rows.design.roundoff, intercept, 0, rows.threads)
    moments = problem.moments
    # The map gives the root of each row's weight, and then its coordinates. The response adds 0.
    directions = problem.coordinates[:, 1 - intercept : 1 + int(problem.rank)]
    matrix = np.column_stack([np.eye(c + 2, 1), np.pad(directions, ((0, 1), (0, 0)))])
    mapped = np.pad(np.nan_to_num(rows.project(moments.high, matrix)), ((0, 0), (0, -n % 8)))
    roots, vectors, repeats = mapped[0], mapped[1:], np.zeros(mapped.shape[1])
    repeats[:n] = np.where(roots[:n] > 0, 1 if rows.freq is None else as_floats(rows.freq), 0)
    error = float(problem.coordinate_error) + EPSILON * (64 + n**0.5)
    if not (problem.nobs and error < _MOST_ERROR):
        error = np.inf
    elif len(vectors):
        vectors = _orthonormal(vectors)

    stored = moments.x_part(problem.rounding)
    inherited = norm(np.fmax(stored * problem.spreads[int(intercept) :], 0))
    return Basis(
        vectors=vectors,
        roots=roots,
        repeats=repeats,
        root_weight=float(norm(roots)),
        nobs=float(problem.nobs),
        intercept=intercept,
        error=error,
        noise=float(inherited) + _NOISE_PER_ERROR * error,
        aliased=problem.any_aliased and problem.nobs > 0,
    )


def _orthonormal(vectors: FloatArray) -> FloatArray:
    """Cholesky QR of rows that are nearly so. einsum's bits do not depend on BLAS's threads."""
    root = np.linalg.cholesky(np.einsum("in,jn->ij", vectors, vectors))
    corrected: FloatArray = np.einsum("ij,jn->in", np.linalg.inv(root), vectors, order="C")
    return corrected
