#include "cholesky.h"

#include "parallel.h"

/* A squared pivot under this share of its diagonal entry has no digits to rely on. */
static const double SWAMPED = 1e-12;

lm_status lm_cholesky(lm_panel gram, double *lost, const lm_exec *exec) {
    int m = gram.columns;
    for (int j = 0; j < m; j++) lost[j] = lm_column(gram, j)[j];
    for (int top = 0; top < m; top += LM_PAD) {
        if (m - top > 256) LM_TRY(lm_check(exec));
        int height = (int)lm_min(LM_PAD, m - top);
        lm_panel right = lm_columns(gram, top, m - top);
        lm_panel band = {right.data + top, gram.stride, m - top};
        if (top > 0)
            lm_kernel->cross(lm_columns(gram, top, height), right, top, -1, band, (lm_ahead){0});
        for (int i = 0; i < height; i++) {
            double *pivot = lm_column(band, i), diagonal = lost[top + i], square = pivot[i];
            for (int l = 0; l < i; l++) square -= pivot[l] * pivot[l];
            bool sound = square > SWAMPED * diagonal;
            lost[top + i] = sound ? 0 : sqrt(lm_greater(square, 0) + 64 * LM_EPSILON * diagonal);
            pivot[i] = sound ? sqrt(square) : 0;
            double unit = sound ? 1 / pivot[i] : 0;
            for (int k = i + 1; k < band.columns; k++) {
                double *x = lm_column(band, k), sum = x[i];
                for (int l = 0; l < i; l++) sum -= pivot[l] * x[l];
                x[i] = sum * unit;
            }
        }
    }
    for (int j = 0; j < m; j++) lm_zero(lm_column(gram, j) + j + 1, m - j - 1);
    return LM_OK;
}

void lm_solve_forward(lm_panel root, int known, double *x) {
    for (int i = known; i < root.columns; i++) {
        const double *column = lm_column(root, i);
        x[i] = (x[i] - lm_dot(column, x, i)) / column[i];
    }
}

void lm_back_substitute(lm_panel root, int count, double *x) {
    /* Within a band each unknown waits only for the one before it. The rows above go by vectors. */
    enum { BAND = 16 };
    for (int end = count, top; end > 0; end = top) {
        top = (int)lm_max(0, end - BAND);
        for (int j = end - 1; j >= top; j--) {
            double rest = x[j], pivot = lm_column(root, j)[j];
            for (int k = end - 1; k > j; k--) rest -= lm_column(root, k)[j] * x[k];
            x[j] = pivot == 0 ? 0 : rest / pivot;
        }
        for (int j = top; top > 0 && j < end; j++) lm_add_scaled(x, -x[j], lm_column(root, j), top);
    }
}

double lm_magnification(lm_panel root, const double *norms, double *x) {
    enum { ROUNDS = 2 };
    int m = root.columns;
    double largest = 1;
    lm_zero(x, m);
    /* Inverse iteration. The first right-hand side takes whichever signs make the solution grow. */
    for (int round = 0; round < ROUNDS; round++) {
        double before = round ? lm_norm(x, m) : sqrt(m);
        for (int j = 0; j < m; j++) {
            const double *column = lm_column(root, j);
            if (column[j] == 0) continue;
            double known = lm_dot(column, x, j);
            double side = round ? x[j] : -copysign(1, known);
            x[j] = (side * norms[j] - known) / column[j];
            largest = lm_greater(largest, lm_square(norms[j] / column[j]));
        }
        lm_back_substitute(root, m, x);
        for (int j = 0; j < m; j++) x[j] *= norms[j];
        largest = lm_greater(largest, lm_norm(x, m) / before);
    }
    return largest;
}
