/* How the levels of factors hang together. */
#include "kernels/kernels.h"

static int64_t root_of(int64_t *parents, int64_t level) {
    while (parents[level] != level) level = parents[level] = parents[parents[level]];
    return level;
}

void lm_connect(const lm_factor pair[2], int64_t rows, int64_t used, int64_t *first,
                int64_t *second) {
    /* Each of the first factor's levels joins the second's that it meets to the first of those. */
    for (int64_t level = 0; level < pair[0].levels; level++) first[level] = -1;
    for (int64_t level = 0; level < pair[1].levels; level++) second[level] = level;
    int64_t last = 0;
    for (int64_t row = 0, apart = used; row < rows; row++) {
        int64_t a = lm_level_of(&pair[0], row), b = lm_level_of(&pair[1], row);
        if (a < 0 || b < 0) continue;
        last = b;
        if (apart == 1) break;
        if (first[a] < 0) first[a] = b;
        int64_t ours = root_of(second, first[a]), theirs = root_of(second, b);
        if (ours == theirs) continue;
        second[lm_max(ours, theirs)] = lm_min(ours, theirs);
        apart--;
    }
    for (int64_t level = 0; level < pair[1].levels; level++) second[level] = root_of(second, level);
    for (int64_t level = 0; level < pair[0].levels; level++)
        first[level] = second[first[level] < 0 ? last : first[level]];
}

static bool counts_in_all(const lm_factor *factors, int count, int64_t row) {
    for (int f = 0; f < count; f++) {
        if (lm_level_of(&factors[f], row) < 0) return false;
    }
    return true;
}

lm_status lm_drop_singletons(const lm_factor *factors, int count, int64_t rows) {
    /* The exclusive or of a level's rows is its last row, once the others are gone. */
    lm_arena arena = {0};
    int64_t **last = lm_take(&arena, count, sizeof *last), levels = 0, waiting = 0;
    for (int f = 0; last && f < count; f++) {
        last[f] = lm_take_zeroed(&arena, factors[f].levels, sizeof **last);
        levels += factors[f].levels;
    }
    struct lone {
        int factor;
        int64_t level;
    } *stack = lm_take(&arena, levels, sizeof *stack);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);

    for (int64_t row = 0; row < rows; row++) {
        if (!counts_in_all(factors, count, row)) continue;
        for (int f = 0; f < count; f++) last[f][factors[f].codes[row]] ^= row;
    }
    for (int f = 0; f < count; f++) {
        for (int64_t level = 0; level < factors[f].levels; level++) {
            if (factors[f].table[level] == 1) stack[waiting++] = (struct lone){f, level};
        }
    }
    while (waiting > 0) {
        struct lone next = stack[--waiting];
        int64_t row = last[next.factor][next.level];
        if (factors[next.factor].table[next.level] != 1) continue;
        if (row >= rows || !counts_in_all(factors, count, row))
            continue; /* the counts were wrong */
        for (int f = 0; f < count; f++) {
            int64_t level = factors[f].codes[row];
            last[f][level] ^= row;
            if (--factors[f].table[level] == 1) stack[waiting++] = (struct lone){f, level};
        }
    }
    return lm_release(&arena, LM_OK);
}
