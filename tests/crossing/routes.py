"""The sizes at which lmfast changes its method, and which side of each a case is on.

These repeat constants of the core, which the public API does not show. Change them together.
"""

from crossing.reference.fit import Fit

BLOCK = 128  # rows
BAND_COLUMNS = 36  # the cross product of a block with more goes by bands
TASK = 512  # more rows are shared among several tasks
FEW_RESPONSES, SLAB = 32, 64
MOST_LANE_PREDICTORS = 63  # with more, no response gets a matrix of its own in a lane
FEWEST_MEATS_IN_LANES = 4
STRIP = 64  # columns, or responses, that a scan of all pairs takes at a time
LANES, LANE_COLUMNS = 8, 48  # so many responses, of no more columns, are solved a lane each
LANE_ROWS, GROUP_LANE_COLUMNS = 256, 24  # groups and folds within these are reduced a lane each
THREADED_VALUES, THREADED_WORK, THREADED_TERMS = 16_384, 3e6, 24
SPARSE_TERMS = 64  # a search for a few of so many is bounded by the least eigenvalue
LEAST_ROOM = 1e-3  # a row whose leverage is nearer to 1 is left out by fitting again
BUNCH, STRETCH = 64, 2048  # rolling windows that share a core, and a task
LEADING = 128  # with fewer rows or columns, PCR always finds every component
LEADING_ASPECT = 3  # from so many columns to a row, it finds the leading ones from a triangle
RIDGE_GRAM = 32  # with fewer rows or columns, ridge always decomposes the root itself
FEWEST_DUMMIES = 8  # a factor with fewer columns is never reduced by its levels
BLOCKED_COLUMNS, SQUAT_ASPECT, GRAM_ASPECT = 128, 9, 1.5  # the last two are rows to a column
BOUNDED_COLUMNS, BOUNDED_DEPTH = 96, 16  # from these, forward selection goes by bounds

CHANGES = (
    *("ridge by its Gram matrix", "wide ridge folds", "leading components from a triangle"),
    *("blocked QR", "blocked Gram matrix", "forward by bounds"),
    "leading components alone",
    "reduced by levels",
    *("wide root", "Cholesky QR", "pilot sample", "several bands", "several tasks", "threads"),
    *("projected responses", "several slabs of responses", "responses with gaps"),
    *("projected columns", "several slabs of columns", "columns with gaps"),
    *("a lane for own weights", "a lane for own gaps", "one design's meats together"),
    *("several strips of columns", "several strips of responses"),
    *("a lane for each member", "too broad for lanes", "groups too long for lanes"),
    *("windows that share a core", "several stretches"),
    *(f"sandwich of several blocks, for {what}" for what in ("one fit", "groups", "responses")),
    *("leave-one-out of several blocks", "leave-one-out by refitting", "threaded search"),
    "sparse search",
)


def most_householder_rows(m):
    """Beyond this, m predictors and responses are reduced by Cholesky QR."""
    return max(int(1.5e5 / (m * (m + 8))), m * (3 if m < BLOCKED_COLUMNS else 1))


def least_pilot_rows(m):
    return 4 * (2 * m + 32)


def least_rows_by_levels(m):
    """From about so many rows, m columns that are nearly all one factor's go by its levels."""
    return int((4e6 + 120 * m * m) / (m * (m / 2 + 30) - 800))


def most_joint_responses(p):
    """More are projected on a basis of the design."""
    return max(FEW_RESPONSES, 4 * p)


def _lanes_of_responses(case, by_lanes):
    """The routes on which each response has a matrix of its own."""
    sample = case.sample
    if case.batch != "responses":
        return {}
    if sample.has_own_weights:
        return {"a lane for own weights": by_lanes}
    if any(case.rows(i).n != case.rows(0).n for i in range(case.count)):
        return {"a lane for own gaps": by_lanes}
    if "cov" in case.options and case.rows(0).n:
        return {"one design's meats together": case.count >= FEWEST_MEATS_IN_LANES}
    return {}


def sides_taken(case):
    """For each change of route that the case meets, whether it lies beyond it."""
    (n, p), responses = case.sample.design.X.shape, case.sample.Y.shape[1]
    if case.batch == "columns" and responses > 1:
        return {
            "several strips of columns": case.tested > STRIP,
            "several strips of responses": responses > STRIP,
        }
    if case.batch == "columns":
        p, responses = p - case.count + 1, case.count
    m, beyond = p + responses, {}
    whole = case.form.delivery == "memory" or not case.form.cuts

    if case.batch == "windows":
        beyond["several stretches"] = n > STRETCH
        if "window" in case.options:
            beyond["windows that share a core"] = case.options["window"] >= BUNCH
    elif whole and case.batch not in ("groups", "pairs"):
        projected = responses > most_joint_responses(p)
        if responses > 1:
            beyond[f"projected {case.batch}"] = projected
            gaps = any(case.rows(i).n != case.rows(0).n for i in range(min(responses, 4)))
            beyond[f"{case.batch} with gaps"] = gaps
            beyond |= _lanes_of_responses(case, projected and p < n and p <= MOST_LANE_PREDICTORS)
        if projected:
            beyond[f"several slabs of {case.batch}"] = responses > SLAB
        else:
            beyond["wide root"] = n <= m
            beyond["Cholesky QR"] = n > most_householder_rows(m)
            if m >= BLOCKED_COLUMNS and n < SQUAT_ASPECT * m:
                del beyond["Cholesky QR"]
                beyond["blocked Gram matrix"] = n - 1 >= GRAM_ASPECT * m
            beyond["blocked QR"] = min(m, n - 1) >= BLOCKED_COLUMNS and n < GRAM_ASPECT * m
        if beyond.get("Cholesky QR"):
            beyond["pilot sample"] = n >= least_pilot_rows(m)
            beyond["several bands"] = m + 1 > BAND_COLUMNS
            beyond["several tasks"] = n > TASK
            beyond["threads"] = n * m > THREADED_VALUES and n * m * m > 2 * THREADED_WORK
        levels = max((len(factor.levels) for factor in case.sample.factors.values()), default=0)
        if levels > FEWEST_DUMMIES and case.sample.spelling == "formula":
            beyond["reduced by levels"] = n > 2 * least_rows_by_levels(m)
    if case.batch == "groups":
        beyond["a lane for each member"] = case.count >= LANES
        if case.count >= LANES:
            shortest = min(case.rows(i).n for i in range(LANES))
            beyond["groups too long for lanes"] = shortest > LANE_ROWS
            beyond["too broad for lanes"] = m > GROUP_LANE_COLUMNS
    if case.batch == "pairs":
        beyond["more responses than groups"] = responses > len(case.groups)
    elif "cov" in case.options:
        beyond[f"sandwich of several blocks, for {case.batch or 'one fit'}"] = n > 2 * BLOCK
    if case.options.get("cv") == "loo":
        beyond["leave-one-out of several blocks"] = n > BLOCK
        if case.function == "cp_sweep" and case.batch is None:
            beyond["leave-one-out by refitting"] = 1 - Fit(case.rows()).leverage.max() < LEAST_ROOM
    if case.function == "pcr" and case.options.get("max_size"):
        beyond["leading components alone"] = min(n - 1, p) >= LEADING
        if beyond["leading components alone"] and len(set(case.rows().origin)) > LEADING:
            beyond["leading components from a triangle"] = p >= LEADING_ASPECT * n
    has_folds = isinstance(case.options.get("cv"), int) or "cv" in case.sample.sides
    if case.function == "ridge" and case.batch is None and has_folds and not case.sample.absorbed:
        beyond["wide ridge folds"] = RIDGE_GRAM < len(set(case.rows().origin)) <= n <= p
    if case.function == "ridge" and case.batch is None and "penalties" in case.options:
        beyond["ridge by its Gram matrix"] = min(n - 1, p) >= RIDGE_GRAM
    if case.function == "stepwise" and case.options.get("direction", "forward") == "forward":
        steps = min(n - 1, case.options.get("max_size") or p)
        beyond["forward by bounds"] = p >= max(BOUNDED_COLUMNS, 4 * steps) and n > BOUNDED_DEPTH
    if case.function == "best_subsets":
        beyond["threaded search"] = len(case.sample.design.terms) >= THREADED_TERMS
        is_plain = not case.options.get("force") and m == len(case.sample.design.terms) + 1
        if is_plain and n > m:
            beyond["sparse search"] = m > SPARSE_TERMS
    return beyond
