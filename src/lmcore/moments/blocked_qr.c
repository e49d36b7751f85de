/* Blocked Householder QR. The reflections of a band of columns multiply to I - V T V' (Schreiber
 * and Van Loan's form), which is applied to strips of the later columns. One task updates and
 * factors the next band meanwhile, so that no thread waits for it. */
#include "blocked.h"
#include "parallel.h"

enum { BAND = 64, LEAF = LM_PAD, STRIP = 192 };

typedef struct {
    int first, rows; /* it acts on so many rows, from its first column's diagonal entry */
    lm_panel v;      /* with its ones and zeros written out, and padded */
    lm_panel t;      /* upper triangular */
} band;

typedef struct {
    double packed[LM_GEMM_SCRATCH], along[BAND * STRIP], steps[BAND * STRIP];
} qr_scratch;

typedef struct {
    lm_panel a;
    int rows;
    double *taus;
    band now, next;
} job;

/* Reflects a leaf of the band's own columns by the `done` before it. */
static void reflect_leaf(const band *b, int done, lm_panel leaf, qr_scratch *scratch) {
    int padded = (int)lm_padded(b->rows);
    lm_panel v = lm_columns(b->v, 0, done);
    lm_panel along = {scratch->along, BAND, leaf.columns};
    lm_panel steps = {scratch->steps, BAND, leaf.columns};
    lm_panel_clear(along, done);
    lm_panel_clear(steps, done);
    lm_kernel->cross(v, leaf, padded, 1, along, (lm_ahead){0});
    lm_kernel->cross(lm_columns(b->t, 0, done), along, done, -1, steps, (lm_ahead){0});
    lm_kernel->multiply(v, steps, padded, true, leaf);
}

/* Completes T's columns for a leaf, whose diagonal entries are there already. */
static void extend_t(const band *b, int done, lm_panel leaf, qr_scratch *scratch) {
    lm_panel products = {scratch->along, BAND, leaf.columns};
    lm_panel_clear(products, BAND);
    int rows = (int)lm_padded(b->rows) - done;
    lm_kernel->cross(lm_below(lm_columns(b->v, 0, done + leaf.columns), done), lm_below(leaf, done),
                     rows, 1, products, (lm_ahead){0});
    for (int j = done; j < done + leaf.columns; j++) {
        double *column = lm_column(b->t, j);
        for (int i = 0; i < j; i++)
            lm_add_scaled(column, -column[j] * lm_column(products, j - done)[i], lm_column(b->t, i),
                          i + 1);
    }
}

static void factor_leaf(const job *job, const band *b, int done, lm_panel leaf) {
    for (int c = 0, j = done; c < leaf.columns; c++, j++) {
        double *v = lm_column(leaf, c);
        int count = b->rows - j - 1;
        double tau = lm_column(b->t, j)[j] = lm_kernel->make_reflection(v + j, v + j + 1, count);
        lm_kernel->reflect(tau, v + j + 1, count,
                           lm_below(lm_columns(leaf, c + 1, leaf.columns - c - 1), j));
        if (job->taus) job->taus[b->first + j] = tau;
        lm_copy(lm_column(job->a, b->first + j) + b->first, v, b->rows);
        lm_zero(v, j);
        v[j] = 1;
    }
}

/* The rows from `first` down to the last that is not 0 in these columns: at least one for each. */
static int rows_in_use(lm_panel columns, int first, int rows) {
    int end = first + columns.columns;
    for (int j = 0; j < columns.columns; j++) end = lm_height(lm_column(columns, j), rows, end);
    return end - first;
}

static void factor_band(job *job, int first, qr_scratch *scratch) {
    band *b = &job->next;
    lm_panel columns = lm_columns(job->a, first, (int)lm_min(BAND, job->a.columns - first));
    b->first = first;
    b->rows = rows_in_use(columns, first, job->rows);
    b->v.columns = b->t.columns = columns.columns;
    lm_panel_clear(b->t, BAND);
    for (int done = 0; done < columns.columns; done += LEAF) {
        lm_panel leaf = lm_columns(b->v, done, (int)lm_min(LEAF, columns.columns - done));
        for (int c = 0; c < leaf.columns; c++) {
            lm_zero(lm_column(leaf, c) + lm_padded(b->rows) - LM_PAD, LM_PAD);
            lm_copy(lm_column(leaf, c), lm_column(columns, done + c) + first, b->rows);
        }
        if (done) reflect_leaf(b, done, leaf, scratch);
        factor_leaf(job, b, done, leaf);
        extend_t(b, done, leaf, scratch);
    }
}

static void reflect_strip(const band *b, lm_panel strip, qr_scratch *scratch) {
    lm_panel x = lm_below(strip, b->first);
    lm_panel along = {scratch->along, BAND, x.columns}, steps = {scratch->steps, BAND, x.columns};
    lm_panel_clear(along, BAND);
    lm_panel_clear(steps, BAND);
    lm_product products[] = {
        {.a = b->v, .transposed = true, .b = x, .out = along, BAND, b->rows, .sign = 1},
        {.a = b->t, .transposed = true, .b = along, .out = steps, BAND, BAND, .sign = 1},
        {.a = b->v, .b = steps, .out = x, b->rows, BAND, .sign = -1},
    };
    for (int i = 0; i < 3; i++) lm_kernel->gemm(&products[i], scratch->packed);
}

static lm_status advance(void *context, int64_t task, const lm_exec *self) {
    job *job = context;
    int next = job->now.first + BAND, first = task ? next + BAND + (int)(task - 1) * STRIP : next;
    int width = (int)lm_min(task ? STRIP : BAND, job->a.columns - first);
    if (next > 0) reflect_strip(&job->now, lm_columns(job->a, first, width), self->scratch);
    if (task == 0) factor_band(job, next, self->scratch);
    return LM_OK;
}

static band band_new(lm_arena *arena, int rows) {
    return (band){-BAND, 0, lm_panel_new(arena, rows, BAND), lm_panel_new(arena, BAND, BAND)};
}

lm_status lm_blocked_qr(lm_panel a, int rows, double *taus, const lm_exec *exec) {
    lm_arena arena = {0};
    job job = {a, rows, taus, band_new(&arena, rows), band_new(&arena, rows)};
    lm_status status = arena.failed ? LM_NO_MEMORY : LM_OK;
    lm_exec quiet = lm_quiet(exec);
    for (int next = 0; status == LM_OK && next < a.columns; next += BAND) {
        lm_report(exec, next, a.columns);
        int left = a.columns - next;
        int64_t tasks = 1 + (next > 0 ? lm_ceil_div(lm_max(0, left - BAND), STRIP) : 0);
        int workers = lm_workers(exec, tasks, 2.0 * BAND * job.now.rows * left);
        lm_job work = {tasks, workers, &job, advance, NULL, {sizeof(qr_scratch), NULL}};
        if ((status = lm_run(&work, &quiet)) == LM_OK) status = lm_check(exec);
        band spare = job.now;
        job.now = job.next;
        job.next = spare;
    }
    return lm_release(&arena, status);
}

typedef struct {
    lm_panel factored, root;
} extraction;

static void extract_column(void *context, int j) {
    const extraction *job = context;
    lm_copy(lm_column(job->root, j), lm_column(job->factored, j), j + 1);
    lm_zero(lm_column(job->root, j) + j + 1, job->factored.columns - j - 1);
}

lm_status lm_triangle_of(lm_panel a, int rows, lm_panel root, const lm_exec *exec) {
    LM_TRY(lm_blocked_qr(a, rows, NULL, exec));
    return lm_each_column(a.columns, a.columns, extract_column, &(extraction){a, root}, exec);
}
