#include "choice.h"

#include "parallel.h"

lm_scaled_choice lm_choice_scale(lm_arena *arena, const lm_choice *choice) {
    const lm_problem *problem = &choice->problem;
    int p = problem->predictors, depth = problem->batch.depth;
    lm_moments moments = lm_moments_at(problem->batch.data, p + 1, depth);
    lm_scaled_choice scaled = {choice,
                               p,
                               depth,
                               {lm_doubles(arena, depth * ((int64_t)p + 1)), depth, p + 1},
                               lm_take(arena, p + 1, sizeof(lm_lengths)),
                               lm_free_rows(moments.counts),
                               0};
    if (arena->failed) return scaled;
    for (int j = 0; j <= p; j++)
        scaled.lengths[j] = lm_scaled_column(moments, j, j < p ? problem->roundoff[j] : LM_EPSILON,
                                             lm_column(scaled.columns, j));
    if (scaled.lengths[p].centred > 0) scaled.unit = 1 / lm_square(scaled.lengths[p].centred);
    return scaled;
}

bool lm_term_needs(const lm_choice *choice, int t, int parent) {
    for (int64_t i = choice->parent_starts[t]; i < choice->parent_starts[t + 1]; i++) {
        if (choice->parents[i] == parent) return true;
    }
    return false;
}

bool lm_may_add(const lm_choice *choice, const uint8_t *in, int t) {
    for (int64_t i = choice->parent_starts[t]; i < choice->parent_starts[t + 1]; i++) {
        if (!in[choice->parents[i]]) return false;
    }
    return !in[t];
}

bool lm_may_drop(const lm_choice *choice, const uint8_t *in, int t) {
    if (!in[t] || choice->forced[t]) return false;
    for (int other = 0; lm_has_interactions(choice) && other < choice->terms; other++) {
        if (in[other] && lm_term_needs(choice, other, t)) return false;
    }
    return true;
}

int lm_subset_size(const lm_choice *choice, const uint8_t *in) {
    int size = 0;
    for (int t = 0; t < choice->terms; t++) size += in[t] * lm_term_width(choice, t);
    return size;
}

int lm_widest_term(const lm_choice *choice) {
    int widest = 0;
    for (int t = 0; t < choice->terms; t++) widest = (int)lm_max(widest, lm_term_width(choice, t));
    return widest;
}

lm_fitter lm_fitter_new(lm_arena *arena, const lm_scaled_choice *scaled, int most) {
    int depth = scaled->depth;
    return (lm_fitter){lm_qr_new(arena, depth, most),
                       {lm_doubles(arena, depth * ((int64_t)most + 1)), depth, most + 1},
                       lm_take(arena, most, sizeof(int))};
}

double lm_fit_subset(lm_fitter *fitter, const lm_scaled_choice *scaled, const uint8_t *model) {
    const lm_choice *choice = scaled->choice;
    lm_qr *qr = &fitter->qr;
    int count = 0;
    for (int t = 0; t < choice->terms; t++) {
        for (int j = lm_term_first(choice, t); model[t] && j < lm_term_first(choice, t + 1); j++) {
            lm_copy(lm_column(fitter->work, count), lm_column(scaled->columns, j), scaled->depth);
            fitter->kept[count++] = j;
        }
    }
    lm_copy(lm_column(fitter->work, count), lm_column(scaled->columns, scaled->p), scaled->depth);
    lm_qr_start(qr, &choice->problem, scaled->nobs);
    for (int i = 0; i < count; i++) {
        if (!lm_qr_push(qr, lm_column(fitter->work, i), scaled->lengths[fitter->kept[i]])) continue;
        fitter->kept[qr->rank - 1] = fitter->kept[i];
        lm_qr_rotate(qr, qr->rank - 1, lm_columns(fitter->work, i + 1, count - i));
    }
    return lm_qr_fit(qr, lm_column(fitter->work, count), scaled->lengths[scaled->p]);
}

void lm_record_fit(const lm_fitter *fitter, const lm_scaled_choice *scaled, double residual,
                   double *fit) {
    const lm_qr *qr = &fitter->qr;
    double unit = 1 / scaled->lengths[scaled->p].scale, *slopes = fit + 2;
    fit[0] = qr->rank;
    fit[1] = residual * unit;
    lm_zero(slopes, scaled->p);
    for (int k = 0; k < qr->rank; k++)
        slopes[fitter->kept[k]] = qr->coef[k] * (qr->lengths[k].scale * unit);
}

double lm_drop_cost(const lm_qr *qr, int first, int count, const double *effects, double *work) {
    /* These rows of R's inverse span the directions that only those columns reach. */
    int length = qr->rank - first;
    double cost = 0;
    for (int c = 0; c < count; c++) {
        double *row = work + (ptrdiff_t)c * length;
        for (int i = 0; i < length; i++)
            row[i] = i < c ? 0 : lm_column(qr->inverse, first + i)[first + c];
        for (double *earlier = work; earlier < row; earlier += length)
            lm_add_scaled(row, -lm_dot(earlier, row, length), earlier, length);
        double unit = 1 / lm_norm(row, length);
        for (int i = 0; i < length; i++) row[i] *= unit;
        cost += lm_square(lm_dot(row, effects + first, length));
    }
    return cost;
}

lm_status lm_fit_subsets(const lm_choice *choice, const uint8_t *models, int64_t count,
                         double *fits, const lm_exec *exec) {
    lm_arena arena = {0};
    lm_scaled_choice scaled = lm_choice_scale(&arena, choice);
    lm_fitter fitter = lm_fitter_new(&arena, &scaled, choice->max_size);
    lm_status status = arena.failed ? LM_NO_MEMORY : LM_OK;
    for (int64_t i = 0; status == LM_OK && i < count; i++, status = lm_check(exec)) {
        lm_report(exec, i, count);
        double residual = lm_fit_subset(&fitter, &scaled, models + i * choice->terms);
        lm_record_fit(&fitter, &scaled, residual, fits + i * (scaled.p + 2));
    }
    return lm_release(&arena, status);
}
