# Python's arrays and objects as the core's pointers and structs. Everything that lmcore.h asks of
# a size, a type or an index is checked here, so that no mistake in Python reaches memory.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memset

cdef object ndarray = np.ndarray
cdef object FLOAT64 = np.dtype(np.float64), INT64 = np.dtype(np.int64)
cdef object BOOL = np.dtype(bool), BYTE = np.dtype(np.uint8)
cdef dict TYPES = {
    np.dtype(dtype).newbyteorder(order): (code, not np.dtype(dtype).newbyteorder(order).isnative)
    for dtype, code in [
        ("g", LM_LONG_DOUBLE), ("f8", LM_F64), ("f4", LM_F32), ("f2", LM_F16), ("?", LM_U8),
        ("i1", LM_I8), ("u1", LM_U8), ("i2", LM_I16), ("u2", LM_U16),
        ("i4", LM_I32), ("u4", LM_U32), ("i8", LM_I64), ("u8", LM_U64),
    ]
    for order in "<>"
}


cdef int need(bint holds, str rule) except -1:
    if not holds:
        raise ValueError(f"lmfast's core was called wrongly, which is a bug: {rule}.")
    return 0


cdef void *address(object array, object dtype, double size, int flags) except? NULL:
    """The memory of a contiguous array of `size` values, which the caller keeps alive. The size is
    a double so that a product of sizes cannot wrap round."""
    cdef Py_buffer view
    need(isinstance(array, ndarray), "a buffer must be an array")
    found = array.dtype
    if found is not dtype and found != dtype:
        need(False, f"a buffer holds {found}, not {dtype}")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | flags)
    cdef void *data = view.buf
    cdef Py_ssize_t itemsize = view.itemsize, count = view.len // view.itemsize
    PyBuffer_Release(&view)
    if count != size:
        need(False, f"a buffer has {count} values, not {size:.0f}")
    need(count == 0 or <uintptr_t>data % itemsize == 0, "a buffer must be aligned")
    return data


cdef inline const double *doubles(object array, double size) except? NULL:
    return <double *>address(array, FLOAT64, size, 0)


cdef inline double *doubles_out(object array, double size) except? NULL:
    return <double *>address(array, FLOAT64, size, PyBUF_WRITABLE)


cdef inline int64_t *integers_out(object array, double size) except? NULL:
    return <int64_t *>address(array, INT64, size, PyBUF_WRITABLE)


cdef inline uint8_t *flags_out(object array, double size) except? NULL:
    return <uint8_t *>address(array, BOOL, size, PyBUF_WRITABLE)


cdef const int64_t *places(object array, int64_t size, int64_t least, int64_t end) except? NULL:
    """Integers from `least` up to, but not including, `end`."""
    cdef const int64_t *values = <int64_t *>address(array, INT64, size, 0)
    cdef uint64_t signs = 0
    cdef int64_t i
    with nogil:
        for i in range(size):  # sign bits, since these vectorise where comparisons do not
            signs |= (<uint64_t>values[i] - least) | (<uint64_t>(end - 1) - values[i])
    need(signs >> 63 == 0, "an index is out of range")
    return values


cdef const int64_t *bounds(object array, int64_t size, int64_t last) except? NULL:
    """Integers from 0 to `last` that never fall."""
    cdef const int64_t *values = places(array, size, 0, last + 1)
    cdef int64_t i, signs = 0
    with nogil:
        for i in range(1, size):
            signs |= values[i] - values[i - 1]
    need(signs >= 0, "bounds must not fall")
    return values


cdef class Factors:
    """Holds an array of lm_factor. Each is given as its codes, and its table or its levels' number."""

    cdef lm_factor *first
    cdef int count

    def __dealloc__(self):
        PyMem_Free(self.first)


cdef Factors factors_of(object pairs, int64_t rows, int flags):
    cdef Factors out = Factors.__new__(Factors)
    out.first = <lm_factor *>PyMem_Calloc(len(pairs) + 1, sizeof(lm_factor))
    if not out.first:
        raise MemoryError
    cdef lm_factor *factor = out.first
    for codes, table in pairs:
        if isinstance(table, ndarray):
            need(table.ndim == 3, "a table has layers, levels and columns")
            factor.layers, factor.levels, factor.stride = table.shape
            factor.table = <double *>address(table, FLOAT64, table.size, flags)
        else:
            factor.levels = table
        factor.codes = <int64_t *>address(codes, INT64, rows, 0)  # the core checks each as it goes
        factor += 1
        out.count += 1
    return out


cdef class Arrays:
    """Holds the descriptions that an lm_rows points to."""

    cdef lm_array *first
    cdef Py_ssize_t used, room
    cdef Factors effects

    def __dealloc__(self):
        PyMem_Free(self.first)

    cdef lm_array *take(self, Py_ssize_t count) except NULL:
        need(self.used + count <= self.room, "the columns changed while they were read")
        self.used += count
        return self.first + self.used - count

    cdef int describe(self, lm_array *out, object source) except -1:
        cdef lm_array *chunk
        cdef int i
        if isinstance(source, ndarray):
            describe_array(out, source)
        elif isinstance(source, list):
            need(0 < len(source) < INT32_MAX, "a column must have a chunk")
            out.width, out.chunk_count = 1, len(source)
            out.chunks = chunk = self.take(out.chunk_count)
            for i in range(out.chunk_count):
                describe_array(chunk + i, source[i])
                need(chunk[i].width == 1 and chunk[i].length > 0, "a chunk is part of one column")
                chunk[i].start = out.length
                out.length += chunk[i].length
        else:
            self.describe(out, source.values)
            table = source.table
            if table is not None:
                out.table_size = len(table)
                out.table = doubles(table, out.table_size)
            if source.gap is not None:
                out.has_gap, out.gap = True, source.gap
        return 0

    cdef const lm_array *describe_side(self, object source, int64_t length) except? NULL:
        if source is None:
            return NULL
        cdef lm_array *out = self.take(1)
        self.describe(out, source)
        need(out.width > 0 and out.length == length, "weights must have a value for each row")
        return out

    cdef int fill(self, lm_rows *out, object rows) except -1:
        cdef list arrays = rows.arrays
        weights, freq, index = rows.weights, rows.freq, rows.index
        self.room = len(arrays) + 2 + chunks_in(weights) + chunks_in(freq)
        for array in arrays:
            self.room += chunks_in(array)
        self.first = <lm_array *>PyMem_Calloc(self.room, sizeof(lm_array))
        if not self.first:
            raise MemoryError
        cdef lm_array *described = self.take(len(arrays))
        cdef int64_t length = rows.length
        out.arrays, out.count, out.drop = described, rows.count, rows.drop
        for array in arrays:
            memset(described, 0, sizeof(lm_array))
            self.describe(described, array)
            need(described.length == length, "every column must have the same rows")
            need(described.width < INT32_MAX // 2 - out.columns, "there are too many columns")
            out.columns += described.width
            if out.array_count and continues(described - 1, described, array):
                described[-1].width += 1
                described[-1].column_stride = array.itemsize
            elif described.width:
                out.array_count += 1
                described += 1
        out.weights, out.freq = self.describe_side(weights, length), self.describe_side(freq, length)
        need(out.freq == NULL or out.freq.width == 1, "freq must be one column")
        need(index is not None or out.count == length, "the count must be the columns' length")
        if index is not None:
            out.index = places(index, out.count, 0, length)
        if effects := rows.effects:
            self.effects = factors_of(effects, length, 0)
            out.effects.rounds, out.effects.factors = rows.rounds, self.effects.first
            need(rows.rounds > 0 and len(effects) % rows.rounds == 0, "the rounds are uneven")
            out.effects.count = self.effects.count // out.effects.rounds
        return 0


cdef int check_weights(lm_rows *rows, int responses) except -1:
    """For a call that can take a column of weights, and a layer of effects, for each of so many responses."""
    need(
        rows.weights == NULL or rows.weights.width in (1, responses),
        "this call cannot take so many columns of weights",
    )
    cdef const lm_factor *factor
    for f in range(rows.effects.count * rows.effects.rounds):
        factor = &rows.effects.factors[f]
        need(factor.layers == rows.effects.factors.layers and factor.layers in (1, responses), "the layers are wrong")
        need(factor.stride > rows.columns - factor.layers, "the effects must have every column")
    return 0


cdef bint continues(lm_array *matrix, lm_array *column, object array) except -1:
    """Whether a column is the next of a row-major matrix. They are read much faster together."""
    if column.width != 1 or column.row_stride != matrix.row_stride or not isinstance(array, ndarray):
        return False
    if matrix.chunks or matrix.table or matrix.has_gap:
        return False
    cdef Py_ssize_t size = array.itemsize
    return (
        column.type == matrix.type and column.swapped == matrix.swapped
        and (matrix.width == 1 or matrix.column_stride == size)
        and <uintptr_t>column.data == <uintptr_t>matrix.data + matrix.width * size
    )


cdef Py_ssize_t chunks_in(object source) except -1:
    if source is None or isinstance(source, ndarray):
        return 0
    return len(source) if isinstance(source, list) else chunks_in(source.values)


cdef int describe_array(lm_array *out, object array) except -1:
    cdef Py_buffer view
    need(isinstance(array, ndarray), "a column must be an array")
    known = TYPES.get(array.dtype)
    need(known is not None, "a column must hold real numbers")
    out.type, out.swapped = known
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    try:
        need(view.ndim == 1 or (view.ndim == 2 and view.shape[1] < INT32_MAX), "columns are a matrix")
        out.data = <const char *>view.buf
        out.length, out.row_stride = view.shape[0], view.strides[0]
        out.width = view.shape[1] if view.ndim == 2 else 1
        out.column_stride = view.strides[view.ndim - 1]
    finally:
        PyBuffer_Release(&view)
    return 0


cdef lm_batch batch_of(object moments, int flags=0) except *:
    cdef lm_batch out
    data = moments.data
    out.columns, out.depth = moments.columns, moments.depth
    out.members = data.shape[1] if data.ndim == 2 else 1
    need(out.columns > 0 and out.depth >= 0, "moments must have a column")
    cdef double record = LM_COUNTS + out.columns * (2.0 + out.depth)
    out.data = <double *>address(data, FLOAT64, record * out.members, flags)
    return out


cdef inline lm_batch batch_out(object moments) except *:
    return batch_of(moments, PyBUF_WRITABLE)


cdef inline bint is_square(lm_batch *batch) noexcept:
    return batch.depth == batch.columns


cdef lm_problem problem_of(object problem) except *:
    moments = problem.ruled
    cdef lm_batch batch = batch_of(moments)
    cdef int p = moments.predictors
    need(0 <= p < batch.columns, "a problem must have a response")
    need(batch.members == 1 or batch.columns == p + 1, "a member has one response")
    return lm_problem(batch, p, problem.intercept, doubles(problem.roundoff, p), problem.tol)


cdef lm_folds folds_of(
    lm_batch *batch, object firsts, object counts, int64_t members, int fewest, int most
) except *:
    need(is_square(batch), "the folds must be square")
    cdef lm_folds out = lm_folds(
        members, most, places(firsts, members, 0, batch.members + 1),
        places(counts, members, fewest, most + 1),
    )
    cdef int64_t i, signs = 0
    for i in range(members):
        signs |= batch.members - out.firsts[i] - out.counts[i]
    need(signs >= 0, "a fold is out of range")
    return out


cdef lm_map map_of(lm_rows *rows, object centre, object matrix) except *:
    """`matrix` has a row for each output."""
    cdef int outputs = len(matrix)
    return lm_map(
        doubles(centre, rows.columns), doubles(matrix, outputs * (rows.columns + 1.0)), outputs, False
    )


cdef lm_map maps_of(int predictors, object maps, int64_t members) except *:
    """One map, or one for each member."""
    centre, matrix = maps
    need(matrix.ndim == 3 and len(matrix) in (1, members), "each member needs a map")
    cdef double count = len(matrix), columns = predictors + 1
    cdef int outputs = matrix.shape[1]
    return lm_map(
        doubles(centre, count * columns), doubles(matrix, count * outputs * (columns + 1)), outputs,
        count > 1,
    )


cdef lm_cells cells_of(lm_rows *rows, object cells, int64_t members, double *total) except *:
    """`total` gets the number of their rows."""
    cdef int64_t i, count = len(cells.starts)
    cdef int predictors = cells.predictors
    need(0 <= predictors < rows.columns, "a cell must have a response")
    check_weights(rows, rows.columns - predictors)
    cdef lm_cells out = lm_cells(
        count, predictors,
        places(cells.starts, count, 0, rows.count + 1), places(cells.ends, count, 0, rows.count + 1),
        places(cells.responses, count, 0, rows.columns - predictors),
        places(cells.owners, count, 0, members),
    )
    cdef int64_t signs = 0, length = 0
    for i in range(count):
        signs |= out.ends[i] - out.starts[i]
        length += out.ends[i] - out.starts[i]
    need(signs >= 0, "a cell must not end before it starts")
    total[0] = length
    return out


cdef lm_scaled scaled_of(object columns, object scales, object y) except *:
    cdef int depth = len(y), p = len(scales)
    return lm_scaled(
        depth, p, doubles(columns, <double>p * depth), doubles(scales, p), doubles(y, depth)
    )


cdef lm_piece piece_of(object array, Py_ssize_t columns) except *:
    """Of shape (columns, depth). It may be some of the rows of a deeper matrix."""
    need(isinstance(array, ndarray) and array.ndim == 2, "a piece must be a matrix")
    need(len(array) == columns > 0, "a piece must have every column")
    need(array.flags.aligned and array.shape[1] <= INT32_MAX, "a piece must be aligned, and in range")
    cdef lm_piece out
    out.depth, out.stride = array.shape[1], array.strides[0] // array.itemsize
    out.data = doubles(array[0], out.depth)
    return out


cdef lm_net net_of(object net, lm_piece *pieces) except *:
    """`pieces` has room for each of its own."""
    cdef lm_net out
    cdef int i, wanted = len(net.residuals)
    cdef double depth = 0
    out.predictors, out.pieces, out.fitted = len(net.lengths), len(net.rows), net.fitted
    out.rows, out.steps = pieces, len(net.l1)
    need(0 < out.fitted <= out.pieces, "a net needs rows to fit")
    for i in range(out.pieces):
        pieces[i] = piece_of(net.rows[i], len(net.scales))
        depth += pieces[i].depth
    need(depth < INT32_MAX // 2, "a net has too many rows")
    out.scales = doubles(net.scales, out.predictors + 1.0)
    out.lengths = doubles(net.lengths, out.predictors)
    out.l1, out.l2 = doubles(net.l1, out.steps), doubles(net.l2, out.steps)
    for i in range(out.steps):
        need(out.l1[i] > 0 and out.l2[i] >= 0, "a net's penalties must be positive")
    out.places = places(net.places, out.steps, -1, wanted)
    out.residuals = doubles_out(net.residuals, wanted)
    out.slopes = NULL
    if net.slopes is not None:
        out.slopes = doubles_out(net.slopes, <double>wanted * out.predictors)
    return out


cdef lm_choice choice_of(object choice) except *:
    cdef lm_choice out
    layout = choice.terms
    out.problem = problem_of(choice.problem)
    cdef int p = out.problem.predictors, terms = len(layout.forced), t
    cdef int64_t links = len(layout.parents), i
    need(out.problem.batch.members == 1, "a search takes one member")
    need(out.problem.batch.columns == p + 1, "a search takes one response")
    out.terms, out.max_size = terms, layout.max_size
    out.term_starts = bounds(layout.term_starts, terms + 1, p)
    out.parent_starts = bounds(layout.parent_starts, terms + 1, links)
    out.parents = places(layout.parents, links, 0, terms)
    need(out.term_starts[0] == 0 and out.term_starts[terms] == p, "the terms cover the columns")
    need(0 <= out.max_size <= p, "max_size is out of range")
    out.forced = models_of(&out, layout.forced, 1)
    for t in range(terms):
        need(out.term_starts[t] < out.term_starts[t + 1], "a term must have a column")
        for i in range(out.parent_starts[t], out.parent_starts[t + 1]):
            need(out.forced[out.parents[i]] >= out.forced[t], "a forced term's parents are forced")
    out.gain = out.cost = NULL
    if choice.gain is not None:
        out.gain, out.cost = doubles(choice.gain, p + 1), doubles(choice.cost, p + 1)
    return out


cdef const uint8_t *models_of(lm_choice *choice, object models, int64_t count) except? NULL:
    """A flag for each term, for each of `count` models that are no larger than the choice allows."""
    cdef const uint8_t *flags = <uint8_t *>address(models, BOOL, <double>count * choice.terms, 0)
    cdef int64_t i, size
    cdef int t
    for i in range(count):
        size = 0
        for t in range(choice.terms):
            size += flags[i * choice.terms + t] * (choice.term_starts[t + 1] - choice.term_starts[t])
        need(size <= choice.max_size, "a model is over max_size")
    return flags


cdef lm_matrices matrices_of(object array, tuple shape) except *:
    """In any layout. The caller keeps the array alive."""
    cdef Py_buffer view
    need(isinstance(array, ndarray) and array.dtype == FLOAT64, "matrices must be of doubles")
    need(array.shape == shape and array.flags.aligned, "matrices must be aligned, and agree in shape")
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef lm_matrices out = lm_matrices(
        <double *>view.buf, view.strides[0] // 8, view.strides[1] // 8, view.strides[2] // 8
    )
    PyBuffer_Release(&view)
    return out


cdef lm_sandwich sandwich_of(object kind, Factors units, lm_rows *rows, int predictors, int64_t members) except *:
    cdef const lm_factor *factor = NULL
    if units.count:
        factor = units.first
        need(units.count == factor.stride == 1, "one factor has one value for each level")
        need(factor.layers in (1, rows.columns - predictors), "the layers are wrong")
    return lm_sandwich(
        kind.power, places(kind.lags, members, 0, 2**40), doubles(kind.most_leverage, members), factor
    )


cdef lm_cases cases_of(object cases, int count) except *:
    cdef lm_cases out
    out.responses, out.rows, out.count = cases.responses, cases.rows, count
    need(len(cases.fields) == count and out.responses >= 0 <= out.rows, "the cases need their fields")
    cdef const int64_t *owners = NULL
    if cases.owners is not None:
        owners = places(cases.owners, out.responses * out.rows, -1, cases.members)
    cdef lm_matrices field
    cdef int64_t responses, rows
    cdef int j
    for j in range(count):
        values = cases.fields[j]
        if values.ndim == 1:
            need(owners != NULL, "a member's field needs owners")
            out.fields[j] = lm_case_field(doubles(values, cases.members), owners, 0, 0)
            continue
        responses, rows = values.shape[0], values.shape[1]
        need(responses in (1, out.responses) and rows in (1, out.rows), "a field must fit the cases")
        field = matrices_of(values[np.newaxis], (1, responses, rows))
        out.fields[j] = lm_case_field(field.data, NULL, field.row * (responses > 1), field.column * (rows > 1))
    return out


cdef lm_combinations combinations_of(object weights, object covariances) except *:
    members, count, size = shape = weights.shape
    need(size < 2**12, "the covariances must be small")
    return lm_combinations(
        members, count, size, matrices_of(weights, shape), matrices_of(covariances, (members, size, size))
    )
