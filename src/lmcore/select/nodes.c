/* Search nodes in triangular form; search.h has the outline.
 *
 * A node holds [A | r]: what the terms that are in leave of the free columns and of y. Its RSS is
 * |r|^2, and that of every subset below is at least min |r - A b|^2, the last pivot of the QR of
 * [A | r], squared. Branching on a column a of A = [a | B] gives
 *     out:  [B | r]
 *     in:   H [B | r] without its first row, where the reflection H takes a to a multiple of e1.
 * Only orthogonal transformations touch a node, so its condition number is never squared.
 *
 * The bound on a QR tree is from Gatu and Kontoghiorghes (2006), "Branch-and-bound algorithms for
 * computing the best-subset regression models", J. Comput. Graph. Statist. 15, 139-156.
 *
 * Each margin below errs towards visiting: too wide a one costs time, never a subset. Columns and
 * y are scaled to a length near 1, so margins on lengths are absolute. */
#include "moments/blocked.h"
#include "search.h"

/* The inverse form takes over if its rounding is at most this share of the node's least RSS. */
static const double MOST_MARGIN = 1e-5;
/* A column whose variance is inflated this much is settled before the others. */
static const double COLLINEAR = 1e4;
/* So is one with so many times the usual inflation, if the sparse form might then take over. */
static const double OUTLYING = 16;
/* An RSS within this share of the floor counts as the floor. It must exceed the 2^-36 to which
 * incumbents.c rounds scores, and the 2^-34 by which it widens limits. */
static const double FLOOR_SLACK = 1e-9;
/* The share by which a residual's length may differ when its subset is fitted afresh. An allowance,
 * not a bound: some 10^10 roundings. */
static const double REFIT_SLACK = 1e-6;
/* In choosing a branch, a term's gain only separates terms whose costs are alike. */
static const double GAIN_WEIGHT = 1e-3;
/* A node with more rows takes long enough to poll at each one. */
enum { SLOW_NODE_ROWS = 64 };
/* With fewer free columns, in all or for each that is wanted, the inverse form is the quicker. */
enum { FEWEST_FOR_SPARSE = 64, COLUMNS_PER_VACANCY = 4 };

typedef struct {
    lm_panel columns; /* the free terms' columns, then y; the stride is at least `rows` */
    int rows;
    int size, rank;   /* of the terms that are in; the rank is a lower bound */
    double fragility; /* the sum of the reciprocals of their pivots */
    double rss;       /* a lower bound for all the subsets below */
    uint8_t *states;
    int64_t capacity; /* of columns.data */
} node;

typedef struct lm_levels {
    lm_arena arena; /* levels are allocated when they are first reached */
    node *nodes;    /* two for each level, used in turn */
    lm_qr qr;
    double *drop_work;                     /* for lm_drop_cost */
    double *triangles, *effects, *scratch; /* for an lm_subtree */
    uint8_t *all_free;
    /* For each free term of the node in hand: */
    int *terms;
    int *ranks;         /* how many of its columns the QR kept */
    double *costs;      /* the rise in RSS if it alone goes out */
    double *gains;      /* the fall in RSS if its first column alone comes in */
    double *inflations; /* its first column's diagonal entry in (A'A)^-1 */
} levels;

struct lm_levels *lm_levels_new(lm_arena *arena, const lm_scaled_choice *scaled) {
    int terms = scaled->choice->terms, p = scaled->p, most = (int)lm_min(p, LM_MOST_FREE);
    levels *made = lm_take(arena, 1, sizeof *made);
    levels filled = {
        .nodes = lm_take_zeroed(arena, 2 * (terms + 1), sizeof(node)),
        .qr = lm_qr_new(arena, scaled->depth, p),
        .drop_work = lm_doubles(arena, (int64_t)scaled->depth * (p + 1)),
        .triangles = lm_doubles(arena, 2 * lm_padded(most) * most),
        .effects = lm_doubles(arena, most),
        .scratch = lm_doubles(arena, lm_subtree_scratch(most)),
        .all_free = lm_take(arena, terms, 1),
        .terms = lm_take(arena, terms, sizeof(int)),
        .ranks = lm_take(arena, terms, sizeof(int)),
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

/* Takes the first column in, by projecting it out of the later ones (larfg, then larf). */
static void take_first_column(node *at, lm_lengths lengths) {
    double *column = at->columns.data;
    lm_panel later = lm_columns(at->columns, 1, at->columns.columns - 1);
    double left = lm_norm(column, at->rows);
    at->size++;
    at->rank += left > lm_most_noise(lengths);
    at->columns = later;
    if (left <= lm_least_noise(exactly_stored(lengths))) return;
    at->fragility += 1 / left;
    int height = lm_height(column, at->rows, 1);
    double tau = lm_kernel->make_reflection(column, column + 1, height - 1);
    lm_kernel->reflect(tau, column + 1, height - 1, later);
    at->columns = lm_below(later, 1);
    at->rows--;
}

static void append_column(node *at, const double *column) {
    lm_copy(lm_column(at->columns, at->columns.columns), column, at->rows);
    at->columns.columns++;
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
    child->states = slot->states;
    memcpy(child->states, walker->cursor.states, (size_t)choice->terms);
    /* The columns that come in go first, then those that stay free. */
    for (int state = LM_IN; state <= LM_FREE; state++) {
        for (int t = 0, j = 0; t < choice->terms; t++) {
            if (parent->states[t] != LM_FREE) continue;
            for (int end = j + lm_term_width(choice, t); j < end; j++) {
                if (child->states[t] == state) append_column(child, lm_column(parent->columns, j));
            }
        }
    }
    append_column(child, response(parent));
    for (int t = 0; t < choice->terms; t++) {
        if (parent->states[t] != LM_FREE || child->states[t] != LM_IN) continue;
        for (int j = lm_term_first(choice, t); j < lm_term_first(choice, t + 1); j++)
            take_first_column(child, scaled->lengths[j]);
    }
    return true;
}

/* What is known of a node's free columns. */
typedef struct {
    int terms, columns;
    int sure_rank; /* columns that no subset could find aliased */
    bool triangulated;
    bool few_of_many; /* whether they suit the sparse form, their condition aside */
    double noise;     /* in the length of the residual */
} survey;

/* Makes the free columns a triangle, which gives the node's bound and each term's cost (geqr2). */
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
        levels->ranks[i] = qr->rank - before;
    }
    double *y = response(at), residual = lm_norm(y + qr->rank, at->rows - qr->rank);
    y[qr->rank] = residual;
    at->rows = qr->rank + 1;
    qr->depth = at->rows;
    lm_qr_fit(qr, y, scaled->lengths[scaled->p]);
    found->noise = qr->noise;
    /* The rank rule's threshold is what rounding may have added to the residual's length. */
    double shortest = lm_greater(0, residual - qr->noise);
    at->rss = lm_greater(at->rss, lm_square(shortest) * scaled->unit);

    for (int i = 0, first = 0; i < found->terms; i++) {
        int count = levels->ranks[i];
        double inflation = count < lm_term_width(choice, levels->terms[i]) ? INFINITY : 0;
        for (int k = first; count > 0 && k < qr->rank; k++)
            inflation += lm_square(lm_column(qr->inverse, k)[first]);
        levels->inflations[i] = inflation;
        levels->costs[i] = lm_drop_cost(qr, first, count, y, levels->drop_work) * scaled->unit;
        first += count;
    }
}

static survey list_free(lm_walker *walker, const node *at) {
    const lm_choice *choice = walker->search->scaled.choice;
    survey found = {.columns = at->columns.columns - 1};
    for (int t = 0; t < choice->terms; t++) {
        if (at->states[t] == LM_FREE) walker->levels->terms[found.terms++] = t;
    }
    return found;
}

/* Whether a subset could be kept that has `taken` more columns, a rank higher by `least_gained` or
 * more, and this RSS or more. */
static bool could_be_kept(lm_walker *walker, const node *at, int taken, int least_gained,
                          double rss) {
    const lm_choice *choice = walker->search->scaled.choice;
    lm_incumbents *incumbents = &walker->search->incumbents;
    int size = at->size + taken, rank = at->rank + (int)lm_max(0, least_gained);
    if (size < walker->sizes.fewest || size > walker->sizes.most) return false;
    double limit = walker->limits[choice->gain ? rank : size];
    if (lm_greater(rss, incumbents->floor) > limit) return false;
    /* An incumbent at the floor cannot be beaten, only tied. Under a criterion the limit is got
     * back from a rounded score, and so has slack of its own. */
    double tied = incumbents->floor * (1 + FLOOR_SLACK) + (choice->gain ? FLOOR_SLACK * limit : 0);
    return limit > tied || lm_incumbents_wins_tie(incumbents, walker->cursor.states, size, rank);
}

/* How many more columns a subset that could be kept may have. None could if `most` is 0. */
static lm_range open_sizes(lm_walker *walker, const node *at, int columns, int doubtful) {
    int fewest = 1, most = (int)lm_min(columns, walker->sizes.most - at->size);
    while (most >= 1 && !could_be_kept(walker, at, most, most - doubtful, at->rss)) most--;
    while (fewest < most && !could_be_kept(walker, at, fewest, fewest - doubtful, at->rss))
        fewest++;
    return (lm_range){fewest, most};
}

/* The limits by the number of columns taken, if each adds to the rank. */
static const double *limits_from(const lm_walker *walker, const node *at) {
    return walker->limits + (walker->search->scaled.choice->gain ? at->rank : at->size);
}

/* Whether a term is one column, which neither needs a free term nor is needed by one. */
static bool is_plain(const lm_walker *walker, int t) {
    const lm_choice *choice = walker->search->scaled.choice;
    for (int other = 0; lm_has_interactions(choice) && other < choice->terms; other++) {
        if (walker->cursor.states[other] != LM_FREE) continue;
        if (lm_term_needs(choice, t, other) || lm_term_needs(choice, other, t)) return false;
    }
    return lm_term_width(choice, t) == 1;
}

static bool are_plain(const lm_walker *walker, const survey *found) {
    for (int i = 0; i < found->terms; i++) {
        if (!is_plain(walker, walker->levels->terms[i])) return false;
    }
    return true;
}

static bool is_constant(const lm_walker *walker, int t) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    lm_lengths lengths = scaled->lengths[lm_term_first(scaled->choice, t)];
    return !lm_has_interactions(scaled->choice) && lm_term_width(scaled->choice, t) == 1 &&
           lengths.centred <= lm_least_noise(lengths);
}

/* The first free term that is a constant column, or -1. */
static int first_constant(const lm_walker *walker, const survey *found) {
    for (int i = 0; i < found->terms; i++) {
        if (is_constant(walker, walker->levels->terms[i])) return walker->levels->terms[i];
    }
    return -1;
}

/* What each free term's first column x would take off the RSS: g^2, where g = x'r / |x|. Noise of
 * length d in r moves g by d, and in x by about d / |x|. Since |g| <= sqrt(rss), g^2 moves by the
 * order of sqrt(rss) d (1 + 1 / |x|), which is added. */
static void find_gains(lm_walker *walker, const node *at, const survey *found, double rss) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    for (int i = 0, j = 0; i < found->terms; i++) {
        const double *x = lm_column(at->columns, j);
        double squares = lm_dot(x, x, at->rows);
        double gain = lm_square(lm_dot(x, response(at), at->rows)) * scaled->unit / squares;
        walker->levels->gains[i] =
            squares > 0 ? gain + sqrt(rss) * LM_ARITHMETIC_NOISE * (1 + 1 / sqrt(squares)) : 0;
        j += lm_term_width(scaled->choice, walker->levels->terms[i]);
    }
}

/* Searches below the node in inverse form, unless its terms or its condition rule that out.
 *
 * The margin is a first-order estimate of that form's error in any RSS. Elimination on H = A'A errs
 * by about eps cond(H) rss, and cond(H) <= trace(H) trace(H^-1), which is about f times the sum of
 * the inflations; 64 is a safety margin. The node's own noise d in a length of at most sqrt(rss)
 * adds 2 d sqrt(rss). */
static bool try_inverse_form(lm_walker *walker, const node *at, const survey *found, lm_range sizes,
                             double rss) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    levels *levels = walker->levels;
    int f = found->terms;
    if (f > LM_MOST_FREE || found->sure_rank < f || !are_plain(walker, found)) return false;
    double inflation = f;
    for (int i = 0; i < f; i++) inflation += levels->inflations[i];
    double root_unit = sqrt(scaled->unit), least = lm_square(response(at)[f] * root_unit);
    double margin =
        64 * LM_EPSILON * f * inflation * rss + 2 * found->noise * root_unit * sqrt(rss);
    if (!(margin < MOST_MARGIN * least)) return false;

    ptrdiff_t stride = lm_padded(f);
    lm_panel root = {levels->triangles, stride, f};
    lm_panel inverse = {levels->triangles + stride * f, stride, f};
    lm_zero(levels->triangles, 2 * stride * f);
    for (int j = 0; j < f; j++) {
        lm_copy(lm_column(root, j), lm_column(at->columns, j), j + 1);
        for (int i = 0; i <= j; i++) lm_column(inverse, i)[j] = lm_column(levels->qr.inverse, j)[i];
        levels->effects[j] = response(at)[j] * root_unit;
    }
    lm_kernel->search(&(lm_subtree){&walker->cursor, f, at->size, sizes.fewest, sizes.most,
                                    limits_from(walker, at), levels->terms, root, inverse,
                                    levels->effects, least, margin, levels->scratch});
    return true;
}

/* Searches below the node in sparse form, if few of its many columns are wanted and they allow. */
static bool try_sparse_form(lm_walker *walker, const node *at, survey *found, double rss) {
    int f = found->columns;
    if (f < FEWEST_FOR_SPARSE || f >= at->rows || !are_plain(walker, found)) return false;
    lm_range sizes = open_sizes(walker, at, f, 0);
    if (sizes.most < 2 || sizes.most * COLUMNS_PER_VACANCY > f) return false;
    found->few_of_many = true;
    double least = lm_greater(at->rss, walker->search->incumbents.floor);
    return lm_search_sparse(walker, &(lm_sparse){lm_columns(at->columns, 0, f), response(at),
                                                 at->rows, at->size, sizes, limits_from(walker, at),
                                                 walker->levels->terms, rss, least, at->fragility});
}

/* The inflation over which a column is settled first. The usual one is their harmonic mean. */
static double most_inflation(const levels *levels, const survey *found) {
    if (!found->triangulated || !found->few_of_many) return COLLINEAR;
    double sum = 0;
    for (int i = 0; i < found->terms; i++) sum += 1 / levels->inflations[i];
    return lm_lesser(COLLINEAR, OUTLYING * found->terms / sum);
}

/* The term to branch on: one that stands in the way of the inverse form, and matters most. */
static int choose_branch(lm_walker *walker, const survey *found, double rss) {
    const levels *levels = walker->levels;
    /* At the floor every subset ties, and the earliest terms win. */
    if (rss <= walker->search->incumbents.floor * (1 + FLOOR_SLACK) + lm_square(found->noise))
        return levels->terms[0];
    int constant = first_constant(walker, found);
    if (constant >= 0) return constant;
    int best = 0;
    bool best_obstructs = false;
    double best_merit = -INFINITY, tolerated = most_inflation(levels, found);
    for (int i = 0; i < found->terms; i++) {
        bool inflated = found->triangulated && levels->inflations[i] > tolerated;
        bool obstructs = inflated || !is_plain(walker, levels->terms[i]);
        double merit = found->triangulated ? levels->costs[i] + GAIN_WEIGHT * levels->gains[i]
                                           : levels->gains[i];
        if (obstructs == best_obstructs ? merit > best_merit : obstructs) {
            best = i;
            best_obstructs = obstructs;
            best_merit = merit;
        }
    }
    return levels->terms[best];
}

/* Constant columns can stand in for one another, so once `keep` are out no later one can win. */
static void drop_spare_constants(lm_walker *walker) {
    for (int t = 0, out = 0; t < walker->search->scaled.choice->terms; t++) {
        if (walker->cursor.states[t] == LM_IN || !is_constant(walker, t)) continue;
        if (out >= walker->search->incumbents.keep) walker->cursor.states[t] = LM_OUT;
        out += walker->cursor.states[t] == LM_OUT;
    }
}

static void leave_unvisited(lm_walker *walker, const node *at) {
    int most = (int)lm_min(at->size + at->columns.columns - 1, walker->sizes.most);
    for (int k = (int)lm_max(at->size, walker->sizes.fewest); k <= most; k++)
        walker->cursor.bounds[k] = lm_lesser(walker->cursor.bounds[k],
                                             lm_greater(at->rss, walker->search->incumbents.floor));
}

static bool has_its_parents(const lm_choice *choice, const uint8_t *states, int t) {
    for (int64_t i = choice->parent_starts[t]; i < choice->parent_starts[t + 1]; i++) {
        if (states[choice->parents[i]] != LM_IN) return false;
    }
    return true;
}

/* Where only one more column can come in. `rss` is the least that the node's own could be. */
static void try_each_column(lm_walker *walker, const node *at, const survey *found, double rss) {
    const lm_choice *choice = walker->search->scaled.choice;
    lm_cursor *cursor = &walker->cursor;
    for (int i = 0; i < found->terms; i++) {
        int t = walker->levels->terms[i];
        if (lm_term_width(choice, t) > 1 || !has_its_parents(choice, cursor->states, t)) continue;
        cursor->states[t] = LM_IN;
        if (could_be_kept(walker, at, 1, 0, rss - walker->levels->gains[i]))
            cursor->offer(cursor, at->size + 1);
        cursor->states[t] = LM_FREE;
    }
}

/* Offers the node's subset if it `grew`, and returns the term to branch on, or else -1. */
static int bound_node(lm_walker *walker, node *at, bool grew) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    double length = lm_norm(response(at), at->rows), rss = lm_square(length) * scaled->unit;
    /* The least RSS that a fresh fit could give this subset: it rounds differently, and may call a
     * residual of up to LM_EXACT_CAP an exact fit. */
    double least_own =
        lm_square(lm_greater(0, length * (1 - REFIT_SLACK) - LM_EXACT_CAP)) * scaled->unit;
    if (grew && could_be_kept(walker, at, 0, 0, least_own))
        walker->cursor.offer(&walker->cursor, at->size);
    if (at->size >= walker->sizes.most) return -1;

    survey found = list_free(walker, at);
    int vacancies = walker->sizes.most - at->size;
    bool are_many = found.columns > LM_MOST_FREE;
    /* A constant column would be the branch anyway, and among very many a bound is slow. */
    int constant = vacancies > 1 && are_many ? first_constant(walker, &found) : -1;
    if (constant >= 0)
        return open_sizes(walker, at, found.columns, found.columns).most ? constant : -1;
    /* Trying every column, or every pair of very many, costs less than a bound would. */
    found.triangulated = found.columns < at->rows && vacancies > (are_many ? 2 : 1);
    if ((found.triangulated || grew) && try_sparse_form(walker, at, &found, rss)) return -1;
    if (found.triangulated) triangulate(walker, at, &found);
    lm_range sizes = open_sizes(walker, at, found.columns, found.columns - found.sure_rank);
    if (sizes.most < 1 || try_inverse_form(walker, at, &found, sizes, rss)) return -1;

    find_gains(walker, at, &found, rss);
    if (sizes.most > 1) return choose_branch(walker, &found, rss);
    try_each_column(walker, at, &found, least_own);
    return -1;
}

/* Visits the node that has the walker's states. Leaving a term out is a loop, so that the depth,
 * and the memory, grow only with the terms that are in. */
static void visit(lm_walker *walker, const node *parent, int level) {
    const lm_choice *choice = walker->search->scaled.choice;
    int depth = walker->cursor.depth;
    node at = *parent;
    for (int round = 0;; round++) {
        if (round > 0 || level == 0 || --walker->cursor.countdown <= 0)
            walker->cursor.poll(&walker->cursor);
        if (walker->cursor.stopped) {
            leave_unvisited(walker, &at);
            break;
        }
        drop_spare_constants(walker);
        node before = at;
        if (!descend(walker, &before, &walker->levels->nodes[2 * level + round % 2], &at)) {
            walker->search->status = LM_NO_MEMORY;
            break;
        }
        int term = bound_node(walker, &at, round == 0);
        if (term < 0) break;
        lm_turn *turn = &walker->cursor.turns[walker->cursor.depth++];
        *turn = (lm_turn){term, true};
        lm_settle(choice, walker->cursor.states, term, LM_IN);
        if (at.rows > SLOW_NODE_ROWS) walker->cursor.countdown = 0;
        visit(walker, &at, level + 1);
        if (!turn->pending) break;
        turn->pending = false;
        memcpy(walker->cursor.states, at.states, (size_t)choice->terms);
        lm_settle(choice, walker->cursor.states, term, LM_OUT);
    }
    walker->cursor.depth = depth;
}

void lm_walk(lm_walker *walker) {
    const lm_scaled_choice *scaled = &walker->search->scaled;
    size_t terms = (size_t)scaled->choice->terms;
    memcpy(walker->cursor.states, walker->start, terms);
    node root = {
        .columns = scaled->columns, .rows = scaled->depth, .states = walker->levels->all_free};
    visit(walker, &root, 0);
}
