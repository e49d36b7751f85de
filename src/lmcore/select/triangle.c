#include "triangle.h"

void lm_forward_substitute(lm_panel root, lm_panel x) {
    for (int top = 0; top < root.columns; top += LM_PAD) {
        lm_panel band = lm_columns(root, top, (int)lm_min(LM_PAD, root.columns - top));
        if (top > 0) lm_kernel->cross(band, x, top, -1, lm_below(x, top), (lm_ahead){0});
        for (int i = 0; i < band.columns; i++) {
            const double *column = lm_column(band, i) + top;
            double unit = 1 / column[i];
            for (int c = 0; c < x.columns; c++) {
                double *rest = lm_column(x, c) + top;
                rest[i] = (rest[i] - lm_dot(column, rest, i)) * unit;
            }
        }
    }
}

/* Applies rotation i, of rows i and i + 1, for i from `first` to `end`. */
static void rotate_down(lm_panel x, const double *rotations, int first, int end) {
    if (first < end) lm_kernel->rotate_down(lm_below(x, first), rotations + 2 * first, end - first);
}

void lm_delete_column(lm_panel root, int column, double *effects, double *rotations) {
    int last = root.columns - 1;
    for (int first = column; first < last; first += LM_PAD) {
        int end = (int)lm_min(first + LM_PAD, last);
        for (int j = first; j < end; j++)
            lm_copy(lm_column(root, j), lm_column(root, j + 1), j + 2);
        rotate_down(lm_columns(root, first, end - first), rotations, column, first);
        for (int i = first; i < end; i++) {
            double *pair = lm_column(root, i) + i, length = lm_norm(pair, 2);
            double cosine = pair[0] / length, sine = pair[1] / length;
            rotations[2 * i] = cosine;
            rotations[2 * i + 1] = sine;
            for (int j = i; j < end; j++, pair += root.stride) {
                double upper = pair[0], lower = pair[1];
                pair[0] = cosine * upper + sine * lower;
                pair[1] = cosine * lower - sine * upper;
            }
        }
    }
    rotate_down((lm_panel){effects, 0, 1}, rotations, column, last);
}
