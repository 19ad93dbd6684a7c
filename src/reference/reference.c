#include "reference/reference.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/bound.h"
#include "reference/layouts.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static qk_status check_request(const qk_problem *problem, const qk_source *source, int64_t channel) {
    QK_REQUIRE(source->codes);
    QK_REQUIRE(source->scales);
    if (problem->zeros == QK_ZEROS_INT) QK_REQUIRE(source->zeros);
    if (channel < 0 || channel >= problem->n)
        return QK_FAIL(QK_ERR_SIZE, "channel %" PRId64 " is outside a layer of %" PRId64, channel, problem->n);
    return QK_OK;
}

qk_status qk_reference_row(const qk_problem *problem, const qk_source *source, int64_t channel, double *weights) {
    const qk_layout_reader *read = NULL;
    QK_TRY(qk_layout_reader_for(source->layout, &read));
    QK_TRY(check_request(problem, source, channel));
    const int64_t group_size = problem->group_size == QK_WHOLE_ROW ? problem->k : problem->group_size;
    for (int64_t first = 0, group = 0; first < problem->k; first += group_size, group++) {
        const size_t scale_index = (size_t)read->scale_index(problem, channel, group);
        const double scale = qk_load_float(problem->scale_type, source->scales, scale_index);
        const int zero =
            problem->zeros == QK_ZEROS_INT ? read->zero(problem, source->zeros, channel, group) : problem->zero;
        for (int64_t k = first; k < qk_min(first + group_size, problem->k); k++)
            weights[k] = (read->code(problem, source->codes, channel, k) - zero) * scale;
    }
    return QK_OK;
}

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
