#include "guess.h"

#include "blocked.h"

/* No product of two scales within this factor of 1 comes near the limits of a double. */
static const double MODERATE_SCALE = 0x1p100;

typedef struct {
    lm_guess guess;
    lm_lengths *lengths; /* for each predictor */
    bool *unlikely;      /* likewise: whether an earlier guess has shown it to be aliased */
} job;

static void scale_kept(void *context, int k) {
    const lm_guess *guess = context;
    const lm_qr *qr = guess->qr;
    lm_scale_column(guess->moments, guess->kept[k], qr->lengths[k], lm_column(qr->columns, k));
}

/* Lists the columns that are not plainly aliased, and returns their number. */
static int list_likely(const job *job, bool is_triangle) {
    const lm_guess *guess = &job->guess;
    int count = 0;
    for (int j = 0; j < guess->problem->predictors && count < guess->qr->limit; j++) {
        lm_lengths x = job->lengths[j];
        double left =
            is_triangle ? fabs(lm_column(guess->moments.root, j)[j]) * x.scale : x.centred;
        if (job->unlikely[j] || !(left > lm_least_noise(x))) continue;
        guess->qr->lengths[count] = x;
        guess->kept[count++] = j;
    }
    return count;
}

static bool are_moderate(const lm_lengths *lengths, int count) {
    for (const lm_lengths *x = lengths; x < lengths + count; x++) {
        if (x->scale < 1 / MODERATE_SCALE || x->scale > MODERATE_SCALE) return false;
    }
    return true;
}

/* Scaling only guards the range. So a triangle in moderate units is its own R, and is copied only
 * if a column fails, since the later ones must then be rotated. */
static lm_status push_root(lm_guess *guess, const lm_exec *exec) {
    lm_qr *qr = guess->qr;
    int p = guess->problem->predictors;
    for (lm_lengths *x = qr->lengths; x < qr->lengths + p; x++)
        *x = (lm_lengths){1, x->centred / x->scale, x->uncentred / x->scale, x->roundoff};
    lm_panel own = qr->columns;
    qr->columns = lm_columns(guess->moments.root, 0, p);
    LM_TRY(lm_qr_push_leading(qr, p, true, guess->noise, exec));
    if (qr->rank == p) return LM_OK;
    qr->columns = own;
    return lm_each_column(p, qr->depth, scale_kept, guess, exec);
}

static lm_status push_listed(lm_guess *guess, int count, bool is_triangle, const lm_exec *exec) {
    lm_qr *qr = guess->qr;
    qr->rank = 0;
    if (is_triangle && count == guess->problem->predictors && are_moderate(qr->lengths, count))
        return push_root(guess, exec);
    LM_TRY(lm_each_column(count, qr->depth, scale_kept, guess, exec));
    return lm_qr_push_leading(qr, count, is_triangle, guess->noise, exec);
}

/* If a failure leaves many columns out, `*again` says whether their pivots give a better guess. */
static lm_status try_guess(job *job, bool *again, const lm_exec *exec) {
    const lm_qr *qr = job->guess.qr;
    const int *kept = job->guess.kept;
    bool is_triangle = qr->depth == job->guess.problem->batch.columns;
    int count = list_likely(job, is_triangle), sound = 0;
    is_triangle &= count > 0 && kept[count - 1] == count - 1;
    LM_TRY(push_listed(&job->guess, count, is_triangle, exec));
    for (int k = qr->rank; k < count; k++) {
        bool plain = fabs(lm_column(qr->columns, k)[k]) <= lm_least_noise(qr->lengths[k]);
        job->unlikely[kept[k]] = plain || k == qr->rank;
        sound += !job->unlikely[kept[k]];
    }
    *again = sound > count / 4;
    return LM_OK;
}

static lm_status guess_twice(job *job, const lm_exec *exec) {
    bool again;
    LM_TRY(lm_measure_predictors(job->guess.problem, job->guess.moments, job->lengths, exec));
    LM_TRY(try_guess(job, &again, exec));
    return again ? try_guess(job, &again, exec) : LM_OK;
}

lm_status lm_push_guess(lm_guess guess, const lm_exec *exec) {
    lm_arena arena = {0};
    int p = guess.problem->predictors;
    job job = {guess, lm_take(&arena, p, sizeof(lm_lengths)),
               lm_take_zeroed(&arena, p, sizeof(bool))};
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : guess_twice(&job, exec));
}
