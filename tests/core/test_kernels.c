/* Each kernel against a plain loop. To add one, write a function of a size and list it in TESTS: it
 * is run on every kernel set, at every size in SIZES. */
#include "check.h"

#include "kernels/kernels.h"

#include <stdio.h>

static const int SIZES[] = {1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 33, 67};
static lm_arena arena; /* released after each test */

/* Noise. Every column has spare entries after its rows, which a kernel must leave alone, and the
 * columns are not aligned. */
static lm_panel random_panel(int rows, int columns) {
    ptrdiff_t stride = lm_padded(rows) + LM_PAD + 1;
    lm_panel made = {lm_doubles(&arena, stride * columns + 1) + 1, stride, columns};
    for (ptrdiff_t i = 0; i < stride * columns; i++) made.data[i] = noise();
    return made;
}

static lm_panel copy_of(lm_panel x) {
    lm_panel made = {lm_doubles(&arena, x.stride * x.columns), x.stride, x.columns};
    lm_copy(made.data, x.data, x.stride * x.columns);
    return made;
}

static lm_panel random_triangle(int columns) {
    lm_panel made = random_panel(columns, columns);
    for (int j = 0; j < columns; j++) {
        lm_column(made, j)[j] += 4;
        lm_zero(lm_column(made, j) + j + 1, made.stride - j - 1);
    }
    return made;
}

#define AT(panel, i, j) lm_column(panel, j)[i]
#define EACH(i, count) for (int i = 0; i < (count); i++)

static bool near(double x, double expected) {
    return fabs(x - expected) <= 1e-12 * (1 + fabs(expected));
}

/* The spare entries are compared too. */
static bool agree(lm_panel x, lm_panel expected) {
    bool all = true;
    EACH (i, x.stride * x.columns) all &= near(x.data[i], expected.data[i]);
    return all;
}

static double plain_dot(const double *x, const double *y, int count) {
    double sum = 0, lost = 0;
    EACH (i, count) lm_add_exactly(&sum, &lost, x[i] * y[i]);
    return sum + lost;
}

static double product(lm_panel a, int j, lm_panel b, int k, int rows) {
    return plain_dot(lm_column(a, j), lm_column(b, k), rows);
}

/* ---- Packing and weighing ---- */

/* Stores a whole number from 1 to 100, negated if the type has a sign, and returns what it stored.
 */
static double put(char *to, lm_type type, int value) {
#define PUT(as, x) return memcpy(to, &(as){(as)(x)}, sizeof(as)), (double)(as)(x)
    switch (type) {
    case LM_F64: PUT(double, -value);
    case LM_F32: PUT(float, -value);
    case LM_I8: PUT(int8_t, -value);
    case LM_U8: PUT(uint8_t, -value);
    case LM_I16: PUT(int16_t, -value);
    case LM_U16: PUT(uint16_t, -value);
    case LM_I32: PUT(int32_t, -value);
    case LM_U32: PUT(uint32_t, -value);
    case LM_I64: PUT(int64_t, -value);
    case LM_U64: PUT(uint64_t, -value);
    case LM_F16: return put(to, LM_I16, 0x4000 - value), -(2 + value / 512.0);
    default: PUT(long double, -value);
    }
}

static bool packs(int width, lm_type type, bool by_row, bool indexed, bool swapped) {
    enum { LENGTH = 23, FIRST = 2, COUNT = LENGTH - FIRST };
    int size = lm_size_of(type);
    char *data = (char *)lm_take(&arena, LENGTH * width * size + 1, 1) + 1;
    lm_array array = {.data = data,
                      .length = LENGTH,
                      .width = width,
                      .row_stride = by_row ? width * size : size,
                      .column_stride = by_row ? size : LENGTH * size,
                      .type = type,
                      .swapped = swapped};
    lm_panel values = random_panel(LENGTH, width), out = random_panel(COUNT, width);
    EACH (i, LENGTH)
        EACH (j, width) {
            char bytes[sizeof(long double)],
                *to = data + i * array.row_stride + j * array.column_stride;
            AT(values, i, j) = put(bytes, type, 51 + (int)(49 * noise()));
            EACH (b, size) to[b] = bytes[swapped ? size - 1 - b : b];
        }
    int64_t index[COUNT];
    EACH (i, COUNT) index[i] = indexed ? i * 7 % LENGTH : FIRST + i;
    const double *shift = width % 3 ? random_panel(width, 1).data : NULL;
    lm_panel expected = copy_of(out);
    EACH (i, COUNT)
        EACH (j, width) AT(expected, i, j) = AT(values, index[i], j) - (shift ? shift[j] : 0);
    lm_kernel->pack(&array, &(lm_span){FIRST, indexed ? index : NULL, COUNT, COUNT}, shift, &out);
    return agree(out, expected);
}

static void pack(int n) {
    bool all = true;
    EACH (type, LM_LONG_DOUBLE + 1)
        EACH (way, 8) all &= packs(n, (lm_type)type, way & 1, way & 2, way & 4);
    CHECK(all);
}

static void mark_gaps(int n) {
    lm_panel x = random_panel(n, 1), expected = copy_of(x);
    lm_kernel->mark_gaps(x.data, n, x.data[n / 2], 3);
    CHECK(isnan(x.data[n / 2]));
    EACH (i, n) expected.data[i] -= 3;
    x.data[n / 2] = expected.data[n / 2];
    CHECK(agree(x, expected));
}

static void all_finite(int n) {
    int rows = (int)lm_padded(n);
    lm_panel x = random_panel(rows, 3);
    AT(x, rows, 0) = NAN;
    CHECK(lm_kernel->all_finite(x, rows));
    EACH (kind, 3) {
        AT(x, n - 1, n % 3) = (double[]){NAN, INFINITY, -INFINITY}[kind];
        CHECK(!lm_kernel->all_finite(x, rows));
    }
}

static void root_weights(int n) {
    int rows = 3 * LM_PAD * n;
    lm_panel roots = random_panel(rows, 1), expected = copy_of(roots);
    double *weights = lm_doubles(&arena, rows), counts[LM_COUNTS] = {0}, sums[LM_COUNTS] = {0};
    EACH (i, rows) {
        weights[i] = i % 5 ? exp(9 * noise() + 1) : 0;
        expected.data[i] = sqrt(weights[i]);
        sums[LM_NOBS] += weights[i] > 0;
        sums[LM_WEIGHT] += weights[i];
        sums[LM_LOG_WEIGHT] += weights[i] > 0 ? log(weights[i]) : 0;
    }
    CHECK(lm_kernel->root_weights(weights, rows, roots.data, counts) && agree(roots, expected));
    EACH (c, LM_COUNTS) CHECK(near(counts[c], sums[c]));
    EACH (kind, 4) {
        weights[n] = (double[]){-1, NAN, INFINITY, 1e-310}[kind];
        CHECK(!lm_kernel->root_weights(weights, rows, roots.data, counts));
    }
}

static void scale_rows(int n) {
    int rows = (int)lm_padded(n);
    lm_panel x = random_panel(rows, n), expected = copy_of(x), by = random_panel(rows, 1);
    EACH (i, rows)
        EACH (j, n) AT(expected, i, j) *= by.data[i];
    lm_kernel->scale_rows(x, rows, by.data);
    CHECK(agree(x, expected));
}

static void inflate(int n) {
    int rows = (int)lm_padded(n), power = 1 + n % 2;
    lm_panel x = random_panel(rows, 1), expected = copy_of(x), leverages = random_panel(rows, 1);
    EACH (i, rows)
        expected.data[i] *= leverages.data[i] > 0.25 ? 0 : pow(1 - leverages.data[i], -power / 2.0);
    lm_kernel->inflate(x.data, leverages.data, rows, power, 0.25);
    CHECK(agree(x, expected));
}

static void residuals(int n) {
    lm_panel parts = random_panel(n, LM_RESIDUAL_FIELDS), out = random_panel(n, 1);
    lm_panel expected = copy_of(out);
    lm_case_field fields[LM_RESIDUAL_FIELDS];
    EACH (j, LM_RESIDUAL_FIELDS) {
        fields[j] = (lm_case_field){.data = lm_column(parts, j), .row = j != 1};
        EACH (i, n) {
            double part = AT(parts, j == 1 ? 0 : i, j);
            AT(expected, i, 0) = j ? AT(expected, i, 0) - part : part;
        }
    }
    lm_kernel->residuals(fields, n, out.data);
    CHECK(agree(out, expected));
}

static void influence(int n) {
    lm_panel cases = random_panel(n, LM_CASE_FIELDS), out = random_panel(n, LM_INFLUENCES);
    lm_panel expected = copy_of(out);
    EACH (i, n) {
        double e = AT(cases, i, LM_CASE_RESIDUAL), root = AT(cases, i, LM_CASE_ROOT);
        double h = AT(cases, i, LM_CASE_LEVERAGE) = 1 / (i + 2.0);
        double sigma = AT(cases, i, LM_CASE_SIGMA) = 3 + i % 3;
        double df = AT(cases, i, LM_CASE_DF_RESID) = 50 + i, k = AT(cases, i, LM_CASE_DF) = 3;
        AT(cases, i, LM_CASE_ROOM) = 1 - h;
        double rss_without = df * sigma * sigma - lm_square(root * e) / (1 - h);
        double sigma_without = sqrt(rss_without / (df - 1));
        AT(expected, i, LM_LEVERAGE) = h;
        AT(expected, i, LM_STANDARDIZED) = root * e / (sigma * sqrt(1 - h));
        AT(expected, i, LM_STUDENTIZED) = root * e / (sigma_without * sqrt(1 - h));
        AT(expected, i, LM_COOKS_D) = lm_square(root * e / (sigma * (1 - h))) * h / k;
        AT(expected, i, LM_DFFITS) = root * e * sqrt(h) / (sigma_without * (1 - h));
        AT(expected, i, LM_LOO_RESIDUAL) = e / (1 - h);
    }
    lm_case_field fields[LM_CASE_FIELDS];
    double *columns[LM_INFLUENCES];
    EACH (j, LM_CASE_FIELDS)
        fields[j] = (lm_case_field){.data = lm_column(cases, j), .row = j != LM_CASE_DF};
    EACH (j, LM_INFLUENCES) columns[j] = lm_column(out, j);
    CHECK(!lm_kernel->influence(fields, n, columns) && agree(out, expected));
    AT(cases, n - 1, LM_CASE_RESIDUAL) = 1e9;
    CHECK(lm_kernel->influence(fields, n, columns) && isinf(AT(out, n - 1, LM_STUDENTIZED)));
}

static void row_squares(int n) {
    int rows = (int)lm_padded(n);
    lm_panel x = random_panel(rows, n), expected = copy_of(x);
    lm_zero(expected.data, rows);
    EACH (i, rows)
        EACH (j, n) expected.data[i] += lm_square(AT(x, i, j));
    lm_kernel->row_squares(x, rows, x.data);
    CHECK(agree(x, expected));
}

static void centre(int n) {
    int rows = (int)lm_padded(n);
    lm_panel x = random_panel(rows, n), expected = copy_of(x);
    double *roots = lm_zeros(&arena, rows), *hi = lm_doubles(&arena, n),
           *lo = lm_doubles(&arena, n);
    EACH (i, n) roots[i] = 2 + noise();
    double weight = plain_dot(roots, roots, n);
    lm_kernel->centre(x, rows, roots, weight, hi, lo);
    EACH (j, n) {
        double mean = 0;
        EACH (i, n) mean += lm_square(roots[i]) * AT(expected, i, j) / weight;
        EACH (i, rows) AT(expected, i, j) = (AT(expected, i, j) - mean) * roots[i];
        CHECK(near(hi[j] + lo[j], mean));
    }
    CHECK(agree(x, expected));
}

/* ---- Products ---- */

static void cross(int n) {
    int rows = n == 67 ? 1024 : (int)lm_padded(n), m = n / 2 + 1; /* the longest needs bands */
    lm_panel a = random_panel(rows, n), b = n > 9 ? lm_columns(a, 4, m) : random_panel(rows, m);
    lm_panel out = random_panel(n, m), expected = copy_of(out);
    EACH (j, n)
        EACH (k, m) AT(expected, j, k) -= product(a, j, b, k, rows);
    lm_kernel->cross(a, b, rows, -1, out, (lm_ahead){0});
    CHECK(agree(out, expected));

    out = random_panel(n, n);
    expected = copy_of(out);
    const char *pieces[] = {(char *)a.data, (char *)b.data, (char *)b.data};
    lm_kernel->cross(a, a, rows, 1, out, (lm_ahead){pieces, 3});
    EACH (j, n)
        EACH (k, n)
            AT(expected, j, k) =
                j > k ? AT(out, j, k) : AT(expected, j, k) + product(a, j, a, k, rows);
    CHECK(agree(out, expected));
}

static void multiply(int n) {
    int rows = (int)lm_padded(n + 64), m = n / 2 + 1;
    lm_panel a = random_panel(rows, m), b = random_panel(m, n);
    EACH (add, 2) {
        lm_panel out = random_panel(rows, n), expected = copy_of(out);
        EACH (i, rows)
            EACH (j, n) {
                AT(expected, i, j) *= add;
                EACH (k, m) AT(expected, i, j) += AT(a, i, k) * AT(b, k, j);
            }
        lm_kernel->multiply(a, b, rows, add, out);
        CHECK(agree(out, expected));
    }
}

static void substitute(int n) {
    int rows = (int)lm_padded(2 * n);
    lm_panel b = random_panel(n, n);
    EACH (i, b.stride * n) b.data[i] /= n;
    EACH (way, 4) {
        int first = way < 2 ? n / 3 : n - 1;
        const double *scales = way % 2 ? random_panel(n, 1).data : NULL;
        lm_panel x = random_panel(rows, n), expected = copy_of(x);
        for (int j = first; j < n; j++) {
            EACH (i, rows) {
                EACH (k, j) AT(expected, i, j) += AT(expected, i, k) * AT(b, k, j);
                if (scales) AT(expected, i, j) *= scales[j];
            }
        }
        lm_kernel->substitute(x, rows, first, b, scales);
        CHECK(agree(x, expected));
    }
}

static void gemm(int n) {
    int rows = 2 * n + 1, inner = 4 * n;
    lm_panel b = random_panel(inner, n);
    EACH (transposed, 2) {
        lm_panel a = transposed ? random_panel(inner, rows) : random_panel(rows, inner);
        lm_panel out = random_panel(rows, n), upper = copy_of(out), expected = copy_of(out);
        EACH (i, rows)
            EACH (j, n)
                EACH (k, inner)
                    AT(expected, i, j) -= (transposed ? AT(a, k, i) : AT(a, i, k)) * AT(b, k, j);
        double *scratch = lm_doubles(&arena, LM_GEMM_SCRATCH);
        lm_kernel->gemm(&(lm_product){a, transposed, b, out, rows, inner, -1, false}, scratch);
        CHECK(agree(out, expected));
        lm_kernel->gemm(&(lm_product){a, transposed, b, upper, rows, inner, -1, true}, scratch);
        EACH (j, n) CHECK(!memcmp(&AT(upper, 0, j), &AT(out, 0, j), (j + 1) * sizeof(double)));
    }
}

static void dot(int n) {
    lm_panel x = random_panel(n * n, 2);
    CHECK(near(lm_kernel->dot(x.data, lm_column(x, 1), n), product(x, 0, x, 1, n)));
    CHECK(near(lm_kernel->dot(x.data, lm_column(x, 1), n * n), product(x, 0, x, 1, n * n)));
}

static void add_scaled(int n) {
    lm_panel y = random_panel(n, 1), expected = copy_of(y), x = random_panel(n, 1);
    EACH (i, n) expected.data[i] += 3 * x.data[i];
    lm_kernel->add_scaled(y.data, 3, x.data, n);
    CHECK(agree(y, expected));
}

static void add_exactly(int n) {
    int rows = (int)lm_padded(n);
    lm_panel sums = random_panel(rows, 2), x = random_panel(rows, 1);
    EACH (i, rows) AT(sums, i, 1) *= LM_EPSILON;
    lm_panel expected = copy_of(sums);
    EACH (i, rows) lm_add_exactly(&AT(expected, i, 0), &AT(expected, i, 1), x.data[i]);
    lm_kernel->add_exactly(sums.data, lm_column(sums, 1), x.data, rows);
    CHECK(!memcmp(sums.data, expected.data, 2 * sums.stride * sizeof(double)));
}

static void add_centred(int n) {
    int rows = (int)lm_padded(n);
    lm_panel x = random_panel(rows, LM_ABREAST), sums = random_panel(rows, 1);
    lm_panel expected = copy_of(sums);
    lm_centred_column terms[LM_ABREAST];
    EACH (k, LM_ABREAST) {
        terms[k] = (lm_centred_column){lm_column(x, k), k + 1, 0.5 - k};
        EACH (i, rows) expected.data[i] += (AT(x, i, k) - (k + 1)) * (0.5 - k);
    }
    lm_kernel->add_centred(terms, rows, sums.data);
    CHECK(agree(sums, expected));
}

static void add_centred_rows(int n) {
    int rows = (int)lm_padded(n), width = lm_kernel->lanes + n % 11;
    lm_panel x = random_panel(width * rows, 1), terms = random_panel(width, 2);
    lm_panel sums = random_panel(rows, 1), expected = copy_of(sums);
    EACH (i, rows) {
        EACH (j, width)
            expected.data[i] += (x.data[i * width + j] - AT(terms, j, 0)) * AT(terms, j, 1);
    }
    lm_centred_rows given = {x.data, terms.data, lm_column(terms, 1), width};
    lm_kernel->add_centred_rows(&given, rows, sums.data);
    CHECK(agree(sums, expected));
}

/* It is orthogonal if tau (1 + v'v) = 2. */
static void tiny_reflection(int n) {
    double *x = random_panel(n + 1, 1).data;
    EACH (i, n + 1) x[i] *= 0x1p-1060;
    double tau = lm_kernel->make_reflection(x, x + 1, n);
    CHECK(n == 0 || near(tau * (1 + plain_dot(x + 1, x + 1, n)), 2));
}

static void rotate(int n) {
    lm_panel x = random_panel(n, 2), expected = copy_of(x);
    EACH (i, n) {
        AT(expected, i, 0) = 0.6 * AT(x, i, 0) + 0.8 * AT(x, i, 1);
        AT(expected, i, 1) = 0.6 * AT(x, i, 1) - 0.8 * AT(x, i, 0);
    }
    lm_kernel->rotate(x.data, lm_column(x, 1), n, 0.6, 0.8);
    CHECK(agree(x, expected));
}

static void exact_level_sums(int n) {
    enum { LEVELS = 3, TERMS = LM_PAD + 1, WIDTH = 2 * LM_PAD };
    lm_panel terms = random_panel((int)lm_padded(n), TERMS);
    int64_t *codes = lm_take(&arena, n, sizeof *codes);
    double sums[LEVELS][2 * WIDTH] = {{0}}, expected[LEVELS][2 * WIDTH] = {{0}};
    EACH (i, n) {
        codes[i] = i % (LEVELS + 1) - 1;
        if (codes[i] < 0) continue;
        double *sum = expected[codes[i]];
        EACH (j, TERMS) lm_add_exactly(sum + j, sum + WIDTH + j, AT(terms, i, j));
    }
    double *turned = lm_doubles(&arena, lm_padded(n) * WIDTH);
    lm_kernel->turn_block(terms, n, turned);
    lm_kernel->add_to_levels(turned, WIDTH, codes, n, 0, (lm_panel){(double *)sums, 2 * WIDTH, 0});
    EACH (l, LEVELS)
        EACH (j, 2 * WIDTH) CHECK(sums[l][j] == expected[l][j]);
}

static void there_and_back(int n) {
    for (int width = 1; width <= 2 * LM_ABREAST + 1; width++) {
        lm_panel a = random_panel(n, width), score = random_panel(n, 1),
                 given = random_panel(width, 2);
        lm_panel image = random_panel(n, 1), expected = copy_of(image),
                 out = random_panel(width, 2);
        int heights[2 * LM_ABREAST + 1];
        EACH (j, width) {
            heights[j] = (int)lm_min(n, n / 2 + 3 * j);
            lm_zero(lm_column(a, j) + heights[j], n - heights[j]);
        }
        lm_kernel->there_and_back(&(lm_round_trip){a, heights, given.data, score.data,
                                                   lm_column(given, 1), 0.7, out.data,
                                                   lm_column(out, 1), image.data});
        EACH (j, width) {
            double loading = AT(given, j, 0) * product(a, j, score, 0, n);
            double weight = loading - 0.7 * AT(given, j, 1);
            CHECK(near(AT(out, j, 0), loading) && near(AT(out, j, 1), weight));
            EACH (i, n) expected.data[i] += AT(given, j, 0) * AT(a, i, j) * weight;
        }
        CHECK(agree(image, expected));
    }
}

static void cross_chosen(int n) {
    int rows = 3 * n, strips = (int)lm_ceil_div(n, LM_ACROSS), *columns = lm_take(&arena, n, 4);
    lm_panel a = {random_panel(rows * n, 1).data, rows, n};
    lm_panel turned = random_panel(rows * LM_ACROSS, strips);
    lm_panel out = random_panel(strips * LM_ACROSS, n), before = copy_of(out);
    EACH (j, n) columns[j] = 5 * j % n;
    lm_kernel->cross_chosen((lm_piece){a.data, a.stride, rows - 1}, columns, rows - 1, turned, n,
                            out);
    EACH (j, n) {
        EACH (c, n) {
            double sum = AT(before, c, j);
            EACH (i, rows - 1)
                sum +=
                    AT(a, i, columns[j]) * AT(turned, i * LM_ACROSS + c % LM_ACROSS, c / LM_ACROSS);
            CHECK(near(AT(out, c, j), sum));
        }
        CHECK(AT(out, strips * LM_ACROSS, j) == AT(before, strips * LM_ACROSS, j));
    }
}

static void rotate_down(int n) {
    lm_panel x = random_panel(n, n), expected = copy_of(x);
    double *rotations = random_panel(2 * n, 1).data;
    EACH (i, n - 1) {
        double cosine = rotations[2 * i] = cos(i + 1), sine = rotations[2 * i + 1] = sin(i + 1);
        EACH (j, n) {
            double upper = AT(expected, i, j), lower = AT(expected, i + 1, j);
            AT(expected, i, j) = cosine * upper + sine * lower;
            AT(expected, i + 1, j) = cosine * lower - sine * upper;
        }
    }
    lm_kernel->rotate_down(x, rotations, n - 1);
    CHECK(agree(x, expected));
}

static const double SCALES[] = {1, 1e-200, 1e200};

static void scaled_norm(int n) {
    EACH (s, 3) {
        double *x = random_panel(n, 1).data, length = sqrt(plain_dot(x, x, n));
        EACH (i, n) x[i] *= SCALES[s];
        CHECK(near(lm_kernel->scaled_norm(x, n) / SCALES[s], length));
        lm_zero(x, n);
        CHECK(lm_kernel->scaled_norm(x, n) == 0);
    }
}

/* ---- Reflections ---- */

static void reflect_twice(int n) {
    int rows = (int)lm_padded(n), columns = LM_ABREAST * (1 + n % 3), head = n / 2;
    lm_panel a = random_panel(rows, columns), expected = copy_of(a), u = random_panel(rows, 3);
    lm_panel by_column = random_panel(columns, 2), image = random_panel(rows, 1);
    lm_panel expected_by_column = copy_of(by_column), expected_image = copy_of(image);
    EACH (j, columns) {
        EACH (i, rows)
            AT(expected, i, j) -=
                AT(by_column, j, 0) * AT(u, i, 1) + AT(by_column, j, 1) * AT(u, i, 2);
        double share = AT(expected_by_column, j, 0) = 0.1 * product(expected, j, u, 0, rows);
        double entry = AT(expected_by_column, j, 1) = AT(expected, head, j) - share;
        EACH (i, rows) AT(expected_image, i, 0) += entry * AT(expected, i, j);
    }
    lm_kernel->reflect_twice(&(lm_reflections){a, rows, head, 0.1, u.data, lm_column(u, 1),
                                               lm_column(u, 2), by_column.data,
                                               lm_column(by_column, 1), image.data});
    CHECK(agree(a, expected));
    CHECK(agree(by_column, expected_by_column));
    CHECK(agree(image, expected_image));
}

/* The three kernels of the secular equation. */
static void secular_sums(int n) {
    double *poles = random_panel(n, 1).data, *z = random_panel(n, 1).data;
    double *origins = random_panel(n, 1).data, *shifts = random_panel(n, 1).data;
    double *vector = random_panel(n, 1).data, value = 0, slope = 0, ratios = 1;
    lm_root root = {1, 0.5};
    EACH (j, n) poles[j] = j, origins[j] = j + j % 2;
    lm_kernel->divide_by_gaps(poles, z, n, root, vector);
    EACH (j, n) {
        double gap = j * j - 1.5;
        CHECK(near(vector[j], z[j] / gap));
        value += z[j] / gap;
        slope += z[j] / (gap * gap);
        ratios *= (origins[j] * origins[j] + shifts[j] - 2.25) / (j * j - 2.25);
    }
    lm_slope sums = lm_kernel->pole_sums(poles, z, n, root);
    CHECK(near(sums.value, value) && near(sums.slope, slope));
    CHECK(near(lm_kernel->root_ratios(poles, origins, shifts, n, 1.5), ratios));
}

static void make_reflection(int n) {
    EACH (s, 3) {
        lm_panel x = random_panel(n + 1, 1), expected = copy_of(x);
        double alpha = x.data[0], beta = -copysign(sqrt(product(x, 0, x, 0, n + 1)), alpha);
        EACH (i, n + 1) {
            expected.data[i] = i ? x.data[i] / (alpha - beta) : beta;
            x.data[i] *= SCALES[s];
        }
        double tau = lm_kernel->make_reflection(x.data, x.data + 1, n);
        x.data[0] /= SCALES[s];
        CHECK(near(tau, 1 - alpha / beta) && agree(x, expected));
    }
}

static void reflect(int n) {
    lm_panel x = random_panel(n + 1, n), expected = copy_of(x), v = random_panel(n + 1, 1);
    v.data[0] = 1;
    EACH (i, n + 1)
        EACH (j, n) AT(expected, i, j) -= 0.7 * v.data[i] * product(v, 0, x, j, n + 1);
    lm_kernel->reflect(0.7, v.data + 1, n, x);
    CHECK(agree(x, expected));
}

static void update_qr(int n) {
    int rows = (int)lm_padded(n);
    lm_panel root = random_triangle(n), before = copy_of(root), block = random_panel(rows, n);
    lm_kernel->update_qr(root, copy_of(block), rows);
    bool all = true;
    EACH (j, n)
        EACH (k, n) {
            double expected = product(before, j, before, k, n) + product(block, j, block, k, rows);
            all &= near(product(root, j, root, k, n), expected) && (j <= k || AT(root, j, k) == 0);
        }
    CHECK(all);
}

/* ---- A member to a lane ---- */

static int record_size(int m) {
    return LM_COUNTS + m * (2 + m);
}

/* Whether an entry of a record is other than a zero under the triangle. */
static bool is_stored(int entry, int m) {
    int place = entry - LM_COUNTS - 2 * m;
    return place < 0 || place % m <= place / m;
}

static void fill_lanes(int m) {
    int lanes = lm_kernel->lanes, size = record_size(m);
    int step = 1 + m % 3;
    double *record = random_panel(size * step, 1).data;
    lm_panel batch = random_panel(size * lanes, 1), expected = copy_of(batch);
    EACH (e, size)
        EACH (l, lanes * is_stored(e, m)) expected.data[e * lanes + l] = record[e * step];
    lm_kernel->fill_lanes(record, step, m, batch.data);
    CHECK(agree(batch, expected));
}

static void rescale_lanes(int m) {
    int lanes = lm_kernel->lanes, size = record_size(m);
    lm_panel batch = copy_of(random_panel(size * lanes, 1)); /* which is aligned */
    EACH (l, lanes) {
        batch.data[LM_NOBS * lanes + l] = 3 * l;
        batch.data[LM_SQUARED_SHARES * lanes + l] = l * l;
    }
    lm_panel expected = copy_of(batch);
    EACH (l, lanes) {
        double scale = l ? 3.0 / l : 0, *lane = expected.data + l;
        EACH (c, LM_COUNTS) lane[c * lanes] *= c == LM_DROPPED ? 1 : scale;
        lane[LM_SQUARED_SHARES * lanes] = 0;
        EACH (j, m)
            EACH (i, j + 1) lane[(LM_COUNTS + (2 + j) * m + i) * lanes] *= sqrt(scale);
    }
    lm_kernel->rescale_lanes(batch.data, m);
    CHECK(agree(batch, expected));
}

static void store_lanes(int m) {
    enum { MEMBERS = 11, FIRST = 3 };
    int lanes = lm_kernel->lanes, size = record_size(m), count = 1 + (m - 1) % lanes;
    double *batch = random_panel(size * lanes, 1).data;
    EACH (indexed, 2) {
        int64_t index[LM_PAD];
        EACH (l, count) index[l] = indexed ? l * 4 % MEMBERS : FIRST + l;
        lm_panel out = random_panel(size * MEMBERS, 1), expected = copy_of(out);
        EACH (e, size)
            EACH (l, count * is_stored(e, m))
                expected.data[e * MEMBERS + index[l]] = batch[e * lanes + l];
        if (indexed) batch[lanes] = expected.data[MEMBERS] = 1e308; /* too large to add to */
        lm_span members = {FIRST, indexed ? index : NULL, count, 0};
        bool finite = lm_kernel->store_lanes(batch, members, &(lm_batch){m, m, MEMBERS, out.data});
        CHECK(finite == !indexed && agree(out, expected));
    }
}

/* Column 0 of the data is the root of the weight. */
static bool lane_summarises(const double *batch, int l, lm_panel data, int length) {
    int m = data.columns - 1;
    double *record = lm_doubles(&arena, record_size(m)), weight = product(data, 0, data, 0, length);
    EACH (e, record_size(m)) record[e] = batch[e * lm_kernel->lanes + l];
    lm_panel root = {record + LM_COUNTS + 2 * m, m, m}, x = random_panel(length, m);
    bool all = near(record[LM_WEIGHT], weight);
    EACH (j, m) {
        EACH (i, length) AT(x, i, j) = AT(data, i, j + 1) * data.data[i];
        double mean = product(data, 0, x, j, length) / weight;
        all &= near(record[LM_COUNTS + j] + record[LM_COUNTS + m + j], mean);
        EACH (i, length) AT(x, i, j) -= mean * data.data[i];
        EACH (k, j + 1) all &= near(product(root, j, root, k, m), product(x, j, x, k, length));
    }
    return all;
}

/* A copy of some rows, with the spare rows and column that lm_runs asks for. */
static lm_panel with_room(lm_panel data, int rows) {
    lm_panel made = lm_columns(random_panel(rows, data.columns + 1), 0, data.columns);
    EACH (j, data.columns) lm_copy(lm_column(made, j), lm_column(data, j), rows);
    return made;
}

static void add_and_count(const lm_runs *runs, lm_panel data, int rows, double *records) {
    lm_panel counts = with_room(random_panel(rows, LM_COUNTS), rows);
    EACH (i, rows)
        EACH (c, LM_COUNTS)
            AT(counts, i, c) = c == LM_WEIGHT ? lm_square(data.data[i]) : c == LM_NOBS;
    double *scratch = lm_doubles(&arena, (LM_LANE_ROWS + 1) * data.columns * lm_kernel->lanes);
    lm_kernel->add_runs(runs, with_room(data, rows), records, scratch);
    lm_kernel->count_runs(runs, counts, records);
}

/* Adds a core, and then the rows on both sides of it. The last column is constant. */
static void add_runs(int n) {
    int lanes = lm_kernel->lanes, m = 1 + n % 6, rows = 3 * n;
    lm_panel data = random_panel(rows, 1 + m);
    EACH (i, rows) data.data[i] += 2, AT(data, i, m) = 0.1;
    lm_runs core = {0}, fringe = {.gap_start = n, .gap = n};
    EACH (l, lanes) {
        core.starts[l] = core.lengths[l] = n;
        fringe.starts[l] = 3 * l % (n + 1);
        fringe.lengths[l] = n - fringe.starts[l] + 5 * l % (n + 1);
    }
    double *records = lm_zeros(&arena, record_size(m) * lanes);
    add_and_count(&core, data, rows, records);
    add_and_count(&fringe, data, rows, records);
    EACH (l, lanes) {
        int length = n + fringe.lengths[l];
        CHECK(records[LM_NOBS * lanes + l] == length);
        CHECK(lane_summarises(records, l, lm_below(data, fringe.starts[l]), length));
        EACH (i, m) CHECK(records[(record_size(m) - m + i) * lanes + l] == 0);
    }
}

static void count_runs_without_weights(int n) {
    int lanes = lm_kernel->lanes;
    lm_runs runs = {0};
    lm_panel records = copy_of(random_panel(LM_COUNTS * lanes, 1)), expected = copy_of(records);
    EACH (l, lanes) {
        runs.lengths[l] = n * l;
        expected.data[LM_NOBS * lanes + l] += n * l;
        expected.data[LM_WEIGHT * lanes + l] += n * l;
    }
    lm_kernel->count_runs(&runs, (lm_panel){0}, records.data);
    CHECK(agree(records, expected));
}

/* Lane l has the `lengths[l]` rows from `starts[l]`. */
static double *reduced_lanes(lm_panel data, const int *starts, const int *lengths) {
    lm_runs runs = {0};
    int rows = 0;
    EACH (l, lm_kernel->lanes) {
        runs.starts[l] = starts[l];
        runs.lengths[l] = lengths[l];
        rows = (int)lm_max(rows, starts[l] + lengths[l]);
    }
    double *records = lm_zeros(&arena, record_size(data.columns - 1) * lm_kernel->lanes);
    add_and_count(&runs, data, rows, records);
    return records;
}

/* Each lane's rows 0 .. n, cut in two at a place of its own. */
typedef struct {
    lm_panel data;
    int cuts[LM_PAD];
    double *before, *after;
} halves;

static halves random_halves(int n, int m, int least_before) {
    halves made = {.data = random_panel(n, 1 + m)};
    EACH (i, n) made.data.data[i] += 2;
    int zeros[LM_PAD] = {0}, rest[LM_PAD];
    EACH (l, LM_PAD) {
        made.cuts[l] = least_before + 3 * l % (n - least_before + 1);
        rest[l] = n - made.cuts[l];
    }
    made.before = reduced_lanes(made.data, zeros, made.cuts);
    made.after = reduced_lanes(made.data, made.cuts, rest);
    return made;
}

static void merge_lanes(int n) {
    int m = 1 + n % 6;
    halves two = random_halves(n, m, 0);
    lm_kernel->merge_lanes(two.before, two.after, m, lm_doubles(&arena, m * (m + 1) * LM_PAD));
    EACH (l, lm_kernel->lanes) CHECK(lane_summarises(two.before, l, two.data, n));
}

/* Against Gram-Schmidt on the training rows, carried over to the held ones. */
static void score_nested(int size) {
    int lanes = lm_kernel->lanes, p = size % 5, m = p + 1, n = size + 20;
    halves two = random_halves(n, m, 15);
    double *errors = lm_doubles(&arena, m * lanes),
           *scratch = lm_doubles(&arena, m * (m + 1) * LM_PAD);
    lm_problem problem = {{m, m, 0, NULL}, p, true, lm_zeros(&arena, m), 0};
    CHECK(!lm_kernel->score_nested(&problem, two.before, two.after, errors, scratch));
    EACH (l, lanes) {
        int cut = two.cuts[l];
        lm_panel x = copy_of(two.data), held = lm_below(x, cut);
        EACH (j, m)
            EACH (i, n) AT(x, i, j + 1) *= x.data[i];
        double weight = product(held, 0, held, 0, n - cut);
        EACH (j, m) {
            for (int k = j + 1; k <= m; k++) {
                double slope = product(x, j, x, k, cut) / product(x, j, x, j, cut);
                EACH (i, n) AT(x, i, k) -= slope * AT(x, i, j);
            }
            double squares = product(held, m, held, m, n - cut);
            CHECK(near(errors[j * lanes + l], cut < n ? squares / weight : 0));
        }
    }
    problem.tol = 1;
    CHECK(!p || lm_kernel->score_nested(&problem, two.before, two.after, errors, scratch) & 1);
}

/* The transposed inverse of the first `count` columns of a triangle. */
static lm_panel transposed_inverse(lm_panel root, int count) {
    lm_panel made = random_panel(count, count);
    lm_zero(made.data, made.stride * count);
    EACH (i, count)
        EACH (j, count) AT(made, j, i) = ((i == j) - product(made, i, root, j, j)) / AT(root, j, j);
    return made;
}

static lm_geometry geometry_in(lm_panel memory, int p) {
    double *reduced = memory.data + p * p * lm_kernel->lanes;
    return (lm_geometry){memory.data, reduced, reduced + (p + 1) * p * lm_kernel->lanes};
}

/* Member l's geometry, by the rule in moments/rank.h. */
static void describe(lm_panel root, lm_panel inverse, const double *means, double weight,
                     const double *roundoff, int l, lm_geometry out) {
    int m = root.columns, p = m - 1;
    EACH (j, m) {
        double own = product(root, j, root, j, m), stored = 0, arithmetic = own;
        EACH (i, p) {
            out.reduced[(l * m + j) * p + i] = AT(root, i, j);
            if (j < p) out.whitener[(l * p + j) * p + i] = AT(inverse, i, j);
        }
        EACH (i, j) {
            double coef = product(inverse, i, root, j, j), squares = product(root, i, root, i, m);
            stored += lm_square(coef * (j < p ? roundoff[i] : LM_EPSILON)) *
                      (squares + weight * lm_square(means[i]));
            arithmetic += coef * coef * squares;
        }
        double inherited = LM_STORED_MARGIN * sqrt(stored) + LM_ARITHMETIC_NOISE * sqrt(arithmetic);
        out.noise[l * m + j] = LM_STORED_MARGIN * (j < p ? roundoff[j] : LM_EPSILON) *
                                   sqrt(own + weight * lm_square(means[j])) +
                               fmin(inherited, (j < p ? LM_ALIAS_CAP : LM_EXACT_CAP) * sqrt(own));
    }
}

static void solve_plain(int p) {
    int lanes = lm_kernel->lanes, m = p + 1, aliased = p % lanes;
    double *batch = lm_zeros(&arena, record_size(m) * lanes), *roundoff = lm_zeros(&arena, p);
    lm_panel out = random_panel((LM_COEF + 2 * m) * lanes, 1), expected = copy_of(out);
    lm_panel shape = {lm_zeros(&arena, (p * p + m * p + m) * lanes), (p * p + m * p + m) * lanes,
                      1};
    lm_panel expected_shape = copy_of(shape);
    lm_geometry geometry = geometry_in(shape, p), known = geometry_in(expected_shape, p);
    EACH (j, p) roundoff[j] = 1e-7;
    EACH (l, lanes) {
        lm_panel root = random_triangle(m), inverse = transposed_inverse(root, p);
        double *means = random_panel(m, 1).data, *y = lm_column(root, p), weight = 2 + noise();
        double *solution = lm_zeros(&arena, LM_COEF + 2 * m), *coef = solution + LM_COEF;
        solution[LM_RANK] = p;
        solution[LM_RESIDUAL] = y[p];
        solution[LM_EXPLAINED] = sqrt(plain_dot(y, y, p));
        double variance = 1 / weight;
        EACH (j, p) {
            coef[1 + j] = product(inverse, j, root, p, p);
            coef[m + 1 + j] = sqrt(product(inverse, j, inverse, j, p));
            double part = 0;
            EACH (k, p) part += AT(inverse, j, k) * means[k];
            variance += part * part;
        }
        coef[0] = means[p] - plain_dot(coef + 1, means, p);
        coef[m] = sqrt(variance);
        EACH (e, LM_COEF + 2 * m) expected.data[e * lanes + l] = solution[e];

        if (l == aliased)
            AT(root, p / 2, p / 2) = 0;
        else
            describe(root, inverse, means, weight, roundoff, l, known);
        batch[LM_NOBS * lanes + l] = 100;
        batch[LM_WEIGHT * lanes + l] = weight;
        EACH (j, m) batch[(LM_COUNTS + j) * lanes + l] = means[j];
        EACH (j, m)
            EACH (i, m) batch[(LM_COUNTS + (2 + j) * m + i) * lanes + l] = AT(root, i, j);
    }
    lm_problem problem = {{m, m, lanes, batch}, p, true, roundoff, 0};
    unsigned left = lm_kernel->solve_plain(&problem, 0, out.data, &geometry,
                                           lm_doubles(&arena, m * (m + 1) * lanes));
    EACH (e, LM_COEF + 2 * m) out.data[e * lanes + aliased] = expected.data[e * lanes + aliased];
    CHECK(left == 1u << aliased && agree(out, expected) && agree(shape, expected_shape));
    EACH (e, m * lanes) CHECK(fabs(geometry.noise[e] - known.noise[e]) <= 1e-9 * known.noise[e]);
}

/* ---- Search ---- */

enum { MOST_TERMS = 11 };

typedef struct {
    lm_cursor cursor;
    int terms, offers[1 << MOST_TERMS]; /* by subset, a bit to a term */
} tally;

static void count_offer(lm_cursor *cursor, int size) {
    tally *self = (tally *)cursor;
    int subset = 0;
    EACH (t, self->terms) subset |= (cursor->states[t] == LM_IN) << t;
    CHECK(size == __builtin_popcount(subset));
    self->offers[subset]++;
}

static void keep_going(lm_cursor *cursor) {
    cursor->countdown = 5;
}

/* By Gram-Schmidt. The last column is the response. */
static double rss_of(lm_panel root, int subset) {
    lm_panel x = copy_of(root);
    int m = x.columns;
    EACH (j, m - 1) {
        for (int k = j + 1; subset >> j & 1 && k < m; k++) {
            double step = product(x, j, x, k, m) / product(x, j, x, j, m);
            EACH (i, m) AT(x, i, k) -= step * AT(x, i, j);
        }
    }
    return product(x, m - 1, x, m - 1, m);
}

/* With limits a little over each size's least RSS, just the subsets within them are offered. */
static void search(int n) {
    int f = 1 + n % MOST_TERMS, terms[MOST_TERMS];
    lm_panel root = random_triangle(f + 1);
    double *rss = lm_doubles(&arena, 1 << f), limits[MOST_TERMS + 1], bounds[MOST_TERMS + 1];
    EACH (k, f + 1) limits[k] = INFINITY;
    EACH (subset, 1 << f) {
        double *limit = &limits[__builtin_popcount(subset)];
        rss[subset] = rss_of(root, subset);
        *limit = lm_lesser(*limit, rss[subset] + 0.2);
    }
    uint8_t states[MOST_TERMS];
    lm_turn turns[MOST_TERMS];
    EACH (t, f) {
        terms[t] = t;
        states[t] = LM_FREE;
    }
    tally seen = {{states, turns, 0, bounds, 0, false, count_offer, keep_going}, f, {0}};
    lm_kernel->search(&(lm_subtree){&seen.cursor, f, 0, 1, f, limits, terms, lm_columns(root, 0, f),
                                    transposed_inverse(root, f), lm_column(root, f),
                                    lm_square(AT(root, f, f)), 1e-12,
                                    lm_doubles(&arena, lm_subtree_scratch(f))});
    bool all = seen.cursor.depth == 0;
    for (int subset = 1; subset < 1 << f; subset++)
        all &= seen.offers[subset] == (rss[subset] <= limits[__builtin_popcount(subset)]);
    CHECK(all);
}

/* ---- P-values ---- */

static double plain_tail(double f, int df_num, const double *table) {
    double a = table[LM_TAIL_HALF_DF], odds = df_num * f / (2 * a), y = odds / (1 + odds);
    double r = sqrt(a * y), s = (r * table[LM_TAIL_STRETCH] - LM_TAIL_BEND) / (r + LM_TAIL_BEND);
    double sum = 0, term = df_num % 2 ? r * table[LM_TAIL_FIRST] : 1;
    EACH (i, df_num % 2 * LM_TAIL_TERMS)
        sum += table[LM_TAIL_SERIES + i] * pow(s, i) / (r + LM_TAIL_BEND);
    for (double c = df_num % 2 / 2.0; c < df_num / 2.0; c++) {
        sum += term;
        term *= y * (a + c) / (c + 1);
    }
    return fmin(1, sum * exp(-a * log1p(odds)));
}

static void tails(int size) {
    enum { TABLES = 3, TESTS_EACH = 2 };
    double tables[TABLES][LM_TAIL_FIELDS] = {{0}};
    EACH (t, TABLES) {
        tables[t][LM_TAIL_HALF_DF] = 0.75 + 20 * t * t;
        tables[t][LM_TAIL_STRETCH] = tables[t][LM_TAIL_FIRST] = 1 + 0.1 * t;
        EACH (i, LM_TAIL_TERMS) tables[t][LM_TAIL_SERIES + i] = pow(0.5 + 0.1 * t, i);
    }
    int count = size * TESTS_EACH;
    int64_t places[128];
    double *values = lm_doubles(&arena, count), *pvalues = lm_doubles(&arena, count + 1);
    EACH (i, size) places[i] = i * i % 5 % TABLES;
    EACH (i, count) values[i] = exp(2 * noise());
    EACH (df_num, 6) { /* 0 stands for t */
        lm_tests tests = {values,
                          size,
                          TESTS_EACH,
                          !df_num,
                          df_num + !df_num,
                          tables[0],
                          df_num == 3 ? NULL : places};
        pvalues[count] = -1;
        lm_kernel->tails(&tests, pvalues);
        bool all = pvalues[count] == -1;
        EACH (i, count) {
            const double *table = tables[tests.places ? places[i % size] : 0];
            all &=
                near(pvalues[i] / plain_tail(pow(values[i], 1 + !df_num), tests.df_num, table), 1);
        }
        CHECK(all);
    }
}

/* ---- Slabs ---- */

enum { SLAB = 5 * LM_PAD }; /* whole tiles, and then single vectors */

/* With NaN in some of the places. */
static lm_panel gappy_panel(int columns, bool positive) {
    lm_panel made = random_panel(SLAB, columns);
    EACH (i, made.stride * columns)
        made.data[i] = fabs(noise()) < 0.15 ? NAN : made.data[i] + 2 * positive;
    return made;
}

static double or_zero(double x) {
    return isnan(x) ? 0 : x;
}

static void rough_means(int n) {
    lm_panel y = gappy_panel(n, false), weights = n % 2 ? gappy_panel(n, true) : (lm_panel){0};
    lm_panel means = random_panel(SLAB, 1), expected = copy_of(means);
    double *shares = lm_doubles(&arena, n);
    EACH (i, n) shares[i] = 2 + noise();
    EACH (l, SLAB) {
        double total = 0, sum = 0;
        EACH (i, n) {
            double share = shares[i] * (weights.data ? or_zero(AT(weights, l, i)) : 1);
            total += isnan(AT(y, l, i)) ? 0 : share;
            sum += share * or_zero(AT(y, l, i));
        }
        expected.data[l] = total > 0 ? sum / total : 0;
    }
    lm_kernel->rough_means(y, weights, SLAB, shares, means.data);
    CHECK(agree(means, expected));
}

static void deviate(int n) {
    EACH (kind, 6) {
        bool rooted = kind % 2, has_gaps = kind / 2 == 1, weighted = kind / 2 == 2;
        lm_panel gaps = random_panel(SLAB, n), squares = random_panel(SLAB, 1);
        lm_deviations job = {.y = kind < 2 ? random_panel(SLAB, n) : gappy_panel(n, false),
                             .weights = weighted ? gappy_panel(n, true) : (lm_panel){0},
                             .out = random_panel(SLAB, n),
                             .gaps = has_gaps ? gaps : (lm_panel){0},
                             .rows = SLAB,
                             .shift = random_panel(SLAB, 1).data,
                             .roots = rooted ? random_panel(n, 1).data : NULL,
                             .squares = squares.data};
        lm_panel out = copy_of(job.out), marks = copy_of(gaps), sums = copy_of(squares);
        EACH (l, SLAB) {
            EACH (i, n) {
                double z = or_zero(AT(job.y, l, i) - job.shift[l]) * (rooted ? job.roots[i] : 1);
                AT(out, l, i) = z * (weighted ? or_zero(AT(job.weights, l, i)) : 1);
                sums.data[l] += z * AT(out, l, i);
                if (has_gaps) AT(marks, l, i) = isnan(AT(job.y, l, i)) != 0;
            }
        }
        lm_kernel->deviate(&job);
        CHECK(agree(job.out, out) && agree(gaps, marks) && agree(squares, sums));
    }
}

static void residual_lanes(int n) {
    lm_residuals job = {.y = random_panel(SLAB, n),
                        .out = random_panel(SLAB, n),
                        .rows = SLAB,
                        .centres = random_panel(SLAB, 1).data,
                        .scales = random_panel(SLAB, 1).data,
                        .slopes = random_panel(SLAB, 1 + n % 7),
                        .design = random_panel(n, 1 + n % 7),
                        .squared = n % 2};
    lm_panel expected = copy_of(job.out);
    EACH (i, n) {
        EACH (l, SLAB) {
            double residual = (AT(job.y, l, i) - job.centres[l]) * AT(job.design, i, 0);
            EACH (j, 1 + n % 7) residual -= AT(job.slopes, l, j) * AT(job.design, i, j);
            AT(expected, l, i) = pow(residual * job.scales[l], 1 + job.squared);
        }
    }
    lm_kernel->residual_lanes(&job);
    CHECK(agree(job.out, expected));
}

static void add_scores(int n) {
    int size = 1 + n % 5;
    lm_panel residuals = random_panel(SLAB, n), coordinates = random_panel(n, size);
    lm_panel terms = random_panel(SLAB, 3 * size), expected = copy_of(terms);
    int64_t *places = lm_take(&arena, n, sizeof *places);
    EACH (i, n) {
        places[i] = (i + 1) % 4 - 1;
        EACH (j, places[i] < 0 ? 0 : size)
            EACH (l, SLAB)
                AT(expected, l, (int)places[i] * size + j) +=
                    AT(residuals, l, i) * AT(coordinates, i, j);
    }
    lm_kernel->add_scores(residuals, coordinates, SLAB, places, terms, (lm_fetch){{0}, 0});
    CHECK(agree(terms, expected));
}

static void add_moving_sums(int size) {
    enum { TERMS = 9 };
    EACH (lags, 3) {
        lm_moving_sums job = {.terms = random_panel(SLAB, TERMS * size),
                              .running = lags ? random_panel(SLAB, size) : (lm_panel){0},
                              .out = random_panel(SLAB, lm_pairs(size)),
                              .size = size,
                              .rows = SLAB,
                              .count = TERMS + lags};
        if (lags) lm_zero(job.running.data, job.running.stride * size);
        lm_panel expected = copy_of(job.out), sum = random_panel(SLAB, size);
        EACH (t, job.count) {
            job.entering[t] = t < TERMS ? t : -1;
            job.leaving[t] = t > lags ? t - lags - 1 : -1;
            lm_zero(sum.data, sum.stride * size);
            for (int s = (int)lm_max(0, t - lags); s < lm_min(t + 1, TERMS); s++)
                EACH (j, size)
                    EACH (l, SLAB) AT(sum, l, j) += AT(job.terms, l, s * size + j);
            EACH (j, size)
                EACH (i, j + 1)
                    EACH (l, SLAB)
                        AT(expected, l, lm_pair(size, i, j)) += AT(sum, l, i) * AT(sum, l, j);
        }
        lm_kernel->add_moving_sums(&job, lm_zeros(&arena, LM_STRETCH * lm_padded(size) * LM_PAD));
        CHECK(agree(job.out, expected));
    }
}

static void count_weights(int n) {
    lm_panel y = gappy_panel(n, false), weights = gappy_panel(n, true);
    lm_panel shares = random_panel(n, LM_COUNTS), out = random_panel(SLAB, n);
    lm_panel counts = random_panel(SLAB, LM_COUNTS), largest = random_panel(SLAB, 1);
    lm_panel kept = copy_of(out), sums = copy_of(counts), most = copy_of(largest);
    EACH (i, n) {
        AT(shares, i, LM_NOBS) = (i + 1) % 4;
        AT(weights, i % SLAB, i) = 0;
    }
    EACH (l, SLAB) {
        EACH (i, n) {
            bool gap = isnan(AT(y, l, i) + AT(weights, l, i));
            double repeats = AT(shares, i, LM_NOBS);
            double weight = AT(kept, l, i) = gap || repeats == 0 ? 0 : AT(weights, l, i);
            most.data[l] = lm_greater(most.data[l], weight);
            AT(sums, l, LM_NOBS) += weight > 0 ? repeats : 0;
            AT(sums, l, LM_DROPPED) += gap * AT(shares, i, LM_DROPPED);
            AT(sums, l, LM_WEIGHT) += repeats * weight;
            AT(sums, l, LM_LOG_WEIGHT) += weight > 0 ? repeats * log(weight) : 0;
        }
    }
    lm_kernel->count_weights(y, weights, SLAB, shares, out, counts, largest.data);
    CHECK(agree(out, kept) && agree(counts, sums) && agree(largest, most));
    const double bad[] = {-1, INFINITY, 1e-310};
    EACH (l, 3) AT(weights, l, n - 1) = bad[l];
    lm_kernel->count_weights(y, weights, SLAB, shares, out, counts, largest.data);
    EACH (l, 4) CHECK((largest.data[l] == INFINITY) == (l < 3));
}

static void pair_products(int size) {
    lm_panel x = random_panel(SLAB, size), out = random_panel(SLAB, lm_pairs(size));
    lm_panel expected = copy_of(out);
    EACH (k, size) {
        EACH (j, k + 1) {
            EACH (i, SLAB) AT(expected, i, lm_pair(size, j, k)) = AT(x, i, j) * AT(x, i, k);
        }
    }
    lm_kernel->pair_products(x, SLAB, out);
    CHECK(agree(out, expected));
}

/* And add_sparse_products. */
static void add_products(int n) {
    int columns = 1 + n % 19;
    lm_panel a = random_panel(SLAB, n), b = random_panel(n, columns);
    lm_panel dense = random_panel(SLAB, columns), sparse = copy_of(dense),
             expected = copy_of(dense);
    EACH (l, SLAB) {
        EACH (i, n) {
            if (l >= LM_PAD && (l + 3 * i) % 11) AT(a, l, i) = 0;
            EACH (j, columns) AT(expected, l, j) += AT(a, l, i) * AT(b, i, j);
        }
    }
    const char *pieces[] = {(const char *)a.data, (const char *)b.data};
    lm_kernel->add_products(a, b, SLAB, dense, (lm_fetch){{pieces, n % 3}, 100});
    lm_kernel->add_sparse_products(a, b, SLAB, sparse);
    CHECK(agree(dense, expected) && agree(sparse, expected));
}

static void unfold_pairs(int rows) {
    int size = 1 + rows % 5;
    lm_panel pairs = random_panel(rows, lm_pairs(size)), out = random_panel(rows, size * size);
    lm_panel expected = copy_of(out);
    EACH (j, size) {
        EACH (i, j + 1) {
            EACH (l, rows)
                AT(expected, l, i * size + j) = AT(expected, l, j * size + i) =
                    AT(pairs, l, lm_pair(size, i, j));
        }
    }
    lm_kernel->unfold_pairs(pairs, size, rows, out);
    CHECK(agree(out, expected));
}

/* And substitute_lanes. */
static void factor_lanes(int size) {
    lm_panel gram = random_panel(LM_PAD, lm_pairs(size)), factor = copy_of(gram);
    lm_panel inverse = random_panel(LM_PAD, size), diagonal = copy_of(inverse);
    lm_panel x = random_panel(LM_PAD, size), forward = copy_of(x), backward = copy_of(x);
    EACH (l, LM_PAD) {
        lm_panel root = random_triangle(size), inverted = transposed_inverse(root, size);
        EACH (j, size) {
            AT(diagonal, l, j) = product(inverted, j, inverted, j, size);
            AT(forward, l, j) = AT(backward, l, j) = 0;
        }
        EACH (j, size) {
            EACH (i, j + 1) {
                AT(gram, l, lm_pair(size, i, j)) = product(root, i, root, j, size);
                AT(factor, l, lm_pair(size, i, j)) = AT(root, i, j);
                AT(forward, l, j) += AT(root, i, j) * AT(x, l, i);
                AT(backward, l, i) += AT(root, i, j) * AT(x, l, j);
            }
        }
    }
    lm_kernel->factor_lanes(gram, size, LM_PAD, inverse,
                            lm_doubles(&arena, size * (size + 1) * LM_PAD));
    lm_kernel->substitute_lanes(factor, true, LM_PAD, forward);
    lm_kernel->substitute_lanes(factor, false, LM_PAD, backward);
    CHECK(agree(gram, factor) && agree(inverse, diagonal) && agree(forward, x) &&
          agree(backward, x));
}

/* And spread_lanes. The members are side by side, or apart, or share their weights. */
static void covary_lanes(int size) {
    enum { FIRST = 1, MEMBERS = 11, ALL = FIRST + MEMBERS };
    int count = 1 + size % 4;
    lm_panel covariances = random_panel(MEMBERS, lm_pairs(count)),
             spreads = random_panel(MEMBERS, count);
    lm_panel expected = copy_of(covariances), roots = copy_of(spreads);
    const double *data = random_panel(ALL * size, size + count).data;
    const lm_matrices weights[] = {
        {data, 0, size, 1}, {data, 1, ALL * size, ALL}, {data, count * size, 1, count}};
    lm_matrices w = weights[size % 3], c = {data + 1, 1, ALL * size, ALL};
    if (size % 2) c = (lm_matrices){data + 1, size * size, size, 1};
#define OF(x, l, i, j) x.data[(FIRST + l) * x.member + (i) * x.row + (j) * x.column]
    EACH (l, MEMBERS) {
        EACH (j, count) {
            EACH (i, j + 1) {
                double sum = 0;
                EACH (a, size)
                    EACH (b, size)
                        sum +=
                            OF(w, l, i, a) * OF(c, l, lm_min(a, b), lm_max(a, b)) * OF(w, l, j, b);
                AT(expected, l, lm_pair(count, i, j)) = sum;
                AT(roots, l, j) = sqrt(fmax(sum, 0));
            }
        }
    }
#undef OF
    lm_combinations all = {ALL, count, size, w, c};
    double *scratch = lm_doubles(&arena, size * (size + count + 1) * LM_PAD);
    lm_kernel->covary_lanes(&all, FIRST, MEMBERS, covariances, scratch);
    lm_kernel->spread_lanes(&all, FIRST, MEMBERS, spreads, scratch);
    CHECK(agree(covariances, expected) && agree(spreads, roots));
    all.weights = (lm_matrices){&(double){0}, 0, 0, 0};
    lm_kernel->covary_lanes(&all, FIRST, MEMBERS, covariances, scratch);
    EACH (j, count) CHECK(AT(covariances, MEMBERS - 1, j) == (j == 0));
}

/* A triangular design, and responses that are known mixtures of it. The first is constant. */
static void solve_shared(int p) {
    int count = 1 + p % lm_kernel->lanes, m = p + count, depth = p + 1;
    double *record = random_panel(LM_COUNTS + m * (2 + depth), 1).data, *hi = record + LM_COUNTS;
    record[LM_NOBS] = record[LM_WEIGHT] = 1000;
    lm_panel root = {hi + 2 * m, depth, m}, slopes = random_panel(p, count);
    int *kept = lm_take(&arena, p, sizeof(int));
    lm_lengths *lengths = lm_take(&arena, p, sizeof(lm_lengths));
    EACH (j, p) {
        kept[j] = j;
        lengths[j] = (lm_lengths){1, 1, 1, LM_EPSILON};
    }
    lm_problem problem = {{m, depth, 1, record}, p, true, NULL, 0};
    lm_design design = {&problem, p, random_triangle(p), lm_zeros(&arena, p), NULL, kept, lengths};
    lm_zero(lm_column(root, p), count * depth);
    for (int l = 1; l < count; l++) {
        EACH (j, p) {
            EACH (i, p) AT(root, i, p + l) += AT(design.columns, i, j) * AT(slopes, j, l);
        }
        AT(root, p, p + l) = -l;
    }
    lm_panel out = {lm_doubles(&arena, (LM_COEF + depth) * count), count, 0};
    unsigned left = lm_kernel->solve_shared(&design, 0, count, out.data, NULL,
                                            lm_doubles(&arena, 2 * lm_padded(depth) * LM_PAD));
    bool all = left % (1u << count) == 1;
    for (int l = 1; l < count; l++) {
        double *b = lm_column(slopes, l);
        all &= AT(out, l, LM_RANK) == p && near(AT(out, l, LM_RESIDUAL), l);
        all &= near(AT(out, l, LM_EXPLAINED), sqrt(product(root, p + l, root, p + l, p)));
        all &= near(AT(out, l, LM_COEF),
                    hi[p + l] + hi[m + p + l] - plain_dot(b, hi, p) - plain_dot(b, hi + m, p));
        EACH (j, p) all &= near(AT(out, l, LM_COEF + 1 + j), b[j]);
    }
    CHECK(all);
}

/* ---- Slices ---- */

static void weigh_present(int size) {
    int rows = (int)lm_padded(3 * size), count = 0;
    lm_panel x = random_panel(rows, 1), roots = random_panel(rows, 1);
    EACH (i, rows) AT(x, i, 0) = i % 5 == size % 5 ? NAN : AT(x, i, 0);
    lm_panel expected = copy_of(x);
    int32_t *gaps = lm_take(&arena, rows, sizeof *gaps);
    int found = lm_kernel->weigh_present(x.data, rows, 0.25, roots.data, gaps);
    EACH (i, rows) {
        double value = AT(expected, i, 0);
        if (isnan(value)) CHECK(count < found && gaps[count++] == i);
        AT(expected, i, 0) = isnan(value) ? 0 : (value - 0.25) * AT(roots, i, 0);
    }
    CHECK(count == found && agree(x, expected));
}

static void enter(int size) {
    enum { CROSSES, PRODUCTS, SQUARES };
    int rows = (int)lm_padded(size), j = size / 2;
    lm_panel given = random_panel(rows, 3), taken = random_panel(rows, size % 5);
    lm_panel out = random_panel(rows, 3), expected = copy_of(out);
    double most = 0;
    EACH (i, rows) {
        double along = AT(given, i, CROSSES);
        EACH (k, taken.columns) along -= AT(taken, i, k) * AT(taken, j, k);
        AT(expected, i, CROSSES) = along /= 2;
        AT(expected, i, PRODUCTS) = AT(given, i, PRODUCTS) - AT(given, j, PRODUCTS) / 2 * along;
        AT(expected, i, SQUARES) = 1 + fabs(noise());
        AT(given, i, SQUARES) = AT(expected, i, SQUARES) + along * along;
        most = lm_greater(most, lm_square(AT(expected, i, PRODUCTS)) / AT(expected, i, SQUARES));
    }
    lm_entrance step = {j,
                        rows,
                        4,
                        given.data,
                        taken,
                        lm_column(given, PRODUCTS),
                        lm_column(given, SQUARES),
                        out.data,
                        lm_column(out, PRODUCTS),
                        lm_column(out, SQUARES)};
    CHECK(lm_kernel->enter(&step, 0.999 * most) && !lm_kernel->enter(&step, 1.001 * most));
    CHECK(agree(out, expected));
}

static void rescale(int size) {
    int rows = (int)lm_padded(size);
    lm_panel x = random_panel(rows, 1), expected = copy_of(x);
    lm_kernel->rescale(x.data, rows, -3);
    EACH (i, rows) AT(expected, i, 0) *= -3;
    CHECK(agree(x, expected));
}

static int whole_at(const lm_slice *slice, int i, int j) {
    return (int16_t)(slice->words[j / LM_BUNDLE][i / 2][j % LM_BUNDLE] >> (i % 2 * 16));
}

static lm_slice *random_slices(int count) {
    lm_slice *slices = lm_take(&arena, count, sizeof *slices);
    EACH (s, count) {
        EACH (j, LM_STRIP) {
            slices[s].steps[j] = (float)(1 + fabs(noise())) / LM_STEPS;
            EACH (i, LM_SLICE_ROWS / 2) {
                uint32_t low = (uint16_t)(int)(2000 * sin(9 * noise()));
                uint32_t high = (uint16_t)(int)(2000 * sin(9 * noise()));
                slices[s].words[j / LM_BUNDLE][i][j % LM_BUNDLE] = low | high << 16;
            }
        }
    }
    return slices;
}

static void round_column(int size) {
    int rows = (int)lm_padded(3 * size), column = size % LM_STRIP;
    lm_slice *slice = random_slices(1), before = *slice;
    double x[LM_SLICE_ROWS] = {1, -1};
    for (int i = 2; i < rows; i++) x[i] = sin(9 * noise());
    lm_kernel->round_column(x, rows, LM_STEPS, slice, column);
    bool all = true;
    EACH (i, LM_SLICE_ROWS) {
        EACH (j, LM_STRIP) {
            double expected = j == column && i < rows ? x[i] * LM_STEPS : whole_at(&before, i, j);
            all &= fabs(whole_at(slice, i, j) - expected) <= 0.5;
        }
    }
    CHECK(all);
}

static void cross_slices(int size) {
    int rows = (int)lm_padded(3 * size), left = (int)lm_min(size, LM_STRIP), right = 65 - left;
    lm_slice *a = random_slices(2), *b = a + 1;
    lm_square_floats out;
    EACH (i, LM_STRIP) {
        EACH (j, LM_STRIP) out[i][j] = 1;
    }
    lm_kernel->cross_slices(a, left, b, right, rows, out);
    bool all = true;
    EACH (i, left) {
        EACH (j, right) {
            double sum = 0;
            EACH (row, rows) sum += whole_at(a, row, i) * whole_at(b, row, j);
            all &= fabs(out[i][j] - (1 + sum * a->steps[i] * b->steps[j])) < 1e-6;
        }
    }
    CHECK(all);
}

static void lengths_in_rows(int size) {
    lm_slice *slices = random_slices(2);
    int32_t *rows = lm_take(&arena, size, sizeof *rows);
    EACH (i, size) rows[i] = 7 * i + 5;
    float out[LM_STRIP];
    lm_kernel->lengths_in_rows(slices, rows, size, out);
    EACH (j, LM_STRIP) {
        double squares = 0;
        EACH (i, size) {
            const lm_slice *slice = &slices[rows[i] / LM_SLICE_ROWS];
            squares += lm_square(whole_at(slice, rows[i] % LM_SLICE_ROWS, j) * slice->steps[j]);
        }
        CHECK(fabs(out[j] - sqrt(squares)) < 1e-5);
    }
}

static void sift(int size) {
    float products[LM_STRIP], lost[2][LM_STRIP], leverages[LM_STRIP];
    EACH (j, LM_STRIP) {
        products[j] = (float)sin(noise()) / 2;
        EACH (side, 2) lost[side][j] = (float)fabs(sin(noise())) * (float)size / 40;
        leverages[j] = (float)fabs(sin(noise())) * (float)size / 40;
    }
    lm_sieve sieve = {products, lost[0], lost[1], leverages, 0.875f, 1.125f, 0.015625f, 0.25f};
    uint64_t survivors = lm_kernel->sift(&sieve);
    EACH (j, LM_STRIP) {
        double a = lost[0][j] * sieve.growth + sieve.error, d = sieve.room - leverages[j];
        double b = lost[1][j] * sieve.growth + sieve.error, bound = INFINITY;
        double top = d * (fabsf(products[j]) + sieve.error) + (1 - d) * a * b;
        if (d > a * a && d > b * b) bound = top / sqrt((d - a * a) * (d - b * b));
        CHECK((survivors >> j & 1) == (bound >= 0.25) || fabs(bound - 0.25) < 1e-6);
    }
}

/* ---- Levels ---- */

enum { LEVELS = 5 };

static lm_panel random_table(int columns) {
    lm_panel made = {lm_doubles(&arena, lm_padded(columns) * LEVELS), lm_padded(columns), LEVELS};
    EACH (i, made.stride * LEVELS) made.data[i] = noise();
    return made;
}

/* From -1, which is no level. */
static int64_t *random_codes(int rows) {
    int64_t *codes = lm_take(&arena, rows, sizeof *codes);
    EACH (i, rows) codes[i] = (int64_t)(1e4 * fabs(noise())) % (LEVELS + 1) - 1;
    return codes;
}

static void add_to_levels(int size) {
    int rows = 70 - size;
    lm_panel block = random_panel(rows, size), sums = random_table(size), expected = copy_of(sums);
    int64_t *codes = random_codes(rows + 2), *levels = lm_take(&arena, rows, sizeof *levels);
    EACH (i, rows + 2) codes[i] = codes[i] < 0 ? 99 : codes[i] + 5;
    lm_factor factor = {.codes = codes, .levels = 5 + LEVELS};
    lm_interval range = lm_kernel->list_levels(&factor, (lm_span){2, NULL, rows, 0}, levels);
    lm_interval expected_range = {99, 0};
    EACH (i, rows) {
        if (codes[2 + i] == 99) continue;
        expected_range.start = lm_min(expected_range.start, codes[2 + i]);
        expected_range.end = lm_max(expected_range.end, codes[2 + i] + 1);
    }
    CHECK(range.start == expected_range.start % 99 && range.end == expected_range.end);
    double *terms = lm_doubles(&arena, lm_padded(rows) * sums.stride);
    lm_kernel->turn_block(block, rows, terms);
    lm_kernel->add_to_levels(terms, (int)sums.stride, levels, rows, 5, sums);
    EACH (i, rows)
        EACH (j, size)
            if (codes[2 + i] != 99) AT(expected, j, codes[2 + i] - 5) += AT(block, i, j);
    CHECK(agree(sums, expected));
}

static void subtract_levels(int size) {
    int rows = 70 - size;
    lm_panel block = random_panel(rows, size), expected = copy_of(block);
    int64_t *reversed = lm_take(&arena, rows, sizeof *reversed);
    EACH (i, rows) reversed[i] = rows - 1 - i;
    lm_factor factors[2];
    EACH (f, 2) {
        lm_panel table = random_table(size + 1);
        int64_t *codes = random_codes(rows);
        codes[f] = f ? LEVELS : INT64_MIN;
        factors[f] = (lm_factor){codes, LEVELS, 1, (int)table.stride, table.data};
        EACH (i, rows)
            EACH (j, size)
                AT(expected, i, j) -=
                    AT(table, j + 1, lm_max(0, lm_level_of(&factors[f], reversed[i])));
    }
    lm_effects effects = {.count = 2, .factors = factors};
    const double *shift = size % 2 ? random_panel(size, 1).data : NULL;
    EACH (i, rows)
        EACH (j, size) AT(expected, i, j) -= shift ? shift[j] : 0;
    lm_kernel->subtract_levels(block, (lm_span){0, reversed, rows, rows}, &effects, 1, shift);
    CHECK(agree(block, expected));
}

static void sweep_links(int size) {
    enum { RUN = 3, ROWS = RUN * LEVELS, MOST_FACTORS = 3 };
    int factors = 1 + size % MOST_FACTORS;
    int64_t starts[LEVELS + 1];
    int32_t codes[MOST_FACTORS][ROWS];
    double weights[ROWS], units[LEVELS];
    EACH (g, LEVELS + 1) starts[g] = (int64_t)RUN * g;
    EACH (g, LEVELS) units[g] = noise();
    EACH (i, ROWS) {
        weights[i] = size % 2 ? fabs(noise()) : 1;
        EACH (f, factors) codes[f][i] = (i * i + f * size) % LEVELS;
    }
    lm_links links = {ROWS,   LEVELS, factors,  LEVELS,
                      starts, units,  codes[0], size % 2 ? weights : NULL};
    lm_panel others = random_table(LM_PAD), sums = random_table(LM_PAD);
    lm_panel effects = random_table(LM_PAD), fitted = random_table(LM_PAD);
    lm_panel expected = copy_of(fitted);
    lm_sweep tile = {1, LM_PAD, others.data, sums.data, effects.data, fitted.data};
    lm_kernel->sweep_links(&links, 0, LEVELS, tile);
    EACH (j, LM_PAD) {
        double rest[ROWS] = {0}, own[LEVELS];
        EACH (g, LEVELS) own[g] = AT(sums, j, g) * units[g];
        EACH (i, ROWS) {
            EACH (f, factors) rest[i] += AT(others, j, codes[f][i]);
            own[i / RUN] -= weights[i] * rest[i] * units[i / RUN];
        }
        EACH (g, LEVELS) CHECK(near(AT(effects, j, g), own[g]));
        EACH (i, ROWS)
            EACH (f, factors) AT(expected, j, codes[f][i]) += weights[i] * (own[i / RUN] + rest[i]);
    }
    CHECK(agree(fitted, expected));
}

static void (*const TESTS[])(int size) = {
    pack,
    mark_gaps,
    all_finite,
    root_weights,
    scale_rows,
    inflate,
    residuals,
    influence,
    row_squares,
    centre,
    cross,
    multiply,
    substitute,
    gemm,
    dot,
    add_scaled,
    add_exactly,
    add_centred,
    add_centred_rows,
    there_and_back,
    cross_chosen,
    rotate_down,
    scaled_norm,
    reflect_twice,
    secular_sums,
    make_reflection,
    reflect,
    update_qr,
    fill_lanes,
    add_runs,
    count_runs_without_weights,
    rescale_lanes,
    merge_lanes,
    score_nested,
    store_lanes,
    solve_plain,
    search,
    enter,
    rough_means,
    deviate,
    residual_lanes,
    add_scores,
    add_moving_sums,
    count_weights,
    pair_products,
    add_products,
    unfold_pairs,
    factor_lanes,
    covary_lanes,
    solve_shared,
    tails,
    weigh_present,
    rescale,
    round_column,
    cross_slices,
    lengths_in_rows,
    sift,
    rotate,
    exact_level_sums,
    tiny_reflection,
    add_to_levels,
    subtract_levels,
    sweep_links,
};

void check_kernels(void) {
    for (size_t t = 0; t < sizeof TESTS / sizeof *TESTS; t++) {
        for (size_t s = 0; s < sizeof SIZES / sizeof *SIZES; s++) {
            snprintf(check_case, sizeof check_case, " (%s, size %d)", lm_kernel->name, SIZES[s]);
            TESTS[t](SIZES[s]);
            lm_release(&arena, LM_OK);
        }
    }
    check_case[0] = 0;
}
