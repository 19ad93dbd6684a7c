// The 16-bit float formats, bit for bit.
#pragma once
#include "kernel/abi.h"

#include <array>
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

// Element 0 or 1 of a pair.
inline float element(Format format, u32 pair, int index) { return widen(format, u16(pair >> 16 * index)); }

// Rounds each to nearest even.
u32 make_pair(Format format, double low, double high);

} // namespace sim
