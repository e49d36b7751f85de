/* The inner loops of a singular value decomposition, whole or in part. */
#include "vector.h"

/* A few columns are added to the image while the next few are read, and so are still in cache. Past
 * the panel's edge, its last column stands in. */
static void there_and_back(const lm_round_trip *job) {
    lm_round_trip own = *job; /* which no store can change */
    const double *read[LM_ABREAST], *added[LM_ABREAST];
    vec shares[LM_ABREAST] = {{0}};
    UNROLL for (int c = 0; c < LM_ABREAST; c++) added[c] = own.a.data;
    for (int j = 0, last = own.a.columns - 1; j <= last + LM_ABREAST; j += LM_ABREAST) {
        int rows = own.heights[lm_min(j + LM_ABREAST - 1, last)], rest = rows % LANES;
        vec sums[LM_ABREAST] = {{0}};
        UNROLL for (int c = 0; c < LM_ABREAST; c++) read[c] =
            lm_column(own.a, (int)lm_min(j + c, last));
        ptrdiff_t i = 0;
        for (; i + LANES <= rows; i += LANES) {
            vec score = held(load(own.score + i)), total = load(own.image + i);
            UNROLL for (int c = 0; c < LM_ABREAST; c++) {
                __builtin_prefetch(read[c] + i + LM_ABREAST * own.a.stride);
                sums[c] += load(read[c] + i) * score;
                total += shares[c] * load(added[c] + i);
            }
            store(own.image + i, total);
        }
        if (rest) {
            vec score = load_first(own.score + i, rest), total = load(own.image + i);
            UNROLL for (int c = 0; c < LM_ABREAST; c++) {
                sums[c] += load_first(read[c] + i, rest) * score;
                total += shares[c] * load_first(added[c] + i, rest);
            }
            store(own.image + i, total);
        }
        UNROLL for (int c = 0; c < LM_ABREAST; c++) {
            added[c] = read[c];
            shares[c] = (vec){0};
            if (j + c > last) continue;
            double loading = own.loading[j + c] = own.scales[j + c] * sum_of(sums[c]);
            double weight = own.weight[j + c] = loading - own.multiple * own.offset[j + c];
            shares[c] = splat(own.scales[j + c] * weight);
        }
    }
}

/* A few columns are read twice while they are in the first cache. */
static void reflect_twice(const lm_reflections *step) {
    const double *u = step->u, *last_u = step->last_u, *last_image = step->last_image;
    double *image = step->image;
    int rows = step->rows;
    for (int j = 0; j < step->a.columns; j += LM_ABREAST) {
        double *x[LM_ABREAST];
        vec left[LM_ABREAST], right[LM_ABREAST], sums[LM_ABREAST] = {{0}};
        UNROLL for (int c = 0; c < LM_ABREAST; c++) {
            x[c] = lm_column(step->a, j + c);
            left[c] = splat(step->shares[j + c]);
            right[c] = splat(step->row[j + c]);
        }
        for (ptrdiff_t i = 0; i < rows; i += LANES) {
            vec before = held(load(last_u + i)), beside = held(load(last_image + i));
            vec now = held(load(u + i));
            UNROLL for (int c = 0; c < LM_ABREAST; c++) {
                vec updated = load(x[c] + i) - left[c] * before - right[c] * beside;
                store(x[c] + i, updated);
                sums[c] += updated * now;
            }
        }
        UNROLL for (int c = 0; c < LM_ABREAST; c++) {
            double share = step->shares[j + c] = step->tau * sum_of(sums[c]);
            right[c] = splat(step->row[j + c] = x[c][step->head] - share);
        }
        ptrdiff_t ahead = LM_ABREAST * step->a.stride;
        for (ptrdiff_t i = 0; i < rows; i += LANES) {
            vec total = load(image + i);
            UNROLL for (int c = 0; c < LM_ABREAST; c++) {
                __builtin_prefetch(x[c] + ahead + i, 1, 2);
                total += right[c] * load(x[c] + i);
            }
            store(image + i, total);
        }
    }
}

/* The first `count` values, or a whole vector; then `rest`. */
INLINE vec load_or(const double *from, int count, double rest) {
    if (count >= LANES) return load(from);
    return choose(lane_places() < count, load_first(from, count), splat(rest));
}

/* poles^2 - root^2, with no cancellation. */
INLINE vec gaps_to(vec poles, vec origins, vec shifts) {
    return (poles - origins) * (poles + origins) - shifts;
}

static lm_slope pole_sums(const double *poles, const double *weights, int count, lm_root root) {
    vec values = {0}, slopes = {0};
    for (int j = 0; j < count; j += LANES) {
        vec inverse = 1 / gaps_to(load_or(poles + j, count - j, poles[j]), splat(root.origin),
                                  splat(root.shift));
        vec terms = load_or(weights + j, count - j, 0) * inverse;
        values += terms;
        slopes += terms * inverse;
    }
    return (lm_slope){sum_of(values), sum_of(slopes)};
}

static double root_ratios(const double *poles, const double *origins, const double *shifts,
                          int count, double pole) {
    vec products = splat(1);
    for (int i = 0; i < count; i += LANES) {
        /* A spare lane's root is its own pole. */
        vec to_roots = gaps_to(splat(pole), load_or(origins + i, count - i, poles[i]),
                               load_or(shifts + i, count - i, 0));
        products *=
            to_roots / gaps_to(splat(pole), load_or(poles + i, count - i, poles[i]), (vec){0});
    }
    double product = 1;
    UNROLL for (int l = 0; l < LANES; l++) product *= products[l];
    return product;
}

static void divide_by_gaps(const double *poles, const double *z, int count, lm_root root,
                           double *out) {
    for (int j = 0; j < count; j += LANES) {
        vec gaps =
            gaps_to(load_or(poles + j, count - j, poles[j]), splat(root.origin), splat(root.shift));
        store(out + j, load_or(z + j, count - j, 0) / gaps);
    }
}
