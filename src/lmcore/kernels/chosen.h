/* Products with some columns of a matrix, which are read where they lie. The lanes run across the
 * other side, so short columns, at any alignment, cost no more for each row than long ones. */
#include "vector.h"

enum { CHOSEN_WIDTH = 2 * TILE, CHOSEN_STRETCH = 128 };

/* Adds the products over rows first .. end, with two vectors of each row of `turned`. Each row
 * also fetches a line from one of the `next` columns. */
INLINE void chosen_tile(const double *const *left, const double *const *next, int first, int end,
                        const double *turned, lm_panel out) {
    vec sums[CHOSEN_WIDTH][2] = {{{0}}};
    for (ptrdiff_t i = first; i < end; i++) {
        vec low = held(load(turned + i * LM_ACROSS));
        vec high = held(load(turned + i * LM_ACROSS + LANES));
        __builtin_prefetch(next[i & (CHOSEN_WIDTH - 1)] + i, 0, 2);
        UNROLL for (int k = 0; k < CHOSEN_WIDTH; k++) {
            sums[k][0] += low * left[k][i];
            sums[k][1] += high * left[k][i];
        }
    }
    UNROLL for (int k = 0; k < CHOSEN_WIDTH; k++) {
        if (k >= out.columns) break;
        double *to = lm_column(out, k);
        store(to, load(to) + sums[k][0]);
        store(to + LANES, load(to + LANES) + sums[k][1]);
    }
}

/* Past the list's end, its last column stands in. */
static void cross_chosen(lm_piece a, const int *columns, int rows, lm_panel turned, int width,
                         lm_panel out) {
    for (int j = 0; j < out.columns; j += CHOSEN_WIDTH) {
        const double *left[2 * CHOSEN_WIDTH];
        UNROLL for (int k = 0; k < 2 * CHOSEN_WIDTH; k++) left[k] =
            a.data + a.stride * columns[lm_min(j + k, out.columns - 1)];
        for (int row = 0; row < rows; row += CHOSEN_STRETCH) {
            int end = (int)lm_min(row + CHOSEN_STRETCH, rows);
            for (int c = 0; c < width; c += 2 * LANES)
                chosen_tile(left, left + CHOSEN_WIDTH, row, end,
                            lm_column(turned, c / LM_ACROSS) + c % LM_ACROSS,
                            lm_below(lm_columns(out, j, out.columns - j), c));
        }
    }
}
