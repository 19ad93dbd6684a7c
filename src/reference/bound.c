#include "reference/bound.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <math.h>

/* The most that rounding to nearest loses: a share of a normal number, or half the least subnormal. */
typedef struct rounding {
    double relative, absolute;
} rounding;

static rounding rounding_to(qk_type type) {
    if (type == QK_F16) return (rounding){0x1p-11, 0x1p-25};
    if (type == QK_BF16) return (rounding){0x1p-8, 0x1p-134};
    return type == QK_F32 ? (rounding){0x1p-24, 0x1p-150} : (rounding){0, 0};
}

enum {
    STEP = 16,                     /* products in one tensor instruction of 16-bit operands */
    TRUNCATIONS_A_STEP = STEP + 2, /* each product and the running sum when they are aligned, and then the result */
    BYTE_STEP = 32,
    ROUNDINGS_A_BYTE_STEP = 4, /* a conversion, two scales and an addition */
    JOINING_ADDITIONS = 64,    /* partial sums of warps and of blocks, and the scales that follow them */
    F16_STEPS_A_RUN = 4,
    E4M3_TRUNCATIONS_A_RUN = 4 * (BYTE_STEP + 2)
};

/* What `count` steps, each of which may lose `relative`, can multiply a magnitude by. */
static double growth(double relative, int64_t count) { return exp((double)count * log1p(relative)); }

/* The last term of a 16-bit step is a scale on the sums, or a run's joining them: neither happens more often. */
static int64_t f32_roundings(const qk_problem *problem) {
    if (qk_has_8_bit_x(problem)) return qk_ceil_div(problem->k, BYTE_STEP) * ROUNDINGS_A_BYTE_STEP + JOINING_ADDITIONS;
    return qk_ceil_div(problem->k, STEP) * (TRUNCATIONS_A_STEP + 1) + JOINING_ADDITIONS;
}

static double growth_of_sums(const qk_problem *problem) {
    if (problem->output == QK_INT32) return 1;
    const double in_f32 = growth(0x1p-23, f32_roundings(problem));
    if (problem->activation == QK_E4M3) return in_f32 * growth(0x1p-13, E4M3_TRUNCATIONS_A_RUN);
    return problem->flags & QK_OP_F16_ACCUMULATE ? in_f32 * growth(0x1p-10, F16_STEPS_A_RUN) : in_f32;
}

static bool may_round_weights(const qk_problem *problem) {
    if (qk_has_8_bit_x(problem) || problem->scale_type == QK_TYPE_NONE) return false;
    return problem->group_size != QK_WHOLE_ROW || qk_has_float_zeros(problem) || problem->flags & QK_OP_F16_ACCUMULATE;
}

static bool lifts_scales(const qk_problem *problem) {
    const qk_type type = problem->scale_type;
    return problem->activation == QK_F16 && !(problem->flags & QK_OP_F16_ACCUMULATE) &&
           (type == QK_BF16 || type == QK_F32 || type == QK_E8M0 || type == QK_LUT8);
}

/* Where a channel's scales are lifted so that its largest weight reaches 2^13, or 2 for MXFP4 in bf16, subnormals move
 * with them. */
static rounding operand_rounding(const qk_problem *problem, const qk_factors *factors) {
    rounding operand = rounding_to(problem->activation);
    const bool mxfp4_in_bf16 =
        problem->weight == QK_E2M1 && problem->scale_type == QK_E8M0 && problem->activation == QK_BF16;
    if (!lifts_scales(problem) && !mxfp4_in_bf16) return operand;
    double largest = 0;
    for (int64_t k = 0; k < problem->k; k++)
        largest = fmax(largest, fmax(1, factors[k].largest_value) * fabs(factors[k].scale) + fabs(factors[k].offset));
    operand.absolute *= mxfp4_in_bf16 ? fmax(1, largest / 2) : largest * 0x1p-13;
    return operand;
}

static double lost(rounding to, double magnitude) { return to.relative * magnitude + to.absolute; }

/* Before the global scale. */
static double weight_error(const qk_problem *problem, rounding operand, const qk_factors *of) {
    const double value = fabs(of->value), scale = fabs(of->scale);
    const double in_value = qk_type_is_table(problem->weight) && problem->weight != QK_IQ4_NL
                                ? lost(rounding_to(problem->activation), value)
                                : 0;
    if (!may_round_weights(problem)) return in_value * scale;
    const bool scale_fits = problem->scale_type == problem->activation || problem->scale_type == QK_E4M3;
    const double in_scale = scale_fits ? 0 : lost(operand, scale);
    const double in_offset =
        !qk_has_float_zeros(problem) ? 0 : lost(operand, fabs(of->offset)) + 0x1p-22 * fabs(of->offset);
    const double in_operands = in_value * (scale + in_scale) + value * in_scale + in_offset;
    return in_operands + lost(operand, fabs(of->value * of->scale + of->offset) + in_operands);
}

void qk_row_errors(const qk_problem *problem, const double *weights, const qk_factors *factors, double *per_x,
                   double *underflow) {
    const double in_sums = growth_of_sums(problem);
    const rounding operand = operand_rounding(problem, factors);
    double largest_factor = 1;
    for (int64_t k = 0; k < problem->k; k++) {
        const double in_weight = weight_error(problem, operand, &factors[k]) * fabs(factors[k].global);
        per_x[k] = in_weight * in_sums + (in_sums - 1) * fabs(weights[k]);
        largest_factor = fmax(largest_factor, fmax(1, fabs(factors[k].scale)) * fabs(factors[k].global));
    }
    /* Scales on the sums multiply what those lost. */
    *underflow = problem->output == QK_INT32 ? 0 : (double)f32_roundings(problem) * 0x1p-126 * largest_factor;
    if (problem->flags & QK_OP_F16_ACCUMULATE) *underflow += (double)qk_ceil_div(problem->k, STEP) * 0x1p-24;
    *underflow *= in_sums;
}

double qk_error_after_rounding(qk_type type, double value, double error) {
    return error + lost(rounding_to(type), fabs(value) + error);
}

/* No gate's slope is above 1.13. Each is its input times a share from 0 to 1, which fast functions find within 2^-20.
 */
double qk_error_after_gate(double value, double error) { return 1.13 * error + 0x1p-20 * (fabs(value) + error); }
