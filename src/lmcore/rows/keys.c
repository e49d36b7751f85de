/* Turns group keys into numbers, and numbers into runs of rows. */
#include "base.h"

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

bool lm_sort_groups(const int64_t *codes, int64_t count, int64_t groups, int64_t *starts,
                    int64_t *order) {
    memset(starts, 0, (size_t)(groups + 1) * sizeof *starts);
    int64_t sorted = 0;
    for (int64_t code = 0; sorted < count && codes[sorted] >= code; starts[code + 1] = ++sorted)
        code = codes[sorted];
    if (sorted == count) {
        for (int64_t g = 0; g < groups; g++) starts[g + 1] = lm_max(starts[g + 1], starts[g]);
        return false;
    }
    /* starts[g + 1] is where group g's next row goes, and so finishes as the group's end. */
    memset(starts, 0, (size_t)(groups + 1) * sizeof *starts);
    for (int64_t i = 0; i < count; i++) starts[codes[i] < 0 ? 0 : codes[i] + 1]++;
    starts[0] = 0;
    for (int64_t g = 0, total = 0; g < groups; g++) {
        int64_t length = starts[g + 1];
        starts[g + 1] = total;
        total += length;
    }
    for (int64_t i = 0; i < count; i++) {
        enum { AHEAD = 32 };
        if (i + AHEAD < count)
            __builtin_prefetch(order + starts[lm_max(codes[i + AHEAD], -1) + 1], 1);
        if (codes[i] >= 0) order[starts[codes[i] + 1]++] = i;
    }
    return true;
}
