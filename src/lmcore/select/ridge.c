/* Ridge at a few penalties. The slopes are b = A'x, where (A A' + penalty I) x = y, and the
 * residuals are penalty x. Forming A A' squares the condition number, so each solution is refined
 * against A itself, and is kept only if it passes the tests below. */
#include "dense/bidiagonal.h"
#include "moments/blocked.h"
#include "moments/cholesky.h"
#include "parallel.h"

enum { BLOCK = LM_GEMM_INNER, MOST_REFINEMENTS = 4 };

/* A bound on |A A'| / penalty. Below it each refinement gains several digits, so that the size of a
 * correction measures the error. */
static const double WORST_CONDITION = 1e11, SETTLED = 1e-12;
/* A bound on |A| |x| / |b|. A'x errs by that many roundoffs, which refinement cannot see. */
static const double MOST_CANCELLATION = 4e3;

typedef struct {
    lm_reading reading;
    int rows;                /* under which A is 0 */
    lm_panel gram, factor;   /* which are the same if there is one penalty */
    lm_panel turned;         /* a block of A's columns, as rows */
    int first, width;        /* of that block */
    double bound;            /* on |A A'| */
    double *x, *step, *left; /* the last is y - A b */
} solver;

static void clear_column(void *context, int j) {
    const solver *s = context;
    lm_zero(lm_column(s->gram, j), s->rows);
}

static void turn_row(void *context, int i) {
    const solver *s = context;
    const lm_scaled *problem = s->reading.problem;
    const double *entry = problem->a + (ptrdiff_t)s->first * problem->depth + i;
    double *to = lm_column(s->turned, i);
    for (int j = 0; j < s->width; j++, entry += problem->depth)
        to[j] = *entry * problem->scales[s->first + j];
}

static lm_status form_gram(solver *s, const lm_exec *exec) {
    int p = s->reading.problem->predictors;
    lm_exec quiet = lm_quiet(exec);
    LM_TRY(lm_each_column(s->rows, s->rows, clear_column, s, exec));
    for (s->first = 0; s->first < p; s->first += BLOCK) {
        lm_report(exec, s->first, p);
        s->width = (int)lm_min(BLOCK, p - s->first);
        int height = s->reading.heights[s->first + s->width - 1];
        LM_TRY(lm_each_column(height, s->width, turn_row, s, exec));
        LM_TRY(lm_blocked_gram(s->turned, s->width, lm_columns(s->gram, 0, height), &quiet));
        LM_TRY(lm_check(exec));
    }
    double squares = 0;
    for (int j = 0; j < s->rows; j++)
        squares += lm_dot(lm_column(s->gram, j), lm_column(s->gram, j), j + 1);
    s->bound = sqrt(2 * squares);
    return LM_OK;
}

static lm_status factor(solver *s, double penalty, bool *done, const lm_exec *exec) {
    double *least = s->step;
    for (int j = 0; j < s->rows; j++) {
        if (s->factor.data != s->gram.data)
            lm_copy(lm_column(s->factor, j), lm_column(s->gram, j), s->rows);
        lm_column(s->factor, j)[j] += penalty;
        least[j] = sqrt(penalty) / 2;
    }
    return lm_blocked_cholesky(s->factor, least, done, exec);
}

/* The first round solves from nothing, and the rest refine. */
static lm_status refine(solver *s, double penalty, double *slopes, bool *settled,
                        const lm_exec *exec) {
    const lm_scaled *problem = s->reading.problem;
    int n = s->rows, p = problem->predictors;
    lm_zero(s->x, n);
    lm_zero(slopes, p);
    lm_copy(s->left, problem->y, n);
    s->reading.score = s->step;
    *settled = false;
    for (int round = 0; round <= MOST_REFINEMENTS && !*settled; round++) {
        for (int i = 0; i < n; i++) s->step[i] = s->left[i] - penalty * s->x[i];
        lm_solve_forward(s->factor, 0, s->step);
        lm_back_substitute(s->factor, n, s->step);
        LM_TRY(lm_read(&s->reading, exec));
        lm_add_scaled(s->x, 1, s->step, n);
        lm_add_scaled(slopes, 1, s->reading.loading, p);
        lm_add_scaled(s->left, -1, s->reading.image, n);
        double x_length = lm_norm(s->x, n), b_length = lm_norm(slopes, p);
        if (!(sqrt(s->bound) * x_length <= MOST_CANCELLATION * b_length)) break;
        *settled = lm_norm(s->step, n) <= SETTLED * x_length &&
                   lm_norm(s->reading.loading, p) <= SETTLED * b_length;
    }
    return LM_OK;
}

static lm_status solve(solver *s, const lm_ridges *out, bool *solved, const lm_exec *exec) {
    const lm_scaled *problem = s->reading.problem;
    double floor = lm_norm(problem->y + s->rows, problem->depth - s->rows);
    LM_TRY(form_gram(s, exec));
    *solved = true;
    for (int i = 0; i < out->count && *solved; i++) {
        double penalty = out->penalties[i],
               *slopes = out->slopes + (ptrdiff_t)i * problem->predictors;
        *solved = s->bound <= WORST_CONDITION * penalty;
        if (*solved) LM_TRY(factor(s, penalty, solved, exec));
        if (*solved) LM_TRY(refine(s, penalty, slopes, solved, exec));
        if (*solved) out->residuals[i] = hypot(penalty * lm_norm(s->x, s->rows), floor);
    }
    return LM_OK;
}

lm_status lm_ridge(const lm_scaled *problem, const lm_ridges *out, bool *solved,
                   const lm_exec *exec) {
    lm_arena arena = {0};
    solver s = {.reading = lm_reading_new(&arena, problem)};
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);
    int n = s.rows = s.reading.heights[problem->predictors - 1];
    s.gram = lm_panel_new(&arena, n, n);
    s.factor = out->count > 1 ? lm_panel_new(&arena, n, n) : s.gram;
    s.turned = lm_panel_new(&arena, BLOCK, n);
    s.x = lm_doubles(&arena, n);
    s.step = lm_doubles(&arena, n);
    s.left = lm_doubles(&arena, n);
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : solve(&s, out, solved, exec));
}
