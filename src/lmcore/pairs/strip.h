/* A strip is a few columns, each reduced to its unit residual: what the basis leaves of it on the
 * rows where it is present, with 0 in its gaps and a length of 1. So it is orthogonal to the basis
 * over all the rows. The strip holds the residuals in full, and for sifting also in 16 bits. */
#ifndef LM_STRIP_H
#define LM_STRIP_H

#include "rows/block.h"

/* The most that rounding may have moved a unit residual, and the most of it that the rank rule
 * could take for noise. A column that is beyond either is doubtful. */
#define LM_RESIDUAL_ERROR 1e-5
#define LM_RESIDUAL_NOISE 1e-2

typedef struct {
    int columns;
    lm_block block;
    lm_slice *slices;
    int32_t *gaps; /* column j's are the rows gaps[starts[j] .. starts[j + 1]), in order */
    int64_t starts[LM_STRIP + 1];
    double lengths[LM_STRIP];  /* of the residuals, before they were made 1 */
    float leverages[LM_STRIP]; /* of each column's gaps, taken together: an upper bound */
    /* A bit for each column. Constant ones, among them the empty, are doubtful too. */
    uint64_t doubtful, constant;
} lm_strip;

static inline const double *lm_residual(const lm_strip *strip, int j) {
    return lm_column(lm_block_data(&strip->block), j);
}

static inline int lm_gap_count(const lm_strip *strip, int j) {
    return (int)(strip->starts[j + 1] - strip->starts[j]);
}

static inline const int32_t *lm_gaps(const lm_strip *strip, int j) {
    return strip->gaps + strip->starts[j];
}

/* Scratch for taking rows out of the basis, and of up to two more columns. */
typedef struct {
    lm_panel gathered, gram, powers[2], effects;
    double *lost;
} lm_downdate;

lm_downdate lm_downdate_new(lm_arena *arena, int rank);

/* Sets the upper triangle of work->gram to minus the cross product, over `rows`, of the basis and
 * the `extras` columns in `extra`. Returns a bound on those rows' leverage, which is the largest
 * eigenvalue of the basis's part of that product. */
double lm_cross_rows(lm_downdate *work, const lm_scan *scan, const double *const *extra, int extras,
                     const int32_t *rows, int count);

/* For up to `columns` columns. */
lm_strip lm_strip_new(lm_arena *arena, const lm_scan *scan, int columns);

/* Fills it from columns first .. first + count of the rows. */
lm_status lm_strip_load(lm_strip *strip, const lm_scan *scan, int first, int count,
                        lm_downdate *work, const lm_exec *exec);

#endif
