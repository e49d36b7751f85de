/* Search nodes in factor form. A node holds what the terms that are in leave of the free columns
 * and of y, and only orthogonal transformations touch it. */
#include "search.h"

/* The inverse form takes over if its rounding is at most this share of the node's least RSS. */
static const double MOST_MARGIN = 1e-5;
/* A column whose variance is inflated this much is settled before the others. */
static const double COLLINEAR = 1e4;

typedef struct {
    lm_panel columns; /* the free terms' columns, then y; the stride is at least `rows` */
    int rows;
    int size, rank; /* of the terms that are in; the rank is a lower bound */
    double rss;     /* a lower bound for all the subsets below */
    uint8_t *states;
    int64_t capacity;
} node;

typedef struct lm_levels {
    lm_arena arena; /* levels are allocated when they are first reached */
    node *nodes;
    lm_qr qr;
    double *work, *scratch;
    uint8_t *all_free;
    int *terms;
    double *costs, *inflations, *gains; /* of each free term */
} levels;

struct lm_levels *lm_levels_new(lm_arena *arena, const lm_scaled_choice *scaled) {
    int terms = scaled->choice->terms, p = scaled->p, most = (int)lm_min(p, LM_MOST_FREE);
    levels *made = lm_take(arena, 1, sizeof *made);
    levels filled = {
        .nodes = lm_take_zeroed(arena, 2 * (terms + 1), sizeof(node)),
        .qr = lm_qr_new(arena, scaled->depth, p),
        .work =
            lm_doubles(arena, lm_max((int64_t)scaled->depth * (p + 1), 2 * lm_padded(most) * most)),
        .scratch = lm_doubles(arena, lm_subtree_scratch(most)),
        .all_free = lm_take(arena, terms, 1),
        .terms = lm_take(arena, terms, sizeof(int)),
        .costs = lm_doubles(arena, terms),
        .inflations = lm_doubles(arena, terms),
        .gains = lm_doubles(arena, terms),
    };
    if (arena->failed) return NULL;
    memset(filled.all_free, LM_FREE, (size_t)terms);
    *made = filled;
    return made;
}

void lm_levels_release(levels *levels) {
    lm_release(&levels->arena, LM_OK);
}

static double *response(const node *at) {
    return lm_column(at->columns, at->columns.columns - 1);
}

/* Bounds must hold for every subset, so only the arithmetic's own noise counts as aliasing. */
static lm_lengths exactly_stored(lm_lengths lengths) {
    lengths.roundoff = 0;
    return lengths;
}

/* Projects `column` out of the later ones. */
static void project_out(node *at, double *column, lm_lengths lengths) {
    lm_panel later = {column + at->columns.stride, at->columns.stride, --at->columns.columns};
    double left = lm_norm(column, at->rows);
    at->size++;
    at->rank += left > lm_most_noise(lengths);
    at->columns = later;
    if (left <= lm_least_noise(exactly_stored(lengths))) return;
    int height = at->rows;
    while (column[height - 1] == 0) height--;
    double tau = lm_kernel->make_reflection(column, column + 1, height - 1);
    lm_kernel->reflect(tau, column + 1, height - 1, later);
    at->columns = lm_below(later, 1);
    at->rows--;
}

/* The node with the walker's states, from an ancestor. False if memory ran out. */
static bool descend(lm_walker *walker, const node *parent, node *slot, node *child) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    const lm_choice *choice = scaled->choice;
    int64_t needed = (int64_t)parent->rows * parent->columns.columns + 1;
    if (slot->capacity < needed) {
        slot->capacity = lm_min(2 * needed, (int64_t)scaled->depth * (scaled->p + 1) + 1);
        slot->columns.data = lm_doubles(&walker->levels->arena, slot->capacity);
        slot->states = lm_take(&walker->levels->arena, choice->terms, 1);
    }
    if (walker->levels->arena.failed) return false;
    *child = *parent;
    child->columns = (lm_panel){slot->columns.data, parent->rows, 0};
    child->states = memcpy(slot->states, walker->states, (size_t)choice->terms);
    for (int state = LM_IN; state <= LM_FREE; state++) {
        for (int t = 0, j = 0; t < choice->terms; t++) {
            if (parent->states[t] != LM_FREE) continue;
            for (int end = j + lm_term_width(choice, t); j < end; j++) {
                if (child->states[t] == state)
                    lm_copy(lm_column(child->columns, child->columns.columns++),
                            lm_column(parent->columns, j), parent->rows);
            }
        }
    }
    lm_copy(lm_column(child->columns, child->columns.columns++), response(parent), parent->rows);
    for (int t = 0; t < choice->terms; t++) {
        if (parent->states[t] != LM_FREE || child->states[t] != LM_IN) continue;
        for (int j = lm_term_first(choice, t); j < lm_term_first(choice, t + 1); j++)
            project_out(child, child->columns.data, scaled->lengths[j]);
    }
    return true;
}

/* What is known of a node's free columns. */
typedef struct {
    int terms, columns, sure_rank;
    bool factored;
    double noise; /* in the length of the residual */
} survey;

/* Makes the free columns a triangle, which gives the node's bound and each term's worth. */
static void triangulate(lm_walker *walker, node *at, survey *found) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    const lm_choice *choice = scaled->choice;
    levels *levels = walker->levels;
    lm_qr *qr = &levels->qr;
    qr->depth = at->rows;
    lm_qr_start(qr, &choice->problem, INFINITY);
    for (int i = 0, j = 0; i < found->terms; i++) {
        int t = levels->terms[i], before = qr->rank;
        for (int c = lm_term_first(choice, t); c < lm_term_first(choice, t + 1); c++, j++) {
            double *column = lm_column(at->columns, j);
            if (lm_qr_push(qr, column, exactly_stored(scaled->lengths[c]))) {
                lm_qr_rotate(qr, qr->rank - 1, lm_columns(at->columns, j, at->columns.columns - j));
                found->sure_rank += fabs(column[qr->rank - 1]) > lm_most_noise(scaled->lengths[c]);
            }
            lm_zero(column + qr->rank, at->rows - qr->rank);
        }
        levels->costs[i] = qr->rank - before; /* for now */
    }
    double *y = response(at), residual = lm_norm(y + qr->rank, at->rows - qr->rank);
    y[qr->rank] = residual;
    at->rows = qr->depth = qr->rank + 1;
    lm_qr_fit(qr, y, scaled->lengths[scaled->p]);
    found->noise = qr->noise;
    at->rss = lm_greater(at->rss, lm_square(lm_greater(0, residual - qr->noise)) * scaled->unit);

    for (int i = 0, first = 0; i < found->terms; i++) {
        int count = (int)levels->costs[i];
        double inflation = count < lm_term_width(choice, levels->terms[i]) ? INFINITY : 0;
        for (int k = first; count > 0 && k < qr->rank; k++)
            inflation += lm_square(lm_column(qr->inverse, k)[first]);
        levels->inflations[i] = inflation;
        levels->costs[i] = lm_drop_cost(qr, first, count, y, levels->work) * scaled->unit;
        first += count;
    }
}

static survey examine(lm_walker *walker, node *at) {
    const lm_choice *choice = walker->search->scaled.choice;
    survey found = {.columns = at->columns.columns - 1};
    for (int t = 0; t < choice->terms; t++) {
        if (at->states[t] == LM_FREE) walker->levels->terms[found.terms++] = t;
    }
    /* Trying every column, or every pair of very many, costs less than a bound would. */
    int vacancies = choice->max_size - at->size;
    found.factored = found.columns < at->rows && vacancies > (found.columns > LM_MOST_FREE ? 2 : 1);
    if (found.factored) triangulate(walker, at, &found);
    return found;
}

/* Whether a subset with `taken` more columns, of this RSS or more, could be kept. */
static bool worth(lm_walker *walker, const node *at, int taken, int least_gained, double rss) {
    lm_search *search = walker->search;
    int size = at->size + taken, rank = at->rank + (int)lm_max(0, least_gained);
    if (size > search->scaled.choice->max_size) return false;
    double limit = walker->limits[search->scaled.choice->gain ? rank : size];
    if (lm_greater(rss, search->incumbents.floor) > limit) return false;
    return limit > search->incumbents.floor * (1 + 1e-9) +
                       (search->scaled.choice->gain ? 1e-9 * limit : 0) ||
           lm_incumbents_wins_tie(&search->incumbents, walker->states, size, rank);
}

static bool is_plain(const lm_walker *walker, int t) {
    const lm_choice *choice = walker->search->scaled.choice;
    for (int other = 0; choice->parent_starts[choice->terms] > 0 && other < choice->terms;
         other++) {
        if (walker->states[other] != LM_FREE) continue;
        if (lm_term_needs(choice, t, other) || lm_term_needs(choice, other, t)) return false;
    }
    return lm_term_width(choice, t) == 1;
}

static bool is_constant(const lm_walker *walker, int t) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    lm_lengths lengths = scaled->lengths[lm_term_first(scaled->choice, t)];
    return scaled->choice->parent_starts[scaled->choice->terms] == 0 &&
           lm_term_width(scaled->choice, t) == 1 && lengths.centred <= lm_least_noise(lengths);
}

/* What each free term's first column would take off the RSS, with the rounding in its favour. */
static void find_gains(lm_walker *walker, const node *at, const survey *found, double rss) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    for (int i = 0, j = 0; i < found->terms;
         j += lm_term_width(scaled->choice, walker->levels->terms[i++])) {
        const double *x = lm_column(at->columns, j);
        double squares = lm_dot(x, x, at->rows);
        double gain = lm_square(lm_dot(x, response(at), at->rows)) * scaled->unit / squares;
        walker->levels->gains[i] =
            squares > 0 ? gain + sqrt(rss) * LM_ARITHMETIC_NOISE * (1 + 1 / sqrt(squares)) : 0;
    }
}

static bool hand_over(lm_walker *walker, const node *at, const survey *found, int fewest, int most,
                      double rss) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    levels *levels = walker->levels;
    int f = found->terms;
    if (f > LM_MOST_FREE || f != found->columns || found->sure_rank < f) return false;
    double inflation = f;
    for (int i = 0; i < f; i++) {
        if (!is_plain(walker, levels->terms[i])) return false;
        inflation += levels->inflations[i];
    }
    double root_unit = sqrt(scaled->unit), least = lm_square(response(at)[f] * root_unit);
    double margin =
        64 * LM_EPSILON * f * inflation * rss + 2 * found->noise * root_unit * sqrt(rss);
    if (!(margin < MOST_MARGIN * least)) return false;

    ptrdiff_t stride = lm_padded(f);
    lm_panel root = {levels->work, stride, f}, inverse = {levels->work + stride * f, stride, f};
    lm_zero(levels->work, 2 * stride * f);
    for (int j = 0; j < f; j++) {
        lm_copy(lm_column(root, j), lm_column(at->columns, j), j + 1);
        for (int i = 0; i <= j; i++) lm_column(inverse, i)[j] = lm_column(levels->qr.inverse, j)[i];
        levels->gains[j] = response(at)[j] * root_unit;
    }
    const double *limits = walker->limits + (scaled->choice->gain ? at->rank : at->size);
    lm_kernel->search(&(lm_subtree){walker, f, at->size, fewest, most, limits, levels->terms, root,
                                    inverse, levels->gains, least, margin, levels->scratch});
    return true;
}

/* The term to branch on: one that stands in the way of the inverse form, and matters most. */
static int choose(lm_walker *walker, const survey *found, double rss) {
    const levels *levels = walker->levels;
    /* At the floor every subset ties, and the earliest terms win. */
    if (rss <= walker->search->incumbents.floor * (1 + 1e-9) + lm_square(found->noise))
        return levels->terms[0];
    int best = 0, best_class = -1;
    double best_worth = 0;
    for (int i = 0; i < found->terms; i++) {
        if (is_constant(walker, levels->terms[i])) return levels->terms[i];
        bool inflated = found->factored && levels->inflations[i] > COLLINEAR;
        int class = inflated || !is_plain(walker, levels->terms[i]);
        double worth =
            found->factored ? levels->costs[i] + 1e-3 * levels->gains[i] : levels->gains[i];
        if (class > best_class || (class == best_class && worth > best_worth))
            best = i, best_class = class, best_worth = worth;
    }
    return levels->terms[best];
}

/* Constant columns can stand in for one another, so once `keep` are out no later one can win. */
static void drop_spare_constants(lm_walker *walker) {
    for (int t = 0, out = 0; t < walker->search->scaled.choice->terms; t++) {
        if (walker->states[t] == LM_IN || !is_constant(walker, t)) continue;
        if (out >= walker->search->incumbents.keep) walker->states[t] = LM_OUT;
        out += walker->states[t] == LM_OUT;
    }
}

static void leave_unvisited(lm_walker *walker, const node *at) {
    int most =
        (int)lm_min(at->size + at->columns.columns - 1, walker->search->scaled.choice->max_size);
    for (int k = at->size; k <= most; k++)
        walker->bounds[k] =
            lm_lesser(walker->bounds[k], lm_greater(at->rss, walker->search->incumbents.floor));
}

/* The term to branch on, or -1 if the node is finished. */
static int work_on(lm_walker *walker, node *at, bool grew) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    const levels *levels = walker->levels;
    double length = lm_norm(response(at), at->rows), rss = lm_square(length) * scaled->unit;
    double hopeful = lm_square(lm_greater(0, length * (1 - 1e-6) - LM_EXACT_CAP)) * scaled->unit;
    if (grew && worth(walker, at, 0, 0, hopeful)) lm_offer(walker, at->size);
    if (at->size >= scaled->choice->max_size) return -1;

    survey found = examine(walker, at);
    int fewest = 1, most = (int)lm_min(found.columns, scaled->choice->max_size - at->size);
    int doubtful = found.columns - found.sure_rank;
    while (most >= 1 && !worth(walker, at, most, most - doubtful, at->rss)) most--;
    while (fewest < most && !worth(walker, at, fewest, fewest - doubtful, at->rss)) fewest++;
    if (most < 1 || hand_over(walker, at, &found, fewest, most, rss)) return -1;

    find_gains(walker, at, &found, rss);
    if (most > 1) return choose(walker, &found, rss);
    for (int i = 0; i < found.terms; i++) {
        int t = levels->terms[i];
        bool allowed = lm_term_width(scaled->choice, t) == 1;
        for (int64_t k = scaled->choice->parent_starts[t]; k < scaled->choice->parent_starts[t + 1];
             k++)
            allowed &= walker->states[scaled->choice->parents[k]] == LM_IN;
        walker->states[t] = LM_IN;
        if (allowed && worth(walker, at, 1, 0, hopeful - levels->gains[i]))
            lm_offer(walker, at->size + 1);
        walker->states[t] = LM_FREE;
    }
    return -1;
}

/* Visits the node that has the walker's states. Leaving a term out is a loop, so that the depth,
 * and the memory, grow only with the terms that are in. */
static void visit(lm_walker *walker, const node *parent, int level) {
    const lm_choice *choice = walker->search->scaled.choice;
    int depth = walker->depth;
    node at = *parent;
    for (int round = 0;; round++) {
        if (round > 0 || level == 0 || --walker->countdown <= 0) lm_look_up(walker);
        if (walker->stopped) {
            leave_unvisited(walker, &at);
            break;
        }
        drop_spare_constants(walker);
        node before = at;
        if (!descend(walker, &before, &walker->levels->nodes[2 * level + round % 2], &at)) {
            walker->search->status = LM_NO_MEMORY;
            break;
        }
        int term = work_on(walker, &at, round == 0);
        if (term < 0) break;
        lm_turn *turn = &walker->turns[walker->depth++];
        *turn = (lm_turn){term, true};
        lm_settle(choice, walker->states, term, LM_IN);
        if (at.rows > 64) walker->countdown = 0;
        visit(walker, &at, level + 1);
        if (!turn->pending) break;
        turn->pending = false;
        memcpy(walker->states, at.states, (size_t)choice->terms);
        lm_settle(choice, walker->states, term, LM_OUT);
    }
    walker->depth = depth;
}

void lm_walk(lm_walker *walker) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    size_t terms = (size_t)scaled->choice->terms;
    memcpy(walker->states, walker->start, terms);
    node root = {
        .columns = scaled->columns, .rows = scaled->depth, .states = walker->levels->all_free};
    visit(walker, &root, 0);
}
