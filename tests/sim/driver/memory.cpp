// Allocations, copies and fills.
#include "driver/state.h"

using namespace sim;

namespace {

u64 total_bytes(const Context &context) { return u64(context.target.memory_gib) << 30; }
u64 free_bytes(const Context &context) { return total_bytes(context) - driver().memory.bytes_used(context.device); }

// One side of a copy.
struct Place {
    u64 address;
    bool on_device;
};

Place on_host(const void *pointer) { return {u64(pointer), false}; }
Place on_device(CUdeviceptr pointer) { return {pointer, true}; }

CUresult check(Place place, size_t size) {
    GlobalMemory &memory = driver().memory;
    if (!place.on_device && (!place.address || GlobalMemory::is_device_address(place.address)))
        return refuse(CUDA_ERROR_INVALID_VALUE, "a copy takes 0x%llx for a host address", place.address);
    if (place.on_device && !memory.find(place.address, size))
        return refuse(CUDA_ERROR_INVALID_VALUE, "a copy or fill of %zu bytes at 0x%llx is out of bounds: %s", size,
                      place.address, memory.describe(place.address).c_str());
    return CUDA_SUCCESS;
}

u8 *bytes_of(Place place, size_t size) {
    if (!place.on_device) return reinterpret_cast<u8 *>(place.address);
    return driver().memory.find(place.address, size)->bytes_at(place.address, size);
}

// The places are checked again when it runs, as a graph may outlive its buffers.
CUresult submit_transfer(CUstream handle, Place to, Place from, size_t size, const std::function<void()> &move) {
    if (size == 0) return CUDA_SUCCESS;
    const auto check_both = [=] {
        SIM_TRY(check(to, size));
        return check(from, size);
    };
    SIM_TRY(check_both());
    return submit(handle, [=](Stream &stream) {
        SIM_TRY(check_both());
        stream.end_chain();
        move();
        return CUDA_SUCCESS;
    });
}

CUresult copy(const char *function, Place to, Place from, size_t size, CUstream stream) {
    return call(function, Needs::context, [&] {
        return submit_transfer(stream, to, from, size,
                               [=] { memmove(bytes_of(to, size), bytes_of(from, size), size); });
    });
}

CUresult fill(const char *function, Place to, u8 value, size_t size, CUstream stream) {
    return call(function, Needs::context, [&] {
        return submit_transfer(stream, to, to, size, [=] { memset(bytes_of(to, size), value, size); });
    });
}

} // namespace

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
    return call(__func__, Needs::context, [&] {
        if (!pointer || size == 0) return CUDA_ERROR_INVALID_VALUE;
        SIM_TRY(forbid_during_capture("cuMemAlloc"));
        const Context &context = *current_context();
        const u64 address = size <= free_bytes(context) ? driver().memory.allocate(size, context.device) : 0;
        return address ? give(pointer, address) : CUDA_ERROR_OUT_OF_MEMORY;
    });
}

CUresult cuMemFree(CUdeviceptr pointer) {
    return call(__func__, Needs::context, [&] {
        if (!pointer) return CUDA_SUCCESS;
        SIM_TRY(forbid_during_capture("cuMemFree"));
        if (!driver().memory.release(pointer))
            return refuse(CUDA_ERROR_INVALID_VALUE, "cuMemFree of 0x%llx, where no allocation starts", pointer);
        end_all_chains();
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    return call(__func__, Needs::context, [&] {
        SIM_TRY(give(free, free_bytes(*current_context())));
        return give(total, total_bytes(*current_context()));
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return copy(__func__, on_device(to), on_host(from), size, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(__func__, on_host(to), on_device(from), size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(__func__, on_device(to), on_device(from), size, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    return fill(__func__, on_device(to), value, size, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    return copy(__func__, on_device(to), on_host(from), size, nullptr);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    return copy(__func__, on_host(to), on_device(from), size, nullptr);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy(__func__, on_device(to), on_device(from), size, nullptr);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) {
    return fill(__func__, on_device(to), value, size, nullptr);
}
