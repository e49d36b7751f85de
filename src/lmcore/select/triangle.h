/* The Cholesky factor of a Gram matrix whose columns come and go. */
#ifndef LM_TRIANGLE_H
#define LM_TRIANGLE_H

#include "kernels/kernels.h"

/* Solves root' x = x for each column of x, which lies outside `root` (trsm). */
void lm_forward_substitute(lm_panel root, lm_panel x);

/* Deletes a column of the upper triangle, and restores its shape by rotations, which `effects`
 * undergoes too. Scratch: two doubles for each column. */
void lm_delete_column(lm_panel root, int column, double *effects, double *scratch);

#endif
