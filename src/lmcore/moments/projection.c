#include "projection.h"

#include "parallel.h"

#include <float.h>

/* y'y - e'e errs by about eps y'y. If it is over y'y / 200, that is at most 200 eps of itself. */
static const double MOST_CANCELLATION = 200;
/* At worst the residual's length errs by sqrt(eps) |y|. If the second pass's y is under sqrt(eps)
 * of the fitted values, that error is no more than their rounding. */
static const double ROOT_EPSILON = 1e-8;
/* T may magnify the error that any QR would make a few times, or else up to 2000 eps in all. */
static const double HARMLESS_LOSS = 3, MOST_ERROR = 2000;

lm_projection lm_projection_new(lm_arena *arena, const lm_responses *all) {
    lm_slab_cut cut = all->cut;
    int size = all->basis.q.columns, sums = lm_projection_sums(all->sharing, size);
    bool shared = all->sharing == LM_SAME_ROWS;
    lm_projection self = {
        .all = all,
        .y = lm_slab_new(arena, all->rows, cut),
        .root = lm_slab_panel(arena, size),
        .sums = lm_slab_sums_new(arena, sums),
        .deviations = lm_slab_panel(arena, cut.height),
        .basis_rows = {lm_doubles(arena, (int64_t)size * cut.height), size, cut.height},
        .removed = lm_slab_panel(arena, size),
        .work = lm_doubles(arena, shared ? size : size * (size + 1) * LM_PAD),
        .doubtful = lm_take(arena, LM_SLAB, sizeof(bool)),
    };
    double **arrays[] = {&self.hi,     &self.lo,        &self.mean_units, &self.largest,
                         &self.losses, &self.explained, &self.scales};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i] = lm_zeros(arena, LM_SLAB);
    for (int j = 0; !arena->failed && j < LM_SLAB; j++) {
        self.mean_units[j] = all->basis.mean_unit;
        self.losses[j] = 1;
    }
    if (shared || arena->failed) return self;

    int pairs = LM_COUNTS + lm_pairs(size);
    ptrdiff_t stride = cut.height | LM_PAD;
    self.counts = lm_columns(self.sums.run, size + 1, LM_COUNTS);
    self.factor = lm_columns(self.sums.run, size + 1 + LM_COUNTS, lm_pairs(size));
    self.own = lm_slab_panel(arena, cut.height);
    self.pairs = (lm_panel){lm_doubles(arena, stride * pairs), stride, pairs};
    self.diagonal = lm_slab_panel(arena, size);
    self.inverse = lm_slab_panel(arena, size);
    if (all->sharing == LM_OWN_WEIGHTS) {
        lm_rows weights = *all->rows;
        weights.arrays = weights.weights, weights.array_count = 1, weights.columns = cut.count;
        self.weights = lm_slab_new(arena, &weights, cut);
    }
    return self;
}

/* ---- Passes over the rows ---- */

static lm_panel load_weights(lm_projection *self, int64_t first, int64_t end) {
    bool own = self->all->sharing == LM_OWN_WEIGHTS;
    return own ? lm_slab_load(&self->weights, first, end) : (lm_panel){0};
}

static void find_rough_means(lm_projection *self) {
    const lm_basis *basis = &self->all->basis;
    lm_kernel->rough_means(lm_slab_load(&self->y, basis->sample, basis->sample_end),
                           load_weights(self, basis->sample, basis->sample_end), self->y.padded,
                           basis->sample_shares, self->hi);
    lm_zero(self->lo, self->y.padded);
}

/* Adds a tile to the counts and the Gram matrices: its weighted rows, or else its missing ones. */
static void add_to_grams(lm_projection *self, int64_t row, lm_panel y, lm_panel weights) {
    const lm_basis *basis = &self->all->basis;
    lm_panel shares = lm_below(basis->shares, row), own = lm_columns(self->own, 0, y.columns);
    lm_panel pairs = lm_columns(self->pairs, LM_COUNTS, self->factor.columns);
    int lanes = self->y.padded;
    lm_kernel->pair_products(lm_below(basis->q, row), (int)lm_padded(y.columns), pairs);
    if (weights.data) {
        lm_kernel->count_weights(y, weights, lanes, shares, own, self->counts, self->largest);
        lm_kernel->add_products(own, pairs, lanes, self->factor, self->weights.next);
        return;
    }
    for (int c = 0; c < LM_COUNTS; c++)
        lm_copy(lm_column(self->pairs, c), lm_column(shares, c), y.columns);
    lm_kernel->add_sparse_products(own, self->pairs, lanes,
                                   lm_columns(self->counts, 0, self->pairs.columns));
}

/* Takes the known projection from a tile, and rescales what is left. Gaps stay NaN. */
static void remove_projection(lm_projection *self, lm_panel q, lm_deviations *tile) {
    lm_kernel->deviate(&(lm_deviations){.y = tile->y,
                                        .out = tile->out,
                                        .rows = tile->rows,
                                        .shift = tile->shift,
                                        .roots = tile->roots});
    lm_transpose(q, tile->y.columns, self->basis_rows);
    lm_kernel->multiply(self->removed, self->basis_rows, tile->rows, true, tile->out);
    lm_kernel->scale_rows(tile->out, tile->rows, self->scales);
    tile->y = tile->out;
    tile->shift = tile->roots = NULL;
}

static lm_status sum_rows(lm_projection *self, bool again, const lm_exec *exec) {
    const lm_responses *all = self->all;
    int size = all->basis.q.columns, sums = again ? size + 1 : self->sums.run.columns;
    int64_t n = all->rows->count;
    lm_slab_carry(&self->sums, sums, 0, n);
    for (int64_t row = 0; row < n;) {
        lm_panel y = lm_slab_load(&self->y, row, n), q = lm_below(all->basis.q, row);
        lm_deviations tile = {.y = y,
                              .weights = load_weights(self, row, n),
                              .out = lm_columns(self->deviations, 0, y.columns),
                              .gaps = all->sharing == LM_OWN_GAPS ? self->own : (lm_panel){0},
                              .rows = self->y.padded,
                              .shift = self->hi,
                              .roots = all->basis.roots ? all->basis.roots + row : NULL,
                              .squares = lm_column(self->sums.run, size)};
        if (again) remove_projection(self, q, &tile);
        lm_kernel->deviate(&tile);
        lm_kernel->add_products(tile.out, q, tile.rows, lm_columns(self->sums.run, 0, size),
                                self->y.next);
        if (!again && all->sharing != LM_SAME_ROWS) add_to_grams(self, row, y, tile.weights);
        row += y.columns;
        lm_slab_carry(&self->sums, sums, row, n);
        if (row % LM_SLAB_ROWS_PER_CHECK == 0) LM_TRY(lm_check(exec));
    }
    return LM_OK;
}

/* ---- Each response's own basis ---- */

/* x = whole - x */
static void take_from(double whole, double *x, int count) {
    for (int j = 0; j < count; j++) x[j] = whole - x[j];
}

/* Turns the sums over the missing rows into sums over the others. */
static void complement(lm_projection *self) {
    const lm_basis *basis = &self->all->basis;
    int size = basis->q.columns, lanes = self->y.padded;
    for (int c = 0; c < LM_COUNTS; c++) {
        if (c != LM_DROPPED) take_from(basis->moments.counts[c], lm_column(self->counts, c), lanes);
    }
    for (int i = 0; i < size; i++) {
        for (int j = i; j < size; j++)
            take_from(i == j, lm_column(self->factor, lm_pair(size, i, j)), lanes);
    }
}

/* The Gram matrix errs by eps times its diagonal, or, where it is a difference, by eps. The loss is
 * the trace of its inverse on that scale, less the 1 that each other eigenvalue would add. Q's own
 * error may lie in the heaviest row, and is then magnified as a root is. */
static void factor_grams(lm_projection *self) {
    const lm_responses *all = self->all;
    int size = all->basis.q.columns, lanes = self->y.padded;
    bool weighted = all->sharing == LM_OWN_WEIGHTS;
    if (!weighted) complement(self);
    for (int i = 0; weighted && i < size; i++)
        lm_copy(lm_column(self->diagonal, i), lm_column(self->factor, lm_pair(size, i, i)), lanes);
    lm_kernel->factor_lanes(self->factor, size, lanes, self->inverse, self->work);
    double *dropped = lm_column(self->counts, LM_DROPPED);
    for (int j = 0; j < self->y.count; j++) {
        double trace = 0, scaled = 0;
        for (int i = 0; i < size; i++) {
            trace += lm_column(self->inverse, i)[j];
            scaled += lm_column(self->inverse, i)[j] * lm_column(self->diagonal, i)[j];
        }
        double loss = (weighted ? scaled : trace) - (size - 1), largest = self->largest[j];
        if (weighted)
            loss = lm_in_safe_range(largest) ? lm_greater(sqrt(largest * trace / size), loss) : NAN;
        self->losses[j] = dropped[j] > 0 && !all->rows->drop ? NAN : loss;
        self->mean_units[j] = all->basis.mean_unit / self->factor.data[j];
        dropped[j] += all->basis.moments.counts[LM_DROPPED];
    }
}

/* Whether T leaves response j as accurate as it must be, if its fit magnifies errors so much. */
static bool bears_loss(const lm_projection *self, int j, double magnification) {
    double loss = self->losses[j];
    return loss <= HARMLESS_LOSS || loss * self->all->condition * magnification <= MOST_ERROR;
}

/* ---- From sums to roots ---- */

/* Turns Q'Uy into e, in place, and finds e'e. */
static void find_effects(lm_projection *self) {
    lm_panel effects = lm_columns(self->sums.run, 0, self->root.columns);
    if (self->factor.data) lm_kernel->substitute_lanes(self->factor, true, self->y.padded, effects);
    lm_kernel->row_squares(effects, self->y.padded, self->explained);
}

/* Corrects response j's mean and sets its residual. Returns whether subtracting squares held. */
static inline bool settle(lm_projection *self, int j, double unit) {
    int p = self->root.columns - 1;
    double squares = lm_column(self->sums.run, p + 1)[j], rss = squares - self->explained[j];
    double step = self->lo[j] + self->sums.run.data[j] * unit * self->mean_units[j];
    self->lo[j] = 0;
    lm_add_exactly(self->hi + j, self->lo + j, step);
    lm_column(self->root, p)[j] = sqrt(lm_greater(0, rss)) * unit;
    return rss * MOST_CANCELLATION > squares * self->losses[j] && lm_in_safe_range(squares);
}

/* The length of what the design explains of response j, with the rounding of its mean. */
static double fitted_length(const lm_projection *self, int j) {
    int p = self->root.columns - 1;
    for (int i = 0; i < p; i++) self->work[i] = lm_column(self->root, i)[j];
    return lm_norm(self->work, p) + LM_EPSILON * fabs(self->hi[j] / self->mean_units[j]);
}

/* Returns whether a second pass could help any response. */
static bool settle_first_pass(lm_projection *self) {
    int p = self->root.columns - 1;
    const double *squares = lm_column(self->sums.run, p + 1), *residuals = lm_column(self->root, p);
    lm_copy(self->root.data, lm_column(self->sums.run, 1), p * self->root.stride);
    bool any_doubtful = self->any_nan = false;
    for (int j = 0; j < self->y.count; j++) {
        bool held = settle(self, j, 1);
        double magnification = held && self->factor.data ? sqrt(squares[j]) / residuals[j] : 1;
        if (!bears_loss(self, j, magnification) || !isfinite(self->hi[j])) self->hi[j] = NAN;
        any_doubtful |= self->doubtful[j] = !held && !isnan(self->hi[j]);
        self->any_nan |= isnan(squares[j]);
    }
    return any_doubtful;
}

static void plan_second_pass(lm_projection *self) {
    int p = self->root.columns - 1, lanes = self->y.padded;
    lm_panel_clear_all(self->removed);
    lm_add_scaled(lm_column(self->removed, 1), -1, self->root.data, self->root.stride * p);
    for (int j = 0; j < self->y.count; j++) {
        self->removed.data[j] = -self->lo[j] / self->mean_units[j];
        self->scales[j] = self->doubtful[j] ? lm_unit_scale(fitted_length(self, j) + DBL_MIN) : 1;
    }
    if (self->factor.data) lm_kernel->substitute_lanes(self->factor, false, lanes, self->removed);
}

static void settle_second_pass(lm_projection *self) {
    int p = self->root.columns - 1;
    for (int j = 0; j < self->y.count; j++) {
        if (!self->doubtful[j]) continue;
        double unit = 1 / self->scales[j];
        for (int i = 0; i < p; i++)
            lm_column(self->root, i)[j] += unit * lm_column(self->sums.run, i + 1)[j];
        bool held = settle(self, j, unit);
        double fitted = fitted_length(self, j), residual = lm_column(self->root, p)[j];
        /* After the first pass, an exact fit leaves only rounding. */
        bool exact = sqrt(lm_column(self->sums.run, p + 1)[j]) * unit <= ROOT_EPSILON * fitted;
        bool trusted = (held || exact) && fitted < LM_LARGEST_NORM;
        if (!trusted || !bears_loss(self, j, 1 + fitted / residual)) self->hi[j] = NAN;
    }
}

lm_status lm_project_slab(lm_projection *self, int first, int count, const lm_exec *exec) {
    lm_sharing sharing = self->all->sharing;
    lm_slab_select(&self->y, self->root.columns - 1 + first, count);
    if (sharing == LM_OWN_WEIGHTS) {
        lm_slab_select(&self->weights, first, count);
        lm_zero(self->largest, self->y.padded);
    }
    find_rough_means(self);
    LM_TRY(sum_rows(self, false, exec));
    if (sharing != LM_SAME_ROWS) factor_grams(self);
    find_effects(self);
    if (!settle_first_pass(self)) return LM_OK;

    plan_second_pass(self);
    LM_TRY(sum_rows(self, true, exec));
    find_effects(self);
    settle_second_pass(self);
    return LM_OK;
}
