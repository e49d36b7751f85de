#include "basis.h"

#include "cholesky.h"
#include "parallel.h"

static void choose_sample(lm_basis *basis, const double *roots, int n) {
    int heaviest = 0, count = (int)lm_min(LM_SAMPLE_ROWS, n);
    for (int i = 1; i < n; i++) heaviest = roots[i] > roots[heaviest] ? i : heaviest;
    basis->sample = lm_min(heaviest, n - count);
    basis->sample_end = basis->sample + count;
    double length = lm_norm(roots + basis->sample, count);
    for (int i = 0; i < count; i++)
        basis->sample_shares[i] = lm_square(roots[basis->sample + i] / length);
}

static void find_shares(lm_panel shares, const lm_block *design, const lm_rows *rows) {
    for (int i = 0; i < design->count; i++) {
        lm_row_counts row = lm_counts_of_row(design, rows, i);
        lm_column(shares, LM_NOBS)[i] = row.repeats;
        lm_column(shares, LM_DROPPED)[i] = !design->dropped[i];
        lm_column(shares, LM_WEIGHT)[i] = row.weight;
        lm_column(shares, LM_LOG_WEIGHT)[i] = row.log_weight;
    }
}

/* Applies reflection j to the later columns (larf). On long columns lm_dot rounds less than the
 * `reflect` kernel's single running sum. */
static void reflect_later(lm_panel q, int n, int j, double tau) {
    const double *v = lm_column(q, j) + j + 1;
    for (int k = j + 1; k < q.columns; k++) {
        double *x = lm_column(q, k) + j;
        double step = tau * (x[0] + lm_dot(v, x + 1, n - j - 1));
        x[0] -= step;
        lm_add_scaled(x + 1, -step, v, n - j - 1);
    }
}

/* Householder QR of the design, with the constant first (geqr2). Q then overwrites it (org2r). */
static lm_status decompose(lm_basis *basis, lm_block *design, double *taus, const lm_exec *exec) {
    lm_panel q = design->panel;
    basis->q = q;
    int n = design->count;
    lm_kernel->centre(lm_block_data(design), design->padded, q.data, design->counts[LM_WEIGHT],
                      basis->moments.hi, basis->moments.lo);
    for (int j = 0; j < q.columns; j++) {
        LM_TRY(lm_check(exec));
        double *v = lm_column(q, j) + j;
        taus[j] = lm_kernel->make_reflection(v, v + 1, n - j - 1);
        reflect_later(q, n, j, taus[j]);
        if (j > 0) lm_copy(lm_column(basis->moments.root, j - 1), lm_column(q, j) + 1, j);
    }
    basis->mean_unit = 1 / q.data[0];
    for (int j = q.columns - 1; j >= 0; j--) {
        LM_TRY(lm_check(exec));
        double *v = lm_column(q, j) + j;
        reflect_later(q, n, j, taus[j]);
        lm_zero(v - j, j);
        *v = 1 - taus[j];
        for (int i = 1; i < n - j; i++) v[i] *= -taus[j];
    }
    return LM_OK;
}

lm_status lm_find_basis(lm_basis *basis, const lm_rows *rows, bool wanted, lm_arena *arena,
                        const lm_exec *exec) {
    int n = (int)rows->count, p = basis->moments.root.columns;
    lm_block block = lm_block_new(arena, p, n);
    lm_array *arrays = lm_take(arena, p, sizeof *arrays);
    double *taus = lm_doubles(arena, p + 1), *roots = lm_doubles(arena, n);
    if (wanted) basis->shares = (lm_panel){lm_zeros(arena, (int64_t)n * LM_COUNTS), n, LM_COUNTS};
    if (arena->failed) return LM_NO_MEMORY;

    lm_rows design = lm_rows_bare(rows);
    lm_rows_append(&design, arrays, rows, 0, p);
    LM_TRY(lm_block_load(&block, &design, 0, n, NULL, true));
    lm_copy(basis->moments.counts, block.counts, LM_COUNTS);
    if (block.counts[LM_WEIGHT] == 0) return LM_OK;
    if (wanted) find_shares(basis->shares, &block, rows);
    lm_copy(roots, block.panel.data, n);
    basis->roots = block.weighted ? roots : NULL;
    choose_sample(basis, roots, n);
    return decompose(basis, &block, taus, exec);
}

void lm_clear_weightless_rows(const lm_basis *basis, int64_t rows) {
    for (int64_t i = 0; basis->roots && i < rows; i++) {
        if (basis->roots[i] > 0) continue;
        for (int j = 0; j < basis->q.columns; j++) lm_column(basis->q, j)[i] = 0;
    }
}

double lm_basis_condition(const lm_basis *basis, lm_arena *arena) {
    lm_panel root = basis->moments.root;
    double *norms = lm_doubles(arena, 2 * root.columns);
    if (!norms || root.columns == 0) return 1;
    for (int j = 0; j < root.columns; j++) norms[j] = lm_norm(lm_column(root, j), j + 1);
    return sqrt(lm_magnification(root, norms, norms + root.columns));
}
