# Declarations of src/lmcore/lmcore.h, which has the contracts.
from libc.stdint cimport int32_t, int64_t, uint8_t

cdef extern from "lmcore.h" nogil:
    const char *LM_VERSION
    const double LM_EPSILON, LM_SAFE_SQUARE, LM_STORED_MARGIN, LM_EXACT_CAP
    ctypedef bint c_bool "bool"
    ctypedef enum lm_status:
        LM_OK, LM_NO_MEMORY, LM_STOPPED, LM_BAD_VALUE, LM_OVERFLOW, LM_CYCLING
    ctypedef enum lm_type:
        LM_F64, LM_F32, LM_I8, LM_U8, LM_I16, LM_U16, LM_I32, LM_U32, LM_I64, LM_U64, LM_F16, LM_LONG_DOUBLE
    ctypedef enum lm_direction:
        LM_FORWARD, LM_BACKWARD, LM_BOTH
    enum:
        LM_NOBS, LM_DROPPED, LM_WEIGHT, LM_LOG_WEIGHT, LM_ABSORBED, LM_COUNTS, LM_PAD, LM_HORIZON
    enum:
        LM_RANK, LM_RESIDUAL, LM_EXPLAINED, LM_COEF
    const double LM_TAIL_BEND
    enum:
        LM_TAIL_TERMS, LM_TAIL_FIELDS

    ctypedef struct lm_tests:
        const double *values
        int64_t members, each
        c_bool are_t
        int df_num
        const double *tables
        const int64_t *places
    ctypedef struct lm_watch:
        c_bool (*poll)(void *, int64_t, int64_t) noexcept nogil
        void *context
    ctypedef struct lm_exec:
        int threads
        lm_watch *watch
    ctypedef struct lm_array:
        const char *data
        int64_t length, start
        int width, chunk_count
        Py_ssize_t row_stride, column_stride
        lm_type type
        c_bool swapped, has_gap
        double gap
        const double *table
        int64_t table_size
        const lm_array *chunks
    ctypedef struct lm_level_means:
        int64_t count
        int first, width
        const double *weights
        const double *hi
        const double *lo
        const double *contrasts
    ctypedef struct lm_factor:
        const int64_t *codes
        int64_t levels
        int layers, stride
        double *table

    ctypedef struct lm_effects:
        int count, rounds
        const lm_factor *factors

    ctypedef struct lm_links:
        int64_t rows, eliminated
        int factors, levels
        const int64_t *starts
        const double *units
        const int32_t *codes
        const double *weights

    ctypedef struct lm_sweep:
        int tiles, stride
        const double *others
        const double *sums
        double *effects
        double *fitted

    ctypedef struct lm_envelope:
        pass

    ctypedef struct lm_rows:
        lm_effects effects
        int64_t count
        int columns, array_count
        const lm_array *arrays
        const lm_array *weights
        const lm_array *freq
        const int64_t *index
        c_bool drop
    ctypedef struct lm_batch:
        int columns, depth
        int64_t members
        double *data
    ctypedef struct lm_problem:
        lm_batch batch
        int predictors
        c_bool intercept
        const double *roundoff
        double tol
    ctypedef struct lm_geometry:
        double *whitener
        double *reduced
        double *noise
    ctypedef struct lm_folds:
        int64_t members
        int most
        const int64_t *firsts
        const int64_t *counts

    ctypedef struct lm_map:
        const double *centre
        const double *matrix
        int outputs
        c_bool for_each_member
    ctypedef struct lm_cells:
        int64_t count
        int predictors
        const int64_t *starts
        const int64_t *ends
        const int64_t *responses
        const int64_t *owners

    ctypedef struct lm_sandwich:
        int leverage_power
        const int64_t *lags
        const double *most_leverage
        const lm_factor *absorbed

    ctypedef struct lm_shared_fits:
        int predictors
        lm_map map
        const double *centres
        const double *slopes
        const double *scales

    enum:
        LM_CASE_FIELDS, LM_RESIDUAL_FIELDS, LM_INFLUENCES

    ctypedef struct lm_case_field:
        const double *data
        const int64_t *owners
        ptrdiff_t response, row

    ctypedef struct lm_cases:
        int64_t responses, rows
        int count
        lm_case_field fields[LM_CASE_FIELDS]

    ctypedef struct lm_matrices:
        const double *data
        ptrdiff_t member, row, column

    ctypedef struct lm_combinations:
        int64_t members
        int count, size
        lm_matrices weights, covariance

    ctypedef struct lm_smoother:
        int models
        c_bool intercept
        const double *filters
        const double *effects
        const double *weights

    enum:
        LM_STRIP, LM_SQUAT_ASPECT
    ctypedef struct lm_scan:
        const lm_rows *rows
        int columns, rank
        const double *roundoff
        const double *basis
        const double *roots
        const double *repeats
        double root_weight, nobs
        c_bool intercept
        double error, noise, least_correlation
        c_bool with_constants
    ctypedef struct lm_survivor:
        pass
    ctypedef struct lm_survivors:
        lm_survivor *pairs
        int64_t capacity, count
        int columns
        int64_t varying

    ctypedef struct lm_scaled:
        int depth, predictors
        const double *a
        const double *scales
        const double *y
    ctypedef struct lm_piece:
        const double *data
        ptrdiff_t stride
        int depth
    ctypedef struct lm_net:
        int predictors, pieces, fitted, steps
        const lm_piece *rows
        const double *scales
        const double *lengths
        const double *l1
        const double *l2
        const int64_t *places
        double *slopes
        double *residuals
    ctypedef struct lm_ridges:
        int count
        const double *penalties
        double *slopes
        double *residuals
    ctypedef struct lm_triplets:
        int count
        double *values
        double *left
        double *right

    ctypedef struct lm_components:
        int count
        double *weights
        double *scores
        double *loadings
        double *rotations
        double *effects
        double *residuals
    ctypedef struct lm_choice:
        lm_problem problem
        int terms, max_size
        const int64_t *term_starts
        const int64_t *parent_starts
        const int64_t *parents
        const uint8_t *forced
        const double *gain
        const double *cost
    ctypedef struct lm_best:
        int keep
        int min_size
        double seconds
        const uint8_t *seeds
        int64_t seed_count
        uint8_t *models
        double *fits
        int64_t count
        c_bool complete
        double *bounds

    const char *lm_kernel_name(int)
    void lm_use_kernel(int)
    lm_status lm_find_bad_value(const lm_rows *, int64_t *, int *, double *, const lm_exec *)
    lm_status lm_number_keys(const char *, int64_t, size_t, int64_t *, int64_t *, int64_t *)
    lm_status lm_sort_groups(const int64_t *, int64_t, int64_t, int64_t *, int64_t *, c_bool *, const lm_exec *)
    lm_status lm_accumulate(const lm_rows *, const lm_batch *, const lm_exec *)
    lm_status lm_add_levels(const lm_batch *, const lm_level_means *, const lm_batch *, const lm_exec *)
    lm_status lm_accumulate_cells(const lm_rows *, const lm_cells *, const lm_batch *, const lm_exec *)
    ctypedef struct lm_decay:
        const int64_t *ticks
        const double *times
        double half_life
    lm_status lm_accumulate_windows(const lm_rows *, const int64_t *, const int64_t *, const lm_decay *, const lm_batch *, const lm_exec *)
    lm_status lm_accumulate_responses(const lm_rows *, const lm_batch *, c_bool *, const lm_exec *)
    lm_status lm_accumulate_each(const lm_rows *, const lm_batch *, const lm_exec *)
    lm_status lm_merge(const lm_batch *, const lm_batch *, const lm_batch *, const lm_exec *)
    lm_status lm_select(const lm_batch *, const int64_t *, c_bool, const lm_batch *, const lm_exec *)
    lm_status lm_solve(const lm_problem *, double *, const lm_geometry *, const lm_exec *)
    lm_status lm_sum_folds(const lm_batch *, const lm_folds *, const lm_batch *, const lm_exec *)
    lm_status lm_nested_errors(const lm_problem *, const lm_folds *, double *, uint8_t *, const lm_exec *)
    lm_status lm_project(const lm_rows *, const lm_map *, int, double *, const lm_exec *)
    lm_status lm_project_members(const lm_rows *, const lm_batch *, const double *, const int64_t *, double *, const lm_exec *)
    lm_status lm_project_cells(const lm_rows *, const lm_cells *, const lm_map *, int, double *, const lm_exec *)
    lm_status lm_meat(const lm_rows *, const lm_cells *, const lm_map *, const lm_sandwich *, double *, int64_t *, const lm_exec *)
    lm_status lm_shared_meats(const lm_rows *, const lm_shared_fits *, const lm_sandwich *, const lm_factor *, double *, c_bool *, const lm_exec *)
    lm_status lm_leave_one_out(const lm_rows *, const lm_cells *, const lm_map *, const lm_smoother *, double *, uint8_t *, const lm_exec *)
    lm_status lm_case_residuals(const lm_cases *, double *, const lm_exec *)
    lm_status lm_influence(const lm_cases *, double **, c_bool *, const lm_exec *)
    lm_status lm_spreads(const lm_combinations *, double *, const lm_exec *)
    lm_status lm_wald(const lm_combinations *, lm_matrices, double *, double *, const lm_exec *)
    void lm_tails(const lm_tests *, double *)
    lm_status lm_scan_pairs(const lm_scan *, lm_survivors *, const lm_exec *)
    lm_status lm_sum_levels(const lm_rows *, const lm_cells *, const lm_map *, const lm_factor *, int, const lm_exec *)
    void lm_connect(const lm_factor *, int64_t, int64_t, int64_t *, int64_t *)
    lm_status lm_drop_singletons(const lm_factor *, int, int64_t)
    lm_status lm_sweep_links(const lm_links *, const lm_sweep *, const lm_exec *)
    lm_status lm_links_diagonal(const lm_links *, double *)
    lm_envelope *lm_envelope_new(const lm_links *, int64_t *, double *)
    lm_status lm_envelope_factorise(lm_envelope *, const lm_exec *)
    lm_status lm_envelope_solve(const lm_envelope *, double *, int, const lm_exec *)
    void lm_envelope_free(lm_envelope *)
    lm_status lm_column_lengths(const double *, int, int, double *, const lm_exec *)
    lm_status lm_pls(const lm_scaled *, int64_t, const lm_components *, int64_t *, const lm_exec *)
    lm_status lm_multiply(lm_piece, c_bool, lm_piece, int, int, double *, const lm_exec *)
    lm_status lm_left_svd(const lm_scaled *, double *, double *, const lm_exec *)
    lm_status lm_orthonormalise(double *, int, int, const lm_exec *)
    lm_status lm_ridge(const lm_scaled *, const lm_ridges *, c_bool *, const lm_exec *)
    lm_status lm_leading_svd(const lm_scaled *, const lm_triplets *, c_bool *, const lm_exec *)
    lm_status lm_elastic_nets(lm_net *, int, const lm_exec *)
    lm_status lm_lasso(const lm_scaled *, double, c_bool (*)(void *, double, const double *) noexcept nogil, void *, const lm_exec *)
    lm_status lm_stepwise(
        const lm_choice *, const uint8_t *, lm_direction, double, int64_t *, int *, const lm_exec *
    )
    lm_status lm_exchange(const lm_choice *, const uint8_t *, int64_t, uint8_t *, double *, const lm_exec *)
    lm_status lm_best_subsets(const lm_choice *, lm_best *, const lm_exec *)
    lm_status lm_fit_subsets(const lm_choice *, const uint8_t *, int64_t, double *, const lm_exec *)
