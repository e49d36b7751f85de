"""How each rule chooses a model from a path."""

import numpy as np

from lmfast.core.errors import SelectionWarning, check_choice, warn
from lmfast.core.numerics import (
    BoolArray,
    FloatArray,
    PerMember,
    along,
    pick,
    quietly,
    unit_of,
    where,
)
from lmfast.methods.joint import JointPls
from lmfast.methods.models import Noise
from lmfast.methods.rules import NEED_FOLDS, NEED_NOISE, NEED_RESIDUALS, RULES, Rule, untrusted
from lmfast.results.path_statistics import PathStatistics

_FEWEST_DF = 5  # on which sigma2 is not weak
_TIE = 1e-13  # scores this close, relatively, are tied


def _lowest(scores: FloatArray) -> BoolArray:
    best = np.fmin.reduce(scores, axis=-1, keepdims=True)
    is_lowest: BoolArray = (scores == best) | (scores <= best + _TIE * abs(best))
    return is_lowest & (best < np.inf)


def _is_joint(path: PathStatistics) -> bool:
    return isinstance(path._models, JointPls) and path._keys is not None and len(path) > 0


def _pooled(path: PathStatistics, values: FloatArray) -> FloatArray:
    """Where the members must agree, gives each the mean over those whose response varies."""
    if not _is_joint(path) or not (varies := path._problem.total > 0).any():
        return values
    return np.broadcast_to(values[varies].mean(axis=0), values.shape)


def _by_folds(path: PathStatistics, rule: Rule) -> BoolArray:
    if path._errors is None:
        raise ValueError(f"The rule {rule!r} needs cross-validation. Make the path with cv=.")
    mse, se, unit, _ = path._errors
    if _is_joint(path):
        shares = along(unit * (path._problem.total > 0))
        shares = (shares / unit_of(shares.max())) ** 2
        mse, se = _pooled(path, mse * shares), _pooled(path, se * shares)
    best = _lowest(mse)
    if rule == "cv":
        return best
    within_reach: BoolArray = mse <= along(pick(mse + se, _smallest(path, best))) * (1 + _TIE)
    return within_reach


def _before_a_weak_step(path: PathStatistics) -> BoolArray:
    if not path._models.nested:
        raise ValueError(
            'The rule "f<1" needs a nested path, such as cp_sweep\'s or a forward one.'
        )
    # A step that adds no rank has no F, and is passed over.
    fvalue = _pooled(path, path.step_fvalue)
    reached = ~np.logical_or.accumulate(fvalue < 1, axis=-1)
    return _lowest(np.where(reached, -1.0 * np.cumsum(~np.isnan(fvalue), axis=-1), np.nan))


def losses(path: PathStatistics, statistic: str) -> FloatArray:
    """The statistic, signed so that less is better."""
    values: FloatArray = getattr(path, statistic)
    return -values if statistic == "adj_r2" else values


def _acceptable(path: PathStatistics, rule: Rule) -> BoolArray:
    """The models that the rule would take. The smallest of them is chosen."""
    if rule in NEED_FOLDS:
        return _by_folds(path, rule)
    if rule == "f<1":
        return _before_a_weak_step(path)
    if rule == "cp<=df":
        return np.asarray(_pooled(path, path.cp) <= path.df + 1e-9 + _TIE * path._n)
    if _is_joint(path):
        return _lowest(_pooled(path, losses(path, rule)))
    if rule in ("cp", "search_cp"):
        # The root of sigma2 (cp + n), which is finite however small the noise is.
        df = path.df if rule == "cp" else np.maximum(path.search_df, 0)
        return _lowest(np.hypot(path._residual, along(path._noise.sigma) * np.sqrt(2 * df)))
    return _lowest(path._residual / (path._n - path.df) if rule == "gcv" else losses(path, rule))


def _smallest(path: PathStatistics, flags: BoolArray) -> PerMember:
    """The place of the smallest model that is flagged, or -1."""
    models = path._models
    order = (models.size if models.penalty is None else -models.penalty).argsort(kind="stable")
    return where(flags.any(axis=-1), order[flags[..., order].argmax(axis=-1)], -1)


def lacks_noise(path: PathStatistics) -> bool:
    """Whether the full model is saturated, for any member, so that it gives Cp no ``sigma2``."""
    return bool(np.any(path._problem.interpolates))


def is_weak(noise: Noise) -> PerMember:
    return (noise.df < _FEWEST_DF) | noise.fallback


def _exact_fit(path: PathStatistics) -> PerMember:
    """The place of the smallest model that leaves no residual, or -1; None if no member has one."""
    problem, is_exact = path._problem, _pooled(path, path._residual) == 0
    if not is_exact.any():
        return None
    # A model that spends all but a fraction of the rows fits anything.
    rows = along(where(problem.interpolates, problem.df, problem.nobs))
    return _smallest(path, is_exact & (path._models.effective_df <= rows - 1))


def judge(path: PathStatistics, rule: Rule) -> tuple[PerMember, PerMember]:
    """The place of the chosen model, or -1, and whether the choice rests on a weak ``sigma2``."""
    check_choice("rule", rule, RULES)
    with quietly():
        index, weak = _smallest(path, _acceptable(path, rule)), np.False_
    if rule in NEED_NOISE:
        index = where(np.isnan(path._noise.sigma), -1, index)
        weak = is_weak(path._noise) & (index >= 0)
    elif rule in NEED_RESIDUALS:
        index = where(path._problem.interpolates, -1, index)
    if rule not in NEED_FOLDS and (exact := _exact_fit(path)) is not None:
        index, weak = where(exact >= 0, exact, index), weak & (exact < 0)
    return (np.full_like(index, index.min()) if _is_joint(path) else index), weak


def choose(path: PathStatistics, rule: Rule) -> PerMember:
    """As ``judge``, with its doubts turned into warnings and errors."""
    index, weak = judge(path, rule)
    voice_doubts(path, rule, index < 0, weak)
    return index


def voice_doubts(path: PathStatistics, rule: Rule, lost: PerMember, weak: PerMember) -> None:
    """For each member: whether it has no model by the rule, and whether its ``sigma2`` is weak."""
    if isinstance(path._models, JointPls) and rule not in NEED_FOLDS:
        warn(
            f"Joint PLS counts only one degree of freedom for each component, so {rule!r} tends to "
            "choose too many. Make the path with cv=.",
            SelectionWarning,
        )
    if path._keys is not None:
        if (without := np.count_nonzero(lost)) + (shaky := np.count_nonzero(weak)):
            warn(
                f"Of {len(path):,} members, {without:,} have no model by {rule!r}, and {shaky:,} "
                "chose on a weak estimate of sigma2.",
                SelectionWarning,
            )
    elif lost:
        if rule == "cp<=df" and not np.isnan(path._noise.sigma):
            raise ValueError('No model has Cp <= df. Use the rule "cp", or allow larger models.')
        raise untrusted(rule)
    elif weak:
        cause = (
            "the full model is saturated, so it comes from a smaller one"
            if path._noise.fallback
            else f"it rests on only {path._noise.df:.3g} degrees of freedom"
        )
        warn(
            f"Cp's sigma2 is a weak estimate: {cause}. Give sigma2=, or check the choice with cv=.",
            SelectionWarning,
        )
