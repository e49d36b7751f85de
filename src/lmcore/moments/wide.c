/* With no more rows than columns, the centred rows are the root. A reflection takes the direction
 * of the mean to the last row, which then holds nothing and goes. */
#include "blocked.h"
#include "moments.h"
#include "parallel.h"

/* Columns that are packed together: row-major input is read in pieces of this width. */
enum { SLAB = 32 };

typedef struct {
    const lm_rows *rows;
    int64_t first, end;
    lm_moments out;
    double *roots;
    int step; /* the columns of a task */
} job;

typedef struct {
    lm_block block;
    lm_array arrays[SLAB];
} wide_scratch;

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    wide_scratch *scratch = memory;
    scratch->block = lm_block_new(arena, SLAB, (int)(job->end - job->first));
}

static lm_status centre_slab(const job *job, int first, wide_scratch *scratch) {
    int n = (int)(job->end - job->first);
    lm_rows slab = lm_rows_bare(job->rows);
    slab.weights = slab.freq = NULL;
    lm_rows_append(&slab, scratch->arrays, job->rows, first,
                   (int)lm_min(SLAB, job->rows->columns - first));
    lm_block *block = &scratch->block;
    LM_TRY(lm_block_load(block, &slab, job->first, job->end, NULL, true));

    double weight = job->out.counts[LM_WEIGHT];
    if (weight == 0) return LM_OK;
    lm_panel data = lm_block_data(block);
    for (int j = 0; j < data.columns; j++) { /* one at a time, so that it stays in cache */
        double *x = lm_column(data, j);
        lm_kernel->centre(lm_columns(data, j, 1), block->padded, job->roots, weight,
                          job->out.hi + first + j, job->out.lo + first + j);
        lm_add_scaled(x, -x[n - 1] / (sqrt(weight) + job->roots[n - 1]), job->roots, n - 1);
        if (!(lm_norm(x, n) < LM_LARGEST_NORM)) return LM_OVERFLOW;
        lm_copy(lm_column(job->out.root, first + j), x, n - 1);
    }
    return LM_OK;
}

static lm_status centre_task(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    int end = (int)lm_min(job->rows->columns, (task + 1) * job->step);
    for (int first = (int)task * job->step; first < end; first += SLAB)
        LM_TRY(centre_slab(job, first, self->scratch));
    return LM_OK;
}

/* Which rows count, and by how much, must be known before any column can be centred. */
static lm_status find_weights(job *job, lm_arena *arena, const lm_exec *exec) {
    lm_rows rows = job->rows->drop ? *job->rows : lm_rows_bare(job->rows);
    lm_block block = lm_block_new(arena, rows.columns, LM_PAD);
    if (arena->failed) return LM_NO_MEMORY;
    for (int64_t row = job->first; row < job->end; row += block.count) {
        if (rows.drop) LM_TRY(lm_check(exec));
        LM_TRY(lm_block_load(&block, &rows, row, job->end, NULL, true));
        lm_copy(job->roots + (row - job->first), block.panel.data, block.padded);
        for (int c = 0; c < LM_COUNTS; c++) job->out.counts[c] += block.counts[c];
    }
    return isfinite(job->out.counts[LM_WEIGHT]) ? LM_OK : LM_OVERFLOW;
}

lm_status lm_centre_rows(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                         const lm_exec *exec) {
    int n = (int)(end - first), m = rows->columns;
    if (n == 0) return LM_OK;
    int step = SLAB * (int)lm_ceil_div(lm_columns_per_run(m, n, exec), SLAB);
    int64_t tasks = lm_ceil_div(m, step);
    int workers = lm_workers(exec, tasks, 4.0 * LM_READ_COST * n * m);
    lm_arena arena = {0};
    job job = {rows, first, end, out, lm_doubles(&arena, lm_padded(n)), step};
    lm_job work = {tasks, workers, &job, centre_task, NULL, {sizeof(wide_scratch), init_scratch}};
    lm_status status = find_weights(&job, &arena, exec);
    if (status == LM_OK) status = lm_run(&work, exec);
    return lm_release(&arena, status);
}
