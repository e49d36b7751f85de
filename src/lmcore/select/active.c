#include "active.h"

#include "moments/blocked.h"
#include "moments/cholesky.h"
#include "parallel.h"
#include "triangle.h"

/* Shares of a column's squared length that the active ones leave. Under the first, refinement might
 * not converge. Under the second, the slopes would lose four digits without it. */
static const double DEPENDENT = 1e-10, DELICATE = 1e-4;
/* The factor's ridge may differ from l2 by this share. Each solve then takes the difference from
 * the slopes in hand, which leaves at most that share of their error, and costs far less than a new
 * factor once there are so many columns. */
static const double RIDGE_DRIFT = 0.15;
enum { FEWEST_TO_DRIFT = 128 };

lm_status lm_reserve_slots(lm_working_set *set, int capacity) {
    lm_working_set old = *set;
    lm_arena *arena = &set->arena;
    *arena = (lm_arena){0};
    int order = (int)lm_min(capacity, (int64_t)set->most_active + LM_MOST_ENTERING);
    set->capacity = capacity;
    set->gram = lm_panel_new(arena, capacity, capacity);
    set->root = lm_panel_new(arena, order, order);
    set->gram.columns = old.gram.columns;
    set->root.columns = old.root.columns;
    set->columns = lm_take(arena, capacity, sizeof(int));
    set->active = lm_take(arena, capacity, sizeof(int));
    set->entering = lm_take(arena, capacity, sizeof(lm_ranked));
    double **vectors[] = {&set->moments, &set->lengths, &set->slopes, &set->signs,
                          &set->effects, &set->target,  &set->scratch};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        *vectors[i] = lm_zeros(arena, 2 * set->gram.stride);
    if (arena->failed) return lm_release(&old.arena, LM_NO_MEMORY);
    for (int i = 0; i < old.gram.columns; i++) {
        lm_copy(lm_column(set->gram, i), lm_column(old.gram, i), old.gram.columns);
        set->columns[i] = old.columns[i];
        set->moments[i] = old.moments[i];
        set->lengths[i] = old.lengths[i];
        set->slopes[i] = old.slopes[i];
        set->signs[i] = old.signs[i];
    }
    for (int i = 0; i < old.root.columns; i++) {
        lm_copy(lm_column(set->root, i), lm_column(old.root, i), i + 1);
        set->active[i] = old.active[i];
    }
    return lm_release(&old.arena, LM_OK);
}

double lm_pull_noise(const lm_working_set *set) {
    double terms = set->y_length;
    for (int i = 0; i < set->gram.columns; i++) terms += fabs(set->slopes[i]) * set->lengths[i];
    return 64 * LM_EPSILON * terms;
}

static double diagonal(const lm_working_set *set, int slot) {
    return lm_column(set->gram, slot)[slot] + set->ridge;
}

static double pull(const lm_working_set *set, int slot) {
    return set->moments[slot] - lm_dot(lm_column(set->gram, slot), set->slopes, set->gram.columns);
}

/* A slot's products with the first `count` active columns. */
static void gather(const lm_working_set *set, int slot, int count, double *out) {
    const double *products = lm_column(set->gram, slot);
    for (int i = 0; i < count; i++) out[i] = products[set->active[i]];
}

/* Adds these slots to the factor in turn, but for any that depends on those before it, which loses
 * its sign. Returns how many it added. */
static int append(lm_working_set *set, const lm_ranked *slots, int count) {
    int before = set->root.columns;
    lm_panel fresh = lm_columns(set->root, before, count);
    for (int c = 0; c < count; c++) gather(set, slots[c].index, before, lm_column(fresh, c));
    lm_forward_substitute(set->root, fresh);
    for (int c = 0; c < count; c++) {
        int slot = slots[c].index, k = set->root.columns;
        double *x = lm_column(set->root, k);
        if (k < before + c) lm_copy(x, lm_column(fresh, c), before);
        for (int i = before; i < k; i++) {
            const double *column = lm_column(set->root, i);
            x[i] = (lm_column(set->gram, slot)[set->active[i]] - lm_dot(column, x, i)) / column[i];
        }
        double left = diagonal(set, slot) - lm_dot(x, x, k);
        if (left > DEPENDENT * diagonal(set, slot) && k < set->most_active) {
            x[k] = sqrt(left);
            set->active[set->root.columns++] = slot;
        } else {
            set->signs[slot] = 0;
        }
    }
    return set->root.columns - before;
}

/* On all the threads, but not `done` if the columns are delicate. */
static lm_status factor_in_blocks(lm_working_set *set, bool *done, const lm_exec *exec) {
    double *least = set->scratch;
    for (int i = 0; i < set->root.columns; i++) {
        gather(set, set->active[i], i, lm_column(set->root, i));
        lm_column(set->root, i)[i] = diagonal(set, set->active[i]);
        least[i] = sqrt(DELICATE * diagonal(set, set->active[i]));
    }
    lm_exec quiet = lm_quiet(exec);
    return lm_blocked_cholesky(set->root, least, done, &quiet);
}

static lm_status factor_afresh(lm_working_set *set, double ridge, const lm_exec *exec) {
    int k = set->root.columns;
    bool done = false;
    set->ridge = ridge;
    if (k >= LM_BLOCKED_COLUMNS) LM_TRY(factor_in_blocks(set, &done, exec));
    if (done) return LM_OK;
    for (int i = 0; i < k; i++) set->entering[i].index = set->active[i];
    set->root.columns = 0;
    for (int first = 0; first < k; first += LM_MOST_ENTERING) {
        int count = (int)lm_min(LM_MOST_ENTERING, k - first);
        if (append(set, set->entering + first, count) < count) return LM_CYCLING;
        if (first > 256) LM_TRY(lm_check(exec));
    }
    return LM_OK;
}

static void leave(lm_working_set *set, int place) {
    int slot = set->active[place];
    set->slopes[slot] = set->signs[slot] = 0;
    lm_delete_column(set->root, place, set->effects, set->scratch);
    set->root.columns--;
    for (int i = place; i < set->root.columns; i++) set->active[i] = set->active[i + 1];
}

/* The right-hand sides, in the factor's coordinates. The first `known` still hold. */
static void find_effects(lm_working_set *set, double l1, double drift, int known) {
    for (int i = known; i < set->root.columns; i++) {
        int slot = set->active[i];
        set->effects[i] = set->moments[slot] - l1 * set->signs[slot] + drift * set->slopes[slot];
    }
    lm_solve_forward(set->root, known, set->effects);
}

/* Sets the share of the way to the target at which each slope is 0, and returns the least, or 1. */
static double find_reach(const lm_working_set *set, double negligible, double *reach) {
    double least = 1;
    for (int i = 0; i < set->root.columns; i++) {
        int slot = set->active[i];
        double from = fabs(set->slopes[slot]), to = set->target[i] * set->signs[slot];
        bool stays = to * diagonal(set, slot) > negligible * set->lengths[slot];
        reach[i] = stays ? INFINITY : to < 0 ? from / (from - to) : 1;
        least = lm_lesser(least, reach[i]);
    }
    return least;
}

/* Moves to the best slopes that have the signs in hand, and drops those that reach 0 on the way. A
 * `leap` drops at once all that the first target would change in sign: that saves a solve for each,
 * but may not lower the objective. Sets `moved` to the longest move, for columns of length 1. */
static lm_status descend(lm_working_set *set, bool leap, double *moved, const lm_exec *exec) {
    double negligible = lm_pull_noise(set) / 2;
    *moved = 0;
    for (bool arrived = false; !arrived; leap = false) {
        int k = set->root.columns;
        if (k > 256) LM_TRY(lm_check(exec));
        lm_copy(set->target, set->effects, k);
        lm_back_substitute(set->root, k, set->target);
        double *reach = set->target + k, least = find_reach(set, negligible, reach);
        double step = leap ? 1 : least;
        arrived = true;
        for (int i = k - 1; i >= 0; i--) {
            int slot = set->active[i];
            double move = step * (set->target[i] - set->slopes[slot]);
            set->slopes[slot] += move;
            *moved = lm_greater(*moved, fabs(move) / set->lengths[slot]);
            if (reach[i] > step) continue;
            leave(set, i);
            arrived = false;
        }
    }
    return LM_OK;
}

/* Brings in a column that depends on the active ones. Trading them for it leaves the fit as it is
 * and lowers the penalty, until one of them reaches 0. */
static lm_status exchange(lm_working_set *set, int slot, double l1) {
    int k = set->root.columns, leaving = -1;
    double force = pull(set, slot), sign = copysign(1, force), *rates = set->target;
    gather(set, slot, k, rates);
    lm_solve_forward(set->root, 0, rates);
    lm_back_substitute(set->root, k, rates);
    /* Past this, the little that the fit does change could undo the gain. */
    double step = (fabs(force) - l1) / (DEPENDENT * diagonal(set, slot));
    double noise = lm_pull_noise(set) * set->lengths[slot];
    if (fabs(force) - l1 < 1e4 * noise || k == set->most_active) step = INFINITY;
    for (int i = 0; i < k; i++) {
        double slope = set->slopes[set->active[i]], rate = sign * rates[i];
        if (slope * rate > 0 && slope / rate < step) step = slope / rate, leaving = i;
    }
    if (leaving < 0) return LM_CYCLING;
    for (int i = 0; i < k; i++) set->slopes[set->active[i]] -= step * sign * rates[i];
    leave(set, leaving);
    set->slopes[slot] = step * sign;
    set->signs[slot] = sign;
    return append(set, &(lm_ranked){0, slot}, 1) ? LM_OK : LM_CYCLING;
}

/* Lists the slots that are pulled hardest beyond l1, and gives them their signs. */
static int find_entering(lm_working_set *set, double l1) {
    double noise = lm_pull_noise(set), *pulls = set->scratch;
    int count = 0;
    for (int slot = 0; slot < set->gram.columns; slot++) {
        if (set->signs[slot] != 0) continue;
        pulls[slot] = pull(set, slot);
        double excess = (fabs(pulls[slot]) - l1) / set->lengths[slot];
        /* Copies of a column differ only by rounding, which must not choose among them. */
        if (excess > noise) set->entering[count++] = (lm_ranked){(float)excess, slot};
    }
    lm_sort_ranked(set->entering, count);
    count = (int)lm_min(count, LM_MOST_ENTERING);
    for (int c = 0; c < count; c++)
        set->signs[set->entering[c].index] = copysign(1, pulls[set->entering[c].index]);
    return count;
}

lm_status lm_optimise(lm_working_set *set, double l1, double l2, const lm_exec *exec) {
    double drift = set->root.columns < FEWEST_TO_DRIFT ? 0 : RIDGE_DRIFT;
    if (fabs(set->ridge - l2) > drift * set->ridge) /* aiming at the penalties to come */
        LM_TRY(factor_afresh(set, l2 / (1 + drift), exec));
    for (int round = 0, count = 1, known = 0; round < 100 + 2 * set->gram.columns; round++) {
        double moved;
        find_effects(set, l1, set->ridge - l2, known);
        LM_TRY(descend(set, round == 0, &moved, exec));
        bool lags = fabs(set->ridge - l2) * moved > lm_pull_noise(set);
        if (lags && count == 0) continue; /* the columns have settled, and the slopes have not */
        count = find_entering(set, l1);
        if (count == 0 && !lags) return LM_OK;
        known = set->ridge == l2 ? set->root.columns : 0;
        if (count == 0 || append(set, set->entering, count) > 0) continue;
        LM_TRY(exchange(set, set->entering[0].index, l1));
        known = 0;
    }
    return LM_CYCLING;
}

bool lm_is_delicate(const lm_working_set *set) {
    for (int i = 0; i < set->root.columns; i++) {
        if (lm_square(lm_column(set->root, i)[i]) < DELICATE * diagonal(set, set->active[i]))
            return true;
    }
    return false;
}

void lm_refine(lm_working_set *set, double l1, double l2, double *pulls) {
    int k = set->root.columns;
    for (int i = 0; i < k; i++)
        pulls[i] -= l1 * set->signs[set->active[i]] + l2 * set->slopes[set->active[i]];
    lm_solve_forward(set->root, 0, pulls);
    lm_back_substitute(set->root, k, pulls);
    for (int i = 0; i < k; i++) {
        int slot = set->active[i];
        if ((set->slopes[slot] + pulls[i]) * set->signs[slot] <= 0) return;
    }
    for (int i = 0; i < k; i++) set->slopes[set->active[i]] += pulls[i];
}
