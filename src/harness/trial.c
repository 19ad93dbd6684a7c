#include "harness/trial.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/values.h"

#include <inttypes.h>
#include <stdlib.h>

/* A matrix with a row for each token. */
typedef struct row_format {
    qk_type type;
    int64_t columns, stride;
} row_format;

static row_format x_format(const qk_trial *trial) {
    const qk_problem *problem = qk_op_problem(trial->op);
    const int64_t stride =
        qk_round_up(problem->k + trial->desc.x_gap, 16 / (int64_t)qk_type_bytes(problem->activation));
    return (row_format){problem->activation, problem->k, stride};
}

static row_format x_scales_format(const qk_trial *trial) {
    return (row_format){QK_F32, trial->answers.x_scale_count, trial->answers.x_scale_count};
}

static bool is_in_place(const qk_trial *trial) { return trial->desc.inputs.residual == QK_RESIDUAL_IN_PLACE; }

/* Where y has gaps, a residual of its own has wider ones. */
static row_format residual_format(const qk_trial *trial) {
    const qk_image *y = &trial->y.image;
    return (row_format){y->type, y->columns, y->stride + (is_in_place(trial) ? 0 : trial->desc.y_gap)};
}

/* The last row has no gap after it. */
static size_t matrix_bytes(row_format format, int64_t rows) {
    return (size_t)((rows - 1) * format.stride + format.columns) * qk_type_bytes(format.type);
}

static const void *last_rows(const qk_guarded *buffer, row_format format, int64_t m) {
    return buffer->data ? buffer->data + buffer->bytes - matrix_bytes(format, qk_max(m, 1)) : NULL;
}

static qk_status create_input(const qk_trial *trial, size_t bytes, qk_guarded *buffer) {
    return qk_guarded_create(trial->gpu, bytes, trial->desc.bare_inputs || trial->gpu->simulated, buffer);
}

/* Repeats the answers' tokens until there are enough rows. The gaps hold poison. */
static qk_status upload_rows(const qk_trial *trial, const float *values, row_format format, int64_t rows,
                             qk_guarded *buffer) {
    if (!values) return QK_OK;
    QK_TRY(create_input(trial, matrix_bytes(format, rows), buffer));
    const int64_t tokens = trial->answers.tokens;
    const size_t period = (size_t)(tokens * format.stride) * qk_type_bytes(format.type);
    void *host = malloc(period);
    if (!host) return QK_FAIL_MEMORY();
    memset(host, QK_POISON, period);
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t i = 0; i < format.columns; i++)
            qk_store_value(format.type, host, (size_t)(token * format.stride + i), values[token * format.columns + i]);
    const qk_status status =
        qk_gpu_upload(trial->gpu, buffer->data, host, period < buffer->bytes ? period : buffer->bytes);
    free(host);
    return status == QK_OK ? qk_gpu_repeat(trial->gpu, buffer->data, period, buffer->bytes) : status;
}

static qk_status upload_inputs(qk_trial *trial) {
    const qk_problem *problem = qk_op_problem(trial->op);
    const qk_answers *answers = &trial->answers;
    const int64_t rows = trial->desc.inputs.max_m, scale_rows = problem->x_scales == QK_X_SCALES_TENSOR ? 1 : rows;
    QK_TRY(
        create_input(trial, answers->bias ? (size_t)problem->n * qk_type_bytes(problem->bias_type) : 0, &trial->bias));
    QK_TRY(qk_gpu_upload(trial->gpu, trial->bias.data, answers->bias, trial->bias.bytes));
    QK_TRY(upload_rows(trial, answers->x, x_format(trial), rows, &trial->x));
    QK_TRY(upload_rows(trial, answers->x_scales, x_scales_format(trial), scale_rows, &trial->x_scales));
    return upload_rows(trial, answers->residual, residual_format(trial), rows, &trial->residual);
}

qk_status qk_trial_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, const qk_trial_desc *desc,
                          qk_trial *trial) {
    *trial = (qk_trial){.gpu = gpu, .op = op, .desc = *desc};
    const int64_t rows = trial->desc.inputs.max_m = qk_max(desc->inputs.max_m, 1),
                  width = qk_output_width(qk_op_problem(op));
    const qk_image y = {
        .type = qk_op_problem(op)->output, .rows = rows, .columns = width, .stride = width + desc->y_gap};
    const qk_source source = qk_layer_source(layer);
    QK_TRY(create_input(trial, qk_packed_size(op), &trial->packed));
    QK_TRY(create_input(trial, qk_workspace_size(op, rows), &trial->workspace));
    QK_TRY(qk_mirror_create(gpu, &y, desc->y_offset, &trial->y));
    QK_TRY(qk_gpu_pack(gpu, op, &source, trial->packed.data));
    QK_TRY(qk_answers_create(layer, &trial->desc.inputs, &trial->answers));
    return upload_inputs(trial);
}

void qk_trial_free(qk_trial *trial) {
    qk_guarded *const buffers[] = {&trial->packed, &trial->x,        &trial->x_scales,
                                   &trial->bias,   &trial->residual, &trial->workspace};
    for (size_t i = 0; i < QK_COUNT_OF(buffers); i++) qk_guarded_free(trial->gpu, buffers[i]);
    qk_mirror_free(trial->gpu, &trial->y);
    qk_answers_free(&trial->answers);
}

qk_args qk_trial_args(const qk_trial *trial, int64_t m) {
    const int64_t scale_rows = qk_op_problem(trial->op)->x_scales == QK_X_SCALES_TENSOR ? 1 : m;
    qk_args args =
        qk_args_for(m, last_rows(&trial->x, x_format(trial), m), trial->packed.data, qk_mirror_data(&trial->y));
    if (trial->desc.x_gap) args.x_stride = x_format(trial).stride;
    if (trial->desc.y_gap) args.y_stride = trial->y.image.stride;
    args.x_scales = last_rows(&trial->x_scales, x_scales_format(trial), scale_rows);
    args.bias = trial->bias.data;
    args.scalar = trial->answers.scalar;
    if (trial->residual.data) {
        const row_format format = residual_format(trial);
        args.residual = is_in_place(trial) ? args.y : last_rows(&trial->residual, format, m);
        if (format.stride != trial->y.image.stride) args.residual_stride = format.stride;
    }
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
    if (args->residual == args->y && args->m) {
        const row_format format = residual_format(trial);
        QK_TRY(qk_gpu_copy(gpu, args->y, last_rows(&trial->residual, format, args->m), matrix_bytes(format, args->m)));
    }
    QK_TRY(qk_trial_launch(trial, plan, args));
    return qk_mirror_fetch(gpu, &trial->y);
}

qk_status qk_trial_check(qk_trial *trial, const qk_plan *plan, const qk_args *args, qk_verdict *verdict) {
    QK_TRY(qk_trial_run(trial, plan, args));
    qk_judge_product(&trial->answers, &trial->y.image, trial->desc.inputs.max_m - args->m, verdict);
    QK_TRY(qk_judge_guards(trial->gpu, &trial->packed, "the packed weights", verdict));
    QK_TRY(qk_judge_guards(trial->gpu, &trial->x, "x", verdict));
    QK_TRY(qk_judge_guards(trial->gpu, &trial->x_scales, "the scales of x", verdict));
    QK_TRY(qk_judge_guards(trial->gpu, &trial->residual, "the residual", verdict));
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
