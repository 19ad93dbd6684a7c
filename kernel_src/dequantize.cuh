// Expands packed weights to a dense matrix, a warp for each strip. (code - zero) * scale is exact in fp32.
#pragma once
#include "decode.cuh"
#include "element.cuh"

DEVICE void expand_strip(const qk_dequantize_arguments &arguments, i64 index, int lane) {
    const StripPlace place(index, arguments.weights.k_tiles);
    Strip strip;
    strip.start(arguments.weights, place.strip, lane);
    strip.read(arguments.weights.bytes + index * STRIP_BYTES, lane);
#pragma unroll
    for (int step = 0; step < TILE_STEPS; step++) {
        u32 operand[4];
        strip.unscaled(step, operand);
        const u64 by_channel[2] = {operand[0] | (u64)operand[2] << 32, operand[1] | (u64)operand[3] << 32};
#pragma unroll 1
        for (int i = 0; i < 8; i++) {
            const int r = i / 2, e = i % 2, channel = lane_channel(place.strip, lane) + r % 2;
            const int k = place.k_tile * QK_TILE_K + step * STEP_K + operand_k(lane, r, e);
            const u16 bits = (u16)((r % 2 ? by_channel[1] : by_channel[0]) >> (r / 2 * 32 + e * 16));
            if (channel < arguments.n && k < arguments.k)
                store_element((Type)arguments.type, arguments.dense, (i64)channel * arguments.k + k,
                              to_float<ACTIVATION>(bits) * strip.scale(step, r % 2));
        }
    }
}

KERNEL(qk_dequantize_arguments, QK_THREADS, 1) {
    constexpr int WARPS = QK_THREADS / WARP;
    const i64 strips = (i64)arguments.weights.n_tiles * arguments.weights.k_tiles * QK_TILE_STRIPS;
    for (i64 index = (i64)block_index() * WARPS + thread_index() / WARP; index < strips;
         index += (i64)block_count() * WARPS)
        expand_strip(arguments, index, thread_index() % WARP);
}
