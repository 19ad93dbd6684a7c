/* A device for the tool and the tests, which have no host program to bring one. */
#ifndef QK_HARNESS_GPU_H
#define QK_HARNESS_GPU_H

#include "device/driver.h"

#include <stdbool.h>

typedef struct qk_gpu {
    const qk_driver *driver;
    CUdevice device;
    CUcontext context;
    qk_stream stream; /* all the functions below work on it */
    char name[128];
    int sm_count;
    bool simulated;
} qk_gpu;

/* Makes a device's primary context current on this thread, and creates a stream. Call it before qk_context_create,
 * and once more on each further thread. Without a GPU it fails with QK_ERR_NO_DRIVER or QK_ERR_NO_DEVICE. */
qk_status qk_gpu_open(int ordinal, qk_gpu *gpu);
/* Also allowed after a failed open. Destroy the qk_context first. */
void qk_gpu_close(qk_gpu *gpu);

/* 0 bytes gives NULL, which qk_gpu_free accepts. */
qk_status qk_gpu_allocate(const qk_gpu *gpu, size_t bytes, void **device);
void qk_gpu_free(const qk_gpu *gpu, void *device);

/* These wait for the stream. */
qk_status qk_gpu_wait(const qk_gpu *gpu);
qk_status qk_gpu_upload(const qk_gpu *gpu, void *device, const void *host, size_t bytes);
qk_status qk_gpu_download(const qk_gpu *gpu, void *host, const void *device, size_t bytes);
/* Allocates and uploads. */
qk_status qk_gpu_clone(const qk_gpu *gpu, const void *host, size_t bytes, void **device);

/* These only join the stream. */
qk_status qk_gpu_fill(const qk_gpu *gpu, void *device, unsigned char byte, size_t bytes);
qk_status qk_gpu_copy(const qk_gpu *gpu, void *to, const void *from, size_t bytes);
/* Repeats a buffer's first `period` bytes until `bytes` are filled. */
qk_status qk_gpu_repeat(const qk_gpu *gpu, void *device, size_t period, size_t bytes);

/* Copies a source whose pointers are host memory, and shares its part_rows and g_idx. Free it after a failure too. */
qk_status qk_gpu_clone_source(const qk_gpu *gpu, const qk_op *op, const qk_source *host, qk_source *device);
void qk_gpu_free_source(const qk_gpu *gpu, qk_source *device);
/* Uploads a source whose pointers are host memory, packs it into qk_packed_size(op) bytes of the device, and waits. */
qk_status qk_gpu_pack(const qk_gpu *gpu, qk_op *op, const qk_source *host, void *packed);

#endif
