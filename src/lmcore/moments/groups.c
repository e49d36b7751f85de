/* The moments of each cell. Small cells wait until there is one for each lane of a vector. */
#include "moments.h"
#include "rows/cells.h"

/* With more columns, a vector of cells does not stay in cache. With more rows, one fills vectors by
 * itself. */
enum { MOST_LANE_COLUMNS = 24, MOST_LANE_ROWS = 256 };

typedef struct {
    lm_moments moments;
    lm_workspace space;
    /* The cells that wait. */
    int waiting;
    int64_t members[LM_PAD];
    double counts[LM_PAD][LM_COUNTS];
    lm_runs runs;
    lm_panel rows;
    double *records, *lane_rows;
} group_scratch;

static lm_status reduce_waiting(void *context, const lm_exec *self) {
    const lm_batch *out = context;
    group_scratch *scratch = self->scratch;
    int count = scratch->waiting, lanes = lm_kernel->lanes;
    if (count == 0) return LM_OK;
    lm_zero(scratch->records, lm_record_size(out->columns, out->columns) * lanes);
    lm_kernel->add_runs(&scratch->runs, scratch->rows, scratch->records, scratch->lane_rows);
    for (int l = 0; l < count; l++) {
        for (int c = 0; c < LM_COUNTS; c++) scratch->records[c * lanes + l] = scratch->counts[l][c];
    }
    int64_t first = scratch->members[0];
    bool adjacent = scratch->members[count - 1] == first + count - 1;
    lm_span members = {first, adjacent ? NULL : scratch->members, count, count};
    scratch->waiting = 0;
    scratch->runs = (lm_runs){0};
    return lm_kernel->store_lanes(scratch->records, members, out) ? LM_OK : LM_OVERFLOW;
}

static lm_status add_to_lanes(void *context, const lm_cell *cell, const lm_exec *self) {
    group_scratch *scratch = self->scratch;
    lm_block *block = &scratch->space.block;
    LM_TRY(lm_block_load(block, cell->rows, cell->first, cell->end, NULL, true));
    lm_runs *runs = &scratch->runs;
    int l = scratch->waiting++;
    scratch->members[l] = cell->index;
    lm_copy(scratch->counts[l], block->counts, LM_COUNTS);
    runs->starts[l] = l == 0 ? 0 : runs->starts[l - 1] + (int)lm_padded(runs->lengths[l - 1]);
    runs->lengths[l] = block->count;
    for (int j = 0; j < block->panel.columns; j++)
        lm_copy(lm_column(scratch->rows, j) + runs->starts[l], lm_column(block->panel, j),
                block->padded);
    return scratch->waiting == lm_kernel->lanes ? reduce_waiting(context, self) : LM_OK;
}

static bool uses_lanes(const lm_batch *out) {
    return out->members >= LM_PAD && out->columns <= MOST_LANE_COLUMNS;
}

static lm_status reduce_cell(void *context, const lm_cell *cell, const lm_exec *self) {
    group_scratch *scratch = self->scratch;
    if (uses_lanes(context) && cell->end - cell->first <= MOST_LANE_ROWS)
        return add_to_lanes(context, cell, self);
    lm_moments_clear(scratch->moments);
    LM_TRY(
        lm_moments_of(scratch->moments, cell->rows, cell->first, cell->end, &scratch->space, self));
    lm_member_put(context, cell->index, scratch->moments);
    return LM_OK;
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const lm_batch *out = context;
    int m = out->columns;
    group_scratch *scratch = memory;
    *scratch = (group_scratch){.moments = lm_member_buffer(arena, out),
                               .space = lm_workspace_new(arena, m, MOST_LANE_ROWS)};
    if (!uses_lanes(out)) return;
    ptrdiff_t stride = (MOST_LANE_ROWS + 1) * LM_PAD;
    scratch->rows = (lm_panel){lm_doubles(arena, (m + 2) * stride), stride, m + 1};
    scratch->records = lm_doubles(arena, lm_record_size(m, m) * LM_PAD);
    scratch->lane_rows = lm_doubles(arena, m * (LM_LANE_ROWS + 1) * LM_PAD);
}

lm_status lm_accumulate_cells(const lm_rows *rows, const lm_cells *cells, const lm_batch *out,
                              const lm_exec *exec) {
    lm_batch batch = *out;
    int m = out->columns;
    double per_row = m * (m / 2 + 2.0 * LM_READ_COST);
    lm_cell_job job = {.per_row = per_row,
                       .per_cell = per_row * (m + 50),
                       .context = &batch,
                       .run = reduce_cell,
                       .finish = reduce_waiting,
                       .scratch = {sizeof(group_scratch), init_scratch}};
    return lm_run_cells(rows, cells, &job, exec);
}
