// A router's ids and weights. The ids come from the device, so nothing here trusts them.
#pragma once
#include "element.cuh"
#include "experts/arguments.h"

// An id that does not exist, or that needs more than 32 bits, becomes -1.
template <class Id, int COUNT> DEVICE void read_ids(const qk_group_arguments &arguments, int first, u32 (&ids)[COUNT]) {
    const char *start = arguments.ids + (i64)first * (i64)sizeof(Id);
    const int left = arguments.choices - first;
    Id given[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) given[i] = i * WARP < left ? global_load<Id>(start + sizeof(Id) * WARP * i) : ~0U;
#pragma unroll
    for (int i = 0; i < COUNT; i++) ids[i] = given[i] == (u32)given[i] ? (u32)given[i] : ~0U;
}

// The experts of COUNT choices that are WARP apart, with all their loads in flight together. One that is skipped or
// does not exist gets E.
template <int COUNT> DEVICE void read_experts(const qk_group_arguments &arguments, int first, int (&experts)[COUNT]) {
    u32 ids[COUNT];
    if (arguments.id_bytes == 8) read_ids<u64>(arguments, first, ids);
    else read_ids<u32>(arguments, first, ids);
    if (arguments.map) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            ids[i] = ids[i] < (u32)arguments.map_size ? global_load<u32>(arguments.map + (i64)ids[i] * 4) : ~0U;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) experts[i] = ids[i] < (u32)arguments.experts ? (int)ids[i] : arguments.experts;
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
