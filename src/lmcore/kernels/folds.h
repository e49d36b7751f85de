/* Cross-validation of nested models, with a member in each lane. Records are as in members.h. */
#include "vector.h"

/* As lm_merge_means and lm_root_add. */
static void merge_lanes(double *record, const double *other, int m, double *scratch) {
    vec *counts = (vec *)record, *hi = counts + LM_COUNTS, *lo = hi + m, *rows = (vec *)scratch;
    const vec *added = (const vec *)other, *their_hi = added + LM_COUNTS, *their_lo = their_hi + m;
    const vec *their_root = their_lo + m;
    vec ours = counts[LM_WEIGHT], theirs = added[LM_WEIGHT];
    for (int c = 0; c < LM_COUNTS; c++) counts[c] += added[c];
    mask lighter = (mask)(ours < theirs);
    vec total = counts[LM_WEIGHT];
    vec share = choose((mask)(total > 0), choose(lighter, ours, theirs) / total, splat(0));
    vec scale = root_of(share * larger(ours, theirs));
    for (ptrdiff_t j = 0; j < m; j++) {
        vec gap = (their_hi[j] - hi[j]) + (their_lo[j] - lo[j]), *column = rows + j * (m + 1);
        for (ptrdiff_t i = 0; i < m; i++) column[i] = i <= j ? their_root[j * m + i] : splat(0);
        column[m] = scale * gap;
        vec high = choose(lighter, their_hi[j], hi[j]);
        vec low = choose(lighter, their_lo[j] - share * gap, lo[j] + share * gap);
        hi[j] = high + low;
        lo[j] = lost_in_sum(high, low, hi[j]);
    }
    update_qr_lanes(lo + m, m, rows, m + 1, m + 1);
}

/* The held rows are A = [root / sqrt(weight); gap between the means]. With the training triangle R
 * and effects e, the columns of Z = A R^-1 come one at a time (trsm), and the model with j columns
 * leaves y - Z[:, :j] e[:j]. */
static unsigned score_nested(const lm_problem *problem, const double *training, const double *held,
                             double *errors, double *scratch) {
    const ptrdiff_t p = problem->predictors, m = p + 1;
    const vec *counts = (const vec *)training, *hi = counts + LM_COUNTS, *lo = hi + m,
              *root = lo + m;
    const vec *held_hi = (const vec *)held + LM_COUNTS, *held_lo = held_hi + m;
    const vec *held_root = held_lo + m;
    vec weight = ((const vec *)held)[LM_WEIGHT], *z = (vec *)scratch, *left = z + p * (m + 1);
    mask present = (mask)(weight > 0);
    vec unit = choose(present, 1 / root_of(weight), splat(0));
    for (ptrdiff_t j = 0; j < m; j++) {
        vec *column = z + j * (m + 1);
        for (ptrdiff_t i = 0; i < m; i++)
            column[i] = i <= j ? held_root[j * m + i] * unit : splat(0);
        column[m] = choose(present, (held_hi[j] - hi[j]) + (held_lo[j] - lo[j]), splat(0));
    }

    mask plain = (mask)(counts[LM_NOBS] - counts[LM_ABSORBED] >= (double)(p + problem->intercept));
    for (ptrdiff_t j = 0;; j++) {
        vec squares = dot_lanes(left, left, (int)m + 1);
        plain &= in_safe_range(squares) | ~present;
        store(errors + j * LANES, squares);
        if (j == p) return bits_of(~plain);

        const vec *above = root + j * m;
        vec *column = z + j * (m + 1), inverse = 1 / above[j];
        plain &= is_clearly_left(problem, (int)j, above[j], dot_lanes(above, above, (int)j + 1),
                                 counts[LM_WEIGHT], hi[j]);
        for (ptrdiff_t i = 0; i <= m; i++) {
            vec sum = column[i];
            for (ptrdiff_t k = 0; k < j; k++) sum -= z[k * (m + 1) + i] * above[k];
            column[i] = sum * inverse;
            left[i] -= column[i] * root[p * m + j];
        }
    }
}
