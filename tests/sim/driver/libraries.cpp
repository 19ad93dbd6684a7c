// Binaries, their one kernel, and that kernel's function in each context. A CUkernel is its library's handle.
#include "device/instructions.h"
#include "driver/state.h"

#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

using namespace sim;

namespace {

constexpr int DEFAULT_MAX_SHARED = 48 * 1024;

CUresult read_header(const char *image, sim_binary_header &header) {
    const char *problem = nullptr;
    if (strncmp(image, QK_SIM_FORMAT, sizeof header.format) != 0) problem = "is not from this build of the simulator";
    else {
        memcpy(&header, image, sizeof header);
        if (header.header_hash != XXH3_64bits(&header, offsetof(sim_binary_header, header_hash)) ||
            header.object_hash != XXH3_64bits(image + sizeof header, header.object_bytes))
            problem = "is damaged";
    }
    if (!problem) return CUDA_SUCCESS;
    driver().totals[QK_SIM_BAD_BINARIES]++;
    return refuse(CUDA_ERROR_INVALID_IMAGE, "the binary %s", problem);
}

// dlopen takes a path that it knows for the same object, and descriptors are reused. So each load spells its path anew.
std::string unique_path(int descriptor) {
    std::string path = "/proc/self/fd/";
    for (u64 bits = new_handle_number(); bits; bits /= 2) path += bits % 2 ? "./" : "/";
    return path + std::to_string(descriptor);
}

CUresult open_object(const char *bytes, size_t size, Library &library) {
    const int file = memfd_create("qkiln-sim-kernel", MFD_CLOEXEC);
    if (file < 0) return CUDA_ERROR_OUT_OF_MEMORY;
    const bool written = write(file, bytes, size) == ssize_t(size);
    library.object = written ? dlopen(unique_path(file).c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
    close(file);
    if (!written) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!library.object) return refuse(CUDA_ERROR_INVALID_IMAGE, "cannot load the binary: %s", dlerror());
    library.kernel = static_cast<const KernelInfo *>(dlsym(library.object, "qkiln_sim_kernel"));
    if (!library.kernel) {
        dlclose(library.object);
        return refuse(CUDA_ERROR_INVALID_IMAGE, "the binary has no KERNEL");
    }
    *library.kernel->instructions = ptx::ALL;
    return CUDA_SUCCESS;
}

bool runs_on(sim_arch arch, int capability) {
    if (arch.suffix == 'a') return arch.capability == capability;
    return arch.capability / 10 == capability / 10 && arch.capability <= capability;
}

// Loading is lazy, so a binary for another architecture is refused here and not by cuLibraryLoadData.
CUresult function_in(Context &context, CUlibrary handle, CUfunction &function) {
    Driver &state = driver();
    const Library *library = state.libraries.find(handle);
    if (!library) return refuse(CUDA_ERROR_INVALID_HANDLE, "the kernel is not loaded, or no longer");
    if (!runs_on(library->arch, context.target.capability))
        return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "kernel %s: built for sm_%d, it cannot run on sm_%d",
                      library->kernel->name, library->arch.capability, context.target.capability);
    for (const auto &[known, candidate] : state.functions)
        if (candidate.library == handle && candidate.context == &context) return give(&function, known);
    return give(&function, state.functions.add({handle, &context, DEFAULT_MAX_SHARED, false, false}));
}

} // namespace

CUresult sim::find_function(CUfunction &handle, Context &context) {
    const Function *function = driver().functions.find(handle);
    if (!function) return function_in(context, reinterpret_cast<CUlibrary>(handle), handle);
    if (function->context == &context && function->context == current_context()) return CUDA_SUCCESS;
    return refuse(CUDA_ERROR_INVALID_HANDLE, "kernel %s: its function belongs to another context, that of device %d",
                  driver().libraries.find(function->library)->kernel->name, function->context->device);
}

CUresult cuLibraryLoadData(CUlibrary *handle, const void *code, CUjit_option *, void **, unsigned, CUlibraryOption *,
                           void **, unsigned) {
    return call(__func__, Needs::initialisation, [&] {
        if (!handle || !code) return CUDA_ERROR_INVALID_VALUE;
        const char *image = static_cast<const char *>(code);
        sim_binary_header header{};
        SIM_TRY(read_header(image, header));
        if (int64_t(header.compiler_version / 1000) > driver().settings[QK_SIM_DRIVER_VERSION] / 1000)
            return refuse(CUDA_ERROR_INVALID_IMAGE, "a binary from NVRTC %d is too new for the driver",
                          int(header.compiler_version));
        Library library{nullptr, nullptr, header.arch};
        SIM_TRY(open_object(image + sizeof header, header.object_bytes, library));
        return give(handle, driver().libraries.add(library));
    });
}

CUresult cuLibraryUnload(CUlibrary handle) {
    return call(__func__, Needs::initialisation, [&] {
        const Library *library = driver().libraries.find(handle);
        if (!library) return CUDA_ERROR_INVALID_HANDLE;
        dlclose(library->object);
        driver().functions.remove_if([&](const Function &function) { return function.library == handle; });
        return driver().libraries.remove(handle);
    });
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary handle, const char *name) {
    return call(__func__, Needs::initialisation, [&] {
        const Library *library = driver().libraries.find(handle);
        if (!library) return CUDA_ERROR_INVALID_HANDLE;
        if (!name) return CUDA_ERROR_INVALID_VALUE;
        if (strcmp(name, library->kernel->name) != 0)
            return refuse(CUDA_ERROR_NOT_FOUND, "the binary holds %s and not %s", library->kernel->name, name);
        return give(kernel, reinterpret_cast<CUkernel>(handle));
    });
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    return call(__func__, Needs::context, [&] {
        if (!function) return CUDA_ERROR_INVALID_VALUE;
        SIM_TRY(function_in(*current_context(), reinterpret_cast<CUlibrary>(kernel), *function));
        // A driver that has no cuFuncLoad loads it here.
        driver().functions.find(*function)->loaded |= driver().settings[QK_SIM_DRIVER_VERSION] < 12040;
        return CUDA_SUCCESS;
    });
}

extern "C" CUresult cuFuncLoad(CUfunction handle) {
    return call(__func__, Needs::context, [&] {
        SIM_TRY(find_function(handle, *current_context()));
        driver().functions.find(handle)->loaded = true;
        return CUDA_SUCCESS;
    });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    return call(__func__, Needs::context, [&] {
        Function *function = driver().functions.find(handle);
        if (!function) return CUDA_ERROR_INVALID_HANDLE;
        const int limit = function->context->target.shared_per_block();
        switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            if (value >= 0 && value <= limit) return give(&function->max_shared_bytes, value);
            return refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: %d bytes of shared memory, where the target allows %d",
                          driver().libraries.find(function->library)->kernel->name, value, limit);
        case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: return give(&function->large_clusters, value != 0);
        case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
            return value >= -1 && value <= 100 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
        default: return refuse(CUDA_ERROR_INVALID_VALUE, "not simulated: function attribute %d", int(attribute));
        }
    });
}
