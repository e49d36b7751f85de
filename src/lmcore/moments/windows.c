/* Sliding windows without subtraction.
 *
 * Write F(a, b) for the moments of rows a .. b, and + for a merge. Neighbouring windows, one to a
 * vector lane, share a core s .. e of whole pieces of rows, and differ in two short fringes:
 *     window = left fringe + F(s, e) + right fringe
 *     F(s, e) = F(s, middle) + F(middle, e)                       a suffix and the prefix
 *     F(s, middle) = F(s, s + PIECE) + F(s + PIECE, middle)       stacked from the right
 * The prefix grows as e does. When s passes the last suffix, middle moves up to e and the stack is
 * rebuilt, so the cost of a row does not grow with the window. This is the "two-stacks" queue of
 * Tangwongsan, Hirzel and Schneider (2017), "Low-latency sliding-window aggregation in worst-case
 * constant time", DEBS. kernels/members.h adds the fringes.
 *
 * Weights that decay need no other algorithm. Ageing multiplies all of a window's weights alike,
 * and they are rescaled at the end, so each row may keep the weight that it has at one fixed time,
 * the origin. When the windows have moved far from that, the origin moves and the stack is rebuilt.
 * So no weight is ever a product of many factors, and none can overflow or underflow. */
#include "moments.h"
#include "parallel.h"

/* All in rows. A stretch is the consecutive windows of one task. */
enum { PIECE = 16, CACHE_ROWS = 256, LONGEST_PREFIX = 4096, LEAST_STRETCH = 8192 };

/* In half-lives from the origin: the end of any window, and any row of one. */
enum { FARTHEST_END = 128, FARTHEST_ROW = FARTHEST_END + LM_HORIZON };

/* Recently loaded rows, with each one's counts. */
typedef struct {
    lm_block block;
    lm_panel counts;
    int64_t first;
} cache;

typedef struct {
    lm_workspace space;
    cache caches[2];  /* for the left fringe and the right */
    double *suffixes; /* number i covers rows base + i PIECE .. middle */
    int64_t stacked;  /* how many suffixes there are */
    int64_t base, middle, end;
    lm_moments prefix;   /* of rows middle .. end */
    lm_moments core;     /* of rows core_start .. end */
    int64_t core_start;  /* -1 if the core is empty */
    double *lanes;       /* a record in each lane */
    double *fringe_rows; /* for add_fringes */
    lm_panel counts;     /* of each row in the workspace's block */
    int64_t origin;      /* the row at whose time decaying weights are 1 */
} window_scratch;

typedef struct {
    const lm_rows *rows;
    const int64_t *starts, *ends;
    const lm_decay *decay;
    const lm_batch *out;
    int64_t stretch, most_stacked;
} job;

static lm_moments suffix_at(const job *job, const window_scratch *scratch, int64_t i) {
    int m = job->rows->columns;
    return lm_moments_at(scratch->suffixes + i * lm_record_size(m, m), m, m);
}

/* By how many half-lives a row is later than the origin. Ticks are subtracted exactly. */
static double half_lives(const lm_decay *decay, int64_t origin, int64_t row) {
    if (!decay->ticks) return (decay->times[row] - decay->times[origin]) / decay->half_life;
    int64_t from = decay->ticks[origin], to = decay->ticks[row];
    double length = (double)((uint64_t)lm_max(from, to) - (uint64_t)lm_min(from, to));
    return (to < from ? -length : length) / decay->half_life;
}

/* Loads a block of rows first .. end, with any decay in its weights, and each row's counts. */
static lm_status load_rows(const job *job, int64_t origin, int64_t first, int64_t end,
                           lm_block *block, lm_panel counts) {
    LM_TRY(lm_block_load(block, job->rows, first, end, NULL, true));
    for (int i = 0; i < block->count; i++) {
        double weight = block->weighted ? block->weights[i] : 1;
        double nobs = weight == 0 ? 0 : job->rows->freq ? block->freq[i] : 1;
        double logs = weight == nobs ? 0 : nobs * log(weight / nobs), share = 1;
        if (job->decay) {
            /* A row beyond the bounds is loaded only because it follows one that is needed. */
            double later = half_lives(job->decay, origin, first + i);
            double root = exp2(lm_greater(-FARTHEST_ROW, lm_lesser(later, FARTHEST_ROW)) / 2);
            block->panel.data[i] *= root;
            share = root * root;
            lm_column(counts, LM_SQUARED_SHARES)[i] = nobs * share * share;
        }
        lm_column(counts, LM_NOBS)[i] = nobs * share;
        lm_column(counts, LM_DROPPED)[i] = block->dropped[i];
        lm_column(counts, LM_WEIGHT)[i] = weight * share;
        lm_column(counts, LM_LOG_WEIGHT)[i] = logs * share;
    }
    return LM_OK;
}

/* As lm_moments_add_rows, with any decay. */
static lm_status add_rows(const job *job, window_scratch *scratch, lm_moments moments,
                          int64_t first, int64_t end, const lm_exec *exec) {
    if (!job->decay)
        return lm_moments_add_rows(moments, job->rows, first, end, &scratch->space, exec);
    lm_block *block = &scratch->space.block;
    for (int64_t row = first; row < end; row += block->count) {
        if (row > first) LM_TRY(lm_check(exec));
        LM_TRY(load_rows(job, scratch->origin, row, end, block, scratch->counts));
        lm_zero(block->counts, LM_COUNTS);
        for (int i = 0; i < block->count; i++) {
            for (int c = 0; c < LM_COUNTS; c++)
                block->counts[c] += lm_column(scratch->counts, c)[i];
        }
        lm_moments_add_block(moments, &scratch->space);
    }
    return LM_OK;
}

/* Reduces the suffixes of rows start .. end. None that begins after `last_start` will be used. */
static lm_status restack(const job *job, window_scratch *scratch, int64_t start, int64_t end,
                         int64_t last_start, const lm_exec *exec) {
    scratch->base = start;
    scratch->middle = end;
    scratch->end = end;
    scratch->stacked = lm_min(job->most_stacked, (lm_min(last_start, end) - start) / PIECE + 1);
    lm_moments_clear(scratch->prefix);
    for (int64_t i = scratch->stacked - 1; i >= 0; i--) {
        lm_moments suffix = suffix_at(job, scratch, i);
        int64_t first = start + i * PIECE;
        if (i == scratch->stacked - 1) {
            lm_moments_clear(suffix);
            LM_TRY(job->decay
                       ? add_rows(job, scratch, suffix, first, end, exec)
                       : lm_moments_of(suffix, job->rows, first, end, &scratch->space, exec));
        } else {
            if (i % 64 == 63) LM_TRY(lm_check(exec));
            lm_moments_copy(suffix, suffix_at(job, scratch, i + 1));
            LM_TRY(add_rows(job, scratch, suffix, first, first + PIECE, exec));
        }
    }
    return LM_OK;
}

/* Makes scratch->core the moments of rows start .. end, which are multiples of PIECE. */
static lm_status move_core(const job *job, window_scratch *scratch, int64_t start, int64_t end,
                           int64_t last_start, const lm_exec *exec) {
    if (start == scratch->core_start && end == scratch->end) return LM_OK;
    scratch->core_start = start;
    if (start >= scratch->base + scratch->stacked * PIECE)
        LM_TRY(restack(job, scratch, start, end, last_start, exec));
    LM_TRY(add_rows(job, scratch, scratch->prefix, scratch->end, end, exec));
    scratch->end = end;
    int64_t i = (start - scratch->base) / PIECE;
    lm_moments_copy(scratch->core, suffix_at(job, scratch, i));
    LM_TRY(lm_moments_merge(scratch->core, scratch->prefix, &scratch->space, exec));
    /* An expanding window would otherwise gather rounding in one ever longer prefix. */
    if (i == scratch->stacked - 1 && end - scratch->middle >= LONGEST_PREFIX) {
        lm_moments_copy(suffix_at(job, scratch, i), scratch->core);
        lm_moments_clear(scratch->prefix);
        scratch->middle = end;
    }
    return LM_OK;
}

/* Takes the next part of rows *first .. end. */
static lm_status next_fringe(const job *job, int64_t origin, cache *cache, int64_t *first,
                             int64_t end, lm_fringe *out) {
    int count = (int)lm_min(LM_FRINGE_ROWS, end - *first);
    if (*first < cache->first || *first + count > cache->first + cache->block.count) {
        cache->first = *first;
        LM_TRY(load_rows(job, origin, *first, job->rows->count, &cache->block, cache->counts));
    }
    int64_t skip = *first - cache->first;
    *out = (lm_fringe){lm_below(cache->block.panel, skip), lm_below(cache->counts, skip), *first,
                       count};
    *first += count;
    return LM_OK;
}

/* Reduces the `count` windows from `first`. Spare lanes repeat the last one. */
static lm_status reduce_lanes(const job *job, window_scratch *scratch, int64_t first, int count,
                              int64_t last_start, const lm_exec *exec) {
    int64_t starts[LM_PAD], ends[LM_PAD];
    for (int l = 0; l < LM_PAD; l++) {
        starts[l] = job->starts[first + lm_min(l, count - 1)];
        ends[l] = job->ends[first + lm_min(l, count - 1)];
    }
    /* The fringes are rows left .. left_end and right .. right_end, with the core between them. */
    int64_t left = starts[0], left_end = lm_ceil_div(starts[count - 1], PIECE) * PIECE;
    int64_t right = ends[0] / PIECE * PIECE, right_end = ends[count - 1];
    if (left_end < right) {
        LM_TRY(move_core(job, scratch, left_end, right, last_start, exec));
    } else {
        /* The windows share no whole piece, so the right fringe takes every row. */
        left_end = left;
        right = left;
        lm_moments_clear(scratch->core);
        scratch->core_start = -1;
    }
    lm_kernel->fill_lanes(scratch->core.counts, job->rows->columns, scratch->lanes);
    while (left < left_end || right < right_end) {
        lm_fringe fringes[2];
        LM_TRY(
            next_fringe(job, scratch->origin, &scratch->caches[0], &left, left_end, &fringes[0]));
        LM_TRY(
            next_fringe(job, scratch->origin, &scratch->caches[1], &right, right_end, &fringes[1]));
        lm_kernel->add_fringes(fringes, starts, ends, scratch->lanes, scratch->fringe_rows);
    }
    if (job->decay) lm_kernel->rescale_lanes(scratch->lanes, job->rows->columns);
    const int64_t *index = job->rows->index;
    bool finite = lm_kernel->store_lanes(
        scratch->lanes, (lm_span){first, index ? index + first : NULL, count, count}, job->out);
    return finite ? LM_OK : LM_OVERFLOW;
}

static bool ends_near(const job *job, int64_t origin, int64_t window) {
    return fabs(half_lives(job->decay, origin, job->ends[window] - 1)) <= FARTHEST_END;
}

/* How many of the `count` windows from `first` can share an origin. It moves if the first needs
 * that, and then all that was weighed from the old one is forgotten. */
static int share_origin(const job *job, window_scratch *scratch, int64_t first, int count) {
    if (!ends_near(job, scratch->origin, first)) {
        scratch->origin = job->ends[first] - 1;
        scratch->stacked = 0;
        scratch->core_start = -1;
        scratch->caches[0].block.count = scratch->caches[1].block.count = 0;
    }
    int near = 1;
    while (near < count && ends_near(job, scratch->origin, first + near)) near++;
    return near;
}

static lm_status reduce_stretch(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    window_scratch scratch = *(window_scratch *)self->scratch;
    int lanes = lm_kernel->lanes;
    int64_t end = lm_min(job->rows->count, (task + 1) * job->stretch);
    int64_t last_start = job->starts[end - 1] + PIECE - 1;
    for (int64_t first = task * job->stretch; first < end;) {
        if (first % 256 == 0) LM_TRY(lm_check(self));
        int count = (int)lm_min(lanes - first % lanes, end - first);
        if (job->decay) count = share_origin(job, &scratch, first, count);
        LM_TRY(reduce_lanes(job, &scratch, first, count, last_start, self));
        first += count;
    }
    return LM_OK;
}

static lm_panel new_counts(lm_arena *arena) {
    return (lm_panel){lm_zeros(arena, CACHE_ROWS * LM_COUNTS), CACHE_ROWS, LM_COUNTS};
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    int m = job->rows->columns;
    int64_t record = lm_record_size(m, m);
    window_scratch scratch = {
        .space = lm_workspace_new(arena, m, CACHE_ROWS),
        .suffixes = lm_doubles(arena, job->most_stacked * record),
        .prefix = lm_moments_new(arena, m, m),
        .core = lm_moments_new(arena, m, m),
        .core_start = -1,
        .lanes = lm_doubles(arena, record * LM_PAD),
        .fringe_rows = lm_doubles(arena, (2 * LM_FRINGE_ROWS + 1) * (int64_t)m * LM_PAD),
        .counts = new_counts(arena),
    };
    for (int c = 0; c < 2; c++)
        scratch.caches[c] = (cache){lm_block_new(arena, m, CACHE_ROWS), new_counts(arena), 0};
    *(window_scratch *)memory = scratch;
}

lm_status lm_accumulate_windows(const lm_rows *rows, const int64_t *starts, const int64_t *ends,
                                const lm_decay *decay, const lm_batch *out, const lm_exec *exec) {
    int m = rows->columns;
    int64_t n = rows->count, longest = 0;
    for (int64_t i = 0; i < n; i++) longest = lm_max(longest, ends[i] - starts[i]);
    /* Each stretch reduces its first window afresh, which must stay a small part of its work. */
    int64_t stretch = lm_padded(lm_max(LEAST_STRETCH, lm_min(n / 8, 8 * longest)));
    job job = {rows, starts, ends, decay, out, stretch, lm_min(longest, stretch) / PIECE + 1};
    int64_t tasks = lm_ceil_div(n, stretch);
    int workers = lm_workers(exec, tasks, (double)n * 40 * m * m);
    lm_job work = {tasks,          workers, &job,
                   reduce_stretch, NULL,    {sizeof(window_scratch), init_scratch}};
    return lm_run(&work, exec);
}
