#include "reference/gemv.h"

#include "base/integers.h"
#include "reference/bound.h"

#include <math.h>

/* At least 8 threads share K, in runs of 8. Their sums are joined by 5 shuffles, 8 warps and 8 blocks at most. */
enum { RUN = 8, LEAST_THREADS = 8, JOINING_ADDITIONS = 5 + 8 + 8 };

static qk_expected sum_of_products(const double *weights, const double *x, int64_t k) {
    double sum = 0, magnitudes = 0;
    for (int64_t i = 0; i < k; i++) {
        sum += weights[i] * x[i];
        magnitudes += fabs(weights[i] * x[i]);
    }
    const double roundings = (double)(RUN * qk_ceil_div(k, RUN * LEAST_THREADS) + JOINING_ADDITIONS);
    const double share = expm1(roundings * log1p(0x1p-24)), underflow = (double)k * 0x1p-150;
    return (qk_expected){sum, share * magnitudes + (1 + share) * underflow};
}

static qk_expected rounded(qk_type type, double value, double error) {
    return (qk_expected){value, qk_error_after_rounding(type, value, error)};
}

/* It never falls as `value` rises. */
static double limited(double value, const qk_gemv_terms *terms) {
    if (isnan(value) || isnan(terms->mask)) return NAN;
    return fmin(fmax(value, (float)terms->lower_clamp), terms->mask);
}

qk_expected qk_reference_gemv(const double *weights, const double *x, int64_t k, const qk_gemv_terms *terms,
                              qk_type output) {
    const double scalar = (float)terms->scalar;
    qk_expected y = sum_of_products(weights, x, k);
    y = rounded(QK_F32, y.value * scalar + terms->bias, y.bound * fabs(scalar));
    y = rounded(QK_F32, y.value + terms->residual, y.bound);
    const double value = limited(y.value, terms);
    return rounded(output, value,
                   fmax(limited(y.value + y.bound, terms) - value, value - limited(y.value - y.bound, terms)));
}
