/* Factorisations of matrices too large for cache, by products, on all the threads. */
#ifndef LM_BLOCKED_H
#define LM_BLOCKED_H

#include "kernels/kernels.h"

/* With fewer columns than this, the unblocked forms are as fast. */
enum { LM_BLOCKED_COLUMNS = 128 };

/* Householder QR in place, with each reflection's vector under its diagonal entry (geqrf). There
 * are at least as many rows as columns. Zeros at the feet of the leading columns cost nothing.
 * `taus` may be NULL. */
lm_status lm_blocked_qr(lm_panel a, int rows, double *taus, const lm_exec *exec);

/* Writes only the triangle of that QR to `root`, with zeros under it, and destroys `a`. */
lm_status lm_triangle_of(lm_panel a, int rows, lm_panel root, const lm_exec *exec);

/* Writes the upper triangle of the inverse of an upper triangle (trtri). A pivot of 0 gives a
 * column of zeros. No column depends on a later one. */
lm_status lm_blocked_inverse(lm_panel root, lm_panel inverse, const lm_exec *exec);

/* Adds a'a to the upper triangle of `gram` (syrk). It spoils some entries just under the diagonal,
 * which lm_blocked_cholesky zeroes. */
lm_status lm_blocked_gram(lm_panel a, int rows, lm_panel gram, const lm_exec *exec);

/* Replaces the upper triangle of a Gram matrix by its Cholesky factor (potrf).
 * It gives up, and clears `*done`, at a pivot under its entry in `least`. For all but the last
 * column that must be far above rounding, since the diagonal blocks are inverted. */
lm_status lm_blocked_cholesky(lm_panel gram, const double *least, bool *done, const lm_exec *exec);

/* How many columns a thread should take at a time in one pass over a matrix: a few huge pages, so
 * that two threads seldom fault in the same one, unless that would leave some idle. */
static inline int lm_columns_per_run(int columns, int64_t rows, const lm_exec *exec) {
    enum { VALUES = 1 << 20 };
    return 1 + (int)lm_min(VALUES / (rows + 1), columns / (4 * exec->threads));
}

/* Calls `visit` for each of so many columns, whose `rows` values it reads or writes once. */
lm_status lm_each_column(int columns, int64_t rows, void (*visit)(void *context, int column),
                         void *context, const lm_exec *exec);

/* A panel whose stride is padded, and spreads its columns over the cache's sets. */
static inline lm_panel lm_panel_new(lm_arena *arena, int64_t rows, int columns) {
    ptrdiff_t stride = lm_padded(rows) | LM_PAD;
    return (lm_panel){lm_doubles(arena, stride * columns), stride, columns};
}

/* A column's length without the zeros at its foot, but at least `least`. */
static inline int lm_height(const double *column, int rows, int least) {
    while (rows > least && column[rows - 1] == 0) rows--;
    return rows;
}

#endif
