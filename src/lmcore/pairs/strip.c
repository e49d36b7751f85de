#include "strip.h"

#include "moments/cholesky.h"
#include "parallel.h"

enum { GATHERED_ROWS = 128 };

static lm_panel new_panel(lm_arena *arena, int rows, int columns) {
    ptrdiff_t stride = lm_padded(rows);
    return (lm_panel){lm_doubles(arena, stride * columns), stride, columns};
}

static lm_panel basis_of(const lm_scan *scan) {
    return (lm_panel){(double *)scan->basis, lm_padded(scan->rows->count), scan->rank};
}

lm_downdate lm_downdate_new(lm_arena *arena, int rank) {
    return (lm_downdate){new_panel(arena, GATHERED_ROWS, rank + 2),
                         new_panel(arena, rank + 2, rank + 2),
                         {new_panel(arena, rank, rank), new_panel(arena, rank, rank)},
                         new_panel(arena, rank, LM_STRIP),
                         lm_doubles(arena, rank + 2)};
}

/* The Frobenius norm of the symmetric matrix with this upper triangle. */
static double symmetric_norm(lm_panel upper) {
    double squares = 0;
    for (int j = 0; j < upper.columns; j++) {
        const double *x = lm_column(upper, j);
        squares += 2 * lm_dot(x, x, j) + x[j] * x[j];
    }
    return sqrt(squares);
}

/* No eigenvalue of a symmetric M is larger than the k-th root of the Frobenius norm of M^k, which
 * falls towards the largest as k grows. A bound that is small already is not worth improving. */
static double eigenvalue_bound(lm_downdate *work, lm_panel upper) {
    const double SMALL = 0.125;
    lm_panel whole = work->powers[0], square = work->powers[1];
    double bound = symmetric_norm(upper);
    for (int power = 2; power <= 16 && bound > SMALL; power *= 2, upper = square) {
        lm_panel_clear_all(whole);
        for (int j = 0; j < whole.columns; j++) {
            for (int i = 0; i <= j; i++)
                lm_column(whole, j)[i] = lm_column(whole, i)[j] = lm_column(upper, j)[i];
        }
        lm_panel_clear_all(square);
        lm_kernel->cross(whole, whole, (int)whole.stride, 1, square, (lm_ahead){0});
        bound = pow(symmetric_norm(square), 1.0 / power);
    }
    return bound;
}

double lm_cross_rows(lm_downdate *work, const lm_scan *scan, const double *const *extra, int extras,
                     const int32_t *rows, int count) {
    lm_panel basis = basis_of(scan), part = lm_columns(work->gathered, 0, scan->rank + extras);
    lm_panel_clear_all(work->gram);
    for (int done = 0; done < count; done += GATHERED_ROWS) {
        int height = (int)lm_min(GATHERED_ROWS, count - done), padded = (int)lm_padded(height);
        for (int j = 0; j < part.columns; j++) {
            const double *from = j < scan->rank ? lm_column(basis, j) : extra[j - scan->rank];
            double *to = lm_column(part, j);
            lm_zero(to + padded - LM_PAD, LM_PAD);
            for (int i = 0; i < height; i++) to[i] = from[rows[done + i]];
        }
        lm_kernel->cross(part, part, padded, -1, work->gram, (lm_ahead){0});
    }
    return eigenvalue_bound(work, lm_columns(work->gram, 0, scan->rank));
}

lm_strip lm_strip_new(lm_arena *arena, const lm_scan *scan, int columns) {
    int n = (int)scan->rows->count;
    int64_t slices = scan->least_correlation > 0 ? lm_ceil_div(n, LM_SLICE_ROWS) : 0;
    return (lm_strip){.block = lm_block_new(arena, columns, n),
                      .slices = lm_take_zeroed(arena, slices, sizeof(lm_slice)),
                      .gaps = lm_take(arena, (int64_t)n * columns, sizeof(int32_t))};
}

/* One of the column's own values, so that subtracting it leaves nothing of a constant: the median
 * of the first three, which one outlier cannot move. */
static double typical_value(const double *x, const double *roots, int n) {
    double seen[3] = {0};
    int count = 0;
    for (int i = 0; i < n && count < 3; i++) {
        if (roots[i] > 0 && !isnan(x[i])) seen[count++] = x[i];
    }
    if (count < 3) return seen[0];
    return lm_greater(lm_lesser(seen[0], seen[1]),
                      lm_lesser(lm_greater(seen[0], seen[1]), seen[2]));
}

/* Shifts and weighs column j, and lists its gaps. A row that counts for nothing is no gap. */
static lm_status weigh_column(lm_strip *strip, const lm_scan *scan, int j, double *shift) {
    lm_block *block = &strip->block;
    double *x = lm_column(lm_block_data(block), j);
    int32_t *gaps = strip->gaps + strip->starts[j];
    *shift = scan->intercept ? typical_value(x, scan->roots, block->count) : 0;
    int found = lm_kernel->weigh_present(x, block->padded, *shift, scan->roots, gaps), kept = 0;
    for (int i = 0; i < found; i++) {
        if (scan->roots[gaps[i]] > 0) gaps[kept++] = gaps[i];
    }
    strip->starts[j + 1] = strip->starts[j] + kept;
    return found && !scan->rows->drop ? LM_BAD_VALUE : LM_OK;
}

/* Turns Q'x into the coefficients of x on the rows outside its gaps A, by solving with
 * I - Q_A'Q_A, whose least eigenvalue is 1 less the gaps' leverage. */
static lm_status allow_for_gaps(lm_strip *strip, const lm_scan *scan, int j, lm_downdate *work,
                                const lm_exec *exec) {
    double leverage = lm_cross_rows(work, scan, NULL, 0, lm_gaps(strip, j), lm_gap_count(strip, j));
    strip->leverages[j] = (float)lm_lesser(1, leverage + LM_RESIDUAL_ERROR);
    if (strip->leverages[j] == 1) return LM_OK;
    lm_panel root = lm_columns(work->gram, 0, scan->rank);
    double *coef = lm_column(work->effects, j);
    for (int i = 0; i < scan->rank; i++) lm_column(root, i)[i] += 1;
    LM_TRY(lm_cholesky(root, work->lost, exec));
    lm_solve_forward(root, 0, coef);
    lm_back_substitute(root, scan->rank, coef);
    return LM_OK;
}

/* Whether column j's residual stands well clear of rounding. It had the length `before`. */
static bool is_sound(const lm_strip *strip, const lm_scan *scan, int j, double before, double shift,
                     double roundoff) {
    double length = strip->lengths[j], room = 1 - strip->leverages[j];
    if (!isnormal(length) || length > LM_LARGEST_NORM) return false;
    double shrinkage = before / length, offset = fabs(shift) / length * scan->root_weight;
    double noise = scan->noise * shrinkage + LM_STORED_MARGIN * roundoff * (shrinkage + offset);
    return scan->error * shrinkage < LM_RESIDUAL_ERROR * room * room &&
           noise < LM_RESIDUAL_NOISE * room;
}

/* Rounds each slice of column j in steps that suit that slice. */
static void round_residual(lm_strip *strip, int j) {
    const double SHORTEST = 1e-9; /* keeps the product of two steps far from underflow */
    int rows = strip->block.padded;
    const double *x = lm_residual(strip, j);
    for (int first = 0; first < rows; first += LM_SLICE_ROWS) {
        lm_slice *slice = &strip->slices[first / LM_SLICE_ROWS];
        int height = (int)lm_min(LM_SLICE_ROWS, rows - first);
        double length = lm_greater(SHORTEST, sqrt(lm_dot(x + first, x + first, height)));
        slice->steps[j] = (float)(length / LM_STEPS);
        lm_kernel->round_column(x + first, height, LM_STEPS / length, slice, j);
    }
}

lm_status lm_strip_load(lm_strip *strip, const lm_scan *scan, int first, int count,
                        lm_downdate *work, const lm_exec *exec) {
    lm_array arrays[LM_STRIP];
    lm_rows part = lm_rows_bare(scan->rows);
    part.weights = part.freq = NULL;
    lm_rows_append(&part, arrays, scan->rows, first, count);
    LM_TRY(lm_block_load(&strip->block, &part, 0, part.count, NULL, false));
    lm_panel data = lm_block_data(&strip->block), effects = lm_columns(work->effects, 0, count);
    int rows = strip->block.padded;
    strip->columns = count;
    strip->doubtful = strip->constant = 0;

    double shifts[LM_STRIP], before[LM_STRIP];
    for (int j = 0; j < count; j++) {
        LM_TRY(weigh_column(strip, scan, j, &shifts[j]));
        before[j] = lm_norm(lm_column(data, j), rows);
        if (!isfinite(before[j])) return LM_BAD_VALUE;
    }
    lm_panel_clear_all(effects);
    lm_kernel->cross(basis_of(scan), data, rows, -1, effects, (lm_ahead){0});
    LM_TRY(lm_check(exec));
    for (int j = 0; j < count; j++) {
        strip->leverages[j] = 0;
        if (lm_gap_count(strip, j)) LM_TRY(allow_for_gaps(strip, scan, j, work, exec));
    }
    lm_kernel->multiply(basis_of(scan), effects, rows, true, data);
    for (int j = 0; j < count; j++) {
        double *x = lm_column(data, j);
        for (int i = 0; i < lm_gap_count(strip, j); i++) x[lm_gaps(strip, j)[i]] = 0;
        strip->lengths[j] = lm_norm(x, rows);
        if (is_sound(strip, scan, j, before[j], shifts[j], scan->roundoff[first + j])) {
            lm_kernel->rescale(x, rows, 1 / strip->lengths[j]);
            if (scan->least_correlation > 0) round_residual(strip, j);
        } else {
            strip->doubtful |= (uint64_t)1 << j;
            strip->constant |= (uint64_t)(before[j] == 0) << j;
        }
    }
    return LM_OK;
}
