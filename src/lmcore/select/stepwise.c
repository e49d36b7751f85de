/* Stepwise selection. The candidates' columns are kept rotated so that the model's form a triangle;
 * what lies under it is what the model leaves of each of the others. Going forward among many
 * columns, a term becomes a candidate only once a bound on its gain says that it might enter. */
#include "choice.h"
#include "moments/blocked.h"
#include "outlook.h"
#include "parallel.h"

/* Scores this close, relatively, are tied. */
static const double TIE = 1e-12;

/* With fewer predictors, rows or predictors to a step than these, bounds do not pay. */
enum { FEWEST_TO_BOUND = 96, LEAST_DEPTH = 16, PREDICTORS_PER_STEP = 4 };

typedef struct {
    const lm_choice *choice;
    const lm_exec *exec;
    lm_moments moments;
    int p, depth;
    double nobs;
    double unit;         /* turns a squared residual into rss / tss */
    lm_lengths *lengths; /* of the root's columns */
    lm_panel columns;    /* scaled: y, and then the candidates */
    int *places;         /* of each term among those, or 0 */
    lm_outlook *outlook; /* NULL if every term is a candidate */
    lm_qr qr, spare_qr;
    lm_panel spare;
    uint8_t *in, *aliased; /* for each term; the second, as far as is known */
    int *order, count;     /* the model's terms, as they entered */
    int *ranks;            /* before each of those */
    int size;
    double rss;
} search;

typedef struct {
    int term, rank;
    double score;
} move;

static double *response(const search *s) {
    return s->columns.data;
}

static move move_to(const search *s, int term, int rank, double rss) {
    return (move){term, rank, s->choice->gain[rank] * rss * s->unit + s->choice->cost[rank]};
}

static void enlist(search *s, int t) {
    int first = lm_term_first(s->choice, t), width = lm_term_width(s->choice, t);
    lm_panel own = lm_columns(s->columns, s->places[t] = s->columns.columns, width);
    for (int c = 0; c < width; c++)
        lm_scale_column(s->moments, first + c, s->lengths[first + c], lm_column(own, c));
    lm_qr_rotate(&s->qr, 0, own);
    s->columns.columns += width;
}

/* Pushes term t, whose columns start at `at` in `columns`, and rotates all of those. Once the call
 * is stopped it does nothing, and `walk` discards what follows. */
static void push_term(const search *s, lm_qr *qr, lm_panel columns, int t, int at) {
    for (int c = 0; c < lm_term_width(s->choice, t) && lm_check(s->exec) == LM_OK; c++) {
        double *column = lm_column(columns, at + c);
        if (!lm_qr_push(qr, column, s->lengths[lm_term_first(s->choice, t) + c])) continue;
        lm_qr_rotate(qr, qr->rank - 1, columns);
        lm_zero(column + qr->rank, qr->depth - qr->rank);
    }
}

static double rss_of(const search *s, lm_qr *qr, const double *y) {
    return lm_square(lm_qr_fit(qr, y, s->lengths[s->p]));
}

/* Decomposes the model's terms again, from place `from` on. */
static lm_status refactor(search *s, int from) {
    s->qr.rank = s->ranks[from];
    for (int i = from; i < s->count; i++) {
        push_term(s, &s->qr, s->columns, s->order[i], s->places[s->order[i]]);
        s->ranks[i + 1] = s->qr.rank;
    }
    s->rss = rss_of(s, &s->qr, response(s));
    return lm_check(s->exec);
}

/* Puts a term in or takes it out, and returns the first place in the order that has changed. */
static int toggle(search *s, int t) {
    int place = s->count;
    if ((s->in[t] ^= 1)) {
        s->order[s->count++] = t;
    } else {
        memset(s->aliased, 0, (size_t)s->choice->terms);
        for (place = 0; s->order[place] != t;) place++;
        memmove(s->order + place, s->order + place + 1, (size_t)(--s->count - place) * sizeof(int));
    }
    s->size += (s->in[t] ? 1 : -1) * lm_term_width(s->choice, t);
    return place;
}

/* Unless `sure`, a column that may be aliased is taken to be sound, which is far cheaper. */
static move try_adding(search *s, int t, bool sure) {
    int k = s->qr.rank, depth = s->depth;
    int first = lm_term_first(s->choice, t), width = lm_term_width(s->choice, t);
    const double *x = lm_column(s->columns, s->places[t]);
    if (width == 1 && k < s->qr.limit && !sure) {
        double left = lm_norm(x + k, depth - k);
        if (s->aliased[t] || left <= lm_least_noise(s->lengths[first]))
            return move_to(s, t, k, s->rss);
        double rss = s->rss - lm_square(lm_dot(x + k, response(s) + k, depth - k) / left);
        if (rss > 1e-4 * s->rss || s->rss == 0) return move_to(s, t, k + 1, lm_greater(rss, 0));
    }
    lm_panel trial = lm_columns(s->spare, 0, width + 1);
    lm_copy(trial.data, x, (int64_t)width * depth);
    lm_copy(lm_column(trial, width), response(s), depth);
    push_term(s, &s->qr, trial, t, 0);
    move made = move_to(s, t, s->qr.rank, rss_of(s, &s->qr, lm_column(trial, width)));
    s->qr.rank = k;
    return made;
}

static move try_dropping(search *s, int place) {
    int t = s->order[place], first = s->ranks[place], count = s->ranks[place + 1] - first;
    if (count == 0 || s->qr.rank == s->size) {
        double cost = lm_drop_cost(&s->qr, first, count, response(s), s->spare.data);
        bool stays_exact = s->rss == 0 && cost <= lm_square(s->qr.noise);
        return move_to(s, t, s->qr.rank - count, stays_exact ? 0 : s->rss + cost);
    }
    /* An aliased column may take the term's place. */
    lm_copy(s->spare.data, s->columns.data, (int64_t)s->depth * s->spare.columns);
    lm_qr_start(&s->spare_qr, &s->choice->problem, s->nobs);
    for (int i = 0; i < s->count; i++) {
        if (i != place) push_term(s, &s->spare_qr, s->spare, s->order[i], s->places[s->order[i]]);
    }
    return move_to(s, t, s->spare_qr.rank, rss_of(s, &s->spare_qr, s->spare.data));
}

static bool beats(double score, double other) {
    return score < other - TIE * fabs(other);
}

static bool may_add(const search *s, int t) {
    return s->size + lm_term_width(s->choice, t) <= s->choice->max_size &&
           lm_may_add(s->choice, s->in, t);
}

static bool has_rows_to_spare(const search *s) {
    return s->qr.rank + s->choice->problem.intercept < s->nobs;
}

/* Aliased terms enter last. */
static move most_promising(search *s) {
    move best = {.term = -1};
    for (int t = 0; t < s->choice->terms && has_rows_to_spare(s); t++) {
        if (!s->places[t] || !may_add(s, t)) continue;
        move made = try_adding(s, t, false);
        bool idle = made.rank == s->qr.rank, best_idle = best.rank == s->qr.rank;
        if (best.term < 0 || (idle == best_idle ? beats(made.score, best.score) : best_idle))
            best = made;
    }
    return best;
}

static move best_candidate(search *s) {
    for (;;) {
        move best = most_promising(s);
        if (best.term < 0 || try_adding(s, best.term, true).rank == best.rank ||
            s->aliased[best.term])
            return best;
        s->aliased[best.term] = true;
    }
}

/* The best that a term of one column could do. */
static move at_best(const search *s, int t) {
    lm_lengths y = s->lengths[s->p];
    double noise = LM_STORED_MARGIN * y.roundoff * y.uncentred + LM_EXACT_CAP * y.centred;
    double rss = s->rss * (1 - TIE) - s->outlook->gains[lm_term_first(s->choice, t)];
    /* A residual that may be only rounding may count as 0. */
    return move_to(s, t, s->qr.rank + 1, rss > noise * noise ? rss : 0);
}

/* Enlists the terms that have no bound, and the one whose bound is best. */
static lm_status enlist_likeliest(search *s) {
    int likeliest = -1;
    double most = -1;
    for (int t = 0; t < s->choice->terms; t++) {
        if (s->places[t] || !may_add(s, t)) continue;
        double gain = lm_term_width(s->choice, t) == 1
                          ? s->outlook->gains[lm_term_first(s->choice, t)]
                          : INFINITY;
        if (gain == INFINITY) {
            LM_TRY(lm_check(s->exec));
            enlist(s, t);
        } else if (lm_lesser(gain, s->rss) > most) {
            likeliest = t, most = lm_lesser(gain, s->rss);
        }
    }
    if (likeliest >= 0) enlist(s, likeliest);
    return LM_OK;
}

static lm_status best_addition(search *s, move *best) {
    if (!s->outlook || s->columns.columns > s->p || !has_rows_to_spare(s) ||
        s->size == s->choice->max_size) {
        *best = best_candidate(s);
        return LM_OK;
    }
    LM_TRY(lm_outlook_update(s->outlook, &s->qr, response(s), s->exec));
    LM_TRY(enlist_likeliest(s));
    *best = best_candidate(s);
    int before = s->columns.columns;
    for (int t = 0; t < s->choice->terms; t++) {
        if (s->places[t] || !may_add(s, t)) continue;
        double bound = at_best(s, t).score;
        /* A tie goes to the earlier term. */
        bool loses = t < best->term ? beats(best->score, bound) : bound >= best->score;
        if (loses && best->rank > s->qr.rank) continue;
        LM_TRY(lm_check(s->exec));
        enlist(s, t);
    }
    if (s->columns.columns > before) *best = best_candidate(s);
    return LM_OK;
}

/* Aliased terms leave first. */
static lm_status best_removal(search *s, move *best) {
    *best = (move){.term = -1};
    rss_of(s, &s->qr, response(s)); /* for qr.noise */
    for (int place = s->count - 1; place >= 0; place--) {
        if (s->ranks[place + 1] > s->ranks[place] ||
            !lm_may_drop(s->choice, s->in, s->order[place]))
            continue;
        *best = try_dropping(s, place);
        return LM_OK;
    }
    for (int place = s->count - 1; place >= 0; place--) {
        if (!lm_may_drop(s->choice, s->in, s->order[place])) continue;
        if (s->qr.rank < s->size) LM_TRY(lm_check(s->exec));
        move made = try_dropping(s, place);
        /* A term that the others span is as good as aliased, though they come after it. */
        bool idle = made.rank == s->qr.rank, best_idle = best->rank == s->qr.rank;
        if (best->term < 0 || (idle == best_idle ? beats(made.score, best->score) : idle))
            *best = made;
    }
    return LM_OK;
}

static void measure_column(void *context, int j) {
    const search *s = context;
    s->lengths[j] = lm_lengths_of(s->moments, j, s->choice->problem.roundoff[j]);
}

/* Finds the columns' lengths, and scales the response. */
static lm_status measure(search *s) {
    lm_lengths y = s->lengths[s->p] = lm_scaled_column(s->moments, s->p, LM_EPSILON, response(s));
    s->unit = y.centred > 0 ? 1 / lm_square(y.centred) : 0;
    return lm_each_column(s->p, s->depth, measure_column, s, s->exec);
}

/* From the first model, for the progress bar; 0 if there is no telling. */
static int64_t most_moves(const search *s, lm_direction direction) {
    if (direction == LM_BOTH) return 0;
    if (direction == LM_BACKWARD) return s->count;
    return lm_min(s->choice->terms - s->count, s->choice->max_size - s->size);
}

static lm_status walk(search *s, const uint8_t *start, lm_direction direction, double deadline,
                      int64_t *moves, int *count) {
    lm_qr_start(&s->qr, &s->choice->problem, s->nobs);
    LM_TRY(measure(s));
    for (int t = 0; t < s->choice->terms; t++) {
        if (!s->outlook || start[t]) enlist(s, t);
        if (start[t]) toggle(s, t);
    }
    int64_t expected = most_moves(s, direction);
    lm_report(s->exec, 0, expected);
    LM_TRY(refactor(s, 0));
    int capacity = *count;
    for (*count = 0; *count < capacity && !lm_is_past(deadline); ++*count) {
        lm_report(s->exec, *count, expected);
        move best = {.term = -1}, removal;
        if (direction != LM_BACKWARD) LM_TRY(best_addition(s, &best));
        if (direction != LM_FORWARD) {
            LM_TRY(best_removal(s, &removal));
            if (best.term < 0 || (removal.term >= 0 && !beats(best.score, removal.score)))
                best = removal;
        }
        if (best.term < 0) break;
        if (direction == LM_BOTH) {
            /* A tie goes to the smaller model. */
            double now = move_to(s, -1, s->qr.rank, s->rss).score;
            if (s->in[best.term] ? beats(now, best.score) : !beats(best.score, now)) break;
        }
        LM_TRY(refactor(s, toggle(s, best.term)));
        moves[*count] = best.term;
    }
    return lm_check(s->exec);
}

lm_status lm_stepwise(const lm_choice *choice, const uint8_t *start, lm_direction direction,
                      double seconds, int64_t *moves, int *count, const lm_exec *exec) {
    double deadline = lm_now() + seconds;
    lm_arena arena = {0};
    int p = choice->problem.predictors, depth = choice->problem.batch.depth;
    bool forward = direction == LM_FORWARD;
    search s = {.choice = choice, .exec = exec, .p = p, .depth = depth};
    s.moments = lm_moments_at(choice->problem.batch.data, p + 1, depth);
    s.nobs = lm_free_rows(s.moments.counts);
    s.lengths = lm_take(&arena, p + 1, sizeof *s.lengths);
    s.columns = (lm_panel){lm_doubles(&arena, depth * ((int64_t)p + 1)), depth, 1};
    s.places = lm_take_zeroed(&arena, choice->terms, sizeof(int));
    s.qr = lm_qr_new(&arena, depth, forward ? choice->max_size : p);
    s.spare_qr = lm_qr_new(&arena, depth, forward ? 0 : p);
    s.spare = (lm_panel){NULL, depth, 1 + (forward ? lm_widest_term(choice) : p)};
    s.spare.data = lm_doubles(&arena, (int64_t)depth * s.spare.columns);
    lm_outlook outlook;
    bool few_enter = PREDICTORS_PER_STEP * lm_min(choice->max_size, depth) <= p;
    if (forward && few_enter && p >= FEWEST_TO_BOUND && depth >= LEAST_DEPTH) {
        outlook = lm_outlook_new(&arena, s.moments, p, s.lengths);
        s.outlook = &outlook;
    }
    s.in = lm_take_zeroed(&arena, choice->terms, 1);
    s.aliased = lm_take_zeroed(&arena, choice->terms, 1);
    s.order = lm_take(&arena, choice->terms, sizeof(int));
    s.ranks = lm_take_zeroed(&arena, choice->terms + 1, sizeof(int));
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY
                                           : walk(&s, start, direction, deadline, moves, count));
}
