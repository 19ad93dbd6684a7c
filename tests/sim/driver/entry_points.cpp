// Finding functions and errors by name.
#include "driver/state.h"

#include <climits>

using namespace sim;

// cuda.h has it from 12.4 on.
extern "C" CUresult cuFuncLoad(CUfunction handle); // NOLINT(readability-redundant-declaration)

namespace {

// Outside these versions the name means a function with another signature, or none.
struct EntryPoint {
    const char *name;
    void *address;
    int since, until = INT_MAX;
};

#define ENTRY(name, ...)                                                                                               \
    { #name, reinterpret_cast < void *>(name), __VA_ARGS__ }
const EntryPoint ENTRY_POINTS[] = {
    ENTRY(cuGetProcAddress, 12000),
    ENTRY(cuGetErrorName, 6000),
    ENTRY(cuGetErrorString, 6000),
    ENTRY(cuInit, 2000),
    ENTRY(cuDriverGetVersion, 2020),
    ENTRY(cuDeviceGetCount, 2000),
    ENTRY(cuDeviceGet, 2000),
    ENTRY(cuDeviceGetName, 2000),
    ENTRY(cuDeviceGetAttribute, 2000),
    ENTRY(cuDevicePrimaryCtxRetain, 7000),
    ENTRY(cuDevicePrimaryCtxRelease, 11000),
    ENTRY(cuCtxSetCurrent, 4000),
    ENTRY(cuCtxGetCurrent, 4000),
    ENTRY(cuCtxPushCurrent, 4000),
    ENTRY(cuCtxPopCurrent, 4000),
    ENTRY(cuCtxGetDevice, 2000, 13000),
    ENTRY(cuCtxGetId, 12000),
    ENTRY(cuCtxSynchronize, 2000, 13000),
    ENTRY(cuLibraryLoadData, 12000),
    ENTRY(cuLibraryUnload, 12000),
    ENTRY(cuLibraryGetKernel, 12000),
    ENTRY(cuKernelGetFunction, 12000),
    ENTRY(cuFuncLoad, 12040),
    ENTRY(cuFuncSetAttribute, 9000),
    ENTRY(cuOccupancyMaxActiveClusters, 11070),
    ENTRY(cuLaunchKernelEx, 11060),
    ENTRY(cuTensorMapEncodeTiled, 12000),
    ENTRY(cuMemAlloc, 3020),
    ENTRY(cuMemFree, 3020),
    ENTRY(cuMemGetInfo, 3020),
    ENTRY(cuMemcpyHtoD, 3020),
    ENTRY(cuMemcpyDtoH, 3020),
    ENTRY(cuMemcpyDtoD, 3020),
    ENTRY(cuMemsetD8, 3020),
    ENTRY(cuMemcpyHtoDAsync, 3020),
    ENTRY(cuMemcpyDtoHAsync, 3020),
    ENTRY(cuMemcpyDtoDAsync, 3020),
    ENTRY(cuMemsetD8Async, 3020),
    ENTRY(cuStreamCreate, 2000),
    ENTRY(cuStreamDestroy, 4000),
    ENTRY(cuStreamSynchronize, 2000),
    ENTRY(cuStreamBeginCapture, 10010),
    ENTRY(cuStreamIsCapturing, 10000),
    ENTRY(cuStreamEndCapture, 10000),
    ENTRY(cuGraphInstantiateWithFlags, 11040),
    ENTRY(cuGraphLaunch, 10000),
    ENTRY(cuGraphExecDestroy, 10000),
    ENTRY(cuGraphDestroy, 10000),
    ENTRY(cuEventCreate, 2000),
    ENTRY(cuEventDestroy, 4000),
    ENTRY(cuEventRecord, 2000),
    ENTRY(cuEventElapsedTime, 2000),
};

const char *name_of(CUresult result) {
#define NAMED(name)                                                                                                    \
    case CUDA_ERROR_##name: return "CUDA_ERROR_" #name
    switch (result) {
    case CUDA_SUCCESS:
        return "CUDA_SUCCESS";
        NAMED(INVALID_VALUE);
        NAMED(OUT_OF_MEMORY);
        NAMED(NOT_INITIALIZED);
        NAMED(DEINITIALIZED);
        NAMED(NO_DEVICE);
        NAMED(INVALID_DEVICE);
        NAMED(INVALID_IMAGE);
        NAMED(INVALID_CONTEXT);
        NAMED(NO_BINARY_FOR_GPU);
        NAMED(ECC_UNCORRECTABLE);
        NAMED(INVALID_HANDLE);
        NAMED(ILLEGAL_STATE);
        NAMED(NOT_FOUND);
        NAMED(NOT_READY);
        NAMED(ILLEGAL_ADDRESS);
        NAMED(LAUNCH_OUT_OF_RESOURCES);
        NAMED(LAUNCH_TIMEOUT);
        NAMED(CONTEXT_IS_DESTROYED);
        NAMED(ILLEGAL_INSTRUCTION);
        NAMED(MISALIGNED_ADDRESS);
        NAMED(LAUNCH_FAILED);
        NAMED(NOT_SUPPORTED);
        NAMED(STREAM_CAPTURE_UNSUPPORTED);
        NAMED(STREAM_CAPTURE_INVALIDATED);
        NAMED(STREAM_CAPTURE_IMPLICIT);
        NAMED(CAPTURED_EVENT);
        NAMED(STREAM_CAPTURE_WRONG_THREAD);
        NAMED(INVALID_CLUSTER_SIZE);
        NAMED(UNKNOWN);
    default: return nullptr;
    }
}

CUdriverProcAddressQueryResult look_up(const char *name, int version, void *&address) {
    for (const EntryPoint &entry : ENTRY_POINTS) {
        if (strcmp(entry.name, name) != 0) continue;
        if (version < entry.since) return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (version >= entry.until) break;
        address = entry.address;
        return CU_GET_PROC_ADDRESS_SUCCESS;
    }
    return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

} // namespace

// A name that is not found is a success with a null address, as in the real driver.
CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    const Lock lock;
    if (!name || !address) return CUDA_ERROR_INVALID_VALUE;
    *address = nullptr;
    if (version > driver().settings[QK_SIM_DRIVER_VERSION]) return CUDA_ERROR_INVALID_VALUE;
    if (flags > CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        return refuse(CUDA_ERROR_INVALID_VALUE, "not simulated: the per-thread default stream");
    const CUdriverProcAddressQueryResult found = look_up(name, version, *address);
    if (status) *status = found;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
    SIM_TRY(give(name, name_of(result)));
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult result, const char **text) { return cuGetErrorName(result, text); }
