# cython: language_level=3, auto_pickle=False, freethreading_compatible=True
"""The binding to the C core: buffers in, the GIL released, status codes to exceptions.

Callers allocate the outputs. buffers.pxi checks each buffer, and each call that their shapes agree.
"""

from cpython.exc cimport PyErr_CheckSignals

from lmfast.core.lmcore cimport *

from collections import namedtuple

import numpy as np

from lmfast.core import errors
from lmfast.core.progress import Progress
from lmfast.core.threads import default_threads

include "buffers.pxi"
include "lazy.pxi"

cdef object empty = np.empty, new_tuple = tuple.__new__

VERSION = LM_VERSION.decode()
EPSILON, SAFE_SQUARE = LM_EPSILON, LM_SAFE_SQUARE
ABSORBED, PAD = LM_ABSORBED, LM_PAD
STORED_MARGIN, EXACT_CAP = LM_STORED_MARGIN, LM_EXACT_CAP
NOBS, DROPPED, WEIGHT, LOG_WEIGHT, COUNTS = LM_NOBS, LM_DROPPED, LM_WEIGHT, LM_LOG_WEIGHT, LM_COUNTS
HORIZON = LM_HORIZON
TAIL_BEND, TAIL_TERMS, TAIL_FIELDS = LM_TAIL_BEND, LM_TAIL_TERMS, LM_TAIL_FIELDS
STRIP, SQUAT_ASPECT = LM_STRIP, LM_SQUAT_ASPECT
PAIR = np.dtype([("column", "i8"), ("response", "i8"), ("coef", "f8"), ("spread", "f8"), ("nobs", "f8")])

# Under this many values, no call is worth a thread, so the default is not looked up.
cdef enum:
    FEWEST_TO_SHARE = 16384


cdef class Call:
    """One call's threads, progress and interruption."""

    cdef lm_exec exec
    cdef lm_watch watch
    cdef object label, progress, error

    cdef int finish(self, lm_status status) except -1:
        if self.progress is not None:
            self.progress.close()
        if self.error is not None:
            error, self.error = self.error, None
            raise error
        if status == LM_NO_MEMORY:
            raise MemoryError(f"lmfast ran out of memory while {self.label}.")
        if status == LM_CYCLING:
            raise ValueError(
                "The lasso path has tied columns that rounding cannot order. "
                "Remove columns that nearly repeat others."
            )
        if status != LM_OK:
            raise ValueError(errors.OUT_OF_RANGE)
        return 0


cdef c_bool poll(void *context, int64_t done, int64_t total) noexcept with gil:
    cdef Call call = <Call>context
    try:
        PyErr_CheckSignals()
        if call.progress is None:
            call.progress = Progress(call.label)
        call.progress.show(done, total)
    except BaseException as error:
        call.error = error
        return True
    return False


cdef Call begin(Call call, str label, object threads, double values):
    call.label = label
    call.watch.poll = poll
    call.watch.context = <void *>call
    call.exec.watch = &call.watch
    call.exec.threads = 1 if values < FEWEST_TO_SHARE else max(1, min(threads or default_threads(), 1024))
    return call


cdef inline Call plain_call(str label, object threads, double values):
    return begin(Call.__new__(Call), label, threads, values)


cdef class Pass(Call):
    """A call that reads rows."""

    cdef lm_rows rows
    cdef Arrays arrays
    cdef object source

    cdef int finish(self, lm_status status) except -1:
        cdef int64_t row
        cdef int column
        cdef double value
        if status == LM_BAD_VALUE:
            with nogil:
                status = lm_find_bad_value(&self.rows, &row, &column, &value, &self.exec)
            if status == LM_BAD_VALUE:
                self.error = self.source.complaint(row, column, value)
            elif status == LM_OK:
                status = LM_OVERFLOW
        return Call.finish(self, status)


cdef Pass row_call(str label, object rows, int responses=1):
    """`responses` is how many may have weights of their own."""
    cdef Pass call = Pass.__new__(Pass)
    call.source, call.arrays = rows, Arrays.__new__(Arrays)
    call.arrays.fill(&call.rows, rows)
    check_weights(&call.rows, responses)
    return <Pass>begin(call, label, rows.threads, <double>call.rows.count * call.rows.columns)


cdef class CellPass(Pass):
    cdef lm_cells cells
    cdef double length  # of all the cells


cdef CellPass cell_call(str label, object cells, int64_t members):
    cdef CellPass call = CellPass.__new__(CellPass)
    rows = cells.rows
    call.source, call.arrays = rows, Arrays.__new__(Arrays)
    call.arrays.fill(&call.rows, rows)
    call.cells = cells_of(&call.rows, cells, members, &call.length)
    return <CellPass>begin(call, label, rows.threads, call.length * (call.cells.predictors + 1))


cdef inline double size_of(lm_batch *batch) noexcept:
    return <double>batch.members * batch.columns * (batch.depth + 2)


def kernels():
    names = []
    while lm_kernel_name(len(names)):
        names.append(lm_kernel_name(len(names)).decode())
    return names


def use_kernel(name):
    lm_use_kernel(kernels().index(name))


def check(rows):
    cdef Pass call = row_call("checking rows", rows, len(rows.responses or (None,)))
    cdef int64_t row
    cdef int column
    cdef double value
    cdef lm_status status
    with nogil:
        status = lm_find_bad_value(&call.rows, &row, &column, &value, &call.exec)
    call.finish(status)


def number_keys(keys, int size, codes, firsts):
    cdef int64_t count = len(codes), distinct = 0
    cdef const char *data = <const char *>address(keys, BYTE, <double>count * size, 0)
    cdef int64_t *numbers = integers_out(codes, count)
    cdef int64_t *rows = integers_out(firsts, count)
    cdef lm_status status
    with nogil:
        status = lm_number_keys(data, count, size, numbers, rows, &distinct)
    plain_call("numbering keys", 1, 0).finish(status)
    return distinct


def number_objects(list keys, codes, firsts):
    """As `number_keys`, for Python objects."""
    cdef Py_ssize_t i, count = len(keys)
    cdef int64_t *numbers = integers_out(codes, count)
    cdef int64_t *rows = integers_out(firsts, count)
    cdef dict seen = {}
    for i in range(count):
        key = keys[i]
        number = seen.get(key)
        if number is None:
            rows[len(seen)] = i
            number = len(seen)
            seen[key] = number
        numbers[i] = number
    return len(seen)


def flag_codes(codes, occurs):
    """Sets the flag of each code but -1."""
    cdef int64_t i, count = len(codes), levels = len(occurs)
    cdef const int64_t *numbers = <int64_t *>address(codes, INT64, count, 0)
    cdef uint8_t *flags = flags_out(occurs, levels)
    cdef bint stray = False
    with nogil:
        for i in range(count):
            if <uint64_t>numbers[i] < <uint64_t>levels:
                flags[numbers[i]] = True
            elif numbers[i] != -1:
                stray = True
    need(not stray, "an index is out of range")


def sort_groups(codes, starts, order, threads):
    cdef int64_t count = len(codes), groups = len(starts) - 1
    need(groups >= 0, "starts must have an end")
    cdef const int64_t *numbers = places(codes, count, -1, groups)
    cdef int64_t *firsts = integers_out(starts, groups + 1)
    cdef int64_t *rows = integers_out(order, count)
    cdef c_bool moved
    cdef Call call = plain_call("sorting keys", threads, count)
    cdef lm_status status
    with nogil:
        status = lm_sort_groups(numbers, count, groups, firsts, rows, &moved, &call.exec)
    call.finish(status)
    return moved


def accumulate(rows, out):
    cdef Pass call = row_call("reading rows", rows)
    cdef lm_batch moments = batch_out(out)
    need(moments.members == 1 and moments.columns == call.rows.columns, "the moments must fit the rows")
    need(moments.depth == min(moments.columns, max(call.rows.count - 1, 0)), "the depth is wrong")
    cdef lm_status status
    with nogil:
        status = lm_accumulate(&call.rows, &moments, &call.exec)
    call.finish(status)


def add_levels(within, means, out):
    cdef lm_batch part = batch_of(within), whole = batch_out(out)
    need(part.members == whole.members == 1, "the moments must be lone records")
    need(is_square(&part) and is_square(&whole), "the moments must be square")
    cdef int64_t count = len(means.weights)
    cdef int first = means.first, width = whole.columns - part.columns
    need(0 <= first <= part.columns and 0 <= width <= count, "the factor must fit the moments")
    cdef double size = <double>count * part.columns
    cdef lm_level_means levels = lm_level_means(
        count, first, width, doubles(means.weights, count), doubles(means.high, size),
        doubles(means.low, size), doubles(means.contrasts, <double>(count - width) * width),
    )
    cdef Call call = plain_call("adding levels", out.threads, size_of(&whole))
    cdef lm_status status
    with nogil:
        status = lm_add_levels(&part, &levels, &whole, &call.exec)
    call.finish(status)


def accumulate_responses(rows, out, bint until_gap=False):
    """Whether a gap ended the work."""
    cdef Pass call = row_call("reading rows", rows)
    cdef lm_batch moments = batch_out(out)
    need(moments.members == 1 and moments.columns == call.rows.columns, "the moments must fit the rows")
    need(0 < moments.depth <= min(moments.columns, call.rows.count), "the depth is wrong")
    need(call.rows.count < INT32_MAX // 2, "there are too many rows")
    cdef lm_status status
    cdef c_bool gappy = False
    with nogil:
        status = lm_accumulate_responses(&call.rows, &moments, &gappy if until_gap else NULL, &call.exec)
    call.finish(status)
    return gappy


def accumulate_each(rows, out):
    cdef lm_batch batch = batch_out(out)
    need(is_square(&batch) and 1 < batch.members < INT32_MAX, "the moments must be a square batch")
    cdef Pass call = row_call("reading rows", rows, batch.members)
    need(batch.columns - 1 + batch.members == call.rows.columns, "the moments must fit the rows")
    need(batch.depth <= min(call.rows.count, 2**12), "the depth is wrong")
    need(call.rows.count < INT32_MAX // 2, "there are too many rows")
    cdef lm_status status
    with nogil:
        status = lm_accumulate_each(&call.rows, &batch, &call.exec)
    call.finish(status)


def accumulate_cells(cells, out):
    cdef CellPass call = cell_call("reading rows", cells, INT64_MAX)
    cdef lm_batch batch = batch_out(out)
    need(is_square(&batch) and batch.columns == call.cells.predictors + 1, "the moments must fit the rows")
    need(batch.members == call.cells.count, "each cell must have a member")
    cdef lm_status status
    with nogil:
        status = lm_accumulate_cells(&call.rows, &call.cells, &batch, &call.exec)
    call.finish(status)


def accumulate_windows(rows, starts, ends, out, clock=None, double half_life=0):
    cdef Pass call = row_call("reading rows", rows)
    cdef lm_batch batch = batch_out(out)
    cdef int64_t i, signs = 0, count = call.rows.count
    need(is_square(&batch) and batch.columns == call.rows.columns, "the moments must fit the rows")
    need(batch.members == rows.length, "each row must have a member")
    cdef const int64_t *firsts = bounds(starts, count, count)
    cdef const int64_t *lasts = bounds(ends, count, count)
    for i in range(count):
        signs |= lasts[i] - firsts[i] - 1
    need(signs >= 0, "a window must end after it starts")
    cdef lm_decay decay = lm_decay(NULL, NULL, half_life)
    cdef const lm_decay *decays = NULL
    if clock is not None:
        need(half_life > 0, "a half-life must be positive")
        decays = &decay
        if clock.dtype == FLOAT64:
            decay.times = doubles(clock, count)
        else:
            decay.ticks = <int64_t *>address(clock, INT64, count, 0)
    cdef lm_status status
    with nogil:
        status = lm_accumulate_windows(&call.rows, firsts, lasts, decays, &batch, &call.exec)
    call.finish(status)


def merge(a, b, out, threads):
    cdef lm_batch first = batch_of(a), second = batch_of(b), both = batch_out(out)
    need(first.columns == second.columns == both.columns, "the columns must agree")
    need(first.members == second.members == both.members, "the members must agree")
    need(is_square(&both) or both.depth - 1 - first.depth == second.depth, "the depth is wrong")
    cdef Call call = plain_call("merging statistics", threads, size_of(&both))
    cdef lm_status status
    with nogil:
        status = lm_merge(&first, &second, &both, &call.exec)
    call.finish(status)


def select(moments, picks, bint uncentre, out, threads):
    cdef lm_batch whole = batch_of(moments), part = batch_out(out)
    cdef const int64_t *columns = places(picks, part.columns, 0, whole.columns)
    need(whole.members == part.members, "the members must agree")
    need(is_square(&part) or part.depth - uncentre == whole.depth, "the depth is wrong")
    cdef Call call = plain_call("selecting columns", threads, size_of(&whole))
    cdef lm_status status
    with nogil:
        status = lm_select(&whole, columns, uncentre, &part, &call.exec)
    call.finish(status)


Solution = namedtuple("Solution", "rank residual explained coef spreads", module=__name__)


def solve(problem, whitener=None, reduced=None, noise=None):
    """Read-only views of what lm_solve writes, each with the batch axis first."""
    cdef lm_problem described = problem_of(problem)
    moments = problem.moments
    cdef bint shared = moments.shared
    cdef Py_ssize_t k = described.predictors + 1, end = LM_COEF + k, first = not described.intercept
    cdef double p = described.predictors, columns = described.batch.columns
    cdef double members = described.batch.members, directions = min(p, described.batch.depth)
    cdef double size = (end * (columns - p) + k) * members
    values = empty(<Py_ssize_t>size)
    cdef double *out = doubles_out(values, size)
    cdef lm_geometry geometry
    cdef lm_geometry *wanted = NULL
    if whitener is not None:
        wanted = &geometry
        geometry.whitener = doubles_out(whitener, members * p * directions)
        geometry.reduced = doubles_out(reduced, members * columns * directions)
        geometry.noise = doubles_out(noise, members * columns)
    cdef Call call = plain_call("solving", problem.threads, size_of(&described.batch))
    cdef lm_status status
    with nogil:
        status = lm_solve(&described, out, wanted, &call.exec)
    call.finish(status)

    values.setflags(False)
    if shared:
        record = values[:-k].reshape(end, -1)
        spreads = np.broadcast_to(values[-k:], (record.shape[1], k))[:, first:]
    else:
        record = values if moments.data.ndim == 1 else values.reshape(end + k, -1)
        spreads = record[end + first :].T
    coef = record[LM_COEF + first : end].T
    parts = record[<int>LM_RANK], record[<int>LM_RESIDUAL], record[<int>LM_EXPLAINED], coef, spreads
    return new_tuple(Solution, parts)


def sum_folds(moments, firsts, counts, out):
    cdef lm_batch batch = batch_of(moments), sums = batch_out(out)
    need(is_square(&sums) and sums.columns == batch.columns, "the columns must agree")
    cdef lm_folds folds = folds_of(&batch, firsts, counts, sums.members, 0, counts.max(initial=1))
    cdef Call call = plain_call("merging folds", out.threads, size_of(&batch))
    cdef lm_status status
    with nogil:
        status = lm_sum_folds(&batch, &folds, &sums, &call.exec)
    call.finish(status)


def nested_errors(problem, firsts, counts, errors, doubtful):
    cdef lm_problem described = problem_of(problem)
    cdef int64_t members = len(doubtful)
    cdef int most = len(errors), m = described.batch.columns
    need(m == described.predictors + 1 and most > 1, "there must be one response, and two folds")
    cdef lm_folds folds = folds_of(&described.batch, firsts, counts, members, 2, most)
    cdef double *out = doubles_out(errors, most * (m + 1.0) * members)
    cdef uint8_t *flags = flags_out(doubtful, members)
    cdef Call call = plain_call("cross-validating", problem.threads, size_of(&described.batch))
    cdef lm_status status
    with nogil:
        status = lm_nested_errors(&described, &folds, out, flags, &call.exec)
    call.finish(status)


def project(rows, centre, matrix, int kept, out):
    cdef Pass call = row_call("mapping rows", rows)
    cdef lm_map map = map_of(&call.rows, centre, matrix)
    need(0 <= kept <= map.outputs, "kept is out of range")
    cdef double *values = doubles_out(out, min(kept + 1.0, map.outputs) * call.rows.count)
    cdef lm_status status
    with nogil:
        status = lm_project(&call.rows, &map, kept, values, &call.exec)
    call.finish(status)


def project_members(rows, moments, slopes, owners, out):
    cdef Pass call = row_call("mapping rows", rows)
    cdef lm_batch batch = batch_of(moments)
    cdef int64_t count = call.rows.count
    need(call.rows.columns <= batch.columns, "the moments must fit the rows")
    need(batch.members >= (count if owners is None else min(count, 1)), "each row needs a member")
    cdef const double *by = doubles(slopes, (batch.columns - 1.0) * batch.members)
    cdef const int64_t *members = NULL
    if owners is not None:
        members = places(owners, count, -1, batch.members)
    cdef double *values = doubles_out(out, count)
    cdef lm_status status
    with nogil:
        status = lm_project_members(&call.rows, &batch, by, members, values, &call.exec)
    call.finish(status)


def project_cells(cells, maps, int kept, out):
    cdef int64_t members = INT64_MAX if len(maps.matrix) == 1 else len(maps.matrix)
    cdef CellPass call = cell_call("mapping rows", cells, members)
    cdef lm_map map = maps_of(call.cells.predictors, maps, members)
    need(0 <= kept <= map.outputs, "kept is out of range")
    cdef double *values = doubles_out(out, min(kept + 1.0, map.outputs) * call.length)
    cdef lm_status status
    with nogil:
        status = lm_project_cells(&call.rows, &call.cells, &map, kept, values, &call.exec)
    call.finish(status)


def meat(cells, maps, kind, meats, extreme):
    cdef int64_t members = len(meats)
    cdef CellPass call = cell_call("summing scores", cells, members)
    cdef lm_map map = maps_of(call.cells.predictors, maps, members)
    need(map.outputs > 0, "the map must give the residual")
    cdef Factors units = factors_of(kind.absorbed, cells.rows.length, 0)
    cdef lm_sandwich sandwich = sandwich_of(kind, units, &call.rows, call.cells.predictors, members)
    need(call.rows.freq == NULL or not kind.lags.any(), "lags cannot go with repeats")
    cdef double *products = doubles_out(meats, members * (map.outputs - 1.0) * (map.outputs - 1))
    cdef int64_t *counts = integers_out(extreme, members)
    cdef lm_status status
    with nogil:
        status = lm_meat(&call.rows, &call.cells, &map, &sandwich, products, counts, &call.exec)
    call.finish(status)


def shared_meats(rows, maps, centres, slopes, scales, kind, clusters, meats):
    """Whether a row is extreme."""
    cdef Pass call = row_call("summing scores", rows)
    cdef int predictors = len(slopes) - 1
    cdef double count = call.rows.columns - predictors
    need(call.rows.count > 0 and count > 0 and predictors >= 0, "there must be rows and responses")
    cdef lm_shared_fits fits = lm_shared_fits(
        predictors, maps_of(predictors, maps, 1), doubles(centres, count),
        doubles(slopes, count * (predictors + 1)), doubles(scales, count),
    )
    cdef int size = fits.map.outputs - 1
    cdef Factors units = factors_of(kind.absorbed, rows.length, 0)
    cdef Factors levels = factors_of(clusters, rows.length, 0)
    cdef lm_sandwich sandwich = sandwich_of(kind, units, &call.rows, predictors, <int64_t>count)
    need(0 < size < 2**12, "the design's size is wrong")
    need((<double>levels.first.levels + sandwich.lags[0]) * size < 2**30, "there are too many terms")
    need(levels.count == 0 or levels.first.levels > 0, "there must be a cluster")
    cdef double *out = doubles_out(meats, count * size * size)
    cdef c_bool extreme
    cdef lm_status status
    with nogil:
        status = lm_shared_meats(
            &call.rows, &fits, &sandwich, levels.first if levels.count else NULL, out, &extreme, &call.exec
        )
    call.finish(status)
    return extreme


def case_residuals(cases, out, threads):
    cdef lm_cases described = cases_of(cases, LM_RESIDUAL_FIELDS)
    cdef double count = <double>described.responses * described.rows
    cdef double *residuals = doubles_out(out, count)
    cdef Call call = plain_call("finding residuals", threads, count)
    cdef lm_status status
    with nogil:
        status = lm_case_residuals(&described, residuals, &call.exec)
    call.finish(status)


def influence(cases, list out, threads):
    """Whether there may be an outlier."""
    cdef lm_cases described = cases_of(cases, LM_CASE_FIELDS)
    cdef double count = <double>described.responses * described.rows
    cdef double *measures[LM_INFLUENCES]
    cdef int j
    for j in range(LM_INFLUENCES):
        measures[j] = doubles_out(out[j], count)
    cdef Call call = plain_call("measuring influence", threads, count)
    cdef c_bool outlier
    cdef lm_status status
    with nogil:
        status = lm_influence(&described, measures, &outlier, &call.exec)
    call.finish(status)
    return outlier


def spreads(weights, covariances, out, threads):
    cdef lm_combinations combinations = combinations_of(weights, covariances)
    cdef double *spreads = doubles_out(out, <double>combinations.members * combinations.count)
    cdef Call call = plain_call("finding errors", threads, covariances.size + out.size)
    cdef lm_status status
    with nogil:
        status = lm_spreads(&combinations, spreads, &call.exec)
    call.finish(status)


def wald(weights, covariances, values, statistics, traces, threads):
    cdef lm_combinations combinations = combinations_of(weights, covariances)
    need(0 < combinations.count < 2**12, "there must be a few combinations")
    cdef lm_matrices tested = matrices_of(values, (combinations.members, 1, combinations.count))
    cdef double *out = doubles_out(statistics, combinations.members)
    cdef double *sums = doubles_out(traces, combinations.members)
    cdef Call call = plain_call("testing", threads, covariances.size)
    cdef lm_status status
    with nogil:
        status = lm_wald(&combinations, tested, out, sums, &call.exec)
    call.finish(status)


def leave_one_out(cells, maps, bint intercept, filters, effects, weights, sums, refit):
    cdef int64_t members = len(sums)
    cdef CellPass call = cell_call("leaving out rows", cells, members)
    cdef lm_map map = maps_of(call.cells.predictors, maps, members)
    need(map.outputs > 0 and sums.ndim == 3, "there must be a response and models")
    cdef int models = sums.shape[2]
    cdef double directions = members * (map.outputs - 1.0)
    cdef lm_smoother smoother = lm_smoother(
        models, intercept, doubles(filters, directions * models), doubles(effects, directions),
        doubles(weights, members),
    )
    cdef double *totals = doubles_out(sums, 4.0 * members * models)
    cdef uint8_t *flags = flags_out(refit, call.length)
    cdef lm_status status
    with nogil:
        status = lm_leave_one_out(&call.rows, &call.cells, &map, &smoother, totals, flags, &call.exec)
    call.finish(status)


def tails(values, int64_t each, bint are_t, int df_num, tables, table_places, pvalues):
    need(each > 0 and (df_num == 1 or (df_num > 0 and not are_t)), "the tests are malformed")
    cdef int64_t members = pvalues.size // each, count = len(tables)
    need(count == 1 or table_places is not None, "several tables need places")
    cdef lm_tests tests = lm_tests(
        doubles(values, members * each), members, each, are_t, df_num,
        doubles(tables, count * LM_TAIL_FIELDS), NULL,
    )
    if table_places is not None:
        tests.places = places(table_places, members, 0, count)
    cdef double *out = doubles_out(pvalues, members * each)
    with nogil:
        lm_tails(&tests, out)


def scan_pairs(rows, int columns, roundoff, basis, double least, c_bool with_constants, pairs):
    cdef Pass call = row_call("scanning pairs", rows)
    cdef int64_t responses = call.rows.columns - columns, padded = (call.rows.count + 7) // 8 * 8
    cdef int rank = len(basis.vectors)
    need(columns > 0 and responses > 0, "a scan must have a column and a response")
    need(0 < call.rows.count < INT32_MAX // 2, "the number of rows is out of range")
    need(len(pairs) >= min(columns, LM_STRIP) * responses, "a strip's pairs must fit")
    cdef lm_scan scan = lm_scan(
        &call.rows, columns, rank, doubles(roundoff, call.rows.columns),
        doubles(basis.vectors, <double>rank * padded), doubles(basis.roots, padded),
        doubles(basis.repeats, padded), basis.root_weight, basis.nobs, basis.intercept,
        basis.error, basis.noise, least, with_constants,
    )
    cdef lm_survivors out
    out.capacity = len(pairs)
    out.pairs = <lm_survivor *>address(pairs.view(FLOAT64), FLOAT64, out.capacity * sizeof(lm_survivor) // 8, PyBUF_WRITABLE)
    cdef lm_status status
    with nogil:
        status = lm_scan_pairs(&scan, &out, &call.exec)
    call.finish(status)
    return out.count, out.columns, out.varying


def column_lengths(columns, lengths, threads):
    cdef int count = len(columns), rows = columns.shape[1]
    cdef const double *a = doubles(columns, <double>count * rows)
    cdef double *out = doubles_out(lengths, count)
    cdef Call call = plain_call("measuring columns", threads, columns.size)
    cdef lm_status status
    with nogil:
        status = lm_column_lengths(a, rows, count, out, &call.exec)
    call.finish(status)


def pls(columns, scales, y, weights, scores, loadings, rotations, effects, residuals, counts, threads):
    cdef int64_t responses = len(counts)
    need(0 < responses == len(y), "each response needs a count")
    need(effects.ndim == 2, "each response needs a row of effects")
    cdef lm_scaled problem = scaled_of(columns, scales, y[0])
    problem.y = doubles(y, <double>responses * problem.depth)
    cdef int most = effects.shape[1]
    cdef double total = <double>most * responses, by_predictor = total * problem.predictors
    cdef lm_components out = lm_components(
        most, doubles_out(weights, by_predictor), doubles_out(scores, total * problem.depth),
        doubles_out(loadings, by_predictor), doubles_out(rotations, by_predictor),
        doubles_out(effects, total), doubles_out(residuals, total + responses),
    )
    cdef int64_t *found = integers_out(counts, responses)
    cdef Call call = plain_call("finding components", threads, columns.size * responses)
    cdef lm_status status
    with nogil:
        status = lm_pls(&problem, responses, &out, found, &call.exec)
    call.finish(status)


def multiply(a, bint transposed, b, out, threads):
    """Each array has a row for each column of its matrix."""
    need(out.ndim == 2, "the product must be a matrix")
    cdef int columns = len(out), rows = out.shape[1]
    cdef lm_piece right = piece_of(b, columns), left = piece_of(a, rows if transposed else right.depth)
    need(left.depth == (right.depth if transposed else rows), "the matrices must fit each other")
    cdef double *product = doubles_out(out, <double>rows * columns)
    cdef Call call = plain_call("multiplying", threads, a.size + b.size + out.size)
    cdef lm_status status
    with nogil:
        status = lm_multiply(left, transposed, right, rows, columns, product, &call.exec)
    call.finish(status)


def left_svd(columns, scales, values, left, threads):
    cdef lm_scaled problem = scaled_of(columns, scales, values)
    need(problem.depth <= problem.predictors, "there must be no more rows than columns")
    cdef double *singular = doubles_out(values, problem.depth)
    cdef double *vectors = doubles_out(left, <double>problem.depth * problem.depth)
    cdef Call call = plain_call("decomposing", threads, columns.size)
    cdef lm_status status
    with nogil:
        status = lm_left_svd(&problem, singular, vectors, &call.exec)
    call.finish(status)


def orthonormalise(columns, threads):
    need(columns.ndim == 2 and 0 < len(columns) <= columns.shape[1], "the columns must be few enough")
    cdef int count = len(columns), rows = columns.shape[1]
    cdef double *a = doubles_out(columns, <double>count * rows)
    cdef Call call = plain_call("decomposing", threads, columns.size)
    cdef lm_status status
    with nogil:
        status = lm_orthonormalise(a, rows, count, &call.exec)
    call.finish(status)


def ridge(columns, scales, y, penalties, slopes, residuals, threads):
    """Whether they were solved."""
    cdef lm_scaled problem = scaled_of(columns, scales, y)
    need(problem.predictors > 0, "there must be a column")
    cdef int count = len(penalties)
    cdef lm_ridges out = lm_ridges(
        count, doubles(penalties, count), doubles_out(slopes, <double>count * problem.predictors),
        doubles_out(residuals, count),
    )
    cdef Call call = plain_call("fitting the penalties", threads, columns.size)
    cdef c_bool solved
    cdef lm_status status
    with nogil:
        status = lm_ridge(&problem, &out, &solved, &call.exec)
    call.finish(status)
    return solved


def leading_svd(columns, scales, values, left, right, threads):
    """Whether they were found."""
    cdef int count = len(values)
    need(count > 0, "a triplet must be wanted")
    cdef lm_scaled problem = scaled_of(columns, scales, left[0])
    cdef lm_triplets out = lm_triplets(
        count, doubles_out(values, count), doubles_out(left, <double>count * problem.depth),
        doubles_out(right, <double>count * problem.predictors),
    )
    cdef Call call = plain_call("finding components", threads, columns.size)
    cdef c_bool found
    cdef lm_status status
    with nogil:
        status = lm_leading_svd(&problem, &out, &found, &call.exec)
    call.finish(status)
    return found


cdef c_bool keep_knot(void *context, double penalty, const double *slopes) noexcept with gil:
    cdef Py_ssize_t size
    try:
        size, penalties, values = <tuple>context
        penalties.append(penalty)
        values.extend((<const char *>slopes)[:size])
    except MemoryError:
        return False
    return True


def lasso(columns, scales, y, double smallest):
    """The penalties at the knots, and the bytes of the slopes at each."""
    cdef lm_scaled problem = scaled_of(columns, scales, y)
    cdef tuple found = (problem.predictors * sizeof(double), [], bytearray())
    cdef Call call = plain_call("following the lasso path", 1, 0)
    cdef lm_status status
    with nogil:
        status = lm_lasso(&problem, smallest, keep_knot, <void *>found, &call.exec)
    call.finish(status)
    return found[1:]


def elastic_nets(list nets, threads):
    cdef int count = len(nets), i
    cdef Py_ssize_t pieces = 0, used = 0
    cdef double values = 0
    for net in nets:
        pieces += len(net.rows)
        for piece in net.rows:
            values += piece.size
    cdef Call call = plain_call("fitting the penalties", threads, values)
    cdef lm_status status
    cdef lm_net *described = <lm_net *>PyMem_Calloc(count + 1, sizeof(lm_net))
    cdef lm_piece *rows = <lm_piece *>PyMem_Calloc(pieces + 1, sizeof(lm_piece))
    try:
        if not described or not rows:
            raise MemoryError
        for i in range(count):
            described[i] = net_of(nets[i], rows + used)
            used += described[i].pieces
        with nogil:
            status = lm_elastic_nets(described, count, &call.exec)
    finally:
        PyMem_Free(described)
        PyMem_Free(rows)
    call.finish(status)


def stepwise(choice, start, direction, double seconds, moves):
    cdef lm_choice described = choice_of(choice)
    need(described.gain != NULL, "steps need a rule")
    cdef lm_direction way = {"forward": LM_FORWARD, "backward": LM_BACKWARD, "both": LM_BOTH}[direction]
    cdef const uint8_t *first = (
        <const uint8_t *>address(start, BOOL, described.terms, 0)
        if way == LM_BACKWARD
        else models_of(&described, start, 1)
    )
    cdef int count = len(moves)
    cdef int64_t *terms = integers_out(moves, count)
    cdef Call call = plain_call("stepping", choice.problem.threads, size_of(&described.problem.batch))
    cdef lm_status status
    with nogil:
        status = lm_stepwise(&described, first, way, seconds, terms, &count, &call.exec)
    call.finish(status)
    return count


def exchange(choice, seeds, models, rss):
    cdef lm_choice described = choice_of(choice)
    cdef int64_t count = len(seeds)
    cdef const uint8_t *starts = models_of(&described, seeds, count)
    cdef uint8_t *flags = flags_out(models, (described.max_size + 1.0) * described.terms)
    cdef double *shares = doubles_out(rss, described.max_size + 1)
    cdef Call call = plain_call("exchanging terms", 1, 0)
    cdef lm_status status
    with nogil:
        status = lm_exchange(&described, starts, count, flags, shares, &call.exec)
    call.finish(status)


def best_subsets(
    choice, int keep, int min_size, double seconds, seeds, models, fits, bounds, threads
):
    cdef lm_choice described = choice_of(choice)
    need(keep > 0, "keep must be positive")
    need(0 <= min_size <= described.max_size, "min_size is out of range")
    cdef double room = keep * (1.0 if described.gain else described.max_size + 1.0)
    cdef lm_best best = lm_best(
        keep, min_size, seconds, models_of(&described, seeds, len(seeds)), len(seeds),
        flags_out(models, room * described.terms),
        doubles_out(fits, room * (described.problem.predictors + 2)),
        0, False, doubles_out(bounds, described.max_size + 1),
    )
    cdef Call call = plain_call("searching subsets", threads, FEWEST_TO_SHARE)
    cdef lm_status status
    with nogil:
        status = lm_best_subsets(&described, &best, &call.exec)
    call.finish(status)
    return best.count, best.complete


def fit_subsets(choice, models, fits):
    cdef lm_choice described = choice_of(choice)
    cdef int64_t count = len(models)
    cdef const uint8_t *flags = models_of(&described, models, count)
    cdef double *out = doubles_out(fits, count * (described.problem.predictors + 2.0))
    cdef Call call = plain_call("fitting subsets", 1, 0)
    cdef lm_status status
    with nogil:
        status = lm_fit_subsets(&described, flags, count, out, &call.exec)
    call.finish(status)


include "links.pxi"
