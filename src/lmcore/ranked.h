/* Indices, sorted by a score. */
#ifndef LM_RANKED_H
#define LM_RANKED_H

#include <stdlib.h>

typedef struct {
    double score;
    int index;
} lm_ranked;

static inline int lm_compare_ranked(const void *first, const void *second) {
    const lm_ranked *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->index - b->index;
}

/* Highest score first, and then lowest index. */
static inline void lm_sort_ranked(lm_ranked *items, int count) {
    qsort(items, (size_t)count, sizeof *items, lm_compare_ranked);
}

#endif
