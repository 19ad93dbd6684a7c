// Bit tricks, and arithmetic on pairs of 16-bit floats. A pair's first element is its low half.
#pragma once
#include "ptx/thread.cuh"

// (value & mask) ^ bits. The compiler makes two instructions of that when both are constants.
DEVICE u32 and_xor(u32 value, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(value) : "r"(mask), "r"(bits));
    return value;
}

// Each of the selector's four nibbles picks a byte: 0 to 3 from `low`, 4 to 7 from `high`.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

// Likewise, but a nibble of 8 or more gives eight copies of the top bit of the byte that it names.
DEVICE u32 pick_bytes_or_signs(u32 low, u32 high, u32 selector) {
    u32 picked;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
    return picked;
}

// `sum` plus the products of the four unsigned bytes of `a` with those of `b`.
DEVICE u32 add_byte_products(u32 a, u32 b, u32 sum) {
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// One half of a pair, twice. In this form the compiler folds it into the instruction that uses it.
DEVICE u32 both_halves(u32 pair, int half) {
    if (half == 0) asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(pair));
    else asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high};}" : "+r"(pair));
    return pair;
}

DEVICE float float_from_bits(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 bits_of(float value) { return __float_as_uint(value); }
DEVICE float fused_multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
// These two ignore a NaN.
DEVICE float float_max(float a, float b) { return fmaxf(a, b); }
DEVICE float float_min(float a, float b) { return fminf(a, b); }
// These two keep a NaN.
DEVICE float at_most(float value, float most) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(most));
    return value;
}
DEVICE float at_least(float value, float least) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(least));
    return value;
}
DEVICE float magnitude(float value) { return fabsf(value); }
// Within 2 + |1.2 * x| units in the last place, but 0 for a subnormal, which would take three more instructions.
DEVICE float fast_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
    return x;
}
// Within 2 units in the last place, for b that is not subnormal; 0 where |b| > 2^126.
DEVICE float fast_divide(float a, float b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
}
// Within 2 units in the last place.
DEVICE float error_function(float x) { return erff(x); }

// sm_89 and later have FP8 conversions.
constexpr bool HAS_FP8 = __CUDA_ARCH__ >= 890;

// Two e4m3 values, the first in the low byte, as an fp16 pair.
DEVICE u32 pair_from_e4m3(u16 codes) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
    return pair;
}

// Rounds to nearest even, and saturates at 448.
DEVICE u16 e4m3_from_floats(float low, float high) {
    u16 codes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(codes) : "f"(low), "f"(high));
    return codes;
}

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
