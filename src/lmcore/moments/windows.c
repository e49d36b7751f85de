/* Sliding windows without subtraction.
 *
 * Write F(a, b) for the moments of rows a .. b, and + for a merge. The rows s .. e that some
 * neighbouring windows all hold are their core, and the rest of their rows are the fringe. A bunch
 * of windows is cut into a part for each lane of a vector. Each part's core is that of the bunch
 * plus some rows of the fringe, and so on down to single windows. For the bunches,
 *
 *     F(s, e) = F(s, middle) + F(middle, e)                       a suffix and the prefix
 *     F(s, middle) = F(s, next s) + F(next s, middle)             stacked from the right
 *
 * The prefix grows as e does. When s passes the last suffix, middle moves up to e and the stack is
 * rebuilt, so the cost of a row does not grow with the window. This is the "two-stacks" queue of
 * Tangwongsan, Hirzel and Schneider (2017), "Low-latency sliding-window aggregation in worst-case
 * constant time", DEBS.
 *
 * Weights that decay need no other algorithm. Ageing multiplies all of a window's weights alike,
 * and they are rescaled at the end, so each row may keep the weight that it has at one fixed time,
 * the origin. When the windows have moved far from that, the origin moves and the stack is rebuilt.
 * So no weight is ever a product of many factors, and none can overflow or underflow. */
#include "moments.h"
#include "parallel.h"

/* The most windows in a bunch, which is a power of any number of lanes. */
enum { BUNCH = 64 };
/* In rows. A stretch is the consecutive windows of one task. */
enum { MOST_FRINGE = 256, LONGEST_PREFIX = 4096, LEAST_STRETCH = 2048 };
/* In half-lives, from the origin to the end of any window. */
enum { FARTHEST_END = 128 };

typedef struct {
    const lm_rows *rows;
    const int64_t *starts, *ends;
    const lm_decay *decay;
    const lm_batch *out;
    int64_t stretch, most_stacked;
} job;

typedef struct {
    const job *job;
    int64_t stretch_end;
    int64_t origin; /* the row at whose time decaying weights are 1 */
    lm_workspace space;
    /* The queue. Suffix i, for `next` <= i < `stacked`, covers rows bases[i] .. middle. */
    double *suffixes;
    int64_t *bases, next, stacked, middle, end;
    lm_moments prefix; /* of rows middle .. end */
    /* The bunch in hand. Its windows' bounds are places in the fringe. */
    int64_t first;
    int starts[BUNCH], ends[BUNCH];
    lm_moments core;
    lm_panel fringe, counts; /* the latter has no data if every row counts once */
    double *records;         /* a vector of records for each round of cuts */
    double *lane_rows;
} state;

/* ---- Bunches ---- */

/* By how many half-lives a row is later than the origin. Ticks are subtracted exactly. */
static double half_lives(const lm_decay *decay, int64_t origin, int64_t row) {
    if (!decay->ticks) return (decay->times[row] - decay->times[origin]) / decay->half_life;
    int64_t from = decay->ticks[origin], to = decay->ticks[row];
    double length = (double)((uint64_t)lm_max(from, to) - (uint64_t)lm_min(from, to));
    return (to < from ? -length : length) / decay->half_life;
}

/* The first of these windows that ends too far from the origin, or else their end. */
static int64_t first_far_window(const job *job, int64_t origin, lm_interval windows) {
    int64_t i = windows.start;
    while (i < windows.end &&
           fabs(half_lives(job->decay, origin, job->ends[i] - 1)) <= FARTHEST_END)
        i++;
    return i;
}

/* The rows that all of these windows hold. There may be none. */
static lm_interval core_of(const job *job, lm_interval windows) {
    int64_t start = job->starts[windows.end - 1];
    return (lm_interval){start, lm_max(start, job->ends[windows.start])};
}

static int64_t fringe_length(const job *job, lm_interval windows) {
    lm_interval core = core_of(job, windows);
    return job->ends[windows.end - 1] - job->starts[windows.start] - (core.end - core.start);
}

/* As many windows from `first` as have a short fringe and can share an origin. */
static lm_interval bunch_from(const state *s, int64_t first) {
    lm_interval bunch = {first, lm_min(s->stretch_end, first + BUNCH - first % LM_PAD)};
    if (s->job->decay) bunch.end = first_far_window(s->job, s->job->ends[first] - 1, bunch);
    while (fringe_length(s->job, bunch) > MOST_FRINGE) bunch.end--;
    return bunch;
}

/* ---- Rows ---- */

/* Each row's counts, with any decay in them and in the block's weights. */
static void count_rows(state *s, int64_t first, lm_panel counts) {
    const lm_decay *decay = s->job->decay;
    lm_block *block = &s->space.block;
    for (int i = 0; i < block->count; i++) {
        lm_row_counts row = lm_counts_of_row(block, s->job->rows, i);
        double root = decay ? exp2(half_lives(decay, s->origin, first + i) / 2) : 1;
        double share = root * root;
        block->panel.data[i] *= root;
        lm_column(counts, LM_NOBS)[i] = row.repeats * share;
        lm_column(counts, LM_DROPPED)[i] = block->dropped[i];
        lm_column(counts, LM_WEIGHT)[i] = row.weight * share;
        lm_column(counts, LM_LOG_WEIGHT)[i] = row.log_weight * share;
        lm_column(counts, LM_SQUARED_SHARES)[i] = decay ? row.repeats * share * share : 0;
    }
}

/* As lm_moments_add_rows, with any decay. */
static lm_status add_rows(state *s, lm_moments moments, lm_interval rows, const lm_exec *exec) {
    if (!s->job->decay)
        return lm_moments_add_rows(moments, s->job->rows, rows.start, rows.end, &s->space, exec);
    lm_block *block = &s->space.block;
    for (int64_t row = rows.start; row < rows.end; row += block->count) {
        if (row > rows.start) LM_TRY(lm_check(exec));
        LM_TRY(lm_block_load(block, s->job->rows, row, rows.end, NULL, true));
        count_rows(s, row, s->counts);
        lm_zero(block->counts, LM_COUNTS);
        for (int i = 0; i < block->count; i++) {
            for (int c = 0; c < LM_COUNTS; c++) block->counts[c] += lm_column(s->counts, c)[i];
        }
        lm_moments_add_block(moments, &s->space);
    }
    return LM_OK;
}

static lm_status load_fringe(state *s, lm_interval rows, int64_t place) {
    if (rows.start == rows.end) return LM_OK;
    lm_block *block = &s->space.block;
    LM_TRY(lm_block_load(block, s->job->rows, rows.start, rows.end, NULL, true));
    if (s->counts.data) count_rows(s, rows.start, lm_below(s->counts, place));
    for (int j = 0; j < s->fringe.columns; j++)
        lm_copy(lm_column(s->fringe, j) + place, lm_column(block->panel, j), block->count);
    return LM_OK;
}

/* ---- The queue ---- */

static lm_moments suffix_at(const state *s, int64_t i) {
    int m = s->job->rows->columns;
    return lm_moments_at(s->suffixes + i * lm_record_size(m, m), m, m);
}

/* Lists where the cores of this bunch and of later ones start, up to the middle. */
static void list_bases(state *s, lm_interval bunch) {
    s->next = s->stacked = 0;
    while (s->stacked < s->job->most_stacked) {
        int64_t base = core_of(s->job, bunch).start;
        if (base >= s->middle) break;
        if (s->stacked == 0 || base > s->bases[s->stacked - 1]) s->bases[s->stacked++] = base;
        if (bunch.end == s->stretch_end) break;
        bunch = bunch_from(s, bunch.end);
    }
}

static lm_status restack(state *s, lm_interval bunch, const lm_exec *exec) {
    s->middle = s->end = core_of(s->job, bunch).end;
    lm_moments_clear(s->prefix);
    list_bases(s, bunch);
    lm_moments last = suffix_at(s, s->stacked - 1);
    lm_interval rows = {s->bases[s->stacked - 1], s->middle};
    lm_moments_clear(last);
    LM_TRY(s->job->decay
               ? add_rows(s, last, rows, exec)
               : lm_moments_of(last, s->job->rows, rows.start, rows.end, &s->space, exec));
    for (int64_t i = s->stacked - 2; i >= 0; i--) {
        LM_TRY(lm_check(exec));
        lm_moments_copy(suffix_at(s, i), suffix_at(s, i + 1));
        LM_TRY(add_rows(s, suffix_at(s, i), (lm_interval){s->bases[i], s->bases[i + 1]}, exec));
    }
    return LM_OK;
}

static lm_status reduce_core(state *s, lm_interval bunch, const lm_exec *exec) {
    lm_interval core = core_of(s->job, bunch);
    if (core.start == core.end) {
        lm_moments_clear(s->core);
        return LM_OK;
    }
    while (s->next < s->stacked && s->bases[s->next] < core.start) s->next++;
    if (s->next == s->stacked) LM_TRY(restack(s, bunch, exec));
    LM_TRY(add_rows(s, s->prefix, (lm_interval){s->end, core.end}, exec));
    s->end = core.end;
    lm_moments_copy(s->core, suffix_at(s, s->next));
    LM_TRY(lm_moments_merge(s->core, s->prefix, &s->space, exec));
    /* An expanding window would otherwise gather rounding in one ever longer prefix. */
    if (s->next == s->stacked - 1 && s->end - s->middle >= LONGEST_PREFIX) {
        lm_moments_copy(suffix_at(s, s->next), s->core);
        lm_moments_clear(s->prefix);
        s->middle = s->end;
    }
    return LM_OK;
}

/* ---- From a bunch to its windows ---- */

static lm_status store_windows(const state *s, double *records, int first, int count) {
    const lm_rows *rows = s->job->rows;
    if (s->job->decay) lm_kernel->rescale_lanes(records, rows->columns);
    int64_t row = s->first + first;
    lm_span members = {row, rows->index ? rows->index + row : NULL, count, count};
    return lm_kernel->store_lanes(records, members, s->job->out) ? LM_OK : LM_OVERFLOW;
}

/* Reduces the bunch's windows first .. end, given the record of their core, whose entries are
 * `step` apart. */
static lm_status spread(const state *s, int first, int end, const double *core, int step,
                        double *records) {
    int lanes = lm_kernel->lanes, m = s->job->rows->columns, each = 1;
    while (each * lanes < end - first) each *= lanes;
    lm_runs runs = {.gap_start = s->starts[end - 1]};
    runs.gap = (int)lm_max(0, s->ends[first] - runs.gap_start);
    for (int l = 0, part = first; part < end; l++, part += each) {
        runs.starts[l] = s->starts[lm_min(part + each, end) - 1];
        runs.lengths[l] = (int)lm_max(0, s->ends[part] - runs.starts[l] - runs.gap);
    }
    lm_kernel->fill_lanes(core, step, m, records);
    lm_kernel->add_runs(&runs, s->fringe, records, s->lane_rows);
    lm_kernel->count_runs(&runs, s->counts, records);
    if (each == 1) return store_windows(s, records, first, end - first);
    double *inner = records + lm_record_size(m, m) * lanes;
    for (int l = 0, part = first; part < end; l++, part += each)
        LM_TRY(spread(s, part, (int)lm_min(part + each, end), records + l, lanes, inner));
    return LM_OK;
}

static lm_status reduce_bunch(state *s, lm_interval bunch, const lm_exec *exec) {
    const job *job = s->job;
    if (job->decay && first_far_window(job, s->origin, bunch) < bunch.end) {
        s->origin = job->ends[bunch.start] - 1;
        s->next = s->stacked; /* which were weighed from the old one */
    }
    LM_TRY(reduce_core(s, bunch, exec));
    lm_interval core = core_of(job, bunch),
                all = {job->starts[bunch.start], job->ends[bunch.end - 1]};
    LM_TRY(load_fringe(s, (lm_interval){all.start, core.start}, 0));
    LM_TRY(load_fringe(s, (lm_interval){core.end, all.end}, core.start - all.start));
    int count = (int)(bunch.end - bunch.start);
    s->first = bunch.start;
    for (int i = 0; i < count; i++) {
        s->starts[i] = (int)(job->starts[s->first + i] - all.start);
        s->ends[i] = (int)(job->ends[s->first + i] - all.start - (core.end - core.start));
    }
    return spread(s, 0, count, s->core.counts, 1, s->records);
}

static lm_status reduce_stretch(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    state s = *(state *)self->scratch;
    s.stretch_end = lm_min(job->rows->count, (task + 1) * job->stretch);
    for (lm_interval bunch = {0, task * job->stretch}; bunch.end < s.stretch_end;) {
        bunch = bunch_from(&s, bunch.end);
        LM_TRY(lm_check(self));
        LM_TRY(reduce_bunch(&s, bunch, self));
    }
    return LM_OK;
}

/* With the spare rows and column that lm_runs asks for. */
static lm_panel new_fringe(lm_arena *arena, int columns) {
    ptrdiff_t stride = MOST_FRINGE + LM_PAD;
    return (lm_panel){lm_zeros(arena, stride * (columns + 1)), stride, columns};
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    int m = job->rows->columns, lanes = lm_kernel->lanes, cuts = 0;
    for (int windows = BUNCH; windows > 1; windows /= lanes) cuts++;
    bool is_plain = !job->decay && !job->rows->weights && !job->rows->freq && !job->rows->drop;
    *(state *)memory = (state){
        .job = job,
        .space = lm_workspace_new(arena, m, MOST_FRINGE),
        .suffixes = lm_doubles(arena, job->most_stacked * lm_record_size(m, m)),
        .bases = lm_take(arena, job->most_stacked, sizeof(int64_t)),
        .prefix = lm_moments_new(arena, m, m),
        .core = lm_moments_new(arena, m, m),
        .fringe = new_fringe(arena, 1 + m),
        .counts = is_plain ? (lm_panel){0} : new_fringe(arena, LM_COUNTS),
        .records = lm_doubles(arena, cuts * lanes * lm_record_size(m, m)),
        .lane_rows = lm_doubles(arena, (int64_t)m * (LM_LANE_ROWS + 1) * lanes),
    };
}

lm_status lm_accumulate_windows(const lm_rows *rows, const int64_t *starts, const int64_t *ends,
                                const lm_decay *decay, const lm_batch *out, const lm_exec *exec) {
    int m = rows->columns;
    int64_t n = rows->count, longest = 0;
    for (int64_t i = 0; i < n; i++) longest = lm_max(longest, ends[i] - starts[i]);
    /* Each stretch reduces its first window afresh, which must stay a small part of its work. */
    int64_t stretch = lm_padded(lm_max(LEAST_STRETCH, lm_min(n / 8, 8 * longest)));
    int64_t most_stacked = 2 * lm_min(longest, stretch) / BUNCH + 1;
    job job = {rows, starts, ends, decay, out, stretch, most_stacked};
    int64_t tasks = lm_ceil_div(n, stretch);
    int workers = lm_workers(exec, tasks, (double)n * 20 * m * (m + 8));
    lm_job work = {tasks, workers, &job, reduce_stretch, NULL, {sizeof(state), init_scratch}};
    return lm_run(&work, exec);
}
