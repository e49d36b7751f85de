"""The records of fits, paths, models and predictors.

They hold what a search or a pass over the rows found. What follows from the statistics alone is
computed again.
"""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from lmfast.core.frozen import seal
from lmfast.core.problem import Problem
from lmfast.data.request import Missing, Reading
from lmfast.methods import recipes
from lmfast.methods.components import Pcr, Pls
from lmfast.methods.crossval import Errors
from lmfast.methods.held_out import Validation
from lmfast.methods.joint import JointPls
from lmfast.methods.lasso import ElasticNet, Lasso
from lmfast.methods.models import Models, Noise, Sweep
from lmfast.methods.moderation import Prior
from lmfast.methods.ridge import Ridge
from lmfast.methods.robust import Kind, Robust
from lmfast.methods.rules import Rule
from lmfast.methods.search_df import Spent
from lmfast.methods.separate import Separate, each_member
from lmfast.methods.subsets import Subsets
from lmfast.results.fit import Fit
from lmfast.results.model import Model
from lmfast.results.path import ModelPath
from lmfast.results.predictor import Plane, Predictor, Relations, blank_moments
from lmfast.results.saving.effects import read_effects, write_effects
from lmfast.results.saving.record import Record, are_names, expect, is_list_of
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

# Each array's axes: b is the batch, if any; p the predictors; m the models; d the components.
Layout = Mapping[str, str]
_ROBUST = {"meat": "bss", "outliers": "bsc", "blind": "bse", "df": "b", "lags": "b", "floor": "b"}
_PRIOR = {"df": "", "sigma": "b", "pooled_df": ""}
_NOISE = {"sigma": "", "df": "", "residual": "", "fallback": ""}
_ERRORS = {"mse": "bm", "se": "bm", "unit": "b"}
_SPENT = {"df": "m", "df_se": "m", "variance": "m"}
_PLANE = {"centre": "bp", "level": "b", "slopes": "bp"}
_RELATIONS = {"probe": "bq", "spreads": "bq"}
_FITTED = {"size": "m", "df": "m", "residual": "m"}
_COMPONENTS = {"scales": "p", "weights": "pd", "loadings": "pd", "basis": "pd"}
_COMPONENTS |= {"spreads": "d", "effects": "d"}
_METHODS: dict[str, tuple[type[Models], Layout]] = {
    "sweep": (Sweep, {"order": "o", "size": "m"}),
    "subsets": (Subsets, _FITTED | {"slopes": "mp", "columns": "mp"}),
    "pcr": (Pcr, _FITTED | _COMPONENTS),
    "pls": (Pls, _FITTED | _COMPONENTS | {"effective_df": "m", "trace": "m"}),
    "joint_pls": (JointPls, _FITTED | _COMPONENTS | {"trace": "m"}),
    "ridge": (Ridge, _FITTED | {"slopes": "mp", "penalty": "m", "noise_df": "m"}),
    "elastic_net": (ElasticNet, _FITTED | {"slopes": "mp", "penalty": "m", "noise_df": "m"}),
    "lasso": (Lasso, _FITTED | {"slopes": "mp", "penalty": "m"}),
}
# For many responses that share a design.
_BATCHES: dict[str, Layout] = {
    "sweep": _METHODS["sweep"][1],
    "ridge": {"size": "m", "residual": "bm", "penalty": "m"}
    | {"basis": "pd", "singular": "d", "effects": "bd"},
    "pcr": {**_METHODS["pcr"][1], "effects": "bd", "residual": "bm"},
    "pls": {
        name: axes if name in ("size", "scales") else "b" + axes
        for name, axes in _METHODS["pls"][1].items()
    },
    "joint_pls": {**_METHODS["joint_pls"][1], "effects": "bd", "residual": "bm"},
}
_TRAITS = "nested", "fixed_order", "ends_in_choice", "by_rank"
_TYPES = {"size": np.int64, "order": np.int64, "lags": np.int64}
_TYPES |= {"columns": np.bool_, "fallback": np.bool_}  # type: ignore[dict-item]


def _write(record: Record, part: str, source: object, layout: Layout) -> None:
    for name in layout if source is not None else ():
        values = getattr(source, name)
        record.arrays[f"{part}_{name}"] = np.asarray(values, _TYPES.get(name, np.float64))


def _read(record: Record, part: str, layout: Layout) -> dict[str, Any]:
    return {
        name: record.array(f"{part}_{name}", _TYPES.get(name, np.float64), axes)
        for name, axes in layout.items()
    }


def _choice(record: Record, name: str, choices: Any, optional: bool = False) -> Any:
    value = record.header[name]
    expect(value in get_args(choices) or (optional and value is None), f"{name!r} is unknown")
    return value


def _within(places: Any, least: int, end: int) -> bool:
    return bool(np.all((least <= places) & (places < end)))


def _write_problem(record: Record, problem: Problem, reading: Reading) -> None:
    record.header |= {
        "fitted_intercept": bool(problem.intercept),
        "tol": float(problem.tol),
        "fitted_threads": problem.threads and int(problem.threads),
        "missing": reading.missing,
        "named_columns": dict(reading.columns),
    }
    if reading.dropped is not None:
        record.arrays["unclustered"] = np.asarray(reading.dropped, np.int64)


def _read_problem(record: Record, stats: SufficientStats) -> tuple[Problem, Reading]:
    record.axes |= {"b": stats._moments.shape, "p": (stats._moments.predictors,)}
    intercept, tol = record.field("fitted_intercept", bool), record.field("tol", float)
    expect(not (intercept and stats._effects), "it has both an intercept and absorbed effects")
    expect(0 <= tol < 1, "'tol' is not between 0 and 1")
    threads, columns = read_threads(record, "fitted_threads"), record.field("named_columns", dict)
    expect(is_list_of(str, [*columns.values()]), "'named_columns' is not text")
    dropped = record.array("unclustered", np.int64, "u") if "unclustered" in record.arrays else None
    return (
        Problem(stats._moments, stats._design.roundoff, intercept, tol, threads),
        Reading(_choice(record, "missing", Missing), columns, dropped),
    )


def write_fit(record: Record, fit: Fit) -> None:
    _write_problem(record, fit._problem, fit._reading)
    _write(record, "robust", fit._robust, _ROBUST)
    _write(record, "prior", fit._prior, _PRIOR)
    record.header |= {"cov": fit._robust and fit._robust.kind, "selected": fit._selected}
    if fit._last_residual is not None:
        record.arrays["last_residual"] = np.asarray(fit._last_residual)


def read_fit(record: Record, stats: SufficientStats) -> Fit:
    problem, reading = _read_problem(record, stats)
    robust, last = None, None
    if cov := _choice(record, "cov", Kind, optional=True):
        record.axes["s"] = (1 + min(problem.moments.predictors, problem.moments.depth),)
        robust = Robust(cov, **_read(record, "robust", _ROBUST))
    if "last_residual" in record.arrays:
        last = seal(record.array("last_residual", np.float64, "b"))
    selected = record.field("selected", bool)
    return Fit(stats, problem, reading, robust, last, selected, _read_prior(record))


def _read_prior(record: Record) -> Prior | None:
    if "prior_df" not in record.arrays:
        return None
    trend = record.arrays["prior_sigma"].ndim
    prior = Prior(**_read(record, "prior", _PRIOR if trend else _PRIOR | {"sigma": ""}))
    expect(prior.df > 0 and prior.pooled_df > 0, "its prior has no degrees of freedom")
    expect(not np.any(prior.sigma < 0), "its prior's scale is negative")
    return prior


def _layout(method: str, problem: Problem) -> Layout:
    if not problem.moments.shape:
        return _METHODS[method][1]
    expect(method in _BATCHES, "its method has no batches")
    return _BATCHES[method]


def _write_models(record: Record, models: Models, part: str = "models") -> None:
    kind = models.kind if isinstance(models, Separate) else type(models)
    method = next(name for name, (known, _) in _METHODS.items() if kind is known)
    record.header["method"] = method
    if not isinstance(models, Separate):
        _write(record, part, models, _layout(method, models.problem))
    elif not models.members:
        _write(record, "empty", models, _shared_layout(method))
    else:
        for i, member in enumerate(models.members):
            _write_models(record, member, f"models{i}")


def _shared_layout(method: str) -> Layout:
    """What members with their own designs have in common, and so is left when there are none."""
    return {name: "m" for name in ("size", "penalty") if name in _METHODS[method][1]}


def _write_procedure(record: Record, procedure: recipes.Procedure) -> None:
    settings = record.encode(procedure.settings)
    record.header["procedure"] = procedure._replace(settings=settings)._asdict()


def _read_procedure(record: Record) -> recipes.Procedure | None:
    if "procedure" not in record.header:
        return None
    stored = recipes.Procedure(**record.field("procedure", dict))
    recipe, settings = getattr(recipes, stored.recipe, None), record.decode(stored.settings)
    expect(isinstance(recipe, type) and issubclass(recipe, recipes.Recipe), "'recipe' is unknown")
    expect(isinstance(settings, dict) and are_names([*settings]), "'settings' lacks names")
    expect(type(stored.seed) is int and stored.seed >= 0, "'seed' is not a count")
    return stored._replace(settings=settings)


def _write_validation(record: Record, plan: Validation) -> None:
    if isinstance(plan.labels, np.ndarray):
        record.arrays["cv_labels"], plan = plan.labels, plan._replace(labels=None)
    record.header["validation"] = plan._asdict()


def _read_validation(record: Record) -> Validation | None:
    if "validation" not in record.header:
        return None
    plan = Validation(**record.field("validation", dict))
    is_count = type(plan.folds) is int and plan.folds > 1
    expect(is_count or plan.folds in ("loo", "labels"), "its folds are of no known kind")
    expect(isinstance(plan.labels, str | None), "'labels' is not text")
    if (codes := record.arrays.get("cv_labels")) is not None:
        are_codes = codes.ndim == 1 and codes.dtype.kind == "i" and _within(codes, -1, 2**31)
        expect(are_codes, "'cv_labels' is not codes")
        plan = plan._replace(labels=codes.copy())
    return plan


def write_path(record: Record, path: ModelPath) -> None:
    models, (sigma2, sigma2_at) = path._models, path._noise_from
    _write_problem(record, path._problem, path._reading)
    _write_models(record, models)
    _write(record, "noise", models.noise, _NOISE)
    _write(record, "cv", path._errors, _ERRORS)
    if models.searched and "_spent" in vars(path):
        _write(record, "search", path._spent, _SPENT)
    if path._procedure is not None:
        _write_procedure(record, path._procedure)
    if path._validation is not None:
        _write_validation(record, path._validation)
    if models.bounds is not None:
        record.arrays["models_bounds"] = models.bounds
    record.header |= {name: bool(getattr(models, name)) for name in _TRAITS} | {
        "title": models.title,
        "rule": path.rule,
        "sigma2": None if sigma2 is None else float(sigma2),
        "sigma2_at": None if sigma2_at is None else int(sigma2_at),
        "folds": path._errors and path._errors.folds,
    }


def _read_separate(record: Record, problem: Problem) -> Models:
    expect(problem.moments.members is not None, "its members have no statistics of their own")
    members = []
    for i, member in enumerate(each_member(problem)):
        members.append(_read_models(record, member, f"models{i}"))
        for axis in "md":
            record.axes.pop(axis, None)
    models = Separate(problem, members)
    record.axes["m"] = models.size.shape
    return models


def _read_empty(record: Record, problem: Problem) -> Models:
    expect(problem.moments.members == 0, "it lacks its members' models")
    method = record.field("method", str)
    kind, fields = _METHODS[method][0], _read(record, "empty", _shared_layout(method))
    size = fields["size"]
    expect(len(size) and _within(size, 0, problem.moments.predictors + 1), "bad sizes")
    pattern = kind.__new__(kind)
    vars(pattern).update(fields | _read_traits(record), title=record.field("title", str))
    return Separate(problem, [], pattern)


def _read_traits(record: Record) -> dict[str, Any]:
    return {name: record.field(name, bool) for name in _TRAITS}


def _read_models(record: Record, problem: Problem, part: str = "models") -> Models:
    method, title = record.field("method", str), record.field("title", str)
    kind, fields = _METHODS[method][0], _read(record, part, _layout(method, problem))
    traits = _read_traits(record)
    p, size = problem.moments.predictors, fields["size"]
    expect(len(size) and _within(size, 0, len(fields.get("order", range(p))) + 1), "bad sizes")
    if kind is Sweep:
        order = fields["order"]
        expect(
            _within(order, 0, p) and len(set(order)) == len(order), "its order is not of columns"
        )
        models: Models = Sweep(problem, order, size, title, traits["fixed_order"])
    else:
        expect(not problem.moments.members or kind is JointPls, "its members share no design")
        steps = fields.get("spreads", size[1:])
        expect(steps.shape[-1] == len(size) - 1, "it lacks some components")
        models = kind.__new__(kind)
    vars(models).update(fields | traits, problem=problem, title=title)
    if "noise_sigma" in record.arrays:
        models.noise = Noise(**_read(record, "noise", _NOISE))
    if "models_bounds" in record.arrays:
        models.bounds = record.array("models_bounds", np.float64, "m")
    return models


def read_path(record: Record, stats: SufficientStats) -> ModelPath:
    problem, reading = _read_problem(record, stats)
    if "models0_size" in record.arrays:
        models = _read_separate(record, problem)
    elif "empty_size" in record.arrays:
        models = _read_empty(record, problem)
    else:
        models = _read_models(record, problem)
    folds = record.field("folds", str | None)
    errors = None if folds is None else Errors(**_read(record, "cv", _ERRORS), folds=folds)
    noise_from = record.field("sigma2", float | None), record.field("sigma2_at", int | None)
    path = ModelPath(
        stats,
        models,
        _choice(record, "rule", Rule),
        noise_from,
        errors,
        reading,
        _read_procedure(record),
        _read_validation(record),
    )
    if "search_df" in record.arrays:
        path._set(_spent=Spent(**_read(record, "search", _SPENT)))
    return path


def write_model(record: Record, model: Model) -> None:
    record.arrays["index"] = np.asarray(model.index, np.int64)
    record.header["chosen_by"] = model._rule
    if model._weights is not None:
        record.arrays["weights"] = model._weights


def read_model(record: Record, path: ModelPath) -> Model:
    record.axes["b"] = path._problem.moments.shape
    index = record.array("index", np.int64, "b")
    expect(_within(index, -1, len(path._models.size)), "'index' is not a place in its path")
    record.axes["m"] = path._models.size.shape
    weights = record.array("weights", np.float64, "bm") if "weights" in record.arrays else None
    return Model(path, index, _choice(record, "chosen_by", Rule, optional=True), weights)


def write_predictor(record: Record, predictor: Predictor) -> None:
    write_design(record, predictor._design)
    write_keys(record, predictor._keys)
    write_label(record, predictor._label)
    _write(record, "plane", predictor._plane, _PLANE)
    _write(record, "relations", predictor._relations, _RELATIONS)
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
        Plane(**_read(record, "plane", _PLANE)),
        Relations(**_read(record, "relations", _RELATIONS)) if has_relations else None,
        _choice(record, "missing", Missing),
        read_threads(record, "threads"),
        read_label(record),
        read_effects(record, blank_moments(keys), keys) if absorbs else None,
    )
