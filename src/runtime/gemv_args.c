/* Checks of a caller's qk_gemv_desc and qk_gemv_args. */
#include "base/numbers.h"
#include "runtime/args.h"
#include "runtime/gemv.h"
#include "runtime/launch.h"

#include <float.h>
#include <inttypes.h>

#define MAX_COUNT (INT64_C(1) << 30)
/* Keeps every offset far from overflow, even that of a thread which lies beyond the matrix. */
#define MAX_STRIDE (INT64_C(1) << 40)
#define MAX_SPAN (INT64_C(1) << 56)

static qk_status settle_type(const char *name, qk_type *type, qk_type fallback) {
    if (*type == QK_TYPE_DEFAULT) *type = fallback;
    if (qk_type_is_wide_float(*type)) return QK_OK;
    if (!qk_type_name(*type)) return QK_FAIL(QK_ERR_ENUM, "%s is %d, which is no qk_type", name, (int)*type);
    return QK_FAIL(QK_ERR_UNSUPPORTED, "%s cannot be %s: use f16, bf16 or f32", name, qk_type_name(*type));
}

qk_status qk_gemv_read_desc(const qk_gemv_desc *desc, qk_gemv_desc *settled) {
    QK_REQUIRE(desc);
    *settled = qk_gemv_desc_for(QK_TYPE_DEFAULT, QK_GEMV_NK);
    QK_TRY(qk_read_struct("qk_gemv_desc", desc, settled, offsetof(qk_gemv_desc, output), sizeof *settled));
    const qk_type type = settled->type;
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "type is %d, but must be QK_F16 or QK_BF16", (int)type);
    if (type != QK_F16 && type != QK_BF16)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "type cannot be %s: use f16 or bf16", qk_type_name(type));
    if (settled->layout != QK_GEMV_NK && settled->layout != QK_GEMV_KN)
        return QK_FAIL(QK_ERR_ENUM, "layout is %d, which is no qk_gemv_layout", (int)settled->layout);
    if (settled->flags & ~QK_GEMV_BATCH_INVARIANT)
        return QK_FAIL(QK_ERR_ENUM, "flags is 0x%" PRIx32 ", but must be QK_GEMV_BATCH_INVARIANT or 0", settled->flags);
    QK_TRY(settle_type("output", &settled->output, type));
    QK_TRY(settle_type("bias_type", &settled->bias_type, type));
    return settle_type("mask_type", &settled->mask_type, type);
}

static qk_status check_count(const char *name, int64_t count) {
    if (count < 0) return QK_FAIL(QK_ERR_SIZE, "%s is %" PRId64 ", but cannot be negative", name, count);
    if (count > MAX_COUNT) return QK_FAIL(QK_ERR_OVERFLOW, "%s is %" PRId64 ", above the limit of 2^30", name, count);
    return QK_OK;
}

static qk_status settle_stride(const char *name, int64_t *stride, int64_t usual, int64_t least, int64_t count) {
    int64_t span = 0;
    if (*stride == QK_AUTO) *stride = usual;
    if (*stride < least)
        return QK_FAIL(QK_ERR_SIZE, "%s is %" PRId64 ", but must be at least %" PRId64, name, *stride, least);
    if (*stride > MAX_STRIDE || __builtin_mul_overflow(*stride, count, &span) || span > MAX_SPAN)
        return QK_FAIL(QK_ERR_OVERFLOW, "%s is %" PRId64 ", too large for a count of %" PRId64, name, *stride, count);
    return QK_OK;
}

static qk_status check_indices(qk_gemv_args *args) {
    if (!args->indices) {
        args->matrix_count = args->batch;
        return QK_OK;
    }
    QK_TRY(qk_check_pointer("indices", args->indices, sizeof *args->indices));
    if (args->matrix_count == 0) return QK_FAIL(QK_ERR_SIZE, "matrix_count is 0, but indices need it to be set");
    return check_count("matrix_count", args->matrix_count);
}

static qk_status check_factors(const qk_gemv_desc *desc, qk_gemv_args *args) {
    const bool rows_are_k = desc->layout == QK_GEMV_KN;
    const int64_t rows = rows_are_k ? args->k : args->n, columns = rows_are_k ? args->n : args->k;
    if (args->k > 0) {
        QK_TRY(qk_check_pointer("matrix", args->matrix, qk_type_bytes(desc->type)));
        QK_TRY(qk_check_pointer("x", args->x, qk_type_bytes(desc->type)));
    }
    QK_TRY(settle_stride("row_stride", &args->row_stride, columns, columns, rows));
    QK_TRY(settle_stride("matrix_stride", &args->matrix_stride, rows * args->row_stride, 0, args->matrix_count));
    return settle_stride("x_stride", &args->x_stride, args->k, 0, args->batch);
}

static qk_status check_output(const qk_gemv_desc *desc, qk_gemv_args *args) {
    QK_TRY(qk_check_pointer("y", args->y, qk_type_bytes(desc->output)));
    QK_TRY(settle_stride("y_stride", &args->y_stride, args->n, args->n, args->batch));
    if (args->k == 0 || (args->y != args->x && args->y != args->matrix)) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "%s and y are both %p: it cannot work in place",
                   args->y == args->x ? "x" : "matrix", args->y);
}

static qk_status check_residual(const qk_gemv_desc *desc, qk_gemv_args *args) {
    QK_TRY(qk_check_pointer("residual", args->residual, qk_type_bytes(desc->output)));
    QK_TRY(settle_stride("residual_stride", &args->residual_stride, args->y_stride, 0, args->batch));
    if (args->residual != args->y || args->residual_stride == args->y_stride || args->batch == 1) return QK_OK;
    return QK_FAIL(QK_ERR_SIZE, "residual_stride is %" PRId64 ", but the residual is y, whose stride is %" PRId64,
                   args->residual_stride, args->y_stride);
}

static qk_status check_epilogue(const qk_gemv_desc *desc, qk_gemv_args *args) {
    if (args->bias) {
        QK_TRY(qk_check_pointer("bias", args->bias, qk_type_bytes(desc->bias_type)));
        QK_TRY(settle_stride("bias_stride", &args->bias_stride, args->n, 0, args->matrix_count));
    }
    if (args->residual) QK_TRY(check_residual(desc, args));
    if (args->mask) {
        QK_TRY(qk_check_pointer("mask", args->mask, qk_type_bytes(desc->mask_type)));
        QK_TRY(settle_stride("mask_stride", &args->mask_stride, args->n, 0, args->batch));
    }
    if (!(fabs(args->scalar) <= FLT_MAX))
        return QK_FAIL(QK_ERR_SIZE, "scalar is %g, but must be finite in fp32", args->scalar);
    if (isnan(args->lower_clamp)) return QK_FAIL(QK_ERR_SIZE, "lower_clamp is NaN: use minus infinity for none");
    return QK_OK;
}

qk_status qk_gemv_read_args(const qk_gemv_desc *desc, const qk_gemv_args *args, qk_gemv_args *settled) {
    QK_REQUIRE(args);
    *settled = qk_gemv_args_for(0, 0, NULL, NULL, NULL);
    QK_TRY(qk_read_struct("qk_gemv_args", args, settled, offsetof(qk_gemv_args, batch), sizeof *settled));
    QK_TRY(check_count("n", settled->n));
    QK_TRY(check_count("k", settled->k));
    QK_TRY(check_count("batch", settled->batch));
    QK_TRY(qk_check_tokens_and_flags(0, settled->flags));
    if (settled->n == 0 || settled->batch == 0) return QK_OK;
    QK_TRY(check_indices(settled));
    QK_TRY(check_factors(desc, settled));
    QK_TRY(check_output(desc, settled));
    return check_epilogue(desc, settled);
}
