/* The rank rule, and a QR factorisation that applies it as columns arrive.
 *
 * Let r be the length of what the kept columns leave of a new one, c the coefficients of that fit,
 * s the centred lengths, and u a the uncentred lengths times the columns' roundoff. The column is
 * aliased if  r <= 4 u a + min(cap s, 4 |c_i u_i a_i| + 1024 eps |(c_i s_i, s)|).
 * A response is fitted exactly if it passes the same test with every u = eps. */
#ifndef LM_RANK_H
#define LM_RANK_H

#include "moments.h"

lm_lengths lm_lengths_of(lm_moments moments, int j, double roundoff);

/* Those of each of a problem's predictors, on all the threads. */
lm_status lm_measure_predictors(const lm_problem *problem, lm_moments moments, lm_lengths *lengths,
                                const lm_exec *exec);

/* Writes column j of the root, scaled, to `out`. */
static inline void lm_scale_column(lm_moments moments, int j, lm_lengths lengths, double *out) {
    const double *column = lm_column(moments.root, j);
    for (ptrdiff_t i = 0; i < moments.root.stride; i++) out[i] = column[i] * lengths.scale;
}

static inline lm_lengths lm_scaled_column(lm_moments moments, int j, double roundoff, double *out) {
    lm_lengths lengths = lm_lengths_of(moments, j, roundoff);
    lm_scale_column(moments, j, lengths, out);
    return lengths;
}

/* A length under which a column is aliased, whatever the columns before it are. */
static inline double lm_least_noise(lm_lengths x) {
    return LM_STORED_MARGIN * x.roundoff * x.uncentred + LM_ARITHMETIC_NOISE * x.centred;
}

/* A length over which it is kept, whatever they are. */
static inline double lm_most_noise(lm_lengths x) {
    return LM_STORED_MARGIN * x.roundoff * x.uncentred + LM_ALIAS_CAP * x.centred;
}

/* Likewise, if it must also keep a share `tol` of its length. */
static inline double lm_sure_length(lm_lengths x, double tol) {
    return lm_greater(lm_most_noise(x), tol * x.centred);
}

typedef struct {
    int depth, capacity;
    int rank;  /* lowering it takes the latest columns out again */
    int limit; /* the most columns that the rows can tell apart */
    double tol;
    lm_panel columns; /* R, with each reflection's vector under its diagonal entry */
    lm_panel inverse; /* of R */
    double *taus;
    int *heights; /* the rows below which each reflection does nothing */
    lm_lengths *lengths;
    double *coef; /* of the column last pushed or fitted, on the scaled columns */
    double noise; /* the threshold that it was held to */
} lm_qr;

lm_qr lm_qr_new(lm_arena *arena, int depth, int capacity);

/* Empties it, for the columns of moments with `nobs` rows. */
void lm_qr_start(lm_qr *qr, const lm_problem *problem, double nobs);

/* Applies the reflections of the kept columns `first` and later to each column of x (ormqr). */
void lm_qr_rotate(const lm_qr *qr, int first, lm_panel x);

/* Undoes the reflections of the first `count` of them, on one column. */
void lm_qr_rotate_back(const lm_qr *qr, int count, double *x);

/* Keeps a rotated column, unless it is aliased: one step of geqr2, and one of trti2. */
bool lm_qr_push(lm_qr *qr, const double *column, lm_lengths lengths);

/* The coefficients of rotated columns on those that are kept (trmm). */
void lm_qr_coefficients(const lm_qr *qr, lm_panel x, lm_panel coef);

/* As lm_qr_push, given the column's coefficients from when only `known` columns were kept. */
bool lm_qr_push_from(lm_qr *qr, const double *column, lm_lengths lengths, const double *coef,
                     int known);

/* Keeps as many as it can of the first `count` columns, stopping at one that is aliased. They and
 * their lengths are in place in an empty `qr`, which factors them all at once. `noise`, unless it
 * is NULL, gets the threshold that each was held to. */
lm_status lm_qr_push_leading(lm_qr *qr, int count, bool is_triangle, double *noise,
                             const lm_exec *exec);

/* Fits a rotated response, and returns the length of its residual: 0 if the fit is exact. */
double lm_qr_fit(lm_qr *qr, const double *response, lm_lengths lengths);

#endif
