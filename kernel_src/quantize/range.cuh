// The least and the largest of some numbers.
#pragma once
#include "ptx/memory.cuh"
#include "quantize/rounding.cuh"

constexpr float LARGEST_FLOAT = 0x1.fffffep127F;

struct Range {
    float low = LARGEST_FLOAT, high = -LARGEST_FLOAT;

    // Infinity and NaN are left out.
    DEVICE void add(float value) {
        if (magnitude(value) <= LARGEST_FLOAT) join({value, value});
    }

    DEVICE void join(Range other) {
        low = float_min(low, other.low);
        high = float_max(high, other.high);
    }

    // The whole warp must call this.
    DEVICE void join_team(int lanes) {
        for (int mask = 1; mask < lanes; mask *= 2) join({warp_exchange(low, mask), warp_exchange(high, mask)});
    }

    DEVICE Range with_zero() const { return {float_min(low, 0), float_max(high, 0)}; }

    // The least scale at which `codes` reach both ends of this range plus `shift`. A sign that they lack is given up.
    DEVICE double scale_to_fit(Range codes, double shift = 0) const {
        return greater(codes.high > 0 ? greater(0, (high + shift) / codes.high) : 0,
                       codes.low < 0 ? (low + shift) / codes.low : 0);
    }

    // Byte by byte, as codes need not be aligned. An empty range is stored as 0.
    DEVICE void store(char *to) const {
        const u64 bytes = low <= high ? bits_of(low) | (u64)bits_of(high) << 32 : 0;
        for (int i = 0; i < 8; i++) global_store(to + i, (u8)(bytes >> 8 * i));
    }

    static DEVICE Range load(const char *from) {
        u64 bytes = 0;
        for (int i = 0; i < 8; i++) bytes |= (u64)global_load<u8>(from + i) << 8 * i;
        return {float_from_bits((u32)bytes), float_from_bits((u32)(bytes >> 32))};
    }
};
