/* How far the kernels' roundings can move an output. docs/accuracy.md derives each term. */
#ifndef QK_REFERENCE_BOUND_H
#define QK_REFERENCE_BOUND_H

#include "problem/problem.h"

/* Before an output is rounded, its error is at most
 *     sum over k of |x| * (per_product * |w| + per_activation)  +  per_bias * |bias|  +  underflow. */
typedef struct qk_error_terms {
    double per_product, per_activation, per_bias, underflow;
} qk_error_terms;

qk_error_terms qk_error_terms_of(const qk_problem *problem, double largest_weight);

/* The bound once a sum that is within `error` of `value` has been rounded to `type`. */
double qk_error_after_rounding(qk_type type, double value, double error);

#endif
