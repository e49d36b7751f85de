/* Finds the instruction sets that this CPU and its operating system support. */
#include "kernels.h"

extern const lm_kernels lm_kernels_baseline;

const lm_kernels *lm_kernel = &lm_kernels_baseline;

#ifdef __x86_64__
#include <cpuid.h>

extern const lm_kernels lm_kernels_avx2, lm_kernels_avx512;

static const lm_kernels *const TABLES[] = {&lm_kernels_baseline, &lm_kernels_avx2,
                                           &lm_kernels_avx512};

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

static int usable_tables(void) {
    enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe0 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 1;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_AVX) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 1;
    if (!has_all(b, bit_AVX2)) return 1;
    /* macOS turns the AVX-512 state on at first use, so it stops here. */
    if (!has_all(saved, SAVES_AVX512)) return 2;
    return has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) ? 3 : 2;
}
#else
static const lm_kernels *const TABLES[] = {&lm_kernels_baseline};

static int usable_tables(void) {
    return 1;
}
#endif

const char *lm_kernel_name(int index) {
    return index < usable_tables() ? TABLES[index]->name : NULL;
}

void lm_use_kernel(int index) {
    lm_kernel = TABLES[index];
}
