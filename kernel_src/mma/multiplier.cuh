// A warp of the mma loop, multiplying one tile at a time.
#pragma once
#include "mma/ring.cuh"
#include "ptx/mma.cuh"
#include "sums.cuh"

struct Multiplier {
    // Steps whose products are added up before they join the sums, and steps that are decoded together.
    static constexpr int RUN = F16_ACCUMULATE ? 4 : SUM_RUNS > 0 ? TILE_STEPS / GROUPS : 2, BATCH = RUN < 2 ? 2 : RUN;
    using Operands = u32[BATCH][4];
    using XFragments = u32[BATCH / 2][4]; // one matrix load brings two steps
    Strip strips[STRIPS];
    TokenScales token_scales;
    RunScales run_scales[STRIPS][BATCH / RUN];
    StripSums sums[STRIPS] = {};

    static DEVICE void multiply_run(Product (&products)[4], const Operands &weights, const XFragments &x, int first) {
        u32 pairs[2] = {};
#pragma unroll
        for (int j = first; j < first + RUN; j++) {
            const u32 low = x[j / 2][j % 2 * 2], high = x[j / 2][j % 2 * 2 + 1];
            if constexpr (F16_ACCUMULATE) mma_f16_sums(pairs, weights[j], low, high);
            else mma<ACTIVATION>(products, weights[j], low, high);
        }
#pragma unroll
        for (int i = 0; F16_ACCUMULATE && i < 4; i++)
            products[i] += (Product)to_float<Type::f16>((u16)(pairs[i / 2] >> i % 2 * 16));
    }

    DEVICE void multiply_fragment(int s, int f, const Operands &weights, const XFragments &x) {
#pragma unroll
        for (int first = 0; first < BATCH; first += RUN) {
            Product products[4];
#pragma unroll
            for (int i = 0; i < 4; i++) products[i] = SUM_RUNS > 0 ? 0 : (Product)sums[s][4 * f + i];
            multiply_run(products, weights, x, first);
#pragma unroll
            for (int i = 4 * f; i < 4 * f + 4; i++) {
                if constexpr (SUM_RUNS == 0) sums[s][i] = (Sum)products[i % 4];
                else sums[s][i] = add_run(sums[s][i], products[i % 4], run_scales[s][first / RUN], token_scales, i);
            }
        }
    }

    // The strips have been read.
    DEVICE void multiply_tile(SharedAddress x_tile, int lane) {
#pragma unroll
        for (int batch = 0; batch < TILE_STEPS; batch += BATCH) {
            Operands weights[STRIPS];
#pragma unroll
            for (int i = 0; i < STRIPS * BATCH; i++)
                strips[i / BATCH].decode(batch + i % BATCH, weights[i / BATCH][i % BATCH]);
#pragma unroll
            for (int i = 0; SUM_RUNS > 0 && i < STRIPS * BATCH / RUN; i++)
                run_scales[i % STRIPS][i / STRIPS] = strips[i % STRIPS].run_scales(batch / RUN + i / STRIPS);
#pragma unroll
            for (int f = 0; f < FRAGMENTS; f++) {
                XFragments x;
                // The compiler moves no load across this. Left alone it hoists a tile's worth of them, and spills.
                if (STRIPS * FRAGMENTS > 16 && f % 4 == 3) warp_sync();
#pragma unroll
                for (int j = 0; j < BATCH; j += 2)
                    load_matrices(x[j / 2],
                                  x_tile + x_chunk_offset(lane % 8, (batch + j) * 2 + lane / 8) + f * 8 * X_ROW_BYTES);
#pragma unroll
                for (int s = 0; s < STRIPS; s++) multiply_fragment(s, f, weights[s], x);
            }
        }
    }
};
