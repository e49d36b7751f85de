/* Per-row outputs: predictions, residuals, scores and leverages. */
#include "cells.h"
#include "mapped.h"
#include "moments/moments.h"

static void blank_dropped(const lm_block *block, double *out) {
    for (int i = 0; block->counts[LM_DROPPED] > 0 && i < block->count; i++) {
        if (block->dropped[i]) out[i] = NAN;
    }
}

/* ---- Through a map ---- */

typedef struct {
    const lm_rows *rows;
    lm_cut cut;
    double *out;
    const lm_map *maps;
    lm_mapped_shape shape;
    int kept;
    int64_t owner, first, out_stride;
} job;

static bool is_by_column(const lm_array *x) {
    return x->row_stride == sizeof(double);
}

/* Whether the rows are bare doubles, which can be read where they lie: by column, or else all by
 * row. */
static bool are_bare(const lm_rows *rows) {
    for (const lm_array *x = rows->arrays; x < rows->arrays + rows->array_count; x++) {
        uintptr_t places = (uintptr_t)x->data | (uintptr_t)(x->row_stride | x->column_stride);
        bool is_by_row = rows->array_count == 1 && x->column_stride == sizeof(double) &&
                         x->row_stride == x->width * x->column_stride &&
                         x->width >= lm_kernel->lanes;
        if (x->type != LM_F64 || places % sizeof(double)) return false;
        if (x->swapped || x->has_gap || x->table || x->chunks) return false;
        if (!is_by_column(x) && !is_by_row) return false;
    }
    return rows->array_count && !rows->index && !rows->weights && !rows->freq &&
           !rows->effects.count;
}

/* Memory is quicker for a few long columns at a time than for a block's many short ones. */
static void add_by_column(const lm_mapped *mapped, const lm_rows *rows, int64_t first, int count,
                          double *out) {
    int j = rows->columns, waiting = 0;
    lm_centred_column terms[LM_ABREAST];
    for (int a = rows->array_count - 1; a >= 0; a--) {
        const lm_array *x = &rows->arrays[a];
        for (int c = x->width - 1; c >= 0; c--, j--) {
            const double *values = (const double *)(x->data + c * x->column_stride) + first;
            terms[waiting++] =
                (lm_centred_column){values, mapped->centre[j - 1], mapped->matrix.data[j]};
            while (j == 1 && waiting < LM_ABREAST)
                terms[waiting++] = (lm_centred_column){values, 0, 0};
            if (waiting == LM_ABREAST) lm_kernel->add_centred(terms, count, out);
            waiting %= LM_ABREAST;
        }
    }
}

static void add_by_row(const lm_mapped *mapped, const lm_array *x, int64_t first, int count,
                       double *out) {
    lm_centred_rows terms = {(const double *)x->data + first * x->width, mapped->centre,
                             mapped->matrix.data + 1, x->width};
    lm_kernel->add_centred_rows(&terms, count, out);
}

/* The one output of a task of bare rows, with the bits that a block would give it. Returns the
 * number of rows done, which is 0 if they need a block's checks. */
static int map_bare(const lm_mapped *mapped, const lm_rows *rows, int64_t first, int64_t end,
                    double *out) {
    int count = (int)(end - first) / LM_PAD * LM_PAD;
    lm_zero(out, count);
    if (is_by_column(rows->arrays))
        add_by_column(mapped, rows, first, count, out);
    else
        add_by_row(mapped, rows->arrays, first, count, out);
    double constant = mapped->matrix.data[0];
    for (int i = 0; i < count; i++) out[i] += constant;
    return lm_kernel->all_finite((lm_panel){out, 0, 1}, count) ? count : 0;
}

static lm_status map_task(void *context, int64_t task, const lm_exec *self) {
    const job *job = context;
    lm_mapped *mapped = self->scratch;
    lm_mapped_use(mapped, job->maps, job->owner);
    int outputs = mapped->out.columns, kept = job->kept;
    int64_t row = task * job->cut.step, end = lm_task_end(job->cut, task);
    if (task > 0) LM_TRY(lm_check(self));
    if (outputs == 1 && kept == 1 && !mapped->has_gaps && are_bare(job->rows))
        row += map_bare(mapped, job->rows, job->first + row, job->first + end, job->out + row);
    for (; row < end; row += mapped->block.count) {
        if (outputs > 64) LM_TRY(lm_check(self));
        LM_TRY(lm_mapped_load(mapped, job->rows, job->first + row, job->first + end));
        if (kept < outputs) lm_mapped_squares(mapped, kept, outputs, lm_column(mapped->out, kept));
        for (int j = 0; j < lm_min(kept + 1, outputs); j++) {
            double *to = job->out + j * job->out_stride + row;
            lm_copy(to, lm_column(mapped->out, j), mapped->block.count);
            blank_dropped(&mapped->block, to);
        }
    }
    return LM_OK;
}

static void init_mapped(void *memory, const void *context, lm_arena *arena) {
    *(lm_mapped *)memory = lm_mapped_new(arena, ((const job *)context)->shape);
}

static lm_job mapping_of(job *job, int64_t count, const lm_exec *exec) {
    /* A task starts with nothing fetched, so each does more than usual. */
    job->cut = lm_cut_work(count, 256, lm_mapped_cost(job->shape) / 4);
    int workers = lm_workers(exec, job->cut.tasks, (double)count * lm_mapped_cost(job->shape));
    return (lm_job){job->cut.tasks, workers, job, map_task, NULL, {sizeof(lm_mapped), init_mapped}};
}

lm_status lm_project(const lm_rows *rows, const lm_map *map, int kept, double *out,
                     const lm_exec *exec) {
    job job = {.rows = rows,
               .out = out,
               .maps = map,
               .shape = {rows->count, rows->columns, map->outputs},
               .kept = kept,
               .out_stride = rows->count};
    lm_job work = mapping_of(&job, rows->count, exec);
    return lm_run(&work, exec);
}

static lm_status map_cell(void *context, const lm_cell *cell, const lm_exec *self) {
    job own = *(job *)context;
    own.rows = cell->rows;
    own.owner = cell->owner;
    own.first = cell->first;
    own.out += cell->place;
    lm_job work = mapping_of(&own, cell->end - cell->first, self);
    return lm_run_in_cell(&work, self);
}

lm_status lm_project_cells(const lm_rows *rows, const lm_cells *cells, const lm_map *maps, int kept,
                           double *out, const lm_exec *exec) {
    job job = {.out = out,
               .maps = maps,
               .shape = {rows->count, cells->predictors + 1, maps->outputs},
               .kept = kept};
    for (int64_t i = 0; i < cells->count; i++) job.out_stride += cells->ends[i] - cells->starts[i];
    double cost = lm_mapped_cost(job.shape);
    lm_cell_job work = {cost, 32 * cost, &job, map_cell, {sizeof(lm_mapped), init_mapped}, NULL};
    return lm_run_cells(rows, cells, &work, exec);
}

/* ---- Each row by its own member ---- */

typedef struct {
    const lm_rows *rows;
    lm_cut cut;
    double *out;
    const lm_batch *batch;
    const double *slopes;
    const int64_t *owners;
} member_job;

static inline double add_term(double sum, double x, const double *hi, const double *lo,
                              const double *slopes, int64_t member, bool is_response) {
    double deviation = x - hi[member] - lo[member];
    if (is_response) return deviation - sum;
    double term = deviation * slopes[member];
    return sum + (slopes[member] == slopes[member] ? term : 0);
}

static lm_status member_task(void *context, int64_t task, const lm_exec *self) {
    const member_job *job = context;
    lm_block *block = self->scratch;
    int64_t end = lm_task_end(job->cut, task), members = job->batch->members;
    for (int64_t row = task * job->cut.step; row < end; row += block->count) {
        LM_TRY(lm_block_load(block, job->rows, row, end, NULL, true));
        double *restrict out = job->out + row;
        const int64_t *owners = job->owners ? job->owners + row : NULL;
        for (int i = 0; i < block->count; i++) out[i] = owners && owners[i] < 0 ? NAN : 0;
        for (int j = 0; j < job->rows->columns; j++) {
            const double *x = lm_column(block->panel, j + 1), *slopes = job->slopes + j * members;
            const double *hi = job->batch->data + (LM_COUNTS + j) * members;
            const double *lo = hi + job->batch->columns * members;
            bool is_response = j == job->batch->columns - 1;
            int count = block->count;
            if (owners) {
                for (int i = 0; i < count; i++)
                    out[i] =
                        add_term(out[i], x[i], hi, lo, slopes, lm_max(owners[i], 0), is_response);
            } else {
                for (int i = 0; i < count; i++)
                    out[i] = add_term(out[i], x[i], hi, lo, slopes, row + i, is_response);
            }
        }
        blank_dropped(block, out);
    }
    return LM_OK;
}

static void init_block(void *memory, const void *context, lm_arena *arena) {
    const member_job *job = context;
    *(lm_block *)memory = lm_block_new(arena, job->rows->columns, 2048);
}

lm_status lm_project_members(const lm_rows *rows, const lm_batch *batch, const double *slopes,
                             const int64_t *owners, double *out, const lm_exec *exec) {
    member_job job = {rows, lm_cut_rows(rows->count, 256), out, batch, slopes, owners};
    double work = 4.0 * LM_READ_COST * (double)rows->count * rows->columns;
    int workers = lm_workers(exec, job.cut.tasks, work);
    lm_job pass = {job.cut.tasks, workers, &job, member_task, NULL, {sizeof(lm_block), init_block}};
    return lm_run(&pass, exec);
}
