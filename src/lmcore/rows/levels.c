/* Sums over each level of some factors. Tasks work out their rows' terms side by side, and add them
 * to the tables in turn. A task whose rows lie among a few neighbouring levels first sums over
 * those by itself, and so holds up the others for less time. */
#include "cells.h"
#include "mapped.h"

/* In doubles: a task's terms, and the largest table that it could have a copy of. */
enum { TERMS_PER_TASK = 32768, SMALL_TABLE = 1 << 17 };
enum { MOST_TASK_ROWS = 4096, ROWS_PER_LEVEL = 8 };

/* What a task has to add to one factor's table: row i of `terms` goes to levels[i]. */
typedef struct {
    int count;
    int64_t *levels;
    const double *terms;
    lm_panel own_sums; /* with a column for each level from `least`; none if that would not pay */
    int64_t least;
} contribution;

typedef struct {
    lm_mapped mapped; /* without a map, only its block is used */
    double *terms;    /* row by row */
    contribution *contributions;
} level_scratch;

typedef struct {
    const lm_map *maps;
    const lm_factor *factors;
    int count, step;
    lm_mapped_shape shape;
    const lm_cell *cell;
} job;

static int width_of(const job *job) {
    return (int)lm_padded((job->maps ? job->maps->outputs - 1 : job->shape.columns) + 2);
}

/* This and find_scores return a column for each of a row's terms. They fill all but the last, which
 * is for count_rows. */

static lm_panel weigh_columns(lm_block *block) {
    lm_panel data = lm_block_data(block);
    /* The weights follow the data, and the repeat counts follow those. */
    if (block->weighted)
        lm_kernel->scale_rows(data, block->padded, block->weights);
    else
        lm_copy(block->weights, block->panel.data, block->padded);
    return lm_columns(data, 0, data.columns + 2);
}

static lm_panel find_scores(const lm_mapped *mapped) {
    lm_panel out = mapped->out;
    int k = out.columns - 1, rows = mapped->block.padded;
    double *residuals = lm_column(out, k), *spare = lm_column(out, k + 1);
    lm_mapped_squares(mapped, 0, k, spare);
    lm_kernel->scale_rows(lm_columns(out, 0, k), rows, residuals);
    lm_copy(residuals, spare, rows);
    return lm_columns(out, 0, k + 2);
}

static void count_rows(const lm_block *block, bool has_freq, double *nobs) {
    const double *roots = block->panel.data, *freq = block->freq;
    if (!block->weighted) {
        lm_copy(nobs, roots, block->padded);
        return;
    }
    for (int i = 0; i < block->padded; i++) nobs[i] = roots[i] == 0 ? 0 : has_freq ? freq[i] : 1;
}

static void plan_contribution(contribution *self, const lm_factor *factor, lm_span rows) {
    lm_interval levels = lm_kernel->list_levels(factor, rows, self->levels);
    int64_t count = levels.end - levels.start;
    self->count = rows.count;
    self->least = levels.start;
    self->own_sums.columns = count <= rows.count / 2 ? (int)count : 0;
    lm_zero(self->own_sums.data, self->own_sums.columns * self->own_sums.stride);
}

/* Makes the task's own sums its terms. The low part of a compensated sum is one more term. */
static void hand_over_sums(contribution *self, int width) {
    int parts = (int)self->own_sums.stride / width;
    self->terms = self->own_sums.data;
    self->count = parts * self->own_sums.columns;
    for (int i = 0; i < self->count; i++) self->levels[i] = self->least + (i >> (parts - 1));
}

static lm_status find_terms(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    const lm_rows *rows = job->cell->rows;
    level_scratch *scratch = self->scratch;
    contribution *parts = scratch->contributions;
    lm_block *block = &scratch->mapped.block;
    int64_t first = job->cell->first + task * job->step;
    int count = (int)lm_min(job->step, job->cell->end - first), width = width_of(job);
    if (task > 0) LM_TRY(lm_check(self));
    if (job->maps) lm_mapped_use(&scratch->mapped, job->maps, job->cell->owner);
    bool keeps_terms = false;
    lm_span span = {first, rows->index ? rows->index + first : NULL, count, 0};
    for (int f = 0; f < job->count; f++) {
        plan_contribution(&parts[f], &job->factors[f], span);
        parts[f].terms = scratch->terms;
        keeps_terms |= !parts[f].own_sums.columns;
    }
    for (int done = 0; done < count; done += block->count) {
        LM_TRY(job->maps ? lm_mapped_load(&scratch->mapped, rows, first + done, first + count)
                         : lm_block_load(block, rows, first + done, first + count, NULL, true));
        lm_panel columns = job->maps ? find_scores(&scratch->mapped) : weigh_columns(block);
        count_rows(block, rows->freq, lm_column(columns, columns.columns - 1));
        double *terms = scratch->terms + (keeps_terms ? (ptrdiff_t)done * width : 0);
        lm_kernel->turn_block(columns, block->padded, terms);
        for (int f = 0; f < job->count; f++) {
            if (parts[f].own_sums.columns)
                lm_kernel->add_to_levels(terms, width, parts[f].levels + done, block->count,
                                         parts[f].least, parts[f].own_sums);
        }
    }
    for (int f = 0; f < job->count; f++) {
        if (parts[f].own_sums.columns) hand_over_sums(&parts[f], width);
    }
    return LM_OK;
}

static lm_status add_terms(void *context, int64_t task, const lm_exec *self) {
    (void)task;
    const job *job = context;
    const level_scratch *scratch = self->scratch;
    for (int f = 0; f < job->count; f++) {
        const contribution *part = &scratch->contributions[f];
        lm_kernel->add_to_levels(part->terms, width_of(job), part->levels, part->count, 0,
                                 lm_layer(&job->factors[f], job->cell->response));
    }
    return LM_OK;
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    level_scratch *scratch = memory;
    scratch->mapped = lm_mapped_new(arena, job->shape);
    scratch->terms = lm_doubles(arena, (int64_t)(job->step + LM_PAD) * width_of(job));
    scratch->contributions = lm_take(arena, job->count, sizeof(contribution));
    for (int f = 0; !arena->failed && f < job->count; f++) {
        int64_t stride = job->factors[f].stride;
        double *sums = lm_doubles(arena, lm_min(job->step / 2, job->factors[f].levels) * stride);
        scratch->contributions[f] = (contribution){
            .levels = lm_take(arena, job->step, sizeof(int64_t)), .own_sums = {sums, stride, 0}};
    }
}

/* A task's terms must stay in cache, unless the tables are so small that it never keeps them. */
static int rows_per_task(const job *job) {
    int64_t rows = lm_min(MOST_TASK_ROWS, TERMS_PER_TASK / width_of(job)), levels = 0;
    for (int f = 0; f < job->count; f++) levels += job->factors[f].levels;
    if (levels * width_of(job) <= SMALL_TABLE) rows = lm_max(rows, ROWS_PER_LEVEL * levels);
    return (int)lm_padded(lm_max(1, lm_min(rows, job->shape.rows)));
}

static double cost_of_row(const job *job) {
    return lm_mapped_cost(job->shape) + job->count * width_of(job) * LM_READ_COST;
}

static lm_status sum_cell(void *context, const lm_cell *cell, const lm_exec *self) {
    job own = *(job *)context;
    own.cell = cell;
    int64_t rows = cell->end - cell->first, tasks = lm_ceil_div(rows, own.step);
    int workers = lm_workers(self, tasks, (double)rows * cost_of_row(&own));
    lm_scratch scratch = {sizeof(level_scratch), init_scratch};
    return lm_run_in_cell(&(lm_job){tasks, workers, &own, find_terms, add_terms, scratch}, self);
}

lm_status lm_sum_levels(const lm_rows *rows, const lm_cells *cells, const lm_map *maps,
                        const lm_factor *factors, int count, const lm_exec *exec) {
    job job = {.maps = maps, .factors = factors, .count = count};
    job.shape = (lm_mapped_shape){rows->count, cells->predictors + 1, maps ? maps->outputs : 0};
    job.step = rows_per_task(&job);
    double cost = cost_of_row(&job);
    lm_scratch scratch = {sizeof(level_scratch), init_scratch};
    return lm_run_cells(rows, cells, &(lm_cell_job){cost, 32 * cost, &job, sum_cell, scratch, NULL},
                        exec);
}
