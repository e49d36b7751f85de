/* Products of large matrices, and Cholesky QR by them. */
#include "dense.h"
#include "moments/blocked.h"
#include "parallel.h"

typedef struct {
    const lm_product *whole;
    int height, width; /* of a task's tile of the output */
    int64_t across;    /* tiles */
} tiling;

static lm_status multiply_tile(void *context, int64_t task, const lm_exec *self) {
    const tiling *job = context;
    lm_product part = *job->whole;
    int top = (int)(task / job->across) * job->height,
        left = (int)(task % job->across) * job->width;
    int width = (int)lm_min(job->width, part.out.columns - left);
    part.rows = (int)lm_min(job->height, part.rows - top);
    part.a = part.transposed ? lm_columns(part.a, top, part.rows) : lm_below(part.a, top);
    part.b = lm_columns(part.b, left, width);
    part.out = lm_below(lm_columns(part.out, left, width), top);
    lm_kernel->gemm(&part, self->scratch);
    return LM_OK;
}

lm_status lm_gemm(const lm_product *product, const lm_exec *exec) {
    enum { WIDEST = 768, NARROWEST = 48, TASKS_PER_THREAD = 3 };
    int columns = product->out.columns;
    if (product->rows == 0 || columns == 0) return LM_OK;
    int64_t down = lm_ceil_div(product->rows, LM_GEMM_ROWS);
    double work = (double)product->rows * product->inner * (columns + LM_PAD);
    int workers = lm_workers(exec, down * lm_ceil_div(columns, NARROWEST), work);
    /* Each tile packs its rows of `a`, so tiles are as wide as keeps the threads busy. */
    int64_t across = lm_max(lm_ceil_div(columns, WIDEST),
                            workers > 1 ? lm_ceil_div(TASKS_PER_THREAD * workers, down) : 1);
    int width = NARROWEST * (int)lm_ceil_div(columns, across * NARROWEST);
    tiling job = {product, LM_GEMM_ROWS, width, lm_ceil_div(columns, width)};
    lm_scratch packed = {LM_GEMM_SCRATCH * sizeof(double), NULL};
    return lm_run(&(lm_job){down * job.across, workers, &job, multiply_tile, NULL, packed}, exec);
}

static lm_panel panel_of(lm_piece piece, int columns) {
    return (lm_panel){(double *)piece.data, piece.stride, columns};
}

lm_status lm_multiply(lm_piece a, bool transposed, lm_piece b, int rows, int columns, double *out,
                      const lm_exec *exec) {
    lm_product product = {.a = panel_of(a, transposed ? rows : b.depth),
                          .transposed = transposed,
                          .b = panel_of(b, columns),
                          .out = {out, rows, columns},
                          .rows = rows,
                          .inner = b.depth,
                          .sign = 1};
    return lm_gemm(&product, exec);
}

/* ---- Cholesky QR ---- */

typedef struct {
    lm_panel a, inverse;
    int rows;
} whitening;

typedef struct {
    double *packed;
    lm_panel band;
} whitening_scratch;

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    int columns = ((const whitening *)context)->a.columns;
    *(whitening_scratch *)memory = (whitening_scratch){lm_doubles(arena, LM_GEMM_SCRATCH),
                                                       lm_panel_new(arena, LM_GEMM_ROWS, columns)};
}

/* Multiplies some rows by the inverse, in place (trmm). */
static lm_status whiten_band(void *context, int64_t task, const lm_exec *self) {
    enum { STEP = 96 };
    const whitening *job = context;
    const whitening_scratch *scratch = self->scratch;
    int top = (int)task * LM_GEMM_ROWS, rows = (int)lm_min(LM_GEMM_ROWS, job->rows - top);
    lm_panel a = lm_below(job->a, top), band = scratch->band;
    lm_panel_clear(band, rows);
    for (int first = 0; first < a.columns; first += STEP) {
        int left = a.columns - first, inner = (int)lm_min(STEP, left);
        lm_product product = {.a = lm_columns(a, first, inner),
                              .b = lm_below(lm_columns(job->inverse, first, left), first),
                              .out = lm_columns(band, first, left),
                              .rows = rows,
                              .inner = inner,
                              .sign = 1};
        lm_kernel->gemm(&product, scratch->packed);
    }
    for (int j = 0; j < a.columns; j++) lm_copy(lm_column(a, j), lm_column(band, j), rows);
    return LM_OK;
}

static lm_status whiten(whitening *job, lm_panel root, const double *zeros, const lm_exec *exec) {
    bool done;
    lm_panel_clear(root, root.columns);
    lm_panel_clear(job->inverse, root.columns);
    LM_TRY(lm_blocked_gram(job->a, job->rows, root, exec));
    LM_TRY(lm_blocked_cholesky(root, zeros, &done, exec));
    LM_TRY(lm_blocked_inverse(root, job->inverse, exec));
    int64_t tasks = lm_ceil_div(job->rows, LM_GEMM_ROWS);
    int workers = lm_workers(exec, tasks, 0.5 * job->rows * root.columns * root.columns);
    lm_scratch scratch = {sizeof(whitening_scratch), init_scratch};
    return lm_run(&(lm_job){tasks, workers, job, whiten_band, NULL, scratch}, exec);
}

lm_status lm_orthonormalise(double *a, int rows, int columns, const lm_exec *exec) {
    lm_arena arena = {0};
    whitening job = {{a, rows, columns}, lm_panel_new(&arena, columns, columns), rows};
    lm_panel root = lm_panel_new(&arena, columns, columns);
    double *zeros = lm_zeros(&arena, columns);
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : whiten(&job, root, zeros, exec));
}
