/* The elastic net at given penalties. Several in a row are solved on a working set of columns, as
 * active.h describes. One product with their residuals then gives every column's pull at each. That
 * proves them optimal, or else shows which columns were missed; and it says which are likely to
 * enter next. So the matrix is read once for several penalties, and is never copied. */
#include "active.h"
#include "moments/blocked.h"
#include "parallel.h"

enum {
    RUN = LM_ACROSS, /* the most penalties between checks */
    TILE = 32,       /* columns that are packed together */
    GROUP = 64,      /* columns that join the working set together */
    TASK = 128       /* columns that one thread multiplies at a time */
};
/* A run's last penalty is at least this share of its first. */
static const double RUN_SPAN = 0.58;
/* A column joins the working set if its pull may come to this share of the penalty. */
static const double LIKELY = 0.94;
/* A pull that is wrong by this many times its rounding means that the solver has failed. */
static const double FAILED = 256;

typedef struct {
    lm_net *net;
    int depth, all_rows; /* the fitted rows; and with the held ones, which follow */
    lm_working_set set;
    int *slots;     /* of each column, or -1 */
    double *scores; /* each column's greatest likely pull, over the penalty */
    lm_ranked *joining;
    int *every, *listed; /* 0, 1, 2 and so on; and scratch for a list of columns */
    double *y, *moments, noises[RUN];
    lm_panel tile, group, turned;
    lm_panel slopes, residuals, pulls; /* a column for each penalty of the run */
} solver;

/* These columns, scaled, in the first `rows` rows of the solver's layout. */
static void pack(const solver *s, const int *columns, int rows, lm_panel out) {
    const lm_net *net = s->net;
    int row = 0;
    for (int i = 0; i < (rows > s->depth ? net->pieces : net->fitted); i++) {
        lm_piece piece = net->rows[i];
        for (int c = 0; c < out.columns; c++)
            lm_copy(lm_column(out, c) + row, piece.data + columns[c] * piece.stride, piece.depth);
        row += piece.depth;
    }
    for (int c = 0; c < out.columns; c++) {
        lm_zero(lm_column(out, c) + row, lm_padded(row) - row);
        lm_kernel->rescale(lm_column(out, c), (int)lm_padded(row), net->scales[columns[c]]);
    }
}

typedef struct {
    const solver *solver;
    const int *columns, *places;
    int count, width, height;
    lm_panel out;
} product;

static lm_status multiply_some(void *context, int64_t task, const lm_exec *self) {
    const product *job = context;
    const lm_net *net = job->solver->net;
    int first = (int)task * TASK;
    const int *columns = job->columns + first;
    lm_panel sums = {self->scratch, lm_ceil_div(job->width, LM_ACROSS) * LM_ACROSS,
                     (int)lm_min(TASK, job->count - first)};
    lm_panel_clear_all(sums);
    for (int i = 0, row = 0; row < job->height; row += net->rows[i++].depth) {
        int rows = (int)lm_min(net->rows[i].depth, job->height - row);
        lm_panel turned = lm_below(job->solver->turned, (int64_t)row * LM_ACROSS);
        lm_kernel->cross_chosen(net->rows[i], columns, rows, turned, job->width, sums);
    }
    for (int c = 0; c < job->width; c++) {
        double *to = lm_column(job->out, job->places[c]) + first;
        for (int j = 0; j < sums.columns; j++)
            to[j] = lm_column(sums, j)[c] * net->scales[columns[j]];
    }
    return LM_OK;
}

/* out[:, places] = a[:, columns]' right, in the fitted rows. */
static lm_status multiply(solver *s, const int *columns, int count, lm_panel right, lm_panel out,
                          const int *places, const lm_exec *exec) {
    int height = 0;
    for (int c = 0; c < right.columns; c++)
        height = lm_height(lm_column(right, c), s->depth, height);
    for (int first = 0; first < right.columns; first += LM_ACROSS) {
        double *to = lm_column(s->turned, first / LM_ACROSS);
        for (int i = 0; i < height; i++) {
            for (int c = first; c < first + LM_ACROSS; c++)
                *to++ = c < right.columns ? lm_column(right, c)[i] : 0;
        }
    }
    product job = {s, columns, places, count, right.columns, height, out};
    int64_t tasks = lm_ceil_div(count, TASK);
    int workers = lm_workers(exec, tasks, (double)count * height * (right.columns + RUN));
    lm_scratch sums = {sizeof(double) * TASK * GROUP, NULL};
    lm_exec quiet = lm_quiet(exec);
    return lm_run(&(lm_job){tasks, workers, &job, multiply_some, NULL, sums}, &quiet);
}

/* out = y - a slopes, where `slopes` has a row for each slot. */
static void find_residuals(solver *s, lm_panel slopes, lm_panel out) {
    double multiples[RUN * TILE];
    int columns[TILE], padded = (int)lm_padded(s->all_rows);
    lm_panel tile = lm_columns(s->tile, 0, 0);
    for (int c = 0; c < out.columns; c++) lm_copy(lm_column(out, c), s->y, padded);
    for (int slot = 0, slots = s->set.gram.columns; slot < slots; slot++) {
        bool used = false;
        for (int c = 0; c < out.columns; c++)
            used |= (multiples[c * TILE + tile.columns] = -lm_column(slopes, c)[slot]) != 0;
        if (used) columns[tile.columns++] = s->set.columns[slot];
        if (tile.columns < TILE && slot < slots - 1) continue;
        pack(s, columns, s->all_rows, tile);
        lm_kernel->multiply(tile, (lm_panel){multiples, TILE, out.columns}, padded, true, out);
        tile.columns = 0;
    }
}

/* Fills in what the working set knows of the columns that are new in these slots. */
static lm_status measure(solver *s, const int *slots, int count, const lm_exec *exec) {
    lm_working_set *set = &s->set;
    int size = set->gram.columns;
    lm_panel group = lm_columns(s->group, 0, count);
    for (int c = 0; c < count; c++) s->listed[c] = set->columns[slots[c]];
    pack(s, s->listed, s->depth, group);
    LM_TRY(multiply(s, set->columns, size, group, set->gram, slots, exec));
    for (int i = 0; i < size; i++) {
        for (int c = 0; c < count; c++)
            lm_column(set->gram, i)[slots[c]] = lm_column(set->gram, slots[c])[i];
    }
    for (int c = 0; c < count; c++) {
        set->moments[slots[c]] = s->moments[set->columns[slots[c]]];
        set->lengths[slots[c]] = s->net->lengths[set->columns[slots[c]]];
    }
    return LM_OK;
}

static bool is_idle(const solver *s, int slot) {
    return s->set.signs[slot] == 0 && !(s->scores[s->set.columns[slot]] > LIKELY);
}

/* Admits the columns with the best scores. If `evict`, they take the slots of unlikely ones. */
static lm_status admit(solver *s, bool evict, const lm_exec *exec) {
    lm_working_set *set = &s->set;
    int p = s->net->predictors, count = 0, vacant = evict ? 0 : p;
    for (int j = 0; j < p; j++) {
        if (s->slots[j] < 0 && s->scores[j] > LIKELY)
            s->joining[count++] = (lm_ranked){(float)lm_lesser(s->scores[j], 1e30), j};
    }
    lm_sort_ranked(s->joining, count);
    count = (int)lm_min(count, 4 * GROUP + set->root.columns / 2);
    /* In order, since a group of a triangle's early columns has few rows that count. */
    for (int c = 0; c < count; c++) s->joining[c].score = 0;
    lm_sort_ranked(s->joining, count);
    int most = set->gram.columns + count;
    for (int slot = 0; evict && slot < set->gram.columns; slot++) most -= is_idle(s, slot);
    if (most > set->capacity) LM_TRY(lm_reserve_slots(set, (int)lm_min(p, most + most / 4)));
    for (int first = 0; first < count; first += GROUP) {
        int slots[GROUP], size = (int)lm_min(GROUP, count - first);
        for (int c = 0; c < size; c++) {
            while (vacant < set->gram.columns && !is_idle(s, vacant)) vacant++;
            if (vacant < set->gram.columns)
                s->slots[set->columns[slots[c] = vacant]] = -1;
            else
                slots[c] = set->gram.columns++;
            set->columns[slots[c]] = s->joining[first + c].index;
            s->slots[s->joining[first + c].index] = slots[c];
        }
        LM_TRY(measure(s, slots, size, exec));
    }
    return LM_OK;
}

/* The Gram matrix squares the condition number. Pulls from the residuals win those digits back. */
static lm_status refine(solver *s, int step, const lm_exec *exec) {
    lm_working_set *set = &s->set;
    lm_panel residual = lm_columns(s->residuals, 0, 1);
    for (int i = 0; i < set->root.columns; i++) s->listed[i] = set->columns[set->active[i]];
    find_residuals(s, (lm_panel){set->slopes, 0, 1}, residual);
    LM_TRY(multiply(s, s->listed, set->root.columns, residual, s->pulls, s->every, exec));
    lm_refine(set, s->net->l1[step], s->net->l2[step], s->pulls.data);
    return LM_OK;
}

static int run_from(const lm_net *net, int first) {
    int count = 1;
    while (count < RUN && first + count < net->steps &&
           net->l1[first + count] >= RUN_SPAN * net->l1[first])
        count++;
    return count;
}

/* Solves the next `count` penalties on the working set, and finds every column's pull at each. */
static lm_status solve_run(solver *s, int count, const lm_exec *exec) {
    const lm_net *net = s->net;
    s->slopes.stride = s->set.gram.columns;
    for (int c = 0; c < count; c++) {
        int step = net->solved + c;
        LM_TRY(lm_optimise(&s->set, net->l1[step], net->l2[step], exec));
        if (net->places[step] >= 0 && lm_is_delicate(&s->set)) LM_TRY(refine(s, step, exec));
        lm_copy(lm_column(s->slopes, c), s->set.slopes, s->set.gram.columns);
        s->noises[c] = lm_pull_noise(&s->set);
    }
    lm_panel residuals = lm_columns(s->residuals, 0, count);
    find_residuals(s, s->slopes, residuals);
    return multiply(s, s->every, net->predictors, residuals, s->pulls, s->every, exec);
}

/* Whether a column outside the working set should have entered, at the run's penalty c. */
static bool has_missed(const solver *s, int c, double l1) {
    const double *pulls = lm_column(s->pulls, c), *lengths = s->net->lengths;
    for (int j = 0; j < s->net->predictors; j++) {
        if (fabs(pulls[j]) > l1 + s->noises[c] * lengths[j] && s->slots[j] < 0) return true;
    }
    return false;
}

/* Checks the working set's optimality conditions against the rows, and writes the solution. */
static lm_status accept(solver *s, int c) {
    lm_net *net = s->net;
    const double *slopes = lm_column(s->slopes, c), *residual = lm_column(s->residuals, c);
    double l1 = net->l1[net->solved], l2 = net->l2[net->solved];
    int64_t place = net->places[net->solved];
    for (int slot = 0; slot < s->set.gram.columns; slot++) {
        double b = slopes[slot], pull = lm_column(s->pulls, c)[s->set.columns[slot]] - l2 * b;
        double excess = b == 0 ? fabs(pull) - l1 : fabs(pull - copysign(l1, b));
        if (!(excess <= FAILED * s->noises[c] * s->set.lengths[slot])) return LM_CYCLING;
    }
    net->solved++;
    if (place < 0) return LM_OK;
    net->residuals[place] = net->pieces > net->fitted
                                ? lm_norm(residual + s->depth, s->all_rows - s->depth)
                                : lm_norm(residual, s->depth);
    for (int slot = 0; net->slopes && slot < s->set.gram.columns; slot++) {
        int j = s->set.columns[slot];
        if (slopes[slot] != 0)
            net->slopes[place * net->predictors + j] =
                slopes[slot] * (net->scales[j] / net->scales[net->predictors]);
    }
    return LM_OK;
}

/* A strong rule for a whole run: each pull goes on along the line through its last two values.
 * Those at the penalties which must be solved again count too. */
static void score(solver *s, int first, int count) {
    const lm_net *net = s->net;
    const double *l1 = net->l1 + first;
    int last = count - 1, before = (int)lm_max(0, last - 2), p = net->predictors;
    double horizon = net->l1[net->solved + run_from(net, net->solved) - 1];
    double onward = l1[before] > l1[last] ? (l1[last] - horizon) / (l1[before] - l1[last]) : 0;
    const double *newer = lm_column(s->pulls, last), *older = lm_column(s->pulls, before);
    for (int j = 0; j < p; j++)
        s->scores[j] = fabs(newer[j] + onward * (newer[j] - older[j])) / horizon;
    for (int c = (int)lm_min(net->solved - first, last); c < count; c++) {
        const double *pulls = lm_column(s->pulls, c), unit = 1 / l1[c];
        for (int j = 0; j < p; j++) s->scores[j] = lm_greater(s->scores[j], fabs(pulls[j]) * unit);
    }
}

static lm_status follow(solver *s, const lm_exec *exec) {
    lm_net *net = s->net;
    int p = net->predictors;
    for (int j = 0; j < p + RUN; j++) s->every[j] = j;
    pack(s, &p, s->all_rows, (lm_panel){s->y, 0, 1});
    s->set.y_length = lm_norm(s->y, s->depth);
    LM_TRY(multiply(s, s->every, p, (lm_panel){s->y, 0, 1}, (lm_panel){s->moments, p, 1}, s->every,
                    exec));
    for (int j = 0, last = run_from(net, 0) - 1; j < p; j++) {
        s->slots[j] = -1;
        s->scores[j] = fabs(s->moments[j]) / net->l1[last];
    }
    for (bool advanced = true;;) {
        int first = net->solved, count = run_from(net, first);
        lm_report(exec, first, net->steps);
        LM_TRY(lm_check(exec));
        LM_TRY(admit(s, advanced, exec)); /* which only grows until it advances, so this ends */
        LM_TRY(solve_run(s, count, exec));
        for (int c = 0; c < count && !has_missed(s, c, net->l1[first + c]); c++)
            LM_TRY(accept(s, c));
        if (net->solved == net->steps) return LM_OK;
        advanced = net->solved > first;
        score(s, first, count);
    }
}

static lm_status solve(lm_net *net, const lm_exec *exec) {
    int p = net->predictors, rows[2] = {0, 0};
    for (int i = 0; i < net->pieces; i++) rows[i >= net->fitted] += net->rows[i].depth;
    solver s = {.net = net, .depth = rows[0], .all_rows = rows[0] + rows[1]};
    s.set.most_active = net->steps > 0 && net->l2[0] > 0 ? p : rows[0];
    lm_arena arena = {0};
    s.slots = lm_take(&arena, p, sizeof(int));
    s.every = lm_take(&arena, p + RUN, sizeof(int));
    s.listed = lm_take(&arena, p, sizeof(int));
    s.joining = lm_take(&arena, p, sizeof(lm_ranked));
    s.scores = lm_doubles(&arena, p);
    s.moments = lm_doubles(&arena, p);
    s.y = lm_doubles(&arena, lm_padded(s.all_rows));
    s.tile = lm_panel_new(&arena, s.all_rows, TILE);
    s.group = lm_panel_new(&arena, s.depth, (int)lm_min(p, GROUP));
    s.turned = lm_panel_new(&arena, (int64_t)s.depth * LM_ACROSS, GROUP / LM_ACROSS);
    s.slopes = lm_panel_new(&arena, p, RUN);
    s.residuals = lm_panel_new(&arena, s.all_rows, RUN);
    s.pulls = lm_panel_new(&arena, p, RUN);
    /* Enough for most paths. Memory that is never touched costs nothing. */
    int capacity = (int)lm_min(p, lm_min(rows[0], 2048) + 12 * GROUP);
    lm_status status = arena.failed ? LM_NO_MEMORY : lm_reserve_slots(&s.set, capacity);
    net->solved = 0;
    if (status == LM_OK && net->steps > 0) status = follow(&s, exec);
    return lm_release(&arena, lm_release(&s.set.arena, status == LM_CYCLING ? LM_OK : status));
}

static lm_status solve_one(void *nets, int64_t task, const lm_exec *self) {
    return solve((lm_net *)nets + task, self);
}

lm_status lm_elastic_nets(lm_net *nets, int count, const lm_exec *exec) {
    if (count == 1) return solve(nets, exec);
    int workers = (int)lm_max(1, lm_min(count, exec->threads));
    return lm_run(&(lm_job){count, workers, nets, solve_one, NULL, {0}}, exec);
}
