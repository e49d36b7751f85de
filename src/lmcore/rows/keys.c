/* Turns group keys into numbers, and numbers into runs of rows. */
#include "parallel.h"

/* ---- Numbering ---- */

#define SPECIALISED static inline __attribute__((always_inline))

enum { WORD = sizeof(uint64_t) };
/* So many keys are hashed, and their slots fetched, before any is looked up. */
enum { KEYS_AT_ONCE = 64 };

/* The word at byte `at` of a key. The last overlaps the one before it. */
SPECIALISED uint64_t word_of(const char *key, size_t size, size_t at) {
    uint64_t word = 0;
    if (size < WORD)
        memcpy(&word, key, size);
    else
        memcpy(&word, key + (at + WORD < size ? at : size - WORD), WORD);
    return word;
}

/* For keys of one word it is one-to-one. */
SPECIALISED uint64_t hash_of(const char *key, size_t size) {
    const uint64_t golden = 0x9e3779b97f4a7c15u;
    uint64_t hash = 0;
    for (size_t at = 0; at < size; at += WORD) {
        hash = (hash ^ word_of(key, size, at)) * golden;
        hash ^= hash >> 32;
    }
    return hash * golden;
}

SPECIALISED bool are_equal(const char *a, const char *b, size_t size) {
    uint64_t differences = 0;
    for (size_t at = 0; at < size; at += WORD)
        differences |= word_of(a, size, at) ^ word_of(b, size, at);
    return differences == 0;
}

typedef struct {
    uint64_t hash;
    int64_t code; /* plus one, so that 0 is an empty slot */
} slot;

/* A table with open addressing, of 2^bits slots. */
typedef struct {
    const char *keys;
    int64_t *firsts, distinct;
    slot *slots;
    int bits;
} numbering;

/* Gives the row's key the next number if it is new. */
SPECIALISED int64_t code_of(numbering *self, int64_t row, uint64_t hash, size_t size) {
    uint64_t last = ((uint64_t)1 << self->bits) - 1, at = hash >> (64 - self->bits);
    /* Many keys are in their second slot, and a branch on that could not be predicted. */
    at = (at + ((self->slots[at].hash != hash) & (self->slots[at].code != 0))) & last;
    for (; self->slots[at].code; at = (at + 1) & last) {
        int64_t code = self->slots[at].code - 1;
        if (self->slots[at].hash != hash) continue;
        if (size <= WORD) return code;
        if (are_equal(self->keys + row * size, self->keys + self->firsts[code] * size, size))
            return code;
    }
    self->firsts[self->distinct++] = row;
    self->slots[at] = (slot){hash, self->distinct};
    return self->distinct - 1;
}

/* Numbers the rows from `row` until the table is a third full, and returns the next. */
SPECIALISED int64_t number_rows(numbering *given, int64_t row, int64_t end, size_t size,
                                int64_t *codes) {
    numbering self = *given; /* which the stores cannot alias */
    while (row < end && 3 * self.distinct < (int64_t)1 << self.bits) {
        uint64_t hashes[KEYS_AT_ONCE];
        int count = (int)lm_min(KEYS_AT_ONCE, end - row);
        for (int i = 0; i < count; i++) {
            hashes[i] = hash_of(self.keys + (row + i) * size, size);
            __builtin_prefetch(self.slots + (hashes[i] >> (64 - self.bits)));
        }
        for (int i = 0; i < count; i++, row++) codes[row] = code_of(&self, row, hashes[i], size);
    }
    given->distinct = self.distinct;
    return row;
}

lm_status lm_number_keys(const char *keys, int64_t count, size_t size, int64_t *codes,
                         int64_t *firsts, int64_t *distinct) {
    numbering table = {.keys = keys, .firsts = firsts, .bits = 10};
    for (int64_t row = 0; row < count; table.bits += 2) {
        lm_arena arena = {0};
        table.slots = lm_take_zeroed(&arena, (int64_t)1 << table.bits, sizeof(slot));
        if (!table.slots) return LM_NO_MEMORY;
        int64_t known = table.distinct;
        table.distinct = 0;
        for (int64_t code = 0; code < known; code++)
            code_of(&table, firsts[code], hash_of(keys + firsts[code] * size, size), size);
        row = size == 8   ? number_rows(&table, row, count, 8, codes)
              : size == 4 ? number_rows(&table, row, count, 4, codes)
                          : number_rows(&table, row, count, size, codes);
        lm_release(&arena, LM_OK);
    }
    *distinct = table.distinct;
    return LM_OK;
}

/* ---- Sorting ---- */

/* In multiply-adds, what it costs to sort a row. */
enum { SORT_COST = 40 };

/* Each part of the rows has a cursor for each group, which counts its rows and then places them. */
typedef struct {
    const int64_t *codes;
    int64_t count, groups, step;
    int64_t *cursors, *order;
} sorting;

/* A part's cursors follow a spare one, for the code -1. */
static int64_t *cursors_of(const sorting *job, int64_t part) {
    return job->cursors + part * lm_padded(job->groups + LM_PAD) + 1;
}

static lm_status count_part(void *context, int64_t part, const lm_exec *self) {
    (void)self;
    const sorting job = *(sorting *)context;
    int64_t *cursors = cursors_of(&job, part), end = lm_min(job.count, (part + 1) * job.step);
    memset(cursors - 1, 0, (size_t)(job.groups + 1) * sizeof *cursors);
    for (int64_t i = part * job.step; i < end; i++) cursors[job.codes[i]]++;
    cursors[-1] = 0;
    return LM_OK;
}

static lm_status place_part(void *context, int64_t part, const lm_exec *self) {
    enum { AHEAD = 32 };
    (void)self;
    const sorting job = *(sorting *)context;
    int64_t *cursors = cursors_of(&job, part), end = lm_min(job.count, (part + 1) * job.step);
    for (int64_t i = part * job.step; i < end; i++) {
        if (i + AHEAD < end) __builtin_prefetch(job.order + cursors[job.codes[i + AHEAD]], 1);
        if (job.codes[i] >= 0) job.order[cursors[job.codes[i]]++] = i;
    }
    return LM_OK;
}

/* Whether the codes never fall, and none is -1. If so, `starts` is complete. */
static bool are_sorted(const int64_t *codes, int64_t count, int64_t groups, int64_t *starts) {
    memset(starts, 0, (size_t)(groups + 1) * sizeof *starts);
    for (int64_t i = 0, code = 0; i < count; i++) {
        if (codes[i] < code) return false;
        code = codes[i];
        starts[code + 1] = i + 1;
    }
    for (int64_t g = 0; g < groups; g++) starts[g + 1] = lm_max(starts[g + 1], starts[g]);
    return true;
}

static lm_status sort_parts(sorting *job, int parts, int64_t *starts, const lm_exec *exec) {
    LM_TRY(lm_run(&(lm_job){parts, parts, job, count_part, NULL, {0}}, exec));
    for (int64_t g = 0, total = 0; g < job->groups; g++) {
        for (int part = 0; part < parts; part++) {
            int64_t *cursor = cursors_of(job, part) + g, rows = *cursor;
            *cursor = total;
            total += rows;
        }
        starts[g + 1] = total;
    }
    return lm_run(&(lm_job){parts, parts, job, place_part, NULL, {0}}, exec);
}

lm_status lm_sort_groups(const int64_t *codes, int64_t count, int64_t groups, int64_t *starts,
                         int64_t *order, bool *moved, const lm_exec *exec) {
    *moved = !are_sorted(codes, count, groups, starts);
    if (!*moved) return LM_OK;
    /* The cursors must stay fewer than the rows. */
    int parts = lm_workers(exec, count / (2 * groups + 1), (double)count * SORT_COST);
    lm_arena arena = {0};
    int64_t *cursors = lm_take(&arena, parts * lm_padded(groups + LM_PAD), sizeof *cursors);
    sorting job = {codes, count, groups, lm_ceil_div(count, parts), cursors, order};
    return lm_release(&arena, arena.failed ? LM_NO_MEMORY : sort_parts(&job, parts, starts, exec));
}
