/* The singular values and left singular vectors of a matrix A with no more rows than columns.
 *
 * Reflections from the right and the left in turn make it lower bidiagonal: A = Q B' P' (gebrd).
 * divide.c finds the right vectors of B, and Q times those are A's left ones (ormbr). Nothing is
 * squared, so they are exact for a matrix within rounding of A. P is not kept.
 *
 * Each step passes over the columns once. It applies the last step's two reflections, finds the top
 * row r that the new left one will leave, and sums A r. The right reflection's vector is r but for
 * its first entry and its length, so that sum also gives A times it. (Putting off the updates, as
 * LAPACK does, gains nothing: the pass waits for its reads alone.) */
#include "dense.h"
#include "moments/blocked.h"
#include "parallel.h"
#include "ranked.h"

enum { VALUES_PER_TASK = 65536, BAND = 32 };

/* A shorter row is far under the rounding of A, and its products could underflow. */
static const double NEGLIGIBLE = 1e-100;

typedef struct {
    int rows;
    lm_panel a; /* with columns of zeros on both sides. Column k ends as Q's vector k */
    double *taus, *diagonal, *above;
    double *shares, *row, *image, *last_image; /* as in lm_reflections */
} reduction;

/* ---- To bidiagonal form ---- */

typedef struct {
    lm_reflections step;
    int width;      /* the columns of a task */
    bool backwards; /* by turns, so that a pass starts with what the last left in cache */
} pass;

static lm_status reflect_some(void *context, int64_t task, const lm_exec *self) {
    const pass *job = context;
    lm_reflections part = job->step;
    if (job->backwards) task = lm_ceil_div(part.a.columns, job->width) - 1 - task;
    int first = (int)task * job->width;
    part.a = lm_columns(part.a, first, (int)lm_min(job->width, part.a.columns - first));
    part.shares += first;
    part.row += first;
    part.image = self->scratch;
    lm_zero(part.image, part.rows);
    lm_kernel->reflect_twice(&part);
    return LM_OK;
}

static lm_status add_image(void *context, int64_t task, const lm_exec *self) {
    (void)task;
    const pass *job = context;
    lm_add_scaled(job->step.image, 1, self->scratch, job->step.rows);
    return LM_OK;
}

/* Over the columns from k on. It starts at a whole vector, since both reflections are 0 above. */
static lm_status pass_over(const reduction *r, int k, const lm_exec *exec) {
    int top = k / LM_PAD * LM_PAD, rows = (int)lm_padded(r->rows) - top;
    lm_panel a = lm_below(r->a, top);
    pass job = {.step = {.a = lm_columns(a, k, a.columns - k),
                         .rows = rows,
                         .head = k - top,
                         .tau = k > 0 ? r->taus[k - 1] : 0,
                         .u = lm_column(a, k - 1),
                         .last_u = lm_column(a, k - 2),
                         .last_image = r->last_image + top,
                         .shares = r->shares + k,
                         .row = r->row + k,
                         .image = r->image + top},
                .width = (int)lm_padded(1 + VALUES_PER_TASK / rows),
                .backwards = k % 2};
    lm_zero(r->image, lm_padded(r->rows));
    int64_t tasks = lm_ceil_div(job.step.a.columns, job.width);
    if (tasks == 1) {
        lm_kernel->reflect_twice(&job.step);
        return LM_OK;
    }
    int workers = lm_workers(exec, tasks, 16.0 * rows * job.step.a.columns);
    lm_scratch image = {(size_t)rows * sizeof(double), NULL};
    lm_exec quiet = lm_quiet(exec);
    return lm_run(&(lm_job){tasks, workers, &job, reflect_some, add_image, image}, &quiet);
}

/* Turns the row into the vector v of the reflection that clears it, and finds tau times what the
 * left reflection leaves of A v. */
static void reflect_row(const reduction *r, int k) {
    int columns = r->a.columns - k, below = r->rows - k - 1;
    double *v = r->row + k, *image = r->last_image + k + 1;
    if (lm_norm(v, columns) < NEGLIGIBLE) lm_zero(v, columns);
    double head = v[0], tau = lm_kernel->make_reflection(v, v + 1, columns - 1);
    double length = r->diagonal[k] = v[0];
    v[0] = 1;
    lm_zero(r->last_image, r->rows);
    if (tau == 0) return;
    double unit = tau / (head - length);
    lm_add_scaled(image, unit, r->image + k + 1, below);
    lm_add_scaled(image, -unit * length, lm_column(r->a, k) + k + 1, below);
    lm_add_scaled(image, -tau * lm_dot(r->shares + k, v, columns), lm_column(r->a, k - 1) + k + 1,
                  below);
}

/* Applies both to column k, and turns it into the vector of the next left reflection. */
static void reflect_column(const reduction *r, int k) {
    int below = r->rows - k - 1;
    double *u = lm_column(r->a, k) + k + 1;
    lm_add_scaled(u, -r->shares[k], lm_column(r->a, k - 1) + k + 1, below);
    lm_add_scaled(u, -1, r->last_image + k + 1, below);
    r->taus[k] = lm_kernel->make_reflection(u, u + 1, below - 1);
    r->above[k] = u[0];
    u[0] = 1;
    lm_zero(lm_column(r->a, k), k + 1);
}

static lm_status bidiagonalise(const reduction *r, const lm_exec *exec) {
    for (int k = 0; k < r->rows; k++) {
        lm_report(exec, k, r->rows);
        LM_TRY(pass_over(r, k, exec));
        reflect_row(r, k);
        if (k < r->rows - 1) reflect_column(r, k);
        if (r->rows - k > 256) LM_TRY(lm_check(exec));
    }
    return LM_OK;
}

/* ---- And back ---- */

typedef struct {
    const reduction *reduction;
    lm_panel weighted; /* a band's reflections multiply to I - weighted vectors' */
    lm_panel x;
    int width; /* the columns of x that a task takes */
} reversal;

typedef struct {
    double packed[LM_GEMM_SCRATCH], along[];
} reversal_scratch;

static lm_panel band_of(lm_panel vectors, int first, int count) {
    return lm_below(lm_columns(vectors, first, (int)lm_min(BAND, count - first)), first);
}

static void weigh_band(void *context, int band) {
    const reversal *job = context;
    const reduction *r = job->reduction;
    int first = band * BAND, rows = (int)lm_padded(r->rows) - first;
    lm_panel vectors = band_of(r->a, first, r->rows - 1);
    lm_panel weighted = band_of(job->weighted, first, r->rows - 1);
    double entries[BAND * BAND] = {0};
    lm_panel overlaps = {entries, BAND, vectors.columns};
    lm_kernel->cross(vectors, vectors, rows, -1, overlaps, (lm_ahead){0});
    for (int j = 0; j < vectors.columns; j++) {
        lm_copy(lm_column(weighted, j), lm_column(vectors, j), rows);
        lm_kernel->multiply(lm_columns(weighted, 0, j), lm_columns(overlaps, j, 1), rows, true,
                            lm_columns(weighted, j, 1));
        lm_kernel->rescale(lm_column(weighted, j), rows, r->taus[first + j]);
    }
}

static lm_status reflect_strip(void *context, int64_t task, const lm_exec *self) {
    const reversal *job = context;
    reversal_scratch *scratch = self->scratch;
    int n = job->reduction->rows, left = (int)task * job->width;
    lm_panel strip = lm_columns(job->x, left, (int)lm_min(job->width, n - left));
    lm_panel along = {scratch->along, BAND, strip.columns};
    for (int first = (n - 2) / BAND * BAND; first >= 0; first -= BAND) {
        lm_panel vectors = band_of(job->reduction->a, first, n - 1), x = lm_below(strip, first);
        lm_panel weighted = band_of(job->weighted, first, n - 1);
        lm_product products[] = {
            {.a = vectors, .transposed = true, .b = x, .out = along, vectors.columns, n - first, 1},
            {.a = weighted, .b = along, .out = x, n - first, vectors.columns, -1},
        };
        lm_panel_clear(along, BAND);
        for (int i = 0; i < 2; i++) lm_kernel->gemm(&products[i], scratch->packed);
        LM_TRY(lm_check(self));
    }
    return LM_OK;
}

/* x = Q x, for a square x. `spare` is as large. */
static lm_status apply_reflections(const reduction *r, lm_panel x, lm_panel spare,
                                   const lm_exec *exec) {
    enum { WIDEST = 96 };
    int n = r->rows, workers = lm_workers(exec, lm_ceil_div(n, BAND), pow(n, 3));
    int64_t tasks = workers * lm_ceil_div(n, (int64_t)workers * WIDEST);
    reversal job = {r, spare, x, (int)lm_ceil_div(n, tasks)};
    LM_TRY(
        lm_each_column((int)lm_ceil_div(n - 1, BAND), (int64_t)n * BAND, weigh_band, &job, exec));
    lm_scratch scratch = {sizeof(reversal_scratch) + sizeof(double) * BAND * WIDEST, NULL};
    return lm_run(&(lm_job){lm_ceil_div(n, job.width), workers, &job, reflect_strip, NULL, scratch},
                  exec);
}

/* ---- The whole ---- */

typedef struct {
    const lm_scaled *problem;
    lm_panel a;
    double *lengths, unit;
} loading;

static void copy_column(void *context, int j) {
    const loading *job = context;
    int n = job->problem->depth;
    double *column = lm_column(job->a, j);
    lm_zero(column, job->a.stride);
    lm_add_scaled(column, job->problem->scales[j], job->problem->a + (ptrdiff_t)j * n, n);
    job->lengths[j] = lm_norm(column, n);
}

static void rescale_column(void *context, int j) {
    const loading *job = context;
    lm_kernel->rescale(lm_column(job->a, j), (int)job->a.stride, job->unit);
}

/* Copies the scaled columns, times a power of two that brings the longest to a length near 1. */
static lm_status load(loading *job, const lm_exec *exec) {
    LM_TRY(lm_each_column(job->a.columns, job->a.stride, copy_column, job, exec));
    double longest = 0;
    for (int j = 0; j < job->a.columns; j++) longest = lm_greater(longest, job->lengths[j]);
    job->unit = lm_unit_scale(longest);
    return lm_each_column(job->a.columns, job->a.stride, rescale_column, job, exec);
}

/* From the largest value, which is in the given unit. */
static void sort_vectors(double *values, double unit, lm_panel vectors, lm_panel spare,
                         lm_ranked *order) {
    int n = vectors.columns;
    for (int j = 0; j < n; j++) {
        order[j] = (lm_ranked){values[j] / unit, j};
        lm_copy(lm_column(spare, j), lm_column(vectors, j), n);
    }
    lm_sort_ranked(order, n);
    for (int j = 0; j < n; j++) {
        values[j] = order[j].score;
        lm_copy(lm_column(vectors, j), lm_column(spare, order[j].index), n);
    }
}

static lm_status decompose(const lm_scaled *problem, double *values, lm_panel left, lm_arena *arena,
                           const lm_exec *exec) {
    int n = problem->depth, p = problem->predictors, bordered = 2 + p + LM_ABREAST;
    /* One piece has more of its pages huge, and first touching a page is a large part of the cost.
     */
    lm_panel memory = lm_panel_new(arena, n, bordered + 2 * n);
    reduction r = {.rows = n,
                   .taus = lm_doubles(arena, n),
                   .diagonal = lm_doubles(arena, n),
                   .above = lm_doubles(arena, n),
                   .shares = lm_zeros(arena, p + LM_ABREAST),
                   .row = lm_zeros(arena, p + LM_ABREAST),
                   .image = lm_doubles(arena, lm_padded(n)),
                   .last_image = lm_zeros(arena, lm_padded(n))};
    double *lengths = lm_doubles(arena, p);
    lm_ranked *order = lm_take(arena, n, sizeof *order);
    if (arena->failed) return LM_NO_MEMORY;
    lm_panel_clear(lm_columns(memory, 0, 2), (int)memory.stride);
    lm_panel_clear(lm_columns(memory, 2 + p, LM_ABREAST), (int)memory.stride);
    r.a = lm_columns(memory, 2, p);
    lm_panel spare = lm_columns(memory, bordered, 2 * n);
    loading copy = {problem, r.a, lengths, 1};
    LM_TRY(load(&copy, exec));
    LM_TRY(bidiagonalise(&r, exec));
    LM_TRY(lm_bidiagonal_svd(r.diagonal, r.above, values, left, spare, exec));
    sort_vectors(values, copy.unit, left, spare, order);
    return n > 1 ? apply_reflections(&r, left, spare, exec) : LM_OK;
}

lm_status lm_left_svd(const lm_scaled *problem, double *values, double *left, const lm_exec *exec) {
    if (problem->depth == 0) return LM_OK;
    lm_arena arena = {0};
    lm_panel vectors = {left, problem->depth, problem->depth};
    return lm_release(&arena, decompose(problem, values, vectors, &arena, exec));
}
