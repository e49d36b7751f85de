/* Reading the root costs as much as several products with it. So each reading also takes the
 * directions of the likeliest columns, and while those are the ones that enter, none is needed. */
#include "outlook.h"

#include "moments/blocked.h"
#include "parallel.h"

enum { DIRECTIONS = 8, STRIP = 256 };

/* As shares of a vector's length: what may lie outside the basis; and so, with rounding, the most
 * that its product with a unit column can be out by. */
static const double OUTSIDE = 1e-12, SLACK = 1e-11;

lm_outlook lm_outlook_new(lm_arena *arena, lm_moments moments, int predictors,
                          const lm_lengths *lengths) {
    int depth = (int)moments.root.stride;
    ptrdiff_t padded = lm_padded(predictors), rows = lm_padded(depth);
    return (lm_outlook){
        .columns = lm_columns(moments.root, 0, predictors),
        .lengths = lengths,
        .depth = depth,
        .is_triangle = depth == moments.root.columns,
        .rank = -1,
        .gains = lm_zeros(arena, predictors),
        .left = lm_doubles(arena, predictors),
        .basis = {lm_zeros(arena, rows * DIRECTIONS), rows, 0},
        .products = {lm_zeros(arena, padded * DIRECTIONS), padded, 0},
        .vector = lm_doubles(arena, depth),
        .rest = lm_doubles(arena, depth),
        .along = lm_doubles(arena, padded),
    };
}

/* In the root's own coordinates: the model's i-th direction. */
static void direction(const lm_qr *qr, int i, double *out) {
    lm_zero(out, qr->depth);
    out[i] = 1;
    lm_qr_rotate_back(qr, i + 1, out);
}

/* Likewise, what the model leaves of a rotated column. `out` may be that column. */
static void residual(const lm_qr *qr, const double *column, double *out) {
    if (out != column) lm_copy(out, column, qr->depth);
    lm_zero(out, qr->rank);
    lm_qr_rotate_back(qr, qr->rank, out);
}

/* Takes the basis out of x, and returns the length that is left. `weights` gets what it took. */
static double take_out_basis(const lm_outlook *self, double *x, double *weights) {
    for (int b = 0; b < self->basis.columns; b++) {
        weights[b] = lm_dot(lm_column(self->basis, b), x, self->depth);
        lm_add_scaled(x, -weights[b], lm_column(self->basis, b), self->depth);
    }
    return lm_norm(x, self->depth);
}

static double *next_in_basis(const lm_outlook *self) {
    return lm_column(self->basis, self->basis.columns);
}

/* Keeps what is new in the vector that was written there. */
static void grow_basis(lm_outlook *self) {
    double *x = next_in_basis(self), weights[DIRECTIONS], before = lm_norm(x, self->depth);
    take_out_basis(self, x, weights);
    double length = take_out_basis(self, x, weights);
    if (!(length > OUTSIDE * before)) return;
    for (int i = 0; i < self->depth; i++) x[i] /= length;
    self->basis.columns++;
}

/* Takes the column with the greatest finite bound off the list, or returns -1. */
static int likeliest(lm_outlook *self) {
    int best = -1;
    double most = 0;
    for (int j = 0; j < self->columns.columns; j++) {
        if (self->gains[j] > most && self->gains[j] < INFINITY) most = self->gains[best = j];
    }
    if (best >= 0) self->gains[best] = 0;
    return best;
}

/* The directions that the bounds lack, the residual, and the likeliest directions after those. */
static void choose_basis(lm_outlook *self, const lm_qr *qr, const double *y) {
    self->basis.columns = 0;
    for (int i = self->rank; i < qr->rank && self->basis.columns + 1 < DIRECTIONS; i++) {
        direction(qr, i, next_in_basis(self));
        grow_basis(self);
    }
    residual(qr, y, next_in_basis(self));
    grow_basis(self);
    for (int j; self->basis.columns < DIRECTIONS && (j = likeliest(self)) >= 0;) {
        double *x = next_in_basis(self);
        for (int i = 0; i < self->depth; i++)
            x[i] = lm_column(self->columns, j)[i] * self->lengths[j].scale;
        lm_qr_rotate(qr, 0, (lm_panel){x, 0, 1});
        residual(qr, x, x);
        if (lm_norm(x, self->depth) > SLACK) grow_basis(self);
    }
}

static lm_status multiply_strip(void *context, int64_t task, const lm_exec *unused) {
    (void)unused;
    const lm_outlook *self = context;
    /* A triangle's longest strips go first, so that the threads end together. */
    int first = ((self->columns.columns - 1) / STRIP - (int)task) * STRIP;
    int width = (int)lm_min(STRIP, self->columns.columns - first);
    lm_panel out = lm_below(self->products, first);
    lm_panel_clear(out, width);
    /* A column is read on into the next, where the basis has its padding. */
    int rows = (int)lm_padded(self->is_triangle ? first + width : self->depth);
    for (int j = 0; j < width; j += 4) {
        lm_panel few = lm_columns(self->columns, first + j, (int)lm_min(4, width - j));
        const char *pieces[4];
        int ahead = first + j + 8 <= self->columns.columns ? 4 : 0;
        for (int k = 0; k < ahead; k++) pieces[k] = (const char *)lm_column(few, 4 + k);
        lm_kernel->cross(few, self->basis, rows, 1, lm_below(out, j), (lm_ahead){pieces, ahead});
    }
    return LM_OK;
}

/* Sets `along` to the columns' products with `vector`, which choose_basis would cover. */
static lm_status find_products(lm_outlook *self, const lm_qr *qr, const double *y,
                               const lm_exec *exec) {
    int p = self->columns.columns;
    double weights[DIRECTIONS];
    lm_copy(self->rest, self->vector, self->depth);
    if (take_out_basis(self, self->rest, weights) > OUTSIDE * lm_norm(self->vector, self->depth)) {
        choose_basis(self, qr, y);
        self->products.columns = self->basis.columns;
        int64_t tasks = lm_ceil_div(p, STRIP);
        int workers = lm_workers(exec, tasks, (double)DIRECTIONS * p * self->depth);
        lm_exec quiet = lm_quiet(exec);
        LM_TRY(lm_run(&(lm_job){tasks, workers, self, multiply_strip, NULL, {0}}, &quiet));
        lm_copy(self->rest, self->vector, self->depth);
        take_out_basis(self, self->rest, weights);
    }
    lm_kernel->multiply(self->products, (lm_panel){weights, 0, 1}, (int)lm_padded(p), false,
                        (lm_panel){self->along, 0, 1});
    return LM_OK;
}

lm_status lm_outlook_update(lm_outlook *self, const lm_qr *qr, const double *y,
                            const lm_exec *exec) {
    int p = self->columns.columns;
    const lm_lengths *lengths = self->lengths;
    if (self->rank < 0) {
        for (int j = 0; j < p; j++) self->left[j] = lm_square(lengths[j].centred);
        self->rank = 0;
    }
    for (; self->rank < qr->rank; self->rank++) {
        direction(qr, self->rank, self->vector);
        LM_TRY(find_products(self, qr, y, exec));
        for (int j = 0; j < p; j++) self->left[j] -= lm_square(self->along[j] * lengths[j].scale);
    }
    residual(qr, y, self->vector);
    LM_TRY(find_products(self, qr, y, exec));
    /* Scaled columns are shorter than 2. */
    double product_error = 2 * SLACK * lm_norm(self->vector, self->depth);
    double square_error = 8 * SLACK * sqrt(qr->rank + 1);
    for (int j = 0; j < p; j++) {
        double least = self->left[j] - square_error;
        double most = fabs(self->along[j] * lengths[j].scale) + product_error;
        bool underflows = lm_lift(1 / lengths[j].scale) != 1;
        self->gains[j] = least > 0 && !underflows ? most * most / least : INFINITY;
    }
    return LM_OK;
}
