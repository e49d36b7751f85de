#include "parallel.h"
#include "search.h"

/* Scores are rounded to about this, so that subsets which differ only by rounding tie. */
static const double GRAIN = 0x1p-36;

static double coarsen(double x) {
    double split = x * (0x1p53 * GRAIN + 1);
    volatile double rest = split - x; /* must not be fused with the product */
    return split - rest;
}

static double score_of(const lm_incumbents *self, double rss, int rank) {
    const lm_choice *choice = self->scaled->choice;
    if (rss <= self->floor * (1 + GRAIN)) rss = self->floor;
    return coarsen(choice->gain ? choice->gain[rank] * rss + choice->cost[rank] : rss);
}

static lm_entry *list_of(const lm_incumbents *self, int size) {
    return self->entries + (self->lists > 1 ? (ptrdiff_t)size * self->keep : 0);
}

/* Negative if a is the better. */
static int compare(const lm_incumbents *self, lm_entry a, lm_entry b) {
    if (a.score != b.score) return a.score < b.score ? -1 : 1;
    return a.size != b.size ? a.size - b.size
                            : memcmp(b.model, a.model, (size_t)self->scaled->choice->terms);
}

lm_incumbents lm_incumbents_new(lm_arena *arena, const lm_scaled_choice *scaled, int keep,
                                double floor) {
    const lm_choice *choice = scaled->choice;
    int lists = choice->gain ? 1 : choice->max_size + 1;
    int64_t count = (int64_t)lists * keep;
    lm_entry *entries = lm_take(arena, count, sizeof *entries);
    uint8_t *models = lm_take(arena, count * choice->terms, 1);
    double *fits = lm_doubles(arena, count * (scaled->p + 2));
    for (int64_t i = 0; !arena->failed && i < count; i++)
        entries[i] =
            (lm_entry){INFINITY, 0, models + i * choice->terms, fits + i * (scaled->p + 2)};
    return (lm_incumbents){scaled, keep, lists, entries, floor, false, 1};
}

void lm_incumbents_offer(lm_incumbents *self, lm_fitter *fitter, const uint8_t *model, int size) {
    double residual = lm_fit_subset(fitter, self->scaled, model);
    double score = score_of(self, lm_square(residual) * self->scaled->unit, fitter->qr.rank);
    lm_entry offer = {score, size, (uint8_t *)model, NULL};
    lm_entry *list = list_of(self, size);
    lm_lock(&self->lock);
    int low = 0, high = self->keep;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (compare(self, list[middle], offer) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < self->keep && compare(self, list[low], offer) != 0) {
        /* It takes over the memory of the entry that drops off the list. */
        offer.model = list[self->keep - 1].model;
        offer.fit = list[self->keep - 1].fit;
        memcpy(offer.model, model, (size_t)self->scaled->choice->terms);
        lm_record_fit(fitter, self->scaled, residual, offer.fit);
        memmove(list + low + 1, list + low, (size_t)(self->keep - 1 - low) * sizeof *list);
        list[low] = offer;
        self->version++;
    }
    lm_unlock(&self->lock);
}

void lm_incumbents_limits(lm_incumbents *self, double *limits) {
    const lm_choice *choice = self->scaled->choice;
    lm_lock(&self->lock);
    for (int k = 0; k <= choice->max_size; k++) {
        double worst = list_of(self, k)[self->keep - 1].score * (1 + 4 * GRAIN);
        limits[k] = choice->gain ? (worst - choice->cost[k]) / choice->gain[k] : worst;
    }
    lm_unlock(&self->lock);
}

bool lm_incumbents_wins_tie(lm_incumbents *self, const uint8_t *states, int size, int rank) {
    const lm_choice *choice = self->scaled->choice;
    int vacancies = size;
    for (int t = 0; t < choice->terms; t++)
        vacancies -= states[t] == LM_IN ? lm_term_width(choice, t) : 0;
    double score = score_of(self, self->floor, rank);
    lm_lock(&self->lock);
    lm_entry worst = list_of(self, size)[self->keep - 1];
    bool wins = score != worst.score ? score < worst.score : size < worst.size;
    /* No subset here comes before the one that takes each free term that still fits. */
    for (int t = 0; score == worst.score && size == worst.size && t < choice->terms; t++) {
        bool takes = states[t] == LM_FREE && lm_term_width(choice, t) <= vacancies;
        if (takes) vacancies -= lm_term_width(choice, t);
        if ((takes || states[t] == LM_IN) == worst.model[t]) continue;
        wins = !worst.model[t];
        break;
    }
    lm_unlock(&self->lock);
    return wins;
}
