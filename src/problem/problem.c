/* Checks each field of a description alone. rules.c checks them against each other. */
#include "problem/problem.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "problem/rules.h"
#include "qkiln_experts.h"

#include <inttypes.h>

/* More weights than any card could hold, and few enough that sizes in bytes stay far from overflow. */
#define MAX_WEIGHTS (INT64_C(1) << 42)

static qk_status check_extent(const char *name, int64_t value) {
    if (value < 1) return QK_FAIL(QK_ERR_SIZE, "%s is %" PRId64 ", but must be at least 1", name, value);
    if (value > QK_MAX_EXTENT)
        return QK_FAIL(QK_ERR_OVERFLOW, "%s is %" PRId64 ", above the limit of 2^30", name, value);
    return QK_OK;
}

static qk_status check_shape(const qk_problem *problem) {
    QK_TRY(check_extent("n", problem->n));
    QK_TRY(check_extent("k", problem->k));
    if (problem->n * problem->k > MAX_WEIGHTS)
        return QK_FAIL(QK_ERR_OVERFLOW, "n %" PRId64 " by k %" PRId64 " is above the limit of 2^42 weights", problem->n,
                       problem->k);
    if (problem->k % 8 != 0)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "k is %" PRId64 ", but must be a multiple of 8: pad it to %" PRId64,
                       problem->k, qk_round_up(problem->k, 8));
    return QK_OK;
}

static qk_status check_experts(const qk_problem *problem) {
    if (problem->experts < 0 || problem->experts > QK_MAX_EXPERTS)
        return QK_FAIL(QK_ERR_SIZE, "experts is %" PRId64 ", but must be from 0 to %d", problem->experts,
                       QK_MAX_EXPERTS);
    if (problem->experts * problem->n * problem->k <= MAX_WEIGHTS) return QK_OK;
    return QK_FAIL(QK_ERR_OVERFLOW,
                   "%" PRId64 " experts of n %" PRId64 " by k %" PRId64 " are above the limit of 2^42 weights",
                   problem->experts, problem->n, problem->k);
}

static qk_status check_type(const char *field, qk_type type, bool allowed, const char *advice) {
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "%s is %d, which is no qk_type", field, (int)type);
    return allowed ? QK_OK : QK_FAIL(QK_ERR_UNSUPPORTED, "%s cannot be %s: use %s", field, qk_type_name(type), advice);
}

static bool is_scale_type(qk_type type) {
    return qk_type_is_wide_float(type) || type == QK_E4M3 || type == QK_E8M0 || type == QK_TYPE_NONE ||
           type == QK_UINT4 || type == QK_UINT6 || type == QK_INT6 || type == QK_INT8 || type == QK_LUT8;
}

static qk_status settle_types(qk_problem *problem) {
    const qk_type x = problem->activation, usual = qk_has_8_bit_x(problem) ? QK_F16 : x;
    if (problem->scale_type == QK_TYPE_DEFAULT) problem->scale_type = usual;
    if (problem->output == QK_TYPE_DEFAULT) problem->output = usual;
    if (problem->bias_type == QK_TYPE_DEFAULT) problem->bias_type = usual;
    QK_TRY(check_type("weight", problem->weight, problem->weight >= QK_UINT1,
                      "a code of 1 to 8 bits, such as uint4, int8, e4m3 or nf4"));
    QK_TRY(
        check_type("activation", x, x == QK_F16 || x == QK_BF16 || qk_has_8_bit_x(problem), "f16, bf16, int8 or e4m3"));
    QK_TRY(check_type("scale_type", problem->scale_type, is_scale_type(problem->scale_type),
                      "f16, bf16, f32, e4m3, e8m0 or none; or for two levels uint4, uint6, int6, int8 or lut8"));
    QK_TRY(check_type("output", problem->output, qk_type_is_wide_float(problem->output) || problem->output == QK_INT32,
                      "f16, bf16, f32 or int32"));
    return check_type("bias_type", problem->bias_type, qk_type_is_wide_float(problem->bias_type), "f16, bf16 or f32");
}

static qk_status check_enums(const qk_problem *problem) {
    const uint64_t flags =
        QK_OP_BATCH_INVARIANT | QK_OP_F16_ACCUMULATE | QK_OP_ACT_ORDER | QK_OP_GATE_INTERLEAVED | QK_OP_PAIR_TABLE;
    if ((unsigned)problem->zeros > QK_ZEROS_OFFSET)
        return QK_FAIL(QK_ERR_ENUM, "zeros is %d, which is no qk_zeros", (int)problem->zeros);
    if ((unsigned)problem->backend > QK_BACKEND_MMA)
        return QK_FAIL(QK_ERR_ENUM, "backend is %d, which is no qk_backend", (int)problem->backend);
    if ((unsigned)problem->x_scales > QK_X_SCALES_BLOCK)
        return QK_FAIL(QK_ERR_ENUM, "x_scales is %d, which is no qk_x_scales", (int)problem->x_scales);
    if ((unsigned)problem->gate > QK_GATE_CLAMPED)
        return QK_FAIL(QK_ERR_ENUM, "gate is %d, which is no qk_gate", (int)problem->gate);
    if (problem->flags & ~flags)
        return QK_FAIL(QK_ERR_ENUM, "flags is 0x%" PRIx64 ", which has bits that are no QK_OP_* flag", problem->flags);
    return QK_OK;
}

static bool has_nothing_by_group(const qk_problem *problem) {
    return problem->scale_type == QK_TYPE_NONE && problem->zeros != QK_ZEROS_INT;
}

/* A shard with act-order may be shorter than one group and still hold parts of many. */
static qk_status settle_group_size(qk_problem *problem) {
    const int64_t size = problem->group_size;
    const bool scattered = problem->flags & QK_OP_ACT_ORDER && problem->group_count > 1;
    if (size < 1 && size != QK_WHOLE_ROW)
        return QK_FAIL(QK_ERR_SIZE, "group_size is %" PRId64 ", but must be positive, or -1 for a whole row", size);
    if ((size >= problem->k && !scattered) || has_nothing_by_group(problem)) problem->group_size = QK_WHOLE_ROW;
    if (problem->group_size == QK_WHOLE_ROW) return QK_OK;
    QK_TRY(check_extent("group_size", size));
    if (size == 16 || size == 32 || size == 64 || size % 128 == 0) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED,
                   "group_size is %" PRId64 ": use 16, 32, 64, a multiple of 128, or -1 for a whole row", size);
}

static qk_status settle_group_count(qk_problem *problem) {
    const bool whole_row = problem->group_size == QK_WHOLE_ROW;
    const int64_t filled = whole_row ? 1 : qk_ceil_div(problem->k, problem->group_size), count = problem->group_count;
    if (whole_row) problem->flags &= ~(uint64_t)QK_OP_ACT_ORDER;
    if (count == QK_AUTO || count == filled) {
        problem->group_count = filled;
        return QK_OK;
    }
    if (whole_row)
        return QK_FAIL(QK_ERR_SIZE, "group_count is %" PRId64 ", but %s: use QK_AUTO", count,
                       has_nothing_by_group(problem) ? "scale_type none has no groups" : "a whole row is one group");
    if (!(problem->flags & QK_OP_ACT_ORDER) || count < filled)
        return QK_FAIL(QK_ERR_SIZE,
                       "group_count is %" PRId64 ", but K fills %" PRId64 " groups, and only act-order can have more",
                       count, filled);
    if (count > 1 << 20) return QK_FAIL(QK_ERR_OVERFLOW, "group_count is %" PRId64 ", above the limit of 2^20", count);
    return QK_OK;
}

static qk_status settle_channels(qk_problem *problem) {
    const int64_t channels = problem->group_channels, parts = problem->global_scales;
    if (channels < 1 && channels != QK_ALL_CHANNELS)
        return QK_FAIL(QK_ERR_SIZE, "group_channels is %" PRId64 ", but must be positive, or -1 for all", channels);
    if (channels == QK_ALL_CHANNELS || channels > problem->n || has_nothing_by_group(problem))
        problem->group_channels = problem->n;
    if (parts < 0 || parts > qk_min(QK_MAX_GLOBAL_SCALES, problem->n))
        return QK_FAIL(QK_ERR_SIZE, "global_scales is %" PRId64 ", but must be from 0 to %" PRId64, parts,
                       qk_min(QK_MAX_GLOBAL_SCALES, problem->n));
    return QK_OK;
}

static qk_status settle_zeros(qk_problem *problem) {
    if (problem->zeros != QK_ZEROS_CONSTANT) problem->zero = 0;
    if (problem->zeros == QK_ZEROS_NONE) problem->zeros = QK_ZEROS_CONSTANT;
    if (problem->zeros == QK_ZEROS_CONSTANT && problem->zero == 0) return QK_OK;
    if (!qk_type_is_integer(problem->weight))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "zeros cannot go with weight %s: use none", qk_type_name(problem->weight));
    const int codes = 1 << qk_type_bits(problem->weight), least = qk_type_is_signed(problem->weight) ? -codes / 2 : 0;
    if (problem->zero >= least && problem->zero < least + codes) return QK_OK;
    return QK_FAIL(QK_ERR_SIZE, "zero is %d, but %s codes run from %d to %d", (int)problem->zero,
                   qk_type_name(problem->weight), least, least + codes - 1);
}

qk_status qk_problem_from_desc(const qk_op_desc *desc, qk_problem *problem) {
    QK_REQUIRE(desc);
    /* The default zero depends on the weight's type, which the first reading finds. */
    qk_op_desc given = qk_op_desc_for(0, 0, QK_TYPE_DEFAULT, QK_TYPE_DEFAULT);
    QK_TRY(qk_read_struct("qk_op_desc", desc, &given, offsetof(qk_op_desc, group_size), sizeof given));
    *problem = qk_op_desc_for(0, 0, given.weight, given.activation);
    memcpy(problem, &given, given.size);
    problem->size = sizeof *problem;
    QK_TRY(check_shape(problem));
    QK_TRY(check_experts(problem));
    QK_TRY(settle_types(problem));
    QK_TRY(check_enums(problem));
    QK_TRY(settle_group_size(problem));
    QK_TRY(settle_group_count(problem));
    QK_TRY(settle_channels(problem));
    QK_TRY(settle_zeros(problem));
    return qk_check_combination(problem);
}
