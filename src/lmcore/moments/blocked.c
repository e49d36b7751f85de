/* Passes over the columns of a large matrix, on all the threads. */
#include "blocked.h"

#include "parallel.h"
#include "rows/block.h"

typedef struct {
    int columns, step;
    void (*visit)(void *context, int column);
    void *context;
} job;

static lm_status visit_run(void *context, int64_t task, const lm_exec *self) {
    (void)self;
    const job *job = context;
    int first = (int)task * job->step, end = (int)lm_min(job->columns, (task + 1) * job->step);
    for (int j = first; j < end; j++) job->visit(job->context, j);
    return LM_OK;
}

lm_status lm_each_column(int columns, int64_t rows, void (*visit)(void *context, int column),
                         void *context, const lm_exec *exec) {
    job job = {columns, lm_columns_per_run(columns, rows, exec), visit, context};
    int64_t tasks = lm_ceil_div(columns, job.step);
    int workers = lm_workers(exec, tasks, (double)LM_READ_COST * columns * (double)rows);
    lm_exec quiet = lm_quiet(exec);
    return lm_run(&(lm_job){tasks, workers, &job, visit_run, NULL, {0}}, &quiet);
}

typedef struct {
    lm_panel a;
    double *lengths;
} measuring;

static void measure_column(void *context, int j) {
    const measuring *job = context;
    job->lengths[j] = lm_norm(lm_column(job->a, j), job->a.stride);
}

lm_status lm_column_lengths(const double *a, int rows, int columns, double *lengths,
                            const lm_exec *exec) {
    measuring job = {{(double *)a, rows, columns}, lengths};
    return lm_each_column(columns, rows, measure_column, &job, exec);
}
