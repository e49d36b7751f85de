/* Large Gram matrices, their Cholesky factors and triangles' inverses, a band of rows at a time. */
#include "blocked.h"
#include "cholesky.h"
#include "parallel.h"

enum { BAND = LM_GEMM_ROWS, STRIP = 768 };

static const lm_scratch PACKED = {LM_GEMM_SCRATCH * sizeof(double), NULL};

/* ---- The inverse ---- */

typedef struct {
    lm_panel root, inverse;
} inversion;

typedef struct {
    lm_panel rows;
    double *packed;
} inversion_scratch;

static void init_inversion(void *memory, const void *context, lm_arena *arena) {
    int m = ((const inversion *)context)->root.columns;
    *(inversion_scratch *)memory =
        (inversion_scratch){lm_panel_new(arena, BAND, m), lm_doubles(arena, LM_GEMM_SCRATCH)};
}

/* x = -x root^-1, over padded rows, for at most a band of columns. */
static void divide(lm_panel x, int rows, lm_panel root) {
    double scales[BAND];
    for (int j = 0; j < x.columns; j++) {
        double pivot = lm_column(root, j)[j];
        scales[j] = pivot == 0 ? 0 : -1 / pivot;
    }
    lm_kernel->substitute(x, rows, 0, root, scales);
}

static lm_status invert_band(void *context, int64_t task, const lm_exec *self) {
    const inversion *job = context;
    const inversion_scratch *scratch = self->scratch;
    int top = (int)task * BAND, m = job->root.columns - top, height = (int)lm_min(BAND, m);
    lm_panel root = lm_below(lm_columns(job->root, top, m), top);
    lm_panel x = lm_columns(scratch->rows, 0, m);
    lm_panel_clear(x, BAND);
    for (int i = 0; i < height; i++) lm_column(x, i)[i] = -1;
    for (int first = 0; first < m; first += BAND) {
        int width = (int)lm_min(BAND, m - first), end = first + width;
        lm_panel part = lm_columns(x, first, width), right = lm_below(root, first);
        divide(part, (int)lm_padded(height), lm_columns(right, first, width));
        for (int j = first; j < end; j++)
            lm_copy(lm_column(job->inverse, top + j) + top, lm_column(x, j), lm_min(height, j + 1));
        if (end == m) break;
        lm_product update = {.a = part,
                             .b = lm_columns(right, end, m - end),
                             .out = lm_columns(x, end, m - end),
                             height,
                             width,
                             .sign = 1};
        lm_kernel->gemm(&update, scratch->packed);
        LM_TRY(lm_check(self));
    }
    return LM_OK;
}

lm_status lm_blocked_inverse(lm_panel root, lm_panel inverse, const lm_exec *exec) {
    int64_t tasks = lm_ceil_div(root.columns, BAND);
    int workers = lm_workers(exec, tasks, pow(root.columns, 3) / 6);
    lm_scratch scratch = {sizeof(inversion_scratch), init_inversion};
    return lm_run(
        &(lm_job){tasks, workers, &(inversion){root, inverse}, invert_band, NULL, scratch}, exec);
}

/* ---- The Gram matrix ---- */

typedef struct {
    lm_panel a, gram;
    int rows;
} crossing;

/* Adds sign a'a to `width` columns, from `first`, of the Gram matrix's band at `top`. */
static void cross_strip(crossing job, int top, int first, int width, double sign, double *packed) {
    int height = (int)lm_min(BAND, job.gram.columns - top);
    lm_product product = {.a = lm_columns(job.a, top, height),
                          .transposed = true,
                          .b = lm_columns(job.a, first, width),
                          .out = lm_below(lm_columns(job.gram, first, width), top),
                          height,
                          job.rows,
                          sign,
                          .upper = first == top};
    lm_kernel->gemm(&product, packed);
}

static int strips_from(int top, int m) {
    return (int)lm_ceil_div(m - top, STRIP);
}

static lm_status gram_task(void *context, int64_t task, const lm_exec *self) {
    const crossing *job = context;
    int top = 0, m = job->gram.columns;
    for (; task >= strips_from(top, m); top += BAND) task -= strips_from(top, m);
    int first = top + (int)task * STRIP;
    cross_strip(*job, top, first, (int)lm_min(STRIP, m - first), 1, self->scratch);
    return LM_OK;
}

lm_status lm_blocked_gram(lm_panel a, int rows, lm_panel gram, const lm_exec *exec) {
    int m = gram.columns;
    int64_t tasks = 0;
    for (int top = 0; top < m; top += BAND) tasks += strips_from(top, m);
    int workers = lm_workers(exec, tasks, 0.5 * rows * m * m);
    return lm_run(&(lm_job){tasks, workers, &(crossing){a, gram, rows}, gram_task, NULL, PACKED},
                  exec);
}

/* ---- Its Cholesky factor ---- */

/* One step finishes a band to the right of its diagonal block. The first task goes on to factor the
 * next diagonal block, so that no thread waits for that. */
typedef struct {
    lm_panel gram;
    int top;
    int lead, width;                /* the columns of the first task, and of each other */
    lm_panel inverse, next_inverse; /* of those two diagonal blocks */
} factoring;

typedef struct {
    double packed[LM_GEMM_SCRATCH], copy[BAND * BAND];
} cholesky_scratch;

static void finish_strip(const factoring *job, int first, int width, cholesky_scratch *scratch) {
    crossing above = {job->gram, job->gram, job->top};
    cross_strip(above, job->top, first, width, -1, scratch->packed);
    for (int end = first + width; first < end; first += BAND) {
        lm_panel copy = {scratch->copy, BAND, (int)lm_min(BAND, end - first)};
        lm_panel block = lm_below(lm_columns(job->gram, first, copy.columns), job->top);
        for (int j = 0; j < copy.columns; j++)
            lm_copy(lm_column(copy, j), lm_column(block, j), BAND);
        lm_panel_clear(block, BAND);
        lm_product product = {
            .a = job->inverse, .transposed = true, .b = copy, .out = block, BAND, BAND, .sign = 1};
        lm_kernel->gemm(&product, scratch->packed);
    }
}

static lm_status factor_diagonal(const factoring *job, int top, const lm_exec *self) {
    cholesky_scratch *scratch = self->scratch;
    int left = job->gram.columns - top, width = (int)lm_min(BAND, left);
    lm_panel block = lm_below(lm_columns(job->gram, top, width), top);
    double lost[BAND];
    cross_strip((crossing){job->gram, job->gram, top}, top, top, width, -1, scratch->packed);
    LM_TRY(lm_cholesky(block, lost, self));
    return left > BAND ? lm_blocked_inverse(block, job->next_inverse, self) : LM_OK;
}

static lm_status cholesky_task(void *context, int64_t task, const lm_exec *self) {
    const factoring *job = context;
    int next = job->top + BAND;
    int first = task ? next + job->lead + (int)(task - 1) * job->width : next;
    int width = (int)lm_min(task ? job->width : job->lead, job->gram.columns - first);
    if (next > 0) finish_strip(job, first, width, self->scratch);
    return task ? LM_OK : factor_diagonal(job, next, self);
}

/* Each worker gets one strip, as wide as can be, since each strip packs the band again. */
static lm_status take_step(factoring *job, const lm_exec *exec) {
    int next = job->top + BAND, left = job->gram.columns - next, workers = 1;
    if (next > 0) workers = lm_workers(exec, lm_ceil_div(left, BAND), (double)BAND * left * next);
    int share = (int)lm_ceil_div(left + BAND, workers); /* the diagonal block counts as a band */
    job->lead = (int)lm_max(BAND, share - BAND);
    job->width = (int)lm_ceil_div(left - job->lead, lm_max(1, workers - 1));
    int64_t tasks = 1 + (left > job->lead ? lm_ceil_div(left - job->lead, job->width) : 0);
    lm_scratch scratch = {sizeof(cholesky_scratch), NULL};
    return lm_run(&(lm_job){tasks, workers, job, cholesky_task, NULL, scratch}, exec);
}

lm_status lm_blocked_cholesky(lm_panel gram, const double *least, bool *done, const lm_exec *exec) {
    lm_arena arena = {0};
    factoring job = {.gram = gram,
                     .inverse = {lm_zeros(&arena, BAND * BAND), BAND, BAND},
                     .next_inverse = {lm_zeros(&arena, BAND * BAND), BAND, BAND}};
    lm_status status = arena.failed ? LM_NO_MEMORY : LM_OK;
    lm_exec quiet = lm_quiet(exec);
    *done = true;
    for (int next = 0; status == LM_OK && *done && next < gram.columns; next += BAND) {
        lm_report(exec, next, gram.columns);
        job.top = next - BAND;
        if ((status = take_step(&job, &quiet)) == LM_OK) status = lm_check(exec);
        for (int j = next; j < lm_min(next + BAND, gram.columns); j++)
            *done &= lm_column(gram, j)[j] >= least[j];
        lm_panel spare = job.inverse;
        job.inverse = job.next_inverse;
        job.next_inverse = spare;
    }
    return lm_release(&arena, status);
}
