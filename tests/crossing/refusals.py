"""What lmfast may refuse. It must then refuse it, and the manual must say so."""

import contextlib
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crossing.case import PATHS, SEARCHES, SPARSE_PATHS
from crossing.reference import absorbed, crossval
from crossing.reference.fit import Fit


class Refusal(NamedTuple):
    message: str  # a pattern
    phrase: str  # of the manual
    is_due: Callable | None = None  # for a case; None if it comes of a result's method

    def explains(self, error):
        return re.search(self.message, str(error)) is not None


def _single(condition):
    """A condition on the rows, which in a batch gives NaN and not an error."""
    return lambda case: case.batch is None and condition(case, case.rows())


def is_validated(case):
    return "cv" in case.options or "cv" in case.sample.sides


def _needs_rows(case):
    if case.function in ("rolling", "screen"):
        return case.form.delivery != "memory"
    return ("cov" in case.options or is_validated(case)) and case.form.delivery == "statistics"


def _reads_an_iterator_twice(case):
    twice = "cov" in case.options or case.options.get("cv") == "loo" or case.sample.absorbed
    return twice and case.form.delivery == "stream"


def _refits_for_each_row_of_a_chunk(case):
    refits = case.options.get("cv") == "loo" and case.function not in ("cp_sweep", "ridge")
    return refits and case.form.delivery != "memory"


def _has_idle_terms(case):
    passed = case.sample.spelling == "terms" and case.form.delivery != "statistics"
    return passed and case.function in ("screen", *SPARSE_PATHS)


def _batches(case):
    return case.function in ("cp_sweep", "ridge", "pcr", "pls")


def _has_no_rows(case):
    if case.batch in ("groups", "pairs"):
        return not case.count
    return case.batch is None and case.function != "accumulate" and not case.rows().n


def _window_is_too_short(case):
    least = case.options.get("min_obs", len(case.sample.design.names) + case.sample.intercept + 1)
    return case.options.get("window", np.inf) < least


def folds_of(case, rows):
    return crossval.folds_of(rows, case.options.get("cv"), case.options.get("seed", 0))


def has_too_few_folds(case, rows):
    cv = case.options.get("cv")
    least = cv if isinstance(cv, int) else 2
    return (
        is_validated(case)
        and not _leaves_out_part_of_a_level(case)
        and len(set(folds_of(case, rows))) < least
    )


def _is_saturated(rows):
    return rows.n and not Fit(rows).df_resid


def _interpolates(rows):
    return rows.n and Fit(rows).interpolates


def _searches_blindly(case, rows):
    """Whether a search that is steered by a rule has no estimate of the noise."""
    both = case.options.get("direction") == "both"
    rule = case.options.get("rule", "cp") if both else case.options.get("best_by")
    known = rule == "cp" and "sigma2" in case.options
    return rule is not None and not known and _interpolates(rows)


def _fold_searches_blindly(case, rows):
    if not is_validated(case) or _leaves_out_part_of_a_level(case):
        return False
    parts = crossval.splits(rows, folds_of(case, rows))
    return any(_searches_blindly(case, training) for training, _ in parts)


def _first_columns(case):
    names = {*case.options.get("start", ["."]), *case.options.get("force", ())}
    return [j for t in case.sample.design.terms if names & {t.name, "."} for j in t.columns]


def _starts_too_large(case):
    grows = "start" in case.options and case.options["direction"] != "backward"
    return grows and len(_first_columns(case)) > case.options.get("max_size", np.inf)


def _starts_too_wide(case, rows):
    direction = case.options.get("direction")
    if direction != "backward" and (direction != "both" or "start" not in case.options):
        return False
    rows = rows.only(_first_columns(case))
    return _is_saturated(rows) and rows.n < rows.X.shape[1] + rows.df_absorbed


def _noise_has_no_source(case, rows):
    size = case.options.get("sigma2_at")
    return size is not None and _is_saturated(rows.only(range(size)))


def _forced(case):
    return [t for t in case.sample.design.terms if t.name in case.options.get("force", ())]


def _forces_an_interaction_alone(case):
    terms = case.sample.design.terms
    return any(low.variables < term.variables for term in _forced(case) for low in terms)


def _has_no_size_in_range(case):
    if "min_size" not in case.options:
        return False
    terms, least = case.sample.design.terms, case.options["min_size"]
    forced = _forced(case)
    most, free = case.options.get("max_size", np.inf), [t for t in terms if t not in forced]
    # Of any larger model, some part with at most `least` free terms is large enough.
    for count in range(least + 1):
        for some in itertools.combinations(free, count):
            model = [*forced, *some]
            if least <= sum(len(t.columns) for t in model) <= most and all(
                low in model for t in model for low in terms if low.variables < t.variables
            ):
                return False
    return True


def _forces_too_much(case):
    return sum(len(term.columns) for term in _forced(case)) > case.options.get("max_size", np.inf)


def _coding_leans(case):
    supports = {term.leans_on for term in case.sample.design.terms}
    loose = supports - {None, *case.options.get("force", ())}
    return case.function in SEARCHES and case.sample.spelling == "formula" and loose


def _leaves_out_part_of_a_level(case):
    if not case.sample.absorbed:
        return False
    largest = case.sample.absorbed[case.largest]
    parted = case.combinations(largest, "cv") > case.combinations(largest)
    return parted or case.options.get("cv") == "loo"


def _adds_absorbed_statistics(case):
    pieces = [piece for piece in case.form.pieces(len(case.sample)) if piece.stop > piece.start]
    return case.sample.absorbed and case.form.delivery == "statistics" and len(pieces) > 1


def _fewest_labels(rows):
    """Of the clusters in any one way, or the times; or else the rows."""
    counted = rows.labels[~absorbed.singletons(rows.levels)]
    return min((len(set(way)) for way in counted.T), default=rows.n)


def _has_one_cluster(case, rows):
    has_ways = "cov" in case.options and rows.labels.size
    return has_ways and _fewest_labels(rows) == 1 and not (rows.plain and _is_saturated(rows))


REFUSALS = {
    "rows needed": Refusal("needs the rows themselves", "need the rows themselves", _needs_rows),
    "a gap": Refusal(
        "missing value",
        "is an error that names the first such row",
        lambda case: case.sample.has_gaps and "missing" not in case.options,
    ),
    "no rows": Refusal("no rows", "For a single fit, having no rows is an error", _has_no_rows),
    "an iterator read twice": Refusal("can be read only once", "Refused", _reads_an_iterator_twice),
    "leaving out rows of chunks": Refusal(
        "afresh for each row",
        "in closed form",
        _refits_for_each_row_of_a_chunk,
    ),
    "a batch of paths": Refusal(
        "takes one response",
        "Batches of searches",
        lambda case: case.sample.many and case.function in PATHS and not _batches(case),
    ),
    "a path without rows": Refusal(
        "needs rows for every member",
        "A response with no rows is refused",
        lambda case: (
            case.sample.many
            and case.function in PATHS[1:]
            and any(not case.rows(index).n for index in range(case.count))
        ),
    ),
    "a matrix of weights to screen": Refusal(
        "one weight for each row",
        "A matrix of weights in `screen`",
        lambda case: case.function == "screen" and case.sample.has_own_weights,
    ),
    "terms that cannot act": Refusal(
        "cannot honour terms=",
        "`screen` and `lasso` refuse it",
        _has_idle_terms,
    ),
    "an intercept against the formula": Refusal(
        "intercept=True",
        "`intercept=True` is refused with a formula that removes it",
        lambda case: case.options.get("intercept") and not case.sample.intercept,
    ),
    "absorbing in windows or a screen": Refusal(
        "cannot absorb",
        "`rolling` and `screen` do not absorb",
        lambda case: case.sample.absorbed and case.function in ("rolling", "screen"),
    ),
    "several factors in chunks": Refusal(
        "Absorbing several factors",
        "Several factors need all the rows in memory",
        lambda case: (
            len(case.sample.absorbed) > 1 and case.form.delivery not in ("memory", "statistics")
        ),
    ),
    "leverages with several factors": Refusal(
        "one absorbed factor",
        "work with one absorbed factor only",
        lambda case: len(case.sample.absorbed) > 1 and case.options.get("cov") in ("HC2", "HC3"),
    ),
    "a sum of absorbed statistics": Refusal("absorb", "cannot be added", _adds_absorbed_statistics),
    "folds that part a level": Refusal(
        "part the rows|in several folds",
        "Labels that part a level are refused",
        _leaves_out_part_of_a_level,
    ),
    "one cluster": Refusal(
        "only one (cluster|time)",
        "needs at least two clusters",
        _single(_has_one_cluster),
    ),
    "too many lags": Refusal(
        "lags is",
        "fewer lags than rows",
        _single(lambda case, rows: case.options.get("lags", -1) >= _fewest_labels(rows) > 0),
    ),
    "a short window": Refusal(
        "window is", "A `window` shorter than that is refused", _window_is_too_short
    ),
    "too few folds": Refusal(
        "cv is|cv must have at least two|cv needs at least two",
        "at least two folds, and a row for each",
        _single(has_too_few_folds),
    ),
    "a blind search": Refusal(
        "cannot be trusted", "are refused for all", _single(_searches_blindly)
    ),
    "a blind search in a fold": Refusal(
        "training set has too few rows",
        "in every training set too",
        _single(_fold_searches_blindly),
    ),
    "backward from too many columns": Refusal(
        "more columns than the rows can fit",
        'With more columns than rows, use `"forward"`',
        _single(_starts_too_wide),
    ),
    "noise from a size that is absent": Refusal(
        "no model has that size",
        "which must be on the path",
        lambda case: case.options.get("sigma2_at", 0) > case.options.get("max_size", np.inf),
    ),
    "noise from a saturated model": Refusal(
        "leaves no residual degrees",
        "and not saturated",
        _single(_noise_has_no_source),
    ),
    "an interaction forced alone": Refusal(
        "Force its main effects",
        "an interaction only with its main effects",
        _forces_an_interaction_alone,
    ),
    "no size in range": Refusal(
        "min_size",
        "A range of sizes that holds no model is refused",
        _has_no_size_in_range,
    ),
    "too large a start": Refusal(
        "can start from a larger model", "may start beyond `max_size`", _starts_too_large
    ),
    "too much forced": Refusal(
        "Forced columns count", "They count towards `max_size`", _forces_too_much
    ),
    "a coding that leans": Refusal("is coded for a model that has", "coding leans", _coding_leans),
    # Those of a result's methods
    "a low level": Refusal("level|alpha", "under 0.5 is refused"),
    "diagnostics of windows": Refusal("no diagnostics", "A rolling fit has none"),
    "diagnostics with several factors": Refusal(
        "one (absorbed )?factor", "work with one absorbed factor only"
    ),
    "intervals without the effects' covariance": Refusal(
        "^Intervals", "Intervals need one factor and classical errors"
    ),
    "a new level": Refusal("had no rows of that level", "A new level is an error"),
    "nothing to moderate": Refusal(
        "single fit|cannot be moderated|does not use", "has nothing to moderate"
    ),
    "too few variances": Refusal("at least 2 members|exact fits", "too few variances"),
    "type 3": Refusal("Type 3 sums of squares", "Type 3 is refused unless"),
    "fits of one rank": Refusal("same rank", "fits of the same rank"),
    "no model by the rule": Refusal("cannot be trusted", "are refused for all"),
    "no Cp under its df": Refusal("No model has Cp", "is refused if there is none"),
    "a rule without cv": Refusal("needs cross-validation", "need a path made with `cv=`"),
    "steps that are not nested": Refusal("needs a nested path", "For nested paths"),
    "an average of unnested models": Refusal("average needs a nested", "On a nested path"),
    "tests of a batch's choices": Refusal("Take one", "one member of a batch at a time"),
    "tests without chosen columns": Refusal("chooses none", "choose no columns"),
    "tests after folds": Refusal("hold no folds", "any but the two that need folds"),
    "tests without sigma2": Refusal("needs sigma2", "at least two degrees of freedom"),
    "tests of an exact fit": Refusal("The fit is exact", "an exact fit are refused"),
    "tests by sigma2_at": Refusal("cannot take sigma2_at", "`sigma2_at` and an exact"),
    "held-out levels": Refusal("leaves out whole levels", "refused with absorbed"),
    "held-out groups": Refusal("one group at a time", "Take groups one at a time"),
    "uncentred distances": Refusal("need an intercept", "They need an intercept"),
    "limits from few rows": Refusal("need at least", "eight more rows than components"),
    "a refit of shrunken columns": Refusal(
        "Only a subset of the columns", "`refit()` is refused for"
    ),
}


def due(case):
    """The names of the refusals for which the call itself has given cause."""
    return [name for name, refusal in REFUSALS.items() if refusal.is_due and refusal.is_due(case)]


@contextlib.contextmanager
def refused(trial, *names):
    """The body must be refused, for one of these reasons."""
    try:
        yield
    except (ValueError, TypeError) as error:
        given = [name for name in names if REFUSALS[name].explains(error)]
        if not given:
            raise AssertionError(f"Refused, but not for {names}: {error}") from error
        trial.reach(f"refusal: {given[0]}")
    else:
        raise AssertionError(f"Not refused, in spite of {names}.")
