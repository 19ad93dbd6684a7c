#include "harness/trial.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

/* The last row has no gap after it. */
static size_t matrix_bytes(qk_type type, int64_t rows, int64_t columns, int64_t stride) {
    return (size_t)((rows - 1) * stride + columns) * qk_type_bytes(type);
}

qk_status qk_upload_tokens(const qk_gpu *gpu, const qk_answers *answers, qk_type type, int64_t rows, int64_t stride,
                           void *device) {
    const int64_t k = answers->layer->problem.k;
    const size_t period = (size_t)(answers->tokens * stride) * qk_type_bytes(type);
    const size_t bytes = matrix_bytes(type, rows, k, stride);
    void *host = malloc(period);
    if (!host) return QK_FAIL_MEMORY();
    memset(host, QK_POISON, period);
    for (int64_t token = 0; token < answers->tokens; token++)
        for (int64_t i = 0; i < k; i++)
            qk_store_float(type, host, (size_t)(token * stride + i), answers->x[token * k + i]);
    const qk_status status = qk_gpu_upload(gpu, device, host, period < bytes ? period : bytes);
    free(host);
    return status == QK_OK ? qk_gpu_repeat(gpu, device, period, bytes) : status;
}

static qk_status allocate_buffers(qk_trial *trial) {
    const qk_gpu *gpu = trial->gpu;
    const qk_trial_desc *desc = &trial->desc;
    const qk_problem *problem = qk_op_problem(trial->op);
    const int64_t rows = desc->inputs.max_m;
    const bool bare = desc->bare_inputs || gpu->simulated;
    const size_t x_bytes = matrix_bytes(problem->activation, rows, problem->k, problem->k + desc->x_gap);
    const size_t bias_bytes = desc->inputs.bias ? (size_t)problem->n * qk_type_bytes(problem->bias_type) : 0;
    QK_TRY(qk_guarded_create(gpu, qk_packed_size(trial->op), bare, &trial->packed));
    QK_TRY(qk_guarded_create(gpu, x_bytes, bare, &trial->x));
    QK_TRY(qk_guarded_create(gpu, bias_bytes, bare, &trial->bias));
    QK_TRY(qk_guarded_create(gpu, qk_workspace_size(trial->op, rows), bare, &trial->workspace));
    const qk_image y = {
        .type = problem->output, .rows = rows, .columns = problem->n, .stride = problem->n + desc->y_gap};
    return qk_mirror_create(gpu, &y, desc->y_offset, &trial->y);
}

qk_status qk_trial_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, const qk_trial_desc *desc,
                          qk_trial *trial) {
    *trial = (qk_trial){.gpu = gpu, .op = op, .desc = *desc};
    trial->desc.inputs.max_m = qk_max(desc->inputs.max_m, 1);
    const qk_problem *problem = qk_op_problem(op);
    const qk_source source = qk_layer_source(layer);
    QK_TRY(allocate_buffers(trial));
    QK_TRY(qk_gpu_pack(gpu, op, &source, trial->packed.data));
    QK_TRY(qk_answers_create(layer, &trial->desc.inputs, &trial->answers));
    QK_TRY(qk_gpu_upload(gpu, trial->bias.data, trial->answers.bias, trial->bias.bytes));
    return qk_upload_tokens(gpu, &trial->answers, problem->activation, trial->desc.inputs.max_m,
                            problem->k + desc->x_gap, trial->x.data);
}

void qk_trial_free(qk_trial *trial) {
    qk_guarded *const buffers[] = {&trial->packed, &trial->x, &trial->bias, &trial->workspace};
    for (size_t i = 0; i < QK_COUNT_OF(buffers); i++) qk_guarded_free(trial->gpu, buffers[i]);
    qk_mirror_free(trial->gpu, &trial->y);
    qk_answers_free(&trial->answers);
}

qk_args qk_trial_args(const qk_trial *trial, int64_t m) {
    const qk_problem *problem = qk_op_problem(trial->op);
    const int64_t x_stride = problem->k + trial->desc.x_gap, first_row = trial->desc.inputs.max_m - qk_max(m, 1);
    const void *x = trial->x.data + (size_t)(first_row * x_stride) * qk_type_bytes(problem->activation);
    qk_args args = qk_args_for(m, x, trial->packed.data, qk_mirror_data(&trial->y));
    if (trial->desc.x_gap) args.x_stride = x_stride;
    if (trial->desc.y_gap) args.y_stride = trial->y.image.stride;
    args.bias = trial->bias.data;
    args.workspace_bytes = qk_workspace_size(trial->op, m);
    if (args.workspace_bytes)
        args.workspace = trial->workspace.data + (trial->workspace.bytes - args.workspace_bytes) / 16 * 16;
    return args;
}

qk_status qk_trial_launch(const qk_trial *trial, const qk_plan *plan, const qk_args *args) {
    qk_stream stream = trial->gpu->stream;
    return plan ? qk_matmul_with_plan(trial->op, plan, args, stream) : qk_matmul(trial->op, args, stream);
}

qk_status qk_trial_run(qk_trial *trial, const qk_plan *plan, const qk_args *args) {
    const qk_gpu *gpu = trial->gpu;
    if (args->m > trial->desc.inputs.max_m)
        return QK_FAIL(QK_ERR_SIZE, "the trial has no room for %" PRId64 " tokens", args->m);
    QK_TRY(qk_mirror_reset(gpu, &trial->y, args->m));
    QK_TRY(qk_gpu_fill(gpu, args->workspace, QK_POISON, args->workspace_bytes));
    QK_TRY(qk_trial_launch(trial, plan, args));
    return qk_mirror_fetch(gpu, &trial->y);
}

qk_status qk_trial_check(qk_trial *trial, const qk_plan *plan, const qk_args *args, qk_verdict *verdict) {
    QK_TRY(qk_trial_run(trial, plan, args));
    qk_judge_product(&trial->answers, &trial->y.image, trial->desc.inputs.max_m - args->m, verdict);
    QK_TRY(qk_judge_guards(trial->gpu, &trial->packed, "the packed weights", verdict));
    QK_TRY(qk_judge_guards(trial->gpu, &trial->x, "x", verdict));
    QK_TRY(qk_judge_guards(trial->gpu, &trial->bias, "the bias", verdict));
    return qk_judge_guards(trial->gpu, &trial->workspace, "the workspace", verdict);
}

qk_status qk_trial_check_dequantize(qk_trial *trial, qk_type type, qk_verdict *verdict) {
    const qk_gpu *gpu = trial->gpu;
    const qk_problem *problem = qk_op_problem(trial->op);
    const qk_image shape = {.type = type, .rows = problem->n, .columns = problem->k, .stride = problem->k};
    qk_mirror dense;
    qk_status status = qk_mirror_create(gpu, &shape, 0, &dense);
    if (status == QK_OK) status = qk_mirror_reset(gpu, &dense, problem->n);
    if (status == QK_OK)
        status = qk_dequantize(trial->op, trial->packed.data, type, qk_mirror_data(&dense), gpu->stream);
    if (status == QK_OK) status = qk_mirror_fetch(gpu, &dense);
    if (status == QK_OK) status = qk_judge_dense(&trial->answers, &dense.image, verdict);
    qk_mirror_free(gpu, &dense);
    return status;
}
