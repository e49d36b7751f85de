"""Names for what a trial covers, and all that the fixed seeds must cover."""

import itertools

from crossing import draw, forms, routes
from crossing.case import PATHS, SEARCHES, SPARSE_PATHS
from crossing.checks import CHECKS
from crossing.invariants import INVARIANTS
from crossing.reference.fit import Fit
from crossing.refusals import REFUSALS

_ESTIMATED = ("ols", "pcr", "pls", "ridge", *SPARSE_PATHS)


def of(case):
    """What a case covers if it is answered."""
    function, sample, form = case.function, case.sample, case.form
    yield f"{function} from {form.delivery}"
    yield f"{function} of {case.batch or 'one'}"
    yield from (f"{function} with {name}" for name in (*sample.sides, *case.options))
    if case.options.get("cv") == "loo":
        yield f"{function} with loo"
    asked = {"cov": "cov" in case.options, "loo": case.options.get("cv") == "loo", case.batch: True}
    asked |= {"clusters": "clusters" in sample.sides, "folds": "cv" in sample.sides}
    asked |= {
        "ways": "clusters 2" in sample.sides,
        "times": asked["cov"] and "times" in sample.sides,
    }
    yield from (f"{name} from {form.delivery}" for name, holds in asked.items() if holds)
    is_plain = not (case.batch or sample.absorbed or asked["cov"]) and sample.spelling == "columns"
    is_plain &= function in _ESTIMATED and "df_method" not in case.options
    if is_plain and Fit(case.rows()).status == "ok":
        yield f"{function} as its estimator calls it"
    if sample.absorbed:
        company = function, form.delivery, case.batch or "one", *sample.sides, *case.options
        yield from (f"absorbed with {name}" for name in company)
        yield f"absorbed with {case.options.get('cov', 'classical')} errors"
        yield f"absorbed keys {form.keys}"
        if sample.spelling == "formula" and form.named and form.bar:
            yield f"absorbed by a formula from {form.delivery}"

    if sample.many:
        yield f"{function} with responses"
    if sample.has_own_weights:
        yield from (f"own weights in {name}" for name in (function, form.delivery, form.library))
        yield from (f"own weights with {name}" for name in (*sample.sides, *case.options))
    if sample.spelling == "formula" and form.y_apart:
        yield from (f"y apart in {name}" for name in (function, form.delivery, case.batch))
    if not sample.intercept:
        yield f"{function} with no intercept"
    if sample.spelling == "formula" and ("g",) in sample.model and len(sample.model[-1]) > 1:
        coding = "sum" if sample.factors["g"].sums_to_zero else "treatment"
        yield f"{function} with interactions of {coding} contrasts"
    for name in case.options.keys() & {"cov", "direction", "method"}:
        yield f"{name} {case.options[name]}"
    yield f"{form.library} as {sample.spelling}"
    if sample.negated:
        yield f"code in a formula from {form.delivery}"
    yield f"dtype {sample.dtype}"
    if form.library == "arrays":
        yield f"layout {form.layout}"
    if form.delivery == "statistics":
        yield f"statistics kept in {form.store}"
    if case.batch == "groups":
        yield f"keys {form.keys}"
    is_alone = case.batch is None and "absorb" not in case.sample.sides and case.sample.intercept
    if (
        case.function in ("pcr", "pls")
        and is_alone
        and 2 < len(case.sample) <= min(7, len(case.sample.design.names))
    ):
        yield "components of few rows"
    for change, beyond in routes.sides_taken(case).items():
        yield f"{change}: {beyond}"


def _crossed(pattern, *axes):
    return {pattern.format(*values) for values in itertools.product(*axes)}


_BATCHING = ("ols", "cp_sweep", "accumulate")

# What can be told from a case before it is run.
OF_CASES = set().union(
    _crossed("{} with {}", draw.FUNCTIONS, ["weights", "freq", "missing", "no intercept"]),
    _crossed(
        "{} from {}", ["ols", "accumulate", *PATHS], ["memory", "stream", "dask", "statistics"]
    ),
    _crossed("{} from {}", ["ols", "accumulate", "cp_sweep"], forms.DELIVERIES),
    _crossed("{} from {}", ["cov", "clusters", "loo", "groups", "responses"], forms.REREAD[:2]),
    _crossed("{} from {}", ["cov", "folds", "groups"], forms.REREAD),
    _crossed("{} from stream", ["folds", "groups", "responses", "pairs"]),
    _crossed("{} of {}", _BATCHING, ["one", "groups", "responses", "pairs"]),
    _crossed("{} with {}", PATHS, ["cv", "loo", "sigma2"]),
    {"ridge of responses", "pcr of responses", "pls of responses", "pls with joint"},
    {"components of few rows"},
    _crossed("{} with {}", SEARCHES, ["force", "max_size"]),
    {"stepwise with start", "a refit from the rows", "a model's formula"},
    _crossed("{} with {}", ["pcr", "pls", "ridge", *SPARSE_PATHS], ["scale"]),
    _crossed("{} with penalties", ["ridge", *SPARSE_PATHS]),
    {"elastic_net with l1_ratio"},
    _crossed("best_subsets with {}", ["keep", "best_by", "min_size"]),
    _crossed("rolling with {}", ["window", "span", "half_life", "min_obs", "by", "responses"]),
    _crossed("screen with {}", ["missing_value", "responses"]),
    _crossed("cp_sweep with {}", ["sigma2_at"]),
    _crossed("{} with interactions of {} contrasts", ["ols", "rolling"], ["sum", "treatment"]),
    _crossed("cov {}", draw.COVARIANCES),
    _crossed("direction {}", draw.DIRECTIONS),
    _crossed("method {}", draw.CLOSED_FORMS),
    _crossed("{} as {}", forms.LIBRARIES, ["terms", "columns"]),
    _crossed("{} as formula", forms.LIBRARIES[1:]),
    _crossed("code in a formula from {}", ["memory", "stream", "dask", "statistics"]),
    _crossed("own weights in {}", [*_BATCHING, "rolling", "dask", "statistics", *forms.LIBRARIES]),
    _crossed("own weights with {}", ["by", "freq", "missing", "cov", "clusters", "cv"]),
    _crossed("own weights with {}", ["absorb", "absorb 2"]),
    _crossed("absorbed with {}", [*_BATCHING, *PATHS, "estimator_mse"]),
    _crossed("absorbed with {}", ["memory", *forms.REREAD, "statistics"]),
    _crossed("absorbed with {}", ["groups", "responses", "pairs", "absorb 2", "absorb 3"]),
    _crossed("absorbed with {}", ["weights", "freq", "missing", "cv"]),
    _crossed("absorbed with {}", ["clusters", "clusters 2", "times"]),
    _crossed("absorbed with {} errors", ["classical", *draw.COVARIANCES]),
    _crossed("ols with {}", ["clusters 2", "clusters 3", "times"]),
    _crossed("{} from {}", ["ways", "times"], ["memory", "function", "lazy", "dask"]),
    _crossed("{} as its estimator calls it", _ESTIMATED),
    _crossed("absorbed keys {}", forms.KEYS),
    _crossed("absorbed by a formula from {}", ["memory", "lazy", "dask"]),
    _crossed("y apart in {}", [*draw.FUNCTIONS, *forms.DELIVERIES, "responses", "pairs"]),
    _crossed("dtype {}", draw.DTYPES),
    _crossed("layout {}", forms.LAYOUTS),
    _crossed("statistics kept in {}", forms.STORES),
    _crossed("keys {}", forms.KEYS),
    _crossed("{}: {}", routes.CHANGES, [False, True]),
    {f"refusal: {name}" for name, refusal in REFUSALS.items() if refusal.is_due},
)
EVERYTHING = OF_CASES.union(
    {check.__name__ for checks in (*CHECKS.values(), INVARIANTS) for check in checks},
    {"moderated"},
    _crossed("an average of {}", ["one", "groups", "responses"]),
    _crossed("tests after {}", ["cp_sweep", *SEARCHES, *SPARSE_PATHS]),
    _crossed("status {}", ["ok", "exact", "aliased", "saturated", "empty"]),
    ["a hypothesis as text"],
    _crossed("anova {}{}", [1, 2, 3], ["", " with interactions"]),
    _crossed("{}Regressor", ["OLS", "Subset", "PCR", "PLS", "Ridge", "Lasso", "ElasticNet"]),
    _crossed("refusal: {}", REFUSALS),
)
