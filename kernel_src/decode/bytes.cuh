// Codes to four int8 or four e4m3, exactly, for 8-bit activations.
#pragma once
#include "decode/codes.cuh"

constexpr u32 EACH_BYTE = 0x01010101;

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

// The 16 values are a table in four constants, which prmt indexes eight at a time.
DEVICE u32 codes_to_e4m3(u32 codes) {
    constexpr u32 TABLE[4] = {four_e4m3(0), four_e4m3(4), four_e4m3(8), four_e4m3(12)};
    const u32 nibbles = pick_bytes(codes | codes >> 4, 0, 0x4420);
    const u32 low = pick_bytes(TABLE[0], TABLE[1], nibbles & 0x7777);
    if constexpr (BITS < 4) return low;
    else
        return pick_bytes(low, pick_bytes(TABLE[2], TABLE[3], nibbles & 0x7777), and_xor(nibbles >> 1, 0x4444, 0x3210));
}

DEVICE u32 decode_to_bytes(CodeField field, u32 zero) {
    if constexpr (BITS == 8) return field.word;
    const u32 codes = field.word >> field.at & EACH_BYTE * low_bits(BITS);
    if constexpr (ACTIVATION == Type::e4m3) return codes_to_e4m3(codes);
    else if constexpr (CODE == Type::int1) return ~(codes * 0xfe);
    // Around 128, so that no byte borrows from the next.
    else return (codes + (0x80 - zero) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
}
