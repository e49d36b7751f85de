/* Tables with a padded row for each level of a factor. */
#include "vector.h"

/* Tables may be far larger than the cache, so a level's row is fetched this many rows early. */
enum { LEVELS_AHEAD = 32 };

INLINE void fetch_level(lm_panel table, int64_t level, int width) {
    const double *row = table.data + level * table.stride;
    __builtin_prefetch(row);
    __builtin_prefetch(row + width - 1);
}

static lm_interval list_levels(const lm_factor *given, lm_span rows, int64_t *restrict levels) {
    const lm_factor factor = *given;
    int64_t most = -1;
    uint64_t least = INT64_MAX; /* unsigned, so that -1 is never the least */
    for (int i = 0; i < rows.count; i++) {
        levels[i] = lm_level_of(&factor, rows.index ? rows.index[i] : rows.first + i);
        most = lm_max(most, levels[i]);
        least = (uint64_t)levels[i] < least ? (uint64_t)levels[i] : least;
    }
    return most < 0 ? (lm_interval){0, 0} : (lm_interval){(int64_t)least, most + 1};
}

static void turn_block(lm_panel block, int rows, double *out) {
    ptrdiff_t width = lm_padded(block.columns);
    for (int i = 0; i < rows; i += LANES) {
        for (int j = 0; j < width; j += LANES) {
            vec tile[LANES];
            UNROLL for (int c = 0; c < LANES; c++) tile[c] =
                j + c < block.columns ? load(lm_column(block, j + c) + i) : (vec){0};
            transpose(tile);
            UNROLL for (int l = 0; l < LANES; l++) store(out + (i + l) * width + j, tile[l]);
        }
    }
}

INLINE void add_terms(const double *terms, int width, const int64_t *levels, int count,
                      int64_t first, lm_panel sums, bool compensated) {
    bool is_large = sums.columns * sums.stride > lm_kernel->cached_doubles / 8;
    for (int i = 0; i < count; i++, terms += width) {
        if (is_large && i + LEVELS_AHEAD < count)
            fetch_level(sums, lm_max(0, levels[i + LEVELS_AHEAD] - first), width);
        if (levels[i] < 0) continue;
        double *high = sums.data + (levels[i] - first) * sums.stride, *low = high + width;
        for (int j = 0; j < width; j += LANES) {
            vec before = load(high + j), term = load(terms + j);
            vec after = before + term, part = after - before;
            store(high + j, after);
            if (compensated)
                store(low + j, load(low + j) + ((before - (after - part)) + (term - part)));
        }
    }
}

static void add_to_levels(const double *terms, int width, const int64_t *levels, int count,
                          int64_t first, lm_panel sums) {
    if (sums.stride > width)
        add_terms(terms, width, levels, count, first, sums, true);
    else if (width == LM_PAD)
        add_terms(terms, LM_PAD, levels, count, first, sums, false);
    else if (width == 2 * LM_PAD)
        add_terms(terms, 2 * LM_PAD, levels, count, first, sums, false);
    else
        add_terms(terms, width, levels, count, first, sums, false);
}

INLINE int64_t or_first(int64_t code, int64_t levels) {
    return (uint64_t)code < (uint64_t)levels ? code : 0;
}

INLINE vec load_up_to(const double *from, int count) {
    return count >= LANES ? load(from) : load_first(from, count);
}

/* Adds the levels' rows to two square tiles, of which the first `width` columns are wanted. */
INLINE void add_levels(lm_panel table, int64_t levels, const int64_t *codes, int width,
                       vec tiles[2][LANES]) {
    UNROLL for (int l = 0; l < LANES; l++) {
        const double *from = table.data + or_first(codes[l], levels) * table.stride;
        tiles[0][l] += load_up_to(from, width);
        if (width > LANES) tiles[1][l] += load_up_to(from + LANES, width - LANES);
    }
}

/* The codes of LANES rows from row i. Past row `end`, the last stands in. */
INLINE const int64_t *codes_of(const int64_t *codes, lm_span rows, int i, int end,
                               int64_t copy[LANES]) {
    if (!rows.index && i + LANES <= end) return codes + rows.first + i;
    for (int l = 0; l < LANES; l++) {
        int64_t row = lm_min(i + l, end - 1);
        copy[l] = codes[rows.index ? rows.index[row] : rows.first + row];
    }
    return copy;
}

/* For a block of up to two vectors' width. */
INLINE void subtract_narrow(lm_panel block, lm_span rows, const lm_effects *effects, int column,
                            const double *shift) {
    int width = block.columns;
    for (int i = 0; i < rows.count; i += LANES) {
        vec tiles[2][LANES];
        UNROLL for (int l = 0; l < LANES; l++) tiles[0][l] = tiles[1][l] = splat(0);
        for (int f = 0; f < effects->count; f++) {
            const lm_factor *factor = &effects->factors[f];
            lm_panel table = lm_below(lm_layer(factor, effects->layer), column);
            int64_t copy[LANES];
            bool is_large = factor->levels * factor->stride > lm_kernel->cached_doubles;
            if (is_large && i + LEVELS_AHEAD < rows.prefetch_end) {
                const int64_t *later =
                    codes_of(factor->codes, rows, i + LEVELS_AHEAD, rows.prefetch_end, copy);
                /* Rows in the order of their levels mostly share one or two. */
                int step = (uint64_t)later[LANES - 1] - (uint64_t)later[0] <= 1 ? LANES - 1 : 1;
                for (int l = 0; l < LANES; l += step)
                    fetch_level(table, or_first(later[l], factor->levels), width);
            }
            add_levels(table, factor->levels, codes_of(factor->codes, rows, i, rows.count, copy),
                       width, tiles);
        }
        mask present = lane_places() < rows.count - i;
        double *x = block.data + i;
        UNROLL for (int t = 0; t < 2; t++) {
            if (t * LANES >= width) break;
            transpose(tiles[t]);
            UNROLL for (int c = 0; c < LANES; c++, x += block.stride) {
                if (t * LANES + c >= width) continue;
                /* The shift comes last, since it may be far smaller than the raw values' rounding.
                 */
                vec left = load(x) - tiles[t][c] - (shift ? shift[t * LANES + c] : 0);
                store(x, choose(present, left, load(x)));
            }
        }
    }
}

static void subtract_levels(lm_panel block, lm_span rows, const lm_effects *effects, int column,
                            const double *shift) {
    for (int j = 0; j < block.columns; j += 2 * LANES) {
        lm_panel part = lm_columns(block, j, (int)lm_min(2 * LANES, block.columns - j));
        /* The same call twice, so that the compiler knows how many tiles there are. */
        if (part.columns > LANES)
            subtract_narrow(part, rows, effects, column + j, shift ? shift + j : NULL);
        else
            subtract_narrow(part, rows, effects, column + j, shift ? shift + j : NULL);
    }
}

/* The sum of the effects of a row's other levels. */
INLINE vec other_effects(const lm_links *links, int64_t row, const double *effects, int factors) {
    vec sum = load(effects + (ptrdiff_t)LM_PAD * links->codes[row]);
    for (int f = 1; f < factors; f++)
        sum += load(effects + (ptrdiff_t)LM_PAD * links->codes[f * links->rows + row]);
    return sum;
}

INLINE void sweep_as(const lm_links *given, int64_t first, int64_t end, lm_sweep tile, int factors,
                     bool weighted) {
    const lm_links copy = *given, *links = &copy; /* which the stores cannot alias */
    for (int64_t level = first; level < end; level++) {
        int64_t start = links->starts[level], stop = links->starts[level + 1];
        for (int v = 0; v < LM_PAD; v += LANES) {
            vec own = tile.sums ? load(tile.sums + level * tile.stride + v) : (vec){0};
            for (int64_t row = start; row < stop; row++) {
                vec others = other_effects(links, row, tile.others + v, factors);
                own -= weighted ? links->weights[row] * others : others;
            }
            own *= links->units[level];
            if (tile.effects) store(tile.effects + level * tile.stride + v, own);
            for (int64_t row = start; tile.fitted && row < stop; row++) {
                vec fitted = own + other_effects(links, row, tile.others + v, factors);
                if (weighted) fitted *= links->weights[row];
                for (int f = 0; f < factors; f++) {
                    double *sum =
                        tile.fitted + (ptrdiff_t)LM_PAD * links->codes[f * links->rows + row] + v;
                    store(sum, load(sum) + fitted);
                }
            }
        }
    }
}

INLINE void sweep_with(const lm_links *links, int64_t first, int64_t end, lm_sweep tile,
                       int factors) {
    if (links->weights)
        sweep_as(links, first, end, tile, factors, true);
    else
        sweep_as(links, first, end, tile, factors, false);
}

static void sweep_links(const lm_links *links, int64_t first, int64_t end, lm_sweep tile) {
    switch (links->factors) {
    case 1: sweep_with(links, first, end, tile, 1); break;
    case 2: sweep_with(links, first, end, tile, 2); break;
    default: sweep_with(links, first, end, tile, links->factors);
    }
}
