/* The covariances of linear combinations, a member to a lane. */
#include "vector.h"

/* Entry i, j of `count` members from `first`. */
INLINE vec load_members(lm_matrices from, int64_t first, int count, int i, int j) {
    const double *at = from.data + first * from.member + i * from.row + j * from.column;
    if (from.member == 0) return splat(*at);
    if (from.member == 1 && count == LANES) return load_entry(at);
    vec entries;
    UNROLL for (int l = 0; l < LANES; l++) entries[l] = at[lm_min(l, count - 1) * from.member];
    return entries;
}

INLINE void load_covariance(const lm_combinations *all, int64_t first, int count, vec *matrix) {
    int size = all->size;
    for (int i = 0; i < size; i++) {
        for (int j = i; j < size; j++)
            matrix[i * size + j] = matrix[j * size + i] =
                load_members(all->covariance, first, count, i, j);
    }
}

INLINE void load_weights(const lm_combinations *all, int64_t first, int count, int i,
                         vec *weights) {
    for (int j = 0; j < all->size; j++) weights[j] = load_members(all->weights, first, count, i, j);
}

static void spread_lanes(const lm_combinations *all, int64_t first, int members, lm_panel out,
                         double *scratch) {
    const int size = all->size;
    vec *matrix = (vec *)scratch, *weights = matrix + size * size;
    for (int row = 0; row < members; row += LANES) {
        int count = (int)lm_min(LANES, members - row);
        load_covariance(all, first + row, count, matrix);
        for (int i = 0; i < all->count; i++) {
            load_weights(all, first + row, count, i, weights);
            vec variance = {0};
            for (int j = 0; j < size; j++) {
                const vec *entries = matrix + j * size;
                vec earlier = {0};
                for (int k = 0; k < j; k++) earlier += entries[k] * weights[k];
                variance += weights[j] * (2 * earlier + entries[j] * weights[j]);
            }
            store_some(lm_column(out, i) + row, root_of(larger(splat(0), variance)), count);
        }
    }
}

static void covary_lanes(const lm_combinations *all, int64_t first, int members, lm_panel out,
                         double *scratch) {
    const int size = all->size;
    vec *matrix = (vec *)scratch, *product = matrix + size * size, *weights = product + size;
    for (int row = 0; row < members; row += LANES) {
        int count = (int)lm_min(LANES, members - row);
        load_covariance(all, first + row, count, matrix);
        for (int j = 0; j < all->count; j++) {
            vec *own = weights + j * size;
            load_weights(all, first + row, count, j, own);
            for (int k = 0; k < size; k++) product[k] = dot_lanes(matrix + k * size, own, size);
            for (int i = 0; i <= j; i++) {
                vec entry = dot_lanes(weights + i * size, product, size);
                if (i == j) entry = choose((mask)(dot_lanes(own, own, size) == 0), splat(1), entry);
                store_some(lm_column(out, lm_pair(all->count, i, j)) + row, entry, count);
            }
        }
    }
}
