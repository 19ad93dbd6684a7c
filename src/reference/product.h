/* Products and epilogues in double, each with a bound. A qk_source points to host memory, as in reference.h. */
#ifndef QK_REFERENCE_PRODUCT_H
#define QK_REFERENCE_PRODUCT_H

#include "reference/reference.h"

/* A right result lies within `bound` of `value`, whichever plan made it. docs/accuracy.md derives the bound. */
typedef struct qk_expected {
    double value, bound;
} qk_expected;

/* One row of the weight times `m` tokens, before the epilogue. x is [m,K], already multiplied by its scales. */
qk_status qk_reference_sums(const qk_problem *problem, const qk_source *source, int64_t channel, const double *x,
                            int64_t m, qk_expected *sums);

/* What makes one output. The second sum and bias are those of the up row, if there is a gate. */
typedef struct qk_epilogue {
    qk_expected sums[2];
    double scalar, biases[2], residual;
} qk_epilogue;

qk_expected qk_reference_output(const qk_problem *problem, const qk_epilogue *epilogue);

#endif
