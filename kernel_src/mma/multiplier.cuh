// A warp of the mma loop, multiplying one tile at a time.
#pragma once
#include "mma/ring.cuh"
#include "ptx/mma.cuh"

constexpr bool F16_ACCUMULATE = QK_F16_ACCUMULATE;

struct Multiplier {
    // Steps that are decoded together. fp16 sums last that long, and scaled sums must last for a group.
    static constexpr int RUN = F16_ACCUMULATE ? 4 : SCALE_TILE_SUMS ? TILE_STEPS : 2;
    using Operands = u32[RUN][4];
    using XFragments = u32[RUN / 2][4];
    Strip strips[STRIPS];
    StripSums sums[STRIPS] = {};

    static DEVICE void add_run(float (&total)[4], const Operands &weights, const XFragments &x) {
        if constexpr (F16_ACCUMULATE) {
            u32 pairs[2] = {};
#pragma unroll
            for (int j = 0; j < RUN; j++) mma_f16_sums(pairs, weights[j], x[j / 2][j % 2 * 2], x[j / 2][j % 2 * 2 + 1]);
#pragma unroll
            for (int i = 0; i < 4; i++) total[i] += to_float<Type::f16>((u16)(pairs[i / 2] >> i % 2 * 16));
        } else {
#pragma unroll
            for (int j = 0; j < RUN; j++)
                mma<ACTIVATION>(total, weights[j], x[j / 2][j % 2 * 2], x[j / 2][j % 2 * 2 + 1]);
        }
    }

    DEVICE void multiply_fragment(int s, int f, const Operands &weights, const XFragments &x) {
        float total[4];
#pragma unroll
        for (int i = 0; i < 4; i++) total[i] = SCALE_TILE_SUMS ? 0.0F : sums[s][4 * f + i];
        add_run(total, weights, x);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float &sum = sums[s][4 * f + i];
            sum = SCALE_TILE_SUMS ? fused_multiply_add(total[i], strips[s].scale(0, i / 2), sum) : total[i];
        }
    }

    DEVICE void multiply_tile(SharedAddress x_tile, SharedAddress packed, int lane) {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) strips[s].read(packed + s * STRIP_BYTES, lane);
#pragma unroll
        for (int first = 0; first < TILE_STEPS; first += RUN) {
            Operands weights[STRIPS];
#pragma unroll
            for (int i = 0; i < STRIPS * RUN; i++) decode(strips[i / RUN], first + i % RUN, weights[i / RUN][i % RUN]);
#pragma unroll
            for (int f = 0; f < FRAGMENTS; f++) {
                XFragments x;
#pragma unroll
                for (int j = 0; j < RUN; j += 2)
                    load_matrices(x[j / 2],
                                  x_tile + x_chunk_offset(lane % 8, (first + j) * 2 + lane / 8) + f * 8 * X_ROW_BYTES);
#pragma unroll
                for (int s = 0; s < STRIPS; s++) multiply_fragment(s, f, weights[s], x);
            }
        }
    }
};
