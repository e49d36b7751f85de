/* Tiny members cannot fill a vector, so these kernels give each lane a member of its own.
 *
 * Moments of weight W, mean m and root R gain rows x_i of weights w_i by
 *     W+ = W + sum w_i,   m+ = (W m + sum w_i x_i) / W+,
 *     R+ = the triangle of the QR of [R; sqrt(w_i) (x_i - m+); sqrt(W) (m - m+)].
 * A row has weight 0 in the lanes whose windows lack it. The mean is found in two passes, as
 * hi + lo. For both the update and the second pass, see Chan, Golub and LeVeque (1983), "Algorithms
 * for computing the sample variance: analysis and recommendations", Amer. Statist. 37, 242-247. */
#include "vector.h"

static void fill_lanes(const double *record, int columns, double *batch) {
    ptrdiff_t m = columns, root = LM_COUNTS + 2 * m;
    for (ptrdiff_t e = 0; e < root; e++) store(batch + e * LANES, splat(record[e]));
    for (ptrdiff_t j = 0; j < m; j++) {
        for (ptrdiff_t e = root + j * m; e <= root + j * m + j; e++)
            store(batch + e * LANES, splat(record[e]));
    }
}

/* As lm_unit_scale. */
INLINE vec unit_scales(vec v) {
    mask exponents = 2046 - ((mask)v >> 52);
    return (vec)((exponents - (exponents == 0)) << 52);
}

/* As lm_in_safe_range. */
INLINE mask in_safe_range(vec squares) {
    return (mask)(squares > 1 / LM_SAFE_SQUARE) & (mask)(squares < LM_SAFE_SQUARE);
}

INLINE vec dot_lanes(const vec *x, const vec *y, int count) {
    vec sums[4] = {{0}};
    int i = 0;
    for (; i + 4 <= count; i += 4) {
        UNROLL for (int k = 0; k < 4; k++) sums[k] += x[i + k] * y[i + k];
    }
    for (; i < count; i++) sums[0] += x[i] * y[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Householder QR of each lane's triangle stacked on its `count` rows (tpqrt, unblocked). Unlike
 * larfg's, the vector u = [alpha - beta; v] is not normalised, which saves a pass over it. Since
 * u'u = -2 beta u_1, the reflection is I + u u' / (beta u_1). */
static void update_qr_lanes(vec *root, int m, vec *rows, ptrdiff_t stride, int count) {
    for (ptrdiff_t j = 0; j < m; j++) {
        vec *v = rows + j * stride, alpha = root[j * m + j], unscale = splat(1);
        vec squares = alpha * alpha + dot_lanes(v, v, count);
        if (bits_of(~in_safe_range(squares))) {
            vec largest = magnitude(alpha);
            for (int i = 0; i < count; i++) largest += magnitude(v[i]);
            vec scale = unit_scales(largest);
            for (int i = 0; i < count; i++) v[i] *= scale;
            alpha *= scale;
            squares = alpha * alpha + dot_lanes(v, v, count);
            unscale = 1 / scale;
        }
        vec beta = choose((mask)(alpha > 0), -root_of(squares), root_of(squares));
        vec head = alpha - beta;
        vec multiple = choose((mask)(squares > 0), 1 / (beta * head), splat(0));
        root[j * m + j] = beta * unscale;
        for (ptrdiff_t k = j + 1; k < m; k++) {
            vec *x = rows + k * stride;
            vec step = (head * root[k * m + j] + dot_lanes(v, x, count)) * multiple;
            root[k * m + j] += step * head;
            _Pragma("GCC unroll 4") for (int i = 0; i < count; i++) x[i] += step * v[i];
        }
    }
}

/* Centres and weighs a column whose mean is near `high`, and returns the rest of that mean, of
 * which `known` comes from other rows. */
INLINE vec centre_lanes(vec *x, int count, const vec *roots, const vec *shares, vec high,
                        vec known) {
    for (int i = 0; i < count; i++) x[i] -= high;
    vec low = known + dot_lanes(shares, x, count);
    for (int i = 0; i < count; i++) x[i] = (x[i] - low) * roots[i];
    return low;
}

INLINE mask in_window(mask start, mask end, int64_t row) {
    return (start <= row) & (end > row);
}

/* Adds a row's counts to the lanes that hold it, and returns the root of its weight in each. */
INLINE vec count_row(const lm_fringe *fringe, int i, mask start, mask end, vec counts[LM_COUNTS]) {
    mask inside = in_window(start, end, fringe->first + i);
    UNROLL for (int c = 0; c < LM_COUNTS; c++) counts[c] +=
        choose(inside, splat(lm_column(fringe->counts, c)[i]), splat(0));
    return choose(inside, splat(fringe->data.data[i]), splat(0));
}

static void add_fringes(const lm_fringe fringes[2], const int64_t *starts, const int64_t *ends,
                        double *batch, double *scratch) {
    int m = fringes[0].data.columns - 1;
    vec *counts = (vec *)batch, *hi = counts + LM_COUNTS, *lo = hi + m, *rows = (vec *)scratch;
    vec roots[2 * LM_FRINGE_ROWS], shares[2 * LM_FRINGE_ROWS], old_weight = counts[LM_WEIGHT];
    mask start, end;
    memcpy(&start, starts, sizeof start);
    memcpy(&end, ends, sizeof end);
    vec added[LM_COUNTS] = {{0}};
    /* The first rows to leave and the last to enter are rarely in one window, and can then share
     * slots. The slots are the `paired` rows, the rest of the left fringe, and the right one's
     * `alone` rows. */
    const lm_fringe *left = &fringes[0], *right = &fringes[1];
    int paired = (int)lm_min(LANES - 1, lm_min(left->count, right->count));
    int alone = right->count - paired;
    mask takes_right[LANES] = {{0}};
    for (int i = 0; i < paired; i++) {
        takes_right[i] = in_window(start, end, right->first + alone + i);
        if (bits_of(takes_right[i] & in_window(start, end, left->first + i))) {
            paired = 0;
            alone = right->count;
        }
    }
    int count = left->count + alone;
    for (int i = 0; i < left->count; i++) roots[i] = count_row(left, i, start, end, added);
    for (int i = 0; i < alone; i++) roots[left->count + i] = count_row(right, i, start, end, added);
    for (int i = 0; i < paired; i++) roots[i] += count_row(right, alone + i, start, end, added);
    for (int c = 0; c < LM_COUNTS; c++) counts[c] += added[c];
    vec unit = choose((mask)(counts[LM_WEIGHT] > 0), 1 / counts[LM_WEIGHT], splat(0));
    vec old_share = old_weight * unit, old_root = root_of(old_weight);
    for (int i = 0; i < count; i++) shares[i] = roots[i] * unit * roots[i];

    for (int j = 0; j < m; j++) {
        vec *x = rows + (ptrdiff_t)j * (count + 1);
        const double *leaving = lm_column(left->data, j + 1),
                     *entering = lm_column(right->data, j + 1);
        for (int i = 0; i < paired; i++)
            x[i] = choose(takes_right[i], splat(entering[alone + i]), splat(leaving[i]));
        for (int i = paired; i < left->count; i++) x[i] = splat(leaving[i]);
        for (int i = 0; i < alone; i++) x[left->count + i] = splat(entering[i]);
        vec high = old_share * hi[j] + dot_lanes(shares, x, count);
        vec old_offset = (hi[j] - high) + lo[j];
        vec low = centre_lanes(x, count, roots, shares, high, old_share * old_offset);
        x[count] = (old_offset - low) * old_root;
        hi[j] = high;
        lo[j] = low;
    }
    update_qr_lanes(lo + m, m, rows, count + 1, count + 1);
}

static void rescale_lanes(double *batch, int columns) {
    ptrdiff_t m = columns;
    vec *counts = (vec *)batch, *root = counts + LM_COUNTS + 2 * m;
    vec squares = counts[LM_SQUARED_SHARES];
    vec scale = choose((mask)(squares > 0), counts[LM_NOBS] / squares, splat(0));
    counts[LM_NOBS] *= scale;
    counts[LM_WEIGHT] *= scale;
    counts[LM_LOG_WEIGHT] *= scale;
    counts[LM_SQUARED_SHARES] = splat(0);
    scale = root_of(scale);
    for (ptrdiff_t j = 0; j < m; j++) {
        for (ptrdiff_t i = 0; i <= j; i++) root[j * m + i] *= scale;
    }
}

static void reduce_lanes(double *data, const int *lengths, int longest, int m, double *records) {
    const ptrdiff_t stride = LM_LANE_ROWS;
    vec *roots = (vec *)data, *rows = roots + stride, shares[LM_LANE_ROWS];
    vec *counts = (vec *)records, *hi = counts + LM_COUNTS, *lo = hi + m, *root = lo + m;
    mask ends;
    UNROLL for (int l = 0; l < LANES; l++) ends[l] = lengths[l];
    vec unit = choose((mask)(counts[LM_WEIGHT] > 0), 1 / counts[LM_WEIGHT], splat(0));
    for (int i = 0; i < longest; i++) {
        roots[i] = choose(ends > i, roots[i], splat(0));
        shares[i] = roots[i] * unit * roots[i];
    }
    for (ptrdiff_t j = 0; j < m; j++) {
        vec *x = rows + j * stride;
        for (int i = 0; i < longest; i++) x[i] = choose((mask)(roots[i] > 0), x[i], splat(0));
        /* The second round makes a constant column's mean exact, and so its deviations 0. */
        vec rough = dot_lanes(shares, x, longest), step = {0};
        for (int i = 0; i < longest; i++) step += shares[i] * (x[i] - rough);
        hi[j] = rough + step;
        lo[j] = centre_lanes(x, longest, roots, shares, hi[j], splat(0));
        for (ptrdiff_t i = 0; i <= j; i++) root[j * m + i] = splat(0);
    }
    update_qr_lanes(root, m, rows, stride, longest);
}

/* A batch has too many streams for the CPU to follow by itself. */
enum { MEMBERS_AHEAD = 32 };

INLINE vec load_entry(const double *from) {
    __builtin_prefetch(from + MEMBERS_AHEAD);
    return load(from);
}

INLINE void store_entry(double *to, vec value) {
    __builtin_prefetch(to + MEMBERS_AHEAD, 1);
    store(to, value);
}

static bool store_lanes(const double *batch, lm_span members, const lm_batch *out) {
    ptrdiff_t m = out->columns, root = LM_COUNTS + 2 * m, step = out->members;
    vec total = {0};
    for (ptrdiff_t j = -1; j < m; j++) { /* what precedes the root, then its columns */
        ptrdiff_t first = j < 0 ? 0 : root + j * m, last = root + lm_max(j, 0) * m + j;
        for (ptrdiff_t e = first; e <= last; e++) {
            vec entry = load(batch + e * LANES);
            double *to = out->data + e * step;
            total += magnitude(entry);
            if (members.index)
                for (int l = 0; l < members.count; l++) to[members.index[l]] = entry[l];
            else if (members.count == LANES)
                store_entry(to + members.first, entry);
            else
                store_first(to + members.first, entry, members.count);
        }
    }
    return !bits_of(~(mask)(total < LM_LARGEST_NORM));
}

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

/* With e for the part of y's column above the diagonal, the slopes are b = R^-1 e (trsv). For unit
 * variance, their errors are the lengths of the rows of R^-1 (trti2), and the intercept's is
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

    /* `effects`, `explained` and `left` are of column j on the earlier ones; y comes last. */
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
        vec unit = 1 / left;
        for (ptrdiff_t i = 0; i < j; i++) {
            vec sum = {0};
            for (ptrdiff_t k = i; k < j; k++) sum += inverse[k * p + i] * effects[k];
            inverse[j * p + i] = -sum * unit;
        }
        inverse[j * p + j] = unit;
    }

    double *out = solutions + first, *coef = out + LM_COEF * step, *spread = coef + m * step;
    vec high = load_entry(hi + p * step), low = load_entry(lo + p * step);
    vec intercept_variance = 1 / weight;
    for (ptrdiff_t j = p - 1; j >= 0; j--) {
        vec sum = effects[j], squares = {0}, mean_part = {0};
        for (ptrdiff_t k = j + 1; k < p; k++) sum -= load(root + (k * m + j) * step) * slopes[k];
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
