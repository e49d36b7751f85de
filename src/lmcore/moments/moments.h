/* One member's moments in contiguous memory, and the ways to grow them. */
#ifndef LM_MOMENTS_H
#define LM_MOMENTS_H

#include "rows/block.h"

typedef struct {
    double *counts, *hi, *lo; /* `counts` is also the start of the record */
    lm_panel root;            /* whose stride is the depth */
} lm_moments;

static inline int64_t lm_record_size(int columns, int depth) {
    return LM_COUNTS + (int64_t)columns * (2 + depth);
}

static inline lm_moments lm_moments_at(double *record, int columns, int depth) {
    double *hi = record + LM_COUNTS, *lo = hi + columns;
    return (lm_moments){record, hi, lo, {lo + columns, depth, columns}};
}

/* The moments of no rows. */
lm_moments lm_moments_new(lm_arena *arena, int columns, int depth);
void lm_moments_clear(lm_moments moments);
void lm_moments_copy(lm_moments to, lm_moments from);
bool lm_moments_is_finite(lm_moments moments);

/* Copies a record of m columns between two layouts. The zeros under a triangle are neither read nor
 * written, so a large batch never has pages for them. */
void lm_record_copy(ptrdiff_t m, ptrdiff_t depth, double *to, ptrdiff_t to_step, const double *from,
                    ptrdiff_t from_step);

/* Where to work on a member of a batch: in place if it is the only one, else in scratch. */
lm_moments lm_member_buffer(lm_arena *arena, const lm_batch *batch);
void lm_member_get(const lm_batch *batch, int64_t member, lm_moments buffer);
void lm_member_put(const lm_batch *batch, int64_t member, lm_moments buffer);

/* For members that cost `each` multiply-adds: whole cache lines of a batch, and a short task. */
static inline int64_t lm_members_per_task(double each) {
    return lm_padded(1 + (int64_t)(2e6 / each));
}

/* What growing square moments needs. */
typedef struct {
    lm_block block;
    double *hi, *lo;
} lm_workspace;

lm_workspace lm_workspace_new(lm_arena *arena, int columns, int capacity);

/* Takes other rows into self's counts and means. `row` gets what the root must then gain, beside
 * those rows' own root: the difference of the means times sqrt(w1 w2 / (w1 + w2)). */
void lm_merge_means(lm_moments self, const double *counts, const double *hi, const double *lo,
                    lm_panel row);

/* Rotates the root `other`, or its columns `picks`, and the row `top` into a square root. `picks`
 * and `top` may be NULL. */
lm_status lm_root_add(lm_panel root, lm_panel other, const int64_t *picks, const double *top,
                      lm_workspace *space, const lm_exec *exec);

/* Adds the rows that are loaded in the workspace's block to square moments, and destroys them. */
void lm_moments_add_block(lm_moments self, lm_workspace *space);

/* Adds rows first .. end to square moments by Householder QR, which suits any data. */
lm_status lm_moments_add_rows(lm_moments self, const lm_rows *rows, int64_t first, int64_t end,
                              lm_workspace *space, const lm_exec *exec);

/* Adds the rows summarised by `other` to square moments. O(m^3). */
lm_status lm_moments_merge(lm_moments self, lm_moments other, lm_workspace *space,
                           const lm_exec *exec);

/* The square moments of rows first .. end, by the fastest accurate route. `out` comes cleared.
 * `space` may be NULL; it saves small inputs from allocating. */
lm_status lm_moments_of(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                        lm_workspace *space, const lm_exec *exec);

/* As that, by Cholesky QR. Sets `*done` only if the result is as accurate as Householder's. */
lm_status lm_cholesky_qr(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                         bool *done, const lm_exec *exec);

/* As that, from a copy of the rows, which must be more than the columns. */
lm_status lm_reduce_squat(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                          const lm_exec *exec);

/* Moments whose root has one row fewer than the data. Without weight, it is left as it was. */
lm_status lm_centre_rows(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                         const lm_exec *exec);

#endif
