/* What the searches share: the scaled columns, and the one way in which a subset is measured. */
#ifndef LM_CHOICE_H
#define LM_CHOICE_H

#include "moments/rank.h"

typedef struct {
    const lm_choice *choice;
    int p, depth;
    lm_panel columns; /* scaled, with y last */
    lm_lengths *lengths;
    double nobs;
    double unit; /* turns a squared residual into rss / tss */
} lm_scaled_choice;

lm_scaled_choice lm_choice_scale(lm_arena *arena, const lm_choice *choice);

static inline int lm_term_first(const lm_choice *choice, int t) {
    return (int)choice->term_starts[t];
}

static inline int lm_term_width(const lm_choice *choice, int t) {
    return (int)(choice->term_starts[t + 1] - choice->term_starts[t]);
}

/* Whether any term needs another. */
static inline bool lm_has_interactions(const lm_choice *choice) {
    return choice->parent_starts[choice->terms] > 0;
}

/* Whether term t cannot go without `parent`. */
bool lm_term_needs(const lm_choice *choice, int t, int parent);

/* Whether term t may enter, or leave, the subset that `in` flags. Its size is not considered. */
bool lm_may_add(const lm_choice *choice, const uint8_t *in, int t);
bool lm_may_drop(const lm_choice *choice, const uint8_t *in, int t);

/* The number of columns in the flagged terms. */
int lm_subset_size(const lm_choice *choice, const uint8_t *in);
int lm_widest_term(const lm_choice *choice);

typedef struct {
    lm_qr qr;
    lm_panel work;
    int *kept; /* the column behind each of qr's */
} lm_fitter;

/* For subsets of up to `most` columns. */
lm_fitter lm_fitter_new(lm_arena *arena, const lm_scaled_choice *scaled, int most);

/* The residual length of the scaled response on the flagged terms, in their given order. */
double lm_fit_subset(lm_fitter *fitter, const lm_scaled_choice *scaled, const uint8_t *model);

/* Writes the fit last made, which left that residual, as a column of lm_fit_subsets's. */
void lm_record_fit(const lm_fitter *fitter, const lm_scaled_choice *scaled, double residual,
                   double *fit);

/* What dropping qr's columns first .. first + count adds to the squared residual. `effects` is the
 * rotated response, and `work` holds count * rank values. */
double lm_drop_cost(const lm_qr *qr, int first, int count, const double *effects, double *work);

#endif
