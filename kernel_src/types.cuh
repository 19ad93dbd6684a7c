// Names that every kernel file uses. Kernels include nothing from outside, so that the cache key covers all of them.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;
using SharedAddress = u32;

// The values of qk_type.
enum class Type : int {
    f16 = 1,
    bf16,
    f32,
    int32,
    e8m0,
    none,
    uint1 = 17,
    uint2,
    uint3,
    uint4,
    uint5,
    uint6,
    uint7,
    uint8,
    int1 = 33,
    int2,
    int3,
    int4,
    int5,
    int6,
    int7,
    int8,
    ternary,
    e4m3 = 48,
    e5m2,
    e2m3,
    e3m2,
    e2m1,
    lut1 = 65,
    lut2,
    lut3,
    lut4,
    lut8 = 72
};

// Aligned to its size, so that it moves in one instruction.
template <class T, int N> struct alignas(sizeof(T) * N) Vector { T at[N]; };

constexpr int WARP = 32;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;
