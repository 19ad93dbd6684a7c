// The device model as the driver sees it.
#pragma once
#include "device/footprint.h"
#include "device/global_memory.h"

#include <cuda.h>

namespace sim {

struct Geometry {
    u32 blocks = 0, threads = 0, cluster_size = 1, shared_bytes = 0;
};

struct Launch {
    const KernelInfo *kernel;
    const void *arguments;
    Geometry geometry;
    int device;
    u64 seed;
    GlobalMemory *memory;
    const Footprint *earlier; // of the kernels that may still be running; null without dependent launch
    Footprint *touched;       // gets this kernel's accesses; null on a target without dependent launch
    bool *passes_chain_on;    // is set if the next kernel may start before the earlier ones have ended
};

struct Outcome {
    CUresult result = CUDA_SUCCESS;
    std::string message;
};

// Runs the grid to its end or its first fault. One call at a time.
Outcome run_grid(const Launch &launch);

// What the model keeps in a CUtensorMap.
struct TensorMap {
    static constexpr u64 MAGIC = 0x70616d726f736e65;
    u64 magic, address;
    u64 sizes[3], strides[2];
    u32 box[3];
    u32 rank, element_bytes, swizzle_bytes; // 0 for no swizzle
    bool plain;                             // not interleaved, every element taken, and filled with zeros
};

} // namespace sim
