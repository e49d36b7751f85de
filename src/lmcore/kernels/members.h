/* Tiny factors cannot fill a vector, so these kernels give each lane a member of its own. */
#include "factor/rank.h"
#include "vector.h"

static void spread_factor(const double *record, int columns, double *factors) {
    ptrdiff_t m = columns, root = LM_COUNTS + 2 * m;
    for (ptrdiff_t e = 0; e < root; e++) store(factors + e * LANES, splat(record[e]));
    for (ptrdiff_t j = 0; j < m; j++) {
        for (ptrdiff_t e = root + j * m; e <= root + j * m + j; e++)
            store(factors + e * LANES, splat(record[e]));
    }
}

/* As lm_unit_scale. */
INLINE vec unit_scales(vec v) {
    mask exponents = 2046 - ((mask)v >> 52);
    return (vec)((exponents - (exponents == 0)) << 52);
}

/* Householder QR of each lane's triangle stacked on its `count` rows. */
static void absorb_lanes(vec *root, int m, vec *rows, int count) {
    for (ptrdiff_t j = 0; j < m; j++) {
        vec *v = rows + j * count, alpha = root[j * m + j];
        vec largest = magnitude(alpha);
        for (int i = 0; i < count; i++) largest += magnitude(v[i]);
        vec scale = unit_scales(largest);
        alpha *= scale;
        vec squares = alpha * alpha;
        for (int i = 0; i < count; i++) {
            v[i] *= scale;
            squares += v[i] * v[i];
        }
        vec beta = choose((mask)(alpha > 0), -root_of(squares), root_of(squares));
        vec head = alpha - beta;
        vec gain = choose((mask)(squares > 0), 1 / (beta * head), splat(0));
        root[j * m + j] = beta / scale;
        for (ptrdiff_t k = j + 1; k < m; k++) {
            vec *x = rows + k * count, even = head * root[k * m + j], odd = {0};
            int i = 0;
            for (; i + 2 <= count; i += 2) even += v[i] * x[i], odd += v[i + 1] * x[i + 1];
            if (i < count) even += v[i] * x[i];
            vec step = (even + odd) * gain;
            root[k * m + j] += step * head;
            for (i = 0; i < count; i++) x[i] += step * v[i];
        }
    }
}

static void add_fringes(const lm_fringe fringes[2], const int64_t *starts, const int64_t *ends,
                        double *factors, double *scratch) {
    int m = fringes[0].data.columns - 1, count = 0;
    vec *counts = (vec *)factors, *hi = counts + LM_COUNTS, *lo = hi + m, *rows = (vec *)scratch;
    vec roots[2 * LM_FRINGE_ROWS], shares[2 * LM_FRINGE_ROWS], old_weight = counts[LM_WEIGHT];
    mask start, end;
    memcpy(&start, starts, sizeof start);
    memcpy(&end, ends, sizeof end);
    vec added[LM_COUNTS] = {{0}};
    for (const lm_fringe *fringe = fringes; fringe < fringes + 2; fringe++) {
        for (int i = 0; i < fringe->count; i++, count++) {
            mask inside = (start <= fringe->first + i) & (end > fringe->first + i);
            UNROLL for (int c = 0; c < LM_COUNTS; c++) added[c] +=
                choose(inside, splat(lm_column(fringe->counts, c)[i]), splat(0));
            roots[count] = choose(inside, splat(fringe->data.data[i]), splat(0));
        }
    }
    for (int c = 0; c < LM_COUNTS; c++) counts[c] += added[c];
    vec unit = choose((mask)(counts[LM_WEIGHT] > 0), 1 / counts[LM_WEIGHT], splat(0));
    vec old_share = old_weight * unit, old_root = root_of(old_weight);
    for (int i = 0; i < count; i++) shares[i] = roots[i] * unit * roots[i];

    for (int j = 0; j < m; j++) {
        vec *x = rows + (ptrdiff_t)j * (count + 1), high = old_share * hi[j];
        int n = 0;
        for (const lm_fringe *fringe = fringes; fringe < fringes + 2; fringe++) {
            const double *values = lm_column(fringe->data, j + 1);
            for (int i = 0; i < fringe->count; i++, n++) {
                x[n] = splat(values[i]);
                high += shares[n] * x[n];
            }
        }
        vec old_offset = (hi[j] - high) + lo[j], low = old_share * old_offset;
        for (int i = 0; i < count; i++) {
            x[i] -= high;
            low += shares[i] * x[i];
        }
        for (int i = 0; i < count; i++) x[i] = (x[i] - low) * roots[i];
        x[count] = (old_offset - low) * old_root;
        hi[j] = high;
        lo[j] = low;
    }
    absorb_lanes(lo + m, m, rows, count + 1);
}

static bool store_factors(const double *factors, lm_span members, const lm_factors *out) {
    ptrdiff_t m = out->columns, root = LM_COUNTS + 2 * m, step = out->members;
    vec total = {0};
    for (ptrdiff_t j = -1; j < m; j++) { /* what precedes the root, then its columns */
        for (ptrdiff_t e = j < 0 ? 0 : root + j * m; e <= root + lm_max(j, 0) * m + j; e++) {
            vec entry = load(factors + e * LANES);
            double *to = out->data + e * step;
            total += magnitude(entry);
            if (members.index)
                for (int l = 0; l < members.count; l++) to[members.index[l]] = entry[l];
            else if (members.count == LANES)
                store(to + members.first, entry);
            else
                store_first(to + members.first, entry, members.count);
        }
    }
    return !bits_of(~(mask)(total < LM_LARGEST_NORM));
}

static unsigned solve_plain(const lm_problem *problem, int64_t first, double *solutions,
                            double *scratch) {
    const ptrdiff_t p = problem->predictors, m = p + 1, step = problem->factors.members;
    const double *counts = problem->factors.data + first;
    const double *hi = counts + LM_COUNTS * step, *lo = hi + m * step, *root = lo + m * step;
    vec *inverse = (vec *)scratch, *slopes = inverse + p * p, *effects = slopes + p;
    vec weight = load(counts + LM_WEIGHT * step), explained = {0}, left = {0};
    mask plain = (mask)(load(counts + LM_NOBS * step) > (double)(p + problem->intercept));

    for (ptrdiff_t j = 0; j < m; j++) {
        explained = splat(0);
        for (ptrdiff_t i = 0; i < j; i++) {
            effects[i] = load(root + (j * m + i) * step);
            explained += effects[i] * effects[i];
        }
        left = load(root + (j * m + j) * step);
        vec centred = explained + left * left, mean = load(hi + j * step);
        /* Twice the squares of the two parts bound the square of the rule's largest threshold. */
        double stored = LM_STORED_MARGIN * (j < p ? problem->roundoff[j] : LM_EPSILON);
        double cap = j < p ? lm_greater(LM_ALIAS_CAP, problem->tol) : LM_EXACT_CAP;
        vec most = stored * stored * (centred + weight * mean * mean) + cap * cap * centred;
        plain &=
            (mask)(left * left > 2 * most) & (mask)(centred > 1e-120) & (mask)(centred < 1e120);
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
    vec high = load(hi + p * step), low = load(lo + p * step), at_zero = 1 / weight;
    for (ptrdiff_t j = p - 1; j >= 0; j--) {
        vec sum = effects[j], squares = {0}, mean_part = {0};
        for (ptrdiff_t k = j + 1; k < p; k++) sum -= load(root + (k * m + j) * step) * slopes[k];
        slopes[j] = sum * inverse[j * p + j];
        for (ptrdiff_t k = j; k < p; k++) squares += inverse[k * p + j] * inverse[k * p + j];
        for (ptrdiff_t i = 0; i <= j; i++) mean_part += inverse[j * p + i] * load(hi + i * step);
        at_zero += mean_part * mean_part;
        high -= slopes[j] * load(hi + j * step);
        low -= slopes[j] * load(lo + j * step);
        store(coef + (j + 1) * step, slopes[j]);
        store(spread + (j + 1) * step, root_of(squares));
    }
    store(coef, high + low);
    store(spread, root_of(at_zero));
    store(out + LM_RANK * step, splat((double)p));
    store(out + LM_RESIDUAL * step, magnitude(left));
    store(out + LM_EXPLAINED * step, root_of(explained));
    return bits_of(~plain);
}
