/* What every part of the core needs: scratch memory and a little exact arithmetic. */
#ifndef LM_BASE_H
#define LM_BASE_H

#include "lmcore.h"

#include <math.h>
#include <string.h>

/* The headers of glibc 2.17 and of MinGW, which build the wheels, would make these calls. */
#undef isfinite
#undef isnan
#undef isnormal
#define isfinite __builtin_isfinite
#define isnan __builtin_isnan
#define isnormal __builtin_isnormal

#define LM_LARGEST_NORM 1e307 /* the sum of two is still finite */

#define LM_TRY(call)                                                                               \
    do {                                                                                           \
        lm_status tried = (call);                                                                  \
        if (tried != LM_OK) return tried;                                                          \
    } while (0)

static inline int64_t lm_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t lm_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t lm_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}
static inline ptrdiff_t lm_padded(int64_t count) {
    return lm_ceil_div(count, LM_PAD) * LM_PAD;
}
static inline double lm_square(double x) {
    return x * x;
}
static inline double lm_lesser(double a, double b) {
    return a < b ? a : b;
}
static inline double lm_greater(double a, double b) {
    return a > b ? a : b;
}

static inline void lm_copy(double *to, const double *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

static inline void lm_zero(double *x, int64_t count) {
    memset(x, 0, (size_t)count * sizeof *x);
}

/* The rows of some moments, less those that absorbed effects have used up. */
static inline double lm_free_rows(const double *counts) {
    return counts[LM_NOBS] - counts[LM_ABSORBED];
}

/* Adds x to the number *hi + *lo, keeping in *lo what rounding takes from *hi (Knuth's two-sum). */
static inline void lm_add_exactly(double *hi, double *lo, double x) {
    double sum = *hi + x, part = sum - *hi;
    *lo += (*hi - (sum - part)) + (x - part);
    *hi = sum;
}

/* A power of two that takes values of this size clear of the subnormals. What is left of each of
 * many aliased columns shrinks to those, whose few digits would not make an orthogonal rotation. */
static inline double lm_lift(double size) {
    return size < 0x1p-900 ? 0x1p600 : 1;
}

/* A power of two that brings x near 1, so that scaling by it is exact. */
static inline double lm_unit_scale(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (uint64_t)lm_max(1, 2046 - (int64_t)(bits >> 52 & 2047)) << 52;
    memcpy(&x, &bits, sizeof bits);
    return x;
}

/* Scratch that belongs to one call. Take all that is needed, then check `failed` once. */
typedef struct {
    void *last;
    size_t bytes;
    bool failed;
} lm_arena;

/* Aligned for any vector, and not initialised. NULL on failure. */
void *lm_take(lm_arena *arena, int64_t count, size_t size);
void *lm_take_zeroed(lm_arena *arena, int64_t count, size_t size);

/* A column-major square, of which only the upper triangle will be used. */
double *lm_take_triangle(lm_arena *arena, int64_t columns);

/* Frees everything, and returns `status`, or LM_NO_MEMORY if an allocation failed. */
lm_status lm_release(lm_arena *arena, lm_status status);

static inline double *lm_doubles(lm_arena *arena, int64_t count) {
    return lm_take(arena, count, sizeof(double));
}

static inline double *lm_zeros(lm_arena *arena, int64_t count) {
    return lm_take_zeroed(arena, count, sizeof(double));
}

#endif
