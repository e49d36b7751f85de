/* Products of vectors and of panels. All run down the rows, so any number of columns fills the
 * vectors. */
#include "vector.h"

INLINE double short_dot(const double *x, const double *y, ptrdiff_t count) {
    vec sums[4] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        UNROLL for (int k = 0; k < 4; k++) sums[k] +=
            load(x + i + k * LANES) * load(y + i + k * LANES);
    }
    for (; i + LANES <= count; i += LANES) sums[0] += load(x + i) * load(y + i);
    int rest = (int)(count - i);
    if (rest) sums[1] += load_first(x + i, rest) * load_first(y + i, rest);
    return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* Rounding grows with the length of a plain sum, fastest where its terms are alike. */
enum { LONGEST_SUM = 128 * LANES };

static double long_dot(const double *x, const double *y, ptrdiff_t count) {
    double hi = 0, lo = 0;
    for (ptrdiff_t i = 0; i < count; i += LONGEST_SUM)
        lm_add_exactly(&hi, &lo, short_dot(x + i, y + i, lm_min(LONGEST_SUM, count - i)));
    return isfinite(hi) ? hi + lo : hi;
}

static inline double dot(const double *x, const double *y, ptrdiff_t count) {
    return count <= LONGEST_SUM ? short_dot(x, y, count) : long_dot(x, y, count);
}

static void add_scaled(double *y, double multiple, const double *x, ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) store(y + i, load(y + i) + multiple * load(x + i));
    int rest = (int)(count - i);
    if (rest)
        store_first(y + i, load_first(y + i, rest) + multiple * load_first(x + i, rest), rest);
}

/* Past a panel's edge, its last column stands in. */
static void dots_and_add(lm_panel x, const double *z, double *dots, lm_panel w,
                         const double *multiples, double *y, ptrdiff_t count) {
    const double *read[LM_ABREAST], *added[LM_ABREAST];
    vec sums[LM_ABREAST] = {{0}}, by[LM_ABREAST];
    UNROLL for (int k = 0; k < LM_ABREAST; k++) {
        read[k] = lm_column(x, (int)lm_min(k, x.columns - 1));
        added[k] = lm_column(w, (int)lm_min(k, w.columns - 1));
        by[k] = splat(k < w.columns ? multiples[k] : 0);
    }
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec shared = held(load(z + i)), total = load(y + i);
        UNROLL for (int k = 0; k < LM_ABREAST; k++) {
            __builtin_prefetch(read[k] + i + LM_ABREAST * x.stride);
            sums[k] += load(read[k] + i) * shared;
            total += by[k] * load(added[k] + i);
        }
        store(y + i, total);
    }
    int rest = (int)(count - i);
    if (rest) {
        vec shared = load_first(z + i, rest), total = load_first(y + i, rest);
        UNROLL for (int k = 0; k < LM_ABREAST; k++) {
            sums[k] += load_first(read[k] + i, rest) * shared;
            total += by[k] * load_first(added[k] + i, rest);
        }
        store_first(y + i, total, rest);
    }
    UNROLL for (int k = 0; k < LM_ABREAST; k++) {
        if (k < x.columns) dots[k] = sum_of(sums[k]);
    }
}

static void rotate(double *x, double *y, ptrdiff_t count, double cosine, double sine) {
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec a = load(x + i), b = load(y + i);
        store(x + i, cosine * a + sine * b);
        store(y + i, cosine * b - sine * a);
    }
    int rest = (int)(count - i);
    if (!rest) return;
    vec a = load_first(x + i, rest), b = load_first(y + i, rest);
    store_first(x + i, cosine * a + sine * b, rest);
    store_first(y + i, cosine * b - sine * a, rest);
}

/* Each rotation waits for the one before it, so a tile is turned to give each column a lane. Past
 * the panel's edge, its last column stands in, and is written again with the same values. */
static void rotate_down(lm_panel x, const double *rotations, int count) {
    for (int j = 0; j < x.columns; j += LANES) {
        double *columns[LANES];
        vec upper = {0}, tile[LANES];
        UNROLL for (int l = 0; l < LANES; l++) {
            columns[l] = lm_column(x, (int)lm_min(j + l, x.columns - 1));
            upper[l] = columns[l][0];
        }
        for (int i = 0; i < count; i += LANES) {
            int rows = (int)lm_min(LANES, count - i);
            UNROLL for (int l = 0; l < LANES; l++) tile[l] =
                rows == LANES ? load(columns[l] + i + 1) : load_first(columns[l] + i + 1, rows);
            transpose(tile);
            UNROLL for (int r = 0; r < LANES; r++) {
                if (r >= rows) break;
                double cosine = rotations[2 * (i + r)], sine = rotations[2 * (i + r) + 1];
                vec lower = tile[r];
                tile[r] = cosine * upper + sine * lower;
                upper = cosine * lower - sine * upper;
            }
            transpose(tile);
            UNROLL for (int l = 0; l < LANES; l++) {
                if (rows == LANES)
                    store(columns[l] + i, tile[l]);
                else
                    store_first(columns[l] + i, tile[l], rows);
            }
        }
        UNROLL for (int l = 0; l < LANES; l++) columns[l][count] = upper[l];
    }
}

static double scaled_norm(const double *x, ptrdiff_t count) {
    double squares = 0, largest = 0;
    mask bits = {0};
    ptrdiff_t whole = count - count % LANES;
    for (ptrdiff_t i = 0; i < whole; i += LANES) bits |= (mask)load(x + i);
    bits |= (mask)load_first(x + whole, (int)(count - whole));
    if (!bits_of((bits & INT64_MAX) != 0)) return 0;
    for (ptrdiff_t i = 0; i < count; i++) largest = lm_greater(largest, fabs(x[i]));
    double scale = lm_unit_scale(largest);
    for (ptrdiff_t i = 0; i < count; i++) squares += lm_square(x[i] * scale);
    return sqrt(squares) / scale;
}

/* Adds a[:, i .. i + 4)' b[:, j .. j + width) to `out`. Past a panel's edge, its last column
 * stands in. On the diagonal the two sides share their loads. */
INLINE void cross_tile(lm_panel a, int i, lm_panel b, int j, int rows, double sign, lm_panel out,
                       const char *fetch, int width, bool diagonal) {
    const double *left[4], *right[TILE];
    UNROLL for (int k = 0; k < 4; k++) left[k] = lm_column(a, (int)lm_min(i + k, a.columns - 1));
    UNROLL for (int k = 0; k < width; k++) right[k] =
        diagonal ? left[k] : lm_column(b, (int)lm_min(j + k, b.columns - 1));
    vec sums[4 * TILE] = {{0}};
    for (int row = 0; row < rows; row += LANES) {
        vec x[4];
        if (fetch) __builtin_prefetch(fetch + row * sizeof(double));
        UNROLL for (int k = 0; k < 4; k++) x[k] = held(load(left[k] + row));
        UNROLL for (int c = 0; c < width; c++) {
            vec y = diagonal ? x[c] : held(load(right[c] + row));
            UNROLL for (int k = 0; k < 4; k++) {
                if (!diagonal || k <= c) sums[4 * c + k] += x[k] * y;
            }
        }
    }
    double totals[4 * TILE];
    UNROLL for (int k = 0; k < 4 * width; k += LANES) store(totals + k, sign * sum_each(sums + k));
    UNROLL for (int c = 0; c < width; c++) {
        if (j + c >= b.columns) break;
        double *restrict to = lm_column(out, j + c) + i;
        if (i + 4 <= a.columns) {
            UNROLL for (int k = 0; k < 4; k++) to[k] += totals[4 * c + k];
        } else {
            for (int k = 0; i + k < a.columns; k++) to[k] += totals[4 * c + k];
        }
    }
}

static void cross(lm_panel a, lm_panel b, int rows, double sign, lm_panel out, lm_ahead ahead) {
    bool symmetric = a.data == b.data;
    int band = (int)lm_max(4, lm_kernel->cached_doubles / (rows + 1) / 4 * 4); /* of a's columns */
    int64_t tiles = lm_ceil_div(a.columns, 4) * lm_ceil_div(b.columns, TILE) / (1 + symmetric) + 1,
            due = 0;
    int fetched = 0;
    for (int first = 0; first < a.columns; first += band) {
        for (int j = symmetric ? first : 0; j < b.columns; j += TILE) {
            int64_t end = lm_min(lm_min(first + band, a.columns), symmetric ? j + TILE : a.columns);
            for (int i = first; i < end; i += 4) {
                due += ahead.count; /* spread evenly over the tiles */
                const char *fetch =
                    fetched < ahead.count && fetched * tiles < due ? ahead.pieces[fetched++] : NULL;
                if (symmetric && i == j && j + TILE <= a.columns)
                    cross_tile(a, i, b, j, rows, sign, out, fetch, TILE, true);
                else if (b.columns - j <= 2)
                    cross_tile(a, i, b, j, rows, sign, out, fetch, 2, false);
                else
                    cross_tile(a, i, b, j, rows, sign, out, fetch, TILE, false);
            }
        }
    }
}

/* `height` vectors of rows, from `row`, of `width` output columns, from `j`. */
INLINE void multiply_tile(lm_panel a, lm_panel b, int row, int j, bool add, lm_panel out,
                          int height, int width) {
    vec sums[4][4];
    UNROLL for (int c = 0; c < width; c++) {
        UNROLL for (int k = 0; k < height; k++) sums[c][k] =
            add ? load(lm_column(out, j + c) + row + k * LANES) : (vec){0};
    }
    for (int i = 0; i < a.columns; i++) {
        vec x[4];
        UNROLL for (int k = 0; k < height; k++) x[k] =
            held(load(lm_column(a, i) + row + k * LANES));
        UNROLL for (int c = 0; c < width; c++) {
            double multiple = lm_column(b, j + c)[i];
            UNROLL for (int k = 0; k < height; k++) sums[c][k] += x[k] * multiple;
        }
    }
    UNROLL for (int c = 0; c < width; c++) {
        UNROLL for (int k = 0; k < height; k++)
            store(lm_column(out, j + c) + row + k * LANES, sums[c][k]);
    }
}

INLINE void multiply_rows(lm_panel a, lm_panel b, int row, bool add, lm_panel out, int height) {
    int j = 0;
    for (; j + 4 <= out.columns; j += 4) multiply_tile(a, b, row, j, add, out, height, 4);
    for (; j < out.columns; j++) multiply_tile(a, b, row, j, add, out, height, 1);
}

static void multiply(lm_panel a, lm_panel b, int rows, bool add, lm_panel out) {
    int row = 0;
    for (; row + TILE * LANES <= rows; row += TILE * LANES)
        multiply_rows(a, b, row, add, out, TILE);
    for (; row < rows; row += LANES) multiply_rows(a, b, row, add, out, 1);
}
