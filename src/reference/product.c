#include "reference/product.h"

#include "reference/bound.h"

#include <math.h>
#include <stdlib.h>

static qk_expected multiply(const double *x, const double *weights, const double *per_x, int64_t count) {
    qk_expected sum = {0, 0};
    for (int64_t k = 0; k < count; k++) {
        sum.value += x[k] * weights[k];
        sum.bound += fabs(x[k]) * per_x[k];
    }
    return sum;
}

qk_status qk_reference_sums(const qk_problem *problem, const qk_source *source, int64_t channel, const double *x,
                            int64_t m, qk_expected *sums) {
    const int64_t k = problem->k;
    double *weights = calloc((size_t)k, 2 * sizeof *weights), underflow = 0;
    qk_factors *factors = calloc((size_t)k, sizeof *factors);
    qk_status status = weights && factors ? QK_OK : QK_FAIL_MEMORY();
    if (status == QK_OK) status = qk_reference_factors(problem, source, channel, weights, factors);
    if (status == QK_OK) qk_row_errors(problem, weights, factors, weights + k, &underflow);
    for (int64_t token = 0; token < m && status == QK_OK; token++) {
        sums[token] = multiply(x + token * k, weights, weights + k, k);
        sums[token].bound += underflow;
    }
    free(weights);
    free(factors);
    return status;
}

static qk_expected rounded(qk_type type, double value, double error) {
    return (qk_expected){value, qk_error_after_rounding(type, value, error)};
}

static qk_expected scaled_and_biased(const qk_epilogue *epilogue, int row) {
    const qk_expected sum = epilogue->sums[row];
    const qk_expected scaled = rounded(QK_F32, sum.value * epilogue->scalar, sum.bound * fabs(epilogue->scalar));
    return rounded(QK_F32, scaled.value + epilogue->biases[row], scaled.bound);
}

static double gate_of(qk_gate gate, double x) {
    if (gate == QK_GATE_SILU) return x / (1 + exp(-x));
    if (gate == QK_GATE_CLAMPED) return x / (1 + exp(-1.702 * x));
    if (gate == QK_GATE_GELU) return x / 2 * erfc(-x * M_SQRT1_2);
    return x / 2 * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
}

/* A NaN stays, and an error cannot grow. */
static qk_expected clamp(qk_expected number, double least, double most) {
    if (number.value < least) return (qk_expected){least, number.bound};
    return number.value > most ? (qk_expected){most, number.bound} : number;
}

static qk_expected gated(qk_gate kind, qk_expected input, qk_expected up) {
    if (kind == QK_GATE_CLAMPED) {
        input = clamp(input, -INFINITY, 7);
        up = clamp(up, -7, 7);
        up = rounded(QK_F32, up.value + 1, up.bound);
    }
    const double gate = gate_of(kind, input.value), in_gate = qk_error_after_gate(input.value, input.bound);
    return rounded(QK_F32, gate * up.value, in_gate * (fabs(up.value) + up.bound) + fabs(gate) * up.bound);
}

qk_expected qk_reference_output(const qk_problem *problem, const qk_epilogue *epilogue) {
    if (problem->output == QK_INT32) return epilogue->sums[0];
    qk_expected y = scaled_and_biased(epilogue, 0);
    if (problem->gate) y = gated(problem->gate, y, scaled_and_biased(epilogue, 1));
    y = rounded(QK_F32, y.value + epilogue->residual, y.bound);
    return rounded(problem->output, y.value, y.bound);
}
