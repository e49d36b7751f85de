#ifdef __linux__
#define _GNU_SOURCE /* for madvise; glibc 2.17 does not know _DEFAULT_SOURCE */
#include <sys/mman.h>
#endif

#include "base.h"

#include <stdlib.h>

enum { ALIGNMENT = LM_PAD * sizeof(double), OVERHEAD = sizeof(void *) + 2 * ALIGNMENT };

/* Touching a large piece for the first time costs several times less in huge pages. */
static void prefer_huge_pages(char *start, size_t bytes) {
#ifdef __linux__
    const size_t page = 1 << 21, skip = -(uintptr_t)start & (page - 1);
    if (bytes >= 2 * page) madvise(start + skip, (bytes - skip) / page * page, MADV_HUGEPAGE);
#else
    (void)start, (void)bytes;
#endif
}

static void *take(lm_arena *arena, int64_t count, size_t size) {
    bool fits = count >= 0 && (uint64_t)count <= (SIZE_MAX / 2) / size;
    /* The overhead holds the link to the previous piece, and keeps threads off a shared line. */
    void **piece = fits && !arena->failed ? malloc((size_t)count * size + OVERHEAD) : NULL;
    if (!piece) {
        arena->failed = true;
        return NULL;
    }
    *piece = arena->last;
    arena->last = piece;
    arena->bytes += (size_t)count * size;
    char *start = (char *)(piece + 1);
    return start + (-(uintptr_t)start & (ALIGNMENT - 1));
}

void *lm_take(lm_arena *arena, int64_t count, size_t size) {
    void *memory = take(arena, count, size);
    if (memory) prefer_huge_pages(memory, (size_t)count * size);
    return memory;
}

double *lm_take_triangle(lm_arena *arena, int64_t columns) {
    double *square = take(arena, columns * columns, sizeof(double));
    /* The first third is mostly under the diagonal, and in small pages that part takes no memory.
     * Further on, the faults would cost more than they save. */
    int64_t sparse = columns / 3 * columns, rest = columns * columns - sparse;
    if (square) prefer_huge_pages((char *)(square + sparse), (size_t)rest * sizeof(double));
    return square;
}

void *lm_take_zeroed(lm_arena *arena, int64_t count, size_t size) {
    void *memory = lm_take(arena, count, size);
    return memory ? memset(memory, 0, (size_t)count * size) : NULL;
}

lm_status lm_release(lm_arena *arena, lm_status status) {
    while (arena->last) {
        void *piece = arena->last;
        arena->last = *(void **)piece;
        free(piece);
    }
    return arena->failed ? LM_NO_MEMORY : status;
}
