// Checks a launch against the target's limits, and hands it to the device model.
#include "driver/state.h"

#include <algorithm>

using namespace sim;

namespace {

constexpr u32 PORTABLE_CLUSTER = 8, LARGEST_CLUSTER = 16;

// Aligned as a tensor map among the arguments must be.
struct alignas(128) ArgumentLine {
    u8 bytes[128];
};

struct Request {
    CUfunction function = nullptr;
    const KernelInfo *kernel = nullptr;
    Geometry geometry;
    bool overlaps = false;
    std::vector<ArgumentLine> arguments;
};

CUresult read_attribute(const CUlaunchAttribute &attribute, const Target &target, Request &request) {
    const char *name = request.kernel->name;
    const auto &cluster = attribute.value.clusterDim;
    switch (attribute.id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE: return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        request.overlaps = attribute.value.programmaticStreamSerializationAllowed && target.has_hopper_features();
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        if (!target.has_hopper_features())
            return refuse(CUDA_ERROR_NOT_SUPPORTED, "kernel %s: sm_%d has no clusters", name, target.capability);
        if (cluster.x == 0 || cluster.y != 1 || cluster.z != 1)
            return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "kernel %s: a cluster of %u x %u x %u", name, cluster.x,
                          cluster.y, cluster.z);
        request.geometry.cluster_size = cluster.x;
        return CUDA_SUCCESS;
    default: return refuse(CUDA_ERROR_INVALID_VALUE, "not simulated: launch attribute %d", int(attribute.id));
    }
}

CUresult check_geometry(const Request &request, const Function &function) {
    const Geometry &geometry = request.geometry;
    const char *name = request.kernel->name;
    if (geometry.blocks == 0 || geometry.blocks > INT32_MAX)
        return refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: a grid of %u blocks", name, geometry.blocks);
    if (geometry.threads == 0 || geometry.threads > u32(request.kernel->max_threads))
        return refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: a block of %u threads, where its launch bounds allow %d",
                      name, geometry.threads, request.kernel->max_threads);
    if (geometry.shared_bytes > u32(function.max_shared_bytes))
        return refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: %u bytes of shared memory, where its attribute allows %d",
                      name, geometry.shared_bytes, function.max_shared_bytes);
    if (geometry.cluster_size > (function.large_clusters ? LARGEST_CLUSTER : PORTABLE_CLUSTER) ||
        geometry.blocks % geometry.cluster_size)
        return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "kernel %s: clusters of %u in a grid of %u blocks", name,
                      geometry.cluster_size, geometry.blocks);
    return CUDA_SUCCESS;
}

CUresult read_request(const CUlaunchConfig *config, CUfunction handle, Request &request) {
    if (!config || (config->numAttrs && !config->attrs)) return CUDA_ERROR_INVALID_VALUE;
    Stream *stream = nullptr;
    SIM_TRY(find_stream(config->hStream, stream));
    SIM_TRY(find_function(handle, *stream->context));
    const Function &function = *driver().functions.find(handle);
    request.function = handle;
    request.kernel = driver().libraries.find(function.library)->kernel;
    if (config->gridDimY != 1 || config->gridDimZ != 1 || config->blockDimY != 1 || config->blockDimZ != 1)
        return refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: y and z of its grid and block must be 1",
                      request.kernel->name);
    request.geometry = {config->gridDimX, config->blockDimX, 1, config->sharedMemBytes};
    for (unsigned i = 0; i < config->numAttrs; i++)
        SIM_TRY(read_attribute(config->attrs[i], stream->context->target, request));
    return check_geometry(request, function);
}

int active_clusters(const Request &request) {
    const Geometry &geometry = request.geometry;
    const Context &context = *driver().functions.find(request.function)->context;
    if (geometry.cluster_size > 1 && geometry.cluster_size > driver().settings[QK_SIM_MAX_CLUSTER]) return 0;
    const int by_threads = context.target.threads_per_sm / int(geometry.threads);
    const int by_shared = context.target.shared_kib_per_sm * 1024 / int(geometry.shared_bytes + 1024);
    const int per_sm = std::max(1, std::min({by_threads, by_shared, request.kernel->resident_blocks}));
    return sm_count(context) * per_sm / int(geometry.cluster_size);
}

// As on hardware, a kernel's fault is the result of later calls and not of its launch.
CUresult run(const Request &request, Stream &stream) {
    Driver &state = driver();
    if (!state.functions.find(request.function)) {
        state.sticky_error = refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a graph launches a kernel that has been unloaded");
        return CUDA_SUCCESS;
    }
    if (!request.overlaps) stream.end_chain();
    const int64_t seed = state.settings[QK_SIM_SEED];
    Footprint touched;
    bool passes_chain_on = false;
    const Outcome outcome =
        run_grid({request.kernel, request.arguments.data(), request.geometry, stream.context->device,
                  u64(seed) * 0x9e3779b97f4a7c15 + u64(state.totals[QK_SIM_KERNELS_RUN]++), &state.memory,
                  request.overlaps ? &stream.chain : nullptr,
                  stream.context->target.has_hopper_features() ? &touched : nullptr, &passes_chain_on});
    if (!passes_chain_on) stream.end_chain();
    stream.chain.add(touched);
    state.totals[QK_SIM_OVERLAPPED_KERNELS_RUN] += request.overlaps;
    if (outcome.result)
        state.sticky_error =
            refuse(outcome.result, "%s (QKILN_SIM_SEED=%lld)", outcome.message.c_str(), static_cast<long long>(seed));
    return CUDA_SUCCESS;
}

CUresult launch(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra) {
    Request request;
    SIM_TRY(read_request(config, handle, request));
    if (!parameters || !parameters[0] || extra)
        return refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: its one argument must come in kernelParams",
                      request.kernel->name);
    if (active_clusters(request) == 0)
        return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "kernel %s: no cluster of %u fits on the device",
                      request.kernel->name, request.geometry.cluster_size);
    request.arguments.resize(request.kernel->argument_bytes / sizeof(ArgumentLine) + 1);
    memcpy(request.arguments.data(), parameters[0], request.kernel->argument_bytes);
    Function &function = *driver().functions.find(request.function);
    driver().totals[QK_SIM_LAZY_LOADS] += !function.loaded;
    function.loaded = true;
    return submit(config->hStream, [kept = std::move(request)](Stream &stream) { return run(kept, stream); });
}

} // namespace

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    return call(__func__, Needs::context, [&] { return launch(config, function, parameters, extra); });
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *config) {
    return call(__func__, Needs::context, [&] {
        Request request;
        SIM_TRY(read_request(config, function, request));
        return give(count, active_clusters(request));
    });
}
