/* The moments of rows that are only a few times the columns: too few to give a pilot, or to share
 * among tasks with a root each. They are centred in one copy, which is factored by columns. */
#include "blocked.h"
#include "cholesky.h"
#include "moments.h"
#include "parallel.h"

/* With fewer rows to a column, a Gram matrix saves little, and is seldom well conditioned. */
static const double LEAST_ASPECT = 1.5;

typedef struct {
    lm_panel a; /* the centred rows. Its last column, y, is most often a response */
    int rows;
    lm_panel root; /* which comes cleared */
    double *norms, *work;
    double *lags; /* each column's slope on the one before it, or 0 */
} squat;

static lm_panel all_but_last(lm_panel panel) {
    return lm_columns(panel, 0, panel.columns - 1);
}

/* Factors the Gram matrix of the first m columns. Sets `*done` if it magnifies rounding at most
 * `most` times without the last of them, which the others may fit closely. */
static lm_status root_by_gram(const squat *s, int m, double most, bool *done, const lm_exec *exec) {
    lm_panel root = lm_columns(s->root, 0, m);
    double *least = s->work;
    *done = false;
    LM_TRY(lm_blocked_gram(s->a, s->rows, root, exec));
    for (int j = 0; j < m; j++) {
        double square = lm_column(root, j)[j];
        if (!lm_in_safe_range(square) && lm_norm(lm_column(s->a, j), s->rows) > 0) return LM_OK;
        s->norms[j] = sqrt(square);
        least[j] = j < m - 1 ? sqrt(square / most) : 0;
    }
    LM_TRY(lm_blocked_cholesky(root, least, done, exec));
    *done = *done && lm_magnification(all_but_last(root), s->norms, s->work) <= most;
    return LM_OK;
}

static void multiply_column(void *context, int j) {
    const squat *s = context;
    s->work[j] = lm_dot(lm_column(s->a, j), lm_column(s->a, s->a.columns - 1), s->rows);
}

typedef struct {
    const squat *squat;
    int64_t height; /* of each task's rows */
} subtraction;

static lm_status subtract_task(void *context, int64_t task, const lm_exec *self) {
    (void)self;
    const subtraction *job = context;
    const squat *s = job->squat;
    int p = s->a.columns - 1;
    int64_t top = task * job->height, height = lm_min(job->height, s->rows - top);
    double *y = lm_column(s->a, p) + top;
    /* The height depends on the threads, and lm_add_scaled would round a short one differently. */
    for (int j = p - 1; j >= 0; j--)
        lm_kernel->add_scaled(y, -s->work[j], lm_column(s->a, j) + top, height);
    return LM_OK;
}

/* Takes from y the fit whose slopes are in `work`, and puts what is left's length in the root. */
static lm_status subtract_fit(const squat *s, const lm_exec *exec) {
    int p = s->a.columns - 1, workers = lm_workers(exec, s->rows, 8.0 * s->rows * p);
    subtraction job = {s, lm_padded(lm_ceil_div(s->rows, workers))};
    lm_job work = {lm_ceil_div(s->rows, job.height), workers, &job, subtract_task, NULL, {0}};
    LM_TRY(lm_run(&work, exec));
    lm_column(s->root, p)[p] = lm_norm(lm_column(s->a, p), s->rows);
    return LM_OK;
}

/* Moves what the columns still explain of y to its effects, by the seminormal equations. */
static lm_status refine(squat *s, const lm_exec *exec) {
    int p = s->a.columns - 1;
    double *effects = lm_column(s->root, p), *step = s->work;
    LM_TRY(lm_each_column(p, s->rows, multiply_column, s, exec));
    for (int j = 0; j < p; j++) {
        const double *column = lm_column(s->root, j);
        step[j] = column[j] == 0 ? 0 : (step[j] - lm_dot(column, step, j)) / column[j];
        effects[j] += step[j];
    }
    lm_back_substitute(s->root, p, step);
    return subtract_fit(s, exec);
}

/* The last pivot is a difference of squares, whose rounding grows with the lengths of y and of the
 * fit's terms. Where those are large beside it, the residual is measured on the rows instead; and
 * where that cancels much, it is fitted again. */
static lm_status settle_last_column(squat *s, const lm_exec *exec) {
    int p = s->a.columns - 1;
    const double *last = lm_column(s->root, p);
    double *slopes = s->work, length = s->norms[p], terms = lm_square(length);
    lm_copy(slopes, last, p);
    lm_back_substitute(s->root, p, slopes);
    for (int j = 0; j < p; j++) terms += lm_square(slopes[j] * s->norms[j]);
    if (last[p] >= LM_REDUCE_BELOW * length && terms <= LM_MOST_MAGNIFICATION * lm_square(last[p]))
        return LM_OK;
    LM_TRY(subtract_fit(s, exec));
    return last[p] < LM_REDUCE_BELOW * length ? refine(s, exec) : LM_OK;
}

/* Data that are far from well conditioned, such as spectra, show it in their first columns. */
static lm_status probe(const squat *s, bool *promising, const lm_exec *exec) {
    enum { COLUMNS = 32 };
    /* With g columns to a row, all of them magnify more than those few do: by 1 / (1 - g) along one
     * weak direction, and by up to 1 / (1 - sqrt(g))^2 among many. This lies between. */
    double share = lm_square(1 - (double)s->a.columns / s->rows);
    LM_TRY(root_by_gram(s, COLUMNS, share * LM_MOST_MAGNIFICATION, promising, exec));
    lm_panel_clear(lm_columns(s->root, 0, COLUMNS), COLUMNS);
    return LM_OK;
}

/* ---- Neighbours that correlate, as in spectra and lags ----
 *
 * With z_j = x_j - lag_j x_(j-1), the z may be well conditioned where the x are not. Their roots
 * are related in the same way. No lag exceeds the ratio of the two lengths, so an error in one
 * column never grows on its way to the next. */

enum { DIFFERENCE_ROWS = 1024 };

static void find_lag(void *context, int j) {
    const squat *s = context;
    if (j == 0) return;
    const double *x = lm_column(s->a, j), *before = lm_column(s->a, j - 1);
    double product = lm_dot(x, before, s->rows), squares = lm_dot(before, before, s->rows);
    double own = lm_dot(x, x, s->rows);
    if (!lm_in_safe_range(squares) || !lm_in_safe_range(own)) return;
    if (product / squares * product > own / 2) s->lags[j] = product / squares;
}

static lm_status difference_task(void *context, int64_t task, const lm_exec *self) {
    (void)self;
    const squat *s = context;
    int64_t top = task * DIFFERENCE_ROWS, height = lm_min(DIFFERENCE_ROWS, s->rows - top);
    for (int j = s->a.columns - 1; j > 0; j--) {
        if (s->lags[j] != 0)
            lm_add_scaled(lm_column(s->a, j) + top, -s->lags[j], lm_column(s->a, j - 1) + top,
                          height);
    }
    return LM_OK;
}

static lm_status difference(squat *s, const lm_exec *exec) {
    LM_TRY(lm_each_column(s->a.columns - 1, s->rows, find_lag, s, exec));
    int64_t tasks = lm_ceil_div(s->rows, DIFFERENCE_ROWS);
    int workers = lm_workers(exec, tasks, 8.0 * s->rows * s->a.columns);
    return lm_run(&(lm_job){tasks, workers, s, difference_task, NULL, {0}}, exec);
}

static void undo_difference(const squat *s) {
    for (int j = 1; j < s->root.columns; j++) {
        if (s->lags[j] != 0)
            lm_add_scaled(lm_column(s->root, j), s->lags[j], lm_column(s->root, j - 1), j);
    }
}

static lm_status factor(squat *s, const lm_exec *exec) {
    bool sound = false;
    if (s->rows >= LEAST_ASPECT * s->a.columns) {
        LM_TRY(probe(s, &sound, exec));
        if (!sound) LM_TRY(difference(s, exec));
        if (!sound) LM_TRY(probe(s, &sound, exec));
    }
    if (sound) LM_TRY(root_by_gram(s, s->a.columns, LM_MOST_MAGNIFICATION, &sound, exec));
    LM_TRY(sound ? settle_last_column(s, exec) : lm_triangle_of(s->a, s->rows, s->root, exec));
    undo_difference(s);
    return LM_OK;
}

lm_status lm_reduce_squat(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                          const lm_exec *exec) {
    int m = rows->columns, depth = (int)(end - first - 1);
    lm_arena arena = {0};
    lm_moments centred = out;
    centred.root = lm_panel_new(&arena, depth, m);
    squat s = {centred.root,       depth, out.root, lm_doubles(&arena, m), lm_doubles(&arena, m),
               lm_zeros(&arena, m)};
    lm_status status =
        arena.failed ? LM_NO_MEMORY : lm_centre_rows(centred, rows, first, end, exec);
    if (status == LM_OK && out.counts[LM_WEIGHT] > 0) status = factor(&s, exec);
    return lm_release(&arena, status);
}
