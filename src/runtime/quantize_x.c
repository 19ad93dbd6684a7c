#include "runtime/quantize_x.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "kernel_src/quantize/arguments.h"
#include "runtime/args.h"
#include "runtime/launch.h"

#include <inttypes.h>

static qk_status check_types(const qk_problem *problem, qk_type type) {
    if (!qk_has_8_bit_x(problem))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "the op's activation is %s, but only int8 and e4m3 need quantising",
                       qk_type_name(problem->activation));
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "type is %d, which is no qk_type", (int)type);
    if (type == QK_F16 || type == QK_BF16) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "type cannot be %s: use f16 or bf16", qk_type_name(type));
}

static qk_status check_tensors(const qk_problem *problem, qk_quantize_x_args *args) {
    QK_TRY(qk_check_pointer("x", args->x, 16));
    QK_TRY(qk_check_pointer("codes", args->codes, 16));
    if (problem->x_scales) QK_TRY(qk_check_pointer("scales", args->scales, sizeof(float)));
    QK_TRY(qk_settle_aligned_stride("x_stride", &args->x_stride, problem->k, args->m, args->type));
    QK_TRY(qk_settle_aligned_stride("codes_stride", &args->codes_stride, problem->k, args->m, problem->activation));
    if (args->x != args->codes) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "x and codes are both %p: it cannot work in place", args->x);
}

static int64_t row_blocks(const qk_problem *problem) {
    if (problem->x_scales == QK_X_SCALES_TOKEN) return 1;
    return qk_ceil_div(problem->k / QK_X_CHUNK, (int64_t)QK_X_THREAD_CHUNKS * QK_HELPER_THREADS);
}

qk_status qk_quantize_x_load(const qk_op *op, qk_quantize_x_args *args) {
    const qk_problem *problem = &op->problem;
    QK_TRY(check_types(problem, args->type));
    QK_TRY(qk_check_tokens_and_flags(args->m, args->flags));
    if (args->m == 0) return QK_OK;
    QK_TRY(check_tensors(problem, args));
    if (args->m * row_blocks(problem) > INT32_MAX)
        return QK_FAIL(QK_ERR_OVERFLOW, "m is %" PRId64 ", which with k %" PRId64 " is too much for one launch",
                       args->m, problem->k);
    QK_TRY(qk_context_check_device(op->context));
    return qk_kernel_require(op->quantize_x, qk_op_blocking_policy(op));
}

qk_status qk_quantize_x_launch(const qk_op *op, const qk_quantize_x_args *args, qk_stream stream) {
    const qk_problem *problem = &op->problem;
    const qk_quantize_x_arguments arguments = {
        .x = args->x,
        .codes = args->codes,
        .scales = args->scales,
        .x_row_bytes = args->x_stride * (int64_t)qk_type_bytes(args->type),
        .codes_row_bytes = args->codes_stride,
        .type = (int)args->type,
        .k = (int)problem->k,
        .row_blocks = (int)row_blocks(problem),
        .scale_for_tensor = problem->x_scales == QK_X_SCALES_TENSOR,
        .scale_for_token = problem->x_scales == QK_X_SCALES_TOKEN,
        .scale_for_block = problem->x_scales == QK_X_SCALES_BLOCK,
    };
    const qk_grid grid = {.blocks = args->m * arguments.row_blocks,
                          .threads = QK_HELPER_THREADS,
                          .shared_bytes = QK_X_SCRATCH_BYTES,
                          .overlap = qk_overlaps(op, args->flags)};
    return qk_launch_kernel(op, op->quantize_x, &grid, &arguments, sizeof arguments, stream);
}

qk_status qk_quantize_x(qk_op *op, const qk_quantize_x_args *args, qk_stream stream) {
    QK_REQUIRE(op);
    QK_REQUIRE(args);
    qk_quantize_x_args settled = qk_quantize_x_args_for(0, NULL, QK_TYPE_DEFAULT, NULL, NULL);
    QK_TRY(
        qk_read_struct("qk_quantize_x_args", args, &settled, offsetof(qk_quantize_x_args, x_stride), sizeof settled));
    QK_TRY(qk_quantize_x_load(op, &settled));
    return settled.m ? qk_quantize_x_launch(op, &settled, stream) : QK_OK;
}
