/* The Driver API, opened at run time, so that warm-up needs no driver. */
#ifndef QK_DEVICE_DRIVER_H
#define QK_DEVICE_DRIVER_H

#include "base/error.h"

#include <cuda.h>

/* Each function with the CUDA version whose signature we call: a later version may name another one. The table's
 * fields drop the "cu", which keeps cuda.h's renaming macros off them. The second half serves the tool and tests. */
#define QK_DRIVER_FUNCTIONS(F)                                                                                         \
    F(Init, 2000, unsigned)                                                                                            \
    F(DriverGetVersion, 2020, int *)                                                                                   \
    F(GetErrorName, 6000, CUresult, const char **)                                                                     \
    F(DeviceGetName, 2000, char *, int, CUdevice)                                                                      \
    F(DeviceGetAttribute, 2000, int *, CUdevice_attribute, CUdevice)                                                   \
    F(CtxGetCurrent, 4000, CUcontext *)                                                                                \
    F(CtxGetDevice, 2000, CUdevice *)                                                                                  \
    F(CtxGetId, 12000, CUcontext, unsigned long long *)                                                                \
    F(LibraryLoadData, 12000, CUlibrary *, const void *, CUjit_option *, void **, unsigned, CUlibraryOption *,         \
      void **, unsigned)                                                                                               \
    F(LibraryUnload, 12000, CUlibrary)                                                                                 \
    F(LibraryGetKernel, 12000, CUkernel *, CUlibrary, const char *)                                                    \
    F(KernelGetFunction, 12000, CUfunction *, CUkernel)                                                                \
    F(FuncSetAttribute, 9000, CUfunction, CUfunction_attribute, int)                                                   \
    F(OccupancyMaxActiveClusters, 11070, int *, CUfunction, const CUlaunchConfig *)                                    \
    F(StreamIsCapturing, 10000, CUstream, CUstreamCaptureStatus *)                                                     \
    F(LaunchKernelEx, 11060, const CUlaunchConfig *, CUfunction, void **, void **)                                     \
    F(TensorMapEncodeTiled, 12000, CUtensorMap *, CUtensorMapDataType, cuuint32_t, void *, const cuuint64_t *,         \
      const cuuint64_t *, const cuuint32_t *, const cuuint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle,           \
      CUtensorMapL2promotion, CUtensorMapFloatOOBfill)                                                                 \
                                                                                                                       \
    F(DeviceGetCount, 2000, int *)                                                                                     \
    F(DeviceGet, 2000, CUdevice *, int)                                                                                \
    F(DevicePrimaryCtxRetain, 7000, CUcontext *, CUdevice)                                                             \
    F(DevicePrimaryCtxRelease, 11000, CUdevice)                                                                        \
    F(CtxSetCurrent, 4000, CUcontext)                                                                                  \
    F(MemAlloc, 3020, CUdeviceptr *, size_t)                                                                           \
    F(MemFree, 3020, CUdeviceptr)                                                                                      \
    F(MemGetInfo, 3020, size_t *, size_t *)                                                                            \
    F(MemcpyHtoDAsync, 3020, CUdeviceptr, const void *, size_t, CUstream)                                              \
    F(MemcpyDtoHAsync, 3020, void *, CUdeviceptr, size_t, CUstream)                                                    \
    F(MemcpyDtoDAsync, 3020, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                               \
    F(MemsetD8Async, 3020, CUdeviceptr, unsigned char, size_t, CUstream)                                               \
    F(StreamCreate, 2000, CUstream *, unsigned)                                                                        \
    F(StreamDestroy, 4000, CUstream)                                                                                   \
    F(StreamSynchronize, 2000, CUstream)                                                                               \
    F(StreamBeginCapture, 10010, CUstream, CUstreamCaptureMode)                                                        \
    F(StreamEndCapture, 10000, CUstream, CUgraph *)                                                                    \
    F(GraphInstantiateWithFlags, 11040, CUgraphExec *, CUgraph, unsigned long long)                                    \
    F(GraphLaunch, 10000, CUgraphExec, CUstream)                                                                       \
    F(GraphExecDestroy, 10000, CUgraphExec)                                                                            \
    F(GraphDestroy, 10000, CUgraph)                                                                                    \
    F(EventCreate, 2000, CUevent *, unsigned)                                                                          \
    F(EventDestroy, 4000, CUevent)                                                                                     \
    F(EventRecord, 2000, CUevent, CUstream)                                                                            \
    F(EventElapsedTime, 2000, float *, CUevent, CUevent)

#define QK_DRIVER_FIELD(name, version, ...) CUresult (*name)(__VA_ARGS__);
typedef struct qk_driver {
    QK_DRIVER_FUNCTIONS(QK_DRIVER_FIELD)
    CUresult (*FuncLoad)(CUfunction); /* NULL before CUDA 12.4 */
    int version;                      /* 13000 for CUDA 13.0 */
    const char *binary_format;        /* see qk_library_binary_format */
} qk_driver;
#undef QK_DRIVER_FIELD

/* Opens QKILN_CUDA_LIB, else libcuda.so.1, and initialises it. A success lasts for the process. */
qk_status qk_driver_open(const qk_driver **driver);

/* Sets the message for a failed call, and returns its status. */
qk_status qk_driver_failure(const qk_driver *driver, const char *function, CUresult result);

static inline qk_status qk_driver_check(const qk_driver *driver, const char *function, CUresult result) {
    return result == CUDA_SUCCESS ? QK_OK : qk_driver_failure(driver, function, result);
}

/* QK_CUDA(driver, MemFree, pointer) calls cuMemFree and yields a qk_status. */
#define QK_CUDA(driver, name, ...) qk_driver_check(driver, "cu" #name, (driver)->name(__VA_ARGS__))

#endif
