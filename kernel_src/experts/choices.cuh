// A router's ids and weights. The ids come from the device, so nothing here trusts them.
#pragma once
#include "element.cuh"
#include "experts/arguments.h"

// The experts of COUNT choices that are WARP apart, with all their loads in flight together. One that is skipped or
// does not exist gets E.
template <int COUNT> DEVICE void read_experts(const qk_group_arguments &arguments, int first, int (&experts)[COUNT]) {
    u32 ids[COUNT], high_words[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const bool exists = first + i * WARP < arguments.choices;
        const char *id = arguments.ids + (i64)(first + i * WARP) * arguments.id_bytes;
        ids[i] = exists ? global_load<u32>(id) : ~0U;
        high_words[i] = exists && arguments.id_bytes == 8 ? global_load<u32>(id + 4) : 0;
    }
    if (arguments.map) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            ids[i] = ids[i] < (u32)arguments.map_size ? global_load<u32>(arguments.map + (i64)ids[i] * 4) : ~0U;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        experts[i] = high_words[i] == 0 && ids[i] < (u32)arguments.experts ? (int)ids[i] : arguments.experts;
}

DEVICE int expert_of(const qk_group_arguments &arguments, int choice) {
    int expert[1];
    read_experts(arguments, choice, expert);
    return expert[0];
}

// The weights of the first `count` of COUNT consecutive choices. They are read in halves, as loads of two widths
// into one register would wait for each other.
template <int COUNT>
DEVICE void read_weights(const qk_router_weights &from, i64 first, int count, float (&weights)[COUNT]) {
    const Type type = (Type)from.type;
    u16 low[COUNT], high[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const char *weight = from.values + (first + i) * (type == Type::f32 ? 4 : 2);
        low[i] = from.values && i < count ? global_load<u16>(weight) : 0;
        high[i] = from.values && i < count && type == Type::f32 ? global_load<u16>(weight + 2) : 0;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const float narrow = type == Type::f16 ? to_float<Type::f16>(low[i]) : to_float<Type::bf16>(low[i]);
        const float given = type == Type::f32 ? float_from_bits((u32)high[i] << 16 | low[i]) : narrow;
        weights[i] = from.values ? given : 1.0F;
    }
}
