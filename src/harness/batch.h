/* Compiles the kernels of many ops on every core, and only those that will be launched. */
#ifndef QK_HARNESS_BATCH_H
#define QK_HARNESS_BATCH_H

#include "runtime/tools.h"

enum { QK_BATCH_KERNELS = 4096 };

/* Start from all zeros. The kernels belong to the context, so ops may be destroyed once they are added. */
typedef struct qk_batch {
    struct qk_kernel *kernels[QK_BATCH_KERNELS];
    int count;
} qk_batch;

void qk_batch_add_packing(qk_batch *batch, const qk_op *op, bool unpacking);
void qk_batch_add_plan(qk_batch *batch, const qk_op *op, const qk_plan *plan);
/* What an op with experts launches around its products. */
void qk_batch_add_routing(qk_batch *batch, const qk_op *op);
/* A kernel that fails, or that found no room in the batch, is left to the launch that needs it. */
void qk_batch_compile(qk_batch *batch);

#endif
