/* Leave-one-out errors of linear smoothers: e / (1 - h), from residuals e and leverages h. */
#include "mapped.h"
#include "parallel.h"

/* Where 1 - h is smaller, or a row holds more of a column's variance, the row is refitted. */
static const double LEAST_ROOM = 1e-3, MOST_CHANGE = 0.2;
static const double SERIES_TOLERANCE = 2e-11;
enum { SUMS = 4 };

typedef struct {
    lm_mapped mapped;
    lm_panel residuals, leverages;             /* a column per model */
    lm_panel residual_shifts, leverage_shifts; /* a column per node */
    lm_panel changes, on_axes, first, latest, work;
    double *shares, *steps, *once, *units, *ones, *sums;
} leave_out_scratch;

typedef struct {
    const lm_rows *rows;
    const lm_map *map;
    const lm_smoother *smoother;
    lm_cut cut;
    lm_panel to_residuals, filter, axes, from_axes;
    double *sums;
    uint8_t *refit;
} job;

static double weight_of(const lm_block *block, int i) {
    return i >= block->count ? 0 : block->weighted ? block->weights[i] : 1;
}

/* Leaving out a row lowers each scaled column's variance by D, and so turns the ridge matrix
 * A = X'X + penalty I into A - penalty D. Finds D, and returns its largest entry. */
static double find_changes(const job *job, leave_out_scratch *scratch, uint8_t *refit) {
    const lm_block *block = &scratch->mapped.block;
    double total = job->smoother->weight, largest = 0;
    for (int i = 0; i < block->padded; i++) {
        double weight = weight_of(block, i) * scratch->shares[i], most = 0;
        double unit = weight < total / 2 ? 1 / (total - weight) : 0;
        for (int j = 0; j < scratch->work.columns; j++) {
            double x = lm_column(block->panel, j + 1)[i] * job->smoother->scales[j];
            double change = (total * unit * x * x * scratch->shares[i] - weight) * unit;
            lm_column(scratch->work, j)[i] = x;
            lm_column(scratch->changes, j)[i] = change;
            most = lm_greater(most, fabs(change));
        }
        if (unit > 0 && most <= MOST_CHANGE) {
            largest = lm_greater(largest, most);
            continue;
        }
        if (weight > 0) refit[i] = true;
        for (int j = 0; j < scratch->work.columns; j++) lm_column(scratch->changes, j)[i] = 0;
    }
    return largest;
}

/* out = A^-1 x, for each row's x given on the principal axes. Uses scratch->work. */
static void solve_ridge(const job *job, leave_out_scratch *scratch, lm_panel on_axes,
                        double penalty, lm_panel out) {
    int rows = scratch->mapped.block.padded;
    for (int j = 0; j < on_axes.columns; j++) {
        double *from = lm_column(on_axes, j), *to = lm_column(scratch->work, j);
        double unit = 1 / (lm_square(job->smoother->singular[j]) + penalty);
        for (int i = 0; i < rows; i++) to[i] = from[i] * unit;
    }
    lm_kernel->multiply(scratch->work, job->from_axes, rows, false, out);
}

/* How one node's residuals and leverages shift, by the Neumann series of (A - penalty D)^-1. */
static void find_shifts(const job *job, leave_out_scratch *scratch, int node,
                        double largest_change) {
    const lm_smoother *smoother = job->smoother;
    int p = job->axes.columns, rows = scratch->mapped.block.padded;
    int model = (int)smoother->nodes[node];
    double penalty = smoother->penalties[model];
    double rate = largest_change * penalty / (lm_square(smoother->singular[p - 1]) + penalty);
    double tail = largest_change; /* a bound, relative to what the penalty does to the fit */
    double *residuals = lm_column(scratch->residual_shifts, node);
    double *leverages = lm_column(scratch->leverage_shifts, node);
    lm_zero(residuals, rows);
    lm_zero(leverages, rows);
    lm_panel slopes = {(double *)smoother->slopes + (ptrdiff_t)node * p, p, 1};
    solve_ridge(job, scratch, scratch->on_axes, penalty, scratch->first);
    for (lm_panel term = scratch->first;; term = scratch->latest) {
        double *restrict steps = scratch->steps;
        lm_zero(steps, rows);
        for (int j = 0; j < p; j++) {
            const double *change = lm_column(scratch->changes, j),
                         *first = lm_column(scratch->first, j);
            double *from = lm_column(term, j), *to = lm_column(scratch->latest, j);
            for (int i = 0; i < rows; i++) {
                to[i] = penalty * change[i] * from[i];
                steps[i] += to[i] * first[i];
            }
        }
        lm_add_scaled(leverages, 1, steps, rows);
        lm_kernel->multiply(scratch->latest, slopes, rows, false, (lm_panel){steps, 0, 1});
        lm_add_scaled(residuals, -1, steps, rows);
        if (!((tail *= rate) > SERIES_TOLERANCE)) return;
        lm_kernel->multiply(scratch->latest, job->axes, rows, false, scratch->work);
        solve_ridge(job, scratch, scratch->work, penalty, scratch->latest);
    }
}

static lm_status rescale(const job *job, leave_out_scratch *scratch, uint8_t *refit,
                         const lm_exec *exec) {
    const lm_smoother *smoother = job->smoother;
    int rows = scratch->mapped.block.padded;
    double largest = find_changes(job, scratch, refit);
    lm_kernel->multiply(scratch->work, job->axes, rows, false, scratch->on_axes);
    /* Past the rank a row has only rounding, which a small penalty would magnify. */
    for (int j = 0; j < job->axes.columns; j++) {
        if (smoother->singular[j] == 0) lm_zero(lm_column(scratch->on_axes, j), rows);
    }
    for (int node = 0; node < smoother->node_count; node++) {
        LM_TRY(lm_check(exec));
        find_shifts(job, scratch, node, largest);
    }
    lm_panel weights = {(double *)smoother->interpolation, smoother->node_count, smoother->models};
    lm_kernel->multiply(scratch->residual_shifts, weights, rows, true, scratch->residuals);
    lm_kernel->multiply(scratch->leverage_shifts, weights, rows, true, scratch->leverages);
    return LM_OK;
}

static lm_status find_errors(const job *job, leave_out_scratch *scratch, uint8_t *refit,
                             const lm_exec *exec) {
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
    if (job->smoother->penalties) LM_TRY(rescale(job, scratch, refit, exec));
    lm_kernel->scale_rows(scratch->leverages, rows, scratch->shares);
    return LM_OK;
}

static void add_errors(const job *job, leave_out_scratch *scratch, uint8_t *refit) {
    const lm_block *block = &scratch->mapped.block;
    int models = job->smoother->models, rows = block->count;
    double *restrict most = scratch->steps, *restrict once = scratch->once,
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
        LM_TRY(find_errors(job, scratch, job->refit + row, self));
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
static void prepare(job *job, int outputs, int p, lm_arena *arena) {
    const lm_smoother *smoother = job->smoother;
    int d = outputs - 1, models = smoother->models;
    job->to_residuals = (lm_panel){lm_doubles(arena, (int64_t)outputs * models), outputs, models};
    job->filter = (lm_panel){lm_doubles(arena, (int64_t)outputs * models), outputs, models};
    job->axes = (lm_panel){(double *)smoother->axes, p, p};
    job->from_axes = (lm_panel){lm_doubles(arena, (int64_t)p * p), p, p};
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
    for (int j = 0; j < p; j++) {
        for (int i = 0; i < p; i++) lm_column(job->from_axes, j)[i] = lm_column(job->axes, i)[j];
    }
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    const lm_smoother *smoother = job->smoother;
    int models = smoother->models, p = job->axes.columns;
    leave_out_scratch *scratch = memory;
    scratch->mapped = lm_mapped_new(arena, job->rows, job->map);
    scratch->residuals = lm_mapped_panel(arena, &scratch->mapped, models);
    scratch->leverages = lm_mapped_panel(arena, &scratch->mapped, models);
    scratch->residual_shifts = lm_mapped_panel(arena, &scratch->mapped, smoother->node_count);
    scratch->leverage_shifts = lm_mapped_panel(arena, &scratch->mapped, smoother->node_count);
    lm_panel *by_predictor[] = {&scratch->changes, &scratch->on_axes, &scratch->first,
                                &scratch->latest, &scratch->work};
    for (int i = 0; i < 5; i++) *by_predictor[i] = lm_mapped_panel(arena, &scratch->mapped, p);
    double **by_row[] = {&scratch->shares, &scratch->steps, &scratch->once, &scratch->units,
                         &scratch->ones};
    for (int i = 0; i < 5; i++) *by_row[i] = lm_mapped_panel(arena, &scratch->mapped, 1).data;
    for (int i = 0; scratch->ones && i < scratch->mapped.block.capacity; i++) scratch->ones[i] = 1;
    scratch->sums = lm_doubles(arena, SUMS * models);
}

lm_status lm_leave_one_out(const lm_rows *rows, const lm_map *map, const lm_smoother *smoother,
                           double *sums, uint8_t *refit, const lm_exec *exec) {
    int models = smoother->models, p = smoother->penalties ? rows->columns - 1 : 0;
    job job = {.rows = rows,
               .map = map,
               .smoother = smoother,
               .cut = lm_cut_rows(rows->count, 256),
               .sums = sums,
               .refit = refit};
    double extra =
        models * (2.0 * map->outputs + LM_READ_COST) + (double)smoother->node_count * p * p;
    int workers = lm_mapped_workers(rows, map, job.cut.tasks, extra, exec);
    lm_arena arena = {0};
    prepare(&job, map->outputs, p, &arena);
    lm_scratch scratch = {sizeof(leave_out_scratch), init_scratch};
    lm_job work = {job.cut.tasks, workers, &job, sum_task, add_task, scratch};
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : lm_run(&work, exec));
}
