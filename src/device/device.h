/* The GPU behind the caller's CUDA context, and kernels loaded on it. */
#ifndef QK_DEVICE_DEVICE_H
#define QK_DEVICE_DEVICE_H

#include "device/driver.h"

#include <stdbool.h>

typedef struct qk_device {
    const qk_driver *driver;
    CUcontext context;
    unsigned long long context_id; /* never reused, unlike the handle */
    unsigned fork_generation;
    int ordinal, major, minor, sm_count;
    char name[128];
} qk_device;

qk_status qk_device_open(qk_device *device);
bool qk_device_forked(const qk_device *device);
/* Fails unless this thread may launch on the device. */
qk_status qk_device_check_current(const qk_device *device);

typedef struct qk_loaded_kernel {
    CUlibrary library;
    CUfunction function;
} qk_loaded_kernel;

/* Leaves nothing for the first launch to do. It waits for every running kernel. */
qk_status qk_device_load(const qk_device *device, const void *binary, const char *name, int shared_bytes,
                         qk_loaded_kernel *kernel);
/* Asks that an SM which runs the kernel keeps all its shared memory, and so stays open to kernels that need it. */
qk_status qk_device_keep_shared(const qk_device *device, CUfunction function);
void qk_device_unload(const qk_device *device, const qk_loaded_kernel *kernel);
/* The largest cluster of such blocks, up to `most`, that the context has SMs for. */
qk_status qk_device_max_cluster(const qk_device *device, CUfunction function, int threads, int shared_bytes, int most,
                                int *blocks);

#endif
