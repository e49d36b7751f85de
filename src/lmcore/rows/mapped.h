/* A block of rows together with their images under an lm_map. */
#ifndef LM_MAPPED_H
#define LM_MAPPED_H

#include "block.h"

typedef struct {
    int64_t rows; /* the most that there can be */
    int columns, outputs;
} lm_mapped_shape;

typedef struct {
    const double *centre;
    lm_panel matrix;
    lm_block block;
    /* 0 in dropped rows and padding; times the root of the weight. A spare column follows. */
    lm_panel out;
    int *inputs_used; /* for each group of outputs, how many inputs they depend on */
    bool has_gaps;    /* whether any block so far has had a value that is not finite */
} lm_mapped;

/* With a block that stays in cache, or of so many rows. */
lm_mapped lm_mapped_new(lm_arena *arena, lm_mapped_shape shape);
lm_mapped lm_mapped_sized(lm_arena *arena, lm_mapped_shape shape, int capacity);

/* Uses this member's map from now on. */
void lm_mapped_use(lm_mapped *self, const lm_map *maps, int64_t member);

/* Loads and maps a block of the rows first .. end. */
lm_status lm_mapped_load(lm_mapped *self, const lm_rows *rows, int64_t first, int64_t end);

/* Each row's sum of squares over outputs first .. end. */
void lm_mapped_squares(const lm_mapped *self, int first, int end, double *sums);

/* In multiply-adds for a row. */
static inline double lm_mapped_cost(lm_mapped_shape shape) {
    return (shape.columns + 1.0) * (shape.outputs + LM_READ_COST);
}

/* Columns as long as the block's. */
lm_panel lm_mapped_panel(lm_arena *arena, const lm_mapped *self, int columns);

#endif
