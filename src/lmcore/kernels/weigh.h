/* Checks, weighs and centres a packed block. */
#include "vector.h"

static void mark_gaps(double *x, int count, double gap, double shift) {
    for (int i = 0; i < count; i++) x[i] = x[i] == gap ? NAN : x[i] - shift;
}

static bool all_finite(lm_panel block, int rows) {
    mask found = {0};
    for (int j = 0; j < block.columns; j++) {
        const double *x = lm_column(block, j);
        for (int i = 0; i < rows; i += LANES) found |= (mask)(load(x + i) - load(x + i));
    }
    return !bits_of(found != 0);
}

static bool root_weights(const double *weights, int rows, double *roots, double *counts) {
    enum { RUN = 512, BIAS = 1023 }; /* a product of RUN mantissas cannot overflow */
    const int64_t fraction = ((int64_t)1 << 52) - 1;
    mask bad = {0};
    for (int first = 0; first < rows; first += RUN) {
        vec total = {0}, mantissas = splat(1);
        mask exponents = {0}, positives = {0};
        for (int i = first; i < lm_min(rows, first + RUN); i += LANES) {
            vec w = load(weights + i);
            mask positive = (mask)(w >= 0x1p-1022) & (mask)(w < INFINITY);
            bad |= ~(positive | (mask)(w == 0));
            store(roots + i, root_of(w));
            total += w;
            positives -= positive;
            mask bits = (mask)choose(positive, w, splat(1));
            exponents += (bits >> 52) - BIAS;
            mantissas *= (vec)((bits & fraction) | (mask)splat(1));
        }
        double product = 1, exponent = 0;
        for (int l = 0; l < LANES; l++) {
            counts[LM_NOBS] += (double)positives[l];
            exponent += (double)exponents[l];
            product *= mantissas[l];
        }
        counts[LM_WEIGHT] += sum_of(total);
        counts[LM_LOG_WEIGHT] += log(product) + exponent * log(2);
    }
    return !bits_of(bad);
}

static void scale_rows(lm_panel block, int rows, const double *multiples) {
    for (int j = 0; j < block.columns; j++) {
        double *x = lm_column(block, j);
        for (int i = 0; i < rows; i += LANES) store(x + i, load(x + i) * load(multiples + i));
    }
}

static void inflate(double *residuals, const double *leverages, int rows, int power, double most) {
    for (int i = 0; i < rows; i += LANES) {
        vec leverage = load(leverages + i), room = 1 - leverage;
        vec inflated = load(residuals + i) / (power == 1 ? root_of(room) : room);
        store(residuals + i, choose((mask)(leverage > most), splat(0), inflated));
    }
}

static void row_squares(lm_panel block, int rows, double *sums) {
    for (int i = 0; i < rows; i += LANES) {
        vec sum = {0};
        for (int j = 0; j < block.columns; j++) {
            vec x = load(lm_column(block, j) + i);
            sum += x * x;
        }
        store(sums + i, sum);
    }
}

/* Weights are divided first, so that the sum cannot overflow. */
INLINE vec share_of_mean(const double *x, double shift, const double *roots, double unit) {
    vec root = load(roots);
    return root * unit * root * (load(x) - shift);
}

/* The weighted mean of x - shift. */
INLINE double mean_about(const double *x, double shift, int rows, const double *roots,
                         double unit) {
    vec sums[4] = {{0}};
    int i = 0;
    for (; i + 4 * LANES <= rows; i += 4 * LANES) {
        UNROLL for (int k = 0; k < 4; k++) sums[k] +=
            share_of_mean(x + i + k * LANES, shift, roots + i + k * LANES, unit);
    }
    vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < rows; i += LANES) sum += share_of_mean(x + i, shift, roots + i, unit);
    return sum_of(sum);
}

static void centre(lm_panel block, int rows, const double *roots, double weight, double *hi,
                   double *lo) {
    double unit = 1 / weight;
    for (int j = 0; j < block.columns; j++)
        hi[j] = mean_about(lm_column(block, j), 0, rows, roots, unit);
    /* The second round makes a constant column's mean exact, and so its deviations 0. */
    for (int j = 0; j < block.columns; j++)
        hi[j] += mean_about(lm_column(block, j), hi[j], rows, roots, unit);
    for (int j = 0; j < block.columns; j++)
        lo[j] = mean_about(lm_column(block, j), hi[j], rows, roots, unit);
    for (int j = 0; j < block.columns; j++) {
        double *x = lm_column(block, j), high = hi[j], low = lo[j];
        for (int i = 0; i < rows; i += LANES)
            store(x + i, (load(x + i) - high - low) * load(roots + i));
    }
}
