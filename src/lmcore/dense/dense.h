/* The parts of a singular value decomposition. */
#ifndef LM_DENSE_H
#define LM_DENSE_H

#include "kernels/kernels.h"

/* The kernel's gemm, shared among the threads. */
lm_status lm_gemm(const lm_product *product, const lm_exec *exec);

/* The singular values, in no order, and the right singular vectors of an upper bidiagonal matrix
 * whose norm is near 1 (bdsdc). `vectors` is square. `spare` is scratch of twice as many columns,
 * with padded rows. */
lm_status lm_bidiagonal_svd(const double *diagonal, const double *above, double *values,
                            lm_panel vectors, lm_panel spare, const lm_exec *exec);

#endif
