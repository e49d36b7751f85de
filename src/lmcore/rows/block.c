#include "block.h"

#include "parallel.h"

lm_block lm_block_new(lm_arena *arena, int columns, int capacity) {
    /* An odd number of cache lines between columns spreads them over the cache's sets. */
    ptrdiff_t stride = lm_padded(capacity + 1) | LM_PAD;
    double *data = lm_doubles(arena, stride * ((int64_t)columns + 4));
    lm_block block = {.panel = {data, stride, columns + 1}, .capacity = capacity};
    if (data) {
        block.weights = lm_column(block.panel, columns + 1);
        block.freq = block.weights + stride;
        block.dropped = (uint8_t *)(block.freq + stride);
    }
    return block;
}

lm_block lm_overlapped_block_new(lm_arena *arena, int columns, int capacity) {
    lm_block block = lm_block_new(arena, columns, capacity);
    block.ahead.pieces = lm_take(arena, 2 * (int64_t)columns, sizeof(char *));
    return block;
}

static bool holds(const lm_array *chunk, int64_t row) {
    return row >= chunk->start && row < chunk->start + chunk->length;
}

/* Chunks are usually of one length, which makes the first guess right. */
static const lm_array *chunk_of(const lm_array *array, int64_t row) {
    const lm_array *low = array->chunks, *high = low + array->chunk_count;
    const lm_array *guess = low + lm_min(row / low->length, array->chunk_count - 1);
    if (holds(guess, row)) return guess;
    while (high - low > 1) {
        const lm_array *middle = low + (high - low) / 2;
        *(middle->start <= row ? &low : &high) = middle;
    }
    return low;
}

/* Copies the first few of some scattered rows side by side, so that they are fetched together and
 * packed by one call. Returns how many. */
static int pack_scattered_chunks(const lm_array *array, const int64_t *index, int most,
                                 const double *shift, double *out) {
    enum { AT_ONCE = 128 };
    const char *from[AT_ONCE];
    char values[AT_ONCE * sizeof(long double)];
    const lm_array *first = chunk_of(array, index[0]), *chunk = first;
    int count = 0, size = lm_size_of(first->type);
    for (; count < lm_min(AT_ONCE, most); count++) {
        if (!holds(chunk, index[count])) chunk = chunk_of(array, index[count]);
        if (chunk->type != first->type || chunk->swapped != first->swapped) break;
        from[count] = chunk->data + (index[count] - chunk->start) * chunk->row_stride;
        __builtin_prefetch(from[count]);
    }
    for (int i = 0; i < count; i++) {
        if (size == sizeof(double)) /* which needs no call */
            memcpy(values + i * size, from[i], sizeof(double));
        else
            memcpy(values + i * size, from[i], (size_t)size);
    }
    lm_array copy = *first;
    copy.data = values;
    copy.length = count;
    copy.row_stride = copy.column_stride = size;
    lm_kernel->pack(&copy, &(lm_span){0, NULL, count, 0}, shift, &(lm_panel){out, 0, 1});
    return count;
}

static void pack_chunks(const lm_array *array, const lm_span *span, const double *shift,
                        const lm_panel *out) {
    for (int done = 0; done < span->count;) {
        if (span->index) {
            done += pack_scattered_chunks(array, span->index + done, span->count - done, shift,
                                          out->data + done);
            continue;
        }
        const lm_array *chunk = chunk_of(array, span->first + done);
        lm_span run = {span->first + done - chunk->start, NULL, 0, span->prefetch_end};
        run.count = (int)lm_min(span->count - done, chunk->length - run.first);
        lm_kernel->pack(chunk, &run, shift, &(lm_panel){out->data + done, 0, 1});
        done += run.count;
    }
}

static void look_up_places(const lm_array *array, double *x, int count, double shift) {
    for (int i = 0; i < count; i++) {
        bool inside = x[i] >= 0 && x[i] < (double)array->table_size;
        x[i] = inside ? array->table[(int64_t)x[i]] - shift : INFINITY;
    }
}

static inline void pack_array(const lm_array *array, const lm_span *span, const double *shift,
                              const lm_panel *out) {
    /* Codes are read as they were stored: a shift would round their neighbours onto them. */
    bool coded = array->table || array->has_gap;
    (array->chunks ? pack_chunks : lm_kernel->pack)(array, span, coded ? NULL : shift, out);
    for (int j = 0; coded && j < array->width; j++) {
        double *x = lm_column(*out, j), centre = shift ? shift[j] : 0;
        if (array->table)
            look_up_places(array, x, span->count, centre);
        else
            lm_kernel->mark_gaps(x, span->count, array->gap, centre);
    }
}

/* Notes in `pieces` where an array has a block of `rows` from `row`, unless those are scattered.
 * Returns the number of pieces, which is at most twice the width. */
static int look_ahead(const lm_array *array, int64_t row, int rows, const char **pieces) {
    if (array->chunks) {
        array = chunk_of(array, row);
        row -= array->start;
    }
    if (array->row_stride < 0 || row >= array->length) return 0;
    ptrdiff_t count = array->width, step = array->column_stride;
    if (array->row_stride > (ptrdiff_t)sizeof(double) ||
        (count > 1 && array->row_stride > lm_size_of(array->type))) {
        ptrdiff_t piece = rows * (ptrdiff_t)sizeof(double);
        count = lm_ceil_div(array->row_stride, sizeof(double)), step = piece;
        bool are_long = 2 * array->width * (ptrdiff_t)lm_size_of(array->type) > piece;
        if (count > 2 * array->width && are_long) count = rows, step = array->row_stride;
        if (count > 2 * array->width) return 0;
    }
    /* A line that the two blocks share has been read already. */
    const char *next = array->data + row * array->row_stride + LM_LINE - 1;
    for (int i = 0; i < count; i++) pieces[i] = next + i * step;
    return (int)count;
}

static void subtract_effects(const lm_effects *effects, lm_span span, lm_panel data,
                             const double *shift) {
    int split = effects->skip ? effects->split : data.columns;
    for (int f = 0; f < effects->count * effects->rounds; f++) {
        if (effects->factors[f].levels == 0) return; /* so no row counts */
    }
    lm_effects round = *effects;
    for (int r = 0; r < effects->rounds; r++, round.factors += round.count) {
        const double *last = r + 1 == effects->rounds ? shift : NULL;
        lm_kernel->subtract_levels(lm_columns(data, 0, split), span, &round, 0, last);
        if (split < data.columns)
            lm_kernel->subtract_levels(lm_columns(data, split, data.columns - split), span, &round,
                                       split + effects->skip, last ? last + split : NULL);
    }
}

static void pack_rows(lm_block *block, const lm_rows *rows, int64_t first, int64_t end,
                      const double *shift) {
    int count = block->count = (int)lm_min(block->capacity, end - first);
    block->padded = (int)lm_padded(count);
    block->panel.columns = rows->columns + 1;
    int pieces = 0;
    for (int a = 0; block->ahead.pieces && !rows->index && a < rows->array_count; a++)
        pieces += look_ahead(&rows->arrays[a], first + count, block->padded,
                             block->ahead.pieces + pieces);
    block->ahead.count = pieces;
    bool fetched = 2 * pieces >= rows->columns;
    lm_span span = {first, rows->index ? rows->index + first : NULL, count,
                    fetched ? 0 : (int)lm_min(rows->count - first, INT32_MAX)};
    if (count < block->padded) {
        int last = block->padded - LM_PAD;
        for (int j = 0; j <= rows->columns; j++) lm_zero(lm_column(block->panel, j) + last, LM_PAD);
        lm_zero(block->weights + last, LM_PAD);
    }
    for (int a = 0, j = 0; a < rows->array_count; j += rows->arrays[a++].width) {
        lm_panel out = lm_columns(block->panel, j + 1, rows->arrays[a].width);
        pack_array(&rows->arrays[a], &span, shift && !rows->effects.count ? shift + j : NULL, &out);
    }
    if (rows->effects.count) {
        lm_span all_ahead = {first, span.index, count, (int)lm_min(rows->count - first, INT32_MAX)};
        subtract_effects(&rows->effects, all_ahead, lm_block_data(block), shift);
    }
    if (rows->weights) pack_array(rows->weights, &span, NULL, &(lm_panel){block->weights, 0, 1});
    if (rows->freq) pack_array(rows->freq, &span, NULL, &(lm_panel){block->freq, 0, 1});
}

static bool is_weight(double x) {
    return x >= 0 && x < INFINITY;
}
static bool is_count(double x) {
    return x >= 0 && x <= 1e12 && x == (double)(int64_t)x;
}

/* The first column whose value is bad in row i, or -1. The weight and freq follow the data. */
static int bad_column(const lm_block *block, const lm_rows *rows, int i, bool allow_missing) {
    int m = rows->columns;
    for (int j = 0; j < m + 2; j++) {
        if ((j == m && !rows->weights) || (j == m + 1 && !rows->freq)) continue;
        double x = lm_column(block->panel, j + 1)[i];
        bool good = j < m ? isfinite(x) : j == m ? is_weight(x) : is_count(x);
        if (!good && !(allow_missing && isnan(x))) return j;
    }
    return -1;
}

/* Clears the rows that have a missing value. Any other bad value is an error. */
static lm_status drop_missing(lm_block *block, const lm_rows *rows, bool data_are_finite) {
    double *squares = block->panel.data;
    if (!data_are_finite) lm_kernel->row_squares(lm_block_data(block), block->padded, squares);
    for (int i = 0; i < block->count; i++) {
        bool plain = (data_are_finite || squares[i] < INFINITY) && is_weight(block->weights[i]) &&
                     (!rows->freq || is_count(block->freq[i]));
        if (plain || bad_column(block, rows, i, false) < 0) continue;
        if (bad_column(block, rows, i, rows->drop) >= 0) return LM_BAD_VALUE;
        for (int j = 1; j <= rows->columns + 2; j++) lm_column(block->panel, j)[i] = 0;
        block->dropped[i] = true;
        block->counts[LM_DROPPED]++;
    }
    return LM_OK;
}

/* Sets the weights and the counts a row at a time, for repeats or subnormal weights. */
static void weigh_each(lm_block *block, const lm_rows *rows) {
    double nobs = 0, total = 0, logs = 0;
    for (int i = 0; i < block->count; i++) {
        double weight = block->weights[i], freq = rows->freq ? block->freq[i] : 1;
        double both = block->weights[i] = weight * freq;
        block->panel.data[i] = both == 1 ? 1 : sqrt(both);
        total += both;
        if (both > 0) nobs += freq;
        if (both > 0 && weight != 1) logs += freq * log(weight);
    }
    block->counts[LM_NOBS] = nobs;
    block->counts[LM_WEIGHT] = total;
    block->counts[LM_LOG_WEIGHT] = logs;
}

static bool weigh_all(lm_block *block, const lm_rows *rows) {
    return !rows->freq &&
           lm_kernel->root_weights(block->weights, block->padded, block->panel.data, block->counts);
}

lm_status lm_block_load(lm_block *block, const lm_rows *rows, int64_t first, int64_t end,
                        const double *shift, bool check) {
    pack_rows(block, rows, first, end, shift);
    memset(block->dropped, 0, (size_t)block->padded);
    lm_zero(block->counts, LM_COUNTS);

    bool clean = !check || lm_kernel->all_finite(lm_block_data(block), block->padded);
    block->weighted = !clean || rows->weights || rows->freq;
    double *ones = block->weighted ? block->weights : block->panel.data;
    for (int i = 0, count = block->count; !rows->weights && i < count; i++) ones[i] = 1;
    if (!block->weighted) {
        block->counts[LM_NOBS] = block->counts[LM_WEIGHT] = block->count;
        return LM_OK;
    }
    if (clean && weigh_all(block, rows)) return LM_OK;
    lm_zero(block->counts, LM_COUNTS);
    LM_TRY(drop_missing(block, rows, clean));
    if (!weigh_all(block, rows)) weigh_each(block, rows);
    return LM_OK;
}

void lm_block_weigh(lm_block *block) {
    if (block->weighted)
        lm_kernel->scale_rows(lm_block_data(block), block->padded, block->panel.data);
}

static lm_status find_in_rows(const lm_rows *rows, int64_t *row, int *column, double *value,
                              const lm_exec *exec) {
    lm_arena arena = {0};
    lm_block block = lm_block_new(&arena, rows->columns, rows->columns > 4096 ? 8 : 128);
    lm_status status = arena.failed ? LM_NO_MEMORY : LM_OK;
    for (int64_t first = 0; status == LM_OK && first < rows->count; first += block.count) {
        status = lm_check(exec);
        if (lm_block_load(&block, rows, first, rows->count, NULL, true) == LM_OK) continue;
        pack_rows(&block, rows, first, rows->count, NULL); /* as they were before any was cleared */
        for (int i = 0; status == LM_OK && i < block.count; i++) {
            if ((*column = bad_column(&block, rows, i, rows->drop)) < 0) continue;
            *row = rows->index ? rows->index[first + i] : first + i;
            *value = lm_column(block.panel, *column + 1)[i];
            status = LM_BAD_VALUE;
        }
    }
    return lm_release(&arena, status);
}

lm_status lm_find_bad_value(const lm_rows *rows, int64_t *row, int *column, double *value,
                            const lm_exec *exec) {
    lm_rows part = *rows;
    part.effects.count = 0;
    if (!lm_has_own_weights(rows)) return find_in_rows(&part, row, column, value, exec);
    part.weights = NULL;
    LM_TRY(find_in_rows(&part, row, column, value, exec));

    part = lm_rows_bare(rows);
    part.freq = NULL;
    lm_status status = LM_OK;
    for (int j = 0; status == LM_OK && j < rows->weights->width; j++) {
        lm_array weights = lm_array_column(rows->weights, j);
        part.weights = &weights;
        status = find_in_rows(&part, row, column, value, exec);
        *column = rows->columns + 2 + j;
    }
    return status;
}
