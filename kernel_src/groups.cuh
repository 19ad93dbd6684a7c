// The scales and zeros of a lane's two channels, for one tile or for the whole row.
#pragma once
#include "layout.cuh"

// A scale of bitsandbytes' double quantisation. `index` counts groups through the whole layer.
DEVICE float two_level_scale(const char *table, const char *super_scales, float offset, u32 code, i64 index) {
    return global_load<float>(table + (i64)code * 4) * global_load<float>(super_scales + index / 256 * 4) + offset;
}

DEVICE float packed_two_level_scale(const qk_packed_weights &weights, u32 code, int channel, int group) {
    const int row = Origin{weights}.row(channel);
    if (row < 0 || group >= weights.groups) return 0;
    const char *start = weights.second_level;
    return two_level_scale(start, start + SUPER_SCALES_AT, global_load<float>(start + SCALE_OFFSET_AT), code,
                           (i64)row * weights.groups + group);
}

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
    float looked_up[SCALE_TYPE == Type::lut8 ? 2 * COUNT : 1];

    template <class Address>
    DEVICE void read(const qk_packed_weights &weights, Address from, int channel, int k_tile, int group = 0) {
        const int pair = channel / 2 & (PAIRS - 1);
        if constexpr (COUNT == GROUPS) {
            scales.read(from + pair * Scales::BYTES);
            zeros.read(from + ZEROS_AT + pair * StoredZeros::BYTES);
        } else {
            scales.read_part(from + pair * Scales::BYTES, group);
            zeros.read_part(from + ZEROS_AT + pair * StoredZeros::BYTES, group);
        }
        supers.read(from + SUPERS_AT + pair * Supers::BYTES);
        if constexpr (SCALE_TYPE == Type::lut8) {
#pragma unroll
            for (int i = 0; i < 2 * COUNT; i++)
                looked_up[i] = packed_two_level_scale(weights, scales[i], channel + i % 2,
                                                      first_group(weights, k_tile) + group + i / 2);
        }
    }

    DEVICE float scale(int group, int channel) const {
        const int i = 2 * group + channel;
        if constexpr (SCALE_TYPE == Type::lut8) return looked_up[i];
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
