/* The rank rule takes columns one at a time, which is slow for many. So those that it is likely to
 * keep are factored together, by blocks, and held to it afterwards. */
#ifndef LM_GUESS_H
#define LM_GUESS_H

#include "rank.h"

typedef struct {
    const lm_problem *problem;
    lm_moments moments;
    lm_qr *qr;     /* started */
    int *kept;     /* gets the predictor behind each of its columns */
    double *noise; /* as for lm_qr_push_leading */
} lm_guess;

/* Fills the QR with the likely predictors, in order, up to the first that fails the rule. Those
 * that were passed over have not been held to it. If every column of a triangle is kept, the QR's
 * `columns` may be left pointing at the root, and must be restored before it is started again. */
lm_status lm_push_guess(lm_guess guess, const lm_exec *exec);

#endif
