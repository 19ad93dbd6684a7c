// Codes to four int8 or four e4m3, exactly, for 8-bit activations.
#pragma once
#include "decode/codes.cuh"

// In halves, so that e2m1 is an integer too.
DEVICE constexpr int doubled_value(int code) {
    if (CODE == Type::int1) return code % 2 * 4 - 2;
    if (CODE != Type::e2m1) return 2 * (code - (int)CONSTANT_ZERO);
    const int exponent = code / 2 % 4, size = exponent ? (2 + code % 2) << (exponent - 1) : code % 2;
    return code / 8 ? -size : size;
}

DEVICE constexpr u32 e4m3_of_halves(int halves) {
    const int size = halves < 0 ? -halves : halves;
    int top = 0;
    while (size >> (top + 1)) top++;
    return size ? (halves < 0 ? 0x80 : 0) | (top + 6) << 3 | (size << 3 >> top & 7) : 0;
}

DEVICE constexpr u32 four_e4m3(int first_code) {
    u32 word = 0;
    for (int i = 0; i < 4; i++) word |= e4m3_of_halves(doubled_value(first_code + i)) << 8 * i;
    return word;
}

// Up to 8 values are a table in two constants.
DEVICE u32 narrow_codes_to_e4m3(u32 codes, u32 opaque_zero) {
    constexpr u32 TABLE[2] = {four_e4m3(0), four_e4m3(4)};
    return pick_bytes(TABLE[0] + opaque_zero, TABLE[1], pick_bytes(codes | codes >> 4, 0, 0x4420));
}

// For the nibbles in one half of a word. Sizes have no top bit, so each half-table gives 0 for the other's codes.
DEVICE u32 e4m3_sizes(u32 word, int half, u32 opaque_zero) {
    constexpr u32 SIZE = 0x7f * EACH_BYTE;
    constexpr u32 TABLE[4] = {four_e4m3(0) & SIZE, four_e4m3(4) & SIZE, four_e4m3(8) & SIZE, four_e4m3(12) & SIZE};
    return pick_bytes_or_signs(TABLE[0] + opaque_zero, TABLE[1], word >> 16 * half) |
           pick_bytes_or_signs(TABLE[2] + opaque_zero, TABLE[3], (word ^ 0x88 * EACH_BYTE) >> 16 * half);
}

// In the top bit of each byte.
DEVICE u32 negative_nibbles(CodeField field, u32 codes) {
    if constexpr (CODE == Type::e2m1) return field.word << (4 - field.at);
    else if constexpr (CONSTANT_ZERO == 8) return ~field.word << (4 - field.at);
    else return ~(codes + (0x80 - CONSTANT_ZERO) * EACH_BYTE);
}

// A word's two registers share their look-ups.
DEVICE u32 nibbles_to_e4m3(CodeField field, u32 codes, u32 opaque_zero) {
    const u32 sizes = pick_bytes(e4m3_sizes(field.word, 0, opaque_zero), e4m3_sizes(field.word, 1, opaque_zero),
                                 field.at ? 0x7531 : 0x6420);
    return sizes | (negative_nibbles(field, codes) & 0x80 * EACH_BYTE);
}

DEVICE u32 decode_to_bytes(CodeField field, u32 zero, u32 opaque_zero) {
    if constexpr (BITS == 8) return field.word;
    const u32 codes = field.word >> field.at & EACH_BYTE * low_bits(BITS);
    if constexpr (ACTIVATION == Type::e4m3)
        return BITS < 4 ? narrow_codes_to_e4m3(codes, opaque_zero) : nibbles_to_e4m3(field, codes, opaque_zero);
    else if constexpr (CODE == Type::int1) return ~(codes * 0xfe);
    // Around 128, so that no byte borrows from the next.
    else return (codes + (0x80 - zero) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
}
