// What a kernel is, who is running it, and barriers among its threads.
#pragma once
#include "types.cuh"

#define DEVICE __device__ __forceinline__

// Declares a source's one entry point, named QK_KERNEL_NAME. Its one parameter is `arguments`.
#define KERNEL(Arguments, threads, resident_blocks)                                                                    \
    extern "C" __global__ __launch_bounds__(threads, resident_blocks) void QK_KERNEL_NAME(                             \
        const __grid_constant__ Arguments arguments)

// Grids and blocks have one dimension.
DEVICE int thread_index() { return (int)threadIdx.x; }
DEVICE u32 block_index() { return blockIdx.x; }
DEVICE u32 block_count() { return gridDim.x; }

DEVICE void block_sync() { __syncthreads(); }
// Warps may come to it at different places in the code.
DEVICE void block_sync_from_anywhere() { asm volatile("barrier.sync 0;" ::: "memory"); }
DEVICE void warp_sync() { __syncwarp(); }
// The value of the lane whose number differs from this one's in the bits of `mask`.
DEVICE float warp_exchange(float value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
// The value of lane `index` among each four.
DEVICE u32 from_quad(u32 value, int index) { return __shfl_sync(~0U, value, index, 4); }
DEVICE int from_lane(int value, int lane) { return __shfl_sync(~0U, value, lane); }
DEVICE int warp_sum(int value) { return __reduce_add_sync(~0U, value); }
// Lane 0's value, which the compiler then knows to be the same across the warp.
DEVICE int warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }

DEVICE void pause_briefly() { __nanosleep(20); }

// Keeps the compiler from moving a register's writes or reads across a fence or a wait, and from working it out again.
DEVICE void pin(u32 &value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(int &value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(float &value) { asm volatile("" : "+f"(value)::"memory"); }
template <class T> DEVICE void pin(T *&value) { asm volatile("" : "+l"(value)::"memory"); }
