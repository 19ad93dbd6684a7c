#include "reference/bound.h"

#include "base/integers.h"

#include <math.h>

/* The most that rounding to nearest loses: a share of a normal number, or half the least subnormal. */
typedef struct rounding {
    double relative, absolute;
} rounding;

static rounding rounding_to(qk_type type) {
    if (type == QK_F16) return (rounding){0x1p-11, 0x1p-25};
    if (type == QK_BF16) return (rounding){0x1p-8, 0x1p-134};
    return (rounding){0x1p-24, 0x1p-150};
}

enum {
    STEP = 16,                     /* products in one tensor instruction */
    TRUNCATIONS_A_STEP = STEP + 2, /* each product and the running sum when they are aligned, and then the result */
    JOINING_ADDITIONS = 64,        /* partial sums of warps and of blocks, and the bias */
    F16_STEPS_A_RUN = 4,
    LARGEST_INTEGER = 16 /* of code - zero */
};

/* What `count` steps, each of which may lose `relative`, can multiply a magnitude by. */
static double growth(double relative, int64_t count) { return exp((double)count * log1p(relative)); }

qk_error_terms qk_error_terms_of(const qk_problem *problem, double largest_weight) {
    const int64_t steps = qk_ceil_div(problem->k, STEP);
    /* The last term of a step is a scale on the sums, or a run's joining them: neither happens more often. */
    const int64_t additions = steps * (TRUNCATIONS_A_STEP + 1) + JOINING_ADDITIONS;
    const double in_f32 = growth(0x1p-23, additions);
    double in_sums = in_f32, underflow = (double)additions * 0x1p-126;
    if (problem->flags & QK_OP_F16_ACCUMULATE) {
        in_sums *= growth(0x1p-10, F16_STEPS_A_RUN);
        underflow += (double)steps * 0x1p-24;
    }

    const rounding operand = rounding_to(problem->activation);
    const bool converts_scale = problem->scale_type != problem->activation;
    const int roundings = problem->group_size == QK_WHOLE_ROW ? 0 : 1 + converts_scale;
    const double in_operand = growth(operand.relative, roundings);
    const int subnormal_losses = roundings == 2 ? 1 + LARGEST_INTEGER : roundings;
    return (qk_error_terms){.per_product = in_operand * in_sums - 1,
                            .per_activation = subnormal_losses * operand.absolute * in_operand * in_sums,
                            .per_bias = in_f32 - 1,
                            /* A scale on the sums multiplies what they lost, and is no larger than its weights. */
                            .underflow = underflow * in_sums * fmax(1, largest_weight)};
}

double qk_error_after_rounding(qk_type type, double value, double error) {
    const rounding output = rounding_to(type);
    return error + output.relative * (fabs(value) + error) + output.absolute;
}
