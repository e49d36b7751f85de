/* Moments of columns that include a factor's, from the moments within its levels and their means.
 *
 * The rows' cross product is that of their deviations from their levels' means, plus that of the
 * means, so each level adds one row to the root. If the levels that have dummies are merged from
 * the last to the first, each one's row is 0 in all the earlier dummies. Once it has been rotated
 * into the rows of the columns before the factor's, what is left of it is the triangle's row for
 * its dummy. Only rotations and merges of means are used, so this is as stable as QR. */
#include "moments.h"
#include "parallel.h"

/* So many levels share each row of the triangle while it is in cache. */
enum { DUMMY_BAND = 16, CONTRAST_BAND = 64 };

typedef struct {
    const lm_level_means *levels;
    lm_moments out;
    double *hi, *lo; /* a level's means, in all the columns */
    /* These hold rows of the root, each as a column. */
    lm_panel top;  /* those of the columns before the factor's */
    lm_panel band; /* those of some levels */
    lm_panel block;
} state;

/* Where one of the other columns stands among them all. */
static int place_of(const lm_level_means *levels, int j) {
    return j < levels->first ? j : j + levels->width;
}

/* Merges a level, whose contrasts are in s->hi already. */
static void merge_level(state *s, int64_t level, lm_panel row) {
    const lm_level_means *levels = s->levels;
    int others = s->out.root.columns - levels->width;
    for (int j = 0; j < others; j++) {
        s->hi[place_of(levels, j)] = levels->hi[level * others + j];
        s->lo[place_of(levels, j)] = levels->lo[level * others + j];
    }
    double counts[LM_COUNTS] = {[LM_WEIGHT] = levels->weights[level]};
    lm_merge_means(s->out, counts, s->hi, s->lo, row);
}

static void start_from(state *s, lm_panel within) {
    const lm_level_means *levels = s->levels;
    for (int j = 0; j < within.columns; j++) {
        int place = place_of(levels, j);
        for (int i = 0; i <= j; i++) {
            double *to = i < levels->first ? lm_column(s->top, i) + place
                                           : lm_column(s->out.root, place) + place_of(levels, i);
            *to = lm_column(within, j)[i];
        }
    }
}

/* Zeroes row[i] against top[i]. Both are 0 from the factor's first column up to `dummy`. */
static void eliminate(const state *s, int i, double *row, int dummy) {
    double *top = lm_column(s->top, i);
    if (row[i] == 0) return;
    double lift = lm_lift(lm_greater(fabs(top[i]), fabs(row[i])));
    double length = hypot(top[i] * lift, row[i] * lift);
    double cosine = top[i] * lift / length, sine = row[i] * lift / length;
    top[i] = length / lift;
    lm_kernel->rotate(top + i + 1, row + i + 1, s->levels->first - i - 1, cosine, sine);
    lm_kernel->rotate(top + dummy, row + dummy, s->out.root.columns - dummy, cosine, sine);
}

/* Writes the rows of a triangle from row `first`. */
static void store_rows(lm_panel rows, int first, lm_panel root) {
    for (int j = first; j < root.columns; j++) {
        double *to = lm_column(root, j) + first;
        for (int i = 0; i < lm_min(rows.columns, j - first + 1); i++) to[i] = lm_column(rows, i)[j];
    }
}

static lm_status add_dummies(state *s, const lm_exec *exec) {
    int first = s->levels->first, m = s->out.root.columns;
    for (int end = s->levels->width, start; end > 0; end = start) {
        LM_TRY(lm_check(exec));
        start = (int)lm_max(0, end - DUMMY_BAND);
        for (int l = end - 1; l >= start; l--) {
            s->hi[first + l] = 1;
            merge_level(s, l, (lm_panel){lm_column(s->band, l - start), 1, m});
            s->hi[first + l] = 0;
        }
        for (int i = 0; i < first; i++) {
            for (int l = end - 1; l >= start; l--)
                eliminate(s, i, lm_column(s->band, l - start), first + l);
        }
        store_rows(lm_columns(s->band, 0, end - start), first + start, s->out.root);
    }
    store_rows(s->top, 0, s->out.root);
    return LM_OK;
}

static lm_status add_contrasts(state *s, const lm_exec *exec) {
    const lm_level_means *levels = s->levels;
    int width = levels->width;
    for (int64_t start = width; start < levels->count; start += CONTRAST_BAND) {
        LM_TRY(lm_check(exec));
        int count = (int)lm_min(CONTRAST_BAND, levels->count - start), rows = (int)lm_padded(count);
        lm_panel_clear(s->block, rows);
        for (int i = 0; i < count; i++) {
            lm_copy(s->hi + levels->first, levels->contrasts + (start + i - width) * width, width);
            merge_level(s, start + i, lm_below(s->block, i));
        }
        lm_kernel->update_qr(s->out.root, s->block, rows);
    }
    return LM_OK;
}

lm_status lm_add_levels(const lm_batch *within, const lm_level_means *levels, const lm_batch *out,
                        const lm_exec *exec) {
    int64_t m = out->columns, stride = CONTRAST_BAND | LM_PAD;
    lm_moments deviations = lm_moments_at(within->data, within->columns, within->depth);
    lm_arena arena = {0};
    state s = {
        .levels = levels,
        .out = lm_moments_at(out->data, out->columns, out->depth),
        .hi = lm_zeros(&arena, m),
        .lo = lm_zeros(&arena, m),
        .top = {lm_zeros(&arena, m * levels->first), m, levels->first},
        .band = {lm_doubles(&arena, m * DUMMY_BAND), m, DUMMY_BAND},
        .block = {lm_doubles(&arena, m * stride), stride, out->columns},
    };
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);
    start_from(&s, deviations.root);
    lm_status status = add_dummies(&s, exec);
    if (status == LM_OK) status = add_contrasts(&s, exec);
    lm_copy(s.out.counts, deviations.counts, LM_COUNTS);
    if (status == LM_OK && !lm_moments_is_finite(s.out)) status = LM_OVERFLOW;
    return lm_release(&arena, status);
}
