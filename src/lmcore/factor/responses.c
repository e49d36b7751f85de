/* Many columns against one design: find an orthonormal basis Q of the design once, and then each
 * column y needs only Q'y and the length of what is left. */
#include "factor.h"
#include "parallel.h"

enum { SLAB = 128, BLOCK_ROWS = 128, SHIFT_ROWS = 16 };

/* A residual this much smaller than the column, in squares, cannot be got by subtraction. */
static const double MOST_CANCELLATION = 400;

typedef struct {
    lm_block block;
    lm_array arrays[SLAB];
    lm_panel effects, removed, part; /* Q'y; minus what the first pass found; a run of blocks */
    double lengths[SLAB];
} desk;

typedef struct {
    const lm_rows *rows;
    lm_factor out;
    lm_panel basis;
    double *roots; /* NULL if every weight is 1 */
    double mean_unit;
    desk *desks;
} job;

/* Projects the slab, less its means and, if `again`, less the projection already known. */
static lm_status project(const job *job, desk *desk, const lm_rows *slab, const double *shift,
                         bool again) {
    enum { BLOCKS_PER_RUN = 16 };
    lm_block *block = &desk->block;
    int64_t size = desk->effects.stride * slab->columns, blocks = 0;
    lm_zero(desk->effects.data, size);
    lm_zero(desk->part.data, size);
    lm_zero(desk->lengths, SLAB);
    for (int64_t row = 0; row < slab->count; row += block->count) {
        LM_TRY(lm_block_load(block, slab, row, slab->count, shift, false));
        lm_panel y = lm_block_data(block), q = lm_below(job->basis, row);
        if (job->roots) lm_kernel->scale_rows(y, block->padded, job->roots + row);
        if (again) lm_kernel->multiply(q, desk->removed, block->padded, true, y);
        lm_kernel->cross(q, y, block->padded, 1, desk->part, block->ahead);
        for (int j = 0; j < y.columns; j++) {
            double *x = lm_column(y, j), *length = &desk->lengths[j];
            *length = again ? hypot(*length, lm_norm(x, block->padded))
                            : *length + lm_dot(x, x, block->padded);
        }
        if (++blocks % BLOCKS_PER_RUN == 0 || row + block->count == slab->count) {
            lm_add_scaled(desk->effects.data, 1, desk->part.data, size);
            lm_zero(desk->part.data, size);
        }
    }
    return LM_OK;
}

/* Adds a pass's findings to column `at`. Returns whether its residual can be trusted. */
static bool record(const job *job, desk *desk, int j, int at, bool again) {
    int shared = job->basis.columns - 1;
    double *effects = lm_column(desk->effects, j), *root = lm_column(job->out.root, at);
    double length = again ? desk->lengths[j] : sqrt(desk->lengths[j]);
    double share = length > 0 ? lm_norm(effects, shared + 1) / length : 0;
    double left = lm_greater(0, 1 - share * share),
           step = job->out.lo[at] + effects[0] * job->mean_unit;
    job->out.lo[at] = 0;
    lm_add_exactly(&job->out.hi[at], &job->out.lo[at], step);
    lm_add_scaled(root, 1, effects + 1, shared);
    root[shared] = length * sqrt(left);

    double *removed = lm_column(desk->removed, j);
    removed[0] = -job->out.lo[at] / job->mean_unit;
    for (int i = 0; i < shared; i++) removed[i + 1] = -root[i];
    return left * MOST_CANCELLATION > 1 && length > 1e-120 && length < 1e120;
}

static lm_status project_slab(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    desk *desk = &job->desks[self->worker];
    int first = job->basis.columns - 1 + (int)task * SLAB;
    lm_rows slab = lm_rows_bare(job->rows);
    slab.weights = slab.freq = NULL;
    lm_rows_append(&slab, desk->arrays, job->rows, first,
                   (int)lm_min(SLAB, job->rows->columns - first));

    /* Reading a fresh page before writing it would fault twice, and interrupt every thread. */
    lm_zero(lm_column(job->out.root, first), job->out.root.stride * slab.columns);
    lm_zero(job->out.lo + first, slab.columns);
    double *means = job->out.hi + first;
    lm_block *block = &desk->block;
    LM_TRY(lm_block_load(block, &slab, 0, lm_min(SHIFT_ROWS, slab.count), NULL, false));
    for (int j = 0; j < slab.columns; j++) {
        const double *y = lm_column(block->panel, j + 1);
        means[j] = lm_dot(y, block->panel.data, block->count) / block->count;
    }
    bool trusted = false;
    for (int pass = 0; pass < 2 && !trusted; pass++) {
        LM_TRY(project(job, desk, &slab, means, pass));
        trusted = true;
        for (int j = 0; j < slab.columns; j++) {
            bool sound = record(job, desk, j, first + j, pass);
            if (isfinite(means[j])) {
                trusted &= sound;
            } else {
                if (!slab.drop) return LM_BAD_VALUE;
                means[j] = NAN;
            }
        }
    }
    return LM_OK;
}

/* Householder QR of the design, with the constant first. Q overwrites it. */
static lm_status find_basis(job *job, lm_block *design, double *taus, const lm_exec *exec) {
    lm_panel q = job->basis = design->panel;
    int n = design->count;
    lm_kernel->centre(lm_block_data(design), design->padded, q.data, design->counts[LM_WEIGHT],
                      job->out.hi, job->out.lo);
    for (int j = 0; j < q.columns; j++) {
        LM_TRY(lm_check(exec));
        double *v = lm_column(q, j) + j;
        taus[j] = lm_kernel->make_reflection(v, v + 1, n - j - 1);
        lm_kernel->reflect(taus[j], v + 1, n - j - 1,
                           (lm_panel){v + q.stride, q.stride, q.columns - j - 1});
        if (j > 0) lm_copy(lm_column(job->out.root, j - 1), lm_column(q, j) + 1, j);
    }
    job->mean_unit = 1 / q.data[0];
    for (int j = q.columns - 1; j >= 0; j--) {
        LM_TRY(lm_check(exec));
        double *v = lm_column(q, j) + j;
        lm_kernel->reflect(taus[j], v + 1, n - j - 1,
                           (lm_panel){v + q.stride, q.stride, q.columns - j - 1});
        lm_zero(v - j, j);
        *v = 1 - taus[j];
        for (int i = 1; i < n - j; i++) v[i] *= -taus[j];
    }
    return LM_OK;
}

static lm_status project_all(job *job, int shared, lm_arena *arena, const lm_exec *exec) {
    const lm_rows *rows = job->rows;
    int n = (int)rows->count, others = rows->columns - shared;
    int64_t tasks = lm_ceil_div(others, SLAB), size = (shared + 1) * (int64_t)SLAB;
    int workers = lm_workers(exec, tasks, (double)n * others * (shared + LM_READ_COST));
    lm_block block = lm_block_new(arena, shared, n);
    lm_array *arrays = lm_take(arena, shared, sizeof *arrays);
    double *taus = lm_doubles(arena, shared + 1), *roots = lm_doubles(arena, lm_padded(n));
    job->desks = lm_take(arena, workers, sizeof(desk));
    for (int w = 0; job->desks && w < workers; w++) {
        desk *desk = &job->desks[w];
        desk->block = lm_block_new(arena, SLAB, BLOCK_ROWS);
        desk->block.overlapped = true;
        desk->effects = (lm_panel){lm_doubles(arena, size), shared + 1, SLAB};
        desk->removed = (lm_panel){lm_doubles(arena, size), shared + 1, SLAB};
        desk->part = (lm_panel){lm_doubles(arena, size), shared + 1, SLAB};
    }
    if (arena->failed) return LM_NO_MEMORY;

    lm_rows design = lm_rows_bare(rows);
    lm_rows_append(&design, arrays, rows, 0, shared);
    LM_TRY(lm_block_load(&block, &design, 0, n, NULL, true));
    lm_copy(job->out.counts, block.counts, LM_COUNTS);
    if (block.counts[LM_WEIGHT] == 0) return LM_OK;
    lm_copy(roots, block.panel.data, block.padded);
    job->roots = block.weighted ? roots : NULL;
    LM_TRY(find_basis(job, &block, taus, exec));
    return lm_run(&(lm_job){tasks, workers, job, project_slab, NULL}, exec);
}

lm_status lm_accumulate_responses(const lm_rows *rows, const lm_factors *out, const lm_exec *exec) {
    lm_arena arena = {0};
    job job = {.rows = rows, .out = lm_factor_at(out->data, out->columns, out->depth)};
    return lm_release(&arena, project_all(&job, out->depth - 1, &arena, exec));
}
