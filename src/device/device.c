#include "device/device.h"

#include "base/fork.h"

static qk_status no_context(void) {
    return QK_FAIL(QK_ERR_WRONG_CONTEXT, "no CUDA context is current on this thread: call cudaSetDevice or "
                                         "cuCtxSetCurrent first");
}

qk_status qk_device_open(qk_device *device) {
    QK_TRY(qk_driver_open(&device->driver));
    const qk_driver *driver = device->driver;
    device->fork_generation = qk_fork_generation();
    QK_TRY(QK_CUDA(driver, CtxGetCurrent, &device->context));
    if (!device->context) return no_context();
    CUdevice handle = 0;
    QK_TRY(QK_CUDA(driver, CtxGetId, device->context, &device->context_id));
    QK_TRY(QK_CUDA(driver, CtxGetDevice, &handle));
    device->ordinal = handle;
    QK_TRY(QK_CUDA(driver, DeviceGetName, device->name, (int)sizeof device->name, handle));
    QK_TRY(QK_CUDA(driver, DeviceGetAttribute, &device->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
    QK_TRY(QK_CUDA(driver, DeviceGetAttribute, &device->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle));
    return QK_CUDA(driver, DeviceGetAttribute, &device->sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle);
}

bool qk_device_forked(const qk_device *device) { return device->fork_generation != qk_fork_generation(); }

qk_status qk_device_check_current(const qk_device *device) {
    if (qk_device_forked(device))
        return QK_FAIL(QK_ERR_FORKED, "this context was made before a fork, and CUDA cannot be used in the child");
    unsigned long long id = 0;
    const CUresult result = device->driver->CtxGetId(NULL, &id);
    if (result == CUDA_ERROR_INVALID_CONTEXT) return no_context();
    QK_TRY(qk_driver_check(device->driver, "cuCtxGetId", result));
    if (id == device->context_id) return QK_OK;
    CUdevice current = -1;
    device->driver->CtxGetDevice(&current);
    return QK_FAIL(QK_ERR_WRONG_CONTEXT,
                   "CUDA context %llu on device %d is current, but the qkiln context was made for %llu on device %d",
                   id, current, device->context_id, device->ordinal);
}

static qk_status make_ready(const qk_driver *driver, const char *name, int shared_bytes, qk_loaded_kernel *kernel) {
    CUkernel handle = NULL;
    QK_TRY(QK_CUDA(driver, LibraryGetKernel, &handle, kernel->library, name));
    QK_TRY(QK_CUDA(driver, KernelGetFunction, &kernel->function, handle));
    if (driver->FuncLoad) QK_TRY(QK_CUDA(driver, FuncLoad, kernel->function));
    if (shared_bytes == 0) return QK_OK;
    return QK_CUDA(driver, FuncSetAttribute, kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                   shared_bytes);
}

qk_status qk_device_load(const qk_device *device, const void *binary, const char *name, int shared_bytes,
                         qk_loaded_kernel *kernel) {
    qk_loaded_kernel loaded = {0};
    QK_TRY(QK_CUDA(device->driver, LibraryLoadData, &loaded.library, binary, NULL, NULL, 0, NULL, NULL, 0));
    const qk_status status = make_ready(device->driver, name, shared_bytes, &loaded);
    if (status == QK_OK) *kernel = loaded;
    else qk_device_unload(device, &loaded);
    return status;
}

qk_status qk_device_keep_shared(const qk_device *device, CUfunction function) {
    return QK_CUDA(device->driver, FuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100);
}

void qk_device_unload(const qk_device *device, const qk_loaded_kernel *kernel) {
    if (kernel->library && !qk_device_forked(device)) device->driver->LibraryUnload(kernel->library);
}

qk_status qk_device_max_cluster(const qk_device *device, CUfunction function, int threads, int shared_bytes, int most,
                                int *blocks) {
    for (*blocks = most; *blocks > 1; --*blocks) {
        CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                     .value.clusterDim = {(unsigned)*blocks, 1, 1}};
        const CUlaunchConfig config = {(unsigned)*blocks, 1, 1, (unsigned)threads, 1, 1, (unsigned)shared_bytes, NULL,
                                       &cluster,          1};
        int clusters = 0;
        const CUresult result = device->driver->OccupancyMaxActiveClusters(&clusters, function, &config);
        if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) continue;
        QK_TRY(qk_driver_check(device->driver, "cuOccupancyMaxActiveClusters", result));
        if (clusters > 0) break;
    }
    return QK_OK;
}
