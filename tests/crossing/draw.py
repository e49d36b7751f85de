"""Draws a case from a seed."""

from dataclasses import replace

import numpy as np

from crossing import forms, routes
from crossing.case import PATHS, SEARCHES, SPARSE_PATHS, Case
from crossing.forms import Form
from crossing.sample import Factor, Sample

# Each function, and its share of the seeds.
FUNCTIONS = {"ols": 10, "accumulate": 2, "rolling": 3, "screen": 2, "estimator_mse": 1}
FUNCTIONS |= {"cp_sweep": 4, "stepwise": 3, "best_subsets": 3}
FUNCTIONS |= {"pcr": 1.5, "pls": 1.5, "ridge": 2, "lasso": 1.5, "elastic_net": 1.5}
COVARIANCES = ("HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
DTYPES = {"float64": 14, "float32": 3, "float16": 1, "int8": 1, "uint16": 1, "int64": 1}
SCORED_RULES = ("cp", "aic", "bic", "gcv", "adj_r2")
DIRECTIONS = ("forward", "backward", "both")
CLOSED_FORMS = ("ols", "cp_sweep", "pcr", "ridge")
# The terms beside the numeric main effects.
_OTHER_TERMS = {"": 12, "g": 3, "g h": 2, "g x0:g": 2, "g h g:h": 2, "x0:x1": 1, "z:g z:h": 0.7}
# The chance of each mistake for which the call should be refused.
_SLIP = 0.02


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, max(low, high) + 1))

    def pick(self, choices):
        """One of a sequence, or of a mapping from choices to their odds."""
        odds = np.array([*choices.values()] if isinstance(choices, dict) else [1] * len(choices))
        return list(choices)[self.rng.choice(len(odds), p=odds / odds.sum())]

    def near(self, edges):
        """A number at a change of route, or on either side of it."""
        return self.pick(edges) + self.between(-1, 1)

    def some(self, options, probability):
        return {name: value for name, value in options.items() if self.chance(probability)}


def draw(seed):
    dice = Dice(seed)
    function = dice.pick(FUNCTIONS)
    options, sides = _purpose(dice, function)
    size = _size_class(dice, function, options, sides)
    form = _form(dice, function, options, sides)
    form = replace(form, y_apart=dice.chance(0.5), bar=dice.chance(0.7))
    sample = _sample(dice, function, size, sides, form)
    if sample.has_gaps and not dice.chance(2 * _SLIP):
        options["missing"] = "drop"
    options |= _tuning(dice, function, sample, form, options)
    return Case(function, options | dice.some({"threads": dice.between(1, 4)}, 0.3), sample, form)


# What is asked for


def _purpose(dice, function):
    """The options on which the size and the form depend, and the other columns that are needed.
    Among those, "Y" stands for a second dimension of y."""
    options, sides = {}, [*dice.some({"weights": 1}, 0.4), *dice.some({"freq": 1}, 0.25)]
    if function in ("ols", "cp_sweep", "accumulate"):
        sides += dice.pick({(): 10, ("by",): 4, ("Y",): 5, ("by", "Y"): 2})
    elif function == "rolling":
        sides += dice.pick({(): 9, ("by",): 6, ("Y",): 3, ("by", "Y"): 2})
    elif function in ("ridge", "pcr", "pls"):
        sides += ["Y"] * dice.chance(0.4)
    elif function != "estimator_mse" and dice.chance(0.5 if function == "screen" else _SLIP):
        sides += ["Y"]

    if dice.chance(2 * _SLIP if function in ("rolling", "screen") else 0.3):
        sides += ["absorb", "absorb 2", "absorb 3"][: dice.pick({1: 5, 2: 4, 3: 1.5})]
    if function == "ols" and dice.chance(0.55):
        options["cov"] = dice.pick([*COVARIANCES, "cluster", "cluster", "HAC"])
        if options["cov"] == "cluster":
            sides += ["clusters", "clusters 2", "clusters 3"][: dice.pick({1: 6, 2: 3, 3: 1})]
        sides += ["times"] * (options["cov"] == "HAC" and dice.chance(0.5))
    elif function == "rolling":
        sides += ["times"] * dice.chance(0.35)
    elif function in PATHS:
        loo = [{"cv": "loo"}] * ("absorb" not in sides or dice.chance(5 * _SLIP))
        options |= dice.pick([{}, {}, *loo, {"cv": dice.between(2, 5)}])
        sides += ["cv"] * (not options and dice.chance(0.35))
    return options, sides


def _size_class(dice, function, options, sides):
    """Sizes are held to what the reference can do in a fraction of a second."""
    odds = {"tiny": 1.5, "small": 8, "wide": 1.5, "blocks": 3, "cholesky": 2, "pilot": 1}
    odds |= {"broad": 1.2, "threads": 0.5}
    if options.get("cv") == "loo":
        closed_form = function in ("cp_sweep", "ridge") and "Y" not in sides
        odds = {"tiny": 3, "few": 8, "wide": function not in SEARCHES, "blocks": 0.7 * closed_form}
    elif function in SEARCHES:
        odds = {"tiny": 1, "small": 8, "wide": 1, "blocks": 2, "many terms": 1.2}
        odds["few of many"] = 0.6 * (
            function == "best_subsets" and not options and "cv" not in sides
        )
    elif function == "pcr" and "Y" not in sides:
        odds |= {"square": 3, "flat": 4 * (not options and "cv" not in sides)}
    elif function == "ridge" and "Y" not in sides and (options or "cv" in sides):
        odds["wide"] = 12
    elif function == "rolling":
        odds = {"tiny": 1, "small": 5, "blocks": 3, "stretches": 1}
    elif function == "screen":
        odds = {"tiny": 1, "small": 3, "blocks": 2, "many columns": 5}
    elif function == "estimator_mse":
        odds = {"small": 4, "wide": 1, "blocks": 1}
    size = dice.pick(odds)
    if size == "wide" and "cv" not in options and "Y" not in sides and "by" not in sides:
        if function in ("ols", "cp_sweep"):
            return dice.pick(["wide", "squat"])
        if function == "stepwise":
            return dice.pick({"wide": 1, "bounded": 2})
    return size


def _predictor_count(dice, function, size):
    match size:
        case "tiny" | "few" | "stretches":
            return dice.between(1, 4)
        case "wide" if function == "ridge" and dice.chance(0.5):
            return routes.RIDGE_GRAM + dice.between(0, 8)
        case "wide":
            return dice.between(4, 7 if function in SEARCHES else 14)
        case "cholesky" | "pilot" | "threads":
            return dice.between({"cholesky": 3, "pilot": 18, "threads": 30}[size], 36)
        case "broad":
            by_columns = routes.GROUP_LANE_COLUMNS - 1, routes.LANE_COLUMNS - 1
            return dice.near([*by_columns, routes.MOST_LANE_PREDICTORS + 1])
        case "squat":
            return dice.near([routes.BLOCKED_COLUMNS, routes.BLOCKED_COLUMNS + 9])
        case "bounded":
            return dice.near([routes.BOUNDED_COLUMNS + 1])
        case "flat":
            return routes.LEADING_ASPECT * (routes.LEADING + 3)
        case "square":
            return dice.near([routes.LEADING, routes.LEADING + 8])
        case "many terms":
            return dice.near([routes.THREADED_TERMS])
        case "few of many":
            return dice.near([routes.SPARSE_TERMS + 1])
        case "many columns":
            return dice.near([routes.FEW_RESPONSES, routes.SLAB, 2 * routes.SLAB]) + 2
    return dice.between(1, 7)


def _response_count(dice, size, p):
    if size in ("cholesky", "pilot", "broad", "threads") or dice.chance(0.4):
        return dice.pick([2, 2, 3, dice.near([routes.LANES])])
    return dice.near([routes.most_joint_responses(p) + 1] * 2 + [routes.SLAB + 1])


def _row_count(dice, size, p, m):
    match size:
        case "tiny":
            return dice.between(2, 9)
        case "few":
            return dice.between(p + 4, p + 16)
        case "wide":
            return dice.between(max(3, p - 4), p + 3)
        case "flat":
            return dice.near([p // routes.LEADING_ASPECT])
        case "square":
            return dice.pick([p - 3, 2 * p, 2 * p])
        case "blocks" | "many columns":
            return dice.near([routes.BLOCK, 2 * routes.BLOCK, 2 * routes.BLOCK, routes.TASK])
        case "cholesky":
            return dice.near([routes.most_householder_rows(m) + 1])
        case "pilot":
            return dice.near([routes.least_pilot_rows(m)])
        case "broad":
            return dice.near([2 * routes.BLOCK, routes.TASK, routes.least_pilot_rows(m)])
        case "threads":
            return int(dice.pick([0.9, 2.2, 2.2]) * routes.THREADED_WORK / m**2)
        case "squat":
            return dice.near([m + 1, m + 20, int(routes.GRAM_ASPECT * m) + 1, 2 * m])
        case "bounded":
            return dice.near([routes.BOUNDED_DEPTH + 1, routes.BOUNDED_COLUMNS // 4])
        case "stretches":
            return dice.near([routes.STRETCH + 1, 2 * routes.STRETCH + 1])
    return dice.between(p + 8, p + 70)


def _form(dice, function, options, sides):
    odds = {"memory": 6, "stream": 2, "list": 1, "function": 1, "lazy": 1.5, "dask": 1.5}
    delivery, cv = dice.pick(odds | {"statistics": 3}), options.get("cv")
    possible = forms.DELIVERIES
    if function in ("rolling", "screen") or (cv == "loo" and function not in ("cp_sweep", "ridge")):
        possible = ()
    elif options or "cv" in sides:
        possible = (*forms.REREAD, *["stream"] * (not options))
    if "absorb" in sides:
        barred = ("stream", *forms.REREAD * ("absorb 2" in sides))
        possible = [way for way in possible if way not in barred]
    has_labels = delivery == "statistics" and {"cv", "clusters", "times"} & set(sides)
    if has_labels or (delivery not in possible and not dice.chance(3 * _SLIP)):
        delivery = "memory"
    # Chunks are dealt into other folds than the whole is. A lazy frame holds y, and only one.
    if isinstance(cv, int) and "absorb" not in sides:
        delivery = "memory"
    elif delivery == "lazy" and (function == "estimator_mse" or "Y" in sides):
        delivery = "function"
    is_whole = delivery == "statistics" and "absorb" in sides and not dice.chance(5 * _SLIP)
    library = dice.pick(["arrays", *forms.LIBRARIES])
    if delivery == "dask" and library != "arrays":
        library = "pandas"
    elif delivery == "lazy":
        library = dice.pick(["polars", "arrow"])
    in_parts = delivery not in ("memory", "statistics")
    if in_parts and library == "arrays" and set(sides) - {"Y"}:
        library = "pandas"
    return Form(
        library=library,
        layout=dice.pick(forms.LAYOUTS[:-1] if in_parts else forms.LAYOUTS),
        delivery=delivery,
        cuts=tuple(
            np.sort(dice.rng.random(0 if is_whole else dice.between(0, 3))).round(2).tolist()
        ),
        keys=dice.pick(forms.KEYS),
        named=library != "arrays" and (in_parts or dice.chance(0.5)),
        nulls=delivery != "dask" and dice.chance(0.5),
        store=dice.pick(forms.STORES),
        late_intercept=dice.chance(0.4),
    )


# The data


def _sample(dice, function, size, sides, form):
    skeleton = _skeleton(dice, function, size, form)
    p = len(skeleton.design.names)
    responses = _response_count(dice, size, p) if "Y" in sides else 1
    if function == "rolling":  # which has one route for any number
        responses = min(responses, 3)
    n = _row_count(dice, size, p, p + responses)
    if any(len(factor.levels) > routes.FEWEST_DUMMIES for factor in skeleton.factors.values()):
        n = int(dice.pick([0.7, 2.5, 2.5]) * routes.least_rows_by_levels(p + responses))
    variables = _numbers(dice, n, [*skeleton.variables.keys() - skeleton.factors], skeleton.dtype)
    variables |= {name: _codes(dice, n, len(f.levels)) for name, f in skeleton.factors.items()}
    sample = replace(skeleton, variables=variables, Y=np.empty((n, responses)), many="Y" in sides)
    for name in [name for name in sides if name != "Y"]:
        kind = "clusters" if (function, name) == ("ols", "times") else name
        sample = replace(sample, sides=sample.sides | {name: _side(dice, kind, sample)})
    if sample.absorbed:
        sample = _with_effects(dice, sample)
    sample = replace(sample, Y=_responses(dice, function, sample))
    if _may_have_own_weights(sample, form) and dice.chance(0.1 if function == "screen" else 0.6):
        own = np.column_stack([_side(dice, "weights", sample) for _ in range(responses)])
        sample = replace(sample, sides=sample.sides | {"weights": own})
    if dice.chance(0.3):
        sample = _with_gaps(dice, function, sample)
    return _with_levels_declared(dice, sample, form)


def _may_have_own_weights(sample, form):
    """A chunk has no place for them."""
    is_whole = form.delivery in ("memory", "dask", "statistics")
    return is_whole and sample.many and "weights" in sample.sides


def _skeleton(dice, function, size, form):
    """A sample of no rows."""
    others = dice.pick(_OTHER_TERMS if function != "screen" else {"": 4, "g": 1}).split()
    others = [] if size == "many terms" else [tuple(term.split(":")) for term in others]
    factors, sums_to_zero = {}, dice.chance(0.5)
    for name in sorted({"g", "h"}.intersection(sum(others, ()))):
        count = dice.between(2, 4 if name == "g" else 3)
        levels = tuple("abcd"[:count])
        if size == "broad" and name == "g" and max(map(len, others)) == 1:
            levels = tuple(f"l{code:02}" for code in range(64 - 2 * count))
        factors[name] = Factor(levels, (*range(len(levels)),), sums_to_zero, "nowhere")

    spelling = "terms" if others else "columns"
    if form.library != "arrays" and dice.chance(0.7 if others else 0.25):
        spelling = "formula"
    elif function in ("screen", *SPARSE_PATHS) and not dice.chance(10 * _SLIP):
        spelling = "columns"
    dtype = dice.pick(DTYPES)
    if dtype == "float16" and form.library != "arrays":
        dtype = "float32"
    intercept = dice.chance(0.8)

    def with_numbers(count):
        model = (*((f"x{j}",) for j in range(count)), *others)
        variables = dict.fromkeys(sum(model, ()), np.empty(0))
        return Sample(
            variables, factors, model, np.empty((0, 1)), False, {}, intercept, spelling, dtype
        )

    spare = _predictor_count(dice, function, size) - len(with_numbers(2).design.names) + 2
    least = 2 if ("x0", "x1") in others else 1 if ("x0", "g") in others or not others else 0
    negated = spelling == "formula" and function != "screen" and dice.chance(0.3)
    return replace(with_numbers(max(spare, least)), negated=negated)


def _on_grid(values, bits):
    """So that sums, and shifts by a power of two, are exact."""
    return np.round(values * 2.0**bits) / 2.0**bits


def _numbers(dice, n, names, dtype):
    rng, p = dice.rng, len(names)
    X = rng.standard_normal((n, p)) + dice.pick([0, 0.7]) * rng.standard_normal((n, 1))
    X = X * rng.uniform(0.5, 2, p) + rng.uniform(-1, 1, p)
    if dtype == "float64":
        X = _on_grid(X * 2.0 ** rng.integers(-3, 4, p), 24)
    elif dtype.startswith("float"):
        X = _on_grid(X, 12 if dtype == "float32" else 6)
    else:
        X = np.round(6 * X) + 50 * (dtype == "uint16")

    odds = {"none": 8, "aliased": 1.5, "constant": 0.7, "rare": 1.5, "outlier": 1, "collinear": 1}
    quirk, j = dice.pick(odds if p and dtype != "float16" else ["none"]), dice.between(0, p - 1)
    if quirk == "aliased" and p > 2:
        X[:, j] = X[:, j - 1] - 2 * X[:, j - 2]
    elif quirk == "constant":
        X[:, j] = dice.pick([0, 3])
    elif quirk == "rare":
        X[:, j] = np.arange(n) == dice.between(0, n - 1)
    elif quirk == "outlier" and dtype == "float64":
        X[dice.between(0, n - 1), j] = _on_grid(X[:, j].std() * 100 * n**0.5, 0)
    elif quirk == "collinear" and dtype == "float64" and p > 1:
        X[:, j] = X[:, j - 1] + _on_grid(1e-3 * X[:, j], 30)
    return dict(zip(sorted(names), X.T.copy(), strict=True))


def _codes(dice, n, count):
    """Sometimes one of them is rare."""
    odds = dice.rng.uniform(1, 2, count)
    odds[dice.between(0, count - 1)] *= dice.pick([1, 1, min(1, count / n)])
    return dice.rng.choice(count, n, p=odds / odds.sum()).astype(float)


def _responses(dice, function, sample):
    X, (n, count) = sample.design.X, sample.Y.shape
    slopes = dice.rng.integers(-3, 4, (X.shape[1], count)) / 4
    slopes = slopes / 2.0 ** np.round(np.log2(np.maximum(X.std(axis=0), 0.25)))[:, None]
    signal = X @ slopes + 2 * sample.intercept + _effects(dice, sample, count)
    # Where a fit is all but exact, searches tie and late components are rounding.
    exact_is_fair = function in ("ols", "cp_sweep", "rolling", "accumulate")
    noise = dice.pick({1: 8, 4: 3, 1e-5: 1.2 * exact_is_fair, 0: 0.6 * exact_is_fair})
    return signal + _on_grid(noise * dice.rng.standard_normal((n, count)), 32)


def _side(dice, name, sample):
    rng, n = dice.rng, len(sample)
    if name in ("weights", "freq"):
        values = rng.lognormal(0, dice.pick([0.3, 1.5]), n)
        values = values if name == "weights" else rng.choice([1.0, 1, 2, 3], n)
        if dice.chance(0.5):
            values[[0, *rng.choice(n, n // 8)]] = 0
        return values
    if name == "times":
        return np.cumsum(rng.choice([0.0, 1, 1, 2, 5], n))
    if sample.absorbed and (codes := _tied_to_levels(dice, name, sample)) is not None:
        return codes
    if name.startswith("absorb"):
        most = dice.pick([1, 3, 8, 8, 30, 30] if name == "absorb" else [1, 2, 3, 3, 6, 6])
        return _codes(dice, n, min(most, dice.pick([n // 5 + 1] * 3 + [n // 2, 2 * n])))
    if name == "clusters" and "g" in sample.factors and dice.chance(0.4):
        return sample.variables["g"] + 4.0 * dice.pick([0, 1]) * rng.integers(3, size=n)
    counts = {"by": [1, 2, 3, dice.near([routes.LANES]), 19], "cv": [2, 3, 5]}
    codes = _codes(dice, n, dice.pick(counts.get(name, [1, 2, 5, 12, 12, 40, 40])))
    return np.sort(codes) if dice.chance(0.3) else codes


def _tied_to_levels(dice, name, sample):
    """Codes that nest, split or barely link those of an absorbed factor; or None."""
    counts = [len(set(sample.sides[side])) for side in sample.absorbed]
    if name == "cv":
        codes = sample.sides[sample.absorbed[np.argmax(counts)]]
        return None if dice.chance(5 * _SLIP) else codes % dice.pick([2, 3, 5])
    codes, coin = sample.sides[dice.pick(sample.absorbed)], dice.rng.integers(2, size=len(sample))
    ties = [codes // 3, 2 * codes + coin]
    ties += [codes + coin, codes % 3 + 3 * coin] if name.startswith("absorb") else [codes] * 2
    return dice.pick(ties) if dice.chance(0.5) else None


def _effects(dice, sample, count):
    """Small whole numbers, for so many columns."""
    levels = [sample.sides[name].astype(int) for name in sample.absorbed]
    return sum(dice.rng.integers(4, size=(codes.max() + 1, count))[codes] for codes in levels)


def _with_effects(dice, sample):
    """In the numbers. Sometimes one has nothing else."""
    variables = dict(sample.variables)
    for name in sorted(variables.keys() - sample.factors):
        own = 0 if dice.chance(0.15 / len(variables)) else variables[name]
        variables[name] = own + 1.0 * _effects(dice, sample, 1)[:, 0] * dice.chance(0.7)
    return replace(sample, variables=variables)


def _with_gaps(dice, function, sample):
    def punctured(values, probability):
        if values.ndim == 2:
            return np.column_stack([punctured(column, probability) for column in values.T])
        values = values.copy()
        if dice.chance(probability):
            values[dice.rng.choice(len(values), 1 + len(values) // 30)] = np.nan
        return values

    few = min(0.5, 3 / len(sample.variables))
    share = (function != "estimator_mse") * dice.pick([0, 0.3, 1])
    return replace(
        sample,
        variables={name: punctured(values, few) for name, values in sample.variables.items()},
        Y=np.column_stack([punctured(y, share) for y in sample.Y.T]),
        sides={name: punctured(values, 0.3) for name, values in sample.sides.items()},
    )


def _with_levels_declared(dice, sample, form):
    """Levels may go undeclared only if the rows are read together, and usable ones have each."""
    everything = np.column_stack([sample.design.X, sample.Y, *sample.sides.values()])
    usable = ~np.isnan(everything).any(axis=1) & (sample.shares > 0).all(axis=1)
    factors = {}
    for name, factor in sample.factors.items():
        seen = len(set(sample.variables[name][usable])) == len(factor.levels)
        ways = ["formula"] + ["dtype"] * (form.library != "arrow")
        declared = dice.pick(
            ways + ["nowhere"] * 2 * (seen and form.delivery in ("memory", *forms.REREAD))
        )
        order = factor.order if declared == "nowhere" else dice.rng.permutation(factor.order)
        factors[name] = factor._replace(declared=declared, order=(*map(int, order),))
    return replace(sample, factors=factors)


# The options that depend on the data


def _tuning(dice, function, sample, form, purpose):
    options = {}
    if sample.spelling == "formula" and form.delivery == "memory" and not form.late_intercept:
        options |= dice.some({"intercept": True}, 0.15)
    if purpose.get("cov") == "HAC":
        options |= dice.some({"lags": dice.pick([0, 1, 1, 3, 3, 9, len(sample)])}, 0.6)
    elif function == "rolling":
        options |= _window_options(dice, sample)
    elif function == "screen":
        options |= _screen_options(dice, sample)
    elif function == "estimator_mse":
        options["method"] = dice.pick(CLOSED_FORMS)
        options["slopes"] = dice.rng.standard_normal(len(sample.design.names)).round(2).tolist()
        options["sigma2"] = 1.7
        options |= dice.some({"scale": False}, 0.4 * (options["method"] in ("pcr", "ridge")))
    elif function in PATHS:
        options |= _path_options(dice, function, sample)
        options |= dice.some({"seed": 7}, 0.5 * isinstance(purpose.get("cv"), int))
    return options


def _window_options(dice, sample):
    k = len(sample.design.names) + sample.intercept
    length = dice.pick([k + dice.between(0, 4), dice.near([routes.LANES, routes.BUNCH]), 150])
    options = dice.some({"min_obs": dice.between(1, k + 3)}, 0.35)
    options |= dice.some({"half_life": dice.pick([1.5, k + 2, 40.0])}, 0.4)
    if "times" in sample.sides and dice.chance(0.6):
        return options | {"span": 2 * length}
    return options | dice.some({"window": length}, 0.75)


def _screen_options(dice, sample):
    numbers = len(sample.variables) - len(sample.factors)
    options = {"covariates": dice.between(0, min(3, numbers - 1))}
    code = dice.pick([9999 if sample.dtype == "uint16" else -99, 0])
    if sample.spelling != "formula" and code not in sample.design.X and dice.chance(0.6):
        options["missing_value"] = code
    return options


def _start(dice, terms):
    """Some terms with their main effects, or all."""
    some = [dice.pick(terms) for _ in range(dice.between(1, 3))]
    names = [low.name for low in terms if any(low.variables <= t.variables for t in some)]
    return dice.some({"start": ["."] if dice.chance(0.3) else names}, 0.4)


def _path_options(dice, function, sample):
    _, names, terms = sample.design
    options = dice.some({"sigma2": 1.3}, 0.15)
    if function == "elastic_net":
        options |= dice.some({"l1_ratio": dice.pick([0.02, 0.3, 0.9, 1])}, 0.7)
    if function in ("ridge", *SPARSE_PATHS):
        penalties = [0.03, 30, 2, 0] if function == "ridge" else [0.02, 3, 0.3, 0.1]
        if function == "ridge" and len(names) >= routes.RIDGE_GRAM:
            return options | {"penalties": penalties[:3]} | dice.some({"scale": False}, 0.2)
        return options | dice.some({"penalties": penalties, "scale": False}, 0.4)
    options |= dice.some({"max_size": dice.between(0, len(names) + 1)}, 0.3)
    if function == "cp_sweep" and "sigma2" not in options:
        size = 1 + dice.pick(terms).columns[-1]
        options |= dice.some({"sigma2_at": size}, 0.6 if size + 1 >= len(sample) else 0.25)
    if function == "pcr" and len(names) >= routes.LEADING - 1:
        options["max_size"] = dice.between(1, 6)
    if function in ("pcr", "pls"):
        options |= dice.some({"scale": False}, 0.4)
    if function == "pls":
        options |= dice.some({"df_method": "nominal"}, 0.3)
        if sample.many and not (sample.has_gaps or sample.has_own_weights or sample.absorbed):
            options |= dice.some({"joint": True}, 0.6)
    if function == "stepwise":
        options["direction"] = dice.pick(DIRECTIONS)
        options |= dice.some({"rule": dice.pick(SCORED_RULES)}, 0.6)
    if function == "best_subsets":
        options |= dice.some({"keep": dice.between(2, 4)}, 0.4)
        options |= dice.some({"best_by": dice.pick(SCORED_RULES[:3]), "time_limit": 600}, 0.3)
        if len(terms) > 12:
            options["max_size"] = 2
        options |= dice.some({"min_size": dice.between(1, 3)}, 0.3)
    if function in SEARCHES:
        options |= dice.some({"force": [dice.pick(terms).name]}, 0.25)
    if function == "stepwise":
        options |= _start(Dice(dice.rng.spawn(1)[0]), terms)
    return options
