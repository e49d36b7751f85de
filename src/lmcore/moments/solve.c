/* Least-squares solutions from moments. */
#include "blocked.h"
#include "guess.h"
#include "parallel.h"

enum { RESPONSES_PER_TASK = 512 };
/* Columns are rotated in bands, which share each reflection while it is in cache. */
enum { BAND = 24 };

typedef struct {
    lm_moments moments;
    lm_qr qr;
    lm_panel room;   /* for its columns, unless the root serves as those */
    int *kept;       /* the predictor behind each direction */
    double *column;  /* the one being worked on, or a band of them */
    double *coef;    /* of the band, on the columns that were kept before it */
    double *spreads; /* intercept first */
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

static void find_spreads(solve_scratch *scratch, int p) {
    const lm_qr *qr = &scratch->qr;
    double *squares = scratch->column, *means = qr->coef;
    double at_zero = 1 / scratch->moments.counts[LM_WEIGHT];
    for (int k = 0; k < qr->rank; k++) {
        const double *inverse = lm_column(qr->inverse, k);
        squares[k] = 0;
        for (int i = 0; i <= k; i++) squares[i] += inverse[i] * inverse[i];
        means[k] = scratch->moments.hi[scratch->kept[k]] * qr->lengths[k].scale;
        at_zero += lm_square(lm_dot(inverse, means, k + 1));
    }
    scratch->spreads[0] = scratch->moments.counts[LM_WEIGHT] > 0 ? sqrt(at_zero) : NAN;
    for (int j = 1; j <= p; j++) scratch->spreads[j] = NAN;
    for (int k = 0; k < qr->rank; k++)
        scratch->spreads[1 + scratch->kept[k]] = sqrt(squares[k]) * qr->lengths[k].scale;
}

static void push_band(const job *job, solve_scratch *scratch, int64_t member, int first,
                      int width) {
    lm_qr *qr = &scratch->qr;
    lm_panel band = {scratch->column, qr->depth, width};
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
    double *noise = job->geometry ? scratch->spreads : NULL;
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

/* It is the inverse turned over, so a few columns are read together. */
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
    qr->columns = scratch->room;
    lm_qr_start(qr, problem, lm_free_rows(scratch->moments.counts));
    int next = 0;
    if (qr->limit >= LM_BLOCKED_COLUMNS) LM_TRY(push_likely(job, scratch, member, &next, exec));
    for (int first = next; first < p; first += BAND) {
        lm_report(exec, first, p);
        if (first > 0) LM_TRY(lm_check(exec));
        if (qr->rank == qr->limit && !job->geometry) break; /* all the rest are aliased */
        push_band(job, scratch, member, first, (int)lm_min(BAND, p - first));
    }
    find_spreads(scratch, p);
    double *spreads = job->solutions + (LM_COEF + p + 1) * job->count + member;
    for (int j = 0; j <= p; j++) spreads[j * problem->batch.members] = scratch->spreads[j];
    if (job->geometry) write_whitener(job, scratch, member);
    return LM_OK;
}

static lm_status solve_response(const job *job, solve_scratch *scratch, int64_t member, int j,
                                int64_t slot) {
    lm_qr *qr = &scratch->qr;
    lm_moments moments = scratch->moments;
    ptrdiff_t p = job->problem->predictors, step = job->count;
    lm_lengths lengths = lm_scaled_column(moments, j, LM_EPSILON, scratch->column);
    lm_qr_rotate(qr, 0, (lm_panel){scratch->column, 0, 1});
    double residual = lm_qr_fit(qr, scratch->column, lengths), unit = 1 / lengths.scale;
    describe_column(job, member, j, scratch->column, qr->rank, qr->noise, lengths.scale);

    /* What is only rounding in a constant response explains nothing. */
    bool constant = lengths.centred <= LM_STORED_MARGIN * LM_EPSILON * lengths.uncentred;
    bool saturated = qr->rank + job->problem->intercept >= lm_free_rows(moments.counts);
    double *out = job->solutions + slot, *coef = out + LM_COEF * step;
    out[LM_RANK * step] = qr->rank;
    out[LM_RESIDUAL * step] = saturated ? 0 : residual * unit;
    out[LM_EXPLAINED * step] = constant ? 0 : lm_norm(scratch->column, qr->rank) * unit;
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

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    const lm_batch *batch = &job->problem->batch;
    int p = job->problem->predictors, depth = batch->depth;
    solve_scratch *scratch = memory;
    if (job->design) {
        *scratch = *job->design;
        scratch->qr.coef = lm_doubles(arena, p);
        scratch->column = lm_doubles(arena, depth);
        if (job->count >= LM_PAD && depth <= lm_kernel->lane_columns)
            scratch->lanes = lm_doubles(arena, 2 * lm_padded(depth) * LM_PAD);
        return;
    }
    bool by_lanes = batch->members > 1 && depth == p + 1 && depth <= lm_kernel->lane_columns;
    scratch->moments = lm_member_buffer(arena, batch);
    scratch->qr = lm_qr_new(arena, depth, p);
    scratch->room = scratch->qr.columns;
    scratch->kept = lm_take(arena, scratch->qr.capacity, sizeof(int));
    scratch->column = lm_doubles(arena, depth * lm_min(BAND, p + 1));
    scratch->coef = lm_doubles(arena, p > BAND ? BAND * scratch->qr.capacity : 1);
    scratch->spreads = lm_doubles(arena, p + 1);
    scratch->lanes = by_lanes ? lm_doubles(arena, depth * (depth + 1) * LM_PAD) : NULL;
}

lm_status lm_solve(const lm_problem *problem, double *solutions, const lm_geometry *geometry,
                   const lm_exec *exec) {
    int p = problem->predictors;
    bool shared = problem->batch.members == 1;
    double each = (p + 20.0) * (p + 20.0) * (shared ? 1 : p / 4 + 2);
    int64_t count = shared ? problem->batch.columns - p : problem->batch.members;
    int64_t step = shared ? RESPONSES_PER_TASK : lm_members_per_task(each);
    int64_t tasks = lm_ceil_div(count, step);
    int workers = lm_workers(exec, tasks, each * (double)count);
    job job = {problem, solutions, count, step, geometry, NULL};
    lm_scratch scratch = {sizeof(solve_scratch), init_scratch};
    lm_job work = {tasks, workers, &job, shared ? solve_responses : solve_members, NULL, scratch};
    if (!shared) return lm_run(&work, exec);

    lm_arena arena = {0};
    solve_scratch design;
    init_scratch(&design, &job, &arena);
    job.design = &design;
    lm_status status = arena.failed ? LM_NO_MEMORY : solve_design(&job, &design, 0, exec);
    return lm_release(&arena, status == LM_OK ? lm_run(&work, exec) : status);
}
