#include "harness/batch.h"

#include "harness/parallel.h"
#include "runtime/op.h"

static void add(qk_batch *batch, qk_kernel *kernel) {
    for (int i = 0; i < batch->count; i++)
        if (batch->kernels[i] == kernel) return;
    if (kernel && batch->count < QK_BATCH_KERNELS) batch->kernels[batch->count++] = kernel;
}

void qk_batch_add_packing(qk_batch *batch, const qk_op *op, bool unpacking) {
    add(batch, op->pack);
    if (unpacking) add(batch, op->unpack);
}

void qk_batch_add_plan(qk_batch *batch, const qk_op *op, const qk_plan *plan) {
    const qk_op_kernel *listed = qk_op_find_tiling(op, &plan->tiling);
    if (listed) add(batch, listed->kernel);
    if (plan->split > 1) add(batch, op->finish);
    add(batch, op->gather);
}

void qk_batch_add_routing(qk_batch *batch, const qk_op *op) {
    qk_kernel *const kernels[] = {op->group, op->sort_chunks, op->join_chunks, op->combine, op->quantize_x};
    for (size_t i = 0; i < QK_COUNT_OF(kernels); i++) add(batch, kernels[i]);
}

static qk_status compile_one(void *user, int64_t index) {
    const qk_batch *batch = user;
    (void)qk_kernel_fetch(batch->kernels[index], QK_FETCH_AHEAD);
    return QK_OK;
}

void qk_batch_compile(qk_batch *batch) {
    (void)qk_parallel_for(batch->count, qk_core_count(), compile_one, batch);
    batch->count = 0;
}
