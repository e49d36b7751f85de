# Absorbed factors: their sums, their graph, and the equations for their effects.

def sum_levels(cells, maps, factors):
    cdef int64_t members = INT64_MAX if maps is None or len(maps.matrix) == 1 else len(maps.matrix)
    cdef CellPass call = cell_call("summing levels", cells, members)
    cdef lm_map map
    cdef lm_map *mapping = NULL
    cdef int f, width = call.cells.predictors + 3
    if maps is not None:
        map, mapping = maps_of(call.cells.predictors, maps, members), &map
        need(map.outputs > 0, "the map must give the residual")
        width = map.outputs + 1
    cdef Factors sums = factors_of(factors, cells.rows.length, PyBUF_WRITABLE)
    width = -(-width // LM_PAD) * LM_PAD
    for f in range(sums.count):
        need(sums.first[f].layers == call.rows.columns - call.cells.predictors, "each response needs a layer")
        need(sums.first[f].stride in (width, 2 * width), "a table must be padded")
    cdef lm_status status
    with nogil:
        status = lm_sum_levels(&call.rows, &call.cells, mapping, sums.first, sums.count, &call.exec)
    call.finish(status)


def connect(first_codes, second_codes, int64_t used, first, second):
    cdef int64_t rows = len(first_codes)
    need(len(second) > 0, "there must be a level")
    cdef Factors pair = factors_of([(first_codes, len(first)), (second_codes, len(second))], rows, 0)
    cdef int64_t *ours = integers_out(first, len(first))
    cdef int64_t *theirs = integers_out(second, len(second))
    with nogil:
        lm_connect(pair.first, rows, used, ours, theirs)


def drop_singletons(factors):
    cdef int64_t rows = len(factors[0][0])
    cdef Factors counts = factors_of(factors, rows, PyBUF_WRITABLE)
    for f in range(counts.count):
        need(counts.first[f].layers == counts.first[f].stride == 1, "a level has one count")
    cdef lm_status status
    with nogil:
        status = lm_drop_singletons(counts.first, counts.count, rows)
    plain_call("finding singletons", 1, 0).finish(status)


cdef class Links:
    """An lm_links, which is checked once, and its envelope. The arrays must not be changed."""

    cdef lm_links links
    cdef lm_envelope *envelope
    cdef bint factorised
    cdef object arrays, threads

    def __cinit__(self, starts, codes, weights, units, int levels, threads):
        need(codes.ndim == 2 and len(codes) > 0, "there must be another factor")
        self.arrays, self.threads = (starts, codes, weights, units), threads
        self.links.factors, self.links.rows = codes.shape
        self.links.eliminated, self.links.levels = len(units), levels
        self.links.starts = bounds(starts, len(units) + 1, self.links.rows)
        self.links.units = doubles(units, len(units))
        self.links.codes = <int32_t *>address(codes, np.dtype(np.int32), codes.size, 0)
        need(levels > 0 and codes.view(np.uint32).max(initial=0) < levels, "an index is out of range")
        if weights is not None:
            self.links.weights = doubles(weights, self.links.rows)

    def __dealloc__(self):
        lm_envelope_free(self.envelope)

    cdef Call begin(self):
        return plain_call("absorbing factors", self.threads, self.links.rows)

    def sweep(self, others, fitted, sums, effects):
        cdef lm_sweep sweep
        memset(&sweep, 0, sizeof(sweep))
        sweep.tiles = len(others)
        cdef double size = <double>sweep.tiles * self.links.levels * LM_PAD
        sweep.others = doubles(others, size)
        if fitted is not None:
            sweep.fitted = doubles_out(fitted, size)
        if sums is not None:
            sweep.stride = sums.shape[1]
            need(sweep.stride >= sweep.tiles * LM_PAD, "the sums must have every column")
            sweep.sums = doubles(sums, <double>self.links.eliminated * sweep.stride)
            if effects is not None:
                sweep.effects = doubles_out(effects, sums.size)
        cdef Call call = self.begin()
        cdef lm_status status
        with nogil:
            status = lm_sweep_links(&self.links, &sweep, &call.exec)
        call.finish(status)

    def diagonal(self, out):
        cdef double *entries = doubles_out(out, self.links.levels)
        cdef lm_status status
        with nogil:
            status = lm_links_diagonal(&self.links, entries)
        self.begin().finish(status)

    def plan(self):
        """The doubles and the multiply-adds that `factorise` would take."""
        need(self.envelope == NULL, "there is a plan already")
        cdef int64_t size = 0
        cdef double work = 0
        with nogil:
            self.envelope = lm_envelope_new(&self.links, &size, &work)
        self.begin().finish(LM_OK if self.envelope else LM_NO_MEMORY)
        return size, work

    def factorise(self):
        need(self.envelope != NULL, "there is no plan")
        cdef Call call = self.begin()
        cdef lm_status status
        with nogil:
            status = lm_envelope_factorise(self.envelope, &call.exec)
        call.finish(status)
        self.factorised = True

    def solve(self, x):
        need(self.factorised, "nothing is factorised")
        cdef int tiles = len(x)
        cdef double *values = doubles_out(x, <double>tiles * self.links.levels * LM_PAD)
        cdef Call call = self.begin()
        cdef lm_status status
        with nogil:
            status = lm_envelope_solve(self.envelope, values, tiles, &call.exec)
        call.finish(status)
