/* lmcore: least squares from one pass over the rows.
 *
 * Matrices are column-major. The caller allocates every output. No function writes to its input
 * unless it says so, and every result has the same bits at any thread count. */
#ifndef LMCORE_H
#define LMCORE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    LM_OK,
    LM_NO_MEMORY,
    LM_STOPPED,   /* the watch's poll asked for it */
    LM_BAD_VALUE, /* lm_find_bad_value tells where */
    LM_OVERFLOW,  /* finite data whose sums leave the range of a double */
    LM_CYCLING,   /* the lasso path met a tie that it could not resolve */
} lm_status;

#define LM_EPSILON 0x1p-53
/* A sum of squares between this and its reciprocal is safe to use unscaled. The limit is far inside
 * a double's range because lengths are also multiplied by other columns' entries, and inverted. */
#define LM_SAFE_SQUARE 1e100

/* ---- Kernels ---- */

/* Kernels take columns whose length is a multiple of this: the widest vector. */
enum { LM_PAD = 8 };

/* The name of the index-th kernel set that this CPU can run, slowest first; NULL past the end. */
const char *lm_kernel_name(int index);

/* Uses that set from now on, in place of the baseline. No other call may be running. */
void lm_use_kernel(int index);

/* ---- Threads and interruption ---- */

/* Zero it, then set `poll` and `context`. `poll` runs on the calling thread about ten times a
 * second, and stops the work by returning true. `total` is 0 where the amount is unknown. */
typedef struct {
    bool (*poll)(void *context, int64_t done, int64_t total);
    void *context;
    double next_poll;
    _Atomic int64_t done, total;
    atomic_bool stop;
} lm_watch;

/* What a call may use. Callers set `threads` and `watch` (which may be NULL), and zero the rest. */
typedef struct {
    int threads;
    lm_watch *watch;
    bool nested;    /* inside a job, which reports the progress */
    bool is_helper; /* not on the caller's thread, so it must not poll */
    void *scratch;  /* inside a job that allocates scratch: this task's */
} lm_exec;

/* ---- Rows ---- */

typedef enum {
    LM_F64,
    LM_F32,
    LM_I8,
    LM_U8,
    LM_I16,
    LM_U16,
    LM_I32,
    LM_U32,
    LM_I64,
    LM_U64,
    LM_F16,
    LM_LONG_DOUBLE,
} lm_type;

/* One or more columns in the user's memory. Strides are in bytes; nothing need be aligned. */
typedef struct lm_array {
    const char *data;
    int64_t length;
    int width;
    ptrdiff_t row_stride, column_stride;
    lm_type type;
    bool swapped; /* stored in the other byte order */
    bool has_gap; /* the value `gap` means "missing" */
    double gap;
    const double *table; /* if not NULL, one column whose values are places in this table */
    int64_t table_size;  /* a place outside it is a bad value */
    int64_t start;       /* of a chunk: its first row in the whole column */
    int chunk_count;
    const struct lm_array *chunks; /* if not NULL, one column stored in these non-empty pieces */
} lm_array;

/* Row i of the arrays has the level codes[i], or none if that is out of range, as -1 is. */
typedef struct {
    const int64_t *codes;
    int64_t levels;
    int layers, stride;
    double *table; /* for each layer in turn, `stride` values for each level */
} lm_factor;

/* What is subtracted from each row as it is read: the sum of its levels' rows in `count` tables.
 * Each later round has as many more, whose sum is subtracted next. Beside cells, there may be a
 * layer for each response, which has the predictors and that one. */
typedef struct {
    int count, rounds;
    const lm_factor *factors;
    /* Callers zero these. The column j >= split is j + skip in the tables. */
    int layer, split, skip;
} lm_effects;

/* A table of `count` rows, whose columns are those of `arrays` side by side. `weights` and `freq`
 * are one column each. But beside cells, and in lm_find_bad_value and lm_accumulate_each, `weights`
 * may have one for each response. */
typedef struct {
    int64_t count;
    int columns, array_count;
    const lm_array *arrays;
    const lm_array *weights, *freq; /* either may be NULL */
    const int64_t *index;           /* if not NULL, row i is row index[i] of the arrays */
    bool drop;                      /* NaN leaves a row out, and is no error */
    lm_effects effects;
} lm_rows;

/* Cell i is rows starts[i] .. ends[i] of the first `predictors` columns and of the column
 * responses[i] after those. It belongs to member owners[i] of a batch. */
typedef struct {
    int64_t count;
    int predictors;
    const int64_t *starts, *ends, *responses, *owners;
} lm_cells;

/* The first value that makes a pass fail. Columns `columns` and `columns + 1` are weights and
 * freq; those after them are the responses' own weights. Returns LM_BAD_VALUE if there is one. */
lm_status lm_find_bad_value(const lm_rows *rows, int64_t *row, int *column, double *value,
                            const lm_exec *exec);

/* Numbers `count` keys of `size` bytes in order of appearance: `codes` gets each one's number, and
 * `firsts` the first row of each of the `*distinct` numbers. */
lm_status lm_number_keys(const char *keys, int64_t count, size_t size, int64_t *codes,
                         int64_t *firsts, int64_t *distinct);

/* Stable counting sort. Group g's rows are order[starts[g] .. starts[g + 1]). Rows with the code
 * -1 are in no group. If the rows are in order already, clears `*moved` and leaves `order`. */
lm_status lm_sort_groups(const int64_t *codes, int64_t count, int64_t groups, int64_t *starts,
                         int64_t *order, bool *moved, const lm_exec *exec);

/* ---- Moments ---- */

/* Moments are a record of doubles: these counts; the columns' means as `columns` high parts and
 * then the low parts; and a root, `depth` x `columns`, whose cross product is that of the centred,
 * weighted rows. A square root is upper triangular. All zeros stands for no rows. */
enum {
    LM_NOBS,
    LM_DROPPED,
    LM_WEIGHT,
    LM_LOG_WEIGHT,
    /* The rank of the effects that were subtracted. Where it is not 0, the rows' means are 0, and
     * in their place is the size of what was subtracted, which like a mean sets that of rounding.
     */
    LM_ABSORBED,
    LM_COUNTS,
};

/* Entry e of member i is data[e * members + i], so that neighbouring members fill a vector. */
typedef struct {
    int columns, depth;
    int64_t members;
    double *data;
} lm_batch;

/* Below, a batch that is an output comes zeroed. */

/* Rows that are fewer than this many times the columns may be copied, to be reduced. */
enum { LM_SQUAT_ASPECT = 9 };

/* The moments of all the rows. `out` is square, or has depth max(count - 1, 0). O(n m^2). */
lm_status lm_accumulate(const lm_rows *rows, const lm_batch *out, const lm_exec *exec);

/* A factor's levels. Its `width` columns stand before column `first` of the others. Level l < width
 * has 1 in the l-th of them and 0 in the rest; each later level has a row of `contrasts`. */
typedef struct {
    int64_t count;
    int first, width;
    const double *weights;
    const double *hi, *lo; /* for each level in turn, the means of the other columns */
    const double *contrasts;
} lm_level_means;

/* The square moments of all m columns, given those of the others less their levels' means.
 * O(m first) for each level that has a dummy, and O(m^2) for each of the rest. */
lm_status lm_add_levels(const lm_batch *within, const lm_level_means *levels, const lm_batch *out,
                        const lm_exec *exec);

/* Member i has the square moments of cell i. */
lm_status lm_accumulate_cells(const lm_rows *rows, const lm_cells *cells, const lm_batch *out,
                              const lm_exec *exec);

/* Weights that halve with each `half_life` of age. The rows' times are `ticks`, or else `times`. */
typedef struct {
    const int64_t *ticks;
    const double *times;
    double half_life;
} lm_decay;

/* In half-lives, the longest that a window may be. An older row would weigh under 6e-20. */
enum { LM_HORIZON = 64 };

/* The square moments of rows starts[i] .. ends[i], for each row i, as member index[i]. No
 * window is empty, and neither bound ever decreases. No row is subtracted, so none leaves a trace
 * once it is out.
 *
 * `decay` may be NULL. If not, each repeat of a row counts as a share d of a row, where d halves
 * with age and is scaled so that sum d = sum d^2. That sum, the effective number of rows, is
 * LM_NOBS. */
lm_status lm_accumulate_windows(const lm_rows *rows, const int64_t *starts, const int64_t *ends,
                                const lm_decay *decay, const lm_batch *out, const lm_exec *exec);

/* One record that is right for the first depth - 1 columns together with any one of the rest. Needs
 * at least `depth` rows, and fewer than 2^31. A later column that is not finite, or whose result
 * cannot be trusted, gets a NaN mean, and needs lm_accumulate_cells. O(n depth) for each.
 * If `gappy` is not NULL, a missing value in a later column sets it, and ends the work. */
lm_status lm_accumulate_responses(const lm_rows *rows, const lm_batch *out, bool *gappy,
                                  const lm_exec *exec);
/* Likewise, but each of the rest has a square member of `out`, with its own gaps and, if the
 * weights have a column for each, its own weights. O(n depth^2) for each, or O(depth^2) for each
 * gap. A bad value in those columns also gives a NaN mean. */
lm_status lm_accumulate_each(const lm_rows *rows, const lm_batch *out, const lm_exec *exec);

/* The moments of a's rows with b's. `out` is square, or has depth a->depth + b->depth + 1. */
lm_status lm_merge(const lm_batch *a, const lm_batch *b, const lm_batch *out, const lm_exec *exec);

/* The moments of the columns picks[0 .. out->columns). With `uncentre`, the root is that of the raw
 * rows and the means are 0. `out` is square, or has depth in->depth + uncentre. */
lm_status lm_select(const lm_batch *in, const int64_t *picks, bool uncentre, const lm_batch *out,
                    const lm_exec *exec);

/* ---- Least squares ---- */

/* The terms of the rank rule, which moments/rank.h states. */
#define LM_STORED_MARGIN 4.0
#define LM_ARITHMETIC_NOISE (1024 * LM_EPSILON)
#define LM_ALIAS_CAP 1e-3
#define LM_EXACT_CAP 1e-7

/* The first `predictors` columns explain the others. */
typedef struct {
    lm_batch batch;
    int predictors;
    bool intercept;         /* if false, the moments are uncentred */
    const double *roundoff; /* of each predictor as it was stored */
    double tol;             /* a column is also aliased if at most this share of it is left */
} lm_problem;

/* A solution is a record, laid out like those of a batch: these entries, the intercept and the
 * slopes (NaN if aliased). After all of those come each member's standard errors for a noise of 1,
 * laid out likewise. The rank leaves out the intercept. RESIDUAL and EXPLAINED are norms; RESIDUAL
 * is 0 if only rounding is left. */
enum { LM_RANK, LM_RESIDUAL, LM_EXPLAINED, LM_COEF };

/* The geometry of each member's fit, one member after another, with d = min(depth, predictors).
 * Direction i is what the i-th kept column adds to those before it. Comes zeroed. */
typedef struct {
    double *whitener; /* d x p: column j holds predictor j's share in each unit direction */
    double *reduced;  /* d x columns: each column's coordinates along the directions */
    double *noise;    /* columns: the most that rounding can leave of each */
} lm_geometry;

/* One solution for each member, or for each response of a lone member. `geometry` may be NULL. */
lm_status lm_solve(const lm_problem *problem, double *solutions, const lm_geometry *geometry,
                   const lm_exec *exec);

/* Member i's folds are counts[i] records of a batch, from firsts[i]. None has more than `most`. */
typedef struct {
    int64_t members;
    int most;
    const int64_t *firsts, *counts;
} lm_folds;

/* Each member's moments, from a square batch of folds. */
lm_status lm_sum_folds(const lm_batch *batch, const lm_folds *folds, const lm_batch *out,
                       const lm_exec *exec);

/* Cross-validates the fits of the first 0, 1, ..., p columns of a problem's square batch of folds,
 * of which each member has at least 2. For each k < most, `errors` gets p + 2 runs of an entry for
 * each member: fold k's weight, and each fit's mean squared error on it. They are of no use where
 * `doubtful` is set. */
lm_status lm_nested_errors(const lm_problem *problem, const lm_folds *folds, double *errors,
                           uint8_t *doubtful, const lm_exec *exec);

/* ---- Second passes ---- */

/* Takes a row x to the `outputs` values [1, x - centre] * matrix. The constant is added last. */
typedef struct {
    const double *centre, *matrix;
    int outputs;
    bool for_each_member; /* whether those arrays hold a map for each owner of cells, in turn */
} lm_map;

/* Column j of `out` is output j, for j < `kept`. If there are more outputs, one more column holds
 * the sum of their squares. Dropped rows get NaN. */
lm_status lm_project(const lm_rows *rows, const lm_map *map, int kept, double *out,
                     const lm_exec *exec);

/* Likewise for the rows of each cell in turn, by its owner's map. */
lm_status lm_project_cells(const lm_rows *rows, const lm_cells *cells, const lm_map *maps, int kept,
                           double *out, const lm_exec *exec);

/* out[i] = sum over j of (x[i, j] - mean[j]) slopes[j], with the means and slopes of member
 * owners[i] (or i, if that is NULL). Slopes are laid out like a batch's entries, and NaN counts as
 * 0. If the rows include the response, out[i] is its deviation from its mean less that sum. Dropped
 * rows, and rows whose owner is negative, get NaN. */
lm_status lm_project_members(const lm_rows *rows, const lm_batch *batch, const double *slopes,
                             const int64_t *owners, double *out, const lm_exec *exec);

/* Below, arrays have an entry for each member, no two cells have one owner, and outputs come
 * zeroed. For scores, a map gives a row's k orthonormal coordinates and then its residual. */

/* Without lags, each score is divided by (1 - leverage)^(leverage_power / 2). */
typedef struct {
    int leverage_power;
    const int64_t *lags; /* for Bartlett's weights; rows->freq must then be NULL */
    const double
        *most_leverage; /* a row with more is extreme, and is left out if it would be divided */
    /* NULL, or a factor with one value for each level: a row's leverage gains its weight times
     * that. */
    const lm_factor *absorbed;
} lm_sandwich;

/* The k x k cross product of the scores. `extreme` becomes positive if any row is. */
lm_status lm_meat(const lm_rows *rows, const lm_cells *cells, const lm_map *maps,
                  const lm_sandwich *kind, double *meats, int64_t *extreme, const lm_exec *exec);

/* Fits of the columns after the first `predictors` on those. */
typedef struct {
    int predictors;
    lm_map map; /* for the scores of the first response, whose residual is not used */
    /* A residual is scale (y - centre - [1, x - map.centre] slopes), with these for each response.
     * They are laid out like a batch's entries. */
    const double *centres, *slopes, *scales;
} lm_shared_fits;

/* As lm_meat, with the `kind` of one member for all. Given `clusters`, the scores are first summed
 * over each level, and lags run over the levels. The meats are laid out like a batch's entries, and
 * need not be zeroed. Only the first response is checked. */
lm_status lm_shared_meats(const lm_rows *rows, const lm_shared_fits *fits, const lm_sandwich *kind,
                          const lm_factor *clusters, double *meats, bool *extreme,
                          const lm_exec *exec);

/* Adds each row's terms to its level's row of each table, in the layer of the cell's response.
 * Without maps the terms are the weighted columns and the weight; with them, the k scores and the
 * leverage. The number of repeats that count comes last, and the stride is that width, padded. No
 * two cells of one response have rows of one level. With twice that stride the sums are
 * compensated, and their low parts follow them. */
lm_status lm_sum_levels(const lm_rows *rows, const lm_cells *cells, const lm_map *maps,
                        const lm_factor *factors, int count, const lm_exec *exec);

/* Models whose hat matrix is Z diag(filter) Z' plus the mean, where Z is the map's outputs but the
 * last, which is the centred response. */
typedef struct {
    int models;
    bool intercept;
    const double *filters; /* directions x models */
    const double *effects; /* Z'y */
    const double *weights; /* of all the rows */
} lm_smoother;

/* Leave-one-out errors e. With s each repeat's share of the weight, `sums` (models x 4) gets the
 * sums of s e^2 and of s^2; c, the mean of e^2 under the weights s^2; and the sum of
 * s^2 (e^2 - c)^2. Rows for which the closed form is unsafe are left out,
 * and marked in `refit`, which has the rows of each cell in turn. */
lm_status lm_leave_one_out(const lm_rows *rows, const lm_cells *cells, const lm_map *maps,
                           const lm_smoother *smoother, double *sums, uint8_t *refit,
                           const lm_exec *exec);

/* ---- Cases ---- */

/* A case is one row of one response. A field has a value for each: data[owners[case]], or NaN for
 * the owner -1; or without `owners`, at these strides. Outputs have each response's rows in turn.
 */
typedef struct {
    const double *data;
    const int64_t *owners;
    ptrdiff_t response, row;
} lm_case_field;

/* The fields of lm_influence. The last three are those of the case's fit. */
enum {
    LM_CASE_RESIDUAL,
    LM_CASE_LEVERAGE,
    LM_CASE_ROOM, /* 1 - leverage, which may be known to more digits */
    LM_CASE_ROOT, /* of the weight */
    LM_CASE_SIGMA,
    LM_CASE_DF_RESID,
    LM_CASE_DF,
    LM_CASE_FIELDS,
};

typedef struct {
    int64_t responses, rows;
    int count;
    lm_case_field fields[LM_CASE_FIELDS];
} lm_cases;

/* The response, less each part of its fitted value in turn: the two of its mean, the absorbed
 * effects, and what the slopes add. */
enum { LM_RESIDUAL_FIELDS = 5 };
lm_status lm_case_residuals(const lm_cases *cases, double *out, const lm_exec *exec);

enum {
    LM_LEVERAGE,
    LM_STANDARDIZED,
    LM_STUDENTIZED,
    LM_COOKS_D,
    LM_DFFITS,
    LM_LOO_RESIDUAL,
    LM_INFLUENCES,
};

/* A case that holds all but this share of the RSS cannot be subtracted from it. */
#define LM_LEAST_LEFT 1e-6

/* An array for each of those measures. Such a case sets `*outlier`, and gets an infinite
 * studentized residual, which the caller must replace. */
lm_status lm_influence(const lm_cases *cases, double *const *out, bool *outlier,
                       const lm_exec *exec);

/* ---- Absorbed factors ---- */

/* Labels the levels of two factors by their connected components: each is labelled by the least of
 * the second's levels in it. `used` of those have rows. */
void lm_connect(const lm_factor pair[2], int64_t rows, int64_t used, int64_t *first,
                int64_t *second);

/* Each table holds its levels' numbers of repeats. Takes out a row that is alone in a level, until
 * none is. */
lm_status lm_drop_singletons(const lm_factor *factors, int count, int64_t rows);

/* Rows in the order of a factor that is to be eliminated, with their levels of the other factors.
 * Those are numbered together. absorb/sweep.c defines the matrix S on them. */
typedef struct {
    int64_t rows, eliminated;
    int factors, levels;
    const int64_t *starts; /* eliminated level g has rows starts[g] .. starts[g + 1] */
    const double *units;   /* 1 over its weight, or 0 */
    const int32_t *codes;  /* rows x factors */
    const double *weights; /* positive; NULL if all are 1 */
} lm_links;

/* Columns go in tiles of LM_PAD. In `others` and `fitted`, each tile has a row for each level. In
 * `sums` and `effects`, each eliminated level has a row of `stride`. All but `others` may be NULL,
 * and `effects` may be `sums`. */
typedef struct {
    int tiles, stride;
    const double *others, *sums;
    double *effects, *fitted;
} lm_sweep;

/* Given the others' effects and the columns' sums, finds the eliminated factor's effects, and adds
 * the weighted sums of the fitted values to `fitted`. Without `sums`, that is S times `others`. */
lm_status lm_sweep_links(const lm_links *links, const lm_sweep *sweep, const lm_exec *exec);

/* `diagonal` comes zeroed. */
lm_status lm_links_diagonal(const lm_links *links, double *diagonal);

/* A Cholesky factor of S, which is first planned: it would take `*size` doubles and `*work`
 * multiply-adds. The links must outlive it. NULL if memory ran out. */
typedef struct lm_envelope lm_envelope;
lm_envelope *lm_envelope_new(const lm_links *links, int64_t *size, double *work);
lm_status lm_envelope_factorise(lm_envelope *self, const lm_exec *exec);
lm_status lm_envelope_solve(const lm_envelope *self, double *x, int tiles, const lm_exec *exec);
void lm_envelope_free(lm_envelope *self);

/* ---- Combinations ---- */

/* Entry i, j of member l's matrix is data[l * member + i * row + j * column]. */
typedef struct {
    const double *data;
    ptrdiff_t member, row, column;
} lm_matrices;

/* Each member has `count` linear combinations of `size` values that have a covariance. */
typedef struct {
    int64_t members;
    int count, size;
    lm_matrices weights;    /* a row for each combination */
    lm_matrices covariance; /* only its upper triangle is read */
} lm_combinations;

/* Their standard deviations, laid out like a batch's entries. A negative variance counts as 0. */
lm_status lm_spreads(const lm_combinations *all, double *spreads, const lm_exec *exec);

/* With V for their covariance and x for a member's one row of `values`: x' V^-1 x, by Cholesky, and
 * the trace of V^-1, which is not finite if that fails. No eigenvalue of V is under 1 / trace. A
 * combination with no weights, which only pads a member, is given a variance of 1. */
lm_status lm_wald(const lm_combinations *all, lm_matrices values, double *statistics,
                  double *traces, const lm_exec *exec);

/* ---- P-values ---- */

/* With a = df_den / 2, b = df_num / 2 and y = b F / (a + b F), F's upper tail is (1 - y)^a times
 *
 *     G + the sum of y^c / (c B(a, c)) over c = b - 1, b - 2, ..., down to 1/2 or 0.
 *
 * G is 0 for an even df_num. For an odd one it is P(s) / (r + BEND), where r = sqrt(a y), and
 * s = (r STRETCH - BEND) / (r + BEND) runs from -1 to 1. A table holds what depends on a alone. */
#define LM_TAIL_BEND 3.0
enum {
    LM_TAIL_HALF_DF,
    LM_TAIL_STRETCH,
    LM_TAIL_FIRST,  /* the term for c = 1/2, over r */
    LM_TAIL_SERIES, /* P's coefficients, from the constant up */
    LM_TAIL_TERMS = 24,
    LM_TAIL_FIELDS = 32, /* padded */
};

typedef struct {
    const double *values; /* members x each: F, or t, whose square is an F with df_num = 1 */
    int64_t members, each;
    bool are_t;
    int df_num;
    const double *tables;
    const int64_t *places; /* of each member's table; NULL if there is only one */
} lm_tests;

/* `pvalues` is shaped as the values are. A NaN among those, or for a, gives NaN. */
void lm_tails(const lm_tests *tests, double *pvalues);

/* ---- All pairs ---- */

/* Columns are taken this many at a time. */
enum { LM_STRIP = 64 };

/* Each response is to be fitted on a basis and each column in turn, over the rows where both are
 * present. Arrays with an entry for each row are padded with zeros to a multiple of 8. */
typedef struct {
    const lm_rows *rows; /* the columns and then the responses. Its weights are not used. */
    int columns, rank;
    const double *roundoff;        /* of each column and response, as for lm_problem */
    const double *basis;           /* `rank` orthonormal columns, already weighted */
    const double *roots, *repeats; /* of each row's weight, and its freq; 0 if it does not count */
    double root_weight, nobs;      /* the length of the first, and the sum of the second */
    bool intercept;                /* whether the basis spans a constant */
    /* As shares of a column's length: the most that rounding adds to its residual, and the most
     * that the rank rule allows for the rounding of the basis. */
    double error, noise;
    double least_correlation; /* a pair is left out only if its own is sure to be smaller */
    bool with_constants;      /* if false, so is a pair whose column or response is constant */
} lm_scan;

/* `spread` is the standard error times the root of the degrees of freedom. If it is NaN, the fit is
 * too near to being aliased or exact, and only the first two fields are meaningful. */
typedef struct {
    int64_t column, response;
    double coef, spread, nobs;
} lm_survivor;

typedef struct {
    lm_survivor *pairs;
    int64_t capacity; /* enough for a strip of columns with every response */
    int64_t count;
    int columns;     /* how many were scanned before `pairs` was full */
    int64_t varying; /* how many of their pairs, kept or not, have no constant */
} lm_survivors;

/* O(n) for each pair, in 16 bits. Holds a copy of the responses, and a strip for each thread. */
lm_status lm_scan_pairs(const lm_scan *scan, lm_survivors *out, const lm_exec *exec);

/* ---- Paths ---- */

/* The Euclidean norm of each of a root's columns, at any scale. */
lm_status lm_column_lengths(const double *a, int rows, int columns, double *lengths,
                            const lm_exec *exec);

/* The least-squares problem |a diag(scales) b - y|. A column whose scale is 0 is left out. */
typedef struct {
    int depth, predictors;
    const double *a, *scales, *y;
} lm_scaled;

/* A column per component: unit weights, unit scores, their loadings, and the rotations that take
 * the scaled columns to the scores. */
typedef struct {
    int count; /* the most wanted */
    double *weights, *scores, *loadings, *rotations;
    double *effects;   /* of y on each score */
    double *residuals; /* count + 1 norms */
} lm_components;

/* Each response has components of its own. They follow one another in `problem->y` and in each
 * array of `out`, and `counts` gets the number found for each. What lies past those is not written.
 */
lm_status lm_pls(const lm_scaled *problem, int64_t responses, const lm_components *out,
                 int64_t *counts, const lm_exec *exec);

/* All the singular values of the scaled columns, from the largest, and a column of `left` for each
 * (gesdd). There are no more rows than columns. It ignores y. */
lm_status lm_left_svd(const lm_scaled *problem, double *values, double *left, const lm_exec *exec);

/* Replaces columns that are nearly orthonormal by the Q of their QR, in place. */
lm_status lm_orthonormalise(double *a, int rows, int columns, const lm_exec *exec);

typedef struct {
    int count;
    const double *penalties; /* positive */
    double *slopes;          /* of the scaled columns, for each penalty in turn */
    double *residuals;       /* their lengths */
} lm_ridges;

/* Minimises |a b - y|^2 + penalty |b|^2. It clears `*solved` unless every solution is shown to be
 * as accurate as an SVD's. Zeros at the feet of the leading columns cost nothing. */
lm_status lm_ridge(const lm_scaled *problem, const lm_ridges *out, bool *solved,
                   const lm_exec *exec);

/* Singular values, from the largest, and a column of `left` and of `right` for each. */
typedef struct {
    int count;
    double *values, *left, *right;
} lm_triplets;

/* The first few of the scaled columns, the longest of which has a length near 1. It ignores y, and
 * zeros at the feet of the leading columns cost nothing. It clears `*found`, and writes nothing, if
 * they are too many, too slow to converge or only rounding, or if a tie may have hidden one. */
lm_status lm_leading_svd(const lm_scaled *problem, const lm_triplets *out, bool *found,
                         const lm_exec *exec);

/* Calls `knot` at each knot of the path of |a b - y|^2 / 2 + penalty |b|_1, from the largest, and
 * last at `smallest`. `knot` returns false if it has run out of memory. */
lm_status lm_lasso(const lm_scaled *problem, double smallest,
                   bool (*knot)(void *context, double penalty, const double *slopes), void *context,
                   const lm_exec *exec);

/* Some rows of [a | y], column-major. */
typedef struct {
    const double *data;
    ptrdiff_t stride;
    int depth;
} lm_piece;

/* out += a b, or a'b, where `out` is rows x columns (gemm). */
lm_status lm_multiply(lm_piece a, bool transposed, lm_piece b, int rows, int columns, double *out,
                      const lm_exec *exec);

/* Minimises |a b - y|^2 / 2 + l1 |b|_1 + l2 |b|^2 / 2 at each step, where the columns of [a | y]
 * are multiplied by `scales`. The l1 are positive and fall, best by a tenth or less at a time. */
typedef struct {
    int predictors, pieces, fitted; /* the pieces after the fitted ones are held out */
    const lm_piece *rows;
    const double *scales, *lengths; /* the latter of a's scaled columns, in the fitted rows */
    int steps;
    const double *l1, *l2;
    const int64_t *places; /* of each step in the outputs, or -1 */
    double *slopes;        /* zeroed, or NULL: a row for each place, for the unscaled columns */
    double *residuals;     /* scaled lengths: in the held rows, or if there are none, the fitted */
    int solved;            /* out: fewer than `steps` if the rest need more than a Gram matrix */
} lm_net;

/* One problem's products are shared among the threads. Of several, each takes a thread. */
lm_status lm_elastic_nets(lm_net *nets, int count, const lm_exec *exec);

/* ---- Subsets ---- */

/* A choice among the terms of a problem with one member and one response. */
typedef struct {
    lm_problem problem;
    int terms;
    const int64_t *term_starts;             /* term t is columns term_starts[t] .. [t + 1] */
    const int64_t *parent_starts, *parents; /* likewise: every term that t cannot go without */
    const uint8_t *forced;                  /* closed under `parents` */
    int max_size;                           /* in columns */
    /* Models compete across sizes by gain[rank] rss / tss + cost[rank], where neither falls as the
     * rank grows. If these are NULL, lm_best_subsets compares only models of one size. */
    const double *gain, *cost;
} lm_choice;

typedef enum { LM_FORWARD, LM_BACKWARD, LM_BOTH } lm_direction;

/* `start` flags the terms of the first model. It has the forced terms, is closed under `parents`,
 * and is within max_size unless the walk goes backward. `moves` gets the terms that enter or leave,
 * in turn. `*count` is the length of `moves`, and then the number made. No step starts after
 * `seconds`, which may be infinite. */
lm_status lm_stepwise(const lm_choice *choice, const uint8_t *start, lm_direction direction,
                      double seconds, int64_t *moves, int *count, const lm_exec *exec);

/* A good subset of each size up to max_size, by local search from the first of each size among the
 * `seeds`. A subset is a flag per term. `rss` gets about each one's rss / tss: it is infinite, and
 * the flags in `models` are not set, if none of that size was met. */
lm_status lm_exchange(const lm_choice *choice, const uint8_t *seeds, int64_t seed_count,
                      uint8_t *models, double *rss, const lm_exec *exec);

typedef struct {
    int keep;
    int min_size;         /* in columns; smaller subsets are not searched */
    double seconds;       /* may be infinite */
    const uint8_t *seeds; /* good models to start from, each a flag per term */
    int64_t seed_count;
    uint8_t *models; /* likewise; holds `keep` models, or `keep` of each size */
    double *fits;    /* theirs, as from lm_fit_subsets */
    int64_t count;   /* 0 if the time ran out among the seeds */
    bool complete;
    double *bounds; /* by size: no subset left unexamined has a smaller rss / tss */
} lm_best;

/* The best subsets, by branch and bound. Ties go to the smaller, then to the earlier terms. */
lm_status lm_best_subsets(const lm_choice *choice, lm_best *best, const lm_exec *exec);

/* The least-squares fit of each model, given as a flag per term. `fits` gets a column for
 * each: the rank, the residual norm and the slopes. */
lm_status lm_fit_subsets(const lm_choice *choice, const uint8_t *models, int64_t count,
                         double *fits, const lm_exec *exec);

#endif
