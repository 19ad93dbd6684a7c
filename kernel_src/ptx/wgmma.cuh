// Hopper's asynchronous matrix instruction, issued by a warpgroup: four warps that start at a multiple of four.
#pragma once
#include "ptx/thread.cuh"

// Keeps the compiler from moving a register's writes or reads across a wgmma fence or wait.
DEVICE void pin(u32 &value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(float &value) { asm volatile("" : "+f"(value)::"memory"); }

// Must stand between a write to a register and the wgmma that reads it.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// sums[64, QK_TOKENS] = weights[64, 16] * x[QK_TOKENS, 16]^T, added to the old sums if ADD. x is K-major in shared
// memory. An asm statement cannot loop over its operands, so the source's preamble lists them.
template <Type TYPE, bool ADD> DEVICE void wgmma(float (&sums)[QK_TOKENS / 2], const u32 (&weights)[4], u64 x) {
#define WGMMA(types)                                                                                                   \
    asm volatile("wgmma.mma_async.sync.aligned." QK_WGMMA_SHAPE ".f32." types " " QK_WGMMA_OPERANDS ", 1, 1, 0;"       \
                 : QK_WGMMA_SUMS(sums)                                                                                 \
                 : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(x), "n"((int)ADD))
    if constexpr (TYPE == Type::f16) WGMMA("f16.f16");
    else WGMMA("bf16.bf16");
#undef WGMMA
}

// Whole warpgroups call these, to move registers from one to another.
template <int COUNT> DEVICE void registers_shrink() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void registers_grow() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
