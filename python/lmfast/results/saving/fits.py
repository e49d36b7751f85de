"""The records of fits and predictors. What follows from the statistics is computed again."""

import numpy as np

from lmfast.core.frozen import seal
from lmfast.core.problem import Problem
from lmfast.data.request import Missing, Reading
from lmfast.methods.moderation import Prior
from lmfast.methods.robust import Kind, Robust
from lmfast.results.fit import Fit
from lmfast.results.predictor import Plane, Predictor, Relations, blank_moments
from lmfast.results.saving.effects import read_effects, write_effects
from lmfast.results.saving.record import Record, expect, is_list_of
from lmfast.results.saving.statistics import (
    read_design,
    read_keys,
    read_label,
    read_threads,
    write_design,
    write_keys,
    write_label,
)
from lmfast.results.stats import SufficientStats

# Each array's axes: b is the batch, if any, and p the predictors.
_ROBUST = {"meat": "bss", "outliers": "bsc", "blind": "bse", "df": "b", "lags": "b", "floor": "b"}
_PRIOR = {"df": "", "sigma": "b", "pooled_df": ""}
_PLANE = {"centre": "bp", "level": "b", "slopes": "bp"}
_RELATIONS = {"probe": "bq", "spreads": "bq"}


def write_problem(record: Record, problem: Problem, reading: Reading) -> None:
    record.header |= {
        "fitted_intercept": bool(problem.intercept),
        "tol": float(problem.tol),
        "fitted_threads": problem.threads and int(problem.threads),
        "missing": reading.missing,
        "named_columns": dict(reading.columns),
    }
    if reading.dropped is not None:
        record.arrays["unclustered"] = np.asarray(reading.dropped, np.int64)


def read_problem(record: Record, stats: SufficientStats) -> tuple[Problem, Reading]:
    record.axes |= {"b": stats._moments.shape, "p": (stats._moments.predictors,)}
    intercept, tol = record.field("fitted_intercept", bool), record.field("tol", float)
    expect(not (intercept and stats._effects), "it has both an intercept and absorbed effects")
    expect(0 <= tol < 1, "'tol' is not between 0 and 1")
    threads, columns = read_threads(record, "fitted_threads"), record.field("named_columns", dict)
    expect(is_list_of(str, [*columns.values()]), "'named_columns' is not text")
    dropped = record.array("unclustered", np.int64, "u") if "unclustered" in record.arrays else None
    return (
        Problem(stats._moments, stats._design.roundoff, intercept, tol, threads),
        Reading(record.choice("missing", Missing), columns, dropped),
    )


def write_fit(record: Record, fit: Fit) -> None:
    write_problem(record, fit._problem, fit._reading)
    record.put_fields("robust", fit._robust, _ROBUST)
    record.put_fields("prior", fit._prior, _PRIOR)
    record.header |= {"cov": fit._robust and fit._robust.kind, "selected": fit._selected}
    if fit._last_residual is not None:
        record.arrays["last_residual"] = np.asarray(fit._last_residual)


def read_fit(record: Record, stats: SufficientStats) -> Fit:
    problem, reading = read_problem(record, stats)
    robust, last = None, None
    if cov := record.choice("cov", Kind, optional=True):
        record.axes["s"] = (1 + min(problem.moments.predictors, problem.moments.depth),)
        robust = Robust(cov, **record.fields("robust", _ROBUST))
    if "last_residual" in record.arrays:
        last = seal(record.array("last_residual", np.float64, "b"))
    selected = record.field("selected", bool)
    return Fit(stats, problem, reading, robust, last, selected, _read_prior(record))


def _read_prior(record: Record) -> Prior | None:
    if "prior_df" not in record.arrays:
        return None
    trend = record.arrays["prior_sigma"].ndim
    prior = Prior(**record.fields("prior", _PRIOR if trend else _PRIOR | {"sigma": ""}))
    expect(prior.df > 0 and prior.pooled_df > 0, "its prior has no degrees of freedom")
    expect(not np.any(prior.sigma < 0), "its prior's scale is negative")
    return prior._replace(df=float(prior.df))


def write_predictor(record: Record, predictor: Predictor) -> None:
    write_design(record, predictor._design)
    write_keys(record, predictor._keys)
    write_label(record, predictor._label)
    record.put_fields("plane", predictor._plane, _PLANE)
    record.put_fields("relations", predictor._relations, _RELATIONS)
    record.arrays |= {"coef": predictor.coef, "used": predictor._used}
    if predictor._effects is not None:
        write_effects(record, predictor._effects)
    threads = predictor._threads
    record.header |= {"missing": predictor._missing, "threads": threads and int(threads)}


def read_predictor(record: Record, base: None) -> Predictor:
    design, keys = read_design(record), read_keys(record)
    p, used = len(design.names), record.array("used", np.bool_, "a")
    expect(used.sum() == p, "'used' does not match its columns")
    absorbs = "absorbed" in record.header
    record.axes |= {"k": (p + (design.intercept and not absorbs),), "q": (1 + p,)}
    has_relations = "relations_probe" in record.arrays
    return Predictor(
        design,
        keys,
        used,
        record.array("coef", np.float64, "bk"),
        Plane(**record.fields("plane", _PLANE)),
        Relations(**record.fields("relations", _RELATIONS)) if has_relations else None,
        record.choice("missing", Missing),
        read_threads(record, "threads"),
        read_label(record),
        read_effects(record, blank_moments(keys), keys) if absorbs else None,
    )
