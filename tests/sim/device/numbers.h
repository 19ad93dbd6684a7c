// The formats of the matrix instructions, bit for bit.
#pragma once
#include "kernel/abi.h"

#include <array>
#include <cmath>
#include <cstring>

namespace sim {

template <class To, class From> To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

extern const std::array<float, 65536> F16_VALUES;

inline float widen(Format format, u16 bits) {
    return format == Format::f16 ? F16_VALUES[bits] : bits_as<float>(u32{bits} << 16);
}

inline u32 elements_per_word(Format format) { return format == Format::f16 || format == Format::bf16 ? 2 : 4; }

// One of a word's two or four.
inline float element(Format format, u32 word, int index) {
    if (elements_per_word(format) == 2) return widen(format, u16(word >> 16 * index));
    const u32 byte = word >> 8 * index & 0xff;
    if (format == Format::int8) return float(int(byte ^ 0x80) - 0x80);
    // Moved into an fp16's fields, it lacks only the difference of the biases.
    return (byte & 0x7f) == 0x7f ? NAN : F16_VALUES[(byte & 0x80) << 8 | (byte & 0x7f) << 7] * 256;
}

// Rounds each to nearest even.
u32 make_pair(Format format, double low, double high);

} // namespace sim
