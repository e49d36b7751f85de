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
            vec before = load(high + j), term = load(terms + j), after = before + term;
            store(high + j, after);
            if (compensated) store(low + j, load(low + j) + lost_in_sum(before, term, after));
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

/* Effects are summed a patch at a time, row by row, and then turned to be subtracted. */
enum { PATCH_ROWS = 64, PATCH_WIDTH = 2 * LANES };

/* A row with no level has level 0's. */
INLINE int64_t level_or_first(const lm_factor *factor, lm_span rows, int i) {
    int64_t code = factor->codes[rows.index ? rows.index[i] : rows.first + i];
    return (uint64_t)code < (uint64_t)factor->levels ? code : 0;
}

/* Puts in a patch, or adds to it, the first `width` effects of each row's level. */
INLINE void gather_effects(lm_factor factor, lm_panel table, lm_span rows, int width, bool add,
                           vec *sums) {
    bool is_large = factor.levels * factor.stride > lm_kernel->cached_doubles;
    int fetched = is_large ? rows.prefetch_end - LEVELS_AHEAD : 0;
    for (int i = 0; i < rows.count; i++) {
        if (i < fetched) fetch_level(table, level_or_first(&factor, rows, i + LEVELS_AHEAD), width);
        const double *from = table.data + level_or_first(&factor, rows, i) * table.stride;
        vec first = load_some(from, width);
        vec second = width > LANES ? load_some(from + LANES, width - LANES) : splat(0);
        sums[2 * i] = add ? sums[2 * i] + first : first;
        sums[2 * i + 1] = add ? sums[2 * i + 1] + second : second;
    }
}

/* For `count` <= LANES rows of a tile. The shift comes last, since it may be far smaller than the
 * rounding of the raw values. */
INLINE void subtract_tile(lm_panel block, const vec *sums, const double *shift, int count) {
    vec tile[LANES];
    UNROLL for (int l = 0; l < LANES; l++) tile[l] = l < count ? sums[2 * l] : splat(0);
    transpose(tile);
    double *x = block.data;
    UNROLL for (int c = 0; c < LANES; c++) {
        if (c >= block.columns) break;
        vec left = load(x) - tile[c] - shift[c];
        if (count == LANES)
            store(x, left);
        else
            store_first(x, left, count);
        x += block.stride;
    }
}

static void subtract_patch(lm_panel block, lm_span rows, const lm_effects *effects, int column,
                           const double *shift) {
    vec sums[2 * PATCH_ROWS];
    for (int f = 0; f < effects->count; f++) {
        lm_factor factor = effects->factors[f];
        lm_panel table = lm_below(lm_layer(&factor, effects->layer), column);
        if (rows.index)
            gather_effects(factor, table, rows, block.columns, f > 0, sums);
        else if (f == 0)
            gather_effects(factor, table, rows, block.columns, false, sums);
        else
            gather_effects(factor, table, rows, block.columns, true, sums);
    }
    for (int j = 0; j < block.columns; j += LANES) {
        lm_panel part = lm_columns(block, j, block.columns - j);
        int i = 0;
        for (; i + LANES <= rows.count; i += LANES)
            subtract_tile(lm_below(part, i), sums + 2 * i + j / LANES, shift + j, LANES);
        if (i < rows.count)
            subtract_tile(lm_below(part, i), sums + 2 * i + j / LANES, shift + j, rows.count - i);
    }
}

static void subtract_levels(lm_panel block, lm_span rows, const lm_effects *effects, int column,
                            const double *shift) {
    static const double no_shift[PATCH_WIDTH];
    for (int i = 0; i < rows.count; i += PATCH_ROWS) {
        lm_span some = {rows.first + i, rows.index ? rows.index + i : NULL,
                        (int)lm_min(PATCH_ROWS, rows.count - i), rows.prefetch_end - i};
        for (int j = 0; j < block.columns; j += PATCH_WIDTH) {
            lm_panel part = lm_columns(block, j, (int)lm_min(PATCH_WIDTH, block.columns - j));
            subtract_patch(lm_below(part, i), some, effects, column + j,
                           shift ? shift + j : no_shift);
        }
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
