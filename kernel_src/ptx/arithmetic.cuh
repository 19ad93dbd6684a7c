// Bit tricks, and arithmetic on pairs of 16-bit floats. A pair's first element is its low half.
#pragma once
#include "ptx/thread.cuh"

DEVICE u32 and_or(u32 value, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(value) : "r"(mask), "r"(bits));
    return value;
}

// Each of the selector's four nibbles picks a byte: 0 to 3 from `low`, 4 to 7 from `high`.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

DEVICE float fused_multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }

template <Type TYPE> DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
    if constexpr (TYPE == Type::f16) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Before Hopper, fma is all that bf16 has.
template <Type TYPE> DEVICE u32 pair_add(u32 a, u32 b) {
    if constexpr (TYPE == Type::f16) asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else if constexpr (__CUDA_ARCH__ >= 900) asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else a = pair_fma<TYPE>(a, 0x3f803f80, b);
    return a;
}

template <Type TYPE> DEVICE u32 pair_multiply(u32 a, u32 b) {
    if constexpr (TYPE == Type::f16) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else if constexpr (__CUDA_ARCH__ >= 900) asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else a = pair_fma<TYPE>(a, b, 0x80008000);
    return a;
}

// Rounds to nearest even.
template <Type TYPE> DEVICE u32 pair_from_floats(float low, float high) {
    u32 pair;
    if constexpr (TYPE == Type::f16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

template <Type TYPE> DEVICE float to_float(u16 bits) {
    float value;
    if constexpr (TYPE == Type::f16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    else value = __uint_as_float((u32)bits << 16);
    return value;
}
