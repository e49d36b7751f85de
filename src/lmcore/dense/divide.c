/* The singular values and right singular vectors of an upper bidiagonal B, by divide and conquer.
 *
 * Without one of its rows, B falls into two blocks, whose vectors V and values p are found in the
 * same way. With z that row times V, what is left is the SVD of [diag(p); z]. Its values s solve
 * the secular equation
 *
 *     1 + sum z[j]^2 / (p[j]^2 - s^2) = 0,
 *
 * with one after each pole p[j], and its vectors are z / (p^2 - s^2). Those are orthogonal only if
 * the roots are exact, so z is replaced by the vector for which they are, and which is within
 * rounding of it (Gu and Eisenstat's method). */
#include "dense.h"
#include "moments/blocked.h"
#include "parallel.h"
#include "ranked.h"

enum { MOST_STEPS = 200, FEWEST_TO_SHARE = 128 };

/* The rows in which a vector is not 0. Products leave the others out. */
typedef enum { UPPER, BOTH, LOWER, SUPPORTS } support;

typedef struct {
    int column;
    double z;
    support rows;
} entry;

typedef struct {
    const double *diagonal, *above;
    double *values;
    lm_panel vectors;
    /* The rest is scratch for the merge in hand. */
    lm_ranked *order;
    entry *kept, *deflated;
    int count;                  /* of those kept, which are the poles */
    double *poles, *weights;    /* rising; and z^2 */
    double *origins, *shifts;   /* of the roots */
    int *places;                /* of the poles, when they are grouped by support */
    double *grouped, *exact_z;  /* in those places */
    lm_panel old_vectors, turn; /* likewise, along the columns of one and the rows of the other */
    double *packed;
} solver;

/* ---- The secular equation ---- */

/* The root of level - near / x + far / (gap - x) that lies between 0 and gap. */
static double between_two_poles(double level, double near, double far, double gap) {
    double middle = level * gap + near + far;
    double radical = sqrt(lm_square(level * gap - near + far) + 4 * near * far);
    return middle > 0 ? 2 * near * gap / (middle + radical) : (middle - radical) / (2 * level);
}

/* Root i is measured from the nearer of its two poles. Each step stands one pole in for all those
 * on its side, with their sum's value and slope, and bisects if that leaves the bracket. */
static void find_root(void *context, int i) {
    const solver *s = context;
    const double *poles = s->poles, *weights = s->weights;
    int later = s->count - i - 1;
    double gap = 0;
    if (later) gap = (poles[i + 1] - poles[i]) * (poles[i + 1] + poles[i]);
    for (int j = 0; !later && j <= i; j++) gap += 2 * weights[j];
    lm_root root = {poles[i], gap / 2};
    double low = 0, high = gap;
    for (int step = 0; step < MOST_STEPS; step++) {
        lm_slope near = lm_kernel->pole_sums(poles, weights, i + 1, root);
        lm_slope far = lm_kernel->pole_sums(poles + i + 1, weights + i + 1, later, root);
        double value = 1 + near.value + far.value;
        if (step == 0 && later && value < 0) {
            root = (lm_root){poles[i + 1], -gap / 2};
            low = gap = -gap;
            high = 0;
        }
        if (fabs(value) <= 4 * LM_EPSILON * (1 - near.value + far.value)) break;
        if (gap < 0) {
            lm_slope below = near;
            near = far;
            far = below;
        }
        double x = root.shift, level = value + x * near.slope - (gap - x) * far.slope;
        double next = later ? between_two_poles(level, x * x * near.slope,
                                                lm_square(gap - x) * far.slope, gap)
                            : x * x * near.slope / level;
        if (fabs(next - x) <= 8 * LM_EPSILON * fabs(x)) break;
        *(value < 0 ? &low : &high) = x;
        root.shift = low < next && next < high ? next : (low + high) / 2;
        if (root.shift == x) break;
    }
    s->origins[i] = root.origin;
    s->shifts[i] = root.shift;
}

/* z[j]^2 is the product of all s^2 - p[j]^2, over that of the other p^2 - p[j]^2. */
static void find_exact_z(void *context, int j) {
    const solver *s = context;
    double pole = s->poles[j], origin = s->origins[j];
    double square = (origin - pole) * (origin + pole) + s->shifts[j];
    square *= lm_kernel->root_ratios(s->poles, s->origins, s->shifts, j, pole);
    square *= lm_kernel->root_ratios(s->poles + j + 1, s->origins + j + 1, s->shifts + j + 1,
                                     s->count - j - 1, pole);
    s->exact_z[s->places[j]] = copysign(sqrt(square), s->kept[j].z);
}

static void find_vector(void *context, int i) {
    const solver *s = context;
    double *vector = lm_column(s->turn, i);
    lm_root root = {s->origins[i], s->shifts[i]};
    lm_kernel->divide_by_gaps(s->grouped, s->exact_z, s->count, root, vector);
    double unit = 1 / lm_norm(vector, s->count);
    lm_zero(vector + s->count, lm_padded(s->count) - s->count);
    lm_kernel->rescale(vector, (int)lm_padded(s->count), unit);
}

/* ---- A merge ---- */

/* Sets aside the vectors that the new row leaves as they are, to within the block's rounding: those
 * that it has none of, and one of any two with equal values, once they have been rotated. The
 * block's vectors are `v`, and the row joins its columns `half - 1` and `half`. */
static void deflate(solver *s, lm_panel v, const double *values, int half, double left,
                    double right) {
    int size = v.columns, aside = 0;
    for (int j = 0; j < size; j++) s->order[j] = (lm_ranked){values[j], j};
    lm_sort_ranked(s->order, size);
    double largest = lm_greater(s->order[0].score, lm_greater(fabs(left), fabs(right)));
    double tolerance = lm_greater(8 * LM_EPSILON * largest, 1e-60); /* whose powers stay in range */
    s->count = 0;
    for (int rank = size - 1; rank >= 0; rank--) {
        int j = s->order[rank].index;
        double *vector = lm_column(v, j);
        entry next = {j, left * vector[half - 1] + right * vector[half], j < half ? UPPER : LOWER};
        entry *last = s->count ? &s->kept[s->count - 1] : NULL;
        if (fabs(next.z) <= tolerance) {
            s->deflated[aside++] = next;
        } else if (last && values[j] - values[last->column] <= tolerance) {
            double length = sqrt(lm_square(last->z) + lm_square(next.z));
            lm_kernel->rotate(lm_column(v, last->column), vector, size, last->z / length,
                              next.z / length);
            *last = (entry){last->column, length, last->rows == next.rows ? next.rows : BOTH};
            s->deflated[aside++] = next;
        } else {
            s->kept[s->count++] = next;
        }
    }
}

/* Lays out the poles. `starts` gets the first place of each support. */
static void group(solver *s, lm_panel v, const double *values, int starts[SUPPORTS]) {
    int place = 0;
    for (support rows = UPPER; rows < SUPPORTS; rows++) {
        starts[rows] = place;
        for (int j = 0; j < s->count; j++) {
            if (s->kept[j].rows != rows) continue;
            s->grouped[place] = s->poles[j] = values[s->kept[j].column];
            s->weights[j] = lm_square(s->kept[j].z);
            lm_copy(lm_column(s->old_vectors, place), lm_column(v, s->kept[j].column), v.columns);
            s->places[j] = place++;
        }
    }
    for (const entry *aside = s->deflated; place < v.columns; place++, aside++) {
        s->grouped[place] = values[aside->column];
        lm_copy(lm_column(s->old_vectors, place), lm_column(v, aside->column), v.columns);
    }
}

/* Rows top .. bottom of the new vectors, from the old ones in places first .. end. */
static lm_status combine(const solver *s, lm_panel v, int top, int bottom, int first, int end,
                         const lm_exec *exec) {
    lm_product product = {.a = lm_below(lm_columns(s->old_vectors, first, end - first), top),
                          .b = lm_below(lm_columns(s->turn, 0, s->count), first),
                          .out = lm_below(lm_columns(v, 0, s->count), top),
                          .rows = bottom - top,
                          .inner = end - first,
                          .sign = 1};
    if (s->count >= FEWEST_TO_SHARE) return lm_gemm(&product, exec);
    lm_kernel->gemm(&product, s->packed);
    return LM_OK;
}

static lm_status for_each_pole(solver *s, void (*visit)(void *, int), const lm_exec *exec) {
    if (s->count >= FEWEST_TO_SHARE) return lm_each_column(s->count, 4 * s->count, visit, s, exec);
    for (int j = 0; j < s->count; j++) visit(s, j);
    return LM_OK;
}

static lm_status merge(solver *s, int first, int middle, int end, const lm_exec *exec) {
    int size = end - first, half = middle - first, starts[SUPPORTS];
    lm_panel v = lm_below(lm_columns(s->vectors, first, size), first);
    double *values = s->values + first;
    deflate(s, v, values, half, s->diagonal[middle - 1], s->above[middle - 1]);
    group(s, v, values, starts);
    LM_TRY(for_each_pole(s, find_root, exec));
    LM_TRY(for_each_pole(s, find_exact_z, exec));
    LM_TRY(for_each_pole(s, find_vector, exec));
    for (int j = 0; j < s->count; j++) {
        values[j] = sqrt(lm_square(s->origins[j]) + s->shifts[j]);
        lm_zero(lm_column(v, j), size);
    }
    for (int j = s->count; j < size; j++) {
        values[j] = s->grouped[j];
        lm_copy(lm_column(v, j), lm_column(s->old_vectors, j), size);
    }
    LM_TRY(combine(s, v, 0, half, starts[UPPER], starts[LOWER], exec));
    return combine(s, v, half, size, starts[BOTH], s->count, exec);
}

/* A block is some columns, with the rows that lie within them. Only the last has as many rows. */
static lm_status solve_block(solver *s, int first, int end, const lm_exec *exec) {
    if (end - first == 1) {
        s->values[first] = end == s->vectors.columns ? fabs(s->diagonal[first]) : 0;
        lm_column(s->vectors, first)[first] = 1;
        return LM_OK;
    }
    int middle = (first + end) / 2;
    LM_TRY(solve_block(s, first, middle, exec));
    LM_TRY(solve_block(s, middle, end, exec));
    return merge(s, first, middle, end, exec);
}

lm_status lm_bidiagonal_svd(const double *diagonal, const double *above, double *values,
                            lm_panel vectors, lm_panel spare, const lm_exec *exec) {
    int n = vectors.columns;
    lm_panel_clear(vectors, n);
    lm_arena arena = {0};
    solver s = {.diagonal = diagonal,
                .above = above,
                .values = values,
                .vectors = vectors,
                .order = lm_take(&arena, n, sizeof(lm_ranked)),
                .kept = lm_take(&arena, n, sizeof(entry)),
                .deflated = lm_take(&arena, n, sizeof(entry)),
                .poles = lm_doubles(&arena, n),
                .weights = lm_doubles(&arena, n),
                .origins = lm_doubles(&arena, n),
                .shifts = lm_doubles(&arena, n),
                .places = lm_take(&arena, n, sizeof(int)),
                .grouped = lm_doubles(&arena, n),
                .exact_z = lm_doubles(&arena, n),
                .old_vectors = lm_columns(spare, 0, n),
                .turn = lm_columns(spare, n, n),
                .packed = lm_doubles(&arena, LM_GEMM_SCRATCH)};
    lm_exec quiet = lm_quiet(exec);
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : solve_block(&s, 0, n, &quiet));
}
