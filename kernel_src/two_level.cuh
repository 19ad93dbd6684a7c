// The scales of bitsandbytes' double quantisation: table[code] * super + offset, with a super for each 256 groups of
// the whole layer.
#pragma once
#include "layout.cuh"

constexpr bool TWO_LEVEL = SCALE_TYPE == Type::lut8;
constexpr int SUPER_GROUPS = 256;

// `index` counts groups through the whole layer.
DEVICE float two_level_scale(const char *table, const char *super_scales, float offset, u32 code, i64 index) {
    const float super = global_load<float>(super_scales + index / SUPER_GROUPS * 4);
    return global_load<float>(table + (i64)code * 4) * super + offset;
}

DEVICE float packed_two_level_scale(const qk_packed_weights &weights, u32 code, int channel, int group) {
    const int row = Origin{weights}.row(channel);
    if (row < 0 || group >= weights.groups) return 0;
    const char *start = weights.second_level;
    return two_level_scale(start, start + SUPER_SCALES_AT, global_load<float>(start + SCALE_OFFSET_AT), code,
                           (i64)row * weights.groups + group);
}

// What a lane's two channels need for the next 256 groups, so that the main loop seldom waits for global memory.
struct NearSupers {
    float before[2], after[2], offset;
    int boundary[2], end;

    DEVICE void read(const qk_packed_weights &weights, int channel, int from) {
        const int first = smaller(from, weights.groups - 1);
        const char *supers = weights.second_level + SUPER_SCALES_AT;
        offset = global_load<float>(weights.second_level + SCALE_OFFSET_AT);
        end = first + SUPER_GROUPS;
#pragma unroll
        for (int c = 0; c < 2; c++) {
            const i64 index = (i64)Origin{weights}.row(smaller(channel + c, weights.n - 1)) * weights.groups + first;
            const char *super = supers + index / SUPER_GROUPS * 4;
            boundary[c] = first + SUPER_GROUPS - (int)(index % SUPER_GROUPS);
            before[c] = global_load<float>(super);
            after[c] = boundary[c] < weights.groups ? global_load<float>(super + 4) : 0.0F;
        }
    }

    DEVICE float scale(const qk_packed_weights &weights, float entry, int c, int group) const {
        return group < weights.groups ? entry * (group < boundary[c] ? before[c] : after[c]) + offset : 0.0F;
    }
};
