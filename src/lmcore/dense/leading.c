/* The largest few singular triplets of A, by Golub-Kahan bidiagonalisation. It is fully
 * reorthogonalised, and restarted from the best triplets so far. A is never squared, so they are
 * those of a matrix within rounding of A, as a full SVD's are.
 *
 * With orthonormal U and V, a small triangle C, and the next left vector u,
 *
 *     A'U = V C,    A V = U C' + beta u e'.
 *
 * Turning U and V by C's singular vectors makes C diagonal, and each triplet's residual a multiple
 * of u. One starting vector can find a repeated value too few times, so a second one checks. */
#include "bidiagonal.h"
#include "parallel.h"

enum { SPARE = 12, FEWEST_NEW = 24, MOST_SWEEPS = 40, BAND = 256 };

/* Of the largest value. Rounding is spread over every direction, but this residual lies along the
 * next few, where it does most harm. So it must be the smaller. */
static const double CONVERGED = LM_EPSILON / 4;

/* A random unit vector of n entries has under 1 / this of a given direction with a chance of
 * sqrt(n) / this. */
static const double CERTAIN = 1e10;

typedef struct {
    lm_reading reading;
    int depth, p;
    lm_panel left, right; /* U with u after it, and V */
    lm_panel small, turn; /* C; and its right singular vectors */
    lm_panel turned;      /* room for a band of rows of the vectors that a restart keeps */
    double *values, *residuals;
    double *zeros, *offset;
    double longest; /* of the steps so far, which is of the order of the largest value */
    uint64_t seed;
    int steps_left;
} lanczos;

/* ---- Steps ---- */

/* A random unit vector, orthogonal to the basis. */
static void draw(lanczos *self, double *x, lm_panel basis, int rows) {
    for (int i = 0; i < rows; i++) {
        self->seed = self->seed * 6364136223846793005u + 1442695040888963407u;
        x[i] = (double)(self->seed >> 11) * 0x1p-53 - 0.5;
    }
    lm_divide(x, x, lm_orthogonalise(x, basis, rows), rows);
}

/* Writes to column j the unit vector along what is new in x, and returns the length of that. If
 * that is only rounding, the length is 0 and any direction will do. */
static double extend(lanczos *self, lm_panel basis, int j, double *x, int rows) {
    lm_panel earlier = lm_columns(basis, 0, j);
    double length = lm_orthogonalise(x, earlier, rows);
    if (!(length > LM_EPSILON * self->longest)) {
        draw(self, lm_column(basis, j), earlier, rows);
        return 0;
    }
    self->longest = lm_greater(self->longest, length);
    lm_divide(lm_column(basis, j), x, length, rows);
    return length;
}

static lm_status read_with(lanczos *self, const double *score, const double *offset,
                           double multiple, const lm_exec *exec) {
    self->reading.score = score;
    self->reading.offset = offset;
    self->reading.multiple = multiple;
    self->steps_left--;
    return lm_read(&self->reading, exec);
}

/* Finds v[j] and u[j + 1] from A'u[j] = multiple offset + alpha v[j] and A v[j] = alpha u[j] +
 * beta u[j + 1]. */
static lm_status step(lanczos *self, int j, const double *offset, double multiple, double *alpha,
                      double *beta, const lm_exec *exec) {
    double *image = self->reading.image;
    LM_TRY(read_with(self, lm_column(self->left, j), offset, multiple, exec));
    *alpha = extend(self, self->right, j, self->reading.weight, self->p);
    if (*alpha > 0)
        lm_divide(image, image, *alpha, self->depth);
    else
        LM_TRY(read_with(self, self->zeros, lm_column(self->right, j), -1, exec));
    *beta = extend(self, self->left, j + 1, image, self->depth);
    return LM_OK;
}

/* Goes on from `kept` triplets until the bases are full. */
static lm_status fill(lanczos *self, int kept, double *beta, const lm_exec *exec) {
    int size = self->small.columns;
    lm_panel_clear_all(self->small);
    lm_zero(self->offset, self->p);
    for (int i = 0; i < kept; i++) {
        lm_column(self->small, i)[i] = self->values[i];
        lm_column(self->small, kept)[i] = self->residuals[i];
        lm_add_scaled(self->offset, self->residuals[i], lm_column(self->right, i), self->p);
    }
    LM_TRY(step(self, kept, self->offset, 1, lm_column(self->small, kept) + kept, beta, exec));
    for (int j = kept + 1; j < size; j++) {
        double *column = lm_column(self->small, j);
        column[j - 1] = *beta;
        LM_TRY(step(self, j, lm_column(self->right, j - 1), *beta, column + j, beta, exec));
    }
    return LM_OK;
}

/* ---- The SVD of C, by Jacobi's one-sided method ---- */

/* Rotates columns i and j to be orthogonal, with the longer first. False if they were so. */
static bool rotate_pair(lanczos *self, int i, int j) {
    ptrdiff_t rows = self->small.stride;
    double *x = lm_column(self->small, i), *y = lm_column(self->small, j);
    double xx = lm_dot(x, x, rows), yy = lm_dot(y, y, rows), xy = lm_dot(x, y, rows);
    bool lost = lm_lesser(xx, yy) < lm_square(LM_EPSILON * LM_EPSILON * self->longest);
    bool orthogonal = lost || fabs(xy) <= 2 * LM_EPSILON * sqrt(xx * yy);
    if (orthogonal && xx >= yy * (1 - 8 * LM_EPSILON)) return false;
    double half = (xx - yy) / 2, far = fabs(half) + sqrt(half * half + xy * xy);
    double tangent = orthogonal ? 0 : xy / far, cosine = 1 / sqrt(1 + tangent * tangent);
    double sine = tangent * cosine;
    double c = half >= 0 ? cosine : sine, s = half >= 0 ? sine : cosine;
    lm_kernel->rotate(x, y, rows, c, s);
    lm_kernel->rotate(lm_column(self->turn, i), lm_column(self->turn, j), rows, c, s);
    return true;
}

/* Replaces C by its left singular vectors, and fills `turn` and `values`. */
static lm_status decompose(lanczos *self, const lm_exec *exec) {
    int size = self->small.columns;
    lm_panel_clear_all(self->turn);
    for (int i = 0; i < size; i++) lm_column(self->turn, i)[i] = 1;
    bool moved = true;
    for (int sweep = 0; moved && sweep < MOST_SWEEPS; sweep++) {
        moved = false;
        for (int i = 0; i < size; i++) {
            for (int j = i + 1; j < size; j++) moved |= rotate_pair(self, i, j);
            LM_TRY(lm_check(exec));
        }
    }
    for (int i = 0; i < size; i++) {
        double *column = lm_column(self->small, i), *turn = lm_column(self->turn, i);
        double length = lm_norm(column, size), drift = lm_norm(turn, size);
        self->values[i] = length / drift;
        if (length > 0) lm_divide(column, column, length, size);
        lm_divide(turn, turn, drift, size);
    }
    return LM_OK;
}

/* ---- Restarts ---- */

static lm_status turn_basis(lanczos *self, lm_panel basis, lm_panel by, int kept,
                            const lm_exec *exec) {
    lm_panel turned = lm_columns(self->turned, 0, kept);
    for (ptrdiff_t top = 0; top < basis.stride; top += BAND) {
        int rows = (int)lm_min(BAND, basis.stride - top);
        lm_panel band = lm_below(lm_columns(basis, 0, by.columns), top);
        lm_kernel->multiply(band, lm_columns(by, 0, kept), rows, false, turned);
        for (int j = 0; j < kept; j++) lm_copy(lm_column(band, j), lm_column(turned, j), rows);
        LM_TRY(lm_check(exec));
    }
    return LM_OK;
}

/* Moves the best triplets to the front, with u after them. Those that are rounding are not kept. */
static lm_status restart(lanczos *self, double beta, int *kept, const lm_exec *exec) {
    int size = self->small.columns;
    LM_TRY(decompose(self, exec));
    *kept = self->turned.columns;
    while (*kept > 0 && !(self->values[*kept - 1] > LM_EPSILON * self->values[0])) --*kept;
    for (int i = 0; i < *kept; i++) self->residuals[i] = beta * lm_column(self->small, i)[size - 1];
    LM_TRY(turn_basis(self, self->left, self->turn, *kept, exec));
    LM_TRY(turn_basis(self, self->right, self->small, *kept, exec));
    lm_copy(lm_column(self->left, *kept), lm_column(self->left, size), self->depth);
    return LM_OK;
}

static int converged(const lanczos *self, int wanted) {
    int count = 0;
    while (count < wanted && fabs(self->residuals[count]) <= CONVERGED * self->values[0]) count++;
    return count;
}

/* ---- The check ---- */

/* Whether A has no singular value as large as `bound` outside the first `known` triplets.
 *
 * From a random u[0], u[j] = q[j](A A') u[0], for polynomials that a recurrence gives. While they
 * are positive at bound^2 they grow beyond it. As u[j] has a length of 1, u[0] then has at most
 * 1 / q[j](bound^2) of any such singular vector. */
static lm_status rule_out(lanczos *self, int known, double bound, bool *sure, const lm_exec *exec) {
    double *u = lm_column(self->left, known), *v = lm_column(self->right, known);
    draw(self, u, lm_columns(self->left, 0, known), self->depth);
    double alpha = 0, beta = 0, q = 1, earlier = 0;
    while (q > 0 && q < CERTAIN && self->steps_left > 0) {
        double last_alpha = alpha, last_beta = beta;
        LM_TRY(step(self, known, v, last_beta, &alpha, &beta, exec));
        lm_copy(u, lm_column(self->left, known + 1), self->depth);
        double next = (bound * bound - alpha * alpha - last_beta * last_beta) * q -
                      last_alpha * last_beta * earlier;
        earlier = q;
        q = next / (alpha * beta);
    }
    *sure = q >= CERTAIN;
    return LM_OK;
}

/* Each spare triplet that is set aside shortens the check, but their residuals blur the values by
 * as much as their length. */
static lm_status check(lanczos *self, int wanted, int kept, bool *sure, const lm_exec *exec) {
    double least = self->values[wanted - 1], room = (least - self->values[wanted]) / 4, blur = 0;
    int known = wanted;
    while (known < kept && hypot(blur, self->residuals[known]) <= room)
        blur = hypot(blur, self->residuals[known++]);
    return rule_out(self, known, least - blur, sure, exec);
}

/* ---- The whole ---- */

static lm_status iterate(lanczos *self, int wanted, bool *found, const lm_exec *exec) {
    draw(self, self->left.data, lm_columns(self->left, 0, 0), self->depth);
    for (int kept = 0, done = 0; self->steps_left > 0;) {
        double beta;
        lm_report(exec, done, wanted);
        LM_TRY(fill(self, kept, &beta, exec));
        LM_TRY(restart(self, beta, &kept, exec));
        if (kept < wanted) break;
        if ((done = converged(self, wanted)) == wanted)
            return check(self, wanted, kept, found, exec);
    }
    return LM_OK;
}

static lm_panel zeroed_panel(lm_arena *arena, int rows, int columns) {
    return (lm_panel){lm_zeros(arena, lm_padded(rows) * columns), lm_padded(rows), columns};
}

lm_status lm_leading_svd(const lm_scaled *problem, const lm_triplets *out, bool *found,
                         const lm_exec *exec) {
    int depth = problem->depth, p = problem->predictors, order = (int)lm_min(depth, p);
    int kept = out->count + SPARE, size = kept + (int)lm_max(FEWEST_NEW, kept / 2);
    *found = false;
    if (size >= order) return LM_OK;
    lm_arena arena = {0};
    lanczos self = {.reading = lm_reading_new(&arena, problem),
                    .depth = depth,
                    .p = p,
                    .left = zeroed_panel(&arena, depth, size + 1),
                    .right = zeroed_panel(&arena, p, size),
                    .small = zeroed_panel(&arena, size, size),
                    .turn = zeroed_panel(&arena, size, size),
                    .turned = zeroed_panel(&arena, BAND, kept),
                    .values = lm_doubles(&arena, size),
                    .residuals = lm_doubles(&arena, kept),
                    .zeros = lm_zeros(&arena, depth),
                    .offset = lm_doubles(&arena, p),
                    .steps_left = 3 * order}; /* which cost about as much as the full SVD */
    lm_status status = arena.failed ? LM_NO_MEMORY : iterate(&self, out->count, found, exec);
    for (int i = 0; *found && i < out->count; i++) {
        out->values[i] = self.values[i];
        lm_copy(out->left + (ptrdiff_t)i * depth, lm_column(self.left, i), depth);
        lm_copy(out->right + (ptrdiff_t)i * p, lm_column(self.right, i), p);
    }
    return lm_release(&arena, status);
}
