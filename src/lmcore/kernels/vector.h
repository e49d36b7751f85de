/* The vector type that the kernels are written in. The compiler's flags pick its width. */
#ifndef LM_VECTOR_H
#define LM_VECTOR_H

#include "kernels.h"

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif

/* Vectors along one side of a register tile whose other side is 4: half of the register file. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE 4
#else
#define TILE 2
#endif

/* The processors with fewer registers mostly have 32 kB and 512 kB of cache, or less. */
#define SMALL_CACHES (TILE == 2)

#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef double vec __attribute__((vector_size(LANES * sizeof(double))));
typedef int64_t mask __attribute__((vector_size(LANES * sizeof(double))));

/* For functions that are specialised by their constant arguments. */
#define INLINE static inline __attribute__((always_inline))

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

INLINE vec load(const double *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* Keeps a value that is used several times in a register. GCC would load it again for each use. */
INLINE vec held(vec v) {
#if LANES > 2
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE void store(double *to, vec v) {
    memcpy(to, &v, sizeof v);
}
INLINE vec splat(double x) {
    return x - (vec){0};
}
INLINE vec choose(mask m, vec yes, vec no) {
    return (vec)((m & (mask)yes) | (~m & (mask)no));
}
/* 0, 1, 2, ... */
INLINE mask lane_places(void) {
    mask places;
    for (int l = 0; l < LANES; l++) places[l] = l;
    return places;
}

INLINE vec magnitude(vec v) {
    return (vec)((mask)v & INT64_MAX);
}
INLINE vec larger(vec a, vec b) {
    return choose((mask)(a > b), a, b);
}

INLINE vec root_of(vec v) {
#if LANES == 8
    return _mm512_sqrt_pd(v);
#elif LANES == 4
    return _mm256_sqrt_pd(v);
#else
    return (vec){__builtin_sqrt(v[0]), __builtin_sqrt(v[1])};
#endif
}

/* A bit for each lane that is set. */
INLINE unsigned bits_of(mask m) {
#if LANES == 8
    return _mm512_movepi64_mask((__m512i)m);
#elif LANES == 4
    return (unsigned)_mm256_movemask_pd((vec)m);
#else
    return (unsigned)((m[0] & 1) | (m[1] & 2));
#endif
}

/* Swaps the odd runs of `run` lanes in *a with the even ones in *b. */
INLINE void exchange(vec *a, vec *b, int run) {
    vec x = *a, y = *b;
#if LANES == 8
    *a = run == 1   ? SHUFFLE(x, y, 0, 8, 2, 10, 4, 12, 6, 14)
         : run == 2 ? SHUFFLE(x, y, 0, 1, 8, 9, 4, 5, 12, 13)
                    : SHUFFLE(x, y, 0, 1, 2, 3, 8, 9, 10, 11);
    *b = run == 1   ? SHUFFLE(x, y, 1, 9, 3, 11, 5, 13, 7, 15)
         : run == 2 ? SHUFFLE(x, y, 2, 3, 10, 11, 6, 7, 14, 15)
                    : SHUFFLE(x, y, 4, 5, 6, 7, 12, 13, 14, 15);
#elif LANES == 4
    *a = run == 1 ? SHUFFLE(x, y, 0, 4, 2, 6) : SHUFFLE(x, y, 0, 1, 4, 5);
    *b = run == 1 ? SHUFFLE(x, y, 1, 5, 3, 7) : SHUFFLE(x, y, 2, 3, 6, 7);
#else
    (void)run;
    *a = SHUFFLE(x, y, 0, 2);
    *b = SHUFFLE(x, y, 1, 3);
#endif
}

/* For loops whose length is a constant after inlining. Given a count, Clang would unroll them
 * before that, and their arrays of vectors would never reach the registers. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

INLINE void transpose(vec v[LANES]) {
    UNROLL for (int stage = 0; stage < __builtin_ctz(LANES); stage++) {
        UNROLL for (int i = 0; i < LANES; i++) {
            if (!(i >> stage & 1)) exchange(&v[i], &v[i + (1 << stage)], 1 << stage);
        }
    }
}

/* Lane i is the sum of v[i]'s lanes. Destroys v. */
INLINE vec sum_each(vec v[LANES]) {
    UNROLL for (int stage = 0; stage < __builtin_ctz(LANES); stage++) {
        UNROLL for (int i = 0; i < LANES; i += 2 << stage) {
            exchange(&v[i], &v[i + (1 << stage)], 1 << stage);
            v[i] += v[i + (1 << stage)];
        }
    }
    return v[0];
}

INLINE double sum_of(vec v) {
    UNROLL for (int stage = 0; stage < __builtin_ctz(LANES); stage++) {
        vec other = v;
        exchange(&v, &other, 1 << stage);
        v += other;
    }
    return v[0];
}

/* The first `count` < LANES values, then zeros. Nothing past them is touched. */
INLINE vec load_first(const double *from, int count) {
#if LANES == 8
    return _mm512_maskz_loadu_pd((__mmask8)((1u << count) - 1), from);
#elif LANES == 4
    return _mm256_maskload_pd(from, (__m256i)((mask){0, 1, 2, 3} < count));
#else
    return (vec){count ? from[0] : 0, 0};
#endif
}

INLINE void store_first(double *to, vec v, int count) {
#if LANES == 8
    _mm512_mask_storeu_pd(to, (__mmask8)((1u << count) - 1), v);
#elif LANES == 4
    _mm256_maskstore_pd(to, (__m256i)((mask){0, 1, 2, 3} < count), v);
#else
    if (count) to[0] = v[0];
#endif
}

/* As load_first, for any `count`. */
INLINE vec load_some(const double *from, int count) {
    return count >= LANES ? load(from) : load_first(from, count);
}

/* What rounding took from `sum`, which is a + b (Knuth's two-sum). */
INLINE vec lost_in_sum(vec a, vec b, vec sum) {
    vec part = sum - a;
    return (a - (sum - part)) + (b - part);
}

#endif
