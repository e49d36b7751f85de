#include "mapped.h"

/* Outputs go in groups, each of which skips the zeros under a triangular matrix. */
enum { GROUP = 4 };

lm_panel lm_mapped_panel(lm_arena *arena, const lm_mapped *self, int columns) {
    ptrdiff_t stride = self->block.panel.stride;
    return (lm_panel){lm_doubles(arena, stride * columns), stride, columns};
}

lm_mapped lm_mapped_sized(lm_arena *arena, lm_mapped_shape shape, int capacity) {
    int inputs = shape.columns + 1;
    lm_mapped self = {
        .matrix = {NULL, inputs, shape.outputs},
        .block = lm_block_new(arena, shape.columns, (int)lm_max(1, lm_min(capacity, shape.rows))),
        .inputs_used = lm_take(arena, lm_ceil_div(shape.outputs, GROUP), sizeof(int)),
    };
    self.out = lm_columns(lm_mapped_panel(arena, &self, shape.outputs + 1), 0, shape.outputs);
    return self;
}

lm_mapped lm_mapped_new(lm_arena *arena, lm_mapped_shape shape) {
    int inputs = shape.columns + 1, widest = (int)lm_max(inputs, shape.outputs);
    int capacity = widest > 4096 ? LM_PAD * 4 : lm_block_rows(inputs + shape.outputs);
    /* With little arithmetic, short blocks keep the memory busy from one to the next. */
    if (shape.outputs < GROUP && inputs > LM_PAD) capacity = (int)lm_min(capacity, 64);
    return lm_mapped_sized(arena, shape, capacity);
}

void lm_mapped_use(lm_mapped *self, const lm_map *maps, int64_t member) {
    int inputs = (int)self->matrix.stride;
    if (!maps->for_each_member) member = 0;
    double *matrix = (double *)maps->matrix + member * inputs * maps->outputs;
    if (matrix == self->matrix.data) return;
    self->matrix.data = matrix;
    self->centre = maps->centre + member * (inputs - 1);
    for (int j = 0; j < maps->outputs; j++) {
        int used = inputs, known = j % GROUP ? self->inputs_used[j / GROUP] : 0;
        if (j == maps->outputs - 1) known = inputs; /* so that it shows any bad value */
        while (used > known && lm_column(self->matrix, j)[used - 1] == 0) used--;
        self->inputs_used[j / GROUP] = used;
    }
}

static lm_status map_block(lm_mapped *self, const lm_rows *rows, int64_t first, int64_t end,
                           bool check) {
    lm_block *block = &self->block;
    LM_TRY(lm_block_load(block, rows, first, end, self->centre, check));
    lm_block_weigh(block);
    lm_panel matrix = self->matrix;
    for (int j = 0; j < matrix.columns; j += GROUP) {
        int width = (int)lm_min(GROUP, matrix.columns - j);
        lm_kernel->multiply(lm_columns(block->panel, 0, self->inputs_used[j / GROUP]),
                            lm_columns(matrix, j, width), block->padded, false,
                            lm_columns(self->out, j, width));
    }
    return LM_OK;
}

lm_status lm_mapped_load(lm_mapped *self, const lm_rows *rows, int64_t first, int64_t end) {
    /* A value that is not finite spoils the last output, which is quicker to check. */
    int last = self->out.columns - 1;
    if (!self->has_gaps && last >= 0) {
        LM_TRY(map_block(self, rows, first, end, false));
        self->has_gaps = self->block.counts[LM_DROPPED] > 0 ||
                         !lm_kernel->all_finite(lm_columns(self->out, last, 1), self->block.padded);
        if (!self->has_gaps) return LM_OK;
    }
    return map_block(self, rows, first, end, true);
}

void lm_mapped_squares(const lm_mapped *self, int first, int end, double *sums) {
    lm_kernel->row_squares(lm_columns(self->out, first, end - first), self->block.padded, sums);
}
