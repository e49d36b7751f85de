/* Shares the tree among threads: a busy walker gives an idle one its highest unvisited branch. */
#include "search.h"

#include <limits.h>

#include "parallel.h"

/* Subsets that are met on the way out of a stopped search are still measured, for this long. */
static const double UNWINDING_SECONDS = 0.02;
enum { NODES_PER_POLL = 64 };

void lm_settle(const lm_choice *choice, uint8_t *states, int term, int state) {
    states[term] = (uint8_t)state;
    if (state == LM_IN) {
        for (int64_t i = choice->parent_starts[term]; i < choice->parent_starts[term + 1]; i++)
            states[choice->parents[i]] = LM_IN;
    } else if (lm_has_interactions(choice)) {
        for (int t = 0; t < choice->terms; t++) {
            if (lm_term_needs(choice, t, term)) states[t] = LM_OUT;
        }
    }
}

static void read_limits(lm_walker *walker) {
    lm_incumbents *incumbents = &walker->search->incumbents;
    int version = incumbents->version;
    if (walker->version != version) lm_incumbents_limits(incumbents, walker->limits);
    walker->version = version;
}

/* A stopped search may only note the subset as unvisited. */
static void offer(lm_cursor *cursor, int size) {
    lm_walker *walker = (lm_walker *)cursor;
    cursor->countdown = 0;
    lm_search *search = walker->search;
    if (lm_check(walker->exec) != LM_OK) search->status = LM_STOPPED;
    if (search->status != LM_OK || lm_is_past(search->deadline + UNWINDING_SECONDS)) {
        cursor->bounds[size] = search->incumbents.floor;
        return;
    }
    for (int t = 0; t < search->scaled.choice->terms; t++)
        walker->model[t] = cursor->states[t] == LM_IN;
    lm_incumbents_offer(&search->incumbents, &walker->fitter, walker->model, size);
    read_limits(walker);
}

/* Queues the walker's highest pending branch, if another walker is idle. */
static void share(lm_walker *walker) {
    lm_search *search = walker->search;
    const lm_choice *choice = search->scaled.choice;
    int at = 0;
    while (at < walker->cursor.depth && !walker->cursor.turns[at].pending) at++;
    bool has_one_size = at >= walker->one_size_depth;
    if (has_one_size && !lm_is_past(walker->held_until)) return;
    lm_lock(&search->lock);
    if (at < walker->cursor.depth && search->queued < search->idle) {
        search->queued_sizes[search->queued] =
            has_one_size ? (lm_range){walker->one_size, walker->one_size} : walker->sizes;
        uint8_t *states = search->queue + (ptrdiff_t)search->queued++ * choice->terms;
        memcpy(states, walker->start, (size_t)choice->terms);
        for (int i = 0; i <= at; i++) {
            int term = walker->cursor.turns[i].term;
            lm_settle(choice, states, term, i == at ? LM_OUT : walker->cursor.states[term]);
        }
        walker->cursor.turns[at].pending = false;
    }
    lm_unlock(&search->lock);
}

static void show_progress(lm_walker *walker) {
    lm_search *search = walker->search;
    if (!walker->exec->is_helper) lm_report(&search->reporter, ++search->polls, 0);
    if (lm_check(walker->exec) != LM_OK) search->status = LM_STOPPED;
}

static void poll_search(lm_cursor *cursor) {
    lm_walker *walker = (lm_walker *)cursor;
    lm_search *search = walker->search;
    cursor->countdown = NODES_PER_POLL;
    read_limits(walker);
    show_progress(walker);
    if (lm_is_past(search->deadline)) search->expired = true;
    cursor->stopped = search->expired || search->status != LM_OK;
    if (!cursor->stopped && search->queued < search->idle) share(walker);
}

/* Waits for a node. False when none is left anywhere. */
static bool take_node(lm_walker *walker, bool was_active) {
    lm_search *search = walker->search;
    size_t terms = (size_t)search->scaled.choice->terms;
    lm_lock(&search->lock);
    search->active -= was_active;
    search->idle++;
    for (int turns = 0; search->queued == 0 && search->active > 0; lm_lock(&search->lock)) {
        lm_unlock(&search->lock);
        show_progress(walker);
        lm_wait(&turns);
    }
    bool found = search->queued > 0;
    if (found) {
        memcpy(walker->start, search->queue + (size_t)--search->queued * terms, terms);
        walker->sizes = search->queued_sizes[search->queued];
    }
    search->active += found;
    search->idle--;
    lm_unlock(&search->lock);
    return found;
}

static lm_status run_walker(void *context, int64_t task, const lm_exec *self) {
    (void)task;
    lm_search *search = context;
    lm_walker *walker = self->scratch;
    int sizes = search->scaled.choice->max_size + 1;
    walker->exec = self;
    for (int k = 0; k < sizes; k++) walker->cursor.bounds[k] = INFINITY;
    for (bool active = false; take_node(walker, active); active = true) lm_walk(walker);
    lm_levels_release(walker->levels);
    lm_lock(&search->lock);
    for (int k = 0; k < sizes; k++)
        search->bounds[k] = lm_lesser(search->bounds[k], walker->cursor.bounds[k]);
    lm_unlock(&search->lock);
    return (lm_status)search->status;
}

static void init_walker(void *memory, const void *context, lm_arena *arena) {
    lm_search *search = (lm_search *)context;
    const lm_choice *choice = search->scaled.choice;
    *(lm_walker *)memory = (lm_walker){
        .cursor = {.states = lm_take(arena, choice->terms, 1),
                   .turns = lm_take(arena, choice->terms, sizeof(lm_turn)),
                   .bounds = lm_doubles(arena, choice->max_size + 1),
                   .offer = offer,
                   .poll = poll_search},
        .search = search,
        .start = lm_take(arena, choice->terms, 1),
        .one_size_depth = INT_MAX,
        .limits = lm_doubles(arena, choice->max_size + 1),
        .fitter = lm_fitter_new(arena, &search->scaled, choice->max_size),
        .model = lm_take(arena, choice->terms, 1),
        .levels = lm_levels_new(arena, &search->scaled),
    };
}

/* Finds the first incumbents, so that bounds bite at once. Sets `expired` if there is no time to
 * finish. */
static lm_status seed(lm_search *search, lm_fitter *fitter, const lm_best *best,
                      const lm_exec *exec) {
    const lm_choice *choice = search->scaled.choice;
    for (int64_t i = 0; i < best->seed_count; i++) {
        LM_TRY(lm_check(exec));
        search->expired = i > 0 && lm_is_past(search->deadline);
        if (atomic_load(&search->expired)) break;
        const uint8_t *model = best->seeds + i * choice->terms;
        int size = lm_subset_size(choice, model);
        if (size >= best->min_size) lm_incumbents_offer(&search->incumbents, fitter, model, size);
    }
    return LM_OK;
}

/* Whether the columns and y are a triangle already, in which the rank rule keeps every pivot. */
static bool is_plain_triangle(const lm_scaled_choice *scaled) {
    for (int j = 0; j <= scaled->p; j++) {
        const double *pivot = lm_column(scaled->columns, j) + j;
        if (fabs(*pivot) <= lm_sure_length(scaled->lengths[j], scaled->choice->problem.tol) ||
            lm_dot(pivot + 1, pivot + 1, scaled->depth - j - 1) > 0)
            return false;
    }
    return scaled->p + 1 < scaled->nobs;
}

static double floor_of(const lm_scaled_choice *scaled, lm_arena *arena) {
    if (scaled->depth <= scaled->p) return 0;
    if (is_plain_triangle(scaled))
        return lm_square(lm_column(scaled->columns, scaled->p)[scaled->p]) * scaled->unit;
    lm_fitter fitter = lm_fitter_new(arena, scaled, scaled->p);
    uint8_t *all = lm_take(arena, scaled->choice->terms, 1);
    if (arena->failed) return 0;
    memset(all, 1, (size_t)scaled->choice->terms);
    return lm_square(lm_fit_subset(&fitter, scaled, all)) * scaled->unit;
}

static void report(const lm_search *search, lm_best *best) {
    const lm_choice *choice = search->scaled.choice;
    int fit_size = search->scaled.p + 2;
    for (int64_t i = 0; i < (int64_t)search->incumbents.lists * best->keep; i++) {
        lm_entry entry = search->incumbents.entries[i];
        if (entry.score == INFINITY) continue;
        memcpy(best->models + best->count * choice->terms, entry.model, (size_t)choice->terms);
        lm_copy(best->fits + best->count * fit_size, entry.fit, fit_size);
        best->count++;
    }
    best->complete = true;
    for (int k = 0; k <= choice->max_size; k++) best->complete &= best->bounds[k] == INFINITY;
}

lm_status lm_best_subsets(const lm_choice *choice, lm_best *best, const lm_exec *exec) {
    enum { FEWEST_TERMS_TO_SHARE = 24 };
    lm_arena arena = {0};
    lm_search search = {.deadline = lm_now() + best->seconds, .reporter = *exec, .queued = 1};
    search.scaled = lm_choice_scale(&arena, choice);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);
    int workers = choice->terms < FEWEST_TERMS_TO_SHARE ? 1 : lm_workers(exec, 256, INFINITY);
    search.incumbents =
        lm_incumbents_new(&arena, &search.scaled, best->keep, floor_of(&search.scaled, &arena));
    search.queue = lm_take(&arena, (int64_t)workers * choice->terms, 1);
    search.queued_sizes = lm_take(&arena, workers, sizeof(lm_range));
    search.bounds = best->bounds;
    lm_fitter fitter = lm_fitter_new(&arena, &search.scaled, choice->max_size);
    best->count = best->complete = 0;
    for (int k = 0; k <= choice->max_size; k++) best->bounds[k] = search.incumbents.floor;
    lm_status status = arena.failed ? LM_NO_MEMORY : seed(&search, &fitter, best, exec);
    if (status == LM_OK && !search.expired) {
        for (int t = 0; t < choice->terms; t++)
            search.queue[t] = choice->forced[t] ? LM_IN : LM_FREE;
        search.queued_sizes[0] = (lm_range){best->min_size, choice->max_size};
        for (int k = 0; k <= choice->max_size; k++) best->bounds[k] = INFINITY;
        lm_job job = {workers,    workers, &search,
                      run_walker, NULL,    {sizeof(lm_walker), init_walker}};
        status = lm_run(&job, exec);
        if (status == LM_OK) report(&search, best);
    }
    return lm_release(&arena, status);
}
