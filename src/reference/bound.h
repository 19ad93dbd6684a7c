/* How far the kernels' roundings can move an output. docs/accuracy.md derives each term. */
#ifndef QK_REFERENCE_BOUND_H
#define QK_REFERENCE_BOUND_H

#include "reference/reference.h"

/* A sum over one row of weights is wrong by at most `underflow` plus the sum of |x| * per_x[k]. */
void qk_row_errors(const qk_problem *problem, const double *weights, const qk_factors *factors, double *per_x,
                   double *underflow);

/* The bound once a number that is within `error` of `value` has been rounded to `type`. */
double qk_error_after_rounding(qk_type type, double value, double error);
/* The bound on a gate's function of such a number. */
double qk_error_after_gate(double value, double error);

#endif
