/* Small dense triangles, for Cholesky QR. */
#ifndef LM_CHOLESKY_H
#define LM_CHOLESKY_H

#include "kernels/kernels.h"

/* The most that a Gram matrix may magnify rounding, if its factor is to be a root. */
#define LM_MOST_MAGNIFICATION 256.0
/* A column is reduced by the earlier ones if they leave less than this share of its length. */
#define LM_REDUCE_BELOW 0.25

/* Replaces the upper triangle of a Gram matrix by its Cholesky factor, and zeroes the rest. A pivot
 * that rounding has swamped gets a zero row, and in `lost` the most that its length could be; for
 * the others `lost` is 0. Otherwise as LAPACK's potrf. */
lm_status lm_cholesky(lm_panel gram, double *lost, const lm_exec *exec);

/* Solves root' x = x, where the first `known` entries are solved already (trsv). */
void lm_solve_forward(lm_panel root, int known, double *x);

/* Solves root[:count, :count] x = x, taking as 0 the unknowns whose pivot is 0 (trsv). */
void lm_back_substitute(lm_panel root, int count, double *x);

/* Estimates how much the Gram matrix of `root`, with its columns divided by `norms`, magnifies
 * errors: the norm of its inverse, leaving out zero pivots (as in pocon). `work` holds a column. */
double lm_magnification(lm_panel root, const double *norms, double *work);

#endif
