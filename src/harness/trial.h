/* A layer and its activations on a device, ready to be multiplied and judged at any M and with any plan.
 *
 * A status tells whether the work could be done, and a verdict whether its result was right. */
#ifndef QK_HARNESS_TRIAL_H
#define QK_HARNESS_TRIAL_H

#include "harness/answers.h"
#include "harness/guarded.h"
#include "runtime/tools.h"

typedef struct qk_trial_desc {
    qk_inputs inputs;
    int64_t x_gap, y_gap; /* elements between rows; those of x are then aligned to 16 bytes */
    int y_offset;         /* elements by which y is off its alignment */
    bool bare_inputs;     /* see qk_guarded_create; always so on a simulator */
} qk_trial_desc;

typedef struct qk_trial {
    const qk_gpu *gpu;
    qk_op *op;
    qk_trial_desc desc;
    qk_answers answers;
    qk_guarded packed, x, x_scales, bias, residual, workspace;
    qk_mirror y; /* its image holds the last run's output */
} qk_trial;

/* Packs the layer, which must outlive the trial. Free the trial after a failure too. */
qk_status qk_trial_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, const qk_trial_desc *desc,
                          qk_trial *trial);
void qk_trial_free(qk_trial *trial);

/* It takes the last M rows of x and the end of the workspace, so that an overrun leaves the buffer at every M. */
qk_args qk_trial_args(const qk_trial *trial, int64_t m);

/* `plan` is NULL for the op's own choice. */
qk_status qk_trial_launch(const qk_trial *trial, const qk_plan *plan, const qk_args *args);
/* Poisons y and the workspace, puts in y any residual that belongs there, launches and fetches y. */
qk_status qk_trial_run(qk_trial *trial, const qk_plan *plan, const qk_args *args);
/* The same, and then judges y and every guard. */
qk_status qk_trial_check(qk_trial *trial, const qk_plan *plan, const qk_args *args, qk_verdict *verdict);
qk_status qk_trial_check_dequantize(qk_trial *trial, qk_type type, qk_verdict *verdict);
/* Whether qk_unpack gives back what was packed. */
qk_status qk_trial_check_unpack(const qk_trial *trial, qk_verdict *verdict);

#endif
