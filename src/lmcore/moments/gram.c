/* Preconditioned Cholesky QR: Householder's accuracy for half of its arithmetic.
 *
 * Let A = sqrt(w) [1, rows - shift], and Q = A U^-1 for a unit triangle U. If Q is well conditioned
 * then R = chol(Q'Q) U is a backward stable root of A. A pilot root, from a sample of the rows,
 * gives the shift and U. Most columns of U can be the identity's, and those cost nothing. The
 * condition of Q'Q is checked afterwards, and a root that fails is the next pilot: the check
 * makes the result right, and the pilot only makes it fast. */
#include "blocked.h"
#include "cholesky.h"
#include "moments.h"
#include "parallel.h"

#include <float.h>

/* The most that Q'Q may magnify rounding: in a pilot, and as the pilot predicts. */
static const double PILOT_LIMIT = 1e8, PREDICTED_LIMIT = 64;
/* Shares of a column's length: one that the rank rule could never keep, and one that may be noise.
 */
static const double NEGLIGIBLE = 64 * LM_EPSILON, NOISE = 1024 * LM_EPSILON;
enum { MOST_PASSES = 5, SHIFT_ROWS = 32 };

typedef struct {
    lm_block block;
    lm_panel gram;
    double counts[LM_COUNTS];
} gram_scratch;

typedef struct {
    int size; /* columns, with the constant */
    double *shift;
    lm_panel mix; /* -U above the diagonal, in the columns marked `reduced` */
    bool *reduced;
    lm_panel gram, root; /* Q'Q and then its root; the sums' low parts and then R */
    double counts[LM_COUNTS];
    double *norms, *lost, *work;
    /* The pass under way. */
    const lm_rows *rows;
    int64_t first;
    lm_cut cut;
} state;

static void precondition(const state *s, const lm_block *block) {
    for (int first = 1, end; first < s->size; first = end + 1) {
        for (end = first; end < s->size && s->reduced[end];) end++;
        if (end > first)
            lm_kernel->substitute(lm_columns(block->panel, 0, end), block->padded, first, s->mix,
                                  NULL);
    }
}

/* A column whose squares all underflow must not pass for a constant. The columns before `first`
 * have a square that is not 0; returns how many now do. */
static int mark_underflow(lm_panel gram, const lm_block *block, int first) {
    while (first < gram.columns && lm_column(gram, first)[first] != 0) first++;
    for (int j = first; j < gram.columns; j++) {
        double *square = lm_column(gram, j) + j;
        if (*square == 0 && lm_norm(lm_column(block->panel, j), block->padded) > 0)
            *square = DBL_MIN;
    }
    return first;
}

static lm_status sum_task(void *context, int64_t task, const lm_exec *self) {
    state *s = context;
    gram_scratch *scratch = self->scratch;
    lm_block *block = &scratch->block;
    for (int j = 0; j < s->size; j++) lm_zero(lm_column(scratch->gram, j), lm_padded(j + 1));
    lm_zero(scratch->counts, LM_COUNTS);
    int64_t end = s->first + lm_task_end(s->cut, task);
    int varying = 1;
    for (int64_t row = s->first + task * s->cut.step; row < end; row += block->count) {
        if (s->size > 256) LM_TRY(lm_check(self));
        LM_TRY(lm_block_load(block, s->rows, row, end, s->shift, s->rows->drop));
        lm_block_weigh(block);
        precondition(s, block);
        lm_kernel->cross(block->panel, block->panel, block->padded, 1, scratch->gram, block->ahead);
        for (int c = 0; c < LM_COUNTS; c++) scratch->counts[c] += block->counts[c];
        varying = mark_underflow(scratch->gram, block, varying);
    }
    return LM_OK;
}

static lm_status add_task(void *context, int64_t task, const lm_exec *self) {
    state *s = context;
    const gram_scratch *scratch = self->scratch;
    for (int c = 0; c < LM_COUNTS; c++)
        s->counts[c] = (task ? s->counts[c] : 0) + scratch->counts[c];
    for (int j = 0; j < s->size; j++) {
        double *hi = lm_column(s->gram, j), *lo = lm_column(s->root, j);
        const double *part = lm_column(scratch->gram, j);
        int rows = (int)lm_padded(j + 1);
        if (task == 0) {
            lm_copy(hi, part, rows);
            lm_zero(lo, rows);
        } else {
            lm_kernel->add_exactly(hi, lo, part, rows);
        }
    }
    return LM_OK;
}

static lm_panel square_new(lm_arena *arena, int size) {
    return lm_panel_new(arena, size, size);
}

static void init_scratch(void *memory, const void *context, lm_arena *arena) {
    int m = ((const state *)context)->size - 1;
    *(gram_scratch *)memory = (gram_scratch){
        lm_overlapped_block_new(arena, m, lm_block_rows(m)), square_new(arena, m + 1), {0}};
}

/* Forms Q'Q. LM_OVERFLOW means that it is of no use: the data are not finite, or too large or too
 * small to square. */
static lm_status sum_rows(state *s, const lm_rows *rows, int64_t first, int64_t end,
                          const lm_exec *exec) {
    s->rows = rows;
    s->first = first;
    double per_row = (double)s->size * (s->size / 2 + LM_READ_COST);
    /* A task starts with nothing fetched, and ends with a sum to add, so each does more. */
    s->cut = lm_cut_work(end - first, lm_block_rows(rows->columns), per_row / 4);
    int workers = lm_workers(exec, s->cut.tasks, per_row * (double)(end - first));
    lm_scratch scratch = {sizeof(gram_scratch), init_scratch};
    LM_TRY(lm_run(&(lm_job){s->cut.tasks, workers, s, sum_task, add_task, scratch}, exec));
    for (int j = 0; j < s->size; j++) {
        double *column = lm_column(s->gram, j);
        lm_add_scaled(column, 1, lm_column(s->root, j), j + 1);
        if (column[j] != 0 && !lm_in_safe_range(column[j])) return LM_OVERFLOW;
        s->norms[j] = sqrt(column[j]);
    }
    return LM_OK;
}

/* Finds R from Q'Q, and how much that magnified rounding. */
static lm_status factorise(state *s, double *magnification, const lm_exec *exec) {
    LM_TRY(lm_cholesky(s->gram, s->lost, exec));
    *magnification = lm_magnification(s->gram, s->norms, s->work);
    for (int j = 0; j < s->size; j++) {
        if (j % 256 == 255) LM_TRY(lm_check(exec));
        double *column = lm_column(s->root, j);
        lm_copy(column, lm_column(s->gram, j), j + 1);
        for (int i = 0; s->reduced[j] && i < j; i++)
            lm_add_scaled(column, -lm_column(s->mix, j)[i], lm_column(s->gram, i), i + 1);
        if (s->lost[j] > 0 && s->lost[j] > NEGLIGIBLE * lm_norm(column, j))
            *magnification = INFINITY;
    }
    return LM_OK;
}

/* Moves the shift to the mean, and returns what a double could not hold of it. */
static double recentre(state *s, int j) {
    double low = 0, total = s->root.data[0];
    if (total > 0) lm_add_exactly(&s->shift[j - 1], &low, lm_column(s->root, j)[0] / total);
    return low;
}

/* Writes the root that Q would have on the pilot's rows to `gram`. */
static void predict(state *s, bool reduce_all) {
    for (int j = 0; j < s->size; j++) {
        const double *column = lm_column(s->root, j);
        double *to = lm_column(s->gram, j), length = lm_norm(column, j + 1);
        s->reduced[j] = j > 0 && length > 0 && (reduce_all || column[j] < LM_REDUCE_BELOW * length);
        lm_copy(to, column, j + 1);
        if (s->reduced[j]) lm_zero(to, j);
        /* Noise differs in the next pass, so it can explain nothing. */
        if (column[j] <= NOISE * length) to[j] = 0;
        s->norms[j] = s->reduced[j] ? to[j] : length;
    }
}

/* Takes R as the pilot for the next pass. */
static lm_status plan(state *s, bool reduce_all, const lm_exec *exec) {
    for (int j = 1; j < s->size; j++) lm_column(s->root, j)[0] = recentre(s, j) * s->root.data[0];
    predict(s, reduce_all);
    if (!reduce_all && lm_magnification(s->gram, s->norms, s->work) > PREDICTED_LIMIT)
        predict(s, true);
    for (int j = 1; j < s->size; j++) {
        if (j % 256 == 255) LM_TRY(lm_check(exec));
        if (!s->reduced[j]) continue;
        double *mix = lm_column(s->mix, j);
        for (int i = 0; i < j; i++) mix[i] = -lm_column(s->root, j)[i];
        lm_back_substitute(s->gram, j, mix);
    }
    return LM_OK;
}

/* Passes over the rows until the root is within `limit`. */
static lm_status refine(state *s, const lm_rows *rows, int64_t first, int64_t end, double limit,
                        bool *done, const lm_exec *exec) {
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        if (pass > 0) LM_TRY(plan(s, pass > 1, exec));
        double magnification;
        LM_TRY(sum_rows(s, rows, first, end, exec));
        LM_TRY(factorise(s, &magnification, exec));
        if ((*done = magnification <= limit)) break;
    }
    return LM_OK;
}

/* `count` rows, one from each of as many equal stretches. The place in each varies, so that
 * periodic data are not sampled in one phase. */
static lm_rows sample(const lm_rows *rows, int64_t first, int64_t end, int64_t count,
                      int64_t *index) {
    double stretch = (double)(end - first) / (double)count;
    for (int64_t i = 0; i < count; i++) {
        uint64_t hash = (uint64_t)(i * i + 1) * 0x9e3779b97f4a7c15u;
        double place = ((double)i + (double)(hash >> 40) * 0x1p-24) * stretch;
        int64_t row = lm_min(first + (int64_t)place, end - 1);
        index[i] = rows->index ? rows->index[row] : row;
    }
    lm_rows part = *rows;
    part.count = count;
    part.index = index;
    return part;
}

static lm_status find_root(state *s, const lm_rows *rows, int64_t first, int64_t end,
                           lm_arena *arena, bool *done, const lm_exec *exec) {
    int64_t n = end - first, m = rows->columns;
    int64_t pilot = lm_max(2 * m + SHIFT_ROWS, lm_min(n / 64, 16 * m + 256));
    int64_t *index = lm_take(arena, pilot, sizeof *index);
    lm_block block = lm_block_new(arena, rows->columns, SHIFT_ROWS);
    if (arena->failed) return LM_NO_MEMORY;

    lm_rows few = sample(rows, first, end, lm_min(n, SHIFT_ROWS), index);
    LM_TRY(lm_block_load(&block, &few, 0, few.count, NULL, true));
    if (block.counts[LM_WEIGHT] > 0)
        lm_kernel->centre(lm_block_data(&block), block.padded, block.panel.data,
                          block.counts[LM_WEIGHT], s->shift, s->work);
    if (pilot <= n / 4) {
        few = sample(rows, first, end, pilot, index);
        lm_exec quiet = lm_quiet(exec);
        LM_TRY(refine(s, &few, 0, pilot, PILOT_LIMIT, done, &quiet));
        LM_TRY(plan(s, false, exec));
    }
    return refine(s, rows, first, end, LM_MOST_MAGNIFICATION, done, exec);
}

lm_status lm_cholesky_qr(lm_moments out, const lm_rows *rows, int64_t first, int64_t end,
                         bool *done, const lm_exec *exec) {
    int m = rows->columns, size = m + 1;
    lm_arena arena = {0};
    state s = {
        .size = size,
        .shift = lm_zeros(&arena, size),
        .mix = square_new(&arena, size),
        .reduced = lm_take_zeroed(&arena, size, sizeof(bool)),
        .gram = square_new(&arena, size),
        .root = square_new(&arena, size),
        .norms = lm_doubles(&arena, size),
        .lost = lm_doubles(&arena, size),
        .work = lm_doubles(&arena, size),
    };
    lm_status status = find_root(&s, rows, first, end, &arena, done, exec);
    *done = *done && status == LM_OK;
    if (*done) {
        lm_copy(out.counts, s.counts, LM_COUNTS);
        for (int j = 0; j < m; j++) {
            out.lo[j] = recentre(&s, j + 1);
            out.hi[j] = s.shift[j];
            lm_copy(lm_column(out.root, j), lm_column(s.root, j + 1) + 1, j + 1);
        }
    }
    return lm_release(&arena, status == LM_OVERFLOW ? LM_OK : status);
}
