// Hopper's asynchronous matrix instruction, issued by a warpgroup: four warps that start at a multiple of four.
#pragma once
#include "ptx/thread.cuh"

// Keeps the compiler from moving a register's writes or reads across a wgmma fence or wait.
DEVICE void pin(u32 &value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(int &value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(float &value) { asm volatile("" : "+f"(value)::"memory"); }

// Must stand between a write to a register and the wgmma that reads it.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// sums[64, QK_TOKENS] = weights[64, depth] * x[QK_TOKENS, depth]^T, added to the old sums if ADD. The depth is 32
// bytes, and x is K-major in shared memory. An asm statement cannot loop over its operands, so the source's preamble
// lists them.
template <Type TYPE, bool ADD> DEVICE void wgmma(float (&sums)[QK_TOKENS / 2], const u32 (&weights)[4], u64 x) {
#define WGMMA(types, options, kind)                                                                                    \
    asm volatile("wgmma.mma_async.sync.aligned." QK_WGMMA_SHAPE types " " QK_WGMMA_OPERANDS options ";"                \
                 : QK_WGMMA_SUMS(kind, sums)                                                                           \
                 : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(x), "n"((int)ADD))
    if constexpr (TYPE == Type::f16) WGMMA("k16.f32.f16.f16", ", 1, 1, 0", "+f");
    else if constexpr (TYPE == Type::bf16) WGMMA("k16.f32.bf16.bf16", ", 1, 1, 0", "+f");
    else WGMMA("k32.f32.e4m3.e4m3", ", 1, 1", "+f");
}

template <Type TYPE, bool ADD> DEVICE void wgmma(int (&sums)[QK_TOKENS / 2], const u32 (&weights)[4], u64 x) {
    static_assert(TYPE == Type::int8);
    WGMMA("k32.s32.s8.s8", "", "+r");
#undef WGMMA
}

// Whole warpgroups call these, to move registers from one to another.
template <int COUNT> DEVICE void registers_shrink() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void registers_grow() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
