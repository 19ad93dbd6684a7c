// Small floats to 16-bit floats, exactly.
#pragma once
#include "decode/codes.cuh"

// Moves a code's exponent and mantissa, and its sign, from these bits of each half to their places in the wider type.
DEVICE u32 place_fields(u32 word, int size_at, int sign_at) {
    constexpr int AT = mantissa_bits(ACTIVATION) - mantissa_bits(CODE);
    constexpr u32 SIZE = low_bits(BITS - 1) << AT, SIGN = 0x8000;
    const int size_shift = AT - size_at, sign_shift = 15 - sign_at;
    if (size_shift == sign_shift) return word << sign_shift & twice(SIZE | SIGN);
    // One multiply makes both shifts, where the unwanted copies then carry into neither field.
    if (SHUFFLED && size_shift >= 0 && (ACTIVATION == Type::f16 || sign_shift != 1))
        return (word & twice(7 << size_at | 1 << sign_at)) * ((1U << size_shift) + (1U << sign_shift)) &
               twice(SIZE | SIGN);
    return and_xor(word << sign_shift, twice(SIGN), shift_left(word, size_shift) & twice(SIZE));
}

// That keeps subnormals too, and one multiply moves the exponent's bias, unless the caller does that.
template <bool REBIAS> DEVICE u32 decode_narrow_floats(CodeField field) {
    const u32 rebias = twice((2 * exponent_bias(ACTIVATION) - exponent_bias(CODE)) << mantissa_bits(ACTIVATION));
    const int size_at = SHUFFLED ? shuffled_size_at(field.at / 4) : field.at;
    const int sign_at = SHUFFLED ? shuffled_sign_at(field.at / 4) : field.at + BITS - 1;
    const u32 placed = place_fields(field.word, size_at, sign_at);
    return REBIAS ? pair_multiply<ACTIVATION>(placed, rebias) : placed;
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
template <bool REBIAS> DEVICE u32 decode_floats(CodeField field) {
    if constexpr (BITS < 8) return decode_narrow_floats<REBIAS>(field);
    const u32 pair = fp8_to_f16<CODE>(field);
    if constexpr (ACTIVATION == Type::f16) return pair;
    return pair_from_floats<Type::bf16>(to_float<Type::f16>((u16)pair), to_float<Type::f16>((u16)(pair >> 16)));
}
