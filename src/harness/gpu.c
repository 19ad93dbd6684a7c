#include "harness/gpu.h"

#include "base/library.h"
#include "harness/tensors.h"
#include "runtime/tools.h"

static CUdeviceptr address_of(const void *device) { return (CUdeviceptr)(uintptr_t)device; }

static qk_status open_device(int ordinal, qk_gpu *gpu) {
    QK_TRY(qk_driver_open(&gpu->driver));
    const qk_driver *driver = gpu->driver;
    gpu->simulated = strcmp(driver->binary_format, QK_CUBIN_FORMAT) != 0;
    int count = 0;
    QK_TRY(QK_CUDA(driver, DeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count)
        return QK_FAIL(QK_ERR_NO_DEVICE, "there is no GPU %d: the driver sees %d", ordinal, count);
    QK_TRY(QK_CUDA(driver, DeviceGet, &gpu->device, ordinal));
    QK_TRY(QK_CUDA(driver, DeviceGetName, gpu->name, (int)sizeof gpu->name, gpu->device));
    QK_TRY(QK_CUDA(driver, DeviceGetAttribute, &gpu->sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device));
    QK_TRY(QK_CUDA(driver, DevicePrimaryCtxRetain, &gpu->context, gpu->device));
    QK_TRY(QK_CUDA(driver, CtxSetCurrent, gpu->context));
    return QK_CUDA(driver, StreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING);
}

qk_status qk_gpu_open(int ordinal, qk_gpu *gpu) {
    *gpu = (qk_gpu){0};
    const qk_status status = open_device(ordinal, gpu);
    if (status != QK_OK) qk_gpu_close(gpu);
    return status;
}

void qk_gpu_close(qk_gpu *gpu) {
    if (gpu->stream) gpu->driver->StreamDestroy(gpu->stream);
    if (gpu->context) gpu->driver->DevicePrimaryCtxRelease(gpu->device);
    *gpu = (qk_gpu){0};
}

qk_status qk_gpu_allocate(const qk_gpu *gpu, size_t bytes, void **device) {
    CUdeviceptr address = 0;
    *device = NULL;
    if (bytes == 0) return QK_OK;
    const qk_status status = QK_CUDA(gpu->driver, MemAlloc, &address, bytes);
    if (status != QK_OK) return QK_FAIL(status, "cannot allocate %zu bytes on the GPU: %s", bytes, qk_last_error());
    memcpy((void *)device, &address, sizeof *device);
    return QK_OK;
}

void qk_gpu_free(const qk_gpu *gpu, void *device) {
    if (device) gpu->driver->MemFree(address_of(device));
}

qk_status qk_gpu_wait(const qk_gpu *gpu) { return QK_CUDA(gpu->driver, StreamSynchronize, gpu->stream); }

qk_status qk_gpu_upload(const qk_gpu *gpu, void *device, const void *host, size_t bytes) {
    if (bytes) QK_TRY(QK_CUDA(gpu->driver, MemcpyHtoDAsync, address_of(device), host, bytes, gpu->stream));
    return qk_gpu_wait(gpu);
}

qk_status qk_gpu_download(const qk_gpu *gpu, void *host, const void *device, size_t bytes) {
    if (bytes) QK_TRY(QK_CUDA(gpu->driver, MemcpyDtoHAsync, host, address_of(device), bytes, gpu->stream));
    return qk_gpu_wait(gpu);
}

qk_status qk_gpu_clone(const qk_gpu *gpu, const void *host, size_t bytes, void **device) {
    QK_TRY(qk_gpu_allocate(gpu, bytes, device));
    const qk_status status = qk_gpu_upload(gpu, *device, host, bytes);
    if (status == QK_OK) return QK_OK;
    qk_gpu_free(gpu, *device);
    *device = NULL;
    return status;
}

qk_status qk_gpu_fill(const qk_gpu *gpu, void *device, unsigned char byte, size_t bytes) {
    return bytes ? QK_CUDA(gpu->driver, MemsetD8Async, address_of(device), byte, bytes, gpu->stream) : QK_OK;
}

qk_status qk_gpu_copy(const qk_gpu *gpu, void *to, const void *from, size_t bytes) {
    return QK_CUDA(gpu->driver, MemcpyDtoDAsync, address_of(to), address_of(from), bytes, gpu->stream);
}

qk_status qk_gpu_repeat(const qk_gpu *gpu, void *device, size_t period, size_t bytes) {
    for (size_t filled = period; filled && filled < bytes; filled *= 2) {
        const size_t more = bytes - filled < filled ? bytes - filled : filled;
        QK_TRY(qk_gpu_copy(gpu, (char *)device + filled, device, more));
    }
    return QK_OK;
}

qk_status qk_gpu_clone_source(const qk_gpu *gpu, const qk_op *op, const qk_source *host, qk_source *device) {
    qk_source given = *host;
    *device = given;
    const qk_tensor_slots to = qk_slots_of(device, NULL);
    for (int i = 0; i < QK_TENSORS; i++) *to.at[i].pointer = NULL;
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(qk_op_problem(op), given.layout, &sizes));
    const qk_tensor_slots from = qk_slots_of(&given, &sizes);
    for (int i = 0; i < QK_TENSORS; i++) {
        void *copy = NULL;
        if (*from.at[i].pointer) QK_TRY(qk_gpu_clone(gpu, *from.at[i].pointer, from.at[i].bytes, &copy));
        *to.at[i].pointer = copy;
    }
    return QK_OK;
}

void qk_gpu_free_source(const qk_gpu *gpu, qk_source *device) {
    const qk_tensor_slots slots = qk_slots_of(device, NULL);
    for (int i = 0; i < QK_TENSORS; i++) {
        qk_gpu_free(gpu, (void *)*slots.at[i].pointer);
        *slots.at[i].pointer = NULL;
    }
}

qk_status qk_gpu_pack(const qk_gpu *gpu, qk_op *op, const qk_source *host, void *packed) {
    qk_source device;
    qk_status status = qk_gpu_clone_source(gpu, op, host, &device);
    if (status == QK_OK) status = qk_pack(op, &device, packed, gpu->stream);
    if (status == QK_OK) status = qk_gpu_wait(gpu);
    qk_gpu_free_source(gpu, &device);
    return status;
}
