/* Copies rows from the user's memory into a column-major block of doubles. */
#include "vector.h"

enum { ROWS_AHEAD = 64 };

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
    bool adjacent = !rows.index && array->row_stride == lm_size_of(type);
    for (int j = 0; j < array->width; j++) {
        ptrdiff_t offset = j * array->column_stride;
        double *to = lm_column(out, j), centre = shift ? shift[j] : 0;
        int i = done;
        if (adjacent) {
            const char *from = row_at(array, rows, 0) + offset;
            for (; i + LANES <= rows.count; i += LANES) {
                if (rows.prefetch_end)
                    __builtin_prefetch(from + (i + rows.count) * lm_size_of(type));
                store(to + i, read_adjacent(from + i * lm_size_of(type), type) - centre);
            }
        }
        for (; rows.index && i < lm_min(rows.count, rows.prefetch_end - ROWS_AHEAD); i++) {
            __builtin_prefetch(row_at(array, rows, i + ROWS_AHEAD) + offset, 0, 2);
            to[i] = read_one(row_at(array, rows, i) + offset, type) - centre;
        }
        for (; i < rows.count; i++)
            to[i] = read_one(row_at(array, rows, i) + offset, type) - centre;
    }
}

/* One vector of rows, in square tiles. The last tile overlaps the one before it. */
INLINE void pack_strip(const char *const from[LANES], int width, const double *shift, lm_panel out,
                       lm_type type, bool narrow) {
    for (int next = 0; next < width; next += LANES) {
        int j = narrow ? 0 : (int)lm_min(next, width - LANES);
        vec tile[LANES], centre = !shift   ? (vec){0}
                                  : narrow ? load_first(shift, width)
                                           : load(shift + j);
        UNROLL for (int l = 0; l < LANES; l++) tile[l] =
            read_adjacent(from[l] + j * lm_size_of(type), type) - centre;
        transpose(tile);
        double *to = lm_column(out, j);
        UNROLL for (int l = 0; l < LANES; l++, to += out.stride) {
            if (!narrow || l < width) store(to, tile[l]);
        }
    }
}

/* Row-major input. Returns the number of rows done. */
INLINE int pack_tiles(const lm_array *array, lm_span rows, const double *shift, lm_panel out,
                      lm_type type) {
    int width = array->width, bytes = width * lm_size_of(type);
    /* A narrow row is read into its neighbours, which must not pass the end of the array. */
    const char *last = array->data + lm_max(0, (array->length - 1) * array->row_stride);
    bool apart =
        rows.index || array->row_stride > bytes + LM_LINE; /* no row fetches another's end */
    int i = 0;
    for (; i + LANES <= rows.count; i += LANES) {
        const char *from[LANES];
        UNROLL for (int l = 0; l < LANES; l++) from[l] = row_at(array, rows, i + l);
        for (int l = 0; l < LANES && i + l + ROWS_AHEAD < rows.prefetch_end; l++) {
            const char *next = row_at(array, rows, i + l + ROWS_AHEAD);
            for (int byte = 0; byte < bytes; byte += LM_LINE) __builtin_prefetch(next + byte, 0, 2);
            if (apart) __builtin_prefetch(next + bytes - 1, 0, 2);
        }
        if (width >= LANES) {
            pack_strip(from, width, shift, lm_below(out, i), type, false);
            continue;
        }
        bool inside = true;
        UNROLL for (int l = 0; l < LANES; l++) inside &=
            last - from[l] >= LANES * lm_size_of(type) - bytes;
        if (!inside) break;
        pack_strip(from, width, shift, lm_below(out, i), type, true);
    }
    return i;
}

INLINE void pack_as(const lm_array *array, lm_span rows, const double *shift, lm_panel out,
                    lm_type type) {
    bool row_major = array->width > 1 && array->column_stride == lm_size_of(type);
    int done = row_major ? pack_tiles(array, rows, shift, out, type) : 0;
    if (done < rows.count) pack_columns(array, rows, done, shift, out, type);
}

/* Swapped bytes, and the types that CPUs do not widen. */
static void pack_slowly(const lm_array *array, lm_span rows, const double *shift, lm_panel out) {
    int size = lm_size_of(array->type);
    for (int j = 0; j < array->width; j++) {
        for (int i = 0; i < rows.count; i++) {
            const char *from = row_at(array, rows, i) + j * array->column_stride;
            char bytes[sizeof(long double)] = {0};
            for (int b = 0; b < size; b++) bytes[b] = from[array->swapped ? size - 1 - b : b];
            lm_column(out, j)[i] = read_one(bytes, array->type) - (shift ? shift[j] : 0);
        }
    }
}

static void pack(const lm_array *source, lm_span rows, const double *shift, lm_panel out) {
    const lm_array copy = *source, *array = &copy; /* which the stores cannot alias */
    switch (array->swapped ? LM_LONG_DOUBLE : array->type) {
    case LM_F64: pack_as(array, rows, shift, out, LM_F64); break;
    case LM_F32: pack_as(array, rows, shift, out, LM_F32); break;
    case LM_I8: pack_as(array, rows, shift, out, LM_I8); break;
    case LM_U8: pack_as(array, rows, shift, out, LM_U8); break;
    case LM_I16: pack_as(array, rows, shift, out, LM_I16); break;
    case LM_U16: pack_as(array, rows, shift, out, LM_U16); break;
    case LM_I32: pack_as(array, rows, shift, out, LM_I32); break;
    case LM_U32: pack_as(array, rows, shift, out, LM_U32); break;
    case LM_I64: pack_as(array, rows, shift, out, LM_I64); break;
    case LM_U64: pack_as(array, rows, shift, out, LM_U64); break;
    default: pack_slowly(source, rows, shift, out);
    }
}
