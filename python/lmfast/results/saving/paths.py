"""The records of paths and their models, which hold what a search or a cross-validation found."""

import dataclasses
from typing import Any

import numpy as np

from lmfast.core.problem import Problem
from lmfast.methods import recipes
from lmfast.methods.components import Pcr, Pls
from lmfast.methods.crossval import Errors
from lmfast.methods.held_out import Validation
from lmfast.methods.joint import JointPls
from lmfast.methods.lasso import ElasticNet, Lasso
from lmfast.methods.models import Models, Noise, Sweep
from lmfast.methods.noise import NoiseFrom
from lmfast.methods.ridge import Ridge
from lmfast.methods.rules import Rule
from lmfast.methods.search_df import Spent
from lmfast.methods.separate import Separate, each_member
from lmfast.methods.subsets import Subsets
from lmfast.results.model import Model
from lmfast.results.path import ModelPath
from lmfast.results.saving.fits import read_problem, write_problem
from lmfast.results.saving.record import Layout, Record, expect, within
from lmfast.results.stats import SufficientStats

# Each array's axes: b is the batch, if any; p the predictors; m the models; d the components.
_NOISE = {"sigma": "", "df": "", "residual": "", "fallback": ""}
_ERRORS = {"mse": "bm", "se": "bm", "unit": "b"}
_SPENT = {"df": "m", "df_se": "m", "variance": "m"}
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


def _layout(method: str, problem: Problem) -> Layout:
    if not problem.moments.shape:
        return _METHODS[method][1]
    expect(method in _BATCHES, "its method has no batches")
    return _BATCHES[method]


def _write_models(record: Record, models: Models, part: str = "models") -> None:
    kind = models.kind if isinstance(models, Separate) else type(models)
    names = {known: name for name, (known, _) in _METHODS.items()}
    method = next(names[base] for base in kind.__mro__ if base in names)
    record.header["method"] = method
    if not isinstance(models, Separate):
        record.put_fields(part, models, _layout(method, models.problem))
        return
    record.put_fields("shared", models, _shared_layout(method))
    for i, member in enumerate(models.members):
        _write_models(record, member, f"models{i}")


def _shared_layout(method: str) -> Layout:
    """What members with their own designs have in common."""
    return {name: "m" for name in ("size", "penalty") if name in _METHODS[method][1]}


def _write_procedure(record: Record, procedure: recipes.Procedure) -> None:
    recipe = procedure.recipe
    record.header["procedure"] = {
        "function": next(name for name, kind in recipes.RECIPES.items() if type(recipe) is kind),
        "settings": record.encode(dataclasses.asdict(recipe)),
        "seed": procedure.seed,
        "stopped": procedure.stopped,
    }


def _read_procedure(record: Record) -> recipes.Procedure | None:
    if "procedure" not in record.header:
        return None
    stored = record.field("procedure", dict)
    expect(stored["function"] in recipes.RECIPES, "'function' is unknown")
    expect(type(stored["seed"]) is int and stored["seed"] >= 0, "'seed' is not a count")
    expect(type(stored["stopped"]) is bool, "'stopped' is not a flag")
    recipe = recipes.RECIPES[stored["function"]](**record.decode(stored["settings"]))
    return recipes.Procedure(recipe, stored["seed"], stored["stopped"])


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
        are_codes = codes.ndim == 1 and codes.dtype.kind == "i" and within(codes, -1, 2**31)
        expect(are_codes, "'cv_labels' is not codes")
        plan = plan._replace(labels=codes.copy())
    return plan


def write_path(record: Record, path: ModelPath) -> None:
    models, (sigma2, sigma2_at) = path._models, path._noise_from
    write_problem(record, path._problem, path._reading)
    _write_models(record, models)
    record.put_fields("noise", models.noise, _NOISE)
    record.put_fields("cv", path._errors, _ERRORS)
    if models.searched and "_spent" in vars(path):
        record.put_fields("search", path._spent, _SPENT)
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
    method = record.field("method", str)
    kind, fields = _METHODS[method][0], record.fields("shared", _shared_layout(method))
    size = fields["size"]
    expect(len(size) and within(size, 0, problem.moments.predictors + 1), "bad sizes")
    expect(all(len(one.size) <= len(size) for one in members), "a member has too many models")
    pattern = kind.__new__(kind)
    vars(pattern).update(fields | _read_traits(record), title=record.field("title", str))
    return Separate(problem, members, pattern)


def _read_traits(record: Record) -> dict[str, Any]:
    return {name: record.field(name, bool) for name in _TRAITS}


def _read_models(record: Record, problem: Problem, part: str = "models") -> Models:
    method, title = record.field("method", str), record.field("title", str)
    kind, fields = _METHODS[method][0], record.fields(part, _layout(method, problem))
    traits = _read_traits(record)
    p, size = problem.moments.predictors, fields["size"]
    expect(len(size) and within(size, 0, len(fields.get("order", range(p))) + 1), "bad sizes")
    if kind is Sweep:
        order = fields["order"]
        expect(within(order, 0, p) and len(set(order)) == len(order), "its order is not of columns")
        models: Models = Sweep(problem, order, size, title, traits["fixed_order"])
    else:
        expect(not problem.moments.members or kind is JointPls, "its members share no design")
        steps = fields.get("spreads", size[1:])
        expect(steps.shape[-1] == len(size) - 1, "it lacks some components")
        models = kind.__new__(kind)
    vars(models).update(fields | traits, problem=problem, title=title)
    if "noise_sigma" in record.arrays:
        models.noise = Noise(**record.fields("noise", _NOISE))
    if "models_bounds" in record.arrays:
        models.bounds = record.array("models_bounds", np.float64, "m")
    return models


def read_path(record: Record, stats: SufficientStats) -> ModelPath:
    problem, reading = read_problem(record, stats)
    read = _read_separate if "shared_size" in record.arrays else _read_models
    models = read(record, problem)
    folds = record.field("folds", str | None)
    errors = None if folds is None else Errors(**record.fields("cv", _ERRORS), folds=folds)
    noise_from = NoiseFrom(
        record.field("sigma2", float | None), record.field("sigma2_at", int | None)
    )
    path = ModelPath(
        stats,
        models,
        record.choice("rule", Rule),
        noise_from,
        errors,
        reading,
        _read_procedure(record),
        _read_validation(record),
    )
    if "search_df" in record.arrays:
        path._set(_spent=Spent(**record.fields("search", _SPENT)))
    return path


def write_model(record: Record, model: Model) -> None:
    record.arrays["index"] = np.asarray(model.index, np.int64)
    record.header["chosen_by"] = model._rule
    if model._weights is not None:
        record.arrays["weights"] = model._weights


def read_model(record: Record, path: ModelPath) -> Model:
    record.axes["b"] = path._problem.moments.shape
    index = record.array("index", np.int64, "b")
    expect(within(index, -1, len(path._models.size)), "'index' is not a place in its path")
    record.axes["m"] = path._models.size.shape
    weights = record.array("weights", np.float64, "bm") if "weights" in record.arrays else None
    return Model(path, index, record.choice("chosen_by", Rule, optional=True), weights)
