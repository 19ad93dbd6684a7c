// What the bits of one number mean. With a constant type these fold to a few instructions.
#pragma once
#include "ptx/arithmetic.cuh"

DEVICE constexpr bool is_unsigned(Type type) { return type >= Type::uint1 && type <= Type::uint8; }
DEVICE constexpr bool is_signed(Type type) { return type >= Type::int2 && type <= Type::int8; }
DEVICE constexpr bool is_small_float(Type type) { return type >= Type::e4m3 && type <= Type::e2m1; }
DEVICE constexpr bool is_table(Type type) { return type >= Type::lut1; }

DEVICE constexpr int type_bits(Type type) {
    if (type == Type::f32 || type == Type::int32) return 32;
    if (type == Type::f16 || type == Type::bf16) return 16;
    if (type == Type::e8m0 || type == Type::e4m3 || type == Type::e5m2) return 8;
    if (type == Type::e2m3 || type == Type::e3m2) return 6;
    if (type == Type::e2m1) return 4;
    if (type == Type::ternary) return 2;
    return (int)type % 16;
}

DEVICE constexpr int type_bytes(Type type) { return (type_bits(type) + 7) / 8; }

DEVICE constexpr int mantissa_bits(Type type) {
    if (type == Type::f16) return 10;
    if (type == Type::bf16) return 7;
    if (type == Type::e4m3 || type == Type::e2m3) return 3;
    return type == Type::e2m1 ? 1 : 2;
}

DEVICE constexpr int exponent_bias(Type type) { return (1 << (type_bits(type) - mantissa_bits(type) - 2)) - 1; }

DEVICE float power_of_two(int exponent) { return float_from_bits((u32)(127 + exponent) << 23); }

// The fields go to their places in an fp32, subnormals too, and one multiply moves the exponent's bias.
DEVICE float small_float_value(Type type, u32 bits) {
    const int width = type_bits(type);
    const u32 size = bits & ((1U << (width - 1)) - 1);
    if (type == Type::e5m2) return to_float<Type::f16>((u16)(bits << 8));
    if (type == Type::e4m3 && size == 0x7f) return float_from_bits(0x7fffffff);
    const u32 placed = bits >> (width - 1) << 31 | size << (23 - mantissa_bits(type));
    return float_from_bits(placed) * power_of_two(127 - exponent_bias(type));
}

// 0 needs a subnormal, and the fma turns 255's infinity into NaN.
DEVICE float e8m0_value(u32 bits) {
    const float value = float_max(float_from_bits(bits << 23), 0x1p-127F);
    return fused_multiply_add(value, 0, value);
}

// For any type but a table's. `bits` holds nothing above the type's width.
DEVICE float number_value(Type type, u32 bits) {
    if (type == Type::f32) return float_from_bits(bits);
    if (type == Type::f16) return to_float<Type::f16>((u16)bits);
    if (type == Type::bf16) return to_float<Type::bf16>((u16)bits);
    if (type == Type::e8m0) return e8m0_value(bits);
    if (type == Type::int1) return bits ? 1.0F : -1.0F;
    if (type == Type::ternary) return (float)bits - 1.0F;
    if (is_small_float(type)) return small_float_value(type, bits);
    // Set into the mantissa of 2^23, which is quicker than a conversion.
    const u32 sign = is_signed(type) ? 1U << (type_bits(type) - 1) : 0;
    return float_from_bits(bits ^ (0x4b000000 | sign)) - (float)(0x800000 + sign);
}
