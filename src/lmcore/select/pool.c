#include "parallel.h"
#include "search.h"

/* Scores are rounded to about this, so that subsets which differ only by rounding tie. */
static const double GRAIN = 0x1p-36;

static double coarsen(double x) {
    double split = x * (0x1p53 * GRAIN + 1);
    volatile double rest = split - x; /* must not be fused with the product */
    return split - rest;
}

static double score_of(const lm_pool *pool, double rss, int rank) {
    const lm_choice *choice = pool->scaled->choice;
    if (rss <= pool->floor * (1 + GRAIN)) rss = pool->floor;
    return coarsen(choice->gain ? choice->gain[rank] * rss + choice->cost[rank] : rss);
}

static lm_entry *list_of(const lm_pool *pool, int size) {
    return pool->entries + (pool->lists > 1 ? (ptrdiff_t)size * pool->keep : 0);
}

/* Negative if a is the better. */
static int compare(const lm_pool *pool, lm_entry a, lm_entry b) {
    if (a.score != b.score) return a.score < b.score ? -1 : 1;
    return a.size != b.size ? a.size - b.size
                            : memcmp(b.model, a.model, (size_t)pool->scaled->choice->terms);
}

lm_pool lm_pool_new(lm_arena *arena, const lm_scaled_choice *scaled, int keep, double floor) {
    const lm_choice *choice = scaled->choice;
    int lists = choice->gain ? 1 : choice->max_size + 1;
    int64_t count = (int64_t)lists * keep;
    lm_entry *entries = lm_take(arena, count, sizeof *entries);
    uint8_t *models = lm_take(arena, count * choice->terms, 1);
    double *fits = lm_doubles(arena, count * (scaled->p + 2));
    for (int64_t i = 0; !arena->failed && i < count; i++)
        entries[i] =
            (lm_entry){INFINITY, 0, models + i * choice->terms, fits + i * (scaled->p + 2)};
    return (lm_pool){scaled, keep, lists, entries, floor, false, 1};
}

void lm_pool_offer(lm_pool *pool, lm_fitter *fitter, const uint8_t *model, int size) {
    double residual = lm_fit_subset(fitter, pool->scaled, model);
    double score = score_of(pool, lm_square(residual) * pool->scaled->unit, fitter->qr.rank);
    lm_entry offer = {score, size, (uint8_t *)model, NULL};
    lm_entry *list = list_of(pool, size);
    lm_lock(&pool->lock);
    int low = 0, high = pool->keep;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (compare(pool, list[middle], offer) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < pool->keep && compare(pool, list[low], offer) != 0) {
        /* It takes over the memory of the entry that drops off the list. */
        offer.model = list[pool->keep - 1].model;
        offer.fit = list[pool->keep - 1].fit;
        memcpy(offer.model, model, (size_t)pool->scaled->choice->terms);
        lm_record_fit(fitter, pool->scaled, residual, offer.fit);
        memmove(list + low + 1, list + low, (size_t)(pool->keep - 1 - low) * sizeof *list);
        list[low] = offer;
        pool->version++;
    }
    lm_unlock(&pool->lock);
}

void lm_pool_limits(lm_pool *pool, double *limits) {
    const lm_choice *choice = pool->scaled->choice;
    lm_lock(&pool->lock);
    for (int k = 0; k <= choice->max_size; k++) {
        double worst = list_of(pool, k)[pool->keep - 1].score * (1 + 4 * GRAIN);
        limits[k] = choice->gain ? (worst - choice->cost[k]) / choice->gain[k] : worst;
    }
    lm_unlock(&pool->lock);
}

bool lm_pool_wins_tie(lm_pool *pool, const uint8_t *states, int size, int rank) {
    const lm_choice *choice = pool->scaled->choice;
    int room = size;
    for (int t = 0; t < choice->terms; t++)
        room -= states[t] == LM_IN ? lm_term_width(choice, t) : 0;
    double score = score_of(pool, pool->floor, rank);
    lm_lock(&pool->lock);
    lm_entry worst = list_of(pool, size)[pool->keep - 1];
    bool wins = score != worst.score ? score < worst.score : size < worst.size;
    /* No subset here comes before the one that takes each free term that still fits. */
    for (int t = 0; score == worst.score && size == worst.size && t < choice->terms; t++) {
        bool takes = states[t] == LM_FREE && lm_term_width(choice, t) <= room;
        if (takes) room -= lm_term_width(choice, t);
        if ((takes || states[t] == LM_IN) == worst.model[t]) continue;
        wins = !worst.model[t];
        break;
    }
    lm_unlock(&pool->lock);
    return wins;
}
