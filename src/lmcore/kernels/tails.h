/* Upper tails of F, with a table of constants for each lane. */
#include "vector.h"

/* Adding this rounds a small number to a whole one, which the sum's low bits then hold. */
#define ROUNDER 0x1.8p52
/* log(2), in two parts, of which the first has few enough bits to be multiplied exactly. */
#define LOG_2_HIGH 0x1.62e42fefa4p-1
#define LOG_2_LOW (-0x1.8432a1b0e2634p-43)

/* Of a multiple of four terms, in four chains, so that the steps do not wait for each other. */
INLINE vec polynomial(const vec *terms, int count, vec x) {
    vec square = x * x, fourth = square * square, sums[4];
    UNROLL for (int j = 0; j < 4; j++) {
        sums[j] = terms[count - 4 + j];
        UNROLL for (int i = count - 8 + j; i >= 0; i -= 4) sums[j] = sums[j] * fourth + terms[i];
    }
    return (sums[0] + sums[1] * x) + (sums[2] + sums[3] * x) * square;
}

/* log(1 + x) for finite x >= 0. With 1 + x = 2^k m and m near 1, log(m) is an odd series in
 * (m - 1) / (m + 1), which for k = 0 is found from x itself. */
INLINE vec log_of_one_plus(vec x) {
    mask bits = (mask)(1 + x), k = (bits - (mask)splat(0x1.6a09e667f3bcdp-1)) >> 52;
    vec excess = choose(k == 0, x, (vec)(bits - (k << 52)) - 1);
    vec ratio = excess / (2 + excess), terms[12];
    UNROLL for (int i = 0; i < 12; i++) terms[i] = splat(2.0 / (2 * i + 1));
    vec doublings = (vec)(k + (mask)splat(ROUNDER)) - ROUNDER;
    return doublings * (LOG_2_HIGH + LOG_2_LOW) + ratio * polynomial(terms, 12, ratio * ratio);
}

/* exp(-x) for x from 0 to 700, as 2^-k times Taylor's series for what is left. */
INLINE vec decay(vec x) {
    vec shifted = x * (1 / LOG_2_HIGH) + ROUNDER, halvings = shifted - ROUNDER, terms[12];
    vec rest = (halvings * LOG_2_HIGH - x) + halvings * LOG_2_LOW;
    double factorial = 1;
    UNROLL for (int i = 0; i < 12; i++) terms[i] = splat(1 / (factorial *= i + 1));
    mask k = (mask)shifted - (mask)splat(ROUNDER);
    return (1 + rest * polynomial(terms, 12, rest)) * (vec)((1023 - k) << 52);
}

/* lmcore.h gives the formula. The power is applied in two halves, since it may underflow alone. */
INLINE vec tail_of(vec f, int df_num, const vec table[LM_TAIL_FIELDS], vec odds_per_f) {
    vec a = table[LM_TAIL_HALF_DF], odds = f * odds_per_f;
    odds = choose((mask)(odds > 1e300), splat(1e300), odds);
    vec y = odds / (1 + odds), sum = splat(0), term = splat(1);
    if (df_num % 2) {
        vec r = root_of(a * y), shrink = 1 / (r + LM_TAIL_BEND);
        vec s = (r * table[LM_TAIL_STRETCH] - LM_TAIL_BEND) * shrink;
        sum = polynomial(table + LM_TAIL_SERIES, LM_TAIL_TERMS, s) * shrink;
        term = r * table[LM_TAIL_FIRST];
    }
    for (int twice = df_num % 2; twice < df_num; twice += 2) {
        double b = twice * 0.5;
        sum += term;
        term *= y * (a + b) * (1 / (b + 1));
    }
    vec exponent = a * log_of_one_plus(odds) / 2;
    vec half = decay(choose((mask)(exponent < 700), exponent, splat(700))),
        tail = sum * half * half;
    tail = choose((mask)(tail > 1) | (mask)(f == 0), splat(1), tail);
    tail = choose((mask)(exponent >= 700) | (mask)(f == INFINITY), splat(0), tail);
    return choose((mask)(odds == odds), tail, odds);
}

static void tails(const lm_tests *tests, double *pvalues) {
    vec table[LM_TAIL_FIELDS];
    for (int64_t first = 0; first < tests->members; first += LANES) {
        int count = (int)lm_min(LANES, tests->members - first);
        for (int j = 0; j < LM_TAIL_FIELDS && (tests->places || !first); j += LANES) {
            UNROLL for (int l = 0; l < LANES; l++) {
                int64_t place = tests->places ? tests->places[first + lm_min(l, count - 1)] : 0;
                table[j + l] = load(tests->tables + place * LM_TAIL_FIELDS + j);
            }
            transpose(table + j);
        }
        vec odds_per_f = tests->df_num * 0.5 / table[LM_TAIL_HALF_DF];
        for (int64_t i = first; i < tests->members * tests->each; i += tests->members) {
            vec x = load_some(tests->values + i, count);
            vec tail = tests->are_t ? tail_of(x * x, 1, table, odds_per_f)
                                    : tail_of(x, tests->df_num, table, odds_per_f);
            if (count < LANES)
                store_first(pvalues + i, tail, count);
            else
                store(pvalues + i, tail);
        }
    }
}
