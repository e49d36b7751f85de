/* The lasso by homotopy. The matrix is kept rotated so that the k active columns form a triangle R,
 * with y = [y1; y2]. With s their signs and d = R^-T s, the slopes at penalty L are R^-1 (y1 - L
 * d), and a column [a1; a2] has the correlation L a1'd + a2'y2. Each stretch of the path is found
 * from these afresh, so errors do not gather along it. */
#include "moments/blocked.h"
#include "parallel.h"

/* Events this close, relatively, are one knot. */
static const double TIE = 1e-11;
/* A column with less left of it than this share depends on the active ones. */
static const double DEPENDENT = 1e-11;
/* Correlations under this share of |a| |y| are rounding. */
static const double NO_CORRELATION = 16 * LM_EPSILON;

typedef struct {
    int depth, p, k;
    lm_panel a; /* with y last */
    double *lengths;
    int *active;
    double *signs; /* of each column: 0 unless it is active */
    double *d, *at_zero, *rates, *slopes, *v, *rotations;
} path;

typedef struct {
    double penalty, sign; /* a sign of 0 means that the column leaves */
    int column;
} event;

static void solve_active(const path *s, double *x) {
    for (int i = s->k - 1; i >= 0; i--) {
        const double *column = lm_column(s->a, s->active[i]);
        x[i] /= column[i];
        lm_add_scaled(x, -x[i], column, i);
    }
}

/* The slopes are then at_zero - L rates. */
static void find_stretch(path *s) {
    for (int i = 0; i < s->k; i++) {
        const double *column = lm_column(s->a, s->active[i]);
        s->d[i] = (s->signs[s->active[i]] - lm_dot(column, s->d, i)) / column[i];
    }
    lm_copy(s->rates, s->d, s->k);
    lm_copy(s->at_zero, lm_column(s->a, s->p), s->k);
    solve_active(s, s->rates);
    solve_active(s, s->at_zero);
}

/* Among tied events the first column goes first: Murty's rule, under which pivoting ends. */
static void consider(event *next, double now, double penalty, double sign, int column) {
    if (!(penalty > 0 && penalty < now * (1 - TIE))) penalty = now;
    bool tied = penalty <= next->penalty * (1 + TIE) && penalty >= next->penalty * (1 - TIE);
    if (tied ? column < next->column : penalty > next->penalty)
        *next = (event){penalty, sign, column};
}

/* The first event at or under the penalty `now`. A column that is right at 0 is right all along. */
static event next_event(const path *s, double now) {
    event next = {0, 0, -1};
    int k = s->k, below = s->depth - k;
    const double *y = lm_column(s->a, s->p);
    for (int i = 0; i < k; i++) {
        int j = s->active[i];
        double wrong_side = -s->signs[j] * s->at_zero[i] * fabs(lm_column(s->a, j)[i]);
        if (wrong_side > NO_CORRELATION * s->lengths[s->p])
            consider(&next, now, s->at_zero[i] / s->rates[i], 0, j);
    }
    for (int j = 0; j < s->p; j++) {
        if (s->signs[j] != 0) continue;
        const double *column = lm_column(s->a, j);
        double at_zero = lm_dot(column + k, y + k, below), sign = copysign(1, at_zero);
        double closing_rate = 1 - sign * lm_dot(column, s->d, k);
        double penalty = fabs(at_zero) / closing_rate;
        if (at_zero == 0 || (closing_rate > 0 && penalty < next.penalty * (1 - TIE))) continue;
        double left = lm_norm(column + k, below);
        double noise = left * s->lengths[s->p] + s->lengths[j] * lm_norm(y + k, below);
        if (left > DEPENDENT * s->lengths[j] && fabs(at_zero) > NO_CORRELATION * noise)
            consider(&next, now, penalty, sign, j);
    }
    return next;
}

/* Clears the column under the triangle, by a reflection of all the columns. */
static void enter(path *s, int j) {
    double *column = lm_column(s->a, j) + s->k, head = *column;
    int count = lm_height(column + 1, s->depth - s->k - 1, 0);
    lm_copy(s->v, column + 1, count);
    double tau = lm_kernel->make_reflection(&head, s->v, count);
    lm_kernel->reflect(tau, s->v, count, lm_below(s->a, s->k));
    *column = head;
    lm_zero(column + 1, count);
    s->active[s->k++] = j;
}

/* The later active columns move up a place. The rotations that restore their triangle are found
 * first, so that one pass applies them all. */
static void leave(path *s, int j) {
    int first = 0;
    while (s->active[first] != j) first++;
    s->k--;
    double *rotation = s->rotations;
    for (int i = first; i < s->k; i++, rotation += 2) {
        s->active[i] = s->active[i + 1];
        const double *column = lm_column(s->a, s->active[i]), *earlier = s->rotations;
        double upper = column[first], lower = column[i + 1];
        for (int row = first + 1; row <= i; row++, earlier += 2)
            upper = earlier[0] * column[row] - earlier[1] * upper;
        double length = hypot(upper, lower);
        rotation[0] = upper / length;
        rotation[1] = lower / length;
    }
    lm_kernel->rotate_down(lm_below(s->a, first), s->rotations, s->k - first);
    for (int i = first; i < s->k; i++) lm_column(s->a, s->active[i])[i + 1] = 0;
}

static void apply(path *s, event event) {
    s->signs[event.column] = event.sign;
    if (event.sign != 0)
        enter(s, event.column);
    else
        leave(s, event.column);
    find_stretch(s);
}

/* By one solve: at_zero and rates are both huge where columns nearly repeat, and would cancel. */
static void find_slopes(path *s, double penalty) {
    const double *y = lm_column(s->a, s->p);
    for (int i = 0; i < s->k; i++) s->v[i] = y[i] - penalty * s->d[i];
    solve_active(s, s->v);
    lm_zero(s->slopes, s->p);
    for (int i = 0; i < s->k; i++) {
        int j = s->active[i];
        /* A column whose own event ties with this knot has a slope that is as good as 0. */
        double least = 4 * TIE * penalty / s->lengths[j] + NO_CORRELATION * s->lengths[s->p];
        s->slopes[j] = s->v[i] * s->signs[j] * s->lengths[j] > least ? s->v[i] : 0;
    }
}

static lm_status follow(path *s, double smallest,
                        bool (*knot)(void *context, double penalty, const double *slopes),
                        void *context, const lm_exec *exec) {
    double now = INFINITY;
    for (int64_t pivots = 0; pivots < 1000 + 50 * (int64_t)s->p; pivots++) {
        lm_report(exec, s->k, lm_min(s->p, s->depth));
        LM_TRY(lm_check(exec));
        event next = next_event(s, now);
        if (!isfinite(next.penalty)) return LM_OVERFLOW;
        if (next.penalty < smallest) next = (event){smallest, 0, -1};
        /* A knot's slopes come from the side with fewer columns, which is better conditioned. */
        bool leaves = next.column >= 0 && next.sign == 0;
        if (leaves) apply(s, next);
        if (next.penalty < now) {
            now = next.penalty;
            pivots = 0;
            find_slopes(s, now);
            if (!knot(context, now, s->slopes)) return LM_NO_MEMORY;
            if (now <= smallest) return LM_OK;
        }
        if (!leaves) apply(s, next);
    }
    return LM_CYCLING;
}

lm_status lm_lasso(const lm_scaled *problem, double smallest,
                   bool (*knot)(void *context, double penalty, const double *slopes), void *context,
                   const lm_exec *exec) {
    int p = problem->predictors, depth = problem->depth;
    lm_arena arena = {0};
    path s = {.depth = depth, .p = p};
    s.a = (lm_panel){lm_zeros(&arena, depth * ((int64_t)p + 1)), depth, p + 1};
    s.active = lm_take(&arena, p, sizeof(int));
    s.rotations = lm_doubles(&arena, 2 * (int64_t)depth);
    double **vectors[] = {&s.lengths, &s.signs, &s.d, &s.at_zero, &s.rates, &s.slopes, &s.v};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++)
        *vectors[i] = lm_zeros(&arena, lm_max(p, depth) + 1);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);
    for (int j = 0; j <= p; j++) {
        lm_add_scaled(lm_column(s.a, j), j < p ? problem->scales[j] : 1,
                      j < p ? problem->a + (ptrdiff_t)j * depth : problem->y, depth);
        s.lengths[j] = lm_norm(lm_column(s.a, j), depth);
    }
    return lm_release(&arena, follow(&s, smallest, knot, context, exec));
}
