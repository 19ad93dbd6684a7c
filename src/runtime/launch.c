#include "runtime/launch.h"

#include "base/integers.h"

void qk_launch_configure(qk_launch *launch, const qk_kernel *kernel, const qk_grid *grid, qk_stream stream) {
    unsigned count = 0;
    if (grid->cluster > 1)
        launch->attributes[count++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                          .value.clusterDim = {(unsigned)grid->cluster, 1, 1}};
    if (grid->overlap)
        launch->attributes[count++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                                          .value.programmaticStreamSerializationAllowed = 1};
    launch->function = kernel->loaded.function;
    launch->config = (CUlaunchConfig){.gridDimX = (unsigned)grid->blocks,
                                      .gridDimY = 1,
                                      .gridDimZ = 1,
                                      .blockDimX = (unsigned)grid->threads,
                                      .blockDimY = 1,
                                      .blockDimZ = 1,
                                      .sharedMemBytes = (unsigned)grid->shared_bytes,
                                      .hStream = stream,
                                      .attrs = launch->attributes,
                                      .numAttrs = count};
}

qk_status qk_launch_run(const qk_op *op, qk_launch *launch) {
    void *parameters[] = {launch->arguments};
    return QK_CUDA(op->context->device.driver, LaunchKernelEx, &launch->config, launch->function, parameters, NULL);
}

qk_status qk_launch_kernel(const qk_op *op, const qk_kernel *kernel, const qk_grid *grid, const void *arguments,
                           size_t size, qk_stream stream) {
    qk_launch launch;
    memcpy(launch.arguments, arguments, size);
    qk_launch_configure(&launch, kernel, grid, stream);
    return qk_launch_run(op, &launch);
}

qk_status qk_launch_looping(const qk_op *op, const qk_kernel *kernel, int64_t items, const void *arguments, size_t size,
                            qk_stream stream) {
    const qk_grid grid = {.blocks = qk_min(qk_ceil_div(items, QK_HELPER_THREADS), 1 << 16),
                          .threads = QK_HELPER_THREADS};
    return qk_launch_kernel(op, kernel, &grid, arguments, size, stream);
}

qk_packed_weights qk_packed_weights_at(const qk_op *op, const void *packed) {
    const qk_problem *problem = &op->problem;
    const qk_packing *packing = &op->packing;
    const char *start = packed;
    return (qk_packed_weights){.tiles = start,
                               .factors = packing->rows_at > packing->factors_at ? start + packing->factors_at : NULL,
                               .rows = start + packing->rows_at,
                               .table = start + packing->table_at,
                               .second_level = start + packing->second_level_at,
                               .order = problem->flags & QK_OP_ACT_ORDER ? start + packing->order_at : NULL,
                               .n_tiles = packing->n_tiles,
                               .k_tiles = packing->k_tiles,
                               .n = (int)problem->n,
                               .k = packing->k,
                               .group_size = packing->group_size,
                               .groups = packing->groups,
                               .gate_rows = (int)qk_gate_rows(problem),
                               .group_channels = (int)problem->group_channels};
}

qk_status qk_check_pointer(const char *name, const void *pointer, size_t alignment) {
    if (!pointer) return QK_FAIL(QK_ERR_NULL_POINTER, "%s is NULL", name);
    if ((uintptr_t)pointer & (alignment - 1))
        return QK_FAIL(QK_ERR_MISALIGNED, "%s is %p, but must be a multiple of %zu", name, pointer, alignment);
    return QK_OK;
}
