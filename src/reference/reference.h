/* The plain CPU answer, in double. It shares no code with the kernels.
 *
 * Here a qk_source points to HOST memory, which need not be aligned. Any thread may call these. */
#ifndef QK_REFERENCE_REFERENCE_H
#define QK_REFERENCE_REFERENCE_H

#include "problem/problem.h"

/* The K weights of one output channel. They are exact: nothing is rounded. */
qk_status qk_reference_row(const qk_problem *problem, const qk_source *source, int64_t channel, double *weights);

/* A right output lies within `bound` of `value`, whichever plan made it. docs/accuracy.md derives the bound. */
typedef struct qk_expected {
    double value, bound;
} qk_expected;

/* One output channel of `m` tokens. x is [m,K], and holds values of the activations' type. */
qk_status qk_reference_column(const qk_problem *problem, const qk_source *source, int64_t channel, const float *x,
                              int64_t m, double bias, qk_expected *column);

#endif
