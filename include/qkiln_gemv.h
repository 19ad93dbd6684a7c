/* Batched matrix-vector products over the caller's own fp16 or bf16 memory. Part of libqkiln; see docs/gemv.md.
 *
 * The conventions are those of qkiln.h. Any number of threads may share a qk_gemv. */
#ifndef QKILN_GEMV_H
#define QKILN_GEMV_H

#include "qkiln.h"

#include <math.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Holds types and a layout. Sizes come with each call, so one handle serves every shape. */
typedef struct qk_gemv qk_gemv;

/* Both are row-major. */
typedef enum qk_gemv_layout {
    QK_GEMV_NK = 0, /* [N,K]: a row for each output, as in a linear layer or a cache of keys */
    QK_GEMV_KN = 1  /* [K,N]: a row for each element of x, as in a cache of values */
} qk_gemv_layout;

/* An output has the same bits whatever the batch is, wherever its entry sits, and however many rows the matrix has: N
 * of [N,K], or K of [K,N], if x pads it with zeros. Costs some speed. */
#define QK_GEMV_BATCH_INVARIANT 0x1U

typedef struct qk_gemv_desc {
    size_t size;
    qk_type type; /* of the matrix and of x: QK_F16 or QK_BF16 */
    qk_gemv_layout layout;
    qk_type output; /* of y and the residual. This and the next: QK_F16, QK_BF16, QK_F32; by default `type` */
    qk_type bias_type;
    qk_type mask_type; /* the same three; by default `type` too */
    uint32_t flags;    /* QK_GEMV_BATCH_INVARIANT, or 0 */
} qk_gemv_desc;

static inline qk_gemv_desc qk_gemv_desc_for(qk_type type, qk_gemv_layout layout) {
    qk_gemv_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.size = sizeof desc;
    desc.type = type;
    desc.layout = layout;
    return desc;
}

/* Compiles nothing. Destroy it before its context. */
QK_API qk_status qk_gemv_create(qk_context *context, const qk_gemv_desc *desc, qk_gemv **gemv);
/* NULL is allowed. Kernels belong to the context, so launches and graphs may outlive the handle. */
QK_API void qk_gemv_destroy(qk_gemv *gemv);
/* Compiles and loads all that any call may need. A context without a GPU only compiles. */
QK_API qk_status qk_gemv_prepare(qk_gemv *gemv);

/* For each entry b of the batch, with i = indices[b], or i = b if there are no indices:
 *
 *     y[b] = min(max(scalar * matrix[i] x[b] + bias[i] + residual[b], lower_clamp), mask[b])
 *
 * in fp32, with one rounding to y's type. NaN passes through max and min.
 *
 * Strides count elements, and QK_AUTO means no gaps. A stride of 0 shares one matrix, x, bias, residual or mask among
 * the whole batch. Pointers need only their element's alignment; for full speed, every row of the matrix must start on
 * 16 bytes. y must overlap no input, but may be the residual itself. */
typedef struct qk_gemv_args {
    size_t size;
    int64_t n, k;          /* n = 0 is a success that does nothing; k = 0 gives products of 0 */
    const void *matrix;    /* device, [matrices,N,K] or [matrices,K,N] */
    const void *x;         /* device, [batch,K] */
    void *y;               /* device, [batch,N] */
    int64_t batch;         /* 0 is a success that does nothing */
    int64_t row_stride;    /* from row to row of a matrix; at least a row's length */
    int64_t matrix_stride; /* matrices may interleave. QK_AUTO: the rows times row_stride */
    int64_t x_stride;
    int64_t y_stride; /* at least N */
    /* Device, [batch]; or NULL. They may repeat. One that is negative, or not below matrix_count, reads no matrix and
     * no bias: both terms are 0, and the residual, the clamp and the mask still apply. */
    const int32_t *indices;
    int64_t matrix_count; /* must be set if there are indices */
    const void *bias;     /* device, [matrices,N]; or NULL */
    int64_t bias_stride;
    const void *residual;    /* device, [batch,N]; or NULL */
    int64_t residual_stride; /* QK_AUTO: y_stride */
    const void *mask;        /* device, [batch,N]; or NULL */
    int64_t mask_stride;
    double scalar, lower_clamp; /* taken as fp32 */
    uint64_t flags;             /* QK_ARGS_*. Nothing is read before earlier kernels end, so none is needed */
} qk_gemv_args;

/* One product, with no epilogue. */
static inline qk_gemv_args qk_gemv_args_for(int64_t n, int64_t k, const void *matrix, const void *x, void *y) {
    qk_gemv_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.n = n;
    args.k = k;
    args.matrix = matrix;
    args.x = x;
    args.y = y;
    args.batch = 1;
    args.row_stride = args.matrix_stride = args.x_stride = args.y_stride = QK_AUTO;
    args.bias_stride = args.residual_stride = args.mask_stride = QK_AUTO;
    args.scalar = 1;
    args.lower_clamp = -HUGE_VAL;
    return args;
}

/* Makes one launch and returns. Once its kernel is loaded it takes no lock, allocates nothing and can be captured. */
QK_API qk_status qk_gemv_run(qk_gemv *gemv, const qk_gemv_args *args, qk_stream stream);

#ifdef __cplusplus
}
#endif
#endif
