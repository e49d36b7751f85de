/* Search nodes in inverse form; select/search.h has the outline.
 *
 * A node has the free columns' cross products H and c = X'y, given the columns that are in, and
 * also S = H^-1 and b = S c. With h and s for column j of H and of S, branching on j gives
 *     in:   H -= h h' / H_jj,   c -= h c_j / H_jj,   the RSS with none falls by c_j^2 / H_jj
 *     out:  S -= s s' / S_jj,   b -= s b_j / S_jj,   the RSS with all rises by b_j^2 / S_jj
 * and then row and column j are deleted from both. The two sweeps are those of Furnival and Wilson
 * (1974), "Regressions by leaps and bounds", Technometrics 16, 499-511.
 *
 * The bounds use a diagonal majorant D, with D - S positive semidefinite. A child's S is at most a
 * submatrix of its parent's, so D stays valid below the node. For any set T of free columns,
 * (H_TT)^-1 <= S_TT <= D_TT, and so T
 *     coming in alone takes off   c_T' (H_TT)^-1 c_T <= the sum over T of c^2 D, and
 *     going out alone adds        b_T' (S_TT)^-1 b_T >= the sum over T of b^2 / D.
 * The first bound prunes the small subsets, and the second the large. Every RSS is lowered by the
 * subtree's margin before it is compared; select/nodes.c derives that. */
#include "vector.h"

/* D is tightened every few levels, where the subtree is large enough to repay it. */
enum { LEVELS_PER_MAJORANT = 8, SIZES_PER_MAJORANT = 10 };

/* One direction of the problem: H and c, or S and b. */
typedef struct {
    double *matrix, *vector, *diagonal;
    double rss; /* with none of the free columns, or with all */
} side;

enum { FORWARD, BACKWARD };

typedef struct {
    int free, size;
    ptrdiff_t stride;
    side sides[2];
    double *majorant;     /* D */
    double *terms;        /* as doubles, to be moved like the other vectors */
    double *changes[2];   /* what each column alone does to each side's RSS */
    double *end;          /* of its memory: beyond is scratch, until a child is put there */
    const double *limits; /* by the number of free columns taken */
    int majorant_age;     /* in levels */
} branch;

INLINE branch branch_at(double *memory, int free) {
    ptrdiff_t stride = lm_padded(free + 1);
    branch made = {.free = free, .stride = stride};
    for (int s = 0; s < 2; s++) {
        made.sides[s] = (side){memory + 3 * stride, memory, memory + stride, 0};
        made.changes[s] = memory + 2 * stride;
        memory += (3 + free) * stride;
    }
    made.majorant = memory;
    made.terms = memory + stride;
    made.end = memory + 2 * stride;
    return made;
}

INLINE vec lane_numbers(void) {
    vec numbers;
    UNROLL for (int l = 0; l < LANES; l++) numbers[l] = l;
    return numbers;
}

/* to = from - multiple * step, without entry j, whose place the last entry takes. */
INLINE void copy_without(double *to, const double *from, double multiple, const double *step, int j,
                         int last, bool eliminate) {
    vec moved = splat(eliminate ? from[last] - multiple * step[last] : from[last]);
    for (int i = 0; i < last; i += LANES) {
        vec value = eliminate ? load(from + i) - multiple * load(step + i) : load(from + i);
        store(to + i, choose((mask)(lane_numbers() == (double)(j - i)), moved, value));
    }
}

/* The child's side s without column j, which is swept out if `eliminate`, and else only deleted.
 * The vectors come first, since most children are pruned before they need their matrices. */
INLINE void shrink_vectors(const branch *parent, branch *child, int s, int j, bool eliminate) {
    const side *from = &parent->sides[s];
    side *to = &child->sides[s];
    int last = child->free;
    const double *pivots = from->matrix + j * parent->stride;
    double unit = eliminate ? 1 / from->diagonal[j] : 0;
    double change = eliminate ? parent->changes[s][j] : 0;
    to->rss = s == FORWARD ? from->rss - change : from->rss + change;
    copy_without(to->vector, from->vector, from->vector[j] * unit, pivots, j, last, eliminate);
    double *squares = child->end;
    for (int i = 0; eliminate && i <= last; i += LANES)
        store(squares + i, load(pivots + i) * load(pivots + i));
    copy_without(to->diagonal, from->diagonal, unit, squares, j, last, eliminate);
}

INLINE void shrink_matrix(const branch *parent, branch *child, int s, int j, bool eliminate) {
    const double *from = parent->sides[s].matrix, *pivots = from + j * parent->stride;
    double *to = child->sides[s].matrix, unit = 1 / parent->sides[s].diagonal[j];
    int last = child->free;
    for (int k = 0; k < last; k++, to += child->stride) {
        int source = k == j ? last : k;
        const double *column = from + source * parent->stride;
        double multiple = pivots[source] * unit;
        for (int i = 0; i < last; i += LANES)
            store(to + i,
                  eliminate ? load(column + i) - multiple * load(pivots + i) : load(column + i));
        to[j] = eliminate ? column[last] - multiple * pivots[last] : column[last];
    }
}

/* Sets D to diag(S) times a bound on the largest eigenvalue of S scaled to a unit diagonal: the
 * Frobenius norm of a high power, got by squaring. For that matrix C and k = 2^SQUARINGS,
 * lambda^2k <= |C^k|_F^2 <= f lambda^2k, so the bound is at most f^(1/32) times too large. */
static void find_majorant(branch *at) {
    enum { SQUARINGS = 4 };
    int f = at->free, rows = (int)lm_padded(f);
    const side *inverse = &at->sides[BACKWARD];
    lm_panel power = {at->end, rows, f}, square = {at->end + rows * f, rows, f};
    double *units = square.data + rows * f;
    for (int i = 0; i < f; i++) units[i] = 1 / __builtin_sqrt(inverse->diagonal[i]);
    for (int j = 0; j < f; j++) {
        double *column = lm_column(power, j);
        for (int i = 0; i < rows; i++)
            column[i] = i < f ? inverse->matrix[j * at->stride + i] * units[i] * units[j] : 0;
    }
    for (int round = 0; round < SQUARINGS; round++) {
        multiply(power, power, rows, false, square);
        lm_panel spare = power;
        power = square;
        square = spare;
    }
    double largest = dot(power.data, power.data, rows * f);
    for (int round = 0; round <= SQUARINGS; round++) largest = __builtin_sqrt(largest);
    for (int i = 0; i < f; i++) at->majorant[i] = largest * inverse->diagonal[i];
    at->majorant_age = 0;
}

_Static_assert(LM_MOST_FREE <= 256, "an index must fit in 8 bits");

/* sums[k] = the sum of the k smallest values, which are not negative. Ranks come from counting,
 * so ties are broken by overwriting each value's last 8 bits with its index. That moves it by less
 * than 2^-44 of itself. */
INLINE void sum_smallest(double *values, int count, double *sums) {
    for (int i = 0; i < count; i += LANES) {
        mask places = __builtin_convertvector(lane_numbers(), mask) + i;
        store(values + i, (vec)(((mask)load(values + i) & ~(int64_t)255) | places));
    }
    for (int i = 0; i < count; i += LANES) {
        mask ranks = {0}, own = (mask)load(values + i);
        for (int k = 0; k < count; k++) ranks -= (mask)splat(values[k]) < own;
        for (int l = 0; l < LANES && i + l < count; l++) sums[1 + ranks[l]] = values[i + l];
    }
    double total = 0;
    sums[0] = 0;
    for (int k = 1; k <= count; k++) {
        total += sums[k];
        sums[k] = total;
    }
}

/* Offers the subset of no free column (FORWARD) or all (BACKWARD), but for column j, if j >= 0. */
static void offer(const lm_subtree *tree, const branch *at, int s, int j) {
    uint8_t *states = tree->cursor->states;
    int size = at->size;
    for (int i = 0; i < at->free; i++) {
        bool in = (s == BACKWARD) != (i == j);
        states[(int)at->terms[i]] = in ? LM_IN : LM_OUT;
        size += in;
    }
    tree->cursor->offer(tree->cursor, size);
    for (int i = 0; i < at->free; i++) states[(int)at->terms[i]] = LM_FREE;
}

/* The subsets one step from a side's end are measured directly. */
INLINE void offer_neighbours(const lm_subtree *tree, const branch *at, int s) {
    const double *limit = at->limits + (s == FORWARD ? 1 : at->free - 1);
    double sign = s == FORWARD ? -1 : 1, base = at->sides[s].rss - tree->margin;
    for (int i = 0; i < at->free; i += LANES) {
        unsigned hits = bits_of((mask)(base + sign * load(at->changes[s] + i) <= *limit));
        for (; hits; hits &= hits - 1) {
            int j = i + __builtin_ctz(hits);
            if (j < at->free && base + sign * at->changes[s][j] <= *limit) offer(tree, at, s, j);
        }
    }
}

INLINE int count_at_most(const double *values, int count, double limit) {
    int found = 0;
    for (int i = 0; i < count; i += LANES) {
        mask inside = (mask)(lane_numbers() < (double)(count - i));
        found += __builtin_popcount(bits_of(inside & (mask)(load(values + i) <= limit)));
    }
    return found;
}

/* Narrows the numbers of free columns that are worth taking. False if none is left. */
INLINE bool narrow(const lm_subtree *tree, branch *at, int *fewest, int *most) {
    int f = at->free, low = *fewest, high = *most;
    const side *forward = &at->sides[FORWARD], *backward = &at->sides[BACKWARD];
    double least = backward->rss - tree->margin, none = forward->rss - tree->margin;
    double *gains = at->end, *costs = gains + at->stride, *gain_sums = costs + at->stride;
    double *cost_sums = gain_sums + at->stride;
    for (int i = 0; i < f; i += LANES) {
        vec c = load(forward->vector + i), b = load(backward->vector + i);
        vec majorant = load(at->majorant + i);
        store(at->changes[FORWARD] + i, c * c / load(forward->diagonal + i));
        store(at->changes[BACKWARD] + i, b * b / load(backward->diagonal + i));
        store(gains + i, c * c * majorant);
        store(costs + i, b * b / majorant);
    }
    /* With f, f - 1 or 1 columns the RSS is known, and needs no bound. */
    if (high == f) {
        if (least <= at->limits[f]) offer(tree, at, BACKWARD, -1);
        high--;
    }
    if (low <= high && high == f - 1) {
        offer_neighbours(tree, at, BACKWARD);
        high--;
    }
    if (low <= high && low == 1) {
        offer_neighbours(tree, at, FORWARD);
        low++;
    }
    /* Dropping several columns costs at least as much as dropping the dearest of them. */
    while (low <= high &&
           count_at_most(at->changes[BACKWARD], f, at->limits[high] - least) < f - high)
        high--;
    if (low > high) return false;

    sum_smallest(gains, f, gain_sums);
    sum_smallest(costs, f, cost_sums);
    *fewest = f;
    *most = 0;
    for (int t = low; t <= high; t++) {
        /* At best the f - t cheapest columns go out, or the t of most gain come in. */
        double bound =
            lm_greater(least + cost_sums[f - t], none - (gain_sums[f] - gain_sums[f - t]));
        if (bound > at->limits[t]) continue;
        *fewest = (int)lm_min(*fewest, t);
        *most = t;
        double *unvisited = tree->cursor->bounds + at->size + t;
        if (tree->cursor->stopped) *unvisited = lm_lesser(*unvisited, bound);
    }
    return *fewest <= *most && !tree->cursor->stopped;
}

static void split(const lm_subtree *tree, branch *at, int fewest, int most);

/* Searches the child that has column j in, or out. */
INLINE void follow(const lm_subtree *tree, const branch *at, int j, int fewest, int most, bool in) {
    branch child = branch_at(at->end, at->free - 1);
    child.size = at->size + in;
    child.limits = at->limits + in;
    child.majorant_age = at->majorant_age + 1;
    fewest -= in;
    most -= in;
    shrink_vectors(at, &child, FORWARD, j, in);
    shrink_vectors(at, &child, BACKWARD, j, !in);
    copy_without(child.majorant, at->majorant, 0, NULL, j, child.free, false);
    copy_without(child.terms, at->terms, 0, NULL, j, child.free, false);
    if (!narrow(tree, &child, &fewest, &most)) return;
    shrink_matrix(at, &child, FORWARD, j, in);
    shrink_matrix(at, &child, BACKWARD, j, !in);
    if (child.majorant_age >= LEVELS_PER_MAJORANT && most - fewest >= SIZES_PER_MAJORANT) {
        find_majorant(&child);
        if (!narrow(tree, &child, &fewest, &most)) return;
    }
    split(tree, &child, fewest, most);
}

/* Branches on the column that moves the two sides most, so that both children prune early. */
static void split(const lm_subtree *tree, branch *at, int fewest, int most) {
    lm_cursor *cursor = tree->cursor;
    if (--cursor->countdown <= 0) cursor->poll(cursor);
    int j = 0;
    double best = -1;
    for (int i = 0; i < at->free; i++) {
        double merit = at->changes[BACKWARD][i] + at->changes[FORWARD][i];
        j = merit > best ? i : j;
        best = lm_greater(best, merit);
    }
    int term = (int)at->terms[j];
    lm_turn *turn = &cursor->turns[cursor->depth++];
    *turn = (lm_turn){term, true};
    cursor->states[term] = LM_IN;
    follow(tree, at, j, fewest, most, true);
    if (turn->pending) {
        turn->pending = false;
        cursor->states[term] = LM_OUT;
        follow(tree, at, j, fewest, most, false);
    }
    cursor->states[term] = LM_FREE;
    cursor->depth--;
}

/* From the triangle R and the effects e: H = R'R, c = R'e, S = R^-1 R^-T and b = R^-1 e. */
static void search(const lm_subtree *tree) {
    int f = tree->free, rows = (int)lm_padded(f), fewest = tree->fewest, most = tree->most;
    branch at = branch_at(tree->scratch, f);
    lm_zero(tree->scratch, at.end - tree->scratch);
    at.size = tree->size;
    at.limits = tree->limits;
    for (int s = 0; s < 2; s++) {
        side *side = &at.sides[s];
        lm_panel half = s == FORWARD ? tree->root : tree->inverse;
        cross(half, half, rows, 1, (lm_panel){side->matrix, at.stride, f}, (lm_ahead){0});
        for (int j = 0; j < f; j++) {
            for (int i = 0; i < j; i++)
                side->matrix[i * at.stride + j] = side->matrix[j * at.stride + i];
            side->diagonal[j] = side->matrix[j * at.stride + j];
            side->vector[j] = dot(lm_column(half, j), tree->effects, f);
            at.terms[j] = tree->terms[j];
        }
        side->rss = tree->rss + (s == FORWARD ? dot(tree->effects, tree->effects, f) : 0);
    }
    find_majorant(&at);
    if (narrow(tree, &at, &fewest, &most)) split(tree, &at, fewest, most);
}
