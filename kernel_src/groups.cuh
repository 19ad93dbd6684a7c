// The scales and zeros of a lane's two channels, for one tile or for the whole row.
#pragma once
#include "two_level.cuh"

// The small integer at this bit of a word, times an fp16, exactly. It is set into the mantissa of the power of two
// whose bit there is worth 1, and an unsigned one then takes one fma.
DEVICE float sub_scale(u32 word, u32 super_bits, int at = 0, u32 opaque_zero = 0) {
    constexpr u32 SIGN = is_signed(SCALE_TYPE) ? 1U << (SCALE_BITS - 1) : 0;
    const float super = to_float<Type::f16>((u16)super_bits), start = power_of_two(23 - at);
    const u32 start_bits = (bits_of(start) | SIGN << at) + opaque_zero;
    const float counted = float_from_bits(and_xor(word, low_bits(SCALE_BITS) << at, start_bits));
    return SIGN ? (counted - (start + SIGN)) * super : fused_multiply_add(counted, super, -start * super);
}

// Field i of a stream. A group's two channels share a shift, if they are in one word.
template <class Stream> DEVICE float sub_scale_in(const Stream &stream, int i, u32 super_bits, u32 opaque_zero) {
    const int first = i / 2 * 2 * SCALE_BITS;
    if (first % 32 + 2 * SCALE_BITS > 32) return sub_scale(stream[i], super_bits, 0, opaque_zero);
    return sub_scale(stream.words[first / 32] >> first % 32, super_bits, i % 2 * SCALE_BITS, opaque_zero);
}

// COUNT is GROUPS, or fewer for a lane's share of a tile's.
template <int COUNT> struct Groups {
    Fields<SCALE_BITS, 2 * COUNT> scales;
    Fields<ZERO_BITS, 2 * COUNT> zeros;
    Supers supers;
    float looked_up[TWO_LEVEL ? 2 * COUNT : 1]; // the reader fills these in

    template <class Address> DEVICE void read(Address from, int channel, int group = 0) {
        const int pair = channel / 2 & (PAIRS - 1);
        if constexpr (COUNT == GROUPS) {
            scales.read(from + pair * Scales::BYTES);
            zeros.read(from + ZEROS_AT + pair * StoredZeros::BYTES);
        } else {
            scales.read_part(from + pair * Scales::BYTES, (u32)group / COUNT);
            // Integer zeros are taken from the whole tile's.
            if constexpr (FLOAT_ZEROS) zeros.read_part(from + ZEROS_AT + pair * StoredZeros::BYTES, (u32)group / COUNT);
        }
        supers.read(from + SUPERS_AT + pair * Supers::BYTES);
    }

    DEVICE float scale(int group, int channel, u32 opaque_zero = 0) const {
        const int i = 2 * group + channel;
        if constexpr (TWO_LEVEL) return looked_up[i];
        else if constexpr (SUB_SCALES) return sub_scale_in(scales, i, supers[channel], opaque_zero);
        else return number_value(SCALE_TYPE, scales[i]);
    }

    // For float zeros and offsets.
    DEVICE float offset(int group, int channel, u32 opaque_zero = 0) const {
        const int i = 2 * group + channel;
        const float zero =
            SUB_SCALES ? sub_scale_in(zeros, i, supers[2 + channel], opaque_zero) : number_value(SCALE_TYPE, zeros[i]);
        return centred_offset(scale(group, channel, opaque_zero), zero);
    }

    // Integer zeros, one in each half.
    DEVICE u32 zero_pair(int group) const {
        if constexpr (ZERO_BITS == 8) return pick_bytes(zeros.words[group / 2], 0, group % 2 ? 0x4342 : 0x4140);
        else return zeros[2 * group] | zeros[2 * group + 1] << 16;
    }
};
