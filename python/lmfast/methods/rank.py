"""Tells the user when columns are aliased, or members of a batch are degenerate."""

import numpy as np

from lmfast.core.errors import RankWarning, listed, warn
from lmfast.core.numerics import EPSILON, AnyArray, PerMember
from lmfast.core.problem import Problem
from lmfast.data.design import Design

_STATUSES = np.array(["empty", "saturated", "aliased", "exact", "ok"])


def status_of(problem: Problem) -> PerMember:
    tests = [
        problem.nobs == 0,
        problem.df_resid == 0,
        problem.has_aliased,
        problem.residual == 0,
    ]
    status = _STATUSES[np.select(tests, range(4), 4)]
    return status if status.ndim else str(status)


def count_statuses(status: AnyArray) -> str:
    counts = ((name, np.count_nonzero(status == name)) for name in _STATUSES[::-1])
    return ", ".join(f"{count:,} {name}" for name, count in counts if count)


def constant_hint(problem: Problem, design: Design) -> str:
    """For those who add a column of ones, as statsmodels needs. Empty if there is none."""
    if not (problem.intercept and problem.any_aliased and np.any(telling := problem.nobs > 1)):
        return ""
    moments, members = problem.moments, np.atleast_1d(telling)
    if not np.isnan(np.atleast_2d(problem.slopes))[members].all(axis=0).any():
        return ""
    shape = len(members), moments.predictors
    flat = np.broadcast_to(~problem.varies[..., : moments.predictors], shape)[members]
    means = np.broadcast_to(moments.x_part(moments.high), shape)[members]
    constant = (flat & (means != 0) & np.isclose(means, means[0], atol=0)).all(axis=0)
    if not constant.any():
        return ""
    return (
        f"The column {design.names[constant.argmax()]!r} is constant, and lmfast adds an intercept "
        "itself. Leave the column out, or pass intercept=False."
    )


def warn_of_aliasing(
    problem: Problem, design: Design, outcome: str = "Their coefficients are NaN."
) -> None:
    """``design`` may have further columns after the problem's."""
    short = problem.has_aliased
    if problem.moments.shape:
        if count := np.count_nonzero(short & (problem.nobs > 0)):
            warn(
                f"{count:,} of {short.size:,} fits have aliased columns (status: "
                f"{count_statuses(status_of(problem))}). {outcome} "
                f"{constant_hint(problem, design)}".rstrip(),
                RankWarning,
            )
    elif short:
        aliased = np.flatnonzero(np.isnan(problem.slopes))
        names = listed(design.names[j] for j in aliased)
        message = f"Aliased columns, which add nothing to those before them: {names}. {outcome}"
        if hint := constant_hint(problem, design):
            message += f" {hint}"
        if problem.absorbs:
            gone = aliased[problem.lengths[aliased] <= problem.geometry.noise_x[aliased]]
            if len(gone):
                message += (
                    f" The absorbed effects alone explain {listed(design.names[j] for j in gone)}, "
                    "as they do any column that is constant within a factor's levels."
                )
        if problem.df_resid == 0:
            message += f" There are only {problem.nobs:,.0f} rows."
        elif (problem.roundoff > EPSILON).any():
            finest = np.full_like(problem.roundoff, EPSILON)
            as_doubles = Problem(problem.centred, finest, problem.intercept, problem.tol)
            if as_doubles.rank > problem.rank:
                message += (
                    " What is left of some is within the rounding of float32 or float16 storage;"
                    " pass float64 data to keep them."
                )
        warn(message, RankWarning)
