/* The plain CPU answer, in double. It shares no code with the kernels.
 *
 * Here a qk_source points to HOST memory, which need not be aligned. Any thread may call these. */
#ifndef QK_REFERENCE_REFERENCE_H
#define QK_REFERENCE_REFERENCE_H

#include "problem/problem.h"

/* The K weights of one row of the source. Nothing is rounded but bitsandbytes' scales, as qk_source says. */
qk_status qk_reference_row(const qk_problem *problem, const qk_source *source, int64_t channel, double *weights);

/* A weight as the kernels build it: (value * scale + offset) * global. */
typedef struct qk_factors {
    double value, scale, offset, global;
    double largest_value; /* no finite value of the format has a greater magnitude */
} qk_factors;

/* qk_reference_row, with each weight's factors too. */
qk_status qk_reference_factors(const qk_problem *problem, const qk_source *source, int64_t channel, double *weights,
                               qk_factors *factors);

#endif
