/* The middle of the robust covariance estimators. A row's score is its orthonormal coordinates
 * times its residual, and every estimator is a cross product of sums of scores: of one row, or
 * (for Bartlett's weights) of each run of lags + 1 rows. A cluster's sum comes here as a row. */
#include "sandwich.h"

typedef struct {
    lm_mapped mapped;
    lm_panel meat, sums;
    double *leverages, *running;
    int64_t extreme;
} meat_scratch;

typedef struct {
    const lm_map *maps;
    const lm_sandwich *kind;
    double *out;
    int64_t *extreme;
    lm_mapped_shape shape;
    /* The cell in hand. */
    const lm_cell *cell;
    lm_cut cut;
    int64_t lags;
} job;

static int size_of(const job *job) {
    return job->maps->outputs - 1;
}

/* The leverage that the block's rows, from `first`, have on their own levels' effects. */
static void add_shares(const lm_factor *factor, const lm_cell *cell, const lm_block *block,
                       int64_t first, double *leverages) {
    const int64_t *index = cell->rows->index;
    const double *units = lm_layer(factor, factor->layers > 1 ? cell->response : 0).data;
    const double *roots = block->panel.data;
    for (int i = 0; i < block->count; i++) {
        int64_t level = lm_level_of(factor, index ? index[first + i] : first + i);
        if (level >= 0) leverages[i] += roots[i] * roots[i] * units[level];
    }
}

int lm_adjust_residuals(const lm_sandwich *kind, const lm_cell *cell, const lm_mapped *mapped,
                        int64_t first, double *restrict residuals, double *restrict leverages) {
    const lm_block *block = &mapped->block;
    lm_mapped_squares(mapped, 0, mapped->out.columns - 1, leverages);
    if (kind->absorbed) add_shares(kind->absorbed, cell, block, first, leverages);
    /* A row's repeats are separate terms, and so count under the square. */
    for (int i = 0; cell->rows->freq && i < block->count; i++) {
        residuals[i] /= sqrt(lm_greater(block->freq[i], 1));
        leverages[i] /= lm_greater(block->freq[i], 1);
    }
    double most = kind->most_leverage[cell->owner];
    int extreme = 0;
    for (int i = 0; i < block->count; i++) extreme += leverages[i] > most;
    if (kind->leverage_power)
        lm_kernel->inflate(residuals, leverages, block->padded, kind->leverage_power, most);
    return extreme;
}

/* Leaves the scores of a block of rows first .. end in place of their coordinates. */
static lm_status load_scores(const job *job, meat_scratch *scratch, int64_t first, int64_t end) {
    lm_mapped *mapped = &scratch->mapped;
    LM_TRY(lm_mapped_load(mapped, job->cell->rows, first, end));
    double *residuals = lm_column(mapped->out, size_of(job));
    scratch->extreme +=
        lm_adjust_residuals(job->kind, job->cell, mapped, first, residuals, scratch->leverages);
    lm_kernel->scale_rows(lm_columns(mapped->out, 0, size_of(job)), mapped->block.padded,
                          residuals);
    return LM_OK;
}

static void add_products(meat_scratch *scratch, lm_panel terms, int count) {
    int padded = (int)lm_padded(count);
    terms.columns = scratch->meat.columns;
    for (int j = 0; count < padded && j < terms.columns; j++)
        lm_zero(lm_column(terms, j) + count, padded - count);
    lm_kernel->cross(terms, terms, padded, 1, scratch->meat, (lm_ahead){0});
}

static lm_status sum_rows(const job *job, meat_scratch *scratch, int64_t row, int64_t end,
                          const lm_exec *exec) {
    const lm_block *block = &scratch->mapped.block;
    for (; row < end; row += block->count) {
        LM_TRY(load_scores(job, scratch, row, end));
        add_products(scratch, scratch->mapped.out, block->count);
        if (row + block->count < end) LM_TRY(lm_check(exec));
    }
    return LM_OK;
}

/* Adds `sign` times the scores of `count` rows from `first` to the sums. Rows after the cell, and
 * those before `oldest`, have none. */
static lm_status add_scores(const job *job, meat_scratch *scratch, int64_t first, int count,
                            int64_t oldest, double sign) {
    int64_t from = lm_max(first, oldest), to = lm_min(first + count, job->cell->end);
    if (from >= to) return LM_OK;
    LM_TRY(load_scores(job, scratch, from, to));
    for (int j = 0; j < scratch->meat.columns; j++)
        lm_add_scaled(lm_column(scratch->sums, j) + (from - first), sign,
                      lm_column(scratch->mapped.out, j), to - from);
    return LM_OK;
}

/* The runs that end in rows first .. end, which go past the cell's end. */
static lm_status sum_runs(const job *job, meat_scratch *scratch, int64_t first, int64_t end,
                          const lm_exec *exec) {
    int64_t oldest = lm_max(job->cell->first, first - job->lags);
    lm_zero(scratch->running, scratch->meat.columns);
    for (int64_t row = oldest, count; row < end; row += count) {
        if (row > oldest) LM_TRY(lm_check(exec));
        count = lm_min(scratch->mapped.block.capacity, (row < first ? first : end) - row);
        lm_panel_clear(scratch->sums, (int)count);
        LM_TRY(add_scores(job, scratch, row, (int)count, oldest, 1));
        LM_TRY(add_scores(job, scratch, row - job->lags - 1, (int)count, oldest, -1));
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
    lm_mapped_use(&scratch->mapped, job->maps, job->cell->owner);
    lm_panel_clear_all(scratch->meat);
    scratch->extreme = 0;
    int64_t first = job->cell->first + task * job->cut.step;
    int64_t end = job->cell->first + lm_task_end(job->cut, task);
    if (task > 0) LM_TRY(lm_check(self));
    return (job->lags ? sum_runs : sum_rows)(job, scratch, first, end, self);
}

static lm_status add_task(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    const meat_scratch *scratch = self->scratch;
    int k = size_of(job);
    lm_panel meat = {job->out + job->cell->owner * k * k, k, k};
    double share = 1 / (1.0 + (double)job->lags);
    for (int j = 0; j < k; j++) {
        double *restrict to = lm_column(meat, j);
        const double *restrict from = lm_column(scratch->meat, j);
        for (int i = 0; i <= j; i++) to[i] = (task ? to[i] : 0) + share * from[i];
        for (int i = 0; task == job->cut.tasks - 1 && i < j; i++) lm_column(meat, i)[j] = to[i];
    }
    job->extreme[job->cell->owner] += scratch->extreme;
    return LM_OK;
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    int k = size_of(job);
    meat_scratch *scratch = memory;
    scratch->mapped = lm_mapped_new(arena, job->shape);
    scratch->leverages = lm_mapped_panel(arena, &scratch->mapped, 1).data;
    scratch->meat = (lm_panel){lm_doubles(arena, (int64_t)k * k), k, k};
    scratch->sums = lm_mapped_panel(arena, &scratch->mapped, k);
    scratch->running = lm_doubles(arena, k);
}

static double cost_of_row(const job *job) {
    return lm_mapped_cost(job->shape) + 0.5 * size_of(job) * size_of(job);
}

static lm_status sum_cell(void *context, const lm_cell *cell, const lm_exec *self) {
    job own = *(job *)context;
    own.cell = cell;
    own.lags = own.kind->lags[cell->owner];
    own.cut = lm_cut_work(cell->end - cell->first + own.lags, 256, cost_of_row(&own));
    /* A task first works through the `lags` rows before it. */
    own.cut.step = lm_max(own.cut.step, 4 * own.lags);
    own.cut.tasks = lm_ceil_div(own.cut.rows, own.cut.step);
    lm_job work = {
        own.cut.tasks, lm_workers(self, own.cut.tasks, (double)own.cut.rows * cost_of_row(&own)),
        &own,          sum_task,
        add_task,      {sizeof(meat_scratch), init_scratch}};
    return lm_run_in_cell(&work, self);
}

lm_status lm_meat(const lm_rows *rows, const lm_cells *cells, const lm_map *maps,
                  const lm_sandwich *kind, double *meats, int64_t *extreme, const lm_exec *exec) {
    job job = {.maps = maps, .kind = kind, .out = meats, .extreme = extreme};
    job.shape = (lm_mapped_shape){rows->count, cells->predictors + 1, maps->outputs};
    double cost = cost_of_row(&job);
    lm_cell_job work = {cost, 32 * cost, &job, sum_cell, {sizeof(meat_scratch), init_scratch},
                        NULL};
    return lm_run_cells(rows, cells, &work, exec);
}
