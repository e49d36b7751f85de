/* Turns group keys into numbers, and numbers into runs of rows. */
#include "parallel.h"

static inline uint64_t hash_of(const char *key, size_t size) {
    uint64_t hash = 0;
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, key + at, size - at < sizeof word ? size - at : sizeof word);
        hash = (hash ^ word ^ word >> 32) * 0x9e3779b97f4a7c15u;
    }
    return hash;
}

typedef struct {
    uint64_t hash;
    int64_t code; /* plus one, so that 0 is an empty slot */
} slot;

/* Open addressing. The hash of one word is one-to-one, so only longer keys are compared. */
static inline __attribute__((always_inline)) lm_status number(const char *keys, int64_t count,
                                                              size_t size, int64_t *codes,
                                                              int64_t *firsts, int64_t *distinct) {
    int64_t row = 0, found = 0;
    for (int bits = 10; row < count; bits += 2) {
        lm_arena arena = {0};
        uint64_t last = ((uint64_t)1 << bits) - 1;
        slot *table = lm_take_zeroed(&arena, (int64_t)last + 1, sizeof *table);
        if (!table) return LM_NO_MEMORY;
        for (int64_t code = 0; code < found; code++) {
            uint64_t hash = hash_of(keys + firsts[code] * size, size), at = hash >> (64 - bits);
            while (table[at].code) at = (at + 1) & last;
            table[at] = (slot){hash, code + 1};
        }
        for (; row < count && (uint64_t)found <= last / 3; row++) {
            const char *key = keys + row * size;
            uint64_t hash = hash_of(key, size), at = hash >> (64 - bits);
            for (; table[at].code; at = (at + 1) & last) {
                if (table[at].hash != hash) continue;
                if (size <= sizeof hash ||
                    !memcmp(key, keys + firsts[table[at].code - 1] * size, size))
                    break;
            }
            if (!table[at].code) {
                firsts[found] = row;
                table[at] = (slot){hash, ++found};
            }
            codes[row] = table[at].code - 1;
        }
        lm_release(&arena, LM_OK);
    }
    *distinct = found;
    return LM_OK;
}

lm_status lm_number_keys(const char *keys, int64_t count, size_t size, int64_t *codes,
                         int64_t *firsts, int64_t *distinct) {
    return size == 8 ? number(keys, count, 8, codes, firsts, distinct)
                     : number(keys, count, size, codes, firsts, distinct);
}

/* In multiply-adds, what it costs to sort a row. */
enum { SORT_COST = 40 };

/* Each part of the rows has a cursor for each group, which counts its rows and then places them. */
typedef struct {
    const int64_t *codes;
    int64_t count, groups, step;
    int64_t *cursors, *order;
} sorting;

/* They follow a spare one, for the code -1. */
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

/* Sets `starts` if they are. */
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
