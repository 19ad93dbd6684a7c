// The cards that the simulator can pose as.
#include "driver/state.h"

#include <algorithm>

using namespace sim;

namespace {

// T4, A100, RTX 3090, RTX 4090, H100, B200, RTX 5090 and GB10.
constexpr std::array<Target, 8> TARGETS = {{
    {75, 40, 64, 1024, 4, 16, 5001, 256},
    {80, 108, 164, 2048, 40, 80, 1593, 5120},
    {86, 82, 100, 1536, 6, 24, 9751, 384},
    {89, 128, 100, 1536, 72, 24, 10501, 384},
    {90, 132, 228, 2048, 50, 80, 2619, 5120},
    {100, 148, 228, 2048, 126, 180, 3996, 7680},
    {120, 170, 100, 1536, 96, 32, 14001, 512},
    {121, 48, 100, 1536, 24, 120, 4266, 256},
}};

std::optional<int> attribute_of(const Context &context, CUdevice_attribute attribute) {
    const Target &target = context.target;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return target.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return target.capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return sm_count(context);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 * 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return target.shared_per_block();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return target.shared_kib_per_sm * 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return target.threads_per_sm;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return target.l2_mib << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1700000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return target.memory_mhz * 1000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return target.bus_bits;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return target.has_hopper_features();
    default: return std::nullopt;
    }
}

} // namespace

// A capability that is not listed has the limits of the nearest one below it.
std::optional<Target> sim::find_target(const std::string &arch) {
    sim_arch parsed;
    if (!sim_parse_arch(arch.c_str(), &parsed)) return std::nullopt;
    Target found = TARGETS[0];
    for (const Target &target : TARGETS)
        if (target.capability <= parsed.capability) found = target;
    found.capability = parsed.capability;
    return found;
}

Context *sim::context_of_device(CUdevice device) {
    Driver &state = driver();
    const bool exists = size_t(device) < state.contexts.size() && device < state.settings[QK_SIM_DEVICES];
    return exists ? &state.contexts[size_t(device)] : nullptr;
}

int sim::sm_count(const Context &context) {
    const int64_t chosen = driver().settings[QK_SIM_SM_COUNT];
    return chosen ? int(chosen) : context.target.sm_count;
}

CUresult cuInit(unsigned flags) {
    return call(__func__, Needs::nothing, [&] {
        Driver &state = driver();
        if (!state.bad_setting.empty())
            return refuse(CUDA_ERROR_INVALID_VALUE, "%s is not valid", state.bad_setting.c_str());
        if (flags) return CUDA_ERROR_INVALID_VALUE;
        if (!state.settings[QK_SIM_DEVICES]) return CUDA_ERROR_NO_DEVICE;
        state.initialised = true;
        return CUDA_SUCCESS;
    });
}

CUresult cuDriverGetVersion(int *version) {
    return call(__func__, Needs::nothing, [&] { return give(version, driver().settings[QK_SIM_DRIVER_VERSION]); });
}

CUresult cuDeviceGetCount(int *count) {
    return call(__func__, Needs::initialisation, [&] { return give(count, driver().settings[QK_SIM_DEVICES]); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return call(__func__, Needs::initialisation,
                [&] { return context_of_device(ordinal) ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    return call(__func__, Needs::initialisation, [&] {
        const Context *context = context_of_device(device);
        if (!context) return CUDA_ERROR_INVALID_DEVICE;
        if (!name || size <= 0) return CUDA_ERROR_INVALID_VALUE;
        snprintf(name, size_t(size), "qkiln simulator (sm_%d)", context->target.capability);
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, Needs::initialisation, [&] {
        const Context *context = context_of_device(device);
        if (!context) return CUDA_ERROR_INVALID_DEVICE;
        const std::optional<int> known = attribute_of(*context, attribute);
        if (!known) return refuse(CUDA_ERROR_INVALID_VALUE, "not simulated: device attribute %d", int(attribute));
        return give(value, *known);
    });
}
