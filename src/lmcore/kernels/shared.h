/* Solves the responses of one design, a lane each. */
#include "vector.h"

INLINE void store_some(double *to, vec value, int count) {
    if (count == LANES)
        store_entry(to, value);
    else
        store_first(to, value, count);
}

/* x[i] gets entry i of each column. Past the last column, that one stands in. */
INLINE void load_columns(lm_panel columns, int depth, vec *x) {
    for (int i = 0; i < depth; i += LANES) {
        vec tile[LANES];
        UNROLL for (int l = 0; l < LANES; l++) tile[l] =
            load_some(lm_column(columns, (int)lm_min(l, columns.columns - 1)) + i, depth - i);
        transpose(tile);
        UNROLL for (int l = 0; l < LANES; l++) x[i + l] = tile[l];
    }
}

INLINE void rotate_lanes(const lm_design *design, vec *x) {
    for (int k = 0; k < design->rank; k++) {
        if (design->taus[k] == 0) continue;
        const double *v = lm_column(design->columns, k);
        vec step = x[k];
        for (int i = k + 1; i < design->heights[k]; i++) step += v[i] * x[i];
        step *= design->taus[k];
        x[k] -= step;
        for (int i = k + 1; i < design->heights[k]; i++) x[i] -= step * v[i];
    }
}

static unsigned solve_shared(const lm_design *design, int64_t first, int count, double *solutions,
                             const lm_geometry *geometry, double *scratch) {
    const lm_problem *problem = design->problem;
    const ptrdiff_t p = problem->predictors, columns = problem->batch.columns, step = columns - p;
    const int depth = problem->batch.depth, rank = design->rank;
    double *counts = problem->batch.data, *hi = counts + LM_COUNTS, *lo = hi + columns;
    vec *x = (vec *)scratch, *slopes = x + lm_padded(depth);
    load_columns((lm_panel){lo + columns + (p + first) * depth, depth, count}, depth, x);
    rotate_lanes(design, x);
    vec explained = dot_lanes(x, x, rank), left = dot_lanes(x + rank, x + rank, depth - rank);
    vec centred = explained + left, inherited = {0}, arithmetic = centred;
    vec high = load_some(hi + p + first, count), low = load_some(lo + p + first, count);
    vec stored = LM_STORED_MARGIN * LM_EPSILON * root_of(centred + counts[LM_WEIGHT] * high * high);

    double *out = solutions + first, *coef = out + LM_COEF * step;
    for (int k = rank - 1; k >= 0; k--) {
        vec rest = x[k];
        for (int j = rank - 1; j > k; j--) rest -= lm_column(design->columns, j)[k] * slopes[j];
        slopes[k] = rest / lm_column(design->columns, k)[k];
        vec squared = slopes[k] * slopes[k];
        inherited += squared * lm_square(LM_EPSILON * design->lengths[k].uncentred);
        arithmetic += squared * lm_square(design->lengths[k].centred);
    }
    for (ptrdiff_t j = 0, k = 0; j < p; j++) {
        vec slope = splat(NAN);
        if (k < rank && design->kept[k] == j) {
            slope = slopes[k] * design->lengths[k].scale;
            high -= slope * hi[j];
            low -= slope * lo[j];
            k++;
        }
        store_some(coef + (1 + j) * step, slope, count);
    }
    store_some(coef, high + low, count);

    vec length = root_of(centred), residual = root_of(left);
    vec noise = stored + inherited_noise(inherited, arithmetic, LM_EXACT_CAP * length);
    bool saturated = rank + problem->intercept >= lm_free_rows(counts);
    residual = saturated ? splat(0) : choose((mask)(residual > noise), residual, splat(0));
    store_some(out + LM_RANK * step, splat(rank), count);
    store_some(out + LM_RESIDUAL * step, residual, count);
    store_some(out + LM_EXPLAINED * step, root_of(explained), count);
    if (geometry) {
        ptrdiff_t directions = lm_min(depth, p);
        store_some(geometry->noise + p + first, noise, count);
        for (int l = 0; l < count; l++) {
            double *to = geometry->reduced + (p + first + l) * directions;
            for (int k = 0; k < rank; k++) to[k] = x[k][l];
        }
    }
    mask plain = in_safe_range(centred) & (mask)(length > stored);
    return bits_of(~(plain & (mask)(magnitude(high) < INFINITY)));
}
