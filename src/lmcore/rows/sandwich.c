/* The middle of the robust covariance estimators. A row's score is its orthonormal coordinates
 * times its residual, and every estimator is a cross product of sums of scores: of one row, of a
 * cluster, or (for Bartlett's weights) of each run of lags + 1 rows. */
#include "mapped.h"
#include "parallel.h"

typedef struct {
    lm_mapped mapped;
    lm_panel meat, sums;
    double *running;
    int64_t skipped;
} meat_scratch;

typedef struct {
    const lm_rows *rows;
    const lm_map *map;
    const lm_sandwich *kind;
    lm_cut cut;
    lm_panel meat;
    int64_t skipped;
} job;

/* Leaves the scores of a block of rows first .. end in scratch->mapped.out. Where each row stands
 * `alone`, its repeats are separate terms, and so count under the square. */
static lm_status load_scores(const job *job, meat_scratch *scratch, int64_t first, int64_t end,
                             bool alone) {
    lm_block *block = &scratch->mapped.block;
    LM_TRY(lm_mapped_load(&scratch->mapped, job->rows, first, end));
    int k = job->meat.columns, power = job->kind->leverage_power;
    double *residuals = lm_column(scratch->mapped.out, k), *leverages = scratch->sums.data;
    if (power) lm_mapped_squares(&scratch->mapped, 0, k, leverages);
    for (int i = 0; alone && job->rows->freq && i < block->count; i++) {
        if (block->freq[i] == 0) continue;
        residuals[i] /= sqrt(block->freq[i]);
        if (power) leverages[i] /= block->freq[i];
    }
    for (int i = 0; power && i < block->count; i++) {
        double room = 1 - leverages[i];
        scratch->skipped += room < LM_LEAST_ROOM;
        residuals[i] = room < LM_LEAST_ROOM ? 0 : residuals[i] / (power == 1 ? sqrt(room) : room);
    }
    lm_kernel->scale_rows(lm_columns(scratch->mapped.out, 0, k), block->padded, residuals);
    return LM_OK;
}

static void add_products(meat_scratch *scratch, lm_panel terms, int count) {
    int padded = (int)lm_padded(count);
    terms.columns = scratch->meat.columns;
    for (int j = 0; j < terms.columns; j++) lm_zero(lm_column(terms, j) + count, padded - count);
    lm_kernel->cross(terms, terms, padded, 1, scratch->meat, (lm_ahead){0});
}

static lm_status sum_rows(const job *job, meat_scratch *scratch, int64_t row, int64_t end,
                          const lm_exec *exec) {
    for (; row < end; row += scratch->mapped.block.count) {
        LM_TRY(lm_check(exec));
        LM_TRY(load_scores(job, scratch, row, end, true));
        add_products(scratch, scratch->mapped.out, scratch->mapped.block.count);
    }
    return LM_OK;
}

/* The first cluster that starts at or after `row`. */
static int64_t cluster_from(const lm_sandwich *kind, int64_t row) {
    int64_t low = 0, high = kind->clusters;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (kind->starts[middle] < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The clusters that start in rows first .. end, whose sums no other task touches. */
static lm_status sum_clusters(const job *job, meat_scratch *scratch, int64_t first, int64_t end,
                              const lm_exec *exec) {
    const int64_t *starts = job->kind->starts;
    int64_t cluster = cluster_from(job->kind, first), last = starts[cluster_from(job->kind, end)];
    lm_block *block = &scratch->mapped.block;
    for (int64_t row = starts[cluster]; row < last; row += block->count) {
        LM_TRY(lm_check(exec));
        LM_TRY(load_scores(job, scratch, row, last, false));
        for (int i = 0, stop; i < block->count; i = stop) {
            while (starts[cluster + 1] <= row + i) cluster++;
            stop = (int)lm_min(block->count, starts[cluster + 1] - row);
            double *sums = job->meat.data + cluster * job->meat.stride;
            for (int j = 0; j < job->meat.columns; j++) {
                double sum = sums[j], *scores = lm_column(scratch->mapped.out, j);
                for (int r = i; r < stop; r++) sum += scores[r];
                sums[j] = sum;
            }
        }
    }
    return LM_OK;
}

/* Adds `sign` times the scores of `count` rows from `first` to the sums. Rows outside the data, and
 * those before `oldest`, have none. */
static lm_status add_scores(const job *job, meat_scratch *scratch, int64_t first, int count,
                            int64_t oldest, double sign) {
    int64_t from = lm_max(first, oldest), to = lm_min(first + count, job->rows->count);
    if (from >= to) return LM_OK;
    LM_TRY(load_scores(job, scratch, from, to, false));
    for (int j = 0; j < scratch->meat.columns; j++)
        lm_add_scaled(lm_column(scratch->sums, j) + (from - first), sign,
                      lm_column(scratch->mapped.out, j), to - from);
    return LM_OK;
}

/* The runs that end in rows first .. end, which go past the data's end. */
static lm_status sum_runs(const job *job, meat_scratch *scratch, int64_t first, int64_t end,
                          const lm_exec *exec) {
    int64_t lags = job->kind->lags, oldest = lm_max(0, first - lags);
    for (int64_t row = oldest, count; row < end; row += count) {
        LM_TRY(lm_check(exec));
        count = lm_min(scratch->mapped.block.capacity, (row < first ? first : end) - row);
        lm_zero(scratch->sums.data, scratch->sums.stride * scratch->sums.columns);
        LM_TRY(add_scores(job, scratch, row, (int)count, oldest, 1));
        LM_TRY(add_scores(job, scratch, row - lags - 1, (int)count, oldest, -1));
        for (int j = 0; j < scratch->meat.columns; j++) {
            double *steps = lm_column(scratch->sums, j), sum = scratch->running[j];
            for (int i = 0; i < count; i++) steps[i] = sum += steps[i];
            scratch->running[j] = sum;
        }
        if (row >= first) add_products(scratch, scratch->sums, (int)count);
    }
    return LM_OK;
}

static lm_status sum_task(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    meat_scratch *scratch = self->scratch;
    lm_zero(scratch->meat.data, scratch->meat.stride * scratch->meat.columns);
    lm_zero(scratch->running, scratch->meat.columns);
    scratch->skipped = 0;
    return (job->kind->starts ? sum_clusters
            : job->kind->lags
                ? sum_runs
                : sum_rows)(job, scratch, task * job->cut.step, lm_task_end(job->cut, task), self);
}

static lm_status add_task(void *context, int64_t task, const lm_exec *self) {
    (void)task;
    job *job = context;
    const meat_scratch *scratch = self->scratch;
    for (int j = 0; j < job->meat.columns; j++)
        lm_add_scaled(lm_column(job->meat, j), 1 / (1.0 + (double)job->kind->lags),
                      lm_column(scratch->meat, j), j + 1);
    job->skipped += scratch->skipped;
    return LM_OK;
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    int k = job->meat.columns;
    meat_scratch *scratch = memory;
    scratch->mapped = lm_mapped_new(arena, job->rows, job->map);
    scratch->meat = (lm_panel){lm_doubles(arena, (int64_t)k * k), k, k};
    scratch->sums = lm_mapped_panel(arena, &scratch->mapped, k + 1);
    scratch->running = lm_doubles(arena, k);
}

lm_status lm_meat(const lm_rows *rows, const lm_map *map, const lm_sandwich *kind, double *meat,
                  int64_t *skipped, const lm_exec *exec) {
    int k = map->outputs - 1;
    job job = {rows, map, kind, lm_cut_rows(rows->count + kind->lags, 256), {meat, k, k}, 0};
    /* A task first works through the `lags` rows before it. */
    job.cut.step = lm_max(job.cut.step, 4 * kind->lags);
    job.cut.tasks = lm_ceil_div(job.cut.rows, job.cut.step);
    int workers = lm_mapped_workers(rows, map, job.cut.tasks, 0.5 * k * k, exec);
    lm_scratch scratch = {sizeof(meat_scratch), init_scratch};
    lm_job work = {job.cut.tasks, workers, &job, sum_task, kind->starts ? NULL : add_task, scratch};
    lm_status status = lm_run(&work, exec);
    *skipped = job.skipped;
    return status;
}
