/* Least-squares solutions from moments. */
#include "blocked.h"
#include "guess.h"
#include "parallel.h"

enum { RESPONSES_PER_TASK = 512 };
/* Members are solved faster a lane each even out of cache, but a vector of them must stay small. */
enum { MOST_LANE_COLUMNS = 256 };
/* Columns are rotated in bands, which share each reflection while it is in cache. */
enum { BAND = 24 };

typedef struct {
    lm_moments moments;
    lm_qr qr;
    lm_panel own_columns;              /* the QR's, unless the root serves as those */
    int *kept;                         /* the predictor behind each direction */
    double *band;                      /* the columns that are being worked on */
    double *coef;                      /* of the band, on the columns that were kept before it */
    double *noise, *means, *variances; /* of each kept column */
    double *lanes;
} solve_scratch;

typedef struct {
    const lm_problem *problem;
    double *solutions;
    int64_t count, step;
    const lm_geometry *geometry;
    const solve_scratch *design; /* solved already, if the responses share one */
} job;

static void describe_column(const job *job, int64_t member, int j, const double *coordinates,
                            int rank, double noise, double scale) {
    if (!job->geometry) return;
    int64_t at = member * job->problem->batch.columns + j;
    double *to =
        job->geometry->reduced + at * lm_min(job->problem->batch.depth, job->problem->predictors);
    for (int i = 0; i < rank; i++) to[i] = coordinates[i] / scale;
    job->geometry->noise[at] = noise / scale;
}

/* The standard errors for a noise of 1, intercept first. */
static void write_spreads(const job *job, solve_scratch *scratch, int64_t member) {
    const lm_qr *qr = &scratch->qr;
    double *restrict variances = scratch->variances, weight = scratch->moments.counts[LM_WEIGHT];
    double at_zero = 1 / weight;
    for (int k = 0; k < qr->rank; k++) {
        const double *inverse = lm_column(qr->inverse, k);
        variances[k] = 0;
        for (int i = 0; i <= k; i++) variances[i] += inverse[i] * inverse[i];
        scratch->means[k] = scratch->moments.hi[scratch->kept[k]] * qr->lengths[k].scale;
        at_zero += lm_square(lm_dot(inverse, scratch->means, k + 1));
    }
    ptrdiff_t p = job->problem->predictors, step = job->problem->batch.members;
    double *spreads = job->solutions + (LM_COEF + p + 1) * job->count + member;
    spreads[0] = weight > 0 ? sqrt(at_zero) : NAN;
    for (ptrdiff_t j = 1; j <= p; j++) spreads[j * step] = NAN;
    for (int k = 0; k < qr->rank; k++)
        spreads[(1 + scratch->kept[k]) * step] = sqrt(variances[k]) * qr->lengths[k].scale;
}

static void push_band(const job *job, solve_scratch *scratch, int64_t member, int first,
                      int width) {
    lm_qr *qr = &scratch->qr;
    lm_panel band = {scratch->band, qr->depth, width};
    lm_lengths lengths[BAND];
    for (int b = 0; b < width; b++)
        lengths[b] = lm_scaled_column(scratch->moments, first + b,
                                      job->problem->roundoff[first + b], lm_column(band, b));
    lm_qr_rotate(qr, 0, band);
    int known = qr->rank;
    lm_panel coef = {scratch->coef, known, width};
    lm_qr_coefficients(qr, band, coef);
    for (int b = 0; b < width; b++) {
        const double *coordinates = lm_column(band, b);
        if (lm_qr_push_from(qr, coordinates, lengths[b], lm_column(coef, b), known)) {
            scratch->kept[qr->rank - 1] = first + b;
            coordinates = lm_column(qr->columns, qr->rank - 1);
            lm_qr_rotate(qr, qr->rank - 1, lm_columns(band, b + 1, width - b - 1));
        }
        describe_column(job, member, first + b, coordinates, qr->rank, qr->noise, lengths[b].scale);
    }
}

/* Guesses which columns the rule will keep, factors those by blocks, and then holds every column to
 * the rule in turn. `*next` is the first that is still to do, because the guess failed or ended. */
static lm_status push_likely(const job *job, solve_scratch *scratch, int64_t member, int *next,
                             const lm_exec *exec) {
    lm_qr *qr = &scratch->qr;
    double *noise = job->geometry ? scratch->noise : NULL;
    LM_TRY(
        lm_push_guess((lm_guess){job->problem, scratch->moments, qr, scratch->kept, noise}, exec));
    for (int k = 0, passed = qr->rank; k < passed; qr->rank = ++k) {
        for (qr->rank = k; *next < scratch->kept[k];) {
            LM_TRY(lm_check(exec));
            int first = *next;
            *next = (int)lm_min(first + BAND, scratch->kept[k]);
            push_band(job, scratch, member, first, *next - first);
            if (qr->rank > k) return LM_OK;
        }
        if (noise)
            describe_column(job, member, *next, lm_column(qr->columns, k), k + 1, noise[k],
                            qr->lengths[k].scale);
        ++*next;
    }
    return LM_OK;
}

/* The whitener is the inverse's transpose, so a few columns are read together. */
static void write_whitener(const job *job, const solve_scratch *scratch, int64_t member) {
    const lm_qr *qr = &scratch->qr;
    double *whitener = job->geometry->whitener + member * job->problem->predictors * qr->capacity;
    for (int first = 0; first < qr->rank; first += BAND) {
        int end = (int)lm_min(first + BAND, qr->rank);
        for (int i = 0; i < end; i++) {
            double *to = whitener + (ptrdiff_t)scratch->kept[i] * qr->capacity;
            for (int k = (int)lm_max(first, i); k < end; k++)
                to[k] = lm_column(qr->inverse, k)[i] * qr->lengths[i].scale;
        }
    }
}

static lm_status solve_design(const job *job, solve_scratch *scratch, int64_t member,
                              const lm_exec *exec) {
    const lm_problem *problem = job->problem;
    int p = problem->predictors;
    lm_qr *qr = &scratch->qr;
    lm_member_get(&problem->batch, member, scratch->moments);
    qr->columns = scratch->own_columns;
    lm_qr_start(qr, problem, lm_free_rows(scratch->moments.counts));
    int next = 0;
    if (qr->limit >= LM_BLOCKED_COLUMNS) LM_TRY(push_likely(job, scratch, member, &next, exec));
    for (int first = next; first < p; first += BAND) {
        lm_report(exec, first, p);
        if (first > 0) LM_TRY(lm_check(exec));
        if (qr->rank == qr->limit && !job->geometry) break; /* all the rest are aliased */
        push_band(job, scratch, member, first, (int)lm_min(BAND, p - first));
    }
    write_spreads(job, scratch, member);
    if (job->geometry) write_whitener(job, scratch, member);
    return LM_OK;
}

static lm_status solve_response(const job *job, solve_scratch *scratch, int64_t member, int j,
                                int64_t slot) {
    lm_qr *qr = &scratch->qr;
    lm_moments moments = scratch->moments;
    ptrdiff_t p = job->problem->predictors, step = job->count;
    double *y = scratch->band;
    lm_lengths lengths = lm_scaled_column(moments, j, LM_EPSILON, y);
    lm_qr_rotate(qr, 0, (lm_panel){y, 0, 1});
    double residual = lm_qr_fit(qr, y, lengths), unit = 1 / lengths.scale;
    describe_column(job, member, j, y, qr->rank, qr->noise, lengths.scale);

    /* What is only rounding in a constant response explains nothing. */
    bool constant = lengths.centred <= LM_STORED_MARGIN * LM_EPSILON * lengths.uncentred;
    bool saturated = qr->rank + job->problem->intercept >= lm_free_rows(moments.counts);
    double *out = job->solutions + slot, *coef = out + LM_COEF * step;
    out[LM_RANK * step] = qr->rank;
    out[LM_RESIDUAL * step] = saturated ? 0 : residual * unit;
    out[LM_EXPLAINED * step] = constant ? 0 : lm_norm(y, qr->rank) * unit;
    for (ptrdiff_t i = 0; i <= p; i++) coef[i * step] = NAN;
    double high = moments.hi[j], low = moments.lo[j];
    for (int k = 0; k < qr->rank; k++) {
        double slope = constant ? 0 : qr->coef[k] * (qr->lengths[k].scale * unit);
        coef[(1 + scratch->kept[k]) * step] = slope;
        high -= slope * moments.hi[scratch->kept[k]];
        low -= slope * moments.lo[scratch->kept[k]];
    }
    if (moments.counts[LM_WEIGHT] > 0) coef[0] = high + low;
    return isfinite(high) ? LM_OK : LM_OVERFLOW;
}

static lm_status solve_members(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    solve_scratch *scratch = self->scratch;
    int lanes = lm_kernel->lanes;
    int64_t end = lm_min(job->count, (task + 1) * job->step);
    for (int64_t first = task * job->step; first < end; first += lanes) {
        unsigned left = ~0u;
        if (scratch->lanes && first + lanes <= end)
            left = lm_kernel->solve_plain(job->problem, first, job->solutions, job->geometry,
                                          scratch->lanes);
        for (int64_t i = first; left && i < lm_min(first + lanes, end); i++, left >>= 1) {
            if (!(left & 1)) continue;
            LM_TRY(solve_design(job, scratch, i, self));
            LM_TRY(solve_response(job, scratch, i, job->problem->predictors, i));
        }
    }
    return LM_OK;
}

static lm_status solve_responses(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    solve_scratch *scratch = self->scratch;
    const lm_qr *qr = &scratch->qr;
    lm_design design = {job->problem, qr->rank,      qr->columns, qr->taus,
                        qr->heights,  scratch->kept, qr->lengths};
    int64_t end = lm_min(job->count, (task + 1) * job->step);
    for (int64_t first = task * job->step; first < end; first += lm_kernel->lanes) {
        int count = (int)lm_min(lm_kernel->lanes, end - first);
        unsigned left = ~0u;
        if (scratch->lanes)
            left = lm_kernel->solve_shared(&design, first, count, job->solutions, job->geometry,
                                           scratch->lanes);
        for (int64_t i = first; left && i < first + count; i++, left >>= 1) {
            if (left & 1)
                LM_TRY(solve_response(job, scratch, 0, job->problem->predictors + (int)i, i));
        }
    }
    return LM_OK;
}

static void init_design(void *memory, const void *context, lm_arena *arena) {
    const lm_problem *problem = ((const job *)context)->problem;
    const lm_batch *batch = &problem->batch;
    int p = problem->predictors, depth = batch->depth;
    bool by_lanes = batch->members > 1 && depth == p + 1 && depth <= MOST_LANE_COLUMNS;
    lm_qr qr = lm_qr_new(arena, depth, p);
    *(solve_scratch *)memory = (solve_scratch){
        .moments = lm_member_buffer(arena, batch),
        .qr = qr,
        .own_columns = qr.columns,
        .kept = lm_take(arena, qr.capacity, sizeof(int)),
        .band = lm_doubles(arena, depth * lm_min(BAND, p + 1)),
        .coef = lm_doubles(arena, p > BAND ? BAND * qr.capacity : 1),
        .noise = lm_doubles(arena, qr.capacity),
        .means = lm_doubles(arena, qr.capacity),
        .variances = lm_doubles(arena, qr.capacity),
        .lanes = by_lanes ? lm_doubles(arena, depth * (depth + 1) * LM_PAD) : NULL,
    };
}

/* Shares the solved design, apart from what a response writes to. */
static void init_response(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    int depth = job->problem->batch.depth;
    solve_scratch *scratch = memory;
    *scratch = *job->design;
    scratch->qr.coef = lm_doubles(arena, job->problem->predictors);
    scratch->band = lm_doubles(arena, depth);
    if (job->count >= LM_PAD && depth <= lm_kernel->lane_columns)
        scratch->lanes = lm_doubles(arena, 2 * lm_padded(depth) * LM_PAD);
}

static lm_status solve_batch(job job, const lm_exec *exec) {
    int p = job.problem->predictors;
    double each = lm_square(p + 20) * (p / 4 + 2);
    job.count = job.problem->batch.members;
    job.step = lm_members_per_task(each);
    int64_t tasks = lm_ceil_div(job.count, job.step);
    int workers = lm_workers(exec, tasks, each * (double)job.count);
    lm_scratch scratch = {sizeof(solve_scratch), init_design};
    return lm_run(&(lm_job){tasks, workers, &job, solve_members, NULL, scratch}, exec);
}

static lm_status solve_lone_member(job job, lm_arena *arena, const lm_exec *exec) {
    int p = job.problem->predictors;
    job.count = job.problem->batch.columns - p;
    job.step = RESPONSES_PER_TASK;
    solve_scratch design;
    init_design(&design, &job, arena);
    if (arena->failed) return LM_NO_MEMORY;
    LM_TRY(solve_design(&job, &design, 0, exec));
    job.design = &design;
    int64_t tasks = lm_ceil_div(job.count, job.step);
    int workers = lm_workers(exec, tasks, lm_square(p + 20) * (double)job.count);
    lm_scratch scratch = {sizeof(solve_scratch), init_response};
    return lm_run(&(lm_job){tasks, workers, &job, solve_responses, NULL, scratch}, exec);
}

lm_status lm_solve(const lm_problem *problem, double *solutions, const lm_geometry *geometry,
                   const lm_exec *exec) {
    job job = {.problem = problem, .solutions = solutions, .geometry = geometry};
    if (problem->batch.members != 1) return solve_batch(job, exec);
    lm_arena arena = {0};
    return lm_release(&arena, solve_lone_member(job, &arena, exec));
}
