/* Many responses, a lane each. A panel's rows are responses, so no sum crosses the lanes, and none
 * depends on a response's neighbours. */
#include "vector.h"

INLINE mask is_gap(vec v) {
    return (mask)(v != v);
}

INLINE vec unless(mask m, vec v) {
    return (vec)(~m & (mask)v);
}

INLINE void add_to(double *sum, vec v) {
    store(sum, load(sum) + v);
}

/* ---- Weighing ---- */

static void rough_means(lm_panel y, lm_panel weights, int rows, const double *shares,
                        double *means) {
    for (int row = 0; row < rows; row += LANES) {
        vec total = {0}, sum = {0};
        for (int i = 0; i < y.columns; i++) {
            vec value = load(lm_column(y, i) + row), share = splat(shares[i]);
            if (weights.data) share *= load(lm_column(weights, i) + row);
            mask gap = is_gap(value * share);
            total += unless(gap, share);
            sum += unless(gap, value * share);
        }
        store(means + row, unless((mask)(total == 0), sum / total));
    }
}

/* `height` vectors from `row`, of a stretch of columns from `first`. */
INLINE void deviate_tile(const lm_deviations *job, int row, int first, int height, bool gaps,
                         bool weighted, bool rooted) {
    vec shift[TILE], squares[TILE] = {{0}};
    UNROLL for (int k = 0; k < height; k++) shift[k] =
        job->shift ? load(job->shift + row + k * LANES) : splat(0);
    for (int i = first; i < lm_min(job->y.columns, first + LM_STRETCH); i++) {
        double root = rooted ? job->roots[i] : 1;
        UNROLL for (int k = 0; k < height; k++) {
            int at = row + k * LANES;
            vec y = load(lm_column(job->y, i) + at), z = (y - shift[k]) * root;
            if (gaps || weighted) z = unless(is_gap(y), z);
            if (gaps) store(lm_column(job->gaps, i) + at, unless(~is_gap(y), splat(1)));
            vec weighed = z;
            if (weighted) {
                vec weight = load(lm_column(job->weights, i) + at);
                weighed *= unless(is_gap(weight), weight);
            }
            squares[k] += weighed * z;
            store(lm_column(job->out, i) + at, weighed);
        }
    }
    if (!job->squares) return;
    UNROLL for (int k = 0; k < height; k++) add_to(job->squares + row + k * LANES, squares[k]);
}

INLINE void deviate_as(const lm_deviations *given, bool gaps, bool weighted, bool rooted) {
    const lm_deviations job = *given; /* which the stores cannot alias */
    for (int first = 0; first < job.y.columns; first += LM_STRETCH) {
        int row = 0;
        for (; row + TILE * LANES <= job.rows; row += TILE * LANES)
            deviate_tile(&job, row, first, TILE, gaps, weighted, rooted);
        for (; row < job.rows; row += LANES)
            deviate_tile(&job, row, first, 1, gaps, weighted, rooted);
    }
}

static void deviate(const lm_deviations *job) {
    if (job->weights.data)
        deviate_as(job, false, true, job->roots);
    else if (job->gaps.data)
        deviate_as(job, true, false, job->roots);
    else if (job->roots)
        deviate_as(job, false, false, true);
    else
        deviate_as(job, false, false, false);
}

static void count_weights(lm_panel y, lm_panel weights, int rows, lm_panel shares, lm_panel out,
                          lm_panel counts, double *largest) {
    const int64_t fraction = ((int64_t)1 << 52) - 1, bias = 1023;
    const double *repeats = lm_column(shares, LM_NOBS), *kept = lm_column(shares, LM_DROPPED);
    for (int first = 0; first < y.columns; first += LM_STRETCH) {
        int end = (int)lm_min(y.columns, first + LM_STRETCH);
        for (int row = 0; row < rows; row += LANES) {
            vec sums[LM_COUNTS] = {{0}}, mantissas = splat(1), most = load(largest + row);
            mask exponents = {0}, bad = {0};
            for (int i = first; i < end; i++) {
                vec weight = load(lm_column(weights, i) + row);
                mask gap = is_gap(weight) | is_gap(load(lm_column(y, i) + row));
                bad |= (mask)(weight < 0x1p-1022) & (mask)(weight != 0);
                bad |= (mask)(weight == INFINITY);
                weight = repeats[i] > 0 ? unless(gap, weight) : splat(0);
                store(lm_column(out, i) + row, weight);
                most = larger(weight, most);
                mask positive = (mask)(weight > 0);
                sums[LM_NOBS] += unless(~positive, splat(repeats[i]));
                sums[LM_DROPPED] += unless(~gap, splat(kept[i]));
                sums[LM_WEIGHT] += weight * repeats[i];
                weight = choose(positive, weight, splat(1));
                exponents += ((mask)weight >> 52) - bias;
                mantissas *= (vec)(((mask)weight & fraction) | (mask)splat(1));
                for (int l = 0; repeats[i] > 1 && l < LANES; l++)
                    lm_column(counts, LM_LOG_WEIGHT)[row + l] += (repeats[i] - 1) * log(weight[l]);
            }
            for (int l = 0; l < LANES; l++)
                sums[LM_LOG_WEIGHT][l] = log(mantissas[l]) + (double)exponents[l] * log(2);
            for (int c = 0; c < LM_COUNTS; c++) add_to(lm_column(counts, c) + row, sums[c]);
            store(largest + row, choose(bad, splat(INFINITY), most));
        }
    }
}

/* ---- Products ---- */

static void pair_products(lm_panel x, int rows, lm_panel out) {
    for (int j = 0, pair = 0; j < x.columns; j++) {
        for (int k = j; k < x.columns; k++, pair++) {
            for (int i = 0; i < rows; i += LANES)
                store(lm_column(out, pair) + i,
                      load(lm_column(x, j) + i) * load(lm_column(x, k) + i));
        }
    }
}

/* A place in the memory that is being fetched, and how many lines to go on by at each step. */
typedef struct {
    const char **piece, **last;
    int byte, bytes, pace;
} fetcher;

INLINE fetcher fetch_in(int64_t steps, lm_fetch what) {
    int64_t lines = what.ahead.count * lm_ceil_div(what.bytes, LM_LINE);
    if (lines == 0 || steps == 0) return (fetcher){0};
    const char **first = what.ahead.pieces;
    return (fetcher){first, first + what.ahead.count - 1, 0, what.bytes,
                     (int)lm_ceil_div(lines, steps)};
}

INLINE void fetch_some(fetcher *at) {
    for (int line = 0; line < at->pace; line++) {
        __builtin_prefetch(*at->piece + at->byte, 0, 2);
        at->byte += LM_LINE;
        if (at->byte < at->bytes) continue;
        at->byte = 0;
        if (at->piece++ == at->last) at->pace = 0;
    }
}

/* `height` vectors of rows by `width` columns, from the corner of each panel. */
INLINE void add_tile(lm_panel a, lm_panel b, lm_panel out, fetcher *ahead, int height, int width) {
    vec sums[4][TILE] = {{{0}}};
    for (int i = 0; i < a.columns; i++) {
        vec x[TILE];
        fetch_some(ahead);
        UNROLL for (int k = 0; k < height; k++) x[k] = held(load(lm_column(a, i) + k * LANES));
        UNROLL for (int c = 0; c < width; c++) {
            UNROLL for (int k = 0; k < height; k++) sums[c][k] += x[k] * lm_column(b, c)[i];
        }
    }
    UNROLL for (int c = 0; c < width; c++) {
        UNROLL for (int k = 0; k < height; k++) add_to(lm_column(out, c) + k * LANES, sums[c][k]);
    }
}

INLINE void add_tiles(lm_panel a, lm_panel b, lm_panel out, fetcher *ahead, int height) {
    for (int j = 0; j < out.columns; j += 4) {
        lm_panel from = lm_columns(b, j, 4), to = lm_columns(out, j, 4);
        switch (out.columns - j) {
        case 1: add_tile(a, from, to, ahead, height, 1); break;
        case 2: add_tile(a, from, to, ahead, height, 2); break;
        case 3: add_tile(a, from, to, ahead, height, 3); break;
        default: add_tile(a, from, to, ahead, height, 4);
        }
    }
}

static void add_products(lm_panel a, lm_panel b, int rows, lm_panel out, lm_fetch fetch) {
    int64_t steps = lm_ceil_div(rows, TILE * LANES) * lm_ceil_div(out.columns, 4) * a.columns;
    fetcher at = fetch_in(steps, fetch);
    for (int first = 0; first < a.columns; first += LM_STRETCH) {
        lm_panel left = lm_columns(a, first, (int)lm_min(LM_STRETCH, a.columns - first));
        lm_panel right = lm_below(b, first);
        int row = 0;
        for (; row + TILE * LANES <= rows; row += TILE * LANES)
            add_tiles(lm_below(left, row), right, lm_below(out, row), &at, TILE);
        for (; row < rows; row += LANES)
            add_tiles(lm_below(left, row), right, lm_below(out, row), &at, 1);
    }
}

INLINE void add_sparse_tile(const vec *values, const int *places, int count, lm_panel b,
                            lm_panel out, int width) {
    vec sums[8] = {{0}};
    for (int i = 0; i < count; i++) {
        UNROLL for (int c = 0; c < width; c++) sums[c] += values[i] * lm_column(b, c)[places[i]];
    }
    UNROLL for (int c = 0; c < width; c++) add_to(lm_column(out, c), sums[c]);
}

static void add_sparse_products(lm_panel a, lm_panel b, int rows, lm_panel out) {
    for (int first = 0; first < a.columns; first += LM_STRETCH) {
        int end = (int)lm_min(a.columns, first + LM_STRETCH);
        for (int row = 0; row < rows; row += LANES) {
            vec values[LM_STRETCH];
            int places[LM_STRETCH], count = 0, j = 0;
            for (int i = first; i < end; i++) {
                vec value = values[count] = load(lm_column(a, i) + row);
                places[count] = i;
                count += bits_of((mask)(value != 0)) != 0;
            }
            if (count == 0) continue;
            lm_panel to = lm_below(out, row);
            for (; j + 8 <= out.columns; j += 8)
                add_sparse_tile(values, places, count, lm_columns(b, j, 8), lm_columns(to, j, 8),
                                8);
            for (; j < out.columns; j++)
                add_sparse_tile(values, places, count, lm_columns(b, j, 1), lm_columns(to, j, 1),
                                1);
        }
    }
}

/* ---- Triangles ---- */

/* Factors one vector of Gram matrices into `root`, by rows, with reciprocals on its diagonal. */
INLINE void factor_vector(lm_panel gram, int size, vec *root) {
    for (int i = 0; i < size; i++) {
        vec unit = {0};
        for (int j = i; j < size; j++) {
            double *entry = lm_column(gram, lm_pair(size, i, j));
            vec rest = load(entry);
            for (int l = 0; l < i; l++) rest -= root[l * size + i] * root[l * size + j];
            rest = j == i ? root_of(rest) : rest * unit;
            store(entry, rest);
            if (j == i) rest = unit = 1 / rest;
            root[i * size + j] = rest;
        }
    }
}

static void unfold_pairs(lm_panel pairs, int size, int rows, lm_panel out) {
    for (int i = 0; i < size; i++) {
        for (int j = 0; j < size; j++) {
            const double *from =
                lm_column(pairs, i < j ? lm_pair(size, i, j) : lm_pair(size, j, i));
            double *to = lm_column(out, i * size + j);
            int row = 0;
            for (; row + LANES <= rows; row += LANES) store(to + row, held(load(from + row)));
            if (row < rows) store_first(to + row, load(from + row), rows - row);
        }
    }
}

static void factor_lanes(lm_panel gram, int size, int rows, lm_panel inverse, double *scratch) {
    vec *root = (vec *)scratch, *x = root + size * size;
    for (int row = 0; row < rows; row += LANES) {
        factor_vector(lm_below(gram, row), size, root);
        for (int i = 0; i < size; i++) { /* x is row i of the root's inverse */
            x[i] = root[i * size + i];
            vec squares = x[i] * x[i];
            for (int j = i + 1; j < size; j++) {
                vec sum = {0};
                for (int l = i; l < j; l++) sum -= x[l] * root[l * size + j];
                x[j] = sum * root[j * size + j];
                squares += x[j] * x[j];
            }
            store(lm_column(inverse, i) + row, squares);
        }
    }
}

static void substitute_lanes(lm_panel root, bool transposed, int rows, lm_panel x) {
    int size = x.columns;
    for (int step = 0; step < size; step++) {
        int i = transposed ? step : size - 1 - step;
        int first = transposed ? 0 : i + 1, end = transposed ? i : size;
        for (int row = 0; row < rows; row += LANES) {
            vec rest = load(lm_column(x, i) + row);
            for (int j = first; j < end; j++) {
                int pair = transposed ? lm_pair(size, j, i) : lm_pair(size, i, j);
                rest -= load(lm_column(root, pair) + row) * load(lm_column(x, j) + row);
            }
            store(lm_column(x, i) + row, rest / load(lm_column(root, lm_pair(size, i, i)) + row));
        }
    }
}
