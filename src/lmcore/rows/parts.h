/* Parts of a table of rows: some of its columns, and the runs of rows that are a pass's tasks. */
#ifndef LM_PARTS_H
#define LM_PARTS_H

#include "base.h"

/* Column j of an array, alone. */
static inline lm_array lm_array_column(const lm_array *array, int j) {
    lm_array column = *array;
    column.width = 1;
    if (j > 0) column.data += j * array->column_stride;
    return column;
}

/* Whether each response has its own column of weights. A block takes only one. */
static inline bool lm_has_own_weights(const lm_rows *rows) {
    return rows->weights && rows->weights->width > 1;
}

/* Appends columns first .. first + count of `rows` to `part`, which keeps them in `arrays`. With
 * effects, any columns before must be the first of `rows`. */
void lm_rows_append(lm_rows *part, lm_array *arrays, const lm_rows *rows, int first, int count);

/* The same rows, weights and options, with no columns. */
lm_rows lm_rows_bare(const lm_rows *rows);

/* How a pass cuts rows into tasks: by their shape alone, so that sums do not depend on threads. */
typedef struct {
    int64_t rows, step, tasks;
} lm_cut;

/* For rows that cost `per_row` multiply-adds each, or else as much as some 25 columns do. */
lm_cut lm_cut_work(int64_t rows, int block_rows, double per_row);

static inline lm_cut lm_cut_rows(int64_t rows, int block_rows) {
    return lm_cut_work(rows, block_rows, 1000);
}

static inline int64_t lm_task_end(lm_cut cut, int64_t task) {
    return lm_min(cut.rows, (task + 1) * cut.step);
}

/* In multiply-adds, what it costs to read one value. */
enum { LM_READ_COST = 24 };

#endif
