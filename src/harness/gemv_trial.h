/* Made-up inputs for a dense GEMV, and the check of its result. */
#ifndef QK_HARNESS_GEMV_TRIAL_H
#define QK_HARNESS_GEMV_TRIAL_H

#include "harness/pattern.h"
#include "runtime/gemv.h"

enum { QK_GEMV_MAX_INDICES = 16 };

/* All zeros but the sizes is a plain fp16 product of a dense [N,K] matrix. */
typedef struct qk_gemv_case {
    const char *name;
    int64_t n, k, batch;
    int64_t matrices;           /* that indices pick from; 0 for no indices */
    double scalar, lower_clamp; /* 0 for none */
    double magnitude;           /* of the inputs; 0 for 1 */
    qk_type type, output, bias_type, mask_type;
    qk_gemv_layout layout;
    int32_t indices[QK_GEMV_MAX_INDICES];
    int row_gap, x_gap, y_gap;                  /* elements between rows */
    int matrix_offset, x_offset;                /* elements past an aligned address */
    bool shared_matrix, shared_x, shared_terms; /* strides of 0 */
    bool interleaved;                           /* a row of each matrix in turn */
    bool bias, residual, in_place, mask;
    bool invariant;
    bool exact; /* small integers, so that the result must be right to the bit */
} qk_gemv_case;

typedef struct qk_gemv_trial {
    const qk_gpu *gpu;
    qk_gemv_case of;
    qk_gemv *gemv;
    qk_gemv_args args; /* N and K may be lowered between checks */
    qk_pattern matrix, x, bias, residual, mask;
    void *indices;
    qk_mirror y;
} qk_gemv_trial;

/* Free it after a failure too. */
qk_status qk_gemv_trial_create(const qk_gpu *gpu, qk_context *context, const qk_gemv_case *of, qk_gemv_trial *trial);
void qk_gemv_trial_free(qk_gemv_trial *trial);

/* Poisons y, and uploads the case's indices, ahead of a launch. */
qk_status qk_gemv_trial_reset(qk_gemv_trial *trial);
/* Waits and fetches y. All of it must be finite, and its gaps untouched. Its values are compared with the reference:
 * all, or a sample where they take more than `products` multiplications. */
qk_status qk_gemv_trial_judge(qk_gemv_trial *trial, int64_t products, qk_verdict *verdict);
/* Resets, launches and judges. `plan` may be NULL. */
qk_status qk_gemv_trial_check(qk_gemv_trial *trial, const qk_gemv_plan *plan, int64_t products, qk_verdict *verdict);

/* What `qkiln bench --suite gemv` times. The last has no name. */
extern const qk_gemv_case qk_gemv_suite[];

#endif
