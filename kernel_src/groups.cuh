// The scales and zeros of a lane's two channels, for one tile or for the whole row.
#pragma once
#include "two_level.cuh"

// A small integer times an fp16, exactly. An unsigned one is set into the mantissa of 2^23, and then takes one fma.
DEVICE float sub_scale(u32 code, u32 super_bits) {
    const float super = to_float<Type::f16>((u16)super_bits);
    if constexpr (is_signed(SCALE_TYPE)) return number_value(SCALE_TYPE, code) * super;
    else return fused_multiply_add(float_from_bits(code | 0x4b000000), super, -0x1p23F * super);
}

// COUNT is GROUPS, or 1 for a single group of a tile.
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
            scales.read_part(from + pair * Scales::BYTES, group);
            // Integer zeros are taken from the whole tile's.
            if constexpr (FLOAT_ZEROS) zeros.read_part(from + ZEROS_AT + pair * StoredZeros::BYTES, group);
        }
        supers.read(from + SUPERS_AT + pair * Supers::BYTES);
    }

    DEVICE float scale(int group, int channel) const {
        const int i = 2 * group + channel;
        if constexpr (TWO_LEVEL) return looked_up[i];
        else if constexpr (SUB_SCALES) return sub_scale(scales[i], supers[channel]);
        else return number_value(SCALE_TYPE, scales[i]);
    }

    // For float zeros and offsets.
    DEVICE float offset(int group, int channel) const {
        const u32 bits = zeros[2 * group + channel];
        const float zero = SUB_SCALES ? sub_scale(bits, supers[2 + channel]) : number_value(SCALE_TYPE, bits);
        return centred_offset(scale(group, channel), zero);
    }

    // Integer zeros, one in each half.
    DEVICE u32 zero_pair(int group) const {
        if constexpr (ZERO_BITS == 8) return pick_bytes(zeros.words[group / 2], 0, group % 2 ? 0x4342 : 0x4140);
        else return zeros[2 * group] | zeros[2 * group + 1] << 16;
    }
};
