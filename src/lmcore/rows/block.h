/* A block is a run of rows, packed, checked and small enough to stay in cache. Every pass over the
 * user's data reads it through here. */
#ifndef LM_BLOCK_H
#define LM_BLOCK_H

#include "kernels/kernels.h"
#include "parts.h"

typedef struct {
    /* Column 0 is the root of weight times freq. The data follow, not yet weighted. In padding and
     * in dropped rows, all are 0. */
    _Alignas(64) lm_panel panel; /* so that no two workers' blocks share a cache line */
    int capacity, count, padded;
    double *weights; /* times freq; set only if `weighted` */
    double *freq;    /* set only if the rows have one */
    uint8_t *dropped;
    bool weighted; /* false if every row's weight is 1 */
    double counts[LM_COUNTS];
    lm_ahead ahead; /* the rows that follow, in an overlapped block */
} lm_block;

/* A good capacity for this many columns. */
static inline int lm_block_rows(int columns) {
    return columns <= lm_kernel->narrow_columns ? lm_kernel->narrow_rows : lm_kernel->wide_rows;
}

/* It can hold one more row than `capacity`. */
lm_block lm_block_new(lm_arena *arena, int columns, int capacity);

/* Packing fetches the next rows early. This kind leaves that to its user, who passes `ahead` to a
 * product, so that reading overlaps with arithmetic. */
lm_block lm_overlapped_block_new(lm_arena *arena, int columns, int capacity);

/* Loads up to `capacity` of the rows first .. end, less `shift` (which may be NULL). Without
 * `check`, the caller must notice values that are not finite. */
lm_status lm_block_load(lm_block *block, const lm_rows *rows, int64_t first, int64_t end,
                        const double *shift, bool check);

static inline lm_panel lm_block_data(const lm_block *block) {
    return lm_columns(block->panel, 1, block->panel.columns - 1);
}

typedef struct {
    double weight, repeats, log_weight;
} lm_row_counts;

/* What row i of a block of these rows adds to LM_WEIGHT, LM_NOBS and LM_LOG_WEIGHT. */
static inline lm_row_counts lm_counts_of_row(const lm_block *block, const lm_rows *rows, int i) {
    double weight = block->weighted ? block->weights[i] : 1;
    double repeats = weight == 0 ? 0 : rows->freq ? block->freq[i] : 1;
    return (lm_row_counts){weight, repeats,
                           weight == repeats ? 0 : repeats * log(weight / repeats)};
}

/* Multiplies the data by column 0. */
void lm_block_weigh(lm_block *block);

#endif
