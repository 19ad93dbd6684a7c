/* One output of the dense GEMV, in double. docs/gemv.md derives the bound. */
#ifndef QK_REFERENCE_GEMV_H
#define QK_REFERENCE_GEMV_H

#include "reference/product.h"

/* Where one is absent: 0 for the bias and the residual, and infinity for the limits. */
typedef struct qk_gemv_terms {
    double scalar, bias, residual, lower_clamp, mask;
} qk_gemv_terms;

/* `weights` are the K elements of the matrix that belong to the output. */
qk_expected qk_reference_gemv(const double *weights, const double *x, int64_t k, const qk_gemv_terms *terms,
                              qk_type output);

#endif
