/* The steps of Golub-Kahan bidiagonalisation, which PLS and the singular vectors share.
 * A is the problem's matrix with its columns scaled. */
#ifndef LM_BIDIAGONAL_H
#define LM_BIDIAGONAL_H

#include "kernels/kernels.h"

/* One reading of the matrix makes both of a step's products. */
typedef struct {
    const lm_scaled *problem;
    int *heights;   /* under which a column and all before it are 0 */
    bool backwards; /* by turns, so that a reading starts with what the last left in cache */

    const double *score, *offset; /* the latter starts as zeros */
    double multiple;
    double *loading; /* gets A'score */
    double *weight;  /* gets that, less `multiple` times the offset */
    double *image;   /* gets A weight */
} lm_reading;

/* With room for the three outputs. */
lm_reading lm_reading_new(lm_arena *arena, const lm_scaled *problem);

lm_status lm_read(lm_reading *reading, const lm_exec *exec);

/* Makes x orthogonal to some orthonormal columns, and returns its length. It is quickest if x has
 * little of any but the last. */
double lm_orthogonalise(double *x, lm_panel basis, ptrdiff_t rows);

static inline void lm_divide(double *to, const double *from, double divisor, ptrdiff_t count) {
    double unit = 1 / divisor;
    for (ptrdiff_t i = 0; i < count; i++) to[i] = from[i] * unit;
}

#endif
