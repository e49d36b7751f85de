/* Many responses' scores, a lane each. */
#include "vector.h"

/* `height` vectors from `row`, of `width` columns from `first`. */
INLINE void residual_tile(const lm_residuals *job, int row, int first, int height, int width) {
    vec sums[4][TILE];
    const double *roots = job->design.data + first;
    UNROLL for (int k = 0; k < height; k++) {
        int at = row + k * LANES;
        vec centre = load(job->centres + at);
        UNROLL for (int c = 0; c < width; c++) sums[c][k] =
            (load(lm_column(job->y, first + c) + at) - centre) * roots[c];
    }
    for (int j = 0; j < job->slopes.columns; j++) {
        const double *x = lm_column(job->design, j) + first;
        UNROLL for (int k = 0; k < height; k++) {
            vec slope = held(load(lm_column(job->slopes, j) + row + k * LANES));
            UNROLL for (int c = 0; c < width; c++) sums[c][k] -= slope * x[c];
        }
    }
    UNROLL for (int k = 0; k < height; k++) {
        int at = row + k * LANES;
        vec scale = load(job->scales + at);
        UNROLL for (int c = 0; c < width; c++) {
            vec residual = sums[c][k] * scale;
            store(lm_column(job->out, first + c) + at,
                  job->squared ? residual * residual : residual);
        }
    }
}

INLINE void residual_columns(const lm_residuals *job, int first, int width) {
    int row = 0;
    for (; row + TILE * LANES <= job->rows; row += TILE * LANES)
        residual_tile(job, row, first, TILE, width);
    for (; row < job->rows; row += LANES) residual_tile(job, row, first, 1, width);
}

static void residual_lanes(const lm_residuals *given) {
    const lm_residuals job = *given; /* which the stores cannot alias */
    int first = 0;
    for (; first + 4 <= job.y.columns; first += 4) residual_columns(&job, first, 4);
    for (; first < job.y.columns; first++) residual_columns(&job, first, 1);
}

static void add_scores(lm_panel residuals, lm_panel coordinates, int rows, const int64_t *places,
                       lm_panel terms, lm_fetch fetch) {
    int size = coordinates.columns;
    fetcher ahead = fetch_in((int64_t)residuals.columns * size, fetch);
    for (int i = 0; i < residuals.columns; i++) {
        const double *residual = lm_column(residuals, i);
        for (int j = 0; j < size && places[i] >= 0; j++) {
            double *term = terms.data + (places[i] * size + j) * terms.stride;
            double coordinate = lm_column(coordinates, j)[i];
            fetch_some(&ahead);
            for (int row = 0; row < rows; row += LANES)
                add_to(term + row, load(residual + row) * coordinate);
        }
    }
}

/* For one vector of responses, from `row`: each moving sum, `stride` vectors after the last. */
INLINE void move_sums(const lm_moving_sums *job, int row, vec *sums, ptrdiff_t stride) {
    for (int j = 0; j < job->size; j++) {
        const double *terms = lm_column(job->terms, j) + row;
        ptrdiff_t step = job->size * job->terms.stride;
        if (!job->running.data) {
            for (int i = 0; i < job->count; i++)
                sums[i * stride + j] = load(terms + job->entering[i] * step);
            continue;
        }
        vec sum = load(lm_column(job->running, j) + row);
        for (int i = 0; i < job->count; i++) {
            vec change = job->entering[i] < 0 ? splat(0) : load(terms + job->entering[i] * step);
            if (job->leaving[i] >= 0) change -= load(terms + job->leaving[i] * step);
            sums[i * stride + j] = sum += change;
        }
        store(lm_column(job->running, j) + row, sum);
    }
}

/* Entries i .. i + 4 by j .. j + TILE of their cross product. */
INLINE void cross_sums(const lm_moving_sums *job, int row, const vec *sums, ptrdiff_t stride, int i,
                       int j) {
    vec products[4][TILE] = {{{0}}};
    for (int run = 0; run < job->count; run++, sums += stride) {
        vec right[TILE];
        UNROLL for (int b = 0; b < TILE; b++) right[b] = held(sums[j + b]);
        UNROLL for (int a = 0; a < 4; a++) {
            vec left = held(sums[i + a]);
            UNROLL for (int b = 0; b < TILE; b++) products[a][b] += left * right[b];
        }
    }
    UNROLL for (int a = 0; a < 4; a++) {
        UNROLL for (int b = 0; b < TILE; b++) {
            if (i + a <= j + b && j + b < job->size)
                add_to(lm_column(job->out, lm_pair(job->size, i + a, j + b)) + row, products[a][b]);
        }
    }
}

static void add_moving_sums(const lm_moving_sums *job, double *scratch) {
    ptrdiff_t stride = lm_padded(job->size);
    for (int row = 0; row < job->rows; row += LANES) {
        move_sums(job, row, (vec *)scratch, stride);
        for (int i = 0; job->out.data && i < job->size; i += 4) {
            for (int j = i; j < job->size; j += TILE)
                cross_sums(job, row, (vec *)scratch, stride, i, j);
        }
    }
}
