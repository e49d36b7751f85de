/* Sums, norms and rotations of a few whole columns. */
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

static void add_exactly(double *hi, double *lo, const double *x, int rows) {
    for (int i = 0; i < rows; i += LANES) {
        vec before = load(hi + i), term = load(x + i), sum = before + term;
        store(lo + i, load(lo + i) + lost_in_sum(before, term, sum));
        store(hi + i, sum);
    }
}

static void add_scaled(double *y, double multiple, const double *x, ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) store(y + i, load(y + i) + multiple * load(x + i));
    int rest = (int)(count - i);
    if (rest)
        store_first(y + i, load_first(y + i, rest) + multiple * load_first(x + i, rest), rest);
}

static void add_centred(const lm_centred_column terms[LM_ABREAST], int rows, double *sums) {
    enum { AHEAD = 128 };
    lm_centred_column own[LM_ABREAST]; /* a copy, which the stores cannot alias */
    UNROLL for (int k = 0; k < LM_ABREAST; k++) own[k] = terms[k];
    for (int i = 0; i < rows; i += LANES) {
        vec sum = load(sums + i);
        UNROLL for (int k = 0; k < LM_ABREAST; k++) {
            __builtin_prefetch(own[k].values + i + AHEAD);
            sum += (load(own[k].values + i) - own[k].centre) * own[k].slope;
        }
        store(sums + i, sum);
    }
}

/* Each term waits for the one before it, so narrow vectors go several at a time. */
static void add_centred_rows(const lm_centred_rows *given, int rows, double *sums) {
    enum { VECTORS = LM_PAD / LANES, LEAST_AHEAD = 512 };
    const lm_centred_rows x = *given; /* which the stores cannot alias */
    ptrdiff_t ahead = lm_max(LEAST_AHEAD, (ptrdiff_t)LM_PAD * x.width);
    for (ptrdiff_t i = 0; i < rows; i += LM_PAD) {
        const double *top = x.values + i * x.width, *next = top + ahead;
        vec sum[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = load(sums + i + v * LANES);
        for (int end = x.width; end > 0; end -= LANES) {
            int j = (int)lm_max(0, end - LANES);
            UNROLL for (int l = 0; l < LANES; l++) __builtin_prefetch(next + l * LM_PAD);
            next += LANES * LM_PAD;
            UNROLL for (int v = 0; v < VECTORS; v++) {
                vec tile[LANES];
                UNROLL for (int l = 0; l < LANES; l++) {
                    tile[l] = load(top + (v * LANES + l) * x.width + j) - load(x.centre + j);
                }
                transpose(tile);
                UNROLL for (int l = LANES - 1; l >= 0; l--) {
                    if (j + l < end) sum[v] += tile[l] * x.slopes[j + l];
                }
            }
        }
        UNROLL for (int v = 0; v < VECTORS; v++) store(sums + i + v * LANES, sum[v]);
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
