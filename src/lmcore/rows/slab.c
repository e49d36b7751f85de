#include "slab.h"

enum { RUN = 16 * LM_STRETCH, MOST_SLABS_PER_TASK = 8, LEAST_TASKS = 32 };

/* Whether the kernel `pack` can read it alone. */
static bool is_plain(const lm_rows *rows, const lm_array *array) {
    return !rows->index && !rows->effects.count && !array->chunks && !array->table &&
           !array->has_gap;
}

static bool is_row_major(const lm_array *array) {
    return array->width > 1 && array->column_stride == lm_size_of(array->type);
}

lm_slab_cut lm_cut_slabs(const lm_rows *rows, int first) {
    /* Columns that are read one by one need longer tiles to repay the calls. */
    const lm_array *last = &rows->arrays[rows->array_count - 1];
    int height = (last->width > 1 && is_plain(rows, last) ? 1 : 4) * LM_STRETCH;
    int count = rows->columns - first;
    int64_t slabs = lm_min(MOST_SLABS_PER_TASK, count / (LM_SLAB * LEAST_TASKS));
    int64_t step = LM_SLAB * lm_max(1, slabs);
    return (lm_slab_cut){count, height, step, lm_ceil_div(count, step)};
}

lm_panel lm_slab_panel(lm_arena *arena, int columns) {
    ptrdiff_t stride = LM_SLAB | LM_PAD; /* as in a block */
    return (lm_panel){lm_zeros(arena, stride * columns), stride, columns};
}

lm_slab lm_slab_new(lm_arena *arena, const lm_rows *rows, lm_slab_cut cut) {
    lm_slab slab = {.whole = *rows,
                    .cut = cut,
                    .arrays = lm_take(arena, LM_SLAB, sizeof(lm_array)),
                    .block = lm_overlapped_block_new(arena, LM_SLAB, cut.height),
                    .tile = lm_slab_panel(arena, cut.height),
                    .pieces = lm_take(arena, lm_max(LM_SLAB, cut.height), sizeof(char *))};
    slab.whole.weights = slab.whole.freq = NULL;
    return slab;
}

void lm_slab_select(lm_slab *slab, int first, int count) {
    /* A frame has an array for each column, so the search goes on from where it was. */
    lm_rows rest = slab->whole;
    if (first < slab->passed_columns) slab->passed_arrays = slab->passed_columns = 0;
    while (slab->passed_columns + rest.arrays[slab->passed_arrays].width <= first)
        slab->passed_columns += rest.arrays[slab->passed_arrays++].width;
    rest.arrays += slab->passed_arrays;
    first -= slab->passed_columns;
    slab->part = lm_rows_bare(&rest);
    lm_rows_append(&slab->part, slab->arrays, &rest, first, count);
    slab->part.effects.skip += slab->passed_columns;
    slab->spare = rest.arrays->width - first - count;
    slab->count = count;
    slab->padded = (int)lm_padded(count);
}

/* Notes where the tile from `row` is: past the last row, that is the next slab's first. */
static void look_ahead(lm_slab *slab, int64_t row) {
    const lm_array *array = slab->arrays;
    bool wraps = row == slab->part.count, across = is_row_major(array);
    int size = lm_size_of(array->type);
    int width = wraps ? (int)lm_min(slab->spare, slab->count) : slab->count;
    int height = (int)lm_min(slab->cut.height, slab->part.count - (wraps ? 0 : row));
    slab->next.ahead = (lm_ahead){slab->pieces, 0};
    if (width == 0 || (!across && array->row_stride != size)) return;
    const char *corner =
        array->data + (wraps ? slab->count * array->column_stride : row * array->row_stride);
    ptrdiff_t step = across ? array->row_stride : array->column_stride;
    slab->next.ahead.count = across ? height : width;
    slab->next.bytes = (across ? width : height) * size + LM_LINE - 1;
    if (step > 0 && step < slab->next.bytes) { /* the pieces touch */
        slab->next.bytes += (int)step * (slab->next.ahead.count - 1);
        slab->next.ahead.count = 1;
    }
    for (int i = 0; i < slab->next.ahead.count; i++) slab->pieces[i] = corner + i * step;
}

/* Rows first .. first + count of the array become the columns of `out`. */
static void pack_turned(lm_array array, int64_t first, int count, lm_panel out) {
    lm_array turned = array;
    turned.data += first * array.row_stride;
    turned.length = array.width, turned.width = count;
    turned.row_stride = array.column_stride, turned.column_stride = array.row_stride;
    lm_kernel->pack(&turned, &(lm_span){0, NULL, array.width, 0}, NULL, &out);
}

void lm_transpose(lm_panel x, int rows, lm_panel out) {
    lm_array array = {.data = (const char *)x.data,
                      .width = x.columns,
                      .row_stride = sizeof(double),
                      .column_stride = x.stride * (ptrdiff_t)sizeof(double)};
    pack_turned(array, 0, rows, out);
}

static bool is_panel(const lm_array *array) {
    return array->type == LM_F64 && !array->swapped && is_row_major(array) &&
           array->width % LM_PAD == 0 &&
           ((uintptr_t)array->data | (uintptr_t)array->row_stride) % sizeof(double) == 0;
}

lm_panel lm_slab_load(lm_slab *slab, int64_t first, int64_t end) {
    const lm_array *array = slab->arrays;
    lm_panel tile = lm_columns(slab->tile, 0, (int)lm_min(slab->cut.height, end - first));
    if (slab->part.array_count > 1 || !is_plain(&slab->part, array)) {
        lm_block_load(&slab->block, &slab->part, first, end, NULL, false);
        lm_transpose(lm_block_data(&slab->block), tile.columns, tile);
        slab->next.ahead = slab->block.ahead;
        slab->next.bytes = slab->block.padded * (int)sizeof(double);
        return tile;
    }
    look_ahead(slab, first + tile.columns);
    if (is_panel(array))
        return (lm_panel){(double *)(array->data + first * array->row_stride),
                          array->row_stride / (ptrdiff_t)sizeof(double), tile.columns};
    pack_turned(*array, first, tile.columns, tile);
    return tile;
}

lm_slab_sums lm_slab_sums_new(lm_arena *arena, int columns) {
    lm_panel run = lm_slab_panel(arena, columns), high = run, low = run;
    high.data = lm_doubles(arena, run.stride * columns);
    low.data = lm_doubles(arena, run.stride * columns);
    return (lm_slab_sums){run, high, low};
}

void lm_slab_carry(const lm_slab_sums *sums, int columns, int64_t done, int64_t rows) {
    double *restrict run = sums->run.data, *restrict high = sums->high.data,
                     *restrict low = sums->low.data;
    ptrdiff_t size = sums->run.stride * columns;
    if (done == rows) {
        for (ptrdiff_t i = 0; rows > RUN && i < size; i++) run[i] = high[i] + (low[i] + run[i]);
    } else if (done % RUN == 0) {
        if (done == RUN) {
            lm_copy(high, run, size);
            lm_zero(low, size);
        } else if (done > 0) {
            for (ptrdiff_t i = 0; i < size; i++) lm_add_exactly(high + i, low + i, run[i]);
        }
        lm_zero(run, size);
    }
}
