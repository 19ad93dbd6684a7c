// Hopper's asynchronous matrix instruction, issued by a warpgroup: four warps that start at a multiple of four.
#pragma once
#include "ptx/thread.cuh"

// Must stand between a write to a register and the wgmma that reads it.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// sums[64, HEIGHT] = weights[64, depth] * x[HEIGHT, depth]^T, added to the old sums if ADD. The depth is 32 bytes, and
// x is K-major in shared memory. An asm statement cannot loop over its operands, so the source's preamble lists them
// for each of QK_WGMMA_HEIGHTS.
template <Type TYPE, bool ADD, class Sum, int SUMS>
DEVICE void wgmma(Sum (&sums)[SUMS], const u32 (&weights)[4], u64 x) {
#define WGMMA(height, types, options, kind)                                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #height types " " QK_WGMMA_OPERANDS_##height options ";"          \
                 : QK_WGMMA_SUMS_##height(kind, sums)                                                                  \
                 : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(x), "n"((int)ADD))
#define IF_HEIGHT(height)                                                                                              \
    if constexpr (SUMS * 2 == (height)) {                                                                              \
        if constexpr (TYPE == Type::f16) WGMMA(height, "k16.f32.f16.f16", ", 1, 1, 0", "+f");                          \
        else if constexpr (TYPE == Type::bf16) WGMMA(height, "k16.f32.bf16.bf16", ", 1, 1, 0", "+f");                  \
        else if constexpr (TYPE == Type::e4m3) WGMMA(height, "k32.f32.e4m3.e4m3", ", 1, 1", "+f");                     \
        else WGMMA(height, "k32.s32.s8.s8", "", "+r");                                                                 \
    } else
    QK_WGMMA_HEIGHTS(IF_HEIGHT) static_assert(SUMS < 0, "the preamble lacks this height");
#undef IF_HEIGHT
#undef WGMMA
}

// Whole warpgroups call these, to move registers from one to another.
template <int COUNT> DEVICE void registers_shrink() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void registers_grow() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
