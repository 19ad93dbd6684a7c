// Primary contexts, and each thread's stack of current ones.
#include "driver/state.h"

using namespace sim;

namespace {

// A plain array, since a thread_local with a destructor would be gone before the program's exit handlers run.
thread_local std::array<Context *, 32> stack;
thread_local size_t depth;

CUcontext handle_of(Context *context) { return reinterpret_cast<CUcontext>(context); }

Context *find_context(CUcontext handle) {
    for (Context &context : driver().contexts)
        if (handle_of(&context) == handle) return &context;
    return nullptr;
}

void reset(Context &context) {
    Driver &state = driver();
    const auto belongs = [&](const auto &object) { return object.context == &context; };
    state.memory.release_all(context.device);
    state.functions.remove_if(belongs);
    state.streams.remove_if(belongs);
    state.events.remove_if(belongs);
    context.legacy_stream.end_chain();
}

CUresult push(CUcontext handle) {
    Context *context = find_context(handle);
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    if (depth == stack.size()) return refuse(CUDA_ERROR_OUT_OF_MEMORY, "%zu contexts pushed and not popped", depth);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

} // namespace

Context *sim::current_context() { return depth ? stack[depth - 1] : nullptr; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    return call(__func__, Needs::initialisation, [&] {
        Context *context = context_of_device(device);
        if (!context) return CUDA_ERROR_INVALID_DEVICE;
        SIM_TRY(give(handle, handle_of(context)));
        if (context->references++ == 0) context->id = new_handle_number();
        return CUDA_SUCCESS;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return call(__func__, Needs::initialisation, [&] {
        Context *context = context_of_device(device);
        if (!context) return CUDA_ERROR_INVALID_DEVICE;
        if (!context->references) return CUDA_ERROR_INVALID_CONTEXT;
        if (--context->references == 0) reset(*context);
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    return call(__func__, Needs::initialisation, [&] {
        if (handle && !find_context(handle)) return CUDA_ERROR_INVALID_CONTEXT;
        if (depth) depth--;
        return handle ? push(handle) : CUDA_SUCCESS;
    });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
    return call(__func__, Needs::initialisation, [&] { return push(handle); });
}

CUresult cuCtxPopCurrent(CUcontext *handle) {
    return call(__func__, Needs::initialisation, [&] {
        if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
        if (handle) *handle = handle_of(current_context());
        depth--;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    return call(__func__, Needs::initialisation, [&] { return give(handle, handle_of(current_context())); });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return call(__func__, Needs::context, [&] { return give(device, current_context()->device); });
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long *id) {
    return call(__func__, Needs::initialisation, [&] {
        const Context *context = handle ? find_context(handle) : current_context();
        if (!context) return CUDA_ERROR_INVALID_CONTEXT;
        return context->references ? give(id, context->id) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    });
}
