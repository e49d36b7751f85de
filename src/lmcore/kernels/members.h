/* Tiny members cannot fill a vector, so these kernels give each lane a member of its own.
 *
 * Moments of weight W, mean m and root R gain rows x_i of weights w_i by
 *     W+ = W + sum w_i,   m+ = (W m + sum w_i x_i) / W+,
 *     R+ = the triangle of the QR of [R; sqrt(w_i) (x_i - m+); sqrt(W) (m - m+)].
 * A lane that has fewer rows than others is padded with weights of 0. The mean is corrected by a
 * further pass, and kept as hi + lo. For both the update and the correction, see Chan, Golub and
 * LeVeque (1983), "Algorithms for computing the sample variance: analysis and recommendations",
 * Amer. Statist. 37, 242-247. */
#include "vector.h"

static void fill_lanes(const double *record, ptrdiff_t step, int columns, double *records) {
    ptrdiff_t m = columns, root = LM_COUNTS + 2 * m;
    for (ptrdiff_t e = 0; e < root; e++) store(records + e * LANES, splat(record[e * step]));
    for (ptrdiff_t j = 0; j < m; j++) {
        for (ptrdiff_t e = root + j * m; e <= root + j * m + j; e++)
            store(records + e * LANES, splat(record[e * step]));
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
INLINE void update_qr_lanes(vec *restrict root, int m, vec *rows, ptrdiff_t stride, int count) {
    for (ptrdiff_t j = 0; j < m; j++) {
        vec *restrict v = rows + j * stride, alpha = root[j * m + j], unscale = splat(1);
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
            vec *restrict x = rows + k * stride;
            vec step = (head * root[k * m + j] + dot_lanes(v, x, count)) * multiple;
            root[k * m + j] += step * head;
            _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) x[i] += step * v[i];
        }
    }
}

/* Rows i .. i + LANES of each lane's run, with a vector for each row. Past the end of a run they
 * mean nothing. */
INLINE void read_runs(const lm_runs *runs, const double *column, int i, vec tile[LANES]) {
    UNROLL for (int l = 0; l < LANES; l++) {
        int row = runs->starts[l] + i;
        mask is_before = lane_places() < runs->gap_start - row;
        tile[l] = load(column + row);
        if (runs->gap) tile[l] = choose(is_before, tile[l], load(column + row + runs->gap));
    }
    transpose(tile);
}

INLINE mask lengths_of(const lm_runs *runs, int *longest) {
    mask lengths;
    *longest = 0;
    UNROLL for (int l = 0; l < LANES; l++) {
        lengths[l] = runs->lengths[l];
        *longest = (int)lm_max(*longest, runs->lengths[l]);
    }
    return lengths;
}

/* Centres and weighs a column whose mean is near `rough`. Its last row is the old mean, hi + lo,
 * which becomes the new one. */
INLINE void centre_lanes(vec *restrict x, int count, const vec *roots, const vec *shares, vec rough,
                         vec *hi, vec *lo) {
    vec steps[2] = {shares[count - 1] * *lo};
    for (int i = 0; i < count; i += 2) {
        UNROLL for (int k = 0; k < 2; k++) steps[k] += shares[i + k] * (x[i + k] - rough);
    }
    vec step = steps[0] + steps[1], high = rough + step, low = step - (high - rough);
    /* Dropping what is only the step's own rounding makes a constant column's deviations 0. */
    low = choose((mask)(magnitude(low) > 2 * LM_LANE_ROWS * LM_EPSILON * magnitude(step)), low,
                 splat(0));
    for (int i = 0; i < count - 1; i++) x[i] = (x[i] - high - low) * roots[i];
    x[count - 1] = (x[count - 1] - high + *lo - low) * roots[count - 1];
    *hi = high;
    *lo = low;
}

/* Adds count - 1 rows of the runs, from row `first`, to moments of this weight, and returns their
 * new weight. The old mean takes the last place. */
INLINE vec add_some_rows(const lm_runs *runs, lm_panel rows, mask lengths, int first, int count,
                         vec weight, vec *hi, vec *restrict scratch) {
    ptrdiff_t m = rows.columns - 1, stride = count + 1;
    vec roots[LM_LANE_ROWS], shares[LM_LANE_ROWS], tile[LANES], *lo = hi + m;
    for (int i = 0; i < count; i += LANES) {
        read_runs(runs, rows.data, first + i, tile);
        UNROLL for (int k = 0; k < LANES; k++) roots[i + k] =
            choose(lengths > first + i + k, tile[k], splat(0));
    }
    roots[count - 1] = root_of(weight);
    weight = dot_lanes(roots, roots, count);
    vec unit = choose((mask)(weight > 0), 1 / weight, splat(0));
    for (int i = 0; i < count; i++) shares[i] = roots[i] * unit * roots[i];
    for (ptrdiff_t j = 0; j < m; j++) {
        vec *x = scratch + j * stride, sums[2] = {{0}};
        for (int i = 0; i < count; i += LANES) {
            read_runs(runs, lm_column(rows, (int)j + 1), first + i, tile);
            if (i + LANES == count) tile[LANES - 1] = hi[j];
            UNROLL for (int k = 0; k < LANES; k++) {
                x[i + k] = choose((mask)(roots[i + k] > 0), tile[k], splat(0));
                sums[k % 2] += shares[i + k] * x[i + k];
            }
        }
        centre_lanes(x, count, roots, shares, sums[0] + sums[1], hi + j, lo + j);
    }
    update_qr_lanes(lo + m, (int)m, scratch, stride, count);
    return weight;
}

static void add_runs(const lm_runs *given, lm_panel rows, double *records, double *scratch) {
    const lm_runs runs = *given; /* which the stores cannot alias */
    vec *hi = (vec *)records + LM_COUNTS, weight = load(records + LM_WEIGHT * LANES);
    int longest;
    mask lengths = lengths_of(&runs, &longest);
    for (int first = 0, count; first < longest; first += count - 1) {
        count = (int)lm_min(LM_LANE_ROWS, (longest - first) / LANES * LANES + LANES);
        /* With a constant count, a column stays in registers. */
        weight =
            count == LANES
                ? add_some_rows(&runs, rows, lengths, first, LANES, weight, hi, (vec *)scratch)
                : add_some_rows(&runs, rows, lengths, first, count, weight, hi, (vec *)scratch);
    }
}

static void count_runs(const lm_runs *given, lm_panel counts, double *records) {
    const lm_runs runs = *given;
    int longest;
    mask lengths = lengths_of(&runs, &longest);
    vec *totals = (vec *)records, tile[LANES];
    if (!counts.data) {
        totals[LM_NOBS] += __builtin_convertvector(lengths, vec);
        totals[LM_WEIGHT] += __builtin_convertvector(lengths, vec);
        return;
    }
    for (int c = 0; c < LM_COUNTS; c++) {
        vec sum = {0};
        for (int i = 0; i < longest; i += LANES) {
            read_runs(&runs, lm_column(counts, c), i, tile);
            UNROLL for (int k = 0; k < LANES; k++) sum +=
                choose(lengths > i + k, tile[k], splat(0));
        }
        totals[c] += sum;
    }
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
            /* Most batches have no use for some counts, whose pages are then never touched. */
            if (e < LM_COUNTS && !bits_of((mask)(entry != 0))) continue;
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
