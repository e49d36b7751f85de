# cython: language_level=3, auto_pickle=False, freethreading_compatible=True
"""The binding to the C core: buffers in, the GIL released, status codes to exceptions.

Callers allocate the outputs, and vouch for the sizes that lmcore.h states.
"""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from lmfast.lmcore cimport *

import numpy as np

from lmfast import runtime

VERSION = LM_VERSION.decode()

cdef object ndarray = np.ndarray
cdef dict TYPES = {
    np.dtype(dtype).newbyteorder(order): (code, not np.dtype(dtype).newbyteorder(order).isnative)
    for dtype, code in [
        ("g", LM_LONG_DOUBLE), ("f8", LM_F64), ("f4", LM_F32), ("f2", LM_F16), ("?", LM_U8),
        ("i1", LM_I8), ("u1", LM_U8), ("i2", LM_I16), ("u2", LM_U16),
        ("i4", LM_I32), ("u4", LM_U32), ("i8", LM_I64), ("u8", LM_U64),
    ]
    for order in "<>"
}

# Under this many values, no call is worth a thread, so the default is not looked up.
cdef enum:
    FEWEST_TO_SHARE = 16384


cdef void *address(object array) except? NULL:
    """The memory of a C-contiguous array, which the caller keeps alive."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void *data = view.buf
    PyBuffer_Release(&view)
    return data


cdef inline double *doubles(object array) except? NULL:
    return <double *>address(array)


cdef inline int64_t *integers(object array) except? NULL:
    return <int64_t *>address(array)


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
            raise ValueError(
                "The data are finite, but their sums or ratios are beyond the range of a float64. "
                "Rescale the largest and the smallest columns, or the weights."
            )
        return 0


cdef c_bool poll(void *context, int64_t done, int64_t total) noexcept with gil:
    cdef Call call = <Call>context
    try:
        PyErr_CheckSignals()
        if call.progress is None:
            call.progress = runtime.Progress(call.label)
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
    call.exec.threads = 1 if values < FEWEST_TO_SHARE else min(threads or runtime.default_threads(), 1024)
    return call


cdef inline Call plain_call(str label, object threads, double values):
    return begin(Call.__new__(Call), label, threads, values)


cdef class Pass(Call):
    """A call that reads rows."""

    cdef lm_rows rows
    cdef lm_array *arrays
    cdef lm_array *spare
    cdef object source

    def __dealloc__(self):
        PyMem_Free(self.arrays)

    cdef int describe(self, lm_array *out, object source) except -1:
        cdef Py_buffer view
        cdef lm_array *chunk
        if isinstance(source, ndarray):
            out.type, out.swapped = TYPES[source.dtype]
            PyObject_GetBuffer(source, &view, PyBUF_STRIDES)
            out.data = <const char *>view.buf
            out.length, out.row_stride = view.shape[0], view.strides[0]
            out.width = view.shape[1] if view.ndim == 2 else 1
            out.column_stride = view.strides[view.ndim - 1]
            PyBuffer_Release(&view)
        elif isinstance(source, list):
            out.width, out.chunks, out.chunk_count = 1, self.spare, len(source)
            for piece in source:
                chunk = self.spare
                self.spare += 1
                self.describe(chunk, piece)
                chunk.start = out.length
                out.length += chunk.length
        else:
            self.describe(out, source.values)
            out.table = doubles(source.table)
            if source.gap is not None:
                out.has_gap, out.gap = True, source.gap
        return 0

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


cdef Py_ssize_t chunks_in(object source) except -1:
    if source is None or isinstance(source, ndarray):
        return 0
    return len(source) if isinstance(source, list) else chunks_in(source.values)


cdef Pass row_call(str label, object rows):
    cdef Pass call = Pass.__new__(Pass)
    cdef list arrays = rows.arrays
    weights, freq = rows.weights, rows.freq
    cdef Py_ssize_t count = len(arrays), room = count + 2 + chunks_in(weights) + chunks_in(freq)
    cdef lm_array *out
    for array in arrays:
        room += chunks_in(array)
    call.source = rows
    call.arrays = <lm_array *>PyMem_Malloc(room * sizeof(lm_array))
    if not call.arrays:
        raise MemoryError
    memset(call.arrays, 0, room * sizeof(lm_array))
    call.spare = call.arrays + count + 2
    call.rows.arrays = call.arrays
    for array in arrays:
        out = call.arrays + call.rows.array_count
        call.describe(out, array)
        call.rows.columns += out.width
        call.rows.array_count += out.width > 0
    if weights is not None:
        call.describe(call.arrays + count, weights)
        call.rows.weights = call.arrays + count
    if freq is not None:
        call.describe(call.arrays + count + 1, freq)
        call.rows.freq = call.arrays + count + 1
    call.rows.count, call.rows.drop = rows.count, rows.drop
    call.rows.index = integers(rows.index)
    return <Pass>begin(call, label, rows.threads, <double>call.rows.count * call.rows.columns)


cdef lm_factors factors_of(object factor) except *:
    cdef Py_buffer view
    cdef lm_factors out
    out.columns, out.depth = factor.columns, factor.depth
    PyObject_GetBuffer(factor.data, &view, PyBUF_C_CONTIGUOUS)
    out.data = <double *>view.buf
    out.members = view.shape[1] if view.ndim == 2 else 1
    PyBuffer_Release(&view)
    return out


cdef inline double size_of(lm_factors *factors) noexcept:
    return <double>factors.members * factors.columns * (factors.depth + 2)


cdef lm_problem problem_of(object problem) except *:
    factor = problem.factor
    return lm_problem(
        factors_of(factor), factor.predictors, problem.intercept, doubles(problem.roundoff), problem.tol
    )


cdef lm_map map_of(object centre, object matrix) except *:
    """`matrix` has a row for each output."""
    return lm_map(doubles(centre), doubles(matrix), len(matrix))


def kernels():
    names = []
    while lm_kernel_name(len(names)):
        names.append(lm_kernel_name(len(names)).decode())
    return names


def use_kernel(name):
    lm_use_kernel(kernels().index(name))


def check(rows):
    cdef Pass call = row_call("checking rows", rows)
    cdef int64_t row
    cdef int column
    cdef double value
    cdef lm_status status
    with nogil:
        status = lm_find_bad_value(&call.rows, &row, &column, &value, &call.exec)
    call.finish(status)


def number_keys(keys, size_t size, codes, firsts):
    cdef const char *data = <const char *>address(keys)
    cdef int64_t count = len(codes), distinct = 0
    cdef int64_t *numbers = integers(codes)
    cdef int64_t *rows = integers(firsts)
    cdef lm_status status
    with nogil:
        status = lm_number_keys(data, count, size, numbers, rows, &distinct)
    plain_call("numbering keys", 1, 0).finish(status)
    return distinct


def number_objects(list keys, codes, firsts):
    """As `number_keys`, for Python objects."""
    cdef int64_t *numbers = integers(codes)
    cdef int64_t *rows = integers(firsts)
    cdef dict seen = {}
    cdef Py_ssize_t i
    for i, key in enumerate(keys):
        number = seen.get(key)
        if number is None:
            rows[len(seen)] = i
            number = len(seen)
            seen[key] = number
        numbers[i] = number
    return len(seen)


def sort_groups(codes, starts, order):
    cdef const int64_t *numbers = integers(codes)
    cdef int64_t count = len(codes), groups = len(starts) - 1
    cdef int64_t *bounds = integers(starts)
    cdef int64_t *rows = integers(order)
    cdef c_bool moved
    with nogil:
        moved = lm_sort_groups(numbers, count, groups, bounds, rows)
    return moved


def accumulate(rows, out, starts=None, ends=None, picks=None, bint project=False):
    """Fills `out` from windows, groups, picked columns, projected columns or else all the rows."""
    cdef Pass call = row_call("reading rows", rows)
    cdef lm_factors factors = factors_of(out)
    cdef const int64_t *first = integers(starts)
    cdef const int64_t *last = integers(ends)
    cdef const int64_t *picked = integers(picks)
    cdef lm_status status
    with nogil:
        if ends is not None:
            status = lm_accumulate_windows(&call.rows, first, last, &factors, &call.exec)
        elif starts is not None:
            status = lm_accumulate_groups(&call.rows, first, &factors, &call.exec)
        elif picks is not None:
            status = lm_accumulate_each(&call.rows, picked, &factors, &call.exec)
        elif project:
            status = lm_accumulate_responses(&call.rows, &factors, &call.exec)
        else:
            status = lm_accumulate(&call.rows, &factors, &call.exec)
    call.finish(status)


def merge(a, b, out, threads):
    cdef lm_factors first = factors_of(a), second = factors_of(b), both = factors_of(out)
    cdef Call call = plain_call("merging statistics", threads, size_of(&both))
    cdef lm_status status
    with nogil:
        status = lm_merge(&first, &second, &both, &call.exec)
    call.finish(status)


def select(factor, picks, bint uncentre, out, threads):
    cdef lm_factors whole = factors_of(factor), part = factors_of(out)
    cdef const int64_t *columns = integers(picks)
    cdef Call call = plain_call("selecting columns", threads, size_of(&whole))
    cdef lm_status status
    with nogil:
        status = lm_select(&whole, columns, uncentre, &part, &call.exec)
    call.finish(status)


def solve(problem, solutions, whitener=None, reduced=None, noise=None):
    cdef lm_problem described = problem_of(problem)
    cdef lm_geometry geometry = lm_geometry(doubles(whitener), doubles(reduced), doubles(noise))
    cdef lm_geometry *wanted = NULL if noise is None else &geometry
    cdef double *out = doubles(solutions)
    cdef Call call = plain_call("solving", problem.threads, size_of(&described.factors))
    cdef lm_status status
    with nogil:
        status = lm_solve(&described, out, wanted, &call.exec)
    call.finish(status)


def project(rows, centre, matrix, int kept, out):
    cdef Pass call = row_call("mapping rows", rows)
    cdef lm_map map = map_of(centre, matrix)
    cdef double *values = doubles(out)
    cdef lm_status status
    with nogil:
        status = lm_project(&call.rows, &map, kept, values, &call.exec)
    call.finish(status)


def project_members(rows, factor, slopes, owners, out):
    cdef Pass call = row_call("mapping rows", rows)
    cdef lm_factors factors = factors_of(factor)
    cdef const double *by = doubles(slopes)
    cdef const int64_t *members = integers(owners)
    cdef double *values = doubles(out)
    cdef lm_status status
    with nogil:
        status = lm_project_members(&call.rows, &factors, by, members, values, &call.exec)
    call.finish(status)


def meat(rows, centre, matrix, int leverage_power, int64_t lags, starts, out):
    cdef Pass call = row_call("summing scores", rows)
    cdef lm_map map = map_of(centre, matrix)
    cdef lm_sandwich kind = lm_sandwich(
        leverage_power, lags, 0 if starts is None else len(starts) - 1, integers(starts)
    )
    cdef double *sums = doubles(out)
    cdef int64_t unbounded = 0
    cdef lm_status status
    with nogil:
        status = lm_meat(&call.rows, &map, &kind, sums, &unbounded, &call.exec)
    call.finish(status)
    return unbounded


def leave_one_out(rows, centre, matrix, filters, effects, double mean_leverage, rescaling, sums, refit):
    cdef Pass call = row_call("leaving out rows", rows)
    cdef lm_map map = map_of(centre, matrix)
    cdef lm_smoother smoother
    memset(&smoother, 0, sizeof(smoother))
    smoother.models, smoother.mean_leverage = len(filters), mean_leverage
    smoother.filter, smoother.effects = doubles(filters), doubles(effects)
    if rescaling is not None and len(rescaling.nodes):
        smoother.nodes, smoother.node_count = <int64_t *>address(rescaling.nodes), len(rescaling.nodes)
        smoother.interpolation = doubles(rescaling.interpolation)
        smoother.penalties, smoother.scales = doubles(rescaling.penalties), doubles(rescaling.scales)
        smoother.axes, smoother.singular = doubles(rescaling.axes), doubles(rescaling.singular)
        smoother.slopes, smoother.weight = doubles(rescaling.slopes), rescaling.weight
    cdef double *totals = doubles(sums)
    cdef uint8_t *flags = <uint8_t *>address(refit)
    cdef lm_status status
    with nogil:
        status = lm_leave_one_out(&call.rows, &map, &smoother, totals, flags, &call.exec)
    call.finish(status)


cdef lm_scaled scaled_of(object columns, object scales, object y) except *:
    return lm_scaled(len(y), len(scales), doubles(columns), doubles(scales), doubles(y))


def pls(columns, scales, y, weights, scores, loadings, rotations, effects, residuals, threads):
    cdef lm_scaled problem = scaled_of(columns, scales, y)
    cdef lm_components out = lm_components(
        len(effects), doubles(weights), doubles(scores), doubles(loadings), doubles(rotations),
        doubles(effects), doubles(residuals),
    )
    cdef Call call = plain_call("finding components", threads, columns.size)
    cdef lm_status status
    with nogil:
        status = lm_pls(&problem, &out, &call.exec)
    call.finish(status)
    return out.count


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
    cdef tuple found = (len(scales) * sizeof(double), [], bytearray())
    cdef Call call = plain_call("following the lasso path", 1, 0)
    cdef lm_status status
    with nogil:
        status = lm_lasso(&problem, smallest, keep_knot, <void *>found, &call.exec)
    call.finish(status)
    return found[1:]


cdef lm_choice choice_of(object choice) except *:
    cdef lm_choice out
    out.problem = problem_of(choice.problem)
    out.terms, out.max_size = len(choice.forced), choice.max_size
    out.term_starts, out.parent_starts = integers(choice.term_starts), integers(choice.parent_starts)
    out.parents, out.forced = integers(choice.parents), <uint8_t *>address(choice.forced)
    out.gain, out.cost = doubles(choice.gain), doubles(choice.cost)
    return out


def stepwise(choice, direction, moves):
    cdef lm_choice described = choice_of(choice)
    cdef lm_direction way = {"forward": LM_FORWARD, "backward": LM_BACKWARD, "both": LM_BOTH}[direction]
    cdef int64_t *terms = integers(moves)
    cdef int count = len(moves)
    cdef Call call = plain_call("stepping", 1, 0)
    cdef lm_status status
    with nogil:
        status = lm_stepwise(&described, way, terms, &count, &call.exec)
    call.finish(status)
    return count


def best_subsets(choice, int keep, double seconds, models, bounds):
    cdef lm_choice described = choice_of(choice)
    cdef lm_best best = lm_best(keep, seconds, <uint8_t *>address(models), 0, False, doubles(bounds))
    cdef Call call = plain_call("searching subsets", choice.problem.threads, FEWEST_TO_SHARE)
    cdef lm_status status
    with nogil:
        status = lm_best_subsets(&described, &best, &call.exec)
    call.finish(status)
    return best.count, best.complete


def fit_subsets(choice, models, fits):
    cdef lm_choice described = choice_of(choice)
    cdef const uint8_t *flags = <uint8_t *>address(models)
    cdef int64_t count = len(models)
    cdef double *out = doubles(fits)
    cdef Call call = plain_call("fitting subsets", 1, 0)
    cdef lm_status status
    with nogil:
        status = lm_fit_subsets(&described, flags, count, out, &call.exec)
    call.finish(status)
