"""What a model says of rows before it is trusted: held-out predictions, and distances."""

import numpy as np

from lmfast.core.errors import check_number
from lmfast.core.numerics import FloatArray, IntArray, PerMember, along, integers, norm, pick
from lmfast.core.progress import Progress
from lmfast.data.request import Data, Missing
from lmfast.data.rows import Rows
from lmfast.data.weights import weigh
from lmfast.methods.components import Components
from lmfast.methods.distances import Laws, measure
from lmfast.methods.held_out import HeldOut, Validation
from lmfast.methods.joint import JointPls
from lmfast.methods.models import Models
from lmfast.report.table import Table
from lmfast.results.path_components import PathComponents
from lmfast.results.stats import summary_of
from lmfast.results.tabulating import row_table, stacked
from lmfast.sources.chunk import Chunk
from lmfast.sources.folds import Folds
from lmfast.sources.passes import Summarise
from lmfast.sources.source import have_same_rows

# Shares by which rounding may move a root mean squared error: of itself, and of a column's spread.
_OF_ERROR, _OF_SPREAD = 1e-6, 1e-9


def _validation_of(path: PathComponents) -> Validation:
    if path._errors is None:
        raise ValueError("held_out needs cross-validation. Make the path with cv=.")
    if path._validation is None and isinstance(path._models, JointPls):
        raise ValueError(
            "Joint folds need every response. Call held_out on the whole batch, and take a column."
        )
    if path._validation is None:
        raise ValueError("This path was saved without its folds. Fit it again.")
    if path._stats._effects is not None:
        raise ValueError(
            "With absorbed factors a fold leaves out whole levels, whose effects it cannot "
            "predict. Put the factors among the terms."
        )
    if path._keys is not None and path._keys.kind != "response":
        raise ValueError(
            "held_out takes one group at a time. Pass its rows to models.get(key).held_out."
        )
    if path._procedure is not None and path._procedure.stopped:
        raise ValueError(
            "time_limit stopped this search, so its folds cannot be repeated. Raise the limit."
        )
    return path._validation


def _labels(plan: Validation, rows: Rows, cv: Data) -> IntArray | None:
    """Each row's code, if the folds were labels."""
    if plan.folds != "labels":
        if cv is not None:
            raise ValueError("cv= is for a path whose folds were labels. Leave it out.")
        return None
    if cv is None and isinstance(plan.labels, np.ndarray):
        if len(plan.labels) != rows.count:
            raise _other_rows()
        return integers(plan.labels)
    if cv is None and plan.labels not in (rows.frame or ()):
        raise ValueError("held_out needs each row's fold. Pass the same labels as cv=.")
    return rows.side_levels(plan.labels if cv is None else cv, "cv").codes


def _other_rows() -> ValueError:
    return ValueError(
        "These are not the rows and weights that were fitted. For new rows, use predict."
    )


def held_out(
    path: PathComponents, index: PerMember, X: Data, y: Data, weights: Data, freq: Data, cv: Data
) -> FloatArray:
    plan, rows = _validation_of(path), path._apply(X, y, response=True).rows
    weigh(rows, path._side("weights", weights, rows), path._side("freq", freq, rows))
    path._check_weighting(rows.weighting, "path")
    rows.check_own_weights()
    codes = _labels(plan, rows, cv)
    if codes is not None and codes.min(initial=0) < 0:
        rows = rows.without(codes < 0).but(drop=True)
    if path._keys is None or (path._problem.moments.shared and Chunk(rows).responses_are_alike()):
        return _together(path, plan, index, rows, codes).T
    if isinstance(path._models, JointPls):
        if rows.own_weights is not None:  # the fit found its columns to be the same
            rows = rows.but(weights=rows.response(0).weights)
        return _together(path, plan, index, rows, codes).T
    values = np.empty((rows.count, len(path)))
    with Progress("predicting each response") as progress:
        for j in range(len(path)):
            progress.show(j, len(path))
            member = path._take(j)
            own = min(index[j], len(member) - 1)
            values[:, j] = _together(member, plan, own, rows.response(j), codes)
    return values


def _together(
    path: PathComponents, plan: Validation, index: PerMember, rows: Rows, codes: IntArray | None
) -> FloatArray:
    """For one response, or for several that are alike in their rows."""
    if not have_same_rows(summary_of(path._stats), Summarise().on(Chunk(rows))):
        raise _other_rows()
    values = np.full((*path._problem.moments.shape, rows.count), np.nan)
    chosen, index = np.greater_equal(index, 0), np.maximum(index, 0)
    if not chosen.any() or np.isnan(path.cv_rmse).all():
        return values
    places, is_loo = np.flatnonzero(rows.counts()), plan.folds == "loo"
    method = path._method(is_loo)
    counted = rows.take(places).but(drop=False)
    refits = HeldOut(method, path._models, counted)
    if is_loo:
        values[..., places] = refits.one_by_one(index)
    else:
        dealer = Folds(None if isinstance(plan.folds, str) else plan.folds, path._seed)
        folds = dealer.deal(integers([len(places)])) if codes is None else codes[places]
        y, weights = rows.y_values().T[..., places], counted.total_weights()
        if not np.ptp(folds):
            raise _other_folds()
        values[..., places] = refits.by_folds(folds, index)
        # Near a training set's rank, rounding alone can move a model's errors further than is
        # allowed. The simplest model then tells whether the folds are the same.
        if not _give_cv_rmse(path, index, y - values[..., places], weights):
            simplest = np.full_like(index, _simplest(path._models))
            if not _give_cv_rmse(path, simplest, y - refits.by_folds(folds, simplest), weights):
                raise _other_folds()
    return np.where(along(chosen), values, np.nan)


def _simplest(models: Models) -> int:
    """The smallest or most penalised model that has a slope."""
    complexity = models.size if models.penalty is None else -models.penalty
    return int(np.where(models.size > 0, complexity, np.inf).argmin())


def _give_cv_rmse(
    path: PathComponents, index: PerMember, errors: FloatArray, weights: FloatArray
) -> bool:
    problem = path._problem
    reported = pick(path.cv_rmse, index)
    found = norm(errors * np.sqrt(weights / weights.sum()))
    moments = problem.moments
    noise = problem.rounding + _OF_SPREAD * problem.lengths
    # Large slopes that cancel magnify their columns' rounding.
    of_x = (abs(path._models.slopes_at(index)) * moments.x_part(noise)).sum(axis=-1)
    slack = (moments.y_part(noise) + of_x) / moments.weight**0.5
    return bool(np.all(abs(found - reported) <= _OF_ERROR * reported + slack))


def _other_folds() -> ValueError:
    return ValueError(
        "These rows do not give the path's cv_mse, so their folds are not the path's. Pass "
        "them in the order in which they were fitted. Folds that were dealt over chunks "
        "cannot be dealt again: give such a path a column of labels as cv=."
    )


def measurable(path: PathComponents) -> Components:
    """The components of a path that has distances."""
    components = path._components()
    if isinstance(components, JointPls) and path._keys is None:
        raise ValueError(
            "The limits of joint components need every response. Call distances on the whole batch."
        )
    if not path._problem.intercept:
        raise ValueError(
            "Distances are measured from the columns' means, so they need an intercept and no "
            "absorbed factors."
        )
    return components.with_one_design() if isinstance(components, JointPls) else components


def distance_table(
    path: PathComponents, size: int, laws: Laws, X: Data, level: float, missing: Missing | None
) -> Table:
    if check_number("level", level, below=1) < 0.5:
        raise ValueError(
            f"level is {level:g}, but it is the share of normal rows that pass, and must be at "
            f"least 0.5. To flag that share, pass level={1 - level:g}."
        )
    components, rows = measurable(path), path._apply(X, missing=missing).rows
    t2, q = measure(components, size, rows)
    t2_limit, q_limit = laws.limits(level)
    outlier = (t2 > t2_limit) | (q > q_limit)
    columns = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit, "outlier": outlier}
    note = (
        f"{outlier.sum():,} of {len(q):,} rows are beyond a limit, as about "
        f"{100 * (1 - level):.3g}% of new normal rows would be."
    )
    title = f"Distances from {size} components: {path._stats._subject}"
    return row_table(rows, None, stacked(None, columns), title, [note], figure="distances")
