/* Products of panels that are in or near the cache. All run down the rows, so any number of columns
 * fills the vectors. */
#include "vector.h"

INLINE void fetch_piece(const char *piece, int rows) {
    for (int row = 0; row < rows; row += LM_PAD) __builtin_prefetch(piece + row * sizeof(double));
}

/* Adds sign a'b to `out`, for at most 4 columns of a and `width` of b. Past a panel's edge, its
 * first column stands in. On the diagonal a is b, and only the upper triangle is summed. */
INLINE void cross_tile(lm_panel a, lm_panel b, int rows, double sign, lm_panel out,
                       const char *fetch, int width, bool diagonal) {
    typedef double four __attribute__((vector_size(4 * sizeof(double))));
    vec sums[4 * 4] = {{0}};
    int height = diagonal ? width : 4;
    UNROLL for (int c = 0; c < width; c++) __builtin_prefetch(lm_column(out, c));
    for (int row = 0; row < rows; row += LANES) {
        vec y[4];
        __builtin_prefetch(fetch + row * sizeof(double));
        UNROLL for (int c = 0; c < width; c++) y[c] =
            held(load(lm_column(b, c < b.columns ? c : 0) + row));
        UNROLL for (int k = 0; k < height; k++) {
            vec x = diagonal ? y[k] : held(load(lm_column(a, k < a.columns ? k : 0) + row));
            UNROLL for (int c = diagonal ? k : 0; c < width; c++) sums[4 * c + k] += x * y[c];
        }
    }
    double totals[4 * 4];
    UNROLL for (int k = 0; k < 4 * width; k += LANES) store(totals + k, sum_each(sums + k));
    UNROLL for (int c = 0; c < width; c++) {
        if (c >= b.columns) break;
        double *to = lm_column(out, c);
        if (a.columns == 4) {
            four before, total;
            memcpy(&before, to, sizeof before);
            memcpy(&total, totals + 4 * c, sizeof total);
            total = before + sign * total;
            memcpy(to, &total, sizeof total);
        } else {
            UNROLL for (int k = 0; k < 3; k++) {
                if (k < a.columns) to[k] += sign * totals[4 * c + k];
            }
        }
    }
}

/* Up to 4 columns of each, by the quickest tiles that cover them. */
INLINE void cross_square(lm_panel a, lm_panel b, int rows, double sign, lm_panel out,
                         const char *fetch, bool diagonal) {
    if (diagonal && a.columns == 4) {
        cross_tile(a, b, rows, sign, out, fetch, 4, true);
    } else if (a.columns == 4 && b.columns == 4) {
        /* Given two tiles in a row, GCC runs out of AVX2's registers, and loses a third. */
        ROLLED for (int j = 0; j < 4; j += TILE) {
            cross_tile(a, lm_columns(b, j, TILE), rows, sign, lm_columns(out, j, TILE), fetch, TILE,
                       false);
        }
    } else if (diagonal) {
        cross_tile(a, b, rows, sign, out, fetch, 3, true);
    } else if (TILE == 4 && b.columns > 2) {
        cross_tile(a, b, rows, sign, out, fetch, 4, false);
    } else {
        for (int j = 0; j < b.columns; j += 2)
            cross_tile(a, lm_columns(b, j, b.columns - j), rows, sign, lm_columns(out, j, 2), fetch,
                       2, false);
    }
}

static void cross(lm_panel a, lm_panel b, int rows, double sign, lm_panel out, lm_ahead ahead) {
    /* A band of a's columns stays in the first-level cache while those of b stream past it. */
    enum { BAND_VALUES = SMALL_CACHES ? 2048 : 3072 };
    bool symmetric = a.data == b.data;
    int band = (int)lm_max(8, BAND_VALUES / lm_max(1, rows) / 4 * 4);
    if (2 * a.columns <= 3 * band) band = a.columns;
    int64_t tall = lm_ceil_div(a.columns, 4), due = 0;
    int64_t squares = tall * lm_ceil_div(b.columns, 4) - (symmetric ? tall * (tall - 1) / 2 : 0);
    for (int first = 0; first < a.columns; first += band) {
        for (int j = symmetric ? first : 0; j < b.columns; j += 4) {
            lm_panel right = lm_columns(b, j, (int)lm_min(4, b.columns - j));
            int64_t end = lm_min(lm_min(first + band, a.columns), symmetric ? j + 4 : a.columns);
            for (int i = first; i < end; i += 4) {
                lm_panel left = lm_columns(a, i, (int)lm_min(4, a.columns - i));
                /* Each square fetches a column as it goes: its even share of the pieces, or else
                 * one of b's next. */
                int next = (int)lm_min(j + 4 + (i - first) / 4 % 4, b.columns - 1);
                const char *fetch = (const char *)lm_column(b, next);
                for (due += ahead.count; due > squares; due -= squares)
                    fetch_piece(*ahead.pieces++, rows);
                if (due > 0) fetch = *ahead.pieces++, due -= squares;
                cross_square(left, right, rows, sign, lm_below(lm_columns(out, j, 4), i), fetch,
                             symmetric && i == j && left.columns == right.columns);
            }
        }
    }
}

/* Enough vectors of one column that no multiply-add waits for the one before it. */
enum { TALL_TILE = 8 };

/* `height` vectors of rows of `width` columns: sums = out + a b, or a b. */
INLINE void sum_tile(lm_panel a, lm_panel b, bool add, lm_panel out, vec sums[4][TALL_TILE],
                     int height, int width) {
    UNROLL for (int c = 0; c < width; c++) {
        UNROLL for (int k = 0; k < height; k++) sums[c][k] =
            add ? load(lm_column(out, c) + k * LANES) : (vec){0};
    }
    for (int i = a.columns - 1; i >= 0; i--) {
        vec x[TALL_TILE];
        UNROLL for (int k = 0; k < height; k++) {
            x[k] = load(lm_column(a, i) + k * LANES);
            if (width > 1) x[k] = held(x[k]);
        }
        UNROLL for (int c = 0; c < width; c++) {
            double multiple = lm_column(b, c)[i];
            UNROLL for (int k = 0; k < height; k++) sums[c][k] += x[k] * multiple;
        }
    }
}

INLINE void multiply_tile(lm_panel a, lm_panel b, int row, int j, bool add, lm_panel out,
                          int height, int width) {
    vec sums[4][TALL_TILE];
    out = lm_below(lm_columns(out, j, width), row);
    sum_tile(lm_below(a, row), lm_columns(b, j, width), add, out, sums, height, width);
    UNROLL for (int c = 0; c < width; c++) {
        UNROLL for (int k = 0; k < height; k++) store(lm_column(out, c) + k * LANES, sums[c][k]);
    }
}

INLINE void multiply_rows(lm_panel a, lm_panel b, int row, bool add, lm_panel out, int height) {
    int j = 0;
    for (; j + 4 <= out.columns; j += 4) multiply_tile(a, b, row, j, add, out, height, 4);
    for (; j < out.columns; j++) multiply_tile(a, b, row, j, add, out, height, 1);
}

static void multiply(lm_panel a, lm_panel b, int rows, bool add, lm_panel out) {
    int row = 0;
    for (; out.columns == 1 && row + TALL_TILE * LANES <= rows; row += TALL_TILE * LANES)
        multiply_tile(a, b, row, 0, add, out, TALL_TILE, 1);
    for (; row + TILE * LANES <= rows; row += TILE * LANES)
        multiply_rows(a, b, row, add, out, TILE);
    for (; row < rows; row += LANES) multiply_rows(a, b, row, add, out, 1);
}

INLINE void substitute_tile(lm_panel x, lm_panel b, int j, const double *scales, int height,
                            int width) {
    vec sums[4][TALL_TILE];
    lm_panel out = lm_columns(x, j, width);
    sum_tile(lm_columns(x, 0, j), lm_columns(b, j, width), true, out, sums, height, width);
    UNROLL for (int c = 0; c < width; c++) {
        UNROLL for (int k = 0; k < height; k++) {
            UNROLL for (int i = 0; i < c; i++) sums[c][k] +=
                sums[i][k] * lm_column(b, j + c)[j + i];
            if (scales) sums[c][k] *= scales[j + c];
            store(lm_column(out, c) + k * LANES, sums[c][k]);
        }
    }
}

/* Single columns go first, while they have the fewest before them. */
INLINE void substitute_rows(lm_panel x, lm_panel b, int j, const double *scales, int height) {
    for (; (x.columns - j) % 4; j++) substitute_tile(x, b, j, scales, height, 1);
    for (; j < x.columns; j += 4) substitute_tile(x, b, j, scales, height, 4);
}

static void substitute(lm_panel x, int rows, int first, lm_panel b, const double *scales) {
    int row = 0;
    for (; first + 1 == x.columns && row + TALL_TILE * LANES <= rows; row += TALL_TILE * LANES)
        substitute_tile(lm_below(x, row), b, first, scales, TALL_TILE, 1);
    for (; row + TILE * LANES <= rows; row += TILE * LANES)
        substitute_rows(lm_below(x, row), b, first, scales, TILE);
    for (; row < rows; row += LANES) substitute_rows(lm_below(x, row), b, first, scales, 1);
}
