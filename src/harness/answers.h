/* Made-up activations for a layer, and the outputs that they must give. Needs no device.
 *
 * One set serves every M and every plan. x repeats after a prime number of tokens, which no tile is a multiple of, so
 * every row of an output is compared. In a large layer only a sample of the channels is. */
#ifndef QK_HARNESS_ANSWERS_H
#define QK_HARNESS_ANSWERS_H

#include "harness/layer.h"
#include "harness/verdict.h"

typedef enum qk_residual { QK_RESIDUAL_NONE, QK_RESIDUAL_APART, QK_RESIDUAL_IN_PLACE } qk_residual;

/* QK_INT32 output goes without the bias, the scalar and the residual. */
typedef struct qk_inputs {
    uint64_t seed;
    int64_t max_m;
    /* Of this many tokens the last is one-hot, so that its outputs are single weights; 0 for none. The first K such
     * tokens pick K different weights. */
    int one_hot_every;
    bool bias, scalar;
    qk_residual residual;
    bool not_finite; /* some weights are not, so outputs may be the reference's NaN or infinity */
    bool ones;       /* every activation that is not 0, and each of their scales, is 1 */
    bool brief;      /* a small sample of tokens and channels */
} qk_inputs;

typedef struct qk_answers {
    const qk_layer *layer;
    int64_t tokens;  /* row i of x, of its scales and of the residual is that of token i % tokens */
    float *x;        /* [tokens,K] */
    float *x_scales; /* [tokens,x_scale_count]; or NULL. A tensor's is repeated */
    int64_t x_scale_count;
    void *bias;      /* [N] of the bias type; or NULL */
    float *residual; /* [tokens,width of y]; or NULL */
    double scalar;   /* also brings large sums within the range of fp16, or of a gate's bend */
    bool not_finite;
    int64_t channel_count;
    int64_t *channels;     /* those of y that are compared, rising */
    qk_expected *expected; /* [channel_count,tokens] */
} qk_answers;

/* The layer must outlive the answers. Free them after a failure too. */
qk_status qk_answers_create(const qk_layer *layer, const qk_inputs *inputs, qk_answers *answers);
void qk_answers_free(qk_answers *answers);

/* The rows of the weight that the compared channels come from: a channel's own, or its gate row and its up row. */
int64_t qk_answers_row_count(const qk_answers *answers);
int64_t qk_answers_row(const qk_answers *answers, int64_t index);

/* Judges the product of the rows of x from `first_row` on. */
void qk_judge_product(const qk_answers *answers, const qk_image *y, int64_t first_row, qk_verdict *verdict);
/* Judges the layer's expansion to [N,K], in which each weight is rounded to fp32 and then to the image's type. */
qk_status qk_judge_dense(const qk_answers *answers, const qk_image *dense, qk_verdict *verdict);

#endif
