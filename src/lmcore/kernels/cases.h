/* Formulas that take each case alone. */
#include "vector.h"

INLINE vec load_field(lm_case_field field, int first, int count) {
    return field.row ? load_some(field.data + first, count) : splat(*field.data);
}

static void residuals(const lm_case_field *fields, int rows, double *out) {
    for (int first = 0; first < rows; first += LANES) {
        int count = (int)lm_min(LANES, rows - first);
        vec rest = load_field(fields[0], first, count);
        UNROLL for (int j = 1; j < LM_RESIDUAL_FIELDS; j++) rest -=
            load_field(fields[j], first, count);
        store_some(out + first, rest, count);
    }
}

static bool influence(const lm_case_field *fields, int rows, double *const *out) {
    mask outliers = {0};
    for (int first = 0; first < rows; first += LANES) {
        int count = (int)lm_min(LANES, rows - first);
        vec given[LM_CASE_FIELDS], found[LM_INFLUENCES];
        UNROLL for (int j = 0; j < LM_CASE_FIELDS; j++) given[j] =
            load_field(fields[j], first, count);
        vec inflation = 1 / given[LM_CASE_ROOM], odds = given[LM_CASE_LEVERAGE] * inflation;
        vec scaled = given[LM_CASE_RESIDUAL] * (given[LM_CASE_ROOT] / given[LM_CASE_SIGMA]);
        vec standardized = scaled * root_of(inflation), square = standardized * standardized;

        /* The RSS without the case, in units of sigma^2. */
        vec df = choose((mask)(given[LM_CASE_DF_RESID] > 1), given[LM_CASE_DF_RESID], splat(NAN));
        vec left = df - square;
        mask outlier = (mask)(left < LM_LEAST_LEFT * df);
        vec studentized = choose(outlier, splat(INFINITY), standardized * root_of((df - 1) / left));
        outliers |= outlier;

        found[LM_LEVERAGE] = given[LM_CASE_LEVERAGE];
        found[LM_STANDARDIZED] = standardized;
        found[LM_STUDENTIZED] = studentized;
        found[LM_COOKS_D] = square * odds / given[LM_CASE_DF];
        found[LM_DFFITS] = studentized * root_of(odds);
        found[LM_LOO_RESIDUAL] = given[LM_CASE_RESIDUAL] * inflation;
        UNROLL for (int j = 0; j < LM_INFLUENCES; j++) store_some(out[j] + first, found[j], count);
    }
    return bits_of(outliers);
}
