/* Leave-one-out errors of linear smoothers: e / (1 - h), from residuals e and leverages h. */
#include "mapped.h"
#include "parallel.h"

/* Where 1 - h is smaller, the row is refitted. */
static const double LEAST_ROOM = 1e-3;
enum { SUMS = 4 };

typedef struct {
    lm_mapped mapped;
    lm_panel residuals, leverages; /* a column per model */
    double *shares, *most, *once, *units, *ones, *sums;
} leave_out_scratch;

typedef struct {
    const lm_rows *rows;
    const lm_map *map;
    const lm_smoother *smoother;
    lm_cut cut;
    lm_panel to_residuals, filter;
    double *sums;
    uint8_t *refit;
} job;

static double weight_of(const lm_block *block, int i) {
    return i >= block->count ? 0 : block->weighted ? block->weights[i] : 1;
}

static void find_errors(const job *job, leave_out_scratch *scratch) {
    const lm_block *block = &scratch->mapped.block;
    lm_panel z = scratch->mapped.out;
    int rows = block->padded;
    /* Only one of a row's repeats is left out. */
    for (int i = 0; i < rows; i++)
        scratch->shares[i] = weight_of(block, i) == 0 ? 0
                             : job->rows->freq        ? 1 / block->freq[i]
                                                      : 1;
    lm_kernel->multiply(z, job->to_residuals, rows, false, scratch->residuals);
    for (int j = 0; j < z.columns - 1; j++)
        lm_kernel->scale_rows(lm_columns(z, j, 1), rows, lm_column(z, j));
    for (int i = 0; i < rows; i++) lm_column(z, z.columns - 1)[i] = weight_of(block, i);
    lm_kernel->multiply(z, job->filter, rows, false, scratch->leverages);
    lm_kernel->scale_rows(scratch->leverages, rows, scratch->shares);
}

static void add_errors(const job *job, leave_out_scratch *scratch, uint8_t *refit) {
    const lm_block *block = &scratch->mapped.block;
    int models = job->smoother->models, rows = block->count;
    double *restrict most = scratch->most, *restrict once = scratch->once,
                     *restrict unit = scratch->units;
    lm_zero(most, rows);
    for (int model = 0; model < models; model++) {
        const double *leverages = lm_column(scratch->leverages, model);
        for (int i = 0; i < rows; i++) most[i] = lm_greater(most[i], leverages[i]);
    }
    /* Residuals carry the root of the weight of all of a row's repeats. */
    double total = job->smoother->weight, squared_shares = 0;
    for (int i = 0; i < rows; i++) {
        refit[i] |= most[i] > 1 - LEAST_ROOM;
        unit[i] = refit[i] ? 0 : 1 / total;
        once[i] = scratch->shares[i] * weight_of(block, i) * unit[i];
        squared_shares += once[i] * weight_of(block, i) * unit[i];
    }
    for (int model = 0; model < models; model++) {
        double *restrict terms = lm_column(scratch->residuals, model);
        double *restrict each = lm_column(scratch->leverages, model);
        for (int i = 0; i < rows; i++) {
            terms[i] = lm_square(terms[i] / lm_greater(1 - each[i], LEAST_ROOM)) * unit[i];
            each[i] = terms[i] * scratch->shares[i];
        }
        scratch->sums[model] += lm_dot(terms, scratch->ones, rows);
        scratch->sums[models + model] += squared_shares;
        scratch->sums[2 * models + model] += lm_dot(terms, once, rows);
        scratch->sums[3 * models + model] += lm_dot(terms, each, rows);
    }
}

static lm_status sum_task(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    leave_out_scratch *scratch = self->scratch;
    lm_zero(scratch->sums, SUMS * job->smoother->models);
    int64_t end = lm_task_end(job->cut, task);
    for (int64_t row = task * job->cut.step; row < end; row += scratch->mapped.block.count) {
        LM_TRY(lm_check(self));
        LM_TRY(lm_mapped_load(&scratch->mapped, job->rows, row, end));
        find_errors(job, scratch);
        add_errors(job, scratch, job->refit + row);
    }
    return LM_OK;
}

static lm_status add_task(void *context, int64_t task, const lm_exec *self) {
    (void)task;
    const job *job = context;
    const leave_out_scratch *scratch = self->scratch;
    lm_add_scaled(job->sums, 1, scratch->sums, SUMS * job->smoother->models);
    return LM_OK;
}

/* Lays out the matrices that act on the map's outputs, and on their squares. */
static void prepare(job *job, int outputs, lm_arena *arena) {
    const lm_smoother *smoother = job->smoother;
    int d = outputs - 1, models = smoother->models;
    job->to_residuals = (lm_panel){lm_doubles(arena, (int64_t)outputs * models), outputs, models};
    job->filter = (lm_panel){lm_doubles(arena, (int64_t)outputs * models), outputs, models};
    if (arena->failed) return;
    for (int model = 0; model < models; model++) {
        for (int i = 0; i < d; i++) {
            double share = lm_column(job->filter, model)[i] =
                smoother->filter[(ptrdiff_t)model * d + i];
            lm_column(job->to_residuals, model)[i] = -share * smoother->effects[i];
        }
        lm_column(job->to_residuals, model)[d] = 1;
        lm_column(job->filter, model)[d] = smoother->mean_leverage;
    }
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    const lm_smoother *smoother = job->smoother;
    int models = smoother->models;
    leave_out_scratch *scratch = memory;
    scratch->mapped = lm_mapped_new(arena, job->rows, job->map);
    scratch->residuals = lm_mapped_panel(arena, &scratch->mapped, models);
    scratch->leverages = lm_mapped_panel(arena, &scratch->mapped, models);
    double **by_row[] = {&scratch->shares, &scratch->most, &scratch->once, &scratch->units,
                         &scratch->ones};
    for (int i = 0; i < 5; i++) *by_row[i] = lm_mapped_panel(arena, &scratch->mapped, 1).data;
    for (int i = 0; scratch->ones && i < scratch->mapped.block.capacity; i++) scratch->ones[i] = 1;
    scratch->sums = lm_doubles(arena, SUMS * models);
}

lm_status lm_leave_one_out(const lm_rows *rows, const lm_map *map, const lm_smoother *smoother,
                           double *sums, uint8_t *refit, const lm_exec *exec) {
    int models = smoother->models;
    job job = {.rows = rows,
               .map = map,
               .smoother = smoother,
               .cut = lm_cut_rows(rows->count, 256),
               .sums = sums,
               .refit = refit};
    double extra = models * (2.0 * map->outputs + LM_READ_COST);
    int workers = lm_mapped_workers(rows, map, job.cut.tasks, extra, exec);
    lm_arena arena = {0};
    prepare(&job, map->outputs, &arena);
    lm_scratch scratch = {sizeof(leave_out_scratch), init_scratch};
    lm_job work = {job.cut.tasks, workers, &job, sum_task, add_task, scratch};
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : lm_run(&work, exec));
}
