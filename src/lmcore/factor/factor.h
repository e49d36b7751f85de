/* One factor in contiguous memory, and the ways to grow it. */
#ifndef LM_FACTOR_H
#define LM_FACTOR_H

#include "rows/block.h"

typedef struct {
    double *counts, *hi, *lo; /* `counts` is also the start of the record */
    lm_panel root;            /* whose stride is the depth */
} lm_factor;

static inline int64_t lm_record_size(int columns, int depth) {
    return LM_COUNTS + (int64_t)columns * (2 + depth);
}

static inline lm_factor lm_factor_at(double *record, int columns, int depth) {
    double *hi = record + LM_COUNTS, *lo = hi + columns;
    return (lm_factor){record, hi, lo, {lo + columns, depth, columns}};
}

/* The factor of no rows. */
lm_factor lm_factor_new(lm_arena *arena, int columns, int depth);
void lm_factor_clear(lm_factor factor);
void lm_factor_copy(lm_factor to, lm_factor from);
bool lm_factor_is_finite(lm_factor factor);

/* Where to work on a member of a batch: in place if it is the only one, else in scratch. */
lm_factor lm_member_buffer(lm_arena *arena, const lm_factors *batch);
void lm_member_get(const lm_factors *batch, int64_t member, lm_factor buffer);
void lm_member_put(const lm_factors *batch, int64_t member, lm_factor buffer);

/* For members that cost `each` multiply-adds: whole cache lines of a batch, and a short task. */
static inline int64_t lm_members_per_task(double each) {
    return lm_padded(1 + (int64_t)(2e6 / each));
}

/* What growing a square factor needs. */
typedef struct {
    lm_block block;
    double *hi, *lo;
} lm_workspace;

lm_workspace lm_workspace_new(lm_arena *arena, int columns, int capacity);

/* Takes other rows into self's counts and means. `row` gets what the root must then gain, beside
 * those rows' own root: the difference of the means times sqrt(w1 w2 / (w1 + w2)). */
void lm_merge_means(lm_factor self, const double *counts, const double *hi, const double *lo,
                    lm_panel row);

/* Rotates the root `other`, or its columns `picks`, and the row `top` into a square root. `picks`
 * and `top` may be NULL. */
lm_status lm_root_add(lm_panel root, lm_panel other, const int64_t *picks, const double *top,
                      lm_workspace *space, const lm_exec *exec);

/* Adds rows first .. end to a square factor by Householder QR, which suits any data. */
lm_status lm_factor_add_rows(lm_factor self, const lm_rows *rows, int64_t first, int64_t end,
                             lm_workspace *space, const lm_exec *exec);

/* Adds the rows summarised by `other` to a square factor. O(m^3). */
lm_status lm_factor_merge(lm_factor self, lm_factor other, lm_workspace *space,
                          const lm_exec *exec);

/* The square factor of rows first .. end, by the fastest accurate route. `out` comes cleared.
 * `space` may be NULL; it saves small inputs from allocating. */
lm_status lm_factor_rows(lm_factor out, const lm_rows *rows, int64_t first, int64_t end,
                         lm_workspace *space, const lm_exec *exec);

/* As that, by Cholesky QR. Sets `*done` only if the result is as accurate as Householder's. */
lm_status lm_cholesky_qr(lm_factor out, const lm_rows *rows, int64_t first, int64_t end, bool *done,
                         const lm_exec *exec);

/* The factor of depth count - 1 of rows that are no more than the columns. */
lm_status lm_centre_rows(lm_factor out, const lm_rows *rows, const lm_exec *exec);

#endif
