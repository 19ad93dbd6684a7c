#include "problem/rules.h"

#include "base/numbers.h"

#include <inttypes.h>

#define REFUSE_IF(condition, ...)                                                                                      \
    do {                                                                                                               \
        if (condition) return QK_FAIL(QK_ERR_UNSUPPORTED, __VA_ARGS__);                                                \
    } while (0)

static qk_status check_scales(const qk_problem *problem) {
    const qk_type type = problem->scale_type;
    const bool k_quant = qk_type_is_integer(type);
    REFUSE_IF(
        qk_has_float_zeros(problem) && !qk_type_is_wide_float(type) && !(k_quant && problem->zeros == QK_ZEROS_OFFSET),
        "zeros that are floats or offsets cannot go with scale_type %s: use f16, bf16 or f32", qk_type_name(type));
    REFUSE_IF(
        type == QK_TYPE_NONE && (problem->group_size != QK_WHOLE_ROW || problem->group_channels != problem->n),
        "zeros for each group or channel cannot go with scale_type none: use a constant zero, or f16 scales of 1");
    if (!k_quant && type != QK_LUT8) return QK_OK;
    REFUSE_IF(problem->group_channels != 1, "group_channels is %" PRId64 ", but two-level scales need 1",
              problem->group_channels);
    REFUSE_IF(problem->flags & QK_OP_ACT_ORDER, "act-order cannot go with two-level scales: use scale_type f32");
    REFUSE_IF(k_quant && (problem->group_size == QK_WHOLE_ROW || problem->group_size > 128),
              "group_size must be 16, 32, 64 or 128, and less than k, for scale_type %s", qk_type_name(type));
    return QK_OK;
}

static qk_status check_table(const qk_problem *problem) {
    if (!(problem->flags & QK_OP_PAIR_TABLE)) return QK_OK;
    REFUSE_IF(problem->weight < QK_LUT1 || problem->weight > QK_LUT4,
              "a pair table cannot go with weight %s: use lut1, lut2, lut3 or lut4", qk_type_name(problem->weight));
    REFUSE_IF(problem->flags & QK_OP_ACT_ORDER, "act-order would split the pairs of a pair table: use a plain table");
    return QK_OK;
}

static qk_status check_int8_x(const qk_problem *problem) {
    const qk_type weight = problem->weight;
    REFUSE_IF(qk_type_is_small_float(weight) || qk_type_is_table(weight),
              "weight %s cannot go with int8 activations: use an integer weight, or activation f16",
              qk_type_name(weight));
    const int centre = weight == QK_UINT8 ? 128 : 0;
    REFUSE_IF(qk_type_bits(weight) == 8 && (problem->zeros != QK_ZEROS_CONSTANT || problem->zero != centre),
              "with int8 activations code - zero must fit 8 bits: use a constant zero of %d, or activation f16",
              centre);
    /* 2^17 products of -128 and -128 would reach 2^31. */
    REFUSE_IF(problem->group_size == QK_WHOLE_ROW && problem->k >= 1 << 17,
              "k is %" PRId64 ", which could overflow int32 sums: use a k below 131072%s", problem->k,
              problem->scale_type == QK_TYPE_NONE ? "" : ", or groups");
    return QK_OK;
}

static qk_status check_e4m3_x(const qk_problem *problem) {
    const qk_type weight = problem->weight;
    REFUSE_IF(
        weight != QK_E4M3 && (qk_type_bits(weight) > 4 || qk_type_is_table(weight)),
        "weight %s cannot go with e4m3 activations: use e4m3, e2m1, an integer of up to 4 bits, or activation f16",
        qk_type_name(weight));
    REFUSE_IF(problem->zeros != QK_ZEROS_CONSTANT,
              "zeros for each group cannot go with e4m3 activations: use a constant zero, or activation int8");
    return QK_OK;
}

static qk_status check_activations(const qk_problem *problem) {
    if (!qk_has_8_bit_x(problem)) {
        REFUSE_IF(problem->x_scales != QK_X_SCALES_NONE, "x_scales cannot go with activation %s: use int8 or e4m3",
                  qk_type_name(problem->activation));
        return QK_OK;
    }
    REFUSE_IF(problem->group_size == 16,
              "group_size is 16, but 8-bit activations are multiplied 32 at a time: use 32, or activation f16");
    REFUSE_IF(qk_has_float_zeros(problem),
              "zeros that are floats or offsets cannot go with 8-bit activations: use %s, or activation f16",
              problem->activation == QK_INT8 && qk_type_bits(problem->weight) < 8 ? "integer zeros"
                                                                                  : "a constant zero");
    REFUSE_IF(problem->x_scales == QK_X_SCALES_BLOCK && problem->flags & QK_OP_ACT_ORDER,
              "act-order would mix the blocks of x_scales: use a scale for each token");
    return problem->activation == QK_INT8 ? check_int8_x(problem) : check_e4m3_x(problem);
}

static qk_status check_output(const qk_problem *problem) {
    REFUSE_IF(problem->gate && problem->n % 2, "n is %" PRId64 ", but a gated op needs as many up rows as gate rows",
              problem->n);
    REFUSE_IF(!problem->gate && problem->flags & QK_OP_GATE_INTERLEAVED, "interleaved gate rows need a gate");
    REFUSE_IF(problem->output == QK_INT32 && (problem->activation != QK_INT8 || problem->scale_type != QK_TYPE_NONE ||
                                              problem->global_scales || problem->x_scales || problem->gate),
              "output int32 needs int8 activations, scale_type none, and no other scale or gate: use f32");
    if (!(problem->flags & QK_OP_F16_ACCUMULATE)) return QK_OK;
    REFUSE_IF(problem->activation != QK_F16, "fp16 accumulation needs f16 activations, not %s",
              qk_type_name(problem->activation));
    REFUSE_IF(problem->global_scales, "fp16 sums could overflow before global_scales apply: use fp32 accumulation");
    return QK_OK;
}

qk_status qk_check_combination(const qk_problem *problem) {
    QK_TRY(check_scales(problem));
    QK_TRY(check_table(problem));
    QK_TRY(check_activations(problem));
    return check_output(problem);
}
