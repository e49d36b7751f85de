/* The search for a few of many columns, on their cross products; search.h has the outline.
 *
 * With many free columns, putting them all in bounds almost nothing, so the bound here is that of
 * relaxation.h. It turns on the size, so each size has a tree of its own. Taking a column in is one
 * step of a Cholesky factorisation: O(columns) for each that is in already. */
#include <limits.h>

#include "parallel.h"
#include "relaxation.h"
#include "search.h"

/* Under this least eigenvalue the bound is little better than that from putting everything in. */
static const double LEAST_LAMBDA = 1e-3;
/* This form gives up at a node where its rounding is over this share of the RSS, since it could not
 * tell the subsets below apart. */
static const double MOST_MARGIN = 1e-4;

typedef struct {
    lm_walker *walker;
    const lm_sparse *given;
    lm_relaxation relaxation;
    lm_gram_node *nodes; /* by the number of columns taken */
    int wanted;          /* how many are to be taken */
    double least_rss;    /* by MOST_MARGIN */
    bool gave_up;
    int *chosen; /* a good subset of that size, while sizes are surveyed */
    /* Seconds to work before giving up a branch, whose taker must prepare afresh. */
    double patience;
} tree;

static double limit_of(const tree *self) {
    return self->given->limits[self->wanted];
}

static void set_state(tree *self, int j, int state) {
    self->walker->cursor.states[self->given->terms[j]] = (uint8_t)state;
}

/* What the last column must take off the node's RSS, for the subset to be within the limit. */
static double gain_needed(const tree *self, const lm_gram_node *node) {
    return node->rss - lm_relaxation_margin(&self->relaxation, 0) - limit_of(self);
}

/* Fills in the numbers of the node after `parent`, with column j taken in and settled. Returns
 * whether one more column could bring it within the limit. */
static bool take(tree *self, lm_gram_node *parent, int j) {
    lm_gram_node *child = parent + 1;
    lm_panel gram = self->relaxation.gram;
    double square = parent->squares[j];
    parent->squares[j] = INFINITY;
    child->rss = parent->rss - lm_square(parent->products[j]) / square;
    self->gave_up |= child->rss < self->least_rss;
    lm_entrance step = {j,
                        (int)gram.stride,
                        square,
                        lm_column(gram, j),
                        parent->taken,
                        parent->products,
                        parent->squares,
                        lm_column(child->taken, parent->taken.columns),
                        child->products,
                        child->squares};
    return lm_kernel->enter(&step, gain_needed(self, child));
}

/* Offers each subset with one more column that may be within the limit. */
static void try_each(tree *self, const lm_gram_node *node) {
    lm_cursor *cursor = &self->walker->cursor;
    double needed = gain_needed(self, node);
    for (int i = 0; i < node->count; i++) {
        int j = node->free[i];
        if (lm_square(node->products[j]) < needed * node->squares[j]) continue;
        set_state(self, j, LM_IN);
        cursor->offer(cursor, self->given->size + self->wanted);
        set_state(self, j, LM_FREE);
        needed = gain_needed(self, node);
    }
}

/* ---- Good subsets to begin with ---- */

static void free_every_column(tree *self) {
    lm_gram_node *root = self->nodes;
    lm_panel gram = self->relaxation.gram;
    root->count = gram.columns;
    for (int j = 0; j < gram.columns; j++) {
        root->free[j] = j;
        root->squares[j] = lm_column(gram, j)[j];
    }
}

/* Makes the last of the `chosen` the column that goes best with the others. Returns the RSS. */
static double choose_last(tree *self) {
    int last = self->wanted - 1, f = self->given->columns.columns;
    free_every_column(self);
    for (int k = 0; k < last; k++) {
        take(self, self->nodes + k, self->chosen[k]);
        set_state(self, self->chosen[k], LM_IN);
    }
    lm_gram_node *node = self->nodes + last;
    double most = -1;
    node->count = 0;
    for (int j = 0; j < f; j++) {
        if (self->walker->cursor.states[self->given->terms[j]] != LM_FREE) continue;
        node->free[node->count++] = j;
        if (lm_square(node->products[j]) <= most * node->squares[j]) continue;
        most = lm_square(node->products[j]) / node->squares[j];
        self->chosen[last] = j;
    }
    if (self->wanted >= self->given->takes.fewest && !self->gave_up) try_each(self, node);
    for (int k = 0; k < last; k++) set_state(self, self->chosen[k], LM_FREE);
    return node->rss - most;
}

/* Replaces each of the `chosen` in turn by the best column for its place, until none changes. */
static void exchange(tree *self, double rss) {
    lm_cursor *cursor = &self->walker->cursor;
    double margin = lm_relaxation_margin(&self->relaxation, 0);
    for (int settled = 1; settled < self->wanted && !cursor->stopped && !self->gave_up;
         cursor->poll(cursor)) {
        memmove(self->chosen, self->chosen + 1, (size_t)(self->wanted - 1) * sizeof(int));
        double next = choose_last(self);
        settled = next < rss - margin ? 1 : settled + 1;
        rss = lm_lesser(rss, next);
    }
}

/* Gives every size a bound and a good subset, before any one of them can use up the time. */
static void survey_sizes(tree *self, double *bounds) {
    const lm_sparse *given = self->given;
    lm_cursor *cursor = &self->walker->cursor;
    for (int m = 1; m <= given->takes.most; m++) {
        self->wanted = m;
        bounds[m] = given->least;
        cursor->poll(cursor);
        if (cursor->stopped || self->gave_up) continue;
        double rss = choose_last(self);
        if (m < given->takes.fewest || m == 1) continue;
        free_every_column(self);
        bounds[m] = lm_greater(bounds[m], lm_relax(&self->relaxation, self->nodes, m,
                                                   limit_of(self), self->walker->exec));
        if (bounds[m] <= limit_of(self)) exchange(self, rss);
    }
}

/* ---- The tree for one size ---- */

/* The place among the free columns of that on which the bound leans most. */
static int choose_branch(const lm_gram_node *node) {
    int best = 0;
    double most = 0;
    for (int i = 0; i < node->count; i++) {
        double weight = fabs(node->guess[node->free[i]]);
        if (weight <= most) continue;
        best = i;
        most = weight;
    }
    return best;
}

/* No subset below the node has an RSS under `bound`. */
static void visit(tree *self, lm_gram_node *node, double bound) {
    lm_cursor *cursor = &self->walker->cursor;
    int vacancies = self->wanted - node->taken.columns;
    if (self->gave_up) return;
    if (vacancies == 1 && !cursor->stopped) {
        try_each(self, node);
        return;
    }
    int depth = cursor->depth;
    for (int round = 0, due = 0; node->count >= vacancies && !self->gave_up; round++) {
        if (round == due || --cursor->countdown <= 0) cursor->poll(cursor);
        if (round == due && !cursor->stopped && bound <= limit_of(self)) {
            bound = lm_greater(bound, lm_relax(&self->relaxation, node, vacancies, limit_of(self),
                                               self->walker->exec));
            /* With two vacancies a branch costs far less than a bound. */
            due += vacancies > 2 ? 1 : 4 + round;
        }
        if (bound > limit_of(self)) break;
        if (cursor->stopped) {
            double *unvisited = &cursor->bounds[self->given->size + self->wanted];
            *unvisited = lm_lesser(*unvisited, bound);
            break;
        }
        int place = choose_branch(node), j = node->free[place];
        node->free[place] = node->free[--node->count];
        node->guess[j] = 0;
        lm_turn *turn = &cursor->turns[cursor->depth++];
        *turn = (lm_turn){self->given->terms[j], true};
        set_state(self, j, LM_IN);
        if (take(self, node, j) || vacancies > 2) {
            lm_gram_node *child = node + 1;
            child->count = node->count;
            memcpy(child->free, node->free, (size_t)node->count * sizeof(int));
            lm_copy(child->guess, node->guess, self->given->columns.columns);
            visit(self, child, bound);
        }
        if (!turn->pending) {
            /* Another walker has the rest. This one keeps its next branches for a while. */
            self->walker->held_until = lm_now() + self->patience;
            break;
        }
        turn->pending = false;
        set_state(self, j, LM_OUT);
    }
    while (cursor->depth > depth) cursor->states[cursor->turns[--cursor->depth].term] = LM_FREE;
}

static lm_gram_node *make_nodes(lm_arena *arena, int f, int count) {
    lm_gram_node *nodes = lm_take(arena, count, sizeof *nodes);
    ptrdiff_t stride = lm_padded(f);
    double *taken = lm_doubles(arena, stride * count);
    for (int k = 0; !arena->failed && k < count; k++) {
        nodes[k] = (lm_gram_node){.taken = {taken, stride, k},
                                  .products = lm_zeros(arena, stride),
                                  .squares = lm_doubles(arena, stride),
                                  .guess = lm_zeros(arena, f),
                                  .free = lm_take(arena, f, sizeof(int))};
    }
    return nodes;
}

static void search_each_size(tree *self, const double *units, double *bounds) {
    const lm_sparse *given = self->given;
    lm_walker *walker = self->walker;
    int f = given->columns.columns;
    double root_unit = sqrt(self->walker->search->scaled.unit);
    lm_gram_node *root = self->nodes;
    root->rss = given->rss;
    for (int j = 0; j < f; j++) {
        double product = lm_dot(lm_column(given->columns, j), given->response, given->rows);
        root->products[j] = product * units[j] * root_unit;
    }
    for (int j = f; j < lm_padded(f); j++) root->squares[j] = INFINITY;
    survey_sizes(self, bounds);
    walker->one_size_depth = walker->cursor.depth;
    walker->held_until = lm_now() + self->patience;
    for (self->wanted = given->takes.fewest; self->wanted <= given->takes.most; self->wanted++) {
        walker->one_size = given->size + self->wanted;
        free_every_column(self);
        visit(self, root, bounds[self->wanted]);
    }
    walker->one_size_depth = INT_MAX;
}

/* If a residual of at most `length` is off by `moved`, or a fresh fit calls it exact. */
static double noise_in_rss(double length, double moved) {
    return (2 * length + moved) * moved + lm_square(2 * LM_EXACT_CAP);
}

/* Clears `gave_up` if this form can be relied on. */
static lm_status prepare(tree *self, lm_arena *arena, double *units) {
    const lm_sparse *given = self->given;
    const lm_scaled_choice *scaled = &self->walker->search->scaled;
    double least = LEAST_LAMBDA, largest_unit = 0;
    for (int j = 0; j < given->columns.columns; j++) {
        lm_lengths lengths = scaled->lengths[lm_term_first(scaled->choice, given->terms[j])];
        units[j] = 1 / lm_norm(lm_column(given->columns, j), given->rows);
        /* Any subset leaves sqrt(lambda) of a column, which the rank rule must be sure to keep. */
        double share = lm_sure_length(lengths, scaled->choice->problem.tol) * units[j];
        if (!(share < 1)) return LM_OK;
        least = lm_greater(least, lm_square(share));
        largest_unit = lm_greater(largest_unit, units[j]);
    }
    lm_relaxation *relaxation = &self->relaxation;
    LM_TRY(lm_relaxation_new(relaxation, arena, given->columns, given->rows, units, least,
                             self->walker->exec));
    if (relaxation->lambda == 0) return LM_OK;
    /* A subset's slopes have lambda |b|^2 <= rss. Noise of length e in each column and in y moves
     * its residual by e (1 + |b|_1). */
    double length = sqrt(given->rss);
    double slopes = length * sqrt(given->takes.most / relaxation->lambda);
    double moved = LM_ARITHMETIC_NOISE * (sqrt(scaled->unit) + slopes * largest_unit);
    relaxation->reach = length + slopes;
    relaxation->noise = noise_in_rss(length, moved);
    self->least_rss = lm_relaxation_margin(relaxation, 0) / MOST_MARGIN;
    self->gave_up = !(given->rss > self->least_rss);
    /* Nearly dependent columns that are in would trouble any form alike, so they only widen it. */
    relaxation->noise = noise_in_rss(length, moved * (1 + given->fragility));
    return LM_OK;
}

bool lm_search_sparse(lm_walker *walker, const lm_sparse *given) {
    int f = given->columns.columns, most = given->takes.most;
    lm_arena arena = {0};
    tree self = {.walker = walker,
                 .given = given,
                 .gave_up = true,
                 .nodes = make_nodes(&arena, f, most),
                 .chosen = lm_take(&arena, most, sizeof(int))};
    double *units = lm_doubles(&arena, f), *bounds = lm_doubles(&arena, most + 1);
    double began = lm_now();
    lm_status status = arena.failed ? LM_NO_MEMORY : prepare(&self, &arena, units);
    self.patience = 2 * (lm_now() - began);
    if (status != LM_OK)
        walker->search->status = status;
    else if (!self.gave_up)
        search_each_size(&self, units, bounds);
    lm_release(&arena, status);
    return status != LM_OK || !self.gave_up;
}
