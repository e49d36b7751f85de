#include "parts.h"

lm_rows lm_rows_bare(const lm_rows *rows) {
    lm_rows bare = *rows;
    bare.columns = bare.array_count = 0;
    return bare;
}

void lm_rows_append(lm_rows *part, lm_array *arrays, const lm_rows *rows, int first, int count) {
    part->arrays = arrays;
    part->effects.split = part->columns;
    part->effects.skip = first - part->columns;
    part->columns += count;
    for (const lm_array *array = rows->arrays; count > 0; array++) {
        if (first < array->width) {
            lm_array *piece = &arrays[part->array_count++];
            *piece = *array;
            if (first > 0) piece->data += first * array->column_stride;
            piece->width = (int)lm_min(count, array->width - first);
            count -= piece->width;
        }
        first = (int)lm_max(0, first - array->width);
    }
}

lm_cut lm_cut_work(int64_t rows, int block_rows, double per_row) {
    /* Plain sums over more blocks than this would lose accuracy. */
    enum { MOST_BLOCKS = 64, LEAST_BLOCKS = 4 };
    /* Tasks grow in both number and length: 64 of 4 blocks, 256 of 16, 1024 of 64. But past the
     * first 16, each must have enough work to hide the cost of handing it out. */
    double all = (double)lm_ceil_div(rows, block_rows), enough = 2e6 / (per_row * block_rows);
    int64_t blocks = (int64_t)ceil(lm_greater(sqrt(all) / 4, lm_lesser(all / 16, enough)));
    int64_t step = block_rows * lm_max(LEAST_BLOCKS, lm_min(MOST_BLOCKS, blocks));
    return (lm_cut){rows, step, lm_ceil_div(rows, step)};
}
