/* What the examples need besides qkiln: a CUDA context, device memory, and a way to give up. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <cuda.h>
#include <qkiln.h>
#include <stdio.h>
#include <stdlib.h>

enum { F16_ONE = 0x3C00, F16_HALF = 0x3800 };

static void require(int ok, const char *what, int exit_code) {
    if (ok) return;
    fprintf(stderr, "%s\n", what);
    exit(exit_code);
}
#define CUDA(call) require((call) == CUDA_SUCCESS, #call " failed", 1)
#define QK(call) ((call) == QK_OK ? (void)0 : require(0, qk_last_error(), 1))

static void use_first_gpu(void) {
    CUdevice device = 0;
    CUcontext cuda = NULL;
    require(cuInit(0) == CUDA_SUCCESS && cuDeviceGet(&device, 0) == CUDA_SUCCESS, "skipped: there is no GPU", 77);
    CUDA(cuDevicePrimaryCtxRetain(&cuda, device));
    CUDA(cuCtxSetCurrent(cuda));
}

/* The caller owns all device memory. The examples leave it to the exit. */
static void *on_device(const void *host, size_t bytes) {
    CUdeviceptr device = 0;
    CUDA(cuMemAlloc(&device, bytes));
    if (host) CUDA(cuMemcpyHtoD(device, host, bytes));
    return (void *)(uintptr_t)device;
}

#endif
