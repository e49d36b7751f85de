/* Householder updates of moments. With weights Wa and Wb, and means that differ by d, the root of
 * two sets of rows is the triangle of [Ra; Rb; sqrt(Wa Wb / (Wa + Wb)) d']. */
#include "moments.h"

#include "blocked.h"
#include "parallel.h"

static int64_t size_of(lm_moments moments) {
    return lm_record_size(moments.root.columns, (int)moments.root.stride);
}

lm_moments lm_moments_new(lm_arena *arena, int columns, int depth) {
    double *record = lm_zeros(arena, lm_record_size(columns, depth));
    return record ? lm_moments_at(record, columns, depth) : (lm_moments){0};
}

void lm_moments_clear(lm_moments moments) {
    lm_zero(moments.counts, size_of(moments));
}

void lm_moments_copy(lm_moments to, lm_moments from) {
    lm_copy(to.counts, from.counts, size_of(from));
}

bool lm_moments_is_finite(lm_moments moments) {
    return lm_norm(moments.counts, size_of(moments)) < LM_LARGEST_NORM;
}

void lm_record_copy(ptrdiff_t m, ptrdiff_t depth, double *to, ptrdiff_t to_step, const double *from,
                    ptrdiff_t from_step) {
    ptrdiff_t root = LM_COUNTS + 2 * m;
    for (ptrdiff_t e = 0; e < root; e++) to[e * to_step] = from[e * from_step];
    for (ptrdiff_t j = 0; j < m; j++, root += depth) {
        for (ptrdiff_t e = root; e < root + (depth == m ? j + 1 : depth); e++)
            to[e * to_step] = from[e * from_step];
    }
}

lm_moments lm_member_buffer(lm_arena *arena, const lm_batch *batch) {
    return batch->members == 1 ? lm_moments_at(batch->data, batch->columns, batch->depth)
                               : lm_moments_new(arena, batch->columns, batch->depth);
}

void lm_member_get(const lm_batch *batch, int64_t member, lm_moments buffer) {
    if (batch->members > 1)
        lm_record_copy(batch->columns, batch->depth, buffer.counts, 1, batch->data + member,
                       batch->members);
}

void lm_member_put(const lm_batch *batch, int64_t member, lm_moments buffer) {
    if (batch->members > 1)
        lm_record_copy(batch->columns, batch->depth, batch->data + member, batch->members,
                       buffer.counts, 1);
}

lm_workspace lm_workspace_new(lm_arena *arena, int columns, int capacity) {
    double *hi = lm_doubles(arena, 2 * (int64_t)columns);
    return (lm_workspace){lm_block_new(arena, columns, capacity), hi, hi ? hi + columns : NULL};
}

void lm_merge_means(lm_moments self, const double *counts, const double *hi, const double *lo,
                    lm_panel row) {
    double ours = self.counts[LM_WEIGHT], theirs = counts[LM_WEIGHT];
    for (int c = 0; c < LM_COUNTS; c++) self.counts[c] += counts[c];
    double total = ours + theirs, share = total > 0 ? lm_lesser(ours, theirs) / total : 0;
    double scale = sqrt(share * lm_greater(ours, theirs));
    for (int j = 0; j < row.columns; j++) {
        double gap = (hi[j] - self.hi[j]) + (lo[j] - self.lo[j]);
        *lm_column(row, j) = scale * gap;
        /* Stepping from the heavier side's mean keeps the step, and so its error, small. */
        double high = ours < theirs ? hi[j] : self.hi[j], low = ours < theirs ? lo[j] : self.lo[j];
        lm_add_exactly(&high, &low, (ours < theirs ? -share : share) * gap);
        self.lo[j] = 0;
        lm_add_exactly(&high, &self.lo[j], low);
        self.hi[j] = high;
    }
}

void lm_moments_add_block(lm_moments self, lm_workspace *space) {
    lm_block *block = &space->block;
    double weight = block->counts[LM_WEIGHT];
    if (weight == 0) {
        self.counts[LM_DROPPED] += block->counts[LM_DROPPED];
        return;
    }
    lm_panel data = lm_block_data(block);
    lm_kernel->centre(data, block->padded, block->panel.data, weight, space->hi, space->lo);
    int padded = block->padded;
    if (block->count == padded && self.counts[LM_WEIGHT] > 0) {
        lm_panel_clear(lm_below(data, padded), LM_PAD);
        padded += LM_PAD;
    }
    lm_merge_means(self, block->counts, space->hi, space->lo, lm_below(data, block->count));
    lm_kernel->update_qr(self.root, data, padded);
}

lm_status lm_moments_add_rows(lm_moments self, const lm_rows *rows, int64_t first, int64_t end,
                              lm_workspace *space, const lm_exec *exec) {
    for (int64_t row = first; row < end; row += space->block.count) {
        if (row > first) LM_TRY(lm_check(exec));
        LM_TRY(lm_block_load(&space->block, rows, row, end, NULL, true));
        lm_moments_add_block(self, space);
    }
    return LM_OK;
}

/* Stacks the rows so that the zeros of any triangle come at the feet of the columns. */
static lm_status add_by_blocks(lm_panel root, lm_panel other, const int64_t *picks,
                               const double *top, const lm_exec *exec) {
    int m = root.columns, depth = (int)other.stride, extra = top != NULL;
    int ours = lm_norm(root.data, (int64_t)m * m) == 0 && depth + extra >= m ? 0 : m;
    bool interleave = ours && !picks && depth == m;
    lm_arena arena = {0};
    lm_panel stack = lm_panel_new(&arena, extra + depth + ours, m);
    if (arena.failed) return lm_release(&arena, LM_NO_MEMORY);
    for (int j = 0; j < m; j++) {
        const double *own = lm_column(root, j),
                     *theirs = lm_column(other, picks ? (int)picks[j] : j);
        double *to = lm_column(stack, j) + extra;
        if (extra) to[-1] = top[j];
        if (interleave) {
            for (int i = 0; i < m; i++) to[2 * i] = own[i], to[2 * i + 1] = theirs[i];
        } else {
            lm_copy(to, theirs, depth);
            lm_copy(to + depth, own, ours);
        }
    }
    return lm_release(&arena, lm_triangle_of(stack, extra + depth + ours, root, exec));
}

lm_status lm_root_add(lm_panel root, lm_panel other, const int64_t *picks, const double *top,
                      lm_workspace *space, const lm_exec *exec) {
    int m = root.columns, depth = (int)other.stride, extra = top != NULL;
    if (m >= 2 * LM_BLOCKED_COLUMNS && depth >= LM_BLOCKED_COLUMNS / 2)
        return add_by_blocks(root, other, picks, top, exec);
    lm_panel data = lm_columns(space->block.panel, 1, m);
    for (int first = 0; first < depth || extra; first += space->block.capacity, extra = 0) {
        if (first > 0) LM_TRY(lm_check(exec));
        int count = (int)lm_min(space->block.capacity, depth - first);
        int padded = (int)lm_padded(count + extra);
        /* These rows of a triangle are 0 to the left of column `first`. */
        int skip = !picks && depth == m ? first : 0;
        for (int j = skip; j < m; j++) {
            double *to = lm_column(data, j);
            lm_zero(to + padded - LM_PAD, LM_PAD);
            lm_copy(to, lm_column(other, picks ? (int)picks[j] : j) + first, count);
            if (extra) to[count] = top[j];
        }
        lm_kernel->update_qr(lm_below(lm_columns(root, skip, m - skip), skip),
                             lm_columns(data, skip, m - skip), padded);
    }
    return LM_OK;
}

lm_status lm_moments_merge(lm_moments self, lm_moments other, lm_workspace *space,
                           const lm_exec *exec) {
    int m = self.root.columns;
    bool fresh = self.counts[LM_WEIGHT] == 0;
    lm_merge_means(self, other.counts, other.hi, other.lo, (lm_panel){space->hi, 1, m});
    if (other.counts[LM_WEIGHT] == 0) return LM_OK;
    if (fresh && other.root.stride == m) {
        lm_copy(self.root.data, other.root.data, (int64_t)m * m);
        return LM_OK;
    }
    return lm_root_add(self.root, other.root, NULL, space->hi, space, exec);
}
