"""Changes to a call that must not change its result. These compare lmfast with itself, and so
reach data that are beyond the reference's accuracy."""

import io
import pickle
from dataclasses import replace

import numpy as np

import lmfast
from crossing import refusals
from crossing.agreement import agree
from crossing.case import LEAST_SQUARES_PATHS, SEARCHES
from crossing.reference import Borderline

# netCDF's fill value, which has ruined many a mean.
_WILD = float(np.float32(9.97e36))
_SIMULATED = ("search_df", "search_df_se", "variance")
_OUTPUTS = {
    lmfast.Fit: "nobs status rank coef stderr tvalues rss r2 fvalue",
    lmfast.ModelPath: "nobs status size df coef rss r2 cv_mse cv_se " + " ".join(_SIMULATED),
    lmfast.Estimates: "nobs status df coef stderr tvalues",
    lmfast.SufficientStats: "nobs mean_x sxx sxy syy",
    lmfast.Risk: "size mse fit_mse expected_rss",
}


def _outputs(result):
    return {name: getattr(result, name) for name in _OUTPUTS[type(result)].split()}


def _same_bits(trial, other):
    for name, value in _outputs(trial.result).items():
        agree(name, getattr(other, name), value)


def _same(member, ours, theirs, without=()):
    """Of one member's outputs, to rounding."""
    for name in [name for name in ours if name not in without]:
        value = np.asarray(ours[name])
        if value.dtype.kind != "f":
            agree(name, theirs[name], value)
            continue
        unitless = name in ("r2", "fvalue", "tvalues", "search_df_se")
        scale = 1 if unitless else np.max(abs(value), where=np.isfinite(value), initial=1e-9)
        if name == "cv_se":  # the root of a difference of squares, where it is near 0
            scale = 10 * ours["cv_mse"] + 1e-9
        agree(name, theirs[name], value, 100 * member.tolerance, scale)


def _same_members(trial, other, without=(), y_unit=1.0):
    for member in trial.fitted:
        ours, theirs = (
            {name: member.own(value) for name, value in _outputs(result).items()}
            for result in (trial.result, other)
        )
        for name in theirs.keys() & {"rss", "cv_mse", "cv_se", "syy", "variance"}:
            theirs[name] = theirs[name] / y_unit**2
        if "coef" in without and np.ndim(ours.get("tvalues")) and trial.case.sample.fits_intercept:
            ours["tvalues"], theirs["tvalues"] = ours["tvalues"][1:], theirs["tvalues"][1:]
        _same(member, ours, theirs, without)


def members_equal_single_fits(trial):
    """Both the batch's own members, and calls on their rows alone."""
    for member in trial.fitted:
        ours = {name: member.own(value) for name, value in _outputs(trial.result).items()}
        if trial.case.function in ("pcr", "pls"):  # alone, it does not repeat its last model
            count = len(trial.result[member.index])
            ours = {name: own[:count] if np.ndim(own) else own for name, own in ours.items()}
        _same(member, ours, _outputs(trial.result[member.index]))
        if trial.case.options.get("joint") or "half_life" in trial.case.options:
            continue
        if trial.case.sample.absorbed and refusals.is_validated(trial.case):
            continue  # the levels are dealt to all the members together
        if not refusals.due(alone := trial.case.alone(member.index)):
            shares_a_grid = trial.case.function == "ridge"
            grid = {"penalties": trial.result.penalty[0]} if shares_a_grid else {}
            _same(member, ours, _outputs(alone.run(**grid)))


def threads_change_no_bit(trial):
    for threads in 1, 3:
        _same_bits(trial, trial.case.run(threads=threads))


def pickling_changes_no_bit(trial):
    _same_bits(trial, pickle.loads(pickle.dumps(trial.result)))


def saving_changes_no_bit(trial):
    trial.result.save(file := io.BytesIO())
    _same_bits(trial, lmfast.load(file))


def _excluded(sample):
    return (np.isnan(sample.Y) | ~(sample.shares > 0)).all(axis=1)


def excluded_rows_have_no_effect(trial):
    sample = trial.case.sample

    def spoilt(values):
        return np.where(_excluded(sample) & ~np.isnan(values.T), _WILD, values.T).T

    variables = {
        name: values if name in sample.factors else spoilt(values)
        for name, values in sample.variables.items()
    }
    _same_members(trial, trial.case.with_sample(variables=variables, Y=spoilt(sample.Y)).run())


_IN_UNITS_OF_X = ("coef", "stderr", "mean_x", "sxx", "sxy")


def units_do_not_matter(trial):
    sample, options = trial.case.sample, trial.case.options
    variables = {
        name: values * (1 if name in sample.factors else 2.0 ** trial.dice.between(-100, 100))
        for name, values in sample.variables.items()
    }
    # The elastic net's two penalties have different powers of y's units.
    is_bound = options.keys() & {"sigma2", "penalties"} or trial.case.function == "elastic_net"
    y_unit = 1.0 if is_bound else 2.0 ** trial.dice.between(-80, 80)
    other = trial.case.with_sample(variables=variables, Y=sample.Y * y_unit, dtype="float64")
    _same_members(trial, other.run(), _IN_UNITS_OF_X, y_unit)


def offsets_do_not_matter(trial):
    sample = trial.case.sample
    fixed = {*sample.factors, *(name for term in sample.model if len(term) > 1 for name in term)}
    variables = {
        name: values + 2.0**20 * (name not in fixed) for name, values in sample.variables.items()
    }
    other = trial.case.with_sample(variables=variables, Y=sample.Y - 2.0**16, dtype="float64")
    _same_members(trial, other.run(), _IN_UNITS_OF_X)


def row_order_does_not_matter(trial):
    sample = trial.case.sample.take(trial.dice.rng.permutation(len(trial.case.sample)))
    _same_members(trial, replace(trial.case, sample=sample).run())


def level_order_does_not_matter(trial):
    sample = trial.case.sample
    is_path = trial.case.function in LEAST_SQUARES_PATHS
    if is_path and any(one.status == "aliased" and not one.fit.rss for one in trial.fitted):
        raise Borderline("whether an exact fit counts as saturated turns on its estimable slopes")
    factors = {
        name: factor._replace(order=factor.order[::-1], declared="formula")
        for name, factor in sample.factors.items()
    }
    other = trial.case.with_sample(factors=factors).run()
    redrawn = _SIMULATED * (trial.case.function in SEARCHES)
    _same_members(trial, other, (*_IN_UNITS_OF_X, "tvalues", *redrawn))


def sources_do_not_matter(trial):
    """To a search's draws. All else is checked against the reference, which knows no sources."""
    form = replace(trial.case.form, delivery="memory")
    _same_members(trial, replace(trial.case, form=form).run())


INVARIANTS = (
    members_equal_single_fits,
    threads_change_no_bit,
    pickling_changes_no_bit,
    excluded_rows_have_no_effect,
    units_do_not_matter,
    offsets_do_not_matter,
    row_order_does_not_matter,
    level_order_does_not_matter,
    sources_do_not_matter,
)


def chosen_for(trial):
    """Those that cost little or apply seldom, and one of the rest."""
    case, sample, options = trial.case, trial.case.sample, trial.case.options
    # Which eigenvalues of a multi-way covariance are negative depends on the coefficients' basis.
    any_basis = "clusters 2" not in sample.sides
    always = {
        members_equal_single_fits: case.batch not in (None, "columns"),
        pickling_changes_no_bit: trial.dice.chance(0.2),
        saving_changes_no_bit: trial.dice.chance(0.3),
        threads_change_no_bit: len(sample) > 256 or len(sample.model) > 20,
        sources_do_not_matter: case.function in SEARCHES and case.form.delivery != "memory",
        excluded_rows_have_no_effect: _excluded(sample).any(),
        level_order_does_not_matter: sample.factors
        and any_basis
        and case.function in ("ols", "rolling", *LEAST_SQUARES_PATHS)
        and sample.spelling != "columns"
        and not options.keys() & {"force", "start"}  # whose names would change
        and not any(term.leans_on for term in sample.design.terms),
    }
    dealt = isinstance(options.get("cv"), int) and not sample.absorbed
    one_series = options.get("cov") == "HAC" and "times" not in sample.sides
    in_sequence = dealt or case.function == "rolling" or one_series
    sometimes = {
        threads_change_no_bit: not always[threads_change_no_bit],
        units_do_not_matter: options.get("scale", True)
        and any_basis
        and case.function != "estimator_mse"
        and not options.get("missing_value"),  # which a value in other units might equal
        offsets_do_not_matter: sample.absorbed or (sample.intercept and any_basis),
        row_order_does_not_matter: not in_sequence,
    }
    yield from (invariant for invariant, holds in always.items() if holds)
    if holding := [invariant for invariant, holds in sometimes.items() if holds]:
        yield trial.dice.pick(holding)
