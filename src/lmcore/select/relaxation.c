#include "relaxation.h"

#include "moments/cholesky.h"
#include "parallel.h"

/* ---- The least eigenvalue ---- */

/* The upper triangle of the scaled columns' cross products, skipping the zeros under a triangle. */
static lm_status cross_columns(lm_panel columns, int rows, const double *units, lm_panel gram,
                               lm_panel block, const lm_exec *exec) {
    int f = columns.columns;
    for (int top = 0; top < rows; top += (int)block.stride) {
        LM_TRY(lm_check(exec));
        int height = (int)lm_min(block.stride, rows - top), padded = (int)lm_padded(height);
        int first = f;
        for (int j = f - 1; j >= 0; j--) {
            double *x = lm_column(block, j);
            lm_zero(x, padded);
            lm_add_scaled(x, units[j], lm_column(columns, j) + top, height);
            if (lm_dot(x, x, height) > 0) first = j;
        }
        lm_panel some = lm_columns(block, first, f - first);
        lm_panel corner = lm_below(lm_columns(gram, first, f - first), first);
        if (first < f) lm_kernel->cross(some, some, padded, 1, corner, (lm_ahead){0});
    }
    return LM_OK;
}

static void mirror(lm_panel gram) {
    for (int top = 0; top < gram.columns; top += LM_PAD) {
        for (int j = top; j < gram.columns; j++) {
            for (int i = top; i < lm_min(top + LM_PAD, j); i++)
                lm_column(gram, i)[j] = lm_column(gram, j)[i];
        }
    }
}

/* Factors gram - shift I in `work`, and sets the least squared pivot. */
static lm_status factor_shifted(lm_relaxation *self, double shift, double *pivot,
                                const lm_exec *exec) {
    lm_copy(self->work.data, self->gram.data, self->gram.stride * self->gram.columns);
    for (int j = 0; j < self->work.columns; j++) lm_column(self->work, j)[j] -= shift;
    LM_TRY(lm_cholesky(self->work, self->largest, exec));
    *pivot = INFINITY;
    for (int j = 0; j < self->work.columns; j++)
        *pivot = lm_lesser(*pivot, lm_square(lm_column(self->work, j)[j]));
    return LM_OK;
}

/* An estimate from above of the least eigenvalue of root'root, by inverse iteration. */
static double estimate_least(lm_panel root, double *x) {
    enum { ROUNDS = 12 };
    int f = root.columns;
    for (int j = 0; j < f; j++) x[j] = sin(lm_square(j + 1.0)); /* a start with no pattern */
    for (int round = 0; round < ROUNDS; round++) {
        double unit = 1 / lm_norm(x, f);
        for (int j = 0; j < f; j++)
            x[j] = (unit * x[j] - lm_dot(lm_column(root, j), x, j)) / lm_column(root, j)[j];
        lm_back_substitute(root, f, x);
    }
    return 1 / lm_norm(x, f);
}

/* The proof is a Cholesky factor of gram - shift I. That is the exact factor of a matrix whose
 * entries are each within `rounding`, and so whose eigenvalues are within f times as much. */
static lm_status prove_lambda(lm_relaxation *self, double least, const lm_exec *exec) {
    const double first_share = 0.9, retreat = 0.75;
    double pivot;
    LM_TRY(factor_shifted(self, 0, &pivot, exec));
    if (!(pivot > least)) return LM_OK;
    double shift = first_share * estimate_least(self->work, self->pulls);
    for (double doubt = self->gram.columns * self->rounding; shift - doubt >= least;
         shift *= retreat) {
        LM_TRY(factor_shifted(self, shift, &pivot, exec));
        if (pivot > 0) {
            self->lambda = shift - doubt;
            break;
        }
    }
    return LM_OK;
}

lm_status lm_relaxation_new(lm_relaxation *self, lm_arena *arena, lm_panel columns, int rows,
                            const double *units, double least, const lm_exec *exec) {
    enum { BLOCK_ROWS = 200 };
    int f = columns.columns;
    ptrdiff_t stride = lm_padded(f);
    /* A sum of k products errs by at most k eps / 2 of the lengths. Those here have at most `rows`
     * or 2 f terms, and each result passes through fewer than four of them. */
    *self = (lm_relaxation){
        .gram = {lm_zeros(arena, stride * f), stride, f},
        .rounding = 4 * LM_EPSILON * (rows + f),
        .work = {lm_doubles(arena, stride * f), stride, f},
        .pulls = lm_doubles(arena, stride),
        .largest = lm_doubles(arena, f),
        .local_pulls = lm_doubles(arena, f),
        .local_taken = lm_doubles(arena, f),
        .working = lm_take(arena, f, sizeof(int)),
    };
    if (arena->failed) return LM_NO_MEMORY;
    lm_panel block = {self->work.data, lm_min(stride, lm_padded(BLOCK_ROWS)), f};
    LM_TRY(cross_columns(columns, rows, units, self->gram, block, exec));
    mirror(self->gram);
    return prove_lambda(self, least, exec);
}

/* ---- The bound ---- */

/* What is known of a guess g. */
typedef struct {
    int support;
    double magnitude; /* |g|_1 */
    double linear;    /* c'g */
    double quadratic; /* g'Qg */
} appraisal;

/* Sets the pulls afresh, so that a bound owes nothing to the descent's rounding. */
static appraisal appraise(lm_relaxation *self, const lm_gram_node *node) {
    int f = self->gram.columns;
    double *pulls = self->pulls, *along = self->local_taken;
    appraisal found = {0};
    lm_copy(pulls, node->products, f);
    lm_zero(along, node->taken.columns);
    for (int i = 0; i < node->count; i++) {
        int j = node->free[i];
        double g = node->guess[j];
        if (g == 0) continue;
        lm_add_scaled(pulls, -g, lm_column(self->gram, j), f);
        pulls[j] += self->lambda * g;
        for (int k = 0; k < node->taken.columns; k++) along[k] += g * lm_column(node->taken, k)[j];
        found.support++;
        found.magnitude += fabs(g);
    }
    for (int k = 0; k < node->taken.columns; k++)
        lm_add_scaled(pulls, along[k], lm_column(node->taken, k), f);
    found.linear = lm_dot(node->guess, node->products, f);
    found.quadratic = found.linear - lm_dot(node->guess, pulls, f);
    return found;
}

/* The `count` largest squared pulls of free columns, in falling order, and then zeros. */
static void find_largest(lm_relaxation *self, const lm_gram_node *node, int count,
                         bool outside_guess) {
    double *largest = self->largest;
    lm_zero(largest, count);
    for (int i = 0; i < node->count; i++) {
        double square = lm_square(self->pulls[node->free[i]]);
        if (square <= largest[count - 1] || (outside_guess && node->guess[node->free[i]] != 0))
            continue;
        int at = count - 1;
        for (; at > 0 && largest[at - 1] < square; at--) largest[at] = largest[at - 1];
        largest[at] = square;
    }
}

/* Columns in the guess stay, since the pulls rest on them. */
static void drop_weaker_than(const lm_relaxation *self, lm_gram_node *node, double square) {
    int kept = 0;
    for (int i = 0; i < node->count; i++) {
        int j = node->free[i];
        node->free[kept] = j;
        kept += lm_square(self->pulls[j]) >= square || node->guess[j] != 0;
    }
    node->count = kept;
}

/* The columns in the guess, and those with the most reason to join it. Returns their Q. */
static lm_panel gather_working(lm_relaxation *self, const lm_gram_node *node, int m,
                               appraisal now) {
    enum { FEWEST_TO_JOIN = 16 };
    int joining = (int)lm_min(FEWEST_TO_JOIN + now.support / 2, node->count), count = 0;
    find_largest(self, node, joining, true);
    double entry =
        lm_greater(self->largest[joining - 1], lm_square(self->lambda * now.magnitude / m));
    for (int i = 0; i < node->count; i++) {
        int j = node->free[i];
        if (node->guess[j] != 0 || lm_square(self->pulls[j]) >= entry) self->working[count++] = j;
    }
    lm_panel q = {self->work.data, lm_padded(count), count};
    for (int j = 0; j < count; j++) {
        const double *whole = lm_column(self->gram, self->working[j]);
        for (int i = 0; i < count; i++) lm_column(q, j)[i] = whole[self->working[i]];
        lm_column(q, j)[j] -= self->lambda;
        self->local_pulls[j] = self->pulls[self->working[j]];
    }
    for (int k = 0; k < node->taken.columns; k++) {
        double *along = self->local_taken;
        for (int i = 0; i < count; i++) along[i] = lm_column(node->taken, k)[self->working[i]];
        for (int j = 0; j < count; j++) lm_add_scaled(lm_column(q, j), -along[j], along, count);
    }
    return q;
}

/* Improves the guess by coordinate descent on a working set. */
static void descend(lm_relaxation *self, lm_gram_node *node, int m, appraisal now) {
    enum { SWEEPS = 8 };
    lm_panel q = gather_working(self, node, m, now);
    double penalty = self->lambda / m, magnitude = now.magnitude;
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        for (int j = 0; j < q.columns; j++) {
            double *g = &node->guess[self->working[j]], curvature = lm_column(q, j)[j];
            double pull = self->local_pulls[j] + curvature * *g, others = magnitude - fabs(*g);
            double size = lm_greater(fabs(pull) - penalty * others, 0) / (curvature + penalty);
            double step = copysign(size, pull) - *g;
            if (step == 0) continue;
            lm_add_scaled(self->local_pulls, -step, lm_column(q, j), q.columns);
            *g = copysign(size, pull);
            magnitude = others + size;
        }
    }
}

double lm_relax(lm_relaxation *self, lm_gram_node *node, int m, double limit, const lm_exec *exec) {
    enum { MOST_ROUNDS = 30, SLOW_SUPPORT = 256 };
    double best = 0;
    for (int round = 0; node->count >= m; round++) {
        appraisal now = appraise(self, node);
        find_largest(self, node, m, false);
        double bound = node->rss - now.quadratic - lm_relaxation_margin(self, now.magnitude);
        for (int i = 0; i < m; i++) bound -= self->largest[i] / self->lambda;
        best = lm_greater(best, bound);
        if (bound > limit) break;
        /* A column outside the m strongest would have to take the place of one of those. */
        drop_weaker_than(self, node, self->largest[m - 1] - self->lambda * (limit - bound));

        double relaxed = node->rss - 2 * now.linear + now.quadratic +
                         self->lambda * lm_square(now.magnitude) / m;
        bool hopeless = relaxed < limit && (round > 0 || now.support > 0);
        if (hopeless || round == MOST_ROUNDS) break;
        if (now.support > SLOW_SUPPORT && lm_check(exec) != LM_OK) break;
        descend(self, node, m, now);
    }
    return best;
}
