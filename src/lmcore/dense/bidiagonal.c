#include "bidiagonal.h"

#include "moments/blocked.h"
#include "parallel.h"

enum { VALUES_PER_TASK = 131072 };

static lm_panel columns_of(const lm_scaled *problem) {
    return (lm_panel){(double *)problem->a, problem->depth, problem->predictors};
}

lm_reading lm_reading_new(lm_arena *arena, const lm_scaled *problem) {
    int p = problem->predictors;
    lm_reading reading = {.problem = problem,
                          .heights = lm_take(arena, p, sizeof(int)),
                          .offset = lm_zeros(arena, p),
                          .loading = lm_doubles(arena, p),
                          .weight = lm_doubles(arena, p),
                          .image = lm_doubles(arena, problem->depth)};
    for (int j = 0, height = 0; j < p && !arena->failed; j++) {
        height = lm_height(lm_column(columns_of(problem), j), problem->depth, height);
        reading.heights[j] = height;
    }
    return reading;
}

static int64_t columns_per_task(const lm_scaled *problem) {
    return lm_padded(1 + VALUES_PER_TASK / (problem->depth + 1));
}

static lm_status read_columns(void *context, int64_t task, const lm_exec *self) {
    const lm_reading *job = context;
    const lm_scaled *problem = job->problem;
    int64_t step = columns_per_task(problem);
    if (job->backwards) task = lm_ceil_div(problem->predictors, step) - 1 - task;
    int first = (int)(task * step), end = (int)lm_min(problem->predictors, first + step);
    lm_zero(self->scratch, lm_padded(problem->depth));
    lm_kernel->there_and_back(
        &(lm_round_trip){.a = lm_columns(columns_of(problem), first, end - first),
                         .heights = job->heights + first,
                         .scales = problem->scales + first,
                         .score = job->score,
                         .offset = job->offset + first,
                         .multiple = job->multiple,
                         .loading = job->loading + first,
                         .weight = job->weight + first,
                         .image = self->scratch});
    return LM_OK;
}

static lm_status add_part(void *context, int64_t task, const lm_exec *self) {
    (void)task;
    const lm_reading *job = context;
    lm_add_scaled(job->image, 1, self->scratch, job->problem->depth);
    return LM_OK;
}

lm_status lm_read(lm_reading *reading, const lm_exec *exec) {
    int p = reading->problem->predictors, depth = reading->problem->depth;
    int64_t tasks = lm_ceil_div(p, columns_per_task(reading->problem));
    int workers = lm_workers(exec, tasks, 16.0 * p * depth);
    lm_scratch part = {(size_t)lm_padded(depth + 1) * sizeof(double), NULL};
    lm_exec quiet = lm_quiet(exec);
    LM_TRY(lm_check(exec));
    lm_zero(reading->image, depth);
    reading->backwards = !reading->backwards;
    return lm_run(&(lm_job){tasks, workers, reading, read_columns, add_part, part}, &quiet);
}

/* Takes out the columns from `first` on, the last first, and returns the square of what it took. */
static double take_out(double *x, lm_panel basis, int first, ptrdiff_t rows) {
    double taken = 0;
    for (int i = basis.columns - 1; i >= first; i--) {
        double overlap = lm_dot(lm_column(basis, i), x, rows);
        lm_add_scaled(x, -overlap, lm_column(basis, i), rows);
        taken += lm_square(overlap);
    }
    return taken;
}

/* One round is enough unless it cancels much, and then two are. */
double lm_orthogonalise(double *x, lm_panel basis, ptrdiff_t rows) {
    if (basis.columns > 0) take_out(x, basis, basis.columns - 1, rows);
    double taken = take_out(x, basis, 0, rows), length = lm_norm(x, rows);
    if (taken < lm_square(length)) return length;
    take_out(x, basis, 0, rows);
    return lm_norm(x, rows);
}
