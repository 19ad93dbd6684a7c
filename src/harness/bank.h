/* The made-up experts of an op on a device, and the judge of their products. */
#ifndef QK_HARNESS_BANK_H
#define QK_HARNESS_BANK_H

#include "harness/layer.h"
#include "harness/matrix.h"
#include "qkiln_experts.h"
#include "runtime/tools.h"

enum { QK_BANK_LAYERS = 13 };

/* Expert e has the weights of layer e % layer_count, which is a prime or E, and a bias of its own. */
typedef struct qk_bank {
    const qk_gpu *gpu;
    qk_op *op;
    qk_layer layers[QK_BANK_LAYERS];
    int layer_count;
    qk_guarded packed;
    qk_matrix bias; /* may have no data */
    double gain;    /* about what a product multiplies the size of random inputs by */
} qk_bank;

/* Free it after a failure too. */
qk_status qk_bank_create(const qk_gpu *gpu, qk_op *op, qk_layout layout, bool bias, uint64_t seed, qk_bank *bank);
void qk_bank_free(qk_bank *bank);

int qk_bank_layer_of(const qk_bank *bank, int64_t expert);

/* The tensors of one product. The scales and the residual may have no data. */
typedef struct qk_operands {
    const qk_matrix *x, *x_scales, *residual, *y;
    double scalar;
} qk_operands;

/* Poisoned x and scales for that many rows, with at least `gap` elements between the rows of x. */
qk_status qk_bank_create_input(const qk_bank *bank, int64_t rows, int64_t gap, qk_matrix *x, qk_matrix *x_scales);
qk_status qk_bank_create_output(const qk_bank *bank, int64_t rows, int64_t gap, qk_matrix *y);
/* All but the workspace. */
qk_args qk_bank_args(const qk_bank *bank, const qk_operands *operands);
/* A scalar that keeps outputs near 1 for inputs of this size; 1 for QK_INT32 output. */
double qk_bank_scalar(const qk_bank *bank, double x_size);

/* In a list of each row's expert. */
enum { QK_ROW_UNTOUCHED = -1, QK_ROW_UNSPECIFIED = -2 };

/* Judges y by the x that is on the device. Of a large product it takes a sample of rows and channels. */
qk_status qk_bank_judge(const qk_bank *bank, const qk_operands *operands, const int32_t *row_experts,
                        qk_verdict *verdict);

/* One call of qk_matmul_grouped or qk_matmul_batched. */
typedef struct qk_bank_case {
    int64_t m;
    const int32_t *bounds; /* host: offsets, or counts, or NULL for a full batch. They may be bad ones */
    bool batched;
    bool awkward;        /* with a residual, and gaps between rows */
    const qk_plan *plan; /* for offsets; or NULL */
} qk_bank_case;

/* Makes up its inputs, runs it and judges it. */
qk_status qk_bank_check(const qk_bank *bank, const qk_bank_case *given, qk_verdict *verdict);
/* Whether qk_dequantize_expert gives an expert's weights back. */
qk_status qk_bank_check_dequantize(const qk_bank *bank, int64_t expert, qk_verdict *verdict);

#endif
