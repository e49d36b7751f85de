/* Solutions of members that are plainly of full rank, a lane each. */
#include "vector.h"

/* Whether the length that is `left` of column j, whose sum of squares is `centred`, surely passes
 * the rank rule. Its threshold is at most a + b, for a = stored * the uncentred length and
 * b = cap * the centred one. (a + b)^2 <= 2 (a^2 + b^2) saves the square roots. */
INLINE mask is_clearly_left(const lm_problem *problem, int j, vec left, vec centred, vec weight,
                            vec mean) {
    bool is_response = j == problem->predictors;
    double stored = LM_STORED_MARGIN * (is_response ? LM_EPSILON : problem->roundoff[j]);
    double cap = is_response ? LM_EXACT_CAP : lm_greater(LM_ALIAS_CAP, problem->tol);
    vec most = stored * stored * (centred + weight * mean * mean) + cap * cap * centred;
    return (mask)(left * left > 2 * most) & in_safe_range(centred);
}

/* The part of the rank rule's threshold that a column inherits from its fit on the earlier ones,
 * given the two sums of squares in moments/rank.h. */
INLINE vec inherited_noise(vec stored, vec arithmetic, vec cap) {
    vec noise = LM_STORED_MARGIN * root_of(stored) + LM_ARITHMETIC_NOISE * root_of(arithmetic);
    return choose((mask)(noise < cap), noise, cap);
}

/* Lane l goes to to[l * stride], if its bit is set. */
INLINE void scatter(double *to, ptrdiff_t stride, vec value, unsigned lanes) {
    UNROLL for (int l = 0; l < LANES; l++) {
        if (lanes >> l & 1) to[l * stride] = value[l];
    }
}

/* The geometry of the members of full rank that are flagged in `lanes`. Their directions are the
 * root's own, so the whitener is R^-1. `lengths` has room for two vectors for each column. */
static void describe_plain(const lm_problem *problem, int64_t first, unsigned lanes,
                           const vec *inverse, const vec *slopes, vec *lengths,
                           const lm_geometry *out) {
    const ptrdiff_t p = problem->predictors, m = p + 1, step = problem->batch.members;
    const double *counts = problem->batch.data + first;
    const double *hi = counts + LM_COUNTS * step, *root = hi + 2 * m * step;
    vec *centred = lengths, *uncentred = lengths + m;
    for (ptrdiff_t j = 0; j < m; j++) {
        vec squares = {0}, entry = {0}, mean = load(hi + j * step), stored = {0};
        for (ptrdiff_t i = 0; i <= j; i++) {
            entry = load(root + (j * m + i) * step);
            squares += entry * entry;
            if (i < p) scatter(out->reduced + (first * m + j) * p + i, m * p, entry, lanes);
            if (j < p)
                scatter(out->whitener + (first * p + i) * p + j, p * p, inverse[j * p + i], lanes);
        }
        centred[j] = root_of(squares);
        uncentred[j] = root_of(squares + load(counts + LM_WEIGHT * step) * mean * mean);
        for (ptrdiff_t i = 0; i < j; i++) {
            vec coef = j < p ? inverse[j * p + i] * entry : slopes[i];
            vec rounding = coef * (j < p ? problem->roundoff[i] : LM_EPSILON) * uncentred[i];
            stored += rounding * rounding;
            squares += (coef * centred[i]) * (coef * centred[i]);
        }
        vec cap = (j < p ? LM_ALIAS_CAP : LM_EXACT_CAP) * centred[j];
        vec noise = LM_STORED_MARGIN * (j < p ? problem->roundoff[j] : LM_EPSILON) * uncentred[j] +
                    inherited_noise(stored, squares, cap);
        if (j < p) noise = larger(noise, problem->tol * centred[j]);
        scatter(out->noise + first * m + j, m, noise, lanes);
    }
}

/* Sets column j of a triangle's inverse, given what is above its diagonal and that diagonal's
 * reciprocal (trti2). */
INLINE void extend_inverse(vec *inverse, ptrdiff_t p, ptrdiff_t j, const vec *above, vec unit) {
    ptrdiff_t i = 0;
    for (; i + 4 <= j; i += 4) {
        vec sums[4] = {{0}};
        UNROLL for (int k = 0; k < 3; k++) {
            UNROLL for (int r = 0; r <= k; r++) sums[r] +=
                inverse[(i + k) * p + i + r] * above[i + k];
        }
        for (ptrdiff_t k = i + 3; k < j; k++) {
            UNROLL for (int r = 0; r < 4; r++) sums[r] += inverse[k * p + i + r] * above[k];
        }
        UNROLL for (int r = 0; r < 4; r++) inverse[j * p + i + r] = -sums[r] * unit;
    }
    for (; i < j; i++) {
        vec sum = {0};
        for (ptrdiff_t k = i; k < j; k++) sum += inverse[k * p + i] * above[k];
        inverse[j * p + i] = -sum * unit;
    }
    inverse[j * p + j] = unit;
}

/* With e for the part of y's column above the diagonal, the slopes are b = R^-1 e (trsv). For unit
 * variance, their errors are the lengths of the rows of R^-1, and the intercept's is
 * sqrt(1 / W + |R^-T m|^2). */
static unsigned solve_plain(const lm_problem *problem, int64_t first, double *solutions,
                            const lm_geometry *geometry, double *scratch) {
    const ptrdiff_t p = problem->predictors, m = p + 1, step = problem->batch.members;
    const double *counts = problem->batch.data + first;
    const double *hi = counts + LM_COUNTS * step, *lo = hi + m * step, *root = lo + m * step;
    vec *inverse = (vec *)scratch, *slopes = inverse + p * p, *effects = slopes + p;
    vec weight = load_entry(counts + LM_WEIGHT * step), explained = {0}, left = {0};
    vec free_rows = load_entry(counts + LM_NOBS * step) - load_entry(counts + LM_ABSORBED * step);
    mask plain = (mask)(free_rows > (double)(p + problem->intercept));

    /* `effects`, `explained` and `left` are of column j on the earlier ones; y comes last. Under
     * the inverse's diagonal is a copy of R', so that the batch is read only once. */
    for (ptrdiff_t j = 0; j < m; j++) {
        explained = splat(0);
        for (ptrdiff_t i = 0; i < j; i++) {
            effects[i] = load_entry(root + (j * m + i) * step);
            explained += effects[i] * effects[i];
        }
        left = load_entry(root + (j * m + j) * step);
        vec centred = explained + left * left, mean = load_entry(hi + j * step);
        plain &= is_clearly_left(problem, (int)j, left, centred, weight, mean);
        if (j == p) break;
        extend_inverse(inverse, p, j, effects, 1 / left);
        for (ptrdiff_t i = 0; i < j; i++) inverse[i * p + j] = effects[i];
    }

    double *out = solutions + first, *coef = out + LM_COEF * step, *spread = coef + m * step;
    vec high = load_entry(hi + p * step), low = load_entry(lo + p * step);
    vec intercept_variance = 1 / weight;
    for (ptrdiff_t j = p - 1; j >= 0; j--) {
        vec sum = effects[j], squares = {0}, mean_part = {0};
        for (ptrdiff_t k = j + 1; k < p; k++) sum -= inverse[j * p + k] * slopes[k];
        slopes[j] = sum * inverse[j * p + j];
        for (ptrdiff_t k = j; k < p; k++) squares += inverse[k * p + j] * inverse[k * p + j];
        for (ptrdiff_t i = 0; i <= j; i++) mean_part += inverse[j * p + i] * load(hi + i * step);
        intercept_variance += mean_part * mean_part;
        high -= slopes[j] * load(hi + j * step);
        low -= slopes[j] * load_entry(lo + j * step);
        store_entry(coef + (j + 1) * step, slopes[j]);
        store_entry(spread + (j + 1) * step, root_of(squares));
    }
    store_entry(coef, high + low);
    store_entry(spread, root_of(intercept_variance));
    store_entry(out + LM_RANK * step, splat((double)p));
    store_entry(out + LM_RESIDUAL * step, magnitude(left));
    store_entry(out + LM_EXPLAINED * step, root_of(explained));
    if (geometry)
        describe_plain(problem, first, bits_of(plain), inverse, slopes, effects, geometry);
    return bits_of(~plain);
}
