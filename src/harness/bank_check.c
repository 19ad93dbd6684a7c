/* Single calls on a bank, with inputs of their own. */
#include "harness/bank.h"

#include "base/integers.h"

#include <stdlib.h>

typedef struct call {
    qk_matrix x, x_scales, residual, y, bounds;
    qk_guarded workspace;
    int32_t *row_experts;
} call;

static int64_t clamp(int64_t value, int64_t least, int64_t most) { return qk_min(qk_max(value, least), most); }

/* By the rules in qkiln_experts.h. */
static void find_row_experts(const qk_bank_case *given, int64_t experts, int32_t *row_experts) {
    const int64_t m = given->m, padded = m / experts;
    bool overlap = false;
    for (int64_t row = 0; row < m; row++) row_experts[row] = QK_ROW_UNTOUCHED;
    for (int32_t expert = 0; expert < experts; expert++) {
        const int64_t first = given->batched ? expert * padded : clamp(given->bounds[expert], 0, m);
        const int64_t end = !given->batched ? clamp(given->bounds[expert + 1], 0, m)
                            : given->bounds ? first + clamp(given->bounds[expert], 0, padded)
                                            : first + padded;
        for (int64_t row = first; row < end; row++) {
            overlap |= row_experts[row] != QK_ROW_UNTOUCHED;
            row_experts[row] = expert;
        }
    }
    for (int64_t row = 0; overlap && row < m; row++)
        if (row_experts[row] >= 0) row_experts[row] = QK_ROW_UNSPECIFIED;
}

static double largest_activation(qk_type type) { return type == QK_INT8 ? 127 : type == QK_E4M3 ? 448 : 1; }

static qk_status make_inputs(const qk_bank *bank, const qk_bank_case *given, call *own) {
    const qk_gpu *gpu = bank->gpu;
    const qk_problem *problem = qk_op_problem(bank->op);
    const int64_t m = given->m, bounds = given->bounds ? problem->experts + !given->batched : 0;
    const double largest = largest_activation(problem->activation);
    qk_random random = {(uint64_t)m};
    QK_TRY(qk_bank_create_input(bank, m, given->awkward ? 8 : 0, &own->x, &own->x_scales));
    QK_TRY(qk_bank_create_output(bank, m, given->awkward ? 3 : 0, &own->y));
    QK_TRY(qk_bank_create_output(bank, given->awkward && problem->output != QK_INT32 ? m : 0, 5, &own->residual));
    QK_TRY(qk_matrix_randomise(gpu, &own->x, -largest, largest, &random));
    QK_TRY(qk_matrix_randomise(gpu, &own->x_scales, 0.5 / largest, 1.5 / largest, &random));
    QK_TRY(qk_matrix_randomise(gpu, &own->residual, -1, 1, &random));
    QK_TRY(qk_guarded_create(gpu, qk_workspace_size(bank->op, m), gpu->simulated, &own->workspace));
    QK_TRY(qk_matrix_create(gpu, QK_INT32, 1, bounds, bounds, &own->bounds));
    return qk_gpu_upload(gpu, own->bounds.buffer.data, given->bounds, own->bounds.buffer.bytes);
}

static qk_status run_and_judge(const qk_bank *bank, const qk_bank_case *given, call *own, qk_verdict *verdict) {
    const qk_problem *problem = qk_op_problem(bank->op);
    QK_TRY(make_inputs(bank, given, own));
    const double scalar = qk_bank_scalar(bank, problem->x_scales ? 1 : largest_activation(problem->activation));
    const qk_operands operands = {&own->x, &own->x_scales, &own->residual, &own->y, scalar};
    const int32_t *bounds = (const int32_t *)own->bounds.buffer.data;
    qk_args args = qk_bank_args(bank, &operands);
    args.workspace = own->workspace.data;
    args.workspace_bytes = own->workspace.bytes;
    QK_TRY(given->batched ? qk_matmul_batched(bank->op, &args, bounds, bank->gpu->stream)
                          : qk_matmul_grouped_with_plan(bank->op, given->plan, &args, bounds, bank->gpu->stream));
    find_row_experts(given, problem->experts, own->row_experts);
    QK_TRY(qk_bank_judge(bank, &operands, own->row_experts, verdict));
    return qk_judge_guards(bank->gpu, &own->workspace, "the workspace", verdict);
}

qk_status qk_bank_check(const qk_bank *bank, const qk_bank_case *given, qk_verdict *verdict) {
    call own = {.row_experts = calloc((size_t)given->m + 1, sizeof(int32_t))};
    const qk_status status = own.row_experts ? run_and_judge(bank, given, &own, verdict) : QK_FAIL_MEMORY();
    qk_matrix *const matrices[] = {&own.x, &own.x_scales, &own.residual, &own.y, &own.bounds};
    for (size_t i = 0; i < QK_COUNT_OF(matrices); i++) qk_matrix_free(bank->gpu, matrices[i]);
    qk_guarded_free(bank->gpu, &own.workspace);
    free(own.row_experts);
    return status;
}

static qk_status judge_dense_row(const qk_bank *bank, int64_t expert, const qk_matrix *dense, int64_t row,
                                 qk_verdict *verdict) {
    const qk_source source = qk_layer_source(&bank->layers[qk_bank_layer_of(bank, expert)]);
    double *weights = calloc((size_t)dense->columns, sizeof *weights);
    if (!weights) return QK_FAIL_MEMORY();
    qk_image image;
    qk_status status = qk_matrix_fetch_row(bank->gpu, dense, row, &image);
    if (status == QK_OK) status = qk_reference_row(qk_op_problem(bank->op), &source, row, weights);
    for (int64_t k = 0; k < dense->columns && status == QK_OK; k++)
        qk_judge_element(&image, 0, k, qk_expect_exactly(QK_F32, weights[k]), verdict);
    free(image.bytes);
    free(weights);
    return status;
}

qk_status qk_bank_check_dequantize(const qk_bank *bank, int64_t expert, qk_verdict *verdict) {
    const qk_problem *problem = qk_op_problem(bank->op);
    const int64_t rows = qk_min(problem->n, 256);
    qk_matrix dense;
    qk_status status = qk_matrix_create(bank->gpu, QK_F32, problem->n, problem->k, problem->k, &dense);
    if (status == QK_OK)
        status =
            qk_dequantize_expert(bank->op, expert, bank->packed.data, QK_F32, dense.buffer.data, bank->gpu->stream);
    for (int64_t i = 0; i < rows && status == QK_OK; i++)
        status = judge_dense_row(bank, expert, &dense, qk_sample(i, rows, problem->n), verdict);
    qk_matrix_free(bank->gpu, &dense);
    return status;
}
