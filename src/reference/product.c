#include "reference/bound.h"
#include "reference/reference.h"
#include <math.h>
#include <stdlib.h>
static void multiply(const qk_problem *problem, const double *weights, const float *x, int64_t m, double bias,
                     qk_expected *column) {
    double largest = 0;
    for (int64_t k = 0; k < problem->k; k++) largest = fmax(largest, fabs(weights[k]));
    const qk_error_terms terms = qk_error_terms_of(problem, largest);
    for (int64_t token = 0; token < m; token++, x += problem->k) {
        double sum = bias, error = terms.per_bias * fabs(bias) + terms.underflow;
        for (int64_t k = 0; k < problem->k; k++) {
            sum += x[k] * weights[k];
            error += fabsf(x[k]) * (terms.per_product * fabs(weights[k]) + terms.per_activation);
        }
        column[token] = (qk_expected){sum, qk_error_after_rounding(problem->output, sum, error)};
    }
}

qk_status qk_reference_column(const qk_problem *problem, const qk_source *source, int64_t channel, const float *x,
                              int64_t m, double bias, qk_expected *column) {
    double *weights = calloc((size_t)problem->k, sizeof *weights);
    if (!weights) return QK_FAIL_MEMORY();
    const qk_status status = qk_reference_row(problem, source, channel, weights);
    if (status == QK_OK) multiply(problem, weights, x, m, bias, column);
    free(weights);
    return status;
}
