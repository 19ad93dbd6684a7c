#include "harness/bank.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>

enum { LARGE_LAYER = 1 << 20, LARGE_LAYERS = 3, X_BLOCK = 128 };

static qk_status add_layer(qk_bank *bank, int index, qk_layout layout, uint64_t seed) {
    QK_TRY(qk_layer_random(qk_op_problem(bank->op), layout, QK_VALUES_RANDOM, seed, &bank->layers[index]));
    const qk_source host = qk_layer_source(&bank->layers[index]);
    qk_source device;
    qk_status status = qk_gpu_clone_source(bank->gpu, bank->op, &host, &device);
    if (status == QK_OK) status = qk_pack_expert(bank->op, index, &device, bank->packed.data, bank->gpu->stream);
    if (status == QK_OK) status = qk_gpu_wait(bank->gpu);
    qk_gpu_free_source(bank->gpu, &device);
    return status;
}

static qk_status measure_gain(qk_bank *bank) {
    const qk_problem *problem = qk_op_problem(bank->op);
    const qk_source source = qk_layer_source(&bank->layers[0]);
    double *weights = calloc((size_t)problem->k, sizeof *weights);
    if (!weights) return QK_FAIL_MEMORY();
    const qk_status status = qk_reference_row(problem, &source, 0, weights);
    for (int64_t k = 0; k < problem->k; k++) bank->gain = hypot(bank->gain, weights[k]);
    free(weights);
    return status;
}

qk_status qk_bank_create(const qk_gpu *gpu, qk_op *op, qk_layout layout, bool bias, uint64_t seed, qk_bank *bank) {
    const qk_problem *problem = qk_op_problem(op);
    const int64_t distinct = problem->n * problem->k > LARGE_LAYER ? LARGE_LAYERS : QK_BANK_LAYERS;
    *bank = (qk_bank){.gpu = gpu, .op = op, .layer_count = (int)qk_min(problem->experts, distinct)};
    QK_TRY(qk_guarded_create(gpu, qk_packed_size(op), gpu->simulated, &bank->packed));
    for (int i = 0; i < bank->layer_count; i++) QK_TRY(add_layer(bank, i, layout, seed * QK_BANK_LAYERS + (uint64_t)i));
    QK_TRY(qk_gpu_repeat(gpu, bank->packed.data, (size_t)bank->layer_count * qk_expert_stride(op), bank->packed.bytes));
    const int64_t biases = bias && problem->output != QK_INT32 ? problem->experts : 0;
    const double most = problem->gate == QK_GATE_CLAMPED ? 9 : 1; /* so that the clamps are reached */
    QK_TRY(qk_matrix_create(gpu, problem->bias_type, biases, problem->n, problem->n, &bank->bias));
    QK_TRY(qk_matrix_randomise(gpu, &bank->bias, -most, most, &(qk_random){seed}));
    return measure_gain(bank);
}

void qk_bank_free(qk_bank *bank) {
    for (int i = 0; i < bank->layer_count; i++) qk_layer_free(&bank->layers[i]);
    qk_guarded_free(bank->gpu, &bank->packed);
    qk_matrix_free(bank->gpu, &bank->bias);
    *bank = (qk_bank){0};
}

int qk_bank_layer_of(const qk_bank *bank, int64_t expert) { return (int)(expert % bank->layer_count); }

qk_status qk_bank_create_input(const qk_bank *bank, int64_t rows, int64_t gap, qk_matrix *x, qk_matrix *x_scales) {
    const qk_problem *problem = qk_op_problem(bank->op);
    const int64_t stride = qk_round_up(problem->k + gap, 16 / (int64_t)qk_type_bytes(problem->activation));
    const int64_t scales =
        problem->x_scales == QK_X_SCALES_BLOCK ? qk_ceil_div(problem->k, X_BLOCK) : problem->x_scales != 0;
    QK_TRY(qk_matrix_create(bank->gpu, problem->activation, rows, problem->k, stride, x));
    return qk_matrix_create(bank->gpu, QK_F32, problem->x_scales == QK_X_SCALES_TENSOR ? 1 : rows, scales, scales,
                            x_scales);
}

qk_status qk_bank_create_output(const qk_bank *bank, int64_t rows, int64_t gap, qk_matrix *y) {
    const qk_problem *problem = qk_op_problem(bank->op);
    const int64_t width = qk_output_width(problem);
    return qk_matrix_create(bank->gpu, problem->output, rows, width, width + gap, y);
}

qk_args qk_bank_args(const qk_bank *bank, const qk_operands *operands) {
    qk_args args =
        qk_args_for(operands->x->rows, operands->x->buffer.data, bank->packed.data, operands->y->buffer.data);
    args.x_stride = operands->x->stride;
    args.y_stride = operands->y->stride;
    args.bias = bank->bias.buffer.data;
    args.x_scales = operands->x_scales->buffer.data;
    args.residual = operands->residual->buffer.data;
    if (args.residual) args.residual_stride = operands->residual->stride;
    args.scalar = operands->scalar;
    return args;
}

double qk_bank_scalar(const qk_bank *bank, double x_size) {
    if (qk_op_problem(bank->op)->output == QK_INT32) return 1;
    return ldexp(-0.75, -ilogb(fmax(1, bank->gain * x_size)));
}
