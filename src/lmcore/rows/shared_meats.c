/* The meats of responses that share a design, a lane each. The rows' coordinates are found once for
 * a slab of responses. Without lags or clusters, the slab's meats are then one product: the squared
 * residuals times the products of pairs of coordinates. Otherwise the scores are added to terms,
 * one for each cluster or each recent row, and the meats are the cross products of their moving
 * sums. */
#include "sandwich.h"
#include "slab.h"

/* The rows of the design that are mapped at a time. If those are all, a worker maps them once. */
enum { BLOCK_ROWS = 512 };

typedef struct {
    const lm_rows *rows;
    const lm_shared_fits *fits;
    const lm_sandwich *kind;
    const lm_factor *clusters;
    lm_rows design; /* with the first response, as the map takes it */
    int size;
    int64_t lags, terms;
    /* A task has some slabs and a run of rows. With several runs it has one slab, which they add
     * to `total` in turn. */
    lm_slab_cut slabs;
    lm_cut runs;
    lm_panel total, meats;
    atomic_bool extreme;
} job;

typedef struct {
    lm_mapped design;
    int64_t first; /* of the rows in that block */
    double *multiples, *leverages;
    lm_slab y;
    lm_panel centres, scales, slopes; /* the slab's */
    lm_panel residuals, pairs;        /* a tile's */
    lm_panel terms, running, sums;
    int64_t *places;
    double *lanes;
} slab_scratch;

static bool has_terms(const job *job) {
    return job->clusters || job->lags;
}

static void select_slab(const job *job, slab_scratch *scratch, int first, int count) {
    const lm_shared_fits *fits = job->fits;
    lm_slab_select(&scratch->y, fits->predictors + first, count);
    lm_copy(scratch->centres.data, fits->centres + first, count);
    double share = 1 / sqrt(1.0 + (double)job->lags); /* of Bartlett's weights */
    for (int l = 0; l < count; l++) scratch->scales.data[l] = share * fits->scales[first + l];
    for (int j = 0; j <= fits->predictors; j++)
        lm_copy(lm_column(scratch->slopes, j), fits->slopes + (int64_t)j * job->slabs.count + first,
                count);
    lm_panel_clear_all(scratch->sums);
    lm_panel_clear_all(scratch->running);
    if (job->clusters) lm_panel_clear_all(scratch->terms);
}

/* Maps the design's rows from `row`, unless the block has that one already. Without clusters, the
 * coordinates are then multiplied by their residuals' adjustment for leverage and repeats. */
static lm_status map_design(job *job, slab_scratch *scratch, int64_t row, int64_t end) {
    lm_mapped *design = &scratch->design;
    if (row >= scratch->first && row < scratch->first + design->block.count) return LM_OK;
    scratch->first = row;
    LM_TRY(lm_mapped_load(design, &job->design, row, end));
    if (job->clusters) return LM_OK;
    for (int i = 0; i < design->block.padded; i++) scratch->multiples[i] = 1;
    lm_cell cell = {.rows = &job->design};
    if (lm_adjust_residuals(job->kind, &cell, design, row, scratch->multiples, scratch->leverages))
        job->extreme = true;
    lm_kernel->scale_rows(design->out, design->block.padded, scratch->multiples);
    return LM_OK;
}

/* The residuals of a tile from `row`, within the block; or their squares if there are no terms. */
static lm_panel find_residuals(const job *job, slab_scratch *scratch, int64_t row) {
    const lm_block *block = &scratch->design.block;
    lm_panel design = lm_below(block->panel, row - scratch->first);
    lm_panel y = lm_slab_load(&scratch->y, row, scratch->first + block->count);
    lm_panel out = lm_columns(scratch->residuals, 0, y.columns);
    lm_kernel->residual_lanes(&(lm_residuals){.y = y,
                                              .out = out,
                                              .rows = scratch->y.padded,
                                              .centres = scratch->centres.data,
                                              .scales = scratch->scales.data,
                                              .slopes = scratch->slopes,
                                              .design = design,
                                              .squared = !has_terms(job)});
    for (int i = 0; block->weighted && i < y.columns; i++) {
        if (design.data[i] == 0) lm_zero(lm_column(out, i), scratch->y.padded); /* y may be NaN */
    }
    return out;
}

/* The moving sums of lags + 1 terms that end with those from `first` up to `end`. There are terms
 * only from `oldest` up to `newest`. Unless they are `counted`, only the running sum moves on. */
typedef struct {
    int64_t first, end, oldest, newest;
    bool counted;
} stretch;

static void add_moving_sums(const job *job, slab_scratch *scratch, stretch span) {
    lm_moving_sums some = {.terms = scratch->terms,
                           .running = job->lags ? scratch->running : (lm_panel){0},
                           .out = span.counted ? scratch->sums : (lm_panel){0},
                           .size = job->size,
                           .rows = scratch->y.padded};
    for (int64_t first = span.first; first < span.end; first += some.count) {
        some.count = (int)lm_min(LM_STRETCH, span.end - first);
        for (int i = 0; i < some.count; i++) {
            int64_t entering = first + i, leaving = entering - job->lags - 1;
            some.entering[i] = entering < span.newest ? (int)(entering % job->terms) : -1;
            some.leaving[i] = leaving >= span.oldest ? (int)(leaving % job->terms) : -1;
        }
        lm_kernel->add_moving_sums(&some, scratch->lanes);
    }
}

/* Each row's term: its cluster's, or the oldest, which it clears. */
static void place_rows(const job *job, slab_scratch *scratch, int64_t first, int count) {
    const int64_t *index = job->rows->index;
    for (int i = 0; i < count; i++) {
        int64_t row = first + i;
        if (job->clusters) {
            scratch->places[i] = lm_level_of(job->clusters, index ? index[row] : row);
        } else {
            scratch->places[i] = row % job->terms;
            lm_panel_clear_all(
                lm_columns(scratch->terms, (int)scratch->places[i] * job->size, job->size));
        }
    }
}

/* The meats are too many streams for the CPU to follow. Each tile fetches its share of a slab's. */
static void fetch_meats(lm_panel meats, int count, int64_t row, int64_t end, int64_t n) {
    for (int64_t e = meats.columns * row / n; e < meats.columns * end / n; e++) {
        for (int l = 0; l <= count; l += LM_PAD)
            __builtin_prefetch(lm_column(meats, (int)e) + l, 1, 2);
    }
}

static lm_status add_rows(job *job, slab_scratch *scratch, stretch span, lm_panel meats,
                          const lm_exec *exec) {
    const lm_slab *y = &scratch->y;
    for (int64_t row = span.first, end; row < span.end; row = end) {
        if (row > span.first && row == scratch->first + BLOCK_ROWS) LM_TRY(lm_check(exec));
        LM_TRY(map_design(job, scratch, row, span.end));
        lm_panel residuals = find_residuals(job, scratch, row);
        lm_panel coordinates = lm_below(scratch->design.out, row - scratch->first);
        coordinates.columns = job->size;
        end = row + residuals.columns;
        fetch_meats(meats, y->count, row, end, job->rows->count);
        if (!has_terms(job)) {
            lm_kernel->pair_products(coordinates, (int)lm_padded(end - row), scratch->pairs);
            lm_kernel->add_products(residuals, scratch->pairs, y->padded, scratch->sums, y->next);
            continue;
        }
        place_rows(job, scratch, row, residuals.columns);
        lm_kernel->add_scores(residuals, coordinates, y->padded, scratch->places, scratch->terms,
                              y->next);
        if (!job->clusters)
            add_moving_sums(job, scratch, (stretch){row, end, span.oldest, end, span.counted});
    }
    return LM_OK;
}

static lm_status sum_slab(job *job, slab_scratch *scratch, int64_t run, lm_panel meats,
                          const lm_exec *exec) {
    int64_t first = run * job->runs.step, end = lm_task_end(job->runs, run);
    int64_t oldest = lm_max(0, first - job->lags);
    /* A block that an earlier task left may start or end elsewhere than this one's would. */
    if (job->runs.tasks > 1) scratch->design.block.count = 0;
    LM_TRY(add_rows(job, scratch, (stretch){oldest, first, oldest, first, false}, meats, exec));
    LM_TRY(add_rows(job, scratch, (stretch){first, end, oldest, end, true}, meats, exec));
    if (job->clusters)
        add_moving_sums(job, scratch, (stretch){0, job->terms + job->lags, 0, job->terms, true});
    else if (end == job->rows->count)
        add_moving_sums(job, scratch, (stretch){end, end + job->lags, oldest, end, true});
    return lm_check(exec);
}

static lm_status sum_task(void *context, int64_t task, const lm_exec *self) {
    job *job = context;
    slab_scratch *scratch = self->scratch;
    int first = (int)(task / job->runs.tasks * job->slabs.step);
    int end = (int)lm_min(job->slabs.count, first + job->slabs.step);
    lm_mapped_use(&scratch->design, &job->fits->map, 0);
    for (; first < end; first += LM_SLAB) {
        lm_panel meats = lm_below(job->meats, first);
        select_slab(job, scratch, first, (int)lm_min(LM_SLAB, end - first));
        LM_TRY(sum_slab(job, scratch, task % job->runs.tasks, meats, self));
        if (job->runs.tasks == 1)
            lm_kernel->unfold_pairs(scratch->sums, job->size, scratch->y.count, meats);
    }
    return LM_OK;
}

static lm_status add_task(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    const slab_scratch *scratch = self->scratch;
    int64_t slab = task / job->runs.tasks, run = task % job->runs.tasks;
    if (run == 0) lm_panel_clear_all(job->total);
    lm_add_scaled(job->total.data, 1, scratch->sums.data, job->total.stride * job->total.columns);
    if (run == job->runs.tasks - 1)
        lm_kernel->unfold_pairs(job->total, job->size, scratch->y.count,
                                lm_below(job->meats, slab * LM_SLAB));
    return LM_OK;
}

/* As in a slab's panel, but for no more responses than there are. */
static ptrdiff_t stride_of(const job *job) {
    return lm_padded(lm_min(LM_SLAB, job->slabs.count)) | LM_PAD;
}

static lm_panel new_panel(lm_arena *arena, const job *job, int columns) {
    return (lm_panel){lm_zeros(arena, stride_of(job) * columns), stride_of(job), columns};
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    const job *job = context;
    int size = job->size, height = job->slabs.height, pairs = has_terms(job) ? 0 : lm_pairs(size);
    lm_mapped_shape shape = {job->rows->count, job->design.columns, size + 1};
    ptrdiff_t stride = height | LM_PAD;
    *(slab_scratch *)memory = (slab_scratch){
        .design = lm_mapped_sized(arena, shape, BLOCK_ROWS),
        .multiples = lm_doubles(arena, BLOCK_ROWS),
        .leverages = lm_doubles(arena, BLOCK_ROWS),
        .y = lm_slab_new(arena, job->rows, job->slabs),
        .centres = new_panel(arena, job, 1),
        .scales = new_panel(arena, job, 1),
        .slopes = new_panel(arena, job, job->fits->predictors + 1),
        .residuals = new_panel(arena, job, height),
        .pairs = {lm_doubles(arena, stride * pairs), stride, pairs},
        .terms = {lm_doubles(arena, stride_of(job) * job->terms * size), stride_of(job),
                  (int)job->terms * size},
        .running = new_panel(arena, job, size),
        .sums = new_panel(arena, job, lm_pairs(size)),
        .places = lm_take(arena, height, sizeof(int64_t)),
        .lanes = lm_zeros(arena, LM_STRETCH * lm_padded(size) * LM_PAD),
    };
}

/* Returns what a row of one response costs. A cluster's rows may be anywhere, so with clusters
 * only the responses are shared out. */
static double cut_work(job *job) {
    int64_t n = job->rows->count;
    double each = job->design.columns + lm_pairs(job->size) + LM_READ_COST;
    job->slabs = lm_cut_slabs(job->rows, job->fits->predictors);
    job->runs = lm_cut_work(n, BLOCK_ROWS, each * (double)lm_min(LM_SLAB, job->slabs.count));
    /* A task first works through the `lags` rows before it. */
    job->runs.step = job->clusters ? n : lm_max(job->runs.step, 4 * job->lags);
    job->runs.tasks = lm_ceil_div(n, job->runs.step);
    if (job->runs.tasks > 1) {
        job->slabs.step = LM_SLAB;
        job->slabs.tasks = lm_ceil_div(job->slabs.count, LM_SLAB);
    }
    return each;
}

lm_status lm_shared_meats(const lm_rows *rows, const lm_shared_fits *fits, const lm_sandwich *kind,
                          const lm_factor *clusters, double *meats, bool *extreme,
                          const lm_exec *exec) {
    job job = {.rows = rows, .fits = fits, .kind = kind, .clusters = clusters};
    job.design = lm_rows_bare(rows);
    job.size = fits->map.outputs - 1;
    job.lags = *kind->lags;
    lm_arena arena = {0};
    lm_array *arrays = lm_take(&arena, fits->predictors + 1, sizeof *arrays);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);
    lm_rows_append(&job.design, arrays, rows, 0, fits->predictors + 1);

    double work = cut_work(&job) * (double)rows->count * (double)lm_padded(job.slabs.count);
    job.terms = clusters ? clusters->levels : job.lags ? job.lags + 1 + job.slabs.height : 0;
    job.meats = (lm_panel){meats, job.slabs.count, job.size * job.size};
    bool has_runs = job.runs.tasks > 1;
    job.total = new_panel(&arena, &job, has_runs ? lm_pairs(job.size) : 0);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);

    int64_t tasks = job.slabs.tasks * job.runs.tasks;
    lm_job pass = {tasks,    lm_workers(exec, tasks, work), &job,
                   sum_task, has_runs ? add_task : NULL,    {sizeof(slab_scratch), init_scratch}};
    lm_status status = lm_run(&pass, exec);
    *extreme = job.extreme;
    return lm_release(&arena, status);
}
