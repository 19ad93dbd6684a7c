#include "runtime/args.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "runtime/launch.h"

#include <inttypes.h>

/* A tensor map's limit on a stride, and a bound that keeps a matrix's extent far from overflow. */
#define MAX_ROW_BYTES (INT64_C(1) << 40)
#define MAX_MATRIX_BYTES (INT64_C(1) << 56)

qk_status qk_settle_stride(const char *name, int64_t *stride, int64_t width, int64_t m, qk_type type) {
    const int64_t element = (int64_t)qk_type_bytes(type);
    int64_t bytes = 0;
    if (*stride == QK_AUTO) *stride = width;
    if (*stride < width)
        return QK_FAIL(QK_ERR_SIZE, "%s is %" PRId64 ", less than a row's %" PRId64 " elements", name, *stride, width);
    if (*stride >= MAX_ROW_BYTES / element || __builtin_mul_overflow(*stride * element, m, &bytes) ||
        bytes > MAX_MATRIX_BYTES)
        return QK_FAIL(QK_ERR_OVERFLOW, "%s is %" PRId64 ", too large for %" PRId64 " rows", name, *stride, m);
    return QK_OK;
}

qk_status qk_settle_aligned_stride(const char *name, int64_t *stride, int64_t width, int64_t m, qk_type type) {
    const int64_t unit = 16 / (int64_t)qk_type_bytes(type);
    if (*stride == QK_AUTO) *stride = qk_round_up(width, unit);
    QK_TRY(qk_settle_stride(name, stride, width, m, type));
    if (*stride % unit == 0) return QK_OK;
    return QK_FAIL(QK_ERR_MISALIGNED, "%s is %" PRId64 ", but must be a multiple of %" PRId64 ", which is 16 bytes",
                   name, *stride, unit);
}

qk_status qk_check_tokens_and_flags(int64_t m, uint64_t flags) {
    if (m < 0) return QK_FAIL(QK_ERR_SIZE, "m is %" PRId64 ", but cannot be negative", m);
    if (m > QK_MAX_EXTENT) return QK_FAIL(QK_ERR_OVERFLOW, "m is %" PRId64 ", above the limit of 2^30", m);
    if (flags & ~(uint64_t)QK_ARGS_NO_OVERLAP)
        return QK_FAIL(QK_ERR_ENUM, "flags is 0x%" PRIx64 ", which has bits that are no QK_ARGS_* flag", flags);
    return QK_OK;
}

static qk_status check_x(const qk_problem *problem, qk_args *args) {
    QK_TRY(qk_check_pointer("x", args->x, 16));
    QK_TRY(qk_settle_aligned_stride("x_stride", &args->x_stride, problem->k, args->m, problem->activation));
    if (problem->x_scales) return qk_check_pointer("x_scales", args->x_scales, sizeof(float));
    if (!args->x_scales) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "x_scales is %p, but the op was made with QK_X_SCALES_NONE", args->x_scales);
}

qk_status qk_settle_residual(const qk_problem *problem, const void *residual, int64_t *stride, const void *y,
                             int64_t y_stride, int64_t m) {
    if (!residual) {
        *stride = 0;
        return QK_OK;
    }
    QK_TRY(qk_check_pointer("residual", residual, qk_type_bytes(problem->output)));
    if (*stride == QK_AUTO) *stride = y_stride;
    if (residual == y && *stride != y_stride)
        return QK_FAIL(QK_ERR_SIZE, "residual_stride is %" PRId64 ", but the residual is y, whose stride is %" PRId64,
                       *stride, y_stride);
    return qk_settle_stride("residual_stride", stride, qk_output_width(problem), m, problem->output);
}

static qk_status check_output(const qk_problem *problem, qk_args *args) {
    const int64_t width = qk_output_width(problem);
    QK_TRY(qk_check_pointer("y", args->y, qk_type_bytes(problem->output)));
    QK_TRY(qk_settle_stride("y_stride", &args->y_stride, width, args->m, problem->output));
    if (args->x == args->y) return QK_FAIL(QK_ERR_UNSUPPORTED, "x and y are both %p: it cannot work in place", args->x);
    if (problem->output == QK_INT32 && (args->bias || args->residual || args->scalar != 1))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "output int32 takes no bias, residual or scalar: use output f32");
    if (args->bias) QK_TRY(qk_check_pointer("bias", args->bias, qk_type_bytes(problem->bias_type)));
    return qk_settle_residual(problem, args->residual, &args->residual_stride, args->y, args->y_stride, args->m);
}

qk_status qk_check_workspace(const void *workspace, size_t bytes, size_t needed, int64_t tokens) {
    if (!workspace)
        return QK_FAIL(QK_ERR_WORKSPACE, "workspace is NULL, but %" PRId64 " tokens need %zu bytes", tokens, needed);
    QK_TRY(qk_check_pointer("workspace", workspace, 16));
    if (bytes >= needed) return QK_OK;
    return QK_FAIL(QK_ERR_WORKSPACE, "workspace_bytes is %zu, but %" PRId64 " tokens need %zu", bytes, tokens, needed);
}

static qk_status check_workspace(const qk_op *op, const qk_args *args) {
    if (!op->gather && !(op->finish && args->workspace)) return QK_OK;
    const size_t needed = qk_workspace_limit(&op->problem, args->m);
    if (args->workspace) return qk_check_workspace(args->workspace, args->workspace_bytes, needed, args->m);
    return QK_FAIL(QK_ERR_WORKSPACE, "workspace is NULL, but act-order needs %zu bytes for %" PRId64 " tokens", needed,
                   args->m);
}

qk_status qk_require_experts(const qk_op *op) {
    QK_REQUIRE(op);
    if (op->problem.experts) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "the op has no experts: set qk_op_desc.experts");
}

qk_status qk_refuse_experts(const qk_op *op, const char *instead) {
    QK_REQUIRE(op);
    if (!op->problem.experts) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "the op has %" PRId64 " experts: use %s", op->problem.experts, instead);
}

qk_status qk_copy_args(const qk_args *args, qk_args *settled) {
    QK_REQUIRE(args);
    *settled = qk_args_for(0, NULL, NULL, NULL);
    QK_TRY(qk_read_struct("qk_args", args, settled, offsetof(qk_args, x_stride), sizeof *settled));
    return qk_check_tokens_and_flags(settled->m, settled->flags);
}

qk_status qk_read_args(const qk_op *op, const qk_args *args, qk_args *settled) {
    QK_TRY(qk_copy_args(args, settled));
    if (settled->m == 0) return QK_OK;
    QK_TRY(check_x(&op->problem, settled));
    QK_TRY(qk_check_pointer("weights", settled->weights, 16));
    QK_TRY(check_output(&op->problem, settled));
    return check_workspace(op, settled);
}
