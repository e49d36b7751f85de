/* Good subsets of each size, by local search: the best so far of each size tries every way to add a
 * term, drop one or swap two, until none of those improves on any size.
 *
 * A subset is held as the cross products A of [X | y], with its columns eliminated as by Goodnight
 * (1979), "A tutorial on the SWEEP operator", Amer. Statist. 33, 149-158. Toggling a set T of
 * columns, in or out, lowers the RSS by A[y,T] A[T,T]^-1 A[T,y]. Only some rows of A are tracked,
 * beside its diagonal: y's, those of wide terms, and those of columns that have been in. So a few
 * of very many columns cost little.
 *
 * Cross products square the condition number. That may cost a good subset here, but never a wrong
 * number, since the subsets are only proposals. */
#include "choice.h"
#include "parallel.h"

/* A column is not eliminated if the others leave less than this share of its sum of squares. */
static const double LEAST_PIVOT = 1e-12;
/* A subset must lower the RSS by this share to replace another. */
static const double LEAST_GAIN = 1e-10;
/* Rounding could make subsets replace one another for ever. About two visits are usual. */
enum { MOST_VISITS_PER_SIZE = 32 };

typedef struct {
    const lm_choice *choice;
    lm_scaled_choice scaled;
    lm_arena arena;
    int p;

    double **rows; /* of A; NULL if not tracked */
    double *diagonal;
    uint8_t *eliminated; /* for each column */
    double *least_pivot; /* likewise */

    uint8_t *in; /* for each term of the subset in hand */
    int size;
    double rss;

    uint8_t *models; /* the best of each size so far */
    double *least_rss;
    uint8_t *due; /* whether its moves are still to be tried */
    int *visits;

    double *residual, *block;
    int *toggled, *addable;
} exchange;

/* ---- The cross products ---- */

static const double *column_of(const exchange *self, int j) {
    return lm_column(self->scaled.columns, j);
}

static void track(exchange *self, int j) {
    if (self->rows[j]) return;
    double *row = lm_doubles(&self->arena, self->p + 1);
    if (!row) return;
    for (int l = 0; l <= self->p; l++)
        row[l] = lm_dot(column_of(self, j), column_of(self, l), self->scaled.depth);
    for (int i = 0; i < self->p; i++) {
        if (!self->eliminated[i]) continue;
        double product = lm_dot(column_of(self, j), column_of(self, i), self->scaled.depth);
        lm_add_scaled(row, -product, self->rows[i], self->p + 1);
    }
    for (int l = 0; l <= self->p; l++) {
        if (self->rows[l]) row[l] = self->rows[l][j];
    }
    row[j] = self->diagonal[j];
    self->rows[j] = row;
}

/* Of two columns that differ, one must be tracked. */
static double entry(const exchange *self, int a, int b) {
    return a == b ? self->diagonal[a] : self->rows[a] ? self->rows[a][b] : self->rows[b][a];
}

/* Takes a column in, or out again. A stays symmetric, and an eliminated pivot is negative. */
static void toggle(exchange *self, int j) {
    track(self, j);
    double *own = self->rows[j], pivot = self->diagonal[j], unit = 1 / fabs(pivot);
    if (!own) return;
    for (int l = 0; l <= self->p; l++) {
        double multiple = own[l] / pivot;
        self->diagonal[l] -= multiple * own[l];
        if (!self->rows[l] || l == j) continue;
        lm_add_scaled(self->rows[l], -multiple, own, self->p + 1);
        self->rows[l][j] = own[l] * unit;
    }
    for (int l = 0; l <= self->p; l++) own[l] *= unit;
    own[j] = self->diagonal[j] = -1 / pivot;
    self->eliminated[j] ^= 1;
}

/* Measured on the columns, since A's own entry cancels in a close fit. */
static double measure_rss(exchange *self) {
    int depth = self->scaled.depth;
    lm_copy(self->residual, column_of(self, self->p), depth);
    for (int j = 0; j < self->p; j++) {
        if (self->eliminated[j])
            lm_add_scaled(self->residual, -self->rows[self->p][j], column_of(self, j), depth);
    }
    return lm_dot(self->residual, self->residual, depth);
}

static void take_in_hand(exchange *self, int size) {
    const lm_choice *choice = self->choice;
    memcpy(self->in, self->models + (ptrdiff_t)size * choice->terms, (size_t)choice->terms);
    /* Columns go out before any come in, since one may have been aliased with them. */
    for (int entering = 0; entering <= 1; entering++) {
        for (int t = 0; t < choice->terms; t++) {
            if (self->in[t] != entering) continue;
            for (int j = lm_term_first(choice, t); j < lm_term_first(choice, t + 1); j++) {
                bool may_enter = !self->eliminated[j] && self->diagonal[j] > self->least_pivot[j];
                if (entering ? may_enter : self->eliminated[j]) toggle(self, j);
            }
        }
    }
    self->size = size;
    self->rss = self->least_rss[size] = measure_rss(self);
}

/* ---- The moves from the subset in hand. A term of -1 is none. ---- */

/* Appends the term's columns that would be toggled, and returns the new count. */
static int list_toggled(exchange *self, int t, int count) {
    if (t < 0) return count;
    for (int j = lm_term_first(self->choice, t); j < lm_term_first(self->choice, t + 1); j++) {
        if (!self->in[t] || self->eliminated[j]) self->toggled[count++] = j;
    }
    return count;
}

/* By Gaussian elimination on the block of A that the move's columns and y share. */
static double rss_after(exchange *self, int dropped, int added) {
    int count = list_toggled(self, added, list_toggled(self, dropped, 0)), *columns = self->toggled;
    columns[count] = self->p;
    lm_panel block = {self->block, count + 1, count};
    for (int a = 0; a < count; a++) {
        for (int b = a; b <= count; b++)
            lm_column(block, a)[b] = entry(self, columns[a], columns[b]);
    }
    double rss = self->rss;
    for (int a = 0; a < count; a++) {
        const double *own = lm_column(block, a);
        if (!self->eliminated[columns[a]] && own[a] <= self->least_pivot[columns[a]]) continue;
        for (int b = a + 1; b < count; b++)
            lm_add_scaled(lm_column(block, b) + b, -own[b] / own[a], own + b, count + 1 - b);
        rss -= lm_square(own[count]) / own[a];
    }
    return rss;
}

static int width_of(const exchange *self, int t) {
    return t < 0 ? 0 : lm_term_width(self->choice, t);
}

static void try_move(exchange *self, int dropped, int added) {
    const lm_choice *choice = self->choice;
    int size = self->size - width_of(self, dropped) + width_of(self, added);
    if (size > choice->max_size) return;
    if (dropped >= 0 && added >= 0 && lm_term_needs(choice, added, dropped)) return;
    double rss = lm_greater(0, rss_after(self, dropped, added));
    if (!(rss < self->least_rss[size] * (1 - LEAST_GAIN))) return;
    uint8_t *model = self->models + (ptrdiff_t)size * choice->terms;
    memcpy(model, self->in, (size_t)choice->terms);
    if (dropped >= 0) model[dropped] = false;
    if (added >= 0) model[added] = true;
    self->least_rss[size] = rss;
    self->due[size] = self->visits[size] < MOST_VISITS_PER_SIZE;
}

/* Whether swapping column i for column j could lower the RSS. Few do, and this test is cheap. */
static bool swap_may_gain(const exchange *self, int i, int j) {
    const double *with_y = self->rows[self->p];
    double left = self->diagonal[j] * self->diagonal[i] - lm_square(self->rows[i][j]);
    double product = with_y[j] * self->diagonal[i] - self->rows[i][j] * with_y[i];
    return lm_square(product) > lm_square(with_y[i]) * -left;
}

static void try_every_move(exchange *self) {
    const lm_choice *choice = self->choice;
    int count = 0;
    for (int t = 0; t < choice->terms; t++) {
        if (!lm_may_add(choice, self->in, t)) continue;
        self->addable[count++] = t;
        try_move(self, -1, t);
    }
    for (int dropped = 0; dropped < choice->terms; dropped++) {
        if (!lm_may_drop(choice, self->in, dropped)) continue;
        try_move(self, dropped, -1);
        int i = lm_term_first(choice, dropped);
        bool is_column = lm_term_width(choice, dropped) == 1 && self->eliminated[i];
        for (int k = 0; k < count; k++) {
            int added = self->addable[k];
            bool are_columns = is_column && lm_term_width(choice, added) == 1;
            if (!are_columns || swap_may_gain(self, i, lm_term_first(choice, added)))
                try_move(self, dropped, added);
        }
    }
}

/* ---- The search ---- */

static void start(exchange *self) {
    const lm_choice *choice = self->choice;
    for (int j = 0; j <= self->p; j++) {
        self->diagonal[j] = lm_square(self->scaled.lengths[j].centred);
        self->least_pivot[j] = lm_greater(LEAST_PIVOT * self->diagonal[j],
                                          lm_square(lm_least_noise(self->scaled.lengths[j])));
    }
    track(self, self->p);
    for (int t = 0; t < choice->terms; t++) {
        int width = lm_term_width(choice, t);
        for (int c = 0; width > 1 && c < width; c++) track(self, lm_term_first(choice, t) + c);
    }
    for (int k = 0; k <= choice->max_size; k++) self->least_rss[k] = INFINITY;
}

static void plant(exchange *self, const uint8_t *seed) {
    int terms = self->choice->terms, size = lm_subset_size(self->choice, seed);
    if (self->due[size]) return;
    memcpy(self->models + (ptrdiff_t)size * terms, seed, (size_t)terms);
    self->due[size] = true;
    take_in_hand(self, size);
}

static lm_status visit_each_size(exchange *self, const uint8_t *seeds, int64_t seed_count,
                                 const lm_exec *exec) {
    int sizes = self->choice->max_size + 1;
    start(self);
    for (int64_t i = 0; i < seed_count && !self->arena.failed; i++) {
        LM_TRY(lm_check(exec));
        plant(self, seeds + i * self->choice->terms);
    }
    for (uint8_t *next; !self->arena.failed && (next = memchr(self->due, true, (size_t)sizes));) {
        int size = (int)(next - self->due);
        lm_report(exec, size, sizes);
        LM_TRY(lm_check(exec));
        self->due[size] = false;
        self->visits[size]++;
        take_in_hand(self, size);
        if (!self->arena.failed) try_every_move(self);
    }
    for (int k = 0; k < sizes; k++) {
        if (self->least_rss[k] < INFINITY) self->least_rss[k] *= self->scaled.unit;
    }
    return LM_OK;
}

lm_status lm_exchange(const lm_choice *choice, const uint8_t *seeds, int64_t seed_count,
                      uint8_t *models, double *rss, const lm_exec *exec) {
    int p = choice->problem.predictors;
    int64_t most_toggled = 2 * lm_widest_term(choice) + 1;
    exchange self = {.choice = choice, .p = p, .models = models, .least_rss = rss};
    lm_arena *arena = &self.arena;
    self.scaled = lm_choice_scale(arena, choice);
    self.rows = lm_take_zeroed(arena, p + 1, sizeof *self.rows);
    self.diagonal = lm_doubles(arena, p + 1);
    self.eliminated = lm_take_zeroed(arena, p + 1, 1);
    self.least_pivot = lm_doubles(arena, p + 1);
    self.in = lm_take(arena, choice->terms, 1);
    self.due = lm_take_zeroed(arena, choice->max_size + 1, 1);
    self.visits = lm_take_zeroed(arena, choice->max_size + 1, sizeof(int));
    self.residual = lm_doubles(arena, self.scaled.depth);
    self.block = lm_doubles(arena, most_toggled * most_toggled);
    self.toggled = lm_take(arena, most_toggled, sizeof(int));
    self.addable = lm_take(arena, choice->terms, sizeof(int));
    return lm_release(arena, arena->failed ? LM_NO_MEMORY
                                           : visit_each_size(&self, seeds, seed_count, exec));
}
