// Small floats to 16-bit floats, exactly.
#pragma once
#include "decode/codes.cuh"

// The fields go to their places in the wider type, subnormals too, and one multiply moves the exponent's bias.
DEVICE u32 decode_narrow_floats(CodeField field) {
    constexpr int AT = mantissa_bits(ACTIVATION) - mantissa_bits(CODE), BIAS = exponent_bias(ACTIVATION);
    const u32 size = shift_left(field.word, AT - field.at) & twice(low_bits(BITS - 1) << AT);
    const u32 placed = and_xor(field.word << (16 - BITS - field.at), twice(0x8000), size);
    return pair_multiply<ACTIVATION>(placed, twice((2 * BIAS - exponent_bias(CODE)) << mantissa_bits(ACTIVATION)));
}

template <Type FP8> DEVICE u32 fp8_to_f16(CodeField field) {
    if constexpr (FP8 == Type::e4m3 && HAS_FP8) return pair_from_e4m3((u16)(field.word >> field.at));
    const u32 high_bytes = pick_bytes(field.word, 0, field.at ? 0x3424 : 0x1404);
    if constexpr (FP8 == Type::e5m2) return high_bytes;
    // Only the code for NaN carries into the exponent's top bit.
    const u32 size = high_bytes >> 1 & twice(0x3f80), not_a_number = (size + twice(0x80)) & twice(0x4000);
    return pair_multiply<Type::f16>(and_xor(high_bytes, twice(0x8000), size | not_a_number), twice(0x5c00));
}

// FP8 goes by way of fp16, which keeps its NaNs and infinities.
DEVICE u32 decode_floats(CodeField field) {
    if constexpr (BITS < 8) return decode_narrow_floats(field);
    const u32 pair = fp8_to_f16<CODE>(field);
    if constexpr (ACTIVATION == Type::f16) return pair;
    return pair_from_floats<Type::bf16>(to_float<Type::f16>((u16)pair), to_float<Type::f16>((u16)(pair >> 16)));
}
