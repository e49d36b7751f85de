/* From rows to moments: Householder QR, and the choice between it and the other routes. */
#include "blocked.h"
#include "moments.h"
#include "parallel.h"

/* Below this many multiply-adds, Householder is as fast as Cholesky QR with its set-up. */
static const double SMALL_WORK = 1.5e5;
/* The residual's share of y's length. */
static const double CLOSE_FIT = 1e-2;

/* With no more rows than this to a column, Cholesky QR would often need several passes. */
enum { SHORT_ASPECT = 3 };

static bool is_small(int64_t n, int m) {
    int aspect = m < LM_BLOCKED_COLUMNS ? SHORT_ASPECT : 1;
    return (double)n * m * (m + 8) <= SMALL_WORK || n <= aspect * m;
}

static bool is_squat(int64_t n, int m) {
    return m >= LM_BLOCKED_COLUMNS && n > m && n < LM_SQUAT_ASPECT * (int64_t)m;
}

typedef struct {
    lm_moments part;
    lm_workspace space;
} qr_scratch;

typedef struct {
    const lm_rows *rows;
    int64_t first;
    lm_cut cut;
    lm_moments out;
    /* Level l holds 2^l tasks, as in a binary counter, so that rounding grows with log n. */
    lm_moments *levels;
} householder;

static lm_status reduce_task(void *context, int64_t task, const lm_exec *self) {
    householder *job = context;
    qr_scratch *scratch = self->scratch;
    lm_moments_clear(scratch->part);
    return lm_moments_add_rows(scratch->part, job->rows, job->first + task * job->cut.step,
                               job->first + lm_task_end(job->cut, task), &scratch->space, self);
}

static lm_status carry_task(void *context, int64_t task, const lm_exec *self) {
    householder *job = context;
    qr_scratch *scratch = self->scratch;
    int level = 0;
    for (; task >> level & 1; level++)
        LM_TRY(lm_moments_merge(scratch->part, job->levels[level], &scratch->space, self));
    lm_moments_copy(job->levels[level], scratch->part);
    for (int l = 0; task + 1 == job->cut.tasks && job->cut.tasks >> l; l++) {
        if (job->cut.tasks >> l & 1)
            LM_TRY(lm_moments_merge(job->out, job->levels[l], &scratch->space, self));
    }
    return LM_OK;
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    int m = ((const householder *)context)->rows->columns;
    *(qr_scratch *)memory =
        (qr_scratch){lm_moments_new(arena, m, m), lm_workspace_new(arena, m, lm_block_rows(m))};
}

static lm_status householder_qr(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                                const lm_exec *exec) {
    int m = rows->columns, depth = 1;
    /* A merge costs as much as some m rows, so a task must have many more. */
    householder job = {rows, first,
                       lm_cut_rows(end - first, (int)lm_max(lm_block_rows(m), lm_padded(2 * m))),
                       out, NULL};
    int workers = lm_workers(exec, job.cut.tasks, 4.0 * (double)(end - first) * m * m);
    while (job.cut.tasks >> depth) depth++;
    lm_arena arena = {0};
    job.levels = lm_take(&arena, depth, sizeof(lm_moments));
    for (int l = 0; !arena.failed && l < depth; l++) job.levels[l] = lm_moments_new(&arena, m, m);
    lm_scratch scratch = {sizeof(qr_scratch), init_scratch};
    lm_job work = {job.cut.tasks, workers, &job, reduce_task, carry_task, scratch};
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : lm_run(&work, exec));
}

static lm_status small_qr(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                          lm_workspace *space, const lm_exec *exec) {
    if (space) return lm_moments_add_rows(out, rows, first, end, space, exec);
    lm_arena arena = {0};
    lm_workspace own = lm_workspace_new(&arena, rows->columns, (int)lm_min(end - first, 256));
    return lm_release(&arena,
                      arena.failed ? LM_NO_MEMORY : small_qr(out, rows, first, end, &own, exec));
}

lm_status lm_moments_of(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                        lm_workspace *space, const lm_exec *exec) {
    if (is_small(end - first, rows->columns)) {
        LM_TRY(small_qr(out, rows, first, end, space, exec));
    } else if (is_squat(end - first, rows->columns)) {
        LM_TRY(lm_reduce_squat(out, rows, first, end, exec));
    } else {
        bool done = false;
        LM_TRY(lm_cholesky_qr(out, rows, first, end, &done, exec));
        if (!done) LM_TRY(householder_qr(out, rows, first, end, exec));
    }
    return lm_moments_is_finite(out) ? LM_OK : LM_OVERFLOW;
}

/* In a close fit, Householder's rounding of y is large beside the residuals, and shows in a small
 * intercept. Cholesky QR works on the residuals themselves. */
static lm_status polish(lm_moments moments, const lm_rows *rows, const lm_exec *exec) {
    int m = rows->columns;
    const double *y = lm_column(moments.root, m - 1);
    if (!is_small(rows->count, m) || !(fabs(y[m - 1]) < CLOSE_FIT * lm_norm(y, m))) return LM_OK;
    bool done = false;
    return lm_cholesky_qr(moments, rows, 0, rows->count, &done, exec);
}

lm_status lm_accumulate(const lm_rows *rows, const lm_batch *out, const lm_exec *exec) {
    lm_moments moments = lm_moments_at(out->data, out->columns, out->depth);
    if (out->depth < out->columns) return lm_centre_rows(moments, rows, 0, rows->count, exec);
    LM_TRY(lm_moments_of(moments, rows, 0, rows->count, NULL, exec));
    return polish(moments, rows, exec);
}
