#include "rank.h"

#include "blocked.h"
#include "cholesky.h"

lm_lengths lm_lengths_of(lm_moments moments, int j, double roundoff) {
    const double *column = lm_column(moments.root, j);
    ptrdiff_t depth = moments.root.stride;
    double length = lm_norm(column, depth), scale = length > 0 ? lm_unit_scale(length) : 1;
    double centred = length * scale;
    double offset = sqrt(moments.counts[LM_WEIGHT]) * fabs(moments.hi[j] * scale);
    double uncentred =
        offset < sqrt(LM_SAFE_SQUARE) ? sqrt(centred * centred + offset * offset) : offset;
    return (lm_lengths){scale, centred, uncentred, roundoff};
}

typedef struct {
    lm_moments moments;
    const double *roundoff;
    lm_lengths *lengths;
} measuring;

static void measure_column(void *context, int j) {
    const measuring *job = context;
    job->lengths[j] = lm_lengths_of(job->moments, j, job->roundoff[j]);
}

lm_status lm_measure_predictors(const lm_problem *problem, lm_moments moments, lm_lengths *lengths,
                                const lm_exec *exec) {
    measuring job = {moments, problem->roundoff, lengths};
    return lm_each_column(problem->predictors, moments.root.stride, measure_column, &job, exec);
}

lm_qr lm_qr_new(lm_arena *arena, int depth, int capacity) {
    int64_t most = lm_min(depth, capacity);
    double *data = lm_doubles(arena, most * (depth + 2));
    lm_qr qr = {.depth = depth,
                .capacity = (int)most,
                .inverse = {lm_take_triangle(arena, most), most, (int)most},
                .heights = lm_take(arena, most, sizeof(int)),
                .lengths = lm_take(arena, most, sizeof(lm_lengths))};
    if (data) {
        qr.columns = (lm_panel){data, depth, qr.capacity};
        qr.taus = data + most * depth;
        qr.coef = qr.taus + most;
    }
    return qr;
}

void lm_qr_start(lm_qr *qr, const lm_problem *problem, double nobs) {
    qr->rank = 0;
    qr->tol = problem->tol;
    qr->limit = (int)lm_greater(0, lm_lesser(qr->capacity, nobs - problem->intercept));
}

static void reflect(const lm_qr *qr, int i, lm_panel x) {
    if (qr->taus[i] == 0) return;
    lm_kernel->reflect(qr->taus[i], lm_column(qr->columns, i) + i + 1, qr->heights[i] - i - 1,
                       lm_below(x, i));
}

void lm_qr_rotate(const lm_qr *qr, int first, lm_panel x) {
    for (int i = first; i < qr->rank; i++) reflect(qr, i, x);
}

void lm_qr_rotate_back(const lm_qr *qr, int count, double *x) {
    while (count-- > 0) reflect(qr, count, (lm_panel){x, 0, 1});
}

/* The rule's threshold for the column whose coefficients are in qr->coef. */
static double rounding_level(const lm_qr *qr, lm_lengths x, bool is_response) {
    double stored = 0, arithmetic = x.centred * x.centred;
    for (int i = 0; i < qr->rank; i++) {
        lm_lengths kept = qr->lengths[i];
        stored +=
            lm_square(qr->coef[i] * (is_response ? LM_EPSILON : kept.roundoff) * kept.uncentred);
        arithmetic += lm_square(qr->coef[i] * kept.centred);
    }
    double inherited = LM_STORED_MARGIN * sqrt(stored) + LM_ARITHMETIC_NOISE * sqrt(arithmetic);
    double cap = (is_response ? LM_EXACT_CAP : LM_ALIAS_CAP) * x.centred;
    return LM_STORED_MARGIN * x.roundoff * x.uncentred + lm_lesser(inherited, cap);
}

static double threshold(const lm_qr *qr, lm_lengths predictor) {
    return lm_greater(rounding_level(qr, predictor, false), qr->tol * predictor.centred);
}

void lm_qr_coefficients(const lm_qr *qr, lm_panel x, lm_panel coef) {
    /* So many columns of the inverse serve all of x while they are in cache. */
    enum { STRIP = 2 * LM_PAD };
    for (int j = 0; j < coef.columns; j++) lm_zero(lm_column(coef, j), qr->rank);
    for (int top = 0; top < qr->rank; top += STRIP) {
        lm_panel strip = lm_columns(qr->inverse, top, (int)lm_min(STRIP, qr->rank - top));
        lm_kernel->multiply(strip, lm_below(x, top), top, true, coef);
        for (int i = 0; i < strip.columns; i++) {
            for (int j = 0; j < coef.columns; j++)
                lm_add_scaled(lm_column(coef, j) + top, lm_column(x, j)[top + i],
                              lm_column(strip, i) + top, i + 1);
        }
    }
}

bool lm_qr_push(lm_qr *qr, const double *column, lm_lengths lengths) {
    return lm_qr_push_from(qr, column, lengths, NULL, 0);
}

bool lm_qr_push_from(lm_qr *qr, const double *column, lm_lengths lengths, const double *coef,
                     int known) {
    int k = qr->rank, height = lm_height(column, qr->depth, k);
    if (known) lm_copy(qr->coef, coef, known);
    lm_zero(qr->coef + known, k - known);
    for (int i = known; i < k; i++)
        lm_add_scaled(qr->coef, column[i], lm_column(qr->inverse, i), i + 1);
    qr->noise = threshold(qr, lengths);
    if (k == qr->limit || !(lm_norm(column + k, height - k) > qr->noise)) return false;

    double *kept = lm_column(qr->columns, k), *inverse = lm_column(qr->inverse, k);
    lm_copy(kept, column, height);
    qr->taus[k] =
        height > k + 1 ? lm_kernel->make_reflection(kept + k, kept + k + 1, height - k - 1) : 0;
    qr->heights[k] = height;
    qr->lengths[k] = lengths;
    double unit = 1 / kept[k];
    inverse[k] = unit;
    for (int i = 0; i < k; i++) inverse[i] = -qr->coef[i] * unit;
    qr->rank++;
    return true;
}

lm_status lm_qr_push_leading(lm_qr *qr, int count, bool is_triangle, double *noise,
                             const lm_exec *exec) {
    lm_panel columns = lm_columns(qr->columns, 0, count);
    lm_zero(qr->taus, count);
    if (!is_triangle) LM_TRY(lm_blocked_qr(columns, qr->depth, qr->taus, exec));
    LM_TRY(lm_blocked_inverse(columns, qr->inverse, exec));
    for (int k = 0; k < count; k = ++qr->rank) {
        double pivot = lm_column(columns, k)[k];
        lm_lengths x = qr->lengths[k];
        if (noise || !(fabs(pivot) > lm_sure_length(x, qr->tol))) {
            for (int i = 0; i < k; i++) qr->coef[i] = -pivot * lm_column(qr->inverse, k)[i];
            qr->noise = threshold(qr, x);
            if (noise) noise[k] = qr->noise;
            if (!(fabs(pivot) > qr->noise)) break;
        }
        qr->heights[k] = is_triangle ? k + 1 : lm_height(lm_column(columns, k), qr->depth, k + 1);
    }
    return LM_OK;
}

double lm_qr_fit(lm_qr *qr, const double *response, lm_lengths lengths) {
    int k = qr->rank;
    lm_copy(qr->coef, response, k);
    lm_back_substitute(qr->columns, k, qr->coef);
    qr->noise = rounding_level(qr, lengths, true);
    double residual = lm_norm(response + k, qr->depth - k);
    return residual > qr->noise ? residual : 0;
}
