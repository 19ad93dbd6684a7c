#include "runtime/launch.h"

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

qk_status qk_check_pointer(const char *name, const void *pointer, size_t alignment) {
    if (!pointer) return QK_FAIL(QK_ERR_NULL_POINTER, "%s is NULL", name);
    if ((uintptr_t)pointer & (alignment - 1))
        return QK_FAIL(QK_ERR_MISALIGNED, "%s is %p, but must be a multiple of %zu", name, pointer, alignment);
    return QK_OK;
}
