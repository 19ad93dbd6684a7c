// Integer codes to 16-bit floats, exactly. `zeros` holds the zero of each of the lane's channels, in its two halves.
#pragma once
#include "decode/codes.cuh"

constexpr int MANTISSA = mantissa_bits(ACTIVATION);

// The power of two whose mantissa bit `at` is worth 1: a code set there adds itself to it.
DEVICE constexpr u32 counting_from(int at) { return twice((exponent_bias(ACTIVATION) + MANTISSA - at) << MANTISSA); }

DEVICE u32 channel_pair(u32 pair, int channel) { return ZEROS == Zeros::integers ? both_halves(pair, channel) : pair; }

DEVICE u32 less_zero(u32 counted, int at, u32 zeros, int channel) {
    const u32 minus_start = (zeros << at) + (counting_from(at) | twice(0x8000));
    return pair_add<ACTIVATION>(counted, channel_pair(minus_start, channel));
}

// Codes that fit in the mantissa together share one shift.
DEVICE u32 decode_narrow_integers(CodeField field, u32 zeros, int channel, u32 opaque_zero) {
    constexpr int WINDOW = BITS <= MANTISSA ? MANTISSA / BITS * BITS : BITS;
    const int first = field.at % BITS;
    const int shift = field.at + BITS <= MANTISSA ? 0 : first + (field.at - first) / WINDOW * WINDOW;
    const int at = field.at - shift;
    const u32 counted = and_xor(field.word >> shift, twice(low_bits(BITS) << at), counting_from(at) + opaque_zero);
    return less_zero(counted, at, zeros, channel);
}

// Low tiles are bound by instructions, and by the registers that those read. The next two decoders save some of each.
// They start from an fp16 that has the field's whole byte as its low one, and the high byte of `number`.
DEVICE u32 with_low_byte(u32 number, CodeField field) {
    return pick_bytes(field.word, number, field.at < 8 ? 0x5250 : 0x5351);
}

// Under an exponent of all ones, one mask both takes a code and sets its power of two.
DEVICE u32 decode_two_bits(CodeField field, u32 zeros, int channel, u32 opaque_zero) {
    const int at = field.at % 8;
    const u32 counted = with_low_byte(0x7c00 + opaque_zero, field) & (counting_from(at) | twice(3 << at));
    return less_zero(counted, at, zeros, channel);
}

// A byte holds a code of each channel, c0 and c1. With both = 64 + c1 + c0 / 16 and first = 1024 + 16 * z1 + c0,
// c1 - z1 is both - first / 16, and needs no mask of its own.
DEVICE u32 decode_four_bits(CodeField field, u32 zeros, int channel, u32 opaque_zero) {
    constexpr u32 MINUS_SIXTEENTH = twice(0xac00);
    const u32 both = with_low_byte(counting_from(4) + opaque_zero, field);
    const u32 sixteen_z1 = channel_pair(zeros, 1) << 4;
    const u32 first = and_xor(both, twice(15), counting_from(0) + sixteen_z1 + opaque_zero);
    if (channel == 1) return pair_fma<ACTIVATION>(first, MINUS_SIXTEENTH, both);
    return less_zero(first, 0, zeros + sixteen_z1, 0);
}

// bf16 has room for seven bits. They make 128 + low, and the eighth makes -128 if set and -256 if not.
DEVICE u32 decode_bytes(CodeField field, u32 zeros, int channel) {
    const u32 selector = field.at ? 0x5352 : 0x5150;
    if constexpr (ACTIVATION == Type::f16)
        return less_zero(pick_bytes(field.word, counting_from(0), selector), 0, zeros, channel);
    const u32 codes = pick_bytes(field.word, 0, selector);
    const u32 centred =
        pair_add<ACTIVATION>(and_xor(codes, twice(0x7f), twice(0x4300)), and_xor(codes, twice(0x80), twice(0xc380)));
    if (ZEROS != Zeros::integers && CONSTANT_ZERO == 128) return centred;
    const u32 rest = pair_from_floats<ACTIVATION>(128 - number_value(Type::uint8, zeros & 0xff),
                                                  128 - number_value(Type::uint8, zeros >> 16));
    return pair_add<ACTIVATION>(centred, channel_pair(rest, channel));
}

// The bit becomes the sign of a 1.
DEVICE u32 decode_signs(CodeField field) {
    return and_xor(field.word << (15 - field.at), twice(0x8000), counting_from(MANTISSA) | twice(0x8000));
}

DEVICE u32 decode_integers(CodeField field, u32 zeros, int channel, u32 opaque_zero) {
    if constexpr (CODE == Type::int1) return decode_signs(field);
    else if constexpr (BITS == 8) return decode_bytes(field, zeros, channel);
    else return decode_narrow_integers(field, zeros, channel, opaque_zero);
}
