#include "block.h"

#include "parallel.h"

lm_block lm_block_new(lm_arena *arena, int columns, int capacity) {
    /* An odd number of cache lines between columns spreads them over the cache's sets. */
    ptrdiff_t stride = lm_padded(capacity + 1) | LM_PAD;
    double *data = lm_doubles(arena, stride * ((int64_t)columns + 4) + 2 * (int64_t)columns);
    lm_block block = {.panel = {data, stride, columns + 1}, .capacity = capacity};
    if (data) {
        block.weights = lm_column(block.panel, columns + 1);
        block.freq = block.weights + stride;
        block.dropped = (uint8_t *)(block.freq + stride);
        block.ahead.pieces = (const char **)(block.freq + 2 * stride);
    }
    return block;
}

static const lm_array *chunk_of(const lm_array *array, int64_t row) {
    const lm_array *low = array->chunks, *high = low + array->chunk_count;
    while (high - low > 1) {
        const lm_array *middle = low + (high - low) / 2;
        *(middle->start <= row ? &low : &high) = middle;
    }
    return low;
}

static void pack_chunks(const lm_array *array, lm_span span, const double *shift, lm_panel out) {
    for (int done = 0, count; done < span.count; done += count, out.data += count) {
        int64_t row = span.index ? span.index[done] : span.first + done;
        const lm_array *chunk = chunk_of(array, row);
        row -= chunk->start;
        count = span.index ? 1 : (int)lm_min(span.count - done, chunk->length - row);
        lm_kernel->pack(chunk, (lm_span){row, NULL, count, 0}, shift, out);
    }
}

static void look_up_places(const lm_array *array, double *x, int count, double shift) {
    for (int i = 0; i < count; i++) {
        bool inside = x[i] >= 0 && x[i] < (double)array->table_size;
        x[i] = inside ? array->table[(int64_t)x[i]] - shift : INFINITY;
    }
}

static void pack_array(const lm_array *array, lm_span span, const double *shift, lm_panel out) {
    /* Codes are read as they were stored: a shift would round their neighbours onto them. */
    bool coded = array->table || array->has_gap;
    (array->chunks ? pack_chunks : lm_kernel->pack)(array, span, coded ? NULL : shift, out);
    for (int j = 0; coded && j < array->width; j++) {
        double *x = lm_column(out, j), centre = shift ? shift[j] : 0;
        if (array->table)
            look_up_places(array, x, span.count, centre);
        else
            lm_kernel->mark_gaps(x, span.count, array->gap, centre);
    }
}

/* Notes where an array has the rows of the next block, unless they are scattered. */
static void look_ahead(lm_block *block, const lm_array *array, int64_t row) {
    if (array->chunks) {
        array = chunk_of(array, row);
        row -= array->start;
    }
    ptrdiff_t size = lm_size_of(array->type), piece = block->padded * (ptrdiff_t)sizeof(double);
    if (array->row_stride < 0 || row >= array->length) return;
    const char *next = array->data + row * array->row_stride;
    ptrdiff_t bytes = array->row_stride * block->padded;
    ptrdiff_t count = lm_ceil_div(bytes, piece), step = piece;
    if (array->row_stride <= size) {
        count = array->width, step = array->column_stride;
    } else if (count > 2 * array->width &&
               2 * array->width * size > piece) { /* long rows, far apart */
        count = block->padded, step = array->row_stride;
    }
    for (int i = 0; count <= 2 * array->width && i < count; i++)
        block->ahead.pieces[block->ahead.count++] = next + i * step;
}

static void subtract_effects(const lm_effects *effects, lm_span span, lm_panel data) {
    int split = effects->skip ? effects->split : data.columns;
    for (int f = 0; f < effects->count * effects->rounds; f++) {
        if (effects->factors[f].levels == 0) return; /* so no row counts */
    }
    lm_effects round = *effects;
    for (int r = 0; r < effects->rounds; r++, round.factors += round.count) {
        lm_kernel->subtract_levels(lm_columns(data, 0, split), span, &round, 0);
        if (split < data.columns)
            lm_kernel->subtract_levels(lm_columns(data, split, data.columns - split), span, &round,
                                       split + effects->skip);
    }
}

static void pack_rows(lm_block *block, const lm_rows *rows, int64_t first, int64_t end,
                      const double *shift) {
    int count = block->count = (int)lm_min(block->capacity, end - first);
    block->padded = (int)lm_padded(count);
    block->panel.columns = rows->columns + 1;
    block->ahead.count = 0;
    for (int a = 0; block->overlapped && !rows->index && a < rows->array_count; a++)
        look_ahead(block, &rows->arrays[a], first + count);
    bool fetched = 2 * block->ahead.count >= rows->columns;
    lm_span span = {first, rows->index ? rows->index + first : NULL, count,
                    fetched ? 0 : (int)lm_min(rows->count - first, INT32_MAX)};
    if (count < block->padded) {
        int last = block->padded - LM_PAD;
        for (int j = 0; j <= rows->columns; j++) lm_zero(lm_column(block->panel, j) + last, LM_PAD);
        lm_zero(block->weights + last, LM_PAD);
    }
    for (int a = 0, j = 0; a < rows->array_count; j += rows->arrays[a++].width)
        pack_array(&rows->arrays[a], span, shift && !rows->effects.count ? shift + j : NULL,
                   lm_columns(block->panel, j + 1, rows->arrays[a].width));
    if (rows->effects.count) {
        lm_span all_ahead = {first, span.index, count, (int)lm_min(rows->count - first, INT32_MAX)};
        subtract_effects(&rows->effects, all_ahead, lm_block_data(block));
        /* The shift comes last, since it may be far smaller than the rounding of the raw values. */
        for (int j = 0; shift && j < rows->columns; j++)
            lm_kernel->mark_gaps(lm_column(block->panel, j + 1), count, NAN, shift[j]);
    }
    if (rows->weights) pack_array(rows->weights, span, NULL, (lm_panel){block->weights, 0, 1});
    if (rows->freq) pack_array(rows->freq, span, NULL, (lm_panel){block->freq, 0, 1});
}

static bool is_weight(double x) {
    return x >= 0 && x < INFINITY;
}
static bool is_count(double x) {
    return x >= 0 && x <= 1e12 && x == (double)(int64_t)x;
}

/* Marks the rows that hold a value which is not finite. Infinity is never allowed. */
static bool mark_missing(lm_block *block) {
    int count = block->count;
    uint8_t *restrict dropped = block->dropped;
    for (int j = 1; j < block->panel.columns; j++) {
        const double *x = lm_column(block->panel, j);
        if (lm_kernel->all_finite(lm_columns(block->panel, j, 1), block->padded)) continue;
        for (int i = 0; i < count; i++) {
            if (fabs(x[i]) < INFINITY) continue;
            if (!isnan(x[i])) return false;
            dropped[i] = true;
        }
    }
    return true;
}

/* Sets the weights and the counts a row at a time, which allows for anything. */
static lm_status weigh_each(lm_block *block, const lm_rows *rows) {
    double nobs = 0, total = 0, logs = 0;
    for (int i = 0; i < block->count; i++) {
        double weight = rows->weights ? block->weights[i] : 1,
               freq = rows->freq ? block->freq[i] : 1;
        if (!is_weight(weight) && !isnan(weight)) return LM_BAD_VALUE;
        if (!is_count(freq) && !isnan(freq)) return LM_BAD_VALUE;
        if (block->dropped[i] || isnan(weight) || isnan(freq)) {
            if (!rows->drop) return LM_BAD_VALUE;
            block->dropped[i] = true;
            block->counts[LM_DROPPED]++;
            for (int j = 1; j <= rows->columns; j++) lm_column(block->panel, j)[i] = 0;
            weight = freq = block->freq[i] = 0;
        }
        double both = block->weights[i] = weight * freq;
        block->panel.data[i] = both == 1 ? 1 : sqrt(both);
        total += both;
        if (both > 0) nobs += freq;
        if (both > 0 && weight != 1) logs += freq * log(weight);
    }
    block->counts[LM_NOBS] = nobs;
    block->counts[LM_WEIGHT] = total;
    block->counts[LM_LOG_WEIGHT] = logs;
    return LM_OK;
}

lm_status lm_block_load(lm_block *block, const lm_rows *rows, int64_t first, int64_t end,
                        const double *shift, bool check) {
    pack_rows(block, rows, first, end, shift);
    int count = block->count;
    double *roots = block->panel.data;
    memset(block->dropped, 0, (size_t)block->padded);
    lm_zero(block->counts, LM_COUNTS);
    bool clean = !check || lm_kernel->all_finite(lm_block_data(block), block->padded);
    block->weighted = !clean || rows->weights || rows->freq;
    if (!block->weighted) {
        for (int i = 0; i < count; i++) roots[i] = 1;
        block->counts[LM_NOBS] = block->counts[LM_WEIGHT] = count;
        return LM_OK;
    }
    if (clean && !rows->freq) {
        if (lm_kernel->root_weights(block->weights, block->padded, roots, block->counts))
            return LM_OK;
    }
    return clean || mark_missing(block) ? weigh_each(block, rows) : LM_BAD_VALUE;
}

void lm_block_weigh(lm_block *block) {
    if (block->weighted)
        lm_kernel->scale_rows(lm_block_data(block), block->padded, block->panel.data);
}

static bool find_in_block(const lm_block *block, const lm_rows *rows, int *i, int *j, double *x) {
    int m = rows->columns;
    for (*i = 0; *i < block->count; ++*i) {
        for (*j = 0; *j < m + 2; ++*j) {
            if ((*j == m && !rows->weights) || (*j == m + 1 && !rows->freq)) continue;
            *x = lm_column(block->panel, *j + 1)[*i]; /* weights and freq follow the data */
            bool good = *j < m ? isfinite(*x) : *j == m ? is_weight(*x) : is_count(*x);
            if (!good && !(rows->drop && isnan(*x))) return true;
        }
    }
    return false;
}

static lm_status find_in_rows(const lm_rows *rows, int64_t *row, int *column, double *value,
                              const lm_exec *exec) {
    lm_arena arena = {0};
    lm_block block = lm_block_new(&arena, rows->columns, rows->columns > 4096 ? 8 : 128);
    lm_status status = arena.failed ? LM_NO_MEMORY : LM_OK;
    for (int64_t first = 0; status == LM_OK && first < rows->count; first += block.count) {
        status = lm_check(exec);
        if (lm_block_load(&block, rows, first, rows->count, NULL, true) == LM_OK) continue;
        pack_rows(&block, rows, first, rows->count, NULL);
        int i;
        if (find_in_block(&block, rows, &i, column, value)) {
            *row = rows->index ? rows->index[first + i] : first + i;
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

lm_rows lm_rows_bare(const lm_rows *rows) {
    lm_rows bare = *rows;
    bare.columns = bare.array_count = 0;
    return bare;
}

void lm_rows_append(lm_rows *part, lm_array *arrays, const lm_rows *rows, int first, int count) {
    part->arrays = arrays;
    part->effects.split = part->columns;
    part->effects.skip = first - part->columns;
    part->columns += count;
    for (const lm_array *array = rows->arrays; count > 0; array++) {
        if (first < array->width) {
            lm_array *piece = &arrays[part->array_count++];
            *piece = *array;
            if (first > 0) piece->data += first * array->column_stride;
            piece->width = (int)lm_min(count, array->width - first);
            count -= piece->width;
        }
        first = (int)lm_max(0, first - array->width);
    }
}

lm_cut lm_cut_work(int64_t rows, int block_rows, double per_row) {
    /* Plain sums over more blocks than this would lose accuracy. */
    enum { MOST_BLOCKS = 64, LEAST_BLOCKS = 4 };
    /* Tasks grow in both number and length: 64 of 4 blocks, 256 of 16, 1024 of 64. But past the
     * first 16, each must have enough work to hide the cost of handing it out. */
    double all = (double)lm_ceil_div(rows, block_rows), enough = 2e6 / (per_row * block_rows);
    int64_t blocks = (int64_t)ceil(lm_greater(sqrt(all) / 4, lm_lesser(all / 16, enough)));
    int64_t step = block_rows * lm_max(LEAST_BLOCKS, lm_min(MOST_BLOCKS, blocks));
    return (lm_cut){rows, step, lm_ceil_div(rows, step)};
}
