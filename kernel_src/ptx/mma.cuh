// The warp-wide matrix instructions that every target has.
#pragma once
#include "ptx/thread.cuh"

// Four 8x8 matrices of 16-bit elements. Lanes 8i to 8i + 7 give the addresses of matrix i's rows.
DEVICE void load_matrices(u32 (&matrices)[4], SharedAddress row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(row)
                 : "memory");
}

// sums[16, 8] += weights[16, depth] * x[8, depth]^T, where the depth is 32 bytes. e4m3 needs sm_89.
template <Type TYPE> DEVICE void mma(float (&sums)[4], const u32 (&weights)[4], u32 x_low, u32 x_high) {
#define MMA(shape, types, kind)                                                                                        \
    asm("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                                   \
        : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(x_low), "r"(x_high))
    if constexpr (TYPE == Type::f16) MMA("m16n8k16", "f32.f16.f16.f32", "+f");
    else if constexpr (TYPE == Type::bf16) MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
    else MMA("m16n8k32", "f32.e4m3.e4m3.f32", "+f");
}

template <Type TYPE> DEVICE void mma(int (&sums)[4], const u32 (&weights)[4], u32 x_low, u32 x_high) {
    static_assert(TYPE == Type::int8);
    MMA("m16n8k32", "s32.s8.s8.s32", "+r");
#undef MMA
}

// The same with fp16 operands and two pairs of fp16 sums.
DEVICE void mma_f16_sums(u32 (&sums)[2], const u32 (&weights)[4], u32 x_low, u32 x_high) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(x_low), "r"(x_high));
}
