#include "device/numbers.h"

#include "device/instructions.h"

#include <algorithm>
#include <cmath>

namespace sim {
namespace {

std::array<float, 65536> list_f16_values() noexcept {
    std::array<float, 65536> values{};
    for (u32 bits = 0; bits < 0x8000; bits++) {
        if (bits < 0x400) values[bits] = float(bits) * 0x1p-24F;
        else if (bits < 0x7c00) values[bits] = bits_as<float>((bits << 13) + ((127 - 15) << 23));
        else values[bits] = bits_as<float>(bits << 13 | 0x7f800000);
        values[bits | 0x8000] = -values[bits];
    }
    return values;
}

// Adding a power of two whose last place is the result's makes the host do the rounding.
template <int FRACTION_BITS> u32 narrow(double value) {
    constexpr int BIAS = (1 << (14 - FRACTION_BITS)) - 1;
    constexpr u32 INFINITE = (2 * BIAS + 1) << FRACTION_BITS;
    if (std::isnan(value)) return 0x7fff;
    const u64 bits = bits_as<u64>(value);
    const u32 sign = u32(bits >> 63) << 15;
    const int exponent = std::max(int(bits >> 52 & 0x7ff) - 1023, 1 - BIAS);
    if (exponent > BIAS) return sign | INFINITE;
    const double shifter = bits_as<double>(u64(exponent + 52 - FRACTION_BITS + 1023) << 52);
    const u32 last_places = u32(bits_as<u64>(std::fabs(value) + shifter));
    return sign | ((u32(exponent + BIAS - 1) << FRACTION_BITS) + last_places);
}

// An inexact sum gets an odd last bit, so that rounding it again cannot mistake it for a tie.
double add_to_odd(double a, double b) {
    const double sum = a + b, b_part = sum - a, lost = (a - (sum - b_part)) + (b - b_part);
    if (lost == 0 || !std::isfinite(sum) || bits_as<u64>(sum) % 2 == 1) return sum;
    return std::nextafter(sum, lost > 0 ? HUGE_VAL : -HUGE_VAL);
}

} // namespace

const std::array<float, 65536> F16_VALUES = list_f16_values();

u32 make_pair(Format format, double low, double high) {
    return format == Format::f16 ? narrow<10>(low) | narrow<10>(high) << 16 : narrow<7>(low) | narrow<7>(high) << 16;
}

u32 ptx::pair_fma(Format format, u32 a, u32 b, u32 c) {
    const auto result = [&](int i) {
        return add_to_odd(double{element(format, a, i)} * element(format, b, i), element(format, c, i));
    };
    return make_pair(format, result(0), result(1));
}

u32 ptx::pair_from_floats(Format format, float low, float high) { return make_pair(format, low, high); }
float ptx::to_float(Format format, u16 bits) { return widen(format, bits); }
float ptx::float_fma(float a, float b, float c) { return std::fma(a, b, c); }
float ptx::power_of_two(float exponent) { return std::exp2(exponent); }
float ptx::error_function(float x) { return std::erf(x); }

u32 ptx::pair_from_e4m3(u16 codes) {
    return make_pair(Format::f16, element(Format::e4m3, codes, 0), element(Format::e4m3, codes, 1));
}

u8 ptx::e4m3_from_float(float value) {
    if (std::isnan(value)) return 0x7f;
    const float size = std::min(std::fabs(value), 448.0F);
    const int exponent = std::max(std::ilogb(size), -6);
    const int last_places = int(std::nearbyint(std::ldexp(size, 3 - exponent)));
    return u8((std::signbit(value) ? 0x80 : 0) + (exponent + 6) * 8 + last_places);
}

} // namespace sim
