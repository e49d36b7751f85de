/* Copies rows from the user's memory into a column-major block of doubles. */
#include "vector.h"

enum { ROWS_AHEAD = 64, BYTES_AHEAD = 8192 };

static double widen_half(unsigned bits) {
    unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? fraction * 0x1p-24
                                  : (fraction + 1024) * 0x1p-25 * (1u << exponent);
    return bits >> 15 ? -size : size;
}

#define READ(type) (double)*(type *)memcpy(&(type){0}, from, sizeof(type))

INLINE double read_one(const char *from, lm_type type) {
    switch (type) {
    case LM_F64: return READ(double);
    case LM_F32: return READ(float);
    case LM_I8: return READ(int8_t);
    case LM_U8: return READ(uint8_t);
    case LM_I16: return READ(int16_t);
    case LM_U16: return READ(uint16_t);
    case LM_I32: return READ(int32_t);
    case LM_U32: return READ(uint32_t);
    case LM_I64: return READ(int64_t);
    case LM_U64: return READ(uint64_t);
    case LM_F16: return widen_half((unsigned)READ(uint16_t));
    default: return READ(long double);
    }
}

/* LANES adjacent values. Compilers widen the narrow types poorly, so AVX is spelled out. */
INLINE vec read_adjacent(const char *from, lm_type type) {
#if LANES > 2
    __m128i bytes = _mm_setzero_si128();
    if (lm_size_of(type) == 1) memcpy(&bytes, from, LANES);
#endif
#if LANES == 8
    if (type == LM_F32) return _mm512_cvtps_pd(_mm256_loadu_ps((const float *)from));
    if (type == LM_I8) return _mm512_cvtepi64_pd(_mm512_cvtepi8_epi64(bytes));
    if (type == LM_U8) return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(bytes));
#elif LANES == 4
    if (type == LM_F32) return _mm256_cvtps_pd(_mm_loadu_ps((const float *)from));
    if (type == LM_I8) return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(bytes));
    if (type == LM_U8) return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(bytes));
#endif
    vec v = {0};
    if (type == LM_F64) return *(vec *)memcpy(&v, from, sizeof v);
    UNROLL for (int i = 0; i < LANES; i++) v[i] = read_one(from + i * lm_size_of(type), type);
    return v;
}

INLINE const char *row_at(const lm_array *array, lm_span rows, int i) {
    return array->data + (rows.index ? rows.index[i] : rows.first + i) * array->row_stride;
}

/* Rows from `done` on, one column at a time. */
INLINE void pack_columns(const lm_array *array, lm_span rows, int done, const double *shift,
                         lm_panel out, lm_type type) {
    for (int j = 0; j < array->width; j++) {
        ptrdiff_t offset = j * array->column_stride;
        double *to = lm_column(out, j), centre = shift ? shift[j] : 0;
        int i = done;
        for (; rows.index && i < lm_min(rows.count, rows.prefetch_end - ROWS_AHEAD); i++) {
            __builtin_prefetch(row_at(array, rows, i + ROWS_AHEAD) + offset, 0, 2);
            to[i] = read_one(row_at(array, rows, i) + offset, type) - centre;
        }
        for (; i < rows.count; i++)
            to[i] = read_one(row_at(array, rows, i) + offset, type) - centre;
    }
}

/* The functions below pack whole vectors of rows, and return the number of rows done. */

INLINE int pack_column_major(const lm_array *array, lm_span rows, const double *shift, lm_panel out,
                             lm_type type) {
    int size = lm_size_of(type), whole = rows.count & -LANES;
    ptrdiff_t ahead = rows.prefetch_end ? rows.count * size + LM_LINE - 1 : 0;
    for (int j = 0; j < array->width; j++) {
        const char *from = array->data + rows.first * size + j * array->column_stride;
        double *to = lm_column(out, j), centre = shift ? shift[j] : 0;
        for (ptrdiff_t i = 0; i < whole; i += LANES) {
            __builtin_prefetch(from + i * size + ahead);
            store(to + i, read_adjacent(from + i * size, type) - centre);
        }
    }
    return whole;
}

/* Row-major input goes in square tiles, the last of which overlaps the one before it. */
INLINE int tile_at(int next, int width) {
    return (int)lm_max(0, lm_min(next, width - LANES));
}

/* Writes columns j .. j + count, given a vector of each row. */
INLINE void put_tile(vec tile[LANES], const double *shift, lm_panel out, int j, int count) {
    vec centre = !shift ? (vec){0} : count < LANES ? load_first(shift, count) : load(shift + j);
    UNROLL for (int l = 0; l < LANES; l++) tile[l] -= centre;
    transpose(tile);
    UNROLL for (int l = 0; l < LANES; l++) {
        if (l < count) store(lm_column(out, j + l), tile[l]);
    }
}

/* A row narrower than a vector is read into its neighbours, which must be within the array. */
INLINE bool can_overrun(const lm_array *array, const char *row) {
    const char *last = array->data + lm_max(0, (array->length - 1) * array->row_stride);
    return last - row >= (LANES - array->width) * array->column_stride;
}

/* Rows that follow one another in memory. `count` is the columns of a tile. */
INLINE int pack_row_major(const lm_array *array, lm_span rows, const double *shift, lm_panel out,
                          lm_type type, int count) {
    ptrdiff_t stride = array->row_stride;
    const char *from = array->data + rows.first * stride;
    int i = 0;
    for (; i + LANES <= rows.count; i += LANES, from += LANES * stride) {
        if (count < LANES && !can_overrun(array, from + (LANES - 1) * stride)) break;
        for (ptrdiff_t byte = 0; rows.prefetch_end && byte < LANES * stride; byte += LM_LINE)
            __builtin_prefetch(from + BYTES_AHEAD + byte);
        for (int next = 0; next < array->width; next += LANES) {
            int j = tile_at(next, array->width);
            vec tile[LANES];
            UNROLL for (int l = 0; l < LANES; l++) tile[l] =
                read_adjacent(from + j * lm_size_of(type) + l * stride, type);
            put_tile(tile, shift, lm_below(out, i), j, count);
        }
    }
    return i;
}

/* Rows that lie anywhere, each in one piece. */
INLINE int pack_scattered(const lm_array *array, lm_span rows, const double *shift, lm_panel out,
                          lm_type type) {
    /* A narrow row is read as a whole vector, all of which must be fetched. */
    int width = array->width, bytes = (int)lm_max(width, LANES) * lm_size_of(type), i = 0;
    for (; i + LANES <= rows.count; i += LANES) {
        const char *from[LANES];
        bool inside = true;
        UNROLL for (int l = 0; l < LANES; l++) from[l] = row_at(array, rows, i + l);
        for (int l = 0; width < LANES && l < LANES; l++) inside &= can_overrun(array, from[l]);
        if (!inside) break;
        for (int l = 0; l < LANES && i + l + ROWS_AHEAD < rows.prefetch_end; l++) {
            const char *next = row_at(array, rows, i + l + ROWS_AHEAD);
            for (int byte = 0; byte < bytes; byte += LM_LINE) __builtin_prefetch(next + byte, 0, 2);
            __builtin_prefetch(next + bytes - 1, 0, 2);
        }
        for (int next = 0; next < width; next += LANES) {
            int j = tile_at(next, width);
            vec tile[LANES];
            UNROLL for (int l = 0; l < LANES; l++) tile[l] =
                read_adjacent(from[l] + j * lm_size_of(type), type);
            put_tile(tile, shift, lm_below(out, i), j, width);
        }
    }
    return i;
}

INLINE void pack_as(const lm_array *array, lm_span rows, const double *shift, lm_panel out,
                    lm_type type) {
    int size = lm_size_of(type), width = array->width, done = 0;
    ptrdiff_t gap = array->row_stride - width * size;
    if (!rows.index && array->row_stride == size) {
        done = pack_column_major(array, rows, shift, out, type);
    } else if (width > 1 && array->column_stride == size) {
        done = rows.index || gap < 0 || gap > LM_LINE
                   ? pack_scattered(array, rows, shift, out, type)
               : width < LANES ? pack_row_major(array, rows, shift, out, type, width)
                               : pack_row_major(array, rows, shift, out, type, LANES);
    }
    if (done < rows.count) pack_columns(array, rows, done, shift, out, type);
}

/* Swapped bytes, and the types that CPUs do not widen. */
static void pack_slowly(const lm_array *array, const lm_span *rows, const double *shift,
                        const lm_panel *out) {
    int size = lm_size_of(array->type);
    for (int j = 0; j < array->width; j++) {
        for (int i = 0; i < rows->count; i++) {
            const char *from = row_at(array, *rows, i) + j * array->column_stride;
            char bytes[sizeof(long double)] = {0};
            for (int b = 0; b < size; b++) bytes[b] = from[array->swapped ? size - 1 - b : b];
            lm_column(*out, j)[i] = read_one(bytes, array->type) - (shift ? shift[j] : 0);
        }
    }
}

/* A function for each type: in a single one, the compiler runs out of registers. */
#define PACKER(name, type)                                                                         \
    static void name(const lm_array *array, const lm_span *rows, const double *shift,              \
                     const lm_panel *out) {                                                        \
        const lm_array copy = *array; /* which the stores cannot alias */                          \
        pack_as(&copy, *rows, shift, *out, type);                                                  \
    }
PACKER(pack_f64, LM_F64)
PACKER(pack_f32, LM_F32)
PACKER(pack_i8, LM_I8)
PACKER(pack_u8, LM_U8)
PACKER(pack_i16, LM_I16)
PACKER(pack_u16, LM_U16)
PACKER(pack_i32, LM_I32)
PACKER(pack_u32, LM_U32)
PACKER(pack_i64, LM_I64)
PACKER(pack_u64, LM_U64)

static void pack(const lm_array *array, const lm_span *rows, const double *shift,
                 const lm_panel *out) {
    static void (*const packers[])(const lm_array *, const lm_span *, const double *,
                                   const lm_panel *) = {
        [LM_F64] = pack_f64, [LM_F32] = pack_f32,    [LM_I8] = pack_i8,
        [LM_U8] = pack_u8,   [LM_I16] = pack_i16,    [LM_U16] = pack_u16,
        [LM_I32] = pack_i32, [LM_U32] = pack_u32,    [LM_I64] = pack_i64,
        [LM_U64] = pack_u64, [LM_F16] = pack_slowly, [LM_LONG_DOUBLE] = pack_slowly,
    };
    (array->swapped ? pack_slowly : packers[array->type])(array, rows, shift, out);
}
