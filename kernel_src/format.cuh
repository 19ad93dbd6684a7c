// The weight format: w = (value(code) - zero) * scale * global.
#pragma once
#include "values.cuh"

// The values of qk_zeros. No zeros is a constant of 0.
enum class Zeros : int { constant = 1, integers = 2, floats = 3, offsets = 4 };

constexpr Type CODE = QK_CODE_TYPE, SCALE_TYPE = QK_SCALE_TYPE;
constexpr Zeros ZEROS = (Zeros)QK_ZEROS;
constexpr int BITS = type_bits(CODE);
constexpr int X_BYTES = QK_X_BYTES; // of one activation

constexpr bool FLOAT_ZEROS = ZEROS == Zeros::floats || ZEROS == Zeros::offsets;
// Small integer scales, times an fp16 for each 256 of K.
constexpr bool SUB_SCALES = is_unsigned(SCALE_TYPE) || is_signed(SCALE_TYPE);
// Scales whose range is wider than fp16's.
constexpr bool WIDE_SCALES = !SUB_SCALES && SCALE_TYPE != Type::f16 && SCALE_TYPE != Type::e4m3;

// Packing flips the top bit of signed codes and zeros, which adds this to them and makes them unsigned.
constexpr int SIGN_BIAS = is_signed(CODE) ? 1 << (BITS - 1) : 0;
// Whole bytes that meet int8 activations are instead kept signed, and need no decoding.
constexpr u32 CODE_FLIP = CODE == Type::uint8 && X_BYTES == 1  ? 0x80
                          : CODE == Type::int8 && X_BYTES == 1 ? 0
                                                               : SIGN_BIAS;

// Float zeros decode as (code - CENTRE) * scale + offset. That keeps the offset small, and so its rounding too.
constexpr int CENTRE = is_unsigned(CODE) ? 1 << (BITS - 1) : 0;

DEVICE float centred_offset(float scale, float zero) {
    return ZEROS == Zeros::floats ? (CENTRE - zero) * scale : fused_multiply_add(CENTRE, scale, -zero);
}
