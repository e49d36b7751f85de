/* Each case's residual and its influence, in one sweep each. */
#include "block.h"
#include "parallel.h"

/* A task has a band of responses, which take turns at each piece of its rows. Responses that lie
 * side by side in memory then find their values in cache. */
enum { PIECE = 256, LEAST_BAND = 2 * LM_PAD, TASK_ROWS = 16 * PIECE, COST = 4 * LM_READ_COST };

typedef struct job {
    const lm_cases *cases;
    /* Takes `count` cases from `first`, of one response. */
    void (*apply)(struct job *job, const lm_case_field *fields, int64_t first, int count);
    double *const *out;
    int64_t band, runs;
    atomic_bool outlier;
} job;

/* A field as the kernels take it, with a stride of 1 or 0. */
static lm_case_field piece_of(lm_case_field field, int64_t response, int64_t row, int64_t first,
                              int count, double *copy) {
    if (field.owners) {
        const int64_t *owners = field.owners + first;
        for (int i = 0; i < count; i++) copy[i] = owners[i] < 0 ? NAN : field.data[owners[i]];
        return (lm_case_field){.data = copy, .row = 1};
    }
    field.data += response * field.response + row * field.row;
    if (field.row == 0 || field.row == 1) return field;
    for (int i = 0; i < count; i++) copy[i] = field.data[i * field.row];
    return (lm_case_field){.data = copy, .row = 1};
}

static lm_status sweep(void *context, int64_t task, const lm_exec *self) {
    job *job = context;
    const lm_cases *cases = job->cases;
    double copies[LM_CASE_FIELDS][PIECE];
    lm_case_field fields[LM_CASE_FIELDS];
    int64_t left = task / job->runs * job->band, right = lm_min(cases->responses, left + job->band);
    int64_t top = task % job->runs * TASK_ROWS, bottom = lm_min(cases->rows, top + TASK_ROWS);
    for (int64_t row = top; row < bottom; row += PIECE) {
        int count = (int)lm_min(PIECE, bottom - row);
        for (int64_t response = left; response < right; response++) {
            int64_t first = response * cases->rows + row;
            for (int j = 0; j < cases->count; j++)
                fields[j] = piece_of(cases->fields[j], response, row, first, count, copies[j]);
            job->apply(job, fields, first, count);
        }
    }
    return lm_check(self);
}

static lm_status run(job *job, const lm_exec *exec) {
    const lm_cases *cases = job->cases;
    job->band = lm_max(LEAST_BAND, TASK_ROWS / lm_max(1, cases->rows));
    job->runs = lm_ceil_div(cases->rows, TASK_ROWS);
    int64_t tasks = lm_ceil_div(cases->responses, job->band) * job->runs;
    int workers = lm_workers(exec, tasks, (double)(cases->responses * cases->rows) * COST);
    return lm_run(&(lm_job){tasks, workers, job, sweep, NULL, {0}}, exec);
}

static void subtract(job *job, const lm_case_field *fields, int64_t first, int count) {
    lm_kernel->residuals(fields, count, *job->out + first);
}

lm_status lm_case_residuals(const lm_cases *cases, double *out, const lm_exec *exec) {
    return run(&(job){.cases = cases, .apply = subtract, .out = &out}, exec);
}

static void measure(job *job, const lm_case_field *fields, int64_t first, int count) {
    double *out[LM_INFLUENCES];
    for (int j = 0; j < LM_INFLUENCES; j++) out[j] = job->out[j] + first;
    if (lm_kernel->influence(fields, count, out)) job->outlier = true;
}

lm_status lm_influence(const lm_cases *cases, double *const *out, bool *outlier,
                       const lm_exec *exec) {
    job job = {.cases = cases, .apply = measure, .out = out};
    lm_status status = run(&job, exec);
    *outlier = job.outlier;
    return status;
}
