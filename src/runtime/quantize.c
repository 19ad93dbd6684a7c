/* From a dense matrix to a plain source. */
#include "base/integers.h"
#include "base/numbers.h"
#include "kernel_src/quantize/arguments.h"
#include "problem/tables.h"
#include "runtime/launch.h"
#include "runtime/source.h"

#include <math.h>

_Static_assert(sizeof(qk_quantize_arguments) <= sizeof(((qk_launch *)NULL)->arguments), "the arguments must fit");
_Static_assert(QK_COUNT_OF(((qk_quantize_arguments *)NULL)->part_ends) == QK_MAX_GLOBAL_SCALES, "an end for each part");

static qk_status check_request(const qk_problem *problem, const void *dense, qk_type type, const qk_source *plain) {
    if (problem->flags & QK_OP_PAIR_TABLE)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "qk_quantize cannot round to a pair table: use a plain table");
    if (problem->flags & QK_OP_ACT_ORDER)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "qk_quantize cannot follow g_idx: use an op without act-order");
    if (plain->layout != QK_LAYOUT_PLAIN)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "layout is %d, but qk_quantize writes only QK_LAYOUT_PLAIN",
                       (int)plain->layout);
    if (problem->scale_type == QK_LUT8 && !isfinite((float)plain->scale_offset))
        return QK_FAIL(QK_ERR_SIZE, "scale_offset is %g, but must be finite in fp32", plain->scale_offset);
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "type is %d, which is no qk_type", (int)type);
    if (!qk_type_is_wide_float(type))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "type cannot be %s: use f16, bf16 or f32", qk_type_name(type));
    if (dense == plain->codes)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "dense and codes are both %p: it cannot work in place", dense);
    return qk_check_pointer("dense", dense, qk_type_bytes(type));
}

static qk_quantize_arguments arguments_for(const qk_problem *problem, const void *dense, qk_type type,
                                           const qk_source *plain) {
    const float *builtin = qk_builtin_table(problem->weight);
    qk_quantize_arguments arguments = {
        .dense = dense,
        .scale_table = plain->scale_table,
        .table = builtin ? NULL : plain->table,
        .codes = (char *)plain->codes,
        .scales = (char *)plain->scales,
        .zeros = (char *)plain->zeros,
        .super_scales = (char *)plain->super_scales,
        .super_zeros = (char *)plain->super_zeros,
        .global_scales = (char *)plain->global_scales,
        .dense_type = (int)type,
        .weight_type = (int)(builtin ? QK_LUT4 : problem->weight),
        .scale_type = (int)problem->scale_type,
        .constant_zero = problem->zero,
        .integer_zeros = problem->zeros == QK_ZEROS_INT,
        .float_zeros = problem->zeros == QK_ZEROS_FLOAT,
        .offsets = problem->zeros == QK_ZEROS_OFFSET,
        .n = (int)problem->n,
        .k = (int)problem->k,
        .group_size = (int)(problem->group_size == QK_WHOLE_ROW ? problem->k : problem->group_size),
        .groups = (int)qk_group_count(problem),
        .group_channels = (int)problem->group_channels,
        .parts = (int)problem->global_scales,
        .scale_offset = (float)plain->scale_offset,
    };
    if (builtin) memcpy(arguments.builtin_table, builtin, sizeof arguments.builtin_table);
    return arguments;
}

/* Each item is made from `inputs` values, and gets a lane for every four of them, up to a warp. */
static qk_status run_pass(const qk_op *op, qk_quantize_arguments arguments, qk_quantize_pass pass, int64_t items,
                          int64_t inputs, qk_stream stream) {
    arguments.pass = pass;
    arguments.items = items;
    for (arguments.team = 1; arguments.team < 32 && arguments.team < inputs / 4;) arguments.team *= 2;
    return qk_launch_looping(op, op->quantize, items * arguments.team, &arguments, sizeof arguments, stream);
}

static qk_status find_global_scales(const qk_op *op, qk_quantize_arguments rows, qk_stream stream) {
    rows.group_size = rows.k;
    rows.groups = 1;
    QK_TRY(run_pass(op, rows, QK_PASS_RANGES, rows.n, rows.k, stream));
    return run_pass(op, rows, QK_PASS_GLOBAL_SCALES, rows.parts, rows.n, stream);
}

static qk_status run_passes(const qk_op *op, const qk_quantize_arguments *arguments, const qk_source_sizes *sizes,
                            qk_stream stream) {
    const int64_t n = arguments->n, groups = arguments->groups, channels = arguments->group_channels;
    const size_t supers = sizes->super_scales / qk_type_bytes(op->problem.scale_type == QK_LUT8 ? QK_F32 : QK_F16);
    if (arguments->parts) QK_TRY(find_global_scales(op, *arguments, stream));
    if (sizes->scales || sizes->zeros) {
        QK_TRY(run_pass(op, *arguments, QK_PASS_RANGES, n * groups, arguments->group_size, stream));
        if (supers) QK_TRY(run_pass(op, *arguments, QK_PASS_SUPER_SCALES, (int64_t)supers, 1, stream));
        QK_TRY(run_pass(op, *arguments, QK_PASS_SCALES, qk_ceil_div(n, channels) * groups, channels, stream));
    }
    return run_pass(op, *arguments, QK_PASS_CODES, n * arguments->k, 1, stream);
}

qk_status qk_quantize(qk_op *op, const void *dense, qk_type type, const qk_source *plain, qk_stream stream) {
    QK_REQUIRE(plain);
    qk_source source;
    qk_source_sizes sizes;
    QK_TRY(qk_read_source(op, plain, &source, &sizes));
    QK_TRY(check_request(&op->problem, dense, type, &source));
    qk_quantize_arguments arguments = arguments_for(&op->problem, dense, type, &source);
    QK_TRY(qk_part_ends(&op->problem, &source, arguments.part_ends));
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_kernel_require(op->quantize, qk_op_blocking_policy(op)));
    return run_passes(op, &arguments, &sizes, stream);
}
