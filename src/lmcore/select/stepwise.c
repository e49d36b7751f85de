/* Stepwise selection. The candidates' columns are kept rotated so that the model's form a triangle;
 * what lies under it is what the model leaves of each of the others. Going forward among many
 * columns, a term becomes a candidate only once a bound on its gain says that it might enter. */
#include "choice.h"
#include "outlook.h"
#include "parallel.h"

/* Scores this close, relatively, are tied. */
static const double TIE = 1e-12;

/* A step that leaves less of the RSS is measured, since the difference would have cancelled. */
static const double LEAST_SHARE_LEFT = 1e-4;

/* With fewer predictors, rows or predictors to a step than these, bounds do not pay. */
enum { FEWEST_TO_BOUND = 96, LEAST_DEPTH = 16, PREDICTORS_PER_STEP = 4 };

typedef struct {
    const lm_choice *choice;
    const lm_exec *exec;
    lm_moments moments;
    int p, depth;
    double nobs;
    double unit;         /* turns a squared residual into rss / tss */
    double most_noise;   /* the longest residual that could be only rounding */
    lm_lengths *lengths; /* of the root's columns */
    lm_panel columns;    /* scaled: y, the triangle, and then the other candidates */
    int *places;         /* of each of the root's columns among those, or 0 */
    int *sources;        /* the root's column at each place */
    lm_outlook *outlook; /* NULL if every term is a candidate */
    lm_qr qr;
    lm_qr spare_qr;        /* for the model without one of its terms */
    lm_panel spare;        /* for a trial's column and y, or for lm_drop_cost */
    uint8_t *in, *aliased; /* for each term; the second, as far as is known */
    int *order, count;     /* the model's terms, as they entered */
    int *others;           /* all but one of those */
    int *ranks;            /* before each of those */
    int size;
    double rss;
} search;

typedef struct {
    int term, rank;
    double score;
    bool is_doubtful; /* whether the rank rule may yet find the column aliased */
} move;

static double *response(const search *s) {
    return s->columns.data;
}

static move move_to(const search *s, int term, int rank, double rss) {
    return (move){term, rank, s->choice->gain[rank] * rss * s->unit + s->choice->cost[rank], false};
}

static double *candidate(const search *s, int j) {
    return lm_column(s->columns, s->places[j]);
}

static bool is_candidate(const search *s, int t) {
    return s->places[lm_term_first(s->choice, t)] > 0;
}

static void enlist(search *s, int t) {
    int before = s->columns.columns;
    for (int j = lm_term_first(s->choice, t); j < lm_term_first(s->choice, t + 1); j++) {
        s->places[j] = s->columns.columns++;
        s->sources[s->places[j]] = j;
        lm_scale_column(s->moments, j, s->lengths[j], candidate(s, j));
    }
    lm_qr_rotate(&s->qr, 0, lm_columns(s->columns, before, s->columns.columns - before));
}

static double rss_of(const search *s, lm_qr *qr, const double *y) {
    double length = lm_norm(y + qr->rank, s->depth - qr->rank);
    return lm_square(length > s->most_noise ? length : lm_qr_fit(qr, y, s->lengths[s->p]));
}

/* Swaps the root's column j with that at `place`. */
static void move_column(search *s, int j, int place) {
    int other = s->sources[place];
    if (other == j) return;
    lm_copy(s->spare.data, candidate(s, j), s->depth);
    lm_copy(candidate(s, j), candidate(s, other), s->depth);
    lm_copy(candidate(s, other), s->spare.data, s->depth);
    s->places[other] = s->places[j];
    s->sources[s->places[other]] = other;
    s->places[j] = place;
    s->sources[place] = j;
}

/* Adds a column to the triangle, unless it is aliased. Its reflection does nothing to those that
 * are there already. */
static void push_column(search *s, int j) {
    if (!lm_qr_push(&s->qr, candidate(s, j), s->lengths[j])) return;
    int rank = s->qr.rank;
    move_column(s, j, rank);
    lm_qr_rotate(&s->qr, rank - 1, lm_columns(s->columns, 0, 1));
    lm_qr_rotate(&s->qr, rank - 1, lm_columns(s->columns, rank, s->columns.columns - rank));
    lm_zero(candidate(s, j) + rank, s->depth - rank);
}

/* Decomposes the model's terms again, from place `from` on. */
static lm_status refactor(search *s, int from) {
    s->qr.rank = s->ranks[from];
    for (int i = from; i < s->count; i++) {
        int t = s->order[i];
        for (int j = lm_term_first(s->choice, t); j < lm_term_first(s->choice, t + 1); j++) {
            LM_TRY(lm_check(s->exec));
            push_column(s, j);
        }
        s->ranks[i + 1] = s->qr.rank;
    }
    s->rss = rss_of(s, &s->qr, response(s));
    return LM_OK;
}

/* Adds copies of these terms' columns to `qr`, and returns the RSS. Once the call is stopped it
 * adds no more, and `walk` discards what follows. */
static double try_terms(const search *s, lm_qr *qr, const int *terms, int count) {
    int known = qr->rank;
    double *x = lm_column(s->spare, 0), *y = lm_column(s->spare, 1);
    for (int i = 0; i < count; i++) {
        int end = lm_term_first(s->choice, terms[i] + 1);
        for (int j = lm_term_first(s->choice, terms[i]); j < end && lm_check(s->exec) == LM_OK;
             j++) {
            lm_copy(x, candidate(s, j), s->depth);
            lm_qr_rotate(qr, known, lm_columns(s->spare, 0, 1));
            lm_qr_push(qr, x, s->lengths[j]);
        }
    }
    lm_copy(y, response(s), s->depth);
    lm_qr_rotate(qr, known, lm_columns(s->spare, 1, 1));
    return rss_of(s, qr, y);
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

static move try_adding(search *s, int t) {
    int k = s->qr.rank;
    double rss = try_terms(s, &s->qr, &t, 1);
    move made = move_to(s, t, s->qr.rank, rss);
    s->qr.rank = k;
    return made;
}

/* Likewise, but a lone column that may be aliased is taken to be sound, which is far cheaper. */
static move estimate_adding(search *s, int t) {
    int k = s->qr.rank, j = lm_term_first(s->choice, t);
    if (lm_term_width(s->choice, t) > 1 || k == s->qr.limit) return try_adding(s, t);
    const double *x = candidate(s, j) + k;
    double left = lm_norm(x, s->depth - k);
    if (s->aliased[t] || left <= lm_least_noise(s->lengths[j])) return move_to(s, t, k, s->rss);
    double rss = s->rss - lm_square(lm_dot(x, response(s) + k, s->depth - k) / left);
    if (rss <= LEAST_SHARE_LEFT * s->rss && s->rss > 0) return try_adding(s, t);
    move made = move_to(s, t, k + 1, lm_greater(rss, 0));
    made.is_doubtful = left <= lm_sure_length(s->lengths[j], s->choice->problem.tol);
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
    lm_qr_start(&s->spare_qr, &s->choice->problem, s->nobs);
    memcpy(s->others, s->order, (size_t)place * sizeof(int));
    memcpy(s->others + place, s->order + place + 1, (size_t)(s->count - place - 1) * sizeof(int));
    double rss = try_terms(s, &s->spare_qr, s->others, s->count - 1);
    return move_to(s, t, s->spare_qr.rank, rss);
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
        if (!is_candidate(s, t) || !may_add(s, t)) continue;
        move made = estimate_adding(s, t);
        bool idle = made.rank == s->qr.rank, best_idle = best.rank == s->qr.rank;
        if (best.term < 0 || (idle == best_idle ? beats(made.score, best.score) : best_idle))
            best = made;
    }
    return best;
}

static move best_candidate(search *s) {
    for (;;) {
        move best = most_promising(s);
        if (!best.is_doubtful || try_adding(s, best.term).rank == best.rank) return best;
        s->aliased[best.term] = true;
    }
}

/* The best that a term of one column could do. */
static move at_best(const search *s, int t) {
    double rss = s->rss * (1 - TIE) - s->outlook->gains[lm_term_first(s->choice, t)];
    /* A residual that may be only rounding may count as 0. */
    return move_to(s, t, s->qr.rank + 1, rss > lm_square(s->most_noise) ? rss : 0);
}

/* Enlists the terms that have no bound, and the one whose bound is best. */
static lm_status enlist_likeliest(search *s) {
    int likeliest = -1;
    double most = -1;
    for (int t = 0; t < s->choice->terms; t++) {
        if (is_candidate(s, t) || !may_add(s, t)) continue;
        double gain = lm_term_width(s->choice, t) == 1
                          ? s->outlook->gains[lm_term_first(s->choice, t)]
                          : INFINITY;
        if (gain == INFINITY) {
            LM_TRY(lm_check(s->exec));
            enlist(s, t);
        } else if (lm_lesser(gain, s->rss) > most) {
            likeliest = t;
            most = lm_lesser(gain, s->rss);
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
        if (is_candidate(s, t) || !may_add(s, t)) continue;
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
    if (s->rss == 0) rss_of(s, &s->qr, response(s)); /* for qr.noise */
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

/* Finds the columns' lengths, and scales the response. */
static lm_status measure(search *s) {
    lm_lengths y = s->lengths[s->p] = lm_scaled_column(s->moments, s->p, LM_EPSILON, response(s));
    s->unit = y.centred > 0 ? 1 / lm_square(y.centred) : 0;
    s->most_noise = LM_STORED_MARGIN * y.roundoff * y.uncentred + LM_EXACT_CAP * y.centred;
    return lm_measure_predictors(&s->choice->problem, s->moments, s->lengths, s->exec);
}

/* How many moves can follow the first model, for the progress bar; 0 if that is unknown. */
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
    s.places = lm_take_zeroed(&arena, p, sizeof(int));
    s.sources = lm_take(&arena, p + 1, sizeof(int));
    s.qr = lm_qr_new(&arena, depth, forward ? choice->max_size : p);
    s.spare_qr = lm_qr_new(&arena, depth, forward ? 0 : p);
    s.spare = (lm_panel){NULL, depth, 1 + (int)lm_max(1, lm_widest_term(choice))};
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
    s.others = lm_take(&arena, choice->terms, sizeof(int));
    s.ranks = lm_take_zeroed(&arena, choice->terms + 1, sizeof(int));
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY
                                           : walk(&s, start, direction, deadline, moves, count));
}
