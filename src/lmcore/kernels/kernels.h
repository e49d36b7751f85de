/* The inner loops. Each instruction set has one table of them, built from the same source.
 * They call nothing outside this directory, and each has a test in tests/core/test_kernels.c.
 *
 * "Padded" lengths are multiples of LM_PAD. No pointer need be aligned. A name in brackets is
 * the BLAS or LAPACK routine that does the same job. */
#ifndef LM_KERNELS_H
#define LM_KERNELS_H

#include "base.h"

/* Columns `stride` doubles apart. */
typedef struct {
    double *data;
    ptrdiff_t stride;
    int columns;
} lm_panel;

static inline double *lm_column(lm_panel panel, int j) {
    return panel.data + j * panel.stride;
}

static inline lm_panel lm_columns(lm_panel panel, int first, int count) {
    return (lm_panel){lm_column(panel, first), panel.stride, count};
}

/* The same columns, without their first `row` entries. */
static inline lm_panel lm_below(lm_panel panel, int64_t row) {
    return (lm_panel){panel.data + row, panel.stride, panel.columns};
}

/* Zeroes the first `rows` entries of each column. */
static inline void lm_panel_clear(lm_panel panel, int rows) {
    for (int j = 0; j < panel.columns; j++) lm_zero(lm_column(panel, j), rows);
}

/* Zeroes the columns and all that lies between them. */
static inline void lm_panel_clear_all(lm_panel panel) {
    lm_zero(panel.data, panel.stride * panel.columns);
}

static inline int lm_size_of(lm_type type) {
    switch (type) {
    case LM_I8:
    case LM_U8: return 1;
    case LM_I16:
    case LM_U16:
    case LM_F16: return 2;
    case LM_I32:
    case LM_U32:
    case LM_F32: return 4;
    case LM_LONG_DOUBLE: return sizeof(long double);
    default: return 8;
    }
}

/* -1 for none. Checking codes as they are read saves the binding a pass over them in every call. */
static inline int64_t lm_level_of(const lm_factor *factor, int64_t row) {
    int64_t code = factor->codes[row];
    return (uint64_t)code < (uint64_t)factor->levels ? code : -1;
}

/* With a "column" for each level. */
static inline lm_panel lm_layer(const lm_factor *factor, int64_t layer) {
    return (lm_panel){factor->table + layer * factor->levels * factor->stride, factor->stride,
                      (int)lm_min(factor->levels, INT32_MAX)};
}

/* From `start` up to, but not including, `end`. */
typedef struct {
    int64_t start, end;
} lm_interval;

/* The rows of an array that a block holds: index[0 .. count), or else `count` from `first`. */
typedef struct {
    int64_t first;
    const int64_t *index;
    int count;
    int prefetch_end; /* so many rows from the first of these may be fetched early */
} lm_span;

/* Memory that will be read next, in pieces as long as a column of the block in hand. A product
 * fetches them as it goes, so that reading overlaps with arithmetic. */
typedef struct {
    const char **pieces;
    int count;
} lm_ahead;

/* out += sign a b, or sign a'b. `out` has `rows` rows, and b has `inner`. Nothing is padded. */
typedef struct {
    lm_panel a;
    bool transposed;
    lm_panel b, out;
    int rows, inner;
    double sign;
    bool upper; /* whether the entries under out's diagonal may be left out */
} lm_product;

/* How much of `a` is packed at a time. */
enum { LM_GEMM_ROWS = 128, LM_GEMM_INNER = 256, LM_GEMM_SCRATCH = LM_GEMM_ROWS * LM_GEMM_INNER };

/* Some rows of a panel for each lane: `lengths` of them from `starts`, passing over the `gap` rows
 * from `gap_start`. Kernels read beyond them, so the panel must be followed by a spare column, and
 * have LM_PAD spare rows. */
typedef struct {
    int starts[LM_PAD], lengths[LM_PAD];
    int gap_start, gap;
} lm_runs;

/* The most rows of a run that are taken at a time. */
enum { LM_LANE_ROWS = 64 };

/* While weights decay, LM_NOBS sums each row's share d of a row, and this count sums d^2. It takes
 * the place of LM_ABSORBED, for which windows have no use. */
enum { LM_SQUARED_SHARES = LM_ABSORBED };

/* Columns that share each load of a vector. */
enum { LM_ABREAST = 4 };

/* The column (values - centre) slope. */
typedef struct {
    const double *values;
    double centre, slope;
} lm_centred_column;

/* At least a vector's width of such columns, in rows that follow one another. */
typedef struct {
    const double *values, *centre, *slopes;
    int width;
} lm_centred_rows;

/* With A the columns times their scales (two of gemv):
 *
 *     loading = A'score;  weight = loading - multiple offset;  image += A weight */
typedef struct {
    lm_panel a;
    const int *heights; /* under which a column and all before it are 0 */
    const double *scales, *score, *offset;
    double multiple;
    double *loading, *weight, *image; /* the last is padded */
} lm_round_trip;

/* One step of a reduction to bidiagonal form. Each column x, with its entries of `shares` and
 * `row`:
 *
 *     x -= share last_u + row last_image;  share = tau u'x;  row = x[head] - share;  image += row x
 *
 * Columns are taken LM_ABREAST at a time, so up to that many zeros must follow them. */
typedef struct {
    lm_panel a;
    int rows, head; /* the rows are padded */
    double tau;
    const double *u, *last_u, *last_image;
    double *shares, *row, *image;
} lm_reflections;

/* The number whose square is origin^2 + shift. That form keeps its distance from the origin. */
typedef struct {
    double origin, shift;
} lm_root;

typedef struct {
    double value, slope;
} lm_slope;

/* Columns that lie side by side, where the lanes run across them. */
enum { LM_ACROSS = 16 };

/* In bytes. */
enum { LM_LINE = 64 };

/* Pieces of so many bytes, which a kernel fetches as it goes. */
typedef struct {
    lm_ahead ahead;
    int bytes;
} lm_fetch;

/* The kernels for slabs give each response a row of their panels, and each of the data's rows a
 * column. They sum a stretch of so many columns at a time, and add that to the total. */
enum { LM_STRETCH = 32 };

/* A symmetric or triangular matrix in each row of a panel has entry i <= j in this column. */
static inline int lm_pair(int size, int i, int j) {
    return i * size - i * (i + 1) / 2 + j;
}

static inline int lm_pairs(int size) {
    return size * (size + 1) / 2;
}

/* With z = (y - shift) roots: out = weights z, and squares += weights z^2. Whatever is NULL is left
 * out. If there are `weights` or `gaps`, which do not go together, NaN counts as 0. */
typedef struct {
    lm_panel y, weights, out; /* `out` may be y */
    lm_panel gaps;            /* gets 1 where y is NaN, and else 0 */
    int rows;                 /* padded */
    const double *shift;      /* for each row */
    const double *roots;      /* for each column */
    double *squares;
} lm_deviations;

/* out = scales ((y - centres) roots - slopes design'), or its squares. */
typedef struct {
    lm_panel y, out;
    int rows;                       /* padded */
    const double *centres, *scales; /* for each row */
    lm_panel slopes, design; /* the latter has a row for each of y's columns, led by its root */
    bool squared;
} lm_residuals;

/* Terms are `size` neighbouring columns each. A moving sum is the last one, plus the term that
 * enters and less the one that leaves, where -1 is none. Without `running`, which holds the last
 * sum, each is just the term that enters. */
typedef struct {
    lm_panel terms, running;
    lm_panel out; /* gains the sums' products, in the order of lm_pair, unless its data are NULL */
    int size, rows; /* the latter is padded */
    int count, entering[LM_STRETCH], leaving[LM_STRETCH];
} lm_moving_sums;

/* Columns are scaled to a length near 1, by a power of two, so that units cannot matter. */
typedef struct {
    double scale, centred, uncentred, roundoff;
} lm_lengths;

/* The predictors of a problem with one member, as moments/rank.h factors them. */
typedef struct {
    const lm_problem *problem;
    int rank;
    lm_panel columns;
    const double *taus;
    const int *heights, *kept;
    const lm_lengths *lengths;
} lm_design;

enum { LM_OUT, LM_IN, LM_FREE };

typedef struct {
    int term;
    bool pending; /* its other branch is still this thread's to visit */
} lm_turn;

/* One thread's place in a search of subsets. */
typedef struct lm_cursor {
    uint8_t *states; /* of the terms, at the current node */
    lm_turn *turns;  /* the branches that led there */
    int depth;
    double *bounds; /* by size: the least RSS in what was left unvisited */
    int countdown;  /* nodes until the next poll */
    bool stopped;
    /* Proposes the terms that are in. It may lower the limits. */
    void (*offer)(struct lm_cursor *self, int size);
    /* Resets `countdown`. It may lower the limits, take over pending turns, or set `stopped`. */
    void (*poll)(struct lm_cursor *self);
} lm_cursor;

/* The free columns of a node, after those that are in have been projected out. */
typedef struct {
    lm_cursor *cursor;
    int free, size;
    int fewest, most;     /* how many of the free columns a subset may take */
    const double *limits; /* by that number */
    const int *terms;
    lm_panel root, inverse; /* their triangle, and its inverse transposed; padded with zeros */
    const double *effects;
    double rss;    /* with all of them */
    double margin; /* what rounding may do to any RSS */
    double *scratch;
} lm_subtree;

enum { LM_MOST_FREE = 192 };

/* In doubles. */
static inline int64_t lm_subtree_scratch(int free) {
    int64_t total = 0;
    for (int f = 0; f <= free; f++) total += (2 * f + 12) * lm_padded(f + 1);
    return total + 4 * lm_padded(free) * lm_padded(free);
}

/* Column j comes into a model, where only cross products are kept. Each array has an entry for
 * every column, padded. */
typedef struct {
    int j, rows;
    double square;                    /* column j's, in place of its entry in `squares` */
    const double *crosses;            /* with column j */
    lm_panel taken;                   /* the coordinates along the model's earlier directions */
    const double *products, *squares; /* of what those leave: with the residual, and with itself */
    double *along, *new_products, *new_squares; /* the new coordinate, and what then is left */
} lm_entrance;

/* A slice is some rows of a strip of columns, as 16-bit multiples of each column's step. A word has
 * an even row in its low half, and the next in its high. A bundle of words fills a cache line. */
enum { LM_SLICE_ROWS = 256, LM_BUNDLE = 16, LM_STEPS = INT16_MAX };

typedef struct {
    uint32_t words[LM_STRIP / LM_BUNDLE][LM_SLICE_ROWS / 2][LM_BUNDLE];
    float steps[LM_STRIP];
} lm_slice;

typedef float lm_square_floats[LM_STRIP][LM_STRIP];

/* One column against a strip of responses, in the terms of the bound in pairs/scan.c. */
typedef struct {
    const float *products, *lost_x, *lost_y; /* u'v, a and b */
    const float *leverages;                  /* of each response's gaps */
    float room;                              /* 1 less that of the column's */
    float growth, error; /* a and b are multiplied by the first; they and |u'v| gain the second */
    float least;
} lm_sieve;

typedef struct {
    const char *name;
    int lanes;          /* doubles in a vector */
    int cached_doubles; /* how many stay in the second-level cache while others stream past */
    int narrow_columns; /* the most in a narrow block */
    int narrow_rows, wide_rows; /* in a block */
    int lane_columns;           /* the most for which a vector of members fits in cache */

    /* out = the rows, widened, less `shift` (which may be NULL). The array has no chunks. A frame
     * makes a call for each column, so no structure is copied. */
    void (*pack)(const lm_array *array, const lm_span *rows, const double *shift,
                 const lm_panel *out);
    /* x = x - shift, or NaN where x is `gap`. */
    void (*mark_gaps)(double *x, int count, double gap, double shift);
    /* Whether every value in the padded rows is finite. */
    bool (*all_finite)(lm_panel block, int rows);
    /* roots = sqrt(weights), over padded rows. Adds the weights, the number of positive ones and
     * their logarithms to `counts`. False if any is not 0 or a positive, normal number. */
    bool (*root_weights)(const double *weights, int rows, double *roots, double *counts);
    /* Multiplies each of the padded rows by its multiple. */
    void (*scale_rows)(lm_panel block, int rows, const double *multiples);
    /* Divides each of the padded residuals by (1 - leverage)^(power / 2), for a power of 1 or 2,
     * or makes it 0 if the leverage is over `most`. */
    void (*inflate)(double *residuals, const double *leverages, int rows, int power, double most);

    /* As lm_case_residuals and lm_influence, for fields whose `row` is 1 or 0. The latter returns
     * whether there may be an outlier. */
    void (*residuals)(const lm_case_field *fields, int rows, double *out);
    bool (*influence)(const lm_case_field *fields, int rows, double *const *out);

    /* Each padded row's sum of squares. `sums` may be the block's first column. */
    void (*row_squares)(lm_panel block, int rows, double *sums);
    /* Finds each column's weighted mean, hi + lo, subtracts it, and applies the weights. */
    void (*centre)(lm_panel block, int rows, const double *roots, double weight, double *hi,
                   double *lo);

    /* out += sign a'b, over padded rows. If a and b start together, only the upper triangle of
     * `out` is meaningful afterwards (gemm, or syrk). */
    void (*cross)(lm_panel a, lm_panel b, int rows, double sign, lm_panel out, lm_ahead ahead);
    /* out = a b, or out += a b, over padded rows. `out` may be other columns of a's block. The term
     * of a's first column, often a large constant, is added last (gemm). */
    void (*multiply)(lm_panel a, lm_panel b, int rows, bool add, lm_panel out);
    /* For each column j from `first` in turn, x_j = scales[j] (x_j + the sum over i < j of
     * x_i b_ij), over padded rows. `scales` may be NULL (trsm). */
    void (*substitute)(lm_panel x, int rows, int first, lm_panel b, const double *scales);
    /* out += b' a[:rows, columns], where b has `width` columns. Each column of `turned` holds
     * LM_ACROSS of those, row after row, and out's rows are padded to a multiple of that. */
    void (*cross_chosen)(lm_piece a, const int *columns, int rows, lm_panel turned, int width,
                         lm_panel out);

    /* For matrices that are far out of cache. An entry's bits do not depend on its place in `out`.
     */
    void (*gemm)(const lm_product *product, double *scratch);
    double (*dot)(const double *x, const double *y, ptrdiff_t count);
    /* y += multiple x (axpy) */
    void (*add_scaled)(double *y, double multiple, const double *x, ptrdiff_t count);
    /* As lm_add_exactly, over padded rows. */
    void (*add_exactly)(double *hi, double *lo, const double *x, int rows);
    void (*there_and_back)(const lm_round_trip *job);
    /* Adds each of the terms in turn to the padded sums (gemv). */
    void (*add_centred)(const lm_centred_column terms[LM_ABREAST], int rows, double *sums);
    /* Likewise, from the last column to the first. */
    void (*add_centred_rows)(const lm_centred_rows *x, int rows, double *sums);
    /* x, y = cosine x + sine y, cosine y - sine x (rot) */
    void (*rotate)(double *x, double *y, ptrdiff_t count, double cosine, double sine);
    /* Rotates rows i and i + 1 of x, for each i from 0 to `count` in turn, by a cosine and a sine
     * from `rotations` (lasr). */
    void (*rotate_down)(lm_panel x, const double *rotations, int count);
    /* The Euclidean norm of values whose squares may overflow or underflow (nrm2). */
    double (*scaled_norm)(const double *x, ptrdiff_t count);

    void (*reflect_twice)(const lm_reflections *step);
    /* The sum of weights / (poles^2 - root^2), and its derivative by root^2. */
    lm_slope (*pole_sums)(const double *poles, const double *weights, int count, lm_root root);
    /* The product of (roots^2 - pole^2) / (poles^2 - pole^2). */
    double (*root_ratios)(const double *poles, const double *origins, const double *shifts,
                          int count, double pole);
    /* out = z / (poles^2 - root^2). Only `out` is padded. */
    void (*divide_by_gaps)(const double *poles, const double *z, int count, lm_root root,
                           double *out);
    /* The reflection I - tau [1; v][1; v]' that takes [*head; tail] to [norm; 0], up to sign.
     * Writes the signed norm to *head and v to `tail`, and returns tau (larfg). */
    double (*make_reflection)(double *head, double *tail, ptrdiff_t count);
    /* Applies it to each column of `x`, whose first entry is the head (larf). */
    void (*reflect)(double tau, const double *v, ptrdiff_t count, lm_panel x);
    /* Householder QR of the upper triangle `root` stacked on the padded rows, which it destroys
     * (tpqrt, unblocked, and without keeping Q). */
    void (*update_qr)(lm_panel root, lm_panel block, int rows);

    /* A vector of records has one in each lane, with entries `lanes` apart. This one gives every
     * lane a copy of a record whose entries are `step` apart. */
    void (*fill_lanes)(const double *record, ptrdiff_t step, int columns, double *records);
    /* Adds each lane's rows to its means and root, but not to its counts. Column 0 of `rows` is the
     * root of the weight. Scratch: LM_LANE_ROWS + 1 vectors for each other column. */
    void (*add_runs)(const lm_runs *runs, lm_panel rows, double *records, double *scratch);
    /* Adds to each lane's count c the sum of column c over its rows. Without data in
     * `counts`, each row counts once, with a weight of 1. */
    void (*count_runs)(const lm_runs *runs, lm_panel counts, double *records);
    /* Multiplies each lane's weights by LM_NOBS / LM_SQUARED_SHARES, and clears the latter. */
    void (*rescale_lanes)(double *batch, int columns);
    /* Adds the rows summarised by `other` to a vector of records. Here and in the next, the scratch
     * is m (m + 1) vectors. */
    void (*merge_lanes)(double *record, const double *other, int m, double *scratch);

    /* A vector for each j from 0 to p: the mean squared error on the `held` rows of the fit of the
     * first j columns. Returns a bit for each lane that needs the whole rank rule, or scaling. */
    unsigned (*score_nested)(const lm_problem *problem, const double *training, const double *held,
                             double *errors, double *scratch);

    /* Writes the rows' levels, and returns the range of those that are not -1. */
    lm_interval (*list_levels)(const lm_factor *factor, lm_span rows, int64_t *levels);
    /* Writes the padded rows one after another, each padded with zeros. */
    void (*turn_block)(lm_panel block, int rows, double *out);

    /* Here a table's "columns" are the rows of its levels, from `first`. Adds each such row of
     * `terms` to that of its level, unless that is -1. The width is padded. If the stride is twice
     * that, the second half of each row gains what rounding takes from the first. */
    void (*add_to_levels)(const double *terms, int width, const int64_t *levels, int count,
                          int64_t first, lm_panel sums);
    /* Takes from each row of a block the sum of its levels' effects, from `column` on, and then
     * `shift`, which may be NULL. A row with no level has level 0's. */
    void (*subtract_levels)(lm_panel block, lm_span rows, const lm_effects *effects, int column,
                            const double *shift);
    /* As lm_sweep_links, for one tile and the eliminated levels first .. end. */
    void (*sweep_links)(const lm_links *links, int64_t first, int64_t end, lm_sweep tile);

    /* Writes the first `members.count` lanes to a zeroed batch. False if any value is not finite.
     */
    bool (*store_lanes)(const double *batch, lm_span members, const lm_batch *out);
    /* Solves `lanes` members from `first`, and returns a bit for each one that is not plainly of
     * full rank with a residual: those need the whole rank rule, and their geometry is untouched.
     * Scratch: columns (columns + 1) vectors. */
    unsigned (*solve_plain)(const lm_problem *problem, int64_t first, double *solutions,
                            const lm_geometry *geometry, double *scratch);

    /* As lm_tails. */
    void (*tails)(const lm_tests *tests, double *pvalues);
    /* Solves `count` <= `lanes` responses from `first`, and returns a bit for each that is constant
     * or out of range, and so is still to do. Scratch: twice the padded depth, in vectors. */
    unsigned (*solve_shared)(const lm_design *design, int64_t first, int count, double *solutions,
                             const lm_geometry *geometry, double *scratch);

    /* Each padded row's mean, by the columns' shares times `weights` (whose data may be NULL), over
     * the entries where neither is NaN. 0 if there are none. */
    void (*rough_means)(lm_panel y, lm_panel weights, int rows, const double *shares,
                        double *means);
    void (*deviate)(const lm_deviations *job);
    void (*residual_lanes)(const lm_residuals *job);

    /* Adds column i of the residuals, times each of row i's coordinates, to the term places[i] of
     * lm_moving_sums, unless that is negative. */
    void (*add_scores)(lm_panel residuals, lm_panel coordinates, int rows, const int64_t *places,
                       lm_panel terms, lm_fetch fetch);

    /* Scratch: LM_STRETCH times the padded size, in vectors, which are finite. */
    void (*add_moving_sums)(const lm_moving_sums *job, double *scratch);
    /* out = weights, or 0 where they or y are NaN or the column has no repeats. Adds to each padded
     * row's `counts`, given `shares` as in moments/basis.h. Raises `largest` to its largest weight,
     * or to infinity if any is not 0, NaN or a positive, normal number. */
    void (*count_weights)(lm_panel y, lm_panel weights, int rows, lm_panel shares, lm_panel out,
                          lm_panel counts, double *largest);
    /* The product of each pair of columns, over padded rows, in the order of lm_pair. */
    void (*pair_products)(lm_panel x, int rows, lm_panel out);
    /* out += a b, over padded rows (gemm). */
    void (*add_products)(lm_panel a, lm_panel b, int rows, lm_panel out, lm_fetch fetch);
    /* The same, where most of a is 0. */
    void (*add_sparse_products)(lm_panel a, lm_panel b, int rows, lm_panel out);
    /* Writes out each row's symmetric matrix in full (tpttr). Only `pairs` need be padded. */
    void (*unfold_pairs)(lm_panel pairs, int size, int rows, lm_panel out);
    /* Replaces each padded row's Gram matrix by its upper Cholesky factor (pptrf). `inverse` gets
     * the diagonal of its inverse, which is not all finite if the factor does not exist. Scratch:
     * size (size + 1) vectors. */
    void (*factor_lanes)(lm_panel gram, int size, int rows, lm_panel inverse, double *scratch);
    /* Solves root x = x, or root' x = x, in each padded row (tpsv). */
    void (*substitute_lanes)(lm_panel root, bool transposed, int rows, lm_panel x);
    /* Row l of `out` gets the standard deviations of the combinations of member first + l, for
     * l < members. Scratch: size (size + 1) vectors. */
    void (*spread_lanes)(const lm_combinations *all, int64_t first, int members, lm_panel out,
                         double *scratch);
    /* Likewise their covariances, in the order of lm_pair, with a variance of 1 for any that has no
     * weights. Scratch: size (size + count + 1) vectors. */
    void (*covary_lanes)(const lm_combinations *all, int64_t first, int members, lm_panel out,
                         double *scratch);

    /* x = (x - shift) roots, over padded rows, or 0 where x is NaN. Lists those rows in `gaps`, and
     * returns their number. */
    int (*weigh_present)(double *x, int rows, double shift, const double *roots, int32_t *gaps);
    /* x = multiple x, over padded rows (scal). */
    void (*rescale)(double *x, int rows, double multiple);
    /* Sets the padded rows of a column's words to the whole numbers nearest to multiple x, none of
     * which may be larger than LM_STEPS. */
    void (*round_column)(const double *x, int rows, double multiple, lm_slice *out, int column);
    /* out[i][j] += the product of a's column i and b's column j, over padded rows; perhaps for
     * later columns too. No sum of products of the whole numbers may reach 2^31. */
    void (*cross_slices)(const lm_slice *a, int a_columns, const lm_slice *b, int b_columns,
                         int rows, lm_square_floats out);
    /* The length of each column of a strip, within these rows of its slices. */
    void (*lengths_in_rows)(const lm_slice *slices, const int32_t *rows, int count, float *out);
    /* A bit for each response, unless the bound on its correlation is under the least. */
    uint64_t (*sift)(const lm_sieve *sieve);

    /* Offers every subset of well-conditioned columns whose RSS may be within its limit. */
    void (*search)(const lm_subtree *subtree);
    /* One step of a Cholesky factorisation. Returns whether any one column could then lower the RSS
     * by `needed`. To leave a column out of that, make its square infinite. */
    bool (*enter)(const lm_entrance *step, double needed);
} lm_kernels;

extern const lm_kernels *lm_kernel;

/* Short vectors are not worth a call, nor the stalls of partial stores. These loops may round
 * otherwise than the kernels, so a `count` must not depend on the number of threads. */
enum { LM_SHORT = 12 };

static inline double lm_dot(const double *x, const double *y, ptrdiff_t count) {
    if (count > LM_SHORT) return lm_kernel->dot(x, y, count);
    double sum = 0;
    for (ptrdiff_t i = 0; i < count; i++) sum += x[i] * y[i];
    return sum;
}

static inline void lm_add_scaled(double *y, double multiple, const double *x, ptrdiff_t count) {
    if (count > LM_SHORT)
        lm_kernel->add_scaled(y, multiple, x, count);
    else
        for (ptrdiff_t i = 0; i < count; i++) y[i] += multiple * x[i];
}

/* Whether a sum of squares lost nothing to overflow or underflow. */
static inline bool lm_in_safe_range(double squares) {
    return squares > 1 / LM_SAFE_SQUARE && squares < LM_SAFE_SQUARE;
}

/* The Euclidean norm, at any scale. */
static inline double lm_norm(const double *x, ptrdiff_t count) {
    double squares = lm_dot(x, x, count);
    return lm_in_safe_range(squares) || isnan(squares) ? sqrt(squares)
                                                       : lm_kernel->scaled_norm(x, count);
}

#endif
